// Tests stores on a volume that is far smaller than their limit.
#include <sched.h>
#include <sys/mount.h>

#include <fstream>

#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

// Gives this process mounts of its own, which end with it. CTest runs these tests in a process of their own.
void EnterMountNamespace() {
  static const bool entered = [] {
    const std::string user = Cat("0 ", geteuid(), " 1");
    const std::string group = Cat("0 ", getegid(), " 1");
    if (unshare(CLONE_NEWNS) != 0) {
      if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
      std::ofstream("/proc/self/setgroups") << "deny";
      std::ofstream("/proc/self/uid_map") << user;
      std::ofstream("/proc/self/gid_map") << group;
    }
    return mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
  }();
  if (!entered) std::exit(77);
}

// As the first base class, it enters the namespace before any process starts.
struct InMountNamespace {
  InMountNamespace() { EnterMountNamespace(); }
};

// A farm with a volume of 12 MiB for its store.
class SmallVolume : InMountNamespace, public RunningFarm {
 public:
  SmallVolume() {
    fs::create_directory(*this / "volume");
    REQUIRE(mount("tmpfs", (*this / "volume").c_str(), "tmpfs", 0, "size=12m") == 0);
    store = "volume/store";
  }
  ~SmallVolume() { umount2((*this / "volume").c_str(), MNT_DETACH); }

  // Fills the volume to the last byte, as another program might.
  void FillVolume() const {
    std::ofstream filler(*this / "volume/filler", std::ios::app);
    while (filler << std::string(4096, 'x') << std::flush) continue;
    REQUIRE(Available() == 0);
  }
  uintmax_t Available() const { return fs::space(*this / "volume").available; }
  // Writes a model with a new constant. The store keeps that in its database or, above 1 MiB, in a file.
  std::string NewModel(int kilobytes) {
    const std::string name = Cat("m", ++models_, ".hlo");
    Write(name, Cat(FakeModel(1, 1), "constant ", kilobytes * 1024 + models_, "\n"));
    return name;
  }

 private:
  int models_ = 0;
};

TEST_CASE_METHOD(SmallVolume, "a cache evicts before its volume is full", "[.][volumes]") {
  const int kilobytes = GENERATE(600, 1500);
  for (int written = 0; written < 20000; written += kilobytes) {
    Compile({NewModel(kilobytes), "--store", store, "-o", "m.hfx"});
  }
  CHECK(Process(*this, {"store", "verify", "--store", store, "--json"}).Summaries().at(0).number.at("bytes") > 2 << 20);
}

TEST_CASE_METHOD(SmallVolume, "a cache makes room on a volume that others have filled", "[.][volumes]") {
  // With one model, all of the cache is in RocksDB's log.
  const auto [models, kilobytes] = GENERATE(table<int, int>({{1, 300}, {6, 600}, {3, 1500}}));
  for (int i = 0; i < models; ++i) Compile({NewModel(kilobytes), "--store", store, "-o", "m.hfx"});
  FillVolume();
  SECTION("gc") { Output({"store", "gc", "--limit", "0", "--store", store}); }
  SECTION("a lower limit") { Compile({NewModel(20), "--store", store, "--store-limit", "100K", "-o", "m.hfx"}); }
  CHECK(Available() > models * kilobytes * 1024 / 2);
  Output({"store", "verify", "--store", store});
}

TEST_CASE_METHOD(SmallVolume, "a farm makes room on a full volume, and keeps its batches", "[.][volumes]") {
  StartCoordinator();
  StartWorker({"--cache", "none", "--grace", "0"});
  std::map<std::string, std::string> batches;
  for (int i = 0; i < 28; ++i) {
    Compile(Remote({NewModel(500), "-o", "m.hfx"}));
    if (i % 7 != 0) continue;
    const std::string model = NewModel(100);
    const std::string batch = Submit({model});
    Output(Remote({"wait", batch}));
    batches[batch] = model;
  }
  CHECK(Metric(*coordinator, "store_evicted_bytes_total") > 0);
  FillVolume();
  SECTION("gc through the coordinator") { Ask({"store", "gc", "--limit", "0"}); }
  SECTION("gc on the folder") {
    coordinator.reset();
    Output({"store", "gc", "--limit", "0", "--store", store});
    StartCoordinator();
  }
  SECTION("a restart") { StartCoordinator(); }
  SECTION("by itself") {
    WaitUntil([&] { return Process(*this, Remote({"compile", NewModel(500), "-o", "m.hfx"})).Wait() == 0; });
  }
  const std::string model = NewModel(100);
  batches[Submit({model})] = model;
  for (const auto& [batch, path] : batches) CheckBatch(batch, {path});
  CHECK(Ask({"store", "verify"}).at(0).number.at("batches") == 5);
}

}  // namespace
}  // namespace hlofarm
