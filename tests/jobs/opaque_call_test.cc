// Compiles models with custom calls, and runs them on this CPU with handlers that the test supplies.
#include "runtime/calls/opaque_call.h"

#include <catch2/catch.hpp>

#include "runtime/executor/host_call.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::jobs {
namespace {

using Catch::Contains;

const std::string kScaled = WholeModule(R"(x = f32[4] parameter(0)  n = f32[4] negate(x)
    s = f32[4] custom-call(n), custom_call_target="scale", backend_config="3"
    y = f32[4] add(s, x))");

options::CompileOptions Declaring(std::vector<std::string> names) {
  return {.target = TargetNamed("cpu"), .external_calls = std::move(names)};
}

std::span<float> FloatsOf(const runtime::OpaqueCallAttributes::Array& array, const runtime::CallSite& site) {
  return {reinterpret_cast<float*>(site.At(array.place)), static_cast<size_t>(array.shape.Count())};
}

// Multiplies its operand by the number in its config.
absl::Status Scale(const runtime::OpaqueCallAttributes& call, const runtime::CallSite& site) {
  std::ranges::transform(FloatsOf(call.operands.at(0), site), FloatsOf(call.results.at(0), site).begin(),
                         [&](float x) { return x * std::stof(call.config); });
  return absl::OkStatus();
}

Tensor Counting() {
  Tensor tensor(Shape{Type::kF32, {4}});
  for (int i = 0; i < 4; ++i) tensor.SetDouble(i, i + 1);
  return tensor;
}

TEST_CASE("a declared custom call is one external step, which the loading program serves") {
  const artifact::Artifact artifact = Must(CompileInProcess(kScaled, Declaring({"scale"})));
  CHECK(Outline(artifact) == "K X K");
  const auto executable = Must(runtime::Executable::Load(
      artifact, {.handlers = {runtime::MakeOpaqueCallHandler("scale", options::DeviceKind::kCpu, Scale)}}));
  const Tensor y = Must(runtime::CallOnHost(*executable, std::vector{Counting()})).at(0);
  for (int i = 0; i < 4; ++i) CHECK(y.GetDouble(i) == -2 * (i + 1));
  CHECK_THAT(ErrorOf(runtime::Executable::Load(artifact)), Contains("scale"));
}

TEST_CASE("an undeclared custom call is refused by name") {
  CHECK_THAT(ErrorOf(CompileInProcess(kScaled, Declaring({"other"}))), Contains("scale"));
}

TEST_CASE("an opaque call is never tuned, and needs no entry in a lock file") {
  options::CompileOptions options = Declaring({"scale"});
  options.effort = options::Effort::kFull;
  options.has_lock = true;
  const PlanOutput plan = Must(RunPlan(kScaled, options));
  CHECK(plan.distinct.size() == 3);
  CHECK(plan.to_tune.size() == 2);

  options.effort = options::Effort::kOff;
  const artifact::Artifact artifact = Must(CompileInProcess(kScaled, options));
  for (const artifact::CompiledComputation& compiled : artifact.computations) {
    if (compiled.choice.winner.backend != "external") options.choices.push_back(compiled.choice);
  }
  std::ranges::sort(options.choices, {}, &options::Choice::key);
  options.locked = true;
  CHECK(options.choices.size() == 2);
  CHECK(bool{artifact::WriteArtifact(Must(CompileInProcess(kScaled, options))) == artifact::WriteArtifact(artifact)});
}

TEST_CASE("calls with effects run once each and in order, even if they are equal or nothing uses them") {
  const auto log = [](const char* name, const char* operand) {
    return Cat(" ", name, " = () custom-call(", operand,
               "), custom_call_target=\"log\", custom_call_has_side_effect=true ");
  };
  const std::string model = Cat(R"(HloModule m
      more { i = f32[] parameter(0)  n = f32[] constant(13)  ROOT c = pred[] compare(i, n), direction=LT }
      step { i = f32[] parameter(0))",
                                log("inner", "i"), R"(one = f32[] constant(1)  ROOT j = f32[] add(i, one) }
      ENTRY main { x = f32[4] parameter(0)  s = f32[4] multiply(x, x)  n = f32[4] subtract(s, x)  ten = f32[] constant(10))",
                                log("a", "n"), log("b", "x"), "w = f32[] while(ten), condition=more, body=step",
                                log("c", "s"), log("d", "s"), log("e", ""), "ROOT y = f32[4] negate(x) }");
  std::vector<float> logged;
  const auto record = [&](const runtime::OpaqueCallAttributes& call, const runtime::CallSite& site) {
    logged.push_back(call.operands.empty() ? -1 : FloatsOf(call.operands[0], site).back());
    return absl::OkStatus();
  };
  const auto executable = Must(runtime::Executable::Load(
      Must(CompileInProcess(model, Declaring({"log"}))),
      {.handlers = {runtime::MakeOpaqueCallHandler("log", options::DeviceKind::kCpu, record)}}));
  for (int run = 0; run < 3; ++run) {
    logged.clear();
    Must(runtime::CallOnHost(*executable, std::vector{Counting()}));
    CHECK(logged == std::vector<float>{12, 4, 10, 11, 12, 16, 16, -1});
  }
}

}  // namespace
}  // namespace hlofarm::jobs
