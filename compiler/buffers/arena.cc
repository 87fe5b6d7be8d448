#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "compiler/buffers/link.h"

namespace hlofarm::compiler {
namespace {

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

}  // namespace

int64_t PackArena(std::span<LiveRange> live_ranges, int64_t alignment) {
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

}  // namespace hlofarm::compiler
