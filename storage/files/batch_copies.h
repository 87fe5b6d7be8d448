#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/file.h"
#include "base/status.h"

namespace hlofarm::storage {

// Keeps a second copy of each acknowledged batch's record, in a file named by its id. Whatever happens to the database,
// the copies show which batches it should hold. Every change is synced. It is not thread-safe.
class BatchCopies {
 public:
  explicit BatchCopies(const std::filesystem::path& store) : folder_(store / "batches") {}

  // Returns false for a store in which no copy was ever made.
  bool exist() const { return PathExists(folder_); }
  std::vector<std::string> Ids() const;
  // Returns nothing if the copy is missing or damaged.
  std::optional<std::string> Read(const std::string& id) const;

  // Writes a copy that does not count until it is published. On a full volume, this is the step that fails.
  absl::Status Stage(const std::string& id, std::string_view record);
  absl::Status Publish(const std::string& id);
  absl::Status Remove(const std::string& id);
  void RemoveStaged();

 private:
  std::filesystem::path folder_;
};

}  // namespace hlofarm::storage
