#include "runtime/executor/dependencies.h"

#include <algorithm>
#include <functional>

#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/calls/cudnn/attention_call.h"
#include "runtime/calls/cudnn/cudnn_calls.h"

namespace hlofarm::runtime {
namespace {

// A library may keep working memory in its handle, which all of a stream's calls share. cuBLASLt and cuDNN are given
// theirs.
bool MayShareHiddenMemory(const artifact::ComputationStep& step) {
  const auto* call = std::get_if<artifact::ExternalCall>(&step);
  return call != nullptr && call->handler != CublasLtMatmul::kHandler && call->handler != CudnnGraph::kHandler &&
         call->handler != CudnnAttention::kHandler;
}

}  // namespace

void DependencyTracker::Clock::Merge(const Clock& other) {
  for (size_t chain = 0; chain < latest.size(); ++chain) latest[chain] = std::max(latest[chain], other.latest[chain]);
}

std::pair<DependencyTracker::Ranges::iterator, DependencyTracker::Ranges::iterator> DependencyTracker::HistoriesOf(
    const artifact::Slice& slice) {
  Ranges& ranges = buffers_[{slice.space, slice.space == artifact::Space::kScratch ? 0 : slice.index}];
  ranges.try_emplace(0);
  const auto split_at = [&](int64_t offset) {
    return ranges.try_emplace(offset, std::prev(ranges.upper_bound(offset))->second).first;
  };
  const auto first = split_at(slice.offset);
  return {first, split_at(slice.offset + slice.bytes)};
}

// Following a step that it awaits anyway costs nothing. Otherwise it follows the step that is likely to end first.
int DependencyTracker::ChooseChain(const Clock& awaited) const {
  const auto cost = [&](int chain) {
    const int last = all_.latest[chain];
    return awaited.latest[chain] == last ? std::pair(0, -last) : std::pair(1, last);
  };
  int best = 0;
  for (int chain = 1; chain < chains_; ++chain) {
    if (cost(chain) < cost(best)) best = chain;
  }
  return best;
}

std::vector<int> DependencyTracker::Add(artifact::ComputationStep step, std::span<const artifact::Slice> buffers,
                                        int read_only) {
  const auto for_each_history = [&](const std::function<void(History&, bool writes)>& visit) {
    for (const artifact::Place* place : artifact::PlacesOf(step)) {
      const auto [first, end] = HistoriesOf(buffers[place->buffer]);
      for (auto range = first; range != end; ++range) visit(range->second, place->buffer >= read_only);
    }
  };
  Clock clock = MayShareHiddenMemory(step) ? library_calls_ : Clock();
  for_each_history([&](History& history, bool writes) { clock.Merge(writes ? history.users : history.writers); });
  const int chain = ChooseChain(clock);
  if (all_.latest[chain] != kNoStep) clock.Merge(clocks_[all_.latest[chain]]);

  std::vector<int> awaited;
  for (const int earlier : clock.latest) {
    const auto implies_it = [&](int later) {
      return later > earlier && std::ranges::count(clocks_[later].latest, earlier) > 0;
    };
    if (earlier != kNoStep && std::ranges::none_of(clock.latest, implies_it)) awaited.push_back(earlier);
  }

  clock.latest[chain] = static_cast<int>(clocks_.size());
  clocks_.push_back(clock);
  all_.Merge(clock);
  if (MayShareHiddenMemory(step)) library_calls_ = clock;
  for_each_history([&](History& history, bool writes) {
    history.users.Merge(clock);
    if (writes) history.writers = clock;
  });
  return awaited;
}

}  // namespace hlofarm::runtime
