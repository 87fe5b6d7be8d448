#pragma once

#include <cstdint>
#include <string>

#include "base/encoding.h"

namespace hlofarm::options {

// Says why a back end, or one of its candidates, does not run a computation. Metrics count the kind, and reports show
// the reason. Artifacts store its fields and enums by number, so new ones must come last.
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

}  // namespace hlofarm::options
