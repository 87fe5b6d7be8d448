// Checks some outputs of a few transforms by the definition of the DFT, in f64.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_format.h"
#include "autotune/checking/algorithms/families.h"
#include "autotune/checking/algorithms/matrix.h"
#include "autotune/checking/error_bounds.h"
#include "compiler/interpreter/arrays.h"

namespace hlofarm::autotune::algorithms {
namespace {

using compiler::FftKind;

constexpr int64_t kTransformsChecked = 3;
// An output takes one term for each input.
constexpr int64_t kTermsForEachTransform = 1 << 21;
constexpr int64_t kMinOutputs = 4;
constexpr int64_t kMaxOutputs = 256;
// Each stage of an FFT may add this many roundings, relative to a typical output.
constexpr double kRoundingsInStage = 16;
// A short transform may be a plain sum, and one of prime length takes three longer ones.
constexpr double kSpareStages = 4;

// Evaluates single outputs of one kind of transform.
class Dft {
 public:
  explicit Dft(const compiler::FftAttr& attr) : attr_(attr) {
    const bool is_inverse = attr.kind == FftKind::kIfft || attr.kind == FftKind::kIrfft;
    if (is_inverse) scale_ = 1 / static_cast<double>(Product(attr.lengths));
    for (const int64_t length : attr.lengths) {
      const double unit = (is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
      std::vector<Complex>& roots = roots_.emplace_back();
      for (int64_t i = 0; i < length; ++i) roots.push_back(std::polar(1.0, unit * static_cast<double>(i)));
    }
  }

  // Returns the inputs of one transform, weighted so that each output is a plain sum over them.
  std::vector<Complex> Terms(const Tensor& inputs) const {
    std::vector<Complex> terms = compiler::interpreter::Widen<Complex>(inputs);
    const int64_t length = attr_.lengths.back();
    for (int64_t i = 0; i < std::ssize(terms); ++i) {
      // Most inputs of an inverse real transform also stand for their mirror images.
      const bool is_mirrored = attr_.kind == FftKind::kIrfft && 2 * (i % (length / 2 + 1)) % length != 0;
      terms[i] *= is_mirrored ? 2 * scale_ : scale_;
    }
    return terms;
  }

  // The two lists of sizes are those of the transformed dimensions.
  Complex Output(const std::vector<Complex>& terms, const Dims& inputs, const Dims& outputs, int64_t position) const {
    std::vector<Complex> sums;
    for (int64_t dim = std::ssize(inputs) - 1; dim >= 0; position /= outputs[dim--])
      sums = SumRows(sums.empty() ? terms : sums, inputs[dim], roots_[dim], position % outputs[dim]);
    return attr_.kind == FftKind::kIrfft ? sums[0].real() : sums[0];
  }

 private:
  static std::vector<Complex> SumRows(const std::vector<Complex>& rows, int64_t width,
                                      const std::vector<Complex>& roots, int64_t frequency) {
    std::vector<Complex> sums(rows.size() / width);
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      // Adding in extended precision keeps the error of a long sum below that of an FFT in f64.
      std::complex<long double> sum;
      for (int64_t i = 0, power = 0; i < width; ++i) {
        sum += rows[row * width + i] * roots[power];
        power += power + frequency < std::ssize(roots) ? frequency : frequency - std::ssize(roots);
      }
      sums[row] = Complex(sum);
    }
    return sums;
  }

  const compiler::FftAttr attr_;
  double scale_ = 1;
  std::vector<std::vector<Complex>> roots_;  // The roots of unity for each dimension.
};

}  // namespace

Tensor PeriodOfFft(const Shape& operand) {
  Random random(0);
  Tensor period(Shape{operand.type, {std::min(operand.Count(), kPeriod)}});
  for (int64_t i = 0; i < period.shape().dims[0]; ++i) period.SetComplex(i, random.Number(operand.type));
  return period;
}

Fault CheckFft(const compiler::Instruction& fft, const Shape& operand, Arrays& arrays) {
  const auto& attr = fft.attr<compiler::FftAttr>();
  const Dims input_sizes(operand.dims.end() - std::ssize(attr.lengths), operand.dims.end());
  const Dims output_sizes(fft.shape.dims.end() - std::ssize(attr.lengths), fft.shape.dims.end());
  const int64_t inputs = Product(input_sizes);
  const int64_t outputs = Product(output_sizes);
  const int64_t samples = std::clamp(kTermsForEachTransform / inputs, kMinOutputs, kMaxOutputs);
  const double tolerance =
      kRoundingsInStage * (std::log2(Product(attr.lengths)) + kSpareStages) * UnitRoundoff(RealType(fft.type()));
  const Dft dft(attr);
  for (const int64_t number : SampleNumbers(operand.Count() / inputs, kTransformsChecked)) {
    const std::vector<Complex> terms = dft.Terms(arrays.Operand(0, {number * inputs, inputs}));
    const auto actual = compiler::interpreter::Widen<Complex>(arrays.Result(0, {number * outputs, outputs}));
    if (!std::isfinite(Norm(actual))) return Cat("transform ", number, " has an output that is not finite");
    const double typical = Norm(terms);
    for (const int64_t position : SampleNumbers(outputs, samples)) {
      const Complex expected = dft.Output(terms, input_sizes, output_sizes, position);
      const double error = std::abs(actual[position] - expected);
      const double allowed = tolerance * (typical + std::abs(expected));
      if (error <= allowed) continue;
      return absl::StrFormat("element %d is off by %.2g, where %.2g is allowed", number * outputs + position, error,
                             allowed);
    }
  }
  return std::nullopt;
}

}  // namespace hlofarm::autotune::algorithms
