#include "compiler/passes/attention/replace.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/attention/copier.h"
#include "compiler/passes/attention/replacement.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// Two axes of features must fit above the scores in one 64-bit number.
constexpr int64_t kMaxScores = int64_t{1} << 46;

// Copies a computation, and puts each piece where the first value that it replaces was.
Computation Substitute(const Computation& computation, const std::vector<Replacement>& replacements,
                       const absl::flat_hash_map<Value, size_t>& owners) {
  Builder builder;
  Copier copier(computation, builder);
  const auto add = [&](const Piece& piece, const Values& saved) {
    const Values results = builder.Inline(piece.code, Concat(saved, copier.Of(piece.inputs)));
    for (size_t i = 0; i < piece.replaced.size(); ++i) copier[piece.replaced[i]] = results[i];
    return Values(results.begin() + std::ssize(piece.replaced), results.end());
  };
  std::vector<Values> saved(replacements.size());
  copier.CopyParameters();
  for (Value value = 0; value < computation.size(); ++value) {
    builder.SetOrigin(computation[value].origin);
    if (const auto owner = owners.find(value); owner != owners.end()) {
      const Replacement& replacement = replacements[owner->second];
      if (saved[owner->second].empty()) saved[owner->second] = add(replacement.forward, {});
      if (!copier.Has(value)) add(*replacement.gradient, saved[owner->second]);
    }
    copier.Copy(value);
  }
  return builder.Finish(copier.Of(computation.results));
}

// A checkpoint's barrier would keep the scores that it was given, though nothing reads them after it.
Computation DropUnreadBarrierOperands(const Computation& computation) {
  const Graph graph(computation);
  std::vector<bool> live(computation.size());
  for (const Value result : computation.results) live[result] = true;
  std::map<Value, Dims> kept;
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Instruction& op = computation[value];
    if (op.opcode == kOptimizationBarrier) kept.try_emplace(value);
    if (!live[value] && !HasEffects(op)) continue;
    for (const Value input : graph.Inputs(value)) live[input] = true;
    if (op.opcode == kOptimizationBarrier) kept[value].push_back(0);
    if (op.opcode == kGetResult && graph.BehindBarrier(value)) kept[op.operands[0]].push_back(op.index());
  }
  auto next = kept.begin();
  return Rewrite(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != kOptimizationBarrier) return std::nullopt;
    Dims slots = (next++)->second;
    std::ranges::sort(slots);
    const auto operands = ListOf<Values>(slots, [&](int64_t slot) { return op.operands[slot]; });
    const auto shapes = ListOf<std::vector<Shape>>(operands, [&](Value operand) { return builder.shape(operand); });
    const Values passed = builder.AddMulti(kOptimizationBarrier, shapes, operands);
    Values results = op.operands;
    for (size_t i = 0; i < slots.size(); ++i) results[slots[i]] = passed[i];
    return results;
  });
}

}  // namespace

Values FindProducts(const Graph& graph, int sm) {
  const Value size = graph.computation().size();
  std::vector<bool> reaches_sum(size);
  std::vector<bool> reaches_softmax(size);
  Values products;
  for (Value value = size - 1; value >= 0; --value) {
    const bool is_softmax = reaches_softmax[value] || (graph[value].opcode == kExp && reaches_sum[value]);
    if (is_softmax && FitsAttention(graph, value, sm) && graph[value].shape.Count() < kMaxScores)
      products.push_back(value);
    if (graph.IsSum(value)) reaches_sum[graph[value].operands[0]] = true;
    const bool passes_on = graph.KeepsElements(value) || (is_softmax && graph[value].opcode == kConcatenate);
    if (!(is_softmax || reaches_sum[value]) || !passes_on) continue;
    for (const Value input : graph.Inputs(value)) {
      reaches_sum[input] = true;
      if (is_softmax) reaches_softmax[input] = true;
    }
  }
  std::ranges::reverse(products);
  return products;
}

std::optional<Computation> ReplaceAttention(const Computation& computation, const PassOptions& options) {
  if (computation.Count(kExp) == 0 || computation.Count(kDot) < 2) return std::nullopt;
  const Graph graph(computation);
  std::vector<Replacement> replacements;
  absl::flat_hash_map<Value, size_t> owners;
  for (const Value dot : FindProducts(graph, options.sm)) {
    Region region(graph, dot);
    const std::optional<Match> match = MatchAttention(region, dot, options);
    std::optional<Replacement> replacement = match ? WriteReplacement(region, *match) : std::nullopt;
    if (!replacement) continue;
    const Values replaced =
        Concat(replacement->forward.replaced, replacement->gradient ? replacement->gradient->replaced : Values());
    if (std::ranges::any_of(replaced, [&](Value value) { return owners.contains(value); })) continue;
    // The forward op goes before both pieces' results.
    if (std::ranges::max(replacement->forward.inputs) >= std::ranges::min(replaced)) continue;
    for (const Value value : replaced) owners[value] = replacements.size();
    replacements.push_back(*std::move(replacement));
  }
  if (replacements.empty()) return std::nullopt;
  return DropUnreadBarrierOperands(Substitute(computation, replacements, owners));
}

}  // namespace hlofarm::compiler::attention
