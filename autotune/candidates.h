// Asks the back ends about a computation, and picks among their configs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "backends/backend.h"

namespace hlofarm::autotune {

// The back ends in order of preference. For each computation, exactly one of them takes everything.
using BackendList = std::span<const backends::Backend* const>;

// Names a candidate, as payloads and lock files do.
struct CandidateName {
  std::string backend;
  std::string config;
  HF_FIELDS(CandidateName, backend, config);
};

// One config of one back end.
struct Candidate {
  const backends::Backend* backend = nullptr;
  backends::Config config;

  CandidateName name() const { return {backend->name(), config.name}; }
};

// The answers of the back ends that consider a computation.
struct BackendSupport {
  // In order of preference, but the one that the options prefer comes first.
  std::vector<const backends::Backend*> accepting;
  std::vector<options::Refusal> refusals;
};

BackendSupport QueryBackends(BackendList backends, const backends::CompileUnit& unit);

// Returns the first back end that takes everything it considers. The list must have one.
const backends::Backend& UniversalBackend(BackendList backends);

// Says what in a candidate's external calls lies outside the envelope of runtime/calls/envelope.h, if anything does.
std::optional<std::string> CallOutsideEnvelope(const backends::CompileUnit& unit, const Candidate& candidate);

// Returns what runs unless tuning chooses: the default config of the first accepting back end whose external calls lie
// inside the envelope. It adds a refusal for each back end that it passes over.
Candidate ChooseDefault(const backends::CompileUnit& unit, BackendSupport& support);

// Returns nothing if no accepting back end has that config. A name with algorithms in it stands for the listed config
// that has the same settings.
std::optional<Candidate> FindCandidate(const backends::CompileUnit& unit, const BackendSupport& support,
                                       const CandidateName& name);

// The name of a config of a GPU's library begins with the rank of a suggestion, as "plan=2,workspace=32MiB" does.
// Measuring replaces the rank with the algorithm of each call, as in "algorithm=23.2.1+0.14.3,workspace=32MiB".
std::string NameWithAlgorithms(std::string_view config, const std::vector<artifact::Algorithm>& algorithms);
// Returns an empty list unless the name has algorithms in the right form.
std::vector<artifact::Algorithm> AlgorithmsInName(std::string_view config);
// Returns the rest of the name after its first field, starting with the comma.
std::string_view SettingsInName(std::string_view config);

// Gives one algorithm to each of the computation's calls that has a choice of them.
absl::Status SetAlgorithms(const std::vector<artifact::Algorithm>& algorithms,
                           artifact::CompiledComputation& computation);

}  // namespace hlofarm::autotune
