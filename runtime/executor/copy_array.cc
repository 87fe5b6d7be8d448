#include "runtime/executor/copy_array.h"

#include <cstring>

namespace hlofarm::runtime {
namespace {

constexpr int kBitsInElement = 4;
constexpr uint8_t kLowHalf = 0xf;

BufferView ViewOf(std::vector<uint8_t>& bytes) {
  return {reinterpret_cast<std::byte*>(bytes.data()), std::ssize(bytes)};
}

// One of the buffers is the host's. The copy is over when this returns.
absl::Status CopyWithHost(const BufferView& from, const BufferView& to, Stream& stream) {
  if (from.device == to.device) {
    std::memcpy(to.data, from.data, from.bytes);
    return absl::OkStatus();
  }
  if (to.device == options::DeviceKind::kCpu) return stream.Download(from.data, to.data, from.bytes);
  return stream.Upload({reinterpret_cast<const char*>(from.data), static_cast<size_t>(from.bytes)}, to.data);
}

absl::Status Repack(const BufferView& from, const BufferView& to, Stream& stream) {
  std::vector<uint8_t> given(from.bytes);
  std::vector<uint8_t> wanted(to.bytes);
  HF_RETURN_IF_ERROR(CopyWithHost(from, ViewOf(given), stream));
  if (to.bytes < from.bytes) {
    for (size_t i = 0; i < given.size(); ++i) wanted[i / 2] |= (given[i] & kLowHalf) << i % 2 * kBitsInElement;
  } else {
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = given[i / 2] >> i % 2 * kBitsInElement & kLowHalf;
  }
  return CopyWithHost(ViewOf(wanted), to, stream);
}

}  // namespace

absl::Status CopyArray(const BufferView& from, const BufferView& to, Stream& stream) {
  if (from.bytes != to.bytes) return Repack(from, to, stream);
  if (from.data == to.data || from.bytes == 0) return absl::OkStatus();
  return from.device == to.device ? stream.Copy(from.data, to.data, from.bytes) : CopyWithHost(from, to, stream);
}

}  // namespace hlofarm::runtime
