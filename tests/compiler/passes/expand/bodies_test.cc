// Expansions of the ops that apply a scalar computation, and of top-k.
#include "tests/compiler/passes/expand/expand_check.h"

namespace hlofarm::compiler::one_op {
namespace {

const std::string kBodies = Binary("add", "s32", "s32[] add(x, y)") + Binary("max", "s32", "s32[] maximum(x, y)") +
                            Binary("ge", "s32", "pred[] compare(x, y), direction=GE") + R"(
  same { ROOT x = s32[] parameter(0) }
  latest { x = s32[] parameter(0)  y = s32[] parameter(1)  zero = s32[] constant(0)
           p = pred[] compare(y, zero), direction=NE  ROOT r = s32[] select(p, y, x) }
  branching_max { x = s32[] parameter(0)  y = s32[] parameter(1)  p = pred[] compare(x, y), direction=GT
                  v = s32[1] reshape(x)  w = s32[] reshape(v)
                  ROOT r = s32[] conditional(p, w, y), true_computation=same, false_computation=same }
  array_add { x = s32[] parameter(0)  y = s32[] parameter(1)  v = s32[1] reshape(x)  w = s32[1] reshape(y)
              both = s32[2] concatenate(v, w), dimensions={0}  zero = s32[] constant(0)
              ROOT r = s32[] reduce(both, zero), dimensions={0}, to_apply=add }
)";

Tensor Integers(const Dims& dims) { return Random("s32", dims, 0, 9); }
Tensor Zero() { return Tensor::Scalar(Type::kS32, 0); }

int64_t LargestValue(const Computation& computation) {
  int64_t largest = 0;
  for (const Instruction& op : computation.instructions) largest = std::max(largest, op.shape.Count());
  return largest;
}

TEST_CASE("every body comes out as straight-line code or as a loop") {
  for (const std::string_view body : {"add", "branching_max", "array_add"}) {
    CheckLowering(Cat("s32[2,3] map(a, b), dimensions={0,1}, to_apply=", body), {Integers({2, 3}), Integers({2, 3})},
                  kBodies);
    CheckLowering(Cat("s32[3] reduce(a, b), dimensions={0,2}, to_apply=", body), {Integers({2, 3, 4}), Zero()},
                  kBodies);
    CheckLowering(Cat("s32[2] reduce-window(a, b), window={size=3 stride=2}, to_apply=", body), {Integers({5}), Zero()},
                  kBodies);
    CheckLowering(Cat("s32[6,3] scatter(a, b, c), update_window_dims={0}, inserted_window_dims={1}, "
                      "scatter_dims_to_operand_dims={1,0}, index_vector_dim=1, to_apply=",
                      body),
                  {Integers({6, 3}), Random("s32", {40, 2}, -2, 6), Integers({2, 40})}, kBodies);
  }
}

TEST_CASE("reduce-window expands with strides, padding and dilations") {
  CheckLowering(
      "s32[3,7] reduce-window(a, b), window={size=2x3 stride=2x1 pad=1_1x-1_2 lhs_dilate=1x3 rhs_dilate=1x2}, "
      "to_apply=add",
      {Integers({4, 4}), Tensor::Scalar(Type::kS32, 100)}, kBodies);
  CheckLowering("s32[2] reduce-window(a, b), window={size=1 pad=1_1}, to_apply=max", {Integers({0}), Zero()}, kBodies);
}

// Returns running totals along the first of two dimensions, from a constant, as JAX writes them.
Computation RunningTotals(const Shape& shape, bool backward, int initial, std::string_view body) {
  const int64_t n = shape.dims[0];
  return Parse(Cat(kBodies, Binary("add_bf16", "bf16", "bf16[] add(x, y)"), "ENTRY e { x = ", shape.ToString(),
                   " parameter(0)  start = ", Name(shape.type), "[] constant(", initial,
                   ")  ROOT y = ", shape.ToString(), " reduce-window(x, start), window={size=", n,
                   "x1 pad=", backward ? 0 : n - 1, "_", backward ? n - 1 : 0, "x0_0}, to_apply=", body, " }"));
}

TEST_CASE("running totals keep the order of their elements") {
  const bool backward = GENERATE(false, true);
  for (const int64_t n : {5, 16, 17, 33, 48, 256, 257, 600, 4200}) {
    for (const std::string_view body : {"add", "latest"}) {
      CheckLowering(RunningTotals({Type::kS32, {n, 2}}, backward, 0, body), {Random("s32", {n, 2}, -1.5, 2.5)});
    }
  }
  CheckLowering(RunningTotals({Type::kBF16, {50000, 1}}, backward, 0, "add_bf16"), {Random("bf16", {50000, 1}, 0, 1)},
                1.0 / 128);
}

TEST_CASE("the padding of a running total counts, where the initial value is no identity") {
  const bool backward = GENERATE(false, true);
  for (const int64_t n : {40, 1100}) {
    for (const std::string_view body : {"add", "max", "latest"}) {
      CheckLowering(RunningTotals({Type::kS32, {n, 1}}, backward, 5, body), {Integers({n, 1})});
    }
  }
}

TEST_CASE("running totals expand to linear work at any length") {
  for (const Dims& dims : {Dims{524289, 1}, Dims{50257, 128}, Dims{int64_t{1} << 33, 3}}) {
    for (const int initial : {0, 1}) {
      const Computation lowered = Lowered(RunningTotals({Type::kS32, dims}, false, initial, "add"));
      Must(Verify(lowered));
      CHECK(LargestValue(lowered) <= 4 * Product(dims));
    }
  }
}

TEST_CASE("windows that overlap much expand to linear work, in order, with the initial value once") {
  const std::tuple<Dims, std::string_view, Dims> cases[] = {
      {{1500}, "size=600", {901}},
      {{1500}, "size=1300 stride=2 pad=700_650", {776}},
      {{1000}, "size=700 pad=-3_900 lhs_dilate=2 rhs_dilate=2", {1498}},
      {{3, 1300, 2}, "size=1x901x1 stride=2x1x1 pad=1_0x450_450x0_0", {2, 1300, 2}},
      {{56, 58}, "size=44x45 pad=22_21x22_22", {56, 58}},
  };
  for (const auto& [dims, window, positions] : cases) {
    for (const std::string_view body : {"add", "latest"}) {
      const Tensors operands{Random("s32", dims, -1.2, 2.5), Tensor::Scalar(Type::kS32, body == "add" ? 7 : 0)};
      const Computation original =
          Program(Cat(ShapeOf("s32", positions), " reduce-window(a, b), window={", window, "}, to_apply=", body),
                  operands, kBodies);
      CAPTURE(window, body);
      CHECK(LargestValue(Lowered(original)) <= 8 * Product(dims));
      CheckLowering(original, operands);
    }
  }
}

TEST_CASE("select-and-scatter expands to linear work where its windows overlap much") {
  const std::tuple<Dims, std::string_view, Dims> cases[] = {
      {{30, 40}, "size=30x40", {1, 1}},
      {{2, 1500}, "size=1x700 pad=0_0x800_0", {2, 1601}},
  };
  for (const auto& [dims, window, positions] : cases) {
    for (const std::string_view scatter : {"add", "max"}) {
      const Tensors operands{Random("s32", dims, -400, 400), Integers(positions), Tensor::Scalar(Type::kS32, 3)};
      const Computation original = Program(Cat(ShapeOf("s32", dims), " select-and-scatter(a, b, c), window={", window,
                                               "}, select=ge, scatter=", scatter),
                                           operands, kBodies);
      CHECK(LargestValue(Lowered(original)) <= 8 * Product(dims));
      CheckLowering(original, operands);
    }
  }
}

TEST_CASE("select-and-scatter expands for small and large windows") {
  const std::pair<std::string_view, Dims> windows[] = {
      {"size=3x3 stride=2x2", {4, 5}},
      {"size=2x2 stride=3x5", {3, 3}},
      {"size=3x2 stride=1x2 pad=4_1x0_1", {12, 6}},
      {"size=2x3 stride=2x1 pad=-1_0x1_-2", {4, 9}},
      {"size=6x7 stride=2x3 pad=7_2x1_1", {7, 3}},
      {"size=9x12", {1, 1}},
      {"size=10x1", {0, 12}},
  };
  for (const auto& [window, positions] : windows) {
    for (const std::string_view scatter : {"add", "max"}) {
      CheckLowering(Cat("s32[9,12] select-and-scatter(a, b, c), window={", window, "}, select=ge, scatter=", scatter),
                    {Random("s32", {9, 12}, -5, 5), Integers(positions), Tensor::Scalar(Type::kS32, 3)}, kBodies);
    }
  }
  CheckLowering("f32[6] select-and-scatter(a, b, c), window={size=3}, select=ge, scatter=add",
                {Literal("f32[6] {5, nan, 1, 2, nan, nan}"), Literal("f32[4] {1, 2, 4, 8}"), Literal("f32[] 0")},
                Binary("add", "f32", "f32[] add(x, y)") + Binary("ge", "f32", "pred[] compare(x, y), direction=GE"));
}

TEST_CASE("sort expands to a stable network of any length") {
  for (const std::string_view direction : {"LT", "GE"}) {
    const std::string order = Cat("order { p = f32[] parameter(0)  q = f32[] parameter(1)  r = s32[] parameter(2) ",
                                  "s = s32[] parameter(3)  ROOT c = pred[] compare(r, s), direction=", direction, " }");
    for (const int64_t n : {0, 1, 2, 3, 7, 16, 37}) {
      CheckLowering(Cat("(f32[2,", n, ",3], s32[2,", n, ",3]) sort(a, b), dimensions={1}, to_apply=order"),
                    {Random("f32", {2, n, 3}), Integers({2, n, 3})}, order);
    }
  }
}

TEST_CASE("top-k expands for every kind of key") {
  for (const std::string_view largest : {"true", "false"}) {
    for (const int64_t k : {1, 3, 40}) {
      for (const std::string_view type : {"f32", "bf16", "f64", "f8e4m3fn", "s8", "u32", "u64", "s64", "pred"}) {
        CheckLowering(Cat("(", type, "[2,", k, "], s32[2,", k, "]) topk(a), k=", k, ", largest=", largest),
                      {Random(type, {2, 40}, -9, 9)});
      }
    }
    CheckLowering(Cat("(f32[6], s32[6]) topk(a), k=6, largest=", largest),
                  {Literal("f32[6] {0, nan, -0, -inf, -nan, inf}")});
    CheckLowering(Cat("(s32[3], s32[3]) topk(a), k=3, largest=", largest),
                  {Literal("s32[4] {-2147483648, 2147483647, -2147483648, 2147483647}")});
  }
}

}  // namespace
}  // namespace hlofarm::compiler::one_op
