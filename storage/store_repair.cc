// The members of Store that recover from damage beyond one blob or result.
#include "absl/strings/str_join.h"
#include "protocol/messages.h"
#include "storage/batch_journal.h"
#include "storage/database/rocks_database.h"
#include "storage/database/rocks_files.h"
#include "storage/database/tables.h"
#include "storage/files/store_folder.h"
#include "storage/maintenance.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kNewDatabase[] = "db.new";

// Returns the ids of the batches that a row or damaged bytes mention, except for those that were removed.
std::set<std::string> BatchesMentioned(const RecoveredRows& recovered) {
  std::set<std::string> ids;
  const auto add = [&](std::string_view text) {
    const std::string_view id = text.substr(1, protocol::kBatchIdLength);
    if (id.size() < protocol::kBatchIdLength || id.find_first_not_of("0123456789abcdef") != std::string_view::npos)
      return;
    const auto record = recovered.rows.find(Key(kJournal, id));
    if (record == recovered.rows.end() || !record->second.is_deleted) ids.emplace(id);
  };
  for (const auto& [key, row] : recovered.rows) {
    if (key.front() == kJournal && !row.is_deleted) add(key);
  }
  for (const std::string_view bytes : recovered.unread) {
    for (size_t at = bytes.find(kJournal); at != std::string_view::npos; at = bytes.find(kJournal, at + 1)) {
      add(bytes.substr(at));
    }
  }
  return ids;
}

// Builds a database from the recovered rows and puts it in place. Returns where the damaged one has been moved.
absl::StatusOr<fs::path> ReplaceDatabase(const fs::path& store, RecoveredRows& recovered, bool durable) {
  std::error_code error;
  fs::remove_all(store / kNewDatabase, error);
  // The new database is closed again before its folder is removed or renamed.
  absl::Status copied = recovered.CopyTo(*std::make_unique<RocksDatabase>(store / kNewDatabase, durable));
  if (!copied.ok()) {
    fs::remove_all(store / kNewDatabase, error);
    return copied;
  }
  fs::path damaged = store / "db.damaged";
  for (int number = 2; fs::exists(damaged, error); ++number) damaged = store / Cat("db.damaged-", number);
  fs::create_directory(store / "db", error);
  if (rename((store / "db").c_str(), damaged.c_str()) != 0 ||
      rename((store / kNewDatabase).c_str(), (store / "db").c_str()) != 0 || !SyncFolder(store)) {
    return Cannot("put the repaired database in place");
  }
  return damaged;
}

absl::StatusOr<bool> HasModels(const Store& store, const protocol::BatchRecord& record) {
  for (const protocol::BatchModel& model : record.spec.models) {
    HF_ASSIGN_OR_RETURN(const bool present, store.HasBlob(model.blob.digest));
    if (!present && model.error.empty()) return false;
  }
  return true;
}

}  // namespace

absl::Status Store::OpenDatabase() {
  // A repair that was interrupted between its two renames has left only the new database.
  std::error_code error;
  if (!fs::exists(folder_ / "db", error)) fs::rename(folder_ / kNewDatabase, folder_ / "db", error);
  if (options_.durable && fs::create_directory(folder_ / "db", error)) SyncFolder(folder_);
  HF_RETURN_IF_ERROR(rocks_->Open());
  if (options_.durable) HF_RETURN_IF_ERROR(rocks_->Verify());
  if (rocks_->log_check().lost_synced_writes) {
    Notify("the store's log has lost the end of what was synced; the jobs whose results were there run again");
  }
  return absl::OkStatus();
}

absl::StatusOr<Store::MissingBatches> Store::FindMissingBatches() const {
  MissingBatches missing;
  for (const std::string& id : copies_.Ids()) {
    HF_ASSIGN_OR_RETURN(const auto stored, FindInJournal(id));
    if (stored) continue;
    auto record = protocol::Parse<protocol::BatchRecord>(copies_.Read(id).value_or(""));
    missing[id] = record.ok() && record->spec.id == id ? std::optional(*std::move(record)) : std::nullopt;
  }
  return missing;
}

absl::Status Store::RestoreBatch(const protocol::BatchRecord& record) {
  WriteBatch write;
  JournalBatch(write, record);
  JournalOutcomes(write, record.spec.id, InitialOutcomes(record));
  for (Database::Change& change : write.journal) change.key = Key(kJournal, change.key);
  HF_RETURN_IF_ERROR(Reopen());
  return Commit(std::move(write.journal), 0);
}

// A batch that lacks only its record is restored from the copy. Any greater loss is an error for the operator to see.
absl::Status Store::CheckBatches() {
  HF_ASSIGN_OR_RETURN(const MissingBatches missing, FindMissingBatches());
  std::vector<std::string> lost;
  for (const auto& [id, record] : missing) {
    HF_ASSIGN_OR_RETURN(const bool is_whole, record ? HasModels(*this, *record) : false);
    if (!is_whole) lost.push_back(id);
  }
  if (!lost.empty()) return Damaged("acknowledged batches are missing: ", absl::StrJoin(lost, ", "));
  for (const auto& [id, record] : missing) {
    if (record) HF_RETURN_IF_ERROR(RestoreBatch(*record));
    Notify(Cat("the store had lost the record of batch ", id, ", which is restored from its copy"));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Store::RefreshCopies() {
  copies_.RemoveStaged();
  const std::vector<std::string> ids = copies_.Ids();
  const std::set<std::string> had_copy(ids.begin(), ids.end());
  int64_t renewed = 0;
  HF_RETURN_IF_ERROR(ScanJournal([&](std::string_view key, std::string_view record) {
    const std::string id(key);
    if (id.size() != protocol::kBatchIdLength || copies_.Read(id) == record) return absl::OkStatus();
    renewed += had_copy.contains(id) ? 1 : 0;
    HF_RETURN_IF_ERROR(copies_.Stage(id, record));
    return copies_.Publish(id);
  }));
  return renewed;
}

absl::StatusOr<int64_t> Store::VerifyDatabase() {
  if (rocks_ == nullptr) return 0;
  absl::Status verified = rocks_->Verify();
  // A running farm still has the content of its log in memory.
  if (absl::IsDataLoss(verified) && writable_ && RecordFault(rocks_->Flush()).ok() && rocks_->Verify().ok()) {
    return absl::DataLossError(Cat(verified.message(), "; the log was written anew from memory, and nothing is lost"));
  }
  HF_RETURN_IF_ERROR(WithRemedy(verified));
  if (!copies_.exist()) return 0;
  const absl::StatusOr<int64_t> renewed = RefreshCopies();
  return renewed.ok() ? renewed : WithRemedy(renewed.status());
}

// The rows of one blob or result lie in different blocks, so recovery may have found only some of them.
absl::Status Store::Reindex(const RecoveredRows& recovered) {
  const auto has = [&](char table, const Digest& digest) {
    const auto row = recovered.rows.find(Key(table, digest));
    return row != recovered.rows.end() && !row->second.is_deleted;
  };
  Changes changes;
  std::set<Digest> unindexed;
  for (const Digest& digest : files_.List()) {
    if (!has(kBlobIndex, digest)) unindexed.insert(digest);
  }
  std::set<std::string> origins;
  for (const auto& [key, row] : recovered.rows) {
    if (row.is_deleted) continue;
    const char table = key.front();
    const Digest digest = DigestIn(key);
    bool is_kept = true;
    if (table == kBlobData && !has(kBlobIndex, digest)) unindexed.insert(digest);
    if (table == kBlobIndex)
      is_kept = row.location || Word(row.value, 0) > protocol::kChunkBytes || has(kBlobData, digest);
    if (table == kBlobIndex && !has(kLastUse, digest)) changes.push_back({Key(kLastUse, digest), Words({0})});
    // Without its origin, a result would escape a purge.
    if (table == kResults) is_kept = has(kResultInfo, digest);
    if (table == kResultInfo) is_kept = has(kResults, digest);
    if (table == kResultInfo || table == kLastUse) clock_ = std::max<Timestamp>(clock_, Word(row.value, 0));
    if (table == kResultInfo && row.value.size() > sizeof(Timestamp))
      origins.insert(row.value.substr(sizeof(Timestamp)));
    if (!is_kept) changes.push_back({key});
  }
  for (const std::string& origin : origins) {
    if (!recovered.rows.contains(Key(kOrigins, origin))) changes.push_back({Key(kOrigins, origin), Words({0})});
  }
  for (const Digest& digest : unindexed) {
    HF_ASSIGN_OR_RETURN(const auto data, database_->Get(Key(kBlobData, digest)));
    std::vector<uint64_t> index = {0};
    const auto add_chunk = [&](const protocol::Bytes& chunk) { AddToIndex(index, chunk); };
    if (data) add_chunk(protocol::Bytes(*data));
    if (data || files_.Check(digest, add_chunk)) AddBlob(digest, index, changes);
  }
  HF_RETURN_IF_ERROR(Reopen());
  HF_RETURN_IF_ERROR(Commit(std::move(changes), 0));
  return Recount();
}

absl::Status Store::RebuildCache(const absl::Status& damage) {
  std::optional<RecoveredRows> recovered;
  bool has_batches = !copies_.Ids().empty();
  absl::Status replaced;
  writable_ = false;
  if (!has_batches) {
    replaced = rocks_->WhileClosed([&]() -> absl::Status {
      HF_ASSIGN_OR_RETURN(recovered, RecoveredRows::Read(folder_ / "db"));
      has_batches = !BatchesMentioned(*recovered).empty();
      if (has_batches) return absl::OkStatus();
      HF_ASSIGN_OR_RETURN(const fs::path damaged, ReplaceDatabase(folder_, *recovered, /*durable=*/false));
      std::error_code error;
      fs::remove_all(damaged, error);
      return absl::OkStatus();
    });
  }
  if (has_batches) {
    may_rebuild_ = false;
    return WithRemedy(absl::DataLossError(Cat(damage.message(), "; it holds a farm's batches, so it is left alone")));
  }
  Notify(Cat(damage.message(), "; it is a cache, so what it has lost is built again"));
  if (IsOutOfSpace(replaced)) return Clear();
  HF_RETURN_IF_ERROR(replaced);
  return recovered ? Reindex(*recovered) : absl::OkStatus();
}

absl::Status Store::RebuildDatabase(RepairReport& report) {
  RecoveredRows recovered;
  writable_ = false;
  UseReserve();
  HF_RETURN_IF_ERROR(rocks_->WhileClosed([&]() -> absl::Status {
    HF_ASSIGN_OR_RETURN(recovered, RecoveredRows::Read(folder_ / "db"));
    HF_ASSIGN_OR_RETURN(report.damaged_database, ReplaceDatabase(folder_, recovered, HasSyncMark(folder_ / "db")));
    return absl::OkStatus();
  }));
  HF_RETURN_IF_ERROR(Reindex(recovered));
  report.may_have_lost_more = !copies_.exist();
  if (copies_.exist()) return absl::OkStatus();
  for (const std::string& id : BatchesMentioned(recovered)) {
    if (!recovered.rows.contains(Key(kJournal, id))) report.lost.push_back(id);
  }
  return absl::OkStatus();
}

absl::Status Store::RepairBatches(RepairReport& report) {
  HF_ASSIGN_OR_RETURN(const MissingBatches missing, FindMissingBatches());
  for (const auto& [id, record] : missing) {
    HF_RETURN_IF_ERROR(record ? RestoreBatch(*record) : copies_.Remove(id));
    (record ? report.restored : report.lost).push_back(id);
  }
  HF_ASSIGN_OR_RETURN(report.store, RunMaintenance(*this, {.task = protocol::MaintainStore::Task::kVerify}, {}));
  std::vector<protocol::BatchRecord> records;
  HF_RETURN_IF_ERROR(ForEachBatch(
      *this, [&](protocol::BatchRecord record, const EntryOutcomes&) { records.push_back(std::move(record)); }));
  for (const protocol::BatchRecord& record : records) {
    HF_ASSIGN_OR_RETURN(const bool is_whole, HasModels(*this, record));
    if (!is_whole) report.without_models.push_back(record.spec.id);
  }
  return writable_ ? database_->Sync() : absl::OkStatus();
}

absl::StatusOr<RepairReport> Store::Repair(const fs::path& folder, const StoreOptions& options) {
  HF_ASSIGN_OR_RETURN(const std::unique_ptr<Store> store, Lock(folder, options));
  absl::Status found = store->OpenDatabase();
  if (found.ok()) found = store->rocks_->Verify();
  if (found.ok()) found = ForEachBatch(*store, [](const protocol::BatchRecord&, const EntryOutcomes&) {});
  if (found.ok() && !store->FindMissingBatches().value_or(MissingBatches{}).empty()) {
    found = Damaged("acknowledged batches are missing");
  }
  if (!found.ok() && !absl::IsDataLoss(found)) return found;
  RepairReport report{.damage = std::string(found.message())};
  if (!found.ok()) HF_RETURN_IF_ERROR(store->RebuildDatabase(report));
  HF_RETURN_IF_ERROR(store->RepairBatches(report));
  return report;
}

absl::Status WithRemedy(const absl::Status& status) {
  constexpr char kRemedy[] = "; with no coordinator on it, run `hlofarm store repair --store DIR`";
  if (!absl::IsDataLoss(status) || FromAbsl(status.message()).ends_with(kRemedy)) return status;
  return absl::DataLossError(Cat(status.message(), kRemedy));
}

}  // namespace hlofarm::storage
