#include "storage/files/store_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

namespace hlofarm::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kReserve[] = "RESERVE";
constexpr int64_t kMaxReserveBytes = 4 << 20;
constexpr int64_t kUnknownBytes = int64_t{1} << 60;
constexpr std::string_view kFormat = "hlofarm-store 1\n";

bool Lock(const Descriptor& file, int how) {
  while (flock(file.number(), how) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

absl::Status CheckFormat(const Descriptor& file) {
  char text[64];
  const ssize_t length = read(file.number(), text, sizeof(text));
  if (length < 0 || (length == 0 && !file.WriteAll(kFormat))) return Cannot("open the store");
  if (length == 0 || std::string_view(text, length) == kFormat) return absl::OkStatus();
  return Invalid("the store has the format '", absl::CEscape({text, static_cast<size_t>(length)}),
                 "', and this program reads '", absl::CEscape(ToAbsl(kFormat)), "'; name another folder");
}

}  // namespace

// The file that names the format is the lock. A coordinator also locks the folder, so that others can detect it.
absl::StatusOr<StoreLock> StoreLock::Take(const fs::path& folder, bool is_coordinator,
                                          const std::function<void()>& on_wait) {
  const auto open_folder = [&] { return Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)); };
  StoreLock lock;
  lock.format_ = Descriptor(open((folder / "FORMAT").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock.format_.valid()) return Cannot("open the store");
  if (!Lock(lock.format_, LOCK_EX | LOCK_NB)) {
    if (errno != EWOULDBLOCK) return Cannot("lock the store");
    if (!on_wait) return Invalid("another process is using the store; stop it, or name another folder");
    // This uses fcntl, because commands that write a lock file into a folder hold flock on that folder.
    struct flock probe{.l_type = F_WRLCK};
    if (fcntl(open_folder().number(), F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK) {
      return Invalid("a running coordinator owns the store; reach it with --coordinator, or name another folder");
    }
    on_wait();
    if (!Lock(lock.format_, LOCK_EX)) return Cannot("lock the store");
  }
  HF_RETURN_IF_ERROR(CheckFormat(lock.format_));
  if (!is_coordinator) return lock;
  lock.folder_claim_ = open_folder();
  struct flock claim{.l_type = F_RDLCK};
  if (fcntl(lock.folder_claim_.number(), F_OFD_SETLK, &claim) != 0) return Cannot("lock the store");
  if (fsync(lock.format_.number()) != 0 || fsync(lock.folder_claim_.number()) != 0) return Cannot("sync the store");
  return lock;
}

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
