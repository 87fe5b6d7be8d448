#include "compiler/fusion/merge_calls.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/loops/fused_loop.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler {
namespace {

// A kernel with more results, such as an optimizer's update, stays alone so that it can overwrite its operands.
constexpr size_t kMaxResults = 2;
constexpr int64_t kMaxContractions = 2;
// A GPU's kernel for dots of 16-bit floats sums several dots, and has epilogues that overwrite their operands.
constexpr size_t kMaxResultsAfterHalfDot = 6;
constexpr int64_t kMaxHalfDots = 3;
// A contraction that waits for its reader keeps its operands alive. It may wait for about one layer's others.
constexpr int kMaxContractionsPassed = 8;
// A row kernel that could overwrite an operand of this size is no prologue, since it would then need a copy.
constexpr int64_t kMinOverwrittenBytes = 64 << 20;

// A call merges only into its first reader, where the merged call then stands, so they can make no cycle.
class Merger {
 public:
  Merger(const Computation& fused, options::DeviceKind device) : fused_(fused), device_(device), calls_(fused.size()) {
    int contractions = 0;
    for (Value value = 0; value < fused_.size(); ++value) {
      calls_[value].earlier_contractions = contractions;
      if (ContractionOf(value)) ++contractions;
      if (fused_[value].opcode == Opcode::kGetResult) continue;
      for (const Value operand : fused_[value].operands) {
        Call& producer = calls_[CallOf(operand)];
        if (producer.first_reader == kNoValue) producer.first_reader = value;
        producer.has_other_readers |= producer.first_reader != value;
      }
    }
    for (const Value result : fused_.results) {
      calls_[CallOf(result)].has_other_readers = true;
      calls_[CallOf(result)].gives_result = true;
    }
  }

  Computation Run() && {
    for (Value value = 0; value < fused_.size(); ++value) {
      if (ContractionOf(value)) Grow(value);
    }
    for (const Value parameter : fused_.parameters) copies_[parameter] = {outer_.Parameter(fused_.shape(parameter))};
    for (Value value = 0; value < fused_.size(); ++value) {
      const Opcode opcode = fused_[value].opcode;
      if (opcode != Opcode::kParameter && opcode != Opcode::kGetResult && !calls_[value].is_merged) Copy(value);
    }
    return outer_.Finish(CopiesOf(fused_.results));
  }

 private:
  // What is known of one instruction of the fused program.
  struct Call {
    Value first_reader = kNoValue;
    bool has_other_readers = false;  // The program's caller counts as one.
    bool gives_result = false;
    bool is_merged = false;
    int earlier_contractions = 0;
  };

  // The body that a tree of merged calls is being inlined into.
  struct Tree {
    Builder body;
    Values inputs;
    absl::flat_hash_map<Value, Values> results;
    Values shared;  // The merged dots that have other readers.
  };

  Value CallOf(Value value) const { return ProducerOf(fused_, value); }
  const Computation& BodyOf(Value call) const { return *fused_[call].bodies[0]; }

  const Instruction* ContractionOf(Value value) const {
    return fused_[value].opcode == Opcode::kCall ? FindContraction(BodyOf(value)) : nullptr;
  }

  bool IsPlainKernel(Value value, size_t max_results) const {
    return fused_[value].opcode == Opcode::kCall && fused_[value].shapes().size() <= max_results &&
           !ContractionOf(value) && !FindOpaqueCall(BodyOf(value)) && !FindAlgorithm(BodyOf(value)) &&
           !ShapeOfKernel(BodyOf(value)).update && !IsFusedLoop(BodyOf(value));
  }

  bool IsHalfDotOnGpu(Value call) const {
    const Instruction& op = *ContractionOf(call);
    const Type type = BodyOf(call)[op.operands[0]].type();
    return device_ != options::DeviceKind::kCpu && op.opcode == Opcode::kDot && IsFloat(type) && BitWidth(type) == 16;
  }

  // Counts the operands that are merged into the call. For a kernel, those are contractions whose epilogue it is.
  int64_t CountMergedInputs(Value call) const {
    return std::ranges::count_if(fused_[call].operands, [&](Value operand) { return IsMergedInto(call, operand); });
  }
  bool IsMergedInto(Value call, Value operand) const {
    return calls_[CallOf(operand)].is_merged && calls_[CallOf(operand)].first_reader == call;
  }

  bool OverwritesLargeRows(Value kernel) const {
    const Computation& body = BodyOf(kernel);
    return ShapeOfKernel(body).rows > 0 && std::ranges::any_of(OverwritesOf(body).operands, [&](int operand) {
             return body.shape(body.parameters[operand]).Bytes() >= kMinOverwrittenBytes;
           });
  }

  bool WouldKeepOperandsAlive(Value contraction, Value reader) const {
    const Computation& body = BodyOf(contraction);
    int64_t bytes = 0;
    for (const Value parameter : body.parameters) bytes += body.shape(parameter).Bytes();
    return calls_[reader].earlier_contractions - calls_[contraction].earlier_contractions >
               kMaxContractionsPassed + 1 &&
           bytes > fused_.shape(contraction).Bytes();
  }

  bool TakesFirstReader(Value contraction) const {
    const Value reader = calls_[contraction].first_reader;
    if (reader == kNoValue || WouldKeepOperandsAlive(contraction, reader)) return false;
    const bool is_half = IsHalfDotOnGpu(contraction);
    if (!IsPlainKernel(reader, is_half && !calls_[reader].gives_result ? kMaxResultsAfterHalfDot : kMaxResults) ||
        CountMergedInputs(reader) >= (is_half ? kMaxHalfDots : kMaxContractions))
      return false;
    return !calls_[contraction].has_other_readers ||
           (is_half && BodyOf(reader).Count(Opcode::kReduce) == 0 &&
            ShapeOfKernel(BodyOf(reader)).count == fused_.shape(contraction).Count());
  }

  void Grow(Value contraction) {
    for (const Value operand : fused_[contraction].operands) {
      const Value producer = CallOf(operand);
      if (!calls_[producer].has_other_readers && IsPlainKernel(producer, kMaxResults) &&
          CountMergedInputs(producer) == 0 && !OverwritesLargeRows(producer))
        calls_[producer].is_merged = true;
    }
    calls_[contraction].is_merged = TakesFirstReader(contraction);
  }

  Values CopiesOf(std::span<const Value> values) const {
    return ListOf<Values>(values, [&](Value value) {
      return copies_.at(CallOf(value))[CallOf(value) == value ? 0 : fused_[value].index()];
    });
  }

  void Copy(Value value) {
    Instruction copy = fused_[value];
    Tree tree;
    if (copy.opcode == Opcode::kCall && CountMergedInputs(value) > 0) {
      Values results = InlineTree(value, tree);
      for (const Value dot : tree.shared) results.push_back(tree.results[dot][0]);
      copy.bodies[0] = MakeBody(tree.body.Finish(results));
      copy.SetShapes(copy.bodies[0]->ShapesOf(results));
      copy.operands = std::move(tree.inputs);
    } else if (copy.opcode != Opcode::kCall) {
      for (Body& body : copy.bodies) body = MakeBody(MergeAroundContractions(*body, device_));
    }
    copy.operands = CopiesOf(copy.operands);
    const Values results = outer_.ResultsOf(outer_.Add(std::move(copy)));
    copies_[value] = results;
    for (size_t i = 0; i < tree.shared.size(); ++i)
      copies_[tree.shared[i]] = {results[fused_[value].shapes().size() + i]};
  }

  Values InlineTree(Value call, Tree& tree) {
    const Computation& body = BodyOf(call);
    Values arguments;
    for (const Value operand : fused_[call].operands) {
      const Shape& shape = body.shape(body.parameters[arguments.size()]);
      const bool inside = IsMergedInto(call, operand);
      const Value source = inside ? CallOf(operand) : operand;
      if (!tree.results.contains(source)) {
        if (!inside) tree.inputs.push_back(operand);
        if (inside && calls_[source].has_other_readers) tree.shared.push_back(source);
        Values results = inside ? InlineTree(source, tree) : Values{tree.body.Parameter(shape)};
        tree.results[source] = std::move(results);
      }
      arguments.push_back(
          tree.body.Reshape(tree.results[source][source == operand ? 0 : fused_[operand].index()], shape.dims));
    }
    return tree.body.Inline(body, arguments);
  }

  const Computation& fused_;
  const options::DeviceKind device_;
  std::vector<Call> calls_;
  absl::flat_hash_map<Value, Values> copies_;  // The new values of each instruction's results.
  Builder outer_;
};

}  // namespace

Computation MergeAroundContractions(const Computation& fused, options::DeviceKind device) {
  return Merger(fused, device).Run();
}

}  // namespace hlofarm::compiler
