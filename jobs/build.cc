// The build job, which compiles one candidate of one computation.
#include <algorithm>
#include <set>

#include "autotune/algorithm_names.h"
#include "autotune/choices.h"
#include "backends/opaque_call.h"
#include "compiler/cost/cost_model.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm {
namespace {

// A fallback may add this much scratch, which is enough for a library's usual workspace.
constexpr int64_t kFreeFallbackBytes = 32 << 20;

std::vector<std::string> OpsOf(const Computation& computation) {
  std::set<std::string> names;
  for (const Instruction& op : computation.instructions) {
    if (op.opcode != Opcode::kParameter && op.opcode != Opcode::kGetResult) names.emplace(Name(op.opcode));
  }
  return {names.begin(), names.end()};
}

// A host with other GPU libraries cannot run a call outside the envelope, so the artifact carries untuned steps too.
// They share the scratch, so generated code replaces a default that needs far more of it.
absl::Status AddFallbackIfNeeded(const CompileUnit& unit, const Candidate& untuned, BuildContext& context,
                                 BuiltComputation& built) {
  const auto is_outside = [](const ComputationStep& step) { return OutsideEnvelope(step).has_value(); };
  if (!unit.target().is_gpu() || std::ranges::none_of(built.compiled.steps, is_outside)) return absl::OkStatus();
  HF_ASSIGN_OR_RETURN(BuiltComputation fallback, untuned.backend->Compile(unit, untuned.config, context));
  const int64_t max_scratch = built.compiled.scratch_bytes + kFreeFallbackBytes + InterfaceBytes(unit.computation);
  if (fallback.compiled.scratch_bytes > max_scratch) {
    const Backend& universal = UniversalBackend(AllBackends());
    HF_ASSIGN_OR_RETURN(fallback, universal.Compile(unit, universal.DefaultConfig(unit), context));
  }
  SetFallback(std::move(fallback), built);
  return absl::OkStatus();
}

absl::StatusOr<BuiltComputation> BuildWithBackend(const ComputationJob& job, BuildContext& context) {
  const CompileUnit& unit = job.unit;
  BackendSupport support = QueryBackends(AllBackends(), unit);
  const Candidate untuned = ChooseDefault(unit, support);
  const std::optional<Candidate> candidate = job.candidate ? FindCandidate(unit, support, *job.candidate) : untuned;
  if (!candidate) return Internal(job.candidate->backend, " has no config ", job.candidate->config);
  HF_ASSIGN_OR_RETURN(BuiltComputation built, candidate->backend->Compile(unit, candidate->config, context));
  HF_RETURN_IF_ERROR(AddFallbackIfNeeded(unit, untuned, context, built));
  built.compiled.refusals = std::move(support.refusals);
  built.compiled.choice = {.key = ChoiceKey(unit.computation, unit.options),
                           .computation = DescribeComputation(unit.computation),
                           .winner = {candidate->backend->name(), candidate->config.name}};
  if (const std::vector<Algorithm> algorithms = AlgorithmsInName(candidate->config.name); !algorithms.empty()) {
    HF_RETURN_IF_ERROR(SetAlgorithms(algorithms, built.compiled));
  }
  return built;
}

// The choice has no key, since a lock file has nothing to keep for it.
BuiltComputation BuildExternal(const Computation& computation) {
  BuiltComputation built = BuildOpaqueCall(computation);
  built.compiled.choice = {.computation = DescribeComputation(computation),
                           .winner = {"external", FindOpaqueCall(computation)->attr<OpaqueCallAttr>().target},
                           .untuned = "the program that loads the artifact serves it"};
  return built;
}

}  // namespace

absl::StatusOr<BuildOutput> RunBuild(std::string_view payload, KernelCache& cache) {
  const Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(const ComputationJob job, ComputationJob::Read(payload));
  const Computation& computation = job.unit.computation;
  BuildContext context(CompilerVersion(), cache);
  HF_ASSIGN_OR_RETURN(BuiltComputation built,
                      IsOpaqueCall(computation) ? BuildExternal(computation) : BuildWithBackend(job, context));
  built.compiled.ops = OpsOf(computation);
  BuildOutput output{.built = Encode(built),
                     .backend = built.compiled.choice.winner.backend,
                     .kernels_compiled = context.kernels_compiled(),
                     .timings = {{"match", stopwatch.Seconds()}}};
  // "match" is the time that did not go into compiling kernels.
  for (const Timing& timing : context.timings()) {
    output.timings[0].seconds -= timing.seconds;
    output.timings.push_back(timing);
  }
  if (!job.candidate) output.refusals = std::move(built.compiled.refusals);
  return output;
}

}  // namespace hlofarm
