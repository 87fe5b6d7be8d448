#include "client/farm_client.h"

#include <fcntl.h>

#include "base/file.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

// A try that meets a damaged blob has the store drop it, so that the next makes it anew.
constexpr int kMaxTries = 8;

absl::StatusOr<Compiled> AwaitCompiled(Session& session, const CompileRequest& request, const Bytes& model,
                                       const Session::ProgressHandler& on_progress) {
  while (true) {
    HF_ASSIGN_OR_RETURN(Reply reply, session.Call(request, on_progress));
    if (auto* compiled = std::get_if<Compiled>(&reply)) return std::move(*compiled);
    if (!std::holds_alternative<SendModel>(reply)) return Internal("the coordinator sent an answer of the wrong kind");
    HF_RETURN_IF_ERROR(session.Upload({{request.model, model}}));
  }
}

// Puts the constants back into the skeleton as both stream in.
absl::Status StreamArtifact(Session& session, const Linked& linked,
                            const std::function<absl::Status(std::string_view)>& write) {
  auto next = linked.insertions.begin();
  int64_t position = 0;
  HF_RETURN_IF_ERROR(session.Stream({linked.skeleton}, [&](size_t, const Bytes& chunk) -> absl::Status {
    std::string_view rest = chunk.view();
    const int64_t end = position + chunk.size();
    for (; next != linked.insertions.end() && position <= next->offset && next->offset <= end; ++next) {
      HF_RETURN_IF_ERROR(write(rest.substr(0, next->offset - position)));
      rest.remove_prefix(next->offset - std::exchange(position, next->offset));
      HF_RETURN_IF_ERROR(session.Stream({next->blob}, [&](size_t, const Bytes& part) { return write(part.view()); }));
    }
    position = end;
    return write(rest);
  }));
  return next == linked.insertions.end() ? absl::OkStatus() : Internal("the farm sent a malformed artifact");
}

absl::Status SaveArtifact(Session& session, const Linked& linked, const fs::path& path, PartialFiles& partial_files) {
  fs::path temporary;
  absl::Status status = ReplaceFile(path, [&](const fs::path& chosen) -> absl::Status {
    std::error_code error;
    if (!fs::is_other(chosen, error)) temporary = chosen;
    const Descriptor file =
        temporary.empty() ? Descriptor(open(chosen.c_str(), O_WRONLY | O_CLOEXEC)) : partial_files.Create(temporary);
    if (!file.valid()) return Cannot("write ", path.string());
    const absl::Status streamed = StreamArtifact(session, linked, [&](std::string_view bytes) {
      return file.WriteAll(bytes) ? absl::OkStatus() : Cannot("write ", path.string());
    });
    // What went into a pipe cannot be taken back for another try.
    return temporary.empty() && absl::IsDataLoss(streamed) ? Internal(streamed.message()) : streamed;
  });
  partial_files.Forget(temporary);
  return status;
}

}  // namespace

Descriptor PartialFiles::Create(const fs::path& path) {
  const std::lock_guard lock(mutex_);
  paths_.insert(path);
  return Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
}

void PartialFiles::Forget(const fs::path& path) {
  const std::lock_guard lock(mutex_);
  paths_.erase(path);
}

void PartialFiles::RemoveAll() {
  mutex_.lock();
  for (const fs::path& path : paths_) unlink(path.c_str());
}

absl::StatusOr<Compiled> FetchArtifact(Session& session, const std::function<absl::StatusOr<Compiled>()>& ask,
                                       const fs::path& artifact, PartialFiles& partial_files) {
  for (int tries = 1;; ++tries) {
    absl::StatusOr<Compiled> compiled = ask();
    absl::Status status =
        compiled.ok() ? SaveArtifact(session, compiled->product.artifact, artifact, partial_files) : compiled.status();
    if (status.ok()) return compiled;
    if (!absl::IsDataLoss(status) || tries == kMaxTries) return status;
  }
}

absl::StatusOr<Compiled> CompileOnFarm(Session& session, CompileRequest request, const Bytes& model,
                                       const fs::path& artifact, PartialFiles& partial_files,
                                       const Session::ProgressHandler& on_progress) {
  request.model = BlobRef::Of(model.view());
  const auto ask = [&] { return AwaitCompiled(session, request, model, on_progress); };
  return FetchArtifact(session, ask, artifact, partial_files);
}

}  // namespace hlofarm
