#include "base/file.h"

#include <fcntl.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/descriptor.h"
#include "base/host.h"

namespace hlofarm {
namespace {

using namespace std::string_view_literals;

absl::Status SystemError(std::string_view action) { return Invalid("cannot ", action, ": ", std::strerror(errno)); }

// Returns null for UTF-8. Without a mark, the zero bytes of the first character show the encoding, as in YAML.
const char* WideEncodingOf(std::string_view contents) {
  if (contents.starts_with("\xFF\xFE\0\0"sv) || contents.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) return "UTF-16";
  const auto has_pattern = [&](std::string_view pattern) {
    const auto is_zero = [](char byte) { return byte == '\0'; };
    return std::ranges::equal(contents.substr(0, pattern.size()), pattern, {}, is_zero, is_zero);
  };
  if (has_pattern("x\0\0\0"sv)) return "UTF-32LE";
  if (has_pattern("\0\0\0x"sv)) return "UTF-32BE";
  if (has_pattern("x\0"sv)) return "UTF-16LE";
  return has_pattern("\0x"sv) ? "UTF-16BE" : nullptr;
}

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

absl::StatusOr<std::string_view> DecodeText(std::string_view contents, std::string& storage) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  const char* const encoding = WideEncodingOf(contents);
  if (encoding == nullptr) return contents.substr(contents.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0);
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return Unsupported("this file is ", encoding, "; save it as UTF-8");
  storage.resize(contents.size() / 2 * 3);  // Two bytes become at most three.
  char* in = const_cast<char*>(contents.data());
  char* out = storage.data();
  size_t in_left = contents.size();
  size_t out_left = storage.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  const size_t converted = contents.size() - in_left;
  if (in_left != 0) return Invalid("this file starts as ", encoding, ", but byte ", converted, " is not");
  storage.resize(storage.size() - out_left);
  return storage;
}

}  // namespace hlofarm
