#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/host.h"

namespace hlofarm::protocol {

// Immutable bytes with shared ownership, so that a large blob crosses threads and sockets without a copy.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string text) {
    auto owner = std::make_shared<const std::string>(std::move(text));
    view_ = *owner;
    owner_ = std::move(owner);
  }
  Bytes(std::shared_ptr<const void> owner, std::string_view view) : owner_(std::move(owner)), view_(view) {}

  // Returns uninitialized bytes, and the pointer through which to fill them.
  static std::pair<Bytes, char*> Allocate(size_t size) {
    std::shared_ptr<char[]> owner(new char[size]);
    char* data = owner.get();
    PreferHugePages(data, size);
    return {Bytes(std::move(owner), {data, size}), data};
  }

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

inline int64_t ChunkCount(int64_t blob_size) { return blob_size <= 0 ? 1 : (blob_size - 1) / kChunkBytes + 1; }
inline int64_t ChunkSize(int64_t total, int64_t index) { return std::min(kChunkBytes, total - index * kChunkBytes); }

inline Chunks SplitIntoChunks(const Bytes& blob) {
  Chunks chunks;
  for (int64_t i = 0; i < ChunkCount(blob.size()); ++i) chunks.push_back(blob.Slice(i * kChunkBytes, kChunkBytes));
  return chunks;
}

inline std::string Join(const Chunks& chunks) {
  std::string joined;
  for (const Bytes& chunk : chunks) joined.append(chunk.view());
  return joined;
}

}  // namespace hlofarm::protocol
