// The element-wise ops whose result is a number like their operands, computed in the widest type of each kind. An op
// with one operand ignores the second.
#pragma once

#include <compare>
#include <complex>

#include "base/element_type.h"
#include "compiler/ir/opcode.h"

namespace hlofarm::compiler::interpreter {

// This serves integers and pred, extended to 64 bits. The caller wraps the result to the type.
uint64_t IntegerArithmetic(Opcode opcode, Type type, uint64_t a, uint64_t b);
double FloatArithmetic(Opcode opcode, double a, double b);
std::complex<double> ComplexArithmetic(Opcode opcode, std::complex<double> a, std::complex<double> b);

// Orders by real part, and then by imaginary part.
std::partial_ordering Order(std::complex<double> a, std::complex<double> b);

}  // namespace hlofarm::compiler::interpreter
