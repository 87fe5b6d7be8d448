// Tests the basics of a running farm, with the fake compiler.
#include "tests/farm/running_farm.h"

#include <catch2/catch.hpp>
#include <csignal>
#include <set>
#include <sstream>

namespace hlofarm {
namespace {

using Catch::Contains;

TEST_CASE_METHOD(RunningFarm, "a running farm gives the embedded farm's bytes, and both processes count the work") {
  Write("m.hlo", FakeModel(40, 4) + "constant 3000000\n#" + std::string(2500000, 'x'));
  Process& worker = StartWorker();
  const Launch by_variables{.environment = {"HLOFARM_COORDINATOR=" + address, "HLOFARM_KEYS=keys"}};
  CHECK(Compile({"m.hlo"}, by_variables).number.at("kernels_compiled") == 4);
  CHECK(bool{Read("m.hfx") == ReferenceFor("m.hlo")});
  CHECK(Compile(Remote({"m.hlo"})).number.at("cached") == 40);

  CHECK(Metric(*coordinator, R"(jobs_total{kind="build",outcome="done"})") == 40);
  CHECK(Metric(*coordinator, R"(models_total{outcome="done"})") == 2);
  CHECK(Metric(*coordinator, R"(jobs_queued{kind="build"})") == 0);
  CHECK(Metric(*coordinator, "held_bytes") == 0);
  CHECK(Metric(worker, R"(worker_jobs_total{kind="plan",outcome="done"})") == 1);
  CHECK(Metric(worker, R"(worker_kernels_total{source="memory"})") == 36);
  CHECK(Metric(worker, "worker_processes_started_total") == 1);

  worker.Signal(SIGTERM);
  coordinator->Signal(SIGTERM);
  CHECK(worker.Wait() == 0);
  CHECK(coordinator->Wait() == 0);
}

TEST_CASE_METHOD(RunningFarm, "the page on metrics lists exactly those that are served") {
  std::set<std::string> served;
  for (Process* process : {&*coordinator, &StartWorker()}) {
    std::istringstream page(FetchPage(process->Announced("http://")));
    const std::string prefix = "# TYPE hlofarm_";
    for (std::string line; std::getline(page, line);) {
      if (line.starts_with(prefix)) served.insert(line.substr(prefix.size(), line.rfind(' ') - prefix.size()));
    }
  }
  std::set<std::string> listed;
  std::istringstream page(Contents("docs/operators/metrics.md"));
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("| `")) listed.insert(line.substr(3, line.find('`', 3) - 3));
  }
  CHECK(listed == served);
}

TEST_CASE_METHOD(RunningFarm, "losing a worker in the middle of a job does not change the artifact",
                 "[fault-1][fault-2]") {
  const int signal = GENERATE(SIGKILL, SIGTERM, SIGSTOP);
  if (signal != SIGTERM) StartCoordinator(/*lease_seconds=*/"1");
  Write("m.hlo", FakeModel(10, 3) + "hold held\n" + FakeModel(10, 3, "later"));
  Process& victim = StartWorker();
  Process client(*this, Remote({"compile", "m.hlo", "--json"}));
  const pid_t job = HeldProcess("held");
  StartWorker();
  WaitUntil([&] { return Metric(*coordinator, "slots") == 2; });
  victim.Signal(signal);
  CHECK(client.Summaries().size() == 1);
  CHECK(Read("m.hfx") == ReferenceFor("m.hlo"));
  CHECK((Metric(*coordinator, "job_retries_total") == 0) == (signal == SIGTERM));
  CHECK(Metric(*coordinator, "jobs_running") == 0);
  // A worker that was only frozen learns that its lease is gone, and joins again.
  victim.Signal(SIGCONT);
  WaitUntil([&] { return !IsRunning(job) && Metric(*coordinator, "slots") == (signal == SIGSTOP ? 2 : 1); });
}

TEST_CASE_METHOD(RunningFarm, "a restarted coordinator keeps its results, and its peers reconnect by themselves",
                 "[fault-11]") {
  Write("m.hlo", FakeModel(10, 3));
  StartWorker();
  Compile(Remote({"m.hlo"}));
  Write("m.hlo", FakeModel(10, 3) + "hold held\n");
  Process client(*this, Remote({"compile", "m.hlo", "--json"}));
  HeldProcess("held");
  StartCoordinator();
  CHECK(client.Summaries().at(0).number.at("cached") == 10);
  CHECK(Read("m.hfx") == ReferenceFor("m.hlo"));
}

TEST_CASE_METHOD(RunningFarm, "an unknown key and another compiler version both end with status 3",
                 "[fault-17][fault-25][fault-26]") {
  Write("m.hlo", FakeModel(1, 1));
  REQUIRE(Process(*this, {"keys", "init", "stranger"}).Wait() == 0);
  Write("stranger/coordinator.public", Read("keys/coordinator.public"));
  CHECK_THAT(Refusal(3, Remote({"compile", "m.hlo"}, "stranger")), Contains("allow-list"));
  CHECK_THAT(Refusal(3, Remote({"worker", "--slots", "1"}, "stranger")), Contains("allow-list"));
  CHECK(Metric(*coordinator, "refused_keys_total") >= 2);
  const Launch newer{.environment = {"FAKE_COMPILER_VERSION=next"}};
  CHECK_THAT(Refusal(3, Remote({"worker"}), newer), Contains("compiler fake") && Contains("compiler next"));
  CHECK(Metric(*coordinator, "slots") == 0);
  CHECK_FALSE(Has("m.hfx"));
}

TEST_CASE_METHOD(RunningFarm, "a second coordinator is refused the store and the ports", "[fault-23]") {
  const auto second = [&](const std::string& store, const std::string& listen, const std::string& metrics) {
    return Refusal(1, {"coordinator", "--store", store, "--listen", listen, "--keys", "keys", "--metrics", metrics});
  };
  const std::string url = coordinator->Announced("http://");
  CHECK_THAT(second("farm", "ipc://socket", "127.0.0.1:0"), Contains("another process"));
  CHECK_THAT(second("other", address, "127.0.0.1:0"), Contains("cannot listen"));
  CHECK_THAT(second("other", "ipc://socket", url.substr(7, url.rfind('/') - 7)), Contains("port is taken"));
}

TEST_CASE_METHOD(Workspace, "an unreachable coordinator gives status 3 and one error") {
  REQUIRE(Process(*this, {"keys", "init", "keys"}).Wait() == 0);
  Write("a.hlo", FakeModel(1, 1));
  Write("b.hlo", FakeModel(1, 1));
  const std::string errors = Refusal(3, {"compile", "a.hlo", "b.hlo", "--json", "--coordinator", "ipc://nobody",
                                         "--keys", "keys", "--connect-timeout", "1"});
  CHECK_THAT(errors, Catch::Matches("ipc://nobody: error: no answer from the coordinator.*\n"));
}

}  // namespace
}  // namespace hlofarm
