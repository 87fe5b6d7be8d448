// Programs of one instruction, for the tests of the interpreter and of the expansions.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler::one_op {

using Tensors = std::vector<Tensor>;

// Makes a tensor from a shape and its elements as HLO writes them, such as "s32[2] {1, 2}".
inline Tensor Literal(std::string_view text) {
  const size_t space = text.find(' ');
  return Must(Evaluate(Parse(Cat("x = ", text.substr(0, space), " constant(", text.substr(space + 1), ")")), {}))[0];
}

// `instruction` names its operands a, b, c and so on, and may call the computations in `bodies`.
inline Computation Program(std::string_view instruction, const Tensors& operands, std::string_view bodies = "") {
  std::string text = Cat("HloModule test\n", bodies, "\nENTRY main {\n");
  for (size_t i = 0; i < operands.size(); ++i) {
    Append(text, std::string(1, 'a' + i), " = ", operands[i].shape().ToString(), " parameter(", i, ")\n");
  }
  return Parse(Cat(text, "ROOT result = ", instruction, "\n}"));
}

// Returns the text of a computation named `name` that takes two scalars, x and y.
inline std::string Binary(std::string_view name, std::string_view type, std::string_view root) {
  return Cat(name, " { x = ", type, "[] parameter(0)  y = ", type, "[] parameter(1)  ROOT r = ", root, " }\n");
}

// Describes the first difference, if there is one. NaN matches NaN. Without a tolerance, the sign of a zero counts;
// with one, an element may be off by tolerance * (its size + floor).
inline std::string Difference(const Tensor& actual, const Tensor& expected, double tolerance = 0, double floor = 0) {
  if (actual.shape() != expected.shape()) return Cat(actual.shape().ToString(), ", not ", expected.shape().ToString());
  const bool inexact = IsFloat(RealType(actual.type()));
  const auto is_nan = [](std::complex<double> z) { return std::isnan(z.real()) || std::isnan(z.imag()); };
  for (int64_t i = 0; i < actual.shape().Count(); ++i) {
    const std::complex<double> a = actual.GetComplex(i);
    const std::complex<double> e = expected.GetComplex(i);
    const bool same = IsComplex(actual.type()) || tolerance > 0 ? a == e : actual.GetBits(i) == expected.GetBits(i);
    const bool close =
        inexact && tolerance > 0 && std::isfinite(std::abs(e)) && std::abs(a - e) <= tolerance * (std::abs(e) + floor);
    if (same || close || (is_nan(a) && is_nan(e))) continue;
    return Cat("element ", i, " is (", a.real(), ", ", a.imag(), "), not (", e.real(), ", ", e.imag(), "): off by ",
               std::abs(a - e));
  }
  return "";
}

}  // namespace hlofarm::compiler::one_op
