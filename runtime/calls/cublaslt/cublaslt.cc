// Binds matmuls to cuBLASLt, which is opened on first need.
#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <map>

#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/calls/gemm.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/shared_library.h"

#define HF_CUBLASLT_FUNCTIONS(X)          \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtGetStatusName)                \
  X(cublasLtGetVersion)                   \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoCheck)              \
  X(cublasLtMatmulAlgoConfigGetAttribute) \
  X(cublasLtMatmulAlgoConfigSetAttribute) \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulAlgoInit)               \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)

// Calls a function of the table `api_`, and returns its error with its name.
#define HF_CUBLASLT(function, ...) HF_RETURN_IF_ERROR(Check(#function, api_.function(__VA_ARGS__)))
// The value's type must be the one that the header states for the attribute.
#define HF_CUBLASLT_SET(object, attribute, value)                                                                 \
  do {                                                                                                            \
    const auto stored = value;                                                                                    \
    HF_RETURN_IF_ERROR(Check("setting " #attribute, Setter(object)(object, attribute, &stored, sizeof(stored)))); \
  } while (false)

namespace hlofarm::runtime {
namespace {

constexpr int kMaxAlgorithms = 128;

// The attributes that identify an algorithm, each with its width in bytes. The first is given when it is made.
constexpr std::pair<cublasLtMatmulAlgoConfigAttributes_t, size_t> kAlgorithmAttributes[] = {
    {CUBLASLT_ALGO_CONFIG_ID, 4},
    {CUBLASLT_ALGO_CONFIG_TILE_ID, 4},
    {CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4},
    {CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4},
    {CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4},
    {CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4},
    {CUBLASLT_ALGO_CONFIG_STAGES_ID, 4},
    {CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2},
    {CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2}};

struct Api {
  HF_CUBLASLT_FUNCTIONS(HF_DECLARE_FUNCTION)
};

absl::StatusOr<Api> OpenApi() {
  const std::string name = Cat("libcublasLt.so.", CUBLAS_VER_MAJOR);
  HF_ASSIGN_OR_RETURN(
      const SharedLibrary library,
      SharedLibrary::Open(CudaLibraryNames(name), Cat("install cuBLAS ", CUBLAS_VER_MAJOR, ", or set CUDA_HOME")));
  Api table;
  HF_CUBLASLT_FUNCTIONS(HF_FIND_FUNCTION)
  return table;
}

const absl::StatusOr<Api>& TheApi() { return OpenOnce<OpenApi>(); }

absl::StatusOr<cudaDataType> DataType(Type type) {
  if (type == Type::kS8) return CUDA_R_8I;
  if (type == Type::kS32) return CUDA_R_32I;
  if (type == Type::kF8E4M3FN) return CUDA_R_8F_E4M3;
  if (type == Type::kF8E5M2) return CUDA_R_8F_E5M2;
  if (type == Type::kF16) return CUDA_R_16F;
  if (type == Type::kBF16) return CUDA_R_16BF;
  if (type == Type::kF32) return CUDA_R_32F;
  if (type == Type::kF64) return CUDA_R_64F;
  return Unsupported("cuBLASLt is not used for ", Name(type), " matrices");
}

cublasComputeType_t ComputeType(MatmulCompute compute, Type input) {
  if (input == Type::kS8) return CUBLAS_COMPUTE_32I;
  if (compute == MatmulCompute::kF64) return CUBLAS_COMPUTE_64F;
  return compute == MatmulCompute::kTF32 && input == Type::kF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

cudaDataType ScaleType(MatmulCompute compute, Type input) {
  if (input == Type::kS8) return CUDA_R_32I;
  return compute == MatmulCompute::kF64 ? CUDA_R_64F : CUDA_R_32F;
}

// Returns the address of 0 or 1 in a scale type.
const void* Scale(cudaDataType type, int value) {
  static constexpr int32_t kIntegers[] = {0, 1};
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  if (type == CUDA_R_32I) return &kIntegers[value];
  return type == CUDA_R_64F ? static_cast<const void*>(&kDoubles[value]) : &kFloats[value];
}

// One operand as cuBLASLt sees it. It is column-major, so it computes out' = rhs' lhs' on the same memory.
struct Layout {
  Type type;
  bool transposed;
  int64_t rows;  // These two describe the matrix in memory, before `transposed` applies.
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  uint32_t alignment;
  HF_FIELDS(Layout, type, transposed, rows, columns, leading, batch_stride, alignment);

  int32_t Transform() const { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }
};

// An epilogue in cuBLASLt's terms.
struct Epilogue {
  uint32_t kind = CUBLASLT_EPILOGUE_DEFAULT;
  uintptr_t bias = 0;
  const std::byte* addend = nullptr;  // No plan depends on it, apart from its alignment.
  HF_FIELDS(Epilogue, kind, bias);
};

// cuBLASLt takes a bias for each column, an addend for each element, and then an activation. Any may be missing.
absl::StatusOr<Epilogue> EpilogueOf(const MatmulAttributes& matmul, const CallSite& site) {
  std::span<const EpilogueOp> ops = matmul.epilogue;
  const bool is_one_dense_matrix =
      matmul.batch.empty() && matmul.out.column_stride == 1 && matmul.out.row_stride == matmul.n;
  Epilogue epilogue;
  for (; !ops.empty() && ops[0].op == LibraryOp::kAdd && ops[0].operand.repeat == 1; ops = ops.subspan(1)) {
    const BroadcastOperand& term = ops[0].operand;
    if (term.count == matmul.n && epilogue.bias == 0) {
      epilogue.kind = CUBLASLT_EPILOGUE_BIAS;
      epilogue.bias = reinterpret_cast<uintptr_t>(site.At(term.place));
    } else if (term.count == matmul.m * matmul.n && epilogue.addend == nullptr && is_one_dense_matrix) {
      epilogue.addend = site.At(term.place);
    } else {
      break;
    }
  }
  if (ops.empty()) return epilogue;
  const bool has_bias = epilogue.kind == CUBLASLT_EPILOGUE_BIAS;
  const uint32_t relu = has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  const uint32_t gelu = has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  if (ops.size() == 1 && ops[0].op == LibraryOp::kRelu) return Epilogue{relu, epilogue.bias, epilogue.addend};
  if (ops.size() == 1 && ops[0].op == LibraryOp::kGelu) return Epilogue{gelu, epilogue.bias, epilogue.addend};
  return Unsupported("cuBLASLt has no epilogue for the ops that follow a matmul");
}

// All that one call of the library depends on, apart from the addresses of its matrices.
struct Problem {
  Layout a;
  Layout b;
  Layout c;
  int64_t count;
  bool pointer_arrays;
  MatmulCompute compute;
  int64_t workspace_bytes;
  Epilogue epilogue;
  int rank;
  HF_FIELDS(Problem, a, b, c, count, pointer_arrays, compute, workspace_bytes, epilogue, rank);

  // Each call sets its own bias, so only the alignment of that tells plans apart.
  std::string Key() const {
    Problem anywhere = *this;
    anywhere.epilogue.bias %= options::kGpuBufferAlignment;
    return Encode(anywhere);
  }
};

// `twin` is a further matrix that the layout must serve.
Layout MakeLayout(const GemmOperand& operand, int64_t rows, int64_t columns, const MatrixList& list,
                  const std::byte* twin = nullptr) {
  if (!operand.transposed) std::swap(rows, columns);
  uint64_t address_bits =
      options::kGpuBufferAlignment | list.stride * ByteWidth(operand.type) | reinterpret_cast<uintptr_t>(twin);
  for (const std::byte* start : list.starts) address_bits |= reinterpret_cast<uintptr_t>(start);
  return {.type = operand.type,
          .transposed = operand.transposed,
          .rows = rows,
          .columns = columns,
          .leading = operand.leading,
          .batch_stride = list.stride,
          .alignment = 1U << std::countr_zero(address_bits)};
}

// The library's descriptors and algorithm for one Problem.
struct Plan {
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t a = nullptr;
  cublasLtMatrixLayout_t b = nullptr;
  cublasLtMatrixLayout_t c = nullptr;
  std::optional<cublasLtMatmulAlgo_t> algorithm;  // It is empty if cuBLASLt offers none.
  artifact::Algorithm attributes;                 // The algorithm's kAlgorithmAttributes.
  bool has_run = false;
};

// One of the library calls that a matmul is cut into.
struct Call {
  GemmCall matrices;
  Problem problem;
  bool accumulates = false;  // It adds to what an earlier call has written.
  const std::byte* addend = nullptr;
  Plan* plan = nullptr;
};

std::vector<Call> ListCalls(const Gemm& gemm, MatmulCompute compute, int rank, Batching batching,
                            const Epilogue& epilogue, int64_t workspace_bytes) {
  const bool has_full_precision = compute == MatmulCompute::kF32 && gemm.lhs.type == Type::kF32;
  const std::vector<Gemm> parts = has_full_precision ? SplitSum(gemm) : std::vector{gemm};
  std::vector<Call> calls;
  for (const Gemm& part : parts) {
    for (GemmCall& call : SplitIntoCalls(part, batching)) {
      const Problem problem{.a = MakeLayout(part.rhs, part.k, part.n, call.rhs),
                            .b = MakeLayout(part.lhs, part.m, part.k, call.lhs),
                            .c = MakeLayout(part.out, part.m, part.n, call.out, epilogue.addend),
                            .count = call.count,
                            .pointer_arrays = call.out.starts.size() > 1,
                            .compute = compute,
                            .workspace_bytes = workspace_bytes,
                            .epilogue = &part == &parts.back() ? epilogue : Epilogue{},
                            .rank = std::min(rank, kMaxAlgorithms - 1)};
      calls.push_back({.matrices = std::move(call),
                       .problem = problem,
                       .accumulates = &part != parts.data(),
                       .addend = epilogue.addend});
    }
  }
  return calls;
}

// Owns the library's handle for one stream, and the plans behind its actions. Equal calls share their plans.
class CublasLtLibrary {
 public:
  CublasLtLibrary(const Api& api, Stream& stream) : api_(api), stream_(stream) {}

  static absl::StatusOr<std::unique_ptr<CublasLtLibrary>> Open(Stream& stream) {
    HF_RETURN_IF_ERROR(TheApi().status());
    auto library = std::make_unique<CublasLtLibrary>(*TheApi(), stream);
    HF_RETURN_IF_ERROR(library->Check("cublasLtCreate", TheApi()->cublasLtCreate(&library->handle_)));
    library->owned_.emplace_back(library->handle_, TheApi()->cublasLtDestroy);
    return library;
  }

  absl::StatusOr<Action> Bind(const CublasLtMatmul& attributes, const artifact::Algorithm& named, int rank,
                              const CallSite& site) {
    HF_ASSIGN_OR_RETURN(const Gemm gemm, MakeGemm(attributes.matmul, &site));
    HF_ASSIGN_OR_RETURN(const Epilogue epilogue, EpilogueOf(attributes.matmul, site));
    std::byte* const start = site.At(attributes.workspace.place);
    // cuBLASLt wants its workspace aligned like a buffer.
    const int64_t skipped = -reinterpret_cast<uintptr_t>(start) % options::kGpuBufferAlignment;
    std::span<std::byte> workspace;
    if (attributes.workspace.bytes > skipped) workspace = {start + skipped, start + attributes.workspace.bytes};

    for (const Batching batching : BatchingsToTry(gemm)) {
      if (!named.empty() && named[0] != static_cast<int>(batching)) continue;
      std::vector<Call> calls = ListCalls(gemm, attributes.compute, rank, batching, epilogue, std::ssize(workspace));
      artifact::Algorithm found{static_cast<int>(batching)};
      HF_ASSIGN_OR_RETURN(const bool has_plans, FindPlans(named, calls, found));
      if (!has_plans) continue;
      if (site.chosen != nullptr) *site.chosen = std::move(found);
      std::vector<Action> actions;
      for (const Call& call : calls) {
        HF_ASSIGN_OR_RETURN(actions.emplace_back(), BindCall(call, workspace));
      }
      return InOrder(std::move(actions));
    }
    if (!named.empty()) {
      return Unsupported("cuBLASLt cannot run the tuned algorithm for the ", gemm.ToString(),
                         " on this GPU; compile the model again");
    }
    return Unsupported("cuBLASLt has no algorithm on this GPU for the ", gemm.ToString(),
                       "; compile the model again with --prefer llvm");
  }

 private:
  absl::Status Check(const char* call, cublasStatus_t result) const {
    if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    return Internal(call, " failed with ", api_.cublasLtGetStatusName(result));
  }

  auto Setter(cublasLtMatmulDesc_t /*object*/) const { return api_.cublasLtMatmulDescSetAttribute; }
  auto Setter(cublasLtMatmulPreference_t /*object*/) const { return api_.cublasLtMatmulPreferenceSetAttribute; }
  auto Setter(cublasLtMatrixLayout_t /*object*/) const { return api_.cublasLtMatrixLayoutSetAttribute; }

  // Returns what cuBLASLt takes as an operand: its first matrix, or a table of all of them in device memory. A table is
  // appended to `tables`, which must live as long as the action.
  absl::StatusOr<std::byte*> Address(const MatrixList& list, std::vector<Buffer>& tables) {
    if (list.starts.size() == 1) return list.starts.front();
    const std::string_view table(reinterpret_cast<const char*>(list.starts.data()),
                                 std::span(list.starts).size_bytes());
    HF_ASSIGN_OR_RETURN(tables.emplace_back(), stream_.AllocateTemporary(std::ssize(table)));
    HF_RETURN_IF_ERROR(stream_.Upload(table, tables.back().data()));
    return tables.back().data();
  }

  absl::StatusOr<Action> BindCall(const Call& call, std::span<std::byte> workspace) {
    Plan& plan = *call.plan;
    const uintptr_t bias = call.problem.epilogue.bias;
    const cudaDataType scale = ScaleType(call.problem.compute, call.problem.a.type);
    std::vector<Buffer> tables;
    HF_ASSIGN_OR_RETURN(const std::byte* a, Address(call.matrices.rhs, tables));
    HF_ASSIGN_OR_RETURN(const std::byte* b, Address(call.matrices.lhs, tables));
    HF_ASSIGN_OR_RETURN(std::byte* const c, Address(call.matrices.out, tables));
    const std::byte* const addend = call.accumulates ? c : call.addend;
    Action action = [this, &plan, a, b, c, addend = addend != nullptr ? addend : c, bias, workspace,
                     tables = std::move(tables), alpha = Scale(scale, 1),
                     beta = Scale(scale, addend != nullptr ? 1 : 0)] {
      if (bias != 0) HF_CUBLASLT_SET(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
      HF_CUBLASLT(cublasLtMatmul, handle_, plan.operation, alpha, a, plan.a, b, plan.b, beta, addend, plan.c, c, plan.c,
                  &*plan.algorithm, workspace.data(), workspace.size(), static_cast<cudaStream_t>(stream_.native()));
      return absl::OkStatus();
    };
    // The first call loads the library's kernel, which should not happen while a graph is captured.
    if (!std::exchange(plan.has_run, true)) HF_RETURN_IF_ERROR(action());
    return action;
  }

  // Gives each call its plan, and appends the algorithm of each distinct one to `found`. The algorithms are taken from
  // `named`, unless that is empty. Returns false if a call has no algorithm.
  absl::StatusOr<bool> FindPlans(const artifact::Algorithm& named, std::vector<Call>& calls,
                                 artifact::Algorithm& found) {
    std::map<std::string, Plan*> distinct;
    for (Call& call : calls) {
      const std::string key = call.problem.Key();
      Plan*& plan = distinct[key];
      if (plan == nullptr) {
        artifact::Algorithm wanted;
        if (!named.empty()) {
          if (named.size() < found.size() + std::size(kAlgorithmAttributes)) return false;
          std::copy_n(named.begin() + std::ssize(found), std::size(kAlgorithmAttributes), std::back_inserter(wanted));
        }
        const std::string full_key = Encode(key, wanted);
        if (!plans_.contains(full_key)) {
          HF_ASSIGN_OR_RETURN(plans_[full_key], MakePlan(call.problem, wanted));
        }
        plan = &plans_[full_key];
        if (!plan->algorithm) return false;
        found.insert(found.end(), plan->attributes.begin(), plan->attributes.end());
      }
      call.plan = plan;
    }
    return named.empty() || named == found;
  }

  absl::StatusOr<cublasLtMatrixLayout_t> Describe(const Layout& layout, const Problem& problem) {
    HF_ASSIGN_OR_RETURN(const cudaDataType type, DataType(layout.type));
    cublasLtMatrixLayout_t made = nullptr;
    HF_CUBLASLT(cublasLtMatrixLayoutCreate, &made, type, layout.rows, layout.columns, layout.leading);
    owned_.emplace_back(made, api_.cublasLtMatrixLayoutDestroy);
    HF_CUBLASLT_SET(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(problem.count));
    if (problem.pointer_arrays) {
      HF_CUBLASLT_SET(made, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, uint32_t{CUBLASLT_BATCH_MODE_POINTER_ARRAY});
    } else {
      HF_CUBLASLT_SET(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride);
    }
    return made;
  }

  absl::StatusOr<Plan> MakePlan(const Problem& problem, const artifact::Algorithm& wanted) {
    Plan plan;
    HF_CUBLASLT(cublasLtMatmulDescCreate, &plan.operation, ComputeType(problem.compute, problem.a.type),
                ScaleType(problem.compute, problem.a.type));
    owned_.emplace_back(plan.operation, api_.cublasLtMatmulDescDestroy);
    HF_CUBLASLT_SET(plan.operation, CUBLASLT_MATMUL_DESC_TRANSA, problem.a.Transform());
    HF_CUBLASLT_SET(plan.operation, CUBLASLT_MATMUL_DESC_TRANSB, problem.b.Transform());
    if (problem.epilogue.kind != CUBLASLT_EPILOGUE_DEFAULT) {
      HF_CUBLASLT_SET(plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue.kind);
    }
    if (problem.epilogue.bias != 0) {
      HF_CUBLASLT_SET(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, problem.epilogue.bias);
    }
    if (problem.compute == MatmulCompute::kF32FastAccumulation) {
      HF_CUBLASLT_SET(plan.operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    }
    HF_ASSIGN_OR_RETURN(plan.a, Describe(problem.a, problem));
    HF_ASSIGN_OR_RETURN(plan.b, Describe(problem.b, problem));
    HF_ASSIGN_OR_RETURN(plan.c, Describe(problem.c, problem));
    HF_RETURN_IF_ERROR(wanted.empty() ? AskHeuristics(problem, plan) : Restore(problem, wanted, plan));
    if (!plan.algorithm) return plan;
    for (const auto& [attribute, bytes] : kAlgorithmAttributes) {
      // The host is little-endian, so a narrower number fills the start of a wider one.
      HF_CUBLASLT(cublasLtMatmulAlgoConfigGetAttribute, &*plan.algorithm, attribute, &plan.attributes.emplace_back(),
                  bytes, nullptr);
    }
    return plan;
  }

  // Restore and AskHeuristics leave the plan without an algorithm if cuBLASLt has none.
  absl::Status Restore(const Problem& problem, const artifact::Algorithm& wanted, Plan& plan) {
    HF_ASSIGN_OR_RETURN(const cudaDataType a, DataType(problem.a.type));
    HF_ASSIGN_OR_RETURN(const cudaDataType b, DataType(problem.b.type));
    HF_ASSIGN_OR_RETURN(const cudaDataType c, DataType(problem.c.type));
    cublasLtMatmulAlgo_t algorithm{};
    cublasStatus_t status = api_.cublasLtMatmulAlgoInit(handle_, ComputeType(problem.compute, problem.a.type),
                                                        ScaleType(problem.compute, problem.a.type), a, b, c, c,
                                                        static_cast<int>(wanted[0]), &algorithm);
    for (size_t i = 1; i < wanted.size() && status == CUBLAS_STATUS_SUCCESS; ++i) {
      const auto& [attribute, bytes] = kAlgorithmAttributes[i];
      status = api_.cublasLtMatmulAlgoConfigSetAttribute(&algorithm, attribute, &wanted[i], bytes);
    }
    cublasLtMatmulHeuristicResult_t needs{};
    if (status != CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    status = api_.cublasLtMatmulAlgoCheck(handle_, plan.operation, plan.a, plan.b, plan.c, plan.c, &algorithm, &needs);
    if (status == CUBLAS_STATUS_SUCCESS && needs.workspaceSize <= problem.workspace_bytes) plan.algorithm = algorithm;
    return absl::OkStatus();
  }

  absl::Status AskHeuristics(const Problem& problem, Plan& plan) {
    cublasLtMatmulPreference_t wishes = nullptr;
    HF_CUBLASLT(cublasLtMatmulPreferenceCreate, &wishes);
    owned_.emplace_back(wishes, api_.cublasLtMatmulPreferenceDestroy);
    HF_CUBLASLT_SET(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(problem.workspace_bytes));
    // The other ways to split k keep partial sums in the output's type.
    if (IsNarrowFloat(problem.c.type)) {
      HF_CUBLASLT_SET(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    }
    for (const auto& [attribute, layout] : {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a),
                                            std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b),
                                            std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c),
                                            std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.c)}) {
      HF_CUBLASLT(cublasLtMatmulPreferenceSetAttribute, wishes, attribute, &layout.alignment, sizeof(layout.alignment));
    }
    std::vector<cublasLtMatmulHeuristicResult_t> best(problem.rank + 1);
    int found = 0;
    const cublasStatus_t result = api_.cublasLtMatmulAlgoGetHeuristic(
        handle_, plan.operation, plan.a, plan.b, plan.c, plan.c, wishes, problem.rank + 1, best.data(), &found);
    if (result == CUBLAS_STATUS_NOT_SUPPORTED) return absl::OkStatus();
    HF_RETURN_IF_ERROR(Check("cublasLtMatmulAlgoGetHeuristic", result));
    if (found > 0 && best[found - 1].state == CUBLAS_STATUS_SUCCESS) plan.algorithm = best[found - 1].algo;
    return absl::OkStatus();
  }

  const Api& api_;
  Stream& stream_;
  cublasLtHandle_t handle_ = nullptr;
  std::vector<std::shared_ptr<void>> owned_;
  std::map<std::string, Plan> plans_;
};

}  // namespace

absl::StatusOr<std::string> LocalCublasLt() {
  HF_RETURN_IF_ERROR(TheApi().status());
  const size_t version = TheApi()->cublasLtGetVersion();
  return Cat("cuBLASLt ", version / 10000, ".", version / 100 % 100, ".", version % 100);
}

absl::StatusOr<Action> CublasLtMatmul::Bind(const artifact::ExternalCall& call, const CallSite& site) const {
  if (matmul.HasEmptyOutput()) return InOrder({});
  HF_ASSIGN_OR_RETURN(CublasLtLibrary* const library, site.context.Get<CublasLtLibrary>());
  return library->Bind(*this, call.algorithm, call.algorithm_rank, site);
}

}  // namespace hlofarm::runtime
