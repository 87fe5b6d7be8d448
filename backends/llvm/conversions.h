// How each element type is held in memory and in registers, and the conversions between types.
#pragma once

#include "backends/llvm/code_builder.h"
#include "base/tensor.h"

namespace hlofarm::backends {

// Returns the type of an element in memory. Narrow floats are stored as integers.
llvm::Type* StoredType(llvm::IRBuilder<>& ir, Type type);
// Returns the type of an element in registers. Integers keep their width, pred has one bit, and floats at least 32.
llvm::Type* RegisterType(llvm::IRBuilder<>& ir, Type type);

Element FromStored(CodeBuilder& code, Type type, Lanes stored);
Lanes ToStored(CodeBuilder& code, Type type, Element element);
// Drops the excess precision of a narrow float.
Element Rounded(CodeBuilder& code, Type type, Element element);

Element ConstantElement(CodeBuilder& code, const Tensor& scalar);
Element Convert(CodeBuilder& code, Element element, Type from, Type to);
// These reinterpret an element as an integer of the type's width, and back.
Lanes ToBits(CodeBuilder& code, Type type, Element element);
Element FromBits(CodeBuilder& code, Type type, Lanes bits);

Element SelectElement(CodeBuilder& code, Lanes condition, Element if_true, Element if_false);

}  // namespace hlofarm::backends
