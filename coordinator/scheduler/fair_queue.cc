#include "coordinator/scheduler/fair_queue.h"

#include <algorithm>

namespace hlofarm::coordinator {

void FairQueue::Push(const Share& share, const Position& position, const Digest& key) {
  Lane& lane = lanes_[share];
  if (lane.empty()) UpdateUsage(share, /*running=*/0, /*lanes=*/1);
  lane.emplace(position, key);
}

void FairQueue::Erase(const Share& share, const Position& position) {
  const auto lane = lanes_.find(share);
  lane->second.erase(position);
  if (!lane->second.empty()) return;
  lanes_.erase(lane);
  UpdateUsage(share, /*running=*/0, /*lanes=*/-1);
}

std::optional<FairQueue::Pick> FairQueue::Next(absl::FunctionRef<bool(const Digest&)> fits) const {
  std::optional<Pick> best;
  std::tuple<int64_t, uint64_t, int64_t, uint64_t> best_rank;
  for (const auto& [share, lane] : lanes_) {
    if (best && share.priority != best->share.priority) break;
    const Usage& client = clients_.at(share.client);
    const Usage& flow = flows_.at(share.flow);
    const std::tuple rank(client.running, client.last_served, flow.running, flow.last_served);
    if (best && rank > best_rank) continue;
    const auto job = std::find_if(lane.begin(), lane.end(), [&](const auto& entry) { return fits(entry.second); });
    if (job == lane.end()) continue;
    best = {share, job->first, job->second};
    best_rank = rank;
  }
  return best;
}

void FairQueue::RecordStart(const Share& share) {
  UpdateUsage(share, /*running=*/1, /*lanes=*/0);
  clock_ += 2;
  clients_.at(share.client).last_served = flows_.at(share.flow).last_served = clock_;
}

// A new client or flow goes ahead of only the one that was served last, so that a stream of new ones starves nobody.
void FairQueue::UpdateUsage(const Share& share, int running, int lanes) {
  for (const auto& [usage_by_id, id] : {std::pair(&clients_, share.client), std::pair(&flows_, share.flow)}) {
    Usage& usage = usage_by_id->try_emplace(id, Usage{.last_served = clock_ - 1}).first->second;
    usage.running += running;
    usage.lanes += lanes;
    if (usage.running == 0 && usage.lanes == 0) usage_by_id->erase(id);
  }
}

}  // namespace hlofarm::coordinator
