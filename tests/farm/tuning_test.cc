// Tests how the farm runs tuning jobs, with the fake compiler.
#include <catch2/catch.hpp>
#include <csignal>

#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(Workspace, "each distinct computation is tuned once, for all models") {
  Write("a.hlo", "tune first 30 10 20\ntune first 30 10 20\nop plain kernel\n");
  Write("b.hlo", "tune first 30 10 20\ntune second 5 7\n");
  CHECK(Compile({"a.hlo"}).number.at("measured") == 3);
  CHECK_THAT(Read("a.hfx"), Contains("first won in 10"));
  const Summary second = Compile({"b.hlo"});
  CHECK(second.number.at("measured") == 2);
  CHECK(second.number.at("cached") == 1);
  CHECK(Compile({"b.hlo"}).number.at("measured") == 0);

  CHECK(Compile({"b.hlo", "--tune", "off"}).number.at("measured") == 0);
  CHECK_THAT(Read("b.hfx"), !Contains("won"));
}

TEST_CASE_METHOD(Workspace, "the result of a full search serves a fast one, but not the reverse") {
  Write("a.hlo", "tune first 30 10\n");
  Write("b.hlo", "tune second 30 10\n");
  Compile({"a.hlo", "--tune", "fast"});
  CHECK(Compile({"a.hlo", "--tune", "full"}).number.at("measured") == 2);
  Compile({"b.hlo", "--tune", "full"});
  CHECK(Compile({"b.hlo", "--tune", "fast"}).number.at("measured") == 0);
}

TEST_CASE_METHOD(Workspace, "a candidate that crashes or hangs its process is rejected alone", "[fault-27]") {
  Write("m.hlo", "tune it 30 crash abort hang 20 fail 25\n");
  CHECK(Compile({"m.hlo"}).number.at("measured") == 3);
  CHECK_THAT(Read("m.hfx"), Contains("rejected 1: it crashed (Aborted)") && Contains("rejected 2: it does not build") &&
                                Contains("rejected 3: it hung") &&
                                Contains("rejected 5: it failed: the device faulted") && Contains("it won in 20"));
}

TEST_CASE_METHOD(Workspace, "at a deadline, untuned computations get their defaults, and the next compile tunes them") {
  Write("m.hlo", "tune slow 3 hold=held\n");
  Compile({"m.hlo", "--deadline", "1"});
  CHECK_THAT(Read("m.hfx"), Contains("built tune slow") && !Contains("won"));
  Write("held", "");
  CHECK(Compile({"m.hlo"}).number.at("measured") == 2);
  CHECK_THAT(Read("m.hfx"), Contains("slow won in 3"));
}

TEST_CASE_METHOD(Workspace,
                 "an embedded farm without the hardware says what to do, unless the store has every result") {
  Write("m.hlo", "tune it 2 1\n");
  const Words arguments = {"compile", "m.hlo", "--target", "cuda:sm_90"};
  CHECK_THAT(Refusal(1, arguments), Contains("tuning for cuda:sm_90") && Contains("--tune off") &&
                                        Contains("--locked") && Contains("--coordinator"));
  CHECK_THAT(Refusal(1, arguments, {.environment = {"FAKE_GPU=sm_80"}}), Contains("this host has cuda:sm_80"));
  CHECK(Compile({"m.hlo", "--target", "cuda"}, {.environment = {"FAKE_GPU=sm_90"}}).number.at("gpu_seconds") > 0);
  Write("m.hlo", "tune it 2 1\nop more kernel\n");
  CHECK(Compile({"m.hlo", "--target", "cuda:sm_90"}).number.at("gpu_seconds") == 0);
  CHECK_THAT(Read("m.hfx"), Contains("it won in 1"));
}

TEST_CASE_METHOD(Workspace, "another GPU model or library version is tuned for again, and the first is not forgotten") {
  Write("m.hlo", "tune it 2 1\n");
  const auto measured = [&](const std::string& platform) {
    return Compile({"m.hlo", "--target", "cuda"}, {.environment = {"FAKE_GPU=sm_90", "FAKE_PLATFORM=" + platform}})
        .number.at("measured");
  };
  CHECK(measured("H100, cuDNN 9.14.0") == 2);
  CHECK(measured("H100, cuDNN 9.14.0") == 0);
  CHECK(measured("H200, cuDNN 9.14.0") == 2);
  CHECK(measured("H100, cuDNN 9.14.1") == 2);
  Write("m.hlo", "tune it 2 1\nop more kernel\n");
  CHECK(measured("H100, cuDNN 9.14.0") == 0);
}

TEST_CASE_METHOD(RunningFarm, "a farm tunes again once its GPU workers have other libraries") {
  Write("m.hlo", "tune it 2 1\n");
  StartWorker();
  const auto measured = [&] {
    return Process(*this, Remote({"compile", "m.hlo", "--json", "--target", "cuda:sm_90"}))
        .Summaries()
        .at(0)
        .number.at("measured");
  };
  for (const std::string version : {"9.14.0", "9.19.0"}) {
    Process gpu(*this, Remote({"worker", "--slots", "1", "--device", "cuda:0"}),
                {.environment = {"FAKE_GPU=sm_90", "FAKE_PLATFORM=cuDNN " + version}});
    WaitUntil([&] { return Metric(*coordinator, R"(pool_slots{pool="sm_90"})") == 1; });
    CHECK(measured() == 2);
    CHECK(measured() == 0);
    gpu.Signal(SIGTERM);
    WaitUntil([&] { return Metric(*coordinator, R"(pool_slots{pool="sm_90"})") == 0; });
  }
  CHECK(measured() == 0);
}

TEST_CASE_METHOD(Workspace, "a compile prints the link's warnings, also from the store") {
  Write("m.hlo", "tune it crash 20\n");
  for (int time = 0; time < 2; ++time) {
    CHECK_THAT(Refusal(0, {"compile", "m.hlo"}), Contains("m.hlo: warning: the default was rejected"));
  }
}

TEST_CASE_METHOD(RunningFarm, "any worker builds, and only one with the hardware measures") {
  Write("m.hlo", "tune it 2 1\n");
  Process& builder = StartWorker();
  Process client(*this, Remote({"compile", "m.hlo", "--json", "--target", "cuda:sm_90"}));
  client.Announced("cuda:sm_90");
  WaitUntil([&] { return Metric(*coordinator, R"(jobs_queued{kind="measure"})") == 1; });
  Process gpu(*this, Remote({"worker", "--slots", "1", "--device", "cuda:0"}), {.environment = {"FAKE_GPU=sm_90"}});
  CHECK(client.Summaries().at(0).number.at("measured") == 2);
  CHECK(Metric(builder, R"(worker_jobs_total{kind="build",outcome="done"})") == 2);
  CHECK(Metric(builder, R"(worker_jobs_total{kind="measure",outcome="done"})") == 0);
  CHECK(Metric(gpu, R"(worker_jobs_total{kind="measure",outcome="done"})") == 1);
  CHECK_THAT(Refusal(1, Remote({"worker", "--device", "cuda:0"})), Contains("no GPU"));
  CHECK_THAT(Refusal(2, Remote({"worker", "--device", "tpu"})), Contains("cuda:N"));
}

TEST_CASE_METHOD(RunningFarm, "losing the worker that measures loses no computation") {
  Write("m.hlo", "tune one 4 hold=held\ntune two 6 5\n");
  Process& victim = StartWorker();
  Process client(*this, Remote({"compile", "m.hlo", "--json"}));
  HeldProcess("held");
  victim.Signal(SIGTERM);
  StartWorker();
  CHECK(client.Summaries().at(0).number.at("measured") == 4);
  CHECK_THAT(Read("m.hfx"), Contains("one won in 4") && Contains("two won in 5"));
}

}  // namespace
}  // namespace hlofarm
