// The tuning choices of a project, as YAML that is kept under version control. docs/tuning.md has the format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/status.h"
#include "options/tuning.h"

namespace hlofarm {

inline constexpr int64_t kMaxLockFileBytes = 64 << 20;

// Sorted by key. Errors have their line and column.
absl::StatusOr<std::vector<Choice>> ParseLockFile(std::string_view text);
std::string PrintLockFile(std::vector<Choice> choices);

// A file that does not exist has no choices.
absl::StatusOr<std::vector<Choice>> ReadLockFile(const std::filesystem::path& path);
// Puts the choices in, beside those that the file has by now. Leaves it untouched if nothing is new.
absl::Status UpdateLockFile(const std::filesystem::path& path, const std::vector<Choice>& choices);

}  // namespace hlofarm
