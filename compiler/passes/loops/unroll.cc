#include <algorithm>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/loops/loop_passes.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int64_t kMaxTrips = 8;
// More element-wise ops than this would not fit in one kernel.
constexpr int64_t kMaxUnrolledOps = 256;

// Whether copies of the op fuse with each other. A slice of one element is read as a scalar.
bool FusesAcrossTrips(const Instruction& op) {
  constexpr Opcode kFree[] = {kBitcastConvert, kBroadcast, kConstant, kIota, kParameter, kReshape};
  const bool picks_one = (op.opcode == kSlice || op.opcode == kDynamicSlice) && op.shape.Count() == 1;
  return Has(op.opcode, kElementwise) || std::ranges::count(kFree, op.opcode) > 0 || picks_one;
}

bool IsWorthUnrolling(const Computation& body, int64_t trips) {
  if (trips <= 1) return true;
  if (trips > kMaxTrips || !std::ranges::all_of(body.instructions, FusesAcrossTrips)) return false;
  const auto computes = [](const Instruction& op) { return Has(op.opcode, kElementwise); };
  return trips * std::ranges::count_if(body.instructions, computes) <= kMaxUnrolledOps;
}

std::optional<Values> Unroll(Builder& builder, const Instruction& loop, const LoopContext& context) {
  const Computation& body = *loop.bodies[kLoopBody];
  if (!context.trips || !IsWorthUnrolling(body, *context.trips)) return std::nullopt;
  Values state = loop.operands;
  for (int64_t trip = 0; trip < *context.trips; ++trip) state = builder.Inline(body, state);
  return state;
}

}  // namespace

Computation UnrollShortLoops(const Computation& computation) {
  if (!HasLoops(computation)) return computation;
  return Simplify(ApplyEverywhere(computation, /*control_flow_only=*/true,
                                  [](const Computation& part) { return RewriteLoops(part, Unroll); }));
}

}  // namespace hlofarm::compiler
