// The link job, which joins a plan and its built computations into an artifact.
#include "compiler/buffers/link.h"

#include "absl/container/flat_hash_map.h"
#include "autotune/choices.h"
#include "jobs/plan.h"
#include "jobs/stages.h"

namespace hlofarm::jobs {
namespace {

void CompleteChoice(const ChoiceNotes& notes, options::Choice& choice) {
  if (notes.locked) {
    choice = *notes.locked;
  } else if (choice.winner.nanoseconds == 0 && choice.untuned.empty()) {
    choice.untuned = notes.why_untuned;
  } else {
    choice.others.insert(choice.others.end(), notes.skipped.begin(), notes.skipped.end());
  }
}

void NumberCalls(const compiler::Computation& program,
                 absl::flat_hash_map<const compiler::Instruction*, size_t>& numbers) {
  for (const compiler::Instruction& op : program.instructions) {
    if (op.opcode == compiler::Opcode::kCall) numbers.emplace(&op, numbers.size());
    for (const compiler::Body& body : op.bodies) NumberCalls(*body, numbers);
  }
}

// Reorders the calls as linking has scheduled them.
void FollowSchedule(const compiler::Computation& program, const compiler::LinkedProgram& linked,
                    artifact::Provenance& provenance) {
  absl::flat_hash_map<const compiler::Instruction*, size_t> numbers;
  NumberCalls(program, numbers);
  std::vector<artifact::Provenance::Call> scheduled;
  for (const compiler::LinkedCall& call : linked.calls) {
    scheduled.push_back({provenance.calls.at(numbers.at(call.instruction)).uses, call.live_bytes});
  }
  provenance.calls = std::move(scheduled);
}

}  // namespace

absl::StatusOr<LinkOutput> RunLink(std::string_view plan_bytes, const std::vector<std::string_view>& built) {
  Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(ModelPlan plan, Decode<ModelPlan>(plan_bytes));
  if (built.size() != plan.notes.size()) return Internal("link did not get what its plan asks for");
  LinkOutput output{.warnings = std::move(plan.warnings)};
  std::vector<backends::BuiltComputation> computations(built.size());
  std::vector<compiler::Callee> callees;
  for (size_t i = 0; i < built.size(); ++i) {
    HF_ASSIGN_OR_RETURN(computations[i], Decode<backends::BuiltComputation>(built[i]));
    artifact::CompiledComputation& compiled = computations[i].compiled;
    callees.push_back({computations[i].overwrites, compiled.scratch_bytes});
    output.chosen_backends.push_back(compiled.choice.winner.backend);
    if (compiled.choice.key.empty()) continue;  // An opaque call has no choice to complete or to lock.
    CompleteChoice(plan.notes[i], compiled.choice);
    if (plan.has_lock) output.choices.push_back(compiled.choice);
    autotune::ReportSkippedBackends(compiled);
    autotune::WarnOfRejectedBackends(compiled.choice, output.warnings);
  }

  artifact::Artifact& artifact = plan.artifact;
  artifact.constants = std::move(plan.constants);
  backends::AddComputations(computations, artifact);
  const auto order = artifact.target.is_gpu() ? compiler::StepOrder::kSideBySide : compiler::StepOrder::kInTurn;
  compiler::LinkedProgram linked =
      compiler::LinkProgram(plan.program, callees, plan.donations, artifact.target.alignment(), order);
  FollowSchedule(plan.program, linked, plan.provenance);
  artifact.steps = std::move(linked.steps);
  artifact.scratch_bytes = linked.scratch_bytes;
  output.peak_bytes = artifact.PeakBytes();
  output.timings.push_back({"assign-buffers", stopwatch.Lap()});

  artifact::ArtifactSkeleton skeleton = artifact::WriteSkeleton(artifact, plan.provenance, plan.large_constants);
  output.skeleton = std::move(skeleton.bytes);
  output.constant_offsets = std::move(skeleton.offsets);
  output.timings.push_back({"write-artifact", stopwatch.Lap()});
  return output;
}

}  // namespace hlofarm::jobs
