#pragma once

#include <chrono>
#include <string>
#include <utility>

namespace hlofarm {

class Stopwatch {
 public:
  double Seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  // Returns the seconds so far, and starts again from zero.
  double Lap() { return std::exchange(*this, Stopwatch()).Seconds(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// How long a named part of a job took. Names come from a small fixed set, so they can label metrics.
struct Timing {
  std::string name;
  double seconds = 0;
};

}  // namespace hlofarm
