// Recognises model files that are not plain UTF-8 text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace hlofarm::compiler::text {

// Says what an unreadable file holds instead of a model's text, and how to turn it into one.
std::optional<std::string> ExplainOtherKind(std::string_view contents);

}  // namespace hlofarm::compiler::text
