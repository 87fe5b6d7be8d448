#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "coordinator/jobs/job_board.h"

namespace hlofarm {

// Where the store keeps a computation that was tuned with this effort.
Digest TunedKey(const BlobRef& payload, Effort effort);

// Takes computations through match, a build for each candidate, and measure, each once for all who wait for it.
// As on the job board, a tuning ends only when its result is stored. Belongs to the coordinator's loop.
class Tunings {
 public:
  // Gets the built winner. Only the first to wait gets any `work`.
  using Then = std::function<void(const absl::StatusOr<BlobRef>& built, const Compiled& work)>;

  Tunings(Commons& commons, JobBoard& board)
      : board_(board), scheduler_(commons.scheduler), store_(commons.store), blobs_(commons.blobs) {}

  // Returns whether the tuning is new. Earlier ones are served first. The payload must be held or stored.
  bool Await(JobBoard::Owner owner, const MatchTask& task, const std::string& target, Then then);
  void AddShare(const Digest& tuned_key, const Share& share);
  void Pin(Pins& pins) const;
  // Stops the tuning if nobody else waits for it.
  void Abandon(JobBoard::Owner owner, const Digest& tuned_key);

 private:
  struct Tuning {
    JobBoard::Owner id = 0;
    std::vector<std::pair<JobBoard::Owner, Then>> waiters;
    MeasureTask measure;
    std::vector<HeldBlob> held;
    std::vector<BlobRef> payloads;
    int64_t unbuilt = 0;
    Compiled work;
  };

  void OnMatched(const Digest& key, const JobResult& result);
  void SubmitBuilds(const Digest& key, const Matched& matched, const std::vector<std::optional<BlobRef>>& stored);
  void OnBuilt(const Digest& key, size_t candidate, bool needs_triton, const JobResult& result);
  void SubmitMeasure(const Digest& key);
  void End(const Digest& key, const absl::StatusOr<BlobRef>& built);

  JobBoard& board_;
  const Scheduler& scheduler_;
  StoreQueue& store_;
  HeldBlobs& blobs_;
  absl::node_hash_map<Digest, Tuning> tunings_;
};

}  // namespace hlofarm
