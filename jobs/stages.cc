#include "jobs/stages.h"

#include <algorithm>

#include "autotune/algorithm_names.h"
#include "autotune/candidates.h"
#include "autotune/selection.h"
#include "backends/routine.h"
#include "compiler/buffers/link.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/partition.h"
#include "compiler/import/reader.h"
#include "compiler/passes/pipeline.h"
#include "jobs/provenance.h"
#include "runtime/calls/envelope.h"

namespace hlofarm {
namespace {

// Smaller constants travel inside the plan.
constexpr size_t kLargeConstantBytes = 1 << 16;
// Enough for a library's usual workspace.
constexpr int64_t kFreeFallbackBytes = 32 << 20;

struct Plan {
  std::string target;
  std::vector<Shape> parameters;
  std::vector<Shape> results;
  std::vector<Donation> donations;
  bool takes_seed = false;
  Computation program;
  std::vector<Decision> decisions;                    // For each region.
  std::vector<std::optional<std::string>> constants;  // Empty for a large one.
  bool has_lock = false;
  Provenance provenance;
  HF_FIELDS_WITHOUT_EQUALITY(target, parameters, results, donations, takes_seed, program, decisions, constants,
                             has_lock, provenance)
};

// A preference cannot matter to a region unless that back end and another consider it.
std::string PreferenceFor(const Subject& subject, const std::string& prefer) {
  if (prefer.empty()) return "";
  std::vector<std::string_view> names;
  for (const Backend* backend : AllBackends()) {
    // Triton considers nearly every region, so counting it would change the keys of older lock files.
    if (backend == &TritonBackend() && backend->name() != prefer) continue;
    if (backend->Considers(subject)) names.push_back(backend->name());
  }
  return names.size() > 1 && std::ranges::count(names, prefer) > 0 ? prefer : "";
}

// A host with other libraries cannot run a call outside the envelope, so the artifact carries the untuned steps too.
// They share the scratch, so generated code stands in for a default that needs far more of it.
absl::Status AddFallbackIfNeeded(const Subject& subject, const Candidate& untuned, KernelCache& cache,
                                 BuildCounts& counts, BuiltRegion& built) {
  const auto is_outside = [](const RoutineStep& step) { return OutsideEnvelope(step).has_value(); };
  if (subject.target.device != DeviceKind::kCuda || std::ranges::none_of(built.routine.steps, is_outside))
    return absl::OkStatus();
  HF_ASSIGN_OR_RETURN(BuiltRegion fallback, BuildRegion(subject, *untuned.backend, untuned.config, cache, counts));
  if (fallback.routine.scratch_bytes >
      built.routine.scratch_bytes + kFreeFallbackBytes + InterfaceBytes(subject.region)) {
    HF_ASSIGN_OR_RETURN(fallback,
                        BuildRegion(subject, LlvmBackend(), LlvmBackend().DefaultConfig(subject), cache, counts));
  }
  SetFallback(std::move(fallback), built);
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> StepNames() {
  std::vector<std::string> names = {"plan/read",          "plan/fuse",     "plan/partition", "build/match",
                                    "build/llvm",         "build/triton",  "match/list",     "match/reference",
                                    "measure/fill",       "measure/check", "measure/time",   "link/assign-buffers",
                                    "link/write-artifact"};
  for (const std::string_view pass : PassNames()) names.push_back(Cat("plan/", pass));
  return names;
}

absl::StatusOr<PlanOutput> RunPlan(std::string_view model, const CompileOptions& options,
                                   const Diagnostics& diagnostics) {
  HF_ASSIGN_OR_RETURN(const Target target, Target::Parse(options.target));
  PlanOutput output;
  Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(Model module, ReadModule(model));
  output.timings.push_back({"read", stopwatch.Lap()});
  Plan plan{options.target, module.ParameterShapes(), module.entry.ShapesOf(module.entry.results), module.donations,
            module.takes_seed};

  const bool gpu = target.device == DeviceKind::kCuda;
  const PassOptions pass_options{.massively_parallel = gpu,
                                 .fast_narrow_dots = gpu,
                                 .highest_precision = options.highest_matmul_precision,
                                 .sm = target.sm};
  HF_ASSIGN_OR_RETURN(const Computation optimized,
                      Optimize(std::move(module.entry), pass_options,
                               {diagnostics.verify_each_pass, diagnostics.dump_folder, &output.timings}));
  stopwatch.Lap();
  const Computation fused = Fuse(optimized);
  output.timings.push_back({"fuse", stopwatch.Lap()});

  Partition partition = PartitionProgram(fused);
  if (!diagnostics.dump_folder.empty()) HF_RETURN_IF_ERROR(DumpRegions(partition, diagnostics.dump_folder));
  std::vector<RegionJob> jobs;
  for (Region& region : partition.regions) {
    Subject subject{std::move(region.body), target, gpu ? kStartAnywhere : options.tuning.starters};
    std::string prefer = PreferenceFor(subject, options.prefer);
    const TritonUse triton = TritonBackend().Considers(subject) ? options.triton : TritonUse::kNone;
    jobs.push_back({std::string(CompilerVersion()), options.target, std::move(prefer), subject.starters,
                    std::move(subject.region), std::nullopt, triton});
    output.computations += region.calls;
  }
  HF_ASSIGN_OR_RETURN(Agenda agenda, PlanTuning(partition.program, target.device, options.tuning, jobs));
  output.to_tune = std::move(agenda.to_tune);
  plan.decisions = std::move(agenda.decisions);
  plan.has_lock = options.tuning.has_lock;
  for (const RegionJob& job : jobs) {
    if (job.NeedsTriton()) output.need_triton.push_back(output.distinct.size());
    std::string payload = Encode(job);
    output.distinct.push_back({Digest::Of(payload), std::move(payload)});
  }
  for (const Tensor& constant : partition.constants) {
    std::optional<std::string>& inside = plan.constants.emplace_back();
    (constant.bytes().size() < kLargeConstantBytes ? inside.emplace() : output.constants.emplace_back()) =
        constant.bytes();
  }
  plan.provenance = DescribeProgram(partition, jobs, std::move(module.sources), options);
  plan.program = std::move(partition.program);
  output.plan = Encode(plan);
  output.timings.push_back({"partition", stopwatch.Lap()});
  return output;
}

absl::StatusOr<BuildOutput> RunBuild(std::string_view payload, KernelCache& cache) {
  const Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(const RegionJob job, RegionJob::Read(payload));
  const Subject subject = job.subject();
  Offers offers = AskBackends(subject, job.prefer);
  const Candidate untuned = ChooseDefault(subject, offers);
  const std::optional<Candidate> candidate = job.pin ? FindCandidate(subject, offers, *job.pin) : untuned;
  if (!candidate) return Internal(job.pin->backend, " has no config ", job.pin->config);
  BuildCounts counts;
  HF_ASSIGN_OR_RETURN(BuiltRegion built, BuildRegion(subject, *candidate->backend, candidate->config, cache, counts));
  HF_RETURN_IF_ERROR(AddFallbackIfNeeded(subject, untuned, cache, counts, built));
  built.routine.refusals = std::move(offers.refusals);
  built.routine.choice = job.Named();
  built.routine.choice.winner = {std::string(candidate->backend->name()), candidate->config.name};
  if (const std::vector<Algorithm> algorithms = AlgorithmsInName(candidate->config.name); !algorithms.empty()) {
    HF_RETURN_IF_ERROR(SetAlgorithms(algorithms, built.routine));
  }
  std::vector<Timing> timings = {{"match", stopwatch.Seconds() - counts.kernel_seconds - counts.triton_seconds},
                                 {"llvm", counts.kernel_seconds}};
  if (counts.triton_seconds > 0) timings.push_back({"triton", counts.triton_seconds});
  return BuildOutput{Encode(built), built.routine.choice.winner.backend, counts.kernels_compiled, std::move(timings),
                     job.pin ? std::vector<Verdict>{} : std::move(offers.verdicts)};
}

absl::StatusOr<LinkOutput> RunLink(std::string_view plan_bytes, const std::vector<std::string_view>& built,
                                   const std::vector<std::string_view>& constants) {
  Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(Plan plan, Decode<Plan>(plan_bytes));
  HF_ASSIGN_OR_RETURN(const Target target, Target::Parse(plan.target));
  if (built.size() != plan.decisions.size() ||
      constants.size() != std::count(plan.constants.begin(), plan.constants.end(), std::nullopt)) {
    return Internal("link did not get what its plan asks for");
  }
  Artifact artifact = ArtifactFor(target);
  artifact.parameters = plan.parameters;
  artifact.results = plan.results;
  artifact.takes_seed = plan.takes_seed;
  artifact.donors.assign(plan.results.size(), -1);
  for (const Donation& donation : plan.donations) artifact.donors[donation.result] = donation.parameter;
  auto large = constants.begin();
  for (std::optional<std::string>& constant : plan.constants) {
    artifact.constants.push_back(constant ? *std::move(constant) : std::string(*large++));
  }
  std::vector<BuiltRegion> regions(built.size());
  std::vector<Callee> callees;
  for (size_t i = 0; i < built.size(); ++i) {
    HF_ASSIGN_OR_RETURN(regions[i], Decode<BuiltRegion>(built[i]));
    plan.decisions[i].Complete(regions[i].routine.choice);
    callees.push_back({regions[i].overwrites, regions[i].routine.scratch_bytes});
  }
  AddRoutines(regions, artifact);

  LinkedProgram linked = LinkProgram(plan.program, callees, plan.donations, target.alignment());
  FollowSchedule(plan.program, linked, plan.provenance);
  artifact.steps = std::move(linked.steps);
  artifact.scratch_bytes = linked.scratch_bytes;
  LinkOutput output{.peak_bytes = artifact.PeakBytes(), .timings = {{"assign-buffers", stopwatch.Lap()}}};
  if (plan.has_lock) std::ranges::transform(artifact.routines, std::back_inserter(output.choices), &Routine::choice);
  for (Routine& routine : artifact.routines) {
    output.chosen.push_back({routine.choice.winner.backend});
    StateAbsences(routine);
    WarnOfRejectedBackends(routine.choice, output.warnings);
  }
  output.artifact = WriteArtifact(artifact, plan.provenance);
  output.timings.push_back({"write-artifact", stopwatch.Lap()});
  return output;
}

}  // namespace hlofarm
