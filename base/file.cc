#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/descriptor.h"
#include "base/memory.h"

namespace hlofarm {
namespace {

absl::Status SystemError(std::string_view action) { return Invalid("cannot ", action, ": ", std::strerror(errno)); }

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t max_bytes) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return SystemError("open the file");
  const auto too_large = [&] { return Invalid("the file is larger than the limit of ", max_bytes, " bytes"); };
  struct stat info{};
  if (fstat(file.number(), &info) != 0) return SystemError("read the file");
  if (info.st_size > max_bytes) return too_large();
  std::string contents;
  // The spare room lets the read that finds the end fit, and gives a pipe, whose size is zero, a place to start.
  constexpr int64_t kSpareBytes = 4096;
  contents.reserve(info.st_size + kSpareBytes);
  PreferHugePages(contents.data(), contents.capacity());
  contents.resize(contents.capacity());
  size_t filled = 0;
  while (true) {
    if (filled == contents.size()) contents.resize(2 * filled);
    const ssize_t count = read(file.number(), contents.data() + filled, contents.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError("read the file");
    filled += count;
    if (filled > max_bytes) return too_large();
  }
  contents.resize(filled);
  return contents;
}

absl::Status ReplaceFile(const std::filesystem::path& path,
                         const std::function<absl::Status(const std::filesystem::path&)>& write) {
  std::error_code error;
  // A device or a pipe must be written to, never renamed over.
  if (std::filesystem::is_other(path, error)) return write(path);
  if (std::filesystem::is_symlink(path, error)) {
    const auto target = std::filesystem::canonical(path, error);
    if (!error) return ReplaceFile(target, write);
  }
  static std::atomic<int> serial = 0;
  const auto temporary = path.parent_path() / Cat(".hlofarm-", getpid(), "-", serial++, ".tmp");
  absl::Status status = write(temporary);
  if (status.ok() && rename(temporary.c_str(), path.c_str()) != 0) status = SystemError("write the file");
  if (!status.ok()) std::filesystem::remove(temporary, error);
  return status;
}

absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents) {
  return ReplaceFile(path, [&](const std::filesystem::path& temporary) {
    std::ofstream out(temporary, std::ios::binary);
    out.write(contents.data(), static_cast<std::streamsize>(contents.size()));
    out.close();
    return out ? absl::OkStatus() : SystemError("write the file");
  });
}

}  // namespace hlofarm
