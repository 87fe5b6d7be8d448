#include "storage/store.h"

#include <set>

#include "storage/database/rocks_database.h"
#include "storage/database/tables.h"
#include "storage/files/store_folder.h"
#include "storage/maintenance.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMinHeadroomBytes = 256 << 10;
constexpr int64_t kMaxHeadroomBytes = 64 << 20;
// A coordinator starts to evict with this many times the headroom left, so that its writes need not fail meanwhile.
constexpr int64_t kEarlyEvictionFactor = 3;

}  // namespace

Store::Store(std::unique_ptr<Database> database, fs::path folder, StoreLock lock, StoreOptions options)
    : folder_(std::move(folder)),
      lock_(std::move(lock)),
      options_(std::move(options)),
      database_(std::move(database)),
      copies_(folder_),
      files_(folder_, options_.durable) {}

absl::StatusOr<std::unique_ptr<Store>> Store::Lock(const fs::path& folder, const StoreOptions& options) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return Invalid("cannot make the store's folder: ", error.message());
  HF_ASSIGN_OR_RETURN(StoreLock lock, StoreLock::Take(folder, /*is_coordinator=*/options.durable, options.on_wait));
  auto database = std::make_unique<RocksDatabase>(folder / "db", options.durable);
  std::unique_ptr<Store> store(new Store(std::move(database), folder, std::move(lock), options));
  store->rocks_ = static_cast<RocksDatabase*>(store->database_.get());
  return store;
}

absl::StatusOr<std::unique_ptr<Store>> Store::Open(const fs::path& folder, const StoreOptions& options) {
  HF_ASSIGN_OR_RETURN(std::unique_ptr<Store> store, Lock(folder, options));
  absl::Status opened = store->OpenDatabase();
  if (opened.ok()) opened = store->CheckBatches();
  if (absl::IsDataLoss(opened) && options.is_cache) opened = store->RebuildCache(opened);
  HF_RETURN_IF_ERROR(WithRemedy(opened));
  return store;
}

Store::~Store() {
  // An eviction may have found damage that no later write has repaired.
  if (may_rebuild_ && !rocks_->damage().ok()) Reopen().IgnoreError();
  // Losing these uses only makes eviction choose a little worse.
  MutexLock lock(uses_mutex_);
  if (!writable_ || unwritten_uses_.empty()) return;
  lock.unlock();
  Commit({}, 0).IgnoreError();
}

absl::StatusOr<std::optional<std::string>> Store::FindResult(const Digest& key) const {
  return database_->Get(Key(kResults, key));
}

absl::StatusOr<bool> Store::HasBlob(const Digest& digest) const {
  const auto entry = database_->Get(Key(kBlobIndex, digest));
  if (!entry.ok() && !absl::IsDataLoss(entry.status())) return entry.status();
  if (!entry.ok() || !*entry) return false;
  const MutexLock lock(uses_mutex_);
  unwritten_uses_[digest] = clock_;
  return true;
}

absl::StatusOr<protocol::Bytes> Store::PeekChunk(const Digest& digest, int64_t index) const {
  HF_ASSIGN_OR_RETURN(const auto entry, database_->Get(Key(kBlobIndex, digest)));
  if (!entry) return absl::DataLossError(Cat("the store lacks blob ", digest.Hex()));
  const protocol::BlobRef blob{digest, static_cast<int64_t>(Word(*entry, 0))};
  if (index >= protocol::ChunkCount(blob.size)) return Invalid("blob ", digest.Hex(), " has no chunk ", index);
  const auto read_row = [&]() -> absl::StatusOr<protocol::Bytes> {
    HF_ASSIGN_OR_RETURN(auto value, database_->Get(Key(kBlobData, digest)));
    return protocol::Bytes(std::move(value).value_or(""));
  };
  absl::StatusOr<protocol::Bytes> chunk = blob.size > protocol::kChunkBytes ? files_.Read(blob, index) : read_row();
  if (chunk.ok() ? Checksum(chunk->view()) == Word(*entry, 1 + index) : !absl::IsDataLoss(chunk.status())) return chunk;
  return absl::DataLossError(Cat("blob ", digest.Hex(), " was damaged in the store"));
}

absl::StatusOr<protocol::Bytes> Store::ReadChunk(const Digest& digest, int64_t index) {
  absl::StatusOr<protocol::Bytes> chunk = PeekChunk(digest, index);
  if (!absl::IsDataLoss(chunk.status())) return chunk;
  const auto entry = database_->Get(Key(kBlobIndex, digest));
  if (entry.ok() && !*entry) return chunk;
  if (options_.is_cache) Notify(Cat(chunk.status().message(), ", so it is built again"));
  HF_RETURN_IF_ERROR(Drop({{digest, entry.ok() ? static_cast<int64_t>(Word(**entry, 0)) : 0}}, {}));
  return chunk;
}

absl::StatusOr<std::optional<std::string>> Store::FindInJournal(std::string_view key) const {
  return database_->Get(Key(kJournal, key));
}

absl::Status Store::ScanJournal(const Database::Visitor& visit) const {
  return database_->Scan(kJournal,
                         [&](std::string_view key, std::string_view value) { return visit(key.substr(1), value); });
}

absl::Status Store::ReadTotals() {
  HF_ASSIGN_OR_RETURN(const auto totals, database_->Get(Key(kTotals)));
  bytes_ = static_cast<int64_t>(Word(totals.value_or(""), 0));
  const Timestamp stored_clock = Word(totals.value_or(""), 1);
  const MutexLock lock(uses_mutex_);
  if (stored_clock <= clock_) return absl::OkStatus();
  clock_ = stored_clock;
  for (auto& [digest, stamp] : unwritten_uses_) stamp = stored_clock;
  return absl::OkStatus();
}

absl::Status Store::Reopen() {
  if (may_rebuild_ && !rocks_->damage().ok()) {
    // A store with batches is not rebuilt, but it may still take the write.
    absl::Status rebuilt = RebuildCache(rocks_->damage());
    if (may_rebuild_ && !rebuilt.ok()) return rebuilt;
    if (!may_rebuild_) Notify(std::string(rebuilt.message()));
  }
  if (writable_) return absl::OkStatus();
  absl::Status opened = database_->PrepareToWrite();
  ran_out_of_space_ = IsOutOfSpace(opened);
  if (opened.ok()) opened = ReadTotals();
  writable_ = opened.ok();
  return WithRemedy(opened);
}

absl::Status Store::PrepareToWrite() {
  if (!writable_ && rocks_ != nullptr) {
    ReadTotals().IgnoreError();  // Reopen reads them again.
    HF_RETURN_IF_ERROR(MakeRoom(0));
  }
  HF_RETURN_IF_ERROR(Reopen());
  if (std::exchange(was_writable_, true) || !options_.durable || rocks_ == nullptr) return absl::OkStatus();
  // A batch may lack its copy after a crash or in an old store. A full volume must not keep the farm from starting.
  const absl::Status copied = RefreshCopies().status();
  return IsOutOfSpace(copied) ? absl::OkStatus() : WithRemedy(copied);
}

absl::Status Store::RecordFault(absl::Status status) {
  if (status.ok()) return status;
  writable_ = false;
  ran_out_of_space_ = IsOutOfSpace(status);
  if (needs_sync_) fault_since_sync_.Update(status);
  return status;
}

absl::Status Store::Commit(Changes changes, int64_t added_bytes) {
  {
    const MutexLock lock(uses_mutex_);
    for (const auto& [digest, stamp] : std::exchange(unwritten_uses_, {})) {
      changes.push_back({Key(kLastUse, digest), Words({stamp})});
    }
  }
  const int64_t bytes = std::max<int64_t>(bytes_ + added_bytes, 0);
  changes.push_back({Key(kTotals), Words({static_cast<uint64_t>(bytes), NewTimestamp()})});
  needs_sync_ = options_.durable;
  HF_RETURN_IF_ERROR(RecordFault(database_->Write(changes)));
  bytes_ = bytes;
  return absl::OkStatus();
}

void Store::AddBlob(const Digest& digest, const std::vector<uint64_t>& index, Changes& changes) const {
  changes.push_back({Key(kBlobIndex, digest), Words(index)});
  changes.push_back({Key(kLastUse, digest), Words({clock_})});
}

// A copy must exist only while its record is durable. So it is published after the sync, and removed before the write.
absl::Status Store::CommitWithCopies(const WriteBatch& batch, Changes changes, int64_t added_bytes) {
  std::vector<std::string> staged;
  for (const auto& [key, value] : batch.journal) {
    if (rocks_ == nullptr || key.size() != protocol::kBatchIdLength) continue;
    HF_RETURN_IF_ERROR(value ? copies_.Stage(key, value->view()) : copies_.Remove(key));
    if (value) staged.push_back(key);
  }
  HF_RETURN_IF_ERROR(Commit(std::move(changes), added_bytes));
  if (!staged.empty()) HF_RETURN_IF_ERROR(RecordFault(database_->Sync()));
  for (const std::string& id : staged) HF_RETURN_IF_ERROR(copies_.Publish(id));
  return absl::OkStatus();
}

absl::Status Store::Write(const WriteBatch& batch) {
  absl::Status written = WriteOnce(batch);
  ran_out_of_space_ |= IsOutOfSpace(written);
  // The second attempt rebuilds the cache or evicts from it.
  const bool may_recover = options_.is_cache && (absl::IsDataLoss(written) || IsOutOfSpace(written));
  return may_recover ? WriteOnce(batch) : written;
}

absl::Status Store::WriteOnce(const WriteBatch& batch) {
  HF_RETURN_IF_ERROR(PrepareToWrite());
  int64_t needed = 0;
  for (const auto& [digest, chunks] : batch.blobs) {
    HF_ASSIGN_OR_RETURN(const bool present, HasBlob(digest));
    for (const protocol::Bytes& chunk : chunks) needed += present ? 0 : chunk.size();
  }
  HF_RETURN_IF_ERROR(MakeRoom(needed));
  HF_RETURN_IF_ERROR(Reopen());
  Changes changes;
  std::set<Digest> seen;
  int64_t added_bytes = 0;
  for (const auto& [digest, chunks] : batch.blobs) {
    HF_ASSIGN_OR_RETURN(const bool present, HasBlob(digest));
    if (present || !seen.insert(digest).second) continue;
    if (chunks.size() == 1) {
      changes.push_back({Key(kBlobData, digest), chunks[0]});
    } else {
      HF_RETURN_IF_ERROR(files_.Write(digest, chunks));
    }
    std::vector<uint64_t> index = {0};
    for (const protocol::Bytes& chunk : chunks) AddToIndex(index, chunk);
    AddBlob(digest, index, changes);
    added_bytes += static_cast<int64_t>(index.front());
  }
  const protocol::Bytes info = Words({clock_}, batch.origin);
  for (const auto& [key, value] : batch.results) {
    changes.push_back({Key(kResults, key), protocol::Bytes(nullptr, value)});
    changes.push_back({Key(kResultInfo, key), info});
  }
  if (!batch.origin.empty()) {
    HF_ASSIGN_OR_RETURN(const auto known, database_->Get(Key(kOrigins, batch.origin)));
    if (!known) changes.push_back({Key(kOrigins, batch.origin), Words({clock_})});
  }
  for (const auto& [key, value] : batch.journal) changes.push_back({Key(kJournal, key), value});
  return changes.empty() ? absl::OkStatus() : CommitWithCopies(batch, std::move(changes), added_bytes);
}

absl::Status Store::Receive(const protocol::ChunkRef& ref, const protocol::Bytes& chunk) {
  const auto& [blob, number] = ref;
  if (number >= protocol::ChunkCount(blob.size) || chunk.size() != protocol::ChunkSize(blob.size, number)) {
    return Invalid("a chunk has the wrong size");
  }
  HF_ASSIGN_OR_RETURN(const bool present, HasBlob(blob.digest));
  if (present) return absl::OkStatus();
  if (blob.size <= protocol::kChunkBytes) {
    if (Digest::Of(chunk.view()) != blob.digest) return absl::DataLossError("an upload does not match its digest");
    return Write({.blobs = {{blob.digest, {chunk}}}});
  }
  HF_RETURN_IF_ERROR(MakeRoom(chunk.size()));
  HF_RETURN_IF_ERROR(files_.Append(ref, chunk));
  if (number + 1 < protocol::ChunkCount(blob.size)) return absl::OkStatus();
  HF_RETURN_IF_ERROR(PrepareToWrite());
  std::vector<uint64_t> index = {0};
  HF_RETURN_IF_ERROR(files_.Finish(blob, [&](const protocol::Bytes& part) { AddToIndex(index, part); }));
  Changes changes;
  AddBlob(blob.digest, index, changes);
  return Commit(std::move(changes), blob.size);
}

absl::Status Store::Sync() {
  if (!std::exchange(needs_sync_, false)) return absl::OkStatus();
  absl::Status status = std::exchange(fault_since_sync_, absl::OkStatus());
  if (writable_) status.Update(RecordFault(database_->Sync()));
  return status;
}

absl::StatusOr<std::vector<Store::BlobInfo>> Store::ListBlobs() const {
  std::vector<BlobInfo> listed;
  HF_RETURN_IF_ERROR(database_->Scan(kLastUse, [&](std::string_view key, std::string_view value) {
    listed.push_back({{DigestIn(key)}, Word(value, 0)});
    return absl::OkStatus();
  }));
  std::vector<BlobInfo> blobs;
  for (BlobInfo& info : listed) {
    const auto entry = database_->Get(Key(kBlobIndex, info.blob.digest));
    if (!entry.ok() && !absl::IsDataLoss(entry.status())) return entry.status();
    if (entry.ok() && !*entry) continue;
    if (entry.ok()) info.blob.size = static_cast<int64_t>(Word(**entry, 0));
    const MutexLock lock(uses_mutex_);
    const auto use = unwritten_uses_.find(info.blob.digest);
    if (use != unwritten_uses_.end()) info.last_use = use->second;
    blobs.push_back(info);
  }
  return blobs;
}

absl::StatusOr<std::vector<Store::ResultInfo>> Store::ListResults() const {
  std::vector<ResultInfo> results;
  HF_RETURN_IF_ERROR(database_->Scan(kResultInfo, [&](std::string_view key, std::string_view value) {
    const std::string_view origin = value.substr(std::min(sizeof(Timestamp), value.size()));
    results.push_back({DigestIn(key), Word(value, 0), std::string(origin)});
    return absl::OkStatus();
  }));
  return results;
}

absl::StatusOr<std::map<std::string, Store::Timestamp>> Store::ListOrigins() const {
  std::map<std::string, Timestamp> origins;
  HF_RETURN_IF_ERROR(database_->Scan(kOrigins, [&](std::string_view key, std::string_view value) {
    origins.emplace(key.substr(1), Word(value, 0));
    return absl::OkStatus();
  }));
  return origins;
}

absl::Status Store::Drop(const std::vector<protocol::BlobRef>& blobs, const std::vector<Digest>& results) {
  if (blobs.empty() && results.empty()) return absl::OkStatus();
  if (MissingBytes(0) > 0) HF_RETURN_IF_ERROR(FreeBeforeDeleting(blobs));
  HF_RETURN_IF_ERROR(Reopen());
  Changes changes;
  int64_t dropped_bytes = 0;
  for (const protocol::BlobRef& blob : blobs) {
    for (const char table : {kBlobData, kBlobIndex, kLastUse}) changes.push_back({Key(table, blob.digest)});
    dropped_bytes += blob.size;
    const MutexLock lock(uses_mutex_);
    unwritten_uses_.erase(blob.digest);
  }
  for (const Digest& key : results) {
    for (const char table : {kResults, kResultInfo}) changes.push_back({Key(table, key)});
  }
  HF_RETURN_IF_ERROR(Commit(std::move(changes), -dropped_bytes));
  // The files are removed only once no crash can bring back the index that names them.
  if (options_.durable) HF_RETURN_IF_ERROR(RecordFault(database_->Sync()));
  for (const protocol::BlobRef& blob : blobs) {
    if (blob.size > protocol::kChunkBytes) files_.Remove(blob.digest);
  }
  return absl::OkStatus();
}

absl::Status Store::Recount() {
  HF_ASSIGN_OR_RETURN(const std::vector<BlobInfo> blobs, ListBlobs());
  std::set<std::string> names;
  int64_t bytes = 0;
  for (const BlobInfo& info : blobs) {
    if (info.blob.size > protocol::kChunkBytes) names.insert(info.blob.digest.Hex());
    bytes += info.blob.size;
  }
  files_.Sweep([&](const std::string& name) { return names.contains(name); });
  return bytes == bytes_ ? absl::OkStatus() : Commit({}, bytes - bytes_);
}

absl::Status Store::Compact() {
  if (MissingBytes(0) > 0) UseReserve();
  HF_RETURN_IF_ERROR(Reopen());
  HF_RETURN_IF_ERROR(Recount());
  if (needs_sync_) HF_RETURN_IF_ERROR(RecordFault(database_->Sync()));
  return RecordFault(database_->Compact());
}

// The headroom is for RocksDB, which must copy its log into a table before it can delete the log.
int64_t Store::MissingBytes(int64_t needed, int64_t headroom_factor) const {
  if (rocks_ == nullptr) return 0;
  const auto [capacity, available] = SpaceAt(folder_);
  const int64_t headroom = std::max(std::min({capacity / 16, kMaxHeadroomBytes, bytes_.load()}), kMinHeadroomBytes);
  return std::max<int64_t>(needed + headroom_factor * headroom - available, ran_out_of_space_ ? 1 : 0);
}

void Store::CheckSpace(int64_t needed) {
  if (rocks_ == nullptr || !options_.durable) return;
  if (!has_reserve_ && MissingBytes(needed, kEarlyEvictionFactor + 1) == 0) has_reserve_ = KeepReserve(folder_);
  is_short_of_space_ = MissingBytes(needed, kEarlyEvictionFactor) > 0;
}

void Store::UseReserve() {
  ReleaseReserve(folder_);
  has_reserve_ = false;
}

absl::Status Store::MakeRoom(int64_t needed) {
  CheckSpace(needed);
  const int64_t missing = MissingBytes(needed);
  if (missing == 0) return absl::OkStatus();
  UseReserve();
  // A coordinator that is running evicts by itself, because only it knows what its jobs rely on.
  if (!options_.durable || !was_writable_) {
    // If a failed eviction matters, the write that follows reports it.
    const auto report = Evict(*this, std::max<int64_t>(bytes_ - bytes_ / 4 - missing, 0), {});
    if (report.ok() && report->dropped_bytes > 0) {
      Notify(Cat("the store's volume is full, so ", report->dropped_bytes, " bytes were evicted"));
    }
  }
  ran_out_of_space_ = false;
  // The headroom is kept for the writes that make room, such as the removal of a batch.
  if (!options_.durable || needed == 0 || MissingBytes(needed) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("the store failed: ", std::strerror(ENOSPC)));
}

// Until the deletion is written, the index names blobs that are gone. That is safe, since every read is checked.
absl::Status Store::FreeBeforeDeleting(const std::vector<protocol::BlobRef>& blobs) {
  UseReserve();
  std::set<std::string, std::less<>> keys;
  for (const protocol::BlobRef& blob : blobs) {
    if (blob.size > protocol::kChunkBytes) {
      files_.Remove(blob.digest);
    } else {
      keys.insert(Key(kBlobData, blob.digest));
    }
  }
  if (writable_ && needs_sync_) RecordFault(database_->Sync()).IgnoreError();  // The next Sync reports it.
  writable_ = false;
  return rocks_->Discard(keys);
}

absl::Status Store::Clear() {
  writable_ = false;
  HF_RETURN_IF_ERROR(rocks_->WhileClosed([&] {
    std::error_code error;
    fs::remove_all(folder_ / "db", error);
    return error ? absl::FailedPreconditionError(Cat("cannot empty the store: ", error.message())) : absl::OkStatus();
  }));
  files_.Sweep([](const std::string&) { return false; });
  bytes_ = 0;
  ran_out_of_space_ = false;
  Notify("the store's volume had no room to keep part of the cache, so all of it was evicted");
  return absl::OkStatus();
}

}  // namespace hlofarm::storage
