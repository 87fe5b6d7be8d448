#include "autotune/checking/terms.h"

#include "compiler/interpreter/arrays.h"

namespace hlofarm::autotune {
namespace {

int64_t PositionOf(const Dims& coordinates, const Dims& sizes) {
  return Contains(coordinates, -1) ? -1 : compiler::interpreter::Offset(coordinates, Strides(sizes));
}

// Returns the input pixel under one tap of the window at an output position. A coordinate in the padding is -1.
Dims PixelUnder(const compiler::ConvolutionAttr& attr, const Dims& input, const Dims& position, const Dims& tap) {
  Dims pixel;
  for (size_t dim = 0; dim < attr.window.size(); ++dim)
    pixel.push_back(compiler::interpreter::WindowSource(attr.window[dim], input[1 + dim], position[dim], tap[dim]));
  return pixel;
}

// Returns the output position whose window has that tap on the pixel. A coordinate is -1 if there is no such position.
Dims PositionOver(const compiler::ConvolutionAttr& attr, const Dims& output, const Dims& pixel, const Dims& tap) {
  Dims position;
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    const compiler::WindowDim& window = attr.window[dim];
    const int64_t start = pixel[dim] + window.pad_low - tap[dim] * window.window_dilation;
    const bool exists = start >= 0 && start % window.stride == 0 && start / window.stride < output[1 + dim];
    position.push_back(exists ? start / window.stride : -1);
  }
  return position;
}

void VisitConvolution(const compiler::ConvolutionAttr& attr, const compiler::ConvolutionRoles<Dims>& sizes,
                      const Dims& at, const TermVisitor& visit) {
  const auto spatial = std::ssize(attr.window);
  const Dims taps = Pick(sizes.filter, Sequence(spatial));
  const Dims place = Pick(at, Sequence(spatial, attr.kind == compiler::ConvolutionKind::kFilterGradient ? 0 : 1));
  const int64_t features = sizes.filter[spatial];
  const int64_t outputs = sizes.filter.back() / attr.feature_groups;
  const auto in_image = [](const Dims& image, int64_t number, const Dims& pixel, int64_t feature) {
    return PositionOf(Join(Join({number}, pixel), {feature}), image);
  };
  switch (attr.kind) {
    case compiler::ConvolutionKind::kForward:
      compiler::interpreter::ForEachIndex(taps, [&](const Dims& tap) {
        visit({in_image(sizes.input, at[0], PixelUnder(attr, sizes.input, place, tap), at.back() / outputs * features)},
              {PositionOf(Join(tap, {0, at.back()}), sizes.filter), sizes.filter.back()}, features);
      });
      return;
    case compiler::ConvolutionKind::kInputGradient:
      compiler::interpreter::ForEachIndex(taps, [&](const Dims& tap) {
        const int64_t first_output = at.back() / features * outputs;
        const int64_t first = in_image(sizes.output, at[0], PositionOver(attr, sizes.output, place, tap), first_output);
        if (first >= 0)
          visit({first}, {PositionOf(Join(tap, {at.back() % features, first_output}), sizes.filter)}, outputs);
      });
      return;
    case compiler::ConvolutionKind::kFilterGradient:
      compiler::interpreter::ForEachIndex(Pick(sizes.output, Sequence(spatial, 1)), [&](const Dims& position) {
        const int64_t feature = at.back() / outputs * features + at[spatial];
        visit({in_image(sizes.input, 0, PixelUnder(attr, sizes.input, position, place), feature),
               Strides(sizes.input)[0]},
              {in_image(sizes.output, 0, position, at.back()), Strides(sizes.output)[0]}, sizes.input[0]);
      });
  }
}

}  // namespace

void ForEachTermRange(const compiler::Computation& computation, const compiler::Instruction& op, const Dims& at,
                      const TermVisitor& visit) {
  const Dims& left = computation.shape(op.operands[0]).dims;
  const Dims& right = computation.shape(op.operands[1]).dims;
  if (op.opcode == compiler::Opcode::kConvolution) {
    const auto& attr = op.attr<compiler::ConvolutionAttr>();
    VisitConvolution(attr, compiler::ConvolutionRoles<Dims>::Of(attr.kind, left, right, op.shape.dims), at, visit);
    return;
  }
  const int64_t row = PositionOf(at, op.shape.dims) / right.back();
  visit({row * left.back()}, {row / left[left.size() - 2] * left.back() * right.back() + at.back(), right.back()},
        left.back());
}

}  // namespace hlofarm::autotune
