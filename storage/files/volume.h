// Measures and reserves space on the volume that holds a store.
#pragma once

#include <filesystem>

#include "base/status.h"

namespace hlofarm::storage {

// The size of a volume in bytes. Both numbers are very large if the file system does not report them.
struct VolumeSpace {
  int64_t capacity;
  int64_t available;
};
VolumeSpace SpaceAt(const std::filesystem::path& folder);

// Returns the space that the files in and below the folder take, without their holes and without the reserve.
int64_t BytesOnDisk(const std::filesystem::path& folder);

// Returns whether a write failed because the volume or the user's quota is full.
bool IsOutOfSpace(const absl::Status& status);

// The reserve is a file that only takes up space. Deleting a key is a write too, so the store releases the reserve when
// other programs have filled its volume. Returns whether the reserve exists.
bool KeepReserve(const std::filesystem::path& store);
void ReleaseReserve(const std::filesystem::path& store);

}  // namespace hlofarm::storage
