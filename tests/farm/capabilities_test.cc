// Tests that builds which need a capability go only to workers that have it. In a model for the fake compiler, a time
// with a plus sign is a candidate that needs Triton.
#include <catch2/catch.hpp>

#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

using Catch::Contains;

const Launch kGpu{.environment = {"FAKE_GPU=sm_90"}};
const Launch kGpuAndTriton{.environment = {"FAKE_GPU=sm_90", "FAKE_TRITON=1"}};
const Words kCompile = {"m.hlo", "--target", "cuda:sm_90"};

TEST_CASE_METHOD(Workspace, "tuning uses Triton if the host has it, and a store keeps the results apart") {
  Write("m.hlo", "tune it 30 +10\n");
  CHECK(Compile(kCompile, kGpu).number.at("measured") == 1);
  CHECK(Compile(kCompile, kGpuAndTriton).number.at("measured") == 2);
  CHECK_THAT(Read("m.hfx"), Contains("won in 10"));
  CHECK(Compile(kCompile + Words{"--triton", "off"}, kGpuAndTriton).number.at("measured") == 0);
  CHECK_THAT(Read("m.hfx"), Contains("won in 30"));
  CHECK_THAT(Refusal(1, Words{"compile", "--triton", "on"} + kCompile, kGpu), Contains("not installed"));

  Compile(kCompile + Words{"--tune", "off"}, kGpu);
  const std::string untuned = Read("m.hfx");
  Compile(kCompile + Words{"--tune", "off", "--store", "other"}, kGpuAndTriton);
  CHECK(Read("m.hfx") == untuned);
}

TEST_CASE_METHOD(RunningFarm, "Triton's builds wait for a worker that has it") {
  Write("m.hlo", "tune it 30 +10 +20\n");
  StartWorker({"--grace", "0", "--device", "cuda:0", "--name", "gpu"}, kGpu);
  const std::string batch = Submit(kCompile + Words{"--triton", "on"});
  WaitUntil([&] { return StatusOf(batch).text.at("waiting_for") == "a worker with triton"; });
  StartWorker({"--grace", "0", "--device", "none", "--name", "triton"}, {.environment = {"FAKE_TRITON=1"}});
  Output(Remote({"wait", batch}));
  Output(Remote({"fetch", batch, "-o", "out"}));
  CHECK_THAT(Read("out/m.hfx"), Contains("won in 10") && !Contains("rejected"));
  const std::vector<Summary> listed = Ask({"workers"});
  CHECK(listed.at(0).number.at("triton") == 0);
  CHECK(listed.at(0).number.at("failed") == 0);
  CHECK(listed.at(1).number.at("triton") == 1);
}

TEST_CASE_METHOD(RunningFarm, "a tuning whose Triton builds find no worker fails, and selects no other candidate") {
  coordinator_flags = {"--worker-wait", "1"};
  StartCoordinator();
  Write("m.hlo", "tune it 30 +10\n");
  StartWorker({"--grace", "0", "--device", "cuda:0"}, kGpu);
  WaitUntil([&] { return !Ask({"workers"}).empty(); });
  CHECK_THAT(Refusal(1, Remote(Words{"compile", "--triton", "on"} + kCompile)),
             Contains("no worker with triton") && Contains("--triton off"));
}

}  // namespace
}  // namespace hlofarm
