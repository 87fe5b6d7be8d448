#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace hlofarm {

// Returns a text file's contents as UTF-8 without a byte order mark. A file that starts with the mark of UTF-16 or
// UTF-32 is converted into `storage`. Any other file is taken to be UTF-8, and is neither checked nor copied.
absl::StatusOr<std::string_view> DecodeText(std::string_view contents, std::string& storage);

}  // namespace hlofarm
