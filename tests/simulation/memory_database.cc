#include "tests/simulation/memory_database.h"

namespace hlofarm::simulation {
namespace {

// Applies the changes, and returns those that undo them.
std::vector<storage::Database::Change> Apply(SimulatedDisk& disk,
                                             const std::vector<storage::Database::Change>& changes) {
  std::vector<storage::Database::Change> undo(changes.size());
  auto next = undo.rbegin();
  for (const auto& [key, value] : changes) {
    auto before = disk.rows.extract(key);
    *next++ = {key, before.empty() ? std::nullopt : std::optional(protocol::Bytes(std::move(before.mapped())))};
    if (value) disk.rows.emplace(key, value->view());
  }
  return undo;
}

}  // namespace

void SimulatedDisk::Crash(size_t kept) {
  for (; undo.size() > kept; undo.pop_back()) Apply(*this, undo.back());
  undo.clear();
  has_crashed = false;
}

absl::StatusOr<std::optional<std::string>> MemoryDatabase::Get(std::string_view key) const {
  const auto row = disk_.rows.find(key);
  return row == disk_.rows.end() ? std::nullopt : std::optional(row->second);
}

absl::Status MemoryDatabase::Scan(char table, const Visitor& visit) const {
  for (auto row = disk_.rows.lower_bound(std::string(1, table)); row != disk_.rows.end() && row->first[0] == table;
       ++row) {
    HF_RETURN_IF_ERROR(visit(row->first, row->second));
  }
  return absl::OkStatus();
}

absl::Status MemoryDatabase::Check() {
  writable_ = writable_ && !disk_.is_failing && !disk_.has_crashed;
  return writable_ ? absl::OkStatus() : absl::FailedPreconditionError("the store failed: no space left");
}

// Recovering from a fault may lose what was not synced.
absl::Status MemoryDatabase::PrepareToWrite() {
  if (!writable_ && !disk_.is_failing && !disk_.has_crashed) {
    disk_.Crash(disk_.undo.size() / 2);
    writable_ = true;
  }
  return Check();
}

absl::Status MemoryDatabase::Write(const std::vector<Change>& changes) {
  HF_RETURN_IF_ERROR(Check());
  disk_.undo.push_back(Apply(disk_, changes));
  return absl::OkStatus();
}

absl::Status MemoryDatabase::Sync() {
  if (disk_.crashes_at_sync && disk_.crashes_at_sync()) disk_.has_crashed = true;
  HF_RETURN_IF_ERROR(Check());
  disk_.undo.clear();
  ++disk_.syncs;
  return absl::OkStatus();
}

}  // namespace hlofarm::simulation
