// Completes the kernels of source.h with their constants, their parameters and the op's bodies.
#include <bit>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "backends/triton/attention/attention.h"
#include "backends/triton/attention/source.h"
#include "backends/triton/elementwise.h"
#include "backends/triton/tile_emitter.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::backends::triton {
namespace {

using artifact::Place;
using compiler::AttentionProblem;

constexpr int64_t kMinSideOfMatrix = 16;
constexpr int kMinSmForTma = 90;
constexpr int64_t kTmaAlignment = 16;

constexpr std::string_view kOperandNames[] = {"q", "k", "v", "out", "log_sum_exp", "remainder", "d_out"};
constexpr std::string_view kBodyNames[] = {"mask", "score", "dropout", "gradient"};
constexpr std::string_view kBodyParameters[] = {"product", "d_score", "batch", "head", "query", "key"};

bool UsesTma(const AttentionProblem& problem, int sm) {
  const int64_t bytes = ByteWidth(problem.key_type());
  return sm >= kMinSmForTma && IsNarrowFloat(problem.key_type()) &&
         problem.sizes.features * bytes % kTmaAlignment == 0 &&
         problem.sizes.value_features * bytes % kTmaAlignment == 0;
}

// Returns the expression that loads a tile of an extra.
std::string LoadExtra(const Shape& shape, size_t number) {
  const Dims strides = Strides(shape.dims);
  const std::string_view index_type = shape.Count() > INT32_MAX ? "tl.int64" : "tl.int32";
  std::string address = Cat("extra", number);
  std::vector<std::string> conditions;
  for (int dim = 0; dim < shape.rank(); ++dim) {
    if (shape.dims[dim] == 1) continue;
    const int parameter = compiler::kBatchParameter + dim;
    const std::string_view index = kBodyParameters[parameter];
    Append(address, " + tl.cast(", index, ", ", index_type, ") * ", strides[dim]);
    if (parameter >= compiler::kQueryParameter) conditions.push_back(Cat("(", index, " < ", shape.dims[dim], ")"));
  }
  const std::string mask = conditions.empty() ? "" : Cat(", ", absl::StrJoin(conditions, " & "), ", 0");
  return HeldFromStored(shape.type, Cat("tl.load(", address, mask, ")"));
}

// Writes one kernel, whose tiles have `queries` by `keys` scores.
class KernelWriter {
 public:
  KernelWriter(const AttentionProblem& problem, const TritonTiling& tiling, int sm, int64_t queries, int64_t keys)
      : problem_(problem), sizes_(problem.sizes), queries_(queries), keys_(keys), uses_tma_(UsesTma(problem, sm)) {
    launch_.source = {.warps = tiling.warps, .stages = tiling.stages};
    DefineAttributes(sm);
    const size_t first_extra = FirstExtraOf(problem.op->opcode);
    for (size_t i = 0; i < first_extra; ++i) AddOperand(static_cast<compiler::AttentionOperand>(i));
    for (size_t i = 0; i < problem.extras().size(); ++i) {
      AddPointer(Cat("extra", i), problem.extras()[i].shape.type, {problem.extras()[i].buffer});
      Append(extras_, ", extra", i);
    }
    if (problem.is_gradient())
      AddPointer("row_sums", Type::kF32, {problem.first_result_buffer + static_cast<int>(problem.op->shapes().size())});
  }

  // Returns the number of tiles along each dimension of the scores.
  Dims Tiles() const {
    return {sizes_.batches, sizes_.heads, CeilDiv(sizes_.queries, queries_), CeilDiv(sizes_.keys, keys_)};
  }

  template <typename... Pieces>
  void Define(std::string_view name, const Pieces&... value) {
    Append(text_, name, " = tl.constexpr(", value..., ")\n");
  }

  void AddResult(std::string_view name, int number) {
    const Shape& shape = problem_.op->shapes()[number];
    AddPointer(name, shape.type, {problem_.first_result_buffer + number});
    if (shape.rank() == std::ssize(sizes_.OutDims())) DefineLayout(name, shape.dims, Strides(shape.dims));
  }

  // The kernel sees the result of the gradient's body that has the number `term`.
  absl::StatusOr<AttentionLaunch> Finish(std::string_view kernel, int64_t programs, int term = 0) && {
    for (size_t body = 0; body < problem_.op->bodies.size(); ++body)
      HF_RETURN_IF_ERROR(AddBody(body, body == compiler::kGradientBody ? term : 0));
    const std::string fixed = Cat(kSharedAttentionSource, problem_.is_gradient() ? kSharedGradientSource : "", kernel);
    const std::string parameters = absl::StrJoin(compiler::Concat(pointers_, descriptors_), ", ");
    launch_.source.text =
        Cat(kTritonImports, text_, absl::StrReplaceAll(fixed, {{"$EXTRAS", extras_}, {"$PARAMETERS", parameters}}));
    launch_.source.programs = programs;
    return std::move(launch_);
  }

 private:
  void DefineAttributes(int sm) {
    const compiler::AttentionAttr& attr = problem_.attr();
    for (const auto& [name, number] : {std::pair("BATCHES", sizes_.batches),
                                       {"HEADS", sizes_.heads},
                                       {"GROUP", sizes_.heads_in_group()},
                                       {"QUERIES", sizes_.queries},
                                       {"KEYS", sizes_.keys},
                                       {"DEPTH", PaddedSide(sizes_.features)},
                                       {"WIDTH", PaddedSide(sizes_.value_features)},
                                       {"M", queries_},
                                       {"N", keys_},
                                       {"MIN_OFFSET", attr.min_offset},
                                       {"MAX_OFFSET", attr.max_offset}}) {
      Define(name, number);
    }
    for (const auto& [name, holds] : {std::pair("HAS_BAND", HasBand(attr, sizes_)),
                                      {"MAY_WEIGH_HIDDEN", HasBand(attr, sizes_) && std::isfinite(attr.hidden_score)},
                                      {"HIDDEN_HAS_GRADIENT", attr.hidden_scores_have_gradients},
                                      {"USES_TMA", uses_tma_}}) {
      Define(name, holds ? "True" : "False");
    }
    Define("HIDDEN", absl::StrFormat("float('%.17g')", attr.hidden_score));
    Define("GAP", compiler::kScoreGapForZeroWeight);
    Define("PRECISION",
           UsesTf32(compiler::ImpliedAlgorithm(problem_.key_type(), attr.precision, sm)) ? "'tf32'" : "'ieee'");
  }

  void DefineLayout(std::string_view name, const Dims& dims, const Dims& strides) {
    Define(absl::AsciiStrToUpper(ToAbsl(name)), "(",
           absl::StrJoin(Dims{dims[1], dims[3], strides[0], strides[1], strides[2]}, ", "), ")");
  }

  void AddPointer(std::string_view name, Type type, Place place) {
    pointers_.emplace_back(name);
    launch_.source.pointers.emplace_back(SpellingOf(type)->pointer);
    launch_.arguments.push_back(place);
  }

  void AddOperand(compiler::AttentionOperand operand) {
    const auto& [buffer, shape, offset, strides] = problem_.operands[operand];
    const std::string_view name = kOperandNames[operand];
    const int64_t bytes = ByteWidth(shape.type);
    const bool has_features = operand != compiler::kLogSumExp && operand != compiler::kLogSumRemainder;
    const bool is_described = uses_tma_ && has_features && operand != compiler::kOut;
    if (has_features) DefineLayout(name, shape.dims, strides);
    if (is_described) {
      const int64_t rows = operand == compiler::kKeys || operand == compiler::kValues ? keys_ : queries_;
      descriptors_.emplace_back(name);
      launch_.source.descriptors.push_back(
          {.argument = static_cast<int>(pointers_.size()),
           .type = shape.type,
           .sizes = Pick(shape.dims, {3, 1, 2, 0}),
           .byte_strides = {strides[1] * bytes, strides[2] * bytes, strides[0] * bytes},
           .box = {PaddedSide(shape.dims.back()), rows, 1, 1}});
    }
    AddPointer(Cat(name, is_described ? "_address" : ""), shape.type, {buffer, offset * bytes});
  }

  // Writes a body as a function of tiles, which loads the extras. Triton drops the loads that nothing reads.
  absl::Status AddBody(size_t number, int result) {
    const Computation& body = *problem_.op->bodies[number];
    TileEmitter emitter(body);
    for (size_t i = 0; i < body.parameters.size(); ++i) {
      const size_t extra = i - compiler::kFirstExtraParameter;
      emitter.Bind(body.parameters[i], 0,
                   i < compiler::kFirstExtraParameter ? std::string(kBodyParameters[i])
                                                      : emitter.Let(LoadExtra(problem_.extras()[extra].shape, extra)));
    }
    emitter.Line(Cat("return tl.broadcast_to(", emitter.At(body.results[result], 0, {}).held, ", product.shape)"));
    const std::vector<std::string> parameters(std::begin(kBodyParameters), std::end(kBodyParameters));
    HF_ASSIGN_OR_RETURN(const std::string function,
                        emitter.FinishFunction(kBodyNames[number], Cat(absl::StrJoin(parameters, ", "), extras_)));
    Append(text_, "\n", function);
    return absl::OkStatus();
  }

  const AttentionProblem& problem_;
  const compiler::AttentionSizes& sizes_;
  const int64_t queries_;
  const int64_t keys_;
  const bool uses_tma_;
  AttentionLaunch launch_;
  std::string text_;
  std::string extras_;
  // These are the names of the kernel's parameters.
  std::vector<std::string> pointers_;
  std::vector<std::string> descriptors_;
};

absl::StatusOr<AttentionLaunch> EmitOverQueries(const AttentionProblem& problem, const TritonTiling& tiling, int sm) {
  KernelWriter writer(problem, tiling, sm, tiling.m, tiling.n);
  const int64_t programs = Product(writer.Tiles()) / writer.Tiles().back();
  if (problem.is_gradient()) {
    writer.AddResult("d_q", compiler::kQueries);
    return std::move(writer).Finish(kQueryGradientSource, programs);
  }
  for (int result = 0; result < std::ssize(problem.op->shapes()); ++result)
    writer.AddResult(kOperandNames[compiler::kOut + result], result);
  return std::move(writer).Finish(kAttentionSource, programs);
}

absl::StatusOr<AttentionLaunch> EmitOverKeys(const AttentionProblem& problem, const TritonTiling& tiling, int sm) {
  KernelWriter writer(problem, tiling, sm, tiling.n, tiling.m);
  writer.AddResult("d_k", compiler::kKeys);
  writer.AddResult("d_v", compiler::kValues);
  const int64_t programs = problem.sizes.batches * problem.sizes.key_heads * writer.Tiles().back();
  return std::move(writer).Finish(kKeyGradientSource, programs);
}

// Each trip loads all four arrays, so its tile is smaller and the loads are not pipelined.
absl::StatusOr<AttentionLaunch> EmitFurtherSum(const AttentionProblem& problem, const TritonTiling& tiling, int sm,
                                               int result) {
  const int side = std::min(tiling.m, tiling.n);
  KernelWriter writer(problem, {.warps = tiling.warps}, sm, side, side);
  const Dims& dims = problem.op->shapes()[result].dims;
  int64_t programs = 1;
  for (size_t dim = 0; dim < dims.size(); ++dim) programs *= dims[dim] > 1 ? writer.Tiles()[dim] : 1;
  writer.Define("SUMS", "(", absl::StrJoin(dims, ", "), ")");
  writer.Define("TRIPS", Product(writer.Tiles()) / programs);
  writer.AddResult("further_sum", result);
  return std::move(writer).Finish(kFurtherSumSource, programs, /*term=*/result - compiler::kMainGradients + 1);
}

}  // namespace

int64_t PaddedSide(int64_t size) { return std::max<int64_t>(std::bit_ceil<uint64_t>(size), kMinSideOfMatrix); }

absl::StatusOr<AttentionKernels> EmitAttention(const AttentionProblem& problem, const TritonTiling& tiling, int sm) {
  AttentionKernels kernels;
  HF_ASSIGN_OR_RETURN(kernels.launches.emplace_back(), EmitOverQueries(problem, tiling, sm));
  if (!problem.is_gradient()) return kernels;
  kernels.scratch_bytes = Shape{Type::kF32, problem.sizes.RowDims()}.Bytes();
  HF_ASSIGN_OR_RETURN(kernels.launches.emplace_back(), EmitOverKeys(problem, tiling, sm));
  for (int result = compiler::kMainGradients; result < std::ssize(problem.op->shapes()); ++result) {
    HF_ASSIGN_OR_RETURN(kernels.launches.emplace_back(), EmitFurtherSum(problem, tiling, sm, result));
  }
  return kernels;
}

}  // namespace hlofarm::backends::triton
