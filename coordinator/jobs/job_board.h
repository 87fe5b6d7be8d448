#pragma once

#include <functional>
#include <set>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "coordinator/commons.h"
#include "storage/upkeep.h"

namespace hlofarm {

// The jobs in flight, each once, and who waits for them. A job whose result is kept leaves the board only when that
// is stored. Since store calls finish in order, a look-up that misses therefore finds the job here, if there is one.
// Owners look up builds themselves, in bulk; on a lasting farm the board looks up the other kinds.
class JobBoard {
 public:
  using Owner = uint64_t;
  // Only the first to wait for a job is `credited` with its work. A result that is not stored has its outputs held
  // during the call, and no longer.
  using Then = std::function<void(const JobResult& result, bool credited)>;
  struct Order {
    Job job;
    Then then;
    uint64_t rank = 0;  // As in Scheduler::NewJob.
  };

  explicit JobBoard(Commons& commons) : commons_(commons) {}

  Owner NewOwner() { return next_owner_++; }
  // The owner's jobs, now and later, wait on this account too. It needs one before its first order.
  void AddShare(Owner owner, const Share& share);
  std::vector<Share> SharesOf(Owner owner) const { return accounts_.at(owner).shares; }
  // Says of each order whether its job is new. Makes no call at once.
  std::vector<bool> Await(Owner owner, std::vector<Order> orders);
  // None of the owner's calls is made afterwards. Jobs that nobody else waits for are dropped.
  void Abandon(Owner owner);

  // Null once the job is settled or dropped.
  const Job* Find(const Digest& key) const;
  // The id of a batch that waits for the job, or empty.
  std::string BatchOf(const Digest& key) const;
  bool is_full() const { return std::ssize(jobs_) >= commons_.options.max_jobs; }
  void Pin(Pins& pins) const;

  // For results that the scheduler accepted. Their outputs, and the kernels, must be held or stored.
  // `on_stored` is called once all that is kept of them is.
  void Finish(std::vector<JobResult> results, const std::vector<NewKernel>& kernels, const std::string& origin,
              std::function<void(const absl::Status&)> on_stored);
  void Fail(const Digest& key, const Failure& failure);

 private:
  struct Pending {
    Job job;
    uint64_t rank = 0;
    uint64_t serial = 0;        // Tells it from an earlier job with its key.
    bool is_scheduled = false;  // Not while it is looked up, or its result is stored.
    std::vector<HeldBlob> inputs;
    std::vector<std::pair<Owner, Then>> waiters;
  };
  struct Account {
    std::vector<Share> shares;
    std::set<Digest> awaited;
  };

  void Offer(const Pending& pending, const std::vector<Share>& shares, Scheduler::JobsSubmitted& submission) const;
  void Recall(const Pending& pending);
  void Settle(const JobResult& result, bool was_run);

  Commons& commons_;
  Owner next_owner_ = 1;
  uint64_t next_serial_ = 1;
  absl::node_hash_map<Digest, Pending> jobs_;
  absl::node_hash_map<Owner, Account> accounts_;
};

// Adds what a job cost to a summary.
void Credit(Compiled& summary, JobKind kind, const JobResult& result);
void Credit(Compiled& summary, const Compiled& work);

JobSpan SpanOf(JobKind kind, const JobResult& result);

}  // namespace hlofarm
