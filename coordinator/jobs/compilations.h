#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "coordinator/jobs/job_board.h"
#include "coordinator/jobs/tunings.h"

namespace hlofarm {

// Takes each requested model through plan, the building or tuning of its computations, and link. Whatever is stored
// or in flight gets no second job.
class Compilations {
 public:
  // A client's connection, or an entry of a batch. It waits for one model at a time.
  struct Asker {
    uint64_t id = 0;
    Share share;
    // Gets any Progress, and then one of Compiled, Failure and SendModel. It must not call back at once.
    std::function<void(const Reply&)> answer;
  };

  Compilations(Commons& commons, JobBoard& board) : commons_(commons), board_(board), tunings_(commons, board) {}

  void Request(Asker asker, const CompileRequest& request);
  // Work that nobody else waits for is abandoned.
  void Forget(uint64_t asker);
  Progress ProgressOf(uint64_t asker) const;
  // Ends the tuning of the models whose deadline has passed.
  void Tick();
  void Pin(Pins& pins) const;

 private:
  using Id = JobBoard::Owner;
  struct Compilation {
    Digest request_key;
    Digest product_key;
    std::string target;
    Effort effort = Effort::kOff;
    std::optional<Instant> deadline;
    bool was_cut_short = false;  // So its artifact must not answer the next request.
    bool wants_timeline = false;
    std::map<uint64_t, Asker> askers;
    Progress progress;
    Instant progress_sent{};
    Planned planned;
    std::vector<std::optional<BlobRef>> built;  // For each distinct computation.
    int64_t building = 0;
    std::map<size_t, Digest> tuning;  // The computations that it waits for, with their tuned keys.
    std::vector<HeldBlob> held;
    Compiled summary;

    void AddToTimeline(JobSpan span, std::optional<size_t> index);
  };
  // For a request.
  struct Known {
    std::optional<Deliverable> product;
    bool has_model = false;
  };
  // For each distinct computation.
  struct Stored {
    std::vector<std::optional<BlobRef>> tuned;
    std::vector<std::optional<BlobRef>> plain;
  };

  Compilation* Find(Id id);
  bool Join(const Asker& asker, const Digest& request_key);
  void Start(const Asker& asker, CompileRequest request, const Digest& request_key, const Digest& product_key);
  // A job whose failure fails the model. A build has the index of its computation.
  JobBoard::Order Needed(Id id, Job job, std::function<void(const JobResult&)> then,
                         std::optional<size_t> index = std::nullopt);
  void OnPlanned(Id id, const Planned& planned);
  void SubmitComputations(Id id, const Stored& stored);
  // Returns whether the tuning is new.
  bool Tune(Id id, size_t index);
  void StopTuning(Id id);
  void Advance(Id id);
  void OnLinked(Id id, const Linked& linked);
  void Conclude(const Asker& asker, const Reply& reply);
  void End(Id id, const Reply& reply);

  Commons& commons_;
  JobBoard& board_;
  Tunings tunings_;
  absl::node_hash_map<Id, Compilation> compilations_;
  absl::flat_hash_map<Digest, Id> id_by_request_;
  absl::flat_hash_map<uint64_t, Id> id_by_asker_;
  absl::flat_hash_map<uint64_t, uint64_t> lookup_by_asker_;  // The one look-up whose answer it still wants.
  uint64_t next_lookup_ = 1;
  std::set<std::pair<Instant, Id>> deadlines_;
};

}  // namespace hlofarm
