#include "compiler/passes/attention/graph.h"

#include <string>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler::attention {

using enum Opcode;

Graph::Graph(const Computation& computation) : computation_(computation), readers_(computation.size()) {
  for (Value value = 0; value < computation.size(); ++value) {
    for (const Value input : Inputs(value)) readers_[input].push_back(value);
  }
  for (const Value result : computation.results) readers_[result].push_back(kNoValue);
}

Values Graph::Inputs(Value value) const {
  if (const std::optional<Value> input = BehindBarrier(value)) return {*input};
  return computation_[value].opcode == kOptimizationBarrier ? Values() : computation_[value].operands;
}

std::optional<Value> Graph::BehindBarrier(Value value) const {
  const Instruction& op = computation_[value];
  if (op.opcode == kOptimizationBarrier && op.is_array()) return op.operands[0];
  if (op.opcode != kGetResult || computation_[op.operands[0]].opcode != kOptimizationBarrier) return std::nullopt;
  return computation_[op.operands[0]].operands[op.index()];
}

Value Graph::Original(Value value) const {
  if (originals_.empty()) FindOriginals();
  return originals_[value];
}

void Graph::FindOriginals() const {
  absl::flat_hash_map<std::string, Value> firsts;
  Encoder key;
  for (Value value = 0; value < computation_.size(); ++value) {
    Instruction op = computation_[value];
    if (const std::optional<Value> input = BehindBarrier(value)) {
      originals_.push_back(originals_[*input]);
    } else if ((op.opcode == kConstant && op.shape.Count() > 1) || op.opcode == kOpaqueCall ||
               Has(op.opcode, kControlFlow)) {
      originals_.push_back(value);
    } else {
      for (Value& operand : op.operands) operand = originals_[operand];
      key.Clear();
      key.Put(op);
      originals_.push_back(firsts.try_emplace(key.bytes(), value).first->second);
    }
  }
}

bool Graph::IsSum(Value value) const {
  const Instruction& op = computation_[value];
  if (op.opcode != kReduce || CombinerOf(*op.bodies[0]) != kAdd || !IsAttentionType(op.type())) return false;
  const Instruction& initial = computation_[op.operands[1]];
  return initial.opcode == kConstant && initial.attr<Tensor>().GetDouble(0) == 0;
}

bool Graph::KeepsElements(Value value) const {
  const Instruction& op = computation_[value];
  return Has(op.opcode, kElementwise) || op.opcode == kReshape || op.opcode == kTranspose || BehindBarrier(value) ||
         (IsSum(value) && computation_.shape(op.operands[0]).Count() == op.shape.Count());
}

void Liveness::Replace(Value value) {
  for (Values pending{value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (!unused_.insert(next).second) continue;
    for (const Value input : graph_.Inputs(next)) {
      if (++lost_readers_[input] == graph_.Readers(input).size() && tracked_.contains(input)) pending.push_back(input);
    }
  }
}

}  // namespace hlofarm::compiler::attention
