// A sweep transforms many lines of an array, each in one lane of the CPU's vectors. It gathers a group of lines into a
// buffer that stays in cache, runs the stages of Cooley and Tukey's algorithm on it in place, and scatters the result.
// The gather puts the elements in the order that the stages need, and in reverse for an inverse.
#pragma once

// These also serve lanes.h, which can include nothing itself.
#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

namespace hlofarm::runtime::fft {

// A length with a larger prime factor is transformed as a convolution, after Bluestein.
inline constexpr int kMaxRadix = 61;

template <typename T>
using Table = std::vector<std::complex<T>>;

// Joins `radix` neighbouring transforms of length `span` into one.
template <typename T>
struct Stage {
  int radix = 1;
  int64_t span = 1;
  Table<T> twiddles;  // There are radix - 1 for each element of a span.
  Table<T> roots;     // The roots of unity of the radix.
};

// The tables of Bluestein's algorithm: the transform of x is chirp * (filter convolved with chirp * x).
template <typename T>
struct Chirp {
  Table<T> chirp;
  Table<T> filter;  // It is padded, transformed, and divided by its length.
};

// What the lines of a sweep hold.
enum class Signal : uint8_t {
  kComplex,
  kEvenReal,  // Each two real numbers count as a complex one, which halves the work.
  kOddReal,
};

// The tables of a sweep. Its arrays are dense, and each is either [blocks, lines, length] or, with `reads_columns` or
// `writes_columns`, complex numbers of shape [blocks, length, lines].
template <typename T>
struct Sweep {
  Signal signal = Signal::kComplex;
  bool is_inverse = false;
  int64_t length = 1;  // That of the complex transform.
  int64_t blocks = 1;
  int64_t lines = 1;
  bool reads_columns = false;
  bool writes_columns = false;
  T scale = 1;

  std::vector<Stage<T>> stages;
  std::vector<uint32_t> slots;    // Where the first stage expects each element.
  std::vector<uint32_t> targets;  // The vector of the buffer that takes each real number of a line.
  int64_t results = 0;            // The real numbers in a line of the result.
  Chirp<T> chirp;                 // It is empty unless the stages are those of a convolution.
  Table<T> half_twiddles;         // See HalfTwiddles.
  // If these are set, element k of each line is multiplied by two factors: one for its group, and one for its lane.
  Table<T> group_twiddles;       // [groups, length]
  std::vector<T> lane_twiddles;  // [length, 2, lanes]

  // Returns the complex numbers that the buffer holds in each lane.
  int64_t BufferLength() const { return chirp.chirp.empty() ? length + 1 : 2 * std::ssize(slots); }
};

// The code for one instruction set.
template <typename T>
struct Kernels {
  int lanes;
  // Transforms the groups of `lanes` lines from `begin` up to `end`, counted over all blocks. It may work in place if
  // both arrays have the same form.
  void (*sweep)(const Sweep<T>& sweep, const T* in, T* out, int64_t begin, int64_t end);
  // Turns the transform of 2 `half` real numbers that were taken in pairs into their spectrum, or the reverse. It does
  // the elements k and half - k, for k from `begin` up to `end`, which must lie in [1, half / 2]. It may work in place.
  void (*untangle)(const Table<T>& half_twiddles, int64_t half, const T* in, T* out, int64_t begin, int64_t end);
};

using KernelSet = std::pair<Kernels<float>, Kernels<double>>;

KernelSet Sse2Kernels();
KernelSet Avx2Kernels();
KernelSet Avx512Kernels();

}  // namespace hlofarm::runtime::fft
