#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/passes/dot_algorithms.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// Returns the bf16 or f16 value that `value` was widened from, or else `value` itself.
Value Unwidened(const Builder& builder, Value value) {
  const Instruction& convert = builder[value];
  if (convert.opcode != Opcode::kConvert || convert.type() != Type::kF32) return value;
  const Type source = builder.type(convert.operands[0]);
  return source == Type::kBF16 || source == Type::kF16 ? convert.operands[0] : value;
}

Value AsMatrices(Builder& builder, Value x, const Dims& batch, const Dims& rows, const Dims& columns) {
  const Dims& sizes = builder.dims(x);
  const Dims matrices = Join(Pick(sizes, batch), {Product(Pick(sizes, rows)), Product(Pick(sizes, columns))});
  return builder.Reshape(builder.Transpose(x, Join(Join(batch, rows), columns)), matrices);
}

// Adds a canonical dot of `lhs` and `rhs` with the dimension numbers of `dot`.
Value Canonicalize(Builder& builder, const Instruction& dot, Value lhs, Value rhs, Type result, Precision precision,
                   const PassOptions& options) {
  const auto& attr = dot.attr<DotAttr>();
  if (options.fast_narrow_dots && builder.type(Unwidened(builder, lhs)) == builder.type(Unwidened(builder, rhs))) {
    lhs = Unwidened(builder, lhs);
    rhs = Unwidened(builder, rhs);
  }
  const ContractionTypes types = ChooseContractionTypes(builder.type(lhs), builder.type(rhs), result);
  const Dims lhs_free = OtherDims(builder.shape(lhs).rank(), Join(attr.lhs_batch, attr.lhs_contracting));
  const Dims rhs_free = OtherDims(builder.shape(rhs).rank(), Join(attr.rhs_batch, attr.rhs_contracting));
  lhs = AsMatrices(builder, builder.Convert(lhs, types.operands), attr.lhs_batch, lhs_free, attr.lhs_contracting);
  rhs = AsMatrices(builder, builder.Convert(rhs, types.operands), attr.rhs_batch, attr.rhs_contracting, rhs_free);
  const DotAlgorithm permitted = options.sm > 0 && TakesF8(attr.algorithm) ? attr.algorithm : DotAlgorithm::kUnset;
  const Value matmul = AddMatmul(builder, lhs, rhs, types.result,
                                 options.highest_precision ? Precision::kHighest : precision, permitted);
  return builder.Convert(builder.Reshape(matmul, dot.shape.dims), result);
}

}  // namespace

Computation MultiplyWithoutContracting(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& dot) -> std::optional<Values> {
    if (dot.opcode != Opcode::kDot) return std::nullopt;
    const auto& attr = dot.attr<DotAttr>();
    if (Product(Pick(builder.dims(dot.operands[0]), attr.lhs_contracting)) != 1) return std::nullopt;
    if (attr.algorithm != DotAlgorithm::kUnset) return std::nullopt;
    const Type type =
        ChooseContractionTypes(builder.type(dot.operands[0]), builder.type(dot.operands[1]), dot.type()).result;
    int64_t next_free = std::ssize(attr.lhs_batch);
    const auto spread = [&](Value x, const Dims& batch, const Dims& contracting) {
      const Dims kept = OtherDims(builder.shape(x).rank(), contracting);
      Dims placement;
      for (const int64_t dim : kept) {
        placement.push_back(Contains(batch, dim) ? std::ranges::find(batch, dim) - batch.begin() : next_free++);
      }
      const Value squeezed = builder.Reshape(builder.Convert(x, type), Pick(builder.dims(x), kept));
      return builder.Broadcast(squeezed, dot.shape.dims, placement);
    };
    const Value lhs = spread(dot.operands[0], attr.lhs_batch, attr.lhs_contracting);
    const Value rhs = spread(dot.operands[1], attr.rhs_batch, attr.rhs_contracting);
    return Values{builder.Convert(builder.Binary(Opcode::kMultiply, lhs, rhs), dot.type())};
  });
}

absl::StatusOr<Computation> CanonicalizeDots(const Computation& computation, const PassOptions& options) {
  absl::Status status;
  Computation canonical =
      RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& dot) -> std::optional<Values> {
        if (dot.opcode != Opcode::kDot) return std::nullopt;
        const auto& attr = dot.attr<DotAttr>();
        const Value lhs = dot.operands[0];
        const Value rhs = dot.operands[1];
        if (attr.algorithm == DotAlgorithm::kUnset) {
          return Values{Canonicalize(builder, dot, lhs, rhs, dot.type(), attr.precision, options)};
        }
        if (const absl::Status refusal =
                CheckDotAlgorithm(attr.algorithm, builder.type(lhs), builder.type(rhs), dot.type(), options.sm);
            !refusal.ok()) {
          status.Update(At(dot.origin.position, refusal));
          return std::nullopt;
        }
        const Value sum =
            ApplyDotAlgorithm(builder, attr.algorithm, lhs, rhs, [&](Value a, Value b, Precision precision) {
              return Canonicalize(builder, dot, a, b, AccumulatorOf(builder.type(a)), precision, options);
            });
        return Values{builder.Convert(sum, dot.type())};
      });
  HF_RETURN_IF_ERROR(status);
  return canonical;
}

}  // namespace hlofarm::compiler
