#pragma once

#include "coordinator/jobs/job_board.h"
#include "coordinator/peers.h"

namespace hlofarm {

// Stands between the workers and the scheduler: turns requests into events, and actions into replies.
class WorkerHandler {
 public:
  WorkerHandler(Commons& commons, Peers& peers, JobBoard& board) : commons_(commons), peers_(peers), board_(board) {}

  absl::Status Handle(const Call& call, const AskForWork& request);
  absl::Status Handle(const Call& call, Report& request);
  absl::Status Handle(const Call& call, const Heartbeat& request);
  absl::Status Handle(const Call& call, const ListWorkers& request);
  void Step(const Scheduler::Event& event);

 private:
  Scheduler::Outcome Judge(const JobResult& result) const;
  void Perform(const Scheduler::Action& action);
  void Assign(const Scheduler::StartAttempt& attempt);

  Commons& commons_;
  Peers& peers_;
  JobBoard& board_;
};

}  // namespace hlofarm
