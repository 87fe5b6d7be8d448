#include "coordinator/handlers/handlers.h"
#include "coordinator/store/records.h"
#include "protocol/session.h"

namespace hlofarm::coordinator {
namespace {

absl::Status Unexpected() { return absl::DataLossError("the coordinator did not expect this upload"); }

}  // namespace

void Handlers::Handle(const Call& call, const protocol::PutChunks& request) {
  const std::optional<protocol::Role> role = call.peer.identity.role;
  for (size_t i = 0; i < request.chunks.size(); ++i) {
    if (role && role != protocol::Role::kWorker && request.chunks[i].blob != call.peer.expected_model)
      return peers_.Fail(call.waiter, Unexpected());
    // A peer within this process has just computed the digest from the same memory.
    const auto added = call.peer.upload.Add(request.chunks[i], call.chunks[i], role.has_value(), context_.blobs);
    if (!added.ok()) return peers_.Fail(call.waiter, added);
  }
  peers_.Answer(call.waiter, protocol::Done{});
}

void Handlers::Handle(const Call& call, const protocol::PutModelChunks& request) {
  for (const protocol::ChunkRef& ref : request.chunks) {
    if (!call.peer.batch_models.contains(ref.blob.digest)) return peers_.Fail(call.waiter, Unexpected());
    if (ref.blob.size > context_.options.max_model_bytes) return peers_.Fail(call.waiter, Unexpected());
  }
  context_.store.Post(
      [request, chunks = call.chunks](storage::Store& store) -> absl::StatusOr<protocol::Done> {
        for (size_t i = 0; i < chunks.size(); ++i) HF_RETURN_IF_ERROR(store.Receive(request.chunks[i], chunks[i]));
        return protocol::Done{};
      },
      [this, waiter = call.waiter](const absl::StatusOr<protocol::Done>& written) {
        if (!written.ok()) context_.RecordWrite(written.status());
        peers_.AnswerWith(waiter, written);
      });
}

void Handlers::Handle(const Call& call, const protocol::GetChunks& request) {
  if (request.chunks.size() > protocol::kMaxChunksPerMessage)
    return peers_.Fail(call.waiter, Invalid("too many chunks in one request"));
  protocol::Frames chunks(request.chunks.size());
  std::vector<size_t> non_resident;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const ResidentBlob resident = context_.blobs.Find(request.chunks[i].blob.digest);
    if (resident != nullptr && request.chunks[i].index < resident->size()) {
      chunks[i] = (*resident)[request.chunks[i].index];
    } else {
      non_resident.push_back(i);
    }
  }
  if (non_resident.empty()) return peers_.Answer(call.waiter, protocol::Done{}, chunks);
  context_.store.PostRead(
      [request, non_resident, chunks](const storage::Store& store) -> absl::StatusOr<protocol::Frames> {
        protocol::Frames filled = chunks;
        int64_t bytes = 0;
        for (const size_t i : non_resident) {
          HF_ASSIGN_OR_RETURN(filled[i], store.PeekChunk(request.chunks[i].blob.digest, request.chunks[i].index));
          bytes += filled[i].size();
          if (bytes > protocol::kMaxChunkBytesPerMessage) return Invalid("too many bytes in one request");
        }
        return filled;
      },
      [this, request, non_resident, waiter = call.waiter](const absl::StatusOr<protocol::Frames>& filled) {
        if (absl::IsDataLoss(filled.status())) return DropDamaged(waiter, request, non_resident);
        if (!filled.ok()) return peers_.Fail(waiter, filled.status());
        peers_.Answer(waiter, protocol::Done{}, *filled);
      });
}

// Reads every chunk of the request again on the ordered lane, so that the store drops all the damaged blobs at once.
void Handlers::DropDamaged(const Waiter& waiter, const protocol::GetChunks& request,
                           const std::vector<size_t>& non_resident) {
  context_.metrics.lost_chunks.Add();
  context_.store.Post(
      [request, non_resident](storage::Store& store) {
        absl::Status status;
        for (const size_t i : non_resident) {
          status.Update(store.ReadChunk(request.chunks[i].blob.digest, request.chunks[i].index).status());
        }
        return status.ok() ? absl::DataLossError("a blob was missing for a moment") : status;
      },
      [this, waiter](const absl::Status& error) {
        context_.log.Warn(FromAbsl(error.message()));
        peers_.Fail(waiter, error);
      });
}

void Handlers::Handle(const Call& call, const protocol::FindBlobs& request) {
  context_.store.PostRead(
      [request](const storage::Store& store) -> absl::StatusOr<protocol::Found> {
        protocol::Found found;
        for (const protocol::BlobRef& blob : request.blobs) {
          HF_ASSIGN_OR_RETURN(const bool present, store.HasBlob(blob.digest));
          if (present) found.blobs.push_back(blob);
        }
        return found;
      },
      [this, waiter = call.waiter](const absl::StatusOr<protocol::Found>& found) {
        // The worker will leave these blobs out of its upload, so they must not be evicted.
        if (Peer* peer = peers_.Find(waiter.peer); peer != nullptr && found.ok()) peer->pinned = found->blobs;
        peers_.AnswerWith(waiter, found);
      });
}

void Handlers::Handle(const Call& call, const protocol::FindKernel& request) {
  context_.store.PostRead(
      [request](const storage::Store& store) -> absl::StatusOr<protocol::Found> {
        HF_ASSIGN_OR_RETURN(const auto kernel, FindStored<protocol::BlobRef>(store, request.key));
        return kernel ? protocol::Found{{*kernel}} : protocol::Found{};
      },
      [this, waiter = call.waiter](const absl::StatusOr<protocol::Found>& found) {
        const CoordinatorMetrics::CacheSeries& cache = context_.metrics.kernel_cache;
        (found.ok() && !found->blobs.empty() ? cache.hit : cache.miss).Add();
        peers_.AnswerWith(waiter, found);
      });
}

void Handlers::Handle(const Call& call, protocol::MaintainStore request) {
  if (request.task == protocol::MaintainStore::Task::kBackUp && !request.folder.starts_with('/')) {
    return peers_.Fail(
        call.waiter,
        Invalid("the coordinator writes the backup on its own host, so name the folder by an absolute path"));
  }
  if (!request.has_limit) request.limit_bytes = context_.options.store_limit_bytes;
  const auto maintain = [request](storage::Store& store, const storage::PinnedBlobs& pins) {
    return storage::RunMaintenance(store, request, pins);
  };
  collector_.Run(maintain, [this, waiter = call.waiter](const auto& report) { peers_.AnswerWith(waiter, report); });
}

}  // namespace hlofarm::coordinator
