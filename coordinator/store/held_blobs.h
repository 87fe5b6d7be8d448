// Blobs in the coordinator's memory. They stay for as long as someone holds them.
#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "protocol/bytes.h"
#include "protocol/messages.h"

namespace hlofarm {

using HeldBlob = std::shared_ptr<const Chunks>;

// Finds held blobs by digest. Not thread-safe, and it must outlive every HeldBlob.
class HeldBlobs {
 public:
  // Null unless someone holds it.
  HeldBlob Find(const Digest& digest) const;
  // Those of `blobs` that someone holds.
  std::vector<HeldBlob> FindAll(const std::vector<BlobRef>& blobs) const;
  HeldBlob Hold(const BlobRef& blob, Chunks chunks);
  int64_t bytes() const { return bytes_; }

 private:
  absl::flat_hash_map<Digest, std::weak_ptr<const Chunks>> blobs_;
  int64_t bytes_ = 0;
};

// What one peer has uploaded for its next request. A blob becomes visible only when it is whole.
class Upload {
 public:
  // Chunks come in order; repeats are ignored. With `check_digest`, a blob that does not match is refused.
  absl::Status Add(const ChunkRef& ref, Bytes chunk, bool check_digest, HeldBlobs& blobs);

 private:
  absl::flat_hash_map<Digest, HeldBlob> whole_;
  BlobRef partial_ref_;
  Chunks partial_;
};

}  // namespace hlofarm
