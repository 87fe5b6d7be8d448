// Tests kernels that transpose in tiles, and those that shuffle a short dimension.
#include <catch2/catch.hpp>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

struct Case {
  Shape operand;
  Dims permutation;
};

// Two transposes of different types, with an operand that is read in order, and two results.
std::string TextOf(const Case& one) {
  const Shape result{one.operand.type, Pick(one.operand.dims, one.permutation)};
  return absl::StrReplaceAll(R"(x = $X parameter(0)  p = $P parameter(1)  y = $Y parameter(2)
      t = $Y transpose(x), dimensions={$D}  q = $Q transpose(p), dimensions={$D}
      a = $Y maximum(t, y)  b = $Y select(q, a, y)  r = ($Y, $Y) tuple(a, b))",
                             {{"$X", one.operand.ToString()},
                              {"$P", one.operand.WithType(Type::kPred).ToString()},
                              {"$Y", result.ToString()},
                              {"$Q", result.WithType(Type::kPred).ToString()},
                              {"$D", absl::StrJoin(one.permutation, ",")}});
}

std::vector<Case> Cases() {
  return {{{Type::kF32, {384, 256}}, {1, 0}},
          {{Type::kBF16, {2, 67, 131}}, {0, 2, 1}},
          {{Type::kF64, {40, 3, 5, 44}}, {3, 2, 1, 0}},
          {{Type::kS8, {9, 700}}, {1, 0}},
          {{Type::kU16, {520, 12}}, {1, 0}},
          {{Type::kF32, {2, 128, 132, 3}}, {0, 3, 1, 2}},
          {{Type::kU8, {3, 7, 29, 4}}, {0, 3, 1, 2}},
          {{Type::kF32, {2, 3, 132, 128}}, {0, 2, 3, 1}},
          {{Type::kF16, {3, 7, 101}}, {0, 2, 1}},
          {{Type::kS32, {90, 3, 2}}, {0, 2, 1}},
          {{Type::kF32, {2, 70'000}}, {1, 0}},
          {{Type::kU8, {4, 70'000}}, {1, 0}},
          {{Type::kF64, {2, 301}}, {1, 0}}};
}

TEST_CASE("a transpose is right for any width, shape and type", "[transposes]") {
  const std::string text = TextOf(GENERATE(from_range(Cases())));
  CAPTURE(text);
  CHECK(Outline(CompileAndCheck(text, 0)) == "K");
}

TEST_CASE("a GPU's block takes one tile of a transpose", "[transposes][toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact artifact = BuildForGpu(TextOf(Cases()[0]), 0);
  CHECK(std::get<artifact::GpuKernel>(artifact.kernels.at(0)).blocks == 384 / 32 * (256 / 32));
}

TEST_CASE("interleaved arrays are read and written by one kernel, whose pieces share their values", "[transposes]") {
  const int count = GENERATE(301, 70'000);
  const artifact::Artifact artifact = CompileAndCheck(absl::StrReplaceAll(R"(z = f32[N,2] parameter(0)
      re = f32[N,1] slice(z), slice={[0:N], [0:1]}  im = f32[N,1] slice(z), slice={[0:N], [1:2]}
      back = f32[N,1] reverse(im), dimensions={0}  e = f32[N,1] exponential(re)
      a = f32[N,1] multiply(e, im)  b = f32[N,1] add(e, back)  y = f32[N,3] concatenate(a, b, re), dimensions={1})",
                                                                          {{"N", Cat(count)}}));
  CHECK(Outline(artifact) == "K");
}

TEST_CASE("strided and reversed lanes read nothing but their own elements", "[transposes]") {
  const int stride = GENERATE(2, 3, 5, 8);
  CompileAndCheck(Cat("x = s16[", 100 * stride + 2,
                      "] parameter(0)  r = s16[101] parameter(1)  s = s16[101] slice(x), slice={[1:", 100 * stride + 2,
                      ":", stride, "]}  b = s16[101] reverse(r), dimensions={0}  y = s16[101] subtract(s, b)"),
                  0);
}

TEST_CASE("a flipped image keeps the order within each pixel", "[transposes]") {
  const std::string type = GENERATE("u8", "f32");
  const std::string sizes = GENERATE("[5,131,3]", "[3,64,4]", "[2,17,8]", "[1,300,2]");
  const std::string dims = GENERATE("1", "0,1");
  CompileAndCheck(absl::StrReplaceAll("x = # parameter(0)  r = # reverse(x), dimensions={@}  y = # subtract(r, x)",
                                      {{"#", type + sizes}, {"@", dims}}),
                  0);
}

}  // namespace
}  // namespace hlofarm::backends
