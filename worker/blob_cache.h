#pragma once

#include <filesystem>
#include <optional>

#include "base/mutex.h"
#include "monitoring/metrics.h"
#include "protocol/session.h"

namespace hlofarm::worker {

// Keeps large inputs on a worker's own disk, so that each crosses the network once. A blob is a file named by its
// digest, which is verified on every read. Thread-safe, and workers may share a folder.
class BlobCache {
 public:
  // With no folder, nothing is kept.
  BlobCache(std::filesystem::path folder, int64_t limit_bytes, monitoring::Metrics& metrics);

  // Creates the folder, and checks that it is writable.
  static absl::Status Prepare(const std::filesystem::path& folder);

  std::optional<protocol::Bytes> Find(const protocol::BlobRef& blob);
  void Insert(const protocol::BlobRef& blob, const protocol::Chunks& chunks);

 private:
  // A smaller blob is downloaded just as quickly, together with the other inputs of its job.
  static constexpr int64_t kMinBlobBytes = 256 << 10;

  bool IsCacheable(const protocol::BlobRef& blob) const {
    return !folder_.empty() && blob.size >= kMinBlobBytes && blob.size <= limit_bytes_ / 2;
  }
  void Evict() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path folder_;
  const int64_t limit_bytes_;
  monitoring::Counter hits_;
  monitoring::Counter misses_;
  monitoring::Counter damaged_;
  monitoring::Counter unwritten_;
  Mutex mutex_;
  int64_t bytes_until_scan_ ABSL_GUARDED_BY(mutex_) = 0;  // How much may be written before Evict scans the folder.
};

}  // namespace hlofarm::worker
