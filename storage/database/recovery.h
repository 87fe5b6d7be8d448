// Works directly on the files of a closed database, for the cases that RocksDB cannot handle: damage and a full volume.
#pragma once

#include <map>
#include <set>

#include "storage/database/database.h"
#include "storage/database/rocks_files.h"

namespace hlofarm::storage {

// The newest readable version of every key in a database's tables and logs. The manifest is not used.
class RecoveredRows {
 public:
  static absl::StatusOr<RecoveredRows> Read(const std::filesystem::path& folder);

  // Writes the rows to another database, and leaves out the values that are damaged in blob files.
  absl::Status CopyTo(Database& database);

  // The rows include deleted keys.
  const std::map<std::string, Row, std::less<>>& rows() const { return rows_; }
  // Returns the damaged bytes and keys, which may still show what was lost.
  const std::vector<std::string>& unread() const { return unread_; }

 private:
  std::filesystem::path folder_;
  std::map<std::string, Row, std::less<>> rows_;
  std::vector<std::string> unread_;
};

// Frees the parts of blob files that hold the values of these keys, or values that no table refers to. Unlike a
// compaction it writes nothing, so it works on a full volume. It frees nothing where files cannot have holes.
absl::Status PunchHoles(const std::filesystem::path& folder, const std::set<std::string, std::less<>>& keys);

}  // namespace hlofarm::storage
