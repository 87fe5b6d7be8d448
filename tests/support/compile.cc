#include "tests/support/compile.h"

#include <map>
#include <random>

#include "compiler/ir/printer.h"
#include "runtime/executor/executable.h"
#include "tests/support/large_program.h"

namespace hlofarm {
namespace {

class MemoryCache : public KernelCache {
 public:
  std::optional<std::string> Find(const Digest& key) override {
    const auto found = kernels_.find(key);
    return found == kernels_.end() ? std::nullopt : std::optional(found->second);
  }
  void Insert(const Digest& key, std::string_view kernel) override { kernels_.emplace(key, kernel); }

 private:
  std::map<Digest, std::string> kernels_;
};

class NoSupervisor : public Supervisor {
 public:
  void Enter(int /*candidate*/, double /*most_seconds*/) override {}
  void Leave() override {}
};

absl::StatusOr<std::string> Pinned(std::string_view payload, const Picker& pick) {
  HF_ASSIGN_OR_RETURN(RegionJob job, RegionJob::Read(payload));
  const Subject subject = job.subject();
  std::vector<RegionJob::Pin> pins;
  for (const Backend* backend : AskBackends(subject, job.prefer).takers) {
    for (const Config& config : backend->ListConfigs(subject))
      pins.push_back({std::string(backend->name()), config.name});
  }
  job.pin = pick(pins);
  return Encode(job);
}

bool AllowsTf32(const CompileOptions& options) {
  return options.target.starts_with("cuda") && !options.highest_matmul_precision;
}

absl::Status CheckProgram(const RandomProgram& program, uint64_t seed, const CompileOptions& options, bool any_config) {
  std::mt19937_64 random(seed);
  // First a back end, so that one with few configs gets its turn.
  const Picker any = [&](std::vector<RegionJob::Pin> pins) {
    // Triton is optional and slow to build, so it is only tested where it is preferred.
    if (options.prefer != "triton") std::erase_if(pins, [](const auto& pin) { return pin.backend == "triton"; });
    const std::string backend = BackendNames()[random() % BackendNames().size()];
    if (std::ranges::count(pins, backend, &RegionJob::Pin::backend) > 0)
      std::erase_if(pins, [&](const auto& pin) { return pin.backend != backend; });
    return pins[random() % pins.size()];
  };
  HF_ASSIGN_OR_RETURN(Artifact artifact, CompileInProcess(Print(program.module), options, any_config ? any : Picker()));
  for (const Routine& routine : artifact.routines) {
    for (const Trial& trial : routine.choice.others) {
      if (!trial.rejection.empty())
        return Internal(routine.choice.computation, ": ", trial.backend, " ", trial.config, ": ", trial.rejection);
    }
  }
  HF_ASSIGN_OR_RETURN(const std::vector<Tensor> results, RunArtifact(std::move(artifact), program.arguments));
  return CheckResults(program, results);
}

}  // namespace

absl::StatusOr<std::string> TuneInProcess(std::string_view payload, Effort effort, const Tamper& tamper) {
  HF_ASSIGN_OR_RETURN(const MatchOutput matched, RunMatch(payload, effort));
  MemoryCache cache;
  std::vector<std::string> built;
  for (const std::string& candidate : matched.candidates) {
    HF_ASSIGN_OR_RETURN(const BuildOutput output, RunBuild(candidate, cache));
    HF_ASSIGN_OR_RETURN(BuiltRegion region, Decode<BuiltRegion>(output.built));
    if (tamper) tamper(static_cast<int>(built.size()), region);
    built.push_back(Encode(region));
  }
  std::vector<Contender> contenders;
  for (const std::string& bytes : built) contenders.push_back({bytes});
  NoSupervisor supervisor;
  HF_ASSIGN_OR_RETURN(MeasureOutput measured, RunMeasure(matched.contest, contenders, supervisor));
  return std::move(measured.built);
}

absl::StatusOr<Artifact> CompileInProcess(std::string_view model, CompileOptions options, const Picker& pick) {
  HF_ASSIGN_OR_RETURN(options.target, ResolveTarget(options.target));
  HF_ASSIGN_OR_RETURN(const PlanOutput plan, RunPlan(model, options, {.verify_each_pass = true}));
  MemoryCache cache;
  std::vector<std::string> built(plan.distinct.size());
  for (const uint32_t i : plan.to_tune) {
    HF_ASSIGN_OR_RETURN(built[i], TuneInProcess(plan.distinct[i].payload, options.tuning.effort));
  }
  for (size_t i = 0; i < built.size(); ++i) {
    if (!built[i].empty()) continue;
    HF_ASSIGN_OR_RETURN(const std::string payload,
                        pick ? Pinned(plan.distinct[i].payload, pick) : plan.distinct[i].payload);
    HF_ASSIGN_OR_RETURN(BuildOutput output, RunBuild(payload, cache));
    built[i] = std::move(output.built);
  }
  HF_ASSIGN_OR_RETURN(const LinkOutput linked,
                      RunLink(plan.plan, {built.begin(), built.end()}, {plan.constants.begin(), plan.constants.end()}));
  return ReadArtifact(linked.artifact);
}

absl::StatusOr<std::vector<Tensor>> RunArtifact(Artifact artifact, std::span<const Tensor> arguments) {
  HF_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> executable, Executable::Load(std::move(artifact)));
  return executable->Call(arguments);
}

absl::Status CheckRandomProgram(uint64_t seed, const CompileOptions& options, bool any_config) {
  return CheckProgram(MakeRandomProgram(seed, {.allow_tf32 = AllowsTf32(options)}), seed, options, any_config);
}

absl::Status CheckLargeProgram(uint64_t seed, const CompileOptions& options, bool any_config) {
  return CheckProgram(MakeLargeProgram(seed, AllowsTf32(options)), seed, options, any_config);
}

}  // namespace hlofarm
