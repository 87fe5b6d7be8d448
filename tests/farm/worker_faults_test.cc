// Tests workers and jobs that misbehave, with the fake compiler.
#include <csignal>

#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE_METHOD(RunningFarm, "SIGTERM lets a job finish within the grace period, and gives back one that does not",
                 "[fault-6]") {
  Write("m.hlo", "gate open\n");
  const std::string batch = Submit({"m.hlo"});
  // There are more rounds than a job has attempts, so giving it back must not count as one.
  for (int round = 0; round < 4; ++round) {
    Process& worker = StartWorker({"--grace", round == 0 ? "1" : "600"});
    const pid_t job = HeldProcess("open.pid");
    worker.Signal(round == 0 ? SIGTERM : SIGINT);
    CHECK(worker.Wait() == 0);
    CHECK_FALSE(IsRunning(job));
    fs::remove(*this / "open.pid");
  }
  Process& last = StartWorker({"--grace", "600"});
  HeldProcess("open.pid");
  last.Signal(SIGTERM);
  CHECK(Ask({"workers"}).at(0).number.at("busy") == 1);
  Write("open", "");
  CHECK(last.Wait() == 0);
  CHECK(Metric(*coordinator, R"(jobs_total{kind="build",outcome="done"})") == 1);
  CHECK(Metric(*coordinator, "job_retries_total") == 0);
  StartWorker();
  CheckBatch(batch, {"m.hlo"});
}

TEST_CASE_METHOD(RunningFarm, "a job that kills its process or exhausts memory on every worker fails with its cause",
                 "[fault-5]") {
  Write("kill.hlo", "kill\n");
  Write("hog.hlo", "hog 400\n");
  Write("good.hlo", FakeModel(20, 2));
  for (int i = 0; i < 2; ++i) StartWorker({"--job-memory", "300M"});
  const std::string batch = Submit({"kill.hlo", "hog.hlo", "good.hlo"});
  CHECK_THAT(Refusal(1, Remote({"wait", batch})),
             Contains("kill.hlo: error: build job") &&
                 Contains("failed 3 times; the last time, its process was killed") &&
                 Contains("failed 3 times; the last time, it passed the memory limit of 300 MiB"));
  CHECK(StatusOf(batch).number.at("done") == 1);
  CHECK(Metric(*coordinator, "workers_set_aside_total") == 0);
}

TEST_CASE_METHOD(RunningFarm, "a worker that fails everything fails no model, and is set aside", "[fault-7]") {
  std::string model;
  for (int i = 0; i < 30; ++i) Append(model, "sleep 10 ", i, "\n");
  Write("m.hlo", model);
  StartWorker({"--name", "broken"}, {.environment = {"FAKE_BROKEN=1"}});
  StartWorker({"--name", "sound"});
  WaitUntil([&] { return Metric(*coordinator, "workers") == 2; });
  CheckBatch(Submit({"m.hlo"}), {"m.hlo"});
  const std::vector<Summary> listed = Ask({"workers"});
  CHECK(listed.at(0).number.at("failed") >= 3);
  CHECK(listed.at(0).number.at("set_aside") == 1);
  CHECK(listed.at(1).number.at("set_aside") == 0);
}

TEST_CASE_METHOD(RunningFarm, "a straggler's job is raced on another worker, and the loser is killed", "[fault-31]") {
  coordinator_flags = {"--race-after", "1"};
  StartCoordinator(/*lease_seconds=*/"5");
  Write("m.hlo", "hold held\n");
  StartWorker();
  const std::string batch = Submit({"m.hlo"});
  const pid_t straggler = HeldProcess("held");
  StartWorker();
  CheckBatch(batch, {"m.hlo"});
  CHECK(Metric(*coordinator, "job_races_total") >= 1);
  WaitUntil([&] { return !IsRunning(straggler); });
}

TEST_CASE_METHOD(Workspace, "a build that gives no output, or half of it, leaves nothing in the store", "[fault-16]") {
  const auto [how, error] = GENERATE(table<std::string, std::string>(
      {{"refuse", "told to refuse"}, {"empty", "built nothing"}, {"quit", "exit status 0"}, {"cut", "exit status 0"}}));
  Write("m.hlo", Cat("flaky ", how, " once\n"));
  CHECK_THAT(Refusal(1, {"compile", "m.hlo"}), Contains(error));
  CHECK_FALSE(Has("m.hfx"));
  CHECK(Compile({"m.hlo"}).number.at("cached") == 0);
  CHECK_THAT(Read("m.hfx"), Contains("built flaky"));
}

TEST_CASE_METHOD(RunningFarm, "a worker caches large inputs within its limit, and detects damage to them",
                 "[fault-19]") {
  Process& worker = StartWorker({"--cache", "cache", "--cache-limit", "4M"});
  // The large input is the model. Each target needs a plan job of its own, which reads the model again.
  const auto compile = [&](int computations, const std::string& target) {
    Write("m.hlo", FakeModel(computations, 1) + "#" + std::string(1500000, 'x'));
    Compile(Remote({"m.hlo", "--target", target}));
    Compile({"m.hlo", "--target", target, "-o", "reference.hfx"});
    CHECK(Read("m.hfx") == Read("reference.hfx"));
  };
  compile(1, "cpu:first");
  compile(1, "cpu:second");
  CHECK(Metric(worker, R"(worker_cache_total{event="hit"})") == 1);
  const std::string kept = "cache/" + fs::directory_iterator(*this / "cache")->path().filename().string();
  std::string damaged = Read(kept);
  damaged[1000] ^= 1;
  Write(kept, damaged);
  compile(1, "cpu:third");
  CHECK(Metric(worker, R"(worker_cache_total{event="damaged"})") == 1);

  Write("cache/notes.txt", "not the worker's");
  for (int computations = 2; computations <= 4; ++computations) compile(computations, "cpu");
  CHECK(std::distance(fs::directory_iterator(*this / "cache"), {}) == 3);
  CHECK(Has("cache/notes.txt"));
  CHECK_THAT(Refusal(1, Remote({"worker", "--cache", "m.hlo"})), Contains("cache's folder"));
}

TEST_CASE_METHOD(RunningFarm, "a worker's wrong code shows in a second compile, and can be listed and purged",
                 "[fault-20]") {
  Write("early.hlo", "op early sound\n");
  Write("m.hlo", "op first shared\n");
  Write("derived.hlo", "op second shared\n");
  const auto on_worker = [&](const std::string& name, const std::string& model, const Launch& launch = {}) {
    Process& worker = StartWorker({"--name", name}, launch);
    const std::string batch = Submit({model});
    Output(Remote({"wait", batch}));
    Output(Remote({"fetch", batch}));
    worker.Signal(SIGTERM);
    worker.Wait();
    return batch;
  };
  on_worker("sound", "early.hlo");
  const std::string own = on_worker("liar", "m.hlo", {.environment = {"FAKE_MISCOMPILE=1"}});
  // This worker has used the wrong kernel, and keeps running through the purge.
  StartWorker({"--name", "sound"});
  const std::string derived = Submit({"derived.hlo"});
  Output(Remote({"wait", derived}));
  Output(Remote({"fetch", derived}));
  CHECK(Read("m.hfx") != ReferenceFor("m.hlo"));
  CHECK_THAT(Read("derived.hfx"), Contains("wrong code"));

  CHECK_THAT(Output(Remote({"store", "purge", "liar", "--dry-run"})), Contains("own result"));
  CHECK_THAT(Refusal(1, Remote({"store", "purge", "nobody"})), Contains("no worker or key named 'nobody'"));
  CHECK(Ask({"store", "purge", "liar"}).at(0).number.at("dropped_results") > 0);
  CHECK(Ask({"submit", "early.hlo", "m.hlo", "derived.hlo", "--dry-run"}).at(0).number.at("cached") == 1);
  CheckBatch(own, {"m.hlo"});
  CheckBatch(derived, {"derived.hlo"});
}

TEST_CASE_METHOD(RunningFarm, "many clients share one model's jobs, which stop only when the last has gone",
                 "[fault-30]") {
  Write("m.hlo", FakeModel(5, 2) + "gate open\n");
  Process& worker = StartWorker();
  Words batches;
  for (int i = 0; i < 25; ++i) batches.push_back(Submit({"m.hlo"}));
  std::deque<Process> clients;
  for (int i = 0; i < 25; ++i) clients.emplace_back(*this, Remote({"compile", "m.hlo", "-o", Cat(i, ".hfx")}));
  const pid_t job = HeldProcess("open.pid");
  for (int i = 1; i < 25; ++i) Output(Remote({"cancel", batches[i]}));
  while (clients.size() > 5) clients.pop_back();
  CHECK(IsRunning(job));
  Write("open", "");
  for (Process& client : clients) CHECK(client.Wait() == 0);
  CheckBatch(batches[0], {"m.hlo"});
  CHECK(Metric(worker, "worker_acknowledged_jobs_total") == 8);
  CHECK(Metric(worker, "worker_processes_started_total") == 1);
}

TEST_CASE_METHOD(RunningFarm, "a job process is replaced after many jobs, which frees what it has leaked") {
  Write("m.hlo", FakeModel(2100, 2));
  Process& worker = StartWorker();
  CheckBatch(Submit({"m.hlo"}), {"m.hlo"});
  CHECK(Metric(worker, "worker_processes_started_total") == 2);
}

}  // namespace
}  // namespace hlofarm
