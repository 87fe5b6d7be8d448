#include "autotune/candidates.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "autotune/algorithm_names.h"
#include "backends/cuda_toolkit.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/ir/printer.h"
#include "jobs/stages.h"
#include "runtime/calls/envelope.h"

namespace hlofarm {
namespace {

constexpr size_t kKeyDigits = 32;
constexpr size_t kMaxShown = 4;

std::string Listed(std::vector<std::string> words) {
  if (words.size() > kMaxShown) {
    words.resize(kMaxShown);
    words.emplace_back("...");
  }
  return absl::StrJoin(words, " ");
}

// Such as "dot tanh add of f32[8,64] f32[64,32] giving f32[8,32]".
std::string Describe(const Computation& region) {
  std::vector<std::string> ops;
  for (const Trait trait : {kCostly, kElementwise, kMovesData}) {
    for (const Instruction& op : region.instructions) {
      const std::string name(Name(op.opcode));
      if (Has(op.opcode, trait) && std::ranges::count(ops, name) == 0) ops.push_back(name);
    }
  }
  const auto shapes = [&](const std::vector<Value>& values) {
    std::vector<std::string> texts;
    for (const Value value : values) texts.push_back(region.shape(value).ToString());
    return Listed(std::move(texts));
  };
  return Cat(ops.empty() ? "values" : Listed(ops), region.parameters.empty() ? "" : " of ", shapes(region.parameters),
             " giving ", shapes(region.results));
}

}  // namespace

absl::StatusOr<RegionJob> RegionJob::Read(std::string_view payload) {
  HF_ASSIGN_OR_RETURN(RegionJob job, Decode<RegionJob>(payload));
  HF_ASSIGN_OR_RETURN(const Target target, Target::Parse(job.target));
  if (job.compiler != CompilerVersion())
    return Unsupported("the job is for ", job.compiler, "; this worker has ", CompilerVersion());
  if (target.device == DeviceKind::kCpu) return job;
  HF_ASSIGN_OR_RETURN(const std::string toolkit, CudaToolkitVersion());
  if (toolkit != target.toolkit)
    return Unsupported("the job is for CUDA ", target.toolkit, "; this worker has CUDA ", toolkit);
  return job;
}

// The region enters as text, which changes less from release to release than its encoding does.
Choice RegionJob::Named() const {
  return {Digest::Of(Cat(target, "\n", prefer, "\n", starters, "\n", Print(region))).Hex().substr(0, kKeyDigits),
          Describe(region)};
}

bool RegionJob::NeedsTriton() const {
  const std::string_view name = TritonBackend().name();
  return pin ? pin->backend == name : prefer == name && !TritonBackend().Refuses(subject());
}

Offers AskBackends(const Subject& subject, std::string_view prefer) {
  Offers offers;
  for (const Backend* backend : AllBackends()) {
    if (!backend->Considers(subject)) continue;
    if (std::optional<Objection> objection = backend->Refuses(subject)) {
      offers.refusals.push_back({std::string(backend->name()), std::move(objection->reason)});
      offers.verdicts.push_back({std::string(backend->name()), objection->kind});
    } else {
      offers.takers.insert(backend->name() == prefer ? offers.takers.begin() : offers.takers.end(), backend);
    }
  }
  return offers;
}

std::optional<std::string> CallOutsideEnvelope(const Subject& subject, const Backend& backend, const Config& config) {
  if (&backend == &LlvmBackend() || config.method == Method::kTriton) return std::nullopt;
  const Computation program = backend.Apply(subject, config);
  for (const Instruction& call : program.instructions) {
    if (call.opcode != Opcode::kCall || !IsLibraryCall(call)) continue;
    for (const RoutineStep& step : backend.Lower(*call.bodies[0], subject.target, config).steps) {
      if (std::optional<std::string> excess = OutsideEnvelope(step)) return excess;
    }
  }
  return std::nullopt;
}

Candidate ChooseDefault(const Subject& subject, Offers& offers) {
  for (const Backend* backend : offers.takers) {
    Config config = backend->DefaultConfig(subject);
    const std::optional<std::string> excess = CallOutsideEnvelope(subject, *backend, config);
    if (!excess) return {backend, std::move(config)};
    const std::string name(backend->name());
    offers.refusals.push_back({name, Cat("no sweep has covered ", *excess, ", so it runs only if tuning checks it")});
    offers.verdicts.push_back({name, Verdict::Kind::kRefusedShape});
  }
  HF_FATAL("generated code takes every region");
}

std::optional<Candidate> FindCandidate(const Subject& subject, const Offers& offers, const RegionJob::Pin& pin) {
  const auto backend = std::ranges::find(offers.takers, pin.backend, &Backend::name);
  if (backend == offers.takers.end()) return std::nullopt;
  const bool names_algorithms = subject.target.device == DeviceKind::kCuda && !AlgorithmsInName(pin.config).empty();
  for (const auto list : {&Backend::ListConfigs, &Backend::ListEveryConfig}) {
    for (Config& config : ((*backend)->*list)(subject)) {
      if (names_algorithms && SettingsInName(config.name) == SettingsInName(pin.config)) config.name = pin.config;
      if (config.name == pin.config) return Candidate{*backend, std::move(config)};
    }
  }
  return std::nullopt;
}

}  // namespace hlofarm
