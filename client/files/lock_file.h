// Reads and writes lock files, which keep tuning choices under version control. docs/users/tuning.md has the format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"
#include "options/tuning.h"

namespace hlofarm::client {

inline constexpr int64_t kMaxLockFileBytes = 64 << 20;

// Returns the choices sorted by key. An error has its line and column.
absl::StatusOr<std::vector<options::Choice>> ParseLockFile(std::string_view text);
std::string PrintLockFile(std::vector<options::Choice> choices);

// A missing file has no choices.
absl::StatusOr<std::vector<options::Choice>> ReadLockFile(const std::filesystem::path& path);
// Merges the choices into the file, and keeps its other entries. The file is not rewritten if nothing changes.
// Several processes may update one file at once.
absl::Status UpdateLockFile(const std::filesystem::path& path, const std::vector<options::Choice>& choices);

}  // namespace hlofarm::client
