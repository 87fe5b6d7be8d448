#include "compiler/import/literal.h"

#include "compiler/ir/printer.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

using Catch::Contains;

std::string MlirConstant(std::string_view value, std::string_view type, std::string_view after = "") {
  return Cat("func.func @main() -> tensor<", type, "> {\n%0 = stablehlo.constant ", value, " : tensor<", type,
             ">\nreturn %0 : tensor<", type, ">\n}\n", after);
}

// Returns the first instruction's elements, as HLO writes them.
std::string Elements(std::string_view program) {
  std::string text;
  AppendLiteral(text, Parse(program)[0].attr<Tensor>());
  return text;
}

TEST_CASE("constants read in each of their spellings") {
  CHECK(Elements("c = s8[2,2] constant({ {-128, 127}, /*i0=1*/ {0, 1} })") == "{{-128, 127}, {0, 1}}");
  CHECK(Elements("c = u64[] constant(18446744073709551615)") == "18446744073709551615");
  CHECK(Elements("c = f32[4] constant({-inf, nan, 1e-45, 3.40282347e+38})") == "{-inf, nan, 1e-45, 3.4028235e+38}");
  CHECK(Elements("c = c64[1] constant({(1, -2.5)})") == "{(1, -2.5)}");
  CHECK(Elements(MlirConstant("dense<[0xFF800000, 1.500000e+00]>", "2xf32")) == "{-inf, 1.5}");
  CHECK(Elements(MlirConstant("dense<[255, -1]>", "2xi8")) == "{-1, -1}");
  CHECK(Elements(MlirConstant(R"(dense<"0x803F00C0">)", "2xbf16")) == "{1, -2}");
  CHECK(Elements(MlirConstant(R"(dense<"0x0F07">)", "2xi4")) == "{-1, 7}");
  CHECK(Elements(MlirConstant(R"(dense<"0x05">)", "3xi1")) == "{true, false, true}");
  CHECK(Elements(MlirConstant(R"(dense<"0x010001">)", "3xi1")) == "{true, false, true}");
  CHECK(Elements(MlirConstant(
            "dense_resource<w>", "2xi16",
            R"({-# dialect_resources: { builtin: { v: "0x0200000000", w: "0x020000000100FFFF" } } #-})")) == "{1, -1}");
}

TEST_CASE("a splat stays one element") {
  const Computation program = Parse(MlirConstant("dense<2.0>", "900x900x900xf32"));
  CHECK(program[0].attr<Tensor>() == Tensor::Scalar(Type::kF32, 2));
  CHECK(program[program.results[0]].opcode == Opcode::kBroadcast);
}

TEST_CASE("equal constants share their elements") {
  std::string elements = "0";
  for (int i = 1; i < 200; ++i) Append(elements, ", ", i);
  const Computation program = Parse(Cat("a = f32[200] constant({", elements, "})  b = f32[200] constant({", elements,
                                        "})  c = s32[200] constant({", elements, "})"));
  CHECK(program[0].attr<Tensor>().data() == program[1].attr<Tensor>().data());
  CHECK(program[2].attr<Tensor>().GetInteger(199) == 199);
}

TEST_CASE("every bit pattern of a narrow float prints and reads back") {
  for (const TypeInfo& info : AllTypes()) {
    if (!IsNarrowFloat(info.type)) continue;
    Tensor all(Shape{info.type, {int64_t{1} << info.bits}});
    for (int64_t bits = 0; bits < all.shape().Count(); ++bits) all.SetBits(bits, bits);
    std::string text;
    AppendLiteral(text, all);
    INFO(info.name);
    CHECK(text::ReadLiteral(text, text::Syntax::kHlo, all.shape()) == all);
  }
}

TEST_CASE("a constant that lacks elements or leaves its type's range is an error") {
  const auto error = [](std::string_view program) { return ErrorOf(ReadModule(AsModule(program))); };
  CHECK_THAT(error("c = f32[64] constant({...})"), Contains("left out"));
  CHECK_THAT(error("c = f32[3] constant({1, 2})"), Contains("should have 3 elements, not 2"));
  CHECK_THAT(error("c = f32[1] constant({1, 2})"), Contains("has more"));
  CHECK_THAT(error("c = f32[100000,100000] constant({{1}})"), Contains("too few elements"));
  CHECK_THAT(error("c = s8[] constant(128)"), Contains("range of s8"));
  CHECK_THAT(error("c = u8[] constant(-1)"), Contains("range of u8"));
  CHECK_THAT(error("c = f16[] constant(70000)"), Contains("range of f16"));
  CHECK_THAT(error(MlirConstant("dense_resource<__elided__>", "9xf32")), Contains("left out"));
  CHECK_THAT(error(MlirConstant(R"(dense<"0x0000000000">)", "2xf32")), Contains("needs 16 hex digits"));
  CHECK_THAT(error(MlirConstant(R"(dense<"0x00G0">)", "2xi8")), Contains("hex digit"));
}

}  // namespace
}  // namespace hlofarm::compiler
