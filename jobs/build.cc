// The build job, which compiles one candidate of one computation.
#include <algorithm>
#include <set>

#include "autotune/candidates.h"
#include "autotune/choices.h"
#include "backends/built_computation.h"
#include "compiler/cost/cost_model.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/host_needs.h"

namespace hlofarm::jobs {
namespace {

// A fallback may add this much scratch, which is enough for a library's usual workspace.
constexpr int64_t kFreeFallbackBytes = 32 << 20;

std::vector<std::string> OpsOf(const compiler::Computation& computation) {
  std::set<std::string> names;
  for (const compiler::Instruction& op : computation.instructions) {
    if (op.opcode != compiler::Opcode::kParameter && op.opcode != compiler::Opcode::kGetResult)
      names.emplace(Name(op.opcode));
    if (!Has(op.opcode, compiler::kControlFlow)) continue;
    for (const compiler::Body& body : op.bodies) {
      for (std::string& name : OpsOf(*body)) names.insert(std::move(name));
    }
  }
  return {names.begin(), names.end()};
}

// Returns the first default config that needs no library that a host may lack, and no check by tuning.
std::optional<autotune::Candidate> FindPortableCandidate(const backends::CompileUnit& unit,
                                                         const autotune::BackendSupport& support) {
  for (const backends::Backend* backend : support.accepting) {
    autotune::Candidate candidate{backend, backend->DefaultConfig(unit)};
    const std::vector<artifact::ExternalCall> calls = backend->ListExternalCalls(unit, candidate.config);
    if (!runtime::HostsMayLackLibrary({calls.begin(), calls.end()}, unit.target().device()) &&
        !autotune::CallOutsideEnvelope(unit, candidate)) {
      return candidate;
    }
  }
  return std::nullopt;
}

// A host may lack an optional library, and one with other GPU libraries cannot run a call outside the envelope. The
// artifact then carries other steps too. Generated code replaces a default that needs far more scratch.
absl::Status AddFallbackIfNeeded(const backends::CompileUnit& unit, const autotune::BackendSupport& support,
                                 backends::BuildContext& context, backends::BuiltComputation& built) {
  const auto is_outside = [](const auto& step) { return runtime::OutsideEnvelope(step).has_value(); };
  const bool may_go_stale = unit.target().is_gpu() && std::ranges::any_of(built.compiled.steps, is_outside);
  if (!may_go_stale && !runtime::HostsMayLackLibrary(built.compiled.steps, unit.target().device()))
    return absl::OkStatus();
  const std::optional<autotune::Candidate> portable = FindPortableCandidate(unit, support);
  if (!portable) return absl::OkStatus();
  HF_ASSIGN_OR_RETURN(backends::BuiltComputation fallback, portable->backend->Compile(unit, portable->config, context));
  const int64_t max_scratch =
      built.compiled.scratch_bytes + kFreeFallbackBytes + compiler::InterfaceBytes(unit.computation);
  if (fallback.compiled.scratch_bytes > max_scratch && !compiler::FindAlgorithm(unit.computation)) {
    const backends::Backend& universal = autotune::UniversalBackend(support.accepting);
    HF_ASSIGN_OR_RETURN(fallback, universal.Compile(unit, universal.DefaultConfig(unit), context));
  }
  backends::SetFallback(std::move(fallback), built);
  return absl::OkStatus();
}

absl::StatusOr<backends::BuiltComputation> BuildWithBackend(const ComputationJob& job,
                                                            backends::BuildContext& context) {
  const backends::CompileUnit& unit = job.unit;
  autotune::BackendSupport support = autotune::QueryBackends(AllBackends(), unit);
  const autotune::Candidate untuned = autotune::ChooseDefault(unit, support);
  const std::optional<autotune::Candidate> candidate =
      job.candidate ? autotune::FindCandidate(unit, support, *job.candidate) : untuned;
  if (!candidate) return Internal(job.candidate->backend, " has no config ", job.candidate->config);
  HF_ASSIGN_OR_RETURN(backends::BuiltComputation built, candidate->backend->Compile(unit, candidate->config, context));
  HF_RETURN_IF_ERROR(AddFallbackIfNeeded(unit, support, context, built));
  built.compiled.refusals = std::move(support.refusals);
  built.compiled.choice = {.key = autotune::ChoiceKey(unit.computation, unit.options),
                           .computation = autotune::DescribeComputation(unit.computation),
                           .winner = {candidate->backend->name(), candidate->config.name}};
  const std::vector<artifact::Algorithm> algorithms = autotune::AlgorithmsInName(candidate->config.name);
  if (!algorithms.empty()) HF_RETURN_IF_ERROR(autotune::SetAlgorithms(algorithms, built.compiled));
  return built;
}

// The choice has no key, since a lock file has nothing to keep for it.
backends::BuiltComputation BuildExternal(const compiler::Computation& computation) {
  backends::BuiltComputation built = backends::BuildOpaqueCall(computation);
  built.compiled.choice = {
      .computation = autotune::DescribeComputation(computation),
      .winner = {"external", compiler::FindOpaqueCall(computation)->attr<compiler::OpaqueCallAttr>().target},
      .untuned = "the program that loads the artifact serves it"};
  return built;
}

}  // namespace

absl::StatusOr<BuildOutput> RunBuild(std::string_view payload, backends::KernelCache& cache) {
  const Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(const ComputationJob job, ComputationJob::Read(payload));
  const compiler::Computation& computation = job.unit.computation;
  backends::BuildContext context(CompilerVersion(), cache);
  HF_ASSIGN_OR_RETURN(backends::BuiltComputation built, backends::IsOpaqueCall(computation)
                                                            ? BuildExternal(computation)
                                                            : BuildWithBackend(job, context));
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

}  // namespace hlofarm::jobs
