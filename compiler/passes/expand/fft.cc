// Fourier transforms. A short one is a matmul with its matrix. A longer one is split into two factors, after Cooley and
// Tukey, and one of prime length becomes a convolution, after Bluestein.
#include <bit>
#include <numbers>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

// Matmuls are so fast that splitting anything shorter costs more in memory passes than it saves in arithmetic.
constexpr int64_t kMaxDirectLength = 128;
// Larger tables of roots are computed at run time, to keep compile time and artifacts small.
constexpr int64_t kMaxStoredTable = 1 << 16;

int64_t LargestFactorUpToRoot(int64_t n) {
  int64_t largest = 1;
  for (int64_t factor = 2; factor * factor <= n; ++factor) {
    if (n % factor == 0) largest = factor;
  }
  return largest;
}

// Builds unscaled transforms in one direction.
struct Fourier {
  Graph& graph;
  Type type;
  double full_turn;  // Its sign gives the direction.

  Expr Along(Expr x, int64_t dim) const {
    const Dims order = Join(OtherDims(x.rank(), {dim}), {dim});
    const Expr lines = Reshape(Transpose(x, order), {x.shape().Count() / x.dim(dim), x.dim(dim)});
    return Transpose(Reshape(OfRows(lines), Pick(x.dims(), order)), InversePermutation(order));
  }

  // Returns the nth root of unity to the power exponent(row, column). The exponent is reduced as an integer and the
  // angle is an f64, so that the error does not grow with n.
  template <typename Exponent>
  Expr Roots(int64_t n, int64_t rows, int64_t columns, Exponent exponent) const {
    const double unit = full_turn / static_cast<double>(n);
    if (rows * columns > kMaxStoredTable) {
      const Expr row = graph.Iota(Type::kS64, {rows, columns}, 0);
      const Expr column = graph.Iota(Type::kS64, {rows, columns}, 1);
      const Expr angle = Convert(exponent(row, column) % n, Type::kF64) * unit;
      return Convert(Binary(Opcode::kComplex, Cos(angle), Sin(angle)), type);
    }
    Tensor table(Shape{type, {rows, columns}});
    for (int64_t i = 0; i < rows * columns; ++i) {
      table.SetComplex(i, std::polar(1.0, static_cast<double>(exponent(i / columns, i % columns) % n) * unit));
    }
    return graph.Constant(std::move(table));
  }

  Expr ProductRoots(int64_t n, int64_t rows, int64_t columns) const {
    return Roots(n, rows, columns, [](auto row, auto column) { return row * column; });
  }

  Expr OfRows(Expr x) const {
    const int64_t n = x.dim(1);
    if (n == 1) return Convert(x, type);
    if (n <= kMaxDirectLength)
      return Dot(x, ProductRoots(n, n, n), {.lhs_contracting = {1}, .rhs_contracting = {0}}, type);
    const int64_t outer = LargestFactorUpToRoot(n);
    if (outer == 1) return OfPrimeRows(Convert(x, type));
    Expr grid = Along(Reshape(x, {x.dim(0), outer, n / outer}), 1);
    grid = grid * Broadcast(ProductRoots(n, outer, n / outer), grid.dims(), {1, 2});
    return Reshape(Transpose(Along(grid, 2), {0, 2, 1}), x.dims());
  }

  // 2jk = j^2 + k^2 - (k - j)^2, and the convolution with the last term may be padded to a power of two.
  Expr OfPrimeRows(Expr x) const {
    const int64_t n = x.dim(1);
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n - 1));
    const Expr chirp = Roots(2 * n, 1, n, [](auto /*row*/, auto k) { return k * k; });
    const Expr mirrored = Reverse(SliceInDim(chirp, 1, 1, n - 1), {1});
    const Expr filter = Conjugate(Concatenate({PadInDim(chirp, 0, 1, 0, padded - 2 * n + 1), mirrored}, 1));
    // The filter is transformed as one more row, which needs no kernels of its own.
    const Expr spectra = OfRows(Concatenate({PadInDim(x * chirp, 0, 1, 0, padded - n), filter}, 0));
    const Expr product = SliceInDim(spectra, 0, 0, x.dim(0)) * SliceInDim(spectra, 0, x.dim(0), 1);
    const Expr convolved = Conjugate(SliceInDim(OfRows(Conjugate(product)), 1, 0, n));
    return convolved * (chirp * (1.0 / static_cast<double>(padded)));
  }
};

// Returns the whole spectrum of a real signal, given its first half.
Expr MirroredSpectrum(Expr half, int64_t length) {
  const int last = half.rank() - 1;
  const int64_t missing = length - half.dim(last);
  if (missing == 0) return half;
  return Concatenate({half, Conjugate(Reverse(SliceInDim(half, last, 1, missing), {last}))}, last);
}

}  // namespace

Expr Fft(const FftAttr& attr, Expr x) {
  const bool inverse = attr.kind == FftKind::kIfft || attr.kind == FftKind::kIrfft;
  const Type type = RealType(x.type()) == Type::kF64 ? Type::kC128 : Type::kC64;
  const Fourier fourier{x.graph(), type, (inverse ? 2 : -2) * std::numbers::pi};
  const int last = x.rank() - 1;
  const int64_t length = attr.lengths.back();
  if (attr.kind == FftKind::kRfft) x = SliceInDim(fourier.Along(Widened(x), last), last, 0, length / 2 + 1);
  for (int64_t dim = x.rank() - std::ssize(attr.lengths); dim < last; ++dim) x = fourier.Along(x, dim);
  if (attr.kind == FftKind::kIrfft) x = Real(fourier.Along(MirroredSpectrum(x, length), last));
  if (attr.kind == FftKind::kFft || attr.kind == FftKind::kIfft) x = fourier.Along(x, last);
  return inverse ? x * (1.0 / static_cast<double>(Product(attr.lengths))) : x;
}

}  // namespace hlofarm::compiler::expand
