#include "coordinator/store/records.h"

namespace hlofarm {

Digest ProductKey(std::string_view compiler, const CompileRequest& request, const std::vector<std::string>& platforms) {
  return KeyOf("product", compiler, request.model, request.target, request.highest_matmul_precision, request.prefer,
               request.tuning, request.triton,
               request.tuning.effort == Effort::kOff ? std::vector<std::string>() : platforms);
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
  const auto bytes = store.FindResult(key);
  if (!bytes.ok() && !absl::IsDataLoss(bytes.status())) return bytes.status();
  if (!bytes.ok() || !*bytes) return std::nullopt;
  absl::StatusOr<Record> record = Parse<Record>(**bytes);
  if (!record.ok()) return std::nullopt;
  HF_ASSIGN_OR_RETURN(const bool is_whole, HasBlobs(store, BlobsOf(*record)));
  return is_whole ? std::optional(*std::move(record)) : std::nullopt;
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

void Keeping::Add(const BlobRef& blob, const HeldBlobs& held) {
  if (const HeldBlob chunks = held.Find(blob.digest)) blobs_.emplace_back(blob.digest, *chunks);
}

void Keeping::Add(const Digest& key, Record record, const HeldBlobs& held) {
  Entry& entry = entries_.emplace_back(key, std::move(record));
  for (const BlobRef& blob : BlobsOf(entry.record)) {
    held.Find(blob.digest) != nullptr ? Add(blob, held) : entry.unheld.push_back(blob);
  }
}

absl::Status Keeping::operator()(Store& store) const {
  StoreBatch batch{.blobs = blobs_, .origin = origin_};
  // A store that has failed may lose writes as it recovers, so that comes before the look-ups.
  HF_RETURN_IF_ERROR(store.PrepareToWrite());
  for (const Entry& entry : entries_) {
    HF_ASSIGN_OR_RETURN(const bool is_whole, HasBlobs(store, entry.unheld));
    if (is_whole) batch.results.emplace_back(entry.key, Serialize(entry.record));
  }
  return store.Write(batch);
}

}  // namespace hlofarm
