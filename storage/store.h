#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "base/mutex.h"
#include "protocol/messages.h"
#include "storage/database/database.h"
#include "storage/files/batch_copies.h"
#include "storage/files/blob_files.h"
#include "storage/files/store_folder.h"

namespace hlofarm::storage {

class RocksDatabase;
struct RecoveredRows;

inline constexpr int64_t kDefaultStoreLimitBytes = int64_t{32} << 30;

struct StoreOptions {
  // Makes synced writes survive a crash of the host, as a running farm needs. They always survive one of the process.
  bool durable = false;
  // If another command owns the store, Open calls this once and waits. If it is unset, Open fails instead.
  std::function<void()> on_wait;
  // Lets a damaged store without batches rebuild itself from what can still be read, as the embedded farm needs.
  bool is_cache = false;
  // Reports what the store has lost or evicted by itself. It may be unset, and is called on the thread that writes.
  std::function<void(const std::string&)> on_notice;
};

// Describes what Store::Repair found and did.
struct RepairReport {
  std::string damage;                       // It is empty if the database was intact.
  std::filesystem::path damaged_database;   // A database that was replaced is kept here.
  std::vector<std::string> restored;        // The records of these batches came from their copies.
  std::vector<std::string> without_models;  // These batches are kept, but have lost a model.
  std::vector<std::string> lost;            // These batches are gone.
  bool may_have_lost_more = false;          // The store had no copies of its batches to check against.
  protocol::StoreReport store;
};

// Appends the command that repairs a store to an error about damage.
absl::Status WithRemedy(const absl::Status& status);

// A set of changes that Store::Write applies atomically.
struct WriteBatch {
  std::vector<std::pair<Digest, protocol::Chunks>> blobs;  // The store trusts these digests.
  std::vector<std::pair<Digest, std::string>> results;
  std::string origin;  // It names the worker that made the results.
  std::vector<Database::Change> journal;
};

// Holds blobs by digest, results by key, and a journal of batches, in a folder that one process owns at a time.
// docs/operators/store.md has the format. The const members are thread-safe; call the others from one thread at a time.
class Store {
 public:
  // A time on the store's logical clock, which every write advances.
  using Timestamp = uint64_t;
  struct BlobInfo {
    protocol::BlobRef blob;
    Timestamp last_use = 0;
  };
  struct ResultInfo {
    Digest key;
    Timestamp written = 0;
    std::string origin;
  };

  // Fails with DataLoss, and changes nothing, if the database is damaged or lacks an acknowledged batch.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::filesystem::path& folder, const StoreOptions& options);
  // Rebuilds a damaged store from everything that can still be read.
  static absl::StatusOr<RepairReport> Repair(const std::filesystem::path& folder, const StoreOptions& options);
  // Makes a store without a folder, for simulations. It can hold only blobs of one chunk.
  explicit Store(std::unique_ptr<Database> database) : Store(std::move(database), "/dev/null", {}, {.durable = true}) {}
  ~Store();

  absl::StatusOr<std::optional<std::string>> FindResult(const Digest& key) const;
  // Finding a blob counts as a use of it, which delays its eviction.
  absl::StatusOr<bool> HasBlob(const Digest& digest) const;
  // Reads a chunk, and fails with DataLoss if the blob is missing or damaged.
  absl::StatusOr<protocol::Bytes> PeekChunk(const Digest& digest, int64_t index) const;
  // Reads like PeekChunk, but also drops a damaged blob so that it can be written again.
  absl::StatusOr<protocol::Bytes> ReadChunk(const Digest& digest, int64_t index);
  absl::StatusOr<std::optional<std::string>> FindInJournal(std::string_view key) const;
  absl::Status ScanJournal(const Database::Visitor& visit) const;

  // Open prepares only for reading, which is much faster. Write calls this if the caller has not.
  absl::Status PrepareToWrite();
  // Applies the batch atomically. Blobs that the store already has are skipped.
  absl::Status Write(const WriteBatch& batch);
  // Adds a chunk to a resumable upload. The blob appears with its last chunk, if it matches its digest.
  absl::Status Receive(const protocol::ChunkRef& ref, const protocol::Bytes& chunk);
  uint32_t NextChunk(const protocol::BlobRef& blob) const { return files_.NextChunk(blob); }
  bool needs_sync() const { return needs_sync_; }
  absl::Status Sync();

  const std::filesystem::path& folder() const { return folder_; }
  // Returns the total size of the blobs. It is zero until the store is prepared to write.
  int64_t bytes() const { return bytes_; }
  // Returns whether the volume of a durable store is so full that its owner should evict.
  bool is_short_of_space() const { return is_short_of_space_; }
  // Updates is_short_of_space, allowing for a write of `needed` bytes.
  void CheckSpace(int64_t needed = 0);
  // Advances the clock. Every later use or write gets the returned timestamp or a later one.
  Timestamp NewTimestamp() { return ++clock_; }
  absl::StatusOr<std::vector<BlobInfo>> ListBlobs() const;
  absl::StatusOr<std::vector<ResultInfo>> ListResults() const;
  // Returns when each origin first wrote a result.
  absl::StatusOr<std::map<std::string, Timestamp>> ListOrigins() const;
  absl::Status Drop(const std::vector<protocol::BlobRef>& blobs, const std::vector<Digest>& results);
  // Reclaims the space of what was dropped or was left behind by a crash.
  absl::Status Compact();
  // Drops everything, which works even on a full volume. The store must have no batches.
  absl::Status Clear();
  // Checks the logs, the manifest and the tables. Rewrites the damaged copies of batches, and returns their number.
  absl::StatusOr<int64_t> VerifyDatabase();

 private:
  // Maps the id of each batch that the database lacks to its record, if its copy is intact.
  using MissingBatches = std::map<std::string, std::optional<protocol::BatchRecord>>;
  using Changes = std::vector<Database::Change>;

  Store(std::unique_ptr<Database> database, std::filesystem::path folder, StoreLock lock, StoreOptions options);
  static absl::StatusOr<std::unique_ptr<Store>> Lock(const std::filesystem::path& folder, const StoreOptions& options);
  absl::Status ReadTotals();
  // Opens the database for writing like PrepareToWrite, but never evicts.
  absl::Status Reopen();
  absl::Status WriteOnce(const WriteBatch& batch);
  void AddBlob(const Digest& digest, const std::vector<uint64_t>& index, Changes& changes) const;
  absl::Status Commit(Changes changes, int64_t added_bytes);
  absl::Status CommitWithCopies(const WriteBatch& batch, Changes changes, int64_t added_bytes);
  // Recomputes the total size of the blobs, and removes the files that the index does not name.
  absl::Status Recount();
  absl::Status RecordFault(absl::Status status);
  void Notify(const std::string& message) const {
    if (options_.on_notice) options_.on_notice(message);
  }

  // These deal with a volume that fills up before the store's limit is reached.
  int64_t MissingBytes(int64_t needed, int64_t headroom_factor = 1) const;
  void UseReserve();
  absl::Status MakeRoom(int64_t needed);
  absl::Status FreeBeforeDeleting(const std::vector<protocol::BlobRef>& blobs);

  // store_repair.cc defines these, which deal with a damaged database.
  absl::Status OpenDatabase();
  absl::StatusOr<MissingBatches> FindMissingBatches() const;
  absl::Status RestoreBatch(const protocol::BatchRecord& record);
  absl::Status CheckBatches();
  absl::StatusOr<int64_t> RefreshCopies();
  absl::Status Reindex(const RecoveredRows& recovered);
  absl::Status RebuildCache(const absl::Status& damage);
  absl::Status RebuildDatabase(RepairReport& report);
  absl::Status RepairBatches(RepairReport& report);

  const std::filesystem::path folder_;
  StoreLock lock_;
  const StoreOptions options_;
  std::unique_ptr<Database> database_;
  RocksDatabase* rocks_ = nullptr;  // It points to `database_`, or is null if the store has no folder.
  BatchCopies copies_;
  BlobFiles files_;
  bool writable_ = false;
  bool was_writable_ = false;  // PrepareToWrite has succeeded before.
  bool may_rebuild_ = options_.is_cache;
  bool has_reserve_ = false;
  bool ran_out_of_space_ = false;  // A write failed for lack of space, whatever the volume reports as free.
  std::atomic<bool> is_short_of_space_ = false;
  bool needs_sync_ = false;
  absl::Status fault_since_sync_;  // The fault may have lost earlier writes, even if later ones succeed.
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<Timestamp> clock_ = 0;
  mutable Mutex uses_mutex_;
  mutable std::map<Digest, Timestamp> unwritten_uses_ ABSL_GUARDED_BY(uses_mutex_);  // The next write saves them.
};

}  // namespace hlofarm::storage
