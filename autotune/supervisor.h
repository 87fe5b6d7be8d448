#pragma once

namespace hlofarm::autotune {

// Watches the measuring process from outside. If the process crashes, fails or runs out of time between Enter and
// Leave, the supervisor rejects that candidate and measures the others in a new process.
class Supervisor {
 public:
  virtual ~Supervisor() = default;
  // Announces that a candidate is about to run, for at most `max_seconds`.
  virtual void Enter(int candidate, double max_seconds) = 0;
  virtual void Leave() = 0;
};

}  // namespace hlofarm::autotune
