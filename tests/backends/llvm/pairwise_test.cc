// Tests reductions over all pairs of points, none of which may store a value for each pair.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "tests/support/compiled.h"

namespace hlofarm::backends {
namespace {

// Checks a program that goes on from the differences `d` and the squared distances `r` of N by M points.
void CheckPairs(std::string_view rest, int n, int m, double tolerance = 2e-5) {
  const std::string text = absl::StrReplaceAll(Cat(R"(a = f32[$N,3] parameter(0)  b = f32[$M,3] parameter(1)
      zero = f32[] constant(0)  low = f32[] constant(-inf)
      as = f32[$N,$M,3] broadcast(a), dimensions={0,2}  bs = f32[$N,$M,3] broadcast(b), dimensions={1,2}
      d = f32[$N,$M,3] subtract(as, bs)  dd = f32[$N,$M,3] multiply(d, d)
      r = f32[$N,$M] reduce(dd, zero), dimensions={2}, to_apply=sum )",
                                                   rest),
                                               {{"$N", Cat(n)}, {"$M", Cat(m)}});
  CAPTURE(text);
  // Partial totals take up to 1/8 of the pairs, for each of three components.
  CHECK(CompileAndCheck(text, tolerance).scratch_bytes < n * m * sizeof(float) / 2);
}

TEST_CASE("the farthest neighbour is found without storing the distances", "[pairwise]") {
  const auto [n, m] = GENERATE(table<int, int>({{301, 257}, {3000, 20}, {20, 1500}}));
  CheckPairs("y = f32[$N] reduce(r, low), dimensions={1}, to_apply=largest", n, m);
}

TEST_CASE("the forces on both sets of points, and their energy, are summed without storing a pair", "[pairwise]") {
  CheckPairs(R"(minus = f32[$N,$M] negate(r)  e = f32[$N,$M] exponential(minus)
      es = f32[$N,$M,3] broadcast(e), dimensions={0,1}  f = f32[$N,$M,3] multiply(es, d)
      on_a = f32[$N,3] reduce(f, zero), dimensions={1}, to_apply=sum
      on_b = f32[$M,3] reduce(f, zero), dimensions={0}, to_apply=sum
      energy = f32[] reduce(e, zero), dimensions={0,1}, to_apply=sum
      t = (f32[$N,3], f32[$M,3], f32[]) tuple(on_a, on_b, energy))",
             1031, 263);
}

TEST_CASE("the forces on both points of each pair are summed in one loop", "[pairwise]") {
  // No piece divides a prime length, so that the pairs are padded.
  const int points = GENERATE(320, 331);
  const artifact::Artifact artifact = CompileAndCheck(absl::StrReplaceAll(R"(x = f32[$,3] parameter(0)
      zero = f32[] constant(0)  a = f32[$,$,3] broadcast(x), dimensions={0,2}
      b = f32[$,$,3] broadcast(x), dimensions={1,2}  d = f32[$,$,3] subtract(a, b)  dd = f32[$,$,3] multiply(d, d)
      r = f32[$,$] reduce(dd, zero), dimensions={2}, to_apply=sum  e = f32[$,$] tanh(r)
      es = f32[$,$,3] broadcast(e), dimensions={0,1}  f = f32[$,$,3] multiply(es, d)
      on_a = f32[$,3] reduce(f, zero), dimensions={1}, to_apply=sum
      on_b = f32[$,3] reduce(f, zero), dimensions={0}, to_apply=sum  y = f32[$,3] subtract(on_a, on_b))",
                                                                          {{"$", Cat(points)}}),
                                                      1e-4);
  CHECK(artifact.steps.size() == 2);
}

TEST_CASE("mirrored differences have one magnitude only if they have a sign", "[pairwise]") {
  CompileAndCheck(absl::StrReplaceAll(R"(HloModule m
      f { a = $[] parameter(0)  b = $[] parameter(1)  ROOT c = $[] add(a, b) }
      ENTRY e { x = $[300] parameter(0)  y = $[301] parameter(1)  zero = $[] constant(0)
      a = $[300,301] broadcast(x), dimensions={0}  b = $[300,301] broadcast(y), dimensions={1}
      ab = $[300,301] subtract(a, b)  ba = $[300,301] subtract(b, a)  p = $[300,301] abs(ab)  q = $[300,301] abs(ba)
      s = $[301] reduce(p, zero), dimensions={0}, to_apply=f  t = $[301] reduce(q, zero), dimensions={0}, to_apply=f
      ROOT r = ($[301], $[301]) tuple(s, t) })",
                                      {{"$", GENERATE("u32", "s32", "f32")}}));
}

TEST_CASE("a reduction of pairs may depend on an earlier one", "[pairwise]") {
  CheckPairs(R"(top = f32[$M] reduce(r, low), dimensions={0}, to_apply=largest
      tops = f32[$N,$M] broadcast(top), dimensions={1}  below = f32[$N,$M] subtract(r, tops)
      e = f32[$N,$M] exponential(below)  y = f32[$M] reduce(e, zero), dimensions={0}, to_apply=sum)",
             270, 259);
}

TEST_CASE("a chain of short reductions that overlap is not nested without end", "[pairwise]") {
  std::string text = "x0 = f32[1000] parameter(0)  low = f32[] constant(-inf)";
  for (int step = 1; step <= 16; ++step) {
    Append(text, "  x", step, " = f32[", 1000 - step, "] reduce-window(x", step - 1,
           ", low), window={size=2}, to_apply=largest");
  }
  CHECK(CompileAndCheck(text, 0).steps.size() >= 8);
}

}  // namespace
}  // namespace hlofarm::backends
