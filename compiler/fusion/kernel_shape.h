// What fusion promises about a kernel's body, for code generation and for buffer reuse.
#pragma once

#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// The iteration space of a kernel. A kernel iterates over `count` elements, and every result has that many. A row
// kernel divides them into `rows`. It may hold row reductions, each read only in its own row, and may have results with
// one element for each row. A kernel that ends in a dynamic-update-slice or a scatter iterates over the updates.
struct KernelShape {
  int64_t count = 1;
  int64_t rows = 0;
  const Instruction* update = nullptr;  // The dynamic-update-slice or scatter, if there is one.
};

KernelShape ShapeOfKernel(const Computation& body);

// Says which of a call's results may share a buffer with an operand.
struct Overwrites {
  // This many leading results must be the buffers of the leading operands.
  int in_place = 0;
  // Any of these results may be the buffer of any of these operands that has its size, because the kernel
  // reads each element of the operand before it writes that element of any result.
  std::vector<int> operands;
  std::vector<int> results;
  HF_FIELDS(Overwrites, in_place, operands, results);
};

Overwrites OverwritesOf(const Computation& body);

// Whether each element of the result depends on the operands' elements at the same position alone.
inline bool KeepsPositions(Opcode opcode) {
  return Has(opcode, kElementwise) || opcode == Opcode::kReshape || opcode == Opcode::kBitcastConvert ||
         opcode == Opcode::kGetResult;
}

inline bool UpdatesInPlace(Opcode opcode) {
  return opcode == Opcode::kDynamicUpdateSlice || opcode == Opcode::kScatter;
}

}  // namespace hlofarm::compiler
