#include "compiler/passes/dot_algorithms.h"

#include <algorithm>
#include <array>
#include <vector>

#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::compiler {
namespace {

using enum DotAlgorithm;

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

Value SumOfMatmuls(Builder& builder, Value lhs, Value rhs, size_t matmuls, int mantissa_bits, const PlainDot& dot) {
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
  return builder.Binary(Opcode::kAdd, builder.Select(is_nan, builder.Scalar(builder.type(leading), 0), correction),
                        leading);
}

}  // namespace

absl::Status CheckDotAlgorithm(DotAlgorithm algorithm, Type lhs, Type rhs, Type result, int sm) {
  const auto refuse = [&](std::string_view reason) {
    return Unsupported("cannot honour the algorithm ", Name(algorithm), " on ", Name(lhs), " and ", Name(rhs),
                       " giving ", Name(result), " for ", sm == 0 ? "cpu" : Cat("cuda:sm_", sm), ": ", reason);
  };
  if (algorithm == kUnset) return absl::OkStatus();
  if (IsNarrowFloat(*AccumulatorOf(algorithm)))
    return refuse("no back end sums in 16 bits; choose the one that ends in f32");
  if (TakesF8(algorithm) && std::max(BitWidth(lhs), BitWidth(rhs)) != 8)
    return refuse("convert the operands to an f8 type first");
  if (sm == 0 || sm >= MinSmOf(algorithm)) return absl::OkStatus();
  return refuse(Cat("it needs a newer GPU, from sm_", MinSmOf(algorithm)));
}

Value ApplyDotAlgorithm(Builder& builder, DotAlgorithm algorithm, Value lhs, Value rhs, const PlainDot& dot) {
  if (UsesTf32(algorithm) || MatmulCountOf(algorithm) > 1) {
    return SumOfMatmuls(builder, lhs, rhs, MatmulCountOf(algorithm),
                        UsesTf32(algorithm) ? kTF32Mantissa : kBF16Mantissa, dot);
  }
  // Every f8 value is a bf16 value.
  const Type type = TakesF8(algorithm) ? Type::kBF16 : OperandTypesOf(algorithm).front();
  const Value a = builder.Convert(lhs, type);
  return dot(a, builder.Convert(rhs, type), Precision::kHighest);
}

}  // namespace hlofarm::compiler
