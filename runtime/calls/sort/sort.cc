// Chooses how each row is sorted, and shares the work among threads. A stable sort has one right result, so neither
// choice can change it.
#include <atomic>

#include "runtime/calls/sort/distribution.h"
#include "runtime/calls/sort/entries.h"
#include "runtime/calls/sort/selection.h"
#include "runtime/calls/sort/sort_calls.h"

namespace hlofarm::runtime {
namespace sort {
namespace {

// Up to this length, a row's entries and their spare copy stay in a core's own cache.
constexpr int64_t kMaxCachedLength = 1 << 15;
// Selecting first pays if a row is this many times as long as what is kept of it, and not very short.
constexpr int64_t kMinSelectionRatio = 8;
constexpr int64_t kMinSelectionLength = 64;
// A thread sorts or scans this many keys in about the time that it takes to wake one.
constexpr int64_t kSortedKeysWorthAThread = 1 << 11;
constexpr int64_t kScannedKeysWorthAThread = 1 << 15;
// With this many rows for each thread, the shares are even enough without cutting any row.
constexpr int64_t kRowsPerThreadLeftWhole = 4;

// Whether a row is first cut down to the elements that are kept.
bool SelectsFirst(int64_t length, int64_t kept) {
  const bool is_cheaper = length >= std::max(kept * kMinSelectionRatio, kMinSelectionLength);
  return kept < length && (is_cheaper || length > kMaxCachedLength);
}

// Sorts rows one after another. Each method that takes `threads` may use that many. Not thread-safe.
template <typename Key>
class Sorter {
 public:
  explicit Sorter(const KeyCoding& coding, std::span<std::byte> workspace = {})
      : coding_(coding), workspace_(workspace) {}

  // Writes the first `kept` elements of the sorted row.
  void SortFirst(Row<Key> from, int64_t length, int64_t kept, int64_t threads, const Row<Key> to) {
    const bool has_payload = to.payload != nullptr;
    const int64_t parts = std::min(threads, length / std::max(kept * kMinSelectionRatio, kScannedKeysWorthAThread));
    std::span<std::byte> no_workspace;
    RowBuffer<Key> of_parts(no_workspace);
    if (parts > 1) {
      const Row<Key> candidates = of_parts.Reserve(parts * kept, has_payload);
      ForEachPart(parts, [&](int64_t part) {
        Selector<Key>(no_workspace)
            .Select(from, Range{0, length}.Part(part, parts), coding_, kept, candidates.From(part * kept));
      });
      from = candidates;
      length = parts * kept;
    }
    if (SelectsFirst(length, kept)) {
      const Row<Key> selected = copy_.Reserve(kept, has_payload);
      selector_.Select(from, {0, length}, coding_, kept, selected);
      from = selected;
      length = kept;
    }
    if (length <= kMaxCachedLength) return SortInCache(from, length, kept, to);
    SortByBuckets(from, length, threads, to);
  }

 private:
  void SortInCache(const Row<Key> from, int64_t length, int64_t kept, const Row<Key> to) {
    constexpr int kLowBits = sizeof(Key) > sizeof(Entry::code) ? 32 : 0;
    Key* const codes = codes_.Reserve(length);
    Entry* const entries = entries_.Reserve(2 * length);
    EncodeKeys(from, length, coding_, codes);
    for (uint32_t i = 0; i < length; ++i) entries[i] = {static_cast<uint32_t>(codes[i] >> kLowBits), i};
    const std::span<Entry> sorted = SortEntries({entries, entries + length}, entries + length);
    if constexpr (kLowBits > 0) SortTies(sorted, codes, sorted.data() == entries ? entries + length : entries);
    for (int64_t i = 0; i < kept; ++i) to.Set(i, from, sorted[i].place);
  }

  // Sorts each run of entries whose codes have equal high halves by their low halves.
  static void SortTies(std::span<Entry> entries, const Key* codes, Entry* spare) {
    for (size_t begin = 0, end = 0; begin < entries.size(); begin = end) {
      while (end < entries.size() && entries[end].code == entries[begin].code) ++end;
      const std::span<Entry> run = entries.subspan(begin, end - begin);
      if (run.size() == 1) continue;
      for (Entry& entry : run) entry.code = static_cast<uint32_t>(codes[entry.place]);
      if (SortEntries(run, spare).data() == spare) std::copy_n(spare, run.size(), run.begin());
    }
  }

  // The buckets lie in the result, so the only other memory is for a copy of the bucket that is being sorted.
  void SortByBuckets(const Row<Key> from, int64_t length, int64_t threads, const Row<Key> to) {
    const auto parts_for = [&](int64_t count) { return std::min(threads, count / kMaxCachedLength); };
    const Bounds<Key> whole = FindBounds(from, length, coding_, parts_for(length));
    std::vector<Range> buckets = Distribute(from, length, coding_, whole, parts_for(length), to);
    // A bucket that is too large is cut again, unless all its keys are equal.
    for (size_t i = 0; i < buckets.size(); ++i) {
      if (buckets[i].size() <= kMaxCachedLength) continue;
      const Range large = std::exchange(buckets[i], {});
      const Row<Key> row = to.From(large.begin);
      const int64_t parts = parts_for(large.size());
      const Bounds<Key> bounds = FindBounds(row, large.size(), coding_, parts);
      if (bounds.least == bounds.greatest) continue;
      for (const Range bucket : Distribute(copy_.Copy(row, large.size()), large.size(), coding_, bounds, parts, row)) {
        buckets.push_back({large.begin + bucket.begin, large.begin + bucket.end});
      }
    }
    std::atomic<size_t> next = 0;
    ForEachPart(std::min<int64_t>(threads, buckets.size()), [&](int64_t) {
      Sorter own(coding_);
      for (size_t i = next++; i < buckets.size(); i = next++) {
        const Row<Key> row = to.From(buckets[i].begin);
        const int64_t size = buckets[i].size();
        if (size > 1) own.SortInCache(own.copy_.Copy(row, size), size, size, row);
      }
    });
  }

  const KeyCoding coding_;
  std::span<std::byte> workspace_;  // The part that no buffer has taken yet.
  Selector<Key> selector_{workspace_};
  RowBuffer<Key> copy_{workspace_};
  Buffer<Key> codes_{workspace_};
  Buffer<Entry> entries_{workspace_};
};

template <typename Key>
Action BindForKey(const SortRows& call, const CallSite& site) {
  const auto array_at = [&](const artifact::Place& keys, const std::optional<artifact::Place>& payload) {
    return Row<Key>{reinterpret_cast<Key*>(site.At(keys)), reinterpret_cast<uint32_t*>(site.At(payload))};
  };
  return [call, from = array_at(call.keys, call.payload), to = array_at(call.sorted_keys, call.sorted_payload),
          workspace = std::span(site.At(call.workspace.place), call.workspace.bytes)] {
    const auto sort_rows = [&](int64_t begin, int64_t end, int64_t threads) {
      Sorter<Key> sorter(call.coding, begin == 0 || threads > 1 ? workspace : std::span<std::byte>());
      for (int64_t outer = begin / call.inner, inner = begin % call.inner; begin < end; ++begin) {
        const auto row_of = [&](const Row<Key>& array, int64_t length) {
          Row<Key> row = array.From(outer * length * call.inner + inner);
          row.stride = call.inner;
          return row;
        };
        sorter.SortFirst(row_of(from, call.length), call.length, call.kept, threads, row_of(to, call.kept));
        if (++inner == call.inner) {
          inner = 0;
          ++outer;
        }
      }
    };
    const int64_t rows = call.outer * call.inner;
    const int64_t threads = PoolThreads();
    // Long rows that would leave threads idle are each shared among all threads.
    const bool cuts_rows = call.length >= 2 * kMaxCachedLength && rows < threads * kRowsPerThreadLeftWhole;
    const int64_t whole_rows = cuts_rows ? rows - rows % threads : rows;
    ParallelFor(whole_rows, CeilDiv(kSortedKeysWorthAThread, call.length),
                [&](int64_t begin, int64_t end) { sort_rows(begin, end, /*threads=*/1); });
    sort_rows(whole_rows, rows, threads);
    return absl::OkStatus();
  };
}

}  // namespace
}  // namespace sort

int64_t SortRows::WorkspaceBytes() const {
  const auto buffer = [](int64_t count, int64_t bytes) { return RoundUp(count * bytes, sort::kBufferAlignment); };
  int64_t bytes = 0;
  const bool selects = sort::SelectsFirst(length, kept);
  if (selects) {
    const int64_t collected = sort::CollectedAtMost(kept, length);
    bytes += 2 * buffer(collected, key_bytes) + buffer(collected, sizeof(uint32_t));
    bytes += buffer(kept, key_bytes) + (sorted_payload ? buffer(kept, sizeof(uint32_t)) : 0);
  }
  if (const int64_t sorted = selects ? kept : length; sorted <= sort::kMaxCachedLength)
    bytes += buffer(sorted, key_bytes) + buffer(2 * sorted, sizeof(sort::Entry));
  return bytes;
}

std::optional<CallInfo> SortRows::Inspect(CallBounds& bounds) const {
  if (!artifact::AreSizesOfAtLeast({outer, length, inner, kept}, 1) || !Contains({1, 2, 4, 8}, key_bytes) ||
      kept > length || length > std::numeric_limits<int32_t>::max() || (payload && !sorted_payload)) {
    return std::nullopt;
  }
  const auto use = [&](const std::optional<artifact::Place>& place, int64_t count, int64_t bytes) {
    return !place || bounds.Use(*place, Shape{Type::kU8, {outer, count, inner, bytes}});
  };
  if (!use(keys, length, key_bytes) || !use(payload, length, sizeof(uint32_t)) || !use(sorted_keys, kept, key_bytes) ||
      !use(sorted_payload, kept, sizeof(uint32_t)) || !workspace.Check(bounds)) {
    return std::nullopt;
  }
  return CallInfo{.name = Cat(kept < length ? Cat("first ", kept, " of ") : "sort ", outer * inner, "x", length)};
}

absl::StatusOr<Action> SortRows::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  switch (key_bytes) {
    case 1: return sort::BindForKey<uint8_t>(*this, site);
    case 2: return sort::BindForKey<uint16_t>(*this, site);
    case 4: return sort::BindForKey<uint32_t>(*this, site);
    default: return sort::BindForKey<uint64_t>(*this, site);
  }
}

}  // namespace hlofarm::runtime
