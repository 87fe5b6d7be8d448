#include "tests/simulation/chaos.h"

#include <algorithm>

#include "tests/simulation/client.h"
#include "tests/simulation/worker.h"

namespace hlofarm::simulation {
namespace {

using namespace std::chrono_literals;

constexpr Time kFaultPeriod = 40s;
constexpr int kWorkers = 3;
constexpr int kClients = 4;
constexpr int kComputations = 14;
constexpr int64_t kSmallStoreBytes = 600;

coordinator::CoordinatorOptions OptionsFor(World& world) {
  coordinator::CoordinatorOptions options{
      .scheduler = {.lease = 5s, .idle_timeout = 5s, .race_after = 3s, .first_pause = 4s}};
  if (world.ShouldInject(kShrinkStore, 1000)) options.store_limit_bytes = kSmallStoreBytes;
  return options;
}

class Chaos {
 public:
  Chaos(uint64_t seed, Faults faults) : world_(seed, faults, kFaultPeriod), farm_(world_, OptionsFor(world_)) {
    if (faults[kShrinkStore] || faults[kDamageBlob]) farm_.AllowLosses();
    for (int i = 0; i < kComputations; ++i) {
      // Short jobs exercise grouping, and long ones last until a fault hits them.
      computations_.push_back({Cat("c", i), world_.RandomTime(i % 2 == 0 ? 30ms : 2500ms).count(), i % 5 == 0 ? 2 : 0});
    }
    for (int i = 0; i < kWorkers; ++i) StartWorker(i);
    for (int i = 0; i < kClients; ++i) clients_[i].emplace(farm_, MakeWorkload(i), winners_);
    InjectFaults();
  }

  ChaosReport Run() {
    const auto is_done = [](const std::optional<Client>& client) { return !client || client->done(); };
    const bool ended =
        world_.RunUntil([&] { return world_.faults_have_ended() && std::ranges::all_of(clients_, is_done); }, 15min);
    world_.Require(ended, "all work ends once the faults have ended");
    world_.Require(world_.RunUntil([&] { return IsQuiescent(); }, 2min),
                   "all leases and memory are released, and all slots return");
    CheckStore();
    ChaosReport report{world_.violations(), world_.injected(), std::ssize(log_.runs), farm_.retries(),
                       farm_.results_rejected()};
    report.trace = world_.trace();
    std::set<Digest> keys;
    for (const WorkLog::Run& run : log_.runs) keys.insert(run.key);
    report.jobs_run_again = report.jobs_run - std::ssize(keys);
    for (const std::optional<Client>& client : clients_) {
      if (!client) continue;
      report.failures_by_name += std::ranges::count_if(client->errors(), [](const std::string& error) {
        return error.starts_with("build job ") && error.find(" failed 3 times") != std::string::npos;
      });
    }
    return report;
  }

 private:
  static int SlotsOf(int worker) { return 1 + worker % 2; }

  void StartWorker(int index) {
    workers_[index].emplace(farm_, WorkerSpec{Cat("w", index), SlotsOf(index), /*measures=*/index < 2}, log_);
  }

  Workload MakeWorkload(int index) {
    Workload workload{Cat("client", index % 3),
                      {},
                      /*is_batch=*/index < 2,
                      static_cast<protocol::Priority>(world_.RandomBelow(3)),
                      world_.RandomTime(25s)};
    for (int count = workload.is_batch ? 3 : 2; count > 0; --count) {
      // There are few distinct models, so that clients share whole models as well as computations.
      const uint64_t kind = world_.RandomBelow(7);
      ToyModel& model = workload.models.emplace_back(Cat("m", kind), 300'000, 100'000);
      for (uint64_t i = 0; i < 4; ++i) model.computations.push_back(computations_[(2 * kind + 3 * i) % kComputations]);
      if (world_.ShouldInject(kPoisonModel, 150))
        model.computations.push_back({world_.RandomBelow(2) == 0 ? "poison" : "invalid", 1000});
    }
    return workload;
  }

  void InjectIntoMachine(Machine& machine) {
    if (world_.ShouldInject(kCutOneWay, 15))
      (world_.RandomBelow(2) == 0 ? machine.inbound_cut_until : machine.outbound_cut_until) = Within(9s);
    if (world_.ShouldInject(kStallLink, 15)) machine.stalled_until = Within(9s);
  }

  void InjectIntoWorker(int index) {
    std::optional<Worker>& worker = workers_[index];
    if (!worker) return;
    InjectIntoMachine(worker->machine());
    if (world_.ShouldInject(kFreezeWorker, 25)) worker->machine().frozen_until = Within(12s);
    const bool drains = world_.ShouldInject(kDrainWorker, 60);
    if (drains) worker->SayGoodbye();
    if (!drains && !world_.ShouldInject(kKillWorker, 40)) return;
    worker.reset();
    world_.After(world_.RandomTime(3s), [this, index] { StartWorker(index); });
  }

  void DamageBlob() {
    std::vector<std::string*> blobs;
    for (auto& [key, value] : farm_.disk().rows) {
      if (key[0] == 'b' && !IsToyModel(value)) blobs.push_back(&value);
    }
    if (!blobs.empty() && world_.ShouldInject(kDamageBlob, 150)) blobs[world_.RandomBelow(blobs.size())]->back() ^= 1;
  }

  void InjectFaults() {
    farm_.disk().is_failing = world_.now() < disk_fails_until_;
    if (world_.faults_have_ended() && !farm_.disk().is_failing) return;
    world_.After(500ms + world_.RandomTime(1s), [this] { InjectFaults(); });
    for (int i = 0; i < kWorkers; ++i) InjectIntoWorker(i);
    for (int i = 0; i < kClients; ++i) {
      if (!clients_[i] || clients_[i]->done()) continue;
      InjectIntoMachine(clients_[i]->machine());
      if (i >= 2 && world_.ShouldInject(kKillClient, 25)) clients_[i].reset();
    }
    if (world_.ShouldInject(kCrashCoordinator, 60)) farm_.Crash(world_.RandomTime(4s));
    if (world_.ShouldInject(kPauseCoordinator, 40)) farm_.machine().frozen_until = Within(30s);
    if (world_.ShouldInject(kJumpClock, 60)) farm_.JumpClock(world_.RandomTime(10h) - 5h);
    if (world_.ShouldInject(kFailDisk, 50)) disk_fails_until_ = Within(6s);
    DamageBlob();
  }

  Time Within(Time limit) { return world_.now() + world_.RandomTime(limit); }

  bool IsQuiescent() const {
    if (farm_.server() == nullptr) return false;
    const coordinator::Scheduler::Counts counts = farm_.counts();
    int slots = 0;
    for (int i = 0; i < kWorkers; ++i) slots += SlotsOf(i);
    return counts.running == 0 && counts.queued == decltype(counts.queued){} && counts.slots == slots &&
           counts.workers == kWorkers && farm_.server()->context().blobs.bytes() == 0;
  }

  void CheckStore() {
    farm_.Crash(1h);
    farm_.disk().is_failing = false;
    storage::Store store(std::make_unique<MemoryDatabase>(farm_.disk()));
    const absl::StatusOr<protocol::StoreReport> report =
        storage::RunMaintenance(store, {.task = protocol::MaintainStore::Task::kVerify}, {});
    world_.Require(report.ok(), "the store can be verified");
    world_.Require(world_.injected()[kDamageBlob] > 0 || !report.ok() || report->dropped_results + report->damaged == 0,
                   "no result names a missing blob");
  }

  World world_;
  Farm farm_;
  WorkLog log_;
  Winners winners_;
  std::vector<ToyComputation> computations_;
  std::array<std::optional<Worker>, kWorkers> workers_;
  std::array<std::optional<Client>, kClients> clients_;
  Time disk_fails_until_{};
};

}  // namespace

void ChaosReport::Add(const ChaosReport& other) {
  violations.insert(violations.end(), other.violations.begin(), other.violations.end());
  for (int kind = 0; kind < kFaultKinds; ++kind) injected[kind] += other.injected[kind];
  jobs_run += other.jobs_run;
  retries += other.retries;
  results_rejected += other.results_rejected;
  failures_by_name += other.failures_by_name;
  jobs_run_again += other.jobs_run_again;
  trace ^= other.trace;
}

ChaosReport RunChaos(uint64_t seed, Faults faults) {
  ChaosReport report = Chaos(seed, faults).Run();
  for (std::string& violation : report.violations) violation = Cat("seed ", seed, " ", violation);
  return report;
}

ChaosReport RunChaos(uint64_t seed) { return RunChaos(seed, Faults(std::mt19937_64(seed)())); }

}  // namespace hlofarm::simulation
