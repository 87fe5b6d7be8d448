// Groups are formed in one sweep from the results up. When the sweep reaches an instruction, all its users have their
// groups. The instruction is then cloned into them, joins the only one, joins the earliest as a further output, or
// starts a group of its own. On a GPU, a later kernel may also move ahead to take it as an output.
#include "compiler/fusion/groups.h"

#include <algorithm>

#include "compiler/fusion/attention_problem.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/group_order.h"
#include "compiler/fusion/siblings.h"
#include "compiler/fusion/sweep.h"
#include "compiler/ir/complex_views.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int kCostlyOpSize = 3;
// Joining two kernels may keep this much more in memory.
constexpr int64_t kMaxGrowthBytes = 1 << 20;
// Reducing this many elements through a transpose costs more than a kernel of its own for the transpose.
constexpr int64_t kMinStridedInputs = 1 << 18;
constexpr int64_t kManyRows = 64;
constexpr int64_t kMinSizeAcrossRows = 8;
// An op on a scalar takes as long as reducing this many elements of a row.
constexpr int64_t kRowElementsPerOp = 4;

class Grouper {
 public:
  Grouper(const Computation& computation, const CostModel& costs)
      : sweep_{computation, costs}, computation_(computation), is_stored_(computation.size()) {}

  std::vector<Group> Run(std::span<const Value> stored) && {
    for (const Value value : stored) is_stored_[value] = true;
    for (const Value result : computation_.results) demands_[result].is_result = true;
    for (Value value = computation_.size() - 1; value >= 0; --value) Place(value);
    return ListOf<std::vector<Group>>(order_.InOrder(), [&](int group) { return std::move(groups_[group]); });
  }

 private:
  int64_t CountOf(Value value) const { return sweep_.CountOf(value); }
  bool is_gpu() const { return sweep_.costs.is_gpu(); }
  // Notes that a group needs the value in memory.
  void Store(Value value, int reader) { demands_[value].readers.push_back(reader); }
  // Notes that whoever needs `value` in memory finds it in the buffer of `source`.
  void StoreIn(Value source, Value value) {
    for (const int reader : demands_[value].readers) Store(source, reader);
    demands_[source].is_result |= demands_[value].is_result;
  }

  void Place(Value value) {
    const Instruction& op = computation_[value];
    Demand& demand = demands_[value];
    if ((!demand.is_wanted() && !HasEffects(op)) || op.opcode == kParameter) return;
    if (op.opcode == kGetResult) {
      auto& uses = demands_[op.operands[0]].uses;
      uses.insert(uses.end(), demand.uses.begin(), demand.uses.end());
      return StoreIn(op.operands[0], value);
    }
    if (facts_[value].dot != kNoValue) return StartDot(value);
    if (op.opcode == kConvolution || op.opcode == kOpaqueCall || Has(op.opcode, kAlgorithm)) return StartAlone(value);
    if (Has(op.opcode, kControlFlow)) {
      const int group = Start(value, GroupOrder::Kind::kBarrier);
      for (const Value operand : op.operands) Store(operand, group);
      return;
    }
    if (is_stored_[value] || (is_gpu() && facts_[value].samples_dot)) return StartKernel(value);
    std::ranges::sort(demand.uses);
    demand.uses.erase(std::unique(demand.uses.begin(), demand.uses.end()), demand.uses.end());
    if (IsClonable(sweep_, value)) Clone(value);
    if (op.opcode == kConstant || !demand.is_wanted()) return;
    if (SharesBuffer(computation_, op)) {
      for (const Use& use : demand.uses) Store(value, use.group);
      return StoreIn(op.operands[0], value);
    }
    if (!demand.needs_memory() && demand.uses.size() == 1 && CanJoin(value, demand.uses[0])) {
      return Join(value, demand.uses[0]);
    }
    if (!JoinItsRows(value) && !JoinFirstUser(value) && !JoinSibling(value)) StartKernel(value);
  }

  // Clones the value into each kernel that uses it and has room. The uses by other kernels remain.
  void Clone(Value value) {
    const auto uses = std::exchange(demands_[value].uses, {});
    bool fits = false;
    for (size_t index = 0; index < uses.size(); ++index) {
      if (index == 0 || uses[index].group != uses[index - 1].group) {
        fits = computation_[value].opcode == kConstant || kernels_[uses[index].group].size < 2 * kMaxKernelSize;
      }
      if (fits) {
        Join(value, uses[index]);
      } else {
        demands_[value].uses.push_back(uses[index]);
      }
    }
  }

  // A CPU computes a row's own results without vectors. Many ops on those of short rows are better left to another
  // kernel, whose lanes run across the rows.
  bool OutweighsRows(const GrowingKernel& kernel, int64_t rows, int64_t inputs) const {
    return !sweep_.costs.is_gpu() && kernel.count == rows && rows >= kManyRows &&
           kernel.size >= std::max(kMinSizeAcrossRows, inputs / rows / kRowElementsPerOp);
  }

  bool CanJoin(Value value, const Use& use) const {
    const Instruction& op = computation_[value];
    const GrowingKernel& kernel = kernels_[use.group];
    if (kernel.size >= kMaxKernelSize || use.access.repeats || UpdatesInPlace(op.opcode) ||
        facts_[value].reads_overwritten) {
      return false;
    }
    if (op.opcode != kReduce) return true;
    const int64_t results = CountOf(value);
    const int64_t inputs = CountOf(op.operands[0]);
    // A few neighbours are reduced in straight-line code, which may stand in a row kernel or in another reduction.
    if (ReducesShortRows(computation_, op) && (use.access.path != 0 || results == kernel.count))
      return use.access.loops < kMaxNestedLoops;
    if (use.access.loops > 0) return false;
    if (ReducesRows(computation_, op)) {
      if (use.access.path != 0 || !kernel.can_take_rows || OutweighsRows(kernel, results, inputs)) return false;
      return kernel.rows == 0 ? results == kernel.count || inputs == kernel.count
                              : results == kernel.rows && inputs == kernel.count;
    }
    if (use.access.is_strided && inputs >= kMinRowLength * results && inputs >= kMinStridedInputs) return false;
    return kernel.rows == 0 && (use.access.path != 0 || results == kernel.count);
  }

  // Whether the group could compute and store the value, if it ran before the value's other users.
  bool CanTakeOutput(int group, Value value) const {
    const Demand& demand = demands_[value];
    const GrowingKernel& kernel = kernels_[group];
    const auto is_out_of_step = [&](const Use& use) { return use.group == group && use.access != Access{}; };
    if (std::ranges::any_of(demand.uses, is_out_of_step) || std::ranges::count(demand.readers, group) > 0 ||
        !CanJoin(value, {group, Access{}})) {
      return false;
    }
    // A scatter skips the updates that are out of bounds.
    if (computation_[kernel.root].opcode == kScatter) return false;
    const int64_t count = CountOf(value);
    return count == kernel.count || count == kernel.rows ||
           (kernel.rows == 0 && kernel.can_take_rows && count * facts_[value].row_length == kernel.count);
  }

  void JoinAsOutput(int group, Value value) {
    if (CountOf(value) != kernels_[group].count) kernels_[group].rows = CountOf(value);
    AddOutput(group, value);
    Join(value, {group, Access{}});
  }

  bool JoinFirstUser(Value value) {
    const Demand& demand = demands_[value];
    if (demand.uses.empty()) return false;
    const auto runs_before = [&](int a, int b) { return order_.RunsBefore(a, b); };
    const int first = std::ranges::min(demand.uses, runs_before, &Use::group).group;
    const auto runs_earlier = [&](int reader) { return runs_before(reader, first); };
    if (std::ranges::any_of(demand.readers, runs_earlier) || !CanTakeOutput(first, value)) return false;
    JoinAsOutput(first, value);
    return true;
  }

  bool HoistAndJoin(int group, Value value) {
    const Demand& demand = demands_[value];
    const auto needs_value = [&](int other) {
      return std::ranges::count(demand.uses, other, &Use::group) > 0 || std::ranges::count(demand.readers, other) > 0;
    };
    if (!CanTakeOutput(group, value) || !order_.Hoist(group, needs_value)) return false;
    JoinAsOutput(group, value);
    return true;
  }

  // A function of the totals of rows belongs in the kernel that goes over those rows again, such as a softmax's
  // gradient. In another, such as the loss, it would make that kernel wait.
  bool JoinItsRows(Value value) {
    const auto& uses = demands_[value].uses;
    const int64_t elements = CountOf(value) * facts_[value].row_length;
    const auto goes_over_rows = [&](const Use& use) { return kernels_[use.group].count == elements; };
    if (!is_gpu() || std::ranges::count_if(uses, goes_over_rows) != 1) return false;
    const int group = std::ranges::find_if(uses, goes_over_rows)->group;
    const auto runs_earlier = [&](const Use& use) { return order_.RunsBefore(use.group, group); };
    return std::ranges::any_of(uses, runs_earlier) && HoistAndJoin(group, value);
  }

  bool JoinSibling(Value value) {
    const auto joins = [&](int host) { return !RaisesMemory(host, value) && HoistAndJoin(host, value); };
    return is_gpu() && std::ranges::any_of(siblings_.ListHosts(value), joins);
  }

  // Whether the value would otherwise be gone once the host has run, and the joint kernel's results cannot all
  // overwrite its inputs.
  bool RaisesMemory(int host, Value value) const {
    const Demand& demand = demands_[value];
    const auto is_earlier = [&](int group) { return !order_.RunsBefore(host, group); };
    if (demand.is_result || !std::ranges::all_of(demand.readers, is_earlier) ||
        !std::ranges::all_of(demand.uses, is_earlier, &Use::group)) {
      return false;
    }
    const int64_t bytes = computation_.shape(value).Bytes();
    const bool reads_value = std::ranges::count(demand.uses, host, &Use::group) > 0;
    int64_t growth = (reads_value ? bytes : 0) - siblings_.BytesReadBy(host);
    for (const Value output : groups_[host].outputs) growth += computation_.shape(output).Bytes();
    return std::min(growth, bytes) > kMaxGrowthBytes;
  }

  void Join(Value value, const Use& use) {
    const Instruction& op = computation_[value];
    GrowingKernel& kernel = kernels_[use.group];
    groups_[use.group].members.push_back(value);
    const bool is_splat = op.opcode == kBroadcast && CountOf(op.operands[0]) == 1;
    if (op.opcode != kReshape && op.opcode != kConstant && !is_splat)
      kernel.size += Has(op.opcode, kCostly) ? kCostlyOpSize : 1;
    if (ReducesRows(computation_, op)) {
      kernel.rows = CountOf(value);
      kernel.count = CountOf(op.operands[0]);
    } else if (op.opcode == kReduce && CountOf(op.operands[0]) > kMinRowLength * CountOf(value)) {
      kernel.can_take_rows = false;
    }
    if (op.opcode == kTranspose && op.dims().back() != op.shape.rank() - 1)
      kernel.transposes |= CountOf(value) == kernel.count;
    for (size_t slot = 0; slot < op.operands.size(); ++slot) {
      const Value operand = op.operands[slot];
      if (UpdatesInPlace(op.opcode) && slot < op.shapes().size()) {
        Store(operand, use.group);
        continue;
      }
      Access access = AccessToOperand(sweep_, value, slot, use.access);
      if (CountOf(operand) == 1) access = {.loops = access.loops};
      demands_[operand].uses.push_back({use.group, access});
      if (is_gpu()) siblings_.NoteUse(operand, {use.group, access});
    }
  }

  void AddOutput(int group, Value value) {
    groups_[group].outputs.push_back(value);
    for (const int reader : demands_[value].readers) order_.AddDependency(group, reader);
    for (const Use& use : demands_[value].uses) {
      if (use.group != group) order_.AddDependency(group, use.group);
    }
  }

  // Returns the number of a new group.
  int Start(Value output, GroupOrder::Kind kind) {
    const int group = static_cast<int>(groups_.size());
    kernels_.push_back({.root = output, .count = CountOf(output)});
    groups_.emplace_back();
    order_.AddFirst(kind);
    AddOutput(group, output);
    return group;
  }

  void StartKernel(Value root) {
    const Instruction& op = computation_[root];
    // An array that was only just filled has no other reader.
    const bool overwrites = UpdatesInPlace(op.opcode) && computation_[op.operands[0]].opcode != kBroadcast;
    const int group = Start(root, overwrites ? GroupOrder::Kind::kUpdate : GroupOrder::Kind::kKernel);
    if (UpdatesInPlace(op.opcode)) {
      kernels_[group].count = CountOf(UpdatesOf(op));
      kernels_[group].can_take_rows = false;
    }
    Join(root, {group, Access{}});
  }

  void StartAlone(Value value) {
    const Instruction& op = computation_[value];
    const auto is_stored = [&](Value view) { return facts_[view].dot != kNoValue; };
    const int group = Start(value, op.opcode == kOpaqueCall ? GroupOrder::Kind::kBarrier : GroupOrder::Kind::kHeavy);
    groups_[group].members = {value};
    groups_[group].sources = IsAttention(op.opcode) ? SourcesOfAttention(computation_, op, is_stored) : op.operands;
    for (const Value source : groups_[group].sources) Store(source, group);
  }

  void StartDot(Value output) {
    const ViewedDot viewed = ViewOperands(computation_, facts_[output].dot, output,
                                          [&](Value view) { return facts_[view].dot != kNoValue; });
    const int group = Start(output, GroupOrder::Kind::kHeavy);
    groups_[group].dot = viewed;
    Store(viewed.lhs, group);
    Store(viewed.rhs, group);
  }

  Sweep sweep_;
  const Computation& computation_;
  const std::vector<ValueFacts>& facts_ = sweep_.facts;
  std::vector<Demand>& demands_ = sweep_.demands;
  std::vector<GrowingKernel>& kernels_ = sweep_.kernels;
  std::vector<bool> is_stored_;  // Whether the caller wants each value to end a kernel.
  std::vector<Group> groups_;
  GroupOrder order_;
  SiblingFinder siblings_{sweep_};
};

}  // namespace

std::vector<Group> FormGroups(const Computation& computation, std::span<const Value> stored, const CostModel& costs) {
  return Grouper(computation, costs).Run(stored);
}

}  // namespace hlofarm::compiler
