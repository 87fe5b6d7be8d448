#pragma once

#include <deque>
#include <map>

#include "tests/simulation/farm.h"
#include "tests/simulation/task.h"

namespace hlofarm::simulation {

struct WorkerSpec {
  std::string name = "worker";
  int slots = 1;
  bool measures = false;
  int slowness = 1;
  bool is_broken = false;  // It fails every job at once.
};

// Records every job that the workers of a simulation have started.
struct WorkLog {
  struct Run {
    std::string worker;
    protocol::JobKind kind;
    Digest key;
    Time start;
  };
  std::vector<Run> runs;
  Time compiling{};
};

// Talks to the coordinator as a worker process does. Destroying it simulates killing the process.
class Worker {
 public:
  Worker(Farm& farm, WorkerSpec spec, WorkLog& log);

  Machine& machine() { return machine_; }
  WorkerSpec& spec() { return spec_; }
  // Gives its jobs back, as at the end of a grace period. Destroy it next.
  void SayGoodbye();

 private:
  struct Slot {
    Slot(Farm& farm, Machine& machine) : connection(farm, machine, protocol::Role::kWorker, "workers") {}
    Connection connection;
    std::optional<uint64_t> attempt;
    bool is_revoked = false;
  };

  Task<bool> RunSlot(Slot& slot, bool measures);
  Task<protocol::Report> RunAttempt(Slot& slot, protocol::Assignment assignment);
  Task<bool> SendHeartbeats();

  Farm& farm_;
  WorkerSpec spec_;
  WorkLog& log_;
  const uint64_t id_;
  Machine machine_;
  Connection control_;
  std::deque<Slot> slots_;
  std::vector<Task<bool>> tasks_;
};

}  // namespace hlofarm::simulation
