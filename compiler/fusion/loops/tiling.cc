#include "compiler/fusion/loops/tiling.h"

#include <algorithm>

#include "compiler/fusion/fusion.h"
#include "compiler/fusion/loops/tile_copier.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// State up to this size is copied into the kernel's own memory, and out again.
constexpr int64_t kMaxCopiedBytes = 16 << 10;

Value FindLoop(const Computation& kernel) {
  return static_cast<Value>(std::ranges::find(kernel.instructions, kWhile, &Instruction::opcode) -
                            kernel.instructions.begin());
}

// Returns the slot of the loop's state that a value of the kernel is, if it is one.
std::optional<size_t> SlotOf(const Computation& kernel, Value value) {
  if (ProducerOf(kernel, value) != FindLoop(kernel)) return std::nullopt;
  return kernel[value].opcode == kGetResult ? kernel[value].index() : 0;
}

// Lets the leading results take over the leading operands, while they are the same state and of a kind up to `last`.
void UpdateInPlace(const Computation& kernel, StateKind last, TileComputation& tile) {
  const Instruction& loop = kernel[FindLoop(kernel)];
  const std::vector<StateKind> kinds = KindsOfState(loop);
  for (int& next = tile.in_place; next < std::min(kernel.parameters.size(), kernel.results.size()); ++next) {
    const std::optional<size_t> slot = SlotOf(kernel, kernel.results[next]);
    if (!slot || kinds[*slot] > last || loop.operands[*slot] != kernel.parameters[next]) return;
    tile.donations.push_back({next, next});
  }
}

// Returns the vector of `extent` predicates for which the condition asks whether any holds, in one stage or several.
std::optional<Value> FindAnyOf(const Computation& condition, int64_t extent) {
  Value value = condition.results[0];
  while (condition.shape(value).dims != Dims{extent}) {
    const Instruction& op = condition[value];
    const auto is_negative = [](int64_t amount) { return amount < 0; };
    const bool is_any = op.opcode == kReduce && CombinerOf(*op.bodies[0]) == kOr;
    const bool extends =
        op.opcode == kPad && std::ranges::none_of(Join(op.attr<PadAttr>().low, op.attr<PadAttr>().high), is_negative);
    if (is_any || extends) {
      const Instruction& fill = condition[op.operands[1]];
      if (fill.opcode != kConstant || fill.attr<Tensor>().GetInteger(0) != 0) return std::nullopt;
    } else if (op.opcode != kReshape) {
      return std::nullopt;
    }
    value = op.operands[0];
  }
  return value;
}

// Under vmap, a loop goes on while any element's predicate holds, and leaves the others' state as it is. A tile may
// then stop once its own predicates are false. Returns them if the loop has that form, with each slot cut along `axes`.
std::optional<Value> FindPredicates(const Instruction& loop, const Dims& axes, int64_t extent) {
  const Computation& condition = *loop.bodies[kLoopCondition];
  const std::optional<Value> found = FindAnyOf(condition, extent);
  if (!found) return std::nullopt;

  // Simplifying the two bodies as one merges the predicates with the body's own copy of them.
  Computation predicates = condition;
  predicates.results = {*found};
  Builder builder;
  const auto state = ListOf<Values>(loop.shapes(), [&](const Shape& shape) { return builder.Parameter(shape); });
  Values results = builder.Inline(*loop.bodies[kLoopBody], state);
  results.push_back(builder.Inline(predicates, state)[0]);
  const Computation both = Simplify(builder.Finish(results));
  for (size_t slot = 0; slot < axes.size(); ++slot) {
    if (IsInvariant(loop, slot)) continue;
    const Instruction& next = both[both.results[slot]];
    if (axes[slot] == kWhole || next.opcode != kSelect || next.operands[2] != both.parameters[slot])
      return std::nullopt;
    Part mask{next.operands[0], axes[slot]};
    while (both[mask.value].opcode == kBroadcast || both[mask.value].opcode == kReshape) {
      const std::optional<Dims> earlier = OperandAxes(both, both[mask.value], mask.axis);
      if (!earlier || earlier->front() == kWhole) return std::nullopt;
      mask = {both[mask.value].operands[0], earlier->front()};
    }
    if (mask.value != both.results.back()) return std::nullopt;
  }
  return found;
}

// Builds the computation of one tile. The tile's start becomes the last slot of the state.
class Tiler {
 public:
  Tiler(const Computation& kernel, const Tiles& tiles)
      : kernel_(kernel), loop_(kernel[FindLoop(kernel)]), body_(*loop_.bodies[kLoopBody]), tiles_(tiles) {
    UpdateInPlace(kernel_, StateKind::kStacked, tile_);
    for (const Donation& donation : tile_.donations)
      is_shared_[*SlotOf(kernel_, kernel_.results[donation.result])] = true;
    for (size_t slot = 0; slot < loop_.operands.size(); ++slot) axes_.push_back(ChooseAxis(slot));
  }

  std::optional<TileComputation> Run() && {
    Builder builder;
    const auto add_parameter = [&](Value like) { return builder.Parameter(kernel_.shape(like)); };
    const auto operands =
        ListOf<std::vector<Part>>(kernel_.parameters, [&](Value x) { return Part{add_parameter(x)}; });
    const auto outputs = ListOf<Values>(kernel_.results, add_parameter);
    const TileBounds bounds{builder.Parameter({Type::kS32, {}}), tiles_.size};
    const Values first = Copy(builder, kernel_, operands, AsState(loop_.operands), bounds);
    const Values last =
        AddLoop(builder, Concat(first, {bounds.start}), [&](Builder& inner, size_t part, const Values& parameters) {
          const TileBounds inside{parameters.back(), tiles_.size};
          return part == kLoopBody ? AddBody(inner, AsState(parameters), inside)
                                   : Values{AddCondition(inner, AsState(parameters), inside)};
        });
    Values results;
    for (int result = 0; result < std::ssize(outputs); ++result) {
      const std::optional<size_t> slot = SlotOf(kernel_, kernel_.results[result]);
      if (!slot || mixes_tiles_) return std::nullopt;
      results.push_back(last[*slot]);
      if (is_shared_[*slot] || axes_[*slot] == kWhole) continue;
      const Values starts = StartsOfTile(builder, bounds, loop_.shapes()[*slot].rank(), axes_[*slot]);
      results.back() = builder.DynamicUpdateSlice(outputs[result], last[*slot], starts);
      tile_.donations.push_back({static_cast<int>(operands.size()) + result, result});
    }
    tile_.computation = Simplify(builder.Finish(results));
    return std::move(tile_);
  }

 private:
  // This guesses from the sizes. If it is wrong, copying finds that the tiles mix.
  int64_t ChooseAxis(size_t slot) const {
    const Instruction& next = body_[body_.results[slot]];
    for (int64_t axis = 0; axis < next.shape.rank() && !IsInvariant(loop_, slot); ++axis) {
      if (next.shape.dims[axis] == tiles_.extent && (next.opcode == kParameter || OperandAxes(body_, next, axis)))
        return axis;
    }
    return kWhole;
  }

  // Pairs a value for each slot with the axis along which a tile holds that slot.
  std::vector<Part> AsState(std::span<const Value> values) const {
    std::vector<Part> state;
    for (size_t slot = 0; slot < axes_.size(); ++slot)
      state.push_back({values[slot], is_shared_[slot] ? kWhole : axes_[slot]});
    return state;
  }

  // If the tiles mix, this notes that and returns zeros, so that building can go on.
  Values Copy(Builder& builder, const Computation& source, std::span<const Part> arguments,
              std::span<const Part> wanted, const TileBounds& bounds) {
    if (std::optional<Values> copies = CopyTile(builder, source, arguments, wanted, bounds)) return *std::move(copies);
    mixes_tiles_ = true;
    return ListOf<Values>(wanted, [&](const Part& part) { return builder.Zeros(source.shape(part.value)); });
  }

  Value AddCondition(Builder& builder, const std::vector<Part>& state, const TileBounds& bounds) {
    const Computation& condition = *loop_.bodies[kLoopCondition];
    const std::optional<Value> predicates = FindPredicates(loop_, axes_, tiles_.extent);
    const Part wanted = predicates ? Part{*predicates, 0} : Part{condition.results[0]};
    const Value copy = Copy(builder, condition, state, std::span(&wanted, 1), bounds)[0];
    return predicates ? builder.Reduce(kOr, copy, builder.ZeroFor(copy), {0}) : copy;
  }

  Values AddBody(Builder& builder, const std::vector<Part>& state, const TileBounds& bounds) {
    // For a shared slot, the tile needs the update and its starts, which follow the other slots.
    std::vector<Part> wanted = AsState(body_.results);
    for (size_t slot = 0; slot < state.size(); ++slot) {
      if (!is_shared_[slot]) continue;
      const Values& operands = body_[body_.results[slot]].operands;
      wanted[slot] = {operands[1], axes_[slot]};
      for (const Value start : std::span(operands).subspan(2)) wanted.push_back({start});
    }
    const Values copies = Copy(builder, body_, state, wanted, bounds);
    auto next_start = copies.begin() + std::ssize(state);
    Values results(copies.begin(), next_start);
    for (size_t slot = 0; slot < state.size(); ++slot) {
      if (!is_shared_[slot]) continue;
      Values starts(next_start, next_start + loop_.shapes()[slot].rank());
      next_start += std::ssize(starts);
      if (axes_[slot] != kWhole) starts[axes_[slot]] = builder.Convert(bounds.start, builder.type(starts[0]));
      results[slot] = builder.DynamicUpdateSlice(state[slot].value, copies[slot], starts);
    }
    return Concat(std::move(results), {bounds.start});
  }

  const Computation& kernel_;
  const Instruction& loop_;
  const Computation& body_;
  const Tiles tiles_;
  TileComputation tile_;
  Dims axes_;  // The axis along which each slot is cut.
  // Whether all tiles write into one whole array for the slot, in place of holding a part each.
  std::vector<bool> is_shared_ = std::vector<bool>(loop_.operands.size());
  bool mixes_tiles_ = false;
};

}  // namespace

std::vector<StateKind> KindsOfState(const Instruction& loop) {
  const Computation& condition = *loop.bodies[kLoopCondition];
  const Computation& body = *loop.bodies[kLoopBody];
  const std::vector<Value> readers_in_condition = FindOnlyUsers(condition);
  const std::vector<Value> readers = FindOnlyUsers(body);
  std::vector<bool> is_operand(body.size());
  for (const Instruction& op : body.instructions) {
    for (const Value operand : op.operands) is_operand[operand] = true;
  }
  std::vector<StateKind> kinds;
  for (size_t slot = 0; slot < loop.operands.size(); ++slot) {
    const Value result = body.results[slot];
    const Instruction& next = body[ProducerOf(body, result)];
    const bool may_keep_some = UpdatesInPlace(next.opcode) || Has(next.opcode, kControlFlow) || next.opcode == kReshape;
    if (!may_keep_some || body.shape(result).Bytes() <= kMaxCopiedBytes) {
      kinds.push_back(StateKind::kOther);
      continue;
    }
    const bool is_only_written = next.opcode == kDynamicUpdateSlice && next.operands[0] == body.parameters[slot] &&
                                 readers[body.parameters[slot]] == result && !is_operand[result] &&
                                 std::ranges::count(body.results, result) == 1 &&
                                 readers_in_condition[condition.parameters[slot]] == kNoValue;
    // The starts must be wide enough for that of a tile.
    const bool is_stacked = is_only_written && BitWidth(body[next.operands[2]].type()) >= BitWidth(Type::kS32);
    kinds.push_back(is_stacked ? StateKind::kStacked : StateKind::kUpdated);
  }
  return kinds;
}

std::vector<TiledAxis> AxesToTry(const Computation& kernel) {
  const Instruction& loop = kernel[FindLoop(kernel)];
  const Computation& body = *loop.bodies[kLoopBody];
  const std::vector<StateKind> kinds = KindsOfState(loop);
  Shape largest;
  for (size_t slot = 0; slot < kinds.size(); ++slot) {
    const Value next = body.results[slot];
    const Shape& written = body.shape(kinds[slot] == StateKind::kStacked ? body[next].operands[1] : next);
    if (!IsInvariant(loop, slot) && written.Count() > largest.Count()) largest = written;
  }
  std::vector<TiledAxis> axes;
  for (const int64_t extent : largest.dims) {
    if (extent > 1 && extent <= INT32_MAX && std::ranges::count(axes, extent, &TiledAxis::extent) == 0)
      axes.push_back({extent, largest.Count() / extent});
  }
  return axes;
}

TileComputation AsOneTile(const Computation& kernel) {
  TileComputation tile{.computation = kernel};
  UpdateInPlace(kernel, StateKind::kUpdated, tile);
  return tile;
}

std::optional<TileComputation> CutIntoTiles(const Computation& kernel, const Tiles& tiles) {
  return Tiler(kernel, tiles).Run();
}

}  // namespace hlofarm::compiler
