// Tests generated math and conversions over the whole range of their inputs.
#include <bit>
#include <catch2/catch.hpp>
#include <cmath>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/printer.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

// Returns every bit pattern of a narrow type. For a wider type, each pattern of the top 16 bits gets several low parts.
Tensor Patterns(Type type) {
  const int low_bits = std::max(BitWidth(type) - 16, 0);
  const uint64_t ones = (uint64_t{1} << low_bits) - 1;
  const std::vector<uint64_t> low_parts{0,        1 & ones, ones / 2, (ones / 2 + 1) & ones, (ones / 2 + 2) & ones,
                                        ones / 3, ones};
  const int64_t high_parts = int64_t{1} << (BitWidth(type) - low_bits);
  Tensor patterns(Shape{type, {high_parts * (low_bits == 0 ? 1 : std::ssize(low_parts))}});
  for (int64_t index = 0; index < patterns.shape().Count(); ++index) {
    patterns.SetBits(index, static_cast<uint64_t>(index % high_parts) << low_bits | low_parts[index / high_parts]);
  }
  return patterns;
}

struct Outcome {
  Tensor expected;
  Tensor actual;
};

Outcome Apply(std::string_view op, const Tensor& input, Type result) {
  const std::string text = Cat("x = ", input.shape().ToString(),
                               " parameter(0)  y = ", input.shape().WithType(result).ToString(), " ", op, "(x)");
  return {Must(compiler::Evaluate(Parse(text), std::span(&input, 1)))[0], RunOne(Compile(text), input)};
}

TEST_CASE("vector math is within a few units in the last place, for extreme inputs too") {
  const auto [op, allowed] = GENERATE(table<std::string, double>({{"exponential", 2},
                                                                  {"exponential-minus-one", 3},
                                                                  {"log", 2},
                                                                  {"log-plus-one", 2},
                                                                  {"tanh", 4},
                                                                  {"logistic", 4},
                                                                  {"erf", 3},
                                                                  {"erfc", 8}}));
  const Tensor input = Patterns(Type::kF32);
  const auto [expected, actual] = Apply(op, input, Type::kF32);
  double worst = 0;
  double worst_input = 0;
  for (int64_t index = 0; index < input.shape().Count(); ++index) {
    const double want = expected.GetDouble(index);
    const double got = actual.GetDouble(index);
    if ((std::isnan(want) && std::isnan(got)) || expected.GetBits(index) == actual.GetBits(index)) continue;
    const double unit = std::ldexp(1.0, std::max(std::ilogb(want), -126) - 23);
    const double error =
        std::isfinite(want - got) && std::signbit(want) == std::signbit(got) ? std::abs(want - got) / unit : INFINITY;
    if (error > worst) std::tie(worst, worst_input) = std::pair(error, input.GetDouble(index));
  }
  CAPTURE(op, worst_input);
  CHECK(worst <= allowed);
}

TEST_CASE("every element-wise op that reaches a back end compiles to a kernel that loads") {
  for (const compiler::OpInfo& op : compiler::AllOps()) {
    // The other tests cover the ops that need attributes or operands of other types.
    const bool is_special = compiler::Has(op.opcode, compiler::kComposite) || op.operands > 2 ||
                            op.opcode == Opcode::kCompare || op.opcode == Opcode::kConvert ||
                            op.opcode == Opcode::kReducePrecision;
    if (!compiler::Has(op.opcode, compiler::kElementwise) || is_special) continue;
    for (const auto& [type, kind] : {std::pair(Type::kF32, compiler::kOnFloat),
                                     {Type::kF64, compiler::kOnFloat},
                                     {Type::kS32, compiler::kOnSigned}}) {
      if ((op.kinds & kind) == 0) continue;
      CAPTURE(op.hlo_name, Name(type));
      compiler::Builder builder;
      const Value a = builder.Parameter({type, {20}});
      const Value b = builder.Parameter({type, {20}});
      CompileAndCheck(compiler::Print(
          builder.Finish(op.operands == 1 ? builder.Unary(op.opcode, a) : builder.Binary(op.opcode, a, b))));
    }
  }
}

TEST_CASE("conversions are exactly the interpreter's") {
  std::vector<std::pair<Type, Type>> pairs{{Type::kF64, Type::kBF16},     {Type::kF64, Type::kF16},
                                           {Type::kF64, Type::kF8E4M3FN}, {Type::kS32, Type::kBF16},
                                           {Type::kU64, Type::kBF16},     {Type::kS64, Type::kBF16}};
  for (const TypeInfo& info : AllTypes()) {
    if (IsComplex(info.type) || info.type == Type::kF32) continue;
    pairs.emplace_back(Type::kF32, info.type);
    pairs.emplace_back(info.type, Type::kF32);
  }
  for (const auto& [from, to] : pairs) {
    const Tensor input = Patterns(from);
    const auto [expected, actual] = Apply("convert", input, to);
    int64_t wrong = 0;
    double example = 0;
    for (int64_t index = 0; index < input.shape().Count(); ++index) {
      const bool both_nan = std::isnan(expected.GetDouble(index)) && std::isnan(actual.GetDouble(index));
      if (both_nan || expected.GetBits(index) == actual.GetBits(index)) continue;
      ++wrong;
      example = input.GetDouble(index);
    }
    CAPTURE(Name(from), Name(to), example);
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace hlofarm::backends
