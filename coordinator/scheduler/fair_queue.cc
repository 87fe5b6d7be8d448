#include "coordinator/scheduler/fair_queue.h"

#include <algorithm>

namespace hlofarm {

void FairQueue::Push(const Share& share, const Turn& turn, const Digest& key) {
  Lane& lane = lanes_[share];
  if (lane.empty()) Book(share, /*running=*/0, /*lanes=*/1);
  lane.emplace(turn, key);
}

void FairQueue::Erase(const Share& share, const Turn& turn) {
  const auto lane = lanes_.find(share);
  lane->second.erase(turn);
  if (!lane->second.empty()) return;
  lanes_.erase(lane);
  Book(share, /*running=*/0, /*lanes=*/-1);
}

std::optional<FairQueue::Pick> FairQueue::Next(absl::FunctionRef<bool(const Digest&)> fits) const {
  std::optional<Pick> best;
  std::tuple<int64_t, uint64_t, int64_t, uint64_t> best_claim;
  for (const auto& [share, lane] : lanes_) {
    if (best && share.priority != best->share.priority) break;
    const Account& client = clients_.at(share.client);
    const Account& flow = flows_.at(share.flow);
    const std::tuple claim(client.running, client.last_served, flow.running, flow.last_served);
    if (best && claim > best_claim) continue;
    const auto job = std::find_if(lane.begin(), lane.end(), [&](const auto& entry) { return fits(entry.second); });
    if (job == lane.end()) continue;
    best = {share, job->first, job->second};
    best_claim = claim;
  }
  return best;
}

const Digest* FairQueue::Front(const Share& share) const {
  const auto lane = lanes_.find(share);
  return lane == lanes_.end() ? nullptr : &lane->second.begin()->second;
}

void FairQueue::NoteStart(const Share& share) {
  Book(share, /*running=*/1, /*lanes=*/0);
  clock_ += 2;
  clients_.at(share.client).last_served = flows_.at(share.flow).last_served = clock_;
}

void FairQueue::NoteEnd(const Share& share) { Book(share, /*running=*/-1, /*lanes=*/0); }

// A newcomer passes only the one that was served last, so that a stream of newcomers starves nobody.
void FairQueue::Book(const Share& share, int running, int lanes) {
  for (const auto& [accounts, id] : {std::pair(&clients_, share.client), std::pair(&flows_, share.flow)}) {
    Account& account = accounts->try_emplace(id, Account{.last_served = clock_ - 1}).first->second;
    account.running += running;
    account.lanes += lanes;
    if (account.running == 0 && account.lanes == 0) accounts->erase(id);
  }
}

}  // namespace hlofarm
