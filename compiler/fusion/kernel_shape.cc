#include "compiler/fusion/kernel_shape.h"

#include <algorithm>

#include "compiler/fusion/fusion.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::compiler {
namespace {

bool ReducesRows(const Computation& body, const Instruction& instruction) {
  return instruction.opcode == Opcode::kReduce && IsRowReduction(instruction, body.shape(instruction.operands[0]));
}

}  // namespace

KernelShape ShapeOfKernel(const Computation& body) {
  for (const Instruction& instruction : body.instructions) {
    if (UpdatesInPlace(instruction.opcode)) {
      const Value updates =
          instruction.opcode == Opcode::kScatter ? instruction.operands.back() : instruction.operands[1];
      return {.count = body.shape(updates).Count(), .update = &instruction};
    }
    if (ReducesRows(body, instruction)) {
      return {.count = body.shape(instruction.operands[0]).Count(), .rows = instruction.shapes()[0].Count()};
    }
  }
  const auto count_of = [&](Value result) { return body.shape(result).Count(); };
  const auto [smallest, largest] = std::ranges::minmax(body.results, {}, count_of);
  return {.count = count_of(largest), .rows = count_of(smallest) == count_of(largest) ? 0 : count_of(smallest)};
}

Overwrites OverwritesOf(const Computation& body) {
  if (FindContraction(body) || FindOpaqueCall(body)) return {};
  const KernelShape kernel = ShapeOfKernel(body);
  if (kernel.update) return {.in_place = static_cast<int>(kernel.update->shapes().size())};

  std::vector<bool> read_elsewhere(body.size());
  for (Value value = body.size() - 1; value >= 0; --value) {
    const Instruction& instruction = body[value];
    if (ReducesRows(body, instruction) || (KeepsPositions(instruction.opcode) && !read_elsewhere[value])) continue;
    for (const Value operand : instruction.operands) read_elsewhere[operand] = true;
  }
  Overwrites overwrites;
  for (int operand = 0; operand < std::ssize(body.parameters); ++operand) {
    const Value parameter = body.parameters[operand];
    if (!read_elsewhere[parameter] && body.shape(parameter).Count() == kernel.count)
      overwrites.operands.push_back(operand);
  }
  for (int result = 0; result < std::ssize(body.results); ++result) {
    if (body.shape(body.results[result]).Count() == kernel.count) overwrites.results.push_back(result);
  }
  return overwrites;
}

}  // namespace hlofarm::compiler
