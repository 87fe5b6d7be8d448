#include "coordinator/scheduler/roster.h"

#include <algorithm>

namespace hlofarm {
namespace {

constexpr size_t kStrikesToSetAside = 3;
constexpr int kLongestPauseFactor = 16;

}  // namespace

void Roster::AddSlot(WorkerId worker, const std::string& name, AttemptId next_attempt) {
  ++workers_.try_emplace(worker, Standing{.name = name, .clean_since = next_attempt}).first->second.slots;
}

void Roster::RemoveSlot(WorkerId worker) {
  if (--workers_.at(worker).slots == 0) workers_.erase(worker);
}

void Roster::NoteSuccess(WorkerId worker, AttemptId attempt) {
  Standing& standing = workers_.at(worker);
  ++standing.done;
  standing.failed_last = false;
  standing.clean_since = std::max(standing.clean_since, attempt);
  standing.strikes.clear();
  standing.pause = {};
}

// A worker that is back from a pause has one chance.
void Roster::NoteFailure(WorkerId worker, Instant now) {
  Standing& standing = workers_.at(worker);
  ++standing.failed;
  standing.failed_last = true;
  if (standing.pause > Instant::zero()) SetAside(worker, now);
}

void Roster::Blame(WorkerId worker, AttemptId attempt, Instant now) {
  const auto entry = workers_.find(worker);
  if (entry == workers_.end()) return;
  Standing& standing = entry->second;
  if (attempt < standing.clean_since || standing.pause > Instant::zero()) return;
  standing.strikes.insert(attempt);
  if (standing.strikes.size() >= kStrikesToSetAside) SetAside(worker, now);
}

// The last worker stays, since its failures at least tell the users what is wrong.
void Roster::SetAside(WorkerId worker, Instant now) {
  const auto can_stand_in = [&](const auto& other) { return other.first != worker && !IsSetAside(other.first, now); };
  if (IsSetAside(worker, now) || std::ranges::none_of(workers_, can_stand_in)) return;
  Standing& standing = workers_.at(worker);
  standing.pause = std::clamp(2 * standing.pause, first_pause_, kLongestPauseFactor * first_pause_);
  standing.set_aside_until = now + standing.pause;
  standing.strikes.clear();
  ++times_set_aside_;
}

}  // namespace hlofarm
