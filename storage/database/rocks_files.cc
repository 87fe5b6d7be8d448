#include "storage/database/rocks_files.h"

#include <fcntl.h>
#include <rocksdb/file_checksum.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <bit>

#include "absl/strings/str_format.h"
#include "base/encoding.h"
#include "base/file.h"
#include "storage/database/tables.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

// A log is a sequence of blocks, and a record is split into fragments that each lie within one block. A fragment's
// header is a 4-byte checksum, a 2-byte length and a 1-byte type.
constexpr size_t kLogBlockBytes = 32768;
constexpr size_t kLengthOffset = 4;
constexpr size_t kTypeOffset = 6;
constexpr size_t kFragmentHeaderBytes = 7;
enum FragmentType : uint8_t { kFull = 1, kFirst, kMiddle, kLast };

// A table's data block is its rows, an offset for each 16 of them, the count of those, a zero for no compression,
// and a checksum. RocksDB ends a block at 4 KiB, and values of 1 KiB or more are in blob files.
constexpr size_t kRowsPerRestart = 16;
constexpr size_t kMaxBlockBytes = 16384;
enum RowType : uint8_t { kDeletion = 0, kValue = 1, kValueInBlobFile = 17 };

// A blob file is a header, then a record for each value, then a footer. A record is a header, the key and the value.
constexpr uint64_t kBlobFileHeaderBytes = 30;
constexpr uint64_t kBlobFileFooterBytes = 32;
constexpr uint64_t kBlobRecordHeaderBytes = 32;

// Returns UINT64_MAX if the bytes end before the number does.
uint64_t TakeNumber(std::string_view& bytes) { return TakeVarint(bytes).value_or(UINT64_MAX); }

// Returns the CRC-32C, masked as RocksDB stores it.
uint32_t StoredCrc(std::string_view bytes) {
  const auto generator = rocksdb::GetFileChecksumGenCrc32cFactory()->CreateFileChecksumGenerator({});
  generator->Update(bytes.data(), bytes.size());
  generator->Finalize();
  return std::rotr(__builtin_bswap32(NumberAt<uint32_t>(generator->GetChecksum(), 0)), 15) + 0xa282ead8U;
}

struct Fragment {
  Fragment(std::string_view log, size_t offset)
      : rest(log.substr(offset, kLogBlockBytes - offset % kLogBlockBytes)),
        size(kFragmentHeaderBytes + NumberAt<uint16_t>(rest, kLengthOffset)),
        type(NumberAt<uint8_t>(rest, kTypeOffset)),
        has_valid_header(type >= kFull && type <= kLast && offset % kLogBlockBytes + size <= kLogBlockBytes) {}

  // The checksum covers the type and the payload, but not the length.
  bool MatchesChecksum(size_t end) const {
    return StoredCrc(rest.substr(kTypeOffset, end - kTypeOffset)) == NumberAt<uint32_t>(rest, 0);
  }
  bool IsValid() const { return has_valid_header && size <= rest.size() && MatchesChecksum(size); }
  std::string_view payload() const { return rest.substr(kFragmentHeaderBytes, size - kFragmentHeaderBytes); }

  std::string_view rest;  // It extends to the end of the block.
  size_t size;
  uint8_t type;
  bool has_valid_header;
};

LogScan::End ClassifyEnd(std::string_view log, size_t offset) {
  if (log.size() - offset < kFragmentHeaderBytes || log.find_first_not_of('\0', offset) == std::string_view::npos) {
    return LogScan::End::kCut;
  }
  const Fragment last(log, offset);
  const bool stops_short = last.has_valid_header && last.size > last.rest.size();
  // A whole fragment whose length is damaged also seems to stop short, but it still matches its checksum.
  return stops_short && !last.MatchesChecksum(last.rest.size()) ? LogScan::End::kCut : LogScan::End::kGarbled;
}

struct Block {
  std::vector<std::pair<std::string, Row>> rows;
  size_t size = 0;  // It is zero unless the block is valid.
};

// A key in a table ends in a word with the sequence number and the type.
std::optional<Row> RowOf(std::string_view key, std::string_view value) {
  const auto suffix = NumberAt<uint64_t>(key, key.size() - sizeof(uint64_t));
  Row row{.sequence = suffix >> 8};
  switch (suffix & 0xff) {
    case kDeletion: row.is_deleted = true; return row;
    case kValue: row.value = value; return row;
    case kValueInBlobFile:
      TakeNumber(value);  // Skips the kind of the reference, since only one kind is ever written.
      row.location = ValueLocation{TakeNumber(value), TakeNumber(value), TakeNumber(value)};
      return row;
    default: return std::nullopt;
  }
}

// Reads rows until what follows is the trailer of a block with just those rows.
Block ReadBlock(std::string_view bytes) {
  Block block;
  std::string key;
  for (std::string_view rest = bytes; !rest.empty();) {
    const uint64_t shared = TakeNumber(rest);
    const uint64_t added = TakeNumber(rest);
    const uint64_t value_size = TakeNumber(rest);
    if (shared > key.size() || added > rest.size() || value_size > rest.size() - added) break;
    key.resize(shared);
    key += rest.substr(0, added);
    std::optional<Row> row = key.size() > sizeof(uint64_t) ? RowOf(key, rest.substr(added, value_size)) : std::nullopt;
    if (!row) break;
    block.rows.emplace_back(key.substr(0, key.size() - sizeof(uint64_t)), *std::move(row));
    rest.remove_prefix(added + value_size);
    const size_t restarts = (block.rows.size() + kRowsPerRestart - 1) / kRowsPerRestart;
    const size_t end = bytes.size() - rest.size() + (restarts + 1) * sizeof(uint32_t);
    if (NumberAt<uint32_t>(bytes, end - sizeof(uint32_t)) == restarts &&
        NumberAt<uint32_t>(bytes, end + 1) == static_cast<uint32_t>(Checksum(bytes.substr(0, end)))) {
      block.size = end + 1 + sizeof(uint32_t);
      break;
    }
  }
  return block;
}

using RowVisitor = std::function<void(std::string_view key, Row row)>;

class RowHandler final : public rocksdb::WriteBatch::Handler {
 public:
  RowHandler(uint64_t sequence, const RowVisitor& visit) : sequence_(sequence), visit_(visit) {}
  void Put(const rocksdb::Slice& key, const rocksdb::Slice& value) override {
    visit_(key.ToStringView(), {.sequence = sequence_++, .value = value.ToString()});
  }
  void Delete(const rocksdb::Slice& key) override {
    visit_(key.ToStringView(), {.sequence = sequence_++, .is_deleted = true});
  }

 private:
  uint64_t sequence_;
  const RowVisitor& visit_;
};

// Visits the rows of every valid block. It needs no index or footer. Returns the keys that damaged blocks seem to hold.
std::vector<std::string> ScanTable(std::string_view table, const RowVisitor& visit) {
  std::vector<std::string> damaged_keys;
  bool expects_block = true;
  for (size_t offset = 0; offset < table.size();) {
    Block block = ReadBlock(table.substr(offset, kMaxBlockBytes));
    for (auto& [key, row] : block.rows) {
      if (block.size > 0) visit(key, std::move(row));
      if (block.size == 0 && expects_block) damaged_keys.push_back(key);
    }
    expects_block = block.size > 0;
    offset += std::max<size_t>(block.size, 1);
  }
  return damaged_keys;
}

// Reads a value from its blob file. Returns nothing if the value is damaged or missing.
// The header of a record ends in the checksum of its key and value.
absl::StatusOr<std::optional<std::string>> ReadValue(const fs::path& folder, std::string_view key,
                                                     const ValueLocation& location) {
  const Descriptor file(open(BlobFilePath(folder, location.file).c_str(), O_RDONLY | O_CLOEXEC));
  const size_t before = sizeof(uint32_t) + key.size();
  std::string bytes(before + location.size, '\0');
  if (!file.valid() || pread(file.number(), bytes.data(), bytes.size(), location.offset - before) < 0) {
    if (errno == ENOENT || errno == EIO) return std::nullopt;
    return IoFault("read from the store");
  }
  if (StoredCrc(std::string_view(bytes).substr(sizeof(uint32_t))) != NumberAt<uint32_t>(bytes, 0)) return std::nullopt;
  return bytes.substr(before);
}

}  // namespace

std::vector<fs::path> ListFiles(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    if (file.path().extension() == extension) files.push_back(file);
  }
  // The names are numbers, so a longer name is a larger number.
  std::ranges::sort(files, {}, [](const fs::path& file) { return std::pair(file.native().size(), file.native()); });
  return files;
}

absl::StatusOr<std::string> ReadStoreFile(const fs::path& path) {
  absl::StatusOr<std::string> bytes = ReadFile(path);
  if (bytes.ok()) return bytes;
  std::error_code error;
  if (!fs::exists(path, error) && !error) return Damaged(path.filename().string(), " is missing");
  return absl::FailedPreconditionError(Cat("the store failed: ", path.string(), ": ", bytes.status().message()));
}

LogScan ScanLog(std::string_view log, const std::function<void(std::string_view)>& visit) {
  LogScan scan;
  std::string record;
  bool is_in_record = false;
  size_t read_to = 0;  // The end of the last valid record.
  for (size_t offset = 0; offset < log.size();) {
    if (const size_t room = kLogBlockBytes - offset % kLogBlockBytes; room < kFragmentHeaderBytes) {
      offset += room;
      continue;
    }
    const Fragment fragment(log, offset);
    if (!fragment.IsValid()) {
      size_t next = offset + 1;
      while (next < log.size() && !Fragment(log, next).IsValid()) ++next;
      if (next == log.size()) {
        scan.end = ClassifyEnd(log, offset);
        break;
      }
      scan.damage_at = scan.damage_at.value_or(offset);
      is_in_record = false;
      offset = next;
      continue;
    }
    const bool starts = fragment.type == kFull || fragment.type == kFirst;
    if (starts == is_in_record) scan.damage_at = scan.damage_at.value_or(offset);
    if (starts) {
      if (offset >= read_to + kFragmentHeaderBytes) scan.unread.push_back(log.substr(read_to, offset - read_to));
      record.clear();
      is_in_record = true;
    }
    offset += fragment.size;
    if (!is_in_record) continue;
    record += fragment.payload();
    if (fragment.type == kFirst || fragment.type == kMiddle) continue;
    visit(record);
    is_in_record = false;
    read_to = offset;
  }
  if (is_in_record && scan.end == LogScan::End::kWhole) scan.end = LogScan::End::kCut;
  if (scan.end != LogScan::End::kCut && read_to < log.size()) scan.unread.push_back(log.substr(read_to));
  return scan;
}

Sequences SequencesOf(std::string_view log_record) {
  return {NumberAt<uint64_t>(log_record, 0), NumberAt<uint32_t>(log_record, sizeof(uint64_t))};
}

// A record is a list of tagged fields. Only the comparator's name and some numbers come before the one that we want.
uint64_t LastSequenceOf(std::string_view manifest_record) {
  constexpr uint64_t kComparatorTag = 1;
  constexpr uint64_t kLastSequenceTag = 4;
  constexpr uint64_t kTagsOfNumbers[] = {2, 3, 9, 10, 203};
  while (true) {
    const uint64_t tag = TakeNumber(manifest_record);
    const uint64_t number = TakeNumber(manifest_record);
    if (tag == kLastSequenceTag) return number;
    if (tag == kComparatorTag && number <= manifest_record.size()) {
      manifest_record.remove_prefix(number);
    } else if (std::ranges::count(kTagsOfNumbers, tag) == 0) {
      return 0;
    }
  }
}

fs::path BlobFilePath(const fs::path& folder, uint64_t number) { return folder / absl::StrFormat("%06d.blob", number); }

absl::StatusOr<RecoveredRows> RecoveredRows::Read(const fs::path& folder) {
  RecoveredRows recovered{.folder = folder};
  // Of two copies of one version the older stays, since the newer may be from a compaction that never finished.
  const RowVisitor keep_newest = [&](std::string_view key, Row row) {
    const auto [known, is_new] = recovered.rows.try_emplace(std::string(key));
    if (is_new || row.sequence > known->second.sequence) known->second = std::move(row);
  };
  for (const fs::path& path : ListFiles(folder, ".log")) {
    HF_ASSIGN_OR_RETURN(const std::string log, ReadStoreFile(path));
    const LogScan scan = ScanLog(log, [&](std::string_view record) {
      RowHandler handler(SequencesOf(record).first, keep_newest);
      // The record matches its checksum, so it is as RocksDB wrote it.
      rocksdb::WriteBatch(std::string(record)).Iterate(&handler).PermitUncheckedError();
    });
    recovered.unread.insert(recovered.unread.end(), scan.unread.begin(), scan.unread.end());
  }
  for (const fs::path& path : ListFiles(folder, ".sst")) {
    HF_ASSIGN_OR_RETURN(const std::string table, ReadStoreFile(path));
    std::ranges::move(ScanTable(table, keep_newest), std::back_inserter(recovered.unread));
  }
  return recovered;
}

absl::Status RecoveredRows::CopyTo(Database& database) {
  constexpr size_t kBytesPerWrite = 1 << 20;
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
