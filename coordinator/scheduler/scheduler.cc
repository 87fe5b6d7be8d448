#include "coordinator/scheduler/scheduler.h"

#include <algorithm>

namespace hlofarm {
namespace {

// A batch starts its models a few at a time. Its wait for a worker goes on across such gaps.
constexpr std::chrono::minutes kLongestGapInStarvation{1};
// Of each job in the running mean of their times.
constexpr double kWeightOfNewTime = 0.125;

// Links finish a model. A plan has all of its model's work behind it, and a larger model more.
FairQueue::Turn TurnOf(const Scheduler::NewJob& job, uint64_t arrival) {
  if (job.kind == JobKind::kLink) return {0, 0, arrival};
  if (job.kind == JobKind::kPlan) return {1, INT64_MAX - job.cost, arrival};
  return {2, job.rank, arrival};
}

std::string NoWorkerFor(const std::string& target, std::chrono::milliseconds waited) {
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(waited).count();
  if (target.empty()) return Cat("no worker joined the farm in ", seconds, " s; start `hlofarm worker`");
  if (target == kNeedsTriton) {
    return Cat("no worker with Triton joined the farm in ", seconds,
               " s; run hlofarm-install-triton on one and restart it, or compile with --triton off");
  }
  return Cat("no worker that can measure for ", ShortName(target), " joined the farm in ", seconds,
             " s; start `hlofarm worker", IsGpu(target) ? " --device cuda:0" : "",
             "` on such a machine, or compile with --tune off or --locked");
}

}  // namespace

std::vector<Scheduler::Action> Scheduler::Step(Instant now, const Event& event) {
  now_ = now;
  std::visit([this](const auto& chosen) { Handle(chosen); }, event);
  Dispatch();
  if (std::holds_alternative<Tick>(event)) RaceStragglers();
  return std::exchange(actions_, {});
}

Scheduler::Counts Scheduler::counts() const {
  Counts counts = counts_;
  counts.running = std::ssize(jobs_);
  for (const int64_t queued : counts.queued) counts.running -= queued;
  counts.slots = std::ssize(slots_);
  counts.workers = std::ssize(roster_.workers());
  counts.workers_set_aside = roster_.times_set_aside();
  return counts;
}

bool Scheduler::Slot::Serves(std::string_view pool_name) const {
  if (pool_name == kNeedsTriton) return has_triton;
  return pool_name.empty() ||
         std::ranges::any_of(hardware, [&](const Hardware& own) { return CanMeasure(own.description, pool_name); });
}

bool Scheduler::HasHardwareFor(std::string_view target) const {
  return std::ranges::any_of(slots_, [&](const auto& entry) { return entry.second.Serves(target); });
}

std::vector<std::string> Scheduler::PlatformsFor(std::string_view target) const {
  if (!IsGpu(target)) return {};
  std::set<std::string> platforms;
  for (const auto& [id, slot] : slots_) {
    for (const Hardware& own : slot.hardware) {
      if (CanMeasure(own.description, target)) platforms.insert(PlatformOf(own.description));
    }
  }
  platforms.erase("");
  return {platforms.begin(), platforms.end()};
}

std::string Scheduler::Lacking(const std::string& target) const {
  if (!HasHardwareFor(target)) return target;
  const PoolCounts& triton = counts_.pools[kTritonPool];
  return triton.queued > 0 && triton.slots == 0 && IsGpu(target) ? kNeedsTriton : "";
}

std::vector<WorkerStatus> Scheduler::ListWorkers() const {
  std::map<WorkerId, WorkerStatus> by_id;
  for (const auto& [id, worker] : roster_.workers()) {
    by_id[id] = {worker.name, "", worker.slots, 0, worker.done, worker.failed, roster_.IsSetAside(id, now_)};
  }
  for (const auto& [id, slot] : slots_) {
    WorkerStatus& status = by_id.at(slot.worker);
    if (slot.state == Slot::State::kRunning) ++status.busy;
    status.has_triton = slot.has_triton;
    if (!slot.hardware.empty()) status.hardware = ShortName(slot.hardware.front().description);
  }
  std::vector<WorkerStatus> workers;
  for (auto& [id, status] : by_id) workers.push_back(std::move(status));
  std::ranges::sort(workers, {}, &WorkerStatus::name);
  return workers;
}

void Scheduler::Handle(const JobsSubmitted& event) {
  for (const NewJob& order : event.jobs) {
    const auto [entry, is_new] = jobs_.try_emplace(order.key);
    JobState& job = entry->second;
    if (is_new) {
      job = {order.kind, order.cost, TurnOf(order, next_order_++), order.target, {order.share}};
      ++counts_.pools[PoolOf(job.pool)].jobs;
      Enqueue(order.key, job);
    } else if (std::ranges::count(job.shares, order.share) == 0) {
      job.shares.push_back(order.share);
      if (job.slots.empty()) pools_[job.pool].queue.Push(order.share, job.turn, order.key);
    }
  }
}

void Scheduler::Handle(const JobAbandoned& event) {
  if (jobs_.contains(event.key)) Remove(event.key);
}

void Scheduler::Handle(const SlotReady& event) {
  const auto [entry, is_new] = slots_.try_emplace(
      event.slot, Slot{.worker = event.worker, .hardware = event.hardware, .has_triton = event.has_triton});
  Slot& slot = entry->second;
  if (is_new) {
    roster_.AddSlot(slot.worker, event.worker_name, next_attempt_);
    CountSlot(slot, 1);
  }
  const bool is_repeat = !is_new && event.serial == slot.serial;
  if (event.serial < slot.serial || (is_repeat && slot.state == Slot::State::kBetweenRequests)) return;
  if (is_repeat && slot.state == Slot::State::kRunning) {
    actions_.emplace_back(StartAttempt{event.slot, slot.attempt, slot.jobs, slot.serial});
    return;
  }
  EndAttempt(event.slot, "its worker dropped it");
  if (slot.state != Slot::State::kIdle) idle_.push_back(event.slot);
  slot.state = Slot::State::kIdle;
  slot.serial = event.serial;
  slot.deadline = now_ + options_.idle_timeout;
}

void Scheduler::Handle(const SlotLeft& event) {
  if (!slots_.contains(event.slot)) return;
  EndAttempt(event.slot, std::nullopt);
  RemoveSlot(event.slot, event.is_lost);
}

void Scheduler::Handle(const LeaseRenewed& event) {
  Slot* slot = FindAttempt(event.slot, event.attempt);
  if (slot != nullptr) slot->deadline = now_ + options_.lease;
  if (slot == nullptr || slot->jobs.empty()) actions_.emplace_back(RevokeAttempt{event.slot, event.attempt});
}

void Scheduler::Handle(const AttemptFinished& event) {
  Slot* slot = FindAttempt(event.slot, event.attempt);
  if (slot == nullptr) return;
  for (const Outcome& outcome : event.outcomes) {
    if (std::erase(slot->jobs, outcome.key) > 0) Conclude(event.slot, outcome);
  }
  EndAttempt(event.slot, "its worker reported no result for it");
  slot->deadline = now_ + options_.idle_timeout;
}

void Scheduler::Handle(const Tick&) {
  std::vector<SlotId> silent;
  for (const auto& [id, slot] : slots_) {
    if (slot.deadline <= now_) silent.push_back(id);
  }
  for (const SlotId id : silent) {
    if (slots_.at(id).state == Slot::State::kRunning) ++counts_.lapsed_leases;
    EndAttempt(id, "its worker went silent");
    RemoveSlot(id, /*is_lost=*/true);
  }
  for (auto& [name, pool] : pools_) FailStarvedJobs(name, pool);
  std::erase_if(pools_, [](const auto& pool) { return pool.second.queue.is_unused() && pool.second.starving.empty(); });
}

Scheduler::Slot* Scheduler::FindAttempt(SlotId id, AttemptId attempt) {
  const auto slot = slots_.find(id);
  if (slot == slots_.end()) return nullptr;
  return slot->second.state == Slot::State::kRunning && slot->second.attempt == attempt ? &slot->second : nullptr;
}

void Scheduler::Enqueue(const Digest& key, JobState& job) {
  job.queued_at = now_;
  ++counts_.pools[PoolOf(job.pool)].queued;
  for (const Share& share : job.shares) pools_[job.pool].queue.Push(share, job.turn, key);
  ++counts_.queued[static_cast<int>(job.kind)];
  if (job.kind == JobKind::kBuild) queued_build_cost_ += job.cost;
}

void Scheduler::Dequeue(const JobState& job) {
  --counts_.pools[PoolOf(job.pool)].queued;
  for (const Share& share : job.shares) pools_.at(job.pool).queue.Erase(share, job.turn);
  --counts_.queued[static_cast<int>(job.kind)];
  if (job.kind == JobKind::kBuild) queued_build_cost_ -= job.cost;
}

void Scheduler::Remove(const Digest& key) {
  const auto entry = jobs_.extract(key);
  const JobState& job = entry.mapped();
  --counts_.pools[PoolOf(job.pool)].jobs;
  if (job.slots.empty()) Dequeue(job);
  for (const SlotId id : job.slots) std::erase(slots_.at(id).jobs, entry.key());
}

void Scheduler::Conclude(SlotId id, const Outcome& outcome) {
  const Slot& slot = slots_.at(id);
  const JobState& job = jobs_.at(outcome.key);
  if (outcome.ending == Ending::kInterrupted) return Retry(id, outcome.key, outcome.reason);
  if (outcome.ending == Ending::kRefused) {
    const bool is_confirmed = !job.failures.empty() && FitnessOf(slot, job) == Fitness::kGood;
    const auto could_confirm = [&](const auto& other) {
      return other.second.worker != slot.worker && FitnessOf(other.second, job) < Fitness::kFailedThisJob;
    };
    if (!is_confirmed && std::ssize(job.failures) + 1 < options_.max_attempts &&
        std::ranges::any_of(slots_, could_confirm)) {
      return Retry(id, outcome.key, outcome.reason);
    }
    roster_.NoteFailure(slot.worker, now_);
  }
  if (outcome.ending == Ending::kSucceeded) {
    roster_.NoteSuccess(slot.worker, slot.attempt);
    for (const auto& [worker, attempt] : job.failures) roster_.Blame(worker, attempt, now_);
    double& usual = usual_seconds_[static_cast<int>(job.kind)];
    // A build by Triton takes hundreds of times as long as another.
    if (job.pool != kNeedsTriton) usual += (usual == 0 ? 1 : kWeightOfNewTime) * (outcome.seconds - usual);
  }
  actions_.emplace_back(AcceptResult{outcome.key});
  Remove(outcome.key);
}

void Scheduler::Retry(SlotId id, const Digest& key, const std::string& reason) {
  const Slot& slot = slots_.at(id);
  JobState& job = jobs_.at(key);
  roster_.NoteFailure(slot.worker, now_);
  job.failures.push_back({slot.worker, slot.attempt});
  if (std::ssize(job.failures) < options_.max_attempts || job.slots.size() > 1) {
    ++counts_.retries;
    job.slots.erase(std::ranges::find(job.slots, id));
    if (job.slots.empty()) Enqueue(key, job);
    return;
  }
  actions_.emplace_back(FailJob{key, Cat(Name(job.kind), " job ", key.Hex().substr(0, 12), " failed ",
                                         job.failures.size(), " times; the last time, ", reason)});
  Remove(key);
}

// With `blame`, the jobs that are left spend an attempt.
void Scheduler::EndAttempt(SlotId id, const std::optional<std::string>& blame) {
  Slot& slot = slots_.at(id);
  if (slot.state != Slot::State::kRunning) return;
  for (const Digest& key : std::exchange(slot.jobs, {})) {
    if (blame) {
      Retry(id, key, *blame);
      continue;
    }
    JobState& job = jobs_.at(key);
    job.slots.erase(std::ranges::find(job.slots, id));
    if (job.slots.empty()) Enqueue(key, job);
  }
  pools_.at(slot.pool).queue.NoteEnd(slot.share);
  slot.state = Slot::State::kBetweenRequests;
}

void Scheduler::CountSlot(const Slot& slot, int change) {
  counts_.pools[kAnyPool].slots += change;
  if (slot.has_triton) counts_.pools[kTritonPool].slots += change;
  const int own = slot.hardware.empty() ? kAnyPool : PoolOf(slot.hardware.front().description);
  if (own != kAnyPool) counts_.pools[own].slots += change;
}

void Scheduler::RemoveSlot(SlotId id, bool is_lost) {
  const auto entry = slots_.extract(id);
  if (entry.mapped().state == Slot::State::kIdle) std::erase(idle_, id);
  CountSlot(entry.mapped(), -1);
  roster_.RemoveSlot(entry.mapped().worker);
  if (is_lost && !roster_.workers().contains(entry.mapped().worker)) ++counts_.workers_lost;
}

void Scheduler::FailStarvedJobs(const std::string& name, Pool& pool) {
  if (HasHardwareFor(name)) return pool.starving.clear();
  for (const auto& [share, lane] : pool.queue.lanes()) {
    pool.starving.try_emplace(share, Starvation{now_}).first->second.last_seen = now_;
  }
  std::erase_if(pool.starving,
                [&](const auto& entry) { return now_ - entry.second.last_seen > kLongestGapInStarvation; });
  const auto has_waited_enough = [&](const Share& share) {
    return now_ - pool.starving.at(share).since >= options_.worker_wait;
  };
  std::set<Digest> starved;
  for (const auto& [share, lane] : pool.queue.lanes()) {
    if (!has_waited_enough(share)) continue;
    for (const auto& [turn, key] : lane) {
      if (std::ranges::all_of(jobs_.at(key).shares, has_waited_enough)) starved.insert(key);
    }
  }
  for (const Digest& key : starved) {
    Remove(key);
    actions_.emplace_back(FailJob{key, NoWorkerFor(name, options_.worker_wait)});
  }
}

}  // namespace hlofarm
