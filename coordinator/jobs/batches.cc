#include "coordinator/jobs/batches.h"

#include <algorithm>

#include "coordinator/peers.h"

namespace hlofarm::coordinator {
namespace {

// A batch runs enough models at once to keep every slot busy, and few enough that they finish steadily.
constexpr int64_t kMinModelsAtOnce = 32;
constexpr int64_t kModelsPerSlot = 2;
// A compilation that finds a damaged blob makes the store drop it, so a retry rebuilds it. This bounds the retries.
constexpr int kMaxLosses = 8;
constexpr size_t kMaxErrorBytes = 8 << 10;
constexpr std::chrono::seconds kPauseAfterStoreFault{3};
constexpr std::chrono::minutes kExpiryPeriod{1};

}  // namespace

protocol::BatchStatus EmptyStatus(const protocol::BatchRecord& record) {
  const protocol::BatchSpec& spec = record.spec;
  return {spec.id, spec.name, record.owner, spec.priority, record.submitted, std::ssize(spec.targets)};
}

protocol::EntryOutcome Summarized(protocol::EntryOutcome outcome) {
  outcome.compiled.artifact.linked = {.peak_bytes = outcome.compiled.artifact.linked.peak_bytes};
  outcome.compiled.timings = {};
  return outcome;
}

absl::Status Batches::Resume() {
  HF_RETURN_IF_ERROR(storage::ForEachBatch(context_.store.store(), std::bind_front(&Batches::Add, this)));
  if (open_batches() > 0) context_.log.Info(Cat("unfinished batches to resume: ", open_batches()));
  return absl::OkStatus();
}

void Batches::Add(protocol::BatchRecord record, storage::EntryOutcomes outcomes) {
  const auto [place, is_new] = batches_.try_emplace(record.spec.id);
  if (!is_new) return;
  Batch& batch = place->second;
  batch.record = std::move(record);
  const protocol::BatchSpec& spec = batch.record.spec;
  batch.share = {spec.priority, IdOf(batch.record.owner_key, 0), next_number_++};
  context_.batch_by_flow[batch.share.flow] = spec.id;
  batch.accepted = context_.now - Instant(std::max<int64_t>(context_.date - batch.record.submitted, 0));
  batch.status = EmptyStatus(batch.record);
  batch.entries.resize(spec.entries());
  batch.status.queued = std::ssize(batch.entries);
  open_entries_ += batch.status.queued;
  for (uint32_t index = 0; index < batch.entries.size(); ++index) Set(batch, index, std::move(outcomes[index]));
}

// This is the only function that changes an entry's state, so it keeps the counts and the sets consistent.
void Batches::Set(Batch& batch, uint32_t index, protocol::EntryOutcome outcome) {
  Entry& entry = batch.entries[index];
  const int64_t open_before = batch.status.open();
  --batch.status.CountOf(entry.outcome.state);
  ++batch.status.CountOf(outcome.state);
  open_entries_ += batch.status.open() - open_before;
  batch.finished = std::max(batch.finished, outcome.finished);
  entry.outcome = Summarized(std::move(outcome));
  if (entry.writes == 0) entry.intended = entry.outcome.state;

  const std::pair place(-batch.record.spec.ModelOf(index).blob.size, index);
  batch.startable.erase(place);
  batch.running.erase(index);
  if (entry.outcome.state == protocol::EntryState::kQueued && entry.writes == 0) batch.startable.insert(place);
  if (entry.outcome.state == protocol::EntryState::kRunning) batch.running.insert(index);
  may_have_room_ = true;
  if (batch.status.open() > 0) {
    open_.insert(batch.status.id);
  } else {
    open_.erase(batch.status.id);
  }
}

void Batches::Advance() {
  if (!may_have_room_ || context_.now < paused_until_) return;
  const int64_t at_once = std::max(kMinModelsAtOnce, kModelsPerSlot * context_.scheduler.counts().slots);
  for (const std::string& id : open_) {
    Batch& batch = batches_.at(id);
    while (!batch.startable.empty() && batch.status.running < (job_table_.is_full() ? 1 : at_once)) {
      Start(batch, batch.startable.begin()->second);
    }
  }
  may_have_room_ = false;
}

void Batches::Start(Batch& batch, uint32_t index) {
  Set(batch, index, {protocol::EntryState::kRunning});
  Entry& entry = batch.entries[index];
  entry.requester = next_number_++;
  entry.started = context_.now;
  protocol::CompileRequest request = batch.record.spec.RequestOf(index);
  if (request.deadline_milliseconds > 0) {
    const Instant left = Instant(request.deadline_milliseconds) - (context_.now - batch.accepted);
    request.deadline_milliseconds = std::max<int64_t>(left.count(), 1);
  }
  // The reference to the batch stays valid, because a batch is removed only when none of its entries runs.
  compilations_.Request({entry.requester, batch.share,
                         [this, &batch, index](const protocol::Reply& reply) { OnAnswer(batch, index, reply); }},
                        request);
}

void Batches::OnAnswer(Batch& batch, uint32_t index, const protocol::Reply& reply) {
  if (std::holds_alternative<protocol::Progress>(reply)) return;
  Entry& entry = batch.entries[index];
  entry.requester = 0;
  protocol::EntryOutcome outcome{.state = protocol::EntryState::kFailed,
                                 .seconds = ToSeconds(context_.now - entry.started),
                                 .finished = context_.date};
  if (const auto* compiled = std::get_if<protocol::Compiled>(&reply)) {
    outcome.state = protocol::EntryState::kDone;
    outcome.compiled = *compiled;
  } else if (const auto* failure = std::get_if<protocol::Failure>(&reply)) {
    const bool store_failed = failure->cause == protocol::Failure::Cause::kStore;
    if (store_failed) paused_until_ = context_.now + kPauseAfterStoreFault;
    if (store_failed || (failure->cause == protocol::Failure::Cause::kLostData && ++entry.losses < kMaxLosses)) {
      return Set(batch, index, {protocol::EntryState::kQueued});
    }
    outcome.error = failure->message.substr(0, kMaxErrorBytes);
  } else {
    outcome.error = "the model was damaged in the store, and dropped; submit it again";
  }
  entry.losses = 0;
  if (outcome.state == protocol::EntryState::kFailed) {
    context_.log.Warn(
        "a model failed",
        {{"batch", batch.status.id}, {"model", batch.record.spec.ModelOf(index).path}, {"error", outcome.error}});
  }
  Journal(batch, {{index, std::move(outcome)}}, {});
}

void Batches::Journal(Batch& batch, storage::EntryOutcomes outcomes, Callback then) {
  for (const auto& [index, outcome] : outcomes) {
    Entry& entry = batch.entries[index];
    ++entry.writes;
    entry.intended = outcome.state;
    if (entry.requester != 0) compilations_.Forget(std::exchange(entry.requester, 0));
    Set(batch, index, entry.outcome);
  }
  storage::WriteBatch write;
  storage::JournalOutcomes(write, batch.status.id, outcomes);
  context_.store.Post([write = std::move(write)](storage::Store& store) { return store.Write(write); },
                      [this, id = batch.status.id, outcomes = std::move(outcomes),
                       then = std::move(then)](const absl::Status& written) {
                        if (!outcomes.empty()) context_.RecordWrite(written);
                        if (!written.ok()) paused_until_ = context_.now + kPauseAfterStoreFault;
                        Batch& changed = batches_.at(id);
                        const bool was_open = changed.status.open() > 0;
                        for (const auto& [index, outcome] : outcomes) {
                          Entry& entry = changed.entries[index];
                          --entry.writes;
                          const protocol::EntryOutcome unchanged =
                              protocol::IsFinal(entry.outcome.state) ? entry.outcome : protocol::EntryOutcome{};
                          Set(changed, index, written.ok() ? outcome : unchanged);
                        }
                        if (then) then(written);
                        if (was_open && changed.status.open() == 0) hooks_.on_finished(id);
                      });
}

void Batches::Cancel(const std::string& id, Callback then) {
  Batch& batch = batches_.at(id);
  storage::EntryOutcomes outcomes;
  for (uint32_t index = 0; index < batch.entries.size(); ++index) {
    if (!protocol::IsFinal(batch.entries[index].intended))
      outcomes[index] = {.state = protocol::EntryState::kCancelled, .finished = context_.date};
  }
  Journal(batch, std::move(outcomes), std::move(then));
}

void Batches::Retry(const std::string& id, Callback then) {
  Batch& batch = batches_.at(id);
  // A new flow restarts the time for which the batch may wait for a worker.
  batch.share.flow = next_number_++;
  context_.batch_by_flow[batch.share.flow] = id;
  storage::EntryOutcomes outcomes;
  for (uint32_t index = 0; index < batch.entries.size(); ++index) {
    const protocol::EntryState state = batch.entries[index].intended;
    if (!protocol::IsFinal(state) || state == protocol::EntryState::kDone) continue;
    if (batch.record.spec.ModelOf(index).error.empty()) outcomes[index] = {};
  }
  Journal(batch, std::move(outcomes), std::move(then));
}

void Batches::Redo(const std::string& id, uint32_t entry) {
  Batch& batch = batches_.at(id);
  if (batch.entries[entry].intended == protocol::EntryState::kDone && batch.entries[entry].writes == 0)
    Journal(batch, {{entry, {}}}, {});
}

void Batches::Remove(const std::string& id, Callback then) {
  Batch& batch = batches_.at(id);
  const auto is_open = [](const Entry& entry) { return entry.writes > 0 || !protocol::IsFinal(entry.intended); };
  if (std::ranges::any_of(batch.entries, is_open)) return then(Invalid("the batch has not finished; cancel it first"));
  batch.is_being_removed = true;
  storage::WriteBatch write;
  storage::JournalRemoval(write, batch.record.spec);
  context_.store.Post([write = std::move(write)](storage::Store& store) { return store.Write(write); },
                      [this, id, then = std::move(then)](const absl::Status& written) {
                        batches_.at(id).is_being_removed = false;
                        then(written);
                        if (!written.ok()) return;
                        batches_.erase(id);
                        absl::erase_if(context_.batch_by_flow, [&](const auto& flow) { return flow.second == id; });
                        hooks_.on_removed();
                      });
}

void Batches::Tick() {
  may_have_room_ = true;
  context_.metrics.open_batches.Set(open_batches());
  context_.metrics.open_entries.Set(open_entries_);
  if (context_.now < next_expiry_) return;
  next_expiry_ = context_.now + kExpiryPeriod;
  for (const auto& [id, batch] : batches_) {
    const bool has_expired =
        batch.status.open() == 0 && Instant(context_.date - batch.finished) > context_.options.keep_batches;
    if (has_expired && !batch.is_being_removed) Remove(id, [](const absl::Status&) {});
  }
}

std::string Batches::MissingResource(const std::string& id) const {
  const Batch& batch = batches_.at(id);
  if (batch.running.empty()) return "";
  std::set<const options::Target*> checked;
  for (const uint32_t index : batch.running) {
    const options::Target* target = &batch.record.spec.TargetOf(index).request.options.target;
    const bool is_tuning =
        compilations_.ProgressOf(batch.entries[index].requester).stage == protocol::Progress::Stage::kTuning;
    if (!is_tuning || !checked.insert(target).second) continue;
    if (std::string missing = context_.scheduler.MissingResource(batch.share, target); !missing.empty()) return missing;
  }
  return context_.scheduler.MissingResource(batch.share, /*tuning_target=*/nullptr);
}

protocol::BatchStatus Batches::Describe(const std::string& id, size_t first_entry, size_t count) const {
  const Batch& batch = batches_.at(id);
  const protocol::BatchSpec& spec = batch.record.spec;
  protocol::BatchStatus status = batch.status;
  if (const auto missing = MissingResource(id); !missing.empty()) status.waiting_for = "a worker with " + missing;
  if (status.open() > 0 && context_.scheduler.counts().slots == 0) status.waiting_for = "a worker";
  if (status.open() > 0 && context_.store_is_failing) status.waiting_for = "the store, which cannot be written";
  for (size_t index = first_entry; index < std::min(batch.entries.size(), first_entry + count); ++index) {
    const Entry& entry = batch.entries[index];
    status.entries.push_back({spec.ModelOf(index).path, spec.ModelOf(index).stem, spec.TargetOf(index).name,
                              entry.outcome, compilations_.ProgressOf(entry.requester)});
  }
  return status;
}

protocol::BatchList Batches::List() const {
  protocol::BatchList list;
  for (const auto& [id, batch] : batches_) list.batches.push_back(Describe(id));
  std::ranges::sort(list.batches, std::greater(),
                    [](const protocol::BatchStatus& batch) { return std::tie(batch.submitted, batch.id); });
  return list;
}

}  // namespace hlofarm::coordinator
