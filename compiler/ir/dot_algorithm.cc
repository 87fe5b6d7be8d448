#include "compiler/ir/dot_algorithm.h"

#include <algorithm>
#include <array>

namespace hlofarm::compiler {
namespace {

using enum DotAlgorithm;

constexpr int kNever = 1000;

// clang-format off
constexpr DotAlgorithmInfo kRows[] = {
    {kUnset, "unset", {}, {}, {}, 1, kNever},
    {kF8F8F32, "dot_any_f8_any_f8_f32", Type::kF8E5M2, Type::kF32, BlasCompute::kF32, 1, 89},
    {kF8F8F32FastAccum, "dot_any_f8_any_f8_f32_fast_accum", Type::kF8E5M2, Type::kF32, BlasCompute::kF32, 1, 89},
    {kF16F16F16, "dot_f16_f16_f16", Type::kF16, Type::kF16, BlasCompute::kF16, 1, kNever},
    {kF16F16F32, "dot_f16_f16_f32", Type::kF16, Type::kF32, BlasCompute::kF32, 1, 0},
    {kBF16BF16BF16, "dot_bf16_bf16_bf16", Type::kBF16, Type::kBF16, {}, 1, kNever},
    {kBF16BF16F32, "dot_bf16_bf16_f32", Type::kBF16, Type::kF32, BlasCompute::kBF16AsF32, 1, 80},
    {kBF16BF16F32X3, "dot_bf16_bf16_f32_x3", Type::kF32, Type::kF32, BlasCompute::kF32, 3, 80},
    {kBF16BF16F32X6, "dot_bf16_bf16_f32_x6", Type::kF32, Type::kF32, BlasCompute::kF32, 6, 80},
    {kTF32TF32F32, "dot_tf32_tf32_f32", Type::kF32, Type::kF32, BlasCompute::kTF32AsF32, 1, 80},
    {kTF32TF32F32X3, "dot_tf32_tf32_f32_x3", Type::kF32, Type::kF32, BlasCompute::kF32, 3, 80},
    {kF32F32F32, "dot_f32_f32_f32", Type::kF32, Type::kF32, BlasCompute::kF32, 1, 0},
    {kF64F64F64, "dot_f64_f64_f64", Type::kF64, Type::kF64, BlasCompute::kF64, 1, 0},
    {kBF16BF16F32X9, "dot_bf16_bf16_f32_x9", Type::kF32, Type::kF32, BlasCompute::kF32, 9, 80},
};
// clang-format on
static_assert(std::ranges::all_of(kRows,
                                  [](const auto& row) { return kRows + static_cast<int>(row.algorithm) == &row; }));

bool IsOneOf(Type type, std::initializer_list<Type> types) { return std::ranges::count(types, type) > 0; }

}  // namespace

std::span<const std::string_view> DotAlgorithmNames() {
  static constexpr auto kNames = [] {
    std::array<std::string_view, std::size(kRows)> names;
    std::ranges::transform(kRows, names.begin(), &DotAlgorithmInfo::name);
    return names;
  }();
  return kNames;
}

const DotAlgorithmInfo& Info(DotAlgorithm algorithm) { return kRows[static_cast<int>(algorithm)]; }

bool GpuSupports(DotAlgorithm algorithm, int sm, Type lhs, Type rhs, Type result) {
  using enum Type;
  const DotAlgorithmInfo& row = Info(algorithm);
  if (sm < row.min_sm) return false;
  if (TakesF8(algorithm)) {
    return IsOneOf(kF8E4M3FN, {lhs, rhs}) && IsOneOf(lhs, {kF8E4M3FN, kF8E5M2}) && IsOneOf(rhs, {kF8E4M3FN, kF8E5M2}) &&
           IsOneOf(result, {kF32, kF16, kBF16, kF8E4M3FN, kF8E5M2, kF8E4M3FNUZ, kF8E5M2FNUZ});
  }
  const bool rounds_on_the_way = row.compute == BlasCompute::kBF16AsF32 && lhs == kF32;
  return lhs == rhs && (lhs == row.operands || rounds_on_the_way) && (result == lhs || result == row.accumulator);
}

DotAlgorithm ImpliedAlgorithm(Type operands, Precision precision, int sm) {
  if (operands == Type::kF64) return kF64F64F64;
  if (operands == Type::kBF16) return kBF16BF16F32;
  if (operands == Type::kF16) return kF16F16F32;
  const bool may_round = precision != Precision::kHighest && sm >= Info(kTF32TF32F32).min_sm;
  return operands == Type::kF32 && may_round ? kTF32TF32F32 : kF32F32F32;
}

}  // namespace hlofarm::compiler
