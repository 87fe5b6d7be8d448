#pragma once

#include "coordinator/context.h"
#include "storage/maintenance.h"

namespace hlofarm::coordinator {

// Holds each job in flight once, with the callbacks of all who wait for it. A job whose result is stored stays in the
// table until the write has finished. Store calls finish in order, so a lookup that misses will find the job here.
// Owners look up stored builds themselves, in bulk. On a durable farm, the table looks up the other kinds of job.
class JobTable {
 public:
  // Identifies a compilation or a tuning that waits for jobs.
  using Owner = uint64_t;
  // Only the first waiter is `credited` with a job's work. Unstored outputs are resident only during the call.
  using Callback = std::function<void(const protocol::JobResult& result, bool credited)>;
  struct Submission {
    protocol::Job job;
    Callback then;
    uint64_t rank = 0;  // See Scheduler::NewJob.
  };

  explicit JobTable(ServerContext& context) : context_(context) {}

  Owner NewOwner() { return next_owner_++; }
  // Queues the owner's present and future jobs under this share too. An owner needs a share before it awaits a job.
  void AddShare(Owner owner, const Share& share);
  std::vector<Share> SharesOf(Owner owner) const { return owners_.at(owner).shares; }
  // Returns for each submission whether its job is new. No callback runs before this returns.
  std::vector<bool> Await(Owner owner, std::vector<Submission> submissions);
  // Cancels the owner's callbacks, and drops the jobs that nobody else waits for.
  void Abandon(Owner owner);

  // Returns null once the job is settled or dropped.
  const protocol::Job* Find(const Digest& key) const {
    const auto entry = jobs_.find(key);
    return entry == jobs_.end() ? nullptr : &entry->second.job;
  }
  // Returns the id of a batch that waits for the job, or "".
  std::string BatchOf(const Digest& key) const;
  bool is_full() const { return std::ssize(jobs_) >= context_.options.max_jobs; }
  void Pin(storage::PinnedBlobs& pins) const {
    for (const auto& [key, pending] : jobs_) pins.Add(pending.job.Inputs());
  }

  // Stores results that the scheduler has accepted, calls `on_stored`, and then settles their jobs. The outputs and the
  // kernels must be resident or stored.
  void Finish(std::vector<protocol::JobResult> results, const std::vector<protocol::NewKernel>& kernels,
              const std::string& origin, std::function<void(const absl::Status&)> on_stored);
  void Fail(const Digest& key, const protocol::Failure& failure) { Settle({key, failure}, /*was_run=*/false); }

 private:
  struct Pending {
    protocol::Job job;
    uint64_t rank = 0;
    uint64_t serial = 0;        // It distinguishes the job from an earlier one with the same key.
    bool is_scheduled = false;  // It is false while the job's result is being looked up or stored.
    std::vector<ResidentBlob> inputs;
    std::vector<std::pair<Owner, Callback>> waiters;
  };
  struct OwnerState {
    std::vector<Share> shares;
    std::set<Digest> awaited;
  };

  static void AddToEvent(const Pending& pending, const std::vector<Share>& shares, Scheduler::JobsSubmitted& event);
  void LookUpResult(const Pending& pending);
  void Settle(const protocol::JobResult& result, bool was_run);

  ServerContext& context_;
  Owner next_owner_ = 1;
  uint64_t next_serial_ = 1;
  absl::node_hash_map<Digest, Pending> jobs_;
  absl::node_hash_map<Owner, OwnerState> owners_;
};

// These add the time and the counts of one job, or of another summary, to a summary.
void AddWork(protocol::Compiled& summary, protocol::JobKind kind, const protocol::JobResult& result);
void AddWork(protocol::Compiled& summary, const protocol::Compiled& work);
protocol::JobSpan SpanOf(protocol::JobKind kind, const protocol::JobResult& result);

}  // namespace hlofarm::coordinator
