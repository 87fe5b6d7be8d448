#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace hlofarm {

// Returns a text file's contents as UTF-8 without a byte order mark. A file in UTF-16 or UTF-32 is converted into
// `storage`; it must start with a mark or an ASCII character. Any other is taken to be UTF-8, and is not copied.
absl::StatusOr<std::string_view> DecodeText(std::string_view contents, std::string& storage);

}  // namespace hlofarm
