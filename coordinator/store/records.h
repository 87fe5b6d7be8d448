// Typed lookups and writes in the store. A record counts only while the store has every blob that it names.
#pragma once

#include "coordinator/store/resident_blobs.h"
#include "storage/maintenance.h"

namespace hlofarm {

template <typename... Parts>
Digest KeyOf(const Parts&... parts) {
  return Digest::Of(Encode(parts...));
}

// Returns the key of a request's artifact. It covers the model, every compile option and, when tuning, the platforms.
Digest ArtifactKey(std::string_view compiler, const CompileRequest& request, const std::vector<std::string>& platforms);
// A tuning result from a GPU is stored under its job's key, and under this one.
inline Digest PlatformKey(const Digest& job_key, const std::string& platform) {
  return KeyOf("platform", job_key, platform);
}

absl::StatusOr<bool> HasBlobs(const Store& store, const std::vector<BlobRef>& blobs);
absl::StatusOr<std::optional<Record>> FindRecord(const Store& store, const Digest& key);

template <typename Wanted>
absl::StatusOr<std::optional<Wanted>> FindStored(const Store& store, const Digest& key) {
  HF_ASSIGN_OR_RETURN(std::optional<Record> record, FindRecord(store, key));
  Wanted* wanted = record ? std::get_if<Wanted>(&*record) : nullptr;
  return wanted == nullptr ? std::nullopt : std::optional(std::move(*wanted));
}

// Returns for each list of keys the blob under the first key that has one.
absl::StatusOr<std::vector<std::optional<BlobRef>>> FindFirstStored(const Store& store,
                                                                    const std::vector<std::vector<Digest>>& keys);

// Collects records and their resident blobs, and writes them atomically when it is posted to the StoreQueue.
class RecordWriteBatch {
 public:
  explicit RecordWriteBatch(std::string origin = "") : origin_(std::move(origin)) {}

  void Add(const BlobRef& blob, const ResidentBlobs& resident);
  void Add(const Digest& key, Record record, const ResidentBlobs& resident);
  // Leaves out a record with a blob that is neither resident nor stored. A later lookup then misses.
  absl::Status operator()(Store& store) const;

 private:
  struct Entry {
    Digest key;
    Record record;
    std::vector<BlobRef> non_resident;
  };

  std::string origin_;
  std::vector<std::pair<Digest, Chunks>> blobs_;
  std::vector<Entry> entries_;
};

}  // namespace hlofarm
