#include "backends/sort/gpu_sort.h"

#include <bit>

namespace hlofarm::backends {
namespace {

using artifact::Place;
using runtime::SortRows;

// These repeat the kernels' constants.
constexpr int64_t kWarpSize = 32;
constexpr int64_t kRadix = 256;
constexpr int kStageBits = 5;
constexpr int64_t kPayloadBytes = 4;

constexpr int64_t kBlockThreads = 256;  // This is for the kernels that can choose freely.
constexpr int64_t kMaxBlockThreads = 1024;
constexpr int64_t kScratchAlignment = 256;
// With fewer keys than this, most of a GPU is idle, so threads should each take few.
constexpr int64_t kKeysToFillGpu = 1 << 20;
// A kernel that loops over its work needs no more blocks than this.
constexpr int64_t kBlocksToFillGpu = 1024;
// Selecting first pays if it shortens a row this many times, and the row is long enough to occupy a few warps.
constexpr int64_t kMinSelectionRatio = 4;
constexpr int64_t kMinSelectionLength = 256;
// A radix sort gives each row a block at least, which shorter rows leave mostly idle.
constexpr int64_t kMinRadixLength = 2048;

// Returns how much shared memory a block can have on every GPU of this generation.
int64_t MaxSharedBytes(int sm) { return sm >= 80 ? 96 << 10 : 48 << 10; }

int64_t ElementBytes(const SortRows& sort) { return sort.key_bytes + (sort.sorted_payload ? kPayloadBytes : 0); }

// Turns a sort into launches. After each selection, `sort_` describes what is left to do.
class Planner {
 public:
  Planner(const SortRows& sort, const GpuSortOptions& options, int sm, int scratch_buffer)
      : sort_(sort), options_(options), sm_(sm), scratch_buffer_(scratch_buffer) {}

  GpuSortPlan Plan() && {
    while (AddSelection()) {
    }
    if (!AddMergeSort()) AddRadixSort();
    return std::move(plan_);
  }

 private:
  // The keys and the payload that a kernel reads or writes. If there is no payload, any place stands in for it.
  struct Arrays {
    Place keys;
    Place payload;
  };

  Arrays Inputs() const { return {sort_.keys, sort_.payload.value_or(sort_.keys)}; }
  Arrays Outputs() const { return {sort_.sorted_keys, sort_.sorted_payload.value_or(sort_.sorted_keys)}; }

  Place Allocate(int64_t bytes) {
    const int64_t offset = RoundUp(plan_.scratch_bytes, kScratchAlignment);
    plan_.scratch_bytes = offset + bytes;
    return {scratch_buffer_, offset};
  }

  Arrays AllocateRows(int64_t length) {
    const Place keys = Allocate(sort_.outer * length * sort_.key_bytes);
    return {keys, sort_.sorted_payload ? Allocate(sort_.outer * length * kPayloadBytes) : keys};
  }

  // Returns a launch with the struct S that keys.cuh describes. `members` are further ones.
  CudaLaunch LaunchOf(std::string_view file, int64_t threads, int64_t items, std::string_view members = "") const {
    const runtime::KeyCoding& coding = sort_.coding;
    const std::string_view payload = sort_.payload ? "kArray" : sort_.sorted_payload ? "kPlaces" : "kNone";
    return {.header = Cat("backends/sort/", file),
            .definitions = Cat(
                "struct S {\n  using Key = u", 8 * sort_.key_bytes, ";\n  static constexpr u64 kFlip = ", coding.flip,
                "U, kNegativeFlip = ", coding.negative_flip, "U, kNanAbove = ", coding.nan_above,
                "U, kOtherZero = ", coding.other_zero, "U;\n  static constexpr Payload kPayload = Payload::", payload,
                ";\n  static constexpr s64 kRows = ", sort_.outer, ";\n  static constexpr int kLength = ", sort_.length,
                ", kKept = ", sort_.kept, ", kThreads = ", threads, ", kItems = ", items, ";\n  ", members, "\n};"),
            .threads = threads};
  }

  void Add(CudaLaunch launch, std::string_view function, int64_t blocks, std::vector<Place> arguments,
           int64_t dynamic_shared_bytes = 0) {
    launch.function = Cat(function, "<S>");
    launch.blocks = blocks;
    launch.arguments = std::move(arguments);
    launch.dynamic_shared_bytes = dynamic_shared_bytes;
    plan_.launches.push_back(std::move(launch));
  }

  static std::vector<Place> Arguments(Arrays from, Arrays to) { return {from.keys, from.payload, to.keys, to.payload}; }

  // Returns false if a selection does not pay.
  bool AddSelection() {
    if (options_.select_items == 0 || sort_.length < kMinSelectionLength) return false;
    // A second launch costs more than a few short rows take to sort.
    if (sort_.length <= 2 * kMaxBlockThreads && sort_.outer * sort_.length < kKeysToFillGpu) return false;
    const int64_t least_tile = std::max(kBlockThreads * options_.select_items, 2 * kMinSelectionRatio * sort_.kept);
    const int64_t tiles = CeilDiv(sort_.length, std::min(least_tile, kMaxBlockThreads * options_.select_items));
    const int64_t share = CeilDiv(sort_.length, tiles);
    if (share < kMinSelectionRatio * sort_.kept) return false;
    const int64_t threads = RoundUp(CeilDiv(share, options_.select_items), kWarpSize);
    const int64_t items = CeilDiv(share, threads);
    const int64_t full_tiles = (sort_.length - 1) / (threads * items);
    const int64_t length = full_tiles * sort_.kept + std::min(sort_.kept, sort_.length - full_tiles * threads * items);
    const Arrays selected = AllocateRows(length);
    Add(LaunchOf("radix_select.cuh", threads, items), "SelectInTiles", sort_.outer * (full_tiles + 1),
        Arguments(Inputs(), selected));
    sort_.keys = selected.keys;
    if (sort_.sorted_payload) sort_.payload = selected.payload;
    sort_.length = length;
    return true;
  }

  // Returns false if a row does not fit in a block.
  bool AddMergeSort() {
    if (options_.merge_items == 0) return false;
    // The rounds of merging depend on the power of two that holds a team, so the items are as few as that allows.
    const int64_t whole_team = std::bit_ceil<uint64_t>(CeilDiv(sort_.length, options_.merge_items));
    const int64_t items = CeilDiv(sort_.length, std::min(whole_team, kMaxBlockThreads)) | 1;
    const int64_t team = CeilDiv(sort_.length, items);
    const int64_t teams = std::clamp<int64_t>(kBlockThreads / team, 1, sort_.outer);
    const int64_t threads = RoundUp(teams * team, kWarpSize);
    const int64_t entry_bytes = sort_.key_bytes == sizeof(uint64_t) ? 16 : 8;
    const int64_t shared_bytes = (threads * items + 1) * entry_bytes;
    if (shared_bytes > MaxSharedBytes(sm_)) return false;
    Add(LaunchOf("merge_sort.cuh", threads, items, Cat("static constexpr int kTeam = ", team, ";")), "MergeSort",
        CeilDiv(sort_.outer, threads / team), Arguments(Inputs(), Outputs()), shared_bytes);
    return true;
  }

  void AddRadixSort() {
    const int64_t tile = options_.radix_threads * options_.radix_items;
    const int64_t tiles = CeilDiv(sort_.length, tile);
    const int64_t digits = sort_.key_bytes;
    const int64_t word_bytes = tiles * tile < (int64_t{1} << (32 - kStageBits)) ? 4 : 8;
    const int64_t state_bytes =
        sort_.outer * kRadix * (tiles * word_bytes + digits * sizeof(uint32_t)) + sizeof(uint64_t);
    const Place state = Allocate(state_bytes);
    const CudaLaunch launch = LaunchOf("radix_sort.cuh", options_.radix_threads, options_.radix_items,
                                       Cat("using Word = u", 8 * word_bytes, ";"));
    Add(launch, "ClearRadixState", std::min(CeilDiv(state_bytes, launch.threads * sizeof(uint64_t)), kBlocksToFillGpu),
        {state});
    Add(launch, "CountDigits", sort_.outer * std::min(tiles, CeilDiv(kBlocksToFillGpu, sort_.outer)),
        {sort_.keys, state});

    // The digits go to and fro between two arrays. The output is one of them if it has room.
    Arrays other = digits > 2 && sort_.kept < sort_.length ? AllocateRows(sort_.length) : Outputs();
    Arrays next = digits > 1 ? AllocateRows(sort_.length) : Outputs();
    Arrays from = Inputs();
    for (int64_t digit = 0; digit < digits; ++digit) {
      const Arrays to = digit + 1 == digits ? Outputs() : std::exchange(next, other);
      Add(launch, "SortByDigit", sort_.outer * tiles, compiler::Concat(Arguments(from, to), {state}),
          tile * ElementBytes(sort_));
      from = other = to;
    }
  }

  SortRows sort_;
  const GpuSortOptions options_;
  const int sm_;
  const int scratch_buffer_;
  GpuSortPlan plan_;
};

}  // namespace

std::vector<GpuSortOptions> ListGpuSortOptions(const SortRows& sort, int sm) {
  const bool fills_gpu = sort.outer * sort.length >= kKeysToFillGpu;
  const bool has_long_keys = sort.key_bytes == sizeof(uint64_t);
  // A radix sort of one or two digits beats merging once a row fills most of a tile.
  const bool prefers_radix = fills_gpu && sort.key_bytes <= 2 && sort.kept > kMinRadixLength;
  const GpuSortOptions usual{.merge_items = prefers_radix   ? 0
                                            : !fills_gpu    ? 5
                                            : has_long_keys ? 11
                                                            : 17,
                             .radix_threads = kRadix,
                             .radix_items = !fills_gpu      ? 8
                                            : has_long_keys ? 12
                                                            : 16,
                             .select_items = fills_gpu && !has_long_keys ? 32 : 16};
  std::vector<GpuSortOptions> listed;
  std::vector<std::vector<std::string>> known;
  const auto consider = [&](const auto& change) {
    GpuSortOptions options = usual;
    change(options);
    // The radix sort also has counts in shared memory, for each warp and for the block.
    const int64_t count_bytes = (options.radix_threads / kWarpSize + 2) * kRadix * sizeof(uint32_t);
    if (options.radix_threads * options.radix_items * ElementBytes(sort) + count_bytes > MaxSharedBytes(sm)) return;
    auto launches = compiler::ListOf<std::vector<std::string>>(
        PlanGpuSort(sort, options, sm, 0).launches, [](const CudaLaunch& launch) { return launch.definitions; });
    if (std::ranges::count(known, launches) > 0) return;
    known.push_back(std::move(launches));
    listed.push_back(options);
  };
  consider([](GpuSortOptions&) {});
  for (const int64_t items : {5, 11, 17}) consider([&](GpuSortOptions& options) { options.merge_items = items; });
  if (sort.length > kMinRadixLength) consider([](GpuSortOptions& options) { options.merge_items = 0; });
  for (const int64_t items : {8, 16, 32}) consider([&](GpuSortOptions& options) { options.select_items = items; });
  if (sort.length <= 2 * kMaxBlockThreads) consider([](GpuSortOptions& options) { options.select_items = 0; });
  for (const auto [threads, items] :
       {std::pair{256, 8}, {256, 16}, {256, 24}, {384, 16}, {384, 20}, {512, 12}, {512, 16}}) {
    consider([&](GpuSortOptions& options) {
      options.radix_threads = threads;
      options.radix_items = items;
    });
  }
  return listed;
}

GpuSortPlan PlanGpuSort(const SortRows& sort, const GpuSortOptions& options, int sm, int scratch_buffer) {
  return Planner(sort, options, sm, scratch_buffer).Plan();
}

}  // namespace hlofarm::backends
