#include "runtime/calls/envelope.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace hlofarm {
namespace {

using Excess = std::optional<std::string>;

struct Limit {
  std::string_view what;
  Dims sizes;
  int64_t most;
};

Excess FirstExcess(const std::vector<Limit>& limits) {
  for (const auto& [what, sizes, most] : limits) {
    if (!sizes.empty() && std::ranges::max(sizes) > most) return Cat(what, " of ", std::ranges::max(sizes));
  }
  return std::nullopt;
}

Excess CheckMatmul(const Dims& sides, const Dims& batch, Type operands) {
  if (BitWidth(operands) == 8) return Cat("a dot of ", Name(operands));
  return FirstExcess({{"a side", sides, kEnvelope.matrix_side}, {"a batch", {Product(batch)}, kEnvelope.matrices}});
}

struct ConvolutionSizes {
  Dims window;
  Dims strides;
  Dims dilations;
  Dims image;
  int64_t images;
  Dims features;
};

Excess CheckConvolution(const ConvolutionSizes& sizes) {
  // Some engines of cuDNN get the gradient of such a convolution wrong.
  if (sizes.window.size() > 2 && std::ranges::max(sizes.dilations) > 1) return "a dilation in three dimensions";
  Dims spans;
  for (size_t dim = 0; dim < sizes.window.size(); ++dim) {
    spans.push_back((sizes.window[dim] - 1) * sizes.dilations[dim] + 1);
  }
  return FirstExcess({{"a window", spans, kEnvelope.window_span},
                      {"a stride", sizes.strides, kEnvelope.stride},
                      {"an image's side", sizes.image, kEnvelope.image_side},
                      {"a batch", {sizes.images}, kEnvelope.images},
                      {"a feature count", sizes.features, kEnvelope.features}});
}

// The dimensions from `first` on, one for each stride.
Dims SpatialDims(const Dims& dims, int64_t first, const Dims& strides) {
  return Pick(dims, Sequence(std::ssize(strides), first));
}

ConvolutionSizes SizesOf(const GraphStep& step) {
  const Dims& input = (step.head == GraphHead::kInputGradient ? step.out : step.lhs).dims;
  const Dims& filter = (step.head == GraphHead::kFilterGradient ? step.out : step.rhs).dims;
  return {.window = SpatialDims(filter, 2, step.strides),
          .strides = step.strides,
          .dilations = step.dilations,
          .image = SpatialDims(input, 2, step.strides),
          .images = input[0],
          .features = {input[1], filter[0]}};
}

ConvolutionSizes SizesOf(const ConvolutionStep& step) {
  return {.window = SpatialDims(step.filter_dims, 0, step.strides),
          .strides = step.strides,
          .dilations = step.dilations,
          .image = SpatialDims(step.input_dims, 1, step.strides),
          .images = step.input_dims.front(),
          .features = {step.input_dims.back(), step.output_dims.back()}};
}

}  // namespace

Excess OutsideEnvelope(const RoutineStep& step) {
  if (const auto* matmul = std::get_if<MatmulStep>(&step)) {
    // Many of cuBLASLt's algorithms turn a NaN into zero there.
    if (std::ranges::count(matmul->tail, LibraryOp::kRelu, &TailOp::op) > 0) return "a ReLU in an epilogue";
    return CheckMatmul({matmul->m, matmul->n, matmul->k}, matmul->batch, matmul->lhs.type);
  }
  if (const auto* convolution = std::get_if<ConvolutionStep>(&step)) return CheckConvolution(SizesOf(*convolution));
  const auto* graph = std::get_if<GraphStep>(&step);
  if (graph == nullptr) return std::nullopt;
  if (!graph->tail.empty()) return "a fusion of cuDNN";
  if (graph->head != GraphHead::kMatmul) return CheckConvolution(SizesOf(*graph));
  return CheckMatmul(Join(graph->lhs.dims, graph->rhs.dims), {}, graph->lhs.type);
}

std::optional<std::string> KnownCudnnFault(const GraphStep& step) {
  // Some engines go wrong past this padding, and are offered up to this window. Both count in strides.
  constexpr int64_t kMaxRightPadding = 16;
  constexpr int64_t kMaxWindow = 32;
  if (step.head != GraphHead::kInputGradient) return std::nullopt;
  const Dims window = SizesOf(step).window;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    const int64_t padding = CeilDiv(step.padding[dim], step.strides[dim]);
    if (step.dilations[dim] > 1 || padding <= kMaxRightPadding || CeilDiv(window[dim], step.strides[dim]) > kMaxWindow)
      continue;
    return Cat("the input's gradient of a convolution with a window of ", absl::StrJoin(window, "x"), ", strides of ",
               absl::StrJoin(step.strides, "x"), " and a padding of ", absl::StrJoin(step.padding, "x"));
  }
  return std::nullopt;
}

}  // namespace hlofarm
