// Reads the YAML files that users write, strictly. These functions throw each error with its position, and ReadYaml
// turns it into a Status.
#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <string>
#include <vector>

#include "base/status.h"

namespace hlofarm::client {

// Decodes and parses a file's contents, and passes its only document to `read`.
absl::Status ReadYaml(std::string_view contents, const std::function<void(const YAML::Node&)>& read);

[[noreturn]] void RefuseYaml(const YAML::Node& node, const std::string& message);
// Refuses a file whose key `version` names another format version. `kind` is for example "lock file".
void CheckFormatVersion(const YAML::Node& root, std::string_view kind, int version);
// Checks that the node is a map with all `required` keys, no others but the `optional` ones, and none twice.
void CheckKeys(const YAML::Node& node, const std::vector<std::string_view>& required,
               const std::vector<std::string_view>& optional);
// These return "", false and 0 if the key is absent.
std::string TextAt(const YAML::Node& map, const std::string& key);
bool SwitchAt(const YAML::Node& map, const std::string& key);
int64_t CountAt(const YAML::Node& map, const std::string& key);

}  // namespace hlofarm::client
