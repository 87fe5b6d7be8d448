#include <catch2/catch.hpp>
#include <random>
#include <set>
#include <vector>

#include "compiler/buffers/link.h"

namespace hlofarm::compiler {
namespace {

TEST_CASE("bytes are used again once their live range has ended") {
  std::vector<LiveRange> ranges{{100, 0, 1}, {100, 1, 2}, {100, 2, 3}, {200, 4, 4}};
  CHECK(PackArena(ranges, 64) == 256);
  CHECK(ranges[2].offset == ranges[0].offset);
}

TEST_CASE("a buffer leaves no gap that is just too small for the next") {
  std::vector<LiveRange> ranges{{640, 0, 1}, {640, 1, 2}, {704, 2, 3}};
  CHECK(PackArena(ranges, 64) == 640 + 704);
}

TEST_CASE("steps that may run side by side share no bytes where the arena has room") {
  std::vector<LiveRange> ranges{{6400, 0, 0}, {64, 1, 1}, {64, 2, 2}, {64, 3, 3}};
  CHECK(PackArenaLoosely(ranges, 64) == 6400);
  CHECK(std::set{ranges[1].offset, ranges[2].offset, ranges[3].offset}.size() == 3);
}

TEST_CASE("live ranges that overlap in time never overlap in space") {
  std::mt19937 random(GENERATE(1, 2, 3));
  std::vector<LiveRange> ranges(300);
  for (LiveRange& range : ranges) {
    range.bytes = 1 + static_cast<int64_t>(random() % 5000);
    range.first = static_cast<int>(random() % 100);
    range.last = range.first + static_cast<int>(random() % 20);
  }
  const int64_t tight = PackArena(ranges, 64);
  const int64_t size = GENERATE(false, true) ? PackArenaLoosely(ranges, 64) : tight;
  CHECK(size <= tight + tight / 100);
  int faults = 0;
  for (const LiveRange& a : ranges) {
    faults += a.offset % 64 != 0 || a.offset + a.bytes > size;
    for (const LiveRange& b : ranges) {
      faults += &a != &b && a.first <= b.last && b.first <= a.last && a.offset < b.offset + b.bytes &&
                b.offset < a.offset + a.bytes;
    }
  }
  CHECK(faults == 0);
}

}  // namespace
}  // namespace hlofarm::compiler
