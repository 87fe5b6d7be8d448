// The generator's steps for element-wise ops and data movement.
#include <algorithm>

#include "tests/support/random/program_generator.h"

namespace hlofarm::compiler {

using enum Opcode;

Values ProgramGenerator::Arithmetic() {
  const Value x = Any();
  Opcode opcode = dice_.OneOf(
      {kAdd, kAdd, kAdd, kSubtract, kSubtract, kMultiply, kMultiply, kMultiply, kMaximum, kMinimum, kDivide});
  if (type(x) == Type::kPred) opcode = dice_.OneOf({kAnd, kOr, kXor});
  if (IsInteger(type(x)) && dice_.Chance(0.3)) opcode = dice_.OneOf({kAnd, kOr, kXor, kShiftLeft, kShiftRightLogical});
  if (IsComplex(type(x)) && (opcode == kMaximum || opcode == kMinimum)) opcode = kMultiply;
  // Identities are what a simplifier looks for.
  if (dice_.Chance(0.08))
    return {Binary(opcode, x, Scalar(type(x), type(x) == Type::kPred ? 1 : dice_.OneOf({0, 1, 2})))};
  const Value y = Like(shape(x));
  if (opcode == kDivide) return {Binary(opcode, x, IsFloat(type(x)) ? Positive(y) : y)};
  return {dice_.Chance(0.5) ? Binary(opcode, x, y) : Binary(opcode, y, x)};
}

Values ProgramGenerator::Activation() {
  const Value x = Any(kOnFloat);
  if (dice_.Chance(0.3)) return {Unary(dice_.OneOf({kLog, kRsqrt, kSqrt}), Positive(x))};
  return {Unary(dice_.OneOf({kExp, kTanh, kLogistic, kErf, kNegate, kAbs}), x)};
}

Values ProgramGenerator::AnyElementwise() {
  const OpInfo& op = AllOps()[dice_.Between(static_cast<int>(kAbs), static_cast<int>(kZeta))];
  const Opcode opcode = op.opcode;
  if (opcode == kConvert) return Conversion();
  if (opcode == kCompare) return Selection();
  const bool orders = opcode == kMaximum || opcode == kMinimum;
  Value x = Any(orders ? op.kinds & ~kOnComplex : op.kinds);
  if (IsFloat(type(x))) {
    switch (opcode) {
      case kAcos:
      case kAsin:
      case kAtanh:
      case kErfInv: x = Binary(kMultiply, Unary(kSin, x), Scalar(type(x), 0.875)); break;
      case kAcosh: x = Positive(Positive(Positive(x))); break;
      case kDigamma:
      case kLgamma:
      case kLog:
      case kLog1p:
      case kPower:
      case kRsqrt:
      case kSqrt: x = Positive(x); break;
      case kComplex: x = Convert(x, dice_.Chance(0.7) ? Type::kF32 : Type::kF64); break;
      case kPolygamma:
      case kZeta: return {Binary(opcode, Scalar(type(x), static_cast<double>(dice_.Between(2, 3))), Positive(x))};
      case kReducePrecision:
        return {
            Add(opcode, shape(x), {x},
                ReducePrecisionAttr{static_cast<int>(dice_.Between(4, 11)), static_cast<int>(dice_.Between(0, 12))})};
      default: break;
    }
  }
  return {op.operands == 1 ? Unary(opcode, x) : Binary(opcode, x, Like(shape(x)))};
}

Values ProgramGenerator::Selection() {
  const Value x = Any();
  const bool ordered = !IsComplex(type(x));
  const Value y = Like(shape(x));
  if (ordered && dice_.Chance(0.15)) return {Clamp(y, x, Like(shape(x)))};
  const auto direction = static_cast<Direction>(dice_.Between(0, ordered ? 5 : 1));
  if (shape(x).rank() >= 2 && dice_.Chance(0.25)) {
    const Shape counts = shape(x).WithType(Type::kS32);
    return {Select(Compare(direction, Iota(counts, counts.rank() - 2), Iota(counts, counts.rank() - 1)), x, y)};
  }
  if (dice_.Chance(0.2)) return {Select(Like(shape(x).WithType(Type::kPred)), x, y)};
  const Value mask = Compare(direction, x, y, IsFloat(type(x)) && dice_.Chance(0.15));
  if (dice_.Chance(0.25)) return {mask};
  return {Select(mask, x, Like(shape(x)))};
}

Values ProgramGenerator::Conversion() {
  const Value x = Any();
  if (IsComplex(type(x)) && dice_.Chance(0.7)) return {Unary(dice_.OneOf({kReal, kImag, kAbs}), x)};
  if (IsComplex(type(x)) || type(x) == Type::kPred || dice_.Chance(0.85)) return {Convert(x, AnyType())};
  const Type to = AnyType(kOnInteger | kOnFloat);
  const int pieces = BitWidth(to) / BitWidth(type(x));
  if (pieces > 1) return {BitcastConvert(Like({type(x), {AnySize(70), pieces}}), to)};
  return {BitWidth(type(x)) / BitWidth(to) <= Room(dims(x)) ? BitcastConvert(x, to) : x};
}

Values ProgramGenerator::Broadcasting() {
  const Value x = Any();
  if (shape(x).rank() > 4) return {};
  const int64_t added = dice_.Between(0, shape(x).rank());
  Dims sizes = dims(x);
  sizes.insert(sizes.begin() + added, AnySize(Room(sizes)));
  return {Broadcast(x, sizes, OtherDims(std::ssize(sizes), {added}))};
}

Values ProgramGenerator::Reshaping() {
  const Value x = Any();
  Dims sizes = dims(x);
  for (int64_t changes = dice_.Between(1, 2); changes > 0; --changes) {
    if (sizes.size() >= 5 || (sizes.size() >= 2 && dice_.Chance(0.5))) {
      const auto first = sizes.begin() + dice_.Between(0, std::ssize(sizes) - 2);
      first[1] *= first[0];
      sizes.erase(first);
    } else if (sizes.empty()) {
      sizes.push_back(1);
    } else {
      const auto split = sizes.begin() + dice_.Between(0, std::ssize(sizes) - 1);
      int64_t factor = dice_.Between(1, 16);
      while (*split % factor != 0) --factor;
      *split /= factor;
      sizes.insert(split + dice_.Between(0, 1), factor);
    }
  }
  return {Reshape(x, sizes)};
}

Values ProgramGenerator::Transposing() {
  if (dice_.Chance(0.2)) {
    const Value x = Any(kOnAny, 1);
    return {Reverse(x, dice_.Subset(shape(x).rank()))};
  }
  const Value x = Any(kOnAny, 2);
  Dims order = dice_.Permutation(shape(x).rank());
  if (std::ranges::is_sorted(order)) std::ranges::reverse(order);
  return {Transpose(x, order)};
}

Values ProgramGenerator::Slicing() {
  const Value x = Any(kOnAny, 1);
  Dims sizes = dims(x);
  Dims starts(sizes.size(), 0);
  Dims strides(sizes.size(), 1);
  const int64_t surely = AnyDim(x);
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (sizes[dim] == 0 || (dim != surely && dice_.Chance(0.6))) continue;
    starts[dim] = dice_.Between(0, sizes[dim] / 2);
    strides[dim] = dice_.OneOf({1, 1, 1, 2, 3});
    const int64_t most = CeilDiv(sizes[dim] - starts[dim], strides[dim]);
    sizes[dim] = dice_.Between(CeilDiv(most, 2), most);
  }
  return {Slice(x, starts, sizes, strides)};
}

Values ProgramGenerator::Padding() {
  const Value x = Any(kOnAny, 1);
  Dims sizes = dims(x);
  PadAttr padding;
  for (int64_t& size : sizes) {
    const bool grows = Room(sizes) >= 2 && dice_.Chance(0.6);
    const int64_t least = dice_.Chance(0.3) ? -(size / 3) : 0;
    padding.low.push_back(dice_.Between(least, grows ? 3 : 0));
    padding.high.push_back(dice_.Between(least, grows ? 3 : 0));
    padding.interior.push_back(grows ? dice_.OneOf({0, 0, 1, 2}) : 0);
    size += padding.low.back() + padding.high.back() + size * padding.interior.back();
  }
  return {Pad(x, Like({type(x), {}}), padding)};
}

Values ProgramGenerator::Concatenating() {
  const Value x = Any(kOnAny, 1);
  const int64_t dim = AnyDim(x);
  const int64_t size = dims(x)[dim];
  if (Room(dims(x)) < 3 || dice_.Chance(0.2)) {
    const int64_t cut = dice_.Between(0, size);
    return {Concatenate({SliceInDim(x, dim, cut, size - cut), SliceInDim(x, dim, 0, cut)}, dim)};
  }
  Values pieces = {x};
  for (int64_t more = dice_.Between(1, 3); more > 0; --more) {
    Shape piece = shape(x);
    if (dice_.Chance(0.5)) piece.dims[dim] = AnySize(size + 1);
    pieces.insert(pieces.begin() + dice_.Between(0, std::ssize(pieces)), Like(piece));
  }
  return {Concatenate(pieces, dim)};
}

namespace {

// Returns the sizes of a part of an array, and how far that part can move.
std::pair<Dims, Dims> AnyPart(const Dims& whole, Dice& dice) {
  Dims sizes;
  Dims slack;
  for (const int64_t size : whole) {
    sizes.push_back(size == 0 || dice.Chance(0.5) ? size : dice.Chance(0.4) ? 1 : dice.Between(1, size));
    slack.push_back(size - sizes.back());
  }
  return {sizes, slack};
}

}  // namespace

Values ProgramGenerator::DynamicSlicing() {
  const Value x = Any(kOnAny, 1);
  const auto [sizes, slack] = AnyPart(dims(x), dice_);
  return {DynamicSlice(x, Starts(slack), sizes)};
}

// An update that reads the array that it writes is the hard case for working in place.
Values ProgramGenerator::Updating() {
  const Value x = Any(kOnAny, 1);
  const auto [sizes, slack] = AnyPart(dims(x), dice_);
  const Values starts = Starts(slack);
  Value update = Like({type(x), sizes});
  if (dice_.Chance(0.4)) {
    Value old = DynamicSlice(x, dice_.Chance(0.5) ? starts : Starts(slack), sizes);
    if (dice_.Chance(0.3)) old = Reverse(old, {AnyDim(old)});
    update = Binary(kAdd, old, update);
  }
  return {DynamicUpdateSlice(x, update, starts)};
}

Values ProgramGenerator::Indexing() {
  const Value x = Any(kOnAny, 1);
  if (shape(x).Count() == 0) return {};
  IndexingAttr attr;
  Dims window;
  Dims batch;
  int64_t limit = 1;
  for (int64_t dim = 0; dim < shape(x).rank(); ++dim) {
    const int64_t size = dims(x)[dim];
    const double roll = dice_.Fraction();
    if (roll < 0.12) {
      attr.operand_batching_dims.push_back(dim);
      attr.indices_batching_dims.push_back(std::ssize(batch));
      batch.push_back(size);
      continue;
    }
    if (roll < 0.6 || attr.index_map.empty()) {
      attr.index_map.insert(attr.index_map.begin() + dice_.Between(0, std::ssize(attr.index_map)), dim);
      limit = limit == 1 ? size : std::min(limit, size);
    }
    if (roll < 0.5) {
      attr.collapsed_dims.push_back(dim);
    } else {
      window.push_back(!Contains(attr.index_map, dim) && dice_.Chance(0.8) ? size : dice_.Between(1, CeilDiv(size, 2)));
    }
  }
  if (attr.index_map.empty()) return {};
  for (int more = dice_.OneOf({0, 1, 1, 1, 2}); more > 0 && batch.size() + window.size() < 5; --more) {
    batch.push_back(AnySize(std::min<int64_t>(Room(Join(batch, window)), 70)));
  }
  Shape windows{type(x), Join(batch, window)};
  attr.window_dims = Sequence(std::ssize(window), std::ssize(batch));
  if (dice_.Chance(0.3)) {
    attr.window_dims = dice_.Permutation(windows.rank());
    attr.window_dims.resize(window.size());
    std::ranges::sort(attr.window_dims);
    windows.dims =
        Pick(windows.dims, InversePermutation(Join(OtherDims(windows.rank(), attr.window_dims), attr.window_dims)));
  }
  const Value indices = Indices(Join(batch, {std::ssize(attr.index_map)}), limit);
  if (dice_.Chance(0.55)) return {Add(kGather, windows, {x, indices}, attr)};

  // The order of overwriting matters unless there is just one update for each element.
  attr.unique_indices = Product(batch) == Product(Pick(batch, attr.indices_batching_dims));
  Body body = BinaryBody(AnyCombiner(type(x)).first, type(x));
  if (attr.unique_indices && dice_.Chance(0.6)) {
    Builder overwrite;
    overwrite.Parameter({type(x), {}});
    body = MakeBody(overwrite.Finish(overwrite.Parameter({type(x), {}})));
  }
  return {Add(kScatter, shape(x), {x, indices, Like(windows)}, attr, {body})};
}

}  // namespace hlofarm::compiler
