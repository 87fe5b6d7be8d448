// Tests the store's size limit and its maintenance commands.
#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

std::string ModelWithConstant(int megabytes, int variant) {
  return Cat(FakeModel(1, 1), "constant ", megabytes * 1100000 + variant, "\n");
}

void DamageLargeBlobs(const Workspace& folder, const std::string& store) {
  for (const fs::directory_entry& file : fs::directory_iterator(folder / (store + "/blobs"))) {
    std::string bytes = Contents(file.path());
    bytes.back() ^= 1;
    folder.Write(store + "/blobs/" + file.path().filename().string(), bytes);
  }
}

TEST_CASE_METHOD(Workspace, "an embedded store keeps its limit by evicting what was least recently used") {
  const auto stats = [&](const Words& arguments) {
    return Process(*this, Words{"store"} + arguments + Words{"--json"}).Summaries().at(0).number;
  };
  CHECK_THAT(Refusal(1, {"store", "stats"}), Contains("no store"));
  for (int i = 0; i < 6; ++i) {
    Write(Cat(i, ".hlo"), ModelWithConstant(1, i));
    Compile({Cat(i, ".hlo"), "--store-limit", "4M"});
    Write("again.hlo", Cat(ModelWithConstant(1, 0), "# ", i, "\n"));
    Compile({"again.hlo", "--store-limit", "4M"});
  }
  CHECK(stats({"stats"}).at("bytes") <= 4 << 20);
  CHECK(stats({"stats"}).at("disk_bytes") < 5 << 20);
  CHECK(stats({"verify"}).at("dropped_results") == 0);
  CHECK_FALSE(Compile({"0.hlo"}).number.contains("plan"));
  CHECK(Compile({"1.hlo"}).number.contains("plan"));

  CHECK(stats({"gc"}).at("dropped_blobs") == 0);
  const auto emptied = stats({"gc", "--limit", "0"});
  CHECK(emptied.at("blobs") + emptied.at("results") == 0);
  CHECK(emptied.at("disk_bytes") < 100000);
  CHECK_THAT(Refusal(2, {"store", "gc", "--limit", "-1"}), Contains("--limit"));
  CHECK_THAT(Refusal(2, {"store", "gc", "--limit", "much"}), Contains("--limit"));
}

TEST_CASE_METHOD(RunningFarm,
                 "eviction spares running builds and batches, and new batches are refused while those fill the store",
                 "[fault-21]") {
  coordinator_flags = {"--store-limit", "3M"};
  StartCoordinator();
  Write("slow.hlo", ModelWithConstant(2, 0) + "gate open\n");
  Process& first = StartWorker({"--cache", "none"});
  const std::string slow = Submit({"slow.hlo"});
  HeldProcess("open.pid");
  Process& second = StartWorker({"--cache", "none"});
  for (int i = 0; i < 3; ++i) {
    Write("m.hlo", ModelWithConstant(2, i + 1));
    Compile(Remote({"m.hlo"}));
  }
  Ask({"store", "gc", "--limit", "0"});
  CHECK(Metric(*coordinator, "store_evicted_bytes_total") > 0);
  Write("open", "");
  CheckBatch(slow, {"slow.hlo"});
  CHECK(Metric(*coordinator, "store_lost_reads_total") == 0);
  const std::string plans = R"(worker_jobs_total{kind="plan",outcome="done"})";
  CHECK(Metric(first, plans) + Metric(second, plans) == 4);

  const std::string filling = Submit({"m.hlo"});
  CheckBatch(filling, {"m.hlo"});
  coordinator->Announced("pin");
  CHECK_THAT(Refusal(3, Remote({"submit", "m.hlo"})), Contains("retry later") && Contains("hlofarm remove"));
  Output(Remote({"remove", slow}));
  WaitUntil([&] { return Metric(*coordinator, "store_bytes") < 3 << 20; });
  Submit({"m.hlo"});
}

TEST_CASE_METHOD(RunningFarm, "a batch's damaged artifact is made again as it is fetched", "[fault-19][fault-21]") {
  Write("m.hlo", ModelWithConstant(2, 0));
  StartWorker();
  const std::string batch = Submit({"m.hlo"});
  Output(Remote({"wait", batch}));
  DamageLargeBlobs(*this, store);
  if (GENERATE(false, true)) {
    CHECK(Ask({"store", "verify"}, 1).at(0).number.at("damaged") == 1);
    CHECK(Ask({"store", "verify"}).at(0).number.at("damaged") == 0);
  }
  CHECK_THAT(Refusal(0, Remote({"fetch", batch})), Contains("make m.hlo again"));
  CHECK(bool{Read("m.hfx") == ReferenceFor("m.hlo")});
}

TEST_CASE_METHOD(RunningFarm, "a backup of a running farm restores to a sound store whose batches resume",
                 "[fault-23]") {
  Write("done.hlo", ModelWithConstant(2, 0));
  Write("open.hlo", "gate open\n");
  StartWorker();
  const std::string done = Submit({"done.hlo"});
  Output(Remote({"wait", done}));
  const std::string open = Submit({"open.hlo"});
  HeldProcess("open.pid");
  CHECK_THAT(Refusal(1, {"store", "stats", "--store", store}), Contains("--coordinator"));
  CHECK_THAT(Refusal(1, {"compile", "done.hlo", "--store", store}), Contains("--coordinator"));
  CHECK_THAT(Refusal(1, Remote({"store", "backup", "backup"})), Contains("absolute"));
  CHECK(Ask({"store", "backup", *this / "backup"}).at(0).number.at("batches") == 2);
  CHECK_THAT(Refusal(1, Remote({"store", "backup", *this / "backup"})), Contains("not an empty folder"));
  coordinator.reset();
  DamageLargeBlobs(*this, store);

  CHECK_THAT(Refusal(1, {"store", "restore", "backup", "--store", store}), Contains("not an empty folder"));
  Output({"store", "restore", "backup", "--store", "restored"});
  CHECK_THAT(Output({"store", "verify", "--store", "restored", "--json"}),
             Contains(R"("damaged":0,"dropped_blobs":0,"dropped_results":0)"));
  workers.clear();
  store = "restored";
  StartCoordinator();
  CheckBatch(done, {"done.hlo"});
  Write("open", "");
  StartWorker();
  CheckBatch(open, {"open.hlo"});

  DamageLargeBlobs(*this, "backup");
  CHECK_THAT(Refusal(1, {"store", "restore", "backup", "--store", "partly"}), Contains("left out"));
  Output({"store", "verify", "--store", "partly"});
}

void FlipBitInLog(const Workspace& folder, const std::string& store, const std::string& text) {
  for (const fs::directory_entry& file : fs::directory_iterator(folder / (store + "/db"))) {
    std::string bytes = Contents(file.path());
    if (file.path().extension() != ".log") continue;
    bytes.at(bytes.find(text)) ^= 1;
    folder.Write(store + "/db/" + file.path().filename().string(), bytes);
  }
}

TEST_CASE_METHOD(RunningFarm, "a damaged log stops the farm until a repair, which names what is lost", "[fault-19]") {
  Words batches;
  for (const char* name : {"first", "second", "third"}) {
    Write(Cat(name, ".hlo"), Cat(FakeModel(2, 1), "# the ", name, " model\n"));
    batches.push_back(Submit({Cat(name, ".hlo")}));
  }
  coordinator.reset();
  FlipBitInLog(*this, store, batches[0]);
  FlipBitInLog(*this, store, "the second model");
  for (const Words& command : {CoordinatorArguments(), Words{"store", "verify", "--store", store},
                               Words{"compile", "first.hlo", "--store", store}}) {
    CHECK_THAT(Refusal(1, command), Contains("damaged") && Contains("hlofarm store repair"));
  }
  CHECK_THAT(Output({"store", "repair", "--store", store, "--json"}, 1),
             Contains(Cat(R"("restored_batches":[")", batches[0], R"("],"batches_without_models":[")", batches[1],
                          R"("],"lost_batches":[])")));
  StartCoordinator();
  StartWorker();
  CheckBatch(batches[0], {"first.hlo"});
  CheckBatch(batches[2], {"third.hlo"});
  CHECK_THAT(Refusal(1, Remote({"wait", batches[1]})), Contains("submit it again"));
}

TEST_CASE_METHOD(Workspace, "a compile rebuilds its damaged store, and says so", "[fault-19]") {
  Write("a.hlo", FakeModel(30, 30, std::string(2000, 'x')));
  Write("b.hlo", FakeModel(3, 1));
  for (const char* model : {"a.hlo", "b.hlo"}) Compile({model, "--store", "store"});
  const std::string part = GENERATE(".blob", ".sst", ".log", "MANIFEST", "CURRENT");
  const bool is_removed = GENERATE(false, true);
  INFO(part << (is_removed ? " is removed" : " is overwritten"));
  for (const fs::directory_entry& file : fs::directory_iterator(*this / "store/db")) {
    const std::string name = file.path().filename();
    if (name.find(part) == std::string::npos) continue;
    std::string bytes = Contents(file.path());
    for (size_t i = 0; i < bytes.size() / 2; i += 50) bytes[i] ^= 1;
    Write("store/db/" + name, bytes);
    if (is_removed) fs::remove(file);
  }
  Process again(*this, {"compile", "a.hlo", "b.hlo", "--store", "store", "-o", "again"});
  CHECK(again.Wait() == 0);
  CHECK_THAT(again.errors(), Contains("built again"));
  for (const char* artifact : {"a.hfx", "b.hfx"}) CHECK(bool{Read(Cat("again/", artifact)) == Read(artifact)});
  CHECK(Process(*this, {"store", "verify", "--store", "store"}).Wait() == 0);
}

}  // namespace
}  // namespace hlofarm
