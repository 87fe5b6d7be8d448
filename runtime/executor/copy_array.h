#pragma once

#include "runtime/executor/executable.h"

namespace hlofarm::runtime {

// Copies an array to or from the stream's device, or within it. If the sizes differ, it is an array of
// 4-bit elements, of which the smaller buffer has two in a byte. It then passes through the host, which waits for it.
absl::Status CopyArray(const BufferView& from, const BufferView& to, Stream& stream);

}  // namespace hlofarm::runtime
