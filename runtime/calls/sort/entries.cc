#include "runtime/calls/sort/entries.h"

#include <array>
#include <numeric>
#include <utility>

namespace hlofarm::runtime::sort {
namespace {

// Up to this many entries, comparing all pairs in vectors is quicker than clearing and summing a radix sort's counts.
constexpr size_t kMaxRankedEntries = 96;
constexpr int kDigitBits = 8;
constexpr int kDigits = 32 / kDigitBits;
constexpr uint32_t kRadix = 1 << kDigitBits;

// Each entry goes to the place that the number of lesser codes gives, or just after the equal ones before it.
void SortByRanks(std::span<const Entry> entries, Entry* sorted) {
  constexpr size_t kLanes = 8;
  using Lanes = int32_t __attribute__((vector_size(kLanes * sizeof(int32_t))));
  // Every processor compares signed lanes in one step.
  const auto signed_code = [&](size_t i) { return static_cast<int32_t>(entries[i].code ^ (1U << 31)); };
  std::array<uint8_t, kMaxRankedEntries> taken{};
  for (size_t first = 0; first < entries.size(); first += kLanes) {
    Lanes codes;
    for (size_t lane = 0; lane < kLanes; ++lane) codes[lane] = signed_code(std::min(first + lane, entries.size() - 1));
    Lanes ranks{};
    for (size_t i = 0; i < entries.size(); ++i) ranks -= codes > signed_code(i);
    for (size_t lane = 0; lane < std::min(kLanes, entries.size() - first); ++lane) {
      sorted[ranks[lane] + taken[ranks[lane]]++] = entries[first + lane];
    }
  }
}

uint32_t DigitOf(Entry entry, int digit) { return (entry.code >> (digit * kDigitBits)) % kRadix; }

}  // namespace

std::span<Entry> SortEntries(std::span<Entry> entries, Entry* spare) {
  if (entries.size() <= kMaxRankedEntries) {
    SortByRanks(entries, spare);
    return {spare, entries.size()};
  }
  std::array<std::array<uint32_t, kRadix>, kDigits> counts{};
  for (const Entry entry : entries) {
    for (int digit = 0; digit < kDigits; ++digit) ++counts[digit][DigitOf(entry, digit)];
  }
  for (int digit = 0; digit < kDigits; ++digit) {
    std::array<uint32_t, kRadix>& next = counts[digit];
    if (next[DigitOf(entries[0], digit)] == entries.size()) continue;
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0U);
    for (const Entry entry : entries) spare[next[DigitOf(entry, digit)]++] = entry;
    entries = {std::exchange(spare, entries.data()), entries.size()};
  }
  return entries;
}

}  // namespace hlofarm::runtime::sort
