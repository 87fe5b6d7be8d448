// Emits requests for the cache lines that a matmul kernel reads next. They span many pages, across which the hardware
// does not prefetch.
#pragma once

#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

inline constexpr int64_t kCacheLine = 64;

// Runs of bytes that lie evenly apart. They need not be within any buffer.
struct ByteRuns {
  llvm::Value* first;
  int64_t count;
  int64_t bytes;
  int64_t stride;
};

// Requests the share of one among `steps` steps, so that the lines come at an even pace.
void PrefetchShare(CodeBuilder& code, const ByteRuns& runs, const Index& step, int64_t steps);

}  // namespace hlofarm::backends
