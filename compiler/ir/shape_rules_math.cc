// Shape rules of the ops that calculate.
#include <algorithm>

#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler {
namespace {

absl::StatusOr<Type> ElementwiseType(const OpView& op, Type operand) {
  switch (op.instruction.opcode) {
    case Opcode::kConvert: return op.result().type;
    case Opcode::kAbs:
    case Opcode::kReal:
    case Opcode::kImag: return RealType(operand);
    case Opcode::kIsFinite: return Type::kPred;
    case Opcode::kComplex: return ComplexOf(operand);
    case Opcode::kCompare:
      HF_REQUIRE(IsFloat(operand) || !op.instruction.attr<CompareAttr>().total_order, "total order is for floats");
      return Type::kPred;
    case Opcode::kReducePrecision: {
      const auto& format = op.instruction.attr<ReducePrecisionAttr>();
      HF_REQUIRE(format.exponent_bits >= 1 && format.mantissa_bits >= 0, "the format e", format.exponent_bits, "m",
                 format.mantissa_bits, " does not exist");
      return operand;
    }
    default: return operand;
  }
}

absl::Status CheckContractionTypes(const OpView& op) {
  HF_REQUIRE(IsComplex(op.result().type) || !(IsComplex(op[0].type) || IsComplex(op[1].type)),
             "complex operands need a complex result");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Type> ComplexOf(Type part) {
  HF_REQUIRE(part == Type::kF32 || part == Type::kF64, "a complex number has parts of f32 or f64, not ", Name(part));
  return part == Type::kF32 ? Type::kC64 : Type::kC128;
}

absl::Status CheckBatchNorm(const OpView& op) {
  const int64_t feature_dim = op.instruction.attr<BatchNormAttr>().feature_dim;
  HF_RETURN_IF_ERROR(CheckDims("the feature dimension", {feature_dim}, op[0].rank()));
  const Shape features{op[0].type, {op[0].dims[feature_dim]}};
  for (size_t i = 1; i < op.size(); ++i) {
    const Shape& expected = op.instruction.opcode == Opcode::kBatchNormGrad && i == 4 ? op[0] : features;
    HF_REQUIRE(op[i] == expected, "operand ", i, " should be ", expected.ToString(), ", not ", op[i].ToString());
  }
  if (op.instruction.opcode == Opcode::kBatchNormInference) return op.Gives(op[0]);
  return op.Gives(std::vector{op[0], features, features});
}

absl::Status CheckConvolution(const OpView& op) {
  const auto& attr = op.instruction.attr<ConvolutionAttr>();
  const int rank = op[0].rank();
  HF_RETURN_IF_ERROR(CheckContractionTypes(op));
  HF_REQUIRE(rank >= 2 && op[1].rank() == rank, "the input and the kernel need one rank, of at least 2");
  for (const Dims* labels : {&attr.input_dims, &attr.kernel_dims, &attr.output_dims}) {
    HF_REQUIRE(labels->size() == rank, "the dimension labels should name ", rank, " dimensions");
    HF_RETURN_IF_ERROR(CheckDims("the dimension labels", *labels, rank));
  }
  const bool is_gradient = attr.kind != ConvolutionKind::kForward;
  const auto is_plain = [](const WindowDim& dim) {
    return dim.base_dilation == 1 && !dim.reversed && std::min(dim.pad_low, dim.pad_high) >= 0;
  };
  HF_REQUIRE(!is_gradient || (op.result().rank() == rank && rank >= 3 && rank <= 5 && attr.batch_groups == 1 &&
                              std::ranges::all_of(attr.window, is_plain)),
             "a gradient has one to three spatial dimensions, and no batch groups, base dilation, reversal or "
             "negative padding");
  const auto arrays = ConvolutionRoles<Dims>::Of(attr.kind, op[0].dims, op[1].dims, op.result().dims);
  const Dims input = Pick(arrays.input, attr.input_dims);
  const Dims kernel = Pick(arrays.filter, attr.kernel_dims);
  const int64_t outputs = kernel.back();
  HF_REQUIRE(std::min(attr.feature_groups, attr.batch_groups) == 1,
             "group counts must be positive, and one of them must be 1");
  HF_REQUIRE(input.front() % attr.batch_groups == 0 && input.back() % attr.feature_groups == 0 &&
                 outputs % attr.batch_groups == 0 && outputs % attr.feature_groups == 0,
             "the group count does not divide the batch or the features");
  HF_REQUIRE(input.back() / attr.feature_groups == kernel[rank - 2], "the input has ",
             input.back() / attr.feature_groups, " features in a group, and the kernel ", kernel[rank - 2]);
  HF_ASSIGN_OR_RETURN(const Dims positions, WindowPositions(attr.window, Dims(input.begin() + 1, input.end() - 1)));
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    HF_REQUIRE(attr.window[dim].size == kernel[dim], "the window and the kernel differ in spatial dimension ", dim);
  }
  const Dims output =
      Pick(Join(Join({input.front() / attr.batch_groups}, positions), {outputs}), InversePermutation(attr.output_dims));
  if (!is_gradient) return op.Gives({op.result().type, output});
  HF_REQUIRE(arrays.output == output, "the output's gradient should have the sizes ", ToString(output));
  return absl::OkStatus();
}

absl::Status CheckDot(const OpView& op) {
  const auto& attr = op.instruction.attr<DotAttr>();
  const Dims lhs_used = Join(attr.lhs_batch, attr.lhs_contracting);
  const Dims rhs_used = Join(attr.rhs_batch, attr.rhs_contracting);
  HF_RETURN_IF_ERROR(CheckContractionTypes(op));
  HF_RETURN_IF_ERROR(CheckDims("the left operand", lhs_used, op[0].rank()));
  HF_RETURN_IF_ERROR(CheckDims("the right operand", rhs_used, op[1].rank()));
  HF_REQUIRE(attr.lhs_batch.size() == attr.rhs_batch.size() && Pick(op[0].dims, lhs_used) == Pick(op[1].dims, rhs_used),
             "the batch and contracting dimensions ", ToString(lhs_used), " of ", op[0].ToString(), " and ",
             ToString(rhs_used), " of ", op[1].ToString(), " differ in size");
  return op.Gives({op.result().type, Join(Pick(op[0].dims, Join(attr.lhs_batch, OtherDims(op[0].rank(), lhs_used))),
                                          Pick(op[1].dims, OtherDims(op[1].rank(), rhs_used)))});
}

absl::Status CheckElementwise(const OpView& op) {
  const bool selects = op.instruction.opcode == Opcode::kSelect;
  const Shape& data = op[selects ? 1 : 0];
  HF_REQUIRE(!selects || op[0] == data.WithType(Type::kPred), "the condition should be ",
             data.WithType(Type::kPred).ToString(), ", not ", op[0].ToString());
  for (size_t i = 1; i < op.size(); ++i) {
    HF_REQUIRE(op[i] == data, "the operands ", data.ToString(), " and ", op[i].ToString(), " differ");
  }
  HF_ASSIGN_OR_RETURN(const Type type, ElementwiseType(op, data.type));
  return op.Gives(data.WithType(type));
}

absl::Status CheckFft(const OpView& op) {
  const auto& [kind, lengths] = op.instruction.attr<FftAttr>();
  HF_REQUIRE(!lengths.empty() && lengths.size() <= std::min(3, op[0].rank()) && IsWithinLimit(lengths), "the lengths ",
             ToString(lengths), " do not suit ", op[0].ToString());
  HF_REQUIRE(IsComplex(op[0].type) == (kind != FftKind::kRfft), "this kind of transform does not take ",
             Name(op[0].type));
  HF_ASSIGN_OR_RETURN(const Type complex, ComplexOf(RealType(op[0].type)));
  Shape signal{kind == FftKind::kRfft || kind == FftKind::kIrfft ? RealType(complex) : complex, op[0].dims};
  std::ranges::copy_backward(lengths, signal.dims.end());
  Shape spectrum = signal.WithType(complex);
  if (signal.type != complex && lengths.back() > 0) spectrum.dims.back() = lengths.back() / 2 + 1;
  const bool inverse = kind == FftKind::kIrfft;
  HF_REQUIRE(op[0] == (inverse ? spectrum : signal), "the lengths ", ToString(lengths), " do not suit ",
             op[0].ToString());
  return op.Gives(inverse ? signal : spectrum);
}

absl::Status CheckGroupedDot(const OpView& op) {
  const GroupedDotKind kind = op.instruction.attr<GroupedDotAttr>().kind;
  const Shape& lhs = op[0];
  HF_REQUIRE(op[2].type == Type::kS32 && op[2].rank() == 1, "the ends should be a vector of s32, not ",
             op[2].ToString());
  HF_REQUIRE(lhs.rank() == 2 && op.result().rank() >= 2 && IsFloat(op.result().type),
             "it multiplies matrices of floats");
  const int64_t groups = op[2].dims[0];
  const int64_t rows = lhs.dims[0];
  const int64_t inner = lhs.dims[1];
  const int64_t columns = op.result().dims.back();
  Shape rhs{lhs.type, {groups, inner, columns}};
  Shape result{op.result().type, {rows, columns}};
  if (kind == GroupedDotKind::kRowsByTransposes) rhs.dims = {groups, columns, inner};
  if (kind == GroupedDotKind::kTerms) std::swap(rhs.dims, result.dims);
  HF_REQUIRE(op[1] == rhs, "the right operand should be ", rhs.ToString(), ", not ", op[1].ToString());
  return op.Gives(result);
}

absl::Status CheckRngBitGenerator(const OpView& op) {
  const bool three_fry = op.instruction.attr<RngAttr>().algorithm == RngAlgorithm::kThreeFry;
  HF_REQUIRE(op[0].type == Type::kU64 && (op[0].dims == Dims{2} || (op[0].dims == Dims{3} && !three_fry)),
             "the state should be u64[2]", three_fry ? "" : " or u64[3]", ", not ", op[0].ToString());
  HF_REQUIRE(op.instruction.shapes().size() == 2, "it gives a state and an array");
  const Shape& bits = op.instruction.shapes()[1];
  HF_REQUIRE(!IsComplex(bits.type) && BitWidth(bits.type) >= 8, "it cannot give ", Name(bits.type));
  return op.Gives(std::vector{op[0], bits});
}

absl::Status CheckTopK(const OpView& op) {
  const std::span<const Shape> results = op.instruction.shapes();
  HF_REQUIRE(op[0].rank() > 0 && results.size() == 2 && results[0].rank() > 0,
             "it gives values and indices of an array");
  HF_REQUIRE(results[0].dims.back() <= op[0].dims.back(), "k exceeds the last dimension of ", op[0].ToString());
  Shape values = op[0];
  values.dims.back() = results[0].dims.back();
  return op.Gives(std::vector{values, values.WithType(Type::kS32)});
}

}  // namespace hlofarm::compiler
