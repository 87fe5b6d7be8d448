#include "client/artifact_sink.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"

namespace hlofarm::client {

namespace fs = std::filesystem;

Descriptor PartialFiles::Create(const fs::path& path) {
  const MutexLock lock(mutex_);
  paths_.insert(path);
  return Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE));
}

void PartialFiles::RemoveAll() {
  mutex_.lock();
  for (const fs::path& path : paths_) unlink(path.c_str());
}

ArtifactSink MemorySink(std::string& bytes) {
  return [&bytes](const ArtifactDownload& download) {
    bytes.clear();
    return download([&](std::string_view piece) {
      bytes += piece;
      return absl::OkStatus();
    });
  };
}

ArtifactSink FileSink(fs::path path, PartialFiles& partial_files) {
  return [path = std::move(path), &partial_files](const ArtifactDownload& download) {
    fs::path temporary;  // It stays empty for a pipe or a device, which is written directly.
    absl::Status status = ReplaceFile(path, [&](const fs::path& chosen) -> absl::Status {
      std::error_code error;
      if (!fs::is_other(chosen, error)) temporary = chosen;
      const Descriptor file =
          temporary.empty() ? Descriptor(open(chosen.c_str(), O_WRONLY | O_CLOEXEC)) : partial_files.Create(temporary);
      if (!file.valid()) return Cannot("write ", path.string());
      const absl::Status written = download([&](std::string_view piece) {
        return file.WriteAll(piece) ? absl::OkStatus() : Cannot("write ", path.string());
      });
      // Bytes that went into a pipe cannot be taken back for another try.
      return temporary.empty() && absl::IsDataLoss(written) ? Internal(written.message()) : written;
    });
    partial_files.Forget(temporary);
    return status;
  };
}

}  // namespace hlofarm::client
