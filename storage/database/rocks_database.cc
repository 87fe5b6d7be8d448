#include "storage/database/rocks_database.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "storage/database/rocks_files.h"
#include "storage/database/tables.h"
#include "storage/files/store_folder.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kSyncMark[] = "SYNCED";
// RocksDB writes this manifest before it makes its first log, and every later one after a log.
constexpr char kFirstManifest[] = "MANIFEST-000001";
// Opening replays the write-ahead log, so a log that is longer than this is flushed when the database closes.
constexpr uint64_t kMaxLogBytesAtClose = 4 << 20;

class NoLog : public rocksdb::Logger {
 public:
  NoLog() : Logger(rocksdb::InfoLogLevel::NUM_INFO_LOG_LEVELS) {}
  using Logger::Logv;
  void Logv(const char*, va_list) override {}
};

// The process may live for only milliseconds, so RocksDB gets no thread or file that it can do without.
rocksdb::Options DatabaseOptions(const fs::path& folder) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.info_log = std::make_shared<NoLog>();
  options.db_host_id = "";
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.max_open_files = 256;
  options.max_file_opening_threads = 1;
  options.skip_stats_update_on_db_open = true;
  options.skip_checking_sst_file_sizes_on_db_open = true;
  options.allow_fallocate = false;
  // Only a flush reclaims the log's space, and it needs room for a second copy, so small volumes get a small buffer.
  options.write_buffer_size = std::clamp<int64_t>(SpaceAt(folder.parent_path()).capacity / 32, 64 << 10, 32 << 20);
  // The readers in rocks_files.cc rely on the settings below.
  options.compression = rocksdb::kNoCompression;
  // Keeping large values out of the tables lets a compaction finish before a short-lived process exits.
  options.enable_blob_files = true;
  options.min_blob_size = 1024;
  rocksdb::BlockBasedTableOptions tables;
  tables.checksum = rocksdb::kXXH3;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
  return options;
}

absl::Status SyncLogs(const fs::path& folder) {
  for (const fs::path& path : ListFiles(folder, ".log")) {
    const Descriptor log(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (fdatasync(log.number()) != 0) return IoFault("sync the store");
  }
  return absl::OkStatus();
}

// The sequence numbers of the last sync and of the one before it.
struct SyncMark {
  uint64_t last = 0;
  uint64_t previous = 0;
};

std::optional<SyncMark> ReadSyncMark(const fs::path& folder) {
  const std::string mark = ReadFile(folder / kSyncMark).value_or("");
  if (Word(mark, 2) != Checksum(mark.substr(0, 2 * sizeof(uint64_t)))) return std::nullopt;
  return SyncMark{Word(mark, 0), Word(mark, 1)};
}

absl::StatusOr<std::string> NameOfManifest(const fs::path& folder) {
  HF_ASSIGN_OR_RETURN(std::string name, ReadStoreFile(folder / "CURRENT"));
  constexpr std::string_view kPrefix = "MANIFEST-";
  if (!name.starts_with(kPrefix) || !name.ends_with('\n') ||
      !std::all_of(name.begin() + kPrefix.size(), name.end() - 1, absl::ascii_isdigit)) {
    return Damaged("CURRENT names no manifest");
  }
  name.pop_back();
  return name;
}

absl::Status BadRecord(const std::string& file, const LogScan& scan) {
  if (scan.damage_at) return Damaged(file, " has a bad record at byte ", *scan.damage_at);
  return Damaged(file, " ends in a bad record");
}

// Returns the last sequence number that the manifest records.
absl::StatusOr<uint64_t> CheckManifest(const fs::path& path) {
  HF_ASSIGN_OR_RETURN(const std::string manifest, ReadStoreFile(path));
  uint64_t last = 0;
  const LogScan scan = ScanLog(manifest, [&](std::string_view edit) { last = std::max(last, LastSequenceOf(edit)); });
  if (scan.damage_at || scan.end == LogScan::End::kGarbled) return BadRecord(path.filename(), scan);
  return last;
}

// Reads the manifest and the write-ahead logs, and fails with DataLoss if they are damaged. docs/operators/store.md has
// the rules that tell damage from the torn tail that a crash leaves.
absl::StatusOr<LogCheck> CheckLogs(const fs::path& folder) {
  const std::vector<fs::path> logs = ListFiles(folder, ".log");
  const std::optional<SyncMark> synced = ReadSyncMark(folder);
  LogCheck check;
  if (!PathExists(folder / "CURRENT") && logs.empty() && !synced && ListFiles(folder, ".sst").empty()) return check;
  HF_ASSIGN_OR_RETURN(const std::string manifest, NameOfManifest(folder));
  HF_ASSIGN_OR_RETURN(check.last_sequence, CheckManifest(folder / manifest));
  if (logs.empty() && manifest != kFirstManifest) return Damaged("the write-ahead log is missing");
  // Without a mark we cannot rule out that any write was acknowledged.
  const auto may_lack_synced_writes = [&] { return !synced || check.last_sequence < synced->last; };
  for (const fs::path& path : logs) {
    HF_ASSIGN_OR_RETURN(const std::string log, ReadStoreFile(path));
    bool has_gap = false;
    const LogScan scan = ScanLog(log, [&](std::string_view record) {
      const auto [first, count] = SequencesOf(record);
      has_gap |= first > check.last_sequence + 1 && may_lack_synced_writes();
      if (count > 0) check.last_sequence = std::max(check.last_sequence, first + count - 1);
    });
    const bool is_last = path == logs.back();
    if (scan.damage_at || (scan.end == LogScan::End::kGarbled && (!synced || (is_last && may_lack_synced_writes())))) {
      return BadRecord(path.filename(), scan);
    }
    if (has_gap) return Damaged("writes from before those in ", path.filename().string(), " are missing");
    check.has_torn_tail |= scan.end != LogScan::End::kWhole;
  }
  check.lost_synced_writes = synced && check.last_sequence < synced->last;
  // A disk that loses power may tear the last sync, but no earlier one.
  if (check.lost_synced_writes && (!check.has_torn_tail || check.last_sequence < synced->previous))
    return Damaged("writes that had been synced are missing");
  return check;
}

// Records that every change up to this sequence number is synced. The mark itself is not synced, and a failure to write
// it is ignored, because an earlier mark is still true.
void MarkSynced(const fs::path& folder, uint64_t sequence) {
  const SyncMark old = ReadSyncMark(folder).value_or(SyncMark{});
  if (old.last == sequence && sequence > 0) return;
  const uint64_t previous = std::min(old.last, sequence);
  const Descriptor file(open((folder / kSyncMark).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  file.WriteAll(Words({sequence, previous, Checksum(Words({sequence, previous}).view())}).view());
}

}  // namespace

bool HasSyncMark(const fs::path& folder) { return PathExists(folder / kSyncMark); }

RocksDatabase::RocksDatabase(fs::path folder, bool durable)
    : folder_(std::move(folder)), marks_syncs_(durable || HasSyncMark(folder_)) {}

RocksDatabase::~RocksDatabase() {
  if (writable_ && marks_syncs_ && has_unsynced_writes_) Sync().IgnoreError();
  const ReaderLock lock(db_mutex_);
  uint64_t logged = 0;
  if (writable_ && db_->GetIntProperty(rocksdb::DB::Properties::kCurSizeAllMemTables, &logged) &&
      logged > kMaxLogBytesAtClose) {
    db_->Flush({}).PermitUncheckedError();  // If this fails, the log still has every write.
  }
}

// RocksDB reports a damaged version or size in a file's footer as unsupported or invalid, so those count as damage.
absl::Status RocksDatabase::Check(const rocksdb::Status& status) const {
  if (status.ok()) return absl::OkStatus();
  if (!status.IsCorruption() && !status.IsPathNotFound() && !status.IsNotSupported() && !status.IsInvalidArgument()) {
    return absl::FailedPreconditionError(Cat("the store failed: ", status.ToString()));
  }
  absl::Status damage = Damaged(status.ToString());
  const MutexLock lock(damage_mutex_);
  damage_.Update(damage);
  return damage;
}

absl::Status RocksDatabase::Open() {
  const WriterLock lock(db_mutex_);
  return unreadable_ = OpenToRead();
}

absl::Status RocksDatabase::OpenToRead() {
  HF_ASSIGN_OR_RETURN(log_check_, CheckLogs(folder_));
  needs_check_ = false;
  if (!PathExists(folder_ / "CURRENT")) return absl::OkStatus();
  rocksdb::DB* database = nullptr;
  HF_RETURN_IF_ERROR(Check(rocksdb::DB::OpenForReadOnly(DatabaseOptions(folder_), folder_, &database)));
  db_.reset(database);
  return CheckFilesExist();
}

// RocksDB notices a missing file only when it first reads from it.
absl::Status RocksDatabase::CheckFilesExist() const {
  rocksdb::ColumnFamilyMetaData files;
  db_->GetColumnFamilyMetaData(&files);
  std::map<fs::path, uint64_t> sizes;
  for (const auto& blobs : files.blob_files)
    sizes[BlobFilePath(folder_, blobs.blob_file_number)] = blobs.blob_file_size;
  for (const auto& level : files.levels) {
    for (const auto& table : level.files) sizes[folder_ / table.relative_filename] = table.size;
  }
  for (const auto& [path, size] : sizes) {
    std::error_code error;
    if (fs::file_size(path, error) == size) continue;
    return Damaged(path.filename().string(), error ? " is missing" : " has the wrong size");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> RocksDatabase::Get(std::string_view key) const {
  const ReaderLock lock(db_mutex_);
  HF_RETURN_IF_ERROR(unreadable_);
  if (db_ == nullptr) return std::nullopt;
  std::string value;
  const rocksdb::Status status = db_->Get({}, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  HF_RETURN_IF_ERROR(Check(status));
  return value;
}

absl::Status RocksDatabase::Scan(char table, const Visitor& visit) const {
  const ReaderLock lock(db_mutex_);
  if (db_ == nullptr) return unreadable_;
  const char next_table = static_cast<char>(table + 1);
  const rocksdb::Slice end(&next_table, 1);
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &end;
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> row(db_->NewIterator(options));
  for (row->Seek({&table, 1}); row->Valid(); row->Next()) {
    HF_RETURN_IF_ERROR(visit(row->key().ToStringView(), row->value().ToStringView()));
  }
  return Check(row->status());
}

// After a fault RocksDB refuses all writes. Reopening is the only way to recover that works for every kind of fault.
absl::Status RocksDatabase::PrepareToWrite() {
  if (writable_) return absl::OkStatus();
  const WriterLock lock(db_mutex_);
  // The check comes before closing, so that readers can still use the open database if the logs are damaged.
  if (needs_check_) {
    if (db_ != nullptr) db_->DisableFileDeletions().PermitUncheckedError();
    HF_ASSIGN_OR_RETURN(log_check_, CheckLogs(folder_));
  }
  db_.reset();
  absl::Status opened = OpenToWrite();
  writable_ = opened.ok();
  unreadable_ = writable_ ? opened : OpenToRead();
  needs_check_ = true;
  return opened;
}

absl::Status RocksDatabase::OpenToWrite() {
  if (log_check_.lost_synced_writes) MarkSynced(folder_, log_check_.last_sequence);
  rocksdb::Options options = DatabaseOptions(folder_);
  rocksdb::DB* database = nullptr;
  absl::Status opened = Check(rocksdb::DB::Open(options, folder_, &database));
  if (IsOutOfSpace(opened)) {
    // Opening normally flushes the log. Without that it needs only a few pages, which the unused OPTIONS files free.
    for (const fs::path& path : ListFiles(folder_, "")) {
      if (path.filename().native().starts_with("OPTIONS-")) unlink(path.c_str());
    }
    HF_RETURN_IF_ERROR(SyncLogs(folder_));
    options.avoid_flush_during_recovery = true;
    opened = Check(rocksdb::DB::Open(options, folder_, &database));
  }
  db_.reset(database);
  if (opened.ok() && marks_syncs_) MarkSynced(folder_, db_->GetLatestSequenceNumber());
  return opened;
}

absl::Status RocksDatabase::Write(const std::vector<Change>& changes) {
  rocksdb::WriteBatch batch;
  for (const auto& [key, value] : changes) {
    HF_RETURN_IF_ERROR(Check(value ? batch.Put(key, value->view()) : batch.Delete(key)));
  }
  has_unsynced_writes_ = true;
  return RunWrite([&](rocksdb::DB& db) { return db.Write({}, &batch); });
}

absl::Status RocksDatabase::Sync() {
  HF_RETURN_IF_ERROR(RunWrite(&rocksdb::DB::SyncWAL));
  has_unsynced_writes_ = false;
  const ReaderLock lock(db_mutex_);
  if (marks_syncs_) MarkSynced(folder_, db_->GetLatestSequenceNumber());
  return absl::OkStatus();
}

absl::Status RocksDatabase::Flush() {
  return RunWrite([](rocksdb::DB& db) { return db.Flush({}); });
}

absl::Status RocksDatabase::CompactAll(bool rewrite_values) {
  using Policy = rocksdb::BlobGarbageCollectionPolicy;
  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.blob_garbage_collection_policy = rewrite_values ? Policy::kForce : Policy::kDisable;
  options.blob_garbage_collection_age_cutoff = 1;
  return RunWrite([&](rocksdb::DB& db) { return db.CompactRange(options, nullptr, nullptr); });
}

absl::Status RocksDatabase::Compact() {
  const auto has_room_to_rewrite = [&] { return SpaceAt(folder_).available > 2 * BytesOnDisk(folder_); };
  if (has_room_to_rewrite()) return CompactAll(/*rewrite_values=*/true);
  // This deletes the blob files that hold no live value, which may make enough room.
  HF_RETURN_IF_ERROR(CompactAll(/*rewrite_values=*/false));
  if (has_room_to_rewrite()) return CompactAll(/*rewrite_values=*/true);
  HF_RETURN_IF_ERROR(Discard({}));
  return PrepareToWrite();
}

absl::Status RocksDatabase::Verify() {
  const ReaderLock lock(db_mutex_);
  if (!unreadable_.ok() || db_ == nullptr) return unreadable_;
  // A compaction in the background must not delete a file under the check.
  if (writable_) HF_RETURN_IF_ERROR(Check(db_->PauseBackgroundWork()));
  absl::Status status = needs_check_ ? CheckLogs(folder_).status() : absl::OkStatus();
  if (status.ok()) status = CheckFilesExist();
  if (status.ok()) status = Check(db_->VerifyChecksum());
  if (writable_) status.Update(Check(db_->ContinueBackgroundWork()));
  return status;
}

absl::Status RocksDatabase::WhileClosed(const std::function<absl::Status()>& change) {
  const WriterLock lock(db_mutex_);
  db_.reset();
  writable_ = false;
  needs_check_ = true;
  absl::Status changed = change();
  {
    const MutexLock damage_lock(damage_mutex_);
    damage_ = absl::OkStatus();
  }
  unreadable_ = OpenToRead();
  changed.Update(unreadable_);
  return changed;
}

absl::Status RocksDatabase::Discard(const std::set<std::string, std::less<>>& keys) {
  // A damaged table might hide values that are still needed.
  if (const ReaderLock lock(db_mutex_); db_ != nullptr) HF_RETURN_IF_ERROR(Check(db_->VerifyChecksum()));
  return WhileClosed([&] { return PunchHoles(folder_, keys); });
}

absl::Status RocksDatabase::RunWrite(const std::function<rocksdb::Status(rocksdb::DB&)>& call) {
  if (!writable_) return absl::FailedPreconditionError("the store failed: an earlier write did not succeed");
  const ReaderLock lock(db_mutex_);
  absl::Status status = Check(call(*db_));
  writable_ = status.ok();
  return status;
}

}  // namespace hlofarm::storage
