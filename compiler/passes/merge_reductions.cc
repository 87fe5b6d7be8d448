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

// The search for the arrays that a reduction of columns reads ends after this many values.
constexpr int kMaxSearchedValues = 32;
// Each thread keeps the totals of all merged reductions in registers.
constexpr size_t kMaxMergedColumnReductions = 4;

// Reductions that will be one, at the place of the first.
struct Siblings {
  Values reductions;
  std::set<Value> large;  // The large values that their inputs are computed from.
  Value last_source = 0;  // The last value that they need, and that cannot move ahead with them.
  bool is_pairwise = true;
};

bool IsLongLoop(const Computation& computation, const Instruction& op) {
  if (op.opcode != kReduce) return false;
  const Shape& input = computation.shape(op.operands[0]);
  return ReducedLength(op, input) >= kMinRowLength && !IsRowReduction(op, input);
}

bool MayMoveAhead(const Instruction& op) {
  constexpr Opcode kOthers[] = {kBroadcast, kConstant, kIota, kPad, kReshape};
  return Has(op.opcode, kElementwise) || std::ranges::count(kOthers, op.opcode) > 0;
}

// Returns a reduction as a group of its own, if it is over pairwise arrays.
std::optional<Siblings> OverPairs(const Computation& computation, Value value) {
  const Instruction& reduce = computation[value];
  const Shape& input = computation.shape(reduce.operands[0]);
  if (input.Count() < kMinPairs) return std::nullopt;
  Siblings found{.reductions = {value}};
  for (Values pending = reduce.operands; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const Instruction& op = computation[next];
    if (op.shape.Count() * kMinPairsOfElement <= input.Count()) {
      found.last_source = std::max(found.last_source, next);
      continue;
    }
    if (!MayMoveAhead(op) || op.opcode == kConstant) return std::nullopt;
    if (found.large.insert(next).second) pending.insert(pending.end(), op.operands.begin(), op.operands.end());
    if (std::ssize(found.large) > kMaxPairwiseOps) return std::nullopt;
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
  Merger(const Computation& computation, bool merges_columns)
      : computation_(computation), merges_columns_(merges_columns), copies_(computation.size()) {}

  Computation Run() && {
    for (Value value = 0; value < computation_.size(); ++value) {
      if (!IsLongLoop(computation_, computation_[value])) continue;
      if (std::optional<Siblings> alone = OverPairs(computation_, value)) {
        Group(*std::move(alone));
      } else if (merges_columns_ && CombinerOf(*computation_[value].bodies[0])) {
        Group(OverColumns(value));
      }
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
  // Returns any reduction as a group of its own. The search goes from the latest value back. Results of reductions that
  // are merged count as one array, so the later stages of those merge too.
  Siblings OverColumns(Value value) const {
    const Instruction& reduce = computation_[value];
    Siblings found{.reductions = {value}, .is_pairwise = false};
    std::set<Value> pending(reduce.operands.begin(), reduce.operands.end());
    for (int searched = 0; !pending.empty(); ++searched) {
      const Value last = pending.extract(std::prev(pending.end())).value();
      const Value next = leaders_.contains(last) ? leaders_.at(last) : last;
      const Instruction& op = computation_[next];
      const bool is_large = 2 * op.shape.Count() > computation_.shape(reduce.operands[0]).Count();
      if (is_large && op.opcode != kBroadcast && op.opcode != kIota) found.large.insert(next);
      if (searched < kMaxSearchedValues && MayMoveAhead(op)) {
        pending.insert(op.operands.begin(), op.operands.end());
      } else {
        found.last_source = std::max(found.last_source, next);
      }
    }
    return found;
  }

  // Adds a reduction to the latest group of its kind, if it has work in common with that and need not wait for it.
  void Group(Siblings later) {
    const Instruction& reduce = computation_[later.reductions[0]];
    const std::string kind =
        Encode(computation_.shape(reduce.operands[0]), reduce.dims(), *reduce.bodies[0], later.is_pairwise);
    Siblings& earlier = latest_[kind];
    std::set<Value> both = earlier.large;
    both.insert(later.large.begin(), later.large.end());
    if (both.size() == earlier.large.size() + later.large.size() || std::ssize(both) > kMaxPairwiseOps ||
        later.last_source >= earlier.reductions[0] ||
        (!later.is_pairwise && earlier.reductions.size() == kMaxMergedColumnReductions)) {
      earlier = std::move(later);
      return;
    }
    earlier.large = std::move(both);
    earlier.reductions.push_back(later.reductions[0]);
    followers_[earlier.reductions[0]].push_back(later.reductions[0]);
    leaders_[later.reductions[0]] = earlier.reductions[0];
    if (later.is_pairwise) FindMirrors(earlier.large);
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

  // Returns the copies of the value's results. It recurses only into the few values that move ahead.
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
  const bool merges_columns_;
  absl::flat_hash_map<std::string, Siblings> latest_;
  absl::flat_hash_map<Value, Value> leaders_;     // The first reduction that each later one joins.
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

Computation MergeReductions(const Computation& computation, bool merges_columns) {
  return ApplyEverywhere(computation, /*control_flow_only=*/true,
                         [&](const Computation& part) { return Merger(part, merges_columns).Run(); });
}

}  // namespace hlofarm::compiler
