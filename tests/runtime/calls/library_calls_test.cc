#include <random>

#include "runtime/calls/gemm_calls.h"
#include "runtime/executor/executable.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

int64_t Offset(const Dims& dims, const Dims& strides, int64_t position) {
  int64_t offset = 0;
  for (size_t dim = dims.size(); dim-- > 0; position /= dims[dim]) offset += position % dims[dim] * strides[dim];
  return offset;
}

// A batch of matrices in a flat buffer.
struct Operand {
  Matrices matrices;
  Shape buffer;
};

// Lays the dimensions (batch..., rows, columns) out in the given order, outermost first.
Operand LayOut(int buffer, const Dims& batch, int64_t rows, int64_t columns, const Dims& order, int64_t padding = 0) {
  Dims stored = Pick(Join(batch, {rows, columns}), order);
  stored.back() += padding;
  const Dims strides = Pick(Strides(stored), InversePermutation(order));
  return {{{buffer, 0}, Type::kF32, strides[batch.size()], strides.back(), {strides.begin(), strides.end() - 2}},
          {Type::kF32, {Product(stored)}}};
}

void CheckMatmul(const MatmulStep& sizes, const Operand& lhs, const Operand& rhs, const Operand& out) {
  MatmulStep step = sizes;
  step.lhs = lhs.matrices;
  step.rhs = rhs.matrices;
  step.out = out.matrices;
  const std::vector arguments{SmallIntegers(lhs.buffer, 1), SmallIntegers(rhs.buffer, 2)};
  const auto* a = reinterpret_cast<const float*>(arguments[0].data());
  const auto* b = reinterpret_cast<const float*>(arguments[1].data());
  Tensor expected(out.buffer);
  for (int64_t matrix = 0; matrix < Product(step.batch); ++matrix) {
    const float* left = a + Offset(step.batch, step.lhs.batch_strides, matrix);
    const float* right = b + Offset(step.batch, step.rhs.batch_strides, matrix);
    float* sums = reinterpret_cast<float*>(expected.data()) + Offset(step.batch, step.out.batch_strides, matrix);
    for (int64_t i = 0; i < step.m; ++i) {
      for (int64_t j = 0; j < step.n; ++j) {
        for (int64_t k = 0; k < step.k; ++k) {
          sums[i * step.out.row_stride + j * step.out.column_stride] +=
              left[i * step.lhs.row_stride + k * step.lhs.column_stride] *
              right[k * step.rhs.row_stride + j * step.rhs.column_stride];
        }
      }
    }
  }
  const auto results = Must(CallThroughFile(OneStepArtifact(step, {lhs.buffer, rhs.buffer}, out.buffer), arguments));
  const bool equal = ValuesOf(results[0]) == ValuesOf(expected);
  CHECK(equal);
}

TEST_CASE("matrix products are right in any layout") {
  const int seed = GENERATE(range(0, 150));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto size = [&] { return Dims{1, 2, 17, 40, 67}[random() % 5]; };
  MatmulStep step{size(), size(), size(), Dims(random() % 3)};
  for (int64_t& count : step.batch) count = 1 + random() % 3;
  const auto operand = [&](int buffer, int64_t rows, int64_t columns) {
    const int64_t rank = std::ssize(step.batch);
    Dims order = Sequence(rank + 2);
    if (random() % 2 == 0) std::swap(order[rank], order[rank + 1]);
    std::shuffle(order.begin(), order.end() - 1, random);
    Operand made = LayOut(buffer, step.batch, rows, columns, order, random() % 2);
    if (buffer < 2 && rank > 0 && random() % 4 == 0) made.matrices.batch_strides[0] = 0;
    return made;
  };
  const Operand lhs = operand(0, step.m, step.k);
  const Operand rhs = operand(1, step.k, step.n);
  CheckMatmul(step, lhs, rhs, operand(2, step.m, step.n));
}

TEST_CASE("matrix products with large weights are right") {
  MatmulStep step{GENERATE(1, 5, 37), GENERATE(256, 301), GENERATE(256, 275)};
  step.call = GENERATE(MatmulCall::kBlas, MatmulCall::kPrimitive, MatmulCall::kXnnpack);
  const Dims weights_order = GENERATE(Dims{0, 1}, Dims{1, 0});
  CAPTURE(step.m, step.n, step.k, weights_order[0]);
  CheckMatmul(step, LayOut(0, {}, step.m, step.k, {0, 1}), LayOut(1, {}, step.k, step.n, weights_order),
              LayOut(2, {}, step.m, step.n, {0, 1}));
}

TEST_CASE("every way of batching GPU calls visits each matrix once") {
  MatmulStep step{2, 2, 2, GENERATE(Dims{}, Dims{1, 7, 1}, Dims{5, 6, 2}, Dims{70'000, 2})};
  const int64_t rank = std::ssize(step.batch);
  Dims interleaved = Sequence(rank + 2);
  if (rank > 0) std::swap(interleaved[rank - 1], interleaved[rank]);
  const Operand lhs = LayOut(0, step.batch, 2, 2, interleaved);
  step.lhs = lhs.matrices;
  step.rhs = step.out = LayOut(1, step.batch, 2, 2, Sequence(rank + 2)).matrices;
  Tensor memory(lhs.buffer);
  const Gemm gemm = Must(MakeGemm(step, {memory.data(), memory.data(), memory.data()}));

  using Offsets = std::array<int64_t, 3>;
  std::vector<Offsets> expected;
  for (int64_t i = 0; i < Product(step.batch); ++i) {
    expected.push_back({Offset(step.batch, step.out.batch_strides, i), Offset(step.batch, step.lhs.batch_strides, i),
                        Offset(step.batch, step.rhs.batch_strides, i)});
  }
  for (const Batching batching : BatchingsToTry(gemm)) {
    std::vector<Offsets> visited;
    int64_t largest_call = 0;
    for (const GemmCall& call : SplitIntoCalls(gemm, batching)) {
      largest_call = std::max(largest_call, call.count);
      for (int64_t i = 0; i < call.count; ++i) {
        const auto offset = [&](const MatrixList& list) {
          return (list.starts[list.starts.size() > 1 ? i : 0] - memory.data()) / 4 + i * list.stride;
        };
        visited.push_back({offset(call.out), offset(call.lhs), offset(call.rhs)});
      }
    }
    std::ranges::sort(visited);
    const bool equal = visited == expected;
    CHECK(equal);
    CHECK(largest_call <= 65535);
  }
}

TEST_CASE("batch dimensions merge where all three strides allow") {
  MatmulStep step{2, 2, 2, {3, 1, 5}};
  step.lhs = step.rhs = step.out = LayOut(0, step.batch, 2, 2, {2, 1, 0, 3, 4}).matrices;
  CHECK(Must(MakeGemm(step, {})).batch == Dims{15});
  step.lhs = LayOut(0, step.batch, 2, 2, {0, 1, 2, 3, 4}).matrices;
  CHECK(Must(MakeGemm(step, {})).batch == Dims{5, 3});
}

// The input's row-major position among its spatial dimensions, or -1 in the padding.
int64_t InputPosition(const ConvolutionStep& step, int64_t output, int64_t tap) {
  int64_t position = 0;
  int64_t stride = 1;
  for (size_t dim = step.strides.size(); dim-- > 0;) {
    const int64_t at = output % step.output_dims[dim + 1] * step.strides[dim] +
                       tap % step.filter_dims[dim] * step.dilations[dim] - step.pad_low[dim];
    if (at < 0 || at >= step.input_dims[dim + 1]) return -1;
    position += at * stride;
    stride *= step.input_dims[dim + 1];
    output /= step.output_dims[dim + 1];
    tap /= step.filter_dims[dim];
  }
  return position;
}

std::vector<double> Convolve(const ConvolutionStep& step, const std::vector<double>& input,
                             const std::vector<double>& filter) {
  const int64_t batch = step.input_dims[0];
  const int64_t features = step.output_dims.back();
  const int64_t group_inputs = step.input_dims.back() / step.groups;
  const int64_t positions = Product(step.output_dims) / batch / features;
  std::vector<double> output(Product(step.output_dims));
  for (int64_t pixel = 0; pixel < batch * positions; ++pixel) {
    for (int64_t tap = 0; tap < std::ssize(filter) / group_inputs / features; ++tap) {
      const int64_t position = InputPosition(step, pixel % positions, tap);
      if (position < 0) continue;
      const double* from = &input[pixel / positions * input.size() / batch + position * step.input_dims.back()];
      for (int64_t out = 0; out < features; ++out) {
        for (int64_t in = 0; in < group_inputs; ++in) {
          output[pixel * features + out] += from[out / (features / step.groups) * group_inputs + in] *
                                            filter[(tap * group_inputs + in) * features + out];
        }
      }
    }
  }
  return output;
}

ConvolutionStep RandomConvolution(int seed) {
  std::mt19937 random(seed);
  const auto between = [&](int64_t low, int64_t high) -> int64_t { return low + random() % (high - low + 1); };
  const auto features = [&] { return Dims{1, 3, 16, 21}[random() % 4]; };
  ConvolutionStep step{{0, 0}, {1, 0}, {2, 0}, {between(1, 2)}};
  step.output_dims = step.input_dims;
  const int64_t spatial = between(1, 3);
  for (int64_t dim = 0; dim < spatial; ++dim) {
    step.filter_dims.push_back(between(1, 3));
    step.strides.push_back(between(1, 3));
    step.dilations.push_back(between(1, 2));
    step.pad_low.push_back(between(0, 3));
    step.pad_high.push_back(between(0, 3));
    const int64_t window = (step.filter_dims[dim] - 1) * step.dilations[dim] + 1;
    const int64_t padding = step.pad_low[dim] + step.pad_high[dim];
    step.input_dims.push_back(std::max(window - padding, between(1, 12 / spatial)));
    step.output_dims.push_back((step.input_dims.back() + padding - window) / step.strides[dim] + 1);
  }
  step.groups = Dims{1, 1, 2, 5}[random() % 4];
  step.filter_dims = Join(step.filter_dims, {features(), features() * step.groups});
  step.input_dims.push_back(step.filter_dims[spatial] * step.groups);
  step.output_dims.push_back(step.filter_dims.back());
  return step;
}

TEST_CASE("convolutions are right, and see a new filter on each run") {
  const int seed = GENERATE(range(0, 200));
  const ConvolutionStep step = RandomConvolution(seed);
  CAPTURE(seed, step.input_dims, step.filter_dims, step.strides, step.dilations, step.pad_low, step.pad_high,
          step.groups);
  const Tensor input = SmallIntegers({Type::kF32, step.input_dims}, 0);
  const Shape filter_shape{Type::kF32, step.filter_dims};
  const auto executable =
      Must(Executable::Load(OneStepArtifact(step, {input.shape(), filter_shape}, {Type::kF32, step.output_dims})));
  for (const int run : {1, 2}) {
    const Tensor filter = SmallIntegers(filter_shape, run);
    const bool equal = ValuesOf(Must(executable->Call(std::vector{input, filter}))[0]) ==
                       Convolve(step, ValuesOf(input), ValuesOf(filter));
    CHECK(equal);
  }
}

}  // namespace
}  // namespace hlofarm
