// Runs a coordinator and workers as separate processes, which talk over TCP on loopback.
#pragma once

#include <catch2/catch.hpp>
#include <deque>

#include "tests/support/process.h"

namespace hlofarm {

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A workspace with keys and a coordinator. Each test starts the workers that it needs.
class RunningFarm : public Workspace {
 public:
  RunningFarm() {
    REQUIRE(Process(*this, {"keys", "init", "keys"}).Wait() == 0);
    StartCoordinator();
  }

  Words CoordinatorArguments(const std::string& lease_seconds = "20") const {
    return Words{"coordinator", "--store", store, "--listen", address, "--keys", "keys", "--lease", lease_seconds} +
           coordinator_flags;
  }
  // Kills the running coordinator, if there is one, and starts another at the same address.
  void StartCoordinator(const std::string& lease_seconds = "20") {
    coordinator.emplace(*this, CoordinatorArguments(lease_seconds), coordinator_launch);
    address = coordinator->Announced("tcp://");
  }
  Process& StartWorker(const Words& flags = {"--grace", "0"}, const Launch& launch = {}) {
    return workers.emplace_back(*this, Remote({"worker", "--slots", "1"}) + flags, launch);
  }
  // Adds the flags that send a command to this farm.
  Words Remote(const Words& arguments, const std::string& keys = "keys") const {
    return arguments + Words{"--coordinator", address, "--keys", keys};
  }
  // Returns the artifact that an embedded farm makes of the model.
  std::string ReferenceFor(const std::string& model) const {
    Compile({model, "-o", "reference.hfx"});
    return Read("reference.hfx");
  }

  // Returns the standard output of a command that must end with `status`.
  std::string Output(const Words& arguments, int status = 0) const {
    Process process(*this, arguments);
    const int actual = process.Wait();
    INFO(process.errors());
    REQUIRE(actual == status);
    return process.output();
  }
  // Runs a command against this farm with --json, and returns its lines.
  std::vector<Summary> Ask(const Words& arguments, int status = 0) const {
    return Process(*this, Remote(arguments + Words{"--json"})).Summaries(status);
  }
  // Submits a batch and returns its id.
  std::string Submit(const Words& arguments, const std::string& keys = "keys") const {
    const std::string output = Output(Remote(Words{"submit"} + arguments, keys));
    REQUIRE_THAT(output, Catch::Matches("[0-9a-f]{16}\n"));
    return output.substr(0, 16);
  }
  Summary StatusOf(const std::string& batch) const { return Ask({"status", batch}).at(0); }
  // Waits for the batch, and compares its artifacts with those of an embedded farm.
  void CheckBatch(const std::string& batch, const Words& models) const {
    Output(Remote({"wait", batch}));
    Output(Remote({"fetch", batch, "-o", batch}));
    Output(Words{"compile", "-o", "references/"} + models);
    for (const std::string& model : models) {
      const std::string artifact = std::filesystem::path(model).filename().replace_extension(".hfx");
      const std::string fetched = std::filesystem::path(batch) / artifact;
      REQUIRE(Has(fetched));
      CHECK(bool{Read(fetched) == Read("references/" + artifact)});
    }
  }

  std::string address = "tcp://127.0.0.1:*";
  std::string store = "farm";
  Words coordinator_flags;
  Launch coordinator_launch;
  std::optional<Process> coordinator;
  std::deque<Process> workers;
};

// Returns the current value of one series on the process's metrics page.
inline double Metric(Process& process, const std::string& series) {
  const std::string page = FetchPage(process.Announced("http://"));
  const std::string start = "\nhlofarm_" + series + " ";
  REQUIRE(page.find(start) != std::string::npos);
  return std::stod(page.substr(page.find(start) + start.size()));
}

// Returns a test's size, which `make test-full` raises through the environment.
inline int Scale(const char* variable, int usual) {
  const char* value = std::getenv(variable);
  return value == nullptr ? usual : std::stoi(value);
}

}  // namespace hlofarm
