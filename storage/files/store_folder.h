// Looks after a store's folder as a whole: who owns it, and how much room it has on its volume.
#pragma once

#include <filesystem>
#include <functional>

#include "base/descriptor.h"

namespace hlofarm::storage {

// Makes this process the only owner of a store's folder until it is destroyed, and checks the store's format.
class StoreLock {
 public:
  // If another process owns the store, calls `on_wait` and waits. Fails if that is unset or the owner is a coordinator.
  static absl::StatusOr<StoreLock> Take(const std::filesystem::path& folder, bool is_coordinator,
                                        const std::function<void()>& on_wait);

 private:
  Descriptor format_;
  Descriptor folder_claim_;
};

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
