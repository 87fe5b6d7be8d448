#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/kernel_shape.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler {
namespace {

constexpr Value kMany = -2;

// A call merges only into its one reader, so merged calls form trees and can make no cycle.
class Merger {
 public:
  explicit Merger(const Computation& fused)
      : fused_(fused), reader_(fused.size(), kNoValue), merged_(fused.size()), copies_(fused.size(), kNoValue) {}

  Computation Run() && {
    FindReaders();
    for (Value value = 0; value < fused_.size(); ++value) {
      if (ContractionOf(value)) Grow(value);
    }
    for (const Value parameter : fused_.parameters) copies_[parameter] = outer_.Parameter(fused_.shape(parameter));
    for (Value value = 0; value < fused_.size(); ++value) {
      if (fused_[value].opcode == Opcode::kParameter || merged_[CallOf(value)]) continue;
      Instruction copy = fused_[value];
      const auto is_merged = [&](Value operand) { return merged_[CallOf(operand)]; };
      if (copy.opcode == Opcode::kCall && std::ranges::any_of(copy.operands, is_merged)) {
        Tree tree;
        copy.bodies[0] = MakeBody(tree.body.Finish(InlineTree(value, tree)));
        copy.operands = std::move(tree.inputs);
      } else if (copy.opcode != Opcode::kCall) {
        for (Body& body : copy.bodies) body = MakeBody(MergeCalls(*body));
      }
      for (Value& operand : copy.operands) operand = copies_[operand];
      copies_[value] = outer_.Add(std::move(copy));
    }
    Values results;
    for (const Value result : fused_.results) results.push_back(copies_[result]);
    return outer_.Finish(results);
  }

 private:
  // The body that a tree of merged calls is being inlined into.
  struct Tree {
    Builder body;
    Values inputs;
    absl::flat_hash_map<Value, Values> results;
  };

  Value CallOf(Value value) const {
    return fused_[value].opcode == Opcode::kGetResult ? fused_[value].operands[0] : value;
  }

  const Instruction* ContractionOf(Value value) const {
    return value >= 0 && fused_[value].opcode == Opcode::kCall ? FindContraction(*fused_[value].bodies[0]) : nullptr;
  }

  // A kernel with more results, such as an optimizer's update, stays alone so that it can overwrite its operands.
  bool IsPlainKernel(Value value) const {
    return value >= 0 && fused_[value].opcode == Opcode::kCall && fused_[value].shapes().size() <= 2 &&
           !ContractionOf(value) && !FindOpaqueCall(*fused_[value].bodies[0]) &&
           !ShapeOfKernel(*fused_[value].bodies[0]).update;
  }

  bool IsBatchedDot(Value value) const {
    const Instruction* contraction = ContractionOf(value);
    return contraction && contraction->opcode == Opcode::kDot && contraction->shape.rank() > 2;
  }

  void FindReaders() {
    for (Value value = 0; value < fused_.size(); ++value) {
      if (fused_[value].opcode == Opcode::kGetResult) continue;
      for (const Value operand : fused_[value].operands) {
        Value& reader = reader_[CallOf(operand)];
        reader = reader == kNoValue || reader == value ? value : kMany;
      }
    }
    for (const Value result : fused_.results) reader_[CallOf(result)] = kMany;
  }

  // Counts the kernel's operands that are contractions whose epilogue it is.
  int64_t CountEpilogueInputs(Value kernel) const {
    return std::ranges::count_if(fused_[kernel].operands, [&](Value operand) { return merged_[CallOf(operand)]; });
  }

  void Grow(Value contraction) {
    bool ends_attention = false;
    for (const Value operand : fused_[contraction].operands) {
      const Value producer = CallOf(operand);
      if (reader_[producer] != contraction || !IsPlainKernel(producer)) continue;
      const bool is_softmax = IsBatchedDot(contraction) && ShapeOfKernel(*fused_[producer].bodies[0]).rows > 0 &&
                              std::ranges::any_of(fused_[producer].operands, [&](Value scores) {
                                return merged_[CallOf(scores)] && IsBatchedDot(scores);
                              });
      if (is_softmax || CountEpilogueInputs(producer) == 0) merged_[producer] = true;
      ends_attention |= is_softmax;
    }
    const Value epilogue = reader_[contraction];
    if (!ends_attention && IsPlainKernel(epilogue) && CountEpilogueInputs(epilogue) < 2) merged_[contraction] = true;
  }

  Values InlineTree(Value call, Tree& tree) {
    const Computation& body = *fused_[call].bodies[0];
    Values arguments;
    for (const Value operand : fused_[call].operands) {
      const Shape& shape = body.shape(body.parameters[arguments.size()]);
      const bool inside = merged_[CallOf(operand)];
      const Value source = inside ? CallOf(operand) : operand;
      if (!tree.results.contains(source)) {
        if (!inside) tree.inputs.push_back(operand);
        Values results = inside ? InlineTree(source, tree) : Values{tree.body.Parameter(shape)};
        tree.results[source] = std::move(results);
      }
      arguments.push_back(
          tree.body.Reshape(tree.results[source][source == operand ? 0 : fused_[operand].index()], shape.dims));
    }
    return tree.body.Inline(body, arguments);
  }

  const Computation& fused_;
  std::vector<Value> reader_;
  std::vector<bool> merged_;  // Whether each call is merged into its reader.
  std::vector<Value> copies_;
  Builder outer_;
};

}  // namespace

Computation MergeCalls(const Computation& fused) { return Merger(fused).Run(); }

}  // namespace hlofarm::compiler
