#include "runtime/executor/dependencies.h"

#include <bitset>
#include <catch2/catch.hpp>
#include <random>

#include "artifact/written_buffers.h"

namespace hlofarm::runtime {
namespace {

using artifact::Slice;
using Steps = std::vector<int>;

const artifact::CopyBytesStep kCopy{.from = {0}, .to = {1}};

Slice Scratch(int64_t offset, int64_t bytes) { return {.offset = offset, .bytes = bytes}; }

Steps Add(DependencyTracker& tracker, const Slice& from, const Slice& to,
          const artifact::ComputationStep& step = kCopy) {
  return tracker.Add(step, std::vector{from, to}, /*read_only=*/1);
}

TEST_CASE("readers of one array run side by side, and its next writer waits for them all") {
  DependencyTracker tracker(4);
  const Slice argument{artifact::Space::kArgument, 0, 0, 8};
  CHECK(Add(tracker, argument, Scratch(0, 8)).empty());
  CHECK(Add(tracker, Scratch(0, 8), Scratch(8, 8)) == Steps{0});
  CHECK(Add(tracker, Scratch(0, 4), Scratch(16, 8)) == Steps{0});
  CHECK(Add(tracker, argument, Scratch(2, 4)) == Steps{1, 2});
}

TEST_CASE("calls of a library that may keep memory of its own stay in order") {
  const std::string handler = GENERATE("cublaslt.matmul", "cufft.transform");
  const artifact::ExternalCall call{.handler = handler, .buffers = {{0}, {1}}};
  DependencyTracker tracker(4);
  Add(tracker, Scratch(0, 8), Scratch(8, 8), call);
  CHECK(Add(tracker, Scratch(0, 8), Scratch(16, 8), call).empty() == (handler == "cublaslt.matmul"));
}

TEST_CASE("a call of an older artifact may write any of its buffers") {
  artifact::CallStep call{.buffers = std::vector<Slice>(5)};
  CHECK(artifact::CountReadOnlyBuffers(call) == 0);
  artifact::NoteResultCount(call, 1);
  CHECK(artifact::CountReadOnlyBuffers(call) == 3);
}

TEST_CASE("random steps wait for every earlier one that they conflict with") {
  constexpr int kSteps = 200;
  const int chains = GENERATE(1, 2, 5);
  std::mt19937 random(chains);
  const auto draw = [&] {
    const int64_t offset = static_cast<int64_t>(random() % 200);
    return Scratch(offset, 1 + static_cast<int64_t>(random() % 16));
  };
  const auto overlap = [](const Slice& a, const Slice& b) {
    return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
  };
  DependencyTracker tracker(chains);
  std::vector<Slice> reads;
  std::vector<Slice> writes;
  std::vector<std::bitset<kSteps>> follows(kSteps);
  int races = 0;
  int free_pairs = 0;
  for (int step = 0; step < kSteps; ++step) {
    reads.push_back(draw());
    writes.push_back(draw());
    for (const int earlier : Add(tracker, reads[step], writes[step])) (follows[step] |= follows[earlier]).set(earlier);
    for (int earlier = 0; earlier < step; ++earlier) {
      if (follows[step][earlier]) continue;
      ++free_pairs;
      races += overlap(writes[earlier], reads[step]) || overlap(writes[earlier], writes[step]) ||
               overlap(reads[earlier], writes[step]);
    }
  }
  CHECK(races == 0);
  CHECK((free_pairs > 0) == (chains > 1));
}

}  // namespace
}  // namespace hlofarm::runtime
