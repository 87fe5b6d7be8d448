// Sorts rows that fit in a block's shared memory. A team of S::kTeam threads takes each row, and a block holds as many
// teams as it can. Each thread sorts its own items in registers, and then the team merges pairs of runs.
#pragma once

#include "backends/sort/keys.cuh"

namespace hlofarm::kernels {

template <typename Entry, int kItems>
__device__ void SortInRegisters(Entry (&items)[kItems]) {
#pragma unroll
  for (int round = 0; round < kItems; ++round) {
#pragma unroll
    for (int i = round % 2; i + 1 < kItems; i += 2) {
      const Entry a = items[i];
      const Entry b = items[i + 1];
      const bool swaps = b < a;
      items[i] = swaps ? b : a;
      items[i + 1] = swaps ? a : b;
    }
  }
}

// Sets `items` to what lies at `first` and after it once the runs from `begin` to `middle` and from `middle` to `end`
// are merged. It may read the entry at `end`.
template <typename Entry, int kItems>
__device__ void MergeRuns(const Entry* row, int begin, int middle, int end, int first, Entry (&items)[kItems]) {
  // A binary search finds where the merge has got to in each run.
  int left = max(begin, first - (end - middle));
  for (int limit = min(first, middle); left < limit;) {
    const int probe = (left + limit) / 2;
    if (row[probe] < row[middle + first - probe - 1]) {
      left = probe + 1;
    } else {
      limit = probe;
    }
  }
  int right = middle + first - left;
  Entry a = row[left];
  Entry b = row[right];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const bool takes_right = right < end && (left >= middle || b < a);
    items[i] = takes_right ? b : a;
    right += takes_right ? 1 : 0;
    left += takes_right ? 0 : 1;
    const Entry next = row[takes_right ? right : left];
    a = takes_right ? a : next;
    b = takes_right ? next : b;
  }
}

// The shared memory holds an entry for each item of the block, and one more. An odd S::kItems avoids bank conflicts.
template <typename S>
__device__ void MergeSort(const KeyOf<S>* __restrict__ keys, const u32* __restrict__ payload,
                          KeyOf<S>* __restrict__ out_keys, u32* __restrict__ out_payload) {
  using Key = KeyOf<S>;
  using Entry = EntryOf<Key>;
  constexpr int kPadded = S::kTeam * S::kItems;
  constexpr int kTeams = S::kThreads / S::kTeam;
  Entry* const entries = DynamicShared();
  const int thread = static_cast<int>(threadIdx.x);
  const s64 first_row = s64{blockIdx.x} * kTeams;
  const int rows = static_cast<int>(min(S::kRows - first_row, s64{kTeams}));

#pragma unroll
  for (int i = 0; i < S::kItems; ++i) {
    const int slot = i * S::kThreads + thread;
    const int row = slot / kPadded;
    const int place = slot % kPadded;
    const bool exists = row < rows && place < S::kLength;
    const Key bits = exists ? keys[first_row * S::kLength + (row * S::kLength + place)] : 0;
    entries[slot] = Entry::Of(exists ? CodeOf<S>(bits) : ~Key{0}, place);
  }
  __syncthreads();

  Entry items[S::kItems];
  Entry* const own = entries + thread * S::kItems;
#pragma unroll
  for (int i = 0; i < S::kItems; ++i) items[i] = own[i];
  SortInRegisters(items);
  const int member = thread % S::kTeam;
#pragma unroll 1
  for (int run = 1;; run *= 2) {
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) own[i] = items[i];
    __syncthreads();
    if (run >= S::kTeam) break;
    // Runs are counted in threads here.
    const int begin = member & -(2 * run);
    if (thread / S::kTeam < rows) {
      MergeRuns(own - member * S::kItems, begin * S::kItems, min(begin + run, S::kTeam) * S::kItems,
                min(begin + 2 * run, S::kTeam) * S::kItems, member * S::kItems, items);
    }
    __syncthreads();
  }

#pragma unroll
  for (int first = 0; first < kTeams * S::kKept; first += S::kThreads) {
    const int slot = first + thread;
    const int row = slot / S::kKept;
    if (row >= rows) continue;
    CopyElement<S>(keys, payload, first_row + row, entries[row * kPadded + slot % S::kKept].place(), out_keys,
                   out_payload, first_row * S::kKept + slot);
  }
}

}  // namespace hlofarm::kernels
