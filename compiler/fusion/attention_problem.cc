#include "compiler/fusion/attention_problem.h"

#include <algorithm>

#include "compiler/fusion/fusion.h"
#include "compiler/fusion/matrix_views.h"

namespace hlofarm::compiler {
namespace {

// A GPU copies tiles in units of 16 bytes.
constexpr int64_t kAlignedElements = 8;

bool CanReadThroughViews(const Computation& computation, Value source, Value operand) {
  const std::optional<StridedLayout> layout = StridesOf(computation, source, operand);
  if (!layout || layout->strides.back() != 1 || layout->offset % kAlignedElements != 0) return false;
  return std::ranges::all_of(std::span(layout->strides).first(layout->strides.size() - 1),
                             [](int64_t stride) { return stride > 0 && stride % kAlignedElements == 0; });
}

}  // namespace

std::optional<AttentionProblem> DescribeAttention(const Computation& computation) {
  const Instruction* op = FindAlgorithm(computation);
  if (op == nullptr || !IsAttention(op->opcode)) return std::nullopt;
  AttentionProblem problem{
      .op = op,
      .sizes = AttentionSizes::Of(computation.shape(op->operands[kQueries]), computation.shape(op->operands[kValues])),
      .first_result_buffer = static_cast<int>(computation.parameters.size())};
  for (const Value operand : op->operands) {
    const Value source = SourceOfViews(computation, operand);
    const std::optional<StridedLayout> layout = StridesOf(computation, source, operand);
    HF_CHECK(layout && computation[source].opcode == Opcode::kParameter, "an attention is fused with more than views");
    problem.operands.push_back(
        {static_cast<int>(computation[source].index()), computation.shape(operand), layout->offset, layout->strides});
  }
  return problem;
}

Values SourcesOfAttention(const Computation& computation, const Instruction& op,
                          const std::function<bool(Value)>& is_stored) {
  Values sources = op.operands;
  for (size_t slot = 0; slot < FirstExtraOf(op.opcode); ++slot) {
    if (slot == kLogSumExp || slot == kLogSumRemainder) continue;
    Value view = op.operands[slot];
    for (int length = 0; length < kMaxViewChain && MayBeView(computation[view]) && !is_stored(view); ++length) {
      view = computation[view].operands[0];
      if (CanReadThroughViews(computation, view, op.operands[slot])) sources[slot] = view;
    }
  }
  return sources;
}

}  // namespace hlofarm::compiler
