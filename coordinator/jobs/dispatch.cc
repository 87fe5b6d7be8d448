// The scheduler's choice of a job for each idle slot.
#include <algorithm>
#include <cmath>

#include "coordinator/scheduler/scheduler.h"

namespace hlofarm {
namespace {

// A group keeps its slot from other clients, so it should be over soon.
constexpr double kLongestGroupSeconds = 0.25;
// About what the requests of one attempt cost the coordinator.
constexpr double kAttemptSeconds = 0.0002;
// An attempt that takes this many times what is usual is a straggler.
constexpr double kStragglerFactor = 4;
constexpr double kLongestUsualSeconds = 1e6;

}  // namespace

Scheduler::Fitness Scheduler::FitnessOf(const Slot& slot, const JobState& job) const {
  if (roster_.IsSetAside(slot.worker, now_) || !slot.Serves(job.pool)) return Fitness::kUnable;
  if (std::ranges::count(job.failures, slot.worker, &FailedAttempt::worker) > 0) return Fitness::kFailedThisJob;
  return roster_[slot.worker].failed_last ? Fitness::kFailedLast : Fitness::kGood;
}

bool Scheduler::HasFitterSlot(const JobState& job, Fitness than) const {
  return than != Fitness::kGood &&
         std::ranges::any_of(slots_, [&](const auto& entry) { return FitnessOf(entry.second, job) < than; });
}

// A job that has failed waits for the fittest worker, so that a broken one cannot use up its attempts.
std::optional<FairQueue::Pick> Scheduler::NextFor(const Slot& slot, const Pool& pool) const {
  if (roster_.IsSetAside(slot.worker, now_)) return std::nullopt;
  return pool.queue.Next([&](const Digest& key) {
    const JobState& job = jobs_.at(key);
    return job.failures.empty() || !HasFitterSlot(job, FitnessOf(slot, job));
  });
}

// Of the jobs that need no device. Between equal priorities, flows take turns across the two pools.
std::optional<FairQueue::Pick> Scheduler::NextCompilingJob(const Slot& slot) const {
  const auto next_in = [&](const char* name) {
    const auto pool = pools_.find(name);
    return pool != pools_.end() && slot.Serves(name) ? NextFor(slot, pool->second) : std::nullopt;
  };
  const std::optional<FairQueue::Pick> plain = next_in("");
  const std::optional<FairQueue::Pick> triton = next_in(kNeedsTriton);
  if (!plain || !triton) return plain ? plain : triton;
  if (plain->share.priority != triton->share.priority)
    return plain->share.priority > triton->share.priority ? plain : triton;
  return (plain->share == triton->share ? plain->turn < triton->turn : next_attempt_ % 2 == 0) ? plain : triton;
}

void Scheduler::Start(SlotId id, const Share& share, std::vector<Digest> group) {
  const JobState& first = jobs_.at(group.front());
  const double usual = std::min(usual_seconds_[static_cast<int>(first.kind)], kLongestUsualSeconds) * group.size();
  Slot& slot = slots_.at(id);
  slot.state = Slot::State::kRunning;
  slot.deadline = now_ + options_.lease;
  slot.attempt = next_attempt_++;
  slot.jobs = group;
  slot.pool = first.pool;
  slot.share = share;
  slot.overdue_at = now_ + std::max(options_.race_after, Instant(std::llround(1e3 * kStragglerFactor * usual)));
  pools_[slot.pool].queue.NoteStart(share);
  for (const Digest& key : group) jobs_.at(key).slots.push_back(id);
  actions_.emplace_back(StartAttempt{id, slot.attempt, std::move(group), slot.serial});
}

// Groups shrink with the queue, so that all slots end together. But many slots with short jobs would then swamp the
// coordinator. A group of g costs it 1/g as much and its slot g jobs' time, so the best g is a square root.
int64_t Scheduler::GroupRoom() const {
  const int64_t even_share = queued_build_cost_ / (4 * std::ssize(slots_));
  const double usual = usual_seconds_[static_cast<int>(JobKind::kBuild)];
  const int64_t queued = counts_.queued[static_cast<int>(JobKind::kBuild)];
  if (usual == 0 || queued == 0) return even_share;
  const double overhead = kAttemptSeconds / usual;
  const double least_jobs =
      std::min({overhead * slots_.size(), std::sqrt(overhead * jobs_.size()), 1.0 * options_.max_group});
  return std::max<int64_t>(even_share, std::llround(least_jobs * queued_build_cost_ / queued));
}

// Only builds without Triton go in groups. A retried job goes alone, and so takes no other down with it.
void Scheduler::StartGroup(SlotId id, const FairQueue::Pick& first) {
  const auto goes_alone = [](const JobState& job) {
    return job.kind != JobKind::kBuild || !job.pool.empty() || !job.failures.empty();
  };
  const double usual = usual_seconds_[static_cast<int>(JobKind::kBuild)];
  const FairQueue& queue = pools_.at(jobs_.at(first.key).pool).queue;
  int64_t room = GroupRoom();
  std::vector<Digest> group;
  for (const Digest* key = &first.key; key != nullptr; key = queue.Front(first.share)) {
    const JobState& job = jobs_.at(*key);
    if (!group.empty() && (goes_alone(job) || job.cost > room)) break;
    group.push_back(*key);
    room -= job.cost;
    if (options_.on_start) options_.on_start(PoolOf(job.pool), now_ - job.queued_at);
    Dequeue(job);
    if (goes_alone(job) || std::ssize(group) == options_.max_group) break;
    if (usual * (group.size() + 1) > kLongestGroupSeconds) break;
  }
  Start(id, first.share, std::move(group));
}

void Scheduler::DispatchMeasurements() {
  if (counts_.queued[static_cast<int>(JobKind::kMeasure)] == 0) return;
  std::erase_if(idle_, [&](SlotId id) {
    const Slot& slot = slots_.at(id);
    std::optional<FairQueue::Pick> best;
    for (const auto& [name, pool] : pools_) {
      if (!IsPoolOfDevices(PoolOf(name)) || pool.queue.lanes().empty() || !slot.Serves(name)) continue;
      const std::optional<FairQueue::Pick> pick = NextFor(slot, pool);
      if (pick && (!best || std::tie(best->share.priority, pick->turn) < std::tie(pick->share.priority, best->turn))) {
        best = pick;
      }
    }
    if (best) StartGroup(id, *best);
    return best.has_value();
  });
}

void Scheduler::Dispatch() {
  if (idle_.empty()) return;
  // A worker may have only the slot that measures, and a model that is ready to link should not wait for others.
  if (counts_.queued[static_cast<int>(JobKind::kLink)] == 0) DispatchMeasurements();
  const auto has_queued = [&] { return counts_.pools[kAnyPool].queued + counts_.pools[kTritonPool].queued > 0; };
  for (size_t place = idle_.size(); place-- > 0 && has_queued();) {
    const std::optional<FairQueue::Pick> pick = NextCompilingJob(slots_.at(idle_[place]));
    if (!pick) continue;
    StartGroup(idle_[place], *pick);
    idle_.erase(idle_.begin() + place);
  }
  DispatchMeasurements();
}

// Only slots that have nothing else to do race. Timings are not raced: hardware is too dear to spend twice.
void Scheduler::RaceStragglers() {
  for (const auto& [id, slot] : slots_) {
    if (idle_.empty()) return;
    if (slot.state != Slot::State::kRunning || !slot.pool.empty() || now_ < slot.overdue_at) continue;
    for (const Digest& key : slot.jobs) {
      const JobState& job = jobs_.at(key);
      if (job.slots.size() > 1) continue;
      const auto rival = std::ranges::find_if(idle_, [&](SlotId other) {
        return slots_.at(other).worker != slot.worker && FitnessOf(slots_.at(other), job) < Fitness::kFailedThisJob;
      });
      if (rival == idle_.end()) continue;
      ++counts_.races;
      Start(*rival, slot.share, {key});
      idle_.erase(rival);
    }
  }
}

}  // namespace hlofarm
