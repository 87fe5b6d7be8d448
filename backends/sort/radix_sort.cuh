// Sorts long rows by one digit after another, reading and writing each key once for a digit (Adinets and Merrill's
// Onesweep). ClearRadixState and CountDigits run once, and then SortByDigit runs once for each byte of the keys.
#pragma once

#include "backends/sort/keys.cuh"

namespace hlofarm::kernels {

// What the launches share in scratch memory. S::Word is an unsigned type that holds S::kLength << kStageBits.
template <typename S>
struct RadixState {
  static constexpr int kDigits = sizeof(KeyOf<S>);
  static constexpr int kTile = S::kThreads * S::kItems;
  static constexpr int kTiles = (S::kLength + kTile - 1) / kTile;
  static constexpr int kStageBits = 5;

  // For each tile and value of the current digit, a count and then a stage. Stage 2 * digit + 1 says that the count is
  // the tile's own. The next stage says that it is the place where the following tile starts to write such keys.
  S::Word progress[S::kRows][kTiles][kRadix];
  u32 counts[S::kRows][kDigits][kRadix];
  // How many blocks have started, over all digits. A block takes its tile from this, so all tiles before it are
  // running.
  u64 tickets;
};

template <typename S>
__device__ void ClearRadixState(u64* state) {
  constexpr s64 kWords = sizeof(RadixState<S>) / sizeof(u64);
  for (s64 i = s64{blockIdx.x} * S::kThreads + threadIdx.x; i < kWords; i += s64{gridDim.x} * S::kThreads) state[i] = 0;
}

// The grid has the same number of blocks for each row.
template <typename S>
__device__ void CountDigits(const KeyOf<S>* __restrict__ keys, RadixState<S>* state) {
  using Key = KeyOf<S>;
  using State = RadixState<S>;
  __shared__ u32 counts[State::kDigits][kRadix];
  const int thread = static_cast<int>(threadIdx.x);
  const int blocks = static_cast<int>(gridDim.x / S::kRows);
  const s64 row = blockIdx.x / blocks;
  for (int i = thread; i < State::kDigits * kRadix; i += S::kThreads) counts[i / kRadix][i % kRadix] = 0;
  __syncthreads();
  for (int tile = static_cast<int>(blockIdx.x % blocks); tile < State::kTiles; tile += blocks) {
    const int first = tile * State::kTile + thread;
    Key items[S::kItems];
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) {
      items[i] = first + i * S::kThreads < S::kLength ? keys[row * S::kLength + first + i * S::kThreads] : 0;
    }
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) {
      if (first + i * S::kThreads >= S::kLength) continue;
      const Key code = CodeOf<S>(items[i]);
#pragma unroll
      for (int digit = 0; digit < State::kDigits; ++digit) atomicAdd(&counts[digit][DigitOf(code, digit)], 1U);
    }
  }
  __syncthreads();
  for (int i = thread; i < State::kDigits * kRadix; i += S::kThreads) {
    const u32 count = counts[i / kRadix][i % kRadix];
    if (count > 0) atomicAdd(&state->counts[row][i / kRadix][i % kRadix], count);
  }
}

// Returns the lanes that have the caller's value. The hardware's own match is slow where the values differ, so they
// vote on each bit. Written in C++, that takes twice the instructions.
__device__ inline u32 LanesWithValue(u32 value) {
#ifdef __CUDACC__
  u32 lanes = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    u32 agreeing;
    asm volatile(R"({
        .reg .pred is_set;
        and.b32 %0, %1, %2;
        setp.ne.u32 is_set, %0, 0;
        vote.sync.ballot.b32 %0, is_set, 0xffffffff;
        @!is_set not.b32 %0, %0;
      })"
                 : "=r"(agreeing)
                 : "r"(value), "r"(1U << bit));
    lanes &= agreeing;
  }
  return lanes;
#else
  return __match_any_sync(kAllLanes, value);
#endif
}

// Returns the sum of the terms of the threads below this one, for the first kRadix threads. The whole block calls it.
__device__ inline u32 SumBelowValue(u32 term, u32 (&of_warps)[kRadix / kWarpSize]) {
  const u32 warp = threadIdx.x / kWarpSize;
  u32 sum = threadIdx.x < kRadix ? SumThroughLane(term) : 0;
  if (threadIdx.x < kRadix && threadIdx.x % kWarpSize == kWarpSize - 1) of_warps[warp] = sum;
  __syncthreads();
#pragma unroll
  for (int other = 0; other + 1 < kRadix / kWarpSize; ++other) sum += other < warp ? of_warps[other] : 0;
  return sum - term;
}

// Adds up the counts of the tiles before `tile`, back to one that knows its place. `progress` is that of the row's
// first tile, at the caller's value. It reads several tiles at once, because each read takes long.
template <typename State, typename Word>
__device__ u32 LookBack(const volatile Word* progress, int tile, u32 counted_stage) {
  constexpr int kTilesAtOnce = 4;
  u32 sum = 0;
  while (true) {
    Word words[kTilesAtOnce];
#pragma unroll
    for (int i = 0; i < kTilesAtOnce; ++i) words[i] = progress[s64{max(tile - 1 - i, 0)} * kRadix];
#pragma unroll
    for (int i = 0; i < kTilesAtOnce; ++i) {
      const u32 stage = words[i] % (1U << State::kStageBits);
      if (stage < counted_stage) break;
      sum += static_cast<u32>(words[i] >> State::kStageBits);
      if (stage > counted_stage) return sum;
      --tile;
    }
  }
}

// Moves one tile to its places in the order of the next digit. The last digit writes only the kept elements. The
// dynamic shared memory holds a tile of keys, and a tile of the payload if there is one.
template <typename S>
__device__ void SortByDigit(const KeyOf<S>* keys, const u32* __restrict__ payload, KeyOf<S>* __restrict__ out_keys,
                            u32* __restrict__ out_payload, RadixState<S>* state) {
  using Key = KeyOf<S>;
  static_assert(S::kThreads >= kRadix, "each value of a digit has a thread");
  using State = RadixState<S>;
  using Word = S::Word;
  constexpr int kWarps = S::kThreads / kWarpSize;
  __shared__ u64 ticket;
  __shared__ u32 slots_of_warps[kWarps][kRadix];  // First how many keys a warp has of each value, then where they go.
  __shared__ u32 shifts[kRadix];                  // What takes a key from its slot in the tile to its place in the row.
  __shared__ u32 sums_of_warps[2][kRadix / kWarpSize];
  Key* const tile_keys = DynamicShared();
  u32* const tile_payload = reinterpret_cast<u32*>(tile_keys + State::kTile);
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarpSize;
  u32* const own_slots = slots_of_warps[thread / kWarpSize];

  if (thread == 0) ticket = atomicAdd(&state->tickets, u64{1});
#pragma unroll
  for (int value = 0; value < kRadix; value += kWarpSize) own_slots[value + lane] = 0;
  __syncthreads();
  const int digit = static_cast<int>(ticket / (S::kRows * State::kTiles));
  const s64 row = static_cast<s64>(ticket / State::kTiles % S::kRows);
  const int tile = static_cast<int>(ticket % State::kTiles);
  const int size = min(S::kLength - tile * State::kTile, State::kTile);

  const int first_slot = SlotOfItem<S::kItems>(0);
  const s64 first = row * S::kLength + tile * State::kTile + first_slot;
  const auto exists = [remaining = size - first_slot](int i) { return i * kWarpSize < remaining; };
  Key items[S::kItems];
#pragma unroll
  for (int i = 0; i < S::kItems; ++i) items[i] = exists(i) ? keys[first + i * kWarpSize] : 0;

  // Each rank has the key's value in its low bits, and above them how many keys of the warp come before it with that
  // value. A missing key gets the greatest value, which puts it past `size`. No tile looks back at such a count.
  u32 ranks[S::kItems];
#pragma unroll
  for (int i = 0; i < S::kItems; ++i) {
    const u32 value = exists(i) ? DigitOf(CodeOf<S>(items[i]), digit) : kRadix - 1;
    const u32 peers = LanesWithValue(value);
    const u32 rank = own_slots[value] + __popc(peers & LanesBelow());
    __syncwarp();
    if (peers >> lane == 1) own_slots[value] = rank + 1;
    __syncwarp();
    ranks[i] = rank << kDigitBits | value;
    asm volatile("" : "+r"(ranks[i]));  // Otherwise the compiler keeps the parts, in twice the registers.
  }
  __syncthreads();

  // From here on, the first kRadix threads each serve one value.
  const bool has_value = thread < kRadix;
  volatile Word* const progress = &state->progress[row][0][thread % kRadix];
  const u32 counted_stage = 2 * digit + 1;
  u32 count = 0;
  if (has_value) {
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) count += slots_of_warps[warp][thread];
    if (tile > 0) progress[s64{tile} * kRadix] = Word{count} << State::kStageBits | counted_stage;
  }
  const u32 first_of_value = SumBelowValue(count, sums_of_warps[0]);
  if (has_value) {
    u32 slot = first_of_value;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const u32 of_warp = slots_of_warps[warp][thread];
      slots_of_warps[warp][thread] = slot;
      slot += of_warp;
    }
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < S::kItems; ++i) {
    ranks[i] = (ranks[i] >> kDigitBits) + own_slots[ranks[i] % kRadix];
    tile_keys[ranks[i]] = items[i];
  }
  if (S::kPayload == Payload::kPlaces && digit == 0) {
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) tile_payload[ranks[i]] = tile * State::kTile + first_slot + i * kWarpSize;
  } else if (S::kPayload != Payload::kNone) {
    u32 words[S::kItems];
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) words[i] = exists(i) ? payload[first + i * kWarpSize] : 0;
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) tile_payload[ranks[i]] = words[i];
  }

  u32 place = 0;
  if (tile == 0) place = SumBelowValue(has_value ? state->counts[row][digit][thread] : 0, sums_of_warps[1]);
  if (has_value) {
    if (tile > 0) place = LookBack<State>(progress, tile, counted_stage);
    progress[s64{tile} * kRadix] = Word{place + count} << State::kStageBits | (counted_stage + 1);
    shifts[thread] = place - first_of_value;
  }
  __syncthreads();

  const u32 out_length = digit + 1 == State::kDigits ? S::kKept : S::kLength;
  out_keys += row * out_length;
  out_payload += row * out_length;
#pragma unroll
  for (int i = 0; i < S::kItems; ++i) {
    // Writing the last key several times is quicker than a branch.
    const int slot = min(i * S::kThreads + thread, size - 1);
    const Key key = tile_keys[slot];
    const u32 target = shifts[DigitOf(CodeOf<S>(key), digit)] + slot;
    if (S::kKept < S::kLength && target >= out_length) continue;
    out_keys[target] = key;
    if constexpr (S::kPayload != Payload::kNone) out_payload[target] = tile_payload[slot];
  }
}

}  // namespace hlofarm::kernels
