#include "runtime/calls/fft/tables.h"

#include <bit>

#include "base/shape.h"
#include "runtime/calls/fft/transform.h"

namespace hlofarm::runtime::fft {
namespace {

// Returns the radices from the first stage to the last, or nothing if a prime factor is too large.
std::optional<std::vector<int>> Radices(int64_t length) {
  int twos = std::countr_zero<uint64_t>(length);
  length >>= twos;
  std::vector<int> radices;
  // The first stage has no twiddles, so the largest radix goes there. Two stages of 4 beat one of 8 and one of 2.
  for (; twos >= 3 && twos != 4; twos -= 3) radices.push_back(8);
  for (; twos >= 2; twos -= 2) radices.push_back(4);
  if (twos == 1) radices.push_back(2);
  for (int odd = 3; odd <= kMaxRadix; odd += 2) {
    for (; length % odd == 0; length /= odd) radices.push_back(odd);
  }
  std::ranges::sort(radices, std::greater());
  return length == 1 ? std::optional(radices) : std::nullopt;
}

template <typename T>
void AddStages(const std::vector<int>& radices, Sweep<T>& sweep) {
  sweep.slots = {0};
  for (const int radix : radices) {
    const int64_t span = std::ssize(sweep.slots);
    Stage<T>& stage = sweep.stages.emplace_back(radix, span);
    std::vector<uint32_t> slots;
    for (int j = 0; j < radix; ++j) stage.roots.emplace_back(Root(j, radix));
    for (int64_t k = 0; k < span; ++k) {
      for (int j = 1; j < radix; ++j) stage.twiddles.emplace_back(Root(j * k, radix * span));
      for (int j = 0; j < radix; ++j) slots.push_back(j * span + sweep.slots[k]);
    }
    sweep.slots = std::move(slots);
  }
}

}  // namespace

// The angle is reduced as an integer to at most an eighth of a turn, which also makes the roots on the axes exact.
std::complex<double> Root(int64_t power, int64_t order, bool is_inverse) {
  power %= order;
  const int64_t quarters = (4 * power + order / 2) / order;
  const double rest = static_cast<double>(4 * power - quarters * order) / static_cast<double>(order);
  std::complex<double> root = std::polar(1.0, std::numbers::pi / 2 * rest);
  for (int64_t turned = 0; turned < quarters; ++turned) root = {-root.imag(), root.real()};
  return is_inverse ? root : std::conj(root);
}

int64_t PaddedLength(int64_t length) {
  int64_t shortest = INT64_MAX;
  for (const int64_t odd : {1, 3, 5, 9, 15}) {
    shortest = std::min<int64_t>(shortest, odd * std::bit_ceil<uint64_t>(CeilDiv(2 * length - 1, odd)));
  }
  return shortest;
}

template <typename T>
Sweep<T> Tables<T>::MakeSweep(int64_t length, bool is_real, bool is_inverse, double scale) {
  const Signal signal = !is_real ? Signal::kComplex : length % 2 == 0 ? Signal::kEvenReal : Signal::kOddReal;
  const int64_t points = signal == Signal::kEvenReal ? length / 2 : length;
  // Untangling doubles the numbers, which suits an inverse.
  if (signal == Signal::kEvenReal && !is_inverse) scale /= 2;
  Sweep<T> sweep{.signal = signal, .is_inverse = is_inverse, .length = points, .scale = static_cast<T>(scale)};
  if (!Radices(points)) sweep.chirp = MakeChirp(points, /*is_inverse=*/false, 1);
  AddStages(*Radices(sweep.chirp.chirp.empty() ? points : PaddedLength(points)), sweep);
  if (signal == Signal::kEvenReal) sweep.half_twiddles = HalfTwiddles(points, is_inverse);

  const int64_t frequencies = is_real ? length / 2 + 1 : length;
  sweep.results = is_real && is_inverse ? length : 2 * frequencies;
  for (int64_t k = 0; k < (is_inverse ? frequencies : points); ++k) {
    // The highest frequency of an even length waits behind the others, until it is untangled.
    const uint32_t slot = k == points ? sweep.slots.size() : sweep.slots[is_inverse ? (points - k) % points : k];
    sweep.targets.push_back(2 * slot);
    if (signal != Signal::kOddReal || is_inverse) sweep.targets.push_back(2 * slot + 1);
  }
  return sweep;
}

template <typename T>
void Tables<T>::AddTwiddles(int lanes, Sweep<T>& sweep) {
  const auto root = [&](int64_t power) { return Root(power, sweep.length * sweep.lines, sweep.is_inverse); };
  for (int64_t first = 0; first < sweep.lines; first += lanes) {
    for (int64_t k = 0; k < sweep.length; ++k) sweep.group_twiddles.emplace_back(root(k * first));
  }
  for (int64_t k = 0; k < sweep.length; ++k) {
    for (int lane = 0; lane < lanes; ++lane) sweep.lane_twiddles.push_back(root(k * lane).real());
    for (int lane = 0; lane < lanes; ++lane) sweep.lane_twiddles.push_back(root(k * lane).imag());
  }
}

template <typename T>
Table<T> Tables<T>::HalfTwiddles(int64_t half, bool is_inverse) {
  Table<T> twiddles;
  // Each is a further quarter of a turn.
  for (int64_t k = 0; k <= half / 2; ++k) twiddles.emplace_back(Root(2 * k + half, 4 * half, is_inverse));
  return twiddles;
}

// 2jk = j^2 + k^2 - (k - j)^2, and the convolution with the last term may be padded to any length.
template <typename T>
Chirp<T> Tables<T>::MakeChirp(int64_t length, bool is_inverse, double scale) {
  const int64_t padded = PaddedLength(length);
  Chirp<T> tables;
  Table<double> filter(padded);
  for (int64_t k = 0; k < length; ++k) {
    const std::complex<double> root = Root(k * k, 2 * length, is_inverse);
    tables.chirp.emplace_back(root);
    filter[k] = filter[(padded - k) % padded] = std::conj(root) * (scale / static_cast<double>(padded));
  }
  for (const std::complex<double>& frequency : SpectrumOf(filter)) tables.filter.emplace_back(frequency);
  return tables;
}

template struct Tables<float>;
template struct Tables<double>;

}  // namespace hlofarm::runtime::fft
