#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "cli/execution_commands.h"
#include "cli/program_files.h"
#include "cli/tensor_files.h"
#include "compiler/interpreter/interpreter.h"
#include "runtime/executor/executable.h"

namespace hlofarm {
namespace {

struct CheckOptions {
  std::string model;
  std::string artifact;
  std::string inputs;
  std::string tolerance;
};

int FewestMantissaBits(const Computation& computation, absl::flat_hash_set<const Computation*>& seen) {
  int bits = Info(Type::kF64).mantissa_bits;
  for (const Instruction& instruction : computation.instructions) {
    for (const Shape& shape : instruction.shapes()) {
      if (IsFloat(RealType(shape.type))) bits = std::min(bits, Info(RealType(shape.type)).mantissa_bits);
    }
    for (const Body& body : instruction.bodies) {
      if (seen.insert(body.get()).second) bits = std::min(bits, FewestMantissaBits(*body, seen));
    }
  }
  return bits;
}

bool UsesTf32(const Artifact& artifact) {
  return std::ranges::any_of(artifact.routines, [](const Routine& routine) {
    return std::ranges::any_of(routine.steps, [](const RoutineStep& step) {
      const auto* matmul = std::get_if<MatmulStep>(&step);
      return matmul != nullptr && matmul->compute == MatmulCompute::kTF32;
    });
  });
}

// Half the digits of the least precise float that the model computes with.
double DefaultTolerance(const Computation& entry, const Artifact& artifact) {
  constexpr int kTf32MantissaBits = 10;
  absl::flat_hash_set<const Computation*> seen;
  int bits = FewestMantissaBits(entry, seen);
  if (UsesTf32(artifact)) bits = std::min(bits, kTf32MantissaBits);
  return std::exp2(-(bits + 1) / 2.0);
}

double MeanFiniteMagnitude(const Tensor& tensor) {
  const int64_t count = tensor.shape().Count();
  double mean = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double magnitude = std::abs(tensor.GetComplex(i));
    if (std::isfinite(magnitude)) mean += magnitude / static_cast<double>(count);
  }
  return mean;
}

// Infinite where the values differ and no tolerance should excuse it.
double RelativeError(double actual, double expected, double scale) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual) && std::isfinite(expected) ? std::abs(actual - expected) / scale : HUGE_VAL;
}

struct Difference {
  double error = 0;
  int64_t element = 0;
};

// The mean joins each element's own size in the scale, since a small element may be what is left of large terms.
Difference LargestDifference(const Tensor& actual, const Tensor& expected) {
  const bool exact = !IsFloat(RealType(expected.type()));
  const double mean = MeanFiniteMagnitude(expected);
  Difference largest;
  for (int64_t i = 0, count = expected.shape().Count(); i < count; ++i) {
    if (exact && actual.GetBits(i) != expected.GetBits(i)) return {HUGE_VAL, i};
    const std::complex<double> got = actual.GetComplex(i);
    const std::complex<double> wanted = expected.GetComplex(i);
    const double scale = mean + (std::isfinite(std::abs(wanted)) ? std::abs(wanted) : 0);
    const double error =
        std::max(RelativeError(got.real(), wanted.real(), scale), RelativeError(got.imag(), wanted.imag(), scale));
    if (error > largest.error) largest = {error, i};
  }
  return largest;
}

absl::Status Compare(std::span<const Tensor> actual, std::span<const Tensor> expected, double tolerance) {
  double largest = 0;
  std::string errors;
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto [error, element] = LargestDifference(actual[i], expected[i]);
    largest = std::max(largest, error);
    if (error <= tolerance) continue;
    absl::StrAppendFormat(
        &errors, "element %d of result %d is %s, and the interpreter gives %s (error %.2g, tolerance %.2g)\n", element,
        i, ElementText(actual[i], element), ElementText(expected[i], element), error, tolerance);
  }
  if (!errors.empty()) return Invalid(errors);
  absl::PrintF("the artifact agrees with the interpreter on %d result%s (largest error %.2g, tolerance %.2g)\n",
               expected.size(), expected.size() == 1 ? "" : "s", largest, tolerance);
  return absl::OkStatus();
}

ExitStatus Check(const CheckOptions& options) {
  double tolerance = 0;
  if (!options.tolerance.empty() &&
      !(absl::SimpleAtod(options.tolerance, &tolerance) && std::isfinite(tolerance) && tolerance >= 0)) {
    return Fail("hlofarm", Invalid("--tolerance takes a number that is not negative, such as 1e-3"),
                ExitStatus::kUsage);
  }
  const auto module = LoadModel(options.model);
  if (!module.ok()) return Fail(options.model, module.status());
  const Computation& entry = module->entry;
  auto artifact = LoadArtifact(options.artifact);
  if (!artifact.ok()) return Fail(options.artifact, artifact.status());
  if (artifact->parameters != module->ParameterShapes() || artifact->results != entry.ShapesOf(entry.results)) {
    return Fail(options.artifact,
                Invalid("its parameters or results differ from the model's; compile the model again"));
  }
  if (artifact->takes_seed != module->takes_seed) {
    return Fail(options.artifact, Invalid("it does not use rng as the model does; compile the model again"));
  }
  if (options.tolerance.empty()) tolerance = DefaultTolerance(entry, *artifact);
  auto arguments = LoadInputs(options.inputs, artifact->parameters);
  if (!arguments.ok()) return Fail(options.inputs, arguments.status());
  // Both must draw the same numbers, so the seed becomes an ordinary argument.
  if (std::exchange(artifact->takes_seed, false)) {
    artifact->parameters.push_back(arguments->emplace_back(Tensor::Scalar(Type::kU64, 0)).shape());
  }

  if (const absl::Status fits = AdaptToHost(options.artifact, *artifact); !fits.ok())
    return Fail(options.artifact, fits);
  const auto executable = Executable::Load(*std::move(artifact));
  if (!executable.ok()) return Fail(options.artifact, executable.status());
  const auto actual = (*executable)->Call(*arguments);
  if (!actual.ok()) return Fail(options.artifact, actual.status());
  const auto expected = Evaluate(entry, *arguments);
  if (!expected.ok()) return Fail(options.model, expected.status());
  const absl::Status verdict = Compare(*actual, *expected, tolerance);
  return verdict.ok() ? ExitStatus::kDone : Fail(options.artifact, verdict);
}

}  // namespace

Command CheckCommand() {
  auto options = std::make_shared<CheckOptions>();
  return {.name = "check",
          .help = "Compares an artifact's results with the interpreter's.",
          .flags = {{.names = "MODEL", .value = &options->model, .help = "HLO or StableHLO text", .required = true},
                    {.names = "ARTIFACT",
                     .value = &options->artifact,
                     .help = "The .hfx file compiled from it",
                     .required = true},
                    InputsFlag(&options->inputs),
                    {"--tolerance", &options->tolerance,
                     "The relative error allowed; by default, half the digits of the model's narrowest float", "X"}},
          .run = [options] { return Check(*options); }};
}

}  // namespace hlofarm
