#include "coordinator/scheduler/scheduler.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace hlofarm::coordinator {
namespace {

// A batch starts its models a few at a time. Its wait for a worker continues across gaps of up to this length.
constexpr std::chrono::minutes kMaxGapInStarvation{1};
// The weight of each new job in the moving average of job times.
constexpr double kWeightOfNewTime = 0.125;

// Links go first, since each finishes a model. Plans are next, the largest first, since the most work depends on them.
FairQueue::Position PositionOf(const Scheduler::NewJob& job, uint64_t arrival) {
  if (job.kind == protocol::JobKind::kLink) return {0, 0, arrival};
  if (job.kind == protocol::JobKind::kPlan) return {1, INT64_MAX - job.cost, arrival};
  return {2, job.rank, arrival};
}

// By convention, hlofarm-install-NAME installs the capability NAME, and `--NAME off` compiles without it.
std::string NoWorkerFor(const Requirements& requirements, std::chrono::milliseconds waited) {
  const auto& [target, capabilities] = requirements;
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(waited).count();
  if (requirements.empty()) return Cat("no worker joined the farm in ", seconds, " s; start `hlofarm worker`");
  if (!target) {
    return Cat("no worker with ", absl::StrJoin(capabilities, " and "), " joined the farm in ", seconds,
               " s; run hlofarm-install-", capabilities.front(), " on one and restart it, or compile with --",
               capabilities.front(), " off");
  }
  return Cat("no worker that can measure for ", target->ShortName(), " joined the farm in ", seconds,
             " s; start `hlofarm worker", target->is_gpu() ? " --device cuda:0" : "",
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
  counts.workers = std::ssize(registry_.workers());
  counts.workers_set_aside = registry_.times_set_aside();
  return counts;
}

bool Scheduler::Slot::Meets(const Requirements& requirements) const {
  const auto has = [&](const std::string& capability) { return std::ranges::count(capabilities, capability) > 0; };
  const auto can_measure = [&](const auto& own) { return options::CanMeasure(own.target, *requirements.target); };
  return std::ranges::all_of(requirements.capabilities, has) &&
         (!requirements.target || std::ranges::any_of(hardware, can_measure));
}

bool Scheduler::HasSlotFor(const Requirements& requirements) const {
  return std::ranges::any_of(slots_, [&](const auto& entry) { return entry.second.Meets(requirements); });
}

std::vector<std::string> Scheduler::PlatformsFor(const options::Target& target) const {
  if (!target.is_gpu()) return {};
  std::set<std::string> platforms;
  for (const auto& [id, slot] : slots_) {
    for (const options::Hardware& own : slot.hardware) {
      if (!own.platform.empty() && options::CanMeasure(own.target, target)) platforms.insert(own.platform);
    }
  }
  return {platforms.begin(), platforms.end()};
}

std::string Scheduler::MissingResource(const Share& share, const options::Target* tuning_target) const {
  if (tuning_target != nullptr && !HasSlotFor({.target = *tuning_target})) return tuning_target->ShortName();
  for (const auto& [requirements, pool] : pools_) {
    if (requirements.capabilities.empty() || pool.queue.Front(share) == nullptr) continue;
    if (!HasSlotFor(requirements)) return absl::StrJoin(requirements.capabilities, " and ");
  }
  return "";
}

std::vector<protocol::WorkerStatus> Scheduler::ListWorkers() const {
  std::map<WorkerId, protocol::WorkerStatus> by_id;
  for (const auto& [id, worker] : registry_.workers()) {
    by_id[id] = {.name = worker.name, .slots = worker.slots, .done = worker.done, .failed = worker.failed};
    by_id[id].is_set_aside = registry_.IsSetAside(id, now_);
  }
  for (const auto& [id, slot] : slots_) {
    protocol::WorkerStatus& status = by_id.at(slot.worker);
    if (slot.state == Slot::State::kRunning) ++status.busy;
    status.capabilities = slot.capabilities;
    if (!slot.hardware.empty()) status.hardware = slot.hardware.front().target.ShortName();
  }
  std::vector<protocol::WorkerStatus> workers;
  for (auto& [id, status] : by_id) workers.push_back(std::move(status));
  std::ranges::sort(workers, {}, &protocol::WorkerStatus::name);
  return workers;
}

void Scheduler::Handle(const JobsSubmitted& event) {
  for (const NewJob& submitted : event.jobs) {
    const auto [entry, is_new] = jobs_.try_emplace(submitted.key);
    JobState& job = entry->second;
    if (is_new) {
      auto& [requirements, pool] = *pools_.try_emplace(submitted.requirements).first;
      if (pool.requirements == nullptr) pool = {.requirements = &requirements, .label = labels_.Of(requirements)};
      job = {submitted.kind, submitted.cost, PositionOf(submitted, next_arrival_++), &pool, {submitted.share}};
      ++counts_by_label_[pool.label].jobs;
      Enqueue(submitted.key, job);
    } else if (std::ranges::count(job.shares, submitted.share) == 0) {
      job.shares.push_back(submitted.share);
      if (job.slots.empty()) job.pool->queue.Push(submitted.share, job.position, submitted.key);
    }
  }
}

void Scheduler::Handle(const JobAbandoned& event) {
  if (jobs_.contains(event.key)) Remove(event.key);
}

void Scheduler::Handle(const SlotReady& event) {
  const auto [entry, is_new] = slots_.try_emplace(event.slot);
  Slot& slot = entry->second;
  if (is_new) {
    slot = {.worker = event.worker, .hardware = event.hardware, .capabilities = event.capabilities};
    registry_.AddSlot(slot.worker, event.worker_name, next_attempt_);
    CountSlot(slot, 1);
  }
  const bool is_repeat = !is_new && event.serial == slot.serial;
  if (event.serial < slot.serial || (is_repeat && slot.state == Slot::State::kBetweenRequests)) return;
  if (is_repeat && slot.state == Slot::State::kRunning)
    return actions_.push_back(StartAttempt{event.slot, slot.attempt, slot.jobs, slot.serial});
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
  for (auto& [requirements, pool] : pools_) FailStarvedJobs(pool);
  std::erase_if(pools_, [](const auto& pool) { return pool.second.queue.is_unused() && pool.second.starving.empty(); });
}

Scheduler::Slot* Scheduler::FindAttempt(SlotId id, AttemptId attempt) {
  const auto slot = slots_.find(id);
  if (slot == slots_.end()) return nullptr;
  return slot->second.state == Slot::State::kRunning && slot->second.attempt == attempt ? &slot->second : nullptr;
}

void Scheduler::Enqueue(const Digest& key, JobState& job) {
  job.queued_at = now_;
  ++counts_by_label_[job.pool->label].queued;
  for (const Share& share : job.shares) job.pool->queue.Push(share, job.position, key);
  ++counts_.queued[static_cast<int>(job.kind)];
  if (job.kind == protocol::JobKind::kBuild) queued_build_cost_ += job.cost;
}

void Scheduler::Dequeue(const JobState& job) {
  --counts_by_label_[job.pool->label].queued;
  for (const Share& share : job.shares) job.pool->queue.Erase(share, job.position);
  --counts_.queued[static_cast<int>(job.kind)];
  if (job.kind == protocol::JobKind::kBuild) queued_build_cost_ -= job.cost;
}

void Scheduler::Remove(const Digest& key) {
  const auto entry = jobs_.extract(key);
  const JobState& job = entry.mapped();
  --counts_by_label_[job.pool->label].jobs;
  if (job.slots.empty()) Dequeue(job);
  for (const SlotId id : job.slots) std::erase(slots_.at(id).jobs, entry.key());
}

void Scheduler::Conclude(SlotId id, const Outcome& outcome) {
  const Slot& slot = slots_.at(id);
  const JobState& job = jobs_.at(outcome.key);
  if (outcome.result == Result::kInterrupted) return Retry(id, outcome.key, outcome.reason);
  if (outcome.result == Result::kRefused) {
    const bool is_confirmed = !job.failures.empty() && FitnessOf(slot, job) == Fitness::kGood;
    const auto could_confirm = [&](const auto& other) {
      return other.second.worker != slot.worker && FitnessOf(other.second, job) < Fitness::kFailedThisJob;
    };
    if (!is_confirmed && std::ssize(job.failures) + 1 < options_.max_attempts &&
        std::ranges::any_of(slots_, could_confirm)) {
      return Retry(id, outcome.key, outcome.reason);
    }
    registry_.RecordFailure(slot.worker, now_);
  }
  if (outcome.result == Result::kSucceeded) {
    registry_.RecordSuccess(slot.worker, slot.attempt);
    for (const auto& [worker, attempt] : job.failures) registry_.Blame(worker, attempt, now_);
    double& usual = usual_seconds_[static_cast<int>(job.kind)];
    // A build that needs a capability may take hundreds of times as long as others, so it is left out of the average.
    const double weight = usual == 0 ? 1 : kWeightOfNewTime;
    if (job.pool->requirements->capabilities.empty()) usual += weight * (outcome.seconds - usual);
  }
  actions_.emplace_back(AcceptResult{outcome.key});
  Remove(outcome.key);
}

void Scheduler::Retry(SlotId id, const Digest& key, const std::string& reason) {
  const Slot& slot = slots_.at(id);
  JobState& job = jobs_.at(key);
  registry_.RecordFailure(slot.worker, now_);
  job.failures.push_back({slot.worker, slot.attempt});
  if (std::ssize(job.failures) < options_.max_attempts || job.slots.size() > 1) {
    ++counts_.retries;
    return Release(id, key);
  }
  actions_.emplace_back(FailJob{key, Cat(Name(job.kind), " job ", key.Hex().substr(0, 12), " failed ",
                                         job.failures.size(), " times; the last time, ", reason)});
  Remove(key);
}

// Takes a job from a slot, and queues it again unless another slot runs it too.
void Scheduler::Release(SlotId id, const Digest& key) {
  JobState& job = jobs_.at(key);
  job.slots.erase(std::ranges::find(job.slots, id));
  if (job.slots.empty()) Enqueue(key, job);
}

// With a `failure`, each job that the slot has not finished uses up one of its attempts.
void Scheduler::EndAttempt(SlotId id, const std::optional<std::string>& failure) {
  Slot& slot = slots_.at(id);
  if (slot.state != Slot::State::kRunning) return;
  for (const Digest& key : std::exchange(slot.jobs, {})) {
    if (failure) {
      Retry(id, key, *failure);
    } else {
      Release(id, key);
    }
  }
  slot.pool->queue.RecordEnd(slot.share);
  slot.state = Slot::State::kBetweenRequests;
}

void Scheduler::CountSlot(const Slot& slot, int change) {
  counts_by_label_[PoolLabels::kAny].slots += change;
  if (!slot.hardware.empty()) counts_by_label_[labels_.Of({.target = slot.hardware.front().target})].slots += change;
  for (size_t label = PoolLabels::kOther + 1; label < counts_by_label_.size(); ++label) {
    if (slot.Meets({.capabilities = {labels_.names()[label]}})) counts_by_label_[label].slots += change;
  }
}

void Scheduler::RemoveSlot(SlotId id, bool is_lost) {
  const auto entry = slots_.extract(id);
  if (entry.mapped().state == Slot::State::kIdle) std::erase(idle_, id);
  CountSlot(entry.mapped(), -1);
  registry_.RemoveSlot(entry.mapped().worker);
  if (is_lost && !registry_.workers().contains(entry.mapped().worker)) ++counts_.workers_lost;
}

void Scheduler::FailStarvedJobs(Pool& pool) {
  if (HasSlotFor(*pool.requirements)) return pool.starving.clear();
  for (const auto& [share, lane] : pool.queue.lanes()) {
    pool.starving.try_emplace(share, Starvation{now_}).first->second.last_seen = now_;
  }
  std::erase_if(pool.starving, [&](const auto& entry) { return now_ - entry.second.last_seen > kMaxGapInStarvation; });
  const Instant cutoff = now_ - options_.worker_wait;
  const auto has_waited_enough = [&](const Share& share) { return pool.starving.at(share).since <= cutoff; };
  std::set<Digest> starved;
  for (const auto& [share, lane] : pool.queue.lanes()) {
    if (!has_waited_enough(share)) continue;
    for (const auto& [position, key] : lane) {
      if (std::ranges::all_of(jobs_.at(key).shares, has_waited_enough)) starved.insert(key);
    }
  }
  for (const Digest& key : starved) {
    Remove(key);
    actions_.emplace_back(FailJob{key, NoWorkerFor(*pool.requirements, options_.worker_wait)});
  }
}

}  // namespace hlofarm::coordinator
