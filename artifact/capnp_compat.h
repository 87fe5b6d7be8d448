// Cap'n Proto 0.9 counts on C++20 reversing these comparisons, which current compilers do not do for a class that
// also declares `!=` (P2468). The build includes this header first in every source that uses the library.
#pragma once

#include <kj/string.h>

namespace kj {
inline bool operator==(const char* a, const StringPtr& b) { return b == StringPtr(a); }
inline bool operator!=(const char* a, const StringPtr& b) { return b != StringPtr(a); }
}  // namespace kj
