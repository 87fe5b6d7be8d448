#pragma once

#include <deque>
#include <span>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

inline Dims WithDim(Dims dims, int64_t dim, int64_t size) {
  dims[dim] = size;
  return dims;
}

// Appends instructions to a new computation. It infers result shapes and omits ops that would do nothing, but it leaves
// checking operands to the verifier. References to instructions stay valid while it grows. It is not thread-safe.
class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  // Every other method goes through this one, so a subclass can rewrite what is being added.
  virtual Value Add(Instruction instruction);
  Value Add(Opcode opcode, Shape shape, Values operands, Attributes attributes = {}, std::vector<Body> bodies = {});
  // Adds an op with any number of results, and returns one value for each.
  Values AddMulti(Opcode opcode, std::vector<Shape> shapes, Values operands, Attributes attributes = {},
                  std::vector<Body> bodies = {});
  Values ResultsOf(Value instruction);
  Computation Finish(std::span<const Value> results);
  Computation Finish(Value result) { return Finish(std::span(&result, 1)); }

  const Instruction& operator[](Value value) const { return instructions_[value]; }
  Value size() const { return static_cast<Value>(instructions_.size()); }
  const Shape& shape(Value value) const { return instructions_[value].shape; }
  const Dims& dims(Value value) const { return shape(value).dims; }
  Type type(Value value) const { return shape(value).type; }
  // Sets the origin of later instructions that have none of their own.
  void SetOrigin(Origin origin) { origin_ = origin; }

  Value Parameter(Shape shape);
  Value Constant(Tensor value);
  Value Scalar(Type type, double value) { return Constant(Tensor::Scalar(type, value)); }
  Value ZeroFor(Value x) { return Scalar(type(x), 0); }
  Value Splat(const Shape& shape, double value) { return Broadcast(Scalar(shape.type, value), shape.dims, {}); }
  Value Zeros(const Shape& shape) { return Broadcast(Constant(Tensor(Shape{shape.type, {}})), shape.dims, {}); }
  Value Iota(Shape shape, int64_t dim) { return Add(Opcode::kIota, std::move(shape), {}, IndexAttr{dim}); }

  // These add element-wise ops. A scalar operand is broadcast to the dimensions of the others.
  Value Unary(Opcode opcode, Value x);
  Value Binary(Opcode opcode, Value a, Value b);
  Value Compare(Direction direction, Value a, Value b, bool total_order = false);
  Value Select(Value pred, Value a, Value b) { return Elementwise(Opcode::kSelect, type(a), {pred, a, b}); }
  Value Clamp(Value low, Value x, Value high) { return Elementwise(Opcode::kClamp, type(x), {low, x, high}); }
  Value Convert(Value x, Type to) { return type(x) == to ? x : Elementwise(Opcode::kConvert, to, {x}); }
  Value BitcastConvert(Value x, Type type);

  // Broadcasts like StableHLO's broadcast_in_dim: `placement` may be in any order, and dimensions of size 1 expand.
  Value Broadcast(Value x, const Dims& result_dims, const Dims& placement);
  Value Reshape(Value x, const Dims& to) { return dims(x) == to ? x : Add(Opcode::kReshape, {type(x), to}, {x}); }
  Value Transpose(Value x, const Dims& permutation);
  Value Slice(Value x, const Dims& starts, const Dims& sizes, Dims strides = {});
  Value SliceInDim(Value x, int64_t dim, int64_t start, int64_t size);
  Value Reverse(Value x, Dims reversed);
  Value Pad(Value x, Value fill, PadAttr padding);
  Value Concatenate(Values pieces, int64_t dim);
  Value DynamicSlice(Value x, const Values& starts, const Dims& sizes);
  Value DynamicUpdateSlice(Value x, Value update, const Values& starts);
  Value Windows(Value x, Value fill, std::vector<WindowDim> window);

  Value Dot(Value lhs, Value rhs, DotAttr attr, Type result_type);
  // Adds a reduction whose body is one binary op.
  Value Reduce(Opcode combiner, Value x, Value initial, Dims reduced);
  // Here `reduced` must increase.
  Values Reduce(Body body, const Values& inputs, const Values& initial, const Dims& reduced);

  // Copies the body's instructions here, with `arguments` for its parameters, and returns its results.
  Values Inline(const Computation& body, std::span<const Value> arguments);

 private:
  Value Elementwise(Opcode opcode, Type type, Values operands, Attributes attributes = {});

  std::deque<Instruction> instructions_;
  std::vector<Value> parameters_;
  Origin origin_;
};

// Returns the computation (a, b) -> op(a, b) on scalars.
Body BinaryBody(Opcode opcode, Type type);
// If the body is just one commutative op on its two parameters, returns that op.
std::optional<Opcode> CombinerOf(const Computation& body);

}  // namespace hlofarm::compiler
