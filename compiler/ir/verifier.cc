#include "compiler/ir/verifier.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/attention.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/counted_loops.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler {
namespace {

bool IsValue(const Computation& computation, Value value) {
  return value >= 0 && value < computation.size() && computation[value].is_array();
}

absl::Status CheckSignature(const Computation& computation) {
  for (size_t number = 0; number < computation.parameters.size(); ++number) {
    const Value value = computation.parameters[number];
    HF_REQUIRE(IsValue(computation, value) && computation[value].opcode == Opcode::kParameter &&
                   computation[value].index() == number,
               "parameter ", number, " is missing");
  }
  HF_REQUIRE(computation.Count(Opcode::kParameter) == std::ssize(computation.parameters),
             "a parameter is not in the computation's list of them");
  for (const Value value : computation.results) HF_REQUIRE(IsValue(computation, value), "a result is not an array");
  return absl::OkStatus();
}

// Calls `check` on each instruction in order, gives its error a place, and then checks the parameters and results.
template <typename Check>
absl::Status CheckEach(const Computation& computation, const Check& check) {
  std::vector<const Instruction*> operands;
  for (Value value = 0; value < computation.size(); ++value) {
    const Instruction& instruction = computation[value];
    const Position place = instruction.origin.position;
    operands.clear();
    for (const Value operand : instruction.operands) {
      if (operand < 0 || operand >= value) {
        return At(place, Invalid(Name(instruction.opcode), ": an operand does not come before its use"));
      }
      operands.push_back(&computation[operand]);
    }
    HF_RETURN_IF_ERROR(At(place, check(OpView{instruction, operands})));
  }
  return CheckSignature(computation);
}

// `has_opaque_call` remembers each body that has been checked, and whether it holds an opaque call at any depth.
absl::Status VerifyOnce(const Computation& computation,
                        absl::flat_hash_map<const Computation*, bool>& has_opaque_call) {
  if (!has_opaque_call.try_emplace(&computation, false).second) return absl::OkStatus();
  return CheckEach(computation, [&](const OpView& op) -> absl::Status {
    const Opcode opcode = op.instruction.opcode;
    if (opcode == Opcode::kOpaqueCall) has_opaque_call[&computation] = true;
    for (const Body& body : op.instruction.bodies) {
      HF_RETURN_IF_ERROR(VerifyOnce(*body, has_opaque_call));
      if (!has_opaque_call[body.get()]) continue;
      if (!Has(opcode, kControlFlow))
        return Unsupported("a custom call is not supported in the body of ", Name(opcode));
      has_opaque_call[&computation] = true;
    }
    return CheckNamedOp(op, kMaxViewElements);
  });
}

// Fusion leaves no reshape or complex view between calls, so only the type and the number of real numbers must agree.
absl::Status CheckSameElements(std::string_view what, std::span<const Shape> actual, std::span<const Shape> expected) {
  const auto agree = [](const Shape& a, const Shape& b) {
    return RealType(a.type) == RealType(b.type) && a.Bytes() == b.Bytes();
  };
  HF_REQUIRE(std::ranges::equal(actual, expected, agree), what, " should have the elements of ", ToString(expected),
             ", not of ", ToString(actual));
  return absl::OkStatus();
}

absl::Status CheckFits(const Computation& body, std::span<const Shape> arguments, std::span<const Shape> results) {
  HF_RETURN_IF_ERROR(CheckSameElements("the operands", arguments, body.ShapesOf(body.parameters)));
  return CheckSameElements("the results", results, body.ShapesOf(body.results));
}

bool NeedsOwnCall(const Computation& /*owner*/, const Instruction& op) {
  return Has(op.opcode, kComposite) || IsContraction(op.opcode) || op.opcode == Opcode::kOpaqueCall;
}

// Checks the body of a fused call, which is what a back end receives.
absl::Status CheckCallee(const Computation& body) {
  HF_RETURN_IF_ERROR(Verify(body));
  for (const Instruction& op : body.instructions) {
    if (op.opcode == Opcode::kWhile) {
      HF_REQUIRE(body.Count(Opcode::kWhile) == 1 && !AnyInstruction(body, NeedsOwnCall),
                 "a fused loop holds an op that no kernel can");
      continue;
    }
    if (op.opcode != Opcode::kOpaqueCall && !Has(op.opcode, kAlgorithm)) {
      HF_REQUIRE(!Has(op.opcode, kComposite) && !Has(op.opcode, kControlFlow), "a fused call holds a ",
                 Name(op.opcode));
      continue;
    }
    if (IsAttention(op.opcode)) continue;
    HF_REQUIRE(std::ranges::equal(op.operands, body.parameters) &&
                   body.size() == op.operands.size() + 1 + (op.is_array() ? 0 : op.shapes().size()),
               Has(op.opcode, kAlgorithm) ? "an algorithm" : "an opaque call", " is fused with other ops");
  }
  return absl::OkStatus();
}

// Checks a fused program or, if `is_partitioned`, one whose calls and constants are indices into the two lists.
struct ProgramVerifier {
  bool is_partitioned = false;
  std::span<const Computation* const> computations;
  std::span<const Tensor> constants;

  absl::Status Check(const Computation& program) const {
    return CheckEach(program, [&](const OpView& op) { return Check(op); });
  }

  absl::Status Check(const OpView& op) const {
    const Opcode opcode = op.instruction.opcode;
    const IndexAttr* number = std::get_if<IndexAttr>(op.instruction.attributes.get());
    if (opcode == Opcode::kConstant && is_partitioned) {
      HF_REQUIRE(number && static_cast<size_t>(number->index) < constants.size() &&
                     constants[number->index].shape().Bytes() == op.result().Bytes(),
                 "a constant does not match any of the program's constants");
      return absl::OkStatus();
    }
    if (opcode == Opcode::kParameter || opcode == Opcode::kConstant || opcode == Opcode::kGetResult) {
      return CheckNamedOp(op, kMaxViewElements);
    }
    if (opcode == Opcode::kSlice && is_partitioned) {
      const int64_t start = op.instruction.attr<SliceAttr>().starts[0] * ByteWidth(op.result().type);
      HF_REQUIRE(start >= 0 && start + op.result().Bytes() <= op[0].Bytes(), "a slice lies outside its buffer");
      return absl::OkStatus();
    }
    HF_REQUIRE(Has(opcode, kControlFlow), "a ", Name(opcode), " is outside every call");
    HF_REQUIRE(std::ranges::all_of(op.operands, &Instruction::is_array), "an operand is not an array");
    if (opcode == Opcode::kCall) return CheckCall(op, number);
    for (const Body& body : op.instruction.bodies) HF_RETURN_IF_ERROR(Check(*body));
    return opcode == Opcode::kWhile ? CheckLoop(op) : CheckBranches(op);
  }

  absl::Status CheckCall(const OpView& op, const IndexAttr* number) const {
    const Instruction& call = op.instruction;
    HF_REQUIRE(
        is_partitioned ? number && static_cast<size_t>(number->index) < computations.size() : call.bodies.size() == 1,
        "a call names no computation");
    const Computation& callee = is_partitioned ? *computations[number->index] : *call.bodies[0];
    // A back end may wrap calls in another, whose body then has the form of a fused program itself.
    if (!is_partitioned) HF_RETURN_IF_ERROR(callee.Count(Opcode::kCall) > 0 ? Check(callee) : CheckCallee(callee));
    HF_REQUIRE(HasEffects(call) == HasEffects(callee), "a call and its computation differ in their effects");
    return CheckFits(callee, op.OperandShapes(), call.shapes());
  }

  static absl::Status CheckLoop(const OpView& op) {
    const std::optional<int64_t> trips = CountedTrips(op.instruction);
    const std::vector<Body>& bodies = op.instruction.bodies;
    HF_REQUIRE(bodies.size() == 2, "a loop needs a condition and a body");
    HF_REQUIRE(!trips || (*trips >= 0 && bodies[0]->size() == 0),
               "a counted loop has a condition, or a negative count");
    if (!trips) HF_RETURN_IF_ERROR(CheckFits(*bodies[0], op.OperandShapes(), std::vector{Shape{Type::kPred, {}}}));
    if (HasStacks(op.instruction)) return CheckStacks(op);
    HF_RETURN_IF_ERROR(CheckSameElements("the state", op.OperandShapes(), op.instruction.shapes()));
    return CheckFits(*bodies[1], op.OperandShapes(), op.instruction.shapes());
  }

  static absl::Status CheckStacks(const OpView& op) {
    const Instruction& loop = op.instruction;
    const Computation& body = *loop.bodies[kLoopBody];
    const std::vector<Shape> slices = body.ShapesOf(body.parameters);
    HF_REQUIRE(slices.size() == op.size() && loop.shapes().size() == op.size(), "a loop's body does not fit its state");
    for (int slot = 0; slot < std::ssize(slices); ++slot) {
      const int64_t bytes = loop.shapes()[slot].Bytes();
      HF_REQUIRE(op[slot].Bytes() == bytes || op[slot].Bytes() == 0, "a stack starts with another size");
      for (int64_t trip = 0; trip < *CountedTrips(loop); ++trip)
        HF_REQUIRE(OffsetInStack(loop, trip, slot) + slices[slot].Bytes() <= bytes, "a slice lies outside its stack");
    }
    return CheckFits(body, slices, slices);
  }

  static absl::Status CheckBranches(const OpView& op) {
    HF_REQUIRE(!op.instruction.bodies.empty() && op.size() > 0 && op[0].type == Type::kS32 && op[0].Count() == 1,
               "a conditional needs an s32 index and a branch");
    for (const Body& body : op.instruction.bodies) {
      HF_RETURN_IF_ERROR(CheckFits(*body, op.OperandShapes(1), op.instruction.shapes()));
    }
    return absl::OkStatus();
  }
};

// The size of a computation with all its bodies inlined, and how deeply they nest.
struct Extent {
  int64_t instructions = 0;
  int depth = 0;  // It is zero while the computation is being measured.
};

absl::StatusOr<Extent> Measure(const Computation& computation, int level,
                               absl::flat_hash_map<const Computation*, Extent>& known) {
  const auto [entry, is_new] = known.try_emplace(&computation);
  HF_REQUIRE(is_new || entry->second.depth > 0, "a function calls itself; write the recursion as a while loop");
  HF_REQUIRE(level + std::max(entry->second.depth, 1) <= kMaxNesting, "calls and bodies nest past the limit of ",
             kMaxNesting, " levels");
  if (!is_new) return entry->second;
  Extent extent{0, 1};
  for (const Instruction& instruction : computation.instructions) {
    ++extent.instructions;
    for (const Body& body : instruction.bodies) {
      const absl::StatusOr<Extent> inner = Measure(*body, level + 1, known);
      if (!inner.ok()) return At(instruction.origin.position, inner.status());
      extent.instructions += inner->instructions;
      extent.depth = std::max(extent.depth, inner->depth + 1);
    }
    if (extent.instructions > kMaxInstructions) {
      return At(instruction.origin.position, Invalid("with its calls inlined, the program is past the limit of ",
                                                     kMaxInstructions, " instructions"));
    }
  }
  return known[&computation] = extent;
}

}  // namespace

absl::Status VerifyInstruction(const Instruction& instruction, std::span<const Instruction* const> operands) {
  return CheckNamedOp({instruction, operands}, kMaxElements);
}

absl::Status VerifyCallGraph(const Computation& computation) {
  absl::flat_hash_map<const Computation*, Extent> known;
  return Measure(computation, 0, known).status();
}

absl::Status Verify(const Computation& computation) {
  absl::flat_hash_map<const Computation*, bool> has_opaque_call;
  return VerifyOnce(computation, has_opaque_call);
}

absl::Status VerifyFused(const Computation& program) { return ProgramVerifier{}.Check(program); }

absl::Status VerifyPartitioned(const Computation& program, std::span<const Computation* const> computations,
                               std::span<const Tensor> constants) {
  for (const Computation* computation : computations) HF_RETURN_IF_ERROR(CheckCallee(*computation));
  return ProgramVerifier{.is_partitioned = true, .computations = computations, .constants = constants}.Check(program);
}

}  // namespace hlofarm::compiler
