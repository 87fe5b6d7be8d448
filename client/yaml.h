// Strict reading of the YAML files that users write. Whatever is wrong is thrown, with its place, to ReadYaml.
#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <initializer_list>
#include <string>

#include "base/status.h"

namespace hlofarm {

// Gives the document to `read`.
absl::Status ReadYaml(std::string_view text, const std::function<void(const YAML::Node&)>& read);

[[noreturn]] void RefuseYaml(const YAML::Node& node, const std::string& message);
// The node must be a map with the `required` keys, with no others but the `optional`, and with none twice.
void CheckKeys(const YAML::Node& node, std::initializer_list<std::string_view> required,
               std::initializer_list<std::string_view> optional);
// These give "", false and 0 for a key that is absent.
std::string TextAt(const YAML::Node& map, const char* key);
bool SwitchAt(const YAML::Node& map, const char* key);
int64_t CountAt(const YAML::Node& map, const char* key);

}  // namespace hlofarm
