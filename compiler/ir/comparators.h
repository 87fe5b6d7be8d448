// Reads a sort's comparator as an order on keys, and describes the plain sorts that special kernels run.
//
// Passes may make a sort that no model can write: its results may hold only the first elements along its dimension, and
// it may have one result more than it has operands, which is the s32 place that each element came from.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// The longest dimension whose places an s32 can hold, with room for a kernel to round it up.
inline constexpr int64_t kMaxPlainSortLength = (int64_t{1} << 31) - (1 << 20);

// How the values of one key are ordered.
struct KeyOrder {
  bool descending = false;
  // If set, floats are ordered as NumPy does: -0 equals +0, and all NaNs are equal and greatest. Otherwise they are in
  // total order.
  bool by_value = false;
};

// A lexicographic order. `keys` takes one scalar of each operand and gives the keys, the most significant first.
struct SortKeys {
  Computation keys;
  std::vector<KeyOrder> orders;
};

// Recognizes a straight-line comparator that is logic on comparisons of the form compare(f(a), f(b)), and amounts to a
// lexicographic order. Where it is no order, as with `<` on NaNs, the keys give one that agrees on all other values.
std::optional<SortKeys> FindSortKeys(const Computation& comparator);

// Returns the comparator that orders operands of these types by the first alone.
Body ComparatorOf(const std::vector<Type>& types, KeyOrder order);

// Whether a plain sort takes keys of this type. Their bits need only a few masks to be ordered as unsigned numbers.
bool IsPlainKeyType(Type type);
inline bool IsPlainPayloadType(Type type) { return BitWidth(type) == 32; }

// A plain sort is a sort or a top-k whose only key is its first operand. It has at most one more result, which is
// either its second operand or the places. Returns the order of such an op, and nothing for any other.
std::optional<KeyOrder> OrderOfPlainSort(const Instruction& op);

}  // namespace hlofarm::compiler
