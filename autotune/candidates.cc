#include "autotune/candidates.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm::autotune {
namespace {

constexpr std::string_view kAlgorithmField = "algorithm=";

}  // namespace

BackendSupport QueryBackends(BackendList backends, const backends::CompileUnit& unit) {
  BackendSupport support;
  for (const backends::Backend* backend : backends) {
    if (!backend->Considers(unit)) continue;
    if (std::optional<options::Refusal> refusal = backend->Refuses(unit)) {
      refusal->backend = backend->name();
      support.refusals.push_back(*std::move(refusal));
    } else {
      const bool is_preferred = backend->name() == unit.options.prefer;
      support.accepting.insert(is_preferred ? support.accepting.begin() : support.accepting.end(), backend);
    }
  }
  return support;
}

const backends::Backend& UniversalBackend(BackendList backends) {
  return **std::ranges::find_if(backends, [](const auto* backend) { return backend->info().takes_everything; });
}

std::optional<std::string> CallOutsideEnvelope(const backends::CompileUnit& unit, const Candidate& candidate) {
  for (artifact::ExternalCall& call : candidate.backend->ListExternalCalls(unit, candidate.config)) {
    if (std::optional<std::string> excess = runtime::OutsideEnvelope(std::move(call))) return excess;
  }
  return std::nullopt;
}

Candidate ChooseDefault(const backends::CompileUnit& unit, BackendSupport& support) {
  for (const backends::Backend* backend : support.accepting) {
    Candidate candidate{backend, backend->DefaultConfig(unit)};
    const std::optional<std::string> excess = CallOutsideEnvelope(unit, candidate);
    if (!excess) return candidate;
    support.refusals.push_back(
        {.backend = backend->name(),
         .kind = options::Refusal::Kind::kRefusedShape,
         .reason = Cat("no sweep has covered ", *excess, ", so it runs only if tuning checks it")});
  }
  HF_FATAL("one back end must take every computation");
}

std::optional<Candidate> FindCandidate(const backends::CompileUnit& unit, const BackendSupport& support,
                                       const CandidateName& name) {
  const auto backend = std::ranges::find(support.accepting, name.backend, &backends::Backend::name);
  if (backend == support.accepting.end()) return std::nullopt;
  const bool has_algorithms = unit.target().is_gpu() && !AlgorithmsInName(name.config).empty();
  // The first list is much shorter, and nearly always has the config.
  for (const auto list : {&backends::Backend::ListConfigs, &backends::Backend::ListEveryConfig}) {
    for (backends::Config& config : ((*backend)->*list)(unit)) {
      if (has_algorithms && SettingsInName(config.name) == SettingsInName(name.config)) config.name = name.config;
      if (config.name == name.config) return Candidate{*backend, std::move(config)};
    }
  }
  return std::nullopt;
}

std::string NameWithAlgorithms(std::string_view config, const std::vector<artifact::Algorithm>& algorithms) {
  std::vector<std::string> names;
  for (const artifact::Algorithm& algorithm : algorithms) names.push_back(absl::StrJoin(algorithm, "."));
  return Cat(kAlgorithmField, absl::StrJoin(names, "+"), SettingsInName(config));
}

std::vector<artifact::Algorithm> AlgorithmsInName(std::string_view config) {
  if (!config.starts_with(kAlgorithmField)) return {};
  config.remove_suffix(SettingsInName(config).size());
  std::vector<artifact::Algorithm> algorithms;
  for (const absl::string_view name : absl::StrSplit(ToAbsl(config.substr(kAlgorithmField.size())), '+')) {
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
