#include "compiler/fusion/loops/trip_counts.h"

#include "compiler/fusion/fusion.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

// Returns the body with that slot left unchanged, unless something in it reads the slot.
Body WithoutCounting(const Body& body, int64_t slot) {
  Computation idle = *body;
  idle.results.erase(idle.results.begin() + slot);
  idle = RemoveDeadCode(idle);
  if (FindOnlyUsers(idle)[idle.parameters[slot]] != kNoValue) return body;
  idle.results.insert(idle.results.begin() + slot, idle.parameters[slot]);
  return MakeBody(std::move(idle));
}

}  // namespace

void DropCondition(Instruction& loop, const LoopContext& context) {
  const Computation& condition = *loop.bodies[kLoopCondition];
  const int64_t counter = condition[condition[condition.results[0]].operands[0]].index();
  if (!context.is_read[counter]) loop.bodies[kLoopBody] = WithoutCounting(loop.bodies[kLoopBody], counter);
  loop.bodies[kLoopCondition] = MakeBody({});
}

Computation CountTrips(const Computation& computation) {
  return RewriteLoops(computation, [](Builder& builder, Instruction loop, const LoopContext& context) {
    if (context.trips) {
      DropCondition(loop, context);
      loop.SetAttributes(IndexAttr{*context.trips});
    }
    return builder.ResultsOf(builder.Add(std::move(loop)));
  });
}

}  // namespace hlofarm::compiler
