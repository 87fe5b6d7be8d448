// Holds the libraries' first suggestions against the tuner's reference and against generated code, on random shapes.
//   sweep TARGET dots|convolutions FIRST_SEED COUNT [large|beyond]
// The shapes fill the envelope of runtime/calls/envelope.h. With `large` each case has an array of several GiB, and
// with `beyond` windows pass the envelope, to show where it must end.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <random>

#include "absl/strings/numbers.h"
#include "autotune/in_process.h"
#include "autotune/reference.h"
#include "backends/cudnn/matcher.h"
#include "backends/routine.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/printer.h"
#include "runtime/calls/envelope.h"

namespace hlofarm {
namespace {

// With more multiplications, generated code would take most of the time.
constexpr double kMaxProductsToCompare = 5e8;

struct Ranges {
  SweptSizes envelope;
  bool on_gpu = false;
  double least_bytes = 0;  // Of the largest array.
  double most_bytes = 0;
  double most_products = 0;
};

class ShapeDrawer {
 public:
  ShapeDrawer(uint64_t seed, const Ranges& ranges) : random_(seed), ranges_(ranges), limits_(ranges.envelope) {
    type_ = ranges.on_gpu ? std::array{Type::kF32, Type::kF32, Type::kBF16, Type::kF16}[random_() % 4] : Type::kF32;
    precision_ = OneIn(3) ? Precision::kHighest : Precision::kDefault;
  }

  Computation Dot() {
    if (ranges_.on_gpu && OneIn(10)) type_ = Type::kF64;
    while (true) {
      const Dims batch = OneIn(2) ? Dims{} : OneIn(3) ? Dims{Size(64), Size(1 << 16)} : Dims{Size(limits_.matrices)};
      const Dims sides{Size(limits_.matrix_side), Size(limits_.matrix_side), Size(limits_.matrix_side)};
      const auto [m, n, k] = std::tie(sides[0], sides[1], sides[2]);
      if (k == 1 || !Fits({Join(batch, {m, k}), Join(batch, {k, n}), Join(batch, {m, n})}, Join(batch, sides)))
        continue;
      Builder builder;
      const Value lhs = InAnyOrder(builder, Join(batch, {m, k}));
      const Value rhs = InAnyOrder(builder, Join(batch, {k, n}));
      const int64_t rank = std::ssize(batch);
      const DotAttr attr{Sequence(rank), Sequence(rank), {rank + 1}, {rank}, precision_};
      const Type result = IsNarrowFloat(type_) && OneIn(4) ? Type::kF32 : type_;
      const Value sums = builder.Dot(lhs, rhs, attr, result);
      return builder.Finish(OneIn(4) ? Epilogue(builder, sums) : sums);
    }
  }

  Computation Convolution() {
    const int64_t rank = std::array{1, 2, 2, 3}[random_() % 4];
    const auto kind = static_cast<ConvolutionKind>(ranges_.on_gpu ? random_() % 3 : 0);
    while (true) {
      const Dims order = Sequence(rank + 2);
      ConvolutionAttr attr{order, order, order, {}, OneIn(4) ? Size(1024) : 1, 1, precision_, kind};
      const bool is_depthwise = attr.feature_groups > 1 && OneIn(2);
      const auto features = [&] { return is_depthwise ? 1 : Size(limits_.features / attr.feature_groups); };
      ConvolutionRoles<Dims> sizes{{Size(limits_.images)}, {}, {}};
      sizes.output = sizes.input;
      const bool is_square = OneIn(2);
      for (int64_t dim = 0; dim < rank; ++dim) {
        const auto [window, pixels] =
            dim > 0 && is_square ? std::pair(attr.window[0], sizes.input[1]) : Window(/*may_dilate=*/rank < 3);
        attr.window.push_back(window);
        sizes.input.push_back(pixels);
        sizes.filter.push_back(window.size);
        sizes.output.push_back(window.Positions(pixels));
      }
      sizes.filter.push_back(features());
      sizes.input.push_back(sizes.filter.back() * attr.feature_groups);
      sizes.filter.push_back(features() * attr.feature_groups);
      sizes.output.push_back(sizes.filter.back());
      const Dims products = Join(sizes.output, Dims(sizes.filter.begin(), sizes.filter.end() - 1));
      if (!Fits({sizes.input, sizes.filter, sizes.output}, products)) continue;
      const auto [lhs, rhs, result] = sizes.InOrder(kind);
      Builder builder;
      const Values operands{builder.Parameter({type_, lhs}), builder.Parameter({type_, rhs})};
      return builder.Finish(builder.Add(Opcode::kConvolution, {type_, result}, operands, attr));
    }
  }

 private:
  bool OneIn(uint64_t cases) { return random_() % cases == 0; }

  // Even in its logarithm, but often the limit itself, and often a multiple of 8 as fast kernels want.
  int64_t Size(int64_t most) {
    if (OneIn(16)) return most;
    const double share = static_cast<double>(random_() >> 11) * 0x1p-53;
    const auto size = static_cast<int64_t>(std::pow(static_cast<double>(most + 1), share));
    return std::min(size > 4 && OneIn(2) ? RoundUp(size, 8) : size, most);
  }

  // With the size of the input that it slides over.
  std::pair<WindowDim, int64_t> Window(bool may_dilate) {
    while (true) {
      const WindowDim drawn{.size = Size(limits_.window_span),
                            .stride = OneIn(3) ? Size(limits_.stride) : 1 + static_cast<int64_t>(random_() % 2),
                            .window_dilation = may_dilate && OneIn(4) ? Size(limits_.window_span) : 1};
      const int64_t reach = (drawn.size - 1) * drawn.window_dilation;
      if (reach >= limits_.window_span) continue;
      const auto any = static_cast<int64_t>(random_() % (reach + 1));
      WindowDim window = drawn;
      window.pad_low = window.pad_high = std::array{int64_t{0}, reach / 2, reach, any}[random_() % 4];
      const int64_t pixels = Size(OneIn(4) ? limits_.image_side : 512);
      if (window.Positions(pixels) > 0) return {window, pixels};
    }
  }

  bool Fits(const std::vector<Dims>& arrays, const Dims& products) const {
    const auto count = [](const Dims& dims) {
      double product = 1;
      for (const int64_t size : dims) product *= static_cast<double>(size);
      return product;
    };
    const double bytes = count(std::ranges::max(arrays, {}, count)) * ByteWidth(type_);
    return bytes >= ranges_.least_bytes && bytes <= ranges_.most_bytes && count(products) <= ranges_.most_products;
  }

  Value InAnyOrder(Builder& builder, const Dims& dims) {
    Dims order = Sequence(std::ssize(dims));
    for (size_t i = order.size() - 1; i > 0; --i) std::swap(order[i], order[random_() % (i + 1)]);
    return builder.Transpose(builder.Parameter({type_, Pick(dims, order)}), InversePermutation(order));
  }

  // A bias, and perhaps a GELU.
  Value Epilogue(Builder& builder, Value sums) {
    using enum Opcode;
    const Shape shape = builder.shape(sums);
    const Value bias = builder.Parameter({shape.type, {shape.dims.back()}});
    const Value x = builder.Binary(kAdd, sums, builder.Broadcast(bias, shape.dims, {shape.rank() - 1}));
    if (OneIn(2)) return x;
    const auto with = [&](Opcode opcode, Value a, double b) {
      return builder.Binary(opcode, a, builder.Scalar(shape.type, b));
    };
    const Value cube = builder.Binary(kMultiply, builder.Binary(kMultiply, x, x), x);
    const Value inner = with(kMultiply, builder.Binary(kAdd, x, with(kMultiply, cube, 0.044715)), 0.7978845608);
    return builder.Binary(kMultiply, x, with(kMultiply, with(kAdd, builder.Unary(kTanh, inner), 1), 0.5));
  }

  std::mt19937_64 random_;
  const Ranges& ranges_;
  const SweptSizes& limits_;
  Type type_;
  Precision precision_;
};

// Each library's first suggestion under each of its settings, after generated code where that is quick enough.
std::vector<RegionJob::Pin> CandidatesFor(const Subject& subject) {
  std::vector<RegionJob::Pin> pins;
  for (const Backend* backend : AskBackends(subject, "").takers) {
    if (backend == &LlvmBackend() || backend == &TritonBackend()) continue;
    // The dots cover cuBLASLt, which would run a convolution as one.
    if (backend == &CublasLtBackend() && HasConvolution(subject.region)) continue;
    for (const Config& config : backend->ListConfigs(subject)) {
      const bool is_cudnn_fusion = backend->name() == "cudnn" && config.method == Method::kLibraryFusion;
      if (config.rank.value_or(0) == 0 && !is_cudnn_fusion) pins.push_back({std::string(backend->name()), config.name});
    }
  }
  if (!pins.empty() && WorkOf(subject.region, subject.target.sm).products <= kMaxProductsToCompare)
    pins.insert(pins.begin(), {"llvm", LlvmBackend().DefaultConfig(subject).name});
  return pins;
}

// A strided gradient may multiply a NaN by the zeros that fill up its window, which docs/numerics.md allows.
void LeaveOutNan(Contest& contest) {
  contest.nan_operand.reset();
  const SeededInputs inputs(contest.job.region, std::nullopt);
  Reference reference(contest.job.region, inputs, contest.job.subject().target.sm);
  for (Sample& sample : contest.samples)
    sample.expected = reference.Element(sample.result, sample.position, MostWorkForSample(contest.effort));
}

using Tally = std::map<std::string, int64_t>;

absl::Status CheckCase(const std::string& text, const std::string& target, Tally& tally) {
  HF_ASSIGN_OR_RETURN(const PlanOutput plan, RunPlan(text, {.target = target}));
  absl::Status verdict;
  for (const PlannedComputation& computation : plan.distinct) {
    HF_ASSIGN_OR_RETURN(const RegionJob job, RegionJob::Read(computation.payload));
    if (!FindContraction(job.region)) continue;
    HF_ASSIGN_OR_RETURN(const MatchOutput matched, RunMatch(computation.payload, Effort::kFast));
    HF_ASSIGN_OR_RETURN(Contest contest, Decode<Contest>(matched.contest));
    contest.candidates = CandidatesFor(job.subject());
    contest.fallbacks.clear();
    if (HasConvolution(job.region)) LeaveOutNan(contest);
    if (contest.candidates.empty() || !contest.untuned.empty()) {
      ++tally[contest.untuned.empty() ? "no library takes it" : contest.untuned];
      continue;
    }
    HF_ASSIGN_OR_RETURN(const MeasureOutput measured, BuildAndMeasure(contest));
    HF_ASSIGN_OR_RETURN(BuiltRegion built, Decode<BuiltRegion>(measured.built));
    std::vector<Trial>& trials = built.routine.choice.others;
    trials.push_back(built.routine.choice.winner);
    for (const Trial& trial : trials) {
      // A candidate that does not load, or needs too much memory, gives no wrong answer.
      const bool has_run = !trial.rejection.starts_with("it does not load") && !trial.rejection.starts_with("it needs");
      ++tally[Cat(trial.backend, trial.rejection.empty() ? " passed" : has_run ? " failed" : " did not run")];
      if (has_run && !trial.rejection.empty())
        verdict.Update(Internal(trial.backend, " ", trial.config, ": ", trial.rejection));
    }
  }
  return verdict;
}

int Sweep(const std::string& target, bool dots, uint64_t first, uint64_t count, std::string_view mode) {
  Ranges ranges{.on_gpu = target.starts_with("cuda")};
  ranges.most_bytes = ranges.on_gpu ? 0x1p27 : 0x1p25;
  ranges.most_products = ranges.on_gpu ? 3e10 : 1e9;
  if (mode == "large") {
    ranges.least_bytes = ranges.on_gpu ? 0x1p31 : 0x1p28;
    ranges.most_bytes = ranges.least_bytes * (ranges.on_gpu ? 5 : 3);
    ranges.most_products *= 300;
  } else if (mode == "beyond") {
    ranges.envelope.window_span = 128;
  }
  Tally tally;
  int failures = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    ShapeDrawer drawer(seed, ranges);
    const std::string text = Print(dots ? drawer.Dot() : drawer.Convolution());
    const absl::Status status = CheckCase(text, target, tally);
    if (status.ok()) continue;
    ++failures;
    std::cout << "seed " << seed << ": " << status.message() << '\n' << text << std::flush;
  }
  std::cout << count - failures << " of " << count << " cases right";
  for (const auto& [what, times] : tally) std::cout << "; " << what << ": " << times;
  std::cout << '\n';
  return failures > 0 ? 1 : 0;
}

}  // namespace
}  // namespace hlofarm

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape): a broken case may end the program.
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::string mode = arguments.size() > 4 ? arguments[4] : "";
  uint64_t first = 0;
  uint64_t seeds = 0;
  if (arguments.size() < 4 || (arguments[1] != "dots" && arguments[1] != "convolutions") ||
      !absl::SimpleAtoi(arguments[2], &first) || !absl::SimpleAtoi(arguments[3], &seeds) ||
      (!mode.empty() && mode != "large" && mode != "beyond")) {
    std::cerr << "usage: sweep TARGET dots|convolutions FIRST_SEED COUNT [large|beyond]\n";
    return 2;
  }
  const absl::StatusOr<std::string> target = hlofarm::ResolveTarget(arguments[0]);
  if (target.ok()) return hlofarm::Sweep(*target, arguments[1] == "dots", first, seeds, mode);
  std::cerr << target.status().message() << '\n';
  return 1;
}
