// Tests that a CPU's dots read narrow and quantized weights as they are.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

// Each of these defines the weights w of bf16[#,$].
constexpr const char* kPlain = "w = bf16[#,$] parameter(1)";
constexpr const char* kScaledBytes = R"(q = s8[#,$] parameter(1)  c = bf16[#,$] convert(q)  s = bf16[$] parameter(2)
    all = bf16[#,$] broadcast(s), dimensions={1}  w = bf16[#,$] multiply(c, all))";
constexpr const char* kLayerOfF8 = R"(q = f8e4m3fn[2,#,$] parameter(1)  i = s32[] parameter(2)
    l = f8e4m3fn[1,#,$] dynamic-slice(q, i, i, i), dynamic_slice_sizes={1,#,$}  r = f8e4m3fn[#,$] reshape(l)
    w = bf16[#,$] convert(r))";
constexpr const char* kGroupsOfNibbles = R"(p = u8[#,@] parameter(1)  q = s4[#,@,2] bitcast-convert(p)
    r = s4[#,%,10] reshape(q)  c = bf16[#,%,10] convert(r)  s = bf16[#,%] parameter(2)
    all = bf16[#,%,10] broadcast(s), dimensions={0,1}  m = bf16[#,%,10] multiply(c, all)  w = bf16[#,$] reshape(m))";

// Multiplies `rows` vectors by such weights, which have their terms in dimension `contracted`.
std::string Product(const char* weights, int rows, int contracted, bool has_weights_first) {
  constexpr int kTerms = 530;
  constexpr int kColumns = 1010;
  const auto [height, width] = contracted == 0 ? std::pair(kTerms, kColumns) : std::pair(kColumns, kTerms);
  const std::string dot = has_weights_first
                              ? Cat("[", kColumns, ",", rows, "] dot(w, x), rhs_contracting_dims={1}, lhs")
                              : Cat("[", rows, ",", kColumns, "] dot(x, w), lhs_contracting_dims={1}, rhs");
  return Cat("x = bf16[", rows, ",", kTerms, "] parameter(0) ",
             absl::StrReplaceAll(
                 weights, {{"#", Cat(height)}, {"$", Cat(width)}, {"@", Cat(width / 2)}, {"%", Cat(width / 10)}}),
             " d = f32", dot, "_contracting_dims={", contracted, "}");
}

TEST_CASE("a few rows make no wide copy of narrow weights, on either side and in either order") {
  const char* weights = GENERATE(kPlain, kScaledBytes, kLayerOfF8, kGroupsOfNibbles);
  const auto [rows, contracted, has_weights_first] =
      GENERATE(table<int, int, bool>({{1, 0, false}, {9, 0, true}, {3, 1, false}}));
  const std::string text = Product(weights, rows, contracted, has_weights_first);
  CAPTURE(text);
  const artifact::Artifact artifact = Must(CompileInProcess(WholeModule(text), {.target = TargetNamed("cpu")}));
  REQUIRE(artifact.computations.size() == 1);
  CHECK(artifact.computations[0].choice.winner.backend == "llvm");
  CHECK(artifact.computations[0].scratch_bytes < 1 << 17);  // The weights have 2^19 elements.
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 1e-3);
}

TEST_CASE("a forward and a backward dot share no wide copy of their weights") {
  const char* weights = GENERATE(kPlain, kScaledBytes);
  const std::string text =
      Cat("x = f32[70,200] parameter(0) ", absl::StrReplaceAll(weights, {{"#", "200"}, {"$", "300"}}),
          " wide = f32[200,300] convert(w)  y = f32[70,300] dot(x, wide)", kContracting,
          " g = f32[70,200] dot(y, wide), lhs_contracting_dims={1}, rhs_contracting_dims={1}");
  const artifact::Artifact artifact = Must(CompileInProcess(WholeModule(text), {.target = TargetNamed("cpu")}));
  CHECK(Outline(artifact) == "K K");
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 1e-2);
}

TEST_CASE("a weight's gradient of bf16 is stored transposed by its matmul") {
  const std::string text = R"(x = bf16[70,90] parameter(0)  g = bf16[70,110] parameter(1)
      d = bf16[110,90] dot(g, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
      t = bf16[90,110] transpose(d), dimensions={1,0})";
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = TargetNamed("cpu")}, ConfigStartingWith("tile=")));
  CHECK(Outline(artifact) == "KK");
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 0x1p-7);
}

}  // namespace
}  // namespace hlofarm::backends
