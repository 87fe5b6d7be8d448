// Tests a farm that runs for a long time while its workers are replaced.
#include <algorithm>
#include <csignal>
#include <random>

#include "tests/farm/running_farm.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

// The resources of a process that would grow if it leaked.
struct Footprint {
  int64_t resident_bytes;
  int64_t descriptors;
  int64_t series;
};

Footprint FootprintOf(Process& process) {
  const std::string status = Contents(Cat("/proc/", process.id(), "/status"));
  const std::string page = FetchPage(process.Announced("http://"));
  return {std::stoll(status.substr(status.find("VmRSS:") + 6)) << 10,
          std::distance(fs::directory_iterator(Cat("/proc/", process.id(), "/fd")), {}),
          std::ranges::count(page, '\n')};
}

TEST_CASE_METHOD(RunningFarm,
                 "as workers come and go, the coordinator leaks nothing and its counters match the batches",
                 "[fault-34]") {
  const int rounds = Scale("HLOFARM_TEST_SOAK_ROUNDS", 12);
  coordinator_flags = {"--store-limit", "4M"};
  StartCoordinator(/*lease_seconds=*/"2");
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
  for (int i = 0; i < 2; ++i) StartWorker({"--cache", "none"});
  std::optional<Footprint> early;
  double done = 0;
  double failed = 0;
  for (int round = 0; round < rounds; ++round) {
    Write("a.hlo", Cat(FakeModel(20, 5, Cat(round, "-")), "sleep 30 ", round, "\nconstant ", 600000 + round, "\n"));
    Write("b.hlo", Cat("tune t", round, " 3 crash 2\nconstant ", 1100000 + round, "\n"));
    Write("c.hlo", Cat(round % 2 == 0 ? "abort " : "kill ", round, "\n"));
    const std::string batch = Submit({"a.hlo", "b.hlo", "c.hlo"});
    workers.front().Signal(random() % 6 == 0 ? SIGKILL : SIGTERM);
    workers.front().Wait();
    workers.pop_front();
    StartWorker({"--cache", "none"});
    const Summary ended = Ask({"wait", batch}, 1).at(0);
    done += ended.number.at("done");
    failed += ended.number.at("failed");
    Output(Remote({"remove", batch}));
    if (round == rounds / 3) early = FootprintOf(*coordinator);
  }
  CHECK(done == 2 * rounds);
  CHECK(Metric(*coordinator, R"(models_total{outcome="done"})") == done);
  CHECK(Metric(*coordinator, R"(models_total{outcome="failed"})") == failed);
  CHECK(Metric(*coordinator, R"(jobs_total{kind="link",outcome="done"})") == done);
  CHECK(Metric(*coordinator, "job_retries_total") >= rounds);
  CHECK(Metric(*coordinator, "store_evicted_bytes_total") > 0);
  WaitUntil([&] {
    return Metric(*coordinator, "slots") == 2 &&
           Metric(*coordinator, "jobs_running") + Metric(*coordinator, "held_bytes") == 0;
  });
  CHECK(Ask({"store", "stats"}).at(0).number.at("disk_bytes") < 8 << 20);
  const Footprint late = FootprintOf(*coordinator);
  CHECK(late.series == early->series);
  CHECK(late.descriptors <= early->descriptors + 8);
#if !__has_feature(address_sanitizer)
  CHECK(late.resident_bytes < early->resident_bytes + (32 << 20));
#endif
}

}  // namespace
}  // namespace hlofarm
