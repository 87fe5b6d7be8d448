#include "worker/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <numeric>

namespace hlofarm::worker {
namespace {

// Pieces up to this size are gathered, which costs less than a system call for each.
constexpr int64_t kGatherBytes = 64 << 10;
// No real message comes near these limits. They keep a process that writes garbage from exhausting the worker's memory.
constexpr uint64_t kMaxParts = 1 << 24;
constexpr uint64_t kMaxPartBytes = uint64_t{1} << 34;

absl::Status Closed() { return absl::UnavailableError("the channel closed"); }

}  // namespace

absl::Status Channel::WaitAfterError(short events) {
  if (errno == EINTR) return absl::OkStatus();
  return errno == EAGAIN ? wait_(events) : Closed();
}

absl::Status Channel::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL | (wait_ ? MSG_DONTWAIT : 0));
    if (count < 0) HF_RETURN_IF_ERROR(WaitAfterError(POLLOUT));
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status Channel::Read(void* data, size_t size) {
  for (size_t filled = 0; filled < size;) {
    const ssize_t count =
        recv(socket_, static_cast<char*>(data) + filled, size - filled, wait_ ? MSG_DONTWAIT : MSG_WAITALL);
    if (count == 0) return Closed();
    if (count < 0) HF_RETURN_IF_ERROR(WaitAfterError(POLLIN));
    if (count > 0) filled += count;
  }
  return absl::OkStatus();
}

absl::Status Channel::Send(const std::vector<protocol::Chunks>& parts) {
  std::vector<uint64_t> header = {parts.size()};
  for (const protocol::Chunks& part : parts) {
    header.push_back(0);
    for (const protocol::Bytes& piece : part) header.back() += piece.size();
  }
  std::string gathered(reinterpret_cast<const char*>(header.data()), header.size() * sizeof(uint64_t));
  for (const protocol::Chunks& part : parts) {
    for (const protocol::Bytes& piece : part) {
      if (std::ssize(gathered) + piece.size() > kGatherBytes) {
        HF_RETURN_IF_ERROR(Write(gathered));
        gathered.clear();
      }
      if (piece.size() > kGatherBytes) {
        HF_RETURN_IF_ERROR(Write(piece.view()));
      } else {
        gathered.append(piece.view());
      }
    }
  }
  return Write(gathered);
}

absl::StatusOr<std::vector<protocol::Bytes>> Channel::Receive() {
  uint64_t count = 0;
  HF_RETURN_IF_ERROR(Read(&count, sizeof(count)));
  if (count > kMaxParts) return Closed();
  std::vector<uint64_t> sizes(count);
  HF_RETURN_IF_ERROR(Read(sizes.data(), count * sizeof(uint64_t)));
  if (std::ranges::any_of(sizes, [](uint64_t size) { return size > kMaxPartBytes; })) return Closed();
  const auto [all, data] = protocol::Bytes::Allocate(std::reduce(sizes.begin(), sizes.end()));
  HF_RETURN_IF_ERROR(Read(data, all.size()));
  std::vector<protocol::Bytes> parts;
  size_t offset = 0;
  for (const uint64_t size : sizes) parts.push_back(all.Slice(std::exchange(offset, offset + size), size));
  return parts;
}

}  // namespace hlofarm::worker
