#include "client/files/batch_file.h"

#include <glob.h>

#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "client/files/yaml.h"

namespace hlofarm::client {
namespace {

namespace fs = std::filesystem;

constexpr int kBatchFileVersion = 1;
constexpr int64_t kMaxBatchFileBytes = 4 << 20;
// This limit is needed because YAML aliases let a small file repeat its text without bound.
constexpr size_t kMaxItemBytes = 4096;

std::vector<BatchFile::Item> ItemsAt(const YAML::Node& map, const std::string& key) {
  const YAML::Node value = map[key];
  std::vector<BatchFile::Item> items;
  const auto add = [&](const YAML::Node& node) {
    if (!node.IsScalar() || node.Scalar().empty() || node.Scalar().size() > kMaxItemBytes ||
        node.Scalar().find('\0') != std::string::npos) {
      RefuseYaml(node, Cat("'", key, "' takes a name or a list of names, each of 1 to ", kMaxItemBytes, " bytes"));
    }
    items.push_back({node.Scalar(), {node.Mark().line + 1, node.Mark().column + 1}});
  };
  if (!value) return items;
  if (!value.IsSequence()) add(value);
  if (value.IsSequence() && (value.size() == 0 || value.size() > protocol::kMaxBatchEntries)) {
    RefuseYaml(value, Cat("'", key, "' must list from 1 to ", protocol::kMaxBatchEntries, " names"));
  }
  for (const YAML::Node& node : value) add(node);
  return items;
}

std::string ChoiceAt(const YAML::Node& map, const std::string& key, const std::vector<std::string>& choices) {
  // YAML's `off` is also written `Off` and `OFF`, and a tool that reads it as a boolean writes it back as `false`.
  bool is_on = true;
  if (YAML::convert<bool>::decode(map[key], is_on) && !is_on && std::ranges::count(choices, "off") > 0) return "off";
  std::string chosen = TextAt(map, key);
  if (std::ranges::count(choices, chosen) == 0) {
    RefuseYaml(map[key], Cat("'", key, "' is one of ", absl::StrJoin(choices, ", "), "; not '", chosen, "'"));
  }
  return chosen;
}

// Returns an option's value as the text that its row parses.
std::string OptionText(const YAML::Node& map, const options::OptionRow& row, const std::vector<std::string>& backends) {
  if (row.syntax == options::OptionSyntax::kSwitch) return SwitchAt(map, row.name) ? "true" : "false";
  if (row.syntax != options::OptionSyntax::kValue) {
    return absl::StrJoin(ItemsAt(map, row.name), ",", [](std::string* out, const auto& item) { *out += item.text; });
  }
  const std::vector<std::string>& choices = row.names_backend ? backends : row.choices;
  return choices.empty() ? TextAt(map, row.name) : ChoiceAt(map, row.name, choices);
}

options::UserOptions ReadOptions(const YAML::Node& root, const std::vector<std::string>& backends) {
  std::vector<std::string_view> keys = {"version", "name", "targets", "priority"};
  for (const options::OptionRow& row : options::OptionTable()) {
    if (row.is_batch_key) keys.push_back(row.name);
  }
  CheckKeys(root, {"models"}, keys);
  options::UserOptions options;
  for (const options::OptionRow& row : options::OptionTable()) {
    if (!root[row.name]) continue;
    const absl::Status parsed = row.parse(OptionText(root, row, backends), options);
    if (!parsed.ok()) RefuseYaml(root[row.name], Cat("'", row.name, "' ", parsed.message()));
  }
  if (options.compile.locked && options.lock_file.empty()) {
    RefuseYaml(root["locked"], "'locked' needs 'lock', which names the lock file");
  }
  return options;
}

// A pattern must match a file. A plain path is kept even if its file is missing.
absl::StatusOr<std::vector<std::string>> Expand(const std::string& item, const fs::path& folder) {
  std::error_code error;
  if (item.find_first_of("*?[") == std::string::npos || fs::exists(folder / item, error)) {
    return std::vector<std::string>{folder / item};
  }
  const fs::path literal_folder =
      absl::StrReplaceAll(folder.string(), {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  glob_t matches{};
  const absl::Cleanup release = [&] { globfree(&matches); };
  glob((literal_folder / item).c_str(), GLOB_MARK, nullptr, &matches);
  std::vector<std::string> files(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  std::erase_if(files, [](const std::string& file) { return file.ends_with('/'); });
  if (files.empty()) return Invalid("no file matches '", item, "'; patterns start from the batch file's folder");
  return files;
}

absl::StatusOr<std::vector<std::string>> ExpandModels(const std::vector<BatchFile::Item>& models,
                                                      const fs::path& folder) {
  std::vector<std::string> paths;
  std::set<std::string> seen_items;
  std::set<fs::path> seen_paths;
  for (const auto& [item, position] : models) {
    if (!seen_items.insert(item).second) continue;
    const auto files = Expand(item, folder);
    if (!files.ok()) return At(position, files.status());
    for (const std::string& path : *files) {
      if (seen_paths.insert(fs::path(path).lexically_normal()).second) paths.push_back(path == "-" ? "./-" : path);
    }
    if (paths.size() > protocol::kMaxBatchEntries) {
      return At(position, Invalid("a batch has at most ", protocol::kMaxBatchEntries, " models; split it"));
    }
  }
  return paths;
}

}  // namespace

std::vector<std::string> PriorityNames() {
  return {Cat(Name(protocol::Priority::kLow)), Cat(Name(protocol::Priority::kNormal)),
          Cat(Name(protocol::Priority::kHigh))};
}

protocol::Priority PriorityNamed(const std::string& name) {
  const std::vector<std::string> names = PriorityNames();
  return static_cast<protocol::Priority>(std::ranges::find(names, name) - names.begin());
}

absl::StatusOr<BatchFile> ReadBatchFile(const fs::path& path, const std::vector<std::string>& backends) {
  HF_ASSIGN_OR_RETURN(const std::string contents, ReadFile(path, kMaxBatchFileBytes));
  BatchFile file;
  std::vector<BatchFile::Item> models;
  HF_RETURN_IF_ERROR(ReadYaml(contents, [&](const YAML::Node& root) {
    CheckFormatVersion(root, "batch file", kBatchFileVersion);
    file.options = ReadOptions(root, backends);
    if (root["name"] && !root["name"].IsNull()) file.name = TextAt(root, "name");
    if (root["priority"]) file.priority = PriorityNamed(ChoiceAt(root, "priority", PriorityNames()));
    file.targets = ItemsAt(root, "targets");
    models = ItemsAt(root, "models");
  }));
  if (file.name.empty()) file.name = path.stem();
  if (!file.options.lock_file.empty()) file.options.lock_file = path.parent_path() / file.options.lock_file;
  HF_ASSIGN_OR_RETURN(file.models, ExpandModels(models, path.parent_path()));
  return file;
}

}  // namespace hlofarm::client
