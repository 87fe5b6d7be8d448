#include "compiler/ir/builder.h"

#include <algorithm>
#include <utility>

namespace hlofarm::compiler {

Value Builder::Add(Instruction instruction) {
  if (instruction.origin.position.line == 0) instruction.origin = origin_;
  instructions_.push_back(std::move(instruction));
  return size() - 1;
}

Value Builder::Add(Opcode opcode, Shape shape, Values operands, Attributes attributes, std::vector<Body> bodies) {
  return Add(Instruction{opcode, std::move(shape), std::move(operands), ShareAttributes(std::move(attributes)),
                         std::move(bodies)});
}

Values Builder::AddMulti(Opcode opcode, std::vector<Shape> shapes, Values operands, Attributes attributes,
                         std::vector<Body> bodies) {
  Instruction instruction{opcode, {}, std::move(operands), ShareAttributes(std::move(attributes)), std::move(bodies)};
  instruction.SetShapes(std::move(shapes));
  return ResultsOf(Add(std::move(instruction)));
}

Values Builder::ResultsOf(Value instruction) {
  if (instructions_[instruction].is_array()) return {instruction};
  Values results;
  for (const Shape& result : instructions_[instruction].shapes()) {
    results.push_back(Add(Opcode::kGetResult, result, {instruction}, IndexAttr{std::ssize(results)}));
  }
  return results;
}

Computation Builder::Finish(std::span<const Value> results) {
  Computation computation{.parameters = std::exchange(parameters_, {}), .results = {results.begin(), results.end()}};
  computation.instructions.assign(std::move_iterator(instructions_.begin()), std::move_iterator(instructions_.end()));
  instructions_.clear();
  return computation;
}

Value Builder::Parameter(Shape shape) {
  Instruction parameter{Opcode::kParameter, std::move(shape), {}, ShareAttributes(IndexAttr{std::ssize(parameters_)})};
  return parameters_.emplace_back(Builder::Add(std::move(parameter)));
}

Value Builder::Constant(Tensor value) {
  Shape result = value.shape();
  return Add(Opcode::kConstant, std::move(result), {}, std::move(value));
}

Value Builder::Elementwise(Opcode opcode, Type type, Values operands, Attributes attributes) {
  Shape result{type, {}};
  for (const Value operand : operands) {
    if (!dims(operand).empty()) result.dims = dims(operand);
  }
  for (Value& operand : operands) {
    if (dims(operand).empty()) operand = Broadcast(operand, result.dims, {});
  }
  return Add(opcode, std::move(result), std::move(operands), std::move(attributes));
}

Value Builder::Unary(Opcode opcode, Value x) {
  const bool gives_real = opcode == Opcode::kAbs || opcode == Opcode::kReal || opcode == Opcode::kImag;
  const Type result = gives_real ? RealType(type(x)) : type(x);
  return Elementwise(opcode, opcode == Opcode::kIsFinite ? Type::kPred : result, {x});
}

Value Builder::Binary(Opcode opcode, Value a, Value b) {
  const Type complex = type(a) == Type::kF64 ? Type::kC128 : Type::kC64;
  return Elementwise(opcode, opcode == Opcode::kComplex ? complex : type(a), {a, b});
}

Value Builder::Compare(Direction direction, Value a, Value b, bool total_order) {
  return Elementwise(Opcode::kCompare, Type::kPred, {a, b}, CompareAttr{direction, total_order});
}

Value Builder::BitcastConvert(Value x, Type type) {
  if (this->type(x) == type) return x;
  Shape result = shape(x).WithType(type);
  const int from = BitWidth(this->type(x));
  if (from > BitWidth(type)) result.dims.push_back(from / BitWidth(type));
  if (from < BitWidth(type)) result.dims.pop_back();
  return Add(Opcode::kBitcastConvert, std::move(result), {x});
}

Value Builder::Broadcast(Value x, const Dims& result_dims, const Dims& placement) {
  Dims kept;
  for (int dim = 0; dim < shape(x).rank(); ++dim) {
    if (dims(x)[dim] == result_dims[placement[dim]]) kept.push_back(dim);
  }
  Dims places = Pick(placement, kept);
  x = Reshape(x, Pick(dims(x), kept));
  if (!std::ranges::is_sorted(places)) {
    Dims order = Sequence(std::ssize(places));
    std::ranges::sort(order, {}, [&](int64_t dim) { return places[dim]; });
    x = Transpose(x, order);
    places = Pick(places, order);
  }
  if (shape(x).Count() == Product(result_dims)) return Reshape(x, result_dims);
  return Add(Opcode::kBroadcast, {type(x), result_dims}, {x}, DimsAttr{places});
}

Value Builder::Transpose(Value x, const Dims& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  return Add(Opcode::kTranspose, {type(x), Pick(dims(x), permutation)}, {x}, DimsAttr{permutation});
}

Value Builder::Slice(Value x, const Dims& starts, const Dims& sizes, Dims strides) {
  if (sizes == dims(x)) return x;
  strides.resize(sizes.size(), 1);
  return Add(Opcode::kSlice, {type(x), sizes}, {x}, SliceAttr{starts, std::move(strides)});
}

Value Builder::SliceInDim(Value x, int64_t dim, int64_t start, int64_t size) {
  return Slice(x, WithDim(Dims(shape(x).rank(), 0), dim, start), WithDim(dims(x), dim, size));
}

Value Builder::Reverse(Value x, Dims reversed) {
  std::ranges::sort(reversed);
  return reversed.empty() ? x : Add(Opcode::kReverse, shape(x), {x}, DimsAttr{std::move(reversed)});
}

Value Builder::Pad(Value x, Value fill, PadAttr padding) {
  Shape result = shape(x);
  padding.interior.resize(result.rank(), 0);
  for (int dim = 0; dim < result.rank(); ++dim) {
    result.dims[dim] +=
        padding.low[dim] + padding.high[dim] + std::max<int64_t>(result.dims[dim] - 1, 0) * padding.interior[dim];
  }
  return Add(Opcode::kPad, std::move(result), {x, fill}, std::move(padding));
}

Value Builder::Concatenate(Values pieces, int64_t dim) {
  if (pieces.size() == 1) return pieces[0];
  Shape result{type(pieces[0]), WithDim(dims(pieces[0]), dim, 0)};
  for (const Value piece : pieces) result.dims[dim] += dims(piece)[dim];
  return Add(Opcode::kConcatenate, std::move(result), std::move(pieces), IndexAttr{dim});
}

Value Builder::DynamicSlice(Value x, const Values& starts, const Dims& sizes) {
  return Add(Opcode::kDynamicSlice, {type(x), sizes}, Concat({x}, starts));
}

Value Builder::DynamicUpdateSlice(Value x, Value update, const Values& starts) {
  return Add(Opcode::kDynamicUpdateSlice, shape(x), Concat({x, update}, starts));
}

Value Builder::Windows(Value x, Value fill, std::vector<WindowDim> window) {
  Shape result{type(x), {}};
  for (size_t dim = 0; dim < window.size(); ++dim) result.dims.push_back(window[dim].Positions(dims(x)[dim]));
  result.dims = Join(result.dims, WindowSizes(window));
  return Add(Opcode::kWindows, std::move(result), {x, fill}, WindowAttr{std::move(window)});
}

Value Builder::Dot(Value lhs, Value rhs, DotAttr attr, Type result_type) {
  const Dims lhs_free = OtherDims(shape(lhs).rank(), Join(attr.lhs_batch, attr.lhs_contracting));
  const Dims rhs_free = OtherDims(shape(rhs).rank(), Join(attr.rhs_batch, attr.rhs_contracting));
  Shape result{result_type, Join(Pick(dims(lhs), Join(attr.lhs_batch, lhs_free)), Pick(dims(rhs), rhs_free))};
  return Add(Opcode::kDot, std::move(result), {lhs, rhs}, std::move(attr));
}

Value Builder::Reduce(Opcode combiner, Value x, Value initial, Dims reduced) {
  std::ranges::sort(reduced);
  return Reduce(BinaryBody(combiner, type(x)), {x}, {initial}, reduced)[0];
}

Values Builder::Reduce(Body body, const Values& inputs, const Values& initial, const Dims& reduced) {
  std::vector<Shape> shapes;
  for (const Value x : inputs) shapes.push_back({type(x), Pick(dims(x), OtherDims(shape(x).rank(), reduced))});
  return AddMulti(Opcode::kReduce, std::move(shapes), Concat(inputs, initial), DimsAttr{reduced}, {std::move(body)});
}

Values Builder::Inline(const Computation& body, std::span<const Value> arguments) {
  std::vector<Value> copies;
  copies.reserve(body.size());
  for (Instruction instruction : body.instructions) {
    for (Value& operand : instruction.operands) operand = copies[operand];
    copies.push_back(instruction.opcode == Opcode::kParameter ? arguments[instruction.index()]
                                                              : Add(std::move(instruction)));
  }
  return ListOf<Values>(body.results, [&](Value result) { return copies[result]; });
}

Body BinaryBody(Opcode opcode, Type type) {
  Builder body;
  const Value a = body.Parameter({type, {}});
  const Value b = body.Parameter({type, {}});
  return MakeBody(body.Finish(body.Binary(opcode, a, b)));
}

std::optional<Opcode> CombinerOf(const Computation& body) {
  if (body.size() != 3 || body.parameters.size() != 2 || body.results.size() != 1) return std::nullopt;
  const Instruction& root = body[body.results[0]];
  if (!Has(root.opcode, kCommutative) || root.operands[0] == root.operands[1]) return std::nullopt;
  return root.opcode;
}

}  // namespace hlofarm::compiler
