#pragma once

#include <cstddef>
#include <vector>

#include "runtime/device/engine.h"

namespace hlofarm {

// XNNPACK reads this far past the end of an operand.
inline constexpr int64_t kBytesReadPastEnd = 16;

// The device addresses of an artifact's buffers.
struct Buffers {
  std::vector<std::byte*> arguments;  // And last the seed, if the artifact takes one.
  std::vector<std::byte*> results;    // A result with a donor has its argument's address.
  std::vector<std::byte*> constants;
  std::byte* scratch = nullptr;

  std::byte* At(const Slice& slice) const;
};

// Lays the constants out in one allocation, and fills it.
absl::StatusOr<std::vector<std::byte*>> UploadConstants(const Artifact& artifact, Engine& engine);

// Lays all the other buffers out in one allocation, and uploads the constants.
absl::StatusOr<Buffers> AllocateBuffers(const Artifact& artifact, Engine& engine);

}  // namespace hlofarm
