#include "coordinator/jobs/tunings.h"

namespace hlofarm::coordinator {
namespace {

void RecordJob(protocol::Compiled& work, protocol::JobKind kind, const protocol::JobResult& result) {
  AddWork(work, kind, result);
  if (result.seconds > 0) work.timeline.push_back(SpanOf(kind, result));
}

}  // namespace

bool Tunings::Await(JobTable::Owner owner, const protocol::MatchTask& task, const options::Target& target,
                    Callback then) {
  const Digest key = TunedKey(task.payload, task.effort);
  const auto [entry, is_new] = tunings_.try_emplace(key);
  Tuning& tuning = entry->second;
  tuning.waiters.emplace_back(owner, std::move(then));
  if (is_new) tuning.id = job_table_.NewOwner();
  for (const Share& share : job_table_.SharesOf(owner)) job_table_.AddShare(tuning.id, share);
  if (!is_new) return false;
  tuning.measure.target = target;
  const auto on_matched = std::bind_front(&Tunings::OnMatched, this, key);
  job_table_.Await(tuning.id, {{{KeyOf("match", key), task}, on_matched, /*rank=*/tuning.id}});
  return true;
}

void Tunings::Pin(storage::PinnedBlobs& pins) const {
  for (const auto& [key, tuning] : tunings_) {
    pins.Add(tuning.payloads);
    pins.Add(protocol::Job{.task = tuning.measure}.Inputs());
  }
}

void Tunings::Abandon(JobTable::Owner owner, const Digest& tuned_key) {
  const auto entry = tunings_.find(tuned_key);
  if (entry == tunings_.end()) return;
  std::erase_if(entry->second.waiters, [&](const auto& waiter) { return waiter.first == owner; });
  if (!entry->second.waiters.empty()) return;
  job_table_.Abandon(entry->second.id);
  tunings_.erase(entry);
}

void Tunings::OnMatched(const Digest& key, const protocol::JobResult& result, bool credited) {
  Tuning& tuning = tunings_.at(key);
  if (credited) RecordJob(tuning.work, protocol::JobKind::kMatch, result);
  if (const auto* failure = std::get_if<protocol::Failure>(&result.outcome))
    return End(key, protocol::ToStatus(*failure));
  const auto& matched = std::get<protocol::Matched>(result.outcome);
  tuning.payloads = result.Outputs();
  tuning.resident = context_.blobs.FindAll(tuning.payloads);
  tuning.measure.tuning_job = matched.tuning_job;
  std::vector<std::vector<Digest>> keys;
  for (const protocol::BlobRef& payload : matched.candidates) keys.push_back({payload.digest});
  context_.store.Post([keys](storage::Store& store) { return FindFirstStored(store, keys); },
                      [this, key, id = tuning.id, matched](const auto& stored) {
                        const auto entry = tunings_.find(key);
                        if (entry == tunings_.end() || entry->second.id != id) return;
                        if (!stored.ok()) return End(key, stored.status());
                        SubmitBuilds(key, matched, *stored);
                      });
}

void Tunings::SubmitBuilds(const Digest& key, const protocol::Matched& matched,
                           const std::vector<std::optional<protocol::BlobRef>>& stored) {
  Tuning& tuning = tunings_.at(key);
  std::vector<JobTable::Submission> submissions;
  for (size_t i = 0; i < stored.size(); ++i) {
    tuning.measure.candidates.push_back({stored[i].value_or(protocol::BlobRef{})});
    if (stored[i]) continue;
    const protocol::BuildTask task = protocol::BuildTaskFor(matched.candidates, matched.requirements, i);
    const auto on_built = std::bind_front(&Tunings::OnBuilt, this, key, i, task);
    submissions.push_back({{matched.candidates[i].digest, task}, on_built, tuning.id});
  }
  tuning.unbuilt = std::ssize(submissions);
  if (submissions.empty()) return SubmitMeasure(key);
  job_table_.Await(tuning.id, std::move(submissions));
}

void Tunings::OnBuilt(const Digest& key, size_t candidate, const protocol::BuildTask& task,
                      const protocol::JobResult& result, bool credited) {
  Tuning& tuning = tunings_.at(key);
  if (credited) RecordJob(tuning.work, protocol::JobKind::kBuild, result);
  if (const auto* failure = std::get_if<protocol::Failure>(&result.outcome)) {
    const bool is_own_fault =
        failure->cause == protocol::Failure::Cause::kJob || failure->cause == protocol::Failure::Cause::kWorker;
    // The winner must not depend on whether a worker with the candidate's capabilities happened to be there.
    const bool lacks_worker =
        !task.capabilities.empty() && !context_.scheduler.HasSlotFor({.capabilities = task.capabilities});
    if (!is_own_fault || (lacks_worker && failure->cause == protocol::Failure::Cause::kWorker))
      return End(key, protocol::ToStatus(*failure));
    tuning.measure.candidates[candidate].rejection = Cat("it does not build: ", failure->message);
  } else {
    tuning.measure.candidates[candidate].built = std::get<protocol::Built>(result.outcome).built;
  }
  if (--tuning.unbuilt == 0) SubmitMeasure(key);
}

void Tunings::SubmitMeasure(const Digest& key) {
  const Tuning& tuning = tunings_.at(key);
  const auto on_measured = [this, key](const protocol::JobResult& result, bool) {
    if (const auto* failure = std::get_if<protocol::Failure>(&result.outcome))
      return End(key, protocol::ToStatus(*failure));
    Tuning& done = tunings_.at(key);
    RecordJob(done.work, protocol::JobKind::kMeasure, result);
    if (done.measure.target.is_gpu()) done.work.gpu_seconds += result.seconds;
    End(key, std::get<protocol::Measured>(result.outcome).built);
  };
  job_table_.Await(tuning.id, {{{key, tuning.measure}, on_measured, tuning.id}});
}

void Tunings::End(const Digest& key, const absl::StatusOr<protocol::BlobRef>& built) {
  auto entry = tunings_.extract(key);
  Tuning& tuning = entry.mapped();
  job_table_.Abandon(tuning.id);
  for (const auto& [owner, then] : tuning.waiters) then(built, std::exchange(tuning.work, {}));
}

}  // namespace hlofarm::coordinator
