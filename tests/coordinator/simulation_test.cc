// The real coordinator in a seeded simulation, with its clock, network and disk injected.
#include <algorithm>
#include <catch2/catch.hpp>
#include <list>

#include "tests/simulation/chaos.h"
#include "tests/simulation/client.h"
#include "tests/simulation/worker.h"

namespace hlofarm::simulation {
namespace {

using namespace std::chrono_literals;
using Texts = std::vector<std::string>;

// Checks the invariants, and that each of the faults was injected.
ChaosReport RunWithFaults(std::initializer_list<Fault> faults) {
  ChaosReport total;
  for (uint64_t seed = 0; seed < 30; ++seed) total.Add(RunChaos(seed, FaultsOf(faults)));
  CHECK_THAT(total.violations, Catch::Equals(Texts{}));
  for (const Fault fault : faults) CHECK(total.injected[fault] > 0);
  return total;
}

TEST_CASE("the invariants hold on 1,000 seeds of mixed faults", "[fault-13]") {
  ChaosReport total;
  for (uint64_t seed = 0; seed < 1000; ++seed) total.Add(RunChaos(seed));
  CHECK_THAT(total.violations, Catch::Equals(Texts{}));
  CHECK(std::ranges::min(total.injected) > 100);
}

TEST_CASE("a seed replays exactly", "[fault-13]") {
  for (uint64_t seed = 0; seed < 20; ++seed) CHECK(RunChaos(seed).trace == RunChaos(seed).trace);
  CHECK(RunChaos(7).trace != RunChaos(8).trace);
}

TEST_CASE("killed workers' jobs run again", "[fault-1]") { CHECK(RunWithFaults({kKillWorker}).retries > 0); }

TEST_CASE("a frozen worker's late result is rejected", "[fault-2]") {
  CHECK(RunWithFaults({kFreezeWorker}).results_rejected > 0);
}

TEST_CASE("a job that always crashes fails with an error that names it, and the other models finish", "[fault-5]") {
  CHECK(RunWithFaults({kPoisonModel}).failures_by_name > 0);
}

TEST_CASE("drained workers cost their jobs no attempt", "[fault-6]") {
  const ChaosReport report = RunWithFaults({kDrainWorker});
  CHECK(report.jobs_run_again > 0);
  CHECK(report.retries == 0);
}

TEST_CASE("crashes, before a sync or after, lose nothing acknowledged", "[fault-9][fault-10]") {
  CHECK(RunWithFaults({kCrashCoordinator, kCrashAtCommit}).results_rejected > 0);
}

TEST_CASE("repeated requests have one effect", "[fault-12]") {
  CHECK(RunWithFaults({kRepeatMessage}).retries == 0);
  RunWithFaults({kLoseMessage, kCancelBatch});
}

TEST_CASE("neither a jump of the clock nor a pause of the coordinator costs an attempt", "[fault-15]") {
  CHECK(RunWithFaults({kJumpClock, kPauseCoordinator}).retries == 0);
}

TEST_CASE("evicted and damaged blobs are made again", "[fault-21]") {
  CHECK(RunWithFaults({kShrinkStore}).jobs_run_again > 0);
  CHECK(RunWithFaults({kDamageBlob}).jobs_run_again > 0);
}

ToyModel Model(const std::string& name, int computations, Time each, int candidates = 0) {
  ToyModel model{name, 1000, 1000};
  for (int i = 0; i < computations; ++i) model.computations.push_back({Cat(name, "-", i), each.count(), candidates});
  return model;
}

struct Cluster {
  explicit Cluster(coordinator::CoordinatorOptions options = {}) : farm(world, std::move(options)) {}
  ~Cluster() { CHECK_THAT(world.violations(), Catch::Equals(Texts{})); }

  Worker& AddWorker(WorkerSpec spec) { return workers.emplace_back(farm, std::move(spec), log); }
  Client& AddClient(Workload workload) { return clients.emplace_back(farm, std::move(workload), winners); }
  void Finish() {
    REQUIRE(world.RunUntil([&] { return std::ranges::all_of(clients, &Client::done); }, 24h));
  }
  int64_t RunsOf(const std::string& worker) const {
    return std::ranges::count(log.runs, worker, &WorkLog::Run::worker);
  }

  World world{1};
  Farm farm;
  WorkLog log;
  Winners winners;
  std::list<Worker> workers;
  std::list<Client> clients;
};

TEST_CASE_METHOD(Cluster, "after a thousand vanished workers and clients every slot is usable", "[fault-3]") {
  for (int i = 0; i < 3; ++i) AddWorker({.slots = 2});
  for (int round = 0; round < 1000; ++round) {
    AddClient({.models = {Model(Cat("m", round), 4, 200ms)}, .is_batch = false});
    world.RunFor(world.RandomTime(300ms));
    workers.pop_front();
    AddWorker({.slots = 2});
    world.RunFor(world.RandomTime(20ms));
    clients.clear();
  }
  world.RunFor(2min);
  CHECK(farm.counts().lapsed_leases > 100);
  CHECK(farm.counts().slots == 6);
  CHECK(farm.counts().running == 0);
  AddClient({.models = {Model("last", 6, 5s)}});
  world.RunFor(1s);
  CHECK(farm.counts().running == 6);
  Finish();
}

TEST_CASE_METHOD(Cluster, "a broken worker is set aside, probed, and taken back once it is repaired", "[fault-7]") {
  AddWorker({.name = "healthy"});
  Worker& broken = AddWorker({.name = "broken", .is_broken = true});
  for (int i = 0; i < 40; ++i)
    AddClient({.models = {Model(Cat("m", i), 5, 1s)}, .delay = 5s * i, .retries_until_done = false});
  REQUIRE(world.RunUntil([&] { return farm.counts().workers_set_aside == 1; }, 20s));
  const int64_t before = RunsOf("broken");
  world.RunFor(25s);
  CHECK(RunsOf("broken") == before);
  REQUIRE(world.RunUntil([&] { return farm.counts().workers_set_aside == 2; }, 1min));
  broken.spec() = {.name = "repaired"};
  Finish();
  CHECK(RunsOf("repaired") > 10);
  for (const Client& client : clients) CHECK_THAT(client.errors(), Catch::Equals(Texts{}));
}

TEST_CASE("without a suitable worker, a batch fails after one wait and names what is missing", "[fault-8]") {
  Cluster cluster({.scheduler = {.worker_wait = 5min}});
  const bool has_cpus = GENERATE(false, true);
  if (has_cpus) cluster.AddWorker({});
  Workload workload{.retries_until_done = false};
  for (int i = 0; i < 200; ++i) workload.models.push_back(Model(Cat("m", i), 1, 1ms, /*candidates=*/2));
  const Client& client = cluster.AddClient(workload);
  cluster.world.RunFor(4min);
  CHECK(cluster.farm.counts()
            .queued[static_cast<int>(has_cpus ? protocol::JobKind::kMeasure : protocol::JobKind::kPlan)] > 0);
  cluster.Finish();
  CHECK(client.finished_at() < 6min);
  REQUIRE(client.errors().size() == 200);
  CHECK_THAT(client.errors().back(), Catch::Contains(has_cpus ? "can measure for cuda:sm_90" : "no worker joined"));
}

TEST_CASE_METHOD(Cluster, "two hundred workers rejoin a restarted coordinator, and the old leases have no effect",
                 "[fault-11]") {
  for (int i = 0; i < 200; ++i) AddWorker({});
  AddClient({.models = {Model("m", 3000, 400ms)}});
  world.RunFor(2s);
  REQUIRE(farm.counts().running >= 200);
  farm.Crash(3s);
  Finish();
  CHECK(log.runs.size() > 3002);
  CHECK(farm.counts().slots == 200);
}

TEST_CASE_METHOD(Cluster, "timings on one device never overlap, and every model gets the first winner", "[fault-29]") {
  AddWorker({.name = "one", .slots = 4, .measures = true});
  AddWorker({.name = "two", .slots = 4, .measures = true});
  for (int i = 0; i < 6; ++i) {
    ToyModel model = Model("shared", 5 + i, 100ms, /*candidates=*/3);
    model.name = Cat("m", i);
    AddClient({.key = model.name, .models = {model}, .delay = 150ms * i});
  }
  Finish();
  std::map<std::string, Time> free_from;
  int measured = 0;
  for (const WorkLog::Run& run : log.runs) {
    if (run.kind != protocol::JobKind::kMeasure) continue;
    CHECK(std::exchange(free_from[run.worker], run.start + 100ms) <= run.start);
    ++measured;
  }
  CHECK(measured == 10);
  CHECK(free_from.size() == 2);
}

TEST_CASE_METHOD(Cluster, "fifty clients share one model's jobs, which stop only when nobody waits", "[fault-30]") {
  const bool one_stays = GENERATE(true, false);
  AddWorker({.slots = 2});
  for (int i = 0; i < 50; ++i) AddClient({.key = Cat(i), .models = {Model("m", 200, 1s)}, .is_batch = false});
  world.RunFor(3s);
  for (bool sends_leave = true; clients.size() > (one_stays ? 1 : 0); sends_leave = !sends_leave) {
    if (sends_leave) clients.front().SayGoodbye();
    clients.pop_front();
  }
  world.RunFor(5min);
  CHECK(farm.counts().running == 0);
  if (one_stays) {
    CHECK(clients.front().done());
    CHECK(log.runs.size() == 202);
  } else {
    CHECK(log.runs.size() < 100);
  }
}

TEST_CASE("small models overtake one of 10,000 jobs, and a slow worker's last job is raced", "[fault-31]") {
  Cluster cluster({.scheduler = {.race_after = 1s}});
  for (int i = 0; i < 7; ++i) cluster.AddWorker({});
  cluster.AddWorker({.name = "slow", .slowness = 10});
  cluster.AddClient({.models = {Model("large", 10000, 1s)}});
  cluster.world.RunFor(5min);
  for (const char* key : {"client", "other"}) {
    const size_t seen = cluster.log.runs.size();
    cluster.AddClient({.key = key, .models = {Model(key, 2, 1s)}});
    cluster.world.RunFor(1050ms);
    CHECK(std::ranges::count(cluster.log.runs.begin() + seen, cluster.log.runs.end(), protocol::JobKind::kPlan,
                             &WorkLog::Run::kind) == 1);
  }
  cluster.Finish();
  cluster.AddClient({.models = {Model("last", 8, 1s)}});
  const Time start = cluster.world.now();
  cluster.Finish();
  CHECK(cluster.farm.counts().races > 0);
  CHECK(cluster.clients.back().finished_at() - start < 7s);
}

TEST_CASE("batches beyond the farm's capacity are told to retry later, and the workers stay busy", "[fault-32]") {
  Cluster cluster({.max_jobs = 100, .max_open_entries = 20});
  for (int i = 0; i < 4; ++i) cluster.AddWorker({});
  for (int i = 0; i < 100; ++i)
    cluster.AddClient({.key = Cat(i), .models = {Model(Cat("a", i), 10, 200ms), Model(Cat("b", i), 10, 200ms)}});
  int64_t max_queued = 0;
  REQUIRE(cluster.world.RunUntil(
      [&] {
        max_queued = std::max(max_queued, cluster.farm.counts().queued[static_cast<int>(protocol::JobKind::kBuild)]);
        return std::ssize(cluster.log.runs) == 200 * 12;
      },
      1h));
  CHECK(cluster.log.compiling > 4 * cluster.world.now() * 9 / 10);
  cluster.Finish();
  CHECK(max_queued <= 20 * 10);
  CHECK(std::ranges::count_if(cluster.clients, [](const Client& client) { return client.times_rejected() > 0; }) >= 80);
}

TEST_CASE("the simulation notices a disk that loses what it has synced") {
  World world(1);
  Farm farm(world, {});
  Winners winners;
  const Client client(farm, {.models = {Model("m", 1, 1s)}}, winners);
  world.RunFor(1s);
  farm.Crash(1s);
  farm.disk().rows.clear();
  world.RunFor(5s);
  REQUIRE_FALSE(world.violations().empty());
  CHECK_THAT(world.violations().front(), Catch::Contains("an acknowledged batch is never lost"));
}

TEST_CASE("a finished batch is forgotten once it has been kept long enough") {
  Cluster cluster({.keep_batches = 24h});
  cluster.AddWorker({});
  cluster.AddClient({.models = {Model("m", 1, 1ms)}});
  cluster.Finish();
  const auto is_kept = [&] {
    return std::ranges::any_of(cluster.farm.disk().rows, [](const auto& row) { return row.first[0] == 'j'; });
  };
  for (const bool expected : {true, false}) {
    cluster.farm.JumpClock(13h);
    cluster.world.RunFor(2min);
    CHECK(is_kept() == expected);
  }
}

}  // namespace
}  // namespace hlofarm::simulation
