#pragma once

#include <map>

#include "tests/simulation/farm.h"
#include "tests/simulation/task.h"
#include "tests/simulation/toy_compiler.h"

namespace hlofarm::simulation {

// The models that a simulated client compiles, and how it submits them.
struct Workload {
  std::string key = "client";
  std::vector<ToyModel> models;
  bool is_batch = true;  // Otherwise it compiles the models one by one.
  protocol::Priority priority = protocol::Priority::kNormal;
  Time delay{};
  bool retries_until_done = true;  // It tries again until every valid model is done.
};

// Maps each tuned computation to the worker whose winner the clients saw first.
using Winners = std::map<std::string, std::string>;

// Runs a workload as the command line would, and checks every reply. Destroying it simulates killing the process.
class Client {
 public:
  Client(Farm& farm, Workload workload, Winners& winners);

  Machine& machine() { return machine_; }
  bool done() const { return task_.done(); }
  // Returns when its last model ended.
  Time finished_at() const { return finished_at_; }
  int64_t times_rejected() const { return times_rejected_; }
  const std::vector<std::string>& errors() const { return errors_; }
  // Leaves without waiting for its answer. Destroy it next.
  void SayGoodbye() { connection_.SayGoodbye(); }

 private:
  Task<bool> Run();
  Task<bool> Compile(const ToyModel& model);
  Task<bool> RunBatch();
  Task<bool> Submit(const protocol::BatchSpec& spec);
  // Returns whether every valid model is done.
  Task<bool> AwaitBatch(const protocol::BatchSpec& spec);
  Task<bool> Fetch(const protocol::Compiled& compiled, const ToyModel& model);
  void CheckArtifact(std::string_view artifact, const ToyModel& model);

  Farm& farm_;
  World& world_;
  const Workload workload_;
  Winners& winners_;
  Machine machine_;
  Connection connection_;
  std::set<size_t> seen_done_;
  std::vector<std::string> errors_;
  Time finished_at_{};
  int64_t times_rejected_ = 0;
  Task<bool> task_;
};

}  // namespace hlofarm::simulation
