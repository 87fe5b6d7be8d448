#include "autotune/checking/samples.h"

#include <algorithm>
#include <random>

#include "autotune/checking/reference.h"

namespace hlofarm::autotune {
namespace {

constexpr int kSideOfGrid = 8;
constexpr int kMinSamples = 4;
constexpr int64_t kMaxElementsCheckedWhole = 1 << 14;

// Once the reference has evaluated this many ops, it takes no samples beyond the minimum.
int64_t WorkBudget(options::Effort effort) { return effort == options::Effort::kFull ? 2'000'000 : 60'000; }

// Lists the positions where a few rows cross a few columns, so that the samples share most of what they depend on. The
// corners come first. For a small array, all other positions follow.
std::vector<int64_t> PositionsToSample(const Shape& shape) {
  const int64_t count = shape.Count();
  const int64_t columns = shape.rank() < 2 ? count : shape.dims.back();
  std::mt19937_64 random(count);
  const auto lines = [&](int64_t size, int wanted) {
    Dims chosen{0, size - 1};
    while (std::ssize(chosen) < wanted) chosen.push_back(static_cast<int64_t>(random() % size));
    return chosen;
  };
  const Dims rows = lines(count / columns, kSideOfGrid);
  const Dims across = lines(columns, count == columns ? kSideOfGrid * kSideOfGrid : kSideOfGrid);
  std::vector<int64_t> positions;
  std::vector<bool> is_taken(count <= kMaxElementsCheckedWhole ? count : 0);
  const auto take = [&](int64_t position) {
    if (!is_taken.empty() && is_taken[position]) return;
    if (!is_taken.empty()) is_taken[position] = true;
    positions.push_back(position);
  };
  for (size_t side = 0; side < across.size(); ++side) {
    for (size_t other = 0; other <= std::min(side, rows.size() - 1) && (other == 0 || count > columns); ++other) {
      take(rows[other] * columns + across[side]);
      if (other < side && count > columns) take(rows[side] * columns + across[other]);
    }
  }
  for (int64_t position = 0; position < std::ssize(is_taken); ++position) take(position);
  return positions;
}

// Returns nothing if the NaN reaches the last element of a result, since it may then hide everything else.
std::optional<std::vector<Sample>> TakeSamples(const compiler::Computation& computation, int sm,
                                               std::optional<int> nan_operand, options::Effort effort) {
  const SeededInputs inputs(computation, nan_operand);
  Reference reference(computation, inputs, sm);
  std::vector<std::vector<int64_t>> positions;
  for (int result = 0; result < std::ssize(computation.results); ++result) {
    const Shape& shape = computation.shape(computation.results[result]);
    const ValueWithError last = reference.Element(result, shape.Count() - 1, MaxWorkPerSample(effort));
    if (nan_operand && !reference.gave_up() && (std::isnan(last.value) || last.is_unknown())) return std::nullopt;
    positions.push_back(PositionsToSample(shape));
  }
  std::vector<Sample> samples;
  const size_t rounds = std::ranges::max(positions, {}, &std::vector<int64_t>::size).size();
  for (size_t round = 0; round < rounds && !reference.gave_up(); ++round) {
    if (round >= kMinSamples && reference.work() >= WorkBudget(effort)) break;
    for (int result = 0; result < std::ssize(positions); ++result) {
      if (round >= positions[result].size()) continue;
      const ValueWithError expected = reference.Element(result, positions[result][round], MaxWorkPerSample(effort));
      if (!expected.is_unknown()) samples.push_back({result, positions[result][round], expected});
    }
  }
  return samples;
}

}  // namespace

SampleSet SampleResults(const compiler::Computation& computation, int sm, options::Effort effort) {
  // A library's fused activation may lose a NaN, which ordinary numbers would not show.
  for (const int operand : OperandsOfContraction(computation)) {
    if (auto samples = TakeSamples(computation, sm, operand, effort)) return {operand, *std::move(samples)};
  }
  return {.samples = TakeSamples(computation, sm, std::nullopt, effort).value_or(std::vector<Sample>{})};
}

}  // namespace hlofarm::autotune
