#include "storage/database/recovery.h"

#include <fcntl.h>

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBytesPerWrite = 1 << 20;

}  // namespace

absl::StatusOr<RecoveredRows> RecoveredRows::Read(const fs::path& folder) {
  RecoveredRows recovered{.folder = folder};
  // Of two copies of one version the older stays, since the newer may be from a compaction that never finished.
  const RowVisitor keep_newest = [&](std::string_view key, Row row) {
    const auto [known, is_new] = recovered.rows.try_emplace(std::string(key));
    if (is_new || row.sequence > known->second.sequence) known->second = std::move(row);
  };
  for (const fs::path& path : ListFiles(folder, ".log")) {
    HF_ASSIGN_OR_RETURN(const std::string log, ReadStoreFile(path));
    const LogScan scan = ScanLog(log, [&](std::string_view record) { VisitLogRecord(record, keep_newest); });
    recovered.unread.insert(recovered.unread.end(), scan.unread.begin(), scan.unread.end());
  }
  for (const fs::path& path : ListFiles(folder, ".sst")) {
    HF_ASSIGN_OR_RETURN(const std::string table, ReadStoreFile(path));
    std::ranges::move(ScanTable(table, keep_newest), std::back_inserter(recovered.unread));
  }
  return recovered;
}

absl::Status RecoveredRows::CopyTo(Database& database) {
  HF_RETURN_IF_ERROR(database.PrepareToWrite());
  std::vector<Database::Change> changes;
  size_t bytes = 0;
  for (auto entry = rows.begin(); entry != rows.end();) {
    const auto& [key, row] = *entry;
    std::optional<std::string> value = row.value;
    if (row.location) {
      HF_ASSIGN_OR_RETURN(value, ReadValue(folder, key, *row.location));
    }
    if (!value) {
      unread.push_back(key);
      entry = rows.erase(entry);
      continue;
    }
    bytes += key.size() + value->size();
    if (!row.is_deleted) changes.push_back({key, protocol::Bytes(*std::move(value))});
    if (bytes >= kBytesPerWrite) {
      HF_RETURN_IF_ERROR(database.Write(std::exchange(changes, {})));
      bytes = 0;
    }
    ++entry;
  }
  HF_RETURN_IF_ERROR(database.Write(changes));
  return database.Sync();
}

absl::Status PunchHoles(const fs::path& folder, const std::set<std::string, std::less<>>& keys) {
  std::map<fs::path, std::map<uint64_t, uint64_t>> live;  // It holds the byte range of each live record, by file.
  for (const fs::path& path : ListFiles(folder, ".sst")) {
    HF_ASSIGN_OR_RETURN(const std::string table, ReadStoreFile(path));
    ScanTable(table, [&](std::string_view key, const Row& row) {
      if (!row.location || keys.contains(key)) return;
      const auto [file, offset, size] = *row.location;
      live[BlobFilePath(folder, file)][offset - key.size() - kBlobRecordHeaderBytes] = offset + size;
    });
  }
  for (const fs::path& path : ListFiles(folder, ".blob")) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    const off_t size = lseek(file.number(), 0, SEEK_END);
    if (size < static_cast<off_t>(kBlobFileHeaderBytes + kBlobFileFooterBytes)) continue;
    std::map<uint64_t, uint64_t>& records = live[path];
    records.emplace(size - kBlobFileFooterBytes, size);
    uint64_t from = kBlobFileHeaderBytes;
    for (const auto& [start, end] : records) {
      if (start > from) fallocate(file.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, from, start - from);
      from = end;
    }
  }
  return absl::OkStatus();
}

}  // namespace hlofarm::storage
