// Operations on a whole store: counting, garbage collection, verification and purging. Each reads the whole index.
#pragma once

#include "absl/container/flat_hash_set.h"
#include "protocol/messages.h"
#include "storage/store.h"

namespace hlofarm::storage {

// The blobs that garbage collection must keep, besides the models and artifacts of the store's batches.
struct PinnedBlobs {
  absl::flat_hash_set<Digest> blobs;
  Store::Timestamp used_since = UINT64_MAX;  // Blobs that were used at or after this time are kept too.

  void Add(const std::vector<protocol::BlobRef>& more) {
    for (const protocol::BlobRef& blob : more) blobs.insert(blob.digest);
  }
};

// Returns the record under a key, or nothing if it is missing or damaged.
absl::StatusOr<std::optional<protocol::Record>> ReadRecord(const Store& store, const Digest& key);

// Drops the least recently used blobs until the store is within the limit, and reclaims their space.
absl::StatusOr<protocol::StoreReport> Evict(Store& store, int64_t limit_bytes, PinnedBlobs pins);

// Runs a task of `hlofarm store`. The request's limit must be set.
absl::StatusOr<protocol::StoreReport> RunMaintenance(Store& store, const protocol::MaintainStore& request,
                                                     PinnedBlobs pins);

// Copies everything that is intact to a new store in `folder`, checking every digest, and reports on the copy.
// The copy appears whole or not at all.
absl::StatusOr<protocol::StoreReport> CopyStore(const Store& source, const std::filesystem::path& folder);

}  // namespace hlofarm::storage
