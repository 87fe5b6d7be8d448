#include "storage/files/store_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include "absl/strings/escaping.h"

namespace hlofarm::storage {
namespace {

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
absl::StatusOr<StoreLock> StoreLock::Take(const std::filesystem::path& folder, bool is_coordinator,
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

}  // namespace hlofarm::storage
