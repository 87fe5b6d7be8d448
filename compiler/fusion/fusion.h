// Fusion, and what it promises about the bodies of calls, for code generation and for buffer reuse.
#pragma once

#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

class CostModel;

// Groups an optimised computation, and its control-flow bodies, into calls. The body of each call is one of:
//  - a kernel: element-wise ops, data movement and reductions that run as one loop nest (see KernelShape);
//  - a dot, with the views around it that strides can express (see matrix_views.h);
//  - a convolution;
//  - an algorithm or an opaque call, with one parameter for each of its operands. An attention may read its parameters
//    through views (see attention_problem.h).
// Parameters, constants, get-results and control flow stay outside. A counted loop gets its trip count as an IndexAttr,
// and an empty condition. No reshape stays outside, so an operand has the bytes of its parameter but may have other
// dimensions. A call that is already there, such as a library's fusion, stays as it is. `costs` is the cost model of
// the target (see cost/cost_model.h).
Computation Fuse(const Computation& computation, const CostModel& costs);

// Returns the body's first dot or convolution, or null.
const Instruction* FindContraction(const Computation& body);
// Returns the body's opaque call, or null. A fused body that has one computes nothing else.
const Instruction* FindOpaqueCall(const Computation& body);
// Does the same for an op with the trait kAlgorithm.
const Instruction* FindAlgorithm(const Computation& body);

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
// Returns the operand of such an op that holds its updates.
inline Value UpdatesOf(const Instruction& op) {
  return op.opcode == Opcode::kScatter ? op.operands.back() : op.operands[1];
}

// Whether the op is a row reduction (see IsRowReduction).
bool ReducesRows(const Computation& body, const Instruction& op);

// Returns the instruction that computes the value, looking through a get-result.
inline Value ProducerOf(const Computation& computation, Value value) {
  return computation[value].opcode == Opcode::kGetResult ? computation[value].operands[0] : value;
}

// Returns each value's only user: kNoValue if it has none, and kManyUsers if it is used twice or is a result.
inline constexpr Value kManyUsers = -2;
std::vector<Value> FindOnlyUsers(const Computation& computation);

}  // namespace hlofarm::compiler
