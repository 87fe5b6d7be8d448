#pragma once

#include "coordinator/jobs/job_table.h"
#include "coordinator/jobs/tunings.h"

namespace hlofarm::coordinator {

// Takes each requested model through plan, the building or tuning of its computations, and link. Whatever is stored or
// in flight gets no second job. Like a job in the JobTable, a compilation is removed only after its result is stored.
class Compilations {
 public:
  // A client's connection or an entry of a batch. It waits for one model at a time.
  struct Requester {
    uint64_t id = 0;
    Share share;
    // Receives any number of Progress replies, and then Compiled, Failure or SendModel. It must not reenter this class.
    std::function<void(const protocol::Reply&)> answer;
  };

  Compilations(ServerContext& context, JobTable& job_table) : context_(context), job_table_(job_table) {}

  void Request(Requester requester, const protocol::CompileRequest& request);
  // Stops answering the requester, and abandons the work that nobody else waits for.
  void Forget(uint64_t requester);
  protocol::Progress ProgressOf(uint64_t requester) const {
    const auto entry = id_by_requester_.find(requester);
    return entry == id_by_requester_.end() ? protocol::Progress{} : compilations_.at(entry->second).progress;
  }
  // Ends the tuning of the models whose deadline has passed.
  void Tick();
  void Pin(storage::PinnedBlobs& pins) const;

 private:
  using Id = JobTable::Owner;
  struct Compilation {
    Digest request_key;
    Digest artifact_key;
    options::Target target;
    options::Effort effort = options::Effort::kOff;
    std::optional<Instant> deadline;
    bool hit_deadline = false;  // The artifact is not fully tuned, so it must not answer a later request.
    bool wants_timeline = false;
    std::map<uint64_t, Requester> requesters;
    protocol::Progress progress;
    Instant progress_sent{};
    protocol::Planned planned;
    std::vector<std::optional<protocol::BlobRef>> built;  // It has an element for each distinct computation.
    int64_t building = 0;
    std::map<size_t, Digest> tuning;  // It maps each computation that is being tuned to its TunedKey.
    std::vector<ResidentBlob> resident;
    protocol::Compiled summary;

    void AddToTimeline(protocol::JobSpan span, std::optional<size_t> index) {
      if (!wants_timeline) return;
      span.computation = index ? static_cast<int64_t>(*index) + 1 : 0;
      summary.timeline.push_back(std::move(span));
    }
  };
  // What the store has for a request.
  struct RequestLookup {
    std::optional<protocol::StoredArtifact> artifact;
    bool has_model = false;
  };
  // What the store has for each distinct computation, tuned and with the default config.
  struct StoredComputations {
    std::vector<std::optional<protocol::BlobRef>> tuned;
    std::vector<std::optional<protocol::BlobRef>> plain;
  };

  // Adds the requester to the compilation of an equal request, and returns whether there is one.
  bool Join(const Requester& requester, const Digest& request_key);
  void Start(const Requester& requester, protocol::CompileRequest request, const Digest& request_key,
             const Digest& artifact_key);
  // Wraps a job whose failure fails the model. For a build job, `index` is that of its computation.
  JobTable::Submission RequiredJob(Id id, protocol::Job job, std::function<void(const protocol::JobResult&)> then,
                                   std::optional<size_t> index = std::nullopt);
  void OnPlanned(Id id, const protocol::Planned& planned);
  void SubmitComputations(Id id, const StoredComputations& stored);
  // Returns whether the tuning is new.
  bool Tune(Id id, size_t index);
  void StopTuning(Id id);
  // Reports progress, and submits the link job once every computation is built.
  void Advance(Id id);
  void OnLinked(Id id, const protocol::Linked& linked);
  void Conclude(const Requester& requester, const protocol::Reply& reply) {
    context_.metrics.CountModel(reply);
    requester.answer(reply);
  }
  void End(Id id, const protocol::Reply& reply);

  ServerContext& context_;
  JobTable& job_table_;
  Tunings tunings_{context_, job_table_};
  absl::node_hash_map<Id, Compilation> compilations_;
  absl::flat_hash_map<Digest, Id> id_by_request_;
  absl::flat_hash_map<uint64_t, Id> id_by_requester_;
  absl::flat_hash_map<uint64_t, uint64_t> lookup_by_requester_;  // Only a requester's latest lookup is answered.
  uint64_t next_lookup_ = 1;
  std::set<std::pair<Instant, Id>> deadlines_;
};

}  // namespace hlofarm::coordinator
