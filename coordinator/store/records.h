// Typed lookups and writes in the store. A record counts only while the store has every blob that it names.
#pragma once

#include "coordinator/store/resident_blobs.h"
#include "storage/maintenance.h"

namespace hlofarm::coordinator {

template <typename... Parts>
Digest KeyOf(const Parts&... parts) {
  return Digest::Of(Encode(parts...));
}

// Returns the key of a request's artifact. It covers the model, every compile option and, when tuning, the platforms.
Digest ArtifactKey(std::string_view compiler, const protocol::CompileRequest& request,
                   const std::vector<std::string>& platforms);
// A tuning result from a GPU is stored under its job's key, and under this one.
inline Digest PlatformKey(const Digest& job_key, const std::string& platform) {
  return KeyOf("platform", job_key, platform);
}

absl::StatusOr<bool> HasBlobs(const storage::Store& store, const std::vector<protocol::BlobRef>& blobs);
absl::StatusOr<std::optional<protocol::Record>> FindRecord(const storage::Store& store, const Digest& key);

template <typename Wanted>
absl::StatusOr<std::optional<Wanted>> FindStored(const storage::Store& store, const Digest& key) {
  HF_ASSIGN_OR_RETURN(std::optional<protocol::Record> record, FindRecord(store, key));
  Wanted* wanted = record ? std::get_if<Wanted>(&*record) : nullptr;
  return wanted == nullptr ? std::nullopt : std::optional(std::move(*wanted));
}

// Returns for each list of keys the blob under the first key that has one.
absl::StatusOr<std::vector<std::optional<protocol::BlobRef>>> FindFirstStored(
    const storage::Store& store, const std::vector<std::vector<Digest>>& keys);

// Collects records and their resident blobs, and writes them atomically when it is posted to the StoreQueue.
class RecordWriteBatch {
 public:
  explicit RecordWriteBatch(std::string origin = "") : origin_(std::move(origin)) {}

  void Add(const protocol::BlobRef& blob, const ResidentBlobs& resident);
  void Add(const Digest& key, protocol::Record record, const ResidentBlobs& resident);
  // Leaves out a record with a blob that is neither resident nor stored. A later lookup then misses.
  absl::Status operator()(storage::Store& store) const;

 private:
  struct Entry {
    Digest key;
    protocol::Record record;
    std::vector<protocol::BlobRef> non_resident;
  };

  std::string origin_;
  std::vector<std::pair<Digest, protocol::Chunks>> blobs_;
  std::vector<Entry> entries_;
};

}  // namespace hlofarm::coordinator
