#include "compiler/fusion/plans.h"

#include <algorithm>
#include <optional>

#include "absl/functional/function_ref.h"
#include "compiler/cost/kernel_work.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// A plan saves operations at the price of bytes and launches. The cost model may be off between those by this factor.
constexpr double kErrorOfRates = 3;
// With that error in its favour, a promising plan takes at most this part of the kernel's time.
constexpr double kMaxPromisingTime = 0.9;
// A plan that stores more than this is promising only if it divides the time by more than it multiplies the memory.
constexpr int64_t kFreeBytes = 1 << 20;
// A value counts as repeated if each element is computed this many times.
constexpr double kMinRepeats = 1.5;
constexpr int kMinOpsToHalve = 48;
constexpr size_t kMaxStoredBetweenHalves = 4;

bool IsComputed(const Instruction& op) {
  return op.shapes()[0].Count() > 1 &&
         (op.opcode == kReduce || (Has(op.opcode, kElementwise) && op.opcode != kConvert));
}

// Returns the computed values that are `wanted`, except those that are needed only for others of them.
std::vector<Value> LastWanted(const Computation& body, absl::FunctionRef<bool(Value)> wanted) {
  std::vector<bool> is_read(body.size());
  for (const Value result : body.results) is_read[result] = true;
  std::vector<Value> found;
  for (Value value = body.size() - 1; value >= 0; --value) {
    if (!is_read[value]) continue;
    if (IsComputed(body[value]) && wanted(value)) {
      found.insert(found.begin(), value);
      continue;
    }
    for (const Value operand : body[value].operands) is_read[operand] = true;
  }
  return found;
}

// Finds the costly values that the kernel computes several times over.
std::vector<Value> FindRepeated(const Computation& body, const std::vector<Evaluations>& evaluations) {
  std::vector<bool> is_costly(body.size());
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    if (op.shapes()[0].Count() == 1 || ReducesRows(body, op)) continue;
    is_costly[value] =
        Has(op.opcode, kCostly) || std::ranges::any_of(op.operands, [&](Value operand) { return is_costly[operand]; });
  }
  return LastWanted(body, [&](Value value) {
    const auto elements = static_cast<double>(body[value].shapes()[0].Count());
    return is_costly[value] && evaluations[value].count >= kMinRepeats * elements;
  });
}

std::vector<Value> FindReductions(const Computation& body) {
  std::vector<Value> found;
  for (Value value = 0; value < body.size(); ++value) {
    if (body[value].opcode == kReduce) found.push_back(value);
  }
  return found;
}

// Finds the place in the middle third of a large kernel that the fewest computed values cross, and returns those.
std::vector<Value> FindMiddle(const Computation& body) {
  if (std::ranges::count_if(body.instructions, IsComputed) < kMinOpsToHalve) return {};
  std::vector<Value> last_reader(body.size());
  for (Value value = 0; value < body.size(); ++value) {
    for (const Value operand : body[value].operands) last_reader[operand] = value;
  }
  std::vector<Value> crossing;
  std::vector<Value> fewest;
  for (Value value = 0; value < 2 * body.size() / 3; ++value) {
    if (IsComputed(body[value])) crossing.push_back(value);
    std::erase_if(crossing, [&](Value earlier) { return last_reader[earlier] <= value; });
    const size_t most = fewest.empty() ? kMaxStoredBetweenHalves : fewest.size() - (value > body.size() / 2 ? 1 : 0);
    if (value >= body.size() / 3 && !crossing.empty() && crossing.size() <= most) fewest = crossing;
  }
  return fewest;
}

// Returns the time of a kernel if its operations are as slow as the cost model's error allows.
double SecondsWithSlowOperations(const Computation& body, const CostModel& costs) {
  WorkCounts work = CountKernelWork(body, costs);
  work.operations *= kErrorOfRates;
  return costs.Seconds(work);
}

// What the kernels of a plan take together.
struct PlanCost {
  double seconds = 0;
  int64_t stored_bytes = 0;
};

PlanCost CostOf(const Computation& fused, const CostModel& costs) {
  PlanCost cost;
  for (const Instruction& call : fused.instructions) {
    if (call.opcode != kCall) continue;
    cost.seconds += SecondsWithSlowOperations(*call.bodies[0], costs);
    for (const Shape& shape : call.shapes()) cost.stored_bytes += shape.Bytes();
  }
  for (const Value result : fused.results) cost.stored_bytes -= fused.shape(result).Bytes();
  return cost;
}

}  // namespace

std::vector<FusionPlan> ListPlans(const Computation& body, const CostModel& costs) {
  const std::vector<Evaluations> evaluations = CountEvaluations(body, costs);
  const FusionPlan choices[] = {
      {"repeated", FindRepeated(body, evaluations)},
      {"gathered", LastWanted(body, [&](Value value) { return evaluations[value].gathered > 0; })},
      {"reductions", FindReductions(body)},
      {"halves", FindMiddle(body)},
  };
  std::vector<FusionPlan> plans;
  std::optional<size_t> best;
  double best_seconds = kMaxPromisingTime * SecondsWithSlowOperations(body, costs);
  const int64_t own_bytes = InterfaceBytes(body);
  for (const FusionPlan& plan : choices) {
    if (plan.stored.empty() || std::ranges::count(plans, plan.stored, &FusionPlan::stored) > 0) continue;
    const Computation fused = FuseAndStore(body, plan.stored, costs);
    const PlanCost cost = CostOf(fused, costs);
    // A computation has no buffer for a constant that lies between its kernels.
    if (fused.Count(kCall) < 2 || fused.Count(kConstant) > 0 || cost.stored_bytes > kFreeBytes + own_bytes) continue;
    const double growth = cost.stored_bytes > kFreeBytes ? 1 + static_cast<double>(cost.stored_bytes) / own_bytes : 1;
    if (cost.seconds * growth < best_seconds) {
      best = plans.size();
      best_seconds = cost.seconds * growth;
    }
    plans.push_back(plan);
  }
  if (best) plans[*best].promising = true;
  return plans;
}

}  // namespace hlofarm::compiler
