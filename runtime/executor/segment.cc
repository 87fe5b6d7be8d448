#include "runtime/executor/segment.h"

#include <algorithm>

namespace hlofarm {
namespace {

constexpr size_t kMaxSightings = 8;
// Making a graph costs several runs without one.
constexpr int kSightingsWorthAGraph = 3;

}  // namespace

void Segment::Add(std::vector<Slice> slices, std::function<absl::StatusOr<Action>()> bind) {
  std::vector<std::byte*> nowhere(slices.size());
  steps_.push_back({std::move(slices), std::move(bind), std::move(nowhere)});
}

// Binding may overwrite a step's output, which an earlier step may still have to read, so no step is bound ahead.
absl::Status Segment::RunEachStep() {
  for (LateStep& step : steps_) {
    for (size_t i = 0; i < step.slices.size(); ++i) {
      std::byte* const address = buffers_.At(step.slices[i]);
      if (std::exchange(step.bound_at[i], address) != address) step.action = nullptr;
    }
    if (step.action == nullptr) {
      HF_ASSIGN_OR_RETURN(step.action, step.bind());
    }
    HF_RETURN_IF_ERROR(step.action());
  }
  return absl::OkStatus();
}

Segment::Sighting& Segment::NoteAddresses() {
  std::vector<std::byte*> addresses;
  for (const LateStep& step : steps_) {
    for (const Slice& slice : step.slices) addresses.push_back(buffers_.At(slice));
  }
  if (const auto found = std::ranges::find(sightings_, addresses, &Sighting::addresses); found != sightings_.end()) {
    sightings_.splice(sightings_.begin(), sightings_, found);
  } else {
    if (sightings_.size() == kMaxSightings) sightings_.pop_back();
    sightings_.push_front({std::move(addresses)});
  }
  return sightings_.front();
}

absl::Status Segment::operator()() {
  if (!keeps_graphs_) return RunEachStep();
  Sighting& sighting = NoteAddresses();
  if (sighting.graph != nullptr) return sighting.graph();
  HF_RETURN_IF_ERROR(RunEachStep());
  if (++sighting.count < kSightingsWorthAGraph) return absl::OkStatus();
  std::vector<Action> actions;
  for (const LateStep& step : steps_) actions.push_back(step.action);
  HF_ASSIGN_OR_RETURN(sighting.graph, engine_.Combine(std::move(actions)));
  return absl::OkStatus();
}

}  // namespace hlofarm
