#include "runtime/calls/fft/transform.h"

#include "runtime/calls/fft/tables.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {
namespace fft {
namespace {

// A thread transforms this many complex numbers in about the time that it takes to wake one.
constexpr int64_t kElementsWorthAThread = 8192;
// The buffer of a sweep should fit the second level of cache.
constexpr int64_t kMaxBufferBytes = 256 << 10;
// A shorter line is not worth splitting, even if most lanes are idle.
constexpr int64_t kMinSplitLength = 128;
// With this many long lines for each thread, the shares are even enough without cutting any line.
constexpr int64_t kLinesPerThreadLeftWhole = 4;

int64_t Grain(int64_t elements_of_item) { return CeilDiv(kElementsWorthAThread, elements_of_item); }

int64_t LargestFactorUpToRoot(int64_t n) {
  auto factor = static_cast<int64_t>(std::sqrt(n));
  while (n % factor != 0) --factor;
  return factor;
}

// Makes the steps of transforms in one direction. Each step multiplies its result by the `scale` that it was made with.
template <typename T>
class Planner {
 public:
  using Step = std::function<void(const T* in, T* out)>;

  Planner(const KernelSet& kernels, bool is_inverse) : kernels_(kernels), is_inverse_(is_inverse) {}

  Transform Whole(const FftProblem& problem) const {
    const Dims& lengths = problem.lengths;
    const int64_t rows = problem.batch * Product(lengths) / lengths.back();
    const double scale = is_inverse_ ? 1.0 / static_cast<double>(Product(lengths)) : 1;
    std::vector<Step> steps{Rows(rows, lengths.back(), problem.is_real, scale)};
    for (int64_t dim = std::ssize(lengths) - 2, below = 1; dim >= 0; below *= lengths[dim--]) {
      steps.push_back(StepOf(Columns(rows / below / lengths[dim], lengths[dim], below * problem.Frequencies(), 1)));
    }
    const bool ends_with_rows = problem.is_real && is_inverse_;
    if (ends_with_rows) std::ranges::reverse(steps);
    return [steps = std::move(steps), ends_with_rows](const std::byte* in, std::byte* out, std::byte* workspace) {
      for (const Step& step : steps) {
        std::byte* const to = ends_with_rows && &step != &steps.back() ? workspace : out;
        step(reinterpret_cast<const T*>(std::exchange(in, to)), reinterpret_cast<T*>(to));
      }
    };
  }

  // Few or long rows are transformed one at a time, with the lanes side by side within the row.
  Step Rows(int64_t rows, int64_t length, bool is_real, double scale) const {
    const int64_t points = is_real && length % 2 == 0 ? length / 2 : length;
    const bool fills_lanes = 2 * rows >= own().lanes;
    const bool fits_cache = points * 2 * own().lanes * sizeof(T) <= kMaxBufferBytes;
    if (points < kMinSplitLength || (fills_lanes && fits_cache)) {
      Sweep<T> sweep = Tables<T>::MakeSweep(length, is_real, is_inverse_, scale);
      sweep.lines = rows;
      return StepOf(std::move(sweep));
    }
    const int64_t signal = is_real ? length : 2 * length;
    const int64_t spectrum = is_real ? 2 * (length / 2 + 1) : signal;
    Step row = !is_real          ? ComplexLine(length, scale)
               : points < length ? EvenLine(points, scale)
                                 : OddLine(length, scale);
    return [=, row = std::move(row), read = is_inverse_ ? spectrum : signal, written = is_inverse_ ? signal : spectrum](
               const T* in, T* out) {
      // Otherwise the threads share each row.
      const bool shares_rows = rows >= kLinesPerThreadLeftWhole * PoolThreads() || rows % PoolThreads() == 0 ||
                               points < kElementsWorthAThread;
      ParallelFor(rows, shares_rows ? Grain(points) : rows, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) row(in + i * read, out + i * written);
      });
    };
  }

 private:
  using Complex = std::complex<T>;

  const Kernels<T>& own() const { return std::get<Kernels<T>>(kernels_); }

  Step StepOf(Sweep<T> sweep) const {
    return [sweep = std::move(sweep), kernels = own()](const T* in, T* out) {
      ParallelFor(sweep.blocks * CeilDiv(sweep.lines, kernels.lanes), Grain(sweep.length * kernels.lanes),
                  [&](int64_t begin, int64_t end) { kernels.sweep(sweep, in, out, begin, end); });
    };
  }

  Sweep<T> Columns(int64_t blocks, int64_t length, int64_t columns, double scale) const {
    Sweep<T> sweep = Tables<T>::MakeSweep(length, /*is_real=*/false, is_inverse_, scale);
    sweep.blocks = blocks;
    sweep.lines = columns;
    sweep.reads_columns = sweep.writes_columns = true;
    return sweep;
  }

  // Takes the line as a matrix, after Bailey. It transforms the columns, applies twiddles, transposes, and transforms
  // the new columns.
  Step ComplexLine(int64_t length, double scale) const {
    const int64_t height = LargestFactorUpToRoot(length);
    if (2 * height < own().lanes || height == 1) return ConvolvedLine(length, scale);
    Sweep<T> first = Columns(1, height, length / height, 1);
    first.writes_columns = false;
    Tables<T>::AddTwiddles(own().lanes, first);
    return [first = StepOf(std::move(first)), second = StepOf(Columns(1, length / height, height, scale))](const T* in,
                                                                                                           T* out) {
      first(in, out);
      second(out, out);
    };
  }

  // Multiplies without the recovery of infinities that the operator has.
  static void Multiply(const T* in, const Table<T>& factors, T* out) {
    ParallelFor(std::ssize(factors), kElementsWorthAThread, [&](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) {
        const T re = in[2 * k];
        const T im = in[2 * k + 1];
        out[2 * k] = re * factors[k].real() - im * factors[k].imag();
        out[2 * k + 1] = re * factors[k].imag() + im * factors[k].real();
      }
    });
  }

  Step ConvolvedLine(int64_t length, double scale) const {
    const int64_t padded = PaddedLength(length);
    return [=, tables = Tables<T>::MakeChirp(length, is_inverse_, scale),
            forward = Planner(kernels_, false).ComplexLine(padded, 1),
            inverse = Planner(kernels_, true).ComplexLine(padded, 1)](const T* in, T* out) {
      const auto signal = std::make_unique<T[]>(2 * padded);
      const auto spectrum = std::make_unique_for_overwrite<T[]>(2 * padded);
      Multiply(in, tables.chirp, signal.get());
      forward(signal.get(), spectrum.get());
      Multiply(spectrum.get(), tables.filter, spectrum.get());
      inverse(spectrum.get(), signal.get());
      Multiply(signal.get(), tables.chirp, out);
    };
  }

  // Transforms 2 `half` real numbers as `half` complex ones. Untangling doubles them, which suits an inverse.
  Step EvenLine(int64_t half, double scale) const {
    const auto untangle = [=, twiddles = Tables<T>::HalfTwiddles(half, is_inverse_), kernels = own()](const T* in,
                                                                                                      T* out) {
      ParallelFor(half / 2, kElementsWorthAThread,
                  [&](int64_t begin, int64_t end) { kernels.untangle(twiddles, half, in, out, begin + 1, end + 1); });
    };
    if (is_inverse_) {
      return [=, pairs = ComplexLine(half, scale)](const T* in, T* out) {
        const auto tangled = std::make_unique_for_overwrite<T[]>(2 * half);
        tangled[0] = in[0] + in[2 * half];
        tangled[1] = in[0] - in[2 * half];
        untangle(in, tangled.get());
        pairs(tangled.get(), out);
      };
    }
    return [=, pairs = ComplexLine(half, scale / 2)](const T* in, T* out) {
      pairs(in, out);
      out[2 * half] = 2 * (out[0] - out[1]);
      out[0] = 2 * (out[0] + out[1]);
      out[1] = out[2 * half + 1] = 0;
      untangle(out, out);
    };
  }

  // Transforms an odd number of real numbers as complex ones.
  Step OddLine(int64_t length, double scale) const {
    return [=, whole = ComplexLine(length, scale), is_inverse = is_inverse_](const T* in, T* out) {
      Table<T> from(length);
      Table<T> to(length);
      from[0] = in[0];
      for (int64_t k = 1; k < length; ++k) {
        const int64_t stored = std::min(k, length - k);
        from[k] = is_inverse ? Complex(in[2 * stored], k == stored ? in[2 * k + 1] : -in[2 * stored + 1]) : in[k];
      }
      whole(reinterpret_cast<const T*>(from.data()), reinterpret_cast<T*>(to.data()));
      if (is_inverse) {
        std::ranges::transform(to, out, [](Complex z) { return z.real(); });
      } else {
        std::memcpy(out, to.data(), (length / 2 + 1) * sizeof(Complex));
      }
    };
  }

  KernelSet kernels_;
  bool is_inverse_;
};

// The transforms that the calls on one stream have needed. A call is bound anew whenever its buffers move.
struct Transforms {
  static absl::StatusOr<std::shared_ptr<Transforms>> Open(Stream& /*stream*/) { return std::make_shared<Transforms>(); }

  std::map<std::string, Transform> by_problem;
};

}  // namespace

std::vector<KernelSet> HostKernels() {
  std::vector<KernelSet> sets;
  if (__builtin_cpu_supports("avx512f")) sets.push_back(Avx512Kernels());
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(Avx2Kernels());
  sets.push_back(Sse2Kernels());
  return sets;
}

Transform MakeTransform(const FftProblem& problem, const KernelSet& kernels) {
  if (problem.type == Type::kF32) return Planner<float>(kernels, problem.is_inverse).Whole(problem);
  return Planner<double>(kernels, problem.is_inverse).Whole(problem);
}

Table<double> SpectrumOf(const Table<double>& signal) {
  Table<double> spectrum(signal.size());
  const auto step = Planner<double>(HostKernels()[0], /*is_inverse=*/false).Rows(1, std::ssize(signal), false, 1);
  step(reinterpret_cast<const double*>(signal.data()), reinterpret_cast<double*>(spectrum.data()));
  return spectrum;
}

}  // namespace fft

absl::StatusOr<Action> CpuFft::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  HF_ASSIGN_OR_RETURN(fft::Transforms* const known, site.context.Get<fft::Transforms>());
  fft::Transform& transform = known->by_problem[Encode(problem)];
  if (!transform) transform = fft::MakeTransform(problem, fft::HostKernels()[0]);
  return [&transform, from = site.At(in), to = site.At(out), spare = site.At(workspace.place)] {
    transform(from, to, spare);
    return absl::OkStatus();
  };
}

}  // namespace hlofarm::runtime
