#pragma once

#include <cstdint>

namespace hlofarm {

// Which of Triton's candidates take part in tuning. The request says so, since not every worker has Triton.
enum class TritonUse : uint8_t { kNone, kHints, kExhaustive };

}  // namespace hlofarm
