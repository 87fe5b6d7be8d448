// Fourier transforms in double precision.
#include <bit>
#include <numbers>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

using Line = std::vector<Complex>;

// Returns exp(-2 pi i numerator / denominator).
Complex Root(int64_t numerator, int64_t denominator) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
}

// Transforms a line whose length is a power of two.
Line Radix2(Line x) {
  if (x.size() == 1) return x;
  const int64_t half = std::ssize(x) / 2;
  Line even(half);
  Line odd(half);
  for (int64_t k = 0; k < half; ++k) {
    even[k] = x[2 * k];
    odd[k] = x[2 * k + 1];
  }
  even = Radix2(std::move(even));
  odd = Radix2(std::move(odd));
  for (int64_t k = 0; k < half; ++k) {
    const Complex turned = Root(k, 2 * half) * odd[k];
    x[k] = even[k] + turned;
    x[half + k] = even[k] - turned;
  }
  return x;
}

// Uses Bluestein's identity 2jk = j^2 + k^2 - (k - j)^2, which turns any length into a convolution that may be padded.
Line Forward(const Line& x) {
  if (std::has_single_bit(x.size())) return Radix2(x);
  const int64_t n = std::ssize(x);
  const auto padded = static_cast<int64_t>(std::bit_ceil(2 * x.size()));
  Line chirp(n);
  Line a(padded);
  Line b(padded);
  for (int64_t k = 0; k < n; ++k) {
    chirp[k] = Root(k * k % (2 * n), 2 * n);
    a[k] = x[k] * chirp[k];
    b[k] = b[(padded - k) % padded] = std::conj(chirp[k]);
  }
  a = Radix2(std::move(a));
  b = Radix2(std::move(b));
  for (int64_t k = 0; k < padded; ++k) a[k] *= b[k];
  a = Radix2(std::move(a));
  for (int64_t k = 0; k < n; ++k) chirp[k] *= a[(padded - k) % padded] / static_cast<double>(padded);
  return chirp;
}

// Transforms every line along `dim` at the given length, and leaves `kept` elements of each. Where the lines are
// shorter than that length, they are the first half of a real signal's spectrum.
void TransformAlong(Line& data, Dims& dims, int64_t dim, int64_t length, int64_t kept, bool inverse) {
  const int64_t stride = Strides(dims)[dim];
  const int64_t given = std::exchange(dims[dim], kept);
  Line result(Product(dims));
  Line line(length);
  for (int64_t number = 0; number < std::ssize(result) / kept; ++number) {
    const auto place = [&](int64_t k, int64_t size) { return (number / stride * size + k) * stride + number % stride; };
    for (int64_t k = 0; k < length; ++k) {
      line[k] = k < given ? data[place(k, given)] : std::conj(data[place(length - k, given)]);
    }
    line = Forward(line);
    for (int64_t k = 0; k < kept; ++k) {
      result[place(k, kept)] = inverse ? line[(length - k) % length] / static_cast<double>(length) : line[k];
    }
  }
  data = std::move(result);
}

}  // namespace

Tensor Fft(const Instruction& op, const Tensor& x) {
  if (op.shape.Count() == 0 || x.shape().Count() == 0) return Tensor(op.shape);
  const auto& [kind, lengths] = op.attr<FftAttr>();
  const bool inverse = kind == FftKind::kIfft || kind == FftKind::kIrfft;
  Line data = Widen<Complex>(x);
  Dims dims = x.shape().dims;
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    const int64_t dim = std::ssize(dims) - std::ssize(lengths) + i;
    TransformAlong(data, dims, dim, lengths[i], op.shape.dims[dim], inverse);
  }
  return Narrow(data, op.shape);
}

}  // namespace hlofarm::compiler::interpreter
