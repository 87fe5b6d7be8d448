// The results of tuning, which requests, artifacts and lock files all carry.
// Artifacts store these structs' fields by number, so a new field must come last.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/encoding.h"

namespace hlofarm::options {

// One candidate of a computation, with its time or the reason that it was rejected.
struct Trial {
  std::string backend;
  std::string config;
  int64_t nanoseconds = 0;  // Zero if it was not timed.
  std::string rejection;    // Empty unless it was rejected.
  HF_FIELDS(Trial, backend, config, nanoseconds, rejection);
};

// All that tuning puts in an artifact for one computation.
struct Choice {
  std::string key;          // Identifies the computation, target and options, and stays the same between releases.
  std::string computation;  // Describes the main ops and shapes to people.
  Trial winner;
  std::string untuned;        // Says why the winner has no time, if it has none.
  std::vector<Trial> others;  // The fastest come first, and the rejected last.
  std::string library;        // The GPU libraries that the winner was checked with, and their versions.
  HF_FIELDS(Choice, key, computation, winner, untuned, others, library);
};

}  // namespace hlofarm::options
