#include "coordinator/handlers/handlers.h"
#include "coordinator/store/records.h"

namespace hlofarm::coordinator {
namespace {

using PlatformsByTarget = std::map<options::Target, std::vector<std::string>>;

absl::Status NoSuchBatch() { return Invalid("the farm has no such batch; `hlofarm list` shows those that it keeps"); }

// Returns the status that the batch would start with, in which the entries that are stored count as done.
absl::StatusOr<protocol::BatchStatus> DryRun(const storage::Store& store, const protocol::BatchRecord& record,
                                             std::string_view compiler, const PlatformsByTarget& platforms) {
  const protocol::BatchSpec& spec = record.spec;
  protocol::BatchStatus status = EmptyStatus(record);
  status.id.clear();
  storage::EntryOutcomes outcomes = storage::InitialOutcomes(record);
  for (uint32_t entry = 0; entry < spec.entries(); ++entry) {
    protocol::EntryOutcome& outcome = outcomes[entry];
    const protocol::CompileRequest request = spec.RequestOf(entry);
    const Digest key = ArtifactKey(compiler, request, platforms.at(request.options.target));
    HF_ASSIGN_OR_RETURN(const auto artifact, FindStored<protocol::StoredArtifact>(store, key));
    if (artifact && outcome.error.empty())
      outcome = {.state = protocol::EntryState::kDone, .compiled = {*artifact, artifact->distinct}};
    ++status.CountOf(outcome.state);
    status.entries.push_back(
        {spec.ModelOf(entry).path, spec.ModelOf(entry).stem, spec.TargetOf(entry).name, Summarized(outcome)});
  }
  return status;
}

// Writes the batch to the journal, unless the store lacks a model.
absl::StatusOr<protocol::MissingChunks> Accept(storage::Store& store, const protocol::BatchRecord& record) {
  HF_RETURN_IF_ERROR(store.PrepareToWrite());
  protocol::MissingChunks missing;
  absl::flat_hash_set<Digest> seen;
  for (const protocol::BatchModel& model : record.spec.models) {
    if (!model.error.empty() || !seen.insert(model.blob.digest).second) continue;
    HF_ASSIGN_OR_RETURN(const bool present, store.HasBlob(model.blob.digest));
    if (!present) missing.chunks.push_back({model.blob, store.NextChunk(model.blob)});
  }
  if (!missing.chunks.empty()) return missing;
  storage::WriteBatch write;
  storage::JournalBatch(write, record);
  storage::JournalOutcomes(write, record.spec.id, storage::InitialOutcomes(record));
  HF_RETURN_IF_ERROR(store.Write(write));
  return missing;
}

// Returns nothing if the store has lost any part of the artifact.
absl::StatusOr<std::optional<protocol::Compiled>> FindArtifact(const storage::Store& store,
                                                               const protocol::GetArtifact& request) {
  const auto outcome = storage::FindOutcome(store, request.id, request.entry);
  if (!outcome.ok() && !absl::IsDataLoss(outcome.status())) return outcome.status();
  if (!outcome.ok() || !*outcome) return std::nullopt;
  HF_ASSIGN_OR_RETURN(const bool is_complete, HasBlobs(store, protocol::BlobsOf((*outcome)->compiled.artifact)));
  return is_complete ? std::optional((*outcome)->compiled) : std::nullopt;
}

}  // namespace

absl::Status Handlers::CheckRoom(const protocol::BatchSpec& spec) const {
  const CoordinatorOptions& options = context_.options;
  absl::flat_hash_set<Digest> seen;
  int64_t bytes = 0;
  for (const protocol::BatchModel& model : spec.models) {
    if (model.blob.size > options.max_model_bytes) {
      return Invalid(model.path, " is larger than the limit of ", options.max_model_bytes, " bytes");
    }
    if (seen.insert(model.blob.digest).second) bytes += model.blob.size;
  }
  if (bytes > options.store_limit_bytes) {
    return Invalid("the models have ", bytes, " bytes, and the farm's --store-limit is ", options.store_limit_bytes);
  }
  const int64_t batches = batches_.open_batches() + batches_being_written_;
  const int64_t entries = batches_.open_entries() + entries_being_written_;
  const bool has_room = entries == 0 || (batches < options.max_open_batches &&
                                         entries + static_cast<int64_t>(spec.entries()) <= options.max_open_entries);
  if (has_room && !collector_.is_full()) return absl::OkStatus();
  context_.metrics.batches_rejected.Add();
  return absl::ResourceExhaustedError(
      has_room ? "the farm's batches fill its store; retry later, or free space with `hlofarm remove BATCH_ID`"
               : Cat("the farm is full, with ", entries, " models to do in ", batches, " batches; retry later"));
}

void Handlers::Handle(const Call& call, const protocol::SubmitBatch& request) {
  if (const auto valid = protocol::CheckBatch(request.spec); !valid.ok()) return peers_.Fail(call.waiter, valid);
  const protocol::Identity& identity = call.peer.identity;
  const auto record =
      std::make_shared<const protocol::BatchRecord>(request.spec, identity.key, identity.name, context_.date);
  if (request.dry_run) {
    PlatformsByTarget platforms;
    for (const auto& [name, wanted] : request.spec.targets)
      platforms[wanted.options.target] = context_.PlatformsFor(wanted.options.target);
    return context_.store.PostRead(
        [record, platforms, compiler = context_.options.compiler](const storage::Store& store) {
          return DryRun(store, *record, compiler, platforms);
        },
        [this, waiter = call.waiter](auto status) { peers_.AnswerWith(waiter, std::move(status)); });
  }
  if (const protocol::BatchRecord* known = batches_.Find(request.spec.id)) {
    if (known->owner_key != identity.key || known->spec != request.spec)
      return peers_.Fail(call.waiter, Invalid("another batch has this id"));
    return peers_.Answer(call.waiter, protocol::Done{});
  }
  if (const absl::Status room = CheckRoom(request.spec); !room.ok()) return peers_.Fail(call.waiter, room);
  call.peer.batch_models.clear();
  for (const protocol::BatchModel& model : request.spec.models) call.peer.batch_models.insert(model.blob.digest);
  const auto entries = static_cast<int64_t>(request.spec.entries());
  ++batches_being_written_;
  entries_being_written_ += entries;
  context_.store.Post(
      [record](storage::Store& store) { return Accept(store, *record); },
      [this, record, entries, waiter = call.waiter](const absl::StatusOr<protocol::MissingChunks>& missing) {
        --batches_being_written_;
        entries_being_written_ -= entries;
        if (!missing.ok()) context_.RecordWrite(missing.status());
        if (!missing.ok() || !missing->chunks.empty()) return peers_.AnswerWith(waiter, missing);
        context_.RecordWrite(absl::OkStatus());
        context_.log.Info(Cat("accepted batch ", record->spec.id, " of ", record->owner), {{"batch", record->spec.id}});
        batches_.Add(*record, storage::InitialOutcomes(*record));
        peers_.Answer(waiter, protocol::Done{});
      });
}

void Handlers::Handle(const Call& call, const protocol::GetBatch& request) {
  if (batches_.Find(request.id) == nullptr) return peers_.Fail(call.waiter, NoSuchBatch());
  peers_.Answer(call.waiter, batches_.Describe(request.id, request.first_entry, protocol::kEntriesPerPage));
}

void Handlers::Handle(const Call& call, const protocol::AwaitBatch& request) {
  if (batches_.Find(request.id) == nullptr) return peers_.Fail(call.waiter, NoSuchBatch());
  const protocol::BatchStatus status = batches_.Describe(request.id);
  awaiting_[call.waiter.peer] = {request.id, call.waiter};
  const protocol::Progress progress{.stage = protocol::Progress::Stage::kBuilding,
                                    .built = status.total() - status.open(),
                                    .distinct = status.total(),
                                    .waiting_for = batches_.MissingResource(request.id)};
  peers_.Answer(call.waiter, status.open() == 0 ? protocol::Reply(protocol::Done{}) : progress);
}

void Handlers::OnBatchFinished(const std::string& id) {
  const protocol::BatchStatus status = batches_.Describe(id);
  context_.log.Info(Cat("finished batch ", id, ": ", status.done, " done, ", status.failed, " failed, ",
                        status.cancelled, " cancelled"),
                    {{"batch", id}});
  collector_.OnUnpinned();
  for (const auto& [peer, awaited] : awaiting_) {
    if (awaited.first == id) peers_.Answer(awaited.second, protocol::Done{});
  }
}

void Handlers::Handle(const Call& call, const protocol::ChangeBatch& request) {
  const protocol::BatchRecord* record = batches_.Find(request.id);
  if (record == nullptr) return peers_.Fail(call.waiter, NoSuchBatch());
  if (call.peer.identity.role == protocol::Role::kClient && call.peer.identity.key != record->owner_key) {
    context_.metrics.refused_messages.Add();
    return peers_.Fail(call.waiter, absl::PermissionDeniedError(Cat("the batch belongs to the key '", record->owner,
                                                                    "'; only that key or an admin's can change it")));
  }
  const auto then = [this, id = request.id, waiter = call.waiter](const absl::Status& changed) {
    peers_.Answer(waiter, changed.ok() ? protocol::Reply(batches_.Describe(id)) : protocol::ToFailure(changed));
  };
  switch (request.change) {
    case protocol::ChangeBatch::Change::kCancel: batches_.Cancel(request.id, then); break;
    case protocol::ChangeBatch::Change::kRetry: batches_.Retry(request.id, then); break;
    case protocol::ChangeBatch::Change::kRemove: batches_.Remove(request.id, then); break;
  }
}

void Handlers::Handle(const Call& call, const protocol::GetArtifact& request) {
  const protocol::BatchRecord* record = batches_.Find(request.id);
  if (record == nullptr) return peers_.Fail(call.waiter, NoSuchBatch());
  if (request.entry >= record->spec.entries())
    return peers_.Fail(call.waiter, Invalid("the batch has no entry ", request.entry));
  const protocol::EntryOutcome& outcome = batches_.OutcomeOf(request.id, request.entry);
  if (outcome.state == protocol::EntryState::kFailed) return peers_.Fail(call.waiter, Invalid(outcome.error));
  if (outcome.state == protocol::EntryState::kCancelled) return peers_.Fail(call.waiter, Invalid("it was cancelled"));
  if (outcome.state != protocol::EntryState::kDone) return peers_.Answer(call.waiter, protocol::Progress{});
  context_.store.PostRead(
      [request](const storage::Store& store) { return FindArtifact(store, request); },
      [this, request, waiter = call.waiter](const absl::StatusOr<std::optional<protocol::Compiled>>& found) {
        if (!found.ok()) return peers_.Fail(waiter, found.status());
        if (!*found && batches_.Find(request.id) != nullptr) batches_.Redo(request.id, request.entry);
        peers_.Answer(waiter, *found ? protocol::Reply(**found) : protocol::Progress{});
      });
}

void Handlers::Handle(const Call& call, const protocol::ListBatches&) { peers_.Answer(call.waiter, batches_.List()); }

}  // namespace hlofarm::coordinator
