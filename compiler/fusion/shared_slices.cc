#include "compiler/fusion/shared_slices.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/ir/contractions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Generated GPU code may load this many elements at once, and Triton counts on this many bytes.
constexpr int64_t kElementsInGpuLoad = 8;
constexpr int64_t kBytesInGpuLoad = 16;
// Unless a row is whole vectors, a CPU's last load of it reaches further. That is fastest if the operand goes on.
constexpr int64_t kElementsInCpuVector = 16;
constexpr int64_t kSpareElementsOnCpu = 32;

// Returns the parameter that the value is a reshape of, or kNoValue.
Value ParameterUnder(const auto& body, Value value) {
  while (body[value].opcode == kReshape) value = body[value].operands[0];
  return body[value].opcode == kParameter ? value : kNoValue;
}

bool SlicesParameter(const Computation& body, const Instruction& op) {
  return op.opcode == kSlice && op.shape.Count() > 0 && ParameterUnder(body, op.operands[0]) != kNoValue;
}

// Slices a parameter before the converts and transposes that lead to `x`. Returns nothing if other ops do.
std::optional<Value> SliceFirst(Builder& builder, Value x, const SliceAttr& slice, const Dims& sizes) {
  const Instruction& op = builder[x];
  if (ParameterUnder(builder, x) != kNoValue) return builder.Add(kSlice, {op.type(), sizes}, {x}, slice);
  if (op.opcode != kConvert && op.opcode != kTranspose) return std::nullopt;
  const Dims order = op.opcode == kTranspose ? InversePermutation(op.dims()) : Sequence(op.shape.rank());
  const std::optional<Value> part =
      SliceFirst(builder, op.operands[0], {Pick(slice.starts, order), Pick(slice.strides, order)}, Pick(sizes, order));
  if (!part) return std::nullopt;
  return op.opcode == kTranspose ? builder.Transpose(*part, op.dims()) : builder.Convert(*part, op.type());
}

Computation WithSlicesFirst(const Computation& body) {
  return RemoveDeadCode(Rewrite(body, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != kSlice) return std::nullopt;
    const std::optional<Value> part = SliceFirst(builder, op.operands[0], op.attr<SliceAttr>(), op.shape.dims);
    return part ? std::optional(Values{*part}) : std::nullopt;
  }));
}

int64_t PositionOf(const Dims& coordinates, const Dims& sizes) {
  return std::inner_product(coordinates.begin(), coordinates.end(), Strides(sizes).begin(), int64_t{0});
}

Dims LastOf(const Instruction& slice) {
  auto [last, strides] = slice.attr<SliceAttr>();
  for (size_t dim = 0; dim < last.size(); ++dim) last[dim] += (slice.shape.dims[dim] - 1) * strides[dim];
  return last;
}

// A body with slices of its parameters.
struct Member {
  size_t number = 0;  // Its index among all the bodies.
  Computation body;
  int64_t alignment_bytes = 1;
  int64_t alignment_elements = 1;
  int64_t spare_elements = 0;  // What an operand should have after the end of its slices.

  // Returns the number of elements that the address of a part of `source` must be a multiple of.
  int64_t AlignmentOf(Value source) const {
    return std::max(alignment_elements, alignment_bytes / ByteWidth(body[source].type()));
  }
};

Member MakeMember(size_t number, const Computation& body, options::DeviceKind device) {
  Member member{number, WithSlicesFirst(body)};
  if (device == options::DeviceKind::kCpu) {
    const auto is_ragged = [](const Instruction& op) {
      return op.opcode == kSlice && op.shape.Count() > 1 && op.shape.dims.back() > 1 &&
             op.shape.dims.back() % kElementsInCpuVector != 0;
    };
    if (std::ranges::any_of(member.body.instructions, is_ragged)) member.spare_elements = kSpareElementsOnCpu;
    return member;
  }
  // A library's algorithm is tuned on whole buffers, and may rely on their alignment.
  const bool has_contraction = std::ranges::any_of(body.instructions, IsContraction, &Instruction::opcode);
  member.alignment_bytes = has_contraction ? options::kGpuBufferAlignment : kBytesInGpuLoad;
  member.alignment_elements = kElementsInGpuLoad;
  return member;
}

// Of the start of each slice, the key keeps only how it is aligned, and whether it leaves the spare elements.
std::string KeyWithoutStarts(const Member& member) {
  Computation body = member.body;
  for (Instruction& op : body.instructions) {
    if (!SlicesParameter(body, op)) continue;
    SliceAttr slice = op.attr<SliceAttr>();
    const Value source = op.operands[0];
    const Shape& whole = body.shape(source);
    slice.starts = {PositionOf(slice.starts, whole.dims) % member.AlignmentOf(source),
                    PositionOf(LastOf(op), whole.dims) + member.spare_elements < whole.Count()};
    op.SetAttributes(std::move(slice));
  }
  return KeyWithoutScalars(body);
}

// The smallest box of an array that holds some slices.
struct Box {
  Dims corner;
  Dims rows;            // The dimensions of the array, with the leading ones cut down to the box.
  int64_t start = 0;    // The last aligned position that is not after the corner.
  int64_t skipped = 0;  // The elements from there to the corner.
};

Box BoxAround(const Member& member, const Values& slices) {
  const Value source = member.body[slices[0]].operands[0];
  const Dims& sizes = member.body.shape(source).dims;
  Box box{.corner = sizes, .rows = sizes};
  Dims last(sizes.size());
  for (const Value slice : slices) {
    const Dims& starts = member.body[slice].attr<SliceAttr>().starts;
    const Dims ends = LastOf(member.body[slice]);
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      box.corner[dim] = std::min(box.corner[dim], starts[dim]);
      last[dim] = std::max(last[dim], ends[dim]);
    }
  }
  for (size_t dim = 0; dim < sizes.size() && (dim == 0 || box.rows[dim - 1] == 1); ++dim)
    box.rows[dim] = last[dim] - box.corner[dim] + 1;
  const int64_t position = PositionOf(box.corner, sizes);
  box.skipped = position % member.AlignmentOf(source);
  box.start = position - box.skipped;
  return box;
}

// The slices of one array that move together from member to member. They get one parameter.
struct MovingSlices {
  Values slices;
  int64_t count = 0;  // The parameter's size. Every member's array has this many elements from its box's start on.
};

std::vector<MovingSlices> FindMovingSlices(const std::vector<Member>& family) {
  const Computation& first = family[0].body;
  std::vector<MovingSlices> sets;
  std::map<std::pair<Value, std::vector<int64_t>>, size_t> numbers;
  for (Value value = 0; value < first.size(); ++value) {
    if (!SlicesParameter(first, first[value])) continue;
    const Dims& starts = first[value].attr<SliceAttr>().starts;
    std::vector<int64_t> shifts;
    for (const Member& member : family) {
      std::ranges::transform(member.body[value].attr<SliceAttr>().starts, starts, std::back_inserter(shifts),
                             std::minus());
    }
    if (std::ranges::all_of(shifts, std::logical_not())) continue;
    const auto [entry, is_new] = numbers.try_emplace({first[value].operands[0], std::move(shifts)}, sets.size());
    if (is_new) sets.push_back({.count = first.shape(first[value].operands[0]).Count()});
    sets[entry->second].slices.push_back(value);
  }
  for (auto& [slices, count] : sets) {
    const int64_t whole = count;
    for (const Member& member : family) {
      const Box box = BoxAround(member, slices);
      count = std::min({count, box.skipped + Product(box.rows) + member.spare_elements, whole - box.start});
    }
  }
  return sets;
}

// Gives a flat parameter the box's rows.
Value ViewAsRows(Builder& builder, Value parameter, const Box& box) {
  const int64_t present = std::min(builder.shape(parameter).Count() - box.skipped, Product(box.rows));
  Value flat = builder.SliceInDim(parameter, 0, box.skipped, present);
  if (const int64_t missing = Product(box.rows) - present; missing > 0) {
    const Value fill = builder.Constant(Tensor(Shape{builder.type(flat), {}}));
    flat = builder.Pad(flat, fill, {.low = {0}, .high = {missing}});
  }
  return builder.Reshape(flat, box.rows);
}

// Says which values are still needed once the moving slices have parameters of their own.
std::vector<bool> FindNeeded(const Computation& body, const std::vector<MovingSlices>& sets) {
  std::vector<bool> moves(body.size());
  for (const MovingSlices& set : sets) {
    for (const Value slice : set.slices) moves[slice] = true;
  }
  std::vector<bool> is_needed(body.size());
  for (const Value result : body.results) is_needed[result] = true;
  for (Value value = body.size() - 1; value >= 0; --value) {
    if (!is_needed[value] || moves[value]) continue;
    for (const Value operand : body[value].operands) is_needed[operand] = true;
  }
  return is_needed;
}

SharedBody Share(const Member& member, const std::vector<MovingSlices>& sets) {
  const Computation& body = member.body;
  const std::vector<bool> is_needed = FindNeeded(body, sets);
  SharedBody shared;
  Builder builder;
  std::vector<Value> copies(body.size(), kNoValue);
  for (const Value parameter : body.parameters) {
    if (!is_needed[parameter]) continue;
    copies[parameter] = builder.Parameter(body.shape(parameter));
    shared.parts.push_back({static_cast<int>(body[parameter].index())});
  }
  for (const auto& [slices, count] : sets) {
    const Box box = BoxAround(member, slices);
    const Instruction& whole = body[ParameterUnder(body, body[slices[0]].operands[0])];
    const Value rows = ViewAsRows(builder, builder.Parameter({whole.type(), {count}}), box);
    shared.parts.push_back({static_cast<int>(whole.index()), box.start});
    for (const Value slice : slices) {
      SliceAttr within = body[slice].attr<SliceAttr>();
      std::ranges::transform(within.starts, box.corner, within.starts.begin(), std::minus());
      // Even a slice of everything stays, so that a kernel that only copies still has an op.
      copies[slice] = builder.Add(kSlice, body.shape(slice), {rows}, std::move(within));
    }
  }
  for (Value value = 0; value < body.size(); ++value) {
    if (!is_needed[value] || copies[value] != kNoValue) continue;
    Instruction copy = body[value];
    for (Value& operand : copy.operands) operand = copies[operand];
    copies[value] = builder.Add(std::move(copy));
  }
  shared.body = builder.Finish(ListOf<Values>(body.results, [&](Value result) { return copies[result]; }));
  return shared;
}

}  // namespace

std::string KeyWithoutScalars(const Computation& body) {
  Encoder key;
  for (const Instruction& op : body.instructions) {
    if (op.opcode == kConstant) {
      key.Put(op.opcode, op.shape);
    } else {
      key.Put(op);
    }
  }
  key.Put(body.parameters, body.results);
  return key.Take();
}

std::vector<std::optional<SharedBody>> ShareSlices(std::span<const Body> bodies, options::DeviceKind device) {
  std::map<std::string, std::vector<Member>> families;
  for (size_t number = 0; number < bodies.size(); ++number) {
    if (bodies[number]->Count(kSlice) == 0) continue;
    Member member = MakeMember(number, *bodies[number], device);
    std::vector<Member>& family = families[KeyWithoutStarts(member)];
    family.push_back(std::move(member));
  }
  std::vector<std::optional<SharedBody>> shared(bodies.size());
  for (const auto& [key, family] : families) {
    const std::vector<MovingSlices> sets = FindMovingSlices(family);
    if (sets.empty()) continue;
    for (const Member& member : family) shared[member.number] = Share(member, sets);
  }
  return shared;
}

}  // namespace hlofarm::compiler
