#include "compiler/passes/pairwise.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// This stands in a placement for the dimension that is sliced, and for any of size 1.
constexpr int64_t kDropped = -1;

// Computes values again with other dimensions. A placement gives the new dimension for each of a value's own.
class Rebuilder {
 public:
  // The dropped dimension is sliced at `index`. With `keeps_large`, a value that lacks it is used as it is.
  Rebuilder(Builder& builder, Dims sizes, int64_t index, bool keeps_large, int max_ops,
            int64_t min_pairs = kMinPairsOfElement)
      : builder_(builder),
        sizes_(std::move(sizes)),
        index_(index),
        keeps_large_(keeps_large),
        min_pairs_(min_pairs),
        ops_left_(max_ops) {}

  std::optional<Value> Rebuild(Value value, const Dims& placement) {
    if (const auto known = copies_.find({value, placement}); known != copies_.end()) return known->second;
    const std::optional<Value> copy = --ops_left_ < 0 ? std::nullopt : Compute(value, placement);
    if (copy) copies_[{value, placement}] = *copy;
    return copy;
  }

 private:
  std::optional<Value> Compute(Value value, const Dims& placement) {
    const Instruction& op = builder_[value];
    const Dims& sizes = op.shape.dims;
    Dims kept;
    for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
      if (placement[dim] != kDropped) kept.push_back(dim);
    }
    if (op.opcode == kIota && placement[op.index()] != kDropped)
      return builder_.Iota({op.type(), sizes_}, placement[op.index()]);
    const int64_t count = Product(Pick(sizes, kept));
    if (count * min_pairs_ <= Product(sizes_) || (keeps_large_ && count == op.shape.Count())) {
      Dims starts = ListOf<Dims>(sizes, [&](int64_t size) { return size > 1 ? index_ : 0; });
      Dims extents(sizes.size(), 1);
      for (const int64_t dim : kept) starts[dim] = 0;
      for (const int64_t dim : kept) extents[dim] = sizes[dim];
      const Value part = builder_.Reshape(builder_.Slice(value, starts, extents), Pick(sizes, kept));
      return builder_.Broadcast(part, sizes_, Pick(placement, kept));
    }
    if (op.opcode == kBroadcast) return Rebuild(op.operands[0], Pick(placement, op.dims()));
    if (op.opcode == kTranspose) return Rebuild(op.operands[0], Pick(placement, InversePermutation(op.dims())));
    if (op.opcode == kReshape) return ThroughReshape(op, placement);
    // Two copies of a narrow float might be rounded differently.
    if (!Has(op.opcode, kElementwise) || IsNarrowFloat(op.type())) return std::nullopt;
    Instruction copy = op;
    copy.shape.dims = sizes_;
    for (Value& operand : copy.operands) {
      const std::optional<Value> rebuilt = Rebuild(operand, placement);
      if (!rebuilt) return std::nullopt;
      operand = *rebuilt;
    }
    return builder_.Add(std::move(copy));
  }

  // Passes a reshape that only adds or drops dimensions of size 1.
  std::optional<Value> ThroughReshape(const Instruction& reshape, const Dims& placement) {
    Dims before;
    size_t dim = 0;
    for (const int64_t size : builder_.dims(reshape.operands[0])) {
      while (size > 1 && reshape.shape.dims[dim] == 1) ++dim;
      if (size > 1 && reshape.shape.dims[dim] != size) return std::nullopt;
      before.push_back(size > 1 ? placement[dim++] : kDropped);
    }
    return Rebuild(reshape.operands[0], before);
  }

  Builder& builder_;
  const Dims sizes_;
  const int64_t index_;
  const bool keeps_large_;
  const int64_t min_pairs_;
  int ops_left_;
  absl::flat_hash_map<std::pair<Value, Dims>, Value> copies_;
};

}  // namespace

std::optional<Values> UnrollPairwise(Builder& builder, Value x, int64_t dim) {
  const Dims& sizes = builder.dims(x);
  if (Product(sizes) < kMinPairs) return std::nullopt;
  Dims placement = Sequence(std::ssize(sizes) - 1);
  placement.insert(placement.begin() + dim, kDropped);
  Values slices;
  for (int64_t index = 0; index < sizes[dim]; ++index) {
    Rebuilder rebuilder(builder, Pick(sizes, OtherDims(std::ssize(sizes), {dim})), index, /*keeps_large=*/true,
                        kMaxPairwiseOps / static_cast<int>(sizes[dim]));
    const std::optional<Value> slice = rebuilder.Rebuild(x, placement);
    if (!slice) return std::nullopt;
    slices.push_back(*slice);
  }
  return slices;
}

std::optional<Values> TransposePairwise(Builder& builder, const Values& arrays, const Dims& permutation,
                                        int64_t min_pairs) {
  const Dims& sizes = builder.dims(arrays[0]);
  if (Product(sizes) < kMinPairs) return std::nullopt;
  Rebuilder rebuilder(builder, Pick(sizes, permutation), 0, /*keeps_large=*/false, kMaxPairwiseOps, min_pairs);
  Values transposes;
  for (const Value array : arrays) {
    const std::optional<Value> transpose = rebuilder.Rebuild(array, InversePermutation(permutation));
    if (!transpose) return std::nullopt;
    transposes.push_back(*transpose);
  }
  return transposes;
}

}  // namespace hlofarm::compiler
