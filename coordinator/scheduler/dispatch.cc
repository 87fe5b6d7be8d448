// The members of Scheduler that choose a job for each idle slot.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "coordinator/scheduler/scheduler.h"

namespace hlofarm::coordinator {
namespace {

// A group of jobs keeps its slot from other clients, so it must be short.
constexpr double kMaxGroupSeconds = 0.25;
// The requests of one attempt cost the coordinator about this much time.
constexpr double kAttemptSeconds = 0.0002;
// The queued builds are split into at least this many groups for each slot, so that the slots finish together.
constexpr int kGroupsPerSlot = 4;
// An attempt that takes this many times what is usual is a straggler.
constexpr double kStragglerFactor = 4;
constexpr double kMaxUsualSeconds = 1e6;

}  // namespace

Scheduler::Fitness Scheduler::FitnessOf(const Slot& slot, const JobState& job) const {
  if (registry_.IsSetAside(slot.worker, now_) || !slot.Meets(*job.pool->requirements)) return Fitness::kUnable;
  if (std::ranges::count(job.failures, slot.worker, &FailedAttempt::worker) > 0) return Fitness::kFailedThisJob;
  return registry_.workers().at(slot.worker).failed_last ? Fitness::kFailedLast : Fitness::kGood;
}

// A job that has failed waits for the fittest worker, so that a broken one cannot use up its attempts.
std::optional<FairQueue::Pick> Scheduler::NextFor(const Slot& slot, const Pool& pool) const {
  if (pool.queue.lanes().empty() || !slot.Meets(*pool.requirements)) return std::nullopt;
  if (registry_.IsSetAside(slot.worker, now_)) return std::nullopt;
  return pool.queue.Next([&](const Digest& key) {
    const JobState& job = jobs_.at(key);
    const Fitness own = job.failures.empty() ? Fitness::kGood : FitnessOf(slot, job);
    const auto is_fitter = [&](const auto& other) { return FitnessOf(other.second, job) < own; };
    return own == Fitness::kGood || std::ranges::none_of(slots_, is_fitter);
  });
}

// Picks among the jobs that need no device. Shares of equal priority in different pools are served in rotation.
std::optional<FairQueue::Pick> Scheduler::NextCompilingJob(const Slot& slot) const {
  std::optional<FairQueue::Pick> best;
  uint64_t ties = 0;
  for (const auto& [requirements, pool] : pools_) {
    if (requirements.target) break;
    const std::optional<FairQueue::Pick> pick = NextFor(slot, pool);
    if (!pick || (best && pick->share.priority < best->share.priority)) continue;
    ties = best && pick->share.priority == best->share.priority ? ties + 1 : 0;
    const bool is_same_share = best && pick->share == best->share;
    if (is_same_share ? pick->position < best->position : next_attempt_ % (ties + 1) == ties) best = pick;
  }
  return best;
}

void Scheduler::Start(SlotId id, const Share& share, std::vector<Digest> group) {
  const JobState& first = jobs_.at(group.front());
  const double usual = std::min(usual_seconds_[static_cast<int>(first.kind)], kMaxUsualSeconds) * group.size();
  Slot& slot = slots_.at(id);
  slot.state = Slot::State::kRunning;
  slot.deadline = now_ + options_.lease;
  slot.attempt = next_attempt_++;
  slot.jobs = group;
  slot.pool = first.pool;
  slot.share = share;
  slot.overdue_at = now_ + std::max(options_.race_after, Instant(std::llround(1e3 * kStragglerFactor * usual)));
  slot.pool->queue.RecordStart(share);
  for (const Digest& key : group) jobs_.at(key).slots.push_back(id);
  actions_.emplace_back(StartAttempt{id, slot.attempt, std::move(group), slot.serial});
}

// Returns the total cost that a group may have. Groups shrink with the queue, but tiny groups on many slots would swamp
// the coordinator. A group of g jobs cuts its load by g and delays the end by g jobs, so the best g is a square root.
int64_t Scheduler::GroupBudget() const {
  const int64_t even_share = queued_build_cost_ / (kGroupsPerSlot * std::ssize(slots_));
  const double usual = usual_seconds_[static_cast<int>(protocol::JobKind::kBuild)];
  const int64_t queued = Queued(protocol::JobKind::kBuild);
  if (usual == 0 || queued == 0) return even_share;
  const double overhead = kAttemptSeconds / usual;
  const double min_jobs =
      std::min({overhead * slots_.size(), std::sqrt(overhead * jobs_.size()), 1.0 * options_.max_group});
  return std::max<int64_t>(even_share, std::llround(min_jobs * queued_build_cost_ / queued));
}

// Only builds without requirements are grouped. A retried job runs alone, so that it cannot make others fail.
void Scheduler::StartGroup(SlotId id, const FairQueue::Pick& first) {
  const auto goes_alone = [](const JobState& job) {
    return job.kind != protocol::JobKind::kBuild || !job.pool->requirements->empty() || !job.failures.empty();
  };
  const double usual = usual_seconds_[static_cast<int>(protocol::JobKind::kBuild)];
  const FairQueue& queue = jobs_.at(first.key).pool->queue;
  int64_t budget = GroupBudget();
  std::vector<Digest> group;
  for (const Digest* key = &first.key; key != nullptr; key = queue.Front(first.share)) {
    const JobState& job = jobs_.at(*key);
    if (!group.empty() && (goes_alone(job) || job.cost > budget)) break;
    group.push_back(*key);
    budget -= job.cost;
    if (on_start_) on_start_(job.pool->label, now_ - job.queued_at);
    Dequeue(job);
    if (goes_alone(job) || std::ssize(group) == options_.max_group) break;
    if (usual * (group.size() + 1) > kMaxGroupSeconds) break;
  }
  Start(id, first.share, std::move(group));
}

void Scheduler::DispatchMeasurements() {
  if (Queued(protocol::JobKind::kMeasure) == 0) return;
  std::erase_if(idle_, [&](SlotId id) {
    const Slot& slot = slots_.at(id);
    std::optional<FairQueue::Pick> best;
    for (const auto& [requirements, pool] : pools_) {
      if (!requirements.target) continue;
      const std::optional<FairQueue::Pick> pick = NextFor(slot, pool);
      if (!pick) continue;
      if (!best || std::tie(best->share.priority, pick->position) < std::tie(pick->share.priority, best->position))
        best = pick;
    }
    if (best) StartGroup(id, *best);
    return best.has_value();
  });
}

void Scheduler::Dispatch() {
  if (idle_.empty()) return;
  // Measurements go first, since few slots can run them. A link goes even before them, since it finishes a model.
  if (Queued(protocol::JobKind::kLink) == 0) DispatchMeasurements();
  const auto has_queued = [&] {
    return std::reduce(counts_.queued.begin(), counts_.queued.end()) > Queued(protocol::JobKind::kMeasure);
  };
  for (size_t place = idle_.size(); place-- > 0 && has_queued();) {
    const std::optional<FairQueue::Pick> pick = NextCompilingJob(slots_.at(idle_[place]));
    if (!pick) continue;
    StartGroup(idle_[place], *pick);
    idle_.erase(idle_.begin() + place);
  }
  DispatchMeasurements();
}

// Starts a second attempt at overdue jobs on idle slots. Jobs with requirements are not raced: their slots are scarce.
void Scheduler::RaceStragglers() {
  for (const auto& [id, slot] : slots_) {
    if (idle_.empty()) return;
    if (slot.state != Slot::State::kRunning || !slot.pool->requirements->empty() || now_ < slot.overdue_at) continue;
    for (const Digest& key : slot.jobs) {
      const JobState& job = jobs_.at(key);
      if (job.slots.size() > 1) continue;
      const auto backup = std::ranges::find_if(idle_, [&](SlotId other) {
        return slots_.at(other).worker != slot.worker && FitnessOf(slots_.at(other), job) < Fitness::kFailedThisJob;
      });
      if (backup == idle_.end()) continue;
      ++counts_.races;
      Start(*backup, slot.share, {key});
      idle_.erase(backup);
    }
  }
}

}  // namespace hlofarm::coordinator
