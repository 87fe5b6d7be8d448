#pragma once

#include "absl/container/flat_hash_map.h"
#include "protocol/bytes.h"
#include "protocol/messages.h"

namespace hlofarm::coordinator {

// A blob in the coordinator's memory. It stays there for as long as a reference to it exists.
using ResidentBlob = std::shared_ptr<const protocol::Chunks>;

// Finds resident blobs by digest. It is not thread-safe, and it must outlive every ResidentBlob.
class ResidentBlobs {
 public:
  // Returns null unless the blob is resident.
  ResidentBlob Find(const Digest& digest) const {
    const auto blob = blobs_.find(digest);
    return blob == blobs_.end() ? nullptr : blob->second.lock();
  }
  // Returns those of `blobs` that are resident.
  std::vector<ResidentBlob> FindAll(const std::vector<protocol::BlobRef>& blobs) const {
    std::vector<ResidentBlob> found;
    for (const protocol::BlobRef& blob : blobs) {
      if (ResidentBlob resident = Find(blob.digest)) found.push_back(std::move(resident));
    }
    return found;
  }
  ResidentBlob Hold(const protocol::BlobRef& blob, protocol::Chunks chunks);
  int64_t bytes() const { return bytes_; }

 private:
  absl::flat_hash_map<Digest, std::weak_ptr<const protocol::Chunks>> blobs_;
  int64_t bytes_ = 0;
};

// Holds what one peer has uploaded for its next request. A blob becomes resident only when it is complete.
class Upload {
 public:
  // Chunks must come in order, and repeats are ignored. With `check_digest`, a blob that does not match is refused.
  absl::Status Add(const protocol::ChunkRef& ref, protocol::Bytes chunk, bool check_digest, ResidentBlobs& blobs);

 private:
  absl::flat_hash_map<Digest, ResidentBlob> complete_;
  protocol::BlobRef partial_ref_;
  protocol::Chunks partial_;
};

}  // namespace hlofarm::coordinator
