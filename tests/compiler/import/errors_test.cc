#include "absl/strings/str_split.h"
#include "compiler/ir/limits.h"
#include "tests/compiler/import/examples.h"

namespace hlofarm::compiler {
namespace {

using Catch::Contains;
using Catch::StartsWith;
using namespace std::string_view_literals;

std::string Repeated(std::string_view piece, int64_t times) {
  std::string text;
  for (int64_t i = 0; i < times; ++i) text += piece;
  return text;
}

TEST_CASE("an error has its line, column and cause") {
  const auto error = [](std::string_view line) {
    return ErrorIn(Cat("ENTRY e {\n  x = f32[2] parameter(0)\n", line, "\n}"));
  };
  CHECK(error("  y = f32[2] negate(z)") == "3:21: error: 'z' is not defined above in this computation");
  CHECK(error("  y = f32[2] negat(x)") == "3:3: error: unknown op 'negat'");
  CHECK(error("  y = f32[3] negate(x)") == "3:3: error: negate: the result should be f32[2], not f32[3]");
  CHECK(error("  y = f32[2] negate(x), fast=true") == "3:25: error: negate has no attribute 'fast'");
  CHECK(error("  y = f32[2] negate(x") == "4:1: error: expected ',' or ')', not '}'");
  CHECK(error("  x = f32[2] negate(x)") == "3:3: error: 'x' is defined twice");
  CHECK_THAT(error("  y = f32[2]{1} negate(x)"), StartsWith("3:13: error: this layout"));
  CHECK_THAT(error("  y = f32[2] parameter(2)"), Contains("no parameter 1"));
  CHECK_THAT(error("  y =\xC2\xA0"
                   "f32[2] negate(x)"),
             Contains("no-break space"));
  CHECK_THAT(error("  y = f32[1] reduce-window(x, x), window={size=2 skew=1}"), StartsWith("3:"));
  CHECK_THAT(error("  y = f32[] dot(x, x), algorithm=dot_f9"), Contains("'dot_f9' is none of"));
  CHECK_THAT(error("  y = pred[2] compare(x, x), direction=LT, type=SIGNED"), Contains("does not take f32"));
}

TEST_CASE("an unknown attribute is an error in MLIR too, and an annotation is not") {
  const auto iota = [](std::string_view attribute) {
    return Function(Cat("%r = stablehlo.iota dim = 0 {", attribute, "} : tensor<2xi32>"), "2xi32");
  };
  CHECK(ErrorIn(iota("start = 1")) == "2:30: error: stablehlo.iota has no attribute 'start'");
  CHECK(ResultsOf(iota("mhlo.frontend_attributes = {a = \"b\"}")) == "{0, 1}");
}

TEST_CASE("all refusals come in one message, each with its place") {
  const std::vector<std::string> lines = absl::StrSplit(ErrorIn(R"(module attributes {mhlo.num_partitions = 2 : i32} {
func.func @main(%x: tensor<2xf32>, %y: tensor<?xf32>) -> tensor<2xf32> {
  %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<4xf32>
  stablehlo.custom_call @xla_ffi_python_cpu_callback(%0) : (tensor<4xf32>) -> () loc("train.py":9:1)
  %1 = stablehlo.custom_call @my_kernel(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = stablehlo.partition_id : tensor<ui32>
  %3 = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xf4E2M1FN>
  return %1 : tensor<2xf32>
}})"),
                                                        '\n');
  REQUIRE(lines.size() == 7);
  CHECK_THAT(lines[0], StartsWith("1:20: error: the model is sharded over 2 devices"));
  CHECK_THAT(lines[1], StartsWith("2:40: error: dynamic shapes"));
  CHECK_THAT(lines[2], StartsWith("3:3: error: stablehlo.all_gather over several devices"));
  CHECK_THAT(lines[3], StartsWith("4:3: error: the host callback") && Contains("(from train.py:9)"));
  CHECK_THAT(lines[4], StartsWith("5:3: error: the custom call 'my_kernel'"));
  CHECK_THAT(lines[5], StartsWith("6:3: error: stablehlo.partition_id over several devices"));
  CHECK_THAT(lines[6], StartsWith("7:50: error: the element type 'f4E2M1FN'"));
}

TEST_CASE("a refusal repeated in every layer does not hide another") {
  std::string program;
  for (int i = 0; i < 500; ++i) Append(program, "c", i, " = f32[] custom-call(), custom_call_target=\"k\"\n");
  CHECK_THAT(ErrorIn(Cat(program, "t = token[] outfeed(c0)")),
             Contains("in 480 more places") && Contains("501:1: error: outfeed"));
}

TEST_CASE("a file of another kind is named, with the way to text") {
  const auto error = [](std::string_view contents) { return ErrorOf(ReadModule(contents)); };
  CHECK_THAT(error("ML\xEFR\x0D"), Contains("MLIR bytecode") && Contains("deserialize_portable_artifact"));
  CHECK_THAT(error("\x1F\x8B\x08\0"sv), Contains("gzip -dc"));
  CHECK_THAT(error("\xFD"
                   "7zXZ\0"sv),
             Contains("xz -dc"));
  CHECK_THAT(error("\n\x05jit_f\x12\x04main"), Contains("serialized HLO proto") && Contains("as_hlo_text"));
  CHECK_THAT(error("\n\x8B\x06\n\x05jit_f\x12\x04main"), Contains("--xla_dump_hlo_as_text"));
  CHECK_THAT(error("\x7F"
                   "ELF\x02\x01"),
             Contains("binary"));
  CHECK_THAT(error(" \n"), Contains("empty"));
}

TEST_CASE("sizes past the limits are refused, and never overflow") {
  CHECK_THAT(ErrorIn("x = f32[4294967296,4294967296] parameter(0)"), Contains("past the limit"));
  CHECK_THAT(ErrorIn("x = f32[0,4294967296,4294967296] parameter(0)"), Contains("past the limit"));
  CHECK_THAT(ErrorIn("x = f32[99999999999999999999] parameter(0)"), Contains("64 bits"));
  CHECK_THAT(ErrorIn(Cat("x = f32[1", Repeated(",1", kMaxRank), "] parameter(0)")), Contains("32 dimensions"));
  CHECK_THAT(
      ErrorIn("x = f32[3] parameter(0)  z = f32[] constant(0)  p = f32[1] pad(x, z), padding=0_0_9223372036854775807"),
      Contains("past the limit"));
  CHECK_THAT(ErrorIn(Cat("ENTRY e {\n", Repeated("x = f32[] constant(0)\n", kMaxInstructions + 1))),
             Contains("1000000 instructions"));
}

TEST_CASE("deep nesting is refused") {
  CHECK_THAT(ErrorIn(Cat("x = ", Repeated("(", 100'000))), Contains("nest past the limit"));
  CHECK_THAT(ErrorIn(Function(Repeated("\"stablehlo.case\"() ({\n", 100'000), "f32")), Contains("nest past the limit"));
  std::string hlo = "f0 { x = f32[] parameter(0) }\n";
  std::string mlir = "func.func @f0() { return }\nfunc.func @main() { call @f20000() : () -> () return }\n";
  for (int i = 1; i <= 20'000; ++i) {
    Append(hlo, "f", i, " { x = f32[] parameter(0)  y = f32[] call(x), to_apply=f", i - 1, " }\n");
    Append(mlir, "func.func @f", i, "() { call @f", i - 1, "() : () -> () return }\n");
  }
  CHECK_THAT(ErrorIn(hlo), Contains("nest past the limit"));
  CHECK_THAT(ErrorIn(mlir), Contains("nest past the limit"));
}

TEST_CASE("calls that recurse, or that double at every level, are refused") {
  CHECK_THAT(ErrorIn("func.func @main() { call @main() : () -> () return }"), Contains("calls itself"));
  std::string program = "f0 { x = f32[] parameter(0) }\n";
  for (int i = 1; i <= 80; ++i) {
    Append(program, "f", i, " { x = f32[] parameter(0)  y = f32[] call(x), to_apply=f", i - 1,
           "  z = f32[] call(y), to_apply=f", i - 1, " }\n");
  }
  CHECK_THAT(ErrorIn(program), Contains("with its calls inlined"));
}

}  // namespace
}  // namespace hlofarm::compiler
