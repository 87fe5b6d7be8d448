// Kernels hold bf16 and f16 in f32. Every reader of a value must still see one number, and a sum's error must be exact.
#include <catch2/catch.hpp>
#include <random>

#include "absl/strings/str_replace.h"
#include "backends/vendor_backends.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/printer.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

// `#` is the type, and `$` an array of it.
std::string Program(const std::string& type, std::string_view text) {
  const std::string module = Cat(R"(HloModule m
      least { a = #[] parameter(0)  b = #[] parameter(1)  ROOT c = #[] minimum(a, b) }
      most { a = #[] parameter(0)  b = #[] parameter(1)  ROOT c = #[] maximum(a, b) }
      sum { a = #[] parameter(0)  b = #[] parameter(1)  ROOT c = #[] add(a, b) }
      ENTRY e { x = $ parameter(0)  y = $ parameter(1) )",
                                 text, " }");
  return absl::StrReplaceAll(module, {{"$", type + "[48,48]"}, {"#", type}});
}

// The interpreter rounds after every op. Compiled code must give the same results for these programs.
void CheckExact(const std::string& text, const std::string& prefer, double scale = 30, double tolerance = 0) {
  CAPTURE(text, prefer);
  const artifact::Artifact artifact = Compile(text, prefer);
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  for (Tensor& argument : arguments) {
    for (int64_t i = 0; i < argument.shape().Count(); ++i) argument.SetDouble(i, scale * argument.GetDouble(i));
  }
  CheckAgainstInterpreter(text, artifact, arguments, tolerance);
}

void CheckSharedValues(const std::string& prefer) {
  const std::string type = GENERATE("bf16", "f16");
  const auto check = [&](std::string_view text) { CheckExact(Program(type, text), prefer); };
  check("v = $ multiply(x, y)  f = $ floor(v)  ROOT r = $ subtract(v, f)");
  check(R"(v = $ multiply(x, y)  top = #[] constant(inf)  m = #[48] reduce(v, top), dimensions={1}, to_apply=least
      ms = $ broadcast(m), dimensions={0}  ROOT r = $ subtract(v, ms))");
  check(
      "v = $ multiply(x, y)  c = pred[48,48] compare(v, x), direction=GE  d = $ subtract(v, x)  ROOT r = $ select(c, "
      "d, y)");
  // An outer product is computed again by each kernel that reads it.
  check(R"(a = #[48] parameter(2)  b = #[48] parameter(3)  as = $ broadcast(a), dimensions={0}
      bs = $ broadcast(b), dimensions={1}  v = $ multiply(as, bs)  low = #[] constant(-inf)
      m = #[48] reduce(v, low), dimensions={0}, to_apply=most  ms = $ broadcast(m), dimensions={1}  ROOT r = $ subtract(v, ms))");
  // A reduction widens its operand too, and shares the program's convert.
  check(R"(v = $ multiply(x, y)  low = #[] constant(-inf)  m = #[48] reduce(v, low), dimensions={1}, to_apply=most
      wv = f32[48,48] convert(v)  wm = f32[48] convert(m)  ms = f32[48,48] broadcast(wm), dimensions={0}
      ROOT r = f32[48,48] subtract(wv, ms))");
  check("v = $ multiply(x, y)  w = f32[48,48] convert(v)  n = $ convert(w)  ROOT r = f32[48,48] convert(n)");
  // These recover the rounding error of a sum. The first has no subtraction.
  check(R"(k = #[] constant(-1)  ks = $ broadcast(k), dimensions={}  n = $ multiply(x, ks)  s = $ add(x, y)
      ROOT r = $ add(s, n))");
  // The others subtract directly, in f32, and by adding a large constant.
  check("s = $ add(x, y)  d = $ subtract(s, x)  ROOT r = $ subtract(y, d)");
  check(
      R"(s = $ add(x, y)  ws = f32[48,48] convert(s)  wx = f32[48,48] convert(x)  ROOT r = f32[48,48] subtract(ws, wx))");
  check(
      R"(k = #[] constant(1536)  ks = $ broadcast(k), dimensions={}  n = #[] constant(-1536)  ns = $ broadcast(n), dimensions={}
      s = $ add(x, ks)  ROOT r = $ add(s, ns))");
}

TEST_CASE("all readers of a narrow float see one number, and a sum's error can be recovered") { CheckSharedValues(""); }

TEST_CASE("all readers of a narrow float see one number in Triton's kernels too", "[triton]") {
  if (OnGpu()) {
    CheckSharedValues("triton");
  } else {
    const jobs::ComputationJob job =
        OnlyJob(Program("bf16", "v = $ multiply(x, y)  f = $ floor(v)  ROOT r = $ subtract(v, f)"),
                {.target = TargetNamed("cpu")});
    CHECK_FALSE(TritonBackend().Refuses({job.unit.computation, {.target = options::Target::Cuda(90)}}));
  }
}

TEST_CASE("a dot reads its operands rounded") {
  CheckExact(Program("bf16", R"(v = $ multiply(x, y)  i = s32[48,48] iota(), iota_dimension=0
      j = s32[48,48] iota(), iota_dimension=1  same = pred[48,48] compare(i, j), direction=EQ  eye = $ convert(same)
      ROOT r = f32[48,48] dot(v, eye), lhs_contracting_dims={1}, rhs_contracting_dims={0})"),
             GENERATE("", "llvm"));
}

TEST_CASE("a softmax of large narrow logits is finite, along either axis") {
  const auto [type, scale] = GENERATE(table<std::string, double>({{"bf16", 300}, {"f16", 100}}));
  const int axis = GENERATE(0, 1);
  CheckExact(Program(type, absl::StrReplaceAll(R"(v = $ multiply(x, y)  low = #[] constant(-inf)  zero = #[] constant(0)
      m = #[48] reduce(v, low), dimensions={A}, to_apply=most  ms = $ broadcast(m), dimensions={B}  d = $ subtract(v, ms)
      e = $ exponential(d)  t = #[48] reduce(e, zero), dimensions={A}, to_apply=sum  ts = $ broadcast(t), dimensions={B}
      ROOT r = $ divide(e, ts))",
                                               {{"{A}", Cat("{", axis, "}")}, {"{B}", Cat("{", 1 - axis, "}")}})),
             "", scale, 1e-2);
}

TEST_CASE("a value that a backward pass computes again is the number that the forward pass saw") {
  const std::string dot = ", lhs_contracting_dims={1}, rhs_contracting_dims={0}  ";
  CheckExact(
      Program("bf16",
              Cat("v = $ multiply(x, y)  low = #[] constant(-inf)",
                  "  m = #[48] reduce(v, low), dimensions={1}, to_apply=most  ms = $ broadcast(m), dimensions={0}",
                  "  z = $ subtract(ms, ms)  a = $ dot(z, z)", dot, "b = $ dot(a, z)", dot, "c = $ dot(b, x)", dot,
                  "d = $ dot(c, y)", dot, "late = $ add(d, ms)  ROOT r = $ subtract(v, late)")),
      "");
}

TEST_CASE("random narrow programs in which every value has two readers give the interpreter's bits") {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    std::mt19937_64 random(seed);
    compiler::Builder builder;
    const Shape shape{seed % 2 == 0 ? Type::kBF16 : Type::kF16, {24, 24}};
    Values values{builder.Parameter(shape), builder.Parameter(shape)};
    Value checksum = builder.Splat(shape.WithType(Type::kU16), 0);
    while (values.size() < 16) {
      Value other = values[random() % values.size()];
      if (random() % 4 == 0) other = builder.Transpose(other, {1, 0});
      const Opcode opcode = std::array{kAdd, kSubtract, kMultiply, kMultiply, kMaximum}[random() % 5];
      values.push_back(builder.Binary(opcode, values.back(), other));
      checksum = builder.Binary(kXor, checksum, builder.BitcastConvert(builder.Unary(kAbs, values.back()), Type::kU16));
    }
    CheckExact(compiler::Print(builder.Finish(checksum)), "", 1);
  }
}

}  // namespace
}  // namespace hlofarm::backends
