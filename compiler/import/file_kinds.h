// What a model file holds when it is not plain UTF-8.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace hlofarm::text {

// For a file that could not be read: what it is instead of a model's text, and how to turn it into one.
std::optional<std::string> ExplainOtherKind(std::string_view contents);

// Windows PowerShell saves redirected output so.
bool HasUtf16Mark(std::string_view contents);
absl::StatusOr<std::string> DecodeUtf16(std::string_view contents);

}  // namespace hlofarm::text
