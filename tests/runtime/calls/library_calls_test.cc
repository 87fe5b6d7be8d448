#include <random>

#include "runtime/calls/gemm.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"
#include "runtime/executor/host_call.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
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

// `Call` is the struct of attributes that picks the handler.
template <typename Call>
void CheckMatmul(const MatmulAttributes& sizes, const Operand& lhs, const Operand& rhs, const Operand& out) {
  MatmulAttributes matmul = sizes;
  matmul.lhs = lhs.matrices;
  matmul.rhs = rhs.matrices;
  matmul.out = out.matrices;
  const std::vector arguments{SmallIntegers(lhs.buffer, 1), SmallIntegers(rhs.buffer, 2)};
  const auto* a = reinterpret_cast<const float*>(arguments[0].data());
  const auto* b = reinterpret_cast<const float*>(arguments[1].data());
  Tensor expected(out.buffer);
  for (int64_t matrix = 0; matrix < Product(matmul.batch); ++matrix) {
    const float* left = a + Offset(matmul.batch, matmul.lhs.batch_strides, matrix);
    const float* right = b + Offset(matmul.batch, matmul.rhs.batch_strides, matrix);
    float* sums = reinterpret_cast<float*>(expected.data()) + Offset(matmul.batch, matmul.out.batch_strides, matrix);
    for (int64_t i = 0; i < matmul.m; ++i) {
      for (int64_t j = 0; j < matmul.n; ++j) {
        for (int64_t k = 0; k < matmul.k; ++k) {
          sums[i * matmul.out.row_stride + j * matmul.out.column_stride] +=
              left[i * matmul.lhs.row_stride + k * matmul.lhs.column_stride] *
              right[k * matmul.rhs.row_stride + j * matmul.rhs.column_stride];
        }
      }
    }
  }
  const auto results = Must(CallThroughFile(
      OneStepArtifact(MakeExternalCall(Call{matmul}), {lhs.buffer, rhs.buffer}, out.buffer), arguments));
  const bool equal = ValuesOf(results[0]) == ValuesOf(expected);
  CHECK(equal);
}

TEST_CASE("matmuls are right in any layout") {
  const int seed = GENERATE(range(0, 150));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto size = [&] { return Dims{1, 2, 17, 40, 67}[random() % 5]; };
  MatmulAttributes matmul{size(), size(), size(), Dims(random() % 3)};
  for (int64_t& count : matmul.batch) count = 1 + random() % 3;
  const auto operand = [&](int buffer, int64_t rows, int64_t columns) {
    const int64_t rank = std::ssize(matmul.batch);
    Dims order = Sequence(rank + 2);
    if (random() % 2 == 0) std::swap(order[rank], order[rank + 1]);
    std::shuffle(order.begin(), order.end() - 1, random);
    Operand made = LayOut(buffer, matmul.batch, rows, columns, order, random() % 2);
    if (buffer < 2 && rank > 0 && random() % 4 == 0) made.matrices.batch_strides[0] = 0;
    return made;
  };
  const Operand lhs = operand(0, matmul.m, matmul.k);
  const Operand rhs = operand(1, matmul.k, matmul.n);
  CheckMatmul<OneDnnSgemm>(matmul, lhs, rhs, operand(2, matmul.m, matmul.n));
}

TEMPLATE_TEST_CASE("matmuls with large weights are right", "", OneDnnSgemm, OneDnnMatmul, XnnpackMatmul) {
  const MatmulAttributes matmul{GENERATE(1, 5, 37), GENERATE(256, 301), GENERATE(256, 275)};
  const Dims weights_order = GENERATE(Dims{0, 1}, Dims{1, 0});
  CAPTURE(matmul.m, matmul.n, matmul.k, weights_order[0]);
  CheckMatmul<TestType>(matmul, LayOut(0, {}, matmul.m, matmul.k, {0, 1}),
                        LayOut(1, {}, matmul.k, matmul.n, weights_order), LayOut(2, {}, matmul.m, matmul.n, {0, 1}));
}

TEST_CASE("every way of batching GPU calls visits each matrix once") {
  MatmulAttributes matmul{2, 2, 2, GENERATE(Dims{}, Dims{1, 7, 1}, Dims{5, 6, 2}, Dims{70'000, 2})};
  const int64_t rank = std::ssize(matmul.batch);
  Dims interleaved = Sequence(rank + 2);
  if (rank > 0) std::swap(interleaved[rank - 1], interleaved[rank]);
  const Operand lhs = LayOut(0, matmul.batch, 2, 2, interleaved);
  matmul.lhs = lhs.matrices;
  matmul.rhs = matmul.out = LayOut(1, matmul.batch, 2, 2, Sequence(rank + 2)).matrices;
  Tensor memory(lhs.buffer);
  Gemm gemm = Must(MakeGemm(matmul));
  for (GemmOperand* operand : gemm.operands()) operand->data = memory.data();

  using Offsets = std::array<int64_t, 3>;
  std::vector<Offsets> expected;
  for (int64_t i = 0; i < Product(matmul.batch); ++i) {
    expected.push_back({Offset(matmul.batch, matmul.out.batch_strides, i),
                        Offset(matmul.batch, matmul.lhs.batch_strides, i),
                        Offset(matmul.batch, matmul.rhs.batch_strides, i)});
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
  MatmulAttributes matmul{2, 2, 2, {3, 1, 5}};
  matmul.lhs = matmul.rhs = matmul.out = LayOut(0, matmul.batch, 2, 2, {2, 1, 0, 3, 4}).matrices;
  CHECK(Must(MakeGemm(matmul)).batch == Dims{15});
  matmul.lhs = LayOut(0, matmul.batch, 2, 2, {0, 1, 2, 3, 4}).matrices;
  CHECK(Must(MakeGemm(matmul)).batch == Dims{5, 3});
}

// Returns the input's row-major position among its spatial dimensions, or -1 in the padding.
int64_t InputPosition(const OneDnnConvolution& convolution, int64_t output, int64_t tap) {
  int64_t position = 0;
  int64_t stride = 1;
  for (size_t dim = convolution.strides.size(); dim-- > 0;) {
    const int64_t at = output % convolution.output_dims[dim + 1] * convolution.strides[dim] +
                       tap % convolution.filter_dims[dim] * convolution.dilations[dim] - convolution.pad_low[dim];
    if (at < 0 || at >= convolution.input_dims[dim + 1]) return -1;
    position += at * stride;
    stride *= convolution.input_dims[dim + 1];
    output /= convolution.output_dims[dim + 1];
    tap /= convolution.filter_dims[dim];
  }
  return position;
}

std::vector<double> Convolve(const OneDnnConvolution& convolution, const std::vector<double>& input,
                             const std::vector<double>& filter) {
  const int64_t batch = convolution.input_dims[0];
  const int64_t features = convolution.output_dims.back();
  const int64_t group_inputs = convolution.input_dims.back() / convolution.groups;
  const int64_t positions = Product(convolution.output_dims) / batch / features;
  std::vector<double> output(Product(convolution.output_dims));
  for (int64_t pixel = 0; pixel < batch * positions; ++pixel) {
    for (int64_t tap = 0; tap < std::ssize(filter) / group_inputs / features; ++tap) {
      const int64_t position = InputPosition(convolution, pixel % positions, tap);
      if (position < 0) continue;
      const double* from = &input[pixel / positions * input.size() / batch + position * convolution.input_dims.back()];
      for (int64_t out = 0; out < features; ++out) {
        for (int64_t in = 0; in < group_inputs; ++in) {
          output[pixel * features + out] += from[out / (features / convolution.groups) * group_inputs + in] *
                                            filter[(tap * group_inputs + in) * features + out];
        }
      }
    }
  }
  return output;
}

OneDnnConvolution RandomConvolution(int seed) {
  std::mt19937 random(seed);
  const auto between = [&](int64_t low, int64_t high) -> int64_t { return low + random() % (high - low + 1); };
  const auto features = [&] { return Dims{1, 3, 16, 21}[random() % 4]; };
  OneDnnConvolution convolution{{0, 0}, {1, 0}, {2, 0}, {between(1, 2)}};
  convolution.output_dims = convolution.input_dims;
  const int64_t spatial = between(1, 3);
  for (int64_t dim = 0; dim < spatial; ++dim) {
    convolution.filter_dims.push_back(between(1, 3));
    convolution.strides.push_back(between(1, 3));
    convolution.dilations.push_back(between(1, 2));
    convolution.pad_low.push_back(between(0, 3));
    convolution.pad_high.push_back(between(0, 3));
    const int64_t window = (convolution.filter_dims[dim] - 1) * convolution.dilations[dim] + 1;
    const int64_t padding = convolution.pad_low[dim] + convolution.pad_high[dim];
    convolution.input_dims.push_back(std::max(window - padding, between(1, 12 / spatial)));
    convolution.output_dims.push_back((convolution.input_dims.back() + padding - window) / convolution.strides[dim] +
                                      1);
  }
  convolution.groups = Dims{1, 1, 2, 5}[random() % 4];
  convolution.filter_dims = Join(convolution.filter_dims, {features(), features() * convolution.groups});
  convolution.input_dims.push_back(convolution.filter_dims[spatial] * convolution.groups);
  convolution.output_dims.push_back(convolution.filter_dims.back());
  return convolution;
}

TEST_CASE("convolutions are right, and see a new filter on each run") {
  const int seed = GENERATE(range(0, 200));
  const OneDnnConvolution convolution = RandomConvolution(seed);
  CAPTURE(seed, convolution.input_dims, convolution.filter_dims, convolution.strides, convolution.dilations,
          convolution.pad_low, convolution.pad_high, convolution.groups);
  const Tensor input = SmallIntegers({Type::kF32, convolution.input_dims}, 0);
  const Shape filter_shape{Type::kF32, convolution.filter_dims};
  const auto executable = Must(Executable::Load(OneStepArtifact(
      MakeExternalCall(convolution), {input.shape(), filter_shape}, {Type::kF32, convolution.output_dims})));
  for (const int run : {1, 2}) {
    const Tensor filter = SmallIntegers(filter_shape, run);
    const bool equal = ValuesOf(Must(CallOnHost(*executable, std::vector{input, filter}))[0]) ==
                       Convolve(convolution, ValuesOf(input), ValuesOf(filter));
    CHECK(equal);
  }
}

}  // namespace
}  // namespace hlofarm::runtime
