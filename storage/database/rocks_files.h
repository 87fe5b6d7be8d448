// Works directly on RocksDB's logs, tables and blob files, for the cases that it cannot handle: damage and a full
// volume. Its own readers mistake some damage for the end of a log, stop at other damage, and cannot read blob files
// without the manifest. These readers rely on the settings that RocksDatabase uses.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/descriptor.h"
#include "storage/database/database.h"

namespace hlofarm::storage {

// Returns the files with this extension, the oldest first.
std::vector<std::filesystem::path> ListFiles(const std::filesystem::path& folder, std::string_view extension);
// Fails with DataLoss if the file is missing, and with FailedPrecondition for any other cause.
absl::StatusOr<std::string> ReadStoreFile(const std::filesystem::path& path);

struct LogScan {
  enum class End : uint8_t {
    kWhole,
    kCut,     // The last record stops short, or is all zeros, as after a crash.
    kGarbled  // The last bytes are neither a record nor the start of one.
  };
  End end = End::kWhole;
  std::optional<size_t> damage_at;       // The offset of the first bad byte that a valid record follows.
  std::vector<std::string_view> unread;  // The bytes that were skipped, apart from a truncated end.
};

// Visits every valid record of a write-ahead log or a manifest, also after damage.
LogScan ScanLog(std::string_view log, const std::function<void(std::string_view)>& visit);

// RocksDB numbers every change. A record of a write-ahead log holds `count` of them, starting with `first`.
struct Sequences {
  uint64_t first = 0;
  uint32_t count = 0;
};
Sequences SequencesOf(std::string_view log_record);
// Returns the last sequence number in a record of a manifest, or 0 if it has none.
uint64_t LastSequenceOf(std::string_view manifest_record);

// The position of a value in a blob file.
struct ValueLocation {
  uint64_t file = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// One version of a key.
struct Row {
  uint64_t sequence = 0;
  bool is_deleted = false;
  std::string value;
  std::optional<ValueLocation> location;  // It is set if the value is in a blob file.
};

std::filesystem::path BlobFilePath(const std::filesystem::path& folder, uint64_t number);

// The newest readable version of every key in a database's tables and logs. The manifest is not used.
struct RecoveredRows {
  std::filesystem::path folder;
  std::map<std::string, Row, std::less<>> rows;  // They include deleted keys.
  std::vector<std::string> unread;               // The damaged bytes and keys, which may still show what was lost.

  static absl::StatusOr<RecoveredRows> Read(const std::filesystem::path& folder);
  // Writes the rows to another database, and leaves out the values that are damaged in blob files.
  absl::Status CopyTo(Database& database);
};

// Frees the parts of blob files that hold the values of these keys, or values that no table refers to. Unlike a
// compaction it writes nothing, so it works on a full volume. It frees nothing where files cannot have holes.
absl::Status PunchHoles(const std::filesystem::path& folder, const std::set<std::string, std::less<>>& keys);

}  // namespace hlofarm::storage
