#include "coordinator/jobs/tunings.h"

#include "coordinator/store/records.h"
#include "options/hardware.h"

namespace hlofarm {

Digest TunedKey(const BlobRef& payload, Effort effort) { return KeyOf("tuned", payload.digest, effort); }

namespace {

void Note(Compiled& work, JobKind kind, const JobResult& result) {
  Credit(work, kind, result);
  if (result.seconds > 0) work.timeline.push_back(SpanOf(kind, result));
}

}  // namespace

bool Tunings::Await(JobBoard::Owner owner, const MatchTask& task, const std::string& target, Then then) {
  const Digest key = TunedKey(task.payload, task.effort);
  const auto [entry, is_new] = tunings_.try_emplace(key);
  Tuning& tuning = entry->second;
  tuning.waiters.emplace_back(owner, std::move(then));
  if (is_new) tuning.id = board_.NewOwner();
  for (const Share& share : board_.SharesOf(owner)) board_.AddShare(tuning.id, share);
  if (!is_new) return false;
  tuning.measure.target = target;
  const auto on_matched = [this, key](const JobResult& result, bool credited) {
    if (credited) Note(tunings_.at(key).work, JobKind::kMatch, result);
    OnMatched(key, result);
  };
  board_.Await(tuning.id, {{{KeyOf("match", key), task}, on_matched, /*rank=*/tuning.id}});
  return true;
}

void Tunings::AddShare(const Digest& tuned_key, const Share& share) {
  if (const auto entry = tunings_.find(tuned_key); entry != tunings_.end()) board_.AddShare(entry->second.id, share);
}

void Tunings::Pin(Pins& pins) const {
  for (const auto& [key, tuning] : tunings_) {
    pins.Add(tuning.payloads);
    pins.Add(Job{.task = tuning.measure}.Inputs());
  }
}

void Tunings::Abandon(JobBoard::Owner owner, const Digest& tuned_key) {
  const auto entry = tunings_.find(tuned_key);
  if (entry == tunings_.end()) return;
  std::erase_if(entry->second.waiters, [&](const auto& waiter) { return waiter.first == owner; });
  if (!entry->second.waiters.empty()) return;
  board_.Abandon(entry->second.id);
  tunings_.erase(entry);
}

void Tunings::OnMatched(const Digest& key, const JobResult& result) {
  if (const auto* failure = std::get_if<Failure>(&result.outcome)) return End(key, ToStatus(*failure));
  Tuning& tuning = tunings_.at(key);
  const auto& matched = std::get<Matched>(result.outcome);
  tuning.payloads = result.Outputs();
  tuning.held = blobs_.FindAll(tuning.payloads);
  tuning.measure.contest = matched.contest;
  std::vector<std::vector<Digest>> keys;
  for (const BlobRef& payload : matched.candidates) keys.push_back({payload.digest});
  store_.Post([keys](Store& store) { return FindFirstStored(store, keys); },
              [this, key, id = tuning.id, matched](const auto& stored) {
                const auto entry = tunings_.find(key);
                if (entry == tunings_.end() || entry->second.id != id) return;
                stored.ok() ? SubmitBuilds(key, matched, *stored) : End(key, stored.status());
              });
}

void Tunings::SubmitBuilds(const Digest& key, const Matched& matched,
                           const std::vector<std::optional<BlobRef>>& stored) {
  Tuning& tuning = tunings_.at(key);
  std::vector<JobBoard::Order> orders;
  for (size_t i = 0; i < stored.size(); ++i) {
    tuning.measure.candidates.push_back({stored[i].value_or(BlobRef{})});
    if (stored[i]) continue;
    const BuildTask task = BuildTaskFor(matched.candidates, matched.need_triton, i);
    const auto on_built = [this, key, i, task](const JobResult& result, bool credited) {
      if (credited) Note(tunings_.at(key).work, JobKind::kBuild, result);
      OnBuilt(key, i, task.needs_triton, result);
    };
    orders.push_back({{matched.candidates[i].digest, task}, on_built, tuning.id});
  }
  tuning.unbuilt = std::ssize(orders);
  if (orders.empty()) return SubmitMeasure(key);
  board_.Await(tuning.id, std::move(orders));
}

void Tunings::OnBuilt(const Digest& key, size_t candidate, bool needs_triton, const JobResult& result) {
  Tuning& tuning = tunings_.at(key);
  if (const auto* failure = std::get_if<Failure>(&result.outcome)) {
    const bool is_own_fault = failure->cause == Failure::Cause::kJob || failure->cause == Failure::Cause::kWorker;
    // The winner must not depend on whether a worker with Triton happened to be there.
    const bool lacks_worker = needs_triton && !scheduler_.HasHardwareFor(kNeedsTriton);
    if (!is_own_fault || (lacks_worker && failure->cause == Failure::Cause::kWorker))
      return End(key, ToStatus(*failure));
    tuning.measure.candidates[candidate].rejection = Cat("it does not build: ", failure->message);
  } else {
    tuning.measure.candidates[candidate].built = std::get<Built>(result.outcome).built;
  }
  if (--tuning.unbuilt == 0) SubmitMeasure(key);
}

void Tunings::SubmitMeasure(const Digest& key) {
  const Tuning& tuning = tunings_.at(key);
  const auto on_measured = [this, key](const JobResult& result, bool) {
    if (const auto* failure = std::get_if<Failure>(&result.outcome)) return End(key, ToStatus(*failure));
    Tuning& done = tunings_.at(key);
    Note(done.work, JobKind::kMeasure, result);
    if (IsGpu(done.measure.target)) done.work.gpu_seconds += result.seconds;
    End(key, std::get<Measured>(result.outcome).built);
  };
  board_.Await(tuning.id, {{{key, tuning.measure}, on_measured, tuning.id}});
}

void Tunings::End(const Digest& key, const absl::StatusOr<BlobRef>& built) {
  auto entry = tunings_.extract(key);
  Tuning& tuning = entry.mapped();
  board_.Abandon(tuning.id);
  for (const auto& [owner, then] : tuning.waiters) then(built, std::exchange(tuning.work, {}));
}

}  // namespace hlofarm
