#include "compiler/passes/simplifier.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_map.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/complex_views.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

// Folding runs the interpreter and stores the result, so it is kept to small arrays.
constexpr int64_t kMaxFoldedElements = 256;
// Larger constants count as equal only if they share their bytes, which avoids hashing them in every pass.
constexpr int64_t kMaxComparedBytes = 4096;

bool IsUniform(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes();
  const size_t width = ByteWidth(tensor.type());
  return bytes.substr(width) == bytes.substr(0, bytes.size() - width);
}

Tensor Filled(const Shape& shape, const Tensor& scalar) {
  Tensor filled(shape);
  const std::string_view element = scalar.bytes();
  for (int64_t index = 0; index < shape.Count(); ++index) {
    std::memcpy(filled.data() + index * element.size(), element.data(), element.size());
  }
  return filled;
}

// Applies the rules, folds constants, and returns an existing value for an instruction that it has seen before.
class Simplifier : public Builder {
 public:
  Value Add(Instruction instruction) override {
    if (HasEffects(instruction)) {
      // It is never merged with an equal one, and it still runs if its result is replaced by an empty constant below.
      const Value added = Builder::Add(instruction);
      if (!instruction.is_array() || instruction.shape.Count() > 0) return added;
    }
    if (!instruction.is_array()) return AddOnce(std::move(instruction));
    if (instruction.shape.Count() == 0) {
      return AddOnce({Opcode::kConstant, instruction.shape, {}, ShareAttributes(Tensor(instruction.shape))});
    }
    if (instruction.opcode == Opcode::kConstant && instruction.shape.rank() > 0) {
      if (const auto& literal = instruction.attr<Tensor>(); IsUniform(literal)) {
        const Tensor first({literal.type(), {}}, literal.bytes().substr(0, ByteWidth(literal.type())));
        return Broadcast(Constant(first), instruction.shape.dims, {});
      }
    }
    const std::optional<Value> simpler = Has(instruction.opcode, kElementwise) ? SimplifyElementwise(*this, instruction)
                                                                               : SimplifyMovement(*this, instruction);
    if (simpler) return *simpler;
    if (const std::optional<Value> folded = Fold(instruction)) return *folded;
    return AddOnce(std::move(instruction));
  }

 private:
  std::optional<Value> Fold(const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    const bool computes = Has(opcode, kElementwise) || Has(opcode, kMovesData) || opcode == Opcode::kBitcastConvert;
    if (!computes || opcode == Opcode::kBroadcast || instruction.shape.Count() > kMaxFoldedElements)
      return std::nullopt;
    if (IsComplexView(*this, instruction)) return std::nullopt;
    if (opcode == Opcode::kReshape && SplatOf(*this, instruction.operands[0])) return std::nullopt;
    const auto is_known = [&](Value operand) {
      return ((*this)[operand].opcode == Opcode::kConstant || SplatOf(*this, operand)) &&
             shape(operand).Count() <= kMaxFoldedElements;
    };
    if (!std::ranges::all_of(instruction.operands, is_known)) return std::nullopt;
    const auto operands = ListOf<std::vector<Tensor>>(instruction.operands, [&](Value operand) {
      const Tensor* splat = SplatOf(*this, operand);
      return splat ? Filled(shape(operand), *splat) : (*this)[operand].attr<Tensor>();
    });
    return Constant(EvaluateInstruction(instruction, operands)[0]);
  }

  Value AddOnce(Instruction instruction) {
    if (Has(instruction.opcode, kControlFlow) || instruction.opcode == Opcode::kOptimizationBarrier) {
      return Builder::Add(std::move(instruction));
    }
    key_.Clear();
    if (instruction.opcode == Opcode::kConstant && instruction.shape.Bytes() > kMaxComparedBytes) {
      key_.Put(Opcode::kParameter, instruction.shape, reinterpret_cast<uintptr_t>(instruction.attr<Tensor>().data()));
    } else {
      key_.Put(instruction);
    }
    const auto [entry, is_new] = known_.try_emplace(key_.bytes(), size());
    return is_new ? Builder::Add(std::move(instruction)) : entry->second;
  }

  Encoder key_;
  absl::flat_hash_map<std::string, Value> known_;
};

}  // namespace

const Tensor* SplatOf(const Builder& builder, Value value) {
  const Instruction* source = &builder[value];
  if (source->opcode == Opcode::kBroadcast || source->opcode == Opcode::kReshape)
    source = &builder[source->operands[0]];
  return source->opcode == Opcode::kConstant && source->shape.rank() == 0 ? &source->attr<Tensor>() : nullptr;
}

Computation RewriteAndSimplify(const Computation& computation, const Rule& rule) {
  const Rule both = [&](Builder& builder, const Instruction& instruction) {
    std::optional<Values> simpler = SimplifyWithBodies(builder, instruction);
    return simpler || !rule ? simpler : rule(builder, instruction);
  };
  return RemoveDeadCode(ApplyEverywhere(computation, /*control_flow_only=*/true,
                                        [&](const Computation& part) { return Rewrite(part, both, Simplifier()); }));
}

Computation Simplify(const Computation& computation) { return RewriteAndSimplify(computation, nullptr); }

}  // namespace hlofarm::compiler
