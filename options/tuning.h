// What tuning decides. Requests, artifacts and lock files all carry it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/encoding.h"

namespace hlofarm {

enum class Effort : uint8_t { kOff, kFast, kFull };

// The classes of op from which a CPU library's fusion may grow.
enum Starter : uint32_t {
  kStartAtDots = 1 << 0,  // And at convolutions.
  kStartAtReductions = 1 << 1,
  kStartAtElementwise = 1 << 2,
  kStartAnywhere = kStartAtDots | kStartAtReductions | kStartAtElementwise,
};

// One candidate of a computation, and how it fared.
struct Trial {
  std::string backend;
  std::string config;
  int64_t nanoseconds = 0;  // Zero where it was not timed.
  std::string rejection;    // Empty unless it was rejected.
  HF_FIELDS(Trial, backend, config, nanoseconds, rejection);
};

// All that tuning puts in an artifact for one computation.
struct Choice {
  std::string key;          // Of the computation, the target and the options. It outlives a compiler build.
  std::string computation;  // Its main ops and shapes, for people.
  Trial winner;
  std::string untuned;        // Why the winner has no time.
  std::vector<Trial> others;  // The fastest first, and the rejected last.
  std::string library;        // The GPU libraries that the winner was checked with, such as "cuDNN 9.14.0".
  HF_FIELDS(Choice, key, computation, winner, untuned, others, library);
};

struct TuningOptions {
  Effort effort = Effort::kOff;
  uint32_t starters = kStartAnywhere;
  // With a lock file, every computation that it lacks is tuned, however small its share of this model's time.
  bool has_lock = false;
  bool locked = false;          // A computation without a choice is an error.
  std::vector<Choice> choices;  // Sorted by key.
  HF_FIELDS(TuningOptions, effort, starters, has_lock, locked, choices);
};

}  // namespace hlofarm
