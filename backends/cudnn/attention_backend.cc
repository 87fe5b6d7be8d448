// Runs attention and its gradient with cuDNN's fused kernels.
#include <climits>
#include <cmath>

#include "backends/attention/hopper.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/vendor_backends.h"
#include "compiler/fusion/attention_problem.h"
#include "compiler/ir/builder.h"
#include "runtime/calls/cudnn/attention_call.h"

namespace hlofarm::backends {
namespace {

using enum options::Refusal::Kind;
using artifact::Place;
using compiler::AttentionProblem;
using MaybeRefusal = std::optional<options::Refusal>;

constexpr int kRanks = 2;
constexpr int kMinSm = 80;
constexpr int64_t kFeatureMultiple = 8;
constexpr int64_t kMaxFeatures = 128;
constexpr int64_t kMaxFeaturesOnSm90 = 256;
// cuDNN's hidden score is -inf, which no score of use can tell from one that is this low.
constexpr double kMaxHiddenScore = -1e29;
// Unless both lengths are multiples of this, some versions get the gradient right only if arrays hold the lengths.
constexpr int64_t kWholeTile = 128;
// Building a plan takes about a second, which is worth it only with this many queries and this many scores.
constexpr int64_t kMinPromisingQueries = 128;
constexpr int64_t kMinPromisingScores = 1 << 22;
// This is the workspace that does not depend on the sizes.
constexpr int64_t kFixedWorkspaceBytes = 4 << 20;

MaybeRefusal CheckArrays(const AttentionProblem& problem, int sm) {
  const Type type = problem.key_type();
  if (sm < kMinSm) return MakeRefusal(kRefusedTarget, "its attention needs sm_", kMinSm);
  if (type == Type::kF32) return MakeRefusal(kRefusedType, "it has no attention in f32");
  const Type out = problem.is_gradient() ? problem.operands[compiler::kOut].shape.type : type;
  const auto is_wide = [&](const Shape& result) { return result.type != type; };
  if (out != type ||
      std::ranges::any_of(problem.op->shapes().first(problem.is_gradient() ? compiler::kMainGradients : 1), is_wide)) {
    return MakeRefusal(kRefusedType, "its attention gives no result in f32");
  }
  const compiler::AttentionSizes& sizes = problem.sizes;
  const int64_t max_features = sm == 90 ? kMaxFeaturesOnSm90 : kMaxFeatures;
  for (const int64_t features : {sizes.features, sizes.value_features}) {
    if (features % kFeatureMultiple != 0 || features > max_features)
      return MakeRefusal(kRefusedShape, "a head must have a multiple of ", kFeatureMultiple, " features, up to ",
                         max_features);
  }
  if (sizes.keys == 1) return MakeRefusal(kRefusedShape, "it takes no attention to one key");
  const int64_t largest = sizes.batches * sizes.heads * std::max(sizes.queries, sizes.keys) *
                          std::max(sizes.features, sizes.value_features);
  const auto reaches_far = [](const compiler::AttentionArray& array) {
    return std::ranges::any_of(Sequence(array.shape.rank()),
                               [&](int64_t dim) { return array.shape.dims[dim] * array.strides[dim] > INT_MAX; });
  };
  if (largest > INT_MAX || std::ranges::any_of(problem.operands, reaches_far))
    return MakeRefusal(kRefusedShape, "an array has 2^31 elements or more");
  return std::nullopt;
}

// A mask or a bias may hide a whole row. cuDNN gives zeros or NaN for that, and keeps no remainder for the gradient.
MaybeRefusal CheckScores(const AttentionProblem& problem) {
  if (ConstantResult(problem.body(compiler::kMaskBody)) != 1.0)
    return MakeRefusal(kRefusedOp, "the mask is more than a band, so it may hide a whole row");
  if (ConstantResult(problem.body(compiler::kDropoutBody)) != 1.0)
    return MakeRefusal(kRefusedOp, "its dropout cannot use the program's bits");
  const std::optional<double> scale =
      FactorOfParameter(problem.body(compiler::kScoreBody), compiler::kProductParameter);
  if (!scale || !std::isnormal(static_cast<float>(*scale)) || *scale < 0)
    return MakeRefusal(kRefusedOp, "the scores are not the products times a positive constant");
  if (!problem.is_gradient()) return std::nullopt;
  const std::optional<double> factor =
      FactorOfParameter(problem.body(compiler::kGradientBody), compiler::kScoreGradientParameter);
  if (problem.op->shapes().size() > compiler::kMainGradients || !factor ||
      static_cast<float>(*factor) != static_cast<float>(*scale)) {
    return MakeRefusal(kRefusedOp, "the gradient is more than that of scaled products");
  }
  return std::nullopt;
}

MaybeRefusal CheckBand(const compiler::AttentionAttr& attr, const compiler::AttentionSizes& sizes) {
  if (!HasBand(attr, sizes)) return std::nullopt;
  if (attr.hidden_score > kMaxHiddenScore)
    return MakeRefusal(kRefusedOp, "a hidden score is high enough to have a weight");
  if (attr.max_offset < 0) return MakeRefusal(kRefusedOp, "the first query sees no key");
  // Some versions get any other window wrong.
  if (attr.min_offset > 1 - sizes.queries && (attr.max_offset != 0 || sizes.queries > sizes.keys))
    return MakeRefusal(kRefusedOp, "a window must be causal, and have no fewer keys than queries");
  return std::nullopt;
}

// An array that a kernel fills with one number.
struct Fill {
  Place place;
  Shape shape;
  double value = 0;
};

// The steps of one computation: the fills, and then the call.
class Plan {
 public:
  explicit Plan(const AttentionProblem& problem) : problem_(problem) {
    call_ = {.q = Operand(compiler::kQueries),
             .k = Operand(compiler::kKeys),
             .v = Operand(compiler::kValues),
             .scale = *FactorOfParameter(problem.body(compiler::kScoreBody), compiler::kProductParameter),
             .min_offset = problem.attr().min_offset,
             .max_offset = problem.attr().max_offset};
    int64_t workspace_bytes = kFixedWorkspaceBytes;
    if (problem.is_gradient()) {
      AddGradient();
      // The workspace holds d_k and d_v for each head of a group.
      const int64_t group = problem.sizes.heads_in_group();
      if (group > 1) workspace_bytes += group * (Bytes(call_.k) + Bytes(call_.v));
    } else {
      call_.out = Result(0);
      call_.log_sum_exp = {problem.first_result_buffer + 1};
      fills_.push_back({{problem.first_result_buffer + 2}, problem.op->shapes()[2]});
    }
    call_.workspace = runtime::Workspace::At(Scratch({Type::kU8, {workspace_bytes}}), workspace_bytes);
  }

  const std::vector<Fill>& fills() const { return fills_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  artifact::ExternalCall Call(const Config& config) const {
    artifact::ExternalCall call = runtime::MakeExternalCall(call_);
    call.algorithm_rank = config.algorithm_rank.value_or(0);
    return call;
  }

 private:
  static int64_t Bytes(const runtime::StridedArray& array) { return Shape{array.type, array.dims}.Bytes(); }
  static runtime::StridedArray HeadsFirst(Place place, const Shape& shape, const Dims& strides) {
    const Dims order{0, 2, 1, 3};
    return {place, shape.type, Pick(shape.dims, order), Pick(strides, order)};
  }
  runtime::StridedArray Operand(compiler::AttentionOperand operand) const {
    const compiler::AttentionArray& array = problem_.operands[operand];
    return HeadsFirst({array.buffer, array.offset * ByteWidth(array.shape.type)}, array.shape, array.strides);
  }
  runtime::StridedArray Result(int number) const {
    const Shape& shape = problem_.op->shapes()[number];
    return HeadsFirst({problem_.first_result_buffer + number}, shape, Strides(shape.dims));
  }
  Place Scratch(const Shape& shape) {
    const Place place{problem_.first_result_buffer + static_cast<int>(problem_.op->shapes().size()),
                      RoundUp(scratch_bytes_, options::kGpuBufferAlignment)};
    scratch_bytes_ = place.offset + shape.Bytes();
    return place;
  }
  Place Counts(int64_t count) {
    const Shape shape{Type::kS32, {problem_.sizes.batches}};
    return fills_.emplace_back(Scratch(shape), shape, static_cast<double>(count)).place;
  }

  // The remainder of the log-sum-exp is left out, since it matters only in rows that are refused.
  void AddGradient() {
    const compiler::AttentionSizes& sizes = problem_.sizes;
    call_.out = Operand(compiler::kOut);
    call_.log_sum_exp = {problem_.operands[compiler::kLogSumExp].buffer};
    call_.gradient = {Operand(compiler::kOutGradient),
                      Result(compiler::kQueries),
                      Result(compiler::kKeys),
                      Result(compiler::kValues),
                      Scratch({Type::kF32, sizes.RowDims()}),
                      Scratch({Type::kF32, call_.q.dims})};
    if (sizes.queries % kWholeTile == 0 && sizes.keys % kWholeTile == 0) return;
    call_.gradient->query_counts = Counts(sizes.queries);
    call_.gradient->key_counts = Counts(sizes.keys);
  }

  const AttentionProblem& problem_;
  runtime::CudnnAttention call_;
  std::vector<Fill> fills_;
  int64_t scratch_bytes_ = 0;
};

class Attention final : public Backend {
 public:
  Attention() : Backend({.name = "cudnn", .device = options::DeviceKind::kCuda}) {}

  bool Considers(const CompileUnit& unit) const override {
    return unit.target().is_gpu() && compiler::DescribeAttention(unit.computation);
  }

  MaybeRefusal Refuses(const CompileUnit& unit) const override {
    const AttentionProblem problem = *compiler::DescribeAttention(unit.computation);
    if (MaybeRefusal refusal = CheckArrays(problem, unit.target().sm)) return refusal;
    if (MaybeRefusal refusal = CheckScores(problem)) return refusal;
    return CheckBand(problem.attr(), problem.sizes);
  }

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    const AttentionProblem problem = *compiler::DescribeAttention(unit.computation);
    // It is faster than our kernels with mma.sync, but not than those with wgmma.
    const bool may_win = problem.sizes.queries >= kMinPromisingQueries &&
                         Product(problem.sizes.ScoreDims()) >= kMinPromisingScores &&
                         ListHopperConfigs(problem, unit.target()).empty();
    std::vector<Config> configs;
    for (int rank = 0; rank < kRanks; ++rank)
      configs.push_back({.name = Cat("plan=", rank), .promising = may_win && rank == 0, .algorithm_rank = rank});
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const AttentionProblem problem = *compiler::DescribeAttention(unit.computation);
    const Plan plan(problem);
    BuiltComputation built{.compiled = {.scratch_bytes = plan.scratch_bytes()}};
    for (const auto& [place, shape, value] : plan.fills()) {
      compiler::Builder body;
      HF_ASSIGN_OR_RETURN(BuiltComputation fill,
                          BuildKernel(body.Finish(body.Splat({shape.type, {shape.Count()}}, value)), unit.target(),
                                      DefaultKernelOptions(unit.target()), context));
      AddLaunch(std::move(fill.kernels[0]), 0, built).arguments = {place};
    }
    built.compiled.steps.emplace_back(plan.Call(config));
    return built;
  }

  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit, const Config& config) const override {
    return {Plan(*compiler::DescribeAttention(unit.computation)).Call(config)};
  }
};

}  // namespace

const Backend& CudnnAttentionBackend() {
  static const Attention backend;
  return backend;
}

}  // namespace hlofarm::backends
