// Programs and inputs for the tests of sorting.
#pragma once

#include <random>

#include "absl/strings/str_replace.h"
#include "base/tensor.h"
#include "tests/support/programs.h"

namespace hlofarm {

// These are bodies of comparators on the parameters a and b, whose type is $T.
inline constexpr std::string_view kNumPyLess = R"(zero = $T[] constant(0)  nan = $T[] constant(nan)
    za = pred[] compare(a, zero), direction=EQ  na = pred[] compare(a, a), direction=NE
    zb = pred[] compare(b, zero), direction=EQ  nb = pred[] compare(b, b), direction=NE
    sa = $T[] select(za, zero, a)  ka = $T[] select(na, nan, sa)
    sb = $T[] select(zb, zero, b)  kb = $T[] select(nb, nan, sb)
    less = pred[] compare(ka, kb), direction=LT, type=TOTALORDER)";
inline constexpr std::string_view kLess = "less = pred[] compare(a, b), direction=LT";

// Returns a module with the comparator `order`, on a and b of the type $T, and then c and d of the type `second`, if
// any.
inline std::string SortingModule(std::string_view type, std::string_view second, std::string_view comparator,
                                 std::string_view entry) {
  const std::string more =
      second.empty() ? "" : Cat("c = ", second, "[] parameter(2)  d = ", second, "[] parameter(3)");
  return absl::StrReplaceAll(Cat("HloModule test\norder { a = $T[] parameter(0)  b = $T[] parameter(1) ", more, "\n",
                                 comparator, "\n}\nENTRY main { ", entry, "\n}"),
                             {{"$T", std::string(type)}});
}

// Returns arrays of random bits. In their first halves, every other element is an edge case or one of a few
// neighbouring numbers. They thus have many ties, zeros of both signs and, with `has_nans`, NaNs of all kinds.
inline std::vector<Tensor> ArraysToSort(const std::vector<Shape>& shapes, bool has_nans = true) {
  std::mt19937_64 random(shapes[0].Count());
  std::vector<Tensor> arrays;
  for (const Shape& shape : shapes) {
    Tensor& array = arrays.emplace_back(shape);
    const uint64_t sign = uint64_t{1} << (BitWidth(RealType(shape.type)) - 1);
    const uint64_t mask = shape.type == Type::kPred ? 1 : sign | (sign - 1);
    const uint64_t edges[] = {0, sign, sign - 1, mask, sign / 2, sign / 2 + 1, sign / 2 + 300, 1};
    for (int64_t i = 0; i < shape.Count(); ++i) {
      const uint64_t roll = random();
      array.SetBits(i, (roll % 2 == 0 && 2 * i < shape.Count() ? edges[roll / 2 % std::size(edges)] : random()) & mask);
      if (!has_nans && std::isnan(array.GetDouble(i))) array.SetDouble(i, 1);
    }
  }
  return arrays;
}

}  // namespace hlofarm
