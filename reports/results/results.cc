#include "reports/results/results.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "reports/format/text.h"

namespace hlofarm::reports {
namespace {

std::string ElementText(const Tensor& tensor, int64_t index) {
  if (IsUnsigned(tensor.type())) return Cat(tensor.GetBits(index));
  if (IsFloat(tensor.type())) return absl::StrFormat("%.7g", tensor.GetDouble(index));
  if (!IsComplex(tensor.type())) return Cat(tensor.GetInteger(index));
  const std::complex<double> value = tensor.GetComplex(index);
  return absl::StrFormat("%.7g%+.7gi", value.real(), value.imag());
}

// Returns infinity if the values differ in a way that no tolerance should excuse.
double RelativeError(double actual, double expected, double scale) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual) && std::isfinite(expected) ? std::abs(actual - expected) / scale : HUGE_VAL;
}

// Returns the error and the index of the worst element.
// An error is relative to the element's magnitude plus the mean one, since large terms may cancel to a small element.
std::pair<double, int64_t> LargestDifference(const Tensor& actual, const Tensor& expected) {
  const bool exact = !IsFloat(RealType(expected.type()));
  const int64_t count = expected.shape().Count();
  double mean = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double magnitude = std::abs(expected.GetComplex(i));
    if (std::isfinite(magnitude)) mean += magnitude / static_cast<double>(count);
  }
  std::pair<double, int64_t> largest;
  for (int64_t i = 0; i < count; ++i) {
    if (exact && actual.GetBits(i) != expected.GetBits(i)) return {HUGE_VAL, i};
    const std::complex<double> got = actual.GetComplex(i);
    const std::complex<double> wanted = expected.GetComplex(i);
    const double scale = mean + (std::isfinite(std::abs(wanted)) ? std::abs(wanted) : 0);
    const double error =
        std::max(RelativeError(got.real(), wanted.real(), scale), RelativeError(got.imag(), wanted.imag(), scale));
    if (error > largest.first) largest = {error, i};
  }
  return largest;
}

}  // namespace

std::string ResultsText(std::span<const Tensor> results) {
  constexpr size_t kResultsShown = 10;
  constexpr int64_t kElementsShown = 6;
  std::string text;
  for (size_t i = 0; i < std::min(results.size(), kResultsShown); ++i) {
    const int64_t count = results[i].shape().Count();
    Append(text, "result ", i, ": ", results[i].shape().ToString());
    for (int64_t j = 0; j < std::min(count, kElementsShown); ++j) Append(text, " ", ElementText(results[i], j));
    text += count > kElementsShown ? " ...\n" : "\n";
  }
  if (results.size() <= kResultsShown) return text;
  return Cat(text, "and ", results.size() - kResultsShown, " more; --outputs saves them all\n");
}

absl::StatusOr<std::string> CompareResults(std::span<const Tensor> actual, std::span<const Tensor> expected,
                                           double tolerance) {
  double largest = 0;
  std::string errors;
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto [error, element] = LargestDifference(actual[i], expected[i]);
    if (error <= tolerance) {
      largest = std::max(largest, error);
    } else {
      absl::StrAppendFormat(
          &errors, "element %d of result %d is %s, and the interpreter gives %s (error %.2g, tolerance %.2g)\n",
          element, i, ElementText(actual[i], element), ElementText(expected[i], element), error, tolerance);
    }
  }
  if (!errors.empty()) return Invalid(errors);
  return absl::StrFormat("the artifact agrees with the interpreter on %s (largest error %.2g, tolerance %.2g)\n",
                         CountText(std::ssize(expected), "result"), largest, tolerance);
}

}  // namespace hlofarm::reports
