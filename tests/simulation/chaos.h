#pragma once

#include "tests/simulation/world.h"

namespace hlofarm::simulation {

// Sums up one or more runs of the simulation.
struct ChaosReport {
  void Add(const ChaosReport& other);

  std::vector<std::string> violations;  // Each names its seed.
  FaultCounts injected{};
  int64_t jobs_run = 0;
  int64_t retries = 0;
  int64_t results_rejected = 0;
  int64_t failures_by_name = 0;
  int64_t jobs_run_again = 0;
  uint64_t trace = 0;
};

// Runs a few workers and clients under these faults for 40 s, and then without faults until all work is done. Checks
// the invariants that docs/operators/faults.md lists.
ChaosReport RunChaos(uint64_t seed, Faults faults);
// The seed also chooses the faults, so that one kind does not always hide another.
ChaosReport RunChaos(uint64_t seed);

}  // namespace hlofarm::simulation
