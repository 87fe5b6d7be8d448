// The shapes on which a library's first suggestion has been checked on real hardware, by tests/support/sweep.cc.
// Outside them, a library runs only what tuning has checked. Widen a limit only after a sweep has passed with it.
#pragma once

#include <optional>
#include <string>

#include "artifact/artifact.h"

namespace hlofarm {

// The largest sizes that the sweeps draw. A window's limits hold for each spatial dimension.
struct SweptSizes {
  int64_t matrix_side = 1 << 24;
  int64_t matrices = 1 << 22;
  // A fault of cuDNN begins at a padding of 17. Padding is narrower than the window, so this keeps clear of it.
  int64_t window_span = 16;  // With the gaps of its dilation.
  int64_t stride = 16;
  int64_t image_side = 1 << 20;
  int64_t images = 1 << 15;  // With 65,536, a kernel of cuDNN fails to start.
  int64_t features = 1 << 14;
};
inline constexpr SweptSizes kEnvelope;

// What lies outside it, such as "a window of 66", or nothing. Steps that call no library are inside.
std::optional<std::string> OutsideEnvelope(const RoutineStep& step);

// Describes the call, if cuDNN is known to compute it wrongly.
std::optional<std::string> KnownCudnnFault(const GraphStep& step);

}  // namespace hlofarm
