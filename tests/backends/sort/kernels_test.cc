// Runs the GPU's sorting kernels in the emulator.
#include <catch2/catch.hpp>
#include <numeric>

#include "tests/support/cuda_emulator.h"
#include "tests/support/sorting.h"
// The emulator must come before the kernels.
#include "backends/sort/merge_sort.cuh"
#include "backends/sort/radix_select.cuh"
#include "backends/sort/radix_sort.cuh"

namespace hlofarm::kernels {
namespace {

// Sorts signed integers in descending order, with their places.
template <typename KeyType, int kRowCount, int kRowLength, int kKeptCount, int kBlockThreads, int kThreadItems>
struct Sizes {
  using Key = KeyType;
  using Word = u32;
  static constexpr u64 kFlip = ~(u64{1} << (8 * sizeof(Key) - 1)), kNegativeFlip = 0, kNanAbove = ~u64{0},
                       kOtherZero = 0;
  static constexpr Payload kPayload = Payload::kPlaces;
  static constexpr s64 kRows = kRowCount;
  static constexpr int kLength = kRowLength, kKept = kKeptCount, kThreads = kBlockThreads, kItems = kThreadItems;
  static constexpr int kTeam = (kLength + kItems - 1) / kItems;
};

// The input of a kernel, and room for its output.
template <typename S, typename Key = S::Key>
struct Arrays {
  Arrays() {
    const Tensor random =
        ArraysToSort({{IntegerType(8 * sizeof(Key), /*is_signed=*/true), {S::kRows * S::kLength}}})[0];
    std::memcpy(keys.data(), random.data(), random.bytes().size());
  }

  // Returns the places of the greatest S::kKept keys from `begin` up to `end` of a row.
  std::vector<u32> Greatest(int row, int begin, int end) const {
    std::vector<u32> places(end - begin);
    std::iota(places.begin(), places.end(), begin);
    std::ranges::sort(places, {}, [&](u32 place) {
      return std::pair(~static_cast<std::make_signed_t<Key>>(keys[row * S::kLength + place]), place);
    });
    places.resize(std::min(S::kKept, end - begin));
    return places;
  }

  // Checks that the output continues with these elements of a row.
  void Expect(int row, const std::vector<u32>& places) {
    CHECK(std::ranges::equal(std::span(out_places).subspan(checked, places.size()), places));
    CHECK(
        std::ranges::all_of(places, [&](u32 place) { return out_keys[checked++] == keys[row * S::kLength + place]; }));
  }

  void ExpectSortedRows() {
    for (int row = 0; row < S::kRows; ++row) Expect(row, Greatest(row, 0, S::kLength));
  }

  std::vector<Key> keys = std::vector<Key>(S::kRows * S::kLength);
  std::vector<Key> out_keys = keys;
  std::vector<u32> out_places = std::vector<u32>(keys.size());
  size_t checked = 0;
};

TEMPLATE_TEST_CASE("the emulated merge sort orders several rows in a block", "[sort]", (Sizes<u32, 11, 61, 61, 64, 5>),
                   (Sizes<u64, 2, 500, 7, 192, 3>), (Sizes<u8, 40, 2, 2, 32, 3>)) {
  using S = TestType;
  Arrays<S> arrays;
  Emulate(CeilDiv(S::kRows, S::kThreads / S::kTeam), S::kThreads,
          [&] { MergeSort<S>(arrays.keys.data(), nullptr, arrays.out_keys.data(), arrays.out_places.data()); });
  arrays.ExpectSortedRows();
}

TEMPLATE_TEST_CASE("the emulated selection keeps the first keys of each tile, and equal ones in order", "[sort]",
                   (Sizes<u32, 2, 1030, 20, 64, 8>), (Sizes<u64, 1, 3000, 300, 96, 32>), (Sizes<u8, 2, 90, 1, 32, 3>)) {
  using S = TestType;
  constexpr int kTile = S::kThreads * S::kItems;
  Arrays<S> arrays;
  Emulate(S::kRows * CeilDiv(S::kLength, kTile), S::kThreads,
          [&] { SelectInTiles<S>(arrays.keys.data(), nullptr, arrays.out_keys.data(), arrays.out_places.data()); });
  for (int row = 0; row < S::kRows; ++row) {
    for (int begin = 0; begin < S::kLength; begin += kTile) {
      std::vector<u32> places = arrays.Greatest(row, begin, std::min(begin + kTile, S::kLength));
      // They come either sorted or in the row's order.
      if (std::ranges::is_sorted(std::span(arrays.out_places).subspan(arrays.checked, places.size())))
        std::ranges::sort(places);
      arrays.Expect(row, places);
    }
  }
}

TEST_CASE("the emulated radix sort orders rows of several tiles", "[sort]") {
  using S = Sizes<u16, 2, 1300, 1000, 288, 2>;
  Arrays<S> arrays;
  Arrays<S> middle;
  RadixState<S> state;
  std::memset(&state, 0xff, sizeof(state));
  Emulate(2, S::kThreads, [&] { ClearRadixState<S>(reinterpret_cast<u64*>(&state)); });
  Emulate(2 * S::kRows, S::kThreads, [&] { CountDigits<S>(arrays.keys.data(), &state); });
  const auto sort_by_digit = [&](const u16* keys, const u32* places, Arrays<S>& to) {
    Emulate(S::kRows * RadixState<S>::kTiles, S::kThreads,
            [&] { SortByDigit<S>(keys, places, to.out_keys.data(), to.out_places.data(), &state); });
  };
  sort_by_digit(arrays.keys.data(), nullptr, middle);
  sort_by_digit(middle.out_keys.data(), middle.out_places.data(), arrays);
  arrays.ExpectSortedRows();
}

}  // namespace
}  // namespace hlofarm::kernels
