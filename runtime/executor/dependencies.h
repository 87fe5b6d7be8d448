// Finds the steps of a segment that may run side by side.
#pragma once

#include <array>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "artifact/artifact.h"

namespace hlofarm::runtime {

// Takes steps in the order of the program, and says which earlier ones each must wait for. A step waits for those that
// write what it uses, and for those that use what it writes. The steps are also dealt into a few chains, each of which
// runs in order. That bounds the width of the graph, and keeps steps from running far ahead. Not thread-safe.
class DependencyTracker {
 public:
  static constexpr int kMaxChains = 8;

  explicit DependencyTracker(int chains = kMaxChains) : chains_(chains) {}

  // Adds a step whose places refer to `buffers`, of which it only reads the first `read_only`. Returns the numbers of
  // the steps that it waits for. None of those waits for another of them.
  std::vector<int> Add(artifact::ComputationStep step, std::span<const artifact::Slice> buffers, int read_only);

 private:
  // A set of steps that holds all their predecessors, as the latest step of each chain.
  struct Clock {
    Clock() { latest.fill(kNoStep); }
    void Merge(const Clock& other);

    std::array<int, kMaxChains> latest;
  };
  // The steps that have written a range of bytes, and those that have read or written it.
  struct History {
    Clock writers;
    Clock users;
  };
  // Each entry of a buffer's map describes the bytes from its offset up to the next entry's.
  using Ranges = std::map<int64_t, History>;
  static constexpr int kNoStep = -1;

  // Returns the histories of the slice's bytes, and splits ranges at its ends.
  std::pair<Ranges::iterator, Ranges::iterator> HistoriesOf(const artifact::Slice& slice);
  int ChooseChain(const Clock& awaited) const;

  const int chains_;
  std::map<std::pair<artifact::Space, int>, Ranges> buffers_;
  std::vector<Clock> clocks_;  // For each step, itself and its predecessors.
  Clock all_;
  Clock library_calls_;
};

}  // namespace hlofarm::runtime
