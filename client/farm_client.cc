#include "client/farm_client.h"

namespace hlofarm {
namespace {

// A download that meets a damaged blob makes the store drop it, so the next try rebuilds that blob.
constexpr int kMaxDownloadTries = 8;

// Downloads the skeleton and the large constants, and splices them together as they arrive.
absl::Status StreamArtifact(Session& session, const Linked& linked, const ByteSink& write) {
  const auto stream = [&](const BlobRef& blob, const ByteSink& sink) {
    return session.Stream({blob}, [&](size_t, const Bytes& chunk) { return sink(chunk.view()); });
  };
  std::vector<int64_t> offsets;
  for (const Insertion& insertion : linked.insertions) offsets.push_back(insertion.offset);
  return SpliceConstants(
      offsets, [&](const ByteSink& sink) { return stream(linked.skeleton, sink); },
      [&](size_t i, const ByteSink& sink) { return stream(linked.insertions[i].blob, sink); }, write);
}

}  // namespace

bool IsFarmFault(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsPermissionDenied(error) || absl::IsResourceExhausted(error) ||
         absl::IsFailedPrecondition(error);
}

absl::StatusOr<std::unique_ptr<FarmClient>> FarmClient::Open(FarmConnection& farm, const Alarm& cancel) {
  HF_ASSIGN_OR_RETURN(FarmAccess access, farm.Access());
  HF_ASSIGN_OR_RETURN(Session session, Session::Open(std::move(access), cancel));
  return std::make_unique<FarmClient>(std::move(session));
}

absl::StatusOr<Compiled> FarmClient::Compile(CompileRequest request, const Bytes& model, const ArtifactSink& sink,
                                             const ProgressHandler& on_progress) {
  request.model = BlobRef::Of(model.view());
  const auto compile = [&]() -> absl::StatusOr<Compiled> {
    while (true) {
      HF_ASSIGN_OR_RETURN(Reply reply, session_.Call(request, on_progress));
      if (auto* compiled = std::get_if<Compiled>(&reply)) return std::move(*compiled);
      if (!std::holds_alternative<SendModel>(reply)) return Internal("the coordinator sent the wrong kind of answer");
      HF_RETURN_IF_ERROR(session_.Upload({{request.model, model}}));
    }
  };
  return Download(compile, sink);
}

absl::StatusOr<BatchStatus> FarmClient::GetStatus(const std::string& batch_id) {
  HF_ASSIGN_OR_RETURN(BatchStatus status, Call<BatchStatus>(GetBatch{batch_id}));
  while (std::ssize(status.entries) < status.total()) {
    const auto first_entry = static_cast<uint32_t>(status.entries.size());
    HF_ASSIGN_OR_RETURN(BatchStatus page, Call<BatchStatus>(GetBatch{batch_id, first_entry}));
    if (page.entries.empty()) return Internal("the coordinator sent a malformed status");
    std::ranges::move(page.entries, std::back_inserter(status.entries));
  }
  // Entries may change state between pages, so they are counted again.
  status.queued = status.running = status.done = status.failed = status.cancelled = 0;
  for (const EntryStatus& entry : status.entries) ++status.CountOf(entry.outcome.state);
  return status;
}

absl::StatusOr<BatchStatus> FarmClient::Wait(const std::string& batch_id, const ProgressHandler& on_progress) {
  // The loop repeats if someone retries the batch just as it finishes.
  while (true) {
    HF_RETURN_IF_ERROR(session_.CallFor<Done>(AwaitBatch{batch_id}, on_progress).status());
    HF_ASSIGN_OR_RETURN(BatchStatus status, GetStatus(batch_id));
    if (status.open() == 0) return status;
  }
}

absl::StatusOr<Compiled> FarmClient::Fetch(const std::string& batch_id, uint32_t entry, const ArtifactSink& sink,
                                           const ProgressHandler& on_progress) {
  return Download([&] { return session_.CallFor<Compiled>(GetArtifact{batch_id, entry}, on_progress); }, sink);
}

absl::StatusOr<Compiled> FarmClient::Download(const std::function<absl::StatusOr<Compiled>()>& request,
                                              const ArtifactSink& sink) {
  for (int tries = 1;; ++tries) {
    absl::StatusOr<Compiled> compiled = request();
    const auto download = [&](const ByteSink& write) {
      return StreamArtifact(session_, compiled->artifact.linked, write);
    };
    absl::Status status = compiled.ok() ? sink(download) : compiled.status();
    if (status.ok()) return compiled;
    if (!absl::IsDataLoss(status) || tries == kMaxDownloadTries) return status;
  }
}

}  // namespace hlofarm
