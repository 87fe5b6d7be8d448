#include "backends/llvm/cpu/widened_operands.h"

#include <algorithm>

#include "backends/llvm/cpu/sliced_operands.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::backends {
namespace {

// An array of scales has at most one element for this many weights.
constexpr int64_t kMinWeightsPerScale = 8;
constexpr size_t kMaxInstructions = 48;

bool IsCheap(Opcode opcode) {
  return opcode == Opcode::kBroadcast || opcode == Opcode::kIota || opcode == Opcode::kDivide ||
         (compiler::KeepsPositions(opcode) && opcode != Opcode::kGetResult && !Has(opcode, compiler::kCostly));
}

}  // namespace

std::optional<Widening> FindWidening(const Computation& computation, Value value) {
  const Shape& whole = computation.shape(value);
  if (!IsFloat(whole.type)) return std::nullopt;
  Value found = compiler::kNoValue;
  Values needed{value};
  for (size_t next = 0; next < needed.size(); ++next) {
    const Instruction& op = computation[needed[next]];
    if (op.is_array() && op.shape.Count() * kMinWeightsPerScale <= whole.Count()) continue;
    if (!IsCheap(op.opcode)) {
      const bool is_in_memory = op.opcode == Opcode::kParameter || FindConsecutiveSlice(computation, needed[next]);
      if (!is_in_memory || found != compiler::kNoValue) return std::nullopt;
      found = needed[next];
      continue;
    }
    for (const Value operand : op.operands) {
      if (std::ranges::count(needed, operand) == 0) needed.push_back(operand);
    }
    if (needed.size() > kMaxInstructions) return std::nullopt;
  }
  if (found == compiler::kNoValue) return std::nullopt;
  const Shape& source = computation.shape(found);
  const bool has_pairs = source.type == Type::kU8 && 2 * source.Count() == whole.Count();
  if (source.Bytes() >= whole.Bytes() || (source.Count() != whole.Count() && !has_pairs)) return std::nullopt;
  return Widening{found, static_cast<int>(kBitsInByte * source.Bytes() / whole.Count())};
}

std::optional<Widening> WideningCalledBy(const Instruction& call) {
  if (call.opcode != Opcode::kCall || call.bodies[0]->results.size() > 1) return std::nullopt;
  // A reduction would be repeated for each element that reads it.
  if (call.bodies[0]->Count(Opcode::kReduce) > 0) return std::nullopt;
  return FindWidening(*call.bodies[0], call.bodies[0]->results[0]);
}

}  // namespace hlofarm::backends
