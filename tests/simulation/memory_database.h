#pragma once

#include <map>

#include "storage/database/database.h"

namespace hlofarm::simulation {

// The contents and the faults of a simulated disk. It outlives the coordinators that use it.
struct SimulatedDisk {
  // Loses the writes that are not synced, except for the first `kept` of them.
  void Crash(size_t kept);

  std::map<std::string, std::string, std::less<>> rows;
  std::vector<std::vector<storage::Database::Change>> undo;  // It has an element for each write since the last sync.
  int64_t syncs = 0;
  bool is_failing = false;
  std::function<bool()> crashes_at_sync;
  bool has_crashed = false;
};

// A Database on a simulated disk, which must outlive it.
class MemoryDatabase final : public storage::Database {
 public:
  explicit MemoryDatabase(SimulatedDisk& disk) : disk_(disk) {}

  absl::StatusOr<std::optional<std::string>> Get(std::string_view key) const override;
  absl::Status Scan(char table, const Visitor& visit) const override;
  absl::Status PrepareToWrite() override;
  absl::Status Write(const std::vector<Change>& changes) override;
  absl::Status Sync() override;
  absl::Status Compact() override { return Check(); }

 private:
  absl::Status Check();

  SimulatedDisk& disk_;
  bool writable_ = false;
};

}  // namespace hlofarm::simulation
