#include "coordinator/scheduler/worker_registry.h"

#include <algorithm>

namespace hlofarm::coordinator {
namespace {

constexpr size_t kBlamedAttemptsToSetAside = 3;
constexpr int kMaxPauseFactor = 16;

}  // namespace

void WorkerRegistry::AddSlot(WorkerId worker, const std::string& name, AttemptId next_attempt) {
  ++workers_.try_emplace(worker, WorkerRecord{.name = name, .clean_since = next_attempt}).first->second.slots;
}

void WorkerRegistry::RemoveSlot(WorkerId worker) {
  if (--workers_.at(worker).slots == 0) workers_.erase(worker);
}

void WorkerRegistry::RecordSuccess(WorkerId worker, AttemptId attempt) {
  WorkerRecord& record = workers_.at(worker);
  ++record.done;
  record.failed_last = false;
  record.clean_since = std::max(record.clean_since, attempt);
  record.blamed_attempts.clear();
  record.pause = {};
}

// A worker that is back from a pause is set aside again at its first failure.
void WorkerRegistry::RecordFailure(WorkerId worker, Instant now) {
  WorkerRecord& record = workers_.at(worker);
  ++record.failed;
  record.failed_last = true;
  if (record.pause > Instant::zero()) SetAside(worker, now);
}

void WorkerRegistry::Blame(WorkerId worker, AttemptId attempt, Instant now) {
  const auto entry = workers_.find(worker);
  if (entry == workers_.end()) return;
  WorkerRecord& record = entry->second;
  if (attempt < record.clean_since || record.pause > Instant::zero()) return;
  record.blamed_attempts.insert(attempt);
  if (record.blamed_attempts.size() >= kBlamedAttemptsToSetAside) SetAside(worker, now);
}

// The last worker stays, since its failures at least tell the users what is wrong.
void WorkerRegistry::SetAside(WorkerId worker, Instant now) {
  const auto can_take_over = [&](const auto& other) { return other.first != worker && !IsSetAside(other.first, now); };
  if (IsSetAside(worker, now) || std::ranges::none_of(workers_, can_take_over)) return;
  WorkerRecord& record = workers_.at(worker);
  record.pause = std::clamp(2 * record.pause, first_pause_, kMaxPauseFactor * first_pause_);
  record.set_aside_until = now + record.pause;
  record.blamed_attempts.clear();
  ++times_set_aside_;
}

}  // namespace hlofarm::coordinator
