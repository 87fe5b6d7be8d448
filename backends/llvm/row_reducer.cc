#include "backends/llvm/row_reducer.h"

#include "backends/llvm/conversions.h"
#include "backends/llvm/elementwise.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends {

RowReducer::RowReducer(CodeBuilder& code, FusionEmitter& emitter, std::span<const Value> reductions)
    : code_(code), emitter_(emitter) {
  size_t first = 0;
  for (const Value value : reductions) {
    const Instruction& op = emitter.body()[value];
    LanesList identity;
    for (const Tensor& scalar : IdentityOf(*op.bodies[0])) identity.push_back(ConstantElement(code, scalar).value);
    reductions_.push_back({value, op, first, op.shapes().size(), identity});
    first += op.shapes().size() + (identity.empty() ? 1 : 0);
    keeps_order_ |= !compiler::IsCommutative(*op.bodies[0]);
  }
}

LanesList RowReducer::Empty() {
  LanesList totals;
  for (const Reduction& reduction : reductions_) {
    totals.append(reduction.identity);
    if (!reduction.has_flag()) continue;
    for (const Shape& shape : reduction.op.shapes())
      totals.push_back(llvm::Constant::getNullValue(RegisterType(code_.ir, shape.type)));
    totals.push_back(code_.ir.getFalse());
  }
  for (Lanes& total : totals) total = code_.Splat(total);
  return totals;
}

LanesList RowReducer::Of(const Index& position, Lanes mask) {
  LanesList totals;
  for (const Reduction& reduction : reductions_) {
    for (size_t input = 0; input < reduction.inputs; ++input) {
      Lanes element = emitter_.At(reduction.op.operands[input], position).value;
      totals.push_back(reduction.has_flag() ? element : code_.Select(mask, element, reduction.identity[input]));
    }
    if (reduction.has_flag()) totals.push_back(mask ? mask : code_.ir.getTrue());
  }
  for (Lanes& total : totals) total = code_.Splat(total);
  return totals;
}

Elements RowReducer::Apply(const Reduction& reduction, std::span<const Lanes> a, std::span<const Lanes> b) {
  Elements arguments;
  for (Lanes value : a.first(reduction.inputs)) arguments.push_back({value});
  for (Lanes value : b.first(reduction.inputs)) arguments.push_back({value});
  Elements results = EmitScalarBody(code_, *reduction.op.bodies[0], arguments);
  for (Element& result : results) result.bits = nullptr;  // Totals carry no stored form.
  return results;
}

LanesList RowReducer::Merge(const LanesList& all_a, const LanesList& all_b) {
  LanesList totals;
  for (const Reduction& reduction : reductions_) {
    const std::span<const Lanes> a = std::span(all_a).subspan(reduction.first);
    const std::span<const Lanes> b = std::span(all_b).subspan(reduction.first);
    const Elements merged = Apply(reduction, a, b);
    const size_t flag = reduction.inputs;
    for (size_t input = 0; input < reduction.inputs; ++input) {
      Lanes both = merged[input].value;
      totals.push_back(reduction.has_flag() ? code_.Select(a[flag], code_.Select(b[flag], both, a[input]), b[input])
                                            : both);
    }
    if (reduction.has_flag()) totals.push_back(code_.ir.CreateOr(a[flag], b[flag]));
  }
  return totals;
}

// Treats the lanes of `a` and `b` as one sequence, and merges its first 2 * `pairs` lanes pairwise. If order matters it
// pairs neighbours; otherwise it pairs the two halves, which is cheaper.
LanesList RowReducer::MergePairs(const LanesList& a, const LanesList& b, int pairs) {
  const auto take = [&](int side) {
    llvm::SmallVector<int, 16> picked;
    for (int pair = 0; pair < pairs; ++pair) picked.push_back(keeps_order_ ? 2 * pair + side : side * pairs + pair);
    LanesList part;
    for (size_t slot = 0; slot < a.size(); ++slot) {
      part.push_back(pairs == 1 ? code_.ir.CreateExtractElement(a[slot], side)
                                : code_.ir.CreateShuffleVector(a[slot], b[slot], picked));
    }
    return part;
  };
  const LanesList earlier = take(0);
  return Merge(earlier, take(1));
}

LanesList RowReducer::OfChunks(int64_t count, const std::function<LanesList(const Index&)>& chunk) {
  return code_.FoldInBlocks(count, Empty(), chunk, [&](const LanesList& a, const LanesList& b) {
    return keeps_order_ && code_.lanes() > 1 ? MergePairs(a, b, code_.lanes()) : Merge(a, b);
  });
}

LanesList RowReducer::MergeLanes(LanesList totals) {
  for (int pairs = code_.lanes() / 2; pairs > 0; pairs /= 2) totals = MergePairs(totals, totals, pairs);
  return totals;
}

void RowReducer::Finish(const LanesList& totals) {
  for (const Reduction& reduction : reductions_) {
    LanesList initial;
    for (const Value start : std::span(reduction.op.operands).last(reduction.inputs))
      initial.push_back(emitter_.At(start, 0).value);
    emitter_.Bind(reduction.value, Apply(reduction, initial, std::span(totals).subspan(reduction.first)));
  }
}

}  // namespace hlofarm::backends
