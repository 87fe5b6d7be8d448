#include "storage/files/volume.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/strings/match.h"
#include "base/descriptor.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kReserve[] = "RESERVE";
constexpr int64_t kMaxReserveBytes = 4 << 20;
constexpr int64_t kUnknownBytes = int64_t{1} << 60;

}  // namespace

VolumeSpace SpaceAt(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error || space.capacity == 0 || space.capacity > kUnknownBytes) return {kUnknownBytes, kUnknownBytes};
  return {static_cast<int64_t>(space.capacity), static_cast<int64_t>(space.available)};
}

int64_t BytesOnDisk(const fs::path& folder) {
  int64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error), end; !error && file != end; file.increment(error)) {
    struct stat info{};
    if (stat(file->path().c_str(), &info) != 0 || !S_ISREG(info.st_mode)) continue;
    if (file->path().filename() != kReserve) bytes += std::min<int64_t>(info.st_size, info.st_blocks * S_BLKSIZE);
  }
  return bytes;
}

// RocksDB passes on a full quota only as text.
bool IsOutOfSpace(const absl::Status& status) {
  return absl::StrContains(status.message(), std::strerror(ENOSPC)) ||
         absl::StrContains(status.message(), std::strerror(EDQUOT));
}

bool KeepReserve(const fs::path& store) {
  const int64_t size = std::min(kMaxReserveBytes, SpaceAt(store).capacity / 16);
  const Descriptor file(open((store / kReserve).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (file.valid() && posix_fallocate(file.number(), 0, size) == 0) return true;
  ReleaseReserve(store);
  return false;
}

void ReleaseReserve(const fs::path& store) { unlink((store / kReserve).c_str()); }

}  // namespace hlofarm::storage
