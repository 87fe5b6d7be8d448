#include "client/farm_client.h"

#include "base/file.h"
#include "options/compile_options.h"

namespace hlofarm::client {
namespace {

// A submission needs one more round for each file that changes and each restart of the coordinator.
constexpr int kMaxRounds = 16;
// A download that meets a damaged blob makes the store drop it, so the next try rebuilds that blob.
constexpr int kMaxDownloadTries = 8;

// Downloads the skeleton and the large constants, and splices them together as they arrive.
absl::Status StreamArtifact(protocol::Session& session, const protocol::Linked& linked,
                            const artifact::ByteSink& write) {
  const auto stream = [&](const protocol::BlobRef& blob, const artifact::ByteSink& sink) {
    return session.Stream({blob}, [&](size_t, const protocol::Bytes& chunk) { return sink(chunk.view()); });
  };
  std::vector<int64_t> offsets;
  for (const protocol::Insertion& insertion : linked.insertions) offsets.push_back(insertion.offset);
  return artifact::SpliceConstants(
      offsets, [&](const artifact::ByteSink& sink) { return stream(linked.skeleton, sink); },
      [&](size_t i, const artifact::ByteSink& sink) { return stream(linked.insertions[i].blob, sink); }, write);
}

}  // namespace

Submission::Submission(protocol::BatchSpec spec, std::map<size_t, protocol::Bytes> texts)
    : spec_(std::move(spec)), texts_(std::move(texts)) {
  for (const auto& [model, text] : texts_) spec_.models.at(model).blob = protocol::BlobRef::Of(text.view());
  for (size_t model = 0; model < spec_.models.size(); ++model) Read(model);
}

protocol::Bytes Submission::Read(size_t model) {
  if (const auto kept = texts_.find(model); kept != texts_.end()) return kept->second;
  protocol::BatchModel& entry = spec_.models[model];
  absl::StatusOr<std::string> text = ReadFile(entry.path, options::kMaxModelBytes);
  entry.error = std::string(text.status().message());
  entry.blob = text.ok() ? protocol::BlobRef::Of(*text) : protocol::BlobRef{};
  protocol::Bytes bytes(std::move(text).value_or(""));
  std::error_code error;
  if (entry.path == "-" || !std::filesystem::is_regular_file(entry.path, error)) texts_[model] = bytes;
  return bytes;
}

absl::Status Submission::Upload(protocol::Session& session, const protocol::MissingChunks& missing) {
  std::map<Digest, uint32_t> first_chunks;
  for (const protocol::ChunkRef& ref : missing.chunks) first_chunks[ref.blob.digest] = ref.index;
  for (size_t model = 0; model < spec_.models.size(); ++model) {
    const protocol::BlobRef wanted = spec_.models[model].blob;
    if (!first_chunks.contains(wanted.digest)) continue;
    const protocol::Bytes bytes = Read(model);
    if (spec_.models[model].blob != wanted) continue;
    HF_RETURN_IF_ERROR(session.UploadModel({wanted, bytes}, first_chunks.extract(wanted.digest).mapped()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<FarmClient>> FarmClient::Open(FarmConnection& farm, const Alarm& cancel) {
  HF_ASSIGN_OR_RETURN(protocol::FarmAccess access, farm.Access());
  HF_ASSIGN_OR_RETURN(protocol::Session session, protocol::Session::Open(std::move(access), cancel));
  return std::make_unique<FarmClient>(std::move(session));
}

absl::StatusOr<protocol::Compiled> FarmClient::Compile(protocol::CompileRequest request, const protocol::Bytes& model,
                                                       const ArtifactSink& sink, const ProgressHandler& on_progress) {
  request.model = protocol::BlobRef::Of(model.view());
  const auto compile = [&]() -> absl::StatusOr<protocol::Compiled> {
    while (true) {
      HF_ASSIGN_OR_RETURN(protocol::Reply reply, session_.Call(request, on_progress));
      if (auto* compiled = std::get_if<protocol::Compiled>(&reply)) return std::move(*compiled);
      if (!std::holds_alternative<protocol::SendModel>(reply))
        return Internal("the coordinator sent the wrong kind of answer");
      HF_RETURN_IF_ERROR(session_.Upload({{request.model, model}}));
    }
  };
  return Download(compile, sink);
}

absl::Status FarmClient::Submit(Submission& submission) {
  absl::Status last_fault = Invalid("the models keep changing while they are uploaded");
  for (int round = 0; round < kMaxRounds; ++round) {
    HF_ASSIGN_OR_RETURN(const protocol::Reply reply, session_.Call(protocol::SubmitBatch{submission.spec()}));
    if (std::holds_alternative<protocol::Done>(reply)) return absl::OkStatus();
    const auto* missing = std::get_if<protocol::MissingChunks>(&reply);
    if (missing == nullptr) return Internal("the coordinator sent the wrong kind of answer");
    absl::Status uploaded = submission.Upload(session_, *missing);
    if (!uploaded.ok() && !absl::IsDataLoss(uploaded)) return uploaded;
    if (!uploaded.ok()) last_fault = uploaded;
  }
  return last_fault;
}

absl::StatusOr<protocol::BatchStatus> FarmClient::GetStatus(const std::string& batch_id) {
  HF_ASSIGN_OR_RETURN(protocol::BatchStatus status, Call<protocol::BatchStatus>(protocol::GetBatch{batch_id}));
  while (std::ssize(status.entries) < status.total()) {
    const auto first_entry = static_cast<uint32_t>(status.entries.size());
    HF_ASSIGN_OR_RETURN(auto page, Call<protocol::BatchStatus>(protocol::GetBatch{batch_id, first_entry}));
    if (page.entries.empty()) return Internal("the coordinator sent a malformed status");
    std::ranges::move(page.entries, std::back_inserter(status.entries));
  }
  // Entries may change state between pages, so they are counted again.
  status.queued = status.running = status.done = status.failed = status.cancelled = 0;
  for (const protocol::EntryStatus& entry : status.entries) ++status.CountOf(entry.outcome.state);
  return status;
}

absl::StatusOr<protocol::BatchStatus> FarmClient::Wait(const std::string& batch_id,
                                                       const ProgressHandler& on_progress) {
  // The loop repeats if someone retries the batch just as it finishes.
  while (true) {
    HF_RETURN_IF_ERROR(session_.CallFor<protocol::Done>(protocol::AwaitBatch{batch_id}, on_progress).status());
    HF_ASSIGN_OR_RETURN(protocol::BatchStatus status, GetStatus(batch_id));
    if (status.open() == 0) return status;
  }
}

absl::StatusOr<protocol::Compiled> FarmClient::Fetch(const std::string& batch_id, uint32_t entry,
                                                     const ArtifactSink& sink, const ProgressHandler& on_progress) {
  const protocol::GetArtifact request{batch_id, entry};
  return Download([&] { return session_.CallFor<protocol::Compiled>(request, on_progress); }, sink);
}

absl::StatusOr<protocol::Compiled> FarmClient::Download(
    const std::function<absl::StatusOr<protocol::Compiled>()>& request, const ArtifactSink& sink) {
  for (int tries = 1;; ++tries) {
    absl::StatusOr<protocol::Compiled> compiled = request();
    const auto download = [&](const artifact::ByteSink& write) {
      return StreamArtifact(session_, compiled->artifact.linked, write);
    };
    absl::Status status = compiled.ok() ? sink(download) : compiled.status();
    if (status.ok()) return compiled;
    if (!absl::IsDataLoss(status) || tries == kMaxDownloadTries) return status;
  }
}

}  // namespace hlofarm::client
