#include "compiler/passes/merge_reductions.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/pairwise.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Reductions that will be one, at the place of the first.
struct Siblings {
  Values reductions;
  std::set<Value> pairwise;  // The large values that their inputs are computed from.
  Value last_source = 0;     // The last of the small values that those are computed from.
};

// Returns a reduction as a group of its own, if it is a plain loop over pairwise arrays.
std::optional<Siblings> Alone(const Computation& computation, Value value) {
  const Instruction& reduce = computation[value];
  if (reduce.opcode != kReduce) return std::nullopt;
  const Shape& input = computation.shape(reduce.operands[0]);
  if (input.Count() < kMinPairs || ReducedLength(reduce, input) < kMinRowLength || IsRowReduction(reduce, input))
    return std::nullopt;
  Siblings found{.reductions = {value}};
  for (Values pending = reduce.operands; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const Instruction& op = computation[next];
    if (op.shape.Count() * kMinPairsOfElement <= input.Count()) {
      found.last_source = std::max(found.last_source, next);
      continue;
    }
    constexpr Opcode kOthers[] = {kBroadcast, kIota, kPad, kReshape};
    if (!Has(op.opcode, kElementwise) && std::ranges::count(kOthers, op.opcode) == 0) return std::nullopt;
    if (found.pairwise.insert(next).second) pending.insert(pending.end(), op.operands.begin(), op.operands.end());
    if (std::ssize(found.pairwise) > kMaxPairwiseOps) return std::nullopt;
  }
  return found;
}

// Returns the operands of the difference whose sign the op drops, or none if it is no square or magnitude of one.
Values EndsOfDistance(const Computation& computation, const Instruction& op) {
  // An unsigned difference wraps, and is its own magnitude.
  const bool is_magnitude = op.opcode == kAbs && (IsFloat(op.type()) || IsSigned(op.type()));
  const bool drops_sign = is_magnitude || (op.opcode == kMultiply && op.operands[0] == op.operands[1]);
  return drops_sign && computation[op.operands[0]].opcode == kSubtract ? computation[op.operands[0]].operands
                                                                       : Values{};
}

class Merger {
 public:
  explicit Merger(const Computation& computation) : computation_(computation), copies_(computation.size()) {}

  Computation Run() && {
    for (Value value = 0; value < computation_.size(); ++value) {
      if (std::optional<Siblings> alone = Alone(computation_, value)) Group(*std::move(alone));
    }
    if (followers_.empty()) return computation_;
    for (const Value parameter : computation_.parameters) {
      builder_.SetOrigin(computation_[parameter].origin);
      copies_[parameter] = {builder_.Parameter(computation_.shape(parameter))};
    }
    for (Value value = 0; value < computation_.size(); ++value) Copy(value);
    return Simplify(builder_.Finish(CopyEach(computation_.results)));
  }

 private:
  // Adds a reduction to the latest group of its kind, if it has work in common with that and need not wait for it.
  void Group(Siblings later) {
    const Instruction& reduce = computation_[later.reductions[0]];
    const std::string kind = Encode(computation_.shape(reduce.operands[0]), reduce.dims(), *reduce.bodies[0]);
    Siblings& earlier = latest_[kind];
    std::set<Value> both = earlier.pairwise;
    both.insert(later.pairwise.begin(), later.pairwise.end());
    if (both.size() == earlier.pairwise.size() + later.pairwise.size() || std::ssize(both) > kMaxPairwiseOps ||
        later.last_source >= earlier.reductions[0]) {
      earlier = std::move(later);
      return;
    }
    earlier.pairwise = std::move(both);
    earlier.reductions.push_back(later.reductions[0]);
    followers_[earlier.reductions[0]].push_back(later.reductions[0]);
    FindMirrors(earlier.pairwise);
  }

  void FindMirrors(const std::set<Value>& values) {
    absl::flat_hash_map<std::string, Value> distances;
    for (const Value value : values) {
      const Instruction& op = computation_[value];
      const Values ends = EndsOfDistance(computation_, op);
      if (ends.empty()) continue;
      const auto [first, is_new] =
          distances.try_emplace(Encode(op.opcode, std::min(ends[0], ends[1]), std::max(ends[0], ends[1])), value);
      if (!is_new) mirrors_[value] = first->second;
    }
  }

  Values CopyEach(std::span<const Value> values) {
    return ListOf<Values>(values, [&](Value value) { return Copy(value)[0]; });
  }

  // Returns the copies of the value's results. It recurses only into the few pairwise values that move ahead.
  const Values& Copy(Value value) {
    if (!copies_[value].empty()) return copies_[value];
    Instruction op = computation_[value];
    if (mirrors_.contains(value)) return copies_[value] = Copy(mirrors_[value]);
    if (op.opcode == kGetResult) return copies_[value] = {Copy(op.operands[0])[op.index()]};
    if (followers_.contains(value)) {
      CopyAsOne(Concat(Values{value}, followers_[value]));
      return copies_[value];
    }
    op.operands = CopyEach(op.operands);
    builder_.SetOrigin(op.origin);
    return copies_[value] = builder_.ResultsOf(builder_.Add(std::move(op)));
  }

  void CopyAsOne(const Values& reductions) {
    const Instruction& first = computation_[reductions[0]];
    const int64_t each = std::ssize(first.shapes());
    Values inputs;
    Values initial;
    for (const Value reduce : reductions) {
      const std::span<const Value> operands = computation_[reduce].operands;
      inputs = Concat(inputs, CopyEach(operands.first(each)));
      initial = Concat(initial, CopyEach(operands.last(each)));
    }
    builder_.SetOrigin(first.origin);
    const Values totals =
        builder_.Reduce(SideBySide(*first.bodies[0], reductions.size()), inputs, initial, first.dims());
    for (int64_t slot = 0; slot < std::ssize(totals); ++slot) copies_[reductions[slot / each]].push_back(totals[slot]);
  }

  const Computation& computation_;
  absl::flat_hash_map<std::string, Siblings> latest_;
  absl::flat_hash_map<Value, Values> followers_;  // The reductions that join each first one.
  absl::flat_hash_map<Value, Value> mirrors_;     // An earlier distance that equals each later one.
  Builder builder_;
  std::vector<Values> copies_;
};

}  // namespace

Body SideBySide(const Computation& body, size_t copies) {
  const size_t inputs = body.results.size();
  Builder builder;
  std::vector<Values> arguments(copies);
  for (size_t parameter = 0; parameter < 2 * copies * inputs; ++parameter)
    arguments[parameter / inputs % copies].push_back(builder.Parameter(body.shape(body.results[parameter % inputs])));
  Values results;
  for (const Values& own : arguments) results = Concat(results, builder.Inline(body, own));
  return MakeBody(builder.Finish(results));
}

Computation MergePairwiseReductions(const Computation& computation) {
  return ApplyEverywhere(computation, /*control_flow_only=*/true,
                         [](const Computation& part) { return Merger(part).Run(); });
}

}  // namespace hlofarm::compiler
