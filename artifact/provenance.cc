#include "artifact/provenance.h"

#include <algorithm>
#include <cmath>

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

bool IsPossible(const Work& work) {
  const auto is_amount = [](double amount) { return std::isfinite(amount) && amount >= 0; };
  return is_amount(work.multiply_adds) && is_amount(work.operations) && is_amount(work.bytes) &&
         work.arithmetic <= Arithmetic::kF64;
}

}  // namespace

std::vector<const CallStep*> CallsInOrder(const Artifact& artifact) {
  std::vector<const CallStep*> calls;
  AddCalls(artifact.steps, calls);
  return calls;
}

absl::Status CheckProvenance(const Provenance& provenance, const Artifact& artifact) {
  const auto is_known = [&](const Provenance::Use& use) {
    return use.op >= 0 && use.op < std::ssize(provenance.ops) && use.source >= -1 &&
           use.source < std::ssize(provenance.sources);
  };
  const bool fits = provenance.computations.size() == artifact.computations.size() &&
                    provenance.calls.size() == CallsInOrder(artifact).size() &&
                    std::ranges::all_of(provenance.computations, IsPossible, &Provenance::Body::work) &&
                    std::ranges::all_of(provenance.calls, [&](const Provenance::Call& call) {
                      return call.live_bytes >= 0 && std::ranges::all_of(call.uses, is_known);
                    });
  return fits ? absl::OkStatus() : Invalid("its provenance does not fit its steps");
}

}  // namespace hlofarm::artifact
