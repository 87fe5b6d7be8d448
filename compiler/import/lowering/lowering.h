// The functions that turn a statement into instructions, and the view of the statement that they share.
#pragma once

#include <span>

#include "compiler/import/statement.h"

namespace hlofarm::compiler::text {

// A statement with its tuples flattened and its tokens dropped.
struct Op {
  Statement& statement;
  AttributeList& attributes;
  Normalizer& out;
  Values operands;
  std::vector<Shape> shapes;

  bool is_mlir() const { return statement.syntax == Syntax::kMlir; }
  // Each of these fails unless the statement has what is asked for.
  void Takes(size_t count) const {
    if (operands.size() != count) Fail(statement.name, " takes ", count, " operands, not ", operands.size());
  }
  Value operand(size_t index) const {
    if (index >= operands.size()) Fail(statement.name, " takes more than ", operands.size(), " operands");
    return operands[index];
  }
  const Shape& shape() const {
    if (shapes.size() != 1) Fail(statement.name, " gives one array");
    return shapes[0];
  }
  // Returns the bodies, for an op whose bodies cannot capture values.
  std::vector<Body> Bodies() const;

  // Adds one instruction with these operands, result shapes and bodies.
  Values Emit(Opcode opcode, Attributes attr = {}) {
    if (shapes.size() == 1) return {out.Add(opcode, shapes[0], operands, std::move(attr), Bodies())};
    return out.AddMulti(opcode, shapes, operands, std::move(attr), Bodies());
  }
};

using Lowering = Values (*)(Op&);

// An op without an opcode of its own. An empty name means that the text has no such op.
struct DerivedOp {
  std::string_view hlo_name;
  std::string_view mlir_name;
  Lowering lower;
};

// table_ops.cc: the ops of the op table.
Values LowerTableOp(Op& op, Opcode opcode);
Values EmitSlice(Op& op, const SliceAttr& attr, const Dims& limits);
Values LowerGather(Op& op, const Dims& sizes);
// contraction_ops.cc
DotAttr ReadDot(Op& op);
ConvolutionAttr ReadConvolution(Op& op);
std::vector<WindowDim> ReadWindow(Op& op);
Precision ReadPrecision(Op& op);
// derived_ops.cc
std::span<const DerivedOp> DerivedOps();
Values LowerPredBitcast(Op& op);
// ragged_dot.cc
Values LowerRaggedDot(Op& op);
// scan_op.cc
Values LowerScan(Op& op);
// device_ops.cc: ops that involve other devices or the host.
std::span<const DerivedOp> DeviceOps();
Values SameOnOneDevice(Op& op);
// custom_calls.cc
Values LowerCustomCall(Op& op);

}  // namespace hlofarm::compiler::text
