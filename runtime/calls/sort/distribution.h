// Cuts a long row into buckets that can be sorted apart, as the first pass of a radix sort from the top digit does.
#pragma once

#include <bit>
#include <vector>

#include "runtime/calls/sort/rows.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime::sort {

// Calls `work` on each number below `parts`, in parallel if there are several.
inline void ForEachPart(int64_t parts, absl::FunctionRef<void(int64_t)> work) {
  ParallelFor(parts, /*grain=*/1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) work(part);
  });
}

// The least and the greatest of some codes.
template <typename Key>
struct Bounds {
  Key least = std::numeric_limits<Key>::max();
  Key greatest = 0;

  Bounds With(Bounds other) const { return {std::min(least, other.least), std::max(greatest, other.greatest)}; }
};

template <typename Key>
Bounds<Key> FindBounds(const Row<Key> row, int64_t length, const KeyCoding& coding, int64_t parts) {
  std::vector<Bounds<Key>> of_parts(parts);
  ForEachPart(parts, [&](int64_t part) {
    Bounds<Key> bounds;
    ForEachChunk(row, Range{0, length}.Part(part, parts), coding, [&](int64_t, std::span<const Key> codes) {
      Bounds<Key> of_chunk = bounds;
      for (const Key code : codes) of_chunk = of_chunk.With({code, code});
      bounds = of_chunk;
    });
    of_parts[part] = bounds;
  });
  for (const Bounds<Key> bounds : of_parts) of_parts[0] = of_parts[0].With(bounds);
  return of_parts[0];
}

// Copies the row stably into buckets of increasing keys, and returns them. The keys are counted in narrow bins, and a
// bucket is a run of bins, so its size hardly depends on the distribution. Only a single bin can make a large bucket.
template <typename Key>
std::vector<Range> Distribute(const Row<Key> from, int64_t length, const KeyCoding& coding, Bounds<Key> bounds,
                              int64_t parts, const Row<Key> to) {
  constexpr int kBinBits = 14;
  // Smaller buckets sort faster, but a core can write to only so many at once.
  constexpr int64_t kMinBucketSize = 1 << 12;
  constexpr int64_t kMaxFullBuckets = 1 << 10;

  const int shift = std::max(static_cast<int>(std::bit_width<Key>(bounds.greatest - bounds.least)) - kBinBits, 0);
  const auto bin_of = [shift, least = bounds.least](Key code) { return static_cast<size_t>(code - least) >> shift; };
  const size_t bins = bin_of(bounds.greatest) + 1;
  std::vector<uint32_t> counts(parts * bins);
  ForEachPart(parts, [&](int64_t part) {
    ForEachChunk(from, Range{0, length}.Part(part, parts), coding,
                 [bin_of, own = &counts[part * bins]](int64_t, std::span<const Key> codes) {
                   for (const Key code : codes) ++own[bin_of(code)];
                 });
  });

  const int64_t bucket_size = std::max(kMinBucketSize, length / kMaxFullBuckets);
  std::vector<Range> buckets(1);
  std::vector<uint16_t> bucket_of(bins);
  std::vector<std::vector<uint32_t>> cursors(parts, std::vector<uint32_t>(1));
  for (size_t bin = 0; bin < bins; ++bin) {
    int64_t count = 0;
    for (int64_t part = 0; part < parts; ++part) count += counts[part * bins + bin];
    if (count > 0 && buckets.back().size() > 0 && buckets.back().size() + count > bucket_size) {
      buckets.push_back({buckets.back().end, buckets.back().end});
      for (std::vector<uint32_t>& of_part : cursors) of_part.push_back(0);
    }
    buckets.back().end += count;
    bucket_of[bin] = buckets.size() - 1;
    for (int64_t part = 0; part < parts; ++part) cursors[part].back() += counts[part * bins + bin];
  }
  // Each part's counts become the places where it starts to write.
  for (size_t bucket = 0, place = 0; bucket < buckets.size(); ++bucket) {
    for (std::vector<uint32_t>& of_part : cursors) place += std::exchange(of_part[bucket], place);
  }

  ForEachPart(parts, [&](int64_t part) {
    ForEachChunk(from, Range{0, length}.Part(part, parts), coding,
                 [=, table = bucket_of.data(), next = cursors[part].data()](int64_t place, std::span<const Key> codes) {
                   for (const Key code : codes) to.Set(next[table[bin_of(code)]]++, from, place++);
                 });
  });
  return buckets;
}

}  // namespace hlofarm::runtime::sort
