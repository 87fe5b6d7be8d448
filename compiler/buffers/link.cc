// The linker walks the schedule and writes steps over numbered buffers, noting the live range of each. A buffer that
// turns out to hold a result is then bound to the result's place, and the rest are packed into the arena.
#include "compiler/buffers/link.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "artifact/written_buffers.h"
#include "compiler/fusion/shared_slices.h"
#include "compiler/ir/counted_loops.h"
#include "compiler/ir/loops.h"

namespace hlofarm::compiler {
namespace {

using BufferId = int;
constexpr BufferId kNoBuffer = -1;

// A buffer lies at a fixed place, in the buffer that it is bound to, or else in the arena.
struct Buffer {
  LiveRange live;
  std::optional<artifact::Slice> fixed;  // This is set for an argument, a result or a constant.
  BufferId bound_to = kNoBuffer;
  int64_t offset_in_bound = 0;  // This is set for a slice of a stack.
};

// The buffer that holds a value. An owned buffer may be overwritten once the value has been read for the last time.
struct Assignment {
  BufferId buffer = kNoBuffer;
  bool owned = false;
};

// The state of the walk through one computation.
struct Frame {
  const Computation& computation;
  std::vector<artifact::Step>& steps;
  BufferId first_local;
  std::vector<Assignment> assignments = std::vector<Assignment>(computation.size());
  std::vector<int> reads_left = std::vector<int>(computation.size());
  // The destination of each value that is a result.
  std::vector<BufferId> wanted_in = std::vector<BufferId>(computation.size(), kNoBuffer);
  // The get-results of each instruction by index, or kNoValue for an unused result.
  std::vector<Values> parts = std::vector<Values>(computation.size());

  bool IsLastRead(Value value) const { return assignments[value].owned && reads_left[value] == 1; }
};

class Linker {
 public:
  Linker(std::span<const Callee> callees, int64_t alignment, StepOrder order)
      : callees_(callees), alignment_(alignment), order_(order) {}

  LinkedProgram Run(const Computation& program, std::span<const Donation> donations) && {
    std::vector<Assignment> arguments;
    for (const Value parameter : program.parameters) {
      arguments.push_back({Fixed(artifact::Space::kArgument, std::ssize(arguments), program.shape(parameter)), false});
    }
    std::vector<BufferId> results;
    for (const Value result : program.results) {
      results.push_back(Fixed(artifact::Space::kResult, std::ssize(results), program.shape(result)));
    }
    for (const Donation& donation : donations) {
      arguments[donation.parameter].owned = true;
      results[donation.result] = arguments[donation.parameter].buffer;
    }
    LinkedProgram linked;
    Walk(program, arguments, results, linked.steps);

    std::vector<LiveRange> live_ranges;
    for (const Buffer& buffer : buffers_) {
      live_ranges.push_back(buffer.fixed || buffer.bound_to != kNoBuffer ? LiveRange{} : buffer.live);
    }
    linked.scratch_bytes = order_ == StepOrder::kSideBySide ? PackArenaLoosely(live_ranges, alignment_)
                                                            : PackArena(live_ranges, alignment_);
    for (size_t id = 0; id < buffers_.size(); ++id) buffers_[id].live.offset = live_ranges[id].offset;
    Resolve(linked.steps);

    const std::vector<int64_t> live_bytes = CountLiveBytes(live_ranges);
    for (const auto& [instruction, time] : call_times_) linked.calls.push_back({instruction, live_bytes[time]});
    return linked;
  }

 private:
  BufferId New(int64_t bytes, std::optional<artifact::Slice> fixed = std::nullopt) {
    buffers_.push_back({.live = {bytes, now_, now_}, .fixed = fixed});
    return static_cast<BufferId>(buffers_.size()) - 1;
  }

  BufferId Fixed(artifact::Space space, int64_t index, const Shape& shape) {
    return New(shape.Bytes(), artifact::Slice{space, static_cast<int>(index), 0, shape.Bytes()});
  }

  // Until Resolve, a slice's index is its buffer's number, and it has a size only if it is a part of that.
  artifact::Slice Use(BufferId id) {
    buffers_[id].live.last = now_;
    return {.index = id};
  }

  // A slice in the program has no buffer of its own, so it is never overwritten.
  artifact::Slice UseOperand(const Frame& frame, Value operand) {
    artifact::Slice slice = Use(frame.assignments[BufferOf(frame.computation, operand)].buffer);
    if (const Instruction& part = frame.computation[operand]; part.opcode == Opcode::kSlice) {
      slice.offset = part.attr<SliceAttr>().starts[0] * ByteWidth(part.type());
      slice.bytes = part.shape.Bytes();
    }
    return slice;
  }

  void Copy(BufferId from, BufferId to, std::vector<artifact::Step>& steps) {
    if (buffers_[to].live.bytes > 0) steps.push_back({artifact::CopyStep{Use(from), Use(to)}});
  }

  // Writes the steps of a computation, which leave its results in `destinations` if there are any. It returns the
  // buffer that the first result was computed in.
  BufferId Walk(const Computation& computation, std::span<const Assignment> parameters,
                std::span<const BufferId> destinations, std::vector<artifact::Step>& steps) {
    Frame frame{computation, steps, static_cast<BufferId>(buffers_.size())};
    absl::flat_hash_map<BufferId, Value> occupants;
    for (Value value = 0; value < computation.size(); ++value) {
      const Instruction& op = computation[value];
      frame.parts[value].resize(op.shapes().size(), op.is_array() ? value : kNoValue);
      if (op.opcode == Opcode::kGetResult) {
        frame.parts[op.operands[0]][op.index()] = value;
      } else if (op.opcode == Opcode::kParameter) {
        frame.assignments[value] = parameters[op.index()];
        occupants[frame.assignments[value].buffer] = value;
      } else if (op.opcode == Opcode::kConstant) {
        frame.assignments[value] = {Fixed(artifact::Space::kConstant, op.index(), op.shape), false};
      } else if (op.opcode != Opcode::kSlice) {
        for (const Value operand : op.operands) ++frame.reads_left[BufferOf(computation, operand)];
      }
    }
    std::vector<Value> replaces(computation.results.size(), kNoValue);
    for (size_t slot = 0; slot < computation.results.size(); ++slot) {
      ++frame.reads_left[computation.results[slot]];
      if (destinations.empty()) continue;
      frame.wanted_in[computation.results[slot]] = destinations[slot];
      if (const auto found = occupants.find(destinations[slot]); found != occupants.end())
        replaces[slot] = found->second;
    }

    for (const Value value : Schedule(computation, callees_, replaces)) {
      const Instruction& op = computation[value];
      ++now_;
      const std::vector<BufferId> results = op.opcode == Opcode::kCall    ? AddCall(frame, value)
                                            : op.opcode == Opcode::kWhile ? AddLoop(frame, op)
                                                                          : AddBranch(frame, op);
      for (const Value operand : op.operands) --frame.reads_left[BufferOf(computation, operand)];
      for (size_t slot = 0; slot < results.size(); ++slot) {
        if (frame.parts[value][slot] != kNoValue) frame.assignments[frame.parts[value][slot]] = {results[slot], true};
      }
    }
    ++now_;
    PlaceResults(frame, destinations);
    return computation.results.empty() ? kNoBuffer : frame.assignments[computation.results[0]].buffer;
  }

  // Gets each result into its destination, by binding its buffer there or else by a copy.
  void PlaceResults(Frame& frame, std::span<const BufferId> destinations) {
    const auto source_of = [&](size_t slot) { return frame.assignments[frame.computation.results[slot]].buffer; };
    for (size_t slot = 0; slot < destinations.size(); ++slot) Use(source_of(slot));
    std::vector<std::pair<BufferId, BufferId>> copies;
    for (size_t slot = 0; slot < destinations.size(); ++slot) {
      const BufferId from = source_of(slot);
      const BufferId to = destinations[slot];
      if (from == to) continue;
      Buffer& source = buffers_[from];
      const bool is_free = from >= frame.first_local && !source.fixed && source.bound_to == kNoBuffer;
      if (is_free && buffers_[to].live.last < source.live.first) {
        source.bound_to = to;
        Use(to);
      } else {
        copies.emplace_back(from, to);
      }
    }
    // The copies must act as if they happened at once, so a source that is also a target goes through a spare buffer.
    absl::flat_hash_set<BufferId> targets;
    for (const auto& [from, to] : copies) targets.insert(to);
    for (auto& [from, to] : copies) {
      if (!targets.contains(from)) continue;
      const BufferId spare = New(buffers_[from].live.bytes);
      Copy(std::exchange(from, spare), spare, frame.steps);
    }
    for (const auto& [from, to] : copies) Copy(from, to, frame.steps);
  }

  // Returns a buffer that holds `value` and may be overwritten.
  BufferId Writable(Frame& frame, Value value) {
    const BufferId buffer = frame.assignments[value].buffer;
    if (frame.IsLastRead(value)) return buffer;
    const BufferId copy = New(buffers_[buffer].live.bytes);
    Copy(buffer, copy, frame.steps);
    return copy;
  }

  // Takes one of the `dying` buffers for a result if one fits. A destination is kept for the value that belongs there.
  BufferId Reuse(const Frame& frame, Value result, int64_t bytes, std::vector<BufferId>& dying) {
    const BufferId wanted = result == kNoValue ? kNoBuffer : frame.wanted_in[result];
    auto found = std::ranges::find(dying, wanted);
    // A buffer that became live earlier might overlap the last use of the result's destination, which costs a copy.
    if (found == dying.end()) {
      found = std::ranges::find_if(dying, [&](BufferId id) {
        return id >= frame.first_local && buffers_[id].live.bytes == bytes &&
               (wanted == kNoBuffer || buffers_[wanted].live.last < buffers_[id].live.first);
      });
    }
    if (found == dying.end()) return New(bytes);
    const BufferId reused = *found;
    dying.erase(found);
    return reused;
  }

  std::vector<BufferId> AddCall(Frame& frame, Value value) {
    const Instruction& call = frame.computation[value];
    const Callee& callee = callees_[call.index()];
    artifact::CallStep step{static_cast<int>(call.index())};
    call_times_.emplace_back(&call, now_);
    result_counts_[step.computation] = call.shapes().size();
    std::vector<BufferId> results;
    for (const Value operand : call.operands) {
      const bool in_place = results.size() < callee.overwrites.in_place;
      if (in_place) results.push_back(Writable(frame, operand));
      step.buffers.push_back(in_place ? Use(results.back()) : UseOperand(frame, operand));
    }
    std::vector<BufferId> dying;
    for (const int slot : callee.overwrites.operands) {
      if (frame.IsLastRead(call.operands[slot])) dying.push_back(frame.assignments[call.operands[slot]].buffer);
    }
    for (auto slot = static_cast<int>(results.size()); slot < std::ssize(call.shapes()); ++slot) {
      const int64_t bytes = call.shapes()[slot].Bytes();
      const bool may_share = std::ranges::binary_search(callee.overwrites.results, slot);
      results.push_back(may_share ? Reuse(frame, frame.parts[value][slot], bytes, dying) : New(bytes));
    }
    for (const BufferId result : results) step.buffers.push_back(Use(result));
    step.buffers.push_back(Use(New(callee.scratch_bytes)));
    frame.steps.push_back({std::move(step)});
    return results;
  }

  std::vector<BufferId> AddLoop(Frame& frame, const Instruction& loop) {
    std::vector<Assignment> state;
    std::vector<Assignment> read_only;
    std::vector<BufferId> buffers;
    for (const Value operand : loop.operands) {
      // The loop only reads an invariant part of its state. Fuse has made sure that nothing reads it as a result.
      const bool changes = !IsInvariant(loop, state.size());
      const int64_t bytes = loop.shapes()[state.size()].Bytes();
      if (frame.computation.shape(operand).Bytes() < bytes) {
        buffers.push_back(New(bytes));  // The loop fills this stack.
      } else {
        buffers.push_back(changes ? Writable(frame, operand) : frame.assignments[operand].buffer);
      }
      state.push_back({buffers.back(), changes});
      read_only.push_back({buffers.back(), false});
    }
    if (HasStacks(loop)) {
      for (int64_t trip = 0; trip < *CountedTrips(loop); ++trip) AddTrip(loop, trip, state, frame.steps);
      for (const BufferId buffer : buffers) Use(buffer);
      return buffers;
    }
    artifact::LoopStep step;
    if (loop.attributes) {
      step.trips = loop.index();
    } else {
      step.predicate = Use(Walk(*loop.bodies[0], read_only, {}, step.condition));
    }
    Walk(*loop.bodies[1], state, buffers, step.body);
    for (const BufferId buffer : buffers) Use(buffer);
    frame.steps.push_back({std::move(step)});
    return buffers;
  }

  // Writes the steps of one trip of a loop whose body sees only a slice of each stack.
  void AddTrip(const Instruction& loop, int64_t trip, std::vector<Assignment> state,
               std::vector<artifact::Step>& steps) {
    const Computation& body = *loop.bodies[1];
    for (int slot = 0; slot < std::ssize(state); ++slot) {
      const BufferId whole = state[slot].buffer;
      const int64_t bytes = body.shape(body.parameters[slot]).Bytes();
      if (bytes == buffers_[whole].live.bytes) continue;
      state[slot].buffer = New(bytes);
      buffers_.back().bound_to = whole;
      buffers_.back().offset_in_bound = OffsetInStack(loop, trip, slot);
    }
    Walk(body, state, ListOf<std::vector<BufferId>>(state, std::mem_fn(&Assignment::buffer)), steps);
  }

  std::vector<BufferId> AddBranch(Frame& frame, const Instruction& branch) {
    artifact::BranchStep step{Use(frame.assignments[branch.operands[0]].buffer)};
    std::vector<Assignment> parameters;
    for (const Value operand : std::span(branch.operands).subspan(1)) {
      parameters.push_back({frame.assignments[operand].buffer, frame.IsLastRead(operand)});
    }
    // A result that some branch passes through stays in its operand's buffer, so that it can be updated in place.
    std::vector<BufferId> results(branch.shapes().size(), kNoBuffer);
    std::vector<bool> taken(parameters.size());
    for (size_t slot = 0; slot < results.size(); ++slot) {
      for (const Body& body : branch.bodies) {
        const Instruction& result = (*body)[body->results[slot]];
        if (result.opcode != Opcode::kParameter || !parameters[result.index()].owned || taken[result.index()]) continue;
        taken[result.index()] = true;
        results[slot] = parameters[result.index()].buffer;
        break;
      }
      if (results[slot] == kNoBuffer) results[slot] = New(branch.shapes()[slot].Bytes());
    }
    for (const Body& body : branch.bodies) Walk(*body, parameters, results, step.branches.emplace_back());
    for (const BufferId result : results) Use(result);
    frame.steps.push_back({std::move(step)});
    return results;
  }

  void Resolve(artifact::Slice& slice) const {
    const Buffer* buffer = &buffers_[slice.index];
    if (slice.bytes == 0) slice.bytes = buffer->live.bytes;
    for (; buffer->bound_to != kNoBuffer; buffer = &buffers_[buffer->bound_to]) slice.offset += buffer->offset_in_bound;
    const artifact::Slice whole =
        buffer->fixed.value_or(artifact::Slice{artifact::Space::kScratch, 0, buffer->live.offset, buffer->live.bytes});
    slice = {whole.space, whole.index, whole.offset + slice.offset, slice.bytes};
  }

  void Resolve(std::vector<artifact::Step>& steps) const {
    for (artifact::Step& step : steps) {
      if (auto* call = std::get_if<artifact::CallStep>(&step.action)) {
        for (artifact::Slice& slice : call->buffers) Resolve(slice);
        if (order_ == StepOrder::kSideBySide) artifact::NoteResultCount(*call, result_counts_.at(call->computation));
      } else if (auto* copy = std::get_if<artifact::CopyStep>(&step.action)) {
        Resolve(copy->from);
        Resolve(copy->to);
      } else if (auto* loop = std::get_if<artifact::LoopStep>(&step.action)) {
        if (!loop->trips) Resolve(loop->predicate);
        Resolve(loop->condition);
        Resolve(loop->body);
      } else {
        auto& branch = std::get<artifact::BranchStep>(step.action);
        Resolve(branch.index);
        for (std::vector<artifact::Step>& taken : branch.branches) Resolve(taken);
      }
    }
  }

  std::span<const Callee> callees_;
  int64_t alignment_;
  StepOrder order_;
  absl::flat_hash_map<int, size_t> result_counts_;  // For each callee.
  std::vector<Buffer> buffers_;
  std::vector<std::pair<const Instruction*, int>> call_times_;
  int now_ = 0;
};

}  // namespace

LinkedProgram LinkProgram(const Computation& program, std::span<const Callee> callees,
                          std::span<const Donation> donations, int64_t alignment, StepOrder order) {
  return Linker(callees, alignment, order).Run(program, donations);
}

}  // namespace hlofarm::compiler
