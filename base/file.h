#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace hlofarm {

// Unlike std::filesystem::exists it never throws: a path that cannot be examined counts as missing.
inline bool PathExists(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

// Reads a whole file, or standard input if the path is "-". A file of more than `max_bytes` is refused without being
// read. Error messages leave out the path, which FormatError adds.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t max_bytes = INT64_MAX);

// Lets `write` fill a temporary file beside `path`, and then renames it, so nobody sees `path` half written.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         const std::function<absl::Status(const std::filesystem::path&)>& write);
absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents);

// Returns a text file's contents as UTF-8 without a byte order mark. A file in UTF-16 or UTF-32 is converted into
// `storage`; it must start with a mark or an ASCII character. Any other is taken to be UTF-8, and is not copied.
absl::StatusOr<std::string_view> DecodeText(std::string_view contents, std::string& storage);

}  // namespace hlofarm
