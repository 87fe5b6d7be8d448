// After SplitComplex, the only complex values are the operands and results of whole algorithms. Each is a view of a
// real array with a last dimension of 2, which holds the same bytes:
//   z = c64[8] bitcast-convert(f32[8,2] x)   w = c64[8] fft(z)   y = f32[8,2] bitcast-convert(w)
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Whether the op is such a view, in either direction. `values` is the computation or the builder that has its operands.
template <typename Instructions>
bool IsComplexView(const Instructions& values, const Instruction& op) {
  return op.opcode == Opcode::kBitcastConvert && IsComplex(op.type()) != IsComplex(values[op.operands[0]].type());
}

// Whether the op's result, once it is in memory, is its operand's buffer.
inline bool SharesBuffer(const Computation& computation, const Instruction& op) {
  return op.opcode == Opcode::kReshape || IsComplexView(computation, op);
}

}  // namespace hlofarm::compiler
