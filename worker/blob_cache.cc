#include "worker/blob_cache.h"

#include <fcntl.h>

#include <algorithm>

#include "base/descriptor.h"
#include "base/file.h"

namespace hlofarm::worker {
namespace {

namespace fs = std::filesystem;

// The folder may hold other files too, which must not be removed.
bool IsCacheFile(const std::string& name) {
  return name.starts_with(".hlofarm-") ||
         (name.size() == 2 * sizeof(Digest) && name.find_first_not_of("0123456789abcdef") == std::string::npos);
}

}  // namespace

BlobCache::BlobCache(fs::path folder, int64_t limit_bytes, monitoring::Metrics& metrics)
    : folder_(std::move(folder)), limit_bytes_(limit_bytes) {
  const auto events = [&](const char* event) {
    return metrics.AddCounter("worker_cache_total", "Large blobs asked of the cache, or offered to it.",
                              {{"event", event}});
  };
  hits_ = events("hit");
  misses_ = events("miss");
  damaged_ = events("damaged");
  unwritten_ = events("unwritten");
}

absl::Status BlobCache::Prepare(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return Invalid("cannot make the cache's folder: ", error.message());
  return access(folder.c_str(), W_OK) == 0 ? absl::OkStatus() : Cannot("write to the cache's folder");
}

std::optional<protocol::Bytes> BlobCache::Find(const protocol::BlobRef& blob) {
  if (!IsCacheable(blob)) return std::nullopt;
  const fs::path path = folder_ / blob.digest.Hex();
  absl::StatusOr<std::string> contents = ReadFile(path, blob.size);
  std::error_code error;
  if (contents.ok() && protocol::BlobRef::Of(*contents) == blob) {
    hits_.Add();
    fs::last_write_time(path, fs::file_time_type::clock::now(), error);
    return protocol::Bytes(*std::move(contents));
  }
  (contents.ok() ? damaged_ : misses_).Add();
  if (contents.ok()) fs::remove(path, error);
  return std::nullopt;
}

void BlobCache::Insert(const protocol::BlobRef& blob, const protocol::Chunks& chunks) {
  if (!IsCacheable(blob)) return;
  const absl::Status written = ReplaceFile(folder_ / blob.digest.Hex(), [&](const fs::path& temporary) {
    const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
    const auto write = [&](const protocol::Bytes& chunk) { return file.WriteAll(chunk.view()); };
    return file.valid() && std::ranges::all_of(chunks, write) ? absl::OkStatus() : Cannot("write to the cache");
  });
  if (!written.ok()) return unwritten_.Add();
  const MutexLock lock(mutex_);
  bytes_until_scan_ -= blob.size;
  if (bytes_until_scan_ < 0) Evict();
}

// Removes the least recently used files. Other workers may write here too, so the next scan comes long before this
// worker's own writes could fill the folder.
void BlobCache::Evict() {
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> files;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; !error && file != end; file.increment(error)) {
    std::error_code gone;
    const auto size = static_cast<int64_t>(file->file_size(gone));
    if (!gone && IsCacheFile(file->path().filename()))
      files.emplace_back(file->last_write_time(gone), size, file->path());
  }
  std::ranges::sort(files, std::greater());
  bytes_until_scan_ = limit_bytes_ / 8;
  int64_t kept = bytes_until_scan_;
  for (const auto& [used, size, path] : files) {
    kept += size;
    if (kept > limit_bytes_) fs::remove(path, error);
  }
}

}  // namespace hlofarm::worker
