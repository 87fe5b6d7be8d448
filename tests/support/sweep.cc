// Checks the libraries' first suggestions against the tuner's reference and against generated code, on random shapes.
//   sweep TARGET dots|integer-dots|convolutions|attention FIRST_SEED COUNT [large|beyond]
// The shapes fill the envelope of runtime/calls/envelope.h. With `large` each case has an array of several GiB, and
// with `beyond` windows pass the envelope, to show where it must end.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <random>

#include "absl/strings/numbers.h"
#include "autotune/checking/reference.h"
#include "backends/vendor_backends.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/attention.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/printer.h"
#include "compiler/passes/expand/expr.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"
#include "jobs/in_process.h"
#include "runtime/calls/envelope.h"

namespace hlofarm {
namespace {

// With more multiplications, generated code would take most of the time.
constexpr double kMaxMultiplyAddsToCompare = 5e8;

// The limits within which shapes are drawn.
struct Ranges {
  runtime::SweptSizes envelope;
  bool on_gpu = false;
  bool only_integers = false;
  double min_bytes = 0;  // This and `max_bytes` limit the largest array.
  double max_bytes = 0;
  double max_multiply_adds = 0;
};

// Draws a dot, a convolution or an attention with random sizes.
class ShapeDrawer {
 public:
  ShapeDrawer(uint64_t seed, const Ranges& ranges) : random_(seed), ranges_(ranges), limits_(ranges.envelope) {
    type_ = ranges.on_gpu ? std::array{Type::kF32, Type::kF32, Type::kBF16, Type::kF16}[random_() % 4] : Type::kF32;
    precision_ = OneIn(3) ? compiler::Precision::kHighest : compiler::Precision::kDefault;
  }

  compiler::Computation Dot() {
    if (ranges_.on_gpu && OneIn(10)) type_ = Type::kF64;
    if (ranges_.on_gpu && (ranges_.only_integers || OneIn(8))) type_ = Type::kS8;
    while (true) {
      const Dims batch = OneIn(2) ? Dims{} : OneIn(3) ? Dims{Size(64), Size(1 << 16)} : Dims{Size(limits_.matrices)};
      const Dims sides{Size(limits_.matrix_side), Size(limits_.matrix_side), Size(limits_.matrix_side)};
      const auto [m, n, k] = std::tie(sides[0], sides[1], sides[2]);
      if (k == 1 || !Fits({Join(batch, {m, k}), Join(batch, {k, n}), Join(batch, {m, n})}, Join(batch, sides)))
        continue;
      compiler::Builder builder;
      const compiler::Value lhs = InAnyOrder(builder, Join(batch, {m, k}));
      const compiler::Value rhs = InAnyOrder(builder, Join(batch, {k, n}));
      const int64_t rank = std::ssize(batch);
      const compiler::DotAttr attr{Sequence(rank), Sequence(rank), {rank + 1}, {rank}, precision_};
      if (type_ == Type::kS8) return builder.Finish(builder.Dot(lhs, rhs, attr, Type::kS32));
      const Type result = IsNarrowFloat(type_) && OneIn(4) ? Type::kF32 : type_;
      const compiler::Value sums = builder.Dot(lhs, rhs, attr, result);
      return builder.Finish(OneIn(4) ? Epilogue(builder, sums) : sums);
    }
  }

  compiler::Computation Convolution() {
    const int64_t rank = std::array{1, 2, 2, 3}[random_() % 4];
    const auto kind = static_cast<compiler::ConvolutionKind>(ranges_.on_gpu ? random_() % 3 : 0);
    while (true) {
      const Dims order = Sequence(rank + 2);
      compiler::ConvolutionAttr attr{order, order, order, {}, OneIn(4) ? Size(1024) : 1, 1, precision_, kind};
      const bool is_depthwise = attr.feature_groups > 1 && OneIn(2);
      const auto features = [&] { return is_depthwise ? 1 : Size(limits_.features / attr.feature_groups); };
      compiler::ConvolutionRoles<Dims> sizes{{Size(limits_.images)}, {}, {}};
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
      const Dims terms = Join(sizes.output, Dims(sizes.filter.begin(), sizes.filter.end() - 1));
      if (!Fits({sizes.input, sizes.filter, sizes.output}, terms)) continue;
      const auto [lhs, rhs, result] = sizes.InOrder(kind);
      compiler::Builder builder;
      const compiler::Values operands{builder.Parameter({type_, lhs}), builder.Parameter({type_, rhs})};
      return builder.Finish(builder.Add(compiler::Opcode::kConvolution, {type_, result}, operands, attr));
    }
  }

  // Draws an attention that cuDNN takes, or its gradient.
  compiler::Computation Attention() {
    type_ = OneIn(2) ? Type::kBF16 : Type::kF16;
    const compiler::AttentionSizes sizes = AttentionSizes();
    compiler::AttentionAttr attr{1 - sizes.queries, sizes.keys - 1, -INFINITY};
    if (!OneIn(3)) attr.max_offset = OneIn(4) ? Size(sizes.keys) - 1 : 0;
    if (attr.max_offset == 0 && sizes.queries <= sizes.keys && OneIn(2)) attr.min_offset = 1 - Size(sizes.queries);
    compiler::Builder builder;
    const auto shaped = [&](int64_t rows, int64_t heads, int64_t features) {
      return Shape{type_, {sizes.batches, rows, heads, features}};
    };
    const std::vector inputs{shaped(sizes.queries, sizes.heads, sizes.features),
                             shaped(sizes.keys, sizes.key_heads, sizes.features),
                             shaped(sizes.keys, sizes.key_heads, sizes.value_features)};
    const Shape rows{Type::kF32, sizes.RowDims()};
    const std::vector outputs{Shape{type_, sizes.OutDims()}, rows, rows};
    const bool is_gradient = OneIn(2);
    const Dims order = OneIn(2) ? Dims{0, 2, 1, 3} : Sequence(4);
    compiler::Values operands;
    for (const Shape& shape :
         is_gradient ? compiler::Concat(compiler::Concat(inputs, outputs), {outputs[0]}) : inputs) {
      operands.push_back(shape == rows ? builder.Parameter(rows)
                                       : builder.Transpose(builder.Parameter({type_, Pick(shape.dims, order)}), order));
    }
    const auto opcode = is_gradient ? compiler::Opcode::kAttentionGradient : compiler::Opcode::kAttention;
    return builder.Finish(builder.AddMulti(opcode, is_gradient ? inputs : outputs, operands, attr,
                                           ScalingBodies(1 / std::sqrt(sizes.features), is_gradient)));
  }

 private:
  compiler::AttentionSizes AttentionSizes() {
    constexpr int64_t kFeatureMultiple = 8;
    constexpr int64_t kMaxMultiples = 32;
    const auto features = [&] { return kFeatureMultiple * (1 + static_cast<int64_t>(random_() % kMaxMultiples)); };
    while (true) {
      compiler::AttentionSizes sizes{.batches = Size(limits_.sequences),
                                     .key_heads = Size(limits_.heads),
                                     .queries = Size(limits_.sequence_length),
                                     .features = features()};
      sizes.heads = sizes.key_heads * (OneIn(2) ? 1 : Size(limits_.heads / sizes.key_heads));
      sizes.keys = OneIn(2) ? sizes.queries : Size(limits_.sequence_length);
      sizes.value_features = OneIn(4) ? features() : sizes.features;
      const int64_t widest = std::max(sizes.features, sizes.value_features);
      const Dims largest{sizes.batches, sizes.heads, std::max(sizes.queries, sizes.keys), widest};
      // A score costs a multiply-add for each feature, but tensor cores make those cheap.
      if (sizes.keys > 1 && Fits({largest}, sizes.ScoreDims())) return sizes;
    }
  }

  static std::vector<compiler::Body> ScalingBodies(double scale, bool is_gradient) {
    using compiler::expand::Exprs;
    std::vector<Type> types;
    for (const Shape& parameter : compiler::AttentionBodyParameters({})) types.push_back(parameter.type);
    const auto one = [&](Type type) {
      return compiler::expand::ScalarBody(types, [&](const Exprs& in) { return Exprs{in[0].graph().Scalar(type, 1)}; });
    };
    const auto scaled = [&](int parameter) {
      return compiler::expand::ScalarBody(types, [&](const Exprs& in) { return Exprs{in[parameter] * scale}; });
    };
    std::vector bodies{one(Type::kPred), scaled(compiler::kProductParameter), one(Type::kF32)};
    if (is_gradient) bodies.push_back(scaled(compiler::kScoreGradientParameter));
    return bodies;
  }

  bool OneIn(uint64_t cases) { return random_() % cases == 0; }

  // Draws a log-uniform size. It is often the limit itself, and often a multiple of 8 as fast kernels want.
  int64_t Size(int64_t limit) {
    if (OneIn(16)) return limit;
    const double share = static_cast<double>(random_() >> 11) * 0x1p-53;
    const auto size = static_cast<int64_t>(std::pow(static_cast<double>(limit + 1), share));
    return std::min(size > 4 && OneIn(2) ? RoundUp(size, 8) : size, limit);
  }

  // Draws a window, and the size of the input that it slides over.
  std::pair<compiler::WindowDim, int64_t> Window(bool may_dilate) {
    while (true) {
      const compiler::WindowDim drawn{
          .size = Size(limits_.window_span),
          .stride = OneIn(3) ? Size(limits_.stride) : 1 + static_cast<int64_t>(random_() % 2),
          .window_dilation = may_dilate && OneIn(4) ? Size(limits_.window_span) : 1};
      const int64_t reach = (drawn.size - 1) * drawn.window_dilation;
      if (reach >= limits_.window_span) continue;
      const auto any = static_cast<int64_t>(random_() % (reach + 1));
      compiler::WindowDim window = drawn;
      window.pad_low = window.pad_high = std::array{int64_t{0}, reach / 2, reach, any}[random_() % 4];
      const int64_t pixels = Size(OneIn(4) ? limits_.image_side : 512);
      if (window.Positions(pixels) > 0) return {window, pixels};
    }
  }

  bool Fits(const std::vector<Dims>& arrays, const Dims& terms) const {
    const auto count = [](const Dims& dims) {
      double product = 1;
      for (const int64_t size : dims) product *= static_cast<double>(size);
      return product;
    };
    const double bytes = count(std::ranges::max(arrays, {}, count)) * ByteWidth(type_);
    return bytes >= ranges_.min_bytes && bytes <= ranges_.max_bytes && count(terms) <= ranges_.max_multiply_adds;
  }

  compiler::Value InAnyOrder(compiler::Builder& builder, const Dims& dims) {
    Dims order = Sequence(std::ssize(dims));
    for (size_t i = order.size() - 1; i > 0; --i) std::swap(order[i], order[random_() % (i + 1)]);
    return builder.Transpose(builder.Parameter({type_, Pick(dims, order)}), InversePermutation(order));
  }

  // Adds a bias, and perhaps a GELU.
  compiler::Value Epilogue(compiler::Builder& builder, compiler::Value sums) {
    using enum compiler::Opcode;
    const Shape shape = builder.shape(sums);
    const compiler::Value bias = builder.Parameter({shape.type, {shape.dims.back()}});
    const compiler::Value x = builder.Binary(kAdd, sums, builder.Broadcast(bias, shape.dims, {shape.rank() - 1}));
    if (OneIn(2)) return x;
    const auto with = [&](compiler::Opcode opcode, compiler::Value a, double b) {
      return builder.Binary(opcode, a, builder.Scalar(shape.type, b));
    };
    const compiler::Value cube = builder.Binary(kMultiply, builder.Binary(kMultiply, x, x), x);
    const compiler::Value inner =
        with(kMultiply, builder.Binary(kAdd, x, with(kMultiply, cube, 0.044715)), 0.7978845608);
    return builder.Binary(kMultiply, x, with(kMultiply, with(kAdd, builder.Unary(kTanh, inner), 1), 0.5));
  }

  std::mt19937_64 random_;
  const Ranges& ranges_;
  const runtime::SweptSizes& limits_;
  Type type_;
  compiler::Precision precision_;
};

// Lists each library's first suggestion under each of its settings, after generated code where that is quick enough.
std::vector<autotune::CandidateName> CandidatesFor(const backends::CompileUnit& unit) {
  std::vector<autotune::CandidateName> names;
  for (const backends::Backend* backend : autotune::QueryBackends(jobs::AllBackends(), unit).accepting) {
    if (backend->info().compiles_kernels || backend->info().takes_everything) continue;
    // The dots cover cuBLASLt, which would run a convolution as one.
    if (backend->name() == "cublaslt" && backends::HasConvolution(unit.computation)) continue;
    for (const backends::Config& config : backend->ListConfigs(unit)) {
      const bool is_cudnn_fusion = backend->name() == "cudnn" && config.name.find(",graph") != std::string::npos;
      if (config.algorithm_rank.value_or(0) == 0 && !is_cudnn_fusion) names.push_back({backend->name(), config.name});
    }
  }
  if (!names.empty() && compiler::FindContraction(unit.computation) &&
      compiler::CountWork(unit.computation).multiply_adds <= kMaxMultiplyAddsToCompare) {
    const backends::Backend& universal = autotune::UniversalBackend(jobs::AllBackends());
    names.insert(names.begin(), {universal.name(), universal.DefaultConfig(unit).name});
  }
  return names;
}

// A strided gradient may multiply a NaN by the zeros that fill up its window, which docs/users/numerics.md allows.
void LeaveOutNan(autotune::TuningJob& job) {
  job.expected.nan_operand.reset();
  const autotune::SeededInputs inputs(job.unit.computation, std::nullopt);
  autotune::Reference reference(job.unit.computation, inputs, job.unit.target().sm);
  for (autotune::Sample& sample : job.expected.samples) {
    sample.expected = reference.Element(sample.result, sample.position, autotune::MaxWorkPerSample(job.effort));
  }
}

using Tally = std::map<std::string, int64_t>;

absl::Status CheckCase(const std::string& text, const options::Target& target, Tally& tally) {
  HF_ASSIGN_OR_RETURN(const jobs::PlanOutput plan, jobs::RunPlan(text, {.target = target}, {.verify_each_pass = true}));
  absl::Status verdict;
  for (const jobs::BuildInput& input : plan.distinct) {
    HF_ASSIGN_OR_RETURN(const jobs::ComputationJob planned, jobs::ComputationJob::Read(input.payload));
    const compiler::Computation& computation = planned.unit.computation;
    if (!compiler::FindContraction(computation) && !compiler::FindAlgorithm(computation)) continue;
    autotune::TuningJob job{
        .unit = planned.unit, .effort = options::Effort::kFast, .candidates = CandidatesFor(planned.unit)};
    autotune::AddExpectedResults(job);
    if (job.candidates.empty() || !job.untuned.empty()) {
      ++tally[job.untuned.empty() ? "no library takes it" : job.untuned];
      continue;
    }
    if (backends::HasConvolution(job.unit.computation)) LeaveOutNan(job);
    HF_ASSIGN_OR_RETURN(autotune::Measurement measurement, jobs::BuildAndMeasure(job));
    std::vector<options::Trial>& trials = measurement.others;
    trials.push_back(measurement.winner->compiled.choice.winner);
    for (const options::Trial& trial : trials) {
      // A candidate that does not load, or needs too much memory, gives no wrong answer.
      const bool has_run = !trial.rejection.starts_with("it does not load") && !trial.rejection.starts_with("it needs");
      ++tally[Cat(trial.backend, trial.rejection.empty() ? " passed" : has_run ? " failed" : " did not run")];
      if (!has_run) std::cout << trial.backend << ' ' << trial.config << ": " << trial.rejection << '\n';
      if (has_run && !trial.rejection.empty())
        verdict.Update(Internal(trial.backend, " ", trial.config, ": ", trial.rejection));
    }
  }
  return verdict;
}

int Sweep(const options::Target& target, std::string_view kind, uint64_t first, uint64_t count, std::string_view mode) {
  Ranges ranges{.on_gpu = target.is_gpu(), .only_integers = kind == "integer-dots"};
  ranges.max_bytes = ranges.on_gpu ? 0x1p27 : 0x1p25;
  ranges.max_multiply_adds = ranges.on_gpu ? 3e10 : 1e9;
  if (mode == "large") {
    ranges.min_bytes = ranges.on_gpu ? 0x1p31 : 0x1p28;
    ranges.max_bytes = ranges.min_bytes * (ranges.on_gpu ? 5 : 3);
    ranges.max_multiply_adds *= 300;
  } else if (mode == "beyond") {
    ranges.envelope.window_span = 128;
  }
  Tally tally;
  int failures = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    ShapeDrawer drawer(seed, ranges);
    const std::string text = compiler::Print(kind == "attention"      ? drawer.Attention()
                                             : kind == "convolutions" ? drawer.Convolution()
                                                                      : drawer.Dot());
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
  constexpr std::string_view kKinds[] = {"dots", "integer-dots", "convolutions", "attention"};
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::string mode = arguments.size() > 4 ? arguments[4] : "";
  uint64_t first = 0;
  uint64_t seeds = 0;
  if (arguments.size() < 4 || std::ranges::count(kKinds, arguments[1]) == 0 ||
      !absl::SimpleAtoi(arguments[2], &first) || !absl::SimpleAtoi(arguments[3], &seeds) ||
      (!mode.empty() && mode != "large" && mode != "beyond")) {
    std::cerr << "usage: sweep TARGET dots|integer-dots|convolutions|attention FIRST_SEED COUNT [large|beyond]\n";
    return 2;
  }
  const absl::StatusOr<hlofarm::options::Target> target = hlofarm::jobs::ResolveTarget(arguments[0]);
  if (target.ok()) return hlofarm::Sweep(*target, arguments[1], first, seeds, mode);
  std::cerr << target.status().message() << '\n';
  return 1;
}
