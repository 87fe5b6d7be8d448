#include "protocol/bytes.h"

#include <algorithm>

#include "base/memory.h"

namespace hlofarm::protocol {

Bytes::Bytes(std::string text) {
  auto owner = std::make_shared<const std::string>(std::move(text));
  view_ = *owner;
  owner_ = std::move(owner);
}

std::pair<Bytes, char*> Bytes::Allocate(size_t size) {
  std::shared_ptr<char[]> owner(new char[size]);
  char* data = owner.get();
  PreferHugePages(data, size);
  return {Bytes(std::move(owner), {data, size}), data};
}

int64_t ChunkCount(int64_t blob_size) { return blob_size <= 0 ? 1 : (blob_size - 1) / kChunkBytes + 1; }

int64_t ChunkSize(int64_t blob_size, int64_t index) { return std::min(kChunkBytes, blob_size - index * kChunkBytes); }

Chunks SplitIntoChunks(const Bytes& blob) {
  Chunks chunks;
  for (int64_t i = 0; i < ChunkCount(blob.size()); ++i) chunks.push_back(blob.Slice(i * kChunkBytes, kChunkBytes));
  return chunks;
}

std::string Join(const Chunks& chunks) {
  std::string joined;
  for (const Bytes& chunk : chunks) joined.append(chunk.view());
  return joined;
}

}  // namespace hlofarm::protocol
