#include "reports/diff/op_changes.h"

#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "reports/inspect/callers.h"

namespace hlofarm::reports {
namespace {

// Gives computations with equal text the same id in both artifacts.
using ComputationIds = absl::flat_hash_map<std::string, int>;

// Walks the calls of one artifact in order.
class CallWalk {
 public:
  CallWalk(const artifact::DescribedArtifact& described, ComputationIds& ids)
      : provenance_(*described.provenance), calls_(artifact::CallsInOrder(described.artifact)) {
    for (const artifact::Provenance::Body& body : provenance_.computations) {
      ids_.push_back(ids.try_emplace(body.text, static_cast<int>(ids.size())).first->second);
    }
    for (const artifact::CallStep* call : calls_) ++left_[ids_[call->computation]];
  }

  void CountSurplusOver(const CallWalk& other) {
    for (const auto& [id, count] : left_) {
      const auto theirs = other.left_.find(id);
      surplus_[id] = count - (theirs == other.left_.end() ? 0 : theirs->second);
    }
  }

  bool done() const { return next_ == calls_.size(); }
  int id() const { return done() ? -1 : ids_[calls_[next_]->computation]; }

  // Records the ops of the next call as changed if this side has more calls of its computation than the other side.
  // If both sides are at the same computation, it prefers to match them while enough calls remain.
  bool TakeUnmatched(const CallWalk& other, std::vector<OpChange>& ops) {
    if (done()) return false;
    int64_t& surplus = surplus_[id()];
    if (surplus <= 0 || (id() == other.id() && surplus < left_[id()])) return false;
    --surplus;
    for (const artifact::Provenance::Use& use : provenance_.calls[next_].uses) {
      const artifact::Provenance::Op& op = provenance_.ops[use.op];
      ops.push_back({.location = LocationOf(provenance_, use),
                     .op = op.name,
                     .detail = op.detail,
                     .computation = calls_[next_]->computation + 1,
                     .count = 1});
    }
    Advance();
    return true;
  }

  void Advance() {
    if (done()) return;
    --left_[id()];
    ++next_;
  }

 private:
  const artifact::Provenance& provenance_;
  const std::vector<const artifact::CallStep*> calls_;
  std::vector<int> ids_;
  absl::flat_hash_map<int, int64_t> left_;
  absl::flat_hash_map<int, int64_t> surplus_;
  size_t next_ = 0;
};

// Drops each pair of a removed and an added op that have equal keys, the earliest first.
template <typename KeyOf>
void CancelPairs(OpChanges& changes, KeyOf key_of) {
  using Counts = absl::flat_hash_map<std::string, int64_t>;
  const auto count = [&](const std::vector<OpChange>& ops) {
    Counts counts;
    for (const OpChange& op : ops) ++counts[key_of(op)];
    return counts;
  };
  const auto drop = [&](std::vector<OpChange>& ops, Counts others) {
    std::vector<OpChange> kept;
    for (OpChange& op : ops) {
      if (others[key_of(op)]-- <= 0) kept.push_back(std::move(op));
    }
    ops = std::move(kept);
  };
  Counts removed = count(changes.removed);
  drop(changes.removed, count(changes.added));
  drop(changes.added, std::move(removed));
}

// Merges equal changes into one with a count, and sorts them by file and line.
std::vector<OpChange> Merged(const std::vector<OpChange>& ops) {
  std::map<std::tuple<std::string, size_t, std::string, std::string, std::string, int>, OpChange> sorted;
  for (const OpChange& op : ops) {
    const std::string file = op.location.substr(0, op.location.find_last_not_of("0123456789"));
    const auto [entry, is_new] =
        sorted.try_emplace({file, op.location.size(), op.location, op.op, op.detail, op.computation}, op);
    if (!is_new) ++entry->second.count;
  }
  std::vector<OpChange> merged;
  for (auto& [key, op] : sorted) merged.push_back(std::move(op));
  return merged;
}

}  // namespace

OpChanges FindOpChanges(const artifact::DescribedArtifact& before, const artifact::DescribedArtifact& after) {
  ComputationIds ids;
  CallWalk old_calls(before, ids);
  CallWalk new_calls(after, ids);
  old_calls.CountSurplusOver(new_calls);
  new_calls.CountSurplusOver(old_calls);
  OpChanges changes;
  while (!old_calls.done() || !new_calls.done()) {
    if (old_calls.TakeUnmatched(new_calls, changes.removed) || new_calls.TakeUnmatched(old_calls, changes.added)) {
      continue;
    }
    old_calls.Advance();
    new_calls.Advance();
  }
  CancelPairs(changes, [](const OpChange& op) { return Cat(op.op, " ", op.detail, " ", op.location); });
  CancelPairs(changes, [](const OpChange& op) { return Cat(op.op, " ", op.detail); });
  return {Merged(changes.removed), Merged(changes.added)};
}

}  // namespace hlofarm::reports
