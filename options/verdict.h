#pragma once

#include <cstdint>
#include <string>

#include "base/encoding.h"

namespace hlofarm {

// What became of a back end or one of its candidates, as a metric counts it. The artifact has the full story.
struct Verdict {
  enum class Kind : uint8_t {
    kChosen,
    kRefusedOp,
    kRefusedType,
    kRefusedShape,
    kRefusedTarget,
    kRejectedUnbuilt,
    kRejectedWrong,
    kRejectedTrespass,  // It wrote outside its results.
    kRejectedCrash,
    kRejectedHang,
    kRejectedMemory,
  };
  std::string backend;
  Kind kind = Kind::kChosen;
  HF_FIELDS(Verdict, backend, kind);
};

}  // namespace hlofarm
