// Helpers for the tests of back ends that call a library.
#pragma once

#include <catch2/catch.hpp>
#include <cmath>

#include "runtime/calls/attributes.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {

// Returns the attributes of all the artifact's external calls of one kind.
template <typename Attributes>
std::vector<Attributes> CallsOf(const artifact::Artifact& artifact) {
  std::vector<Attributes> calls;
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    for (const artifact::ComputationStep& step : computation.steps) {
      if (const std::optional<Attributes> attributes = runtime::AttributesOf<Attributes>(step))
        calls.push_back(*attributes);
    }
  }
  return calls;
}

inline std::vector<runtime::LibraryOp> OpsOf(const std::vector<runtime::EpilogueOp>& epilogue) {
  std::vector<runtime::LibraryOp> ops;
  std::ranges::transform(epilogue, std::back_inserter(ops), &runtime::EpilogueOp::op);
  return ops;
}

inline std::string ConfigOf(const artifact::Artifact& artifact) {
  return artifact.computations.at(0).choice.winner.config;
}

// Picks the first config whose name contains `part`, or else the default.
inline Picker ConfigContaining(const std::string& part) {
  return [part](const std::vector<autotune::CandidateName>& names) {
    const auto found = std::ranges::find_if(
        names, [&](const autotune::CandidateName& name) { return name.config.find(part) != std::string::npos; });
    return found == names.end() ? names[0] : *found;
  };
}

// Compiles for a GPU, which needs only the toolkit. If the tests' target is a GPU, it also runs and checks the program.
inline artifact::Artifact BuildForGpu(const std::string& text, double tolerance, const Picker& pick = {},
                                      options::MatmulPrecision precision = options::MatmulPrecision::kDefault) {
  const options::CompileOptions options{.target = OnGpu() ? TestTarget() : TargetNamed("cuda:sm_90"),
                                        .matmul_precision = precision};
  artifact::Artifact artifact = Must(CompileInProcess(WholeModule(text), options, pick));
  if (OnGpu()) CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), tolerance);
  return artifact;
}

// Compiles for this CPU under the config whose name starts with `config`. It checks the program on ordinary numbers,
// and again with a NaN, both infinities and a negative zero spread over each argument.
inline artifact::Artifact CheckWithSpecials(const std::string& text, const std::string& config,
                                            double tolerance = 2e-5) {
  CAPTURE(text);
  artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = TargetNamed("cpu")}, ConfigStartingWith(config)));
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  CheckAgainstInterpreter(text, artifact, arguments, tolerance);
  for (size_t slot = 0; slot < arguments.size(); ++slot) {
    int64_t index = std::ssize(arguments) * 7 + static_cast<int64_t>(slot);
    for (const double special : {double{NAN}, double{INFINITY}, -double{INFINITY}, -0.0}) {
      arguments[slot].SetDouble(index % arguments[slot].shape().Count(), special);
      index += arguments[slot].shape().Count() / 4 + 1;
    }
  }
  CheckAgainstInterpreter(text, artifact, arguments, tolerance);
  return artifact;
}

// These are pieces of HLO text. Both programs end in a contraction named `d`.
inline constexpr char kContracting[] = ", lhs_contracting_dims={1}, rhs_contracting_dims={0} ";
inline const std::string kSmallDot =
    Cat("a = f32[24,16] parameter(0)  b = f32[16,40] parameter(1)  d = f32[24,40] dot(a, b)", kContracting);
inline const std::string kSmallConvolution = R"(x = f32[2,6,6,4] parameter(0)  w = f32[3,3,4,16] parameter(1)
    d = f32[2,4,4,16] convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f )";

}  // namespace hlofarm::backends
