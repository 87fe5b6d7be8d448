#include "coordinator/store/records.h"

namespace hlofarm::coordinator {

Digest ArtifactKey(std::string_view compiler, const protocol::CompileRequest& request,
                   const std::vector<std::string>& platforms) {
  const bool is_tuned = request.options.effort != options::Effort::kOff;
  return KeyOf("artifact", compiler, request.model, request.options, is_tuned ? platforms : std::vector<std::string>());
}

absl::StatusOr<bool> HasBlobs(const storage::Store& store, const std::vector<protocol::BlobRef>& blobs) {
  for (const protocol::BlobRef& blob : blobs) {
    HF_ASSIGN_OR_RETURN(const bool present, store.HasBlob(blob.digest));
    if (!present) return false;
  }
  return true;
}

// A damaged record is a miss: the job runs again, and replaces it.
absl::StatusOr<std::optional<protocol::Record>> FindRecord(const storage::Store& store, const Digest& key) {
  HF_ASSIGN_OR_RETURN(std::optional<protocol::Record> record, storage::ReadRecord(store, key));
  if (!record) return std::nullopt;
  HF_ASSIGN_OR_RETURN(const bool is_complete, HasBlobs(store, protocol::BlobsOf(*record)));
  return is_complete ? std::move(record) : std::nullopt;
}

absl::StatusOr<std::vector<std::optional<protocol::BlobRef>>> FindFirstStored(
    const storage::Store& store, const std::vector<std::vector<Digest>>& keys) {
  std::vector<std::optional<protocol::BlobRef>> found;
  for (const std::vector<Digest>& alternatives : keys) {
    std::optional<protocol::BlobRef>& blob = found.emplace_back();
    for (auto key = alternatives.begin(); !blob && key != alternatives.end(); ++key) {
      HF_ASSIGN_OR_RETURN(blob, FindStored<protocol::BlobRef>(store, *key));
    }
  }
  return found;
}

void RecordWriteBatch::Add(const protocol::BlobRef& blob, const ResidentBlobs& resident) {
  if (const ResidentBlob chunks = resident.Find(blob.digest)) blobs_.emplace_back(blob.digest, *chunks);
}

void RecordWriteBatch::Add(const Digest& key, protocol::Record record, const ResidentBlobs& resident) {
  Entry& entry = entries_.emplace_back(key, std::move(record));
  for (const protocol::BlobRef& blob : protocol::BlobsOf(entry.record)) {
    if (resident.Find(blob.digest) == nullptr) entry.non_resident.push_back(blob);
    Add(blob, resident);
  }
}

absl::Status RecordWriteBatch::operator()(storage::Store& store) const {
  storage::WriteBatch batch{.blobs = blobs_, .origin = origin_};
  // A store that has failed may lose writes as it recovers, so it must recover before the lookups.
  HF_RETURN_IF_ERROR(store.PrepareToWrite());
  for (const Entry& entry : entries_) {
    HF_ASSIGN_OR_RETURN(const bool is_complete, HasBlobs(store, entry.non_resident));
    if (is_complete) batch.results.emplace_back(entry.key, protocol::Serialize(entry.record));
  }
  return store.Write(batch);
}

}  // namespace hlofarm::coordinator
