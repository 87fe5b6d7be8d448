#include "autotune/algorithm_names.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm::autotune {
namespace {

constexpr std::string_view kField = "algorithm=";

}  // namespace

std::string NameWithAlgorithms(std::string_view config, const std::vector<artifact::Algorithm>& algorithms) {
  std::vector<std::string> names;
  for (const artifact::Algorithm& algorithm : algorithms) names.push_back(absl::StrJoin(algorithm, "."));
  return Cat(kField, absl::StrJoin(names, "+"), SettingsInName(config));
}

std::vector<artifact::Algorithm> AlgorithmsInName(std::string_view config) {
  if (!config.starts_with(kField)) return {};
  config.remove_suffix(SettingsInName(config).size());
  std::vector<artifact::Algorithm> algorithms;
  for (const absl::string_view name : absl::StrSplit(ToAbsl(config.substr(kField.size())), '+')) {
    artifact::Algorithm& algorithm = algorithms.emplace_back();
    for (const absl::string_view number : absl::StrSplit(name, '.')) {
      if (!absl::SimpleAtoi(number, &algorithm.emplace_back())) return {};
    }
  }
  return algorithms;
}

std::string_view SettingsInName(std::string_view config) {
  return config.substr(std::min(config.find(','), config.size()));
}

absl::Status SetAlgorithms(const std::vector<artifact::Algorithm>& algorithms,
                           artifact::CompiledComputation& computation) {
  const std::vector<artifact::ExternalCall*> calls = runtime::CallsWithAlgorithms(computation);
  if (calls.size() != algorithms.size()) {
    return Invalid("the config names ", algorithms.size(), " algorithms, and ", computation.choice.computation, " has ",
                   calls.size(), " library calls; if it is from a lock file, delete its entry there");
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    calls[i]->algorithm_rank = 0;
    calls[i]->algorithm = algorithms[i];
  }
  return absl::OkStatus();
}

}  // namespace hlofarm::autotune
