// Tests the kernel for dots of few rows. It is built wherever the toolkit is, and run if there is a GPU.
#include <catch2/catch.hpp>
#include <random>

#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

// A dot named `d` of the parameter `x` with weights named `w`, which other instructions define.
struct Product {
  int64_t rows;
  int64_t terms;
  int64_t columns;
  bool by_terms = false;  // Whether the terms of a column are contiguous.
  std::string type = "bf16";
  std::string result = "f32";

  std::string Weights(std::string_view element) const {
    return Cat(element, "[", by_terms ? columns : terms, ",", by_terms ? terms : columns, "]");
  }
  std::string Result() const { return Cat(result, "[", rows, ",", columns, "]"); }
  std::string Dot(std::string_view name, std::string_view weights) const {
    return Cat("  ", name, " = ", Result(), " dot(x, ", weights, "), lhs_contracting_dims={1}, rhs_contracting_dims={",
               by_terms ? 1 : 0, "}  ");
  }
  std::string With(std::string_view weights) const {
    return Cat("x = ", type, "[", rows, ",", terms, "] parameter(0)  ", weights, Dot("d", "w"));
  }
  std::string Plain() const { return With(Cat("w = ", Weights(type), " parameter(1)")); }

  // The instructions must define `wide`, which is then scaled in groups of terms.
  std::string Scaled(std::string_view widening, int64_t group) const {
    const int64_t groups = terms / group;
    const std::string grouped = by_terms ? Cat(type, "[", columns, ",", groups, ",", group, "]")
                                         : Cat(type, "[", groups, ",", group, ",", columns, "]");
    return With(Cat(widening, "  s = ", type, "[", by_terms ? columns : groups, ",", by_terms ? groups : columns,
                    "] parameter(2)  spread = ", grouped, " broadcast(s), dimensions={0,", by_terms ? 1 : 2,
                    "}  scales = ", Weights(type), " reshape(spread)  w = ", Weights(type), " multiply(wide, scales)"));
  }
  std::string Quantized(std::string_view stored, int64_t group) const {
    return Scaled(Cat("q = ", Weights(stored), " parameter(1)  wide = ", Weights(type), " convert(q)"), group);
  }

  // Two numbers from -8 to 7 share a byte. They are neighbours along `dim`, or else half of that dimension apart.
  std::string PackedByHand(int dim, bool are_neighbours) const {
    Dims half = by_terms ? Dims{columns, terms} : Dims{terms, columns};
    half[dim] /= 2;
    Dims pairs = half;
    pairs.insert(pairs.begin() + dim + (are_neighbours ? 1 : 0), 1);
    const std::string bytes = Shape{Type::kU8, half}.ToString();
    const std::string piece = Shape{Type::kU8, pairs}.ToString();
    pairs[dim + (are_neighbours ? 1 : 0)] = 2;
    return Scaled(
        Cat("q = ", bytes, " parameter(1)  four = u8[] constant(4)  mask = u8[] constant(15)  fours = ", bytes,
            " broadcast(four), dimensions={}  masks = ", bytes, " broadcast(mask), dimensions={}  low = ", bytes,
            " and(q, masks)  high = ", bytes, " shift-right-logical(q, fours)  lows = ", piece,
            " reshape(low)  highs = ", piece, " reshape(high)  both = ", Shape{Type::kU8, pairs}.ToString(),
            " concatenate(lows, highs), dimensions={", dim + (are_neighbours ? 1 : 0), "}  all = ", Weights("u8"),
            " reshape(both)  biased = ", Weights(type), " convert(all)  eight = ", type, "[] constant(8)  zeros = ",
            Weights(type), " broadcast(eight), dimensions={}  wide = ", Weights(type), " subtract(biased, zeros)"),
        64);
  }

  std::string Gated() const {
    return Cat(Plain(), "u = ", Weights(type), " parameter(2)", Dot("up", "u"), "b = ", result, "[", columns,
               "] parameter(3)  bias = ", Result(), " broadcast(b), dimensions={1}  sum = ", Result(),
               " add(d, bias)  gate = ", Result(), " logistic(sum)  y = ", Result(), " multiply(gate, up)");
  }
};

// Checks that the program is `outline`, and all of it this back end's. Narrow integers take all their values.
artifact::Artifact Check(const std::string& text, double tolerance = 2e-3, const std::string& outline = "K") {
  CAPTURE(text);
  const options::CompileOptions options{.target = OnGpu() ? TestTarget() : TargetNamed("cuda:sm_90")};
  artifact::Artifact artifact = Must(CompileInProcess(WholeModule(text), options));
  CHECK(artifact.computations.at(0).choice.winner.backend == "gemv");
  CHECK(Outline(artifact) == outline);
  if (!OnGpu()) return artifact;
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  std::mt19937 random(text.size());
  for (Tensor& argument : arguments) {
    for (int64_t i = 0; IsInteger(argument.type()) && BitWidth(argument.type()) <= 8 && i < argument.shape().Count();
         ++i)
      argument.SetBits(i, random() % (uint64_t{1} << BitWidth(argument.type())));
  }
  CheckAgainstInterpreter(text, artifact, arguments, tolerance);
  return artifact;
}

TEST_CASE("few rows times a large matrix are one kernel, with their epilogue and the widening of weights",
          "[toolkit]") {
  SkipWithoutToolkit();
  CHECK(Check(Product{8, 1024, 512}.Gated()).scratch_bytes == 0);
  CHECK(Check(Product{1, 1024, 512, true}.Quantized("s8", 1024)).scratch_bytes == 0);
  CHECK(Check(Product{3, 1024, 512}.Quantized("s4", 128)).scratch_bytes == 0);
  CHECK(Check(Product{16, 1024, 512}.PackedByHand(0, true)).scratch_bytes == 0);
}

TEST_CASE("the kernel for few rows reads a dynamic slice in place, and a batch of quantized matrices", "[toolkit]") {
  SkipWithoutToolkit();
  Check(Cat("x = bf16[3,2,512] parameter(0)  all = s8[5,512,384] parameter(1)  i = s32[] parameter(2)  zero = s32[] "
            "constant(0)  ",
            "some = s8[3,512,384] dynamic-slice(all, i, zero, zero), dynamic_slice_sizes={3,512,384}  w = "
            "bf16[3,512,384] convert(some)  ",
            "d = f32[3,2,384] dot(x, w), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, "
            "rhs_contracting_dims={1}"),
        2e-2);
}

TEST_CASE("the kernel for few rows saturates weights that pass through a float to another integer", "[toolkit]") {
  SkipWithoutToolkit();
  const auto through = [](const std::string& type) {
    return Check(Cat("x = bf16[4,1024] parameter(0)  w = s8[1024,512] parameter(1)  a = ", type,
                     "[1024,512] convert(w)  u = u8[1024,512] convert(a)  b = bf16[1024,512] convert(u)  ",
                     "d = f32[4,512] dot(x, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
                 2e-2);
  };
  CHECK_FALSE(through("f32").kernels == through("s8").kernels);
}

TEST_CASE("the kernel for few rows builds for a GPU without clusters", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text = WholeModule(Product{2, 128, 8192}.Quantized("f8e4m3fn", 128));
  CHECK(Must(CompileInProcess(text, {.target = TargetNamed("cuda:sm_80")})).computations.at(0).choice.winner.backend ==
        "gemv");
}

TEST_CASE("the kernel for few rows is right for random products", "[.gpu]") {
  SkipWithoutGpu();
  std::mt19937 random(GENERATE(range(0, 12)));
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const int64_t group = 4 * between(1, 32);
  const int64_t terms = group * between(CeilDiv(128, group), 3000 / group);
  const int64_t columns = std::max<int64_t>(CeilDiv(1 << 19, terms), 128) + between(0, 200);
  const Product product{between(1, 32), terms, columns, between(0, 1) == 1, between(0, 1) == 1 ? "bf16" : "f16"};
  constexpr const char* kStored[] = {"s8", "u8", "s4", "u4", "f8e4m3fn"};
  Check(between(0, 2) == 0 ? product.Gated() : product.Quantized(kStored[between(0, 4)], group), 2e-2);
}

TEST_CASE("the kernel for few rows leaves f32 at full precision to the library", "[toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact artifact =
      BuildForGpu(Product{4, 1024, 512, false, "f32"}.Plain(), 2e-5, {}, options::MatmulPrecision::kHighest);
  CHECK(artifact.computations.at(0).choice.winner.backend == "cublaslt");
}

TEST_CASE("the kernel for few rows takes any sizes in either layout", "[.gpu]") {
  SkipWithoutGpu();
  const bool by_terms = GENERATE(false, true);
  Check(Product{1, 132, 4099, by_terms}.Plain());
  Check(Product{9, 4100, 130, by_terms, "f16"}.Plain());
  Check(Product{32, 1000, 532, by_terms}.Gated());
  Check(Product{5, 1028, 516, by_terms, "f32"}.Plain(), 5e-2);
  Check(Product{2, 5632, 2048, by_terms}.Plain());
  Check(Product{2, 128, 20'008, by_terms, "bf16", "bf16"}.Plain(), 0x1p-7);
}

TEST_CASE("the kernel for few rows takes weights on the left, and a part of a larger matrix", "[.gpu]") {
  SkipWithoutGpu();
  Check(Cat("w = bf16[520,1024] parameter(0)  x = bf16[1024,3] parameter(1)  d = f32[520,3] dot(w, x)", kContracting,
            "r = f32[520,3] parameter(2)  y = f32[520,3] subtract(r, d)"));
  Check(Product{4, 1024, 512}.With(
      "all = bf16[1030,1000] parameter(1)  w = bf16[1024,512] slice(all), slice={[3:1027], [6:518]}"));
}

TEST_CASE("the kernel for few rows widens every kind of quantized weights", "[.gpu]") {
  SkipWithoutGpu();
  const bool by_terms = GENERATE(false, true);
  const Product product{4, 1024, 512, by_terms};
  for (const char* stored : {"u8", "u4", "s4", "f8e4m3fn", "f8e5m2"}) Check(product.Quantized(stored, 32), 2e-2);
  Check(Product{17, 1024, 512, by_terms, "f16"}.Quantized("s8", 1024), 2e-2);
  Check(product.PackedByHand(1, true));
  Check(product.PackedByHand(0, false));
  // The program's dot is one of f32, whose operands fit in bf16.
  Check(product.With(Cat("w = ", product.Weights("s8"), " parameter(1)")), 2e-2);
}

TEST_CASE("an infinity reaches only its own row and column in the kernel for few rows", "[.gpu]") {
  SkipWithoutGpu();
  const std::string text = Product{3, 1028, 514, GENERATE(false, true)}.Plain();
  const artifact::Artifact artifact = Check(text);
  std::vector<Tensor> arguments = SeededArguments(artifact, 2);
  for (Tensor& argument : arguments) argument.SetDouble(argument.shape().Count() - 1, INFINITY);
  CheckAgainstInterpreter(text, artifact, arguments, 2e-3);
}

}  // namespace
}  // namespace hlofarm::backends
