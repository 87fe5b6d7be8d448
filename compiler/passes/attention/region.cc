#include "compiler/passes/attention/region.h"

#include <algorithm>
#include <limits>

#include "compiler/passes/attention/constant_patterns.h"
#include "compiler/passes/attention/cuts.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// These bound the work for each dot. Attention with dropout and its gradient need about a fifth of each.
constexpr size_t kMaxMembers = 400;
constexpr size_t kMaxViews = 3000;

bool IsTotal(const Graph& graph, Value reduce) {
  const std::optional<Opcode> combiner = CombinerOf(*graph[reduce].bodies[0]);
  return graph.IsSum(reduce) || combiner == kMaximum || combiner == kAnd || combiner == kOr;
}

}  // namespace

Region::Region(const Graph& source, Value dot) : graph(source), liveness(source) {
  const Digit scores = space.Extend(Product(graph.dims(dot)));
  score_axes_ = AxesOf(scores);
  product_ = terms.Symbol(graph[dot].type(), score_axes_, /*is_product=*/true);
  members_[dot] = *space.Spread({scores}, graph.dims(dot));
  read_[{dot, members_[dot]}] = product_;
  // A reader comes after its operand, so the loop reaches each member that it adds.
  for (const auto& [value, layout] : members_) {
    liveness.Track(value);
    if (members_.size() < kMaxMembers) Follow({value, layout});
  }
}

void Region::Follow(const View& member) {
  const bool is_scores = AxesOf(member.layout) == score_axes_;
  if (!is_scores && (!key_ || AxesOf(member.layout) != row_axes())) return;
  for (const Value reader : graph.Readers(member.value)) {
    if (reader == kNoValue) continue;
    const Instruction& op = graph[reader];
    if (op.opcode == kDot && is_scores) reading_dots_.insert(reader);
    const bool reduces = is_scores && op.opcode == kReduce && op.is_array() && !graph.KeepsElements(reader);
    std::optional<Layout> layout = is_scores ? LayoutAfterCut(graph, member, reader) : std::nullopt;
    if (reduces || graph.KeepsElements(reader)) layout = LayoutOfReader(member, reader);
    if (!layout || !members_.emplace(reader, *layout).second) continue;
    crosses_barrier_ |= graph.BehindBarrier(reader).has_value();
    if (!reduces || !IsTotal(graph, reader)) continue;
    const Digits reduced = DigitsOf(PickCoordinates(member.layout, op.dims()));
    if (reduced.size() != 1 || reduced[0] != key_.value_or(reduced[0])) continue;
    const int64_t further_terms = Product(Pick(graph.dims(member.value), op.dims())) - reduced[0].size;
    if (further_terms > (op.dims().size() == 1 ? 1 : 0)) continue;
    key_ = reduced[0];
    row_totals_.insert(reader);
  }
}

std::optional<Layout> Region::LayoutOfReader(const View& view, Value reader) {
  const Instruction& op = graph[reader];
  switch (op.opcode) {
    case kReshape: return space.Reshape(view.layout, graph.dims(view.value), op.shape.dims);
    case kTranspose: return PickCoordinates(view.layout, op.dims());
    case kReduce: return PickCoordinates(view.layout, OtherDims(std::ssize(view.layout), op.dims()));
    default: return view.layout;
  }
}

std::optional<View> Region::OperandOfReduction(const View& result, Digit digit) {
  const Instruction& op = graph[result.value];
  const Dims& sizes = graph.dims(op.operands[0]);
  const Dims kept = OtherDims(std::ssize(sizes), op.dims());
  View operand{op.operands[0], Layout(sizes.size())};
  for (size_t i = 0; i < kept.size(); ++i) operand.layout[kept[i]] = result.layout[i];
  if (AxesOf(result.layout) & AxesOf(digit) || !space.Place(digit, op.dims(), sizes, operand.layout)) {
    return std::nullopt;
  }
  return operand;
}

std::optional<View> Region::BehindMove(const View& view) {
  const Instruction& op = graph[view.value];
  if (op.opcode == kBroadcast) return View{op.operands[0], PickCoordinates(view.layout, op.dims())};
  if (op.opcode == kTranspose) return View{op.operands[0], PickCoordinates(view.layout, InversePermutation(op.dims()))};
  if (const std::optional<Value> input = graph.BehindBarrier(view.value)) {
    return crosses_barrier_ ? std::optional(View{*input, view.layout}) : std::nullopt;
  }
  if (op.opcode != kReshape && !(op.opcode == kReduce && graph.KeepsElements(view.value))) return std::nullopt;
  const std::optional<Layout> layout = space.Reshape(view.layout, op.shape.dims, graph.dims(op.operands[0]));
  return layout ? std::optional(View{op.operands[0], *layout}) : std::nullopt;
}

std::vector<View> Region::TermsOfRowTotal(const View& total) {
  const Instruction& op = graph[total.value];
  const View initial{op.operands[1], {}};
  if (std::optional<View> row = OperandOfReduction(total, *key_)) return {*std::move(row), initial};
  const int64_t dim = op.dims()[0];
  if (op.dims().size() > 1 || AxesOf(total.layout) & AxesOf(*key_)) return {};
  // The row has a sink before or after its keys.
  View row{op.operands[0], total.layout};
  row.layout.insert(row.layout.begin() + dim, members_.at(row.value)[dim]);
  View sink = row;
  sink.layout[dim] = {.start = row.layout[dim].start == 0 ? key_->size : 0};
  return {row, initial, sink};
}

View Region::Source(View view) {
  while (std::optional<View> behind = BehindMove(view)) {
    liveness.Track(view.value);
    view = *std::move(behind);
  }
  return view;
}

bool Region::AreEqual(const View& a, const View& b) const {
  return graph.Original(a.value) == graph.Original(b.value) && a.layout == b.layout;
}

std::vector<View> Region::InputsOf(const View& view) {
  const Instruction& op = graph[view.value];
  // Masks are followed through all barriers, in search of the positions that they are made from.
  if (const std::optional<Value> input = graph.BehindBarrier(view.value)) return {{*input, view.layout}};
  if (std::optional<View> behind = BehindMove(view)) return {*std::move(behind)};
  if (std::optional<View> behind = BehindCut(graph, view)) return {*std::move(behind)};
  if (IsRowTotal(view.value)) return TermsOfRowTotal(view);
  const bool reinterprets = op.opcode == kBitcastConvert && graph.dims(op.operands[0]) == op.shape.dims;
  if (!Has(op.opcode, kElementwise) && !reinterprets) return {};
  if (op.shape.Count() == 1 && AxesOf(*key_) != score_axes_) return {};
  return ListOf<std::vector<View>>(op.operands, [&](Value operand) { return View{operand, view.layout}; });
}

Term Region::ReadLeaf(const View& view) {
  const Instruction& op = graph[view.value];
  if (op.opcode == kIota && op.shape.dims[op.index()] <= std::numeric_limits<int32_t>::max()) {
    return terms.Convert(IndexTerm(terms, view.layout[op.index()]), op.type());
  }
  if (op.opcode == kConstant) {
    const auto& constant = op.attr<Tensor>();
    if (op.shape.Count() == 1) return terms.Constant(constant.Reinterpret({op.type()}));
    if (const std::optional<Term> formula = FormulaOfConstant(terms, constant, view.layout)) return *formula;
  }
  return terms.Element(view, op.type(), graph.Original(view.value));
}

Term Region::Combine(const View& view, Values inputs) {
  const Instruction& op = graph[view.value];
  liveness.Track(view.value);
  if (IsRowTotal(view.value)) {
    const Opcode combiner = *CombinerOf(*op.bodies[0]);
    Term total = terms.RowTotal(combiner, inputs[0], AxesOf(*key_));
    for (size_t i = 1; i < inputs.size(); ++i) total = terms.Apply(combiner, {inputs[i], total});
    return total;
  }
  if (!Has(op.opcode, kElementwise) && op.opcode != kBitcastConvert) return inputs[0];
  const Term term = terms.Apply(op, std::move(inputs));
  terms.NoteArray(term, view);
  return term;
}

std::optional<Term> Region::Read(const View& view) {
  for (std::vector<View> pending{view}; !pending.empty();) {
    const View next = pending.back();
    if (read_.contains(next)) {
      pending.pop_back();
      continue;
    }
    if (read_.size() + pending.size() > kMaxViews) return std::nullopt;
    const std::vector<View> inputs = InputsOf(next);
    const size_t waiting = pending.size();
    std::ranges::copy_if(inputs, std::back_inserter(pending), [&](const View& x) { return !read_.contains(x); });
    if (pending.size() > waiting) continue;
    read_[next] = inputs.empty() ? ReadLeaf(next)
                                 : Combine(next, ListOf<Values>(inputs, [&](const View& x) { return read_[x]; }));
  }
  return read_[view];
}

}  // namespace hlofarm::compiler::attention
