#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <vector>

#include "compiler/buffers/link.h"

namespace hlofarm::compiler {
namespace {

// Packing by size takes quadratic time.
constexpr int64_t kMaxRangesPackedBySize = 2048;
// Steps that are further apart than this seldom overlap.
constexpr int kIdleSteps = 24;
// A loose packing may be larger than a tight one by one part in this many.
constexpr int64_t kPartsForLooseness = 256;

// A best-fit allocator of offsets. The space past `top_` does not count as a gap.
class Heap {
 public:
  int64_t peak() const { return peak_; }

  int64_t Take(int64_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      peak_ = std::max(peak_, top_ + bytes);
      return std::exchange(top_, top_ + bytes);
    }
    const auto [size, offset] = *best;
    Erase(by_offset_.find(offset));
    if (size > bytes) Insert(offset + bytes, size - bytes);
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) bytes += Erase(after);
    auto before = by_offset_.lower_bound(offset);
    if (before != by_offset_.begin() && std::prev(before)->first + std::prev(before)->second == offset) {
      offset = (--before)->first;
      bytes += Erase(before);
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      Insert(offset, bytes);
    }
  }

 private:
  void Insert(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  int64_t Erase(std::map<int64_t, int64_t>::iterator gap) {
    const int64_t bytes = gap->second;
    by_size_.erase({bytes, gap->first});
    by_offset_.erase(gap);
    return bytes;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
  int64_t peak_ = 0;
};

int64_t PackInOrderOfTime(std::span<LiveRange> live_ranges, int64_t alignment) {
  // Within one step, allocations come before releases, and the largest allocation comes first.
  std::vector<std::tuple<int, bool, int64_t, size_t>> events;
  for (size_t index = 0; index < live_ranges.size(); ++index) {
    if (live_ranges[index].bytes == 0) continue;
    events.emplace_back(live_ranges[index].first, false, -live_ranges[index].bytes, index);
    events.emplace_back(live_ranges[index].last, true, -live_ranges[index].bytes, index);
  }
  std::ranges::sort(events);
  Heap heap;
  for (const auto& [step, is_release, order, index] : events) {
    LiveRange& range = live_ranges[index];
    if (is_release) {
      heap.Release(range.offset, RoundUp(range.bytes, alignment));
    } else {
      range.offset = heap.Take(RoundUp(range.bytes, alignment));
    }
  }
  return heap.peak();
}

// Puts each range, from the largest down, into the lowest gap among those that it overlaps in time.
int64_t PackInOrderOfSize(std::span<LiveRange> live_ranges, int64_t alignment) {
  std::vector<LiveRange*> by_size;
  for (LiveRange& range : live_ranges) {
    if (range.bytes > 0) by_size.push_back(&range);
  }
  std::ranges::sort(by_size, {},
                    [&](const LiveRange* range) { return std::pair(-range->bytes, range - live_ranges.data()); });
  std::vector<LiveRange> by_offset;
  int64_t peak = 0;
  for (LiveRange* range : by_size) {
    range->offset = 0;
    for (const LiveRange& other : by_offset) {
      if (other.offset >= range->offset + range->bytes) break;
      if (other.first > range->last || other.last < range->first) continue;
      range->offset = std::max(range->offset, other.offset + RoundUp(other.bytes, alignment));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, range->offset, {}, &LiveRange::offset), *range);
    peak = std::max(peak, range->offset + RoundUp(range->bytes, alignment));
  }
  return peak;
}

// Lets each range last up to kIdleSteps longer, the smallest first. It stops at a step that would then need more than
// `limit` bytes, unless the idle bytes of that step are within `allowance`.
std::vector<LiveRange> Lengthen(std::span<const LiveRange> live_ranges, int64_t limit, int64_t allowance) {
  std::vector<int64_t> room = CountLiveBytes(live_ranges);
  for (int64_t& bytes : room) bytes = std::max(limit - bytes, allowance);
  std::vector<LiveRange> longer(live_ranges.begin(), live_ranges.end());
  std::vector<size_t> order(longer.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return std::pair(longer[index].bytes, index); });
  for (const size_t index : order) {
    LiveRange& range = longer[index];
    const int end = std::min(range.last + kIdleSteps, static_cast<int>(room.size()) - 1);
    while (range.last < end && room[range.last + 1] >= range.bytes) room[++range.last] -= range.bytes;
  }
  return longer;
}

}  // namespace

std::vector<int64_t> CountLiveBytes(std::span<const LiveRange> live_ranges) {
  int last = 0;
  for (const LiveRange& range : live_ranges) last = std::max(last, range.last);
  std::vector<int64_t> live_bytes(last + 2);
  for (const LiveRange& range : live_ranges) {
    live_bytes[range.first] += range.bytes;
    live_bytes[range.last + 1] -= range.bytes;
  }
  std::partial_sum(live_bytes.begin(), live_bytes.end(), live_bytes.begin());
  return live_bytes;
}

// Allocating in order of time leaves gaps that a slightly larger buffer cannot use, but neither order always wins.
int64_t PackArena(std::span<LiveRange> live_ranges, int64_t alignment) {
  const int64_t by_time = PackInOrderOfTime(live_ranges, alignment);
  const auto has_bytes = [](const LiveRange& range) { return range.bytes > 0; };
  if (std::ranges::count_if(live_ranges, has_bytes) > kMaxRangesPackedBySize) return by_time;
  std::vector<LiveRange> repacked(live_ranges.begin(), live_ranges.end());
  const int64_t by_size = PackInOrderOfSize(repacked, alignment);
  if (by_size < by_time) std::ranges::copy(repacked, live_ranges.begin());
  return std::min(by_size, by_time);
}

// Gaps keep a packing from using all of its room, so it is tried with less and less.
int64_t PackArenaLoosely(std::span<LiveRange> live_ranges, int64_t alignment) {
  const int64_t tight = PackArena(live_ranges, alignment);
  const int64_t extra = tight / kPartsForLooseness;
  for (const int64_t percent : {100, 90, 75, 50, 0}) {
    std::vector<LiveRange> longer = Lengthen(live_ranges, tight / 100 * percent, extra / 2);
    const int64_t loose = PackArena(longer, alignment);
    if (loose > tight + extra) continue;
    for (size_t index = 0; index < longer.size(); ++index) live_ranges[index].offset = longer[index].offset;
    return loose;
  }
  return tight;
}

}  // namespace hlofarm::compiler
