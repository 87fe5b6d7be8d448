// The generator's steps for reductions, contractions and whole algorithms.
#include <algorithm>
#include <cmath>

#include "compiler/ir/shape_rules.h"
#include "tests/support/ordered_bodies.h"
#include "tests/support/random/program_generator.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Returns a comparator that orders by the first of the types. Its parameters come in pairs.
Body Comparator(std::span<const Type> types, Direction direction) {
  Builder body;
  for (const Type type : types) {
    body.Parameter({type, {}});
    body.Parameter({type, {}});
  }
  return MakeBody(body.Finish(body.Compare(direction, 0, 1)));
}

// Returns the lowest value of a type, or the highest.
Tensor Extreme(Type type, bool lowest) {
  Tensor extreme(Shape{type, {}});
  if (IsFloat(type)) {
    const double highest = Info(type).specials == Specials::kIeee ? INFINITY : LargestFinite(type);
    extreme.SetDouble(0, !lowest ? highest : type == Type::kF8E8M0FNU ? 0x1p-127 : -highest);
  } else {
    const uint64_t low = IsSigned(type) ? uint64_t{1} << (BitWidth(type) - 1) : 0;
    extreme.SetBits(0, lowest ? low : ~low);
  }
  return extreme;
}

}  // namespace

// Returns a combiner and an initial value, which is usually its identity.
std::pair<Opcode, Value> ProgramGenerator::AnyCombiner(Type type) {
  Opcode opcode = IsComplex(type) ? kAdd : dice_.OneOf({kAdd, kAdd, kAdd, kMaximum, kMinimum});
  if (type == Type::kPred || (IsInteger(type) && dice_.Chance(0.3))) opcode = dice_.OneOf({kAnd, kOr, kXor, kMultiply});
  if (dice_.Chance(0.2)) return {opcode, Constant(AnyTensor({type, {}}))};
  if (opcode == kMaximum || opcode == kMinimum) return {opcode, Constant(Extreme(type, opcode == kMaximum))};
  return {opcode, opcode == kAnd ? Scalar(type, -1) : Scalar(type, opcode == kMultiply ? 1 : 0)};
}

WindowDim ProgramGenerator::AnyWindowDim(bool dilated) {
  WindowDim dim{.size = dice_.Between(1, 3), .stride = dice_.OneOf({1, 1, 2, 3})};
  dim.pad_low = dice_.Between(0, dim.size - 1);
  dim.pad_high = dice_.Between(0, dim.size - 1);
  if (dilated && dice_.Chance(0.3)) {
    dim.pad_low = dice_.Between(-1, 3);
    dim.base_dilation = dice_.Between(1, 2);
    dim.window_dilation = dice_.Between(1, 2);
  }
  return dim;
}

Values ProgramGenerator::Reducing() {
  const Value x = Any(kOnAny, 1);
  const auto [combiner, identity] = AnyCombiner(type(x));
  return {Reduce(combiner, x, identity, dice_.Chance(0.6) ? Dims{AnyDim(x)} : dice_.Subset(shape(x).rank()))};
}

// Adds a softmax or a layer norm.
Values ProgramGenerator::Normalizing() {
  Value x = Any(kOnFloat, 1);
  if (BitWidth(type(x)) < 16 || dice_.Chance(0.5)) x = Convert(x, Type::kF32);
  const int64_t dim = dice_.Chance(0.7) ? shape(x).rank() - 1 : AnyDim(x);
  const auto across = [&](Opcode combiner, Value y) {
    const Value identity = Scalar(type(y), combiner == kAdd ? 0 : -INFINITY);
    return Broadcast(Reduce(combiner, y, identity, {dim}), dims(y), OtherDims(shape(y).rank(), {dim}));
  };
  if (dice_.Chance(0.5)) {
    const Value weights = Unary(kExp, Binary(kSubtract, x, across(kMaximum, x)));
    return {Binary(kDivide, weights, across(kAdd, weights))};
  }
  const Value count = Scalar(type(x), static_cast<double>(dims(x)[dim]));
  const Value centred = Binary(kSubtract, x, Binary(kDivide, across(kAdd, x), count));
  const Value variance = Binary(kDivide, across(kAdd, Binary(kMultiply, centred, centred)), count);
  return {Binary(kMultiply, centred, Unary(kRsqrt, Binary(kAdd, variance, Scalar(type(x), 0.125))))};
}

Values ProgramGenerator::Windowing() {
  const bool scatters = dice_.Chance(0.3);
  const Value x = scatters ? Any(kOnFloat, 1, true) : Any(kOnAny, 1);
  if (!scatters && dice_.Chance(0.3)) {
    const RunningTotalAttr attr{AnyDim(x), dice_.Chance(0.5)};
    return {Add(kRunningTotal, shape(x), {x}, attr, {BinaryBody(AnyCombiner(type(x)).first, type(x))})};
  }
  std::vector<WindowDim> window(shape(x).rank());
  for (int i = 0; i < 2; ++i) window[AnyDim(x)] = AnyWindowDim(!scatters);
  if (!scatters && Room(dims(x)) > 70 && dice_.Chance(0.3)) {  // A running sum or the like.
    const int64_t dim = AnyDim(x);
    const int64_t size = std::max<int64_t>(dims(x)[dim], 1);
    window[dim] = {.size = size, .pad_low = size - 1};
  }
  Shape positions{type(x), {}};
  for (int dim = 0; dim < shape(x).rank(); ++dim) positions.dims.push_back(window[dim].Positions(dims(x)[dim]));
  if (positions.Count() > 2 * options_.max_elements) return {};
  if (scatters) {
    return {Add(kSelectAndScatter, shape(x), {x, Like(positions), Scalar(type(x), 0)}, WindowAttr{window},
                {Comparator(std::vector{type(x)}, Direction::kGe), BinaryBody(kAdd, type(x))})};
  }
  if (shape(x).rank() <= 2 && Room(dims(x)) > 70 && dice_.Chance(0.4)) return {Windows(x, Like({type(x), {}}), window)};
  const auto [combiner, identity] = AnyCombiner(type(x));
  return {Add(kReduceWindow, positions, {x, identity}, WindowAttr{window}, {BinaryBody(combiner, type(x))})};
}

Values ProgramGenerator::Ordering() {
  const Value x = Any(kOnInteger | kOnFloat, 1, true);
  const int64_t dim = AnyDim(x);
  const Shape counts = shape(x).WithType(Type::kS32);
  const double roll = dice_.Fraction();
  if (roll < 0.4) {
    const Dims rest = Pick(dims(x), OtherDims(counts.rank(), {dim}));
    return AddMulti(kReduce, {{type(x), rest}, {Type::kS32, rest}},
                    {x, Iota(counts, dim), Constant(Extreme(type(x), true)), Scalar(Type::kS32, 0)}, DimsAttr{{dim}},
                    {ArgExtremeBody(type(x), Direction::kGt)});
  }
  if (roll < 0.6) {
    Shape top = shape(x);
    top.dims.back() = std::min(top.dims.back(), dice_.Between(1, 9));
    return AddMulti(kTopK, {top, top.WithType(Type::kS32)}, {x}, TopKAttr{dice_.Chance(0.7)});
  }
  const Direction direction = dice_.OneOf({Direction::kLt, Direction::kGt});
  if (roll < 0.8) return {Add(kSort, shape(x), {x}, SortAttr{dim}, {Comparator(std::vector{type(x)}, direction)})};
  return AddMulti(kSort, {shape(x), counts}, {x, Iota(counts, dim)}, SortAttr{dim},
                  {Comparator(std::vector{type(x), Type::kS32}, direction)});
}

Values ProgramGenerator::Contracting() {
  const Value x = Any(dice_.Chance(0.85) ? kOnFloat : kOnAny, 1);
  const int rank = shape(x).rank();
  const Dims order = dice_.Chance(0.5) ? Sequence(rank) : dice_.Permutation(rank);
  const int contracted = std::min(rank, dice_.OneOf({0, 1, 1, 1, 1, 1, 1, 2}));
  const int batched = std::min(rank - contracted, dice_.OneOf({0, 0, 0, 1, 1, 2}));
  DotAttr attr{.lhs_batch = {order.begin(), order.begin() + batched},
               .lhs_contracting = {order.end() - contracted, order.end()},
               .precision = dice_.Chance(0.3) ? Precision::kHighest : Precision::kDefault};
  const Dims kept = Pick(dims(x), OtherDims(rank, attr.lhs_contracting));
  Dims other = Pick(dims(x), Join(attr.lhs_batch, attr.lhs_contracting));
  Dims added;
  for (int free = dice_.OneOf({0, 1, 1, 1, 1, 2}); free > 0 && kept.size() + added.size() < 5; --free) {
    added.push_back(
        AnySize(std::min({Room(Join(kept, added)), Room(Join(other, added)), 50 * Room(Join(dims(x), added))})));
  }
  other = Join(other, added);
  const Dims places = dice_.Chance(0.5) ? Sequence(std::ssize(other)) : dice_.Permutation(std::ssize(other));
  attr.rhs_batch = {places.begin(), places.begin() + batched};
  attr.rhs_contracting = {places.begin() + batched, places.begin() + batched + contracted};
  const Value y = Like({type(x), Pick(other, InversePermutation(places))});
  Type result = type(x);
  if (BitWidth(result) < 32 && result != Type::kPred && dice_.Chance(0.5))
    result = IsFloat(result) ? Type::kF32 : Type::kS32;
  if (dice_.Chance(0.7)) return {Dot(x, y, attr, result)};
  std::swap(attr.lhs_batch, attr.rhs_batch);
  std::swap(attr.lhs_contracting, attr.rhs_contracting);
  return {Dot(y, x, attr, result)};
}

Values ProgramGenerator::Convolving() {
  const Value x = Any(dice_.Chance(0.85) ? kOnFloat : kOnNumber, 3);
  const int rank = shape(x).rank();
  const auto any_order = [&] { return dice_.Chance(0.6) ? Sequence(rank) : dice_.Permutation(rank); };
  ConvolutionAttr attr{any_order(), any_order(), any_order()};
  const Dims input = Pick(dims(x), attr.input_dims);
  if (Contains(input, 0)) return {};
  if (dice_.Chance(0.3)) {
    const bool by_batch = dice_.Chance(0.3);
    int64_t& groups = by_batch ? attr.batch_groups : attr.feature_groups;
    for (groups = dice_.Between(2, 16); (by_batch ? input.front() : input.back()) % groups != 0;) --groups;
  }
  Dims kernel;
  Dims output = {input.front() / attr.batch_groups};
  for (int dim = 1; dim + 1 < rank; ++dim) {
    WindowDim& window = attr.window.emplace_back(AnyWindowDim(true));
    window.reversed = dice_.Chance(0.1);
    kernel.push_back(window.size);
    output.push_back(window.Positions(input[dim]));
  }
  kernel.push_back(input.back() / attr.feature_groups);
  const int64_t groups = attr.feature_groups * attr.batch_groups;
  const int64_t features =
      groups * AnySize(std::min({Room(Join(output, {groups})), Room(Join(kernel, {groups})), int64_t{40}}));
  if (features == 0 || Product(output) * features > 2 * options_.max_elements ||
      Product(output) * Product(kernel) * features > 50 * options_.max_elements) {
    return {};
  }
  const Value weights = Like({type(x), Pick(Join(kernel, {features}), InversePermutation(attr.kernel_dims))});
  return {Add(kConvolution, {type(x), Pick(Join(output, {features}), InversePermutation(attr.output_dims))},
              {x, weights}, attr)};
}

// The matrices have a dominant diagonal and no zeros, so they are well conditioned and leave no pivot or sign in doubt.
Values ProgramGenerator::LinearAlgebra() {
  const int64_t n = dice_.Between(1, 12);
  const Dims batch = dice_.Chance(0.5) ? Dims{} : Dims{dice_.Between(1, 3)};
  const Type element = dice_.OneOf({Type::kF32, Type::kF32, Type::kF64, Type::kC64});
  const Shape real{RealType(element), Join(batch, {n, n})};
  const int64_t rows = real.rank() - 2;
  const Value noise = Binary(kMultiply, Positive(Unary(kTanh, Like(real))), Scalar(real.type, 0.25 / n));
  const Opcode opcode = dice_.OneOf(
      {kCholesky, kEigh, kHessenberg, kLu, kPivotedQr, kQr, kSvd, kTriangularSolve, kTridiagonal, kTridiagonalSolve});
  // A reduction to Hessenberg form starts its reflectors beside the diagonal, so those elements dominate instead.
  const Value offset = Scalar(real.type, opcode == kHessenberg || opcode == kTridiagonal ? 1 : 0);
  const Value dominates =
      Compare(Direction::kEq, Unary(kAbs, Binary(kSubtract, Iota(real, rows), Iota(real, rows + 1))), offset);
  Value a = Select(dominates, Scalar(real.type, 2), noise);
  if (IsComplex(element)) a = Binary(kComplex, a, Select(dominates, Scalar(real.type, 0), noise));
  const Shape vector{element, Join(batch, {n})};
  const auto decompose = [&](const Values& operands, const Attributes& attr = {}) {
    return AddMulti(opcode, DecompositionShapes(opcode, attr, shape(a)).value(), operands, attr);
  };
  const bool left_side = opcode == kTridiagonalSolve || dice_.Chance(0.5);
  const Shape other{element, WithDim(real.dims, left_side ? rows + 1 : rows, AnySize(20))};
  switch (opcode) {
    case kCholesky: return decompose({a}, CholeskyAttr{dice_.Chance(0.5)});
    case kHessenberg: return decompose({a});
    case kLu: return decompose({Reverse(a, {rows})});
    case kTridiagonal: return decompose({a}, TriangleAttr{dice_.Chance(0.5)});
    // Vectors are not unique, so only the values are used.
    case kEigh: return {decompose({a}, TriangleAttr{dice_.Chance(0.5)})[1]};
    case kSvd: return {decompose({a}, SvdAttr{static_cast<SingularVectors>(dice_.Between(0, 2))})[0]};
    case kPivotedQr: {
      const Value lengths =
          Binary(kAdd, Binary(kDivide, Iota(real, rows + 1), Scalar(real.type, n)), Scalar(real.type, 1));
      return decompose({Binary(kMultiply, a, Convert(lengths, element)), Zeros(vector.WithType(Type::kS32))});
    }
    case kQr: {
      const Values factors = decompose({a});
      return {
          factors[0], Add(kHouseholderProduct, shape(a), factors),
          Add(kApplyReflectors, other, Concat(factors, {Like(other)}), ReflectorsAttr{left_side, dice_.Chance(0.5)})};
    }
    case kTridiagonalSolve: {
      const auto row = [&](int64_t number) {
        return Reshape(SliceInDim(Convert(noise, element), rows, number, 1), vector.dims);
      };
      return {Add(opcode, other, {row(0), Splat(vector, 2), row(n - 1), Like(other)})};
    }
    default: {
      const TriangularSolveAttr attr{left_side, dice_.Chance(0.5), dice_.Chance(0.3),
                                     static_cast<Transposition>(dice_.Between(0, 2))};
      return {Add(opcode, other, {a, Like(other)}, attr)};
    }
  }
}

Values ProgramGenerator::Transforming() {
  const Type complex = dice_.Chance(0.7) ? Type::kC64 : Type::kC128;
  FftAttr attr{static_cast<FftKind>(dice_.Between(0, 3))};
  for (int rank = dice_.OneOf({1, 1, 2, 3}); rank > 0; --rank)
    attr.lengths.push_back(dice_.Between(1, 70 / Product(attr.lengths)));
  const Shape spectrum{complex, Join({AnySize(9)}, attr.lengths)};
  if (attr.kind == FftKind::kFft || attr.kind == FftKind::kIfft) return {Add(kFft, spectrum, {Like(spectrum)}, attr)};
  const Shape signal = spectrum.WithType(RealType(complex));
  Shape half = spectrum;
  half.dims.back() = half.dims.back() / 2 + 1;
  // An inverse is defined only on the spectrum of a real signal.
  const Value forward = Add(kFft, half, {Like(signal)}, FftAttr{FftKind::kRfft, attr.lengths});
  return {attr.kind == FftKind::kRfft ? forward : Add(kFft, signal, {forward}, attr)};
}

// The operands are bounded and epsilon is large, so that nothing is ill conditioned.
Values ProgramGenerator::BatchNormalizing() {
  const Shape data{dice_.Chance(0.7) ? Type::kF32 : Type::kF64,
                   {dice_.Between(1, 4), dice_.Between(1, 9), dice_.Between(1, 5)}};
  const BatchNormAttr attr{0.5, dice_.Between(0, 2)};
  const Shape features{data.type, {data.dims[attr.feature_dim]}};
  const auto bounded = [&](const Shape& wanted) { return Unary(kTanh, Like(wanted)); };
  const Value x = bounded(data);
  const Value scale = bounded(features);
  const Value shift = bounded(features);
  if (dice_.Chance(0.33)) return AddMulti(kBatchNormTraining, {data, features, features}, {x, scale, shift}, attr);
  const Value variance = Unary(kAbs, bounded(features));
  if (dice_.Chance(0.5)) return {Add(kBatchNormInference, data, {x, scale, bounded(features), shift, variance}, attr)};
  return AddMulti(kBatchNormGrad, {data, features, features}, {x, scale, shift, variance, bounded(data)}, attr);
}

Values ProgramGenerator::RandomBits() {
  const auto algorithm = static_cast<RngAlgorithm>(dice_.Between(0, 2));
  const Shape state{Type::kU64, {algorithm == RngAlgorithm::kPhilox ? dice_.Between(2, 3) : 2}};
  const Shape bits{dice_.OneOf({Type::kU8, Type::kU16, Type::kU32, Type::kU32, Type::kU64}), AnyDims()};
  return AddMulti(kRngBitGenerator, {state, bits}, {Like(state)}, RngAttr{algorithm});
}

Values ProgramGenerator::Mapping() {
  const Value x = Any(kOnInteger | kOnFloat, 0, true);
  Builder body;
  const Value a = body.Parameter({type(x), {}});
  const Value b = body.Parameter({type(x), {}});
  const Value result = body.Select(body.Compare(Direction::kLt, a, b), body.Scalar(type(x), 1), b);
  return {Add(kMap, shape(x), {x, Like(shape(x))}, {}, {MakeBody(body.Finish(result))})};
}

}  // namespace hlofarm::compiler
