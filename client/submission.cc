#include "client/submission.h"

#include "base/file.h"
#include "options/limits.h"

namespace hlofarm::client {
namespace {

// A submission needs one more round for each file that changes and each restart of the coordinator.
constexpr int kMaxRounds = 16;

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

absl::Status Submission::Send(protocol::Session& session) {
  absl::Status last_fault = Invalid("the models keep changing while they are uploaded");
  for (int round = 0; round < kMaxRounds; ++round) {
    HF_ASSIGN_OR_RETURN(const protocol::Reply reply, session.Call(protocol::SubmitBatch{spec_}));
    if (std::holds_alternative<protocol::Done>(reply)) return absl::OkStatus();
    const auto* missing = std::get_if<protocol::MissingChunks>(&reply);
    if (missing == nullptr) return Internal("the coordinator sent the wrong kind of answer");
    absl::Status uploaded = Upload(session, *missing);
    if (!uploaded.ok() && !absl::IsDataLoss(uploaded)) return uploaded;
    if (!uploaded.ok()) last_fault = uploaded;
  }
  return last_fault;
}

}  // namespace hlofarm::client
