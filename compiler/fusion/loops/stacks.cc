#include "compiler/fusion/loops/stacks.h"

#include <algorithm>
#include <map>

#include "compiler/fusion/fusion.h"
#include "compiler/fusion/loops/trip_counts.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/counted_loops.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/passes/simplifier.h"
#include "compiler/passes/stack_updates.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Each trip has steps of its own in the artifact, so these bound its size and the time to bind it.
constexpr int64_t kMaxTrips = 128;
constexpr int64_t kMaxLaidOutInstructions = 1 << 18;
// Copying slices smaller than this in all takes no longer than starting a trip's steps.
constexpr int64_t kMinBytesInTrip = 256 << 10;
// These bound the arithmetic that is followed to find where a slice starts.
constexpr int64_t kMaxKnownElements = 1024;
constexpr int kMaxKnownDepth = 32;

// Computes the values of a loop's body that follow from constants alone, such as functions of its counter.
class KnownValues {
 public:
  KnownValues(const Builder& outer, const Instruction& loop) : outer_(outer), loop_(loop) {}

  // Asking for the trips in order keeps the recursion shallow.
  std::optional<Tensor> Find(Value value, int64_t trip, int depth = 0) {
    if (const auto found = known_.find({value, trip}); found != known_.end()) return found->second;
    if (depth > kMaxKnownDepth) return std::nullopt;
    std::optional<Tensor> result = Compute(value, trip, depth + 1);
    return known_[{value, trip}] = std::move(result);
  }

 private:
  // In this trip, a value is one of the computation around the loop.
  static constexpr int64_t kBeforeLoop = -1;

  std::optional<Tensor> Compute(Value value, int64_t trip, int depth) {
    const Computation& body = *loop_.bodies[kLoopBody];
    const Instruction& op = trip == kBeforeLoop ? outer_[value] : body[value];
    if (!op.is_array() || op.shape.Count() > kMaxKnownElements || IsFloat(op.type())) return std::nullopt;
    if (op.opcode == kConstant) return op.attr<Tensor>();
    if (op.opcode == kParameter) {
      if (trip == kBeforeLoop) return std::nullopt;
      return Find(trip == 0 ? loop_.operands[op.index()] : body.results[op.index()], trip - 1, depth);
    }
    if (op.opcode != kIota && !Has(op.opcode, kElementwise) && !Has(op.opcode, kMovesData)) return std::nullopt;
    std::vector<Tensor> operands;
    for (const Value operand : op.operands) {
      std::optional<Tensor> known = Find(operand, trip, depth);
      if (!known) return std::nullopt;
      operands.push_back(*std::move(known));
    }
    return EvaluateInstruction(op, operands)[0];
  }

  const Builder& outer_;
  const Instruction& loop_;
  std::map<std::pair<Value, int64_t>, std::optional<Tensor>> known_;
};

// The rows of a stack that the trips touch.
struct Slices {
  int64_t rows = 0;
  std::vector<int64_t> starts;  // One for each trip.
  friend bool operator==(const Slices&, const Slices&) = default;

  bool CoverEachRowOnce(const Shape& stack) const {
    std::vector<int64_t> sorted = starts;
    std::ranges::sort(sorted);
    for (int64_t place = 0; place < std::ssize(sorted); ++place) {
      if (sorted[place] != place * rows) return false;
    }
    return std::ssize(sorted) * rows == stack.dims[0];
  }
};

bool IsIndexing(Opcode opcode) { return opcode == kGather || opcode == kScatter; }

// Returns the place of a dynamic slice's or an update's first start among its operands.
size_t FirstStartOf(const Instruction& op) { return op.opcode == kDynamicSlice ? 1 : 2; }

// Whether the indices are others, of which some are put out of bounds, as lower-scatters does to skip their updates.
bool SkipsSome(const Computation& owner, const Instruction& indices) {
  if (indices.opcode != kSelect || owner[indices.operands[2]].opcode != kBroadcast) return false;
  const Instruction& other = owner[owner[indices.operands[2]].operands[0]];
  return other.opcode == kConstant && other.shape.rank() == 0 && other.attr<Tensor>().GetDouble(0) < 0;
}

// Adds indices that differ from those that RowOfIndices accepted in that they pick the first row.
Value InFirstRow(Builder& builder, Value value) {
  Instruction indices = builder[value];
  if (indices.shape.dims.back() == 1) return builder.Zeros(indices.shape);
  if (indices.opcode == kSelect) {
    indices.operands[1] = InFirstRow(builder, indices.operands[1]);
  } else {
    indices.operands[0] = builder.Zeros(builder.shape(indices.operands[0]));
  }
  return builder.Add(std::move(indices));
}

// Returns the scalar with which all indices of a gather or a scatter begin, if that picks a single row.
Value RowOfIndices(const Computation& body, const Instruction& op) {
  const auto& attr = op.attr<IndexingAttr>();
  if (attr.index_map.empty() || attr.index_map[0] != 0 || !Contains(attr.collapsed_dims, 0)) return kNoValue;
  Value row = op.operands[1];
  if (attr.index_map.size() > 1) {
    if (op.opcode == kScatter && SkipsSome(body, body[row])) row = body[row].operands[1];
    if (body[row].opcode != kConcatenate || body[row].index() != body.shape(row).rank() - 1) return kNoValue;
    row = body[row].operands[0];
    if (body.shape(row).dims.back() != 1) return kNoValue;
  }
  while (body[row].opcode == kBroadcast || body[row].opcode == kReshape) row = body[row].operands[0];
  return body.shape(row).Count() == 1 ? row : kNoValue;
}

// Returns the array that the value is a small change of. A select counts if it repeats its new elements.
Value OriginOf(const Computation& body, Value value) {
  while (true) {
    const Instruction& op = body[value];
    const bool selects =
        op.opcode == kSelect && body[op.operands[1]].opcode == kBroadcast && !body[op.operands[1]].dims().empty();
    if (!selects && op.opcode != kReshape && !UpdatesInPlace(op.opcode)) return value;
    value = op.operands[selects ? 2 : 0];
  }
}

// Finds the stacks of one loop, and rewrites it.
class StackSlicer {
 public:
  StackSlicer(Builder& outer, const Instruction& loop, const LoopContext& context)
      : outer_(outer),
        loop_(loop),
        body_(*loop.bodies[kLoopBody]),
        context_(context),
        known_(outer, loop),
        slot_of_(body_.size(), kNoSlot),
        slots_(loop.operands.size()) {}

  std::optional<Values> Run(int64_t alignment) && {
    FollowState();
    int64_t bytes_in_trip = 0;
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      slots_[slot].is_stack &= HasAlignedSlices(slot, alignment);
      if (slots_[slot].is_stack) bytes_in_trip += ShapeInBody(slot).Bytes();
    }
    if (bytes_in_trip < kMinBytesInTrip) return std::nullopt;
    for (size_t slot = 0; slot < slots_.size(); ++slot) FindSourceOfFilled(slot);
    return AddSlicedLoop();
  }

 private:
  static constexpr int kNoSlot = -1;

  struct Slot {
    bool is_stack = true;
    Slices slices;
    bool is_filled = false;     // Whether the trips overwrite all of it without reading it.
    int merged_into = kNoSlot;  // The filled stack that takes this one's place.
  };

  std::optional<Slices> SlicesOf(const Instruction& op) {
    const bool is_dynamic = op.opcode == kDynamicSlice || op.opcode == kDynamicUpdateSlice;
    if (!is_dynamic && !(IsIndexing(op.opcode) && op.is_array())) return std::nullopt;
    const Value start = is_dynamic ? op.operands[FirstStartOf(op)] : RowOfIndices(body_, op);
    if (start == kNoValue) return std::nullopt;
    Slices slices{is_dynamic ? (op.opcode == kDynamicSlice ? op.shape : body_.shape(UpdatesOf(op))).dims[0] : 1};
    for (int64_t trip = 0; trip < *context_.trips; ++trip) {
      const std::optional<Tensor> known = known_.Find(start, trip);
      if (!known) return std::nullopt;
      // Out of bounds, some of these ops clamp and others skip.
      const int64_t row = known->GetInteger(0);
      if (row < 0 || row > body_.shape(op.operands[0]).dims[0] - slices.rows) return std::nullopt;
      slices.starts.push_back(row);
    }
    return slices;
  }

  // Follows each slot through its updates, and rules out those that are used in any other way than by their slices.
  void FollowState() {
    for (Value value = 0; value < body_.size(); ++value) {
      const Instruction& op = body_[value];
      if (op.opcode == kParameter && op.shape.rank() > 0) slot_of_[value] = static_cast<int>(op.index());
      for (size_t place = 0; place < op.operands.size(); ++place) {
        const int slot = slot_of_[op.operands[place]];
        if (slot == kNoSlot || !slots_[slot].is_stack) continue;
        Slot& state = slots_[slot];
        const std::optional<Slices> slices = place == 0 ? SlicesOf(op) : std::nullopt;
        state.is_stack = slices && (state.slices.starts.empty() || state.slices == *slices);
        if (!state.is_stack) continue;
        state.slices = *slices;
        if (UpdatesInPlace(op.opcode)) slot_of_[value] = slot;
      }
    }
    for (int slot = 0; slot < std::ssize(slots_); ++slot) {
      const int source = slot_of_[body_.results[slot]];
      if (source == slot) continue;
      slots_[slot].is_stack = false;
      if (source != kNoSlot) slots_[source].is_stack = false;
    }
  }

  int64_t RowBytes(size_t slot) const { return loop_.shapes()[slot].Bytes() / loop_.shapes()[slot].dims[0]; }

  bool HasAlignedSlices(size_t slot, int64_t alignment) const {
    const std::vector<int64_t>& starts = slots_[slot].slices.starts;
    return !starts.empty() && loop_.shapes()[slot].Count() > 0 &&
           std::ranges::all_of(starts, [&](int64_t row) { return row * RowBytes(slot) % alignment == 0; });
  }

  Shape ShapeInBody(size_t slot) const {
    const Shape& whole = loop_.shapes()[slot];
    if (slots_[slot].merged_into != kNoSlot) return {whole.type, {0}};
    return slots_[slot].is_stack ? Shape{whole.type, WithDim(whole.dims, 0, slots_[slot].slices.rows)} : whole;
  }

  // Notes whether the slot is filled, and if so, whether with updates of the slices of a stack that does not change.
  void FindSourceOfFilled(size_t slot) {
    Slot& state = slots_[slot];
    const Instruction& last = body_[body_.results[slot]];
    state.is_filled = state.is_stack && ReplacesSlice(body_, last, ShapeInBody(slot).Count()) &&
                      only_users_[body_.parameters[slot]] == body_.results[slot] &&

                      state.slices.CoverEachRowOnce(loop_.shapes()[slot]);
    if (!state.is_filled) return;
    const Value origin = OriginOf(body_, UpdatesOf(last));
    const int source = body_[origin].opcode == kDynamicSlice ? slot_of_[body_[origin].operands[0]] : kNoSlot;
    if (source != kNoSlot && slots_[source].is_stack && IsInvariant(loop_, source) &&
        slots_[source].slices == state.slices && loop_.shapes()[source] == loop_.shapes()[slot] &&
        slots_[source].merged_into == kNoSlot) {
      slots_[source].merged_into = static_cast<int>(slot);
    }
  }

  // Adds an op on a stack as one on its slice, which is the op's first operand already.
  static Value AddOnSlice(Builder& builder, Instruction op) {
    if (UpdatesInPlace(op.opcode)) op.shape = builder.shape(op.operands[0]);
    if (ReplacesSlice(builder, op, op.shape.Count())) return builder.Reshape(UpdatesOf(op), op.shape.dims);
    if (IsIndexing(op.opcode)) {
      op.operands[1] = InFirstRow(builder, op.operands[1]);
    } else {
      Value& start = op.operands[FirstStartOf(op)];
      start = builder.ZeroFor(start);
    }
    const std::optional<Value> simpler = SimplifyMovement(builder, op);
    return simpler ? *simpler : builder.Add(std::move(op));
  }

  Computation SlicedBody() const {
    Builder builder;
    Values parameters;
    for (size_t slot = 0; slot < slots_.size(); ++slot) parameters.push_back(builder.Parameter(ShapeInBody(slot)));
    std::vector<Value> copies(body_.size());
    for (Value value = 0; value < body_.size(); ++value) {
      Instruction op = body_[value];
      if (op.opcode == kParameter) {
        const int merged_into = slots_[op.index()].merged_into;
        copies[value] = parameters[merged_into == kNoSlot ? op.index() : merged_into];
        continue;
      }
      const int slot = op.operands.empty() ? kNoSlot : slot_of_[op.operands[0]];
      for (Value& operand : op.operands) operand = copies[operand];
      builder.SetOrigin(op.origin);
      const bool is_on_stack = slot != kNoSlot && slots_[slot].is_stack;
      copies[value] = is_on_stack ? AddOnSlice(builder, std::move(op)) : builder.Add(std::move(op));
    }
    Values results;
    for (size_t slot = 0; slot < slots_.size(); ++slot)
      results.push_back(slots_[slot].merged_into == kNoSlot ? copies[body_.results[slot]] : parameters[slot]);
    return builder.Finish(results);
  }

  Tensor OffsetsOfSlices() const {
    const int64_t slots = std::ssize(slots_);
    Tensor offsets(Shape{Type::kS64, {*context_.trips, slots}});
    for (int64_t slot = 0; slot < slots; ++slot) {
      if (!slots_[slot].is_stack || slots_[slot].merged_into != kNoSlot) continue;
      for (int64_t trip = 0; trip < *context_.trips; ++trip)
        offsets.SetInteger(trip * slots + slot, slots_[slot].slices.starts[trip] * RowBytes(slot));
    }
    return offsets;
  }

  Values AddSlicedLoop() {
    Instruction sliced = loop_;
    std::vector<Shape> shapes(loop_.shapes().begin(), loop_.shapes().end());
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slots_[slot].is_filled || slots_[slot].merged_into != kNoSlot)
        sliced.operands[slot] = outer_.Constant(Tensor(Shape{shapes[slot].type, {0}}));
    }
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slots_[slot].merged_into == kNoSlot) continue;
      sliced.operands[slots_[slot].merged_into] = loop_.operands[slot];
      shapes[slot] = ShapeInBody(slot);
    }
    sliced.SetShapes(std::move(shapes));
    sliced.bodies[kLoopBody] = MakeBody(SlicedBody());
    DropCondition(sliced, context_);
    sliced.SetAttributes(OffsetsOfSlices());
    Values results = outer_.ResultsOf(outer_.Add(std::move(sliced)));
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      if (IsInvariant(loop_, slot)) results[slot] = loop_.operands[slot];
    }
    return results;
  }

  Builder& outer_;
  const Instruction& loop_;
  const Computation& body_;
  const LoopContext& context_;
  const std::vector<Value> only_users_ = FindOnlyUsers(body_);
  KnownValues known_;
  std::vector<int> slot_of_;  // The slot that each value is a version of.
  std::vector<Slot> slots_;
};

// Counts the instructions that linking walks through.
int64_t LaidOutSize(const Computation& computation) {
  int64_t size = computation.size();
  for (const Instruction& op : computation.instructions) {
    if (op.opcode != kWhile && op.opcode != kConditional) continue;
    for (const Body& body : op.bodies) size += LaidOutSize(*body) * (HasStacks(op) ? *CountedTrips(op) : 1);
  }
  return size;
}

}  // namespace

Computation SliceStacks(const Computation& computation, options::DeviceKind device) {
  if (!HasLoops(computation)) return computation;
  Computation sliced = computation;
  for (Instruction& op : sliced.instructions) {
    if (op.opcode != kWhile && op.opcode != kConditional) continue;
    for (Body& body : op.bodies) body = MakeBody(SliceStacks(*body, device));
  }
  // A GPU's kernels and libraries count on operands that are aligned like whole buffers.
  const int64_t alignment = device == options::DeviceKind::kCuda ? options::kGpuBufferAlignment : 1;
  return RewriteLoops(sliced, [&](Builder& builder, const Instruction& loop, const LoopContext& context) {
    const int64_t trips = context.trips.value_or(0);
    const bool is_short =
        trips > 0 && trips <= kMaxTrips && trips * LaidOutSize(*loop.bodies[kLoopBody]) <= kMaxLaidOutInstructions;
    return is_short ? StackSlicer(builder, loop, context).Run(alignment) : std::nullopt;
  });
}

}  // namespace hlofarm::compiler
