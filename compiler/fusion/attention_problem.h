// An attention reads its queries, keys and values through the views that strides can express, such as the slices of one
// projection or a transpose of the heads. This finds those views, and describes the computation to a back end.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/ir/attention.h"

namespace hlofarm::compiler {

// An operand's place in one of the computation's buffers. The offset and the strides count elements.
// Its last dimension is contiguous. If it is not a whole buffer, its offset and its other strides are positive
// multiples of 8, or the offset is 0. The stride along a dimension of size 1 is that of a dense array, and means
// nothing.
struct AttentionArray {
  int buffer = 0;
  Shape shape;
  int64_t offset = 0;
  Dims strides;
};

// A computation that is one attention or one gradient. Only q, k, v, out and d_out may be strided. The results are
// dense, and their buffers follow the operands' in the op's order.
struct AttentionProblem {
  const Instruction* op = nullptr;  // It is in the computation.
  AttentionSizes sizes;
  std::vector<AttentionArray> operands;
  int first_result_buffer = 0;

  bool is_gradient() const { return op->opcode == Opcode::kAttentionGradient; }
  Type key_type() const { return operands[kKeys].shape.type; }
  Type value_type() const { return operands[kValues].shape.type; }
  const AttentionAttr& attr() const { return op->attr<AttentionAttr>(); }
  const Computation& body(AttentionBody number) const { return *op->bodies[number]; }
  std::span<const AttentionArray> extras() const { return std::span(operands).subspan(FirstExtraOf(op->opcode)); }
};

// Returns nothing for any other computation.
std::optional<AttentionProblem> DescribeAttention(const Computation& computation);

// Returns, for each operand, the start of the longest chain of views that the op can read through. A value that
// `is_stored` ends a chain.
Values SourcesOfAttention(const Computation& computation, const Instruction& op,
                          const std::function<bool(Value)>& is_stored);

}  // namespace hlofarm::compiler
