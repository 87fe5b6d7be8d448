// Tests repeats, fallback steps, and calls that wait for the device.
#include "runtime/calls/opaque_call.h"
#include "runtime/executor/host_call.h"
#include "tests/runtime/devices.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

using artifact::CopyBytesStep;
using artifact::RepeatStep;
using Catch::Contains;

const Shape kArray{Type::kS32, {64}};
const CopyBytesStep kCopy{{0}, {1}, kArray.Bytes()};

artifact::ExternalCall Probe() { return MakeExternalCall(OpaqueCallAttributes{.operands = {{{0}, kArray}}}, "probe"); }

// Returns an artifact whose one computation gets the argument, the result and an empty scratch.
artifact::Artifact Calling(artifact::CompiledComputation computation, const Device& device) {
  artifact::Artifact artifact{.target = TargetOf(device), .parameters = {kArray}, .results = {kArray}, .donors = {-1}};
  artifact.computations = {std::move(computation)};
  artifact.steps = {{artifact::CallStep{0, {Argument(artifact, 0), Result(artifact, 0), {}}}}};
  return artifact;
}

// Returns a handler that waits for the device, and counts its runs.
CallHandler Counting(int& runs, const Device& device) {
  CallHandler handler =
      MakeOpaqueCallHandler("probe", device.kind(), [&runs](const OpaqueCallAttributes&, const CallSite& site) {
        ++runs;
        return site.context.stream().Wait();
      });
  handler.waits_for_device = true;
  return handler;
}

CallHandler Missing(int& runs, const Device& device) {
  CallHandler handler = Counting(runs, device);
  handler.check_host = [] { return absl::NotFoundError("install libprobe"); };
  return handler;
}

TEST_CASE("repeats nest, and a call that waits for the device runs in every trip of every run", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  const artifact::Artifact artifact = Calling(
      {.steps = {RepeatStep{3, 5}, RepeatStep{1, 3}, Probe(), Probe(), RepeatStep{1, 0}, Probe(), kCopy}}, device);
  int runs = 0;
  const auto executable = Must(Executable::Load(artifact, {.device = &device, .handlers = {Counting(runs, device)}}));
  const auto call = Must(ResidentCall::Create(*executable));
  const std::vector arguments{SmallIntegers(kArray, 1)};
  Must(call->SetArguments(arguments));
  StepTimes times;
  for (int run = 0; run < 10; ++run) Must(call->Run(run < 5 ? nullptr : &times));
  CHECK(Must(call->Results()) == arguments);
  CHECK(runs == 10 * 5 * (3 + 1));
  CHECK(times.computations.at(0).runs == 1);
  CHECK(times.computations[0].seconds.at(2) > 0);
}

TEST_CASE("a repeat must end within its steps and within the repeats around it") {
  using Steps = std::vector<artifact::ComputationStep>;
  const Steps steps = GENERATE(Steps{RepeatStep{2, 1}, kCopy}, Steps{RepeatStep{-1, 1}, kCopy},
                               Steps{RepeatStep{1, -1}, kCopy}, Steps{RepeatStep{1, 1}, RepeatStep{1, 1}, kCopy});
  CHECK_THAT(ErrorOf(Executable::Load(Calling({.steps = steps}, *DevicesOfHost()[0]))), Contains("malformed repeat"));
}

TEST_CASE("where a library is missing, fallback steps run with a warning in scratch of their own", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  artifact::Artifact artifact =
      Calling({.steps = {Probe(), kCopy},
               .fallback_steps = {CopyBytesStep{{0}, {2}, kArray.Bytes()}, CopyBytesStep{{2}, {1}, kArray.Bytes()}},
               .fallback_scratch_bytes = kArray.Bytes()},
              device);
  int runs = 0;
  const auto load = [&](const CallHandler& handler) {
    return Executable::Load(artifact, {.device = &device, .handlers = {handler}});
  };
  const auto usual = Must(load(Counting(runs, device)));
  CHECK_FALSE(usual->warning());
  const auto replaced = Must(load(Missing(runs, device)));
  CHECK_THAT(replaced->warning().value_or(""), Contains("install libprobe"));
  CHECK(replaced->scratch_bytes() == usual->scratch_bytes() + kArray.Bytes());
  const std::vector arguments{SmallIntegers(kArray, 1)};
  CHECK(Must(CallOnHost(*replaced, arguments)) == arguments);
  CHECK(runs == 0);

  --artifact.computations[0].fallback_scratch_bytes;
  CHECK_THAT(ErrorOf(load(Counting(runs, device))), Contains("needs as buffer 2"));
  artifact.computations[0].fallback_steps.clear();
  CHECK_THAT(ErrorOf(load(Missing(runs, device))), Contains("only a library") && Contains("install libprobe"));
}

}  // namespace
}  // namespace hlofarm::runtime
