#pragma once

#include "coordinator/jobs/job_table.h"
#include "coordinator/store/records.h"

namespace hlofarm::coordinator {

// Returns the key under which the store keeps a computation that was tuned with this effort.
inline Digest TunedKey(const protocol::BlobRef& payload, options::Effort effort) {
  return KeyOf("tuned", payload.digest, effort);
}

// Takes computations through match, a build for each candidate, and measure, once for all who wait for each.
// Like a job in the JobTable, a tuning is removed only after its result is stored.
class Tunings {
 public:
  // Receives the built winner. Only the first waiter is credited with the `work`.
  using Callback = std::function<void(const absl::StatusOr<protocol::BlobRef>& built, const protocol::Compiled& work)>;

  Tunings(ServerContext& context, JobTable& job_table) : context_(context), job_table_(job_table) {}

  // Returns whether the tuning is new. Earlier tunings are served first. The payload must be resident or stored.
  bool Await(JobTable::Owner owner, const protocol::MatchTask& task, const options::Target& target, Callback then);
  void AddShare(const Digest& tuned_key, const Share& share) {
    if (const auto entry = tunings_.find(tuned_key); entry != tunings_.end())
      job_table_.AddShare(entry->second.id, share);
  }
  void Pin(storage::PinnedBlobs& pins) const;
  // Cancels the owner's callback, and stops the tuning if nobody else waits for it.
  void Abandon(JobTable::Owner owner, const Digest& tuned_key);

 private:
  struct Tuning {
    JobTable::Owner id = 0;
    std::vector<std::pair<JobTable::Owner, Callback>> waiters;
    protocol::MeasureTask measure;
    std::vector<ResidentBlob> resident;
    std::vector<protocol::BlobRef> payloads;
    int64_t unbuilt = 0;
    protocol::Compiled work;
  };

  void OnMatched(const Digest& key, const protocol::JobResult& result, bool credited);
  void SubmitBuilds(const Digest& key, const protocol::Matched& matched,
                    const std::vector<std::optional<protocol::BlobRef>>& stored);
  void OnBuilt(const Digest& key, size_t candidate, const protocol::BuildTask& task, const protocol::JobResult& result,
               bool credited);
  void SubmitMeasure(const Digest& key);
  void End(const Digest& key, const absl::StatusOr<protocol::BlobRef>& built);

  ServerContext& context_;
  JobTable& job_table_;
  absl::node_hash_map<Digest, Tuning> tunings_;
};

}  // namespace hlofarm::coordinator
