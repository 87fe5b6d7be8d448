// Small convolutions of every form, for the passes and the back ends that take them apart.
#pragma once

#include <algorithm>
#include <random>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// Two in three of the convolutions have the form of a gradient. `unit` multiplies the batch and the features of a
// group.
inline Computation RandomConvolution(uint64_t seed, Type type, int64_t unit = 1) {
  std::mt19937_64 random(seed);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const int64_t spatial = between(1, 3);
  const auto any_order = [&] {
    Dims order = Sequence(spatial + 2);
    for (int64_t i = spatial + 1; i > 0; --i) std::swap(order[i], order[between(0, i)]);
    return order;
  };
  ConvolutionAttr attr{any_order(), any_order(), any_order()};
  const uint64_t form = seed % 3;
  const int64_t groups = between(0, 2) == 0 ? between(2, 3) : 1;
  (form == 2 ? attr.batch_groups : attr.feature_groups) = groups;
  Dims input{unit * between(1, 2) * attr.batch_groups};
  Dims output{input[0] / attr.batch_groups};
  Dims kernel;
  while (std::ssize(kernel) < spatial) {
    const int64_t pixels = between(1, 12 / spatial + 2);
    const WindowDim window{.size = between(1, form == 2 ? pixels : 3),
                           .stride = form == 1 ? 1 : between(1, 2),
                           .pad_low = between(-1, 2),
                           .pad_high = between(-1, 2),
                           .base_dilation = form == 2 && seed % 2 == 0 ? 1 : between(1, form + 2),
                           .window_dilation = between(1, 2),
                           .reversed = between(0, 7) == 0};
    if (window.Positions(pixels) == 0) continue;
    attr.window.push_back(window);
    input.push_back(pixels);
    kernel.push_back(window.size);
    output.push_back(window.Positions(pixels));
  }
  kernel.push_back(unit * between(1, 3));
  input.push_back(kernel.back() * attr.feature_groups);
  kernel.push_back(unit * between(1, 3) * groups);
  output.push_back(kernel.back());

  Builder builder;
  const Value x = builder.Parameter({type, Pick(input, InversePermutation(attr.input_dims))});
  Value w = builder.Parameter({type, Pick(kernel, InversePermutation(attr.kernel_dims))});
  if (form == 1) {
    Dims reversed = Pick(attr.kernel_dims, Sequence(between(0, 3) == 0 ? 1 : spatial));
    std::ranges::sort(reversed);
    w = builder.Reverse(w, reversed);
  }
  const Shape shape{type, Pick(output, InversePermutation(attr.output_dims))};
  return builder.Finish(builder.Add(Opcode::kConvolution, shape, {x, w}, attr));
}

}  // namespace hlofarm::compiler
