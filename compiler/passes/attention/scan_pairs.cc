#include "compiler/passes/attention/scan_pairs.h"

#include <algorithm>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

std::optional<int64_t> IntegerConstant(const Instruction& op) {
  return op.opcode == kConstant && IsInteger(op.type()) ? std::optional(op.attr<Tensor>().GetInteger(0)) : std::nullopt;
}

// Whether the body's value counts from 0 to trips - 1, or the other way.
bool CountsTrips(const Graph& graph, const Instruction& loop, Value index, int64_t trips) {
  const Computation& body = *loop.bodies[kLoopBody];
  int64_t sign = 1;
  uint64_t first = 0;  // It may wrap on the way.
  while (body[index].opcode == kAdd || body[index].opcode == kSubtract) {
    const Values& x = body[index].operands;
    const int side = IntegerConstant(body[x[0]]) ? 0 : 1;
    const std::optional<int64_t> constant = IntegerConstant(body[x[side]]);
    if (!constant) return false;
    const bool subtracts = body[index].opcode == kSubtract;
    first += static_cast<uint64_t>(*constant) * (subtracts && side == 1 ? -sign : sign);
    if (subtracts && side == 0) sign = -sign;
    index = x[1 - side];
  }
  if (body[index].opcode != kParameter || TripCount(graph.computation(), loop) != trips) return false;
  const std::optional<int64_t> start = IntegerConstant(graph[loop.operands[body[index].index()]]);
  const Instruction& next = body[body.results[body[index].index()]];
  const bool steps = next.opcode == kAdd && next.operands[0] == index && IntegerConstant(body[next.operands[1]]) == 1;
  return start && steps && first + static_cast<uint64_t>(*start) * sign == (sign > 0 ? 0 : trips - 1);
}

// Whether the op reads or writes one whole layer of the stack. If `index` is set, that must be its number.
bool TakesLayer(const Computation& body, const Instruction& op, Value stack, Value& index) {
  const bool writes = op.opcode == kDynamicUpdateSlice;
  const Dims& dims = body.shape(stack).dims;
  if ((!writes && op.opcode != kDynamicSlice) || op.operands[0] != stack || dims.empty()) return false;
  if ((writes ? body.shape(op.operands[1]) : op.shape).dims != WithDim(dims, 0, 1)) return false;
  if (index == kNoValue) index = op.operands[writes ? 2 : 1];
  return index == op.operands[writes ? 2 : 1];
}

// A loop, with the readers of its body's values.
struct Loop {
  explicit Loop(const Instruction& op) : op(op), condition(*op.bodies[kLoopCondition]), body(*op.bodies[kLoopBody]) {}

  bool IsReadByCondition(size_t slot) const {
    return !condition.Readers(condition.computation().parameters[slot]).empty();
  }
  bool OnlyWrites(size_t slot, Value& index) const {
    const Value stack = body.computation().parameters[slot];
    const Value update = body.computation().results[slot];
    return !IsReadByCondition(slot) && body.Readers(stack) == Values{update} && body.Readers(update).size() == 1 &&
           body[update].opcode == kDynamicUpdateSlice && TakesLayer(body.computation(), body[update], stack, index);
  }
  bool OnlyReads(size_t slot, Value& index) const {
    const Value stack = body.computation().parameters[slot];
    const auto reads_layer = [&](Value reader) {
      return reader != kNoValue && body[reader].opcode == kDynamicSlice &&
             TakesLayer(body.computation(), body[reader], stack, index);
    };
    const Values& readers = body.Readers(stack);
    return !IsReadByCondition(slot) && IsInvariant(op, slot) &&
           std::ranges::count_if(readers, reads_layer) == std::ssize(readers) - 1;
  }

  const Instruction& op;
  const Graph condition;
  const Graph body;
};

}  // namespace

std::optional<ScanPair> FindScanPair(const Graph& graph, Value forward) {
  const std::optional<int64_t> trips = TripCount(graph.computation(), graph[forward]);
  if (!trips || graph[forward].is_array()) return std::nullopt;
  const Loop writer(graph[forward]);
  std::map<Value, std::map<size_t, size_t>> stacks_by_reader;
  Value forward_index = kNoValue;
  for (const Value stack : graph.Readers(forward)) {
    const Values& readers = graph.Readers(stack);
    if (readers.size() != 1 || readers[0] == kNoValue || graph[readers[0]].opcode != kWhile) continue;
    if (graph.dims(stack).empty() || graph.dims(stack)[0] != trips) continue;
    if (!writer.OnlyWrites(graph[stack].index(), forward_index)) continue;
    const Values& state = graph[readers[0]].operands;
    stacks_by_reader[readers[0]][std::ranges::find(state, stack) - state.begin()] = graph[stack].index();
  }
  if (stacks_by_reader.empty() || !CountsTrips(graph, writer.op, forward_index, *trips)) return std::nullopt;
  const auto& [backward, stacks] = *stacks_by_reader.begin();
  ScanPair pair{forward, backward, *trips, forward_index};
  const Loop reader(graph[backward]);
  for (const auto& stack : stacks) {
    if (reader.OnlyReads(stack.first, pair.backward_index)) pair.stacks.insert(stack);
  }
  const bool is_pair = !pair.stacks.empty() && !reader.op.is_array() && pair.backward_index != kNoValue &&
                       CountsTrips(graph, reader.op, pair.backward_index, *trips);
  return is_pair ? std::optional(pair) : std::nullopt;
}

}  // namespace hlofarm::compiler::attention
