// Describes the arrays of a dot in CUDA C++, for the back ends that have a kernel of their own for it.
#pragma once

#include <string>
#include <string_view>

#include "runtime/calls/attributes.h"

namespace hlofarm::backends {

// Returns the definition of a member function, Start(matrix), that gives the offset of a member of the batch.
inline std::string DefineMatrixStart(const runtime::Matrices& matrices, const Dims& batch) {
  std::string start = "0";
  const Dims periods = Strides(batch);
  for (size_t dim = 0; dim < batch.size(); ++dim)
    Append(start, " + matrix / ", periods[dim], " % ", batch[dim], " * ", matrices.batch_strides[dim]);
  return Cat("static __device__ s64 Start(s64 matrix) { return ", start, "; }");
}

// Integers are read as signed. That is right for s8 and s16, and wider ones have the width of their sums. A narrow
// float needs narrow_floats.cuh.
inline std::string_view MatrixElementType(Type type) {
  if (type == Type::kBF16) return "NarrowFloat<FromBF16, ToBF16>";
  if (type == Type::kF16) return "NarrowFloat<FromF16, ToF16>";
  if (IsFloat(type)) return type == Type::kF32 ? "float" : "double";
  if (BitWidth(type) <= 16) return type == Type::kS8 ? "signed char" : "short";
  return BitWidth(type) == 32 ? "int" : "s64";
}

}  // namespace hlofarm::backends
