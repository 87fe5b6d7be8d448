// Tests that what a coordinator has acknowledged survives its own crash, a crash of its host, and disk faults.
#include <sys/resource.h>

#include <csignal>
#include <random>
#include <sstream>
#include <thread>

#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

Words WriteModels(const Workspace& folder, const std::string& name, int count) {
  Words models;
  for (int i = 0; i < count; ++i) {
    folder.Write(models.emplace_back(Cat(name, "-", i, ".hlo")),
                 Cat(FakeModel(4, 2, Cat(name, i, "-")), "sleep 20 ", name, i, "\n"));
  }
  return models;
}

// Each model takes a plan, five builds and a link.
constexpr int kJobsPerModel = 7;

TEST_CASE_METHOD(RunningFarm, "a coordinator that is killed again and again loses and redoes nothing",
                 "[fault-9][fault-11]") {
  const int rounds = Scale("HLOFARM_TEST_KILLS", 8);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
  Process& worker = StartWorker();
  std::map<std::string, Words> batches;
  int unfinished_at_kill = 0;
  for (int round = 0; round < rounds; ++round) {
    const Words models = WriteModels(*this, Cat("r", round), 3);
    const std::string batch = Submit(models);
    batches[batch] = models;
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % 60));
    const double done_before = StatusOf(batch).number.at("done");
    coordinator.reset();
    if (round % 2 == 1) {
      // This coordinator is killed at one of its syncs, while it opens the store or commits. The submission causes
      // commits.
      Process victim(*this, CoordinatorArguments(), {.environment = {Cat("FAKE_SYNCS_LEFT=", 4 + random() % 16)}});
      Process pressure(*this, Remote(Words{"submit", "--priority", "low"} + WriteModels(*this, Cat("p", round), 4)));
      CHECK(victim.Wait() == -SIGKILL);
      StartCoordinator();
      REQUIRE(pressure.Wait() == 0);
      batches[pressure.output().substr(0, 16)] = WriteModels(*this, Cat("p", round), 4);
    } else {
      StartCoordinator();
    }
    unfinished_at_kill += coordinator->errors().find("batches to resume") != std::string::npos;
    CHECK(StatusOf(batch).number.at("done") >= done_before);
  }
  CHECK(unfinished_at_kill > 0);
  CHECK(Ask({"list"}).size() == batches.size());
  size_t models = 0;
  for (const auto& [batch, paths] : batches) {
    CheckBatch(batch, paths);
    models += paths.size();
  }
  CHECK(Metric(worker, "worker_acknowledged_jobs_total") <= models * kJobsPerModel);
  CHECK(Ask({"store", "verify"}).at(0).number.at("dropped_results") == 0);
}

TEST_CASE_METHOD(RunningFarm, "a restart runs only the job that was unfinished, and a waiting client goes on",
                 "[fault-9]") {
  Write("m.hlo", FakeModel(1, 1) + "tune it 2 1\nhold held\n");
  Process& worker = StartWorker();
  const std::string batch = Submit({"m.hlo"});
  Process waiting(*this, Remote({"wait", batch}));
  HeldProcess("held");
  StartCoordinator();
  CHECK(waiting.Wait() == 0);
  for (const char* kind : {"plan", "match", "measure", "link"}) {
    CHECK(Metric(worker, Cat("worker_jobs_total{kind=\"", kind, R"(",outcome="done"})")) == 1);
  }
  CHECK(Metric(worker, R"(worker_jobs_total{kind="build",outcome="done"})") == 4);
}

// A farm whose coordinator records its syncs, and stalls or fails its writes while certain files exist.
class FarmOnFakeDisk : public RunningFarm {
 public:
  FarmOnFakeDisk() {
    fs::create_directory(*this / "disk");
    coordinator_launch.environment = {"FAKE_DISK=disk"};
    StartCoordinator();
  }

  // Cuts the log and the blob files back to what was synced, and returns how many bytes were lost.
  int64_t DiscardUnsynced() const {
    std::map<std::string, int64_t> synced;
    std::istringstream ledger(Read("disk/synced"));
    std::string name;
    for (int64_t size = 0; ledger >> size >> name;) synced[name] = size;
    int64_t discarded = 0;
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(*this / store)) {
      if (file.path().extension() != ".log" && file.path().parent_path().filename() != "blobs") continue;
      discarded += static_cast<int64_t>(file.file_size()) - synced[file.path().filename()];
      fs::resize_file(file, synced[file.path().filename()]);
    }
    return discarded;
  }
};

TEST_CASE_METHOD(FarmOnFakeDisk, "a crash of the host loses nothing that was acknowledged", "[fault-10]") {
  Write("done.hlo", FakeModel(3, 1) + "constant 2000000\n");
  Write("open.hlo", "gate open\n#" + std::string(2000000, 'x'));
  StartWorker();
  const std::string done = Submit({"done.hlo"});
  Output(Remote({"wait", done}));
  const std::string open = Submit({"open.hlo"});
  HeldProcess("open.pid");
  Write("disk/stall", "");
  Write("open", "");
  WaitUntil([&] { return Has("disk/stalled"); });
  coordinator.reset();
  workers.clear();
  CHECK(DiscardUnsynced() > 0);

  fs::remove(*this / "disk/stall");
  StartCoordinator();
  CHECK(Ask({"store", "verify"}).at(0).number.at("dropped_results") == 0);
  CheckBatch(done, {"done.hlo"});
  StartWorker();
  CheckBatch(open, {"open.hlo"});
}

TEST_CASE_METHOD(FarmOnFakeDisk, "while writes stall nothing is acknowledged, and leases and reads go on",
                 "[fault-22]") {
  StartCoordinator(/*lease_seconds=*/"3");
  Write("a.hlo", FakeModel(2, 1));
  Write("b.hlo", "gate open\n");
  Write("c.hlo", FakeModel(3, 1));
  StartWorker();
  const std::string done = Submit({"a.hlo"});
  Output(Remote({"wait", done}));
  const std::string running = Submit({"b.hlo"});
  HeldProcess("open.pid");
  Write("disk/stall", "");
  Process stalled(*this, Remote({"submit", "c.hlo"}));
  WaitUntil([&] { return Has("disk/stalled"); });
  std::this_thread::sleep_for(std::chrono::seconds(Scale("HLOFARM_TEST_STALL_SECONDS", 4)));
  CheckBatch(done, {"a.hlo"});
  CHECK(stalled.output().empty());
  CHECK(Metric(*coordinator, "lapsed_leases_total") == 0);
  fs::remove(*this / "disk/stall");
  Write("open", "");
  CHECK(stalled.Wait() == 0);
  CheckBatch(running, {"b.hlo"});
}

TEST_CASE_METHOD(FarmOnFakeDisk, "a full or failing disk acknowledges nothing, and work goes on once it recovers",
                 "[fault-22]") {
  const bool is_full = GENERATE(true, false);
  const auto set_broken = [&](bool is_broken) {
    if (is_full) {
      const rlimit limit{.rlim_cur = is_broken ? 1 : RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
      REQUIRE(prlimit(coordinator->id(), RLIMIT_FSIZE, &limit, nullptr) == 0);
    } else if (is_broken) {
      Write("disk/fail", "");
    } else {
      fs::remove(*this / "disk/fail");
    }
  };
  Write("a.hlo", FakeModel(2, 1));
  Write("b.hlo", "gate open\n");
  Write("c.hlo", FakeModel(3, 1));
  StartWorker();
  const std::string done = Submit({"a.hlo"});
  Output(Remote({"wait", done}));
  const std::string running = Submit({"b.hlo"});
  HeldProcess("open.pid");
  set_broken(true);
  Write("open", "");
  WaitUntil([&] { return Metric(*coordinator, "store_errors_total") > 0; });
  CHECK_THAT(Refusal(3, Remote({"submit", "c.hlo"})), Contains("the store failed"));
  CHECK_THAT(StatusOf(running).text.at("waiting_for"), Contains("the store"));
  CheckBatch(done, {"a.hlo"});
  set_broken(false);
  CheckBatch(running, {"b.hlo"});
  StartCoordinator();
  CHECK(Ask({"list"}).size() == 2);
  CHECK(StatusOf(running).text.at("state") == "done");
}

TEST_CASE_METHOD(RunningFarm, "the batches in a store of format 1 are still served and resumed") {
  store = "old";
  fs::copy("tests/fixtures/store-1-batches", *this / store, fs::copy_options::recursive);
  coordinator_flags = {"--keep-batches", "1000000"};
  StartCoordinator();
  const Summary batch = Ask({"list"}).at(0);
  CHECK(batch.text.at("name") == "kept");
  CHECK(batch.number.at("done") == 1);
  CHECK(batch.number.at("failed") == 1);
  CHECK(batch.number.at("total") == 3);
  CHECK(Ask({"store", "verify"}).at(0).number.at("dropped_results") == 0);
  Write("open", "");
  StartWorker();
  CHECK(Ask({"wait", batch.text.at("id")}, 1).at(0).number.at("done") == 2);
  Ask({"fetch", batch.text.at("id")}, 1);
  CHECK_THAT(Read("done.hfx"), Contains("built op one kernel"));
  CHECK_THAT(Read("open.hfx"), Contains("built gate open"));
}

}  // namespace
}  // namespace hlofarm
