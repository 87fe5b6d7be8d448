#pragma once

#include <filesystem>
#include <set>

#include "base/mutex.h"
#include "storage/database/database.h"

namespace rocksdb {
class DB;
class Status;
}  // namespace rocksdb

namespace hlofarm::storage {

// What a check of the logs has found.
struct LogCheck {
  bool has_torn_tail = false;
  bool lost_synced_writes = false;  // The torn tail includes the last sync, which the disk had confirmed.
  uint64_t last_sequence = 0;
};

// Returns whether the database in a folder records how far its log is synced.
bool HasSyncMark(const std::filesystem::path& folder);

// A RocksDB database in a folder. It checks the logs whenever it opens, and writes nothing if they are damaged.
// The const members are thread-safe. The others must be called from one thread at a time.
class RocksDatabase final : public Database {
 public:
  // A `durable` database records how far its log is synced. Any other keeps that record up to date if it exists.
  RocksDatabase(std::filesystem::path folder, bool durable);
  ~RocksDatabase() override;

  // Opens the database for reading. Call it first. If it fails, every read fails too.
  absl::Status Open();
  const LogCheck& log_check() const { return log_check_; }

  absl::StatusOr<std::optional<std::string>> Get(std::string_view key) const override;
  absl::Status Scan(char table, const Visitor& visit) const override;
  absl::Status PrepareToWrite() override;
  absl::Status Write(const std::vector<Change>& changes) override;
  absl::Status Sync() override;
  absl::Status Compact() override;

  // Returns the first damage that any call has found since the files were last replaced.
  absl::Status damage() const {
    const MutexLock lock(damage_mutex_);
    return damage_;
  }
  // Checks the logs, the manifest and every block of the tables, but not the values in blob files.
  absl::Status Verify();
  // Writes the memtable to a table, after which the write-ahead log is not needed.
  absl::Status Flush();
  // Closes the database, lets `change` work on its files while readers wait, and reopens it for reading.
  absl::Status WhileClosed(const std::function<absl::Status()>& change);
  // Frees the space of large values before they are deleted, and reopens for reading. Until then they read as damaged.
  absl::Status Discard(const std::set<std::string, std::less<>>& keys);

 private:
  absl::Status Check(const rocksdb::Status& status) const;
  absl::Status OpenToRead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(db_mutex_);
  absl::Status OpenToWrite() ABSL_EXCLUSIVE_LOCKS_REQUIRED(db_mutex_);
  absl::Status CheckFilesExist() const ABSL_SHARED_LOCKS_REQUIRED(db_mutex_);
  absl::Status CompactAll(bool rewrite_values);
  absl::Status RunWrite(const std::function<rocksdb::Status(rocksdb::DB&)>& call);

  const std::filesystem::path folder_;
  const bool marks_syncs_;
  LogCheck log_check_;
  bool writable_ = false;
  bool has_unsynced_writes_ = false;
  bool needs_check_ = true;  // The files may have changed since the logs were checked.
  mutable Mutex damage_mutex_;
  mutable absl::Status damage_ ABSL_GUARDED_BY(damage_mutex_);
  mutable SharedMutex db_mutex_;  // RocksDB is thread-safe, so only opening and closing take this exclusively.
  std::unique_ptr<rocksdb::DB> db_ ABSL_GUARDED_BY(db_mutex_);  // It is null while the store is empty or unreadable.
  absl::Status unreadable_ ABSL_GUARDED_BY(db_mutex_);
};

}  // namespace hlofarm::storage
