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

}  // namespace hlofarm::storage
