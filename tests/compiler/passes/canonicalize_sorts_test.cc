#include "compiler/passes/canonicalize_sorts.h"

#include <catch2/catch.hpp>

#include "absl/strings/str_join.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/comparators.h"
#include "compiler/ir/verifier.h"
#include "tests/support/sorting.h"

namespace hlofarm::compiler {
namespace {

constexpr std::string_view kSortPairs = R"(x = $T[3,40] parameter(0)  y = s32[3,40] parameter(1)
    ROOT s = ($T[3,40], s32[3,40]) sort(x, y), dimensions={1}, to_apply=order)";

// Checks that the pass, and the expansion after it, change no bit. Returns the results of each sort that it leaves,
// after its number of operands, or "other" for one that is not plain.
std::string SortsOf(const std::string& text, bool has_nans = true, const PassOptions& options = {}) {
  INFO(text);
  const Computation original = RemoveDeadCode(Parse(text));
  const Computation rewritten = CanonicalizeSorts(original, options);
  Must(Verify(rewritten));
  const std::vector<Tensor> arguments = ArraysToSort(original.ShapesOf(original.parameters), has_nans);
  const std::vector<Tensor> expected = Must(Evaluate(original, arguments));
  CHECK(Must(Evaluate(rewritten, arguments)) == expected);
  CHECK(Must(Evaluate(ExpandComposites(rewritten), arguments)) == expected);
  CHECK(rewritten.Count(Opcode::kPad) == 0);
  std::vector<std::string> sorts;
  for (const Instruction& op : rewritten.instructions) {
    if (op.opcode != Opcode::kSort) continue;
    std::string& sort = sorts.emplace_back(OrderOfPlainSort(op) ? Cat(op.operands.size(), ":") : "other");
    for (const Shape& shape : op.shapes()) sort += sort == "other" ? "" : shape.ToString();
  }
  return absl::StrJoin(sorts, " ");
}

std::string SortsOfPairs(std::string_view comparator, bool has_nans = true) {
  return SortsOf(SortingModule("f32", "s32", comparator, kSortPairs), has_nans);
}

TEST_CASE("a comparison of one key is a plain sort, however it is written") {
  const std::string plain = "2:f32[3,40]s32[3,40]";
  CHECK(SortsOfPairs(kNumPyLess) == plain);
  CHECK(SortsOfPairs("r = pred[] compare(b, a), direction=LE, type=TOTALORDER") == plain);
  CHECK(SortsOfPairs(kLess, /*has_nans=*/false) == plain);
  CHECK(SortsOfPairs("g = pred[] compare(a, b), direction=GE  r = pred[] not(g)", /*has_nans=*/false) == plain);
  CHECK(SortsOfPairs("r = pred[] compare(c, d), direction=GT") == "2:s32[3,40]f32[3,40]");
  CHECK(SortsOfPairs("r = pred[] constant(true)").empty());
}

TEST_CASE("a function of each element is computed before the sort") {
  CHECK(SortsOfPairs(R"(zero = s32[] constant(0)  most = s32[] constant(2147483647)
      i = s32[] bitcast-convert(a)  ni = pred[] compare(i, zero), direction=LT  fi = s32[] xor(i, most)
      j = s32[] bitcast-convert(b)  nj = pred[] compare(j, zero), direction=LT  fj = s32[] xor(j, most)
      ki = s32[] select(ni, fi, i)  kj = s32[] select(nj, fj, j)  r = pred[] compare(ki, kj), direction=GT)") ==
        "1:s32[3,40]s32[3,40]");
  // With a negative NaN, this is not NumPy's order.
  CHECK(SortsOfPairs(absl::StrReplaceAll(std::string(kNumPyLess), {{"constant(nan)", "constant(-nan)"}})) ==
        "1:f32[3,40]s32[3,40]");
}

TEST_CASE("several keys are sorted from the last to the first") {
  const std::string compared = R"(first = pred[] compare(a, b), direction=LT, type=TOTALORDER
      tie = pred[] compare(a, b), direction=EQ, type=TOTALORDER  second = pred[] compare(c, d), direction=GT )";
  for (const char* logic :
       {"both = pred[] and(tie, second)  r = pred[] or(first, both)", "r = pred[] select(tie, second, first)"}) {
    CHECK(SortsOfPairs(compared + logic) == "1:s32[3,40]s32[3,40] 2:f32[3,40]s32[3,40]");
  }
  // This is how XLA makes a sort stable.
  CHECK(SortsOf(SortingModule("s16", "s32",
                              R"(p = pred[] compare(a, b), direction=GT  q = pred[] compare(b, a), direction=GT
      tie = pred[] compare(p, q), direction=EQ  early = pred[] compare(c, d), direction=LT
      r = pred[] select(tie, early, p))",
                              R"(x = s16[40] parameter(0)  i = s32[40] iota(), iota_dimension=0
      s = (s16[40], s32[40]) sort(x, i), dimensions={0}, to_apply=order)")) == "1:s16[40]s32[40]");
}

TEST_CASE("a comparator that is not known to order keys is left alone") {
  const auto is_read = [](std::string_view comparator) {
    const Computation program = Parse(SortingModule("f32", "s32", comparator, kSortPairs));
    return FindSortKeys(*std::ranges::find(program.instructions, Opcode::kSort, &Instruction::opcode)->bodies[0])
        .has_value();
  };
  CHECK_FALSE(is_read("n = f32[] negate(b)  r = pred[] compare(a, n), direction=LT"));
  CHECK_FALSE(is_read("r = pred[] compare(a, b), direction=NE"));
  CHECK_FALSE(is_read(Cat(kLess, " q = pred[] compare(c, d), direction=LT  r = pred[] and(less, q)")));
  // This puts NaNs first, which a key that is only compared with `<` would not.
  CHECK_FALSE(is_read(Cat(kLess, R"( na = pred[] compare(a, a), direction=NE  nb = pred[] compare(b, b), direction=NE
      only = pred[] compare(na, nb), direction=GT  le = pred[] compare(a, b), direction=LE
      ge = pred[] compare(a, b), direction=GE  ordered = pred[] or(le, ge)  r = pred[] select(ordered, less, only))")));
}

TEST_CASE("only the end of a sort that is read is sorted") {
  const auto sorts_of = [](std::string_view reads, const PassOptions& options = {}) {
    return SortsOf(SortingModule("f32", "s64", kNumPyLess,
                                 Cat(R"(x = f32[40,3] parameter(0)  i = s64[40,3] iota(), iota_dimension=0
        s = (f32[40,3], s64[40,3]) sort(x, i), dimensions={0}, to_apply=order
        v = f32[40,3] get-tuple-element(s), index=0  p = s64[40,3] get-tuple-element(s), index=1 )",
                                     reads)),
                   /*has_nans=*/true, options);
  };
  CHECK(sorts_of("r = f32[2,1] slice(v), slice={[1:5:3], [1:2]}") == "1:f32[5,3]");
  CHECK(sorts_of("r = s64[6,3] slice(p), slice={[33:39], [0:3]}") == "1:f32[7,3]s32[7,3]");
  CHECK(sorts_of("w = s64[40,3] reverse(p), dimensions={0}  r = s64[4,3] slice(w), slice={[0:4], [0:3]}",
                 {.massively_parallel = true}) == "1:f32[3,4]s32[3,4]");
  CHECK(sorts_of("h = f32[2,3] slice(v), slice={[0:2], [0:3]}  r = (f32[2,3], s64[40,3]) tuple(h, p)") ==
        "1:f32[40,3]s32[40,3]");
}

TEST_CASE("a descending argsort as JAX writes it reads its operand directly") {
  const std::string text = SortingModule("f32", "s32", kNumPyLess, R"(x = f32[40] parameter(0)
      i = s32[40] iota(), iota_dimension=0  rx = f32[40] reverse(x), dimensions={0}
      ri = s32[40] reverse(i), dimensions={0}  s = (f32[40], s32[40]) sort(rx, ri), dimensions={0}, to_apply=order
      p = s32[40] get-tuple-element(s), index=1  r = s32[40] reverse(p), dimensions={0})");
  CHECK(SortsOf(text) == "1:f32[40]s32[40]");
  CHECK(CanonicalizeSorts(RemoveDeadCode(Parse(text)), {}).Count(Opcode::kReverse) == 0);
}

}  // namespace
}  // namespace hlofarm::compiler
