#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "coordinator/scheduler/fair_queue.h"
#include "coordinator/scheduler/roster.h"
#include "options/hardware.h"
#include "protocol/messages.h"

namespace hlofarm {

// A slot is a place on a worker that runs one attempt at a time.
using SlotId = uint64_t;

struct SchedulerOptions {
  std::chrono::milliseconds lease = std::chrono::seconds(10);
  // An idle slot that has not asked for this long is taken to be gone.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(10);
  // Jobs fail once they have waited this long with no slot in the farm, or none with their hardware.
  std::chrono::milliseconds worker_wait = std::chrono::minutes(15);
  // An idle slot of another worker also starts a job that has run this long, and far longer than is usual.
  std::chrono::milliseconds race_after = std::chrono::seconds(10);
  // How long a failing worker is set aside the first time.
  std::chrono::milliseconds first_pause = std::chrono::seconds(30);
  int max_attempts = 3;
  int max_group = 16;
  // Told how long each job has waited, as it leaves the queue for a slot. May be unset.
  std::function<void(int pool, Instant waited)> on_start;
  // Differs between runs of the coordinator, so that a report meant for an earlier one matches nothing.
  AttemptId first_attempt = 1;
};

// Decides which slot runs which job. Owns no socket, store, thread or clock, so equal events give equal actions.
// Each job that is not abandoned ends in exactly one AcceptResult or FailJob. Not thread-safe.
class Scheduler {
 public:
  // A job that is known already only gains the share.
  struct NewJob {
    Digest key;
    JobKind kind = JobKind::kBuild;
    int64_t cost = 1;  // In any unit; only compared among jobs of one kind.
    // Lower goes first, and equal in order of arrival. A tuning's jobs share one, so that it ends before the next.
    uint64_t rank = 0;
    std::string target;  // Of a measure job, or kNeedsTriton.
    Share share;
  };
  struct JobsSubmitted {
    std::vector<NewJob> jobs;
  };
  struct JobAbandoned {
    Digest key;
  };
  // The same serial again means that the slot has not seen its attempt; a higher one, that it has dropped it.
  struct SlotReady {
    SlotId slot = 0;
    uint64_t serial = 0;
    std::vector<Hardware> hardware;
    WorkerId worker = 0;
    std::string worker_name;
    bool has_triton = false;
  };
  // Its jobs go back without spending an attempt.
  struct SlotLeft {
    SlotId slot = 0;
    bool is_lost = false;  // It did not say goodbye.
  };
  struct LeaseRenewed {
    SlotId slot = 0;
    AttemptId attempt = 0;
  };
  enum class Ending : uint8_t {
    kSucceeded,
    kRefused,      // The compiler failed. That stands once a second worker agrees, or if there is none.
    kInterrupted,  // Worth another attempt.
    kLackedInput,  // Stands, and is not the worker's fault.
  };
  struct Outcome {
    Digest key;
    Ending ending = Ending::kSucceeded;
    std::string reason;
    double seconds = 0;
  };
  struct AttemptFinished {
    SlotId slot = 0;
    AttemptId attempt = 0;
    std::vector<Outcome> outcomes;
  };
  struct Tick {};
  using Event = std::variant<JobsSubmitted, JobAbandoned, SlotReady, SlotLeft, LeaseRenewed, AttemptFinished, Tick>;

  struct StartAttempt {
    SlotId slot = 0;
    AttemptId attempt = 0;
    std::vector<Digest> jobs;
    uint64_t serial = 0;  // Of the SlotReady that it answers.
  };
  // Answers the renewal of a lease that has lapsed, or whose jobs nobody wants.
  struct RevokeAttempt {
    SlotId slot = 0;
    AttemptId attempt = 0;
  };
  // Answers AttemptFinished: its outcome for this job counts.
  struct AcceptResult {
    Digest key;
  };
  struct FailJob {
    Digest key;
    std::string reason;
  };
  using Action = std::variant<StartAttempt, RevokeAttempt, AcceptResult, FailJob>;

  struct PoolCounts {
    int64_t jobs = 0;  // Queued or running.
    int64_t queued = 0;
    int64_t slots = 0;
  };
  struct Counts {
    std::array<int64_t, kJobKinds> queued{};
    std::array<PoolCounts, kPools> pools{};
    int64_t running = 0;
    int64_t slots = 0;
    int64_t workers = 0;
    // These are since the start.
    int64_t retries = 0;
    int64_t races = 0;
    int64_t lapsed_leases = 0;
    int64_t workers_lost = 0;
    int64_t workers_set_aside = 0;
  };

  explicit Scheduler(const SchedulerOptions& options)
      : options_(options), roster_(options.first_pause), next_attempt_(options.first_attempt) {}

  std::vector<Action> Step(Instant now, const Event& event);
  Counts counts() const;
  bool HasHardwareFor(std::string_view target) const;
  // The distinct platforms of the GPUs that can measure for it, sorted.
  std::vector<std::string> PlatformsFor(std::string_view target) const;
  // What a compilation that has yet to measure for `target`, if that is not empty, may be held up by: the target,
  // kNeedsTriton, or nothing.
  std::string Lacking(const std::string& target) const;
  std::vector<WorkerStatus> ListWorkers() const;

 private:
  struct Starvation {
    Instant since;
    Instant last_seen;
  };
  // The jobs that the same slots can run.
  struct Pool {
    FairQueue queue;
    std::map<Share, Starvation> starving;
  };
  struct FailedAttempt {
    WorkerId worker;
    AttemptId attempt;
  };
  struct JobState {
    JobKind kind;
    int64_t cost;
    FairQueue::Turn turn;  // Taken again when it is retried.
    std::string pool;
    absl::InlinedVector<Share, 1> shares;
    std::vector<FailedAttempt> failures;
    absl::InlinedVector<SlotId, 2> slots;  // None while it is queued, and two in a race.
    Instant queued_at{};
  };
  struct Slot {
    enum class State : uint8_t { kBetweenRequests, kIdle, kRunning };
    State state = State::kBetweenRequests;
    WorkerId worker = 0;
    std::vector<Hardware> hardware;
    bool has_triton = false;
    uint64_t serial = 0;
    Instant deadline{};
    // The rest is about its attempt.
    AttemptId attempt = 0;
    std::vector<Digest> jobs;
    std::string pool;
    Share share;
    Instant overdue_at{};

    bool Serves(std::string_view pool_name) const;
  };

  // scheduler.cc: leases and results.
  void Handle(const JobsSubmitted& event);
  void Handle(const JobAbandoned& event);
  void Handle(const SlotReady& event);
  void Handle(const SlotLeft& event);
  void Handle(const LeaseRenewed& event);
  void Handle(const AttemptFinished& event);
  void Handle(const Tick& event);
  Slot* FindAttempt(SlotId id, AttemptId attempt);
  void Enqueue(const Digest& key, JobState& job);
  void Dequeue(const JobState& job);
  void Remove(const Digest& key);
  void Conclude(SlotId id, const Outcome& outcome);
  void Retry(SlotId id, const Digest& key, const std::string& reason);
  void EndAttempt(SlotId id, const std::optional<std::string>& blame);
  void CountSlot(const Slot& slot, int change);
  void RemoveSlot(SlotId id, bool is_lost);
  void FailStarvedJobs(const std::string& name, Pool& pool);

  // dispatch.cc: who runs what.
  enum class Fitness : uint8_t { kGood, kFailedLast, kFailedThisJob, kUnable };
  Fitness FitnessOf(const Slot& slot, const JobState& job) const;
  bool HasFitterSlot(const JobState& job, Fitness than) const;
  std::optional<FairQueue::Pick> NextFor(const Slot& slot, const Pool& pool) const;
  std::optional<FairQueue::Pick> NextCompilingJob(const Slot& slot) const;
  void Start(SlotId id, const Share& share, std::vector<Digest> group);
  int64_t GroupRoom() const;
  void StartGroup(SlotId id, const FairQueue::Pick& first);
  void DispatchMeasurements();
  void Dispatch();
  void RaceStragglers();

  SchedulerOptions options_;
  Instant now_{};
  std::vector<Action> actions_;
  absl::node_hash_map<Digest, JobState> jobs_;  // Never iterated: its order varies.
  std::map<std::string, Pool> pools_;           // By NewJob::target.
  int64_t queued_build_cost_ = 0;
  std::array<double, kJobKinds> usual_seconds_{};
  std::map<SlotId, Slot> slots_;
  std::vector<SlotId> idle_;  // The last to ask is served first: its process is the warmest.
  Roster roster_;
  uint64_t next_order_ = 0;
  AttemptId next_attempt_;
  Counts counts_;
};

}  // namespace hlofarm
