// Time is counted in eras: an era ends at each dot or convolution, since no kernel reaches across one.
#include "compiler/passes/recompute.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/contractions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/excess_precision.h"
#include "compiler/passes/passes.h"

namespace hlofarm {
namespace {

using enum Opcode;

constexpr int kNever = -1;
// A value may live this many eras longer, so that another need not live at all.
constexpr int kSlackEras = 2;
constexpr int kMaxOps = 32;
// Up to this many ops are repeated for each reader; a longer recipe is followed once.
constexpr int kMaxOpsForEachReader = 6;
constexpr int kOpsInCostlyOp = 7;
// An operand this many times smaller than its user is kept for free.
constexpr int64_t kSmallerBy = 16;

bool IsRepeatable(const Instruction& op) {
  return Has(op.opcode, kElementwise) || op.opcode == kBroadcast || op.opcode == kReshape;
}

struct Life {
  Value position = 0;  // Just before the first user that cannot move, which is where fusion would put it.
  int last_read = kNever;
  int last_in_memory = kNever;  // For a reader that cannot compute it on the way.
  bool must_be_exact = false;
  // Until when it can be had without a longer life for anything large, and with how many ops. None means from memory.
  int last_available = kNever;
  int ops = 0;
  bool is_recomputed = false;
  bool is_duplicated = false;  // It is recomputed, or an ingredient that is not read from memory.
};

class Recomputer {
 public:
  Recomputer(const Computation& computation, int least_eras)
      : computation_(computation), least_eras_(least_eras), lives_(computation.size()), eras_(computation.size() + 1) {
    for (Value value = 0; value < computation.size(); ++value) {
      eras_[value + 1] = eras_[value] + (IsContraction(computation[value].opcode) ? 1 : 0);
      lives_[value].position = IsRepeatable(computation[value]) ? computation.size() : value;
    }
  }

  Computation Run() && {
    for (const Value result : computation_.results) {
      lives_[result] = {.position = result, .last_read = eras_.back(), .last_in_memory = eras_.back()};
    }
    for (Value value = computation_.size() - 1; value >= 0; --value) NoteReads(value);
    for (Value value = 0; value < computation_.size(); ++value) Decide(value);
    for (Value value = computation_.size() - 1; value >= 0; --value) NoteDuplicates(value);
    return std::ranges::any_of(lives_, &Life::is_recomputed) ? RemoveDeadCode(Rebuild()) : computation_;
  }

 private:
  int EraOf(Value value) const { return eras_[lives_[value].position]; }

  bool IsUniform(Value value) const {
    const Instruction& op = computation_[value];
    return computation_.shape(op.opcode == kBroadcast ? op.operands[0] : value).Count() == 1;
  }

  // A library may round a function otherwise than our kernels do, and `x == max(x)` must hold somewhere.
  bool ComparesFloatArrays(const Instruction& op) const {
    return op.opcode == kCompare && IsFloat(computation_[op.operands[0]].type()) && !IsUniform(op.operands[0]) &&
           !IsUniform(op.operands[1]);
  }

  void NoteReads(Value user) {
    const Instruction& op = computation_[user];
    const Life& own = lives_[user];
    const bool is_view = op.opcode == kReshape || op.opcode == kTranspose;
    const int until = is_view ? std::max(EraOf(user), own.last_in_memory) : EraOf(user);
    const bool needs_memory =
        op.opcode == kReshape ? own.last_in_memory != kNever : !IsRepeatable(op) && op.opcode != kReduce;
    for (const Value operand : op.operands) {
      Life& life = lives_[operand];
      life.position = std::min(life.position, own.position);
      life.last_read = std::max(life.last_read, until);
      if (needs_memory) life.last_in_memory = std::max(life.last_in_memory, until);
      life.must_be_exact |= ComparesFloatArrays(op) || (own.must_be_exact && IsRepeatable(op));
    }
  }

  void Decide(Value value) {
    const Instruction& op = computation_[value];
    Life& life = lives_[value];
    life.last_available = life.last_read;
    if (!IsRepeatable(op) || life.must_be_exact || ComparesFloatArrays(op) || op.shape.Count() <= 1) return;
    int last_available = eras_.back();
    int ops = Has(op.opcode, kCostly) ? kOpsInCostlyOp : 1;
    for (const Value operand : op.operands) {
      const int64_t count = computation_.shape(operand).Count();
      if (count == 1 || kSmallerBy * count <= op.shape.Count()) continue;
      last_available = std::min(last_available, lives_[operand].last_available);
      ops += lives_[operand].ops;
    }
    if (ops > kMaxOps) return;
    const int distant = EraOf(value) + least_eras_;
    const bool is_splat = op.opcode == kBroadcast && ops == 1 && last_available == eras_.back();
    life.is_recomputed = !is_splat && life.last_read >= distant && life.last_in_memory < distant &&
                         last_available + kSlackEras >= life.last_read && last_available >= distant;
    if (life.is_recomputed || last_available > life.last_read + kSlackEras) {
      life.last_available = last_available;
      life.ops = ops;
    }
  }

  void NoteDuplicates(Value value) {
    Life& life = lives_[value];
    life.is_duplicated = (life.is_duplicated || life.is_recomputed) && life.ops > 0;
    if (!life.is_duplicated) return;
    for (const Value operand : computation_[value].operands)
      lives_[operand].is_duplicated |= computation_.shape(operand).Count() == computation_.shape(value).Count();
  }

  Value Repeat(Value value) {
    const Life& life = lives_[value];
    if (life.ops == 0) return copies_[value];
    if (repeats_[value] != kNoValue && life.ops > kMaxOpsForEachReader) return repeats_[value];
    Instruction op = computation_[value];
    for (Value& operand : op.operands) {
      operand = computation_.shape(operand).Count() == op.shape.Count() ? Repeat(operand) : copies_[operand];
    }
    return repeats_[value] = AddRounded(builder_, std::move(op));
  }

  Computation Rebuild() {
    copies_.assign(computation_.size(), kNoValue);
    repeats_ = copies_;
    for (const Value parameter : computation_.parameters)
      copies_[parameter] = builder_.Parameter(computation_.shape(parameter));
    std::vector<Value> order(computation_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Value value) { return std::pair(lives_[value].position, value); });
    for (const Value value : order) {
      Instruction op = computation_[value];
      if (op.opcode == kParameter) continue;
      for (Value& operand : op.operands) {
        const bool repeats = lives_[operand].is_recomputed && EraOf(value) >= EraOf(operand) + least_eras_;
        operand = repeats ? Repeat(operand) : copies_[operand];
      }
      copies_[value] = lives_[value].is_duplicated ? AddRounded(builder_, std::move(op)) : builder_.Add(std::move(op));
    }
    Values results;
    for (const Value result : computation_.results) results.push_back(copies_[result]);
    return builder_.Finish(results);
  }

  const Computation& computation_;
  const int least_eras_;
  std::vector<Life> lives_;
  std::vector<int> eras_;  // Of each position.
  Builder builder_;
  std::vector<Value> copies_;
  std::vector<Value> repeats_;
};

}  // namespace

Computation RecomputeDistantValues(const Computation& computation, int least_contractions) {
  return ApplyEverywhere(computation, /*control_flow_only=*/true,
                         [&](const Computation& part) { return Recomputer(part, least_contractions).Run(); });
}

}  // namespace hlofarm
