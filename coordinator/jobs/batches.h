#pragma once

#include "coordinator/jobs/compilations.h"
#include "storage/batch_journal.h"

namespace hlofarm::coordinator {

// Compiles the accepted batches, a few models of each at a time. An entry's outcome becomes visible only once it is
// synced. A restart queues all other entries again, so it never undoes an outcome that a client has seen.
class Batches {
 public:
  using Callback = std::function<void(const absl::Status&)>;
  struct Hooks {
    std::function<void(const std::string& id)> on_finished;
    std::function<void()> on_removed;
  };

  Batches(ServerContext& context, const JobTable& job_table, Compilations& compilations, Hooks hooks)
      : context_(context), job_table_(job_table), compilations_(compilations), hooks_(std::move(hooks)) {}

  // Resumes the batches that the store holds. Call it before any thread runs the store's queue.
  absl::Status Resume();
  // Starts to work on a batch that is already in the journal.
  void Add(protocol::BatchRecord record, storage::EntryOutcomes outcomes);
  // Returns null if there is no such batch. The members below must be given the id of one that exists.
  const protocol::BatchRecord* Find(const std::string& id) const {
    const auto batch = batches_.find(id);
    return batch == batches_.end() || batch->second.is_being_removed ? nullptr : &batch->second.record;
  }

  void Cancel(const std::string& id, Callback then);
  // Queues the entries that failed or were cancelled.
  void Retry(const std::string& id, Callback then);
  // Queues an entry that is done, but whose artifact is lost.
  void Redo(const std::string& id, uint32_t entry);
  // The batch must be finished.
  void Remove(const std::string& id, Callback then);

  protocol::BatchStatus Describe(const std::string& id, size_t first_entry = 0, size_t count = 0) const;
  const protocol::EntryOutcome& OutcomeOf(const std::string& id, uint32_t entry) const {
    return batches_.at(id).entries[entry].outcome;
  }
  // Names a target or a capability that the batch needs and no worker has, or returns "".
  std::string MissingResource(const std::string& id) const;
  protocol::BatchList List() const;
  int64_t open_batches() const { return std::ssize(open_); }
  int64_t open_entries() const { return open_entries_; }

  // Starts as many queued entries as there is room for.
  void Advance();
  void Tick();

 private:
  struct Entry {
    protocol::EntryOutcome outcome;
    // It will be the state once the pending writes succeed.
    protocol::EntryState intended = protocol::EntryState::kQueued;
    int writes = 0;
    uint64_t requester = 0;  // It is zero unless the entry runs.
    Instant started{};
    int losses = 0;
  };
  struct Batch {
    protocol::BatchRecord record;
    Share share;
    Instant accepted{};  // It is negative for a batch from an earlier run of the coordinator.
    protocol::BatchStatus status;
    int64_t finished = 0;  // In milliseconds since 1970.
    bool is_being_removed = false;
    std::vector<Entry> entries;
    std::set<std::pair<int64_t, uint32_t>> startable;  // The largest model is first, since it takes the longest.
    std::set<uint32_t> running;
  };

  void Set(Batch& batch, uint32_t index, protocol::EntryOutcome outcome);
  void Start(Batch& batch, uint32_t index);
  void OnAnswer(Batch& batch, uint32_t index, const protocol::Reply& reply);
  void Journal(Batch& batch, storage::EntryOutcomes outcomes, Callback then);

  ServerContext& context_;
  const JobTable& job_table_;
  Compilations& compilations_;
  Hooks hooks_;
  std::map<std::string, Batch> batches_;
  std::set<std::string> open_;
  int64_t open_entries_ = 0;
  uint64_t next_number_ = 1;  // It numbers flows and requesters. Connections use hashes, which are far larger.
  bool may_have_room_ = false;
  Instant paused_until_{};
  Instant next_expiry_{};
};

// Returns the status of a batch with no entry counted yet.
protocol::BatchStatus EmptyStatus(const protocol::BatchRecord& record);
// Returns the outcome without the details that a status does not show.
protocol::EntryOutcome Summarized(protocol::EntryOutcome outcome);

}  // namespace hlofarm::coordinator
