// Asks the back ends about a computation, and picks among their configs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace hlofarm::autotune {

// The back ends in order of preference. Exactly one of them takes everything.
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
  std::vector<const backends::Backend*>
      accepting;  // In order of preference, but the one that the options prefer comes first.
  std::vector<options::Refusal> refusals;
};

BackendSupport QueryBackends(BackendList backends, const backends::CompileUnit& unit);

// Returns the back end that takes every computation.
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

}  // namespace hlofarm::autotune
