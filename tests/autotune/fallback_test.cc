// Tests that a build which calls an optional library carries steps that need none.
#include <catch2/catch.hpp>

#include "runtime/calls/host_needs.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::autotune {
namespace {

TEST_CASE("a call of an optional library has fallback steps, whose scratch only a host that runs them needs") {
  constexpr char kQr[] = "a = f32[300,200] parameter(0)  y = (f32[300,200], f32[200]) qr(a)";
  const options::DeviceKind device = TestTarget().device();
  artifact::Artifact artifact = Compile(kQr, OnGpu() ? "cusolver" : "lapack");
  const artifact::CompiledComputation& computation = artifact.computations.at(0);
  CHECK(runtime::HostsMayLackLibrary(computation.steps, device));
  CHECK_FALSE(computation.fallback_steps.empty());
  CHECK_FALSE(runtime::HostsMayLackLibrary(computation.fallback_steps, device));
  const int64_t fallback_bytes = std::max(computation.scratch_bytes, computation.fallback_scratch_bytes);
  CHECK(artifact.scratch_bytes == RoundUp(computation.scratch_bytes, artifact.target.alignment()));

  runtime::UseFallbackSteps(std::vector{0}, artifact);
  CHECK(artifact.scratch_bytes >= fallback_bytes);
  CheckAgainstInterpreter(kQr, artifact, SeededArguments(artifact, 1), 1e-3);
}

}  // namespace
}  // namespace hlofarm::autotune
