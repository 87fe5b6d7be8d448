#include "compiler/fusion/partition.h"

#include "tests/compiler/structure.h"

namespace hlofarm::compiler {
namespace {

using Texts = std::vector<std::string>;

// Returns the ops of each distinct computation, and its number of calls.
Texts ComputationsOf(const Partition& partition) {
  Texts texts;
  for (const auto& [body, calls] : partition.computations) texts.push_back(Cat(StructureOf(body), " x", calls));
  return texts;
}

const std::string kMatrices = "x = f32[64,64] parameter(0)  w = f32[64,64] parameter(1)  ";

TEST_CASE("a dot merges with its epilogue, and equal layers share one computation") {
  const Partition partition =
      Partitioned(Cat(kMatrices, "d = f32[64,64] dot(x, w)", kMatmulDims,
                      "t = f32[64,64] tanh(d)  e = f32[64,64] dot(t, w)", kMatmulDims, "y = f32[64,64] tanh(e)"));
  CHECK(ComputationsOf(partition) == Texts{"dot tanh x2"});
  CHECK(partition.called.size() == 2);
}

TEST_CASE("a dot merges with a kernel that feeds only it, but not with one that has other readers") {
  const std::string text = Cat(kMatrices, "t = f32[64,64] tanh(x)  d = f32[64,64] dot(t, w)", kMatmulDims);
  CHECK(ComputationsOf(Partitioned(text)) == Texts{"tanh dot x1"});
  CHECK(ComputationsOf(Partitioned(text + "r = (f32[64,64], f32[64,64]) tuple(t, d)")) == Texts{"dot x1", "tanh x1"});
}

Texts ComputationsOn(options::DeviceKind device, const std::string& text) {
  return ComputationsOf(Must(FuseAndPartition(Must(ReadWithOpaqueCalls(text)).entry, device, {.verify = true})));
}

TEST_CASE("on a GPU, dots of 16-bit floats merge with their first reader, and are still there for later ones") {
  const std::string text =
      Cat("x = bf16[64,64] parameter(0)  v = bf16[64,64] parameter(1)  w = bf16[64,64] parameter(2)",
          "  g = bf16[64,64] dot(x, v)", kMatmulDims, "u = bf16[64,64] dot(x, w)", kMatmulDims,
          "h = bf16[64,64] multiply(g, u)  a = bf16[64,64] custom-call(h, g, u)", Effect("a"));
  CHECK(ComputationsOn(options::DeviceKind::kCuda, text) == Texts{"dot dot multiply x1", "a x1"});
  CHECK(ComputationsOn(options::DeviceKind::kCpu, text) == Texts{"a x1", "dot x2", "multiply x1"});
}

TEST_CASE("a dot with large operands does not wait for a distant reader") {
  const auto passing = [](int dots) {
    std::string text =
        Cat(kMatrices, "d = f32[64,64] dot(x, w)", kMatmulDims, "e0 = f32[64,64] dot(w, x)", kMatmulDims);
    for (int i = 1; i < dots; ++i) Append(text, "e", i, " = f32[64,64] dot(e", i - 1, ", w)", kMatmulDims);
    return ComputationsOf(Partitioned(Cat(text, "y = f32[64,64] add(d, e", dots - 1, ")")));
  };
  CHECK(passing(3) == Texts{"dot dot add x1", "dot x2"});
  CHECK(passing(12) == Texts{"dot add x1", "dot x12"});
}

TEST_CASE("element-wise kernels of equal size are one computation, in any shape and in any model") {
  const Partition matrix = Partitioned("x = f32[4,6] parameter(0)  y = f32[4,6] tanh(x)");
  const Partition vector = Partitioned("other = s32[] parameter(0)\nv = f32[24] parameter(1)  t = f32[24] tanh(v)");
  CHECK(Encode(matrix.computations.at(0).body) == Encode(vector.computations.at(0).body));
}

TEST_CASE("only the scalars that differ among equal computations become parameters") {
  const auto scaled = [](int second) {
    return Partitioned(Cat("x = f32[] parameter(0)  y = f32[] parameter(1)  a = f32[] constant(3)  b = f32[] constant(",
                           second,
                           ")  p = f32[] multiply(x, a)  q = f32[] multiply(y, b)  r = (f32[], f32[]) tuple(p, q)"));
  };
  const Partition same = scaled(3);
  CHECK(ComputationsOf(same) == Texts{"multiply x2"});
  CHECK(same.computations[0].body.parameters.size() == 1);
  CHECK(same.constants.empty());
  const Partition different = scaled(5);
  CHECK(ComputationsOf(different) == Texts{"multiply x2"});
  CHECK(different.computations[0].body.parameters.size() == 2);
  CHECK(different.constants == std::vector{Tensor::Scalar(Type::kF32, 3), Tensor::Scalar(Type::kF32, 5)});
}

TEST_CASE("constants with the same bytes are stored once") {
  CHECK(Partitioned(R"(a = s32[2] constant({1, 2})  b = u32[2,1] constant({{1}, {2}})  c = s32[2] constant({2, 1})
      r = (s32[2], u32[2,1], s32[2]) tuple(a, b, c))")
            .constants.size() == 2);
}

TEST_CASE("an opaque call is a computation of its own, even next to a dot") {
  const Partition partition =
      Partitioned(Cat(kMatrices, "c = f32[64,64] custom-call(x), custom_call_target=\"a\"",
                      "  d = f32[64,64] dot(c, w)", kMatmulDims, "y = f32[64,64] custom-call(d)", Effect("b")));
  CHECK(ComputationsOf(partition) == Texts{"dot x1", "a x1", "b x1"});
  CHECK_FALSE(HasEffects(partition.program[2]));
  CHECK(HasEffects(partition.program[4]));
}

TEST_CASE("the verifier finds what only a faulty partition could make") {
  using Catch::Contains;
  Partition partition = Partitioned(Cat("k = f32[2] constant({1, 2})  y = f32[2] custom-call(k)", Effect("a")));
  SECTION("a call of a computation that is missing") {
    partition.computations.clear();
    CHECK_THAT(ErrorOf(VerifyPartition(partition)), Contains("a call names no computation"));
  }
  SECTION("a constant of another size") {
    partition.constants = {Tensor::Scalar(Type::kF32, 1)};
    CHECK_THAT(ErrorOf(VerifyPartition(partition)), Contains("a constant does not match"));
  }
  SECTION("a call that hides its effects from scheduling") {
    partition.program.instructions.back().bodies.clear();
    CHECK_THAT(ErrorOf(VerifyPartition(partition)), Contains("differ in their effects"));
  }
}

}  // namespace
}  // namespace hlofarm::compiler
