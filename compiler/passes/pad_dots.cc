// A padded value is replaced by a slice of its padded array, whose padding may hold anything. A reader that can work on
// the whole array takes that instead, and the slice is left dead.
#include "compiler/passes/pad_dots.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/reshaped_dims.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int64_t kAlignedBytes = 16;
// A long side is padded to whole cache lines, since that adds next to nothing.
constexpr int64_t kShortSideUnit = 8;
constexpr int64_t kLongSideUnit = 64;
constexpr int64_t kMinLongSide = 4096;
constexpr int kMaxDepth = 6;

int64_t PaddedSize(int64_t size) { return RoundUp(size, size >= kMinLongSide ? kLongSideUnit : kShortSideUnit); }

Dims WithLastDim(const Dims& dims, int64_t size) { return WithDim(dims, std::ssize(dims) - 1, size); }

// Carries the padding of an array with the dimensions `from` through a reshape to `to`.
std::optional<Dims> PaddedAfterReshape(const Dims& from, const Dims& padded, const Dims& to) {
  Dims result = to;
  for (int64_t dim = 0; dim < std::ssize(from); ++dim) {
    if (padded[dim] == from[dim]) continue;
    const std::optional<int64_t> place = DimAfterReshape(from, dim, to);
    if (!place) return std::nullopt;
    result[*place] = padded[dim];
  }
  return result;
}

class Padder {
 public:
  Padder(const PassOptions& options, const PaddedDots& limits) : options_(options), limits_(limits) {}

  Computation Run(const Computation& computation) && {
    const Rule rule = [&](Builder&, const Instruction& op) -> std::optional<Values> {
      const std::optional<Value> padded = op.opcode == kDot              ? PadDot(op)
                                          : slices_.empty()              ? std::nullopt
                                          : op.opcode == kReduce         ? PadReduce(op)
                                          : Has(op.opcode, kElementwise) ? PadElementwise(op)
                                                                         : std::nullopt;
      if (!padded) return std::nullopt;
      const Value slice = builder_.Slice(*padded, Dims(op.shape.rank(), 0), op.shape.dims);
      if (slice != *padded) slices_.insert(slice);
      return Values{slice};
    };
    Computation padded = Rewrite(computation, rule, std::move(builder_));
    return has_padded_ ? Simplify(padded) : padded;
  }

 private:
  // Whether the op is a slice or a pad that leaves the last dimension alone, as when each token predicts the next.
  bool KeepsWholeRows(const Instruction& op) const {
    if ((op.opcode != kSlice && op.opcode != kPad) || op.shape.rank() < 2) return false;
    const bool shifts =
        op.opcode == kPad && (op.attr<PadAttr>().low.back() != 0 || op.attr<PadAttr>().interior.back() != 0);
    const bool skips = op.opcode == kSlice && op.attr<SliceAttr>().strides.back() != 1;
    return !shifts && !skips && op.shape.dims.back() == builder_.dims(op.operands[0]).back();
  }

  // Returns the dimensions that the value has with its padding, which are its own if it has none.
  Dims PaddedDimsOf(Value value, int depth = 0) const {
    const Instruction& op = builder_[value];
    if (slices_.contains(value)) return builder_.dims(op.operands[0]);
    if (depth < kMaxDepth && KeepsWholeRows(op))
      return WithLastDim(op.shape.dims, PaddedDimsOf(op.operands[0], depth + 1).back());
    if (depth == kMaxDepth || (op.opcode != kTranspose && op.opcode != kReshape)) return op.shape.dims;
    const Dims before = PaddedDimsOf(op.operands[0], depth + 1);
    if (op.opcode == kTranspose) return Pick(before, op.dims());
    return PaddedAfterReshape(builder_.dims(op.operands[0]), before, op.shape.dims).value_or(op.shape.dims);
  }

  // Whether it is a short function of iotas and broadcasts, which can as well be computed at a larger size.
  bool IsGenerated(Value value, int depth = 0) const {
    const Instruction& op = builder_[value];
    if (op.opcode == kIota || op.opcode == kBroadcast) return true;
    return depth < kMaxDepth && Has(op.opcode, kElementwise) &&
           std::ranges::all_of(op.operands, [&](Value operand) { return IsGenerated(operand, depth + 1); });
  }

  // Whether the elements along `dim` are neighbours in the array that the value is a view of.
  bool IsContiguous(Value value, int64_t dim, int depth = 0) const {
    const Instruction& op = builder_[value];
    if (depth < kMaxDepth && op.opcode == kTranspose) return IsContiguous(op.operands[0], op.dims()[dim], depth + 1);
    if (depth < kMaxDepth && op.opcode == kReshape) {
      if (const auto before = DimAfterReshape(op.shape.dims, dim, builder_.dims(op.operands[0])))
        return IsContiguous(op.operands[0], *before, depth + 1);
    }
    return dim == op.shape.rank() - 1;
  }

  // Puts `fill` wherever the array reaches beyond `sizes`.
  Value Mask(Value array, const Dims& sizes, Value fill) {
    const Dims& padded = builder_.dims(array);
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      if (padded[dim] == sizes[dim]) continue;
      const Type type = padded[dim] <= INT32_MAX ? Type::kS32 : Type::kS64;
      const Value size = builder_.Scalar(type, static_cast<double>(sizes[dim]));
      array = builder_.Select(builder_.Compare(Direction::kLt, builder_.Iota({type, padded}, dim), size), array, fill);
    }
    return array;
  }

  // Returns the value with the dimensions `padded`. Padding is added before any views, which a dot reads for free.
  Value Widen(Value value, const Dims& padded, bool with_zeros, int depth = 0) {
    const Instruction& op = builder_[value];
    if (op.shape.dims == padded) return value;
    if (slices_.contains(value) && builder_.dims(op.operands[0]) == padded)
      return with_zeros ? Mask(op.operands[0], op.shape.dims, builder_.ZeroFor(value)) : op.operands[0];
    if (depth < kMaxDepth && op.opcode == kTranspose) {
      const Dims before = Pick(padded, InversePermutation(op.dims()));
      return builder_.Transpose(Widen(op.operands[0], before, with_zeros, depth + 1), op.dims());
    }
    if (depth < kMaxDepth && op.opcode == kReshape) {
      if (const auto before = PaddedAfterReshape(op.shape.dims, padded, builder_.dims(op.operands[0])))
        return builder_.Reshape(Widen(op.operands[0], *before, with_zeros, depth + 1), padded);
    }
    if (depth < kMaxDepth && KeepsWholeRows(op) && padded == WithLastDim(op.shape.dims, padded.back()) &&
        PaddedDimsOf(value) == padded) {
      // A pad's own fill reaches into the padding, so a pad is masked afterwards.
      const bool masks_later = with_zeros && op.opcode == kPad;
      Instruction whole = op;
      whole.shape.dims = padded;
      whole.operands[0] = Widen(op.operands[0], WithLastDim(builder_.dims(op.operands[0]), padded.back()),
                                with_zeros && !masks_later, depth + 1);
      const Value widened = builder_.Add(std::move(whole));
      return masks_later ? Mask(widened, op.shape.dims, builder_.ZeroFor(value)) : widened;
    }
    if (!with_zeros && IsGenerated(value)) return WidenOperands(op, padded);
    PadAttr padding = PadAttr::None(padded.size());
    for (size_t dim = 0; dim < padded.size(); ++dim) padding.high[dim] = padded[dim] - op.shape.dims[dim];
    return builder_.Pad(value, builder_.ZeroFor(value), std::move(padding));
  }

  // Adds an element-wise op, an iota or a broadcast at a larger size.
  Value WidenOperands(Instruction op, const Dims& padded) {
    op.shape.dims = padded;
    for (Value& operand : op.operands) {
      // What a broadcast repeats is small, so it is not followed any further.
      const bool is_repeated = op.opcode == kBroadcast;
      operand = Widen(operand, is_repeated ? Pick(padded, op.dims()) : padded, /*with_zeros=*/is_repeated);
    }
    return builder_.Add(std::move(op));
  }

  // A slice that keeps whole rows costs its readers nothing.
  bool HasPaddedRows(Value value) const {
    return !builder_.dims(value).empty() && PaddedDimsOf(value).back() != builder_.dims(value).back();
  }

  std::optional<Value> PadElementwise(const Instruction& op) {
    const auto first = std::ranges::find_if(op.operands, [&](Value operand) { return HasPaddedRows(operand); });
    if (first == op.operands.end()) return std::nullopt;
    const Dims padded = PaddedDimsOf(*first);
    const auto is_free = [&](Value operand) { return PaddedDimsOf(operand) == padded || IsGenerated(operand); };
    return std::ranges::all_of(op.operands, is_free) ? std::optional(WidenOperands(op, padded)) : std::nullopt;
  }

  std::optional<Value> PadReduce(const Instruction& reduce) {
    const std::optional<Opcode> combiner = CombinerOf(*reduce.bodies[0]);
    const Value input = reduce.operands[0];
    // An f8 may lack the infinity that is the identity of a maximum.
    if (!combiner || !HasPaddedRows(input) || BitWidth(reduce.type()) <= 8) return std::nullopt;
    const Dims padded = PaddedDimsOf(input);
    Dims counted = padded;
    for (const int64_t dim : reduce.dims()) counted[dim] = builder_.dims(input)[dim];
    const Value identity = builder_.Constant(IdentityOf(*combiner, reduce.type()));
    const Value masked = Mask(Widen(input, padded, /*with_zeros=*/false), counted, identity);
    return builder_.Reduce(*combiner, masked, reduce.operands[1], reduce.dims());
  }

  bool UsesTensorCores(const Instruction& dot) const {
    const Type type = builder_.type(dot.operands[0]);
    const auto& attr = dot.attr<DotAttr>();
    const bool may_be_tf32 = type == Type::kF32 && attr.precision != Precision::kHighest && !options_.highest_precision;
    return attr.algorithm == DotAlgorithm::kUnset && (type == Type::kBF16 || type == Type::kF16 || may_be_tf32);
  }

  std::optional<Value> PadDot(const Instruction& dot) {
    if (!UsesTensorCores(dot)) return std::nullopt;
    const Value lhs = dot.operands[0];
    const Value rhs = dot.operands[1];
    const int64_t rows = dot.shape.rank() - 2;
    const int64_t columns = rows + 1;
    const auto is_ragged = [](const Shape& shape, int64_t dim) {
      return shape.dims[dim] * ByteWidth(shape.type) % kAlignedBytes != 0;
    };
    const auto wants_padding = [&](Value operand, int64_t dim) {
      return PaddedDimsOf(operand)[dim] != builder_.dims(operand)[dim] ||
             (is_ragged(builder_.shape(operand), dim) && IsContiguous(operand, dim));
    };
    Dims lhs_dims = builder_.dims(lhs);
    Dims rhs_dims = builder_.dims(rhs);
    Instruction padded = dot;
    if (wants_padding(lhs, rows)) padded.shape.dims[rows] = lhs_dims[rows] = PaddedSize(lhs_dims[rows]);
    if (wants_padding(lhs, columns) || wants_padding(rhs, rows))
      lhs_dims[columns] = rhs_dims[rows] = PaddedSize(rhs_dims[rows]);
    if (wants_padding(rhs, columns) || is_ragged(dot.shape, columns))
      padded.shape.dims[columns] = rhs_dims[columns] = PaddedSize(rhs_dims[columns]);
    if (lhs_dims == builder_.dims(lhs) && rhs_dims == builder_.dims(rhs)) return std::nullopt;

    const auto copied_bytes = [&](Value operand, const Dims& dims) {
      return dims == builder_.dims(operand) || dims == PaddedDimsOf(operand) ? 0 : builder_.shape(operand).Bytes();
    };
    const int64_t copied =
        copied_bytes(lhs, lhs_dims) + copied_bytes(rhs, rhs_dims) + (padded.shape == dot.shape ? 0 : dot.shape.Bytes());
    const double multiplications =
        static_cast<double>(dot.shape.Count()) * static_cast<double>(builder_.dims(lhs).back());
    if (multiplications <
        static_cast<double>(std::max(limits_.min_multiplications, limits_.multiplications_per_copied_byte * copied)))
      return std::nullopt;
    has_padded_ = true;
    padded.operands = {Widen(lhs, lhs_dims, /*with_zeros=*/true), Widen(rhs, rhs_dims, /*with_zeros=*/true)};
    return builder_.Add(std::move(padded));
  }

  const PassOptions& options_;
  const PaddedDots& limits_;
  Builder builder_;
  absl::flat_hash_set<Value> slices_;  // Those that cut the padding off an array.
  bool has_padded_ = false;
};

}  // namespace

Computation PadDots(const Computation& computation, const PassOptions& options, const PaddedDots& limits) {
  if (options.sm == 0) return computation;
  return ApplyEverywhere(computation, /*control_flow_only=*/true, [&](const Computation& part) {
    return part.Count(kDot) == 0 ? part : Padder(options, limits).Run(part);
  });
}

}  // namespace hlofarm::compiler
