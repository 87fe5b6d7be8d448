// Finds the least keys of a row without sorting it.
#pragma once

#include "runtime/calls/sort/rows.h"

namespace hlofarm::runtime::sort {

inline constexpr int64_t kGroup = 16;  // This many keys are tested with one branch.

// Returns how many keys a Selector may hold while it selects `count` of `length`. Each has two codes and a place.
inline int64_t CollectedAtMost(int64_t count, int64_t length) { return std::min(2 * count + kGroup, length) + kGroup; }

// Collects the keys that are below a threshold, and lowers the threshold whenever it has collected too many. Nearly all
// keys are thus rejected by a vectorized comparison, and the worst case is still linear. Not thread-safe.
template <typename Key>
class Selector {
 public:
  explicit Selector(std::span<std::byte>& workspace) : codes_(workspace), places_(workspace), ranked_(workspace) {}

  // Copies the least `count` elements of the range to `to`, in the row's order. Of equal keys, it takes the first.
  void Select(const Row<Key> from, Range range, const KeyCoding& coding, int64_t count, const Row<Key> to) {
    count_ = count;
    const int64_t limit = CollectedAtMost(count, range.size()) - kGroup;
    codes_.Reserve(limit + kGroup);
    places_.Reserve(limit + kGroup);
    ranked_.Reserve(limit + kGroup);
    EncodeKeys(from.From(range.begin), limit, coding, codes_.data());
    for (size_ = 0; size_ < limit; ++size_) places_[size_] = range.begin + size_;
    Prune();
    ForEachChunk(from, {range.begin + limit, range.end}, coding, [&](int64_t first, std::span<const Key> codes) {
      size_t i = 0;
      for (; i + kGroup <= codes.size(); i += kGroup) {
        if (IsAnyBelowThreshold(&codes[i])) Collect(first + i, codes.subspan(i, kGroup), limit);
      }
      Collect(first + i, codes.subspan(i), limit);
    });
    Prune();
    for (int64_t i = 0; i < count; ++i) to.Set(i, from, places_[i]);
  }

 private:
  bool IsAnyBelowThreshold(const Key* codes) const {
    using Group = Key __attribute__((vector_size(kGroup * sizeof(Key))));
    Group group;
    __builtin_memcpy(&group, codes, sizeof(group));
    return __builtin_reduce_or(group < threshold_) != 0;
  }

  void Collect(int64_t first, std::span<const Key> codes, int64_t limit) {
    const Key threshold = threshold_;
    int64_t size = size_;
    for (const Key code : codes) {
      codes_[size] = code;
      places_[size] = first++;
      size += code < threshold;
    }
    size_ = size;
    if (size_ >= limit) Prune();
  }

  // Keeps the least `count_` of the collected keys, in their order.
  void Prune() {
    Key* const ranked = ranked_.data();
    std::copy_n(codes_.data(), size_, ranked);
    std::nth_element(ranked, ranked + count_ - 1, ranked + size_);
    const Key threshold = threshold_ = ranked[count_ - 1];
    int64_t ties = std::count(ranked, ranked + count_, threshold);
    int64_t kept = 0;
    for (int64_t i = 0; i < size_; ++i) {
      const Key code = codes_[kept] = codes_[i];
      places_[kept] = places_[i];
      kept += code == threshold ? ties-- > 0 : code < threshold;
    }
    size_ = kept;
  }

  int64_t count_ = 0;
  Key threshold_ = 0;
  int64_t size_ = 0;  // How many keys are collected.
  Buffer<Key> codes_;
  Buffer<uint32_t> places_;
  Buffer<Key> ranked_;
};

}  // namespace hlofarm::runtime::sort
