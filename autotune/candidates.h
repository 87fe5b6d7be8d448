// The payload of a build or a match: one region, and what the request asks of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "options/triton.h"

namespace hlofarm {

struct RegionJob {
  // A back end's config, by name.
  struct Pin {
    std::string backend;
    std::string config;
    HF_FIELDS(Pin, backend, config);
  };
  std::string compiler;
  std::string target;
  std::string prefer;
  uint32_t starters = kStartAnywhere;
  Computation region;
  std::optional<Pin> pin;  // Without one, the default is built.
  TritonUse triton = TritonUse::kNone;
  HF_FIELDS_WITHOUT_EQUALITY(compiler, target, prefer, starters, region, pin, triton)

  // Also checks that this worker has the job's compiler and toolkit.
  static absl::StatusOr<RegionJob> Read(std::string_view payload);
  // Of a job that was read, or whose target has parsed before.
  Subject subject() const { return {region, Target::Parse(target).value(), starters}; }
  // A choice with only its key and its description.
  Choice Named() const;
  // To be built.
  bool NeedsTriton() const;
};

// What the back ends say about a region.
struct Offers {
  std::vector<const Backend*> takers;  // In order of preference.
  std::vector<Refusal> refusals;
  std::vector<Verdict> verdicts;  // One for each refusal.
};

Offers AskBackends(const Subject& subject, std::string_view prefer);

struct Candidate {
  const Backend* backend = nullptr;
  Config config;
};

// What lies outside the envelope of runtime/calls/envelope.h in the library calls of a config, or nothing.
std::optional<std::string> CallOutsideEnvelope(const Subject& subject, const Backend& backend, const Config& config);

// What runs unless tuning chooses: the first config of the first taker whose library calls lie inside the envelope of
// the sweeps. Adds a refusal for each taker that it passes over.
Candidate ChooseDefault(const Subject& subject, Offers& offers);

// Empty if no taker has that config. One that names algorithms is the listed config with its settings, under that name.
std::optional<Candidate> FindCandidate(const Subject& subject, const Offers& offers, const RegionJob::Pin& pin);

}  // namespace hlofarm
