#include "coordinator/store/records.h"

namespace hlofarm {

Digest ArtifactKey(std::string_view compiler, const CompileRequest& request,
                   const std::vector<std::string>& platforms) {
  const bool is_tuned = request.options.effort != Effort::kOff;
  return KeyOf("artifact", compiler, request.model, request.options, is_tuned ? platforms : std::vector<std::string>());
}

absl::StatusOr<bool> HasBlobs(const Store& store, const std::vector<BlobRef>& blobs) {
  for (const BlobRef& blob : blobs) {
    HF_ASSIGN_OR_RETURN(const bool present, store.HasBlob(blob.digest));
    if (!present) return false;
  }
  return true;
}

// A damaged record is a miss: the job runs again, and replaces it.
absl::StatusOr<std::optional<Record>> FindRecord(const Store& store, const Digest& key) {
  HF_ASSIGN_OR_RETURN(std::optional<Record> record, ReadRecord(store, key));
  if (!record) return std::nullopt;
  HF_ASSIGN_OR_RETURN(const bool is_complete, HasBlobs(store, BlobsOf(*record)));
  return is_complete ? std::move(record) : std::nullopt;
}

absl::StatusOr<std::vector<std::optional<BlobRef>>> FindFirstStored(const Store& store,
                                                                    const std::vector<std::vector<Digest>>& keys) {
  std::vector<std::optional<BlobRef>> found;
  for (const std::vector<Digest>& alternatives : keys) {
    std::optional<BlobRef>& blob = found.emplace_back();
    for (auto key = alternatives.begin(); !blob && key != alternatives.end(); ++key) {
      HF_ASSIGN_OR_RETURN(blob, FindStored<BlobRef>(store, *key));
    }
  }
  return found;
}

void RecordWriteBatch::Add(const BlobRef& blob, const ResidentBlobs& resident) {
  if (const ResidentBlob chunks = resident.Find(blob.digest)) blobs_.emplace_back(blob.digest, *chunks);
}

void RecordWriteBatch::Add(const Digest& key, Record record, const ResidentBlobs& resident) {
  Entry& entry = entries_.emplace_back(key, std::move(record));
  for (const BlobRef& blob : BlobsOf(entry.record)) {
    if (resident.Find(blob.digest) == nullptr) entry.non_resident.push_back(blob);
    Add(blob, resident);
  }
}

absl::Status RecordWriteBatch::operator()(Store& store) const {
  WriteBatch batch{.blobs = blobs_, .origin = origin_};
  // A store that has failed may lose writes as it recovers, so it must recover before the lookups.
  HF_RETURN_IF_ERROR(store.PrepareToWrite());
  for (const Entry& entry : entries_) {
    HF_ASSIGN_OR_RETURN(const bool is_complete, HasBlobs(store, entry.non_resident));
    if (is_complete) batch.results.emplace_back(entry.key, Serialize(entry.record));
  }
  return store.Write(batch);
}

}  // namespace hlofarm
