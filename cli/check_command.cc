#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "cli/commands.h"
#include "cli/decomposition_log.h"
#include "cli/flags/file_flags.h"
#include "compiler/interpreter/interpreter.h"
#include "reports/results/results.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm::cli {
namespace {

struct CheckFlags {
  std::string model;
  std::string artifact;
  std::string inputs;
  std::string tolerance;
};

int FewestMantissaBits(const compiler::Computation& computation,
                       absl::flat_hash_set<const compiler::Computation*>& seen) {
  int bits = Info(Type::kF64).mantissa_bits;
  for (const compiler::Instruction& instruction : computation.instructions) {
    for (const Shape& shape : instruction.shapes()) {
      if (IsFloat(RealType(shape.type))) bits = std::min(bits, Info(RealType(shape.type)).mantissa_bits);
    }
    for (const compiler::Body& body : instruction.bodies) {
      if (seen.insert(body.get()).second) bits = std::min(bits, FewestMantissaBits(*body, seen));
    }
  }
  return bits;
}

// Returns the error that leaves half the digits of the least precise float that the model computes with.
double DefaultTolerance(const compiler::Computation& entry, const artifact::Artifact& artifact) {
  constexpr int kTf32MantissaBits = 10;
  absl::flat_hash_set<const compiler::Computation*> seen;
  int bits = FewestMantissaBits(entry, seen);
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    for (const artifact::ComputationStep& step : computation.steps) {
      const auto* call = std::get_if<artifact::ExternalCall>(&step);
      const bool uses_tf32 = call != nullptr && runtime::InspectCall(*call).value_or(runtime::CallInfo()).uses_tf32;
      if (uses_tf32) bits = std::min(bits, kTf32MantissaBits);
    }
  }
  return std::exp2(-(bits + 1) / 2.0);
}

ExitStatus Check(const CheckFlags& flags) {
  double tolerance = 0;
  if (!flags.tolerance.empty() &&
      !(absl::SimpleAtod(flags.tolerance, &tolerance) && std::isfinite(tolerance) && tolerance >= 0)) {
    return FailUsage(Invalid("--tolerance takes a number that is not negative, such as 1e-3"));
  }
  HF_ASSIGN_OR_FAIL(const auto module, flags.model, LoadModel(flags.model));
  const compiler::Computation& entry = module.entry;
  HF_ASSIGN_OR_FAIL(auto described, flags.artifact, LoadDescribedArtifact(flags.artifact));
  artifact::Artifact& artifact = described.artifact;
  if (artifact.parameters != module.ParameterShapes() || artifact.results != entry.ShapesOf(entry.results)) {
    return Fail(flags.artifact, Invalid("its parameters or results differ from the model's; compile the model again"));
  }
  if (artifact.takes_seed != module.takes_seed) {
    return Fail(flags.artifact, Invalid("it does not use rng as the model does; compile the model again"));
  }
  if (flags.tolerance.empty()) tolerance = DefaultTolerance(entry, artifact);
  HF_ASSIGN_OR_FAIL(auto arguments, flags.inputs, LoadInputs(flags.inputs, artifact.parameters));
  // Both must draw the same numbers, so the seed becomes an ordinary argument.
  if (std::exchange(artifact.takes_seed, false)) {
    artifact.parameters.push_back(arguments.emplace_back(Tensor::Scalar(Type::kU64, 0)).shape());
  }

  DecompositionLog decompositions;
  const runtime::LoadOptions options{.handlers = {decompositions.Instrument(artifact)}};
  HF_ASSIGN_OR_FAIL(const auto executable, flags.artifact, runtime::Executable::Load(std::move(artifact), options));
  if (executable->warning()) reports::PrintErrorLine(Cat(flags.artifact, ": warning: ", *executable->warning()));
  HF_ASSIGN_OR_FAIL(const auto actual, flags.artifact, runtime::CallOnHost(*executable, arguments));
  HF_ASSIGN_OR_FAIL(const auto expected, flags.model, compiler::Evaluate(entry, arguments));
  const absl::StatusOr<std::string> agreement = reports::CompareResults(actual, expected, tolerance);
  if (agreement.ok()) return Succeed(*agreement);
  if (decompositions.empty()) return Fail(flags.artifact, agreement.status());

  HF_ASSIGN_OR_FAIL(const auto replayed, flags.artifact, decompositions.Replay(entry, arguments, tolerance));
  HF_ASSIGN_OR_FAIL(const auto explained, flags.artifact, reports::CompareResults(actual, replayed, tolerance));
  return Succeed(
      Cat("the artifact's decompositions differ from the interpreter's but have small residuals, so the interpreter "
          "went on from them\n",
          explained));
}

}  // namespace

Command CheckCommand() {
  const auto flags = std::make_shared<CheckFlags>();
  return MakeCommand("check", "Compares an artifact's results with the interpreter's.", flags, Check,
                     {ModelArgument(flags->model),
                      ArtifactArgument(flags->artifact),
                      InputsFlag(flags->inputs),
                      {"--tolerance", &flags->tolerance,
                       "Allow this relative error (default: half the digits of the model's narrowest float)", "X"}});
}

}  // namespace hlofarm::cli
