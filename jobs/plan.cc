#include "jobs/plan.h"

#include "autotune/choices.h"
#include "autotune/tuning_job.h"
#include "backends/built_computation.h"
#include "compiler/import/reader.h"
#include "compiler/pass_options.h"
#include "compiler/passes/packed_arrays.h"
#include "compiler/pipeline.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"

namespace hlofarm::jobs {
namespace {

// Smaller constants travel inside the plan.
constexpr size_t kLargeConstantBytes = 1 << 16;

// The artifact has the shapes that the user wrote, and the model is left with those of their buffers.
artifact::Artifact StartArtifact(compiler::Model& model, const options::Target& target) {
  artifact::Artifact artifact{.target = target,
                              .compiler = std::string(CompilerVersion()),
                              .parameters = model.ParameterShapes(),
                              .results = model.entry.ShapesOf(model.entry.results),
                              .donors = std::vector<int>(model.entry.results.size(), -1),
                              .takes_seed = model.takes_seed};
  artifact.packs_4_bit_arrays = compiler::PackInterface(model);
  for (const compiler::Donation& donation : model.donations) artifact.donors[donation.result] = donation.parameter;
  return artifact;
}

// An algorithm that has no expansion may find no back end.
absl::Status CheckHasBackend(const backends::CompileUnit& unit) {
  const compiler::Instruction* algorithm = compiler::FindAlgorithm(unit.computation);
  if (algorithm == nullptr) return absl::OkStatus();
  const autotune::BackendSupport support = autotune::QueryBackends(AllBackends(), unit);
  if (!support.accepting.empty()) return absl::OkStatus();
  std::string reasons;
  for (const options::Refusal& refusal : support.refusals) Append(reasons, "; ", refusal.backend, ": ", refusal.reason);
  return At(algorithm->origin.position,
            Unsupported("no back end takes ", autotune::DescribeComputation(unit.computation), reasons));
}

// An algorithm often has one back end that is far ahead of the others. Measuring it alone would decide nothing.
bool HasOneCandidate(const backends::CompileUnit& unit, options::Effort effort) {
  return compiler::FindAlgorithm(unit.computation) &&
         autotune::ListCandidates(AllBackends(), unit, effort).candidates.size() == 1;
}

// Decides for each computation whether it is taken from the lock file, tuned, or left at its default.
absl::Status PlanComputations(compiler::Partition& partition, const options::CompileOptions& options, ModelPlan& plan,
                              PlanOutput& output) {
  // Each job starts from a copy of the options, and a lock file can be large.
  options::CompileOptions without_entries = options;
  without_entries.choices.clear();
  std::vector<backends::CompileUnit> units;
  for (compiler::DistinctComputation& distinct : partition.computations) {
    units.push_back(ComputationJob::For(std::move(distinct.body), without_entries).unit);
    HF_RETURN_IF_ERROR(CheckHasBackend(units.back()));
    output.computations += distinct.calls;
  }
  HF_ASSIGN_OR_RETURN(autotune::LockedChoices lock, autotune::ApplyLock(AllBackends(), units, options));
  plan.warnings = std::move(lock.warnings);
  std::vector<bool> is_decided;
  for (size_t i = 0; i < units.size(); ++i) {
    const bool has_no_rival = options.effort != options::Effort::kOff && HasOneCandidate(units[i], options.effort);
    is_decided.push_back(lock.choices[i] || backends::IsOpaqueCall(units[i].computation) || has_no_rival);
    plan.notes.push_back(
        {.locked = std::move(lock.choices[i]),
         .why_untuned = options.effort == options::Effort::kOff ? "tuning is off" : "a minor share of the run time"});
    if (has_no_rival) plan.notes.back().why_untuned = "no other candidate is promising";
  }
  output.to_tune = autotune::SelectForTuning(AllBackends(), partition.program, units, is_decided, options);
  for (const uint32_t i : output.to_tune) {
    plan.notes[i] = {.why_untuned = "the deadline came first",
                     .skipped = autotune::SkippedBackends(AllBackends(), units[i])};
  }
  for (size_t i = 0; i < units.size(); ++i) {
    ComputationJob job{.compiler = std::string(CompilerVersion()), .unit = std::move(units[i])};
    if (const std::optional<options::Choice>& entry = plan.notes[i].locked)
      job.candidate = {entry->winner.backend, entry->winner.config};
    output.distinct.push_back(job.ToInput());
  }
  return absl::OkStatus();
}

void PlanConstants(const std::vector<Tensor>& constants, ModelPlan& plan, PlanOutput& output) {
  plan.constants.resize(constants.size());
  for (int i = 0; i < std::ssize(constants); ++i) {
    const std::string_view bytes = constants[i].bytes();
    if (bytes.size() < kLargeConstantBytes) {
      plan.constants[i] = bytes;
    } else {
      plan.large_constants.push_back(artifact::OmitConstant(i, bytes));
      output.constants.emplace_back(bytes);
    }
  }
}

}  // namespace

absl::StatusOr<PlanOutput> RunPlan(std::string_view model, const options::CompileOptions& options,
                                   const options::Diagnostics& diagnostics) {
  PlanOutput output;
  Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(compiler::Model module, compiler::ReadModule(model, {.opaque_targets = options.external_calls}));
  output.timings.push_back({"read", stopwatch.Lap()});
  ModelPlan plan{
      .artifact = StartArtifact(module, options.target), .donations = module.donations, .has_lock = options.has_lock};

  const compiler::PipelineHooks hooks{
      .verify = diagnostics.verify_each_pass, .dump_folder = diagnostics.dump_folder, .timings = &output.timings};
  HF_ASSIGN_OR_RETURN(const compiler::Computation optimized,
                      compiler::Optimize(std::move(module.entry), compiler::PassOptionsFor(options), hooks));
  HF_ASSIGN_OR_RETURN(compiler::Partition partition,
                      compiler::FuseAndPartition(optimized, options.target.device(), hooks));

  stopwatch.Lap();
  plan.provenance = DescribeProgram(partition, std::move(module.sources), options);
  HF_RETURN_IF_ERROR(PlanComputations(partition, options, plan, output));
  PlanConstants(partition.constants, plan, output);
  plan.program = std::move(partition.program);
  output.plan = Encode(plan);
  output.timings.back().seconds += stopwatch.Lap();  // The rest of planning counts as "partition".
  return output;
}

}  // namespace hlofarm::jobs
