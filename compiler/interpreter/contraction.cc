// Evaluates dots and convolutions as matmuls in the widest type of the result's kind.
#include <algorithm>
#include <optional>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

// Computes product[rows, columns] += a[rows, depth] * b[depth, columns], one tile of b at a time for the cache's sake.
template <typename Number>
void MultiplyAdd(const Number* a, const Number* b, Number* __restrict product, int64_t rows, int64_t depth,
                 int64_t columns) {
  constexpr int64_t kTileDepth = 64;
  constexpr int64_t kTileColumns = 512;
  for (int64_t left = 0; left < columns; left += kTileColumns) {
    const int64_t right = std::min(left + kTileColumns, columns);
    for (int64_t top = 0; top < depth; top += kTileDepth) {
      const int64_t bottom = std::min(top + kTileDepth, depth);
      for (int64_t i = 0; i < rows; ++i) {
        const Number* x = a + i * depth;
        Number* sums = product + i * columns;
        int64_t k = top;
        for (; k + 4 <= bottom; k += 4) {
          const Number* y = b + k * columns;
          for (int64_t j = left; j < right; ++j) {
            sums[j] +=
                x[k] * y[j] + x[k + 1] * y[columns + j] + x[k + 2] * y[2 * columns + j] + x[k + 3] * y[3 * columns + j];
          }
        }
        for (; k < bottom; ++k) {
          for (int64_t j = left; j < right; ++j) sums[j] += x[k] * b[k * columns + j];
        }
      }
    }
  }
}

// Returns the operand with its dimensions in the given order. Floats keep their precision whatever the result's is.
template <typename Number>
std::vector<Number> Arranged(const Tensor& x, const Dims& order, Type result) {
  const bool keeps_type =
      !std::is_integral_v<Number> && (IsFloat(x.type()) || (IsComplex(x.type()) && IsComplex(result)));
  const Type type = keeps_type ? x.type() : std::is_integral_v<Number> ? result : Type::kF64;
  return Widen<Number>(Converted(Transposed(x, order), type));
}

// Returns the type to which an algorithm rounds its operands. One that approaches f32 in several steps is computed
// exactly.
std::optional<Type> OperandType(DotAlgorithm algorithm) {
  using enum DotAlgorithm;
  switch (algorithm) {
    case kF16F16F16:
    case kF16F16F32: return Type::kF16;
    case kBF16BF16BF16:
    case kBF16BF16F32: return Type::kBF16;
    case kBF16BF16F32X3:
    case kBF16BF16F32X6:
    case kBF16BF16F32X9:
    case kTF32TF32F32:
    case kTF32TF32F32X3:
    case kF32F32F32: return Type::kF32;
    case kUnset:
    case kF8F8F32:
    case kF8F8F32FastAccum:
    case kF64F64F64: return std::nullopt;
  }
  HF_FATAL("unknown dot algorithm");
}

template <typename Number>
Tensor DotIn(const Instruction& op, const Tensor& lhs, const Tensor& rhs) {
  const auto& attr = op.attr<DotAttr>();
  const Dims lhs_free = OtherDims(lhs.shape().rank(), Join(attr.lhs_batch, attr.lhs_contracting));
  const Dims rhs_free = OtherDims(rhs.shape().rank(), Join(attr.rhs_batch, attr.rhs_contracting));
  const auto a = Arranged<Number>(lhs, Join(Join(attr.lhs_batch, lhs_free), attr.lhs_contracting), op.type());
  const auto b = Arranged<Number>(rhs, Join(Join(attr.rhs_batch, attr.rhs_contracting), rhs_free), op.type());
  const int64_t batches = Product(Pick(lhs.shape().dims, attr.lhs_batch));
  const int64_t rows = Product(Pick(lhs.shape().dims, lhs_free));
  const int64_t depth = Product(Pick(lhs.shape().dims, attr.lhs_contracting));
  const int64_t columns = Product(Pick(rhs.shape().dims, rhs_free));
  std::vector<Number> product(op.shape.Count());
  for (int64_t i = 0; i < batches; ++i) {
    MultiplyAdd(a.data() + i * rows * depth, b.data() + i * depth * columns, product.data() + i * rows * columns, rows,
                depth, columns);
  }
  return Narrow(product, op.shape);
}

// Returns for each element of the window at `position` its row-major place among the input's pixels, or -1 for a zero.
std::vector<int64_t> PixelsUnder(const std::vector<WindowDim>& window, const Dims& input_sizes, const Dims& position) {
  std::vector<int64_t> pixels{0};
  for (size_t dim = 0; dim < window.size(); ++dim) {
    std::vector<int64_t> longer;
    for (const int64_t outer : pixels) {
      for (int64_t k = 0; k < window[dim].size; ++k) {
        const int64_t offset = window[dim].reversed ? window[dim].size - 1 - k : k;
        const int64_t at = WindowSource(window[dim], input_sizes[dim], position[dim], offset);
        longer.push_back(outer < 0 || at < 0 ? -1 : outer * input_sizes[dim] + at);
      }
    }
    pixels = std::move(longer);
  }
  return pixels;
}

// Each product that the convolution would add to its output is instead added to the gradient of one of its factors.
template <typename Number>
Tensor GradientIn(const Instruction& op, const Tensor& lhs, const Tensor& rhs) {
  const auto& attr = op.attr<ConvolutionAttr>();
  const std::array<Dims, 3> labels = LabelsInOrder(attr);
  const Shape result{op.type(), Pick(op.shape.dims, labels[2])};
  const auto sizes = ConvolutionRoles<Dims>::Of(attr.kind, Pick(lhs.shape().dims, labels[0]),
                                                Pick(rhs.shape().dims, labels[1]), result.dims);
  std::vector<Number> left = Arranged<Number>(lhs, labels[0], op.type());
  std::vector<Number> right = Arranged<Number>(rhs, labels[1], op.type());
  std::vector<Number> sums(result.Count());
  const auto [input, filter, output] = ConvolutionRoles<Number*>::Of(attr.kind, left.data(), right.data(), sums.data());
  const Dims spatial = Sequence(std::ssize(attr.window), 1);
  const Dims in_sizes = Pick(sizes.input, spatial);
  const Dims out_sizes = Pick(sizes.output, spatial);
  const int64_t features = sizes.input.back();
  const int64_t outputs = sizes.output.back();
  const int64_t group_features = features / attr.feature_groups;
  const int64_t group_outputs = outputs / attr.feature_groups;
  int64_t next_position = 0;
  ForEachIndex(out_sizes, [&](const Dims& position) {
    const std::vector<int64_t> covered = PixelsUnder(attr.window, in_sizes, position);
    ForEachIndex({sizes.input[0], std::ssize(covered), features}, [&](const Dims& at) {
      const int64_t first = at[2] / group_features * group_outputs;
      Number padding{};
      Number& x = covered[at[1]] < 0 ? padding : input[(at[0] * Product(in_sizes) + covered[at[1]]) * features + at[2]];
      Number* w = filter + (at[1] * group_features + at[2] % group_features) * outputs + first;
      const Number* y = output + (at[0] * Product(out_sizes) + next_position) * outputs + first;
      if (attr.kind == ConvolutionKind::kInputGradient) {
        MultiplyAdd(y, w, &x, 1, group_outputs, 1);
      } else {
        MultiplyAdd(&x, y, w, 1, 1, group_outputs);
      }
    });
    ++next_position;
  });
  return Transposed(Narrow(sums, result), InversePermutation(labels[2]));
}

template <typename Number>
Tensor ConvolutionIn(const Instruction& op, const Tensor& input, const Tensor& kernel) {
  const auto& attr = op.attr<ConvolutionAttr>();
  if (attr.kind != ConvolutionKind::kForward) return GradientIn<Number>(op, input, kernel);
  const Dims in_dims = Pick(input.shape().dims, attr.input_dims);
  const Dims out_dims = Pick(op.shape.dims, attr.output_dims);
  const Dims spatial = Sequence(std::ssize(attr.window), 1);
  const Dims in_sizes = Pick(in_dims, spatial);
  const Dims out_sizes = Pick(out_dims, spatial);
  const int64_t groups = attr.feature_groups * attr.batch_groups;
  const int64_t in_features = in_dims.back() / attr.feature_groups;
  const int64_t out_features = out_dims.back() / groups;
  const int64_t depth = kernel.shape().Count() / out_dims.back();

  const auto pixels = Arranged<Number>(input, attr.input_dims, op.type());
  const Tensor grouped =
      Transposed(kernel, attr.kernel_dims).Reinterpret({kernel.type(), {depth, groups, out_features}});
  const auto weights = Arranged<Number>(grouped, {1, 0, 2}, op.type());
  std::vector<Number> sums(op.shape.Count());
  std::vector<Number> patch(depth);
  int64_t next_position = 0;
  ForEachIndex(out_sizes, [&](const Dims& position) {
    const std::vector<int64_t> covered = PixelsUnder(attr.window, in_sizes, position);
    for (int64_t image = 0; image < out_dims[0]; ++image) {
      Number* out = sums.data() + (image * Product(out_sizes) + next_position) * out_dims.back();
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t first_pixel = (group % attr.batch_groups * out_dims[0] + image) * Product(in_sizes);
        const int64_t first_feature = group % attr.feature_groups * in_features;
        auto next = patch.begin();
        for (const int64_t pixel : covered) {
          next = pixel < 0 ? std::fill_n(next, in_features, Number{})
                           : std::copy_n(pixels.data() + (first_pixel + pixel) * in_dims.back() + first_feature,
                                         in_features, next);
        }
        MultiplyAdd(patch.data(), weights.data() + group * depth * out_features, out + group * out_features, 1, depth,
                    out_features);
      }
    }
    ++next_position;
  });
  return Transposed(Narrow(sums, {op.type(), out_dims}), InversePermutation(attr.output_dims));
}

}  // namespace

Tensor Convolution(const Instruction& op, const Tensor& input, const Tensor& kernel) {
  if (op.shape.Count() == 0) return Tensor(op.shape);
  if (IsComplex(op.type())) return ConvolutionIn<Complex>(op, input, kernel);
  return IsFloat(op.type()) ? ConvolutionIn<double>(op, input, kernel) : ConvolutionIn<uint64_t>(op, input, kernel);
}

Tensor Dot(const Instruction& op, const Tensor& lhs, const Tensor& rhs) {
  if (op.shape.Count() == 0) return Tensor(op.shape);
  if (IsComplex(op.type())) return DotIn<Complex>(op, lhs, rhs);
  const DotAlgorithm algorithm = op.attr<DotAttr>().algorithm;
  if (!IsFloat(op.type()) && algorithm == DotAlgorithm::kUnset) return DotIn<uint64_t>(op, lhs, rhs);
  // An algorithm computes in floats, whatever the operands and the result are stored in.
  Instruction in_floats = op;
  if (!IsFloat(op.type())) in_floats.shape.type = Type::kF64;
  const auto rounded = [&](const Tensor& x) { return Converted(x, OperandType(algorithm).value_or(x.type())); };
  return Converted(DotIn<double>(in_floats, rounded(lhs), rounded(rhs)), op.type());
}

Tensor GroupedDot(const Instruction& op, const Tensors& operands) {
  const GroupedDotKind kind = op.attr<GroupedDotAttr>().kind;
  const std::vector<double> lhs = Widen<double>(operands[0]);
  const std::vector<double> rhs = Widen<double>(operands[1]);
  const int64_t inner = operands[0].shape().dims[1];
  const int64_t columns = op.shape.dims.back();
  std::vector<double> sums(op.shape.Count());
  int64_t row = 0;
  for (int64_t group = 0; group < operands[2].shape().Count(); ++group) {
    for (; row < std::min(operands[2].GetInteger(group), operands[0].shape().dims[0]); ++row) {
      for (int64_t k = 0; k < inner; ++k) {
        for (int64_t n = 0; n < columns; ++n) {
          const int64_t in_row = row * columns + n;
          const int64_t in_group =
              group * inner * columns + (kind == GroupedDotKind::kRowsByTransposes ? n * inner + k : k * columns + n);
          const bool sums_rows = kind == GroupedDotKind::kTerms;
          sums[sums_rows ? in_group : in_row] += lhs[row * inner + k] * rhs[sums_rows ? in_row : in_group];
        }
      }
    }
  }
  return Narrow(sums, op.shape);
}

}  // namespace hlofarm::compiler::interpreter
