// Single elements of any type, and the element-wise ops on them.
#pragma once

#include <bit>
#include <compare>
#include <complex>
#include <cstring>

#include "base/tensor.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler::interpreter {

using Complex = std::complex<double>;

// An element's bytes as they lie in a tensor, zero-extended. Only c128 reaches `high`.
struct Element {
  uint64_t low = 0;
  uint64_t high = 0;
};

// The common width is spelled out so that its copy becomes one instruction.
inline void CopyElement(void* to, const void* from, int width) {
  if (width == 4) {
    std::memcpy(to, from, 4);
  } else {
    std::memcpy(to, from, width);
  }
}

inline Element Load(const std::byte* data, int width, int64_t index) {
  Element element;
  CopyElement(&element, data + index * width, width);
  return element;
}
inline void Store(std::byte* data, int width, int64_t index, Element element) {
  CopyElement(data + index * width, &element, width);
}
inline Element Load(const Tensor& tensor, int64_t index) {
  return Load(tensor.data(), ByteWidth(tensor.type()), index);
}
inline void Store(Tensor& tensor, int64_t index, Element element) {
  Store(tensor.data(), ByteWidth(tensor.type()), index, element);
}

inline double FloatValue(Type type, Element x) {
  return type == Type::kF32 ? std::bit_cast<float>(static_cast<uint32_t>(x.low)) : DecodeFloat(type, x.low);
}
inline Element FloatElement(Type type, double value) {
  return {type == Type::kF32 ? std::bit_cast<uint32_t>(static_cast<float>(value)) : EncodeFloat(type, value)};
}
// Returns the value extended to 64 bits, with its sign if the type has one.
int64_t IntegerValue(Type type, Element x);
// Wraps the value to the type's width.
inline Element IntegerElement(Type type, uint64_t value) {
  const int unused = 64 - BitWidth(type);
  return {value << unused >> unused};
}
// These two take real floats as well.
Complex ComplexValue(Type type, Element x);
Element ComplexElement(Type type, Complex value);

Element ConvertElement(Type from, Type to, Element x);
// Returns a number that orders the elements of a real type. Floats get their total order.
int64_t OrderKey(Type type, Element x);
// Orders by real part, and then by imaginary part.
std::partial_ordering Order(Complex a, Complex b);

// These compute the element-wise ops whose result is a number like their operands, in the widest type of each kind. An
// op with one operand ignores the second. Integers and pred are extended to 64 bits, and the caller wraps the result.
uint64_t IntegerArithmetic(Opcode opcode, Type type, uint64_t a, uint64_t b);
double FloatArithmetic(Opcode opcode, double a, double b);
Complex ComplexArithmetic(Opcode opcode, Complex a, Complex b);

// Applies one element-wise instruction, which must outlive it. `operand_type` is the type of the instruction's first
// operand. Operands that it lacks are ignored.
class ElementOp {
 public:
  ElementOp(const Instruction& instruction, Type operand_type)
      : instruction_(&instruction), type_(operand_type), kind_(Info(operand_type).kind) {}
  Element operator()(Element a, Element b, Element c) const;

 private:
  Element Arithmetic(Opcode opcode, Element a, Element b) const;
  bool Compare(Element a, Element b) const;

  const Instruction* instruction_;
  Type type_;
  TypeKind kind_;
};

}  // namespace hlofarm::compiler::interpreter
