#include "reports/op_changes.h"

#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "reports/callers.h"

namespace hlofarm {
namespace {

// Equal regions of both artifacts get one number.
using RegionNumbers = absl::flat_hash_map<std::string, int>;

// Walks the calls of one artifact in order.
class CallWalk {
 public:
  CallWalk(const DescribedArtifact& described, RegionNumbers& numbers)
      : provenance_(*described.provenance), calls_(CallsInOrder(described.artifact)) {
    for (const Provenance::Region& region : provenance_.regions) {
      region_of_routine_.push_back(numbers.try_emplace(region.text, static_cast<int>(numbers.size())).first->second);
    }
    for (const CallStep* call : calls_) ++left_[region_of_routine_[call->routine]];
  }

  void CountSurplusOver(const CallWalk& other) {
    for (const auto& [region, count] : left_) {
      const auto theirs = other.left_.find(region);
      surplus_[region] = count - (theirs == other.left_.end() ? 0 : theirs->second);
    }
  }

  bool done() const { return next_ == calls_.size(); }
  int region() const { return done() ? -1 : region_of_routine_[calls_[next_]->routine]; }

  // Takes the next call as one that the other side lacks, if there must be such a call and this one fits the part.
  bool TakeUnmatched(const CallWalk& other, std::vector<OpChange>& ops) {
    if (done()) return false;
    int64_t& surplus = surplus_[region()];
    if (surplus <= 0 || (region() == other.region() && surplus < left_[region()])) return false;
    --surplus;
    for (const Provenance::Use& use : provenance_.calls[next_].uses) {
      const Provenance::Op& op = provenance_.ops[use.op];
      ops.push_back({PlaceOf(provenance_, use), op.name, op.detail, calls_[next_]->routine + 1, 1});
    }
    Advance();
    return true;
  }

  void Advance() {
    if (done()) return;
    --left_[region()];
    ++next_;
  }

 private:
  const Provenance& provenance_;
  const std::vector<const CallStep*> calls_;
  std::vector<int> region_of_routine_;
  absl::flat_hash_map<int, int64_t> left_;
  absl::flat_hash_map<int, int64_t> surplus_;
  size_t next_ = 0;
};

// Drops pairs with equal keys, the earliest first.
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

// Each once with its count, by file and line.
std::vector<OpChange> Merged(const std::vector<OpChange>& ops) {
  std::map<std::tuple<std::string, size_t, std::string, std::string, std::string, int>, OpChange> sorted;
  for (const OpChange& op : ops) {
    const std::string file = op.place.substr(0, op.place.find_last_not_of("0123456789"));
    const auto [entry, is_new] =
        sorted.try_emplace({file, op.place.size(), op.place, op.op, op.detail, op.computation}, op);
    if (!is_new) ++entry->second.count;
  }
  std::vector<OpChange> merged;
  for (auto& [key, op] : sorted) merged.push_back(std::move(op));
  return merged;
}

}  // namespace

OpChanges FindOpChanges(const DescribedArtifact& before, const DescribedArtifact& after) {
  RegionNumbers numbers;
  CallWalk old_calls(before, numbers);
  CallWalk new_calls(after, numbers);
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
  CancelPairs(changes, [](const OpChange& op) { return Cat(op.op, " ", op.detail, " ", op.place); });
  CancelPairs(changes, [](const OpChange& op) { return Cat(op.op, " ", op.detail); });
  return {Merged(changes.removed), Merged(changes.added)};
}

}  // namespace hlofarm
