// The IR. A computation is a flat list of instructions, operands first, and does not change once built:
// a pass reads one and builds the next. There are no tuples, tokens or layouts; the readers remove them.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/shape.h"
#include "compiler/ir/attributes.h"
#include "compiler/ir/opcode.h"

namespace hlofarm::compiler {

// An instruction's index in its computation, which also names its result.
using Value = int32_t;
using Values = absl::InlinedVector<Value, 4>;
inline constexpr Value kNoValue = -1;

// Returns a list of `function(x)` for each x of `range`, called in order.
template <typename List, typename Range, typename Function>
List ListOf(const Range& range, Function function) {
  List list;
  list.reserve(std::size(range));
  for (const auto& x : range) list.push_back(function(x));
  return list;
}

template <typename List>
List Concat(List first, const List& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Computation;
// A computation that an instruction calls. Bodies are immutable, so instructions and threads may share them.
using Body = std::shared_ptr<const Computation>;

inline std::shared_ptr<const Attributes> ShareAttributes(Attributes value) {
  return value.index() == 0 ? nullptr : std::make_shared<const Attributes>(std::move(value));
}

// Says where an instruction came from. It is never part of a key.
struct Origin {
  Position position;    // The place in the model's text.
  int32_t source = -1;  // An index into Module::sources, or -1.
};

// One op applied to earlier values. An instruction with one result stands for that result. One with any other number
// has `result_shapes` instead of `shape`, and only get-result instructions may use it.
//
// A body uses nothing but its parameters. Where StableHLO leaves a choice, operands and bodies are in this order:
//   reduce, reduce-window  (inputs..., initial values...); body (accumulators..., elements...), all scalars
//   scatter                (operands..., indices, updates...); body (old..., updates...)
//   select-and-scatter     (operand, source, initial value); bodies select, scatter
//   sort                   (operands...); body (a0, b0, a1, b1, ...)
//   while                  (state...); bodies condition, body
//   conditional            (s32 index, operands...); each branch takes all the operands; out of range means the last
struct Instruction {
  Opcode opcode = Opcode::kParameter;
  Shape shape;
  Values operands;
  std::shared_ptr<const Attributes> attributes;
  std::vector<Body> bodies;
  std::shared_ptr<const std::vector<Shape>> result_shapes;
  Origin origin;

  template <typename T>
  const T& attr() const {
    return std::get<T>(*attributes);
  }
  // Holds std::monostate if there are none.
  const Attributes& any_attributes() const;
  void SetAttributes(Attributes value) { attributes = ShareAttributes(std::move(value)); }
  int64_t index() const { return attr<IndexAttr>().index; }
  const Dims& dims() const { return attr<DimsAttr>().dims; }
  Type type() const { return shape.type; }

  bool is_array() const { return result_shapes == nullptr; }
  // Returns the shapes of all results, for any number of them.
  std::span<const Shape> shapes() const { return is_array() ? std::span(&shape, 1) : std::span(*result_shapes); }
  void SetShapes(std::vector<Shape> shapes);

  // The encoding leaves out the origin.
  void EncodeTo(Encoder& encoder) const;
  void DecodeFrom(Decoder& decoder);
};

// A function from arrays to arrays. It may be a whole program, the body of an op, or a unit of compilation.
struct Computation {
  std::vector<Instruction> instructions;
  std::vector<Value> parameters;
  std::vector<Value> results;

  const Instruction& operator[](Value value) const { return instructions[value]; }
  Value size() const { return static_cast<Value>(instructions.size()); }
  const Shape& shape(Value value) const { return instructions[value].shape; }
  std::vector<Shape> ShapesOf(std::span<const Value> values) const {
    return ListOf<std::vector<Shape>>(values, [&](Value value) { return shape(value); });
  }
  int64_t Count(Opcode opcode) const { return std::ranges::count(instructions, opcode, &Instruction::opcode); }

  void EncodeTo(Encoder& encoder) const { encoder.Put(instructions, parameters, results); }
  void DecodeFrom(Decoder& decoder) { decoder.Get(instructions, parameters, results); }
};

inline Body MakeBody(Computation computation) { return std::make_shared<const Computation>(std::move(computation)); }

// Whether the instruction is an opaque call with effects, or has one in a body at any depth. Such instructions run in
// the order of their computation's list, once each time that control reaches them, whether or not a result is used.
// No pass may remove, merge, duplicate or reorder them, or move one into or out of a loop or a branch.
bool HasEffects(const Instruction& instruction);
bool HasEffects(const Computation& computation);

// Says that the caller gives up a parameter's buffer, and that a result is written there.
struct Donation {
  int parameter = 0;
  int result = 0;
  HF_FIELDS(Donation, parameter, result);
};

// A whole program.
struct Module {
  Computation entry;
  std::vector<Donation> donations;
  // The places in the user's own program that the model's metadata names, such as "train.py:12".
  std::vector<std::string> sources;
};

}  // namespace hlofarm::compiler
