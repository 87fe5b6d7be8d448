// Expansions of linear algebra, Fourier transforms, batch norms and random bits.
#include "tests/compiler/passes/expand/expand_check.h"

namespace hlofarm::compiler::one_op {
namespace {

// Returns two matrices whose diagonals outweigh the rest.
Tensor WellConditioned(std::string_view type, int64_t n) {
  Tensor a = Random(type, {2, n, n}, -0.5 / n, 0.5 / n);
  for (int64_t i = 0; i < 2 * n; ++i) a.SetDouble(i * n + i % n, 2 + i % 3);
  return a;
}

TEST_CASE("triangular-solve expands in every form") {
  for (int form = 0; form < 8; ++form) {
    for (const std::string_view transpose : {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}) {
      const bool left = (form & 1) != 0;
      const int64_t n = transpose == "ADJOINT" && form % 3 == 0 ? 70 : 5;
      const Tensor b = Random("c64", left ? Dims{2, n, 3} : Dims{2, 3, n});
      CheckLowering(
          Cat(b.shape().ToString(), " triangular-solve(a, b), transpose_a=", transpose, left ? ", left_side=true" : "",
              form & 2 ? ", lower=true" : "", form & 4 ? ", unit_diagonal=true" : ""),
          {WellConditioned("c64", n), b}, "", Tolerance("c64"));
    }
  }
}

TEST_CASE("cholesky expands, and fails matrix by matrix") {
  for (const std::string_view lower : {"true", "false"}) {
    for (const auto& [type, n] : {std::pair{"f32", 1}, {"c128", 6}, {"f64", 70}, {"c64", 65}}) {
      Tensor a = WellConditioned(type, n);
      const std::string op = Cat(a.shape().ToString(), " cholesky(a), lower=", lower);
      CheckLowering(op, {a}, "", Tolerance(type));
      if (n > 6) continue;
      a.SetDouble(0, 0);
      CheckLowering(op, {a}, "", Tolerance(type));
    }
  }
}

TEST_CASE("lu, qr and householder-product expand for tall, wide and blocked matrices") {
  const std::pair<std::string_view, Dims> cases[] = {{"f32", {2, 1, 1}},  {"f32", {2, 5, 3}},   {"c128", {2, 3, 5}},
                                                     {"c128", {1, 4, 4}}, {"f64", {1, 66, 75}}, {"c128", {1, 70, 65}}};
  for (const auto& [type, dims] : cases) {
    const Tensor a = Random(type, dims);
    const std::string shape = a.shape().ToString();
    const Dims diagonal{dims[0], std::min(dims[1], dims[2])};
    const double tolerance = 100 * Tolerance(type);
    CheckLowering(Cat("(", shape, ", ", ShapeOf("s32", diagonal), ") lu(a)"), {a}, "", tolerance);
    const Computation qr = Program(Cat("(", shape, ", ", ShapeOf(type, diagonal), ") qr(a)"), {a});
    CheckLowering(qr, {a}, tolerance);
    if (dims[1] < dims[2]) continue;
    CheckLowering(Cat(shape, " householder-product(a, b)"), Must(Evaluate(qr, Tensors{a})), "", tolerance);
  }
  const Tensor singular = Literal("f32[3,3] {{0, 1e-30, 2e30}, {0, 3e-30, 1e30}, {0, 4e-30, 0}}");
  CheckLowering("(f32[3,3], s32[3]) lu(a)", {singular}, "", 1e-5, 0);
  CheckLowering("(f32[3,3], f32[3]) qr(a)", {singular}, "", 1e-5, 0);
  CheckLowering("f32[4,4] householder-product(a, b)", {Random("f32", {4, 4}), Random("f32", {2})}, "", 1e-5);
}

TEST_CASE("fft expands for short, composite and prime lengths") {
  for (const auto& [complex, real] : {std::pair{"c64", "f32"}, {"c128", "f64"}}) {
    for (const int64_t n : {1, 2, 15, 131, 262, 360}) {
      const auto check = [&](std::string_view kind, const std::string& result, const Tensor& x) {
        CheckLowering(Cat(result, " fft(a), fft_type=", kind, ", fft_length={3,", n, "}"), {x}, "", Tolerance(real),
                      kind[0] == 'I' ? 1 : std::sqrt(3 * n));
      };
      const Dims whole{2, 3, n};
      const Dims half{2, 3, n / 2 + 1};
      check("FFT", ShapeOf(complex, whole), Random(complex, whole));
      check("IFFT", ShapeOf(complex, whole), Random(complex, whole));
      check("RFFT", ShapeOf(complex, half), Random(real, whole));
      check("IRFFT", ShapeOf(real, whole), Random(complex, half));
    }
  }
}

TEST_CASE("a long fft computes its roots of unity at run time") {
  const Tensors x{Random("c64", {1 << 17})};
  const Computation fft = Program("c64[131072] fft(a), fft_type=FFT, fft_length={131072}", x);
  for (const Instruction& op : Lowered(fft).instructions) {
    if (op.opcode == Opcode::kConstant) CHECK(op.shape.Count() < 1 << 17);
  }
  CheckLowering(fft, x, Tolerance("c64"), 400);
}

TEST_CASE("batch norms expand") {
  const Tensor x = Random("f32", {4, 3, 5}, 99, 101);
  const auto each = [] { return Random("f32", {3}, 1, 2); };
  const std::string attributes = ", epsilon=0.01, feature_index=1";
  CheckLowering("f32[4,3,5] batch-norm-inference(a, b, c, d, e)" + attributes, {x, each(), each(), each(), each()}, "",
                1e-5);
  CheckLowering("(f32[4,3,5], f32[3], f32[3]) batch-norm-training(a, b, c)" + attributes, {x, each(), each()}, "",
                1e-4);
  CheckLowering("(f32[4,3,5], f32[3], f32[3]) batch-norm-grad(a, b, c, d, e)" + attributes,
                {Random("f32", {4, 3, 5}), each(), each(), each(), Random("f32", {4, 3, 5})}, "", 1e-5);
}

TEST_CASE("random bits expand bit for bit, also where the counter wraps") {
  const std::pair<std::string_view, std::string_view> generators[] = {
      {"three_fry", "u64[2] {1234567890123456789, 18446744073709551613}"},
      {"philox", "u64[2] {1234567890123456789, 18446744073709551613}"},
      {"default", "u64[3] {1234567890123456789, 18446744073709551613, 7}"}};
  for (const auto& [algorithm, text] : generators) {
    const Tensor state = Literal(text);
    for (const std::string_view bits : {"u32[]", "u32[3,4,5]", "u8[3,7,5]", "s16[9]", "u64[3,5]", "u32[0,2]"}) {
      CheckLowering(Cat("(", state.shape().ToString(), ", ", bits, ") rng-bit-generator(a), algorithm=rng_", algorithm),
                    {state});
    }
  }
}

}  // namespace
}  // namespace hlofarm::compiler::one_op
