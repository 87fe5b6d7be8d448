// The layout of the store's keys and values, and the store's errors. Only storage/ includes this.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/descriptor.h"
#include "protocol/bytes.h"
#include "protocol/jobs.h"

namespace hlofarm::storage {

// The first byte of a key names its table. Numbers are little-endian 64-bit words. Listings scan only the tables of
// short values, which are stored apart from the long ones, so one damaged long value hides nothing else.
inline constexpr char kBlobData = 'b';    // Maps a digest to a blob of one chunk. Larger blobs are files.
inline constexpr char kBlobIndex = 'i';   // Maps a digest to the blob's size and the checksum of each chunk.
inline constexpr char kJournal = 'j';     // Holds the batches, as batch_journal.cc lays them out.
inline constexpr char kResultInfo = 'o';  // Maps a result's key to its timestamp and its origin.
inline constexpr char kResults = 'r';     // Maps a result's key to its record.
inline constexpr char kTotals = 't';      // Has one row, with the total size of the blobs and the clock.
inline constexpr char kLastUse = 'u';     // Maps a digest to the timestamp of the blob's last use.
inline constexpr char kOrigins = 'w';     // Maps an origin to the timestamp of its first write.

inline std::string Key(char table, std::string_view rest = "") { return table + std::string(rest); }
inline std::string Key(char table, const Digest& digest) { return Key(table, digest.Raw()); }
inline Digest DigestIn(std::string_view key) { return Digest::FromRaw(key.substr(1)).value_or(Digest{}); }

// Returns the number at a byte offset. Bytes past the end count as zero.
template <typename Number>
Number NumberAt(std::string_view bytes, size_t offset) {
  Number number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(number), std::min(offset, bytes.size()));
  return number;
}

inline uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }
inline protocol::Bytes Words(const std::vector<uint64_t>& words, std::string_view text = "") {
  return protocol::Bytes(
      Cat(std::string_view(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)), text));
}
// Returns the word at `index`, or zero past the end of the value.
inline uint64_t Word(std::string_view value, size_t index) {
  return NumberAt<uint64_t>(value, index * sizeof(uint64_t));
}
inline void AddToIndex(std::vector<uint64_t>& index, const protocol::Bytes& chunk) {
  index.front() += chunk.size();
  index.push_back(Checksum(chunk.view()));
}

// Returns the error for a system call that has just failed.
inline absl::Status IoFault(std::string_view action) { return absl::FailedPreconditionError(Cannot(action).message()); }
// Returns the error for damage that dropping one blob or result cannot repair.
template <typename... Pieces>
absl::Status Damaged(const Pieces&... cause) {
  return absl::DataLossError(Cat("the store is damaged: ", cause...));
}

}  // namespace hlofarm::storage
