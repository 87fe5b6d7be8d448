#include "runtime/calls/opaque_call.h"

#include <catch2/catch.hpp>

#include "runtime/executor/host_call.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("an opaque call becomes one external call, which gets its operands and results in order") {
  const bool has_effects = GENERATE(false, true);
  const std::string text = Cat(R"(x = f32[4] parameter(0)  i = s32[] parameter(1)
      ROOT t = (f32[4], s32[]) custom-call(x, i, x), custom_call_target="echo", backend_config="loud")",
                               has_effects ? ", custom_call_has_side_effect=true" : "");
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = TargetNamed("cpu"), .external_calls = {"echo"}}));
  REQUIRE(Outline(artifact) == "X");
  CHECK(artifact.computations[0].has_effects == has_effects);

  // Copies the last operand to the first result, and the second operand to the second result.
  const auto echo = [](const runtime::OpaqueCallAttributes& call, const runtime::CallSite& site) {
    CHECK(call.config == "loud");
    for (const auto& [from, to] :
         {std::pair(call.operands.at(2), call.results.at(0)), {call.operands[1], call.results.at(1)}}) {
      REQUIRE(from.shape == to.shape);
      std::copy_n(site.At(from.place), from.shape.Bytes(), site.At(to.place));
    }
    return absl::OkStatus();
  };
  const auto executable = Must(runtime::Executable::Load(
      artifact, {.handlers = {runtime::MakeOpaqueCallHandler("echo", options::DeviceKind::kCpu, echo)}}));
  const std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  const std::vector<Tensor> results = Must(runtime::CallOnHost(*executable, arguments));
  for (size_t i = 0; i < arguments.size(); ++i) CHECK(results.at(i).bytes() == arguments[i].bytes());
}

}  // namespace
}  // namespace hlofarm::backends
