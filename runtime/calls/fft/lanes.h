// The kernels of sweep.h, for vectors of any width. The file of each instruction set includes this after sweep.h, and
// gives all its functions that target. They have internal linkage, so that no other file's can take their place.
#pragma once

namespace hlofarm::runtime::fft {
namespace {

// A complex number, or a vector of them.
template <typename V>
struct Pair {
  V re;
  V im;

  Pair operator+(const Pair& other) const { return {re + other.re, im + other.im}; }
  Pair operator-(const Pair& other) const { return {re - other.re, im - other.im}; }
  Pair Conjugate() const { return {re, -im}; }
  Pair TimesMinusI() const { return {im, -re}; }
  template <typename Factor>
  Pair Times(Factor real, Factor imaginary) const {
#pragma clang fp contract(on)
    return {re * real - im * imaginary, re * imaginary + im * real};
  }
  template <typename T>
  Pair operator*(const std::complex<T>& factor) const {
    return Times(factor.real(), factor.imag());
  }
  template <typename T>
  Pair Plus(const Pair& term, T factor) const {
#pragma clang fp contract(on)
    return {re + term.re * factor, im + term.im * factor};
  }
};

// Separates the even and the odd terms of the elements k and half - k, and joins them with a twiddle.
template <typename V, typename Factor>
[[gnu::always_inline]] inline void UntanglePair(Pair<V>& low, Pair<V>& high, Factor real, Factor imaginary) {
  const Pair<V> even = low + high.Conjugate();
  const Pair<V> odd = (low - high.Conjugate()).Times(real, imaginary);
  low = even + odd;
  high = (even - odd).Conjugate();
}

template <typename T, int kBytes>
class Lanes {
 public:
  static constexpr Kernels<T> Get() { return {kLanes, RunSweep, Untangle}; }

 private:
  static constexpr int kLanes = kBytes / sizeof(T);
  // A transform of this many elements fits the first level of cache.
  static constexpr int64_t kCachedLength = (16 << 10) / (2 * kBytes);
  using Vector [[clang::ext_vector_type(kLanes)]] = T;
  using Element = Pair<Vector>;

  static Vector Load(const T* from) {
    Vector vector;
    std::memcpy(&vector, from, kBytes);
    return vector;
  }
  static void Store(Vector vector, T* to) { std::memcpy(to, &vector, kBytes); }

  // Lane i of the result is lane kSource(i) of a and b joined.
  template <auto kSource>
  static Vector Shuffle(Vector a, Vector b) {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(a, b, kSource(kLane)...);
    }(std::make_integer_sequence<int, kLanes>());
  }
  static Element Reversed(const Element& z) {
    constexpr auto kMirror = [](int i) { return kLanes - 1 - i; };
    return {Shuffle<kMirror>(z.re, z.re), Shuffle<kMirror>(z.im, z.im)};
  }
  static Element LoadComplex(const T* from) {
    const Vector low = Load(from);
    const Vector high = Load(from + kLanes);
    return {Shuffle<[](int i) { return 2 * i; }>(low, high), Shuffle<[](int i) { return 2 * i + 1; }>(low, high)};
  }
  static void StoreComplex(const Element& z, T* to) {
    Store(Shuffle<[](int i) { return i / 2 + i % 2 * kLanes; }>(z.re, z.im), to);
    Store(Shuffle<[](int i) { return (kLanes + i) / 2 + i % 2 * kLanes; }>(z.re, z.im), to + kLanes);
  }

  // Swaps the blocks off the diagonal, and then does the same within each block.
  template <int kSide = kLanes / 2>
  [[gnu::always_inline]] static void Transpose(Vector (&rows)[kLanes]) {
#pragma unroll
    for (int pair = 0; pair < kLanes / 2; ++pair) {
      const int row = pair / kSide * 2 * kSide + pair % kSide;
      const Vector upper = rows[row];
      const Vector lower = rows[row + kSide];
      rows[row] = Shuffle<[](int i) { return (i & kSide) == 0 ? i : kLanes + i - kSide; }>(upper, lower);
      rows[row + kSide] = Shuffle<[](int i) { return (i & kSide) == 0 ? i + kSide : kLanes + i; }>(upper, lower);
    }
    if constexpr (kSide > 1) Transpose<kSide / 2>(rows);
  }

  // Lanes past the last line repeat it, and a last tile overlaps the one before.
  static void GatherRows(const Sweep<T>& sweep, const T* in, int64_t lines, Vector* buffer) {
    const int64_t count = std::ssize(sweep.targets);
    const uint32_t* const targets = sweep.targets.data();
    for (int64_t i = 0; i < count && count < kLanes; ++i) {
      for (int64_t lane = 0; lane < kLanes; ++lane)
        buffer[targets[i]][lane] = in[std::min(lane, lines - 1) * count + i];
    }
    for (int64_t next = 0; next < count && count >= kLanes; next += kLanes) {
      const int64_t first = std::min(next, count - kLanes);
      Vector tile[kLanes];
#pragma unroll
      for (int64_t lane = 0; lane < kLanes; ++lane) tile[lane] = Load(in + std::min(lane, lines - 1) * count + first);
      Transpose(tile);
#pragma unroll
      for (int i = 0; i < kLanes; ++i) buffer[targets[first + i]] = tile[i];
    }
  }

  static void ScatterRows(const Sweep<T>& sweep, const Vector* buffer, int64_t lines, T* out) {
    const int64_t count = sweep.results;
    const T scale = sweep.scale;
    const int64_t step = sweep.signal == Signal::kOddReal && sweep.is_inverse ? 2 : 1;
    for (int64_t i = 0; i < count && count < kLanes; ++i) {
      for (int64_t lane = 0; lane < lines; ++lane) out[lane * count + i] = buffer[i * step][lane] * scale;
    }
    for (int64_t next = 0; next < count && count >= kLanes; next += kLanes) {
      const int64_t first = std::min(next, count - kLanes);
      Vector tile[kLanes];
#pragma unroll
      for (int i = 0; i < kLanes; ++i) tile[i] = buffer[(first + i) * step] * scale;
      Transpose(tile);
#pragma unroll
      for (int64_t lane = kLanes - 1; lane >= 0; --lane)
        Store(tile[lane], out + std::min(lane, lines - 1) * count + first);
    }
  }

  static void GatherColumns(const Sweep<T>& sweep, const T* in, int64_t lines, Element* buffer) {
    const int64_t length = sweep.length;
    const int64_t stride = 2 * sweep.lines;
    const uint32_t* const targets = sweep.targets.data();
    T padded[2 * kLanes] = {};
    for (int64_t k = 0; k < length; ++k, in += stride) {
      if (lines < kLanes) std::memcpy(padded, in, 2 * lines * sizeof(T));
      buffer[targets[2 * k] / 2] = LoadComplex(lines < kLanes ? padded : in);
    }
  }

  static void ScatterColumns(const Sweep<T>& sweep, const Element* buffer, int64_t lines, T* out) {
    const int64_t length = sweep.length;
    const int64_t stride = 2 * sweep.lines;
    const T scale = sweep.scale;
    T padded[2 * kLanes];
    for (int64_t k = 0; k < length; ++k, out += stride) {
      StoreComplex({buffer[k].re * scale, buffer[k].im * scale}, lines < kLanes ? padded : out);
      if (lines < kLanes) std::memcpy(out, padded, 2 * lines * sizeof(T));
    }
  }

  // Transforms x[0], x[kStep], ..., whose number is 2, 4 or 8, into y.
  template <int kRadix, int kStep = 1>
  [[gnu::always_inline]] static void EvenButterfly(const Element* x, Element* y) {
    if constexpr (kRadix == 1) {
      y[0] = x[0];
    } else {
      constexpr int kHalf = kRadix / 2;
      constexpr T kRootOfHalf = std::numbers::sqrt2_v<T> / 2;
      EvenButterfly<kHalf, 2 * kStep>(x, y);
      EvenButterfly<kHalf, 2 * kStep>(x + kStep, y + kHalf);
#pragma unroll
      for (int k = 0; k < kHalf; ++k) {
        const int eighths = 8 * k / kRadix;
        const Element even = y[k];
        const Element odd = eighths >= 2 ? y[k + kHalf].TimesMinusI() : y[k + kHalf];
        y[k] = eighths % 2 == 0 ? even + odd : even.Plus(odd + odd.TimesMinusI(), kRootOfHalf);
        y[k + kHalf] = eighths % 2 == 0 ? even - odd : even.Plus(odd + odd.TimesMinusI(), -kRootOfHalf);
      }
    }
  }

  // The results k and radix - k share their cosines, and have opposite sines.
  [[gnu::always_inline]] static void OddButterfly(int radix, const std::complex<T>* roots, Element* x, Element* y) {
    const int half = radix / 2;
    y[0] = x[0];
    for (int j = 1; j <= half; ++j) {
      const Element sum = x[j] + x[radix - j];
      x[radix - j] = x[j] - x[radix - j];
      x[j] = sum;
      y[0] = y[0] + sum;
    }
    for (int k = 1; k <= half; ++k) {
      Element cosines = x[0].Plus(x[1], roots[k].real());
      Element sines{x[radix - 1].re * roots[k].imag(), x[radix - 1].im * roots[k].imag()};
      for (int j = 2, power = k; j <= half; ++j) {
        power += power + k < radix ? k : k - radix;
        cosines = cosines.Plus(x[j], roots[power].real());
        sines = sines.Plus(x[radix - j], roots[power].imag());
      }
      y[k] = cosines - sines.TimesMinusI();
      y[radix - k] = cosines + sines.TimesMinusI();
    }
  }

  // A radix of 0 stands for any odd one.
  template <int kRadix>
  static void RunStage(const Stage<T>& stage, Element* data, int64_t count) {
    constexpr int kRoom = kRadix > 0 ? kRadix : kMaxRadix;
    const int radix = kRadix > 0 ? kRadix : stage.radix;
    const int64_t span = stage.span;
    const std::complex<T>* const roots = stage.roots.data();
    const std::complex<T>* const twiddles = stage.twiddles.data();
    for (Element* block = data; block < data + count; block += radix * span) {
      for (int64_t k = 0; k < span; ++k) {
        Element x[kRoom];
        Element y[kRoom];
        x[0] = block[k];
        if (k == 0) {
          for (int j = 1; j < radix; ++j) x[j] = block[j * span];
        } else {
          for (int j = 1; j < radix; ++j) x[j] = block[k + j * span] * twiddles[k * (radix - 1) + j - 1];
        }
        if constexpr (kRadix > 0 && kRadix % 2 == 0) {
          EvenButterfly<kRadix>(x, y);
        } else {
          OddButterfly(radix, roots, x, y);
        }
        for (int j = 0; j < radix; ++j) block[k + j * span] = y[j];
      }
    }
  }

  // A long transform finishes each of its parts before it starts the next, so that the parts stay in cache.
  static void RunStages(std::span<const Stage<T>> stages, Element* data, int64_t count) {
    if (count > kCachedLength && stages.size() > 1) {
      const int64_t span = stages.back().span;
      for (int64_t first = 0; first < count; first += span)
        RunStages(stages.first(stages.size() - 1), data + first, span);
      stages = stages.last(1);
    }
    for (const Stage<T>& stage : stages) {
      switch (stage.radix) {
        case 2: RunStage<2>(stage, data, count); break;
        case 3: RunStage<3>(stage, data, count); break;
        case 4: RunStage<4>(stage, data, count); break;
        case 5: RunStage<5>(stage, data, count); break;
        case 7: RunStage<7>(stage, data, count); break;
        case 8: RunStage<8>(stage, data, count); break;
        default: RunStage<0>(stage, data, count);
      }
    }
  }

  static void Transform(const Sweep<T>& sweep, Element* data) {
    const auto& [chirp, filter] = sweep.chirp;
    if (chirp.empty()) return RunStages(sweep.stages, data, sweep.length);
    const std::vector<uint32_t>& slots = sweep.slots;
    const int64_t padded = std::ssize(slots);
    Element* const product = data + padded;
    for (int64_t k = 0; k < padded; ++k) data[slots[k]] = k < sweep.length ? data[slots[k]] * chirp[k] : Element{};
    RunStages(sweep.stages, data, padded);
    for (int64_t k = 0; k < padded; ++k) product[slots[k == 0 ? 0 : padded - k]] = data[k] * filter[k];
    RunStages(sweep.stages, product, padded);
    for (int64_t k = 0; k < sweep.length; ++k) data[k] = product[k] * chirp[k];
  }

  // Turns the first half of a real signal's spectrum, as it was gathered, into the input of the complex transform.
  static void PrepareRealInverse(const Sweep<T>& sweep, Element* data) {
    const auto at = [&](int64_t k) -> Element& { return data[sweep.targets[2 * k] / 2]; };
    const int64_t length = sweep.length;
    at(0).im = 0;
    if (sweep.signal == Signal::kOddReal) {
      for (int64_t k = 1; k <= length / 2; ++k) data[sweep.slots[k]] = at(k).Conjugate();
      return;
    }
    at(length).im = 0;
    UntangleLanes(sweep, at);
  }

  template <typename At>
  static void UntangleLanes(const Sweep<T>& sweep, const At& at) {
    for (int64_t k = 0, mirror = sweep.length; k <= mirror; ++k, --mirror) {
      Element low = at(k);
      Element high = at(mirror);
      UntanglePair(low, high, sweep.half_twiddles[k].real(), sweep.half_twiddles[k].imag());
      at(k) = low;
      at(mirror) = high;
    }
  }

  static void ApplyTwiddles(const Sweep<T>& sweep, int64_t group, Element* data) {
    const std::complex<T>* const of_group = sweep.group_twiddles.data() + group * sweep.length;
    const T* of_lanes = sweep.lane_twiddles.data();
    for (int64_t k = 0, length = sweep.length; k < length; ++k, of_lanes += 2 * kLanes) {
      data[k] = data[k].Times(Load(of_lanes), Load(of_lanes + kLanes)) * of_group[k];
    }
  }

  static void RunSweep(const Sweep<T>& sweep, const T* in, T* out, int64_t begin, int64_t end) {
    const auto buffer = std::make_unique_for_overwrite<Element[]>(sweep.BufferLength());
    Element* const data = buffer.get();
    const int64_t groups = (sweep.lines + kLanes - 1) / kLanes;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first = item % groups * kLanes;
      const int64_t lines = std::min<int64_t>(kLanes, sweep.lines - first);
      const auto offset = [&](bool columns, int64_t reals) {
        return item / groups * sweep.lines * reals + first * (columns ? 2 : reals);
      };
      const T* const from = in + offset(sweep.reads_columns, std::ssize(sweep.targets));
      T* const to = out + offset(sweep.writes_columns, sweep.results);

      if (sweep.signal == Signal::kOddReal && !sweep.is_inverse) std::fill_n(data, sweep.slots.size(), Element{});
      if (sweep.reads_columns) {
        GatherColumns(sweep, from, lines, data);
      } else {
        GatherRows(sweep, from, lines, &data->re);
      }
      if (sweep.signal != Signal::kComplex && sweep.is_inverse) PrepareRealInverse(sweep, data);
      Transform(sweep, data);
      if (sweep.signal == Signal::kEvenReal && !sweep.is_inverse) {
        data[sweep.length] = data[0];
        UntangleLanes(sweep, [&](int64_t k) -> Element& { return data[k]; });
      }
      if (!sweep.group_twiddles.empty()) ApplyTwiddles(sweep, item % groups, data);
      if (sweep.writes_columns) {
        ScatterColumns(sweep, data, lines, to);
      } else {
        ScatterRows(sweep, &data->re, lines, to);
      }
    }
  }

  static void Untangle(const Table<T>& half_twiddles, int64_t half, const T* in, T* out, int64_t begin, int64_t end) {
    const T* const twiddles = reinterpret_cast<const T*>(half_twiddles.data());
    int64_t k = begin;
    for (; k + kLanes <= end; k += kLanes) {
      const int64_t mirror = half - k - (kLanes - 1);
      const Element twiddle = LoadComplex(twiddles + 2 * k);
      Element low = LoadComplex(in + 2 * k);
      Element high = Reversed(LoadComplex(in + 2 * mirror));
      UntanglePair(low, high, twiddle.re, twiddle.im);
      StoreComplex(low, out + 2 * k);
      StoreComplex(Reversed(high), out + 2 * mirror);
    }
    for (; k < end; ++k) {
      Pair<T> low{in[2 * k], in[2 * k + 1]};
      Pair<T> high{in[2 * (half - k)], in[2 * (half - k) + 1]};
      UntanglePair(low, high, twiddles[2 * k], twiddles[2 * k + 1]);
      std::memcpy(out + 2 * k, &low, sizeof(low));
      std::memcpy(out + 2 * (half - k), &high, sizeof(high));
    }
  }
};

template <int kBytes>
constexpr KernelSet kKernels{Lanes<float, kBytes>::Get(), Lanes<double, kBytes>::Get()};

}  // namespace
}  // namespace hlofarm::runtime::fft
