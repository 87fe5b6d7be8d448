#include "compiler/passes/stack_updates.h"

#include <algorithm>
#include <map>

#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// A smaller layer is copied in the time that a kernel takes to start.
constexpr int64_t kMinLayerBytes = 64 << 10;
constexpr int64_t kMinElementsForEachUpdated = 8;

Value SkipReshapes(const Computation& computation, Value value) {
  while (computation[value].opcode == kReshape) value = computation[value].operands[0];
  return value;
}

// A small update of one layer of a stack.
struct LayerUpdate {
  Value update;
  Value stack;
  int64_t layer;
};

std::optional<LayerUpdate> AsLayerUpdate(const Computation& computation, Value value) {
  value = SkipReshapes(computation, value);
  const Instruction& update = computation[value];
  if (!UpdatesInPlace(update.opcode) || !update.is_array() || update.shape.Bytes() < kMinLayerBytes ||
      kMinElementsForEachUpdated * computation.shape(UpdatesOf(update)).Count() > update.shape.Count()) {
    return std::nullopt;
  }
  // The layer's number joins the indices.
  const Type index_type = computation[update.operands[update.opcode == kScatter ? 1 : 2]].type();
  const Instruction& slice = computation[SkipReshapes(computation, update.operands[0])];
  if (slice.opcode != kSlice || BitWidth(index_type) < 32) return std::nullopt;
  const Dims& stack = computation.shape(slice.operands[0]).dims;
  if (slice.shape.dims != WithDim(stack, 0, 1) || stack != Join({stack[0]}, update.shape.dims)) return std::nullopt;
  return LayerUpdate{value, slice.operands[0], slice.attr<SliceAttr>().starts[0]};
}

// Returns the layer that the op overwrites in its first operand, if that is a constant.
std::optional<int64_t> ReplacedLayer(const Computation& computation, const Instruction& op) {
  if (!op.is_array() || op.shape.Count() == 0 || op.shape.rank() == 0 ||
      !ReplacesSlice(computation, op, op.shape.Count() / op.shape.dims[0])) {
    return std::nullopt;
  }
  const bool takes_first_dim = op.opcode == kScatter ? op.attr<IndexingAttr>().index_map == Dims{0} &&
                                                           op.attr<IndexingAttr>().collapsed_dims == Dims{0}
                                                     : computation.shape(UpdatesOf(op)).dims[0] == 1;
  if (!takes_first_dim) return std::nullopt;
  const Instruction& start = computation[SkipReshapes(computation, op.operands[op.opcode == kScatter ? 1 : 2])];
  return start.opcode == kConstant ? std::optional(start.attr<Tensor>().GetInteger(0)) : std::nullopt;
}

// Returns the updates whose layers the op puts back into their stack, if that is all that it does.
std::vector<LayerUpdate> FindPutBack(const Computation& computation, const Instruction& op) {
  if (const std::optional<int64_t> layer = ReplacedLayer(computation, op)) {
    const std::optional<LayerUpdate> found = AsLayerUpdate(computation, UpdatesOf(op));
    return found && found->stack == op.operands[0] && found->layer == *layer ? std::vector{*found}
                                                                             : std::vector<LayerUpdate>{};
  }
  if (op.opcode != kConcatenate || op.index() != 0) return {};
  std::vector<LayerUpdate> updates;
  for (const Value piece : op.operands) {
    const std::optional<LayerUpdate> found = AsLayerUpdate(computation, piece);
    if (!found || found->layer != std::ssize(updates) || computation.shape(found->stack) != op.shape) return {};
    updates.push_back(*found);
    if (found->stack != updates[0].stack) return {};
  }
  return updates;
}

// Adds the update of a layer as one of the stack.
Value UpdateStack(Builder& builder, Instruction update, Value stack, int64_t layer) {
  const auto number = static_cast<double>(layer);
  update.shape = builder.shape(stack);
  update.operands[0] = stack;
  if (update.opcode == kDynamicUpdateSlice) {
    update.operands[1] = builder.Reshape(update.operands[1], Join({1}, builder.dims(update.operands[1])));
    const Value start = builder.Scalar(builder.type(update.operands[2]), number);
    update.operands.insert(update.operands.begin() + 2, start);
    return builder.Add(std::move(update));
  }
  const Shape& indices = builder.shape(update.operands[1]);
  const int64_t last = indices.rank() - 1;
  const Value layers = builder.Splat({indices.type, WithDim(indices.dims, last, 1)}, number);
  update.operands[1] = builder.Concatenate({layers, update.operands[1]}, last);
  const auto shifted = [](const Dims& dims) { return ListOf<Dims>(dims, [](int64_t dim) { return dim + 1; }); };
  IndexingAttr attr = update.attr<IndexingAttr>();
  attr.collapsed_dims = Join({0}, shifted(attr.collapsed_dims));
  attr.index_map = Join({0}, shifted(attr.index_map));
  attr.operand_batching_dims = shifted(attr.operand_batching_dims);
  update.SetAttributes(std::move(attr));
  return builder.Add(std::move(update));
}

// Returns for each op what FindPutBack does. A layer that is read after its stack's next update would keep a whole
// version of the stack alive, so such layers are left as they are.
std::vector<std::vector<LayerUpdate>> FindPutBacks(const Computation& computation) {
  std::vector<std::vector<LayerUpdate>> put_backs(computation.size());
  std::vector<Value> last_reader(computation.size(), kNoValue);  // It may read through views, and is no put-back.
  std::vector<Value> next_update(computation.size(), computation.size());
  for (const Value result : computation.results) last_reader[result] = computation.size();
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Instruction& op = computation[value];
    put_backs[value] = FindPutBack(computation, op);
    for (const LayerUpdate& found : put_backs[value])
      next_update[found.stack] = std::min(next_update[found.stack], found.update);
    if (!put_backs[value].empty()) continue;
    const Value reader = IsStridedView(op.opcode) ? last_reader[value] : value;
    for (const Value operand : op.operands) last_reader[operand] = std::max(last_reader[operand], reader);
  }
  for (Value value = 0; value < computation.size(); ++value) {
    auto updates = ListOf<std::vector<Value>>(put_backs[value], [](const LayerUpdate& found) { return found.update; });
    std::ranges::sort(updates);
    updates.push_back(next_update[value]);
    const auto is_read_late = [&](Value update, Value next) { return last_reader[update] > next; };
    if (std::ranges::adjacent_find(updates, is_read_late) != updates.end()) put_backs[value].clear();
  }
  return put_backs;
}

Computation UpdateInPart(const Computation& computation) {
  const std::vector<std::vector<LayerUpdate>> put_backs = FindPutBacks(computation);
  std::map<Value, std::pair<LayerUpdate, Value>> moved;  // Each update, and the op that puts its layer back.
  std::vector<bool> is_taken(computation.size());        // Whether it is either of those.
  for (Value value = 0; value < computation.size(); ++value) {
    const std::vector<LayerUpdate>& updates = put_backs[value];
    if (std::ranges::any_of(updates, [&](const LayerUpdate& found) { return is_taken[found.update]; })) continue;
    is_taken[value] = !updates.empty();
    for (const LayerUpdate& found : updates) {
      is_taken[found.update] = true;
      moved.try_emplace(found.update, found, value);
    }
  }
  if (moved.empty()) return computation;
  Builder builder;
  // Until it is reached, the copy of an op that puts layers back is the stack with the updates so far.
  std::vector<Value> copies(computation.size(), kNoValue);
  for (const Value parameter : computation.parameters)
    copies[parameter] = builder.Parameter(computation.shape(parameter));
  for (Value value = 0; value < computation.size(); ++value) {
    if (copies[value] != kNoValue) continue;
    Instruction op = computation[value];
    builder.SetOrigin(op.origin);
    for (Value& operand : op.operands) operand = copies[operand];
    const auto entry = moved.find(value);
    if (entry == moved.end()) {
      copies[value] = builder.Add(std::move(op));
      continue;
    }
    const auto& [found, put_back] = entry->second;
    Value& stack = copies[put_back];
    stack = UpdateStack(builder, op, stack == kNoValue ? copies[found.stack] : stack, found.layer);
    copies[value] = builder.Reshape(builder.SliceInDim(stack, 0, found.layer, 1), op.shape.dims);
  }
  return Simplify(builder.Finish(ListOf<Values>(computation.results, [&](Value result) { return copies[result]; })));
}

}  // namespace

Computation UpdateStacksInPlace(const Computation& computation) {
  return ApplyEverywhere(computation, /*control_flow_only=*/true, UpdateInPart);
}

}  // namespace hlofarm::compiler
