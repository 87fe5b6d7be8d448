#include "client/files/lock_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include <map>
#include <set>

#include "base/descriptor.h"
#include "base/file.h"
#include "client/files/yaml.h"

namespace hlofarm::client {
namespace {

constexpr int kLockVersion = 1;
// These limits are needed because YAML aliases let a small file repeat its text without bound.
constexpr size_t kMaxTrials = 4096;
constexpr size_t kMaxTextBytes = 4096;

std::string ShortTextAt(const YAML::Node& map, const char* key) {
  std::string text = TextAt(map, key);
  if (text.size() > kMaxTextBytes) RefuseYaml(map[key], Cat("'", key, "' is over ", kMaxTextBytes, " bytes long"));
  return text;
}

options::Trial ParseTrial(const YAML::Node& node) {
  CheckKeys(node, {"backend", "config"}, {"nanoseconds", "rejection"});
  return {.backend = ShortTextAt(node, "backend"),
          .config = ShortTextAt(node, "config"),
          .nanoseconds = CountAt(node, "nanoseconds"),
          .rejection = ShortTextAt(node, "rejection")};
}

options::Choice ParseChoice(const YAML::Node& key, const YAML::Node& node) {
  CheckKeys(node, {"computation", "winner"}, {"untuned", "library", "others"});
  options::Choice choice{.key = key.Scalar(),
                         .computation = ShortTextAt(node, "computation"),
                         .winner = ParseTrial(node["winner"]),
                         .untuned = ShortTextAt(node, "untuned"),
                         .library = ShortTextAt(node, "library")};
  const YAML::Node others = node["others"];
  if (!others) return choice;
  if (!others.IsSequence() || others.size() > kMaxTrials) {
    RefuseYaml(others, Cat("'others' must be a list of at most ", kMaxTrials, " candidates"));
  }
  for (const YAML::Node& other : others) choice.others.push_back(ParseTrial(other));
  return choice;
}

void PrintTrial(YAML::Emitter& out, const options::Trial& trial) {
  out << YAML::Flow << YAML::BeginMap << "backend" << trial.backend << "config" << trial.config;
  if (trial.nanoseconds > 0) out << "nanoseconds" << trial.nanoseconds;
  if (!trial.rejection.empty()) out << "rejection" << trial.rejection;
  out << YAML::EndMap;
}

}  // namespace

absl::StatusOr<std::vector<options::Choice>> ParseLockFile(std::string_view text) {
  std::vector<options::Choice> choices;
  std::set<std::string> keys;
  HF_RETURN_IF_ERROR(ReadYaml(text, [&](const YAML::Node& root) {
    if (root.IsNull()) return;
    CheckFormatVersion(root, "lock file", kLockVersion);
    CheckKeys(root, {"version", "computations"}, {});
    const YAML::Node computations = root["computations"];
    if (!computations.IsMap() && !computations.IsNull()) RefuseYaml(computations, "'computations' must be a map");
    int64_t bytes = 0;
    for (const auto& entry : computations) {
      const options::Choice& choice = choices.emplace_back(ParseChoice(entry.first, entry.second));
      bytes += std::ssize(Encode(choice));
      if (bytes > kMaxLockFileBytes) RefuseYaml(entry.first, "the choices are over the size limit of a lock file");
      if (!keys.insert(choice.key).second) {
        RefuseYaml(entry.first, Cat("the computation ", choice.key, " appears twice; keep either"));
      }
    }
  }));
  std::ranges::sort(choices, {}, &options::Choice::key);
  return choices;
}

std::string PrintLockFile(std::vector<options::Choice> choices) {
  std::ranges::sort(choices, {}, &options::Choice::key);
  YAML::Emitter out;
  out << YAML::Comment("Written by `hlofarm compile --lock`. Delete an entry to have it chosen again.");
  out << YAML::BeginMap << "version" << kLockVersion << "computations" << YAML::BeginMap;
  for (const options::Choice& choice : choices) {
    out << choice.key << YAML::BeginMap << "computation" << choice.computation << "winner";
    PrintTrial(out, choice.winner);
    if (!choice.untuned.empty()) out << "untuned" << choice.untuned;
    if (!choice.library.empty()) out << "library" << choice.library;
    if (!choice.others.empty()) {
      out << "others" << YAML::BeginSeq;
      for (const options::Trial& other : choice.others) PrintTrial(out, other);
      out << YAML::EndSeq;
    }
    out << YAML::EndMap;
  }
  out << YAML::EndMap << YAML::EndMap;
  return Cat(out.c_str(), "\n");
}

absl::StatusOr<std::vector<options::Choice>> ReadLockFile(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) return std::vector<options::Choice>{};
  HF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxLockFileBytes));
  return ParseLockFile(text);
}

absl::Status UpdateLockFile(const std::filesystem::path& path, const std::vector<options::Choice>& choices) {
  // The file itself is replaced, so the lock that orders concurrent updates is taken on its folder.
  const Descriptor folder(open((path.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid() || flock(folder.number(), LOCK_EX) != 0) return Cannot("lock its folder");
  HF_ASSIGN_OR_RETURN(const std::vector<options::Choice> before, ReadLockFile(path));
  std::map<std::string_view, const options::Choice*> by_key;
  for (const options::Choice& choice : before) by_key[choice.key] = &choice;
  for (const options::Choice& choice : choices) by_key[choice.key] = &choice;
  std::vector<options::Choice> after;
  for (const auto& [key, choice] : by_key) after.push_back(*choice);
  if (after == before && !before.empty()) return absl::OkStatus();
  return WriteFile(path, PrintLockFile(std::move(after)));
}

}  // namespace hlofarm::client
