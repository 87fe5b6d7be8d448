// Tests what a container or a service manager needs from the programs.
#include <csignal>

#include "base/strings.h"
#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

using Catch::Contains;

bool Passes(Process& process, const std::string& probe) {
  const std::string url = process.Announced("http://");
  return FetchPage(url.substr(0, url.rfind('/')) + probe).ends_with("yes\n");
}

TEST_CASE_METHOD(RunningFarm, "a draining worker is live but not ready") {
  CHECK(Passes(*coordinator, "/readyz"));
  Write("m.hlo", "hold held\n");
  Process& worker = StartWorker({"--grace", "60"});
  Submit({"m.hlo"});
  HeldProcess("held");
  WaitUntil([&] { return Passes(worker, "/readyz"); });
  worker.Signal(SIGTERM);
  WaitUntil([&] { return !Passes(worker, "/readyz"); });
  CHECK(Passes(worker, "/healthz"));
  CHECK(Passes(*coordinator, "/healthz"));
}

TEST_CASE_METHOD(RunningFarm, "a worker counts as lost only if it exits without telling the coordinator") {
  const int signal = GENERATE(SIGTERM, SIGKILL);
  const Process& worker = workers.emplace_back(*this, Remote({"worker", "--slots", "3"}));
  WaitUntil([&] { return Metric(*coordinator, "pool_slots{pool=\"any\"}") == 3; });
  CHECK(Metric(*coordinator, "pool_slots{pool=\"cpu\"}") == 1);
  worker.Signal(signal);
  WaitUntil([&] { return Metric(*coordinator, "workers") == 0; });
  WaitUntil([&] { return Metric(*coordinator, "workers_lost_total") == (signal == SIGKILL ? 1 : 0); });
}

TEST_CASE_METHOD(RunningFarm, "an empty pool shows its demand, and then its GPU's time") {
  Write("m.hlo", "op it kernel\ntune it 5\n");
  StartWorker();
  const std::string batch = Submit({"m.hlo", "--target", "cuda:sm_90"});
  WaitUntil([&] { return Metric(*coordinator, R"(pool_jobs{pool="sm_90",state="queued"})") == 1; });
  CHECK(Metric(*coordinator, R"(pool_jobs{pool="sm_80",state="queued"})") == 0);
  StartWorker({"--device", "cuda:0"}, {.environment = {"FAKE_GPU=sm_90"}});
  Output(Remote({"wait", batch}));
  CHECK(Metric(*coordinator, R"(queue_wait_seconds_count{pool="sm_90"})") == 1);
  WaitUntil([&] { return Metric(*coordinator, R"(device_seconds_total{pool="sm_90",state="idle"})") > 0; });
  CHECK(Metric(*coordinator, R"(device_seconds_total{pool="sm_80",state="idle"})") == 0);
}

TEST_CASE_METHOD(RunningFarm, "a model's name cannot forge a line of the log") {
  const std::string name = "bad\nhlofarm: forged \x1b.hlo";
  Write(name, "nonsense\n");
  StartWorker();
  const std::string batch = Submit({name});
  Output(Remote({"wait", batch}), 1);
  CHECK_THAT(coordinator->errors(), Contains(Cat("batch=\"", batch, R"(" model="bad\nhlofarm: forged \u001b.hlo")")));
  CHECK_THAT(coordinator->errors(), !Contains("\nhlofarm: forged"));
}

TEST_CASE_METHOD(Workspace, "with JSON logs, an error at the start is JSON too") {
  CHECK_THAT(
      Refusal(1, {"worker", "--coordinator", "tcp://127.0.0.1:1", "--keys", "missing", "--log-format", "json"}),
      Catch::Matches(R"(\{"time":"[-0-9]{10}T[:.0-9]{12}Z","level":"error","message":"missing: error: .*"\}\n)"));
}

TEST_CASE_METHOD(RunningFarm, "an environment variable can set any flag, and the command line overrides it") {
  Write("m.hlo", FakeModel(2, 2));
  Compile({"m.hlo"}, {.environment = {"HLOFARM_STORE=first", "HLOFARM_OUTPUT=out.hfx", "HLOFARM_JOB_MEMORY=1G"}});
  CHECK((Has("first/FORMAT") && Has("out.hfx")));
  CHECK_THAT(Refusal(2, {"compile", "m.hlo"}, {.environment = {"HLOFARM_TUNE=hard"}}), Contains("(from HLOFARM_TUNE)"));

  StartWorker();
  const Launch both{.environment = {"HLOFARM_STORE=unused", "HLOFARM_COORDINATOR=" + address, "HLOFARM_KEYS=keys"}};
  Compile({"m.hlo", "--store", "second"}, both);
  CHECK(Has("second/FORMAT"));
  Compile({"m.hlo"}, both);
  Compile({"m.hlo", "--coordinator", address}, both);
  CHECK(Process(*this, {"store", "stats"}, both).Wait() == 0);
  CHECK(Metric(*coordinator, "models_total{outcome=\"done\"}") == 2);
  CHECK(Metric(*coordinator, R"(cache_lookups_total{level="artifact",result="hit"})") == 1);
  CHECK_FALSE(Has("unused"));
}

TEST_CASE_METHOD(RunningFarm, "bash completes commands, flags and their choices") {
  Write("script", Output({"completion"}));
  const auto [typed, offered] = GENERATE(table<std::string, std::string>({
      {"co", "compile coordinator completion"},
      {"store b", "backup"},
      {"worker --log-", "--log-format --log-level"},
      {"compile store.hlo --tune f", "fast full"},
      {"keys add keys ada --role ''", "client worker admin"},
      {"compile m", ""},
  }));
  const std::string line = Cat(". ./script; COMP_WORDS=(hlofarm ", typed,
                               "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _hlofarm; echo -n ${COMPREPLY[*]}");
  Process bash(*this, {"-c", line}, {.program = "/bin/bash"});
  REQUIRE(bash.Wait() == 0);
  CHECK(bash.output() == offered);
}

}  // namespace
}  // namespace hlofarm
