#pragma once

#include <functional>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "coordinator/scheduler/fair_queue.h"
#include "coordinator/scheduler/pools.h"
#include "coordinator/scheduler/worker_registry.h"
#include "protocol/messages.h"

namespace hlofarm::coordinator {

// A slot is a place on a worker that runs one attempt at a time.
using SlotId = uint64_t;

struct SchedulerOptions {
  std::chrono::milliseconds lease = std::chrono::seconds(10);
  // An idle slot that has not asked for work for this long is taken to be gone.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(10);
  // A job fails once it has waited this long while no slot in the farm meets its requirements.
  std::chrono::milliseconds worker_wait = std::chrono::minutes(15);
  // A job that has run this long, and far longer than is usual, is also started on an idle slot of another worker.
  std::chrono::milliseconds race_after = std::chrono::seconds(10);
  std::chrono::milliseconds first_pause = std::chrono::seconds(30);  // A failing worker is first set aside this long.
  int max_attempts = 3;
  int max_group = 16;  // One attempt has at most this many jobs.
  // It differs between runs of the coordinator, so that a report that was meant for an earlier run matches nothing.
  AttemptId first_attempt = 1;
};

// Decides which slot runs which job. It owns no socket, store, thread or clock, so equal events give equal actions.
// Each job that is not abandoned ends in exactly one AcceptResult or FailJob. It is not thread-safe.
class Scheduler {
 public:
  // A job to queue. If the scheduler has the job already, the job only gains the share.
  struct NewJob {
    Digest key;
    protocol::JobKind kind = protocol::JobKind::kBuild;
    int64_t cost = 1;  // Any unit will do, since costs are compared only among jobs of one kind.
    // Jobs go by rising rank, and then in order of arrival. A tuning's jobs share a rank, so tunings end in order.
    uint64_t rank = 0;
    Requirements requirements;
    Share share;
  };
  struct JobsSubmitted {
    std::vector<NewJob> jobs;
  };
  struct JobAbandoned {
    Digest key;
  };
  // A slot asks for work. A repeated serial means that it missed its attempt, and a higher one that it has dropped it.
  struct SlotReady {
    SlotId slot = 0;
    uint64_t serial = 0;
    std::vector<options::Hardware> hardware;
    WorkerId worker = 0;
    std::string worker_name;
    std::vector<std::string> capabilities;
  };
  // A slot has left the farm. Its jobs are queued again without using up an attempt.
  struct SlotLeft {
    SlotId slot = 0;
    bool is_lost = false;  // It vanished without sending Leave.
  };
  struct LeaseRenewed {
    SlotId slot = 0;
    AttemptId attempt = 0;
  };
  enum class Result : uint8_t {
    kSucceeded,
    kRefused,       // The compiler failed. That is final once a second worker agrees, or if there is no other.
    kInterrupted,   // Another attempt may succeed.
    kMissingInput,  // This is final, and is not the worker's fault.
  };
  // Says how one job of an attempt ended.
  struct Outcome {
    Digest key;
    Result result = Result::kSucceeded;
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
    uint64_t serial = 0;  // It is the serial of the SlotReady that this answers.
  };
  // Answers the renewal of a lease that has expired, or whose jobs nobody wants.
  struct RevokeAttempt {
    SlotId slot = 0;
    AttemptId attempt = 0;
  };
  // Answers AttemptFinished, and makes its outcome the result of this job.
  struct AcceptResult {
    Digest key;
  };
  struct FailJob {
    Digest key;
    std::string reason;
  };
  using Action = std::variant<StartAttempt, RevokeAttempt, AcceptResult, FailJob>;

  // The jobs and slots under one pool label.
  struct PoolCounts {
    int64_t jobs = 0;  // These are queued or running.
    int64_t queued = 0;
    int64_t slots = 0;
  };
  // The size of the farm, and from `retries` on, totals since the start.
  struct Counts {
    std::array<int64_t, protocol::kJobKinds> queued{};
    int64_t running = 0;
    int64_t slots = 0;
    int64_t workers = 0;
    int64_t retries = 0;
    int64_t races = 0;
    int64_t lapsed_leases = 0;
    int64_t workers_lost = 0;
    int64_t workers_set_aside = 0;
  };
  // Is told how long each job has waited, as it leaves the queue for a slot.
  using WaitObserver = std::function<void(int pool_label, Instant waited)>;

  explicit Scheduler(const SchedulerOptions& options, PoolLabels labels = PoolLabels(), WaitObserver on_start = {})
      : options_(options), labels_(std::move(labels)), on_start_(std::move(on_start)) {}

  std::vector<Action> Step(Instant now, const Event& event);
  Counts counts() const;
  const std::vector<PoolCounts>& counts_by_label() const { return counts_by_label_; }
  bool HasSlotFor(const Requirements& requirements) const;
  // Returns the distinct platforms of the GPUs that can measure for the target, sorted.
  std::vector<std::string> PlatformsFor(const options::Target& target) const;
  // Names what a compilation needs and no worker has: hardware for `tuning_target`, if that is not null, or else a
  // capability that a queued job of the share needs. Returns "" if nothing is missing.
  std::string MissingResource(const Share& share, const options::Target* tuning_target) const;
  std::vector<protocol::WorkerStatus> ListWorkers() const;

 private:
  // A period in which a share has had jobs queued that no slot could run.
  struct Starvation {
    Instant since;
    Instant last_seen;
  };
  // The jobs with equal requirements. A pool is erased only when no queued job or running attempt points to it.
  struct Pool {
    const Requirements* requirements = nullptr;  // It points to the pool's key in `pools_`.
    int label = 0;
    FairQueue queue;
    std::map<Share, Starvation> starving;
  };
  struct FailedAttempt {
    WorkerId worker;
    AttemptId attempt;
  };
  struct JobState {
    protocol::JobKind kind;
    int64_t cost;
    FairQueue::Position position;  // A job that is retried returns to the same position.
    Pool* pool;
    absl::InlinedVector<Share, 1> shares;
    std::vector<FailedAttempt> failures;
    absl::InlinedVector<SlotId, 2> slots;  // A queued job has none, and a job that is raced has two.
    Instant queued_at{};
  };
  struct Slot {
    enum class State : uint8_t { kBetweenRequests, kIdle, kRunning };
    State state = State::kBetweenRequests;
    WorkerId worker = 0;
    std::vector<options::Hardware> hardware;
    std::vector<std::string> capabilities;
    uint64_t serial = 0;
    Instant deadline{};
    // The members below describe the slot's attempt, and are valid only while it runs.
    AttemptId attempt = 0;
    std::vector<Digest> jobs;
    Pool* pool = nullptr;
    Share share;
    Instant overdue_at{};

    bool Meets(const Requirements& requirements) const;
  };

  // scheduler.cc defines these, which track leases and results.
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
  void Release(SlotId id, const Digest& key);
  void EndAttempt(SlotId id, const std::optional<std::string>& failure);
  void CountSlot(const Slot& slot, int change);
  void RemoveSlot(SlotId id, bool is_lost);
  void FailStarvedJobs(Pool& pool);

  // dispatch.cc defines these, which choose a job for each idle slot. A lower Fitness is better.
  enum class Fitness : uint8_t { kGood, kFailedLast, kFailedThisJob, kUnable };
  Fitness FitnessOf(const Slot& slot, const JobState& job) const;
  int64_t Queued(protocol::JobKind kind) const { return counts_.queued[static_cast<int>(kind)]; }
  std::optional<FairQueue::Pick> NextFor(const Slot& slot, const Pool& pool) const;
  std::optional<FairQueue::Pick> NextCompilingJob(const Slot& slot) const;
  void Start(SlotId id, const Share& share, std::vector<Digest> group);
  int64_t GroupBudget() const;
  void StartGroup(SlotId id, const FairQueue::Pick& first);
  void DispatchMeasurements();
  void Dispatch();
  void RaceStragglers();

  const SchedulerOptions options_;
  const PoolLabels labels_;
  const WaitObserver on_start_;
  Instant now_{};
  std::vector<Action> actions_;
  absl::node_hash_map<Digest, JobState> jobs_;  // Never iterate over this, since its order varies between runs.
  std::map<Requirements, Pool> pools_;
  int64_t queued_build_cost_ = 0;
  std::array<double, protocol::kJobKinds> usual_seconds_{};
  std::map<SlotId, Slot> slots_;
  std::vector<SlotId> idle_;  // The slot that asked last is served first, because its caches are the warmest.
  WorkerRegistry registry_{options_.first_pause};
  uint64_t next_arrival_ = 0;
  AttemptId next_attempt_ = options_.first_attempt;
  Counts counts_;
  std::vector<PoolCounts> counts_by_label_{labels_.names().size()};
};

}  // namespace hlofarm::coordinator
