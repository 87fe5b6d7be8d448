#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace hlofarm::protocol {

// Immutable bytes with shared ownership, so that a large blob crosses threads and sockets without a copy.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string text);
  Bytes(std::shared_ptr<const void> owner, std::string_view view) : owner_(std::move(owner)), view_(view) {}

  // Returns uninitialized bytes, and the pointer through which to fill them.
  static std::pair<Bytes, char*> Allocate(size_t size);

  std::string_view view() const { return view_; }
  int64_t size() const { return static_cast<int64_t>(view_.size()); }
  Bytes Slice(size_t offset, size_t size) const { return {owner_, view_.substr(offset, size)}; }

 private:
  std::shared_ptr<const void> owner_;
  std::string_view view_;
};

// A blob travels and is stored in chunks of this size. Only the last may be shorter, and an empty blob has one chunk.
inline constexpr int64_t kChunkBytes = 1 << 20;
using Chunks = std::vector<Bytes>;

int64_t ChunkCount(int64_t blob_size);
int64_t ChunkSize(int64_t blob_size, int64_t index);
Chunks SplitIntoChunks(const Bytes& blob);
std::string Join(const Chunks& chunks);

}  // namespace hlofarm::protocol
