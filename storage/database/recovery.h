// Works directly on the files of a closed database, for the cases that RocksDB cannot handle: damage and a full volume.
#pragma once

#include <map>
#include <set>

#include "storage/database/database.h"
#include "storage/database/rocks_files.h"

namespace hlofarm::storage {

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
