// Tests the batch commands against a running farm, with the fake compiler.
#include <csignal>

#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

TEST_CASE_METHOD(RunningFarm, "a batch is submitted, watched, waited for and fetched") {
  Write("a.hlo", FakeModel(5, 2) + "constant 3000000\n#" + std::string(2500000, 'x'));
  Write("b.mlir", FakeModel(7, 2) + "tune it 3 2\n");
  const std::string batch = Submit({"a.hlo", "b.mlir", "--name", "nightly", "--priority", "low"});
  const Summary waiting = StatusOf(batch);
  CHECK(waiting.text.at("state") == "running");
  CHECK(waiting.text.at("waiting_for") == "a worker");
  CHECK(waiting.text.at("priority") == "low");
  CHECK_THAT(Refusal(1, Remote({"fetch", batch, "-o", "early"})), Contains("a.hlo: error: it is not compiled yet"));

  Process watcher(*this, Remote({"status", batch, "--watch"}));
  WaitUntil([&] { return watcher.output().find("waiting for a worker") != std::string::npos; });
  StartWorker({"--name", "bench"});
  CheckBatch(batch, {"a.hlo", "b.mlir"});
  CHECK(std::distance(fs::directory_iterator(*this / batch), {}) == 2);
  CHECK(watcher.Wait() == 0);
  CHECK_THAT(watcher.output(),
             Contains("(nightly): 2 of 2 done\nMODEL") && Contains("b.mlir  cpu     done   8 distinct"));

  const Summary listed = Ask({"list"}).at(0);
  CHECK(listed.text.at("id") == batch);
  CHECK(listed.text.at("owner") == "client");
  CHECK(listed.text.at("state") == "done");
  const Summary worker = Ask({"workers"}).at(0);
  CHECK(worker.text.at("name") == "worker/bench");
  CHECK(worker.number.at("done") == Metric(workers[0], "worker_acknowledged_jobs_total"));
  CHECK(Metric(*coordinator, "held_bytes") == 0);
}

TEST_CASE_METHOD(RunningFarm, "bad models fail alone, and every report escapes their names") {
  const std::string odd = "<a&\"b\x01\xff>\033[2J.hlo";
  Write("good.hlo", FakeModel(3, 1));
  Write(odd, "\n]]><x>\n");
  Write("crash.hlo", "abort\n");
  StartWorker();
  const std::string batch = Submit({"good.hlo", odd, "crash.hlo", "missing.hlo"});
  CHECK_THAT(Refusal(1, Remote({"wait", batch, "--junit", "reports/junit.xml"})),
             Contains("[2J.hlo:2:1: error: unknown op") && Contains("the build was told to abort") &&
                 Contains("missing.hlo: error: cannot open") && !Contains("\033"));
  CHECK_THAT(Read("reports/junit.xml"), Contains(R"(tests="4" failures="3")") &&
                                            Contains("name=\"&lt;a&amp;&quot;b?\uFFFD>?[2J.hlo\"") &&
                                            Contains("unknown op ']]&gt;&lt;x&gt;'</failure>"));
  CHECK_THAT(Output(Remote({"status", batch})), Contains("1 of 4 done, 3 failed") && !Contains("\033"));
  const std::vector<Summary> fetched = Ask({"fetch", batch, "-o", "out"}, 1);
  CHECK(fetched.at(0).text.at("artifact") == "out/good.hfx");
  CHECK(fetched.at(1).number.at("ok") == 0);
  CHECK(std::distance(fs::directory_iterator(*this / "out"), {}) == 1);
  CHECK(Output(Remote({"submit", "missing.hlo"}), 1).empty());
}

TEST_CASE_METHOD(RunningFarm,
                 "a batch file names patterns, targets and settings, even with a byte order mark and CRLF") {
  fs::create_directories(*this / "in [1]/models/folder.hlo");
  Write("in [1]/models/a.hlo", "tune it 2 1\n");
  Write("in [1]/models/b.hlo", FakeModel(2, 1));
  Write("in [1]/nightly.yaml",
        "\xEF\xBB\xBFversion: 1\r\nmodels:\r\n  - models/*.hlo\r\n  - models/a.hlo\r\ntargets: [cpu, cuda:sm_90]\r\n"
        "tune: off\r\npriority: high\r\ndeadline: 6h\r\nlock: tuning.lock\r\nprefer: onednn\r\n");
  StartWorker();
  CHECK(Ask({"submit", "in [1]/nightly.yaml", "--dry-run"}).at(0).number.at("cached") == 0);
  CHECK(Ask({"list"}).empty());
  const std::string batch = Submit({"in [1]/nightly.yaml"});
  const Summary ended = Ask({"wait", batch}).at(0);
  CHECK(ended.number.at("done") == 4);
  CHECK(ended.text.at("name") == "nightly");
  CHECK(ended.text.at("priority") == "high");
  CHECK(Ask({"submit", "in [1]/nightly.yaml", "--dry-run"}).at(0).number.at("cached") == 4);
  CHECK(Ask({"submit", "in [1]/nightly.yaml", "--dry-run", "--tune", "fast"}).at(0).number.at("cached") == 0);

  Output(Remote({"fetch", batch, "-o", "out", "--lock", "in [1]/tuning.lock"}));
  CHECK_THAT(Read("out/cuda-sm_90/a.hfx"), Contains("cuda:sm_90: 0 onednn") && Contains("lock file: 0"));
  const std::string next = Submit({"in [1]/nightly.yaml", "--target", "cpu"});
  Output(Remote({"wait", next}));
  Output(Remote({"fetch", next, "-o", "next"}));
  CHECK_THAT(Read("next/b.hfx"), Contains("lock file: 2"));
}

TEST_CASE_METHOD(RunningFarm, "batch files and lock files may use any of YAML's spellings and line endings") {
  Write("a.hlo", "tune it 2 1\n");
  Write("b.hlo", FakeModel(2, 1));
  for (const char* name : {"n.YAML", "n.Yml", "n.yml"}) {
    Write(name, "# Two models.\rname:\rmodels:\r  - a.hlo\r  - b.hlo\r");
    CHECK(Ask({"submit", name, "--dry-run"}).at(0).number.at("total") == 2);
  }
  for (const char* no : {"False", "FALSE", "no", "Off", "N"}) {
    Write("n.yaml", Cat("models: a.hlo\nlocked: ", no, "\ntune: ", no, "\n"));
    Ask({"submit", "n.yaml", "--dry-run"});
  }
  for (const char* yes : {"True", "TRUE", "yes", "On"}) {
    Write("n.yaml", Cat("models: a.hlo\nlocked: ", yes, "\n"));
    CHECK_THAT(Refusal(1, Remote({"submit", "n.yaml"})), Contains("'locked' needs 'lock'"));
  }
  Write("n.yaml", "models: a.hlo\rlocked: maybe\r");
  CHECK_THAT(Refusal(1, Remote({"submit", "n.yaml"})), Contains("n.yaml:2:9:") && Contains("true or false"));

  Compile({"a.hlo", "--lock", "t.lock"});
  Compile({"a.hlo", "--lock", "t.lock", "--locked"});
  std::string lock = Read("t.lock");
  std::ranges::replace(lock, '\n', '\r');
  Write("t.lock", lock);
  Compile({"a.hlo", "--lock", "t.lock", "--locked", "-o", "again.hfx"});
  CHECK(Read("again.hfx") == Read("a.hfx"));
}

TEST_CASE_METHOD(RunningFarm, "an error in a batch file names its line and column") {
  Write("a.hlo", FakeModel(1, 1));
  const auto refusal = [&](const std::string& text) {
    Write("b.yaml", text);
    return Refusal(1, Remote({"submit", "b.yaml"}));
  };
  CHECK_THAT(refusal("models: a.hlo\ntagrets: cpu\n"), Contains("b.yaml:2:1: error: unknown key 'tagrets'"));
  CHECK_THAT(refusal("models:\n  - a.hlo\n  - '*.mlir'\n"), Contains("b.yaml:3:5: error: no file matches"));
  CHECK_THAT(refusal("models: a.hlo\ntargets: [cpu, tpu]\n"), Contains("b.yaml:2:16: error: unknown target"));
  CHECK_THAT(refusal("models: a.hlo\ntune: most\n"), Contains("b.yaml:2:7:") && Contains("off, fast, full"));
  CHECK_THAT(refusal("models: a.hlo\ndeadline: soon\n"), Contains("b.yaml:2:11:"));
  CHECK_THAT(refusal("models: {a: b}\n"), Contains("b.yaml:1:9:"));
  CHECK_THAT(refusal("models: [a.hlo, a.mlir]\n"), Contains("both be fetched as a.hfx"));
  CHECK_THAT(refusal("version: 2\nfuture: 1\n"), Contains("version 2"));
  CHECK_THAT(refusal("models:\n  a: b\n\tc: d\n"), Contains("not tabs"));
  CHECK_THAT(refusal("models:\u00a0a.hlo\ntune: off\n"), Contains("no-break space"));
  CHECK_THAT(refusal("```yaml\nmodels: a.hlo\n```\n"), Contains("Markdown"));
  CHECK_THAT(refusal(""), Contains("models"));
  CHECK_THAT(refusal("models: " + std::string(100000, '[')), Contains("too deeply"));
  CHECK_THAT(refusal(std::string(5 << 20, '#')), Contains("limit"));
  CHECK_THAT(Refusal(2, Remote({"submit", "b.yaml", "a.hlo"})), Contains("one batch file"));
  CHECK(Ask({"list"}).empty());
}

TEST_CASE_METHOD(RunningFarm, "a batch can be cancelled, retried and removed, and each change survives a restart") {
  Write("a.hlo", "hold held\n");
  Write("b.hlo", "flaky refuse once\n" + FakeModel(3, 1));
  StartWorker();
  const std::string batch = Submit({"a.hlo", "b.hlo"});
  const pid_t job = HeldProcess("held");
  CHECK_THAT(Refusal(1, Remote({"remove", batch})), Contains("cancel it first"));
  WaitUntil([&] { return StatusOf(batch).number.at("failed") == 1; });
  CHECK(Ask({"cancel", batch}).at(0).number.at("cancelled") == 1);
  WaitUntil([&] { return !IsRunning(job); });
  StartCoordinator();
  CHECK(Ask({"wait", batch}, 1).at(0).text.at("state") == "cancelled");
  CHECK(Ask({"retry", batch}).at(0).number.at("failed") == 0);
  CheckBatch(batch, {"a.hlo", "b.hlo"});
  Output(Remote({"remove", batch}));
  StartCoordinator();
  CHECK_THAT(Refusal(1, Remote({"status", batch})), Contains(batch + ": error: the farm has no such batch"));
}

TEST_CASE_METHOD(RunningFarm, "a batch shows the hardware that it waits for, and fails if none arrives", "[fault-8]") {
  coordinator_flags = {"--worker-wait", "3"};
  StartWorker();
  Write("m.hlo", "tune it 2 1\n");
  const std::string batch = Submit({"m.hlo", "--target", "cuda:sm_90"});
  WaitUntil([&] { return StatusOf(batch).text.at("waiting_for") == "a worker with cuda:sm_90"; });
  StartCoordinator();
  CHECK_THAT(Refusal(1, Remote({"wait", batch})), Contains("no worker that can measure for cuda:sm_90"));
  const std::string hurried = Submit({"m.hlo", "--target", "cuda:sm_90", "--deadline", "1"});
  CHECK(Ask({"wait", hurried}).at(0).number.at("done") == 1);
}

TEST_CASE_METHOD(RunningFarm, "a model that changes during submission is compiled as it was uploaded", "[fault-18]") {
  Write("m.hlo", FakeModel(1, 1, "before"));
  coordinator->Signal(SIGSTOP);
  Process client(*this, Remote({"submit", "m.hlo", "missing.hlo"}));
  client.Announced("missing.hlo");
  Write("m.hlo", FakeModel(1, 1, "after"));
  coordinator->Signal(SIGCONT);
  REQUIRE(client.Wait() == 0);
  StartWorker();
  const std::string batch = client.output().substr(0, 16);
  Ask({"wait", batch}, 1);
  Ask({"fetch", batch}, 1);
  CHECK(Read("m.hfx") == ReferenceFor("m.hlo"));
  Write("m.hlo", FakeModel(1, 1, "before"));
  CHECK(Ask({"submit", "m.hlo", "--dry-run"}).at(0).number.at("cached") == 0);
}

TEST_CASE_METHOD(RunningFarm, "a full farm says to retry later, and takes the batch once it has room", "[fault-32]") {
  coordinator_flags = {"--max-queued", "2"};
  StartCoordinator();
  Write("a.hlo", FakeModel(1, 1));
  Write("b.hlo", FakeModel(2, 1));
  const std::string first = Submit({"a.hlo", "b.hlo"});
  CHECK_THAT(Refusal(3, Remote({"submit", "a.hlo"})), Contains("retry later"));
  CHECK(Metric(*coordinator, "batches_turned_away_total") == 1);
  StartWorker();
  Output(Remote({"wait", first}));
  Submit({"a.hlo"});
}

TEST_CASE_METHOD(RunningFarm, "clients give up on a coordinator that does not come back") {
  Write("m.hlo", FakeModel(1, 1));
  Process waiting(*this, Remote({"wait", Submit({"m.hlo"}), "--reconnect-timeout", "1"}));
  waiting.Announced("waiting");
  coordinator.reset();
  CHECK(Output(Remote({"submit", "m.hlo", "--connect-timeout", "1"}), 3).empty());
  CHECK(waiting.Wait() == 3);
  CHECK_THAT(waiting.errors(), Contains("no answer from the coordinator"));
}

}  // namespace
}  // namespace hlofarm
