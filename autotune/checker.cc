#include "autotune/checker.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace hlofarm {
namespace {

constexpr size_t kMaxSuspects = 4;
constexpr int64_t kStretch = 256;

double Median(std::vector<double> numbers) {
  if (numbers.empty()) return 0;
  std::ranges::nth_element(numbers, numbers.begin() + std::ssize(numbers) / 2);
  return numbers[numbers.size() / 2];
}

// A loop that the compiler turns into vector code, for the types that large results have. Bits hold the top of an f32.
template <typename Bits>
bool AreClose(const Tensor& a, const Tensor& b, int64_t first, int64_t end, float absolute, float relative) {
  const auto at = [](const Tensor& tensor, int64_t i) {
    return std::bit_cast<float>(uint32_t{reinterpret_cast<const Bits*>(tensor.data())[i]} << (32 - 8 * sizeof(Bits)));
  };
  int close = 1;
  for (int64_t i = first; i < end; ++i)
    close &= static_cast<int>(std::abs(at(a, i) - at(b, i)) <= absolute + relative * std::abs(at(b, i)));
  return close != 0;
}

// How many tolerances apart two elements are, and their position.
using Suspects = std::vector<std::pair<double, int64_t>>;

void AddSuspects(const Tensor& result, const Tensor& passed, int64_t origin, Tolerance tolerance, Suspects& worst) {
  const Type type = result.type();
  const int64_t count = result.shape().Count();
  const uint64_t junk = uint64_t{kJunk} * 0x0101010101010101 >> (64 - 8 * ByteWidth(type));
  for (int64_t first = 0; first < count; first += kStretch) {
    const int64_t end = std::min(first + kStretch, count);
    if (type == Type::kF32 && AreClose<uint32_t>(result, passed, first, end, tolerance.absolute, tolerance.relative))
      continue;
    if (type == Type::kBF16 && AreClose<uint16_t>(result, passed, first, end, tolerance.absolute, tolerance.relative))
      continue;
    for (int64_t i = first; i < end; ++i) {
      const interpreter::Element a = interpreter::Load(result, i);
      const interpreter::Element b = interpreter::Load(passed, i);
      // Junk can be a right answer too, so a real difference counts for more.
      double excess = a.low != b.low ? INFINITY : a.low == junk ? 2 : 0;
      if (IsFloat(type) && a.low != b.low && a.low != junk) {
        const double x = interpreter::FloatValue(type, a);
        const double y = interpreter::FloatValue(type, b);
        if (x == y || (std::isnan(x) && std::isnan(y))) continue;
        if (std::isfinite(x - y)) excess = std::abs(x - y) / (tolerance.absolute + tolerance.relative * std::abs(y));
      }
      if (const auto least = std::ranges::min_element(worst); excess > least->first) *least = {excess, origin + i};
    }
  }
}

std::string Spell(Type type, const Bounded& number) {
  if (IsFloat(type)) return absl::StrFormat("%.7g", number.value);
  return IsSigned(type) ? Cat(interpreter::IntegerValue(type, {number.bits})) : Cat(number.bits);
}

}  // namespace

Judge::Judge(const Contest& contest, const SeededInputs& inputs, int sm)
    : most_work_(MostWorkForSample(contest.effort)),
      reference_(contest.job.region, inputs, sm),
      samples_(contest.samples) {
  for (int result = 0; result < std::ssize(contest.job.region.results); ++result) {
    std::vector<double> absolute;
    std::vector<double> relative;
    for (const Sample& sample : samples_) {
      if (sample.result != result || !std::isfinite(sample.expected.value)) continue;
      absolute.push_back(sample.expected.error);
      if (std::abs(sample.expected.value) > sample.expected.error)
        relative.push_back(sample.expected.error / std::abs(sample.expected.value));
    }
    tolerances_.push_back({Median(std::move(absolute)) / 2, Median(std::move(relative)) / 2});
  }
}

absl::Status Judge::SampleSuspects(Bench& bench, const Results& results, const Results& passed) {
  for (int result = 0; result < std::ssize(tolerances_); ++result) {
    Suspects worst(kMaxSuspects, {1.0, -1});
    HF_ASSIGN_OR_RETURN(const Dims blocks,
                        bench.BlocksToCompare(results, passed, result, tolerances_[result], kMaxSuspects));
    for (const int64_t block : blocks) {
      HF_ASSIGN_OR_RETURN(const Tensor actual, results.Block(result, block));
      HF_ASSIGN_OR_RETURN(const Tensor usual, passed.Block(result, block));
      AddSuspects(actual, usual, block * kElementsInBlock, tolerances_[result], worst);
    }
    for (const auto& [excess, position] : worst) {
      if (position >= 0) samples_.push_back({result, position, reference_.Element(result, position, most_work_)});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> Judge::FindFault(Results& results) const {
  for (const auto& [result, position, expected] : samples_) {
    const Type type = results.shapes()[result].type;
    HF_ASSIGN_OR_RETURN(const interpreter::Element actual, results.At(result, position));
    if (expected.Admits(type, actual)) continue;
    return Cat("it is wrong: element ", position, " of result ", result, " is ",
               Spell(type, Bounded::Exactly(type, actual)), ", not ", Spell(type, expected),
               expected.is_exact() ? "" : absl::StrFormat(" within %.2g", expected.error));
  }
  return std::nullopt;
}

}  // namespace hlofarm
