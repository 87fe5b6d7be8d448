// Runs the attention kernels with mma.sync on the CPU.
#include <catch2/catch.hpp>
#include <random>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/attention.h"
#include "tests/support/programs.h"
#include "tests/support/warp_matrices.h"
// The emulator must come first.
#include "backends/attention/forward.cuh"
#include "backends/attention/gradient.cuh"
#include "backends/attention/split_keys.cuh"

namespace hlofarm::kernels::attention {
namespace {

// A causal attention with padding and a bias, as AttentionText writes it. The second batch sees no key.
template <Number kKeyNumber, Number kValueNumber, int kItsQueries, int kItsKeys, int kItsFeatures>
struct Padding {
  static constexpr int kBatches = 2, kHeads = 2, kKeyHeads = 1, kQueries = kItsQueries, kKeys = kItsKeys;
  static constexpr int kFeatures = kItsFeatures, kValueFeatures = kFeatures, kFurtherSums = 1;
  static constexpr int kMinOffset = 1 - kQueries, kMaxOffset = kKeys - kQueries;
  static constexpr bool kHasBand = true, kHasMask = true, kHasDropout = false, kOnlyScales = false;
  static constexpr bool kHiddenScoresHaveGradients = true, kHiddenScoreIsFinite = true;
  static constexpr bool kMaskReadsBatch = true, kMaskReadsHead = false, kMaskReadsQuery = false, kMaskReadsKey = true;

  template <Number kNumber, int kRows, int kItsHeads>
  using Dense = Array<kNumber, kFeatures, kRows * kItsHeads * kFeatures, kItsHeads * kFeatures, kFeatures>;
  using Queries = Dense<kKeyNumber, kQueries, kHeads>;
  using Keys = Dense<kKeyNumber, kKeys, kKeyHeads>;
  using Values = Dense<kValueNumber, kKeys, kKeyHeads>;
  using Out = Dense<kValueNumber, kQueries, kHeads>;
  using OutGradient = Out;
  using QueryGradient = Queries;
  using KeyGradient = Keys;
  using ValueGradient = Values;

  static float HiddenScore() { return -1e30F; }
  static float Scale() { return 3 / std::sqrt(kFeatures); }
  void ForEachSum(auto visit) const { visit(bias_gradient, 0); }
  bool Mask(ScoreIndex at) const { return at.key < lengths[at]; }
  float Score(float product, ScoreIndex at) const { return product * Scale() + bias[at]; }
  float Dropout(ScoreIndex /*at*/) const { return 1; }
  float Gradient(float /*product*/, float d_score, ScoreIndex /*at*/, float* terms) const {
    return (terms[0] = d_score) * Scale();
  }

  ScoreArray<const int, 1, 0, 0, 0> lengths;
  ScoreArray<const float, 0, kKeys, 0, 1> bias;
  ScoreArray<float, 0, kKeys, 0, 1> bias_gradient{};
};

Type TypeOf(Number number) {
  return number == Number::kBF16 ? Type::kBF16 : number == Number::kF16 ? Type::kF16 : Type::kF32;
}
AnyPointer At(Tensor& tensor) { return {tensor.data()}; }

// The arrays of one case, with the interpreter's results.
template <typename Op>
struct Arrays {
  Arrays() {
    const compiler::Computation program = Parse(AttentionText(
        {.sizes = {Op::kBatches, Op::kHeads, Op::kKeyHeads, Op::kQueries, Op::kKeys, Op::kFeatures, Op::kFeatures},
         .key_type = TypeOf(Op::Keys::kNumber),
         .value_type = TypeOf(Op::Values::kNumber),
         .is_causal = true,
         .mask = AttentionCase::Mask::kPadding,
         .adds_mask = true,
         .bias = {1, Op::kHeads, 1, Op::kKeys}}));
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
    for (const Shape& shape : program.ShapesOf(program.parameters)) {
      Tensor& argument = in.emplace_back(shape);
      for (int64_t i = 0; i < shape.Count(); ++i)
        argument.SetDouble(i, std::uniform_real_distribution(-1.0, 1.0)(random));
    }
    in[kLengths].SetInteger(0, Op::kKeys - 5);
    in[kLengths].SetInteger(1, 0);
    for (int64_t i = 0; i < bias.shape().Count(); ++i) bias.SetDouble(i, in.back().GetDouble(i));
    expected = Must(compiler::Evaluate(program, in));
    for (const Tensor& result : expected) {
      Tensor& zeros = out.emplace_back(result.shape());
      std::memset(zeros.data(), 0, zeros.shape().Bytes());
    }
    remainders = Tensor(out[1].shape());
  }

  void Check(size_t results, double tolerance) const {
    for (size_t result = 0; result < results; ++result) {
      for (int64_t i = 0; i < out[result].shape().Count(); ++i) {
        const double want = expected[result].GetDouble(i);
        if (std::abs(out[result].GetDouble(i) - want) <= tolerance * (1 + std::abs(want))) continue;
        FAIL("element " << i << " of result " << result << " is " << out[result].GetDouble(i) << ", not " << want);
      }
    }
  }

  static constexpr int kLengths = 4;
  std::vector<Tensor> in, out, expected;
  Tensor bias{Shape{Type::kF32, {Op::kHeads, Op::kKeys}}};
  Tensor remainders;
  Tensor classes{Shape{Type::kU8, {Op::kBatches, Op::kKeys}}};
  Tensor scratch{Shape{Type::kF32, {1 << 14}}};
  Tensor marks{Shape{Type::kU8, {Op::kBatches, Op::kHeads, Op::kQueries}}};
};

template <typename Op, Tiling kTiling>
void CheckForwardAndGradient(double tolerance) {
  Arrays<Op> x;
  const AnyPointer q = At(x.in[0]), k = At(x.in[1]), v = At(x.in[2]), d_out = At(x.in[3]);
  const AnyPointer lengths = At(x.in[x.kLengths]), bias = At(x.bias), classes = At(x.classes);
  constexpr int kThreads = kTiling.warps * kWarpSize;
  constexpr int kBlocks = Op::kBatches * Op::kHeads * CountTiles(Op::kQueries, kTiling.Rows());
  Emulate(Op::kBatches * CountTiles(Op::kKeys, kTiling.class_keys), kWarpSize,
          [&] { MaskClasses<Op, kTiling.class_queries, kTiling.class_keys>::Fill(classes, lengths, bias); });
  Emulate(kBlocks, kThreads, [&] {
    Forward<Op, Op, kTiling>(q, k, v, At(x.out[0]), At(x.out[1]), At(x.remainders), classes, lengths, bias);
  });
  Emulate(kBlocks, kThreads, [&] {
    QueryGradient<Op, Op, kTiling>(q, k, v, d_out, At(x.scratch), At(x.marks), classes, At(x.out[0]), At(x.out[1]),
                                   At(x.remainders), At(x.out[2]), lengths, bias, At(x.out[5]));
  });
  Emulate(Op::kBatches * CountTiles(Op::kKeys, kTiling.Rows()), kThreads, [&] {
    KeyGradients<Op, Op, kTiling, true, true>(q, k, v, d_out, At(x.scratch), At(x.marks), classes, At(x.out[3]),
                                              At(x.out[4]), lengths, bias);
  });
  x.Check(x.out.size(), tolerance);
}

TEST_CASE("attention and its gradient are right in the emulator", "[attention]") {
  CheckForwardAndGradient<Padding<Number::kF32, Number::kF32, 20, 90, 5>, Tiling{2, 1, 16, 2, 1, 32, 32}>(2e-6);
  CheckForwardAndGradient<Padding<Number::kTf32, Number::kBF16, 35, 40, 24>, Tiling{1, 2, 32, 2, 1, 32, 32}>(2e-2);
}

TEST_CASE("attention with split keys is right in the emulator", "[attention]") {
  using Op = Padding<Number::kF16, Number::kF16, 9, 300, 7>;
  constexpr Tiling kTiling{.warps = 2, .stages = 2, .splits = 8};
  using Kernel = SplitKeys<Op, Op, kTiling>;
  Arrays<Op> x;
  for (const auto kernel : {Kernel::Run<AnyPointer, AnyPointer>, Kernel::MergeSplits<AnyPointer, AnyPointer>}) {
    Emulate(Op::kBatches * 2 * kTiling.splits, kTiling.warps * kWarpSize, [&] {
      kernel(At(x.in[0]), At(x.in[1]), At(x.in[2]), At(x.out[0]), At(x.out[1]), At(x.remainders), At(x.scratch),
             At(x.in[x.kLengths]), At(x.bias));
    });
  }
  x.Check(2, 2e-3);
}

}  // namespace
}  // namespace hlofarm::kernels::attention
