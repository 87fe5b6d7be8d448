#include "compiler/fusion/fusion.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "tests/compiler/structure.h"

namespace hlofarm::compiler {
namespace {

using Catch::Contains;

OpaqueCallAttr CallIn(std::string_view text) {
  const Computation entry = Must(ReadWithOpaqueCalls(text)).entry;
  CHECK(Encode(Must(ReadWithOpaqueCalls(Print(entry))).entry) == Encode(entry));
  const Instruction* call = FindOpaqueCall(entry);
  REQUIRE(call != nullptr);
  return call->attr<OpaqueCallAttr>();
}

std::string Hlo(std::string_view attributes, std::string_view result = "f32[2,3]") {
  return Cat("x = f32[2,3] parameter(0)\ny = ", result, " custom-call(x), custom_call_target=\"a\"", attributes);
}

std::string Mlir(std::string_view attributes) {
  return Cat("func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {\n%y = stablehlo.custom_call @a(%x) {",
             attributes, "} : (tensor<2x3xf32>) -> tensor<2x3xf32>\nreturn %y : tensor<2x3xf32> }");
}

TEST_CASE("a custom call is opaque only if its name is declared") {
  for (const std::string& text : {Hlo(""), Mlir("")}) {
    CHECK(CallIn(text) == OpaqueCallAttr{.target = "a"});
    CHECK_THAT(ErrorOf(ReadModule(AsModule(text), {.opaque_targets = {"b"}})),
               Contains("the custom call 'a' is not supported"));
  }
}

TEST_CASE("an opaque call keeps the bytes of its configuration, also when printed and read again") {
  const std::string bytes("\0\xFF\"\\\n", 5);
  CHECK(CallIn(Hlo(R"(, backend_config="\000\377\"\\\n", api_version=API_VERSION_TYPED_FFI)")).attributes == bytes);
  CHECK(CallIn(Mlir(R"(backend_config = "\00\FF\22\\\0A", api_version = 2 : i32)")).attributes == bytes);
  CHECK(CallIn(Hlo(", backend_config={index = 7 : ui64}")).attributes == "{index = 7 : ui64}");
  CHECK(CallIn(Mlir(R"(backend_config = "", mhlo.backend_config = {index = 7 : ui64})")).attributes ==
        "{index = 7 : ui64}");
  CHECK_THAT(ErrorOf(ReadWithOpaqueCalls(Mlir(R"(backend_config = "k", mhlo.backend_config = {})"))),
             Contains("two configurations"));
}

TEST_CASE("an opaque call has effects if it says so or takes a token") {
  CHECK(CallIn(Hlo(", custom_call_has_side_effect=true", "()")).has_effects);
  CHECK(CallIn(Mlir("has_side_effect = true")).has_effects);
  CHECK_FALSE(CallIn(Mlir("has_side_effect = false")).has_effects);
  CHECK(CallIn(R"(t = token[] after-all()  y = (token[], f32[2]) custom-call(t), custom_call_target="a")").has_effects);
  CHECK(CallIn(R"(func.func @main(%t: !stablehlo.token) -> !stablehlo.token {
      %u = "stablehlo.custom_call"(%t) {call_target_name = "a"} : (!stablehlo.token) -> !stablehlo.token
      return %u : !stablehlo.token })")
            .has_effects);
}

TEST_CASE("an opaque call may spell out row-major layouts and empty lists") {
  CHECK(CallIn(Hlo(", operand_layout_constraints={f32[2,3]{1,0}}", "f32[2,3]{1,0}")).target == "a");
  CHECK(CallIn(Mlir("operand_layouts = [dense<[1, 0]> : tensor<2xindex>], result_layouts = [dense<[1, 0]> : "
                    "tensor<2xindex>], output_operand_aliases = [], called_computations = []"))
            .target == "a");
}

TEST_CASE("an opaque call that needs more than plain buffers is refused with the reason") {
  const auto [text, reason] = GENERATE(table<std::string, std::string>({
      {Hlo("", "f32[2,3]{0,1}"), "other than row-major"},
      {Hlo(", operand_layout_constraints={f32[2,3]{0,1}}"), "other than row-major"},
      {Mlir("result_layouts = [dense<[0, 1]> : tensor<2xindex>]"), "other than row-major"},
      {Hlo(", output_to_operand_aliasing={{}: (0, {})}"), "aliases a result"},
      {Mlir("output_operand_aliases = [#stablehlo.output_operand_alias<operand_index = 0>]"), "aliases a result"},
      {Mlir("called_computations = [@main]"), "calls a computation"},
      {Cat(kSumBody, "ENTRY e { ", Hlo(", to_apply=sum"), " }"), "calls a computation"},
      {Hlo("", "s4[2]"), "packed elements of s4"},
  }));
  CHECK_THAT(ErrorOf(ReadWithOpaqueCalls(text)), Contains("the custom call 'a'") && Contains(reason));
}

TEST_CASE("an opaque call is refused in a scalar body, even through a function that is defined later") {
  CHECK_THAT(ErrorOf(ReadWithOpaqueCalls(R"(func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = "stablehlo.map"(%x) ({ ^bb0(%e: tensor<f32>):
        %r = func.call @later(%e) : (tensor<f32>) -> tensor<f32>
        stablehlo.return %r : tensor<f32> }) : (tensor<4xf32>) -> tensor<4xf32>
      return %y : tensor<4xf32> }
    func.func private @later(%e: tensor<f32>) -> tensor<f32> {
      %r = stablehlo.custom_call @a(%e) : (tensor<f32>) -> tensor<f32>
      return %r : tensor<f32> })")),
             Catch::StartsWith("2:") && Contains("not supported in the body of map"));
}

TEST_CASE("the interpreter refuses an opaque call by name") {
  const std::vector arguments{Tensor(Shape{Type::kF32, {2, 3}})};
  CHECK(ErrorOf(Evaluate(Must(ReadWithOpaqueCalls(Hlo(""))).entry, arguments)) ==
        "2:1: error: the interpreter cannot run the custom call 'a'");
}

}  // namespace
}  // namespace hlofarm::compiler
