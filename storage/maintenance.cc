#include "storage/maintenance.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/digest.h"
#include "storage/batch_journal.h"
#include "storage/files/store_folder.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;
using DigestSet = absl::flat_hash_set<Digest>;
using protocol::StoreReport;
using Task = protocol::MaintainStore::Task;

constexpr size_t kMaxTracedResults = 100'000;
constexpr std::string_view kUniqueSuffix = "XXXXXX";  // For mkdtemp.

void SortOldestFirst(std::vector<Store::BlobInfo>& blobs) {
  std::ranges::sort(blobs, {}, [](const Store::BlobInfo& info) { return std::tie(info.last_use, info.blob.digest); });
}

bool HasAll(const DigestSet& present, const protocol::Record& record) {
  return std::ranges::all_of(protocol::BlobsOf(record),
                             [&](const protocol::BlobRef& blob) { return present.contains(blob.digest); });
}

absl::Status PinBatches(const Store& store, PinnedBlobs& pins, StoreReport& report) {
  return ForEachBatch(store, [&](const protocol::BatchRecord& record, const EntryOutcomes& outcomes) {
    ++report.batches;
    for (const protocol::BatchModel& model : record.spec.models) pins.blobs.insert(model.blob.digest);
    for (const auto& [entry, outcome] : outcomes) pins.Add(protocol::BlobsOf(outcome.compiled.artifact));
  });
}

// Returns the report with the totals of the store added.
absl::StatusOr<StoreReport> Count(const Store& store, const PinnedBlobs& pins, StoreReport report) {
  HF_ASSIGN_OR_RETURN(const auto blobs, store.ListBlobs());
  HF_ASSIGN_OR_RETURN(const auto results, store.ListResults());
  report.blobs = std::ssize(blobs);
  report.results = std::ssize(results);
  for (const auto& [blob, last_use] : blobs) {
    report.bytes += blob.size;
    if (pins.blobs.contains(blob.digest)) report.pinned_bytes += blob.size;
  }
  report.disk_bytes = BytesOnDisk(store.folder());
  return report;
}

// Drops the victims in one write, together with every result that would then name a missing blob.
absl::Status Drop(Store& store, const std::vector<Store::BlobInfo>& blobs, const DigestSet& victim_blobs,
                  const DigestSet& victim_results, StoreReport& report) {
  std::vector<protocol::BlobRef> dropped;
  DigestSet remaining;
  for (const auto& [blob, last_use] : blobs) {
    if (victim_blobs.contains(blob.digest)) {
      dropped.push_back(blob);
      report.dropped_bytes += blob.size;
    } else {
      remaining.insert(blob.digest);
    }
  }
  HF_ASSIGN_OR_RETURN(const auto results, store.ListResults());
  std::vector<Digest> keys;
  for (const Store::ResultInfo& result : results) {
    HF_ASSIGN_OR_RETURN(const std::optional<protocol::Record> record, ReadRecord(store, result.key));
    if (!record) ++report.damaged;
    if (!record || victim_results.contains(result.key) || !HasAll(remaining, *record)) keys.push_back(result.key);
  }
  report.dropped_blobs += std::ssize(dropped);
  report.dropped_results += std::ssize(keys);
  return store.Drop(dropped, keys);
}

absl::Status Verify(Store& store, StoreReport& report) {
  HF_ASSIGN_OR_RETURN(const auto blobs, store.ListBlobs());
  DigestSet damaged;
  for (const auto& [blob, last_use] : blobs) {
    Digester digester;
    for (int64_t index = 0; index < protocol::ChunkCount(blob.size); ++index) {
      const absl::StatusOr<protocol::Bytes> chunk = store.PeekChunk(blob.digest, index);
      if (absl::IsDataLoss(chunk.status())) break;
      HF_RETURN_IF_ERROR(chunk.status());
      digester.Add(chunk->view());
    }
    if (digester.Finish() != blob.digest) damaged.insert(blob.digest);
  }
  report.damaged += std::ssize(damaged);
  return Drop(store, blobs, damaged, {}, report);
}

absl::Status DropOldest(Store& store, int64_t limit_bytes, const PinnedBlobs& pins, StoreReport& report) {
  HF_ASSIGN_OR_RETURN(auto blobs, store.ListBlobs());
  SortOldestFirst(blobs);
  int64_t bytes = 0;
  for (const auto& [blob, last_use] : blobs) bytes += blob.size;
  DigestSet victims;
  for (const auto& [blob, last_use] : blobs) {
    if (bytes <= limit_bytes || last_use >= pins.used_since) break;
    if (pins.blobs.contains(blob.digest)) continue;
    victims.insert(blob.digest);
    bytes -= blob.size;
  }
  return Drop(store, blobs, victims, {}, report);
}

absl::Status Compact(Store& store, StoreReport& report) {
  absl::Status compacted = store.Compact();
  if (!absl::IsDataLoss(compacted)) return compacted;
  // Compacting reads every blob, and stops at one that is damaged.
  HF_RETURN_IF_ERROR(Verify(store, report));
  return store.Compact();
}

absl::Status Collect(Store& store, int64_t limit_bytes, const PinnedBlobs& pins, bool always_compact,
                     StoreReport& report) {
  HF_ASSIGN_OR_RETURN(const StoreReport before, Count(store, pins, {}));
  absl::Status status = DropOldest(store, limit_bytes, pins, report);
  if (status.ok() && (always_compact || report.dropped_blobs > 0)) status = Compact(store, report);
  // A volume may be too full even to record a deletion. Without batches, nothing in the store is irreplaceable.
  if (IsOutOfSpace(status) && report.batches == 0 && report.dropped_blobs > 0) {
    status = store.Clear();
    report.dropped_blobs = before.blobs;
    report.dropped_bytes = before.bytes;
    report.dropped_results = before.results;
  }
  store.CheckSpace();
  if (!IsOutOfSpace(status)) return status;
  return absl::FailedPreconditionError(
      Cat(status.message(), "; what is kept must be copied out of the store's log first, so free up to 64 MiB"));
}

// An origin is the name of a key, a slash, and the name of a worker.
bool IsFrom(std::string_view origin, std::string_view worker) {
  const size_t slash = origin.find('/');
  return slash != std::string_view::npos &&
         (origin == worker || origin.substr(0, slash) == worker || origin.substr(slash + 1) == worker);
}

// Other workers build on a worker's kernels and payloads, so every result after its first one is suspect.
absl::Status Trace(Store& store, const protocol::MaintainStore& request, StoreReport& report) {
  HF_ASSIGN_OR_RETURN(const auto origins, store.ListOrigins());
  Store::Timestamp first = UINT64_MAX;
  for (const auto& [origin, stamp] : origins) {
    if (IsFrom(origin, request.worker)) first = std::min(first, stamp);
  }
  if (first == UINT64_MAX) return Invalid("no worker or key named '", request.worker, "' has written to this store");
  HF_ASSIGN_OR_RETURN(const auto results, store.ListResults());
  DigestSet suspect_results;
  DigestSet suspect_blobs;
  for (const Store::ResultInfo& result : results) {
    if (result.written < first) continue;
    suspect_results.insert(result.key);
    if (IsFrom(result.origin, request.worker) && report.traced.size() < kMaxTracedResults) {
      report.traced.push_back(result.key);
    }
    HF_ASSIGN_OR_RETURN(const std::optional<protocol::Record> record, ReadRecord(store, result.key));
    if (record) suspect_blobs.insert(protocol::BlobsOf(*record).front().digest);
  }
  report.suspect_results = std::ssize(suspect_results);
  if (request.task == Task::kTrace) return absl::OkStatus();
  // Models come from clients, and cannot be made again.
  HF_RETURN_IF_ERROR(ForEachBatch(store, [&](const protocol::BatchRecord& record, const EntryOutcomes&) {
    for (const protocol::BatchModel& model : record.spec.models) suspect_blobs.erase(model.blob.digest);
  }));
  HF_ASSIGN_OR_RETURN(const auto blobs, store.ListBlobs());
  return Drop(store, blobs, suspect_blobs, suspect_results, report);
}

absl::StatusOr<DigestSet> CopyBlobs(const Store& source, Store& copy, StoreReport& report) {
  HF_ASSIGN_OR_RETURN(auto blobs, source.ListBlobs());
  SortOldestFirst(blobs);
  DigestSet copied;
  for (const auto& [blob, last_use] : blobs) {
    absl::Status status;
    for (uint32_t index = 0; status.ok() && index < protocol::ChunkCount(blob.size); ++index) {
      const absl::StatusOr<protocol::Bytes> chunk = source.PeekChunk(blob.digest, index);
      status = chunk.ok() ? copy.Receive({blob, index}, *chunk) : chunk.status();
    }
    if (!status.ok() && !absl::IsDataLoss(status)) return status;
    if (!status.ok()) ++report.damaged;
    if (status.ok()) copied.insert(blob.digest);
  }
  return copied;
}

// Results and origins are copied in the order in which they were written, because a purge depends on it.
absl::Status CopyResults(const Store& source, const DigestSet& blobs, Store& copy, StoreReport& report) {
  HF_ASSIGN_OR_RETURN(const auto origins, source.ListOrigins());
  HF_ASSIGN_OR_RETURN(const auto results, source.ListResults());
  std::map<Store::Timestamp, std::pair<std::string, std::vector<Digest>>> writes;
  for (const auto& [origin, stamp] : origins) writes[stamp].first = origin;
  for (const Store::ResultInfo& result : results) {
    writes[result.written].first = result.origin;
    writes[result.written].second.push_back(result.key);
  }
  for (const auto& [stamp, write] : writes) {
    WriteBatch batch{.origin = write.first};
    for (const Digest& key : write.second) {
      HF_ASSIGN_OR_RETURN(const std::optional<protocol::Record> record, ReadRecord(source, key));
      if (!record) ++report.damaged;
      if (record && HasAll(blobs, *record)) batch.results.emplace_back(key, protocol::Serialize(*record));
    }
    HF_RETURN_IF_ERROR(copy.Write(batch));
  }
  return absl::OkStatus();
}

absl::StatusOr<StoreReport> WriteCopy(const Store& source, const fs::path& folder) {
  HF_ASSIGN_OR_RETURN(const std::unique_ptr<Store> copy, Store::Open(folder, {.durable = true}));
  StoreReport report;
  HF_ASSIGN_OR_RETURN(const DigestSet blobs, CopyBlobs(source, *copy, report));
  HF_RETURN_IF_ERROR(CopyResults(source, blobs, *copy, report));
  HF_RETURN_IF_ERROR(source.ScanJournal([&](std::string_view key, std::string_view value) {
    return copy->Write({.journal = {{std::string(key), protocol::Bytes(nullptr, value)}}});
  }));
  HF_RETURN_IF_ERROR(copy->Sync());
  ReleaseReserve(folder);
  PinnedBlobs pins;
  HF_RETURN_IF_ERROR(PinBatches(*copy, pins, report));
  return Count(*copy, pins, std::move(report));
}

// Removes what interrupted copies have left under this prefix. One that is still being written holds its lock.
void RemoveAbandonedCopies(const fs::path& prefix) {
  std::error_code error;
  for (const fs::directory_entry& other : fs::directory_iterator(prefix.parent_path(), error)) {
    const bool is_copy = other.path().native().starts_with(prefix.native()) &&
                         other.path().native().size() == prefix.native().size() + kUniqueSuffix.size() &&
                         fs::exists(other.path() / "FORMAT", error);
    if (is_copy && StoreLock::Take(other, /*is_coordinator=*/false, {}).ok()) fs::remove_all(other, error);
  }
}

}  // namespace

absl::StatusOr<std::optional<protocol::Record>> ReadRecord(const Store& store, const Digest& key) {
  const auto value = store.FindResult(key);
  if (!value.ok() && !absl::IsDataLoss(value.status())) return value.status();
  if (!value.ok() || !*value) return std::nullopt;
  absl::StatusOr<protocol::Record> record = protocol::Parse<protocol::Record>(**value);
  return record.ok() ? std::optional(*std::move(record)) : std::nullopt;
}

absl::StatusOr<StoreReport> CopyStore(const Store& source, const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder, error) && !(fs::is_directory(folder, error) && fs::is_empty(folder, error))) {
    return Invalid(folder.string(), " exists and is not an empty folder; name a new one");
  }
  const fs::path whole = (fs::absolute(folder, error) / "").lexically_normal().parent_path();
  fs::create_directories(whole.parent_path(), error);
  const std::string prefix = Cat(whole.string(), ".partial-");
  RemoveAbandonedCopies(prefix);
  std::string partial = Cat(prefix, kUniqueSuffix);
  if (mkdtemp(partial.data()) == nullptr) return Cannot("make a folder beside ", folder.string());
  const absl::Cleanup remove_partial = [&] { fs::remove_all(partial, error); };
  HF_ASSIGN_OR_RETURN(StoreReport report, WriteCopy(source, partial));
  if (rename(partial.c_str(), whole.c_str()) != 0 || !SyncFolder(whole.parent_path())) {
    return Cannot("put the copy in place at ", folder.string());
  }
  return report;
}

absl::StatusOr<StoreReport> Evict(Store& store, int64_t limit_bytes, PinnedBlobs pins) {
  StoreReport report;
  HF_RETURN_IF_ERROR(PinBatches(store, pins, report));
  HF_RETURN_IF_ERROR(Collect(store, limit_bytes, pins, /*always_compact=*/false, report));
  return Count(store, pins, std::move(report));
}

absl::StatusOr<StoreReport> RunMaintenance(Store& store, const protocol::MaintainStore& request, PinnedBlobs pins) {
  if (request.task == Task::kBackUp) return CopyStore(store, request.folder);
  StoreReport report{.limit_bytes = request.limit_bytes};
  if (request.task == Task::kVerify) {
    HF_ASSIGN_OR_RETURN(report.damaged, store.VerifyDatabase());
  }
  HF_RETURN_IF_ERROR(WithRemedy(PinBatches(store, pins, report)));
  if (request.task == Task::kCollect) {
    HF_RETURN_IF_ERROR(Collect(store, request.limit_bytes, pins, /*always_compact=*/true, report));
  }
  if (request.task == Task::kVerify) HF_RETURN_IF_ERROR(Verify(store, report));
  if (request.task == Task::kTrace || request.task == Task::kPurge) HF_RETURN_IF_ERROR(Trace(store, request, report));
  return Count(store, pins, std::move(report));
}

}  // namespace hlofarm::storage
