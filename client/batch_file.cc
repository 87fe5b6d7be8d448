#include "client/batch_file.h"

#include <glob.h>

#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "cli/farm_commands.h"
#include "client/yaml.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

constexpr int kBatchFileVersion = 1;
// Aliases let a small file repeat its text without bound.
constexpr size_t kMaxItemBytes = 4096;

std::vector<BatchFile::Item> ItemsAt(const YAML::Node& map, const char* key) {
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
  if (value.IsSequence() && (value.size() == 0 || value.size() > kMaxBatchEntries)) {
    RefuseYaml(value, Cat("'", key, "' must list from 1 to ", kMaxBatchEntries, " names"));
  }
  for (const YAML::Node& node : value) add(node);
  return items;
}

// Leaves `chosen` as it is if the key is absent.
void ReadChoice(const YAML::Node& map, const char* key, const std::vector<std::string>& choices, std::string& chosen) {
  if (!map[key]) return;
  // YAML's `off` is also written `Off` and `OFF`, and a tool that reads it as a boolean writes it back as `false`.
  bool is_on = true;
  const bool is_off = YAML::convert<bool>::decode(map[key], is_on) && !is_on && std::ranges::count(choices, "off") > 0;
  chosen = is_off ? "off" : TextAt(map, key);
  if (std::ranges::count(choices, chosen) == 0) {
    RefuseYaml(map[key], Cat("'", key, "' is one of ", absl::StrJoin(choices, ", "), "; not '", chosen, "'"));
  }
}

int DeadlineSeconds(const YAML::Node& map) {
  if (!map["deadline"]) return 0;
  const std::string text = TextAt(map, "deadline");
  absl::Duration duration;
  if ((!absl::ParseDuration(text, &duration) && !absl::ParseDuration(text + "s", &duration)) ||
      duration < absl::Seconds(1) || duration > absl::Seconds(kMaxSeconds)) {
    RefuseYaml(map["deadline"], Cat("'deadline' is a time from 1 to ", kMaxSeconds, " seconds, such as 90, 45m or 6h"));
  }
  return static_cast<int>(absl::ToInt64Seconds(duration));
}

void ReadRequest(const YAML::Node& root, const std::vector<std::string>& backends, RequestFlags& request) {
  ReadChoice(root, "tune", {"off", "fast", "full"}, request.tune);
  ReadChoice(root, "prefer", backends, request.prefer);
  ReadChoice(root, "triton", TritonSettings(), request.triton);
  ReadChoice(root, "matmul-precision", {"default", "highest"}, request.matmul_precision);
  request.deadline_seconds = DeadlineSeconds(root);
  request.lock = TextAt(root, "lock");
  request.locked = SwitchAt(root, "locked");
  if (request.locked && request.lock.empty()) RefuseYaml(root["locked"], "'locked' needs 'lock', the lock file");
  if (!root["library-fusion"]) return;
  const auto text = [](std::string* out, const BatchFile::Item& item) { out->append(item.text); };
  request.library_fusion = absl::StrJoin(ItemsAt(root, "library-fusion"), ",", text);
  if (!ParseStarters(request.library_fusion).ok()) {
    RefuseYaml(root["library-fusion"], "'library-fusion' takes none, or a list of dot, reduce and elementwise");
  }
}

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
  std::vector<std::string> files;
  for (size_t i = 0; i < matches.gl_pathc; ++i) {
    if (!std::string_view(matches.gl_pathv[i]).ends_with('/')) files.emplace_back(matches.gl_pathv[i]);
  }
  if (files.empty()) return Invalid("no file matches '", item, "'; patterns start from the batch file's folder");
  return files;
}

}  // namespace

std::vector<std::string> PriorityNames() {
  return {Cat(Name(Priority::kLow)), Cat(Name(Priority::kNormal)), Cat(Name(Priority::kHigh))};
}

Priority PriorityNamed(const std::string& name) {
  const std::vector<std::string> names = PriorityNames();
  return static_cast<Priority>(std::ranges::find(names, name) - names.begin());
}

absl::StatusOr<BatchFile> ParseBatchFile(std::string_view text, const std::vector<std::string>& backends) {
  BatchFile file;
  HF_RETURN_IF_ERROR(ReadYaml(text, [&](const YAML::Node& root) {
    if (root.IsMap() && root["version"] && CountAt(root, "version") != kBatchFileVersion) {
      RefuseYaml(root["version"], Cat("the batch file has format version ", CountAt(root, "version"),
                                      ", and this hlofarm reads version ", kBatchFileVersion));
    }
    CheckKeys(root, {"models"},
              {"version", "name", "targets", "tune", "lock", "locked", "priority", "deadline", "prefer",
               "library-fusion", "matmul-precision", "triton"});
    if (root["name"] && !root["name"].IsNull()) file.name = TextAt(root, "name");
    file.models = ItemsAt(root, "models");
    file.targets = ItemsAt(root, "targets");
    std::string priority(Name(file.priority));
    ReadChoice(root, "priority", PriorityNames(), priority);
    file.priority = PriorityNamed(priority);
    ReadRequest(root, backends, file.request);
  }));
  return file;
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
    if (paths.size() > kMaxBatchEntries) {
      return At(position, Invalid("a batch has at most ", kMaxBatchEntries, " models; split it"));
    }
  }
  return paths;
}

}  // namespace hlofarm
