#pragma once

#include "coordinator/jobs/job_table.h"
#include "coordinator/peers.h"

namespace hlofarm::coordinator {

// Turns the requests of workers into events for the scheduler, and the scheduler's actions into replies.
class WorkerHandler {
 public:
  WorkerHandler(ServerContext& context, Peers& peers, JobTable& job_table)
      : context_(context), peers_(peers), job_table_(job_table) {}

  absl::Status Handle(const Call& call, const protocol::AskForWork& request);
  absl::Status Handle(const Call& call, protocol::Report& request);
  absl::Status Handle(const Call& call, const protocol::Heartbeat& request);
  absl::Status Handle(const Call& call, const protocol::ListWorkers& request);
  void Step(const Scheduler::Event& event);

 private:
  Scheduler::Outcome Classify(const protocol::JobResult& result) const;
  void Perform(const Scheduler::Action& action);
  void Assign(const Scheduler::StartAttempt& attempt);

  ServerContext& context_;
  Peers& peers_;
  JobTable& job_table_;
};

}  // namespace hlofarm::coordinator
