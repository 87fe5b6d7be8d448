#include "compiler/interpreter/scalar_function.h"

#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {

ScalarFunction::ScalarFunction(const Computation& body)
    : body_(body), values_(body.size()), results_(body.results.size()) {
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    if (op.opcode == Opcode::kConstant && op.shape.rank() == 0) {
      values_[value] = Load(op.attr<Tensor>(), 0);
    } else if (Has(op.opcode, kElementwise)) {
      const Values& in = op.operands;
      steps_.push_back({ElementOp(op, body[in[0]].type()), value, {in[0], in[in.size() > 1 ? 1 : 0], in.back()}});
    } else if (op.opcode != Opcode::kParameter) {
      only_element_ops_ = false;
    }
    if (op.shape.rank() != 0) only_element_ops_ = false;
  }
}

std::span<const Element> ScalarFunction::Call() {
  if (!only_element_ops_) {
    CallOnTensors();
    return results_;
  }
  for (const auto& [apply, result, in] : steps_)
    values_[result] = apply(values_[in[0]], values_[in[1]], values_[in[2]]);
  for (size_t i = 0; i < results_.size(); ++i) results_[i] = values_[body_.results[i]];
  return results_;
}

void ScalarFunction::CallOnTensors() {
  Tensors arguments;
  for (const Value parameter : body_.parameters) {
    Store(arguments.emplace_back(body_.shape(parameter)), 0, values_[parameter]);
  }
  const Tensors results = Run(body_, std::move(arguments));
  for (size_t i = 0; i < results.size(); ++i) results_[i] = Load(results[i], 0);
}

}  // namespace hlofarm::compiler::interpreter
