#include "backends/triton/support.h"

#include <algorithm>

#include "backends/triton/elementwise.h"
#include "backends/triton/kernels.h"
#include "backends/triton/tile_emitter.h"
#include "base/summation.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/passes.h"

namespace hlofarm::backends::triton {
namespace {

using enum Opcode;
using enum options::Refusal::Kind;

using MaybeRefusal = std::optional<options::Refusal>;

constexpr int kMinSm = 80;
// Indices have 32 bits, and a tile may reach past the end of an array.
constexpr int64_t kMaxElements = int64_t{1} << 30;
// Each dot of a fusion has its own tile of sums in registers.
constexpr size_t kMaxDotsTogether = 2;

// The supported ops, beside the element-wise ones, which are listed with their formulas.
constexpr Opcode kListed[] = {kParameter, kConstant, kIota,  kBitcastConvert, kBroadcast, kConcatenate, kPad,
                              kReshape,   kReverse,  kSlice, kTranspose,      kDot,       kReduce};

MaybeRefusal CheckArray(const Shape& shape, int sm) {
  const TypeSpelling* spelling = SpellingOf(shape.type);
  if (spelling == nullptr) return MakeRefusal(kRefusedType, "no kernel takes ", Name(shape.type));
  if (sm < spelling->min_sm)
    return MakeRefusal(kRefusedTarget, Name(shape.type), " needs sm_", spelling->min_sm, ", and the target is sm_", sm);
  if (shape.Count() == 0 || shape.Count() > kMaxElements)
    return MakeRefusal(kRefusedShape, shape.ToString(), " is empty or has over ", kMaxElements, " elements");
  return std::nullopt;
}

MaybeRefusal CheckReduce(const Computation& computation, const Instruction& reduce, int sm) {
  if (reduce.operands.size() != 2) return MakeRefusal(kRefusedOp, "it has several inputs");
  const Computation& body = *reduce.bodies[0];
  if (MaybeRefusal inner = CheckComputation(body, sm)) return MakeRefusal(inner->kind, "in its body, ", inner->reason);
  if (!compiler::CombinerOf(body)) return MakeRefusal(kRefusedOp, "its body is not one commutative op");
  if (IsNarrowFloat(reduce.type())) return MakeRefusal(kRefusedType, Name(reduce.type()), " must be widened first");
  if (compiler::ReducedLength(reduce, computation.shape(reduce.operands[0])) > kMaxReductionLength)
    return MakeRefusal(kRefusedShape, "each result has over ", kMaxReductionLength, " elements");
  return std::nullopt;
}

MaybeRefusal CheckDot(const Computation& computation, const Instruction& dot, int sm) {
  const auto& attr = dot.attr<compiler::DotAttr>();
  const Shape& lhs = computation.shape(dot.operands[0]);
  const Shape& rhs = computation.shape(dot.operands[1]);
  if (lhs.type != rhs.type) return MakeRefusal(kRefusedType, "it mixes ", Name(lhs.type), " and ", Name(rhs.type));
  if (!IsFloat(lhs.type) || BitWidth(lhs.type) < 16)
    return MakeRefusal(kRefusedType, "its operands are ", Name(lhs.type));
  if (dot.type() != lhs.type && (dot.type() != Type::kF32 || lhs.type == Type::kF64))
    return MakeRefusal(kRefusedType, "it makes ", Name(dot.type()), " from ", Name(lhs.type));
  // The passes leave an f8 algorithm on the dot of the widened operands, as a permission.
  if (attr.algorithm != compiler::DotAlgorithm::kUnset && !compiler::TakesF8(attr.algorithm))
    return MakeRefusal(kRefusedOp, "its algorithm ", Name(attr.algorithm), " must be spelled out first");
  const int64_t batch = lhs.rank() - 2;
  if (batch < 0 || rhs.rank() != lhs.rank() || attr.lhs_batch != Sequence(batch) || attr.rhs_batch != attr.lhs_batch ||
      attr.lhs_contracting != Dims{batch + 1} || attr.rhs_contracting != Dims{batch}) {
    return MakeRefusal(kRefusedShape, "it is not [batch..., m, k] x [batch..., k, n]");
  }
  if (lhs.type == Type::kF32 && lhs.dims.back() > kMaxRunningSum &&
      !compiler::UsesTf32(compiler::ImpliedAlgorithm(lhs.type, attr.precision, sm))) {
    return MakeRefusal(kRefusedShape, "its sums of more than ", kMaxRunningSum,
                       " products would drift at full precision");
  }
  return std::nullopt;
}

MaybeRefusal CheckOp(const Computation& computation, const Instruction& op, int sm) {
  const bool is_elementwise = compiler::Has(op.opcode, compiler::kElementwise);
  if (!is_elementwise && std::ranges::count(kListed, op.opcode) == 0)
    return MakeRefusal(kRefusedOp, "no kernel has this op");
  if (!op.is_array()) return MakeRefusal(kRefusedOp, "it has several results");
  if (MaybeRefusal refusal = CheckArray(op.shape, sm)) return refusal;
  for (const Value operand : op.operands) {
    if (MaybeRefusal refusal = CheckArray(computation.shape(operand), sm)) return refusal;
  }
  const Type from = op.operands.empty() ? op.type() : computation[op.operands.back()].type();
  MaybeRefusal needs_arithmetic = SpellingOf(op.type())->has_arithmetic && SpellingOf(from)->has_arithmetic
                                      ? MaybeRefusal()
                                      : MakeRefusal(kRefusedType, "4-bit integers and f8 are only moved and widened");
  switch (op.opcode) {
    case kConvert:
      if (Converted(from, op.type(), "")) return std::nullopt;
      return MakeRefusal(kRefusedType, "not from ", Name(from), " to ", Name(op.type()));
    case kBitcastConvert:
      if (BitWidth(from) != BitWidth(op.type()) || from == Type::kPred || op.type() == Type::kPred)
        return MakeRefusal(kRefusedType, "not from ", Name(from), " to ", Name(op.type()));
      return needs_arithmetic;
    case kConstant:
      return op.shape.Count() == 1 ? needs_arithmetic : MakeRefusal(kRefusedShape, "it has several elements");
    case kPad:
      if (std::ranges::any_of(op.attr<compiler::PadAttr>().interior, [](int64_t holes) { return holes != 0; }))
        return MakeRefusal(kRefusedShape, "it has interior padding");
      return needs_arithmetic;
    case kIota:
    case kConcatenate: return needs_arithmetic;
    case kReduce: return CheckReduce(computation, op, sm);
    case kDot: return CheckDot(computation, op, sm);
    default:
      if (is_elementwise && !FormulaOf(op, from)) return MakeRefusal(kRefusedType, "no kernel has it for ", Name(from));
      return std::nullopt;
  }
}

struct Fusion {
  Values outputs;
  Values inputs;
  Computation body;
};

// Chooses what a kernel that ends in `dots` stores. That is the computation's results if the kernel can compute all
// that depends on the dots. Otherwise it is the last of the narrowest values through which all later ops depend on
// them, or nothing if there is no such value.
Values OutputsAfter(const Computation& computation, const Values& dots, int sm) {
  std::vector<Value> last_use(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    for (const Value operand : computation[value].operands) last_use[operand] = value;
  }
  for (const Value result : computation.results) last_use[result] = computation.size();
  std::vector<bool> follows(computation.size());
  Value needed_until = 0;
  Value cut = compiler::kNoValue;
  for (Value value = 0; value < computation.size(); ++value) {
    const Instruction& op = computation[value];
    const bool reads_them = std::ranges::any_of(op.operands, [&](Value operand) { return follows[operand]; });
    if (!reads_them && std::ranges::count(dots, value) == 0) continue;
    if (reads_them && (!PreservesTiles(op.opcode) || CheckInstruction(computation, value, sm)))
      return cut == compiler::kNoValue ? Values{} : Values{cut};
    follows[value] = true;
    const bool is_narrow = cut == compiler::kNoValue || BitWidth(op.type()) <= BitWidth(computation[cut].type());
    if (value >= dots.back() && needed_until <= value && is_narrow) cut = value;
    needed_until = std::max(needed_until, last_use[value]);
  }
  Values outputs;
  for (Value value = 0; value < computation.size(); ++value) {
    if (follows[value] && last_use[value] == computation.size()) outputs.push_back(value);
  }
  return outputs;
}

// Copies out a fusion. `core` lists its dots; any others, reductions and unsupported ops become inputs.
Fusion Extract(const Computation& computation, const Values& outputs, const Values& core, int sm) {
  std::vector<bool> is_needed(computation.size());
  std::vector<bool> is_inside(computation.size());
  for (const Value output : outputs) is_needed[output] = true;
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Opcode opcode = computation[value].opcode;
    if (!is_needed[value] || opcode == kParameter) continue;
    is_inside[value] = opcode == kDot || opcode == kReduce ? std::ranges::count(core, value) > 0
                                                           : !CheckInstruction(computation, value, sm);
    for (const Value operand : computation[value].operands) is_needed[operand] = is_needed[operand] || is_inside[value];
  }
  Fusion fusion{outputs};
  compiler::Builder builder;
  std::vector<Value> copies(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    if (is_inside[value]) {
      Instruction copy = computation[value];
      for (Value& operand : copy.operands) operand = copies[operand];
      copies[value] = builder.Add(std::move(copy));
    } else if (is_needed[value]) {
      copies[value] = builder.Parameter(computation.shape(value));
      fusion.inputs.push_back(value);
    }
  }
  Values results;
  for (const Value output : outputs) results.push_back(copies[output]);
  fusion.body = builder.Finish(results);
  return fusion;
}

// Returns the largest fusion that one kernel can tile.
absl::StatusOr<Fusion> ChooseFusion(const Computation& computation, const Values& dots, int sm) {
  std::vector<std::pair<Values, Values>> choices;  // Each pair holds the outputs and the core.
  if (dots.size() > 1 && dots.size() <= kMaxDotsTogether)
    choices.emplace_back(OutputsAfter(computation, dots, sm), dots);
  choices.emplace_back(OutputsAfter(computation, {dots[0]}, sm), Values{dots[0]});
  choices.emplace_back(Values{dots[0]}, Values{dots[0]});
  std::string reason;
  for (const auto& [outputs, core] : choices) {
    if (outputs.empty()) continue;
    Fusion fusion = Extract(computation, outputs, core, sm);
    const std::optional<options::Refusal> refusal = CheckFusion(fusion.body, sm);
    if (!refusal && !DotsOf(fusion.body).empty()) return fusion;
    if (refusal) reason = refusal->reason;
  }
  return Unsupported(reason);
}

// Replaces the fusion by a call. The call goes at the last output, where all its inputs are available.
Computation Replace(const Computation& computation, Fusion fusion) {
  compiler::Builder builder;
  std::vector<Value> copies(computation.size());
  for (const Value parameter : computation.parameters)
    copies[parameter] = builder.Parameter(computation.shape(parameter));
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == kParameter) continue;
    Instruction copy = computation[value];
    for (Value& operand : copy.operands) operand = copies[operand];
    copies[value] = builder.Add(std::move(copy));
    if (value != fusion.outputs.back()) continue;
    for (Value& input : fusion.inputs) input = copies[input];
    const Values results = builder.AddMulti(kCall, computation.ShapesOf(fusion.outputs), fusion.inputs,
                                            compiler::IndexAttr{}, {compiler::MakeBody(fusion.body)});
    for (size_t i = 0; i < results.size(); ++i) copies[fusion.outputs[i]] = results[i];
  }
  Values results;
  for (const Value result : computation.results) results.push_back(copies[result]);
  return compiler::RemoveDeadCode(builder.Finish(results));
}

}  // namespace

MaybeRefusal CheckCapability(int sm) {
  if (sm >= kMinSm) return std::nullopt;
  return MakeRefusal(kRefusedTarget, "it needs compute capability 8.0, and the target has ", sm / 10, ".", sm % 10);
}

MaybeRefusal CheckInstruction(const Computation& computation, Value value, int sm) {
  MaybeRefusal refusal = CheckOp(computation, computation[value], sm);
  if (refusal) refusal->reason = Cat(Name(computation[value].opcode), ": ", refusal->reason);
  return refusal;
}

MaybeRefusal CheckComputation(const Computation& computation, int sm) {
  for (Value value = 0; value < computation.size(); ++value) {
    if (MaybeRefusal refusal = CheckInstruction(computation, value, sm)) return refusal;
  }
  return std::nullopt;
}

MaybeRefusal CheckFusion(const Computation& computation, int sm) {
  if (MaybeRefusal refusal = CheckComputation(computation, sm)) return refusal;
  const absl::Status tiled = EmitKernel(computation, {.m = 16, .n = 16, .k = 16}, sm).status();
  return tiled.ok() ? MaybeRefusal() : MakeRefusal(kRefusedShape, tiled.message());
}

absl::StatusOr<Computation> ExtractFusions(Computation computation, int sm) {
  for (Values dots = DotsOf(computation); !dots.empty(); dots = DotsOf(computation)) {
    HF_ASSIGN_OR_RETURN(Fusion fusion, ChooseFusion(computation, dots, sm));
    computation = Replace(computation, std::move(fusion));
  }
  return computation;
}

}  // namespace hlofarm::backends::triton
