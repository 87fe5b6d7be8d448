// Time is counted in segments. A segment ends at each dot or convolution, since no kernel reaches across one.
#include "compiler/passes/recompute.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "compiler/ir/contractions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/excess_precision.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int kNever = -1;
constexpr int kMinSegments = 2;
// A value may stay live this many segments longer, so that another need not be kept at all.
constexpr int kSlackSegments = 2;
constexpr int kMaxOps = 32;
// Up to this many ops are repeated for each reader. A longer chain is repeated once for all of them.
constexpr int kMaxOpsForEachReader = 6;
constexpr int kOpsInCostlyOp = 7;
// An operand this many times smaller than its user is kept for free.
constexpr int64_t kSmallerBy = 16;

bool IsRepeatable(const Instruction& op) {
  return Has(op.opcode, kElementwise) || op.opcode == kBroadcast || op.opcode == kReshape;
}

// Says when a value is needed, and what computing it again would take.
struct Liveness {
  // It is just before the first user that cannot move, which is where fusion would put the value.
  Value position = 0;
  int last_read = kNever;
  int last_in_memory = kNever;     // The last segment with a reader that cannot compute it on the way.
  int last_outside_dots = kNever;  // The same, apart from dots.
  int64_t multiplications = 0;     // Those that dots do with each of its elements.
  bool must_be_exact = false;
  // The last segment in which it is available without extending the live range of anything large, and the number of ops
  // needed then. Zero ops means that it is read from memory.
  int last_available = kNever;
  int ops = 0;
  bool is_recomputed = false;
  bool is_recomputed_for_dots = false;
  bool is_duplicated = false;  // Whether it is recomputed, or is an input of such a value and not read from memory.
};

class Recomputer {
 public:
  Recomputer(const Computation& computation, int min_segments, const std::optional<RecomputedOperands>& operands)
      : computation_(computation),
        min_segments_(min_segments),
        operands_(operands),
        liveness_(computation.size()),
        segments_(computation.size() + 1) {
    for (Value value = 0; value < computation.size(); ++value) {
      segments_[value + 1] = segments_[value] + (IsContraction(computation[value].opcode) ? 1 : 0);
      liveness_[value].position = IsRepeatable(computation[value]) ? computation.size() : value;
    }
  }

  Computation Run() && {
    const int end = segments_.back();
    for (const Value result : computation_.results) {
      liveness_[result] = {.position = result, .last_read = end, .last_in_memory = end, .last_outside_dots = end};
    }
    for (Value value = computation_.size() - 1; value >= 0; --value) NoteReads(value);
    for (Value value = 0; value < computation_.size(); ++value) Decide(value);
    if (KeepCommonSources()) {
      for (Value value = 0; value < computation_.size(); ++value) Decide(value);
    }
    for (Value value = computation_.size() - 1; value >= 0; --value) NoteDuplicates(value);
    return std::ranges::any_of(liveness_, &Liveness::is_recomputed) ? Rebuild() : computation_;
  }

 private:
  int SegmentOf(Value value) const { return segments_[liveness_[value].position]; }

  bool IsUniform(Value value) const {
    const Instruction& op = computation_[value];
    return computation_.shape(op.opcode == kBroadcast ? op.operands[0] : value).Count() == 1;
  }

  // A library may round a function differently from our kernels, and `x == max(x)` must hold for some element.
  bool ComparesFloatArrays(const Instruction& op) const {
    return op.opcode == kCompare && IsFloat(computation_[op.operands[0]].type()) && !IsUniform(op.operands[0]) &&
           !IsUniform(op.operands[1]);
  }

  void NoteReads(Value user) {
    const Instruction& op = computation_[user];
    const Liveness& own = liveness_[user];
    const bool is_view = op.opcode == kReshape || op.opcode == kTranspose;
    const int until = is_view ? std::max(SegmentOf(user), own.last_in_memory) : SegmentOf(user);
    const bool needs_memory =
        op.opcode == kReshape ? own.last_in_memory != kNever : !IsRepeatable(op) && op.opcode != kReduce;
    for (const Value operand : op.operands) {
      Liveness& liveness = liveness_[operand];
      liveness.position = std::min(liveness.position, own.position);
      liveness.last_read = std::max(liveness.last_read, until);
      if (needs_memory) liveness.last_in_memory = std::max(liveness.last_in_memory, until);
      if (is_view) {
        liveness.last_outside_dots = std::max(liveness.last_outside_dots, own.last_outside_dots);
        liveness.multiplications += own.multiplications;
      } else if (op.opcode == kDot) {
        liveness.multiplications += op.shape.dims[op.shape.rank() - (operand == op.operands[0] ? 1 : 2)];
      } else if (needs_memory) {
        liveness.last_outside_dots = std::max(liveness.last_outside_dots, until);
      }
      liveness.must_be_exact |= ComparesFloatArrays(op) || (own.must_be_exact && IsRepeatable(op));
    }
  }

  bool IsWorthStoringAgain(Value value) const {
    const Liveness& liveness = liveness_[value];
    if (!operands_) return false;
    const int distant = SegmentOf(value) + operands_->min_contractions;
    return liveness.last_in_memory >= distant && liveness.last_outside_dots < distant &&
           computation_.shape(value).Bytes() >= operands_->min_bytes &&
           liveness.multiplications >= operands_->min_multiplications;
  }

  // Returns for each value the nearest one that it is an element-wise function of, with no other large input.
  std::vector<Value> FindOnlySources() const {
    std::vector<Value> sources(computation_.size(), kNoValue);
    std::vector<bool> is_free(computation_.size());
    const auto common_source = [&](Value a, Value b) {
      for (int steps = 0; a != b && std::min(a, b) != kNoValue && steps < kMaxOps; ++steps) {
        Value& later = a > b ? a : b;
        later = sources[later];
      }
      return a == b ? a : kNoValue;
    };
    for (Value value = 0; value < computation_.size(); ++value) {
      const Instruction& op = computation_[value];
      if (!IsRepeatable(op)) continue;
      is_free[value] = true;
      for (const Value operand : op.operands) {
        if (is_free[operand] || kSmallerBy * computation_.shape(operand).Count() <= op.shape.Count()) continue;
        sources[value] = is_free[value] ? operand : common_source(sources[value], operand);
        is_free[value] = false;
      }
    }
    return sources;
  }

  // Where several values of one source would be kept, such as 0.5 * x and -x / sqrt(2), keeps the source instead.
  // Returns whether there is any such source.
  bool KeepCommonSources() {
    const std::vector<Value> sources = FindOnlySources();
    std::vector<int64_t> kept_bytes(computation_.size());  // Of the functions of each value.
    std::vector<int> kept_until(computation_.size(), kNever);
    bool has_changed = false;
    for (Value value = computation_.size() - 1; value >= 0; --value) {
      Liveness& liveness = liveness_[value];
      const int distant = SegmentOf(value) + min_segments_;
      const int64_t bytes = computation_.shape(value).Bytes();
      if (liveness.ops > 0 || !computation_[value].is_array()) continue;
      if (liveness.last_read < distant && kept_bytes[value] > bytes) {
        liveness.last_read = kept_until[value];
        has_changed = true;
      }
      if (sources[value] == kNoValue || liveness.must_be_exact || liveness.last_in_memory >= distant) continue;
      const bool is_kept = liveness.last_read >= distant;
      kept_bytes[sources[value]] += is_kept ? bytes : kept_bytes[value];
      kept_until[sources[value]] =
          std::max(kept_until[sources[value]], is_kept ? liveness.last_read : kept_until[value]);
    }
    return has_changed;
  }

  void Decide(Value value) {
    const Instruction& op = computation_[value];
    Liveness& liveness = liveness_[value];
    liveness.last_available = liveness.last_read;
    liveness.ops = 0;
    liveness.is_recomputed = false;
    if (!IsRepeatable(op) || liveness.must_be_exact || ComparesFloatArrays(op) || op.shape.Count() <= 1) return;
    int last_available = segments_.back();
    int ops = Has(op.opcode, kCostly) ? kOpsInCostlyOp : 1;
    for (const Value operand : op.operands) {
      const int64_t count = computation_.shape(operand).Count();
      if (count == 1 || kSmallerBy * count <= op.shape.Count()) continue;
      last_available = std::min(last_available, liveness_[operand].last_available);
      ops += liveness_[operand].ops;
    }
    if (ops > kMaxOps) return;
    const int distant = SegmentOf(value) + min_segments_;
    const bool is_splat = op.opcode == kBroadcast && ops == 1 && last_available == segments_.back();
    liveness.is_recomputed_for_dots = IsWorthStoringAgain(value);
    liveness.is_recomputed = !is_splat && liveness.last_read >= distant &&
                             (liveness.last_in_memory < distant || liveness.is_recomputed_for_dots) &&
                             last_available + kSlackSegments >= liveness.last_read && last_available >= distant;
    if (liveness.is_recomputed || last_available > liveness.last_read + kSlackSegments) {
      liveness.last_available = last_available;
      liveness.ops = ops;
    }
  }

  void NoteDuplicates(Value value) {
    Liveness& liveness = liveness_[value];
    liveness.is_duplicated = (liveness.is_duplicated || liveness.is_recomputed) && liveness.ops > 0;
    if (!liveness.is_duplicated) return;
    for (const Value operand : computation_[value].operands)
      liveness_[operand].is_duplicated |= computation_.shape(operand).Count() == computation_.shape(value).Count();
  }

  Value Repeat(Value value) {
    const Liveness& liveness = liveness_[value];
    if (liveness.ops == 0) return copies_[value];
    if (repeats_[value] != kNoValue && (liveness.ops > kMaxOpsForEachReader || liveness.is_recomputed_for_dots))
      return repeats_[value];
    Instruction op = computation_[value];
    for (Value& operand : op.operands) {
      operand = computation_.shape(operand).Count() == op.shape.Count() ? Repeat(operand) : copies_[operand];
    }
    return repeats_[value] = AddRounded(builder_, std::move(op));
  }

  Computation Rebuild() {
    for (const Value parameter : computation_.parameters)
      copies_[parameter] = builder_.Parameter(computation_.shape(parameter));
    std::vector<Value> order(computation_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Value value) { return std::pair(liveness_[value].position, value); });
    for (const Value value : order) {
      Instruction op = computation_[value];
      if (op.opcode == kParameter) continue;
      for (Value& operand : op.operands) {
        const int distance = liveness_[operand].is_recomputed_for_dots ? operands_->min_contractions : min_segments_;
        const bool repeats = liveness_[operand].is_recomputed && SegmentOf(value) >= SegmentOf(operand) + distance;
        operand = repeats ? Repeat(operand) : copies_[operand];
      }
      copies_[value] =
          liveness_[value].is_duplicated ? AddRounded(builder_, std::move(op)) : builder_.Add(std::move(op));
    }
    return builder_.Finish(ListOf<Values>(computation_.results, [&](Value result) { return copies_[result]; }));
  }

  const Computation& computation_;
  const int min_segments_;
  const std::optional<RecomputedOperands> operands_;
  std::vector<Liveness> liveness_;
  std::vector<int> segments_;  // The segment of each position.
  Builder builder_;
  std::vector<Value> copies_ = std::vector<Value>(computation_.size(), kNoValue);
  std::vector<Value> repeats_ = copies_;
};

// Gives each update in place its own array of equal elements to start from. One that they shared would stay in memory,
// and be copied for each.
std::optional<Values> RepeatFills(Builder& builder, const Instruction& op) {
  if (op.opcode != kScatter && op.opcode != kDynamicUpdateSlice && op.opcode != kWhile) return std::nullopt;
  Instruction copy = op;
  for (size_t slot = 0; slot < op.shapes().size(); ++slot) {
    const Instruction& start = builder[op.operands[slot]];
    if (start.opcode == kBroadcast && start.dims().empty()) copy.operands[slot] = builder.Add(start);
  }
  return builder.ResultsOf(builder.Add(std::move(copy)));
}

Computation Recompute(const Computation& computation, int min_contractions,
                      const std::optional<RecomputedOperands>& operands) {
  return RemoveDeadCode(ApplyEverywhere(computation, /*control_flow_only=*/true, [&](const Computation& part) {
    return Rewrite(Recomputer(part, min_contractions, operands).Run(), RepeatFills);
  }));
}

}  // namespace

Computation RecomputeDistantValues(const Computation& computation, int min_contractions) {
  return Recompute(computation, min_contractions, std::nullopt);
}

Computation RecomputeDistantValues(const Computation& computation, const RecomputedOperands& operands) {
  return Recompute(computation, kMinSegments, operands);
}

}  // namespace hlofarm::compiler
