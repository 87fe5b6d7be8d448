#pragma once

#include "coordinator/context.h"
#include "storage/maintenance.h"

namespace hlofarm::coordinator {

// Evicts blobs to keep the store under its limit. It also runs an admin's maintenance tasks, which need the same pins.
class GarbageCollector {
 public:
  using Work = std::function<absl::StatusOr<protocol::StoreReport>(storage::Store&, const storage::PinnedBlobs&)>;

  // `pin` adds every blob that the work in flight relies on.
  GarbageCollector(ServerContext& context, std::function<void(storage::PinnedBlobs&)> pin)
      : context_(context), pin_(std::move(pin)) {}

  void Run(Work work, std::function<void(const absl::StatusOr<protocol::StoreReport>&)> then);
  void EvictIfDue();
  // Allows an immediate retry of an eviction that freed too little.
  void OnUnpinned() { retry_at_ = {}; }
  // Returns whether the pinned blobs alone exceed the limit.
  bool is_full() const { return is_full_; }

 private:
  ServerContext& context_;
  std::function<void(storage::PinnedBlobs&)> pin_;
  bool is_evicting_ = false;
  bool is_full_ = false;
  // After an eviction that freed too little, the next one waits until this time or until the store has this size.
  Instant retry_at_{};
  int64_t retry_at_bytes_ = 0;
};

}  // namespace hlofarm::coordinator
