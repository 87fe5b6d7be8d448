// The results of choosing a back end and a config, which requests, artifacts and lock files carry.
// Artifacts store these structs' fields and enums by number, so new ones must come last.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/encoding.h"

namespace hlofarm::options {

// Says why a back end, or one of its candidates, does not run a computation. Metrics count the kind, and reports show
// the reason.
struct Refusal {
  enum class Kind : uint8_t {
    kUnspecified,  // It comes from a file that records only the reason.
    // The back end declined the computation before building anything.
    kRefusedOp,
    kRefusedType,
    kRefusedShape,
    kRefusedTarget,
    // Tuning rejected a candidate.
    kRejectedUnbuilt,  // It did not compile or load.
    kRejectedWrong,    // Its results differ from the reference.
    kRejectedRedzone,  // It wrote outside its results.
    kRejectedCrash,
    kRejectedHang,
    kRejectedMemory,
  };
  std::string backend;
  Kind kind = Kind::kUnspecified;
  std::string reason;
  HF_FIELDS(Refusal, backend, kind, reason);
};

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
