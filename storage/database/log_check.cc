#include "storage/database/log_check.h"

#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "storage/database/rocks_files.h"
#include "storage/database/tables.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kSyncMark[] = "SYNCED";
// RocksDB writes this manifest before it makes its first log, and every later one after a log.
constexpr char kFirstManifest[] = "MANIFEST-000001";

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

}  // namespace

absl::StatusOr<LogCheck> CheckLogs(const fs::path& folder) {
  const std::vector<fs::path> logs = ListFiles(folder, ".log");
  const std::optional<SyncMark> synced = ReadSyncMark(folder);
  LogCheck check;
  std::error_code error;
  if (!fs::exists(folder / "CURRENT", error) && logs.empty() && !synced && ListFiles(folder, ".sst").empty()) {
    return check;
  }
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

void MarkSynced(const fs::path& folder, uint64_t sequence) {
  const SyncMark old = ReadSyncMark(folder).value_or(SyncMark{});
  if (old.last == sequence && sequence > 0) return;
  const uint64_t previous = std::min(old.last, sequence);
  const Descriptor file(open((folder / kSyncMark).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  file.WriteAll(Words({sequence, previous, Checksum(Words({sequence, previous}).view())}).view());
}

bool HasSyncMark(const fs::path& folder) {
  std::error_code error;
  return fs::exists(folder / kSyncMark, error);
}

}  // namespace hlofarm::storage
