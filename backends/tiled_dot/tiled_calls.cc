#include "backends/tiled_dot/tiled_calls.h"

#include <algorithm>

#include "backends/backend.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/builder.h"
#include "compiler/passes/passes.h"

namespace hlofarm::backends::tiled_dot {
namespace {

using enum Opcode;
using enum options::Refusal::Kind;
using compiler::kNoValue;

// A kernel of its own has more warps for a longer epilogue, such as one that draws random bits.
constexpr double kMaxInstructions = 128;

// Says for each value whether it is one of `roots` or is computed from one.
std::vector<bool> FindDependents(const Computation& computation, const Values& roots) {
  std::vector<bool> depends(computation.size());
  for (Value value = 0; value < computation.size(); ++value) {
    depends[value] = std::ranges::count(roots, value) > 0 ||
                     std::ranges::any_of(computation[value].operands, [&](Value operand) { return depends[operand]; });
  }
  return depends;
}

Values DotsIn(const Computation& computation) {
  Values dots;
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == kDot) dots.push_back(value);
  }
  return dots;
}

// Whether an epilogue may compute the op even though a kernel does too. Both then get the same bits, at little cost.
bool MayRepeat(const Instruction& op) {
  return op.operands.empty() || op.opcode == kConvert || compiler::MayBeView(op);
}

// Says which values an epilogue computes to store `outputs`. Returns nothing if it cannot compute all that lies between
// the sums and the outputs, or if any of that is needed elsewhere.
std::optional<std::vector<bool>> FindMembers(const Computation& computation, const Values& sums,
                                             const Values& outputs) {
  const std::vector<bool> depends = FindDependents(computation, sums);
  std::vector<bool> is_member(computation.size()), is_read_inside(computation.size()),
      is_read_outside(computation.size());
  for (const Value result : computation.results) is_read_outside[result] = std::ranges::count(outputs, result) == 0;
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Instruction& op = computation[value];
    const bool is_sum = std::ranges::count(sums, value) > 0;
    const bool is_output = std::ranges::count(outputs, value) > 0;
    const bool is_needed = is_output || is_read_inside[value];
    // The call takes the place of its last output, so only that may have other readers.
    const bool is_shared = is_read_outside[value] && value != outputs.back();
    is_member[value] = is_needed && !is_sum && FitsInEpilogue(computation, op) &&
                       (!is_shared || (MayRepeat(op) && !depends[value] && !is_output));
    if (is_sum ? !is_needed || is_shared : is_needed && !is_member[value] && (depends[value] || is_output))
      return std::nullopt;
    for (const Value operand : op.operands) {
      if (is_member[value]) is_read_inside[operand] = true;
      if (!is_member[value] || is_shared) is_read_outside[operand] = true;
    }
  }
  return is_member;
}

std::optional<TiledCall> TryOutputs(const Computation& computation, const Matmul& matmul, const Values& outputs) {
  const auto fills_tiles = [&](Value output) { return computation.shape(output).Count() == matmul.Count(); };
  if (!std::ranges::all_of(outputs, fills_tiles)) return std::nullopt;
  const std::optional<std::vector<bool>> is_member = FindMembers(computation, matmul.sums, outputs);
  if (!is_member) return std::nullopt;
  std::vector<Matmul> orientations{matmul};
  if (matmul.sums.size() == 1) orientations.push_back(Transposed(matmul));
  for (Matmul& oriented : orientations) {
    if (CheckMatmul(oriented)) continue;
    std::optional<Epilogue> epilogue = WriteEpilogue(computation, oriented, *is_member, outputs);
    if (epilogue && epilogue->instructions <= kMaxInstructions)
      return TiledCall{std::move(oriented), *std::move(epilogue)};
  }
  return std::nullopt;
}

std::optional<TiledCall> FindLongestEpilogue(const Computation& computation, const Matmul& matmul) {
  Values results(computation.results.begin(), computation.results.end());
  std::ranges::sort(results);
  results.erase(std::unique(results.begin(), results.end()), results.end());
  std::optional<TiledCall> call = TryOutputs(computation, matmul, results);
  const int64_t sum_bytes = std::ssize(matmul.sums) * ByteWidth(matmul.sum_type);
  for (Value last = computation.size() - 1; !call && last >= std::ranges::max(matmul.sums); --last) {
    if (computation[last].is_array() && ByteWidth(computation[last].type()) <= sum_bytes)
      call = TryOutputs(computation, matmul, {last});
  }
  return call;
}

// Returns the call for the last of the dots.
TiledCall FindCall(const Computation& computation, const Values& dots) {
  const Matmul last = DescribeSumOfDots(computation, dots.back());
  for (const Value other : std::span(dots).first(dots.size() - 1)) {
    const std::optional<Matmul> pair = JoinSiblings(DescribeSumOfDots(computation, other), last);
    // Siblings of f32 would leave room for only the narrowest tiles.
    if (!pair || pair->sum_type == Type::kF32) continue;
    if (std::optional<TiledCall> call = FindLongestEpilogue(computation, *pair)) return *std::move(call);
  }
  return FindLongestEpilogue(computation, last).value();
}

// Copies the ops between a call's operands and its outputs.
class Outliner {
 public:
  explicit Outliner(const Computation& computation)
      : computation_(computation), copies_(computation.size(), kNoValue) {}

  // Also makes the call's values the numbers of its operands.
  Computation Outline(TiledCall& call, int64_t number) && {
    for (Addend& addend : call.matmul.addends) {
      MakeOperand(addend.lhs.source);
      for (Operand& rhs : addend.rhs) MakeOperand(rhs.source);
    }
    for (EpilogueInput& input : call.epilogue.inputs) MakeOperand(input.value);
    const Values& outputs = call.epilogue.outputs;
    const compiler::Body body =
        MakeBody(body_.Finish(compiler::ListOf<Values>(outputs, [&](Value output) { return Copy(output); })));

    compiler::Builder outer;
    const auto parameters = compiler::ListOf<Values>(
        computation_.parameters, [&](Value parameter) { return outer.Parameter(computation_.shape(parameter)); });
    Values copies;
    const auto copies_of = [&](std::span<const Value> values) {
      return compiler::ListOf<Values>(values, [&](Value value) { return copies[value]; });
    };
    for (const Instruction& op : computation_.instructions) {
      Instruction copy = op;
      copy.operands = copies_of(op.operands);
      copies.push_back(op.opcode == kParameter ? parameters[op.index()] : outer.Add(std::move(copy)));
      if (std::ssize(copies) != outputs.back() + 1) continue;
      const Values results = outer.AddMulti(kCall, computation_.ShapesOf(outputs), copies_of(operands_),
                                            compiler::IndexAttr{number}, {body});
      for (size_t slot = 0; slot < outputs.size(); ++slot) copies[outputs[slot]] = results[slot];
    }
    return RemoveDeadCode(outer.Finish(copies_of(computation_.results)));
  }

 private:
  Value AddParameter(Value value) {
    operands_.push_back(value);
    return copies_[value] = body_.Parameter(computation_.shape(value));
  }

  void MakeOperand(Value& value) {
    if (copies_[value] == kNoValue) AddParameter(value);
    value = static_cast<Value>(body_[copies_[value]].index());
  }

  Value Copy(Value value) {
    if (copies_[value] != kNoValue) return copies_[value];
    Instruction copy = computation_[value];
    // This is an input that the kernel never reads, such as the padding of a view.
    if (copy.opcode != kDot && !FitsInEpilogue(computation_, copy)) return AddParameter(value);
    for (Value& operand : copy.operands) operand = Copy(operand);
    return copies_[value] = body_.Add(std::move(copy));
  }

  const Computation& computation_;
  compiler::Builder body_;
  std::vector<Value> copies_;
  Values operands_;
};

}  // namespace

std::optional<options::Refusal> CheckDots(const Computation& computation) {
  const Values dots = DotsIn(computation);
  const std::vector<bool> follows_dot = FindDependents(computation, dots);
  for (const Value dot : dots) {
    if (std::ranges::any_of(computation[dot].operands, [&](Value operand) { return follows_dot[operand]; }))
      return MakeRefusal(kRefusedOp, "one of its dots reads another");
    const std::optional<Matmul> matmul = DescribeDot(computation, dot);
    if (!matmul) return MakeRefusal(kRefusedShape, "the matrices of a batch must be evenly spaced");
    if (std::optional<options::Refusal> refusal = CheckMatmul(*matmul)) return refusal;
  }
  return std::nullopt;
}

TiledComputation OutlineTiledCalls(Computation computation) {
  std::vector<TiledCall> calls;
  for (Values dots = DotsIn(computation); !dots.empty(); dots = DotsIn(computation)) {
    calls.push_back(FindCall(computation, dots));
    computation = Outliner(computation).Outline(calls.back(), std::ssize(calls) - 1);
  }
  return {std::move(computation), std::move(calls)};
}

}  // namespace hlofarm::backends::tiled_dot
