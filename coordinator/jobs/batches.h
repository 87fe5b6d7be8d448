#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/jobs/compilations.h"
#include "storage/batch_journal.h"

namespace hlofarm {

// Works through the accepted batches, a few models of each at a time. An outcome shows only once it is synced, so a
// restart, which queues all other entries again, takes back nothing that anyone saw.
class Batches {
 public:
  using Then = std::function<void(const absl::Status&)>;
  struct Hooks {
    std::function<void(const std::string& id)> on_finished;
    std::function<void()> on_removed;
  };

  Batches(Commons& commons, const JobBoard& board, Compilations& compilations, Hooks hooks)
      : commons_(commons), board_(board), compilations_(compilations), hooks_(std::move(hooks)) {}

  // For a batch that is in the journal.
  void Add(BatchRecord record, EntryOutcomes outcomes);
  // Null if there is no such batch. The calls below need one that exists.
  const BatchRecord* Find(const std::string& id) const;

  void Cancel(const std::string& id, Then then);
  // Queues the entries that failed or were cancelled.
  void Retry(const std::string& id, Then then);
  // Queues an entry that is done, but whose artifact is lost.
  void Redo(const std::string& id, uint32_t entry);
  // The batch must be finished.
  void Remove(const std::string& id, Then then);

  BatchStatus Describe(const std::string& id, size_t first_entry = 0, size_t count = 0) const;
  const EntryOutcome& OutcomeOf(const std::string& id, uint32_t entry) const;
  // A target for which it waits to measure, or empty.
  std::string MissingHardware(const std::string& id) const;
  BatchList List() const;
  int64_t open_batches() const { return std::ssize(open_); }
  int64_t open_entries() const { return open_entries_; }

  // Starts what there is room for.
  void Advance();
  void Tick();

 private:
  struct Entry {
    EntryOutcome outcome;
    EntryState intended = EntryState::kQueued;  // Once the writes under way have succeeded.
    int writes = 0;
    uint64_t asker = 0;  // While it runs.
    Instant started{};
    int losses = 0;
  };
  struct Batch {
    BatchRecord record;
    Share share;
    Instant accepted{};  // Before this run of the coordinator, if it is negative.
    BatchStatus status;
    int64_t finished = 0;  // A date.
    bool is_being_removed = false;
    std::vector<Entry> entries;
    std::set<std::pair<int64_t, uint32_t>> startable;  // The largest model first: it has the longest way.
    std::set<uint32_t> running;
  };

  void Set(Batch& batch, uint32_t index, EntryOutcome outcome);
  void Start(Batch& batch, uint32_t index);
  void OnAnswer(Batch& batch, uint32_t index, const Reply& reply);
  void Journal(Batch& batch, EntryOutcomes outcomes, Then then);

  Commons& commons_;
  const JobBoard& board_;
  Compilations& compilations_;
  Hooks hooks_;
  std::map<std::string, Batch> batches_;
  std::set<std::string> open_;
  int64_t open_entries_ = 0;
  uint64_t next_number_ = 1;  // For flows and askers. Those of connections are hashes, and so far larger.
  bool may_have_room_ = false;
  Instant paused_until_{};
  Instant next_expiry_{};
};

// All of an outcome that a status shows.
EntryOutcome Abridged(EntryOutcome outcome);

}  // namespace hlofarm
