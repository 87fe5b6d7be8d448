#include "compiler/fusion/widenings.h"

#include <algorithm>

#include "compiler/fusion/fusion.h"

namespace hlofarm::compiler {
namespace {

// An array of scales has at most one element for this many weights.
constexpr int64_t kMinWeightsPerScale = 8;
constexpr size_t kMaxInstructions = 48;

Value SkipReshapes(const Computation& computation, Value value) {
  while (computation[value].opcode == Opcode::kReshape) value = computation[value].operands[0];
  return value;
}

bool IsCheap(Opcode opcode) {
  return opcode == Opcode::kBroadcast || opcode == Opcode::kIota || opcode == Opcode::kDivide ||
         (KeepsPositions(opcode) && opcode != Opcode::kGetResult && !Has(opcode, kCostly));
}

}  // namespace

std::optional<ConsecutiveSlice> FindConsecutiveSlice(const Computation& computation, Value value) {
  value = SkipReshapes(computation, value);
  const Instruction& slice = computation[value];
  const bool is_static = slice.opcode == Opcode::kSlice && Product(slice.attr<SliceAttr>().strides) == 1;
  if (slice.opcode != Opcode::kDynamicSlice && !is_static) return std::nullopt;
  const Instruction& whole = computation[SkipReshapes(computation, slice.operands[0])];
  if (whole.opcode != Opcode::kParameter) return std::nullopt;
  const Dims& sizes = computation.shape(slice.operands[0]).dims;
  bool spans = false;  // Whether the slice has several elements in an earlier dimension.
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (spans && slice.shape.dims[dim] != sizes[dim]) return std::nullopt;
    spans |= slice.shape.dims[dim] > 1;
  }
  return ConsecutiveSlice{value, whole.index()};
}

std::optional<Widening> FindWidening(const Computation& computation, Value value) {
  const Shape& whole = computation.shape(value);
  if (!IsFloat(whole.type)) return std::nullopt;
  Value found = kNoValue;
  Values needed{value};
  Values members;
  for (size_t next = 0; next < needed.size(); ++next) {
    const Instruction& op = computation[needed[next]];
    if (op.is_array() && op.shape.Count() * kMinWeightsPerScale <= whole.Count()) continue;
    if (!IsCheap(op.opcode)) {
      const bool is_in_memory = op.opcode == Opcode::kParameter || FindConsecutiveSlice(computation, needed[next]);
      if (!is_in_memory || found != kNoValue) return std::nullopt;
      found = needed[next];
      continue;
    }
    members.push_back(needed[next]);
    for (const Value operand : op.operands) {
      if (std::ranges::count(needed, operand) == 0) needed.push_back(operand);
    }
    if (needed.size() > kMaxInstructions) return std::nullopt;
  }
  if (found == kNoValue) return std::nullopt;
  const Shape& source = computation.shape(found);
  const bool has_pairs = source.type == Type::kU8 && 2 * source.Count() == whole.Count();
  if (source.Bytes() >= whole.Bytes() || (source.Count() != whole.Count() && !has_pairs)) return std::nullopt;
  return Widening{found, static_cast<int>(kBitsInByte * source.Bytes() / whole.Count()), std::move(members)};
}

std::optional<Widening> WideningCalledBy(const Instruction& call) {
  if (call.opcode != Opcode::kCall || call.bodies[0]->results.size() > 1) return std::nullopt;
  // A reduction would be repeated for each element that reads it.
  if (call.bodies[0]->Count(Opcode::kReduce) > 0) return std::nullopt;
  return FindWidening(*call.bodies[0], call.bodies[0]->results[0]);
}

}  // namespace hlofarm::compiler
