#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <string>

namespace hlofarm::coordinator {

// A point in time, measured from any fixed moment.
using Instant = std::chrono::milliseconds;
inline double ToSeconds(Instant time) { return std::chrono::duration<double>(time).count(); }
using WorkerId = uint64_t;
// An attempt is a lease on a group of jobs. Later attempts have higher numbers.
using AttemptId = uint64_t;

// Tracks the workers that have slots in the farm, and sets aside those that keep failing. A failure counts against a
// worker only once another worker has done the same job, so a bad model gets no worker set aside.
class WorkerRegistry {
 public:
  struct WorkerRecord {
    std::string name;
    int64_t slots = 0;
    int64_t done = 0;
    int64_t failed = 0;
    bool failed_last = false;
    AttemptId clean_since = 0;            // Attempts before this one are not blamed.
    std::set<AttemptId> blamed_attempts;  // These failed here at jobs that succeeded elsewhere.
    Instant pause{};                      // It was last set aside this long. A success resets it to zero.
    Instant set_aside_until{};
  };

  explicit WorkerRegistry(Instant first_pause) : first_pause_(first_pause) {}

  void AddSlot(WorkerId worker, const std::string& name, AttemptId next_attempt) {
    ++workers_.try_emplace(worker, WorkerRecord{.name = name, .clean_since = next_attempt}).first->second.slots;
  }
  void RemoveSlot(WorkerId worker) {
    if (--workers_.at(worker).slots == 0) workers_.erase(worker);
  }
  void RecordSuccess(WorkerId worker, AttemptId attempt) {
    WorkerRecord& record = workers_.at(worker);
    ++record.done;
    record.failed_last = false;
    record.clean_since = std::max(record.clean_since, attempt);
    record.blamed_attempts.clear();
    record.pause = {};
  }
  // A worker that is back from a pause is set aside again at its first failure.
  void RecordFailure(WorkerId worker, Instant now) {
    WorkerRecord& record = workers_.at(worker);
    ++record.failed;
    record.failed_last = true;
    if (record.pause > Instant::zero()) SetAside(worker, now);
  }
  // Counts a failed attempt against a worker, if that is still in the farm.
  void Blame(WorkerId worker, AttemptId attempt, Instant now) {
    const auto entry = workers_.find(worker);
    if (entry == workers_.end()) return;
    WorkerRecord& record = entry->second;
    if (attempt < record.clean_since || record.pause > Instant::zero()) return;
    record.blamed_attempts.insert(attempt);
    if (record.blamed_attempts.size() >= kBlamedAttemptsToSetAside) SetAside(worker, now);
  }

  bool IsSetAside(WorkerId worker, Instant now) const { return workers_.at(worker).set_aside_until > now; }
  const std::map<WorkerId, WorkerRecord>& workers() const { return workers_; }
  int64_t times_set_aside() const { return times_set_aside_; }

 private:
  static constexpr size_t kBlamedAttemptsToSetAside = 3;
  static constexpr int kMaxPauseFactor = 16;

  // The last worker stays, since its failures at least tell the users what is wrong.
  void SetAside(WorkerId worker, Instant now) {
    const auto can_take_over = [&](const auto& other) {
      return other.first != worker && !IsSetAside(other.first, now);
    };
    if (IsSetAside(worker, now) || std::ranges::none_of(workers_, can_take_over)) return;
    WorkerRecord& record = workers_.at(worker);
    record.pause = std::clamp(2 * record.pause, first_pause_, kMaxPauseFactor * first_pause_);
    record.set_aside_until = now + record.pause;
    record.blamed_attempts.clear();
    ++times_set_aside_;
  }

  const Instant first_pause_;
  std::map<WorkerId, WorkerRecord> workers_;
  int64_t times_set_aside_ = 0;
};

}  // namespace hlofarm::coordinator
