#include <algorithm>
#include <array>

#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// Adds one dot without an algorithm, whose result is at least f32.
using PlainDot = std::function<Value(Value lhs, Value rhs, Precision precision)>;

constexpr int kBF16Mantissa = 7;
constexpr int kTF32Mantissa = 10;

// The pairs of parts that are multiplied, where part 0 is the most significant. An algorithm of n matmuls sums the last
// n pairs, the smallest first.
constexpr std::array<std::pair<int, int>, 9> kPartPairs{
    {{2, 2}, {2, 1}, {1, 2}, {1, 1}, {0, 2}, {2, 0}, {0, 1}, {1, 0}, {0, 0}}};

Value Truncated(Builder& builder, Value x, int mantissa_bits) {
  const Value mask = builder.Scalar(Type::kU32, ~uint32_t{0} << (Info(Type::kF32).mantissa_bits - mantissa_bits));
  return builder.BitcastConvert(builder.Binary(Opcode::kAnd, builder.BitcastConvert(x, Type::kU32), mask), Type::kF32);
}

// TF32 is not an element type. It is an f32 whose low bits are zero.
Value RoundedTo(Builder& builder, Value x, int mantissa_bits) {
  if (mantissa_bits == kBF16Mantissa) return builder.Convert(x, Type::kBF16);
  return builder.Add(Opcode::kReducePrecision, builder.shape(x), {x}, ReducePrecisionAttr{8, mantissa_bits});
}

std::vector<Value> Split(Builder& builder, Value x, int parts, int mantissa_bits) {
  std::vector<Value> split;
  Value rest = builder.Convert(x, Type::kF32);
  for (int part = 1; part < parts; ++part) {
    const Value high = Truncated(builder, rest, mantissa_bits);
    split.push_back(RoundedTo(builder, high, mantissa_bits));
    rest = builder.Binary(Opcode::kSubtract, rest, high);
  }
  split.push_back(RoundedTo(builder, rest, mantissa_bits));
  return split;
}

Value SumOfMatmuls(Builder& builder, DotAlgorithm algorithm, Value lhs, Value rhs, const PlainDot& dot) {
  const size_t matmuls = Info(algorithm).matmuls;
  const int mantissa_bits = UsesTf32(algorithm) ? kTF32Mantissa : kBF16Mantissa;
  const int parts = matmuls == 1 ? 1 : matmuls == 3 ? 2 : 3;
  const std::vector<Value> a = Split(builder, lhs, parts, mantissa_bits);
  const std::vector<Value> b = Split(builder, rhs, parts, mantissa_bits);
  const Value leading = dot(a[0], b[0], Precision::kDefault);
  Value correction = kNoValue;
  for (const auto& [i, j] : std::span(kPartPairs).last(matmuls).first(matmuls - 1)) {
    const Value term = dot(a[i], b[j], Precision::kDefault);
    correction = correction == kNoValue ? term : builder.Binary(Opcode::kAdd, correction, term);
  }
  if (correction == kNoValue) return leading;
  // An infinite operand leaves NaN in its lower parts, while the leading matmul is right.
  const Value is_nan = builder.Compare(Direction::kNe, correction, correction);
  return builder.Binary(Opcode::kAdd, builder.Select(is_nan, builder.ZeroFor(leading), correction), leading);
}

// Refuses, by name, an algorithm that the target cannot compute. An `sm` of 0 means a CPU. Any storage types are
// accepted, since ApplyDotAlgorithm converts them. Only an f8 algorithm takes its types from the operands.
absl::Status CheckDotAlgorithm(DotAlgorithm algorithm, Type lhs, Type rhs, Type result, int sm) {
  const auto refuse = [&](std::string_view reason) {
    return Unsupported("cannot honour the algorithm ", Name(algorithm), " on ", Name(lhs), " and ", Name(rhs),
                       " giving ", Name(result), " for ", sm == 0 ? "cpu" : Cat("cuda:sm_", sm), ": ", reason);
  };
  if (IsNarrowFloat(*AccumulatorOf(algorithm)))
    return refuse("no back end sums in 16 bits; choose the one that ends in f32");
  if (TakesF8(algorithm) && std::max(BitWidth(lhs), BitWidth(rhs)) != 8)
    return refuse("convert the operands to an f8 type first");
  if (sm == 0 || sm >= Info(algorithm).min_sm) return absl::OkStatus();
  return refuse(Cat("it needs a newer GPU, from sm_", Info(algorithm).min_sm));
}

// Expands a checked algorithm into plain dots, in which every multiplication is exact.
Value ApplyDotAlgorithm(Builder& builder, DotAlgorithm algorithm, Value lhs, Value rhs, const PlainDot& dot) {
  if (UsesTf32(algorithm) || Info(algorithm).matmuls > 1) return SumOfMatmuls(builder, algorithm, lhs, rhs, dot);
  // Every f8 value is a bf16 value.
  const Type type = TakesF8(algorithm) ? Type::kBF16 : *Info(algorithm).operands;
  const Value a = builder.Convert(lhs, type);
  return dot(a, builder.Convert(rhs, type), Precision::kHighest);
}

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
      const auto placement = ListOf<Dims>(kept, [&](int64_t dim) {
        return Contains(batch, dim) ? std::ranges::find(batch, dim) - batch.begin() : next_free++;
      });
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
  const Rule rule = [&](Builder& builder, const Instruction& dot) -> std::optional<Values> {
    if (dot.opcode != Opcode::kDot) return std::nullopt;
    const auto& attr = dot.attr<DotAttr>();
    const Value lhs = dot.operands[0];
    const Value rhs = dot.operands[1];
    if (attr.algorithm == DotAlgorithm::kUnset) {
      return Values{Canonicalize(builder, dot, lhs, rhs, dot.type(), attr.precision, options)};
    }
    const absl::Status refusal =
        CheckDotAlgorithm(attr.algorithm, builder.type(lhs), builder.type(rhs), dot.type(), options.sm);
    status.Update(At(dot.origin.position, refusal));
    if (!refusal.ok()) return std::nullopt;
    const Value sum = ApplyDotAlgorithm(builder, attr.algorithm, lhs, rhs, [&](Value a, Value b, Precision precision) {
      return Canonicalize(builder, dot, a, b, AccumulatorOf(builder.type(a)), precision, options);
    });
    return Values{builder.Convert(sum, dot.type())};
  };
  Computation canonical = RewriteAndSimplify(computation, rule);
  HF_RETURN_IF_ERROR(status);
  return canonical;
}

}  // namespace hlofarm::compiler
