#include "backends/gemv/products.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/gemv/element_writer.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/passes/passes.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

// These bound the size of a kernel. Each op on the weights is written out for every element of a patch.
constexpr int kMaxOperandOps = 32;
constexpr size_t kMaxDots = 2;

// What a product needs a value for. Where that is several things, the last counts.
enum class Need : uint8_t { kNone, kEpilogue, kWeights, kInputs, kMemory };

class Outliner {
 public:
  explicit Outliner(const Computation& computation) : computation_(computation), users_(computation.size()) {
    for (Value value = 0; value < computation.size(); ++value) {
      for (const Value operand : computation[value].operands) users_[operand].push_back(value);
    }
    for (const Value result : computation.results) users_[result].push_back(computation.size());
  }

  Computation Run() && {
    for (Value dot = 0; dot < computation_.size(); ++dot) {
      if (computation_[dot].opcode != kDot) continue;
      Values& siblings = dots_[EndOfEpilogue(dot)];
      const bool fits =
          siblings.empty() || (siblings.size() < kMaxDots && AreAlike(computation_[siblings[0]], computation_[dot]));
      (fits ? siblings : dots_[dot]).push_back(dot);
    }
    Computation outlined = computation_;
    for (const auto& [output, dots] : dots_) outlined.instructions[output] = Outline(output, FindMembers(output, dots));
    return RemoveDeadCode(outlined);
  }

 private:
  bool AreAlike(const Instruction& a, const Instruction& b) const {
    return computation_.ShapesOf(a.operands) == computation_.ShapesOf(b.operands) &&
           TensorCoreTypeOf(computation_, a) == TensorCoreTypeOf(computation_, b);
  }

  // Returns the last value through which all uses of the dot pass, with only element-wise ops in between.
  Value EndOfEpilogue(Value dot) const {
    Value end = dot;
    std::set<Value> pending(users_[dot].begin(), users_[dot].end());
    while (!pending.empty() && *pending.begin() < computation_.size()) {
      const Value value = pending.extract(pending.begin()).value();
      const Instruction& op = computation_[value];
      const bool keeps_positions = Has(op.opcode, compiler::kElementwise) || op.opcode == kReshape;
      if (!keeps_positions || !ElementWriter::Supports(computation_, op)) break;
      if (pending.empty()) end = value;
      pending.insert(users_[value].begin(), users_[value].end());
    }
    return end;
  }

  // Only the views that fusion has proved never to read it may hold padding.
  std::set<Value> ProvenViews(const Values& dots) const {
    std::set<Value> views;
    for (const Value dot : dots) {
      const compiler::ViewedDot viewed = ViewOperands(computation_, dot, dot);
      for (int side = 0; const Value source : {viewed.lhs, viewed.rhs}) {
        for (Value view = computation_[dot].operands[side++]; view != source; view = computation_[view].operands[0])
          views.insert(view);
      }
    }
    return views;
  }

  std::vector<bool> FindMembers(Value output, const Values& dots) const {
    const std::set<Value> proven = ProvenViews(dots);
    std::vector<Need> needs(output + 1);
    std::vector<bool> is_member(output + 1);
    std::vector<bool> is_private(computation_.size() + 1);  // Whether it is a member that is not computed outside too.
    needs[output] = Need::kEpilogue;
    int operand_ops = 0;
    for (Value value = output; value >= 0; --value) {
      if (needs[value] == Need::kNone) continue;
      const Instruction& op = computation_[value];
      const auto ask = [&](Value operand, Need need) { needs[operand] = std::max(needs[operand], need); };
      if (std::ranges::count(dots, value) > 0) {
        is_member[value] = is_private[value] = true;
        const FewRows product(computation_, op);
        ask(product.weights, Need::kWeights);
        ask(product.inputs, Need::kInputs);
        continue;
      }
      const bool is_stored = op.opcode == kParameter || (needs[value] == Need::kMemory && op.opcode != kConstant) ||
                             (value != output && dots_.contains(value)) ||
                             (op.opcode == kPad && !proven.contains(value));
      if (is_stored || !ElementWriter::Supports(computation_, op)) continue;
      const bool has_own_users =
          value == output || std::ranges::all_of(users_[value], [&](Value user) { return is_private[user]; });
      // Every tile of columns computes the inputs again. What is computed twice must not have excess precision.
      const bool is_exact =
          op.operands.empty() || op.opcode == kConvert || op.opcode == kDynamicSlice || compiler::MayBeView(op);
      const bool is_affordable =
          needs[value] == Need::kEpilogue || (needs[value] == Need::kWeights && operand_ops < kMaxOperandOps);
      if (!is_exact && !(has_own_users && is_affordable)) continue;
      if (!is_exact && needs[value] == Need::kWeights) ++operand_ops;
      is_member[value] = true;
      is_private[value] = has_own_users;
      for (const Value operand : op.operands) ask(operand, op.opcode == kDynamicSlice ? Need::kMemory : needs[value]);
    }
    return is_member;
  }

  Instruction Outline(Value output, const std::vector<bool>& is_member) const {
    Instruction call{.opcode = kCall, .shape = computation_.shape(output)};
    call.SetAttributes(compiler::IndexAttr{});
    compiler::Builder body;
    std::vector<Value> copies(output + 1, compiler::kNoValue);
    for (Value value = 0; value <= output; ++value) {
      if (!is_member[value]) continue;
      Instruction copy = computation_[value];
      for (Value& operand : copy.operands) {
        if (copies[operand] == compiler::kNoValue) {
          copies[operand] = body.Parameter(computation_.shape(operand));
          call.operands.push_back(operand);
        }
        operand = copies[operand];
      }
      copies[value] = body.Add(std::move(copy));
    }
    call.bodies = {MakeBody(body.Finish(copies[output]))};
    return call;
  }

  const Computation& computation_;
  std::vector<Values> users_;     // The computation's size stands for its caller.
  std::map<Value, Values> dots_;  // The keys are the results of the calls.
};

}  // namespace

FewRows::FewRows(const Computation& computation, const Instruction& dot)
    : is_transposed(dot.shape.dims.end()[-2] > dot.shape.dims.back()),
      rows(dot.shape.dims.end()[is_transposed ? -1 : -2]),
      columns(dot.shape.dims.end()[is_transposed ? -2 : -1]),
      terms(computation.shape(dot.operands[0]).dims.back()),
      batch(dot.shape.Count() / (rows * columns)),
      inputs(dot.operands[is_transposed ? 1 : 0]),
      weights(dot.operands[is_transposed ? 0 : 1]) {}

Value Unwidened(const Computation& computation, Value value) {
  const Instruction& op = computation[value];
  return op.opcode == Opcode::kConvert && op.type() == Type::kF32 ? op.operands[0] : value;
}

std::optional<Type> TensorCoreTypeOf(const Computation& computation, const Instruction& dot) {
  const Type type = computation[dot.operands[0]].type();
  if (type == Type::kBF16 || type == Type::kF16) return type;
  if (type != Type::kF32) return std::nullopt;
  for (const Type narrow : {Type::kBF16, Type::kF16}) {
    const auto fits = [&](Value operand) {
      return HoldsEveryValueOf(narrow, computation[Unwidened(computation, operand)].type());
    };
    if (std::ranges::all_of(dot.operands, fits)) return narrow;
  }
  const compiler::Precision precision = dot.attr<compiler::DotAttr>().precision;
  return compiler::UsesTf32(compiler::ImpliedAlgorithm(type, precision, kMinGemvSm)) ? std::optional(type)
                                                                                     : std::nullopt;
}

Computation OutlineProducts(const Computation& computation) { return Outliner(computation).Run(); }

}  // namespace hlofarm::backends
