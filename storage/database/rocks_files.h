// Readers of RocksDB's logs, tables and blob files, for the settings that RocksDatabase uses. RocksDB's own readers
// mistake some damage for the end of a log, stop at other damage, and cannot read blob files without the manifest.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "base/descriptor.h"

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
using RowVisitor = std::function<void(std::string_view key, Row row)>;

void VisitLogRecord(std::string_view log_record, const RowVisitor& visit);
// Visits the rows of every valid block. It needs no index or footer. Returns the keys that damaged blocks seem to hold.
std::vector<std::string> ScanTable(std::string_view table, const RowVisitor& visit);

// A blob file is a header, then a record for each value, then a footer. A record is a header, the key and the value.
inline constexpr uint64_t kBlobFileHeaderBytes = 30;
inline constexpr uint64_t kBlobFileFooterBytes = 32;
inline constexpr uint64_t kBlobRecordHeaderBytes = 32;

std::filesystem::path BlobFilePath(const std::filesystem::path& folder, uint64_t number);
// Reads a value from its blob file. Returns nothing if the value is damaged or missing.
absl::StatusOr<std::optional<std::string>> ReadValue(const std::filesystem::path& folder, std::string_view key,
                                                     const ValueLocation& location);

}  // namespace hlofarm::storage
