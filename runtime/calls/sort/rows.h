// The rows that a sort reads and writes. `Key` is an unsigned type as wide as the keys.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <span>
#include <utility>

#include "runtime/calls/sort/sort_calls.h"

namespace hlofarm::runtime::sort {

// The elements from `begin` up to `end` of a row.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  // Returns one of `parts` nearly equal pieces.
  Range Part(int64_t part, int64_t parts) const {
    return {begin + size() * part / parts, begin + size() * (part + 1) / parts};
  }
};

// A view of keys and their payload. If the payload is null, reading it gives an element's place, and it is not written.
template <typename Key>
struct Row {
  Key* keys = nullptr;
  uint32_t* payload = nullptr;
  int64_t stride = 1;

  Row From(int64_t first) const {
    return {keys + first * stride, payload == nullptr ? nullptr : payload + first * stride, stride};
  }
  void Set(int64_t place, const Row& source, int64_t source_place) const {
    keys[place * stride] = source.keys[source_place * source.stride];
    if (payload == nullptr) return;
    payload[place * stride] = source.payload == nullptr ? source_place : source.payload[source_place * source.stride];
  }
};

inline constexpr int64_t kBufferAlignment = 64;

// Uninitialized memory that is reused from row to row. It comes from the front of a workspace while that lasts, and
// then from the heap. The workspace must outlive it.
template <typename T>
class Buffer {
 public:
  explicit Buffer(std::span<std::byte>& workspace) : workspace_(workspace) {}

  // The contents are lost if the buffer must grow.
  T* Reserve(int64_t count) {
    if (count <= capacity_) return data_;
    capacity_ = count;
    if (const int64_t bytes = RoundUp(count * sizeof(T), kBufferAlignment); bytes <= std::ssize(workspace_)) {
      data_ = reinterpret_cast<T*>(std::exchange(workspace_, workspace_.subspan(bytes)).data());
    } else {
      on_heap_ = std::make_unique_for_overwrite<T[]>(count);
      data_ = on_heap_.get();
    }
    return data_;
  }

  T* data() const { return data_; }
  T& operator[](int64_t place) const { return data_[place]; }

 private:
  std::span<std::byte>& workspace_;
  std::unique_ptr<T[]> on_heap_;
  T* data_ = nullptr;
  int64_t capacity_ = 0;
};

// Owns a copy of some elements of a row.
template <typename Key>
class RowBuffer {
 public:
  explicit RowBuffer(std::span<std::byte>& workspace) : keys_(workspace), payload_(workspace) {}

  Row<Key> Reserve(int64_t length, bool has_payload) {
    return {keys_.Reserve(length), has_payload ? payload_.Reserve(length) : nullptr};
  }
  Row<Key> Copy(const Row<Key> row, int64_t length) {
    const Row<Key> copy = Reserve(length, row.payload != nullptr);
    for (int64_t i = 0; i < length; ++i) copy.Set(i, row, i);
    return copy;
  }

 private:
  Buffer<Key> keys_;
  Buffer<uint32_t> payload_;
};

// This has no branches, so that a loop of it is vectorized.
template <typename Key>
[[gnu::always_inline]] inline Key CodeOf(Key bits, const KeyCoding& coding) {
  constexpr Key kMagnitude = std::numeric_limits<Key>::max() >> 1;
  bits = static_cast<Key>(bits & kMagnitude) > static_cast<Key>(coding.nan_above) ? kMagnitude : bits;
  bits = bits == static_cast<Key>(coding.other_zero) ? 0 : bits;
  return bits ^ static_cast<Key>(coding.flip) ^ (bits > kMagnitude ? static_cast<Key>(coding.negative_flip) : Key{0});
}

template <typename Key>
[[gnu::target("avx2")]] void EncodeWithAvx2(const Key* keys, int64_t count, KeyCoding coding, Key* __restrict codes) {
  for (int64_t i = 0; i < count; ++i) codes[i] = CodeOf(keys[i], coding);
}

// Writes the codes of the row's first `count` keys.
template <typename Key>
void EncodeKeys(const Row<Key> row, int64_t count, const KeyCoding coding, Key* __restrict codes) {
  if (row.stride == 1 && __builtin_cpu_supports("avx2")) return EncodeWithAvx2(row.keys, count, coding, codes);
  for (int64_t i = 0; i < count; ++i) codes[i] = CodeOf(row.keys[i * row.stride], coding);
}

// Calls `visit(first, codes)` on consecutive chunks of the range, where `first` is the place of the chunk's first key.
template <typename Key, typename Visit>
void ForEachChunk(const Row<Key> row, Range range, const KeyCoding& coding, const Visit& visit) {
  std::array<Key, 512> codes;
  for (int64_t first = range.begin; first < range.end; first += codes.size()) {
    const int64_t count = std::min<int64_t>(codes.size(), range.end - first);
    EncodeKeys(row.From(first), count, coding, codes.data());
    visit(first, std::span<const Key>(codes.data(), count));
  }
}

}  // namespace hlofarm::runtime::sort
