#include "autotune/candidates.h"

#include <algorithm>

#include "autotune/algorithm_names.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm::autotune {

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
  return **std::ranges::find_if(backends,
                                [](const backends::Backend* backend) { return backend->info().takes_everything; });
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

}  // namespace hlofarm::autotune
