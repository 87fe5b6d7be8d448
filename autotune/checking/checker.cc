#include "autotune/checking/checker.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace hlofarm::autotune {
namespace {

constexpr size_t kMaxOutliers = 4;
constexpr int64_t kElementsComparedAtOnce = 256;
// Poison can be a right answer too, so it counts for less than a real difference.
constexpr double kExcessOfPoison = 2;

double Median(std::vector<double> numbers) {
  if (numbers.empty()) return 0;
  std::ranges::nth_element(numbers, numbers.begin() + std::ssize(numbers) / 2);
  return numbers[numbers.size() / 2];
}

// This loop is vectorized, for the types that large results have. `Bits` holds the high bits of an f32.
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

// Holds the excess and the position of each outlier. An excess is a multiple of the usual difference.
using Outliers = std::vector<std::pair<double, int64_t>>;

// Updates `worst` from one block, which starts at the position `origin`.
void AddOutliers(const Tensor& result, const Tensor& passed, int64_t origin, UsualDifference usual, Outliers& worst) {
  const Type type = result.type();
  const int64_t count = result.shape().Count();
  const uint64_t poison = uint64_t{kPoisonByte} * 0x0101010101010101 >> (64 - 8 * ByteWidth(type));
  for (int64_t first = 0; first < count; first += kElementsComparedAtOnce) {
    const int64_t end = std::min(first + kElementsComparedAtOnce, count);
    if (type == Type::kF32 && AreClose<uint32_t>(result, passed, first, end, usual.absolute, usual.relative)) continue;
    if (type == Type::kBF16 && AreClose<uint16_t>(result, passed, first, end, usual.absolute, usual.relative)) continue;
    for (int64_t i = first; i < end; ++i) {
      const compiler::interpreter::Element a = compiler::interpreter::Load(result, i);
      const compiler::interpreter::Element b = compiler::interpreter::Load(passed, i);
      double excess = a.low != b.low ? INFINITY : a.low == poison ? kExcessOfPoison : 0;
      if (IsFloat(type) && a.low != b.low && a.low != poison) {
        const double x = compiler::interpreter::FloatValue(type, a);
        const double y = compiler::interpreter::FloatValue(type, b);
        if (x == y || (std::isnan(x) && std::isnan(y))) continue;
        if (std::isfinite(x - y)) excess = std::abs(x - y) / (usual.absolute + usual.relative * std::abs(y));
      }
      if (const auto least = std::ranges::min_element(worst); excess > least->first) *least = {excess, origin + i};
    }
  }
}

std::string Spell(Type type, const ValueWithError& number) {
  if (IsFloat(type)) return absl::StrFormat("%.7g", number.value);
  return IsSigned(type) ? Cat(compiler::interpreter::IntegerValue(type, {number.bits})) : Cat(number.bits);
}

}  // namespace

ResultChecker::ResultChecker(const TuningJob& job, const SeededInputs& inputs)
    : max_work_(MaxWorkPerSample(job.effort)),
      reference_(job.unit.computation, inputs, job.unit.target().sm),
      samples_(job.expected.samples) {
  for (int result = 0; result < std::ssize(job.unit.computation.results); ++result) {
    std::vector<double> absolute;
    std::vector<double> relative;
    for (const Sample& sample : samples_) {
      if (sample.result != result || !std::isfinite(sample.expected.value)) continue;
      absolute.push_back(sample.expected.error);
      if (std::abs(sample.expected.value) > sample.expected.error)
        relative.push_back(sample.expected.error / std::abs(sample.expected.value));
    }
    usual_differences_.push_back({Median(std::move(absolute)) / 2, Median(std::move(relative)) / 2});
  }
}

absl::Status ResultChecker::SampleOutliers(CandidateRunner& runner, const DeviceResults& results,
                                           const DeviceResults& passed) {
  for (int result = 0; result < std::ssize(usual_differences_); ++result) {
    Outliers worst(kMaxOutliers, {1.0, -1});
    HF_ASSIGN_OR_RETURN(const Dims blocks,
                        runner.BlocksToCompare(results, passed, result, usual_differences_[result], kMaxOutliers));
    for (const int64_t block : blocks) {
      HF_ASSIGN_OR_RETURN(const Tensor actual, results.Block(result, block));
      HF_ASSIGN_OR_RETURN(const Tensor accepted, passed.Block(result, block));
      AddOutliers(actual, accepted, block * kElementsInBlock, usual_differences_[result], worst);
    }
    for (const auto& [excess, position] : worst) {
      if (position >= 0) samples_.push_back({result, position, reference_.Element(result, position, max_work_)});
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> ResultChecker::FindMismatch(DeviceResults& results) const {
  for (const auto& [result, position, expected] : samples_) {
    const Type type = results.shapes()[result].type;
    HF_ASSIGN_OR_RETURN(const compiler::interpreter::Element actual, results.At(result, position));
    if (expected.Admits(type, actual)) continue;
    return Cat("it is wrong: element ", position, " of result ", result, " is ",
               Spell(type, ValueWithError::Exactly(type, actual)), ", not ", Spell(type, expected),
               expected.is_exact() ? "" : absl::StrFormat(" within %.2g", expected.error));
  }
  return std::nullopt;
}

}  // namespace hlofarm::autotune
