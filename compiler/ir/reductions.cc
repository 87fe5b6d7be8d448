#include "compiler/ir/reductions.h"

#include <cmath>

namespace hlofarm::compiler {

int64_t ReducedLength(const Instruction& reduce, const Shape& input) {
  return Product(Pick(input.dims, reduce.dims()));
}

bool IsRowReduction(const Instruction& reduce, const Shape& input) {
  const int64_t length = ReducedLength(reduce, input);
  int64_t trailing = 1;
  for (int dim = input.rank() - 1; dim >= 0 && (input.dims[dim] == 1 || Contains(reduce.dims(), dim)); --dim) {
    trailing *= input.dims[dim];
  }
  return length >= kMinRowLength && trailing == length;
}

Tensor IdentityOf(Opcode combiner, Type type) {
  if (combiner == Opcode::kMultiply) return Tensor::Scalar(type, 1);
  if (IsFloat(type)) {
    if (combiner == Opcode::kAdd) return Tensor::Scalar(type, -0.0);
    return Tensor::Scalar(type, combiner == Opcode::kMaximum ? -INFINITY : INFINITY);
  }
  const uint64_t ones = ~uint64_t{0} >> (64 - (type == Type::kPred ? 1 : BitWidth(type)));
  const uint64_t largest = IsSigned(type) ? ones >> 1 : ones;
  Tensor identity(Shape{type, {}});
  if (combiner == Opcode::kAnd) identity.SetBits(0, ones);
  if (combiner == Opcode::kMinimum) identity.SetBits(0, largest);
  if (combiner == Opcode::kMaximum) identity.SetBits(0, ones ^ largest);
  return identity;
}

}  // namespace hlofarm::compiler
