#include "compiler/passes/loops/recompute_stacks.h"

#include <algorithm>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/attention/scans.h"
#include "compiler/passes/loops/loop_passes.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

// With less than this for each trip, the stacks' layers stay in a cache, and reading one is faster than computing it.
constexpr int64_t kMinBytesOfTrip = 1 << 20;
constexpr double kMaxRemainingShare = 0.9;

int64_t BytesOf(std::span<const Shape> shapes) {
  int64_t bytes = 0;
  for (const Shape& shape : shapes) bytes += shape.Bytes();
  return bytes;
}

bool StacksMuch(const Instruction& loop) {
  const Computation& body = *loop.bodies[kLoopBody];
  int64_t bytes = 0;
  for (const Value result : body.results) {
    if (body[result].opcode == Opcode::kDynamicUpdateSlice) bytes += body.shape(body[result].operands[1]).Bytes();
  }
  return bytes >= kMinBytesOfTrip;
}

std::optional<attention::SplitTrip> Recompute(const attention::JointTrip& trip) {
  attention::SplitTrip split = trip.Split(RecomputeDistantValues(trip.computation()));
  if (BytesOf(split.stacks) > kMaxRemainingShare * BytesOf(trip.OldStacks())) return std::nullopt;
  return split;
}

}  // namespace

Computation RecomputeStackedValues(const Computation& computation) {
  if (!HasLoops(computation)) return computation;
  bool has_changed = false;
  const Computation result = ApplyEverywhere(computation, /*control_flow_only=*/true, [&](const Computation& part) {
    const std::optional<Computation> changed = attention::RewriteScans(part, StacksMuch, Recompute);
    has_changed |= changed.has_value();
    return changed.value_or(part);
  });
  return has_changed ? PruneLoopState(Simplify(result)) : computation;
}

}  // namespace hlofarm::compiler
