#include "compiler/ir/computation.h"

#include <algorithm>
#include <utility>

namespace hlofarm::compiler {

const Attributes& Instruction::any_attributes() const {
  static const Attributes kNone;
  return attributes ? *attributes : kNone;
}

void Instruction::SetShapes(std::vector<Shape> shapes) {
  const bool single = shapes.size() == 1;
  shape = single ? shapes[0] : Shape{};
  result_shapes = single ? nullptr : std::make_shared<const std::vector<Shape>>(std::move(shapes));
}

void Instruction::EncodeTo(Encoder& encoder) const {
  encoder.Put(opcode, shapes(), operands, any_attributes(), bodies.size());
  for (const Body& body : bodies) encoder.Put(*body);
}

void Instruction::DecodeFrom(Decoder& decoder) {
  decoder.Get(opcode);
  SetShapes(decoder.Read<std::vector<Shape>>());
  decoder.Get(operands);
  SetAttributes(decoder.Read<Attributes>());
  bodies.resize(decoder.ReadLength());
  for (Body& body : bodies) body = MakeBody(decoder.Read<Computation>());
}

bool HasEffects(const Instruction& instruction) {
  if (instruction.opcode == Opcode::kOpaqueCall) return instruction.attr<OpaqueCallAttr>().has_effects;
  // The verifier allows no opaque call in a scalar body.
  return Has(instruction.opcode, kControlFlow) &&
         std::ranges::any_of(instruction.bodies, [](const Body& body) { return HasEffects(*body); });
}

bool HasEffects(const Computation& computation) {
  return std::ranges::any_of(computation.instructions, [](const Instruction& op) { return HasEffects(op); });
}

}  // namespace hlofarm::compiler
