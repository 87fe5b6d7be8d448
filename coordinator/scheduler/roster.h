#pragma once

#include <chrono>
#include <map>
#include <set>
#include <string>

namespace hlofarm {

// Time since any fixed moment.
using Instant = std::chrono::milliseconds;
using WorkerId = uint64_t;
// An attempt is a lease on a group of jobs. Later attempts have higher numbers.
using AttemptId = uint64_t;

// The workers that have slots in the farm, and how far each is trusted. A failure counts against a worker only once
// another has done the same job, so bad models harm no worker's standing.
class Roster {
 public:
  struct Standing {
    std::string name;
    int64_t slots = 0;
    int64_t done = 0;
    int64_t failed = 0;
    bool failed_last = false;
    AttemptId clean_since = 0;    // Earlier attempts are forgiven.
    std::set<AttemptId> strikes;  // Attempts that failed here at jobs that succeeded elsewhere.
    Instant pause{};              // The length of its last time aside; zero once it has succeeded again.
    Instant set_aside_until{};
  };

  explicit Roster(Instant first_pause) : first_pause_(first_pause) {}

  void AddSlot(WorkerId worker, const std::string& name, AttemptId next_attempt);
  void RemoveSlot(WorkerId worker);
  void NoteSuccess(WorkerId worker, AttemptId attempt);
  void NoteFailure(WorkerId worker, Instant now);
  // The worker may have left.
  void Blame(WorkerId worker, AttemptId attempt, Instant now);

  const Standing& operator[](WorkerId worker) const { return workers_.at(worker); }
  bool IsSetAside(WorkerId worker, Instant now) const { return workers_.at(worker).set_aside_until > now; }
  const std::map<WorkerId, Standing>& workers() const { return workers_; }
  int64_t times_set_aside() const { return times_set_aside_; }

 private:
  void SetAside(WorkerId worker, Instant now);

  const Instant first_pause_;
  std::map<WorkerId, Standing> workers_;
  int64_t times_set_aside_ = 0;
};

}  // namespace hlofarm
