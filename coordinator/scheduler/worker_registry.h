#pragma once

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

  void AddSlot(WorkerId worker, const std::string& name, AttemptId next_attempt);
  void RemoveSlot(WorkerId worker);
  void RecordSuccess(WorkerId worker, AttemptId attempt);
  void RecordFailure(WorkerId worker, Instant now);
  // Counts a failed attempt against a worker, if that is still in the farm.
  void Blame(WorkerId worker, AttemptId attempt, Instant now);

  bool IsSetAside(WorkerId worker, Instant now) const { return workers_.at(worker).set_aside_until > now; }
  const std::map<WorkerId, WorkerRecord>& workers() const { return workers_; }
  int64_t times_set_aside() const { return times_set_aside_; }

 private:
  void SetAside(WorkerId worker, Instant now);

  const Instant first_pause_;
  std::map<WorkerId, WorkerRecord> workers_;
  int64_t times_set_aside_ = 0;
};

}  // namespace hlofarm::coordinator
