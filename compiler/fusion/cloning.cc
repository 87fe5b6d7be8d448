// Decides which values are computed in each kernel that uses them, and never stored.
#include <algorithm>

#include "compiler/fusion/fusion.h"
#include "compiler/fusion/sweep.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// The cost model is asked about recomputing an array that is this large, and takes at most this many ops.
constexpr int64_t kMinRecomputedBytes = 1 << 20;
constexpr size_t kMaxRecomputedSize = 64;
// A GPU does this many operations on an element in the time that it takes to store the element and load it again.
constexpr double kMaxWideningOperations = 48;
// The threads repeat the reductions of tiny rows only in a kernel of up to this size.
constexpr int kMaxSizeForTinyRows = 48;
// A kernel may compute both parts for each element, so only one of up to this size does.
constexpr int kMaxSizeForParts = 32;

// Whether the value combines two shifted slices of one array, and one kernel reads it at two places, as a second
// difference does. That array is in memory anyway.
bool IsInnerDifference(const Sweep& sweep, Value value) {
  const Instruction& op = sweep.computation[value];
  const auto& uses = sweep.demands[value].uses;
  if (uses.size() != 2 || uses[0].group != uses[1].group || uses[0].access.repeats || uses[1].access.repeats)
    return false;
  if (!Has(op.opcode, kElementwise) || Has(op.opcode, kCostly) || op.operands.size() != 2) return false;
  const Instruction& first = sweep.computation[op.operands[0]];
  const Instruction& second = sweep.computation[op.operands[1]];
  return first.opcode == kSlice && second.opcode == kSlice && first.operands == second.operands;
}

// Whether one of a GPU's kernels reads the two parts of a cheap value at different places, as a rotary embedding does.
bool IsReadInTwoParts(const Sweep& sweep, Value value) {
  const Opcode opcode = sweep.computation[value].opcode;
  const auto& uses = sweep.demands[value].uses;
  return sweep.costs.is_gpu() && sweep.facts[value].is_read_in_parts && Has(opcode, kElementwise) &&
         !Has(opcode, kCostly) && uses.size() == 2 && uses[0].group == uses[1].group && !uses[0].access.repeats &&
         !uses[1].access.repeats && sweep.kernels[uses[0].group].size < kMaxSizeForParts;
}

// Whether only two scatters read these rows. Memory bounds their time, and each skips the rows that are out of
// bounds.
bool FeedsTwoScatters(const Sweep& sweep, Value value) {
  const Instruction& op = sweep.computation[value];
  const auto& uses = sweep.demands[value].uses;
  if (uses.size() != 2 || !(Has(op.opcode, kElementwise) || GathersRows(op))) return false;
  return op.shape.rank() > 1 && op.shape.dims.back() >= kMinRowLength && uses[0].group != uses[1].group &&
         std::ranges::all_of(uses, [&](const Use& use) {
           return !use.access.repeats && sweep.computation[sweep.kernels[use.group].root].opcode == kScatter;
         });
}

// Whether the one kernel that reads the value, in step and perhaps in a tiny row's reduction too, should compute it
// for both. A softmax of such rows then reads and writes its array once.
bool IsWorthRepeatingInRow(const Sweep& sweep, Value value) {
  const auto& uses = sweep.demands[value].uses;
  if (!sweep.costs.is_gpu() || !sweep.facts[value].follows_tiny_rows || uses.empty()) return false;
  const GrowingKernel& kernel = sweep.kernels[uses.front().group];
  return uses.front().group == uses.back().group && uses.front().access == Access{} && kernel.rows == 0 &&
         kernel.can_take_rows && kernel.size < kMaxSizeForTinyRows &&
         kernel.count <= kMaxTinyRow * sweep.CountOf(value) &&
         std::ranges::all_of(uses, [](const Use& use) { return use.access.loops < kMaxNestedLoops; });
}

// Whether several readers should each compute a large function of small arrays, such as one of all pairs of points.
bool IsWorthRecomputing(const Sweep& sweep, Value value) {
  const auto& uses = sweep.demands[value].uses;
  const Instruction& root = sweep.computation[value];
  if (uses.size() < 2 || !Has(root.opcode, kElementwise) || root.shape.Bytes() < kMinRecomputedBytes) return false;
  if (std::ranges::any_of(uses, [](const Use& use) { return use.access.repeats; })) return false;
  double operations = 0;
  Values needed{value};
  for (size_t next = 0; next < needed.size(); ++next) {
    const Instruction& op = sweep.computation[needed[next]];
    if (op.opcode == kIota || Expands(sweep.computation, op) || sweep.CountOf(needed[next]) == 1) continue;
    if ((!Has(op.opcode, kElementwise) && op.opcode != kReshape) || needed.size() > kMaxRecomputedSize) return false;
    operations += OperationsOf(op.opcode);
    for (const Value operand : op.operands) {
      if (std::ranges::count(needed, operand) == 0) needed.push_back(operand);
    }
  }
  return sweep.costs.IsCheaperToRecompute(operations, ByteWidth(root.type()), static_cast<int>(uses.size()));
}

// Whether several of a GPU's kernels read a large value that is a short function of narrower arrays, which together are
// no larger than it. The exponentials of bf16 logits in f32 are an example.
bool IsWiderThanSources(const Sweep& sweep, Value value) {
  const auto& uses = sweep.demands[value].uses;
  const Instruction& root = sweep.computation[value];
  if (!sweep.costs.is_gpu() || uses.empty() || uses.front().group == uses.back().group ||
      !Has(root.opcode, kElementwise) || root.shape.Bytes() < kMinRecomputedBytes || sweep.facts[value].is_compared ||
      std::ranges::any_of(uses, [](const Use& use) { return use.access.repeats; })) {
    return false;
  }
  double operations = 0;
  int source_bits = 0;
  Values needed{value};
  for (size_t next = 0; next < needed.size(); ++next) {
    const Instruction& op = sweep.computation[needed[next]];
    if (sweep.facts[needed[next]].cloned_size > 0) continue;
    if (op.is_array() && IsNarrowFloat(op.type()) && BitWidth(op.type()) < BitWidth(root.type())) {
      source_bits += BitWidth(op.type());
      continue;
    }
    operations += OperationsOf(op.opcode);
    const bool is_view = op.opcode == kReshape || op.opcode == kSlice;
    if ((!Has(op.opcode, kElementwise) && !is_view) || operations > kMaxWideningOperations) return false;
    for (const Value operand : op.operands) {
      if (std::ranges::count(needed, operand) == 0) needed.push_back(operand);
    }
  }
  return source_bits > 0 && source_bits <= BitWidth(root.type());
}

}  // namespace

bool IsClonable(const Sweep& sweep, Value value) {
  const Instruction& op = sweep.computation[value];
  if (sweep.facts[value].cloned_size > 0 || op.opcode == kBroadcast || op.opcode == kReshape) return true;
  if (sweep.demands[value].needs_memory() || sweep.facts[value].is_repeated_transpose ||
      sweep.facts[value].reads_overwritten)
    return false;
  // It is cheaper for several kernels to read the narrow array than a wide copy of it.
  const auto& uses = sweep.demands[value].uses;
  if (sweep.facts[value].widened_size > 0 && !uses.empty() && uses.front().group != uses.back().group) return true;
  if (IsWorthRepeatingInRow(sweep, value)) return true;
  if (op.opcode == kConvert) return sweep.facts[value].widened_size > 0;
  // A gather reads each coordinate straight from its own piece.
  if (sweep.facts[value].is_gathered_at && Interleaves(op)) return true;
  constexpr Opcode kViews[] = {kDynamicSlice, kPad, kReverse, kSlice, kTranspose, kWindows};
  return std::ranges::count(kViews, op.opcode) > 0 || FeedsTwoScatters(sweep, value) ||
         IsInnerDifference(sweep, value) || IsReadInTwoParts(sweep, value) || IsWorthRecomputing(sweep, value) ||
         IsWiderThanSources(sweep, value);
}

}  // namespace hlofarm::compiler
