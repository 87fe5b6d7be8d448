#include "backends/attention/definitions.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda_expressions.h"
#include "backends/cuda_source.h"

namespace hlofarm::backends {
namespace {

using enum compiler::AttentionBody;
using enum compiler::AttentionParameter;

// The dimensions of the scores.
enum ScoreDim : uint8_t { kBatchDim, kHeadDim, kQueryDim, kKeyDim };

bool MaskReads(const AttentionProblem& problem, ScoreDim dim) {
  const Computation& mask = problem.body(kMaskBody);
  bool reads = ReadsParameter(mask, kBatchParameter + static_cast<int>(dim));
  for (int number = kFirstExtraParameter; const AttentionArray& extra : problem.extras())
    reads |= ReadsParameter(mask, number++) && extra.shape.dims[dim] > 1;
  return reads;
}

// Replaces divisions of inexact numbers by constants, such as the scale and a soft cap, with multiplications. A
// division for each score would take about as long as the rest of the softmax.
Computation WithReciprocals(const Computation& body) {
  Computation copy;
  const auto add = [&](Instruction op) {
    copy.instructions.push_back(std::move(op));
    return copy.size() - 1;
  };
  Values copies;
  std::vector<bool> is_inexact;
  for (Instruction op : body.instructions) {
    const bool is_parameter = op.opcode == Opcode::kParameter;
    is_inexact.push_back(is_parameter
                             ? op.index() <= kScoreGradientParameter
                             : std::ranges::any_of(op.operands, [&](Value x) -> bool { return is_inexact[x]; }));
    for (Value& operand : op.operands) operand = copies[operand];
    if (op.opcode == Opcode::kDivide && op.type() == Type::kF32 && is_inexact.back() &&
        copy[op.operands[1]].opcode == Opcode::kConstant) {
      const auto reciprocal = static_cast<float>(1 / copy[op.operands[1]].attr<Tensor>().GetDouble(0));
      if (std::isnormal(reciprocal)) {
        op.opcode = Opcode::kMultiply;
        op.operands[1] =
            add({Opcode::kConstant, op.shape, {}, compiler::ShareAttributes(Tensor::Scalar(Type::kF32, reciprocal))});
      }
    }
    copies.push_back(add(std::move(op)));
  }
  for (const Value parameter : body.parameters) copy.parameters.push_back(copies[parameter]);
  for (const Value result : body.results) copy.results.push_back(copies[result]);
  return copy;
}

std::string DefineBody(const AttentionProblem& problem, compiler::AttentionBody number, std::string_view signature) {
  const Computation body = WithReciprocals(problem.body(number));
  std::vector<std::string> arguments{"product", "d_score", "at.batch", "at.head", "at.query", "at.key"};
  for (int i = 0; const AttentionArray& extra : problem.extras())
    arguments.push_back(CudaValueOfStored(extra.shape.type, Cat("extra", i++, "[at]")));
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (!ReadsParameter(body, i)) arguments[i] = "0";
  }
  std::string text = Cat("__device__ __forceinline__ ", signature, " const {\n", CudaStatements(body, arguments));
  for (size_t i = 1; i < body.results.size(); ++i)
    Append(text, "terms[", i - 1, "] = ", CudaName(body.results[i]), ";\n");
  return Cat(text, "return ", CudaName(body.results[0]), ";\n}\n");
}

std::string ScoreArrayOf(std::string_view element, const Dims& dims) {
  std::string text = Cat("ScoreArray<", element);
  const Dims strides = Strides(dims);
  for (size_t dim = 0; dim < dims.size(); ++dim) Append(text, ", ", dims[dim] > 1 ? strides[dim] : 0);
  return Cat(text, ">");
}

std::string DefineConstants(const AttentionProblem& problem) {
  const int64_t further_sums = problem.is_gradient() ? std::ssize(problem.op->shapes()) - compiler::kMainGradients : 0;
  const compiler::AttentionSizes& sizes = problem.sizes;
  const compiler::AttentionAttr& attr = problem.attr();
  const std::pair<std::string_view, int64_t> numbers[] = {{"kBatches", sizes.batches},
                                                          {"kHeads", sizes.heads},
                                                          {"kKeyHeads", sizes.key_heads},
                                                          {"kQueries", sizes.queries},
                                                          {"kKeys", sizes.keys},
                                                          {"kFeatures", sizes.features},
                                                          {"kValueFeatures", sizes.value_features},
                                                          {"kMinOffset", attr.min_offset},
                                                          {"kMaxOffset", attr.max_offset},
                                                          {"kFurtherSums", further_sums}};
  // A score that is a positive multiple of the product has its maximum where the product does.
  constexpr double kModerateFactor = 1e9;
  const double factor = FactorOfParameter(problem.body(kScoreBody), kProductParameter).value_or(0);
  const std::pair<std::string_view, bool> flags[] = {
      {"kHasBand", HasBand(attr, sizes)},
      {"kOnlyScales", factor > 1 / kModerateFactor && factor < kModerateFactor},
      {"kHasMask", HasMask(problem)},
      {"kHasDropout", ConstantResult(problem.body(kDropoutBody)) != 1},
      {"kHiddenScoresHaveGradients", attr.hidden_scores_have_gradients},
      {"kHiddenScoreIsFinite", std::isfinite(attr.hidden_score)},
      {"kMaskReadsBatch", MaskReads(problem, kBatchDim)},
      {"kMaskReadsHead", MaskReads(problem, kHeadDim)},
      {"kMaskReadsQuery", MaskReads(problem, kQueryDim)},
      {"kMaskReadsKey", MaskReads(problem, kKeyDim)}};
  std::string text;
  for (const auto& [name, number] : numbers) Append(text, "static constexpr int ", name, " = ", number, ";\n");
  for (const auto& [name, flag] : flags)
    Append(text, "static constexpr bool ", name, flag ? " = true;\n" : " = false;\n");
  return Cat(text, "static __device__ float HiddenScore() { return WithBits<float>(",
             std::bit_cast<uint32_t>(static_cast<float>(attr.hidden_score)), "u); }\n");
}

// Each thread of the kernels in partial_sums.cuh takes four elements.
CudaLaunch LaunchOverElements(std::string function, int64_t elements, std::vector<artifact::Place> arguments) {
  constexpr int64_t kThreads = 256;
  return {.header = "backends/attention/partial_sums.cuh",
          .function = std::move(function),
          .arguments = std::move(arguments),
          .blocks = CeilDiv(elements, 4 * kThreads),
          .threads = kThreads};
}

}  // namespace

std::optional<options::Refusal> RefusesBodies(const AttentionProblem& problem) {
  for (const compiler::Body& body : problem.op->bodies) {
    if (auto refusal = CudaRefuses(*body)) return refusal;
  }
  return std::nullopt;
}

bool HasMask(const AttentionProblem& problem) { return ConstantResult(problem.body(kMaskBody)) != 1; }

int64_t CountBodyInstructions(const AttentionProblem& problem) {
  int64_t instructions = 0;
  for (const compiler::Body& body : problem.op->bodies) {
    constexpr int64_t kCostlyInstructions = 20;
    for (const Instruction& op : body->instructions)
      instructions += op.operands.empty() ? 0 : Has(op.opcode, compiler::kCostly) ? kCostlyInstructions : 1;
  }
  return instructions;
}

std::string DefineAttention(const AttentionProblem& problem, std::span<const Type> sum_types) {
  std::string text = Cat("struct Attention {\n", DefineConstants(problem));
  for (int i = 0; const AttentionArray& extra : problem.extras())
    Append(text, ScoreArrayOf(Cat("const ", CudaStoredType(extra.shape.type)), extra.shape.dims), " extra", i++, ";\n");
  std::string visits;
  for (size_t i = 0; i < sum_types.size(); ++i) {
    const Dims& dims = problem.op->shapes()[compiler::kMainGradients + i].dims;
    Append(text, ScoreArrayOf(CudaStoredType(sum_types[i]), dims), " sum", i, ";\n");
    Append(visits, "visit(sum", i, ", ", i, ");\n");
  }
  Append(text, "__device__ __forceinline__ void ForEachSum(auto visit) const {\n", visits, "}\n",
         DefineBody(problem, kMaskBody, "bool Mask(ScoreIndex at)"),
         DefineBody(problem, kScoreBody, "float Score(float product, ScoreIndex at)"),
         DefineBody(problem, kDropoutBody, "float Dropout(ScoreIndex at)"));
  if (problem.is_gradient()) {
    Append(text, DefineBody(problem, kGradientBody,
                            "float Gradient(float product, float d_score, ScoreIndex at, float* terms = nullptr)"));
  }
  return Cat(text, "};\n");
}

std::vector<artifact::Place> PlacesOfExtras(const AttentionProblem& problem) {
  return compiler::ListOf<std::vector<artifact::Place>>(problem.extras(), PlaceOf);
}

artifact::Place AddScratch(const AttentionProblem& problem, int64_t bytes, BuiltComputation& built) {
  const int64_t offset = RoundUp(built.compiled.scratch_bytes, options::kGpuBufferAlignment);
  built.compiled.scratch_bytes = offset + bytes;
  return {ScratchBuffer(problem), offset};
}

absl::StatusOr<artifact::Place> AddMaskClasses(const AttentionProblem& problem, int query_tile, int key_tile,
                                               const options::Target& target, BuildContext& context,
                                               BuiltComputation& built) {
  constexpr int64_t kThreadsForTile = 128;
  constexpr int64_t kThreadsForLine = 32;
  const compiler::AttentionSizes& sizes = problem.sizes;
  const Dims tiles{sizes.batches, sizes.heads, CeilDiv(sizes.queries, query_tile), CeilDiv(sizes.keys, key_tile)};
  int64_t entries = 1;
  for (const ScoreDim dim : {kBatchDim, kHeadDim, kQueryDim, kKeyDim})
    entries *= MaskReads(problem, dim) ? tiles[dim] : 1;
  if (entries > INT32_MAX) return Unsupported("an attention's mask is too large for one GPU kernel");
  const artifact::Place table = AddScratch(problem, entries, built);
  const CudaLaunch launch{
      .header = "backends/attention/mask_classes.cuh",
      .definitions = DefineAttention(problem),
      .function = Cat("MaskClasses<Attention, ", query_tile, ", ", key_tile, ">::Fill"),
      .arguments = compiler::Concat(std::vector{table}, PlacesOfExtras(problem)),
      .blocks = entries,
      .threads = MaskReads(problem, kQueryDim) && MaskReads(problem, kKeyDim) ? kThreadsForTile : kThreadsForLine};
  HF_RETURN_IF_ERROR(AddCudaLaunch(kAttentionBackend, launch, target, context, built));
  return table;
}

absl::Status AddClear(artifact::Place place, int64_t bytes, const options::Target& target, BuildContext& context,
                      BuiltComputation& built) {
  const int64_t words = bytes / ByteWidth(Type::kU32);
  return AddCudaLaunch(kAttentionBackend, LaunchOverElements(Cat("ClearWords<", words, ">"), words, {place}), target,
                       context, built);
}

absl::Status AddSumOfParts(const AttentionProblem& problem, artifact::Place parts, Type type, int count,
                           int result_number, const options::Target& target, BuildContext& context,
                           BuiltComputation& built) {
  const Shape& shape = problem.op->shapes()[result_number];
  CudaLaunch launch =
      LaunchOverElements(Cat("AddParts<", CudaValueType(type), ", ", count, ", ", shape.Count(), ", Store>"),
                         shape.Count(), {parts, {problem.first_result_buffer + result_number}});
  launch.definitions = Cat("__device__ auto Store(float x) { return ", CudaStoredOfValue(shape.type, "x"), "; }");
  return AddCudaLaunch(kAttentionBackend, launch, target, context, built);
}

}  // namespace hlofarm::backends
