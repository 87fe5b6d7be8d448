// Says which of a call's buffers it may write, so that the runtime can tell which calls depend on each other.
//
// A slice of the arena needs no index. That of a call's own scratch therefore counts the buffers, from the last, that
// the call may write: its results and the scratch itself. It is 0 in older artifacts, whose calls may write any.
#pragma once

#include "artifact/artifact.h"

namespace hlofarm::artifact {

inline void NoteResultCount(CallStep& call, size_t results) {
  call.buffers.back().index = static_cast<int>(results) + 1;
}

// Returns the number of leading buffers that the call only reads.
inline int CountReadOnlyBuffers(const CallStep& call) {
  if (call.buffers.empty() || call.buffers.back().space != Space::kScratch || call.buffers.back().index <= 0) return 0;
  return std::max(static_cast<int>(call.buffers.size()) - call.buffers.back().index, 0);
}

}  // namespace hlofarm::artifact
