#include "client/files/yaml.h"

#include <yaml-cpp/depthguard.h>

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/file.h"

namespace hlofarm::client {
namespace {

// Names causes of syntax errors that are hard to see. yaml-cpp may report such an error one line late.
std::string_view HintFor(const std::string& text, int line_index) {
  const std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  for (int index = std::max(line_index - 1, 0); index <= line_index && index < std::ssize(lines); ++index) {
    const absl::string_view line = lines[index];
    if (absl::StrContains(line.substr(0, line.find_first_not_of(" \t")), '\t')) return "; indent with spaces, not tabs";
    if (absl::StrContains(line, "\u00a0")) return "; replace the no-break space near here with a plain one";
    if (absl::StartsWith(line, "```")) return "; remove the lines of Markdown around the YAML";
  }
  return "";
}

}  // namespace

absl::Status ReadYaml(std::string_view contents, const std::function<void(const YAML::Node&)>& read) {
  const auto at = [](const YAML::Exception& error, std::string_view message) {
    return At({error.mark.line + 1, error.mark.column + 1}, Invalid(message));
  };
  std::string storage;
  HF_ASSIGN_OR_RETURN(const std::string_view text, DecodeText(contents, storage));
  // YAML also ends a line at a lone CR. yaml-cpp does not, so a first comment would swallow the whole file.
  const std::string yaml = absl::StrReplaceAll(ToAbsl(text), {{"\r\n", "\n"}, {"\r", "\n"}});
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(yaml, '\n')) {
    ++number;
    if (absl::StartsWith(line, "<<<<<<<"))
      return At({number, 1}, Invalid("this is a merge conflict; keep either side"));
  }
  try {
    const std::vector<YAML::Node> documents = YAML::LoadAll(yaml);
    if (documents.size() > 1)
      RefuseYaml(documents[1], "a second YAML document starts here, and the file may hold only one");
    read(documents.empty() ? YAML::Node() : documents[0]);
    return absl::OkStatus();
  } catch (const YAML::DeepRecursion& error) {
    return at(error, "the YAML nests too deeply");
  } catch (const YAML::ParserException& error) {
    return at(error, Cat(error.msg, HintFor(yaml, error.mark.line)));
  } catch (const YAML::Exception& error) {
    return at(error, error.msg);
  }
}

void RefuseYaml(const YAML::Node& node, const std::string& message) { throw YAML::Exception(node.Mark(), message); }

void CheckFormatVersion(const YAML::Node& root, std::string_view kind, int version) {
  if (!root.IsMap() || !root["version"] || CountAt(root, "version") == version) return;
  RefuseYaml(root["version"], Cat("the ", kind, " has format version ", CountAt(root, "version"),
                                  ", and this hlofarm reads version ", version));
}

void CheckKeys(const YAML::Node& node, const std::vector<std::string_view>& required,
               const std::vector<std::string_view>& optional) {
  std::vector<std::string> keys(required.begin(), required.end());
  keys.insert(keys.end(), optional.begin(), optional.end());
  const std::string known = absl::StrJoin(keys, ", ");
  if (!node.IsMap()) RefuseYaml(node, Cat("expected a map with the keys ", known));
  std::set<std::string, std::less<>> seen;
  for (const auto& entry : node) {
    const std::string& key = entry.first.Scalar();
    if (std::ranges::count(keys, key) == 0)
      RefuseYaml(entry.first, Cat("unknown key '", key, "'; the keys here are ", known));
    if (!seen.insert(key).second) RefuseYaml(entry.first, Cat("the key '", key, "' appears twice"));
  }
  for (const std::string_view name : required) {
    if (!seen.contains(name)) RefuseYaml(node, Cat("the key '", name, "' is missing"));
  }
}

std::string TextAt(const YAML::Node& map, const std::string& key) {
  const YAML::Node value = map[key];
  if (value && !value.IsScalar()) RefuseYaml(value, Cat("'", key, "' must be text"));
  return value ? value.Scalar() : "";
}

bool SwitchAt(const YAML::Node& map, const std::string& key) {
  const YAML::Node value = map[key];
  bool is_on = false;
  if (value && !YAML::convert<bool>::decode(value, is_on)) {
    RefuseYaml(value, Cat("'", key, "' must be true or false, not '", value.Scalar(), "'"));
  }
  return is_on;
}

int64_t CountAt(const YAML::Node& map, const std::string& key) {
  const YAML::Node value = map[key];
  int64_t count = 0;
  if (value && (!absl::SimpleAtoi(value.Scalar(), &count) || count < 0)) {
    RefuseYaml(value, Cat("'", key, "' must be a whole number, and not negative"));
  }
  return count;
}

}  // namespace hlofarm::client
