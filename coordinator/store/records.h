// Typed look-ups and writes in the store. A record counts only while the store has every blob that it names.
#pragma once

#include <optional>
#include <vector>

#include "coordinator/store/held_blobs.h"
#include "protocol/messages.h"
#include "storage/store.h"

namespace hlofarm {

template <typename... Parts>
Digest KeyOf(const Parts&... parts) {
  return Digest::Of(Encode(parts...));
}

Digest ProductKey(std::string_view compiler, const CompileRequest& request, const std::vector<std::string>& platforms);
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

// For each list of keys, the blob under the first that has one.
absl::StatusOr<std::vector<std::optional<BlobRef>>> FindFirstStored(const Store& store,
                                                                    const std::vector<std::vector<Digest>>& keys);

// Work for the store's queue: writes records together with those of their blobs that are held.
class Keeping {
 public:
  explicit Keeping(std::string origin = "") : origin_(std::move(origin)) {}

  void Add(const BlobRef& blob, const HeldBlobs& held);
  void Add(const Digest& key, Record record, const HeldBlobs& held);
  // Leaves out a record with a blob that is neither held nor stored. Whoever needs that blob will find it lost.
  absl::Status operator()(Store& store) const;

 private:
  struct Entry {
    Digest key;
    Record record;
    std::vector<BlobRef> unheld;
  };

  std::string origin_;
  std::vector<std::pair<Digest, Chunks>> blobs_;
  std::vector<Entry> entries_;
};

}  // namespace hlofarm
