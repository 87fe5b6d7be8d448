#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace hlofarm::reports {

using Json = nlohmann::ordered_json;

// Returns the value as one line with its line feed. Invalid UTF-8, which a file's name may have, is replaced.
template <typename Value = Json>
std::string JsonLine(const Value& json) {
  return json.dump(-1, ' ', false, Value::error_handler_t::replace) + "\n";
}

inline Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace hlofarm::reports
