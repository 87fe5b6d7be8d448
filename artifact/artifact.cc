#include "artifact/artifact.h"

namespace hlofarm::artifact {
namespace {

void AddCalls(const std::vector<Step>& steps, std::vector<const CallStep*>& calls) {
  for (const Step& step : steps) {
    if (const auto* call = std::get_if<CallStep>(&step.action)) {
      calls.push_back(call);
    } else if (const auto* loop = std::get_if<LoopStep>(&step.action)) {
      AddCalls(loop->condition, calls);
      AddCalls(loop->body, calls);
    } else if (const auto* branch = std::get_if<BranchStep>(&step.action)) {
      for (const std::vector<Step>& chosen : branch->branches) AddCalls(chosen, calls);
    }
  }
}

}  // namespace

std::vector<Place*> PlacesOf(ComputationStep& step) {
  if (std::holds_alternative<RepeatStep>(step)) return {};
  if (auto* copy = std::get_if<CopyBytesStep>(&step)) return {&copy->from, &copy->to};
  auto* launch = std::get_if<LaunchStep>(&step);
  std::vector<Place*> places;
  for (Place& place : launch != nullptr ? launch->arguments : std::get<ExternalCall>(step).buffers) {
    places.push_back(&place);
  }
  return places;
}

std::vector<const CallStep*> CallsInOrder(const Artifact& artifact) {
  std::vector<const CallStep*> calls;
  AddCalls(artifact.steps, calls);
  return calls;
}

}  // namespace hlofarm::artifact
