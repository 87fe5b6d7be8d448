#include "compiler/fusion/group_order.h"

#include <algorithm>
#include <bitset>

namespace hlofarm::compiler {
namespace {

// A group's results stay in memory for longer if it runs earlier, so it passes few groups, and fewer heavy ones.
constexpr int kMaxHoistedDistance = 48;
constexpr int kMaxHeavyGroupsPassed = 4;

}  // namespace

void GroupOrder::AddFirst(Kind kind) {
  const int number = static_cast<int>(groups_.size());
  groups_.push_back({.kind = kind, .turn = number});
  backwards_.push_back(number);
}

bool GroupOrder::Hoist(int group, absl::FunctionRef<bool(int)> must_follow) {
  const int start = groups_[group].turn;
  const int end = static_cast<int>(backwards_.size());
  if (end - start > kMaxHoistedDistance) return false;
  std::bitset<kMaxHoistedDistance> moves;  // By turn, counted from `start`.
  moves[0] = true;
  int heavy_groups = 0;
  for (int turn = start; turn < end; ++turn) {
    const Entry& entry = groups_[backwards_[turn]];
    if (entry.kind == Kind::kBarrier) return false;
    if (!moves[turn - start]) {
      if (entry.kind == Kind::kHeavy && ++heavy_groups > kMaxHeavyGroupsPassed) return false;
      continue;
    }
    if (entry.kind == Kind::kUpdate || (turn > start && must_follow(backwards_[turn]))) return false;
    for (const int producer : entry.producers) moves[groups_[producer].turn - start] = true;
  }
  std::ranges::sort(backwards_.begin() + start, backwards_.end(), {}, [&](int other) {
    return std::pair<bool, int>(moves[groups_[other].turn - start], groups_[other].turn);
  });
  for (int turn = start; turn < end; ++turn) groups_[backwards_[turn]].turn = turn;
  return true;
}

}  // namespace hlofarm::compiler
