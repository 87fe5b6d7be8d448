// Chooses between inline code and a library for each math function.
#include <algorithm>

#include "backends/llvm/elementwise.h"
#include "backends/llvm/math/functions.h"

namespace hlofarm::backends {
namespace {

using math::Number;

// A CPU has every function inline. A GPU calls libdevice, except for the f32 functions that are marked.
struct UnaryFunction {
  std::string_view name;
  Number (*emit)(Number);
  bool is_inline_on_gpu = false;
};
constexpr UnaryFunction kUnaryFunctions[] = {
    {"acos", math::Acos},         {"acosh", math::Acosh},   {"asin", math::Asin},       {"asinh", math::Asinh},
    {"atan", math::Atan},         {"atanh", math::Atanh},   {"cbrt", math::Cbrt},       {"cos", math::Cos},
    {"cosh", math::Cosh},         {"erf", math::Erf, true}, {"erfc", math::Erfc, true}, {"exp", math::Exp, true},
    {"expm1", math::Expm1, true}, {"lgamma", math::Lgamma}, {"log", math::Log, true},   {"log1p", math::Log1p, true},
    {"sin", math::Sin},           {"sinh", math::Sinh},     {"tan", math::Tan},         {"tanh", math::Tanh, true}};

Number EmitUnary(std::string_view name, Number x) {
  const auto* function = std::ranges::find(kUnaryFunctions, name, &UnaryFunction::name);
  HF_CHECK(function != std::end(kUnaryFunctions), "there is no math function ", name);
  const bool is_inline = !x.code().on_gpu() || (function->is_inline_on_gpu && !x.is_f64());
  return is_inline ? function->emit(x) : math::CallLibrary(name, {x});
}

std::optional<double> ConstantIn(Lanes lanes) {
  auto* constant = llvm::dyn_cast<llvm::Constant>(lanes);
  if (constant && IsVector(lanes)) constant = constant->getSplatValue();
  const auto* real = llvm::dyn_cast_or_null<llvm::ConstantFP>(constant);
  return real ? std::optional(real->getValueAPF().convertToDouble()) : std::nullopt;
}

Number EmitBinary(std::string_view name, Number a, Number b) {
  if (const std::optional<double> exponent = ConstantIn(b.lanes()); exponent && name == "pow") {
    if (const std::optional<Number> power = PowByConstant(a, *exponent)) return *power;
  }
  if (a.code().on_gpu()) return math::CallLibrary(name, {a, b});
  if (name == "pow") return Pow(a, b);
  if (name == "fmod") return Fmod(a, b);
  HF_CHECK(name == "atan2", "there is no math function ", name);
  return Atan2(a, b);
}

}  // namespace

Lanes Divide(CodeBuilder& code, Type type, Lanes numerator, Lanes denominator) {
  return (Number(code, type, numerator) / Number(code, type, denominator)).lanes();
}

Lanes Logistic(CodeBuilder& code, Type type, Lanes x) {
  const Number argument(code, type, x);
  const Number decay = EmitUnary("exp", -Abs(argument));
  return (Select(argument < 0, decay, 1.0) / (decay + 1)).lanes();
}

Lanes EmitMath(CodeBuilder& code, std::string_view name, Type type, const LanesList& operands) {
  const Number first(code, type, operands[0]);
  return (operands.size() == 1 ? EmitUnary(name, first) : EmitBinary(name, first, first.With(operands[1]))).lanes();
}

}  // namespace hlofarm::backends
