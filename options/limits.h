#pragma once

#include <cstdint>

namespace hlofarm::options {

// The size of the largest model that clients, the coordinator and the compiler accept.
inline constexpr int64_t kMaxModelBytes = int64_t{1} << 30;

}  // namespace hlofarm::options
