// The rule of attention and of its gradient.
#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/ir/attention.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler {
namespace {

constexpr int kRank = 4;

absl::Status CheckIs(std::string_view what, const Shape& actual, const Shape& expected) {
  HF_REQUIRE(actual == expected, what, " should be ", expected.ToString(), ", not ", actual.ToString());
  return absl::OkStatus();
}

absl::Status CheckBroadcasts(const Shape& array, const AttentionSizes& sizes) {
  const auto expands = [](int64_t from, int64_t to) { return from == 1 || from == to; };
  HF_REQUIRE(!IsComplex(array.type) && std::ranges::equal(array.dims, sizes.ScoreDims(), expands), array.ToString(),
             " does not broadcast to the scores, which are real and ", ToString(sizes.ScoreDims()));
  return absl::OkStatus();
}

// Returns the shape that an array of these dimensions should have, if it may keep the precision of f32.
Shape NarrowOrF32(const Shape& given, Type narrow, Dims dims) {
  return {given.type == Type::kF32 ? Type::kF32 : narrow, std::move(dims)};
}

absl::Status CheckBodies(const OpView& op, size_t further_sums) {
  const std::vector<Body>& bodies = op.instruction.bodies;
  const std::vector<Shape> parameters = AttentionBodyParameters(op.OperandShapes(FirstExtraOf(op.instruction.opcode)));
  const auto is_scalar_op = [](const Instruction& step) {
    return step.is_array() && step.shape.rank() == 0 && step.bodies.empty() && !IsComplex(step.type());
  };
  for (size_t body = 0; body < bodies.size(); ++body) {
    const std::vector<Shape> results(body == kGradientBody ? 1 + further_sums : 1,
                                     Shape{body == kMaskBody ? Type::kPred : Type::kF32, {}});
    HF_RETURN_IF_ERROR(op.BodyIs(body, parameters, results));
    HF_REQUIRE(std::ranges::all_of(bodies[body]->instructions, is_scalar_op), "body ", body,
               " must be straight-line code on real scalars");
    if (body == kGradientBody) continue;
    HF_REQUIRE(!ReadsParameter(*bodies[body], kScoreGradientParameter) &&
                   (body == kScoreBody || !ReadsParameter(*bodies[body], kProductParameter)),
               "body ", body, " reads a parameter that has no value there");
  }
  return absl::OkStatus();
}

absl::Status CheckGradient(const OpView& op, const AttentionSizes& sizes) {
  const Type type = op[kValues].type;
  const Shape rows{Type::kF32, sizes.RowDims()};
  HF_RETURN_IF_ERROR(CheckIs("the attention's result", op[kOut], NarrowOrF32(op[kOut], type, sizes.OutDims())));
  HF_RETURN_IF_ERROR(CheckIs("the log-sum-exp", op[kLogSumExp], rows));
  HF_RETURN_IF_ERROR(CheckIs("its remainder", op[kLogSumRemainder], rows));
  HF_RETURN_IF_ERROR(CheckIs("the result's gradient", op[kOutGradient], {type, sizes.OutDims()}));
  const std::span<const Shape> given = op.instruction.shapes();
  HF_REQUIRE(given.size() >= kMainGradients, "it gives the gradients of the queries, the keys and the values");
  std::vector<Shape> results;
  for (size_t i = 0; i < given.size(); ++i) {
    if (i >= kMainGradients) HF_RETURN_IF_ERROR(CheckBroadcasts(given[i], sizes));
    results.push_back(i < kMainGradients ? NarrowOrF32(given[i], op[i].type, op[i].dims)
                                         : given[i].WithType(Type::kF32));
  }
  HF_RETURN_IF_ERROR(CheckBodies(op, given.size() - kMainGradients));
  return op.Gives(results);
}

}  // namespace

absl::Status CheckAttention(const OpView& op) {
  const size_t first_extra = FirstExtraOf(op.instruction.opcode);
  HF_REQUIRE(op.size() >= first_extra, "it takes at least ", first_extra, " operands");
  const Type key_type = op[kQueries].type;
  const Type type = op[kValues].type;
  HF_REQUIRE(key_type == type || key_type == Type::kF32, "the queries must be f32, or have the type of the values");
  HF_REQUIRE(type == Type::kF16 || type == Type::kBF16 || type == Type::kF32, "it does not take ", Name(type));
  HF_REQUIRE(op[kQueries].rank() == kRank && op[kValues].rank() == kRank && op[kQueries].Count() > 0 &&
                 op[kValues].Count() > 0,
             "the queries and the values must have rank 4, and some elements");
  const AttentionSizes sizes = AttentionSizes::Of(op[kQueries], op[kValues]);
  HF_REQUIRE(sizes.heads % sizes.key_heads == 0, sizes.heads, " heads cannot share ", sizes.key_heads);
  HF_REQUIRE(
      IsWithinLimit(sizes.ScoreDims()) && std::ranges::max(sizes.ScoreDims()) <= std::numeric_limits<int32_t>::max(),
      "there are too many scores");
  HF_RETURN_IF_ERROR(
      CheckIs("the keys", op[kKeys], {key_type, {sizes.batches, sizes.keys, sizes.key_heads, sizes.features}}));
  HF_RETURN_IF_ERROR(
      CheckIs("the values", op[kValues], {type, {sizes.batches, sizes.keys, sizes.key_heads, sizes.value_features}}));
  for (size_t i = first_extra; i < op.size(); ++i) HF_RETURN_IF_ERROR(CheckBroadcasts(op[i], sizes));
  const auto& attr = op.instruction.attr<AttentionAttr>();
  HF_REQUIRE(1 - sizes.queries <= attr.min_offset && attr.min_offset <= attr.max_offset && attr.max_offset < sizes.keys,
             "the band must be a range within ", 1 - sizes.queries, " to ", sizes.keys - 1);
  HF_REQUIRE(attr.hidden_score <= std::numeric_limits<float>::max() &&
                 (std::isinf(attr.hidden_score) || attr.hidden_score >= std::numeric_limits<float>::lowest()),
             "the hidden score must be an f32 or -inf");
  if (op.instruction.opcode == Opcode::kAttentionGradient) return CheckGradient(op, sizes);
  HF_RETURN_IF_ERROR(CheckBodies(op, 0));
  HF_REQUIRE(!op.instruction.shapes().empty(), "it gives three arrays");
  const Shape rows{Type::kF32, sizes.RowDims()};
  return op.Gives(std::vector{NarrowOrF32(op.instruction.shapes()[0], type, sizes.OutDims()), rows, rows});
}

}  // namespace hlofarm::compiler
