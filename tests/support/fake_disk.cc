// Takes the place of the C library's sync calls in the fake program, so that tests can watch them and make them fail.
// FAKE_DISK names a folder. A sync waits while that has a file `stall`, and fails while it has `fail`; one that
// succeeds appends the file's size and path to `synced`. With FAKE_SYNCS_LEFT, that many syncs succeed and the next
// one kills the process.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "base/descriptor.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

void AppendLine(const fs::path& log, const std::string& line) {
  Descriptor(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)).WriteAll(line);
}

int Sync(int64_t call, int file) {
  static std::atomic<int> syncs = 0;
  const char* left = std::getenv("FAKE_SYNCS_LEFT");
  if (left != nullptr && syncs++ >= std::stoi(left)) kill(getpid(), SIGKILL);
  const char* control = std::getenv("FAKE_DISK");
  if (control == nullptr) return static_cast<int>(syscall(call, file));

  const fs::path folder = control;
  if (fs::exists(folder / "stall")) AppendLine(folder / "stalled", "\n");
  while (fs::exists(folder / "stall")) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  if (fs::exists(folder / "fail")) {
    errno = EIO;
    return -1;
  }
  struct stat info{};
  if (fstat(file, &info) != 0 || syscall(call, file) != 0) return -1;
  AppendLine(folder / "synced",
             Cat(info.st_size, " ", fs::read_symlink(Cat("/proc/self/fd/", file)).filename().string(), "\n"));
  return 0;
}

}  // namespace
}  // namespace hlofarm

extern "C" int fsync(int file) { return hlofarm::Sync(SYS_fsync, file); }
extern "C" int fdatasync(int file) { return hlofarm::Sync(SYS_fdatasync, file); }
