// Tests that read programs in the forms in which users have them.
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "compiler/import/literal.h"
#include "compiler/ir/printer.h"
#include "tests/compiler/import/examples.h"

namespace hlofarm::compiler {
namespace {

std::string Fixture(std::string_view name) { return Must(ReadFile(Cat("tests/fixtures/models/", name))); }

// Returns a matrix whose LU needs row swaps that are not their own inverse.
Tensor Matrix() {
  return text::ReadLiteral("{{2, 1, 4}, {-7, 3, 1}, {1, 6, -2}}", text::Syntax::kHlo, {Type::kF32, {3, 3}});
}

std::vector<Tensor> RunFixture(std::string_view name) {
  return Must(Evaluate(Parse(Fixture(name)), std::vector{Matrix()}));
}

TEST_CASE("JAX's three forms of a program give the same results") {
  for (const std::string_view stem : {"arrays", "control_flow"}) {
    INFO(stem);
    CHECK(RunFixture(Cat(stem, ".mlir")) == RunFixture(Cat(stem, ".hlo")));
    const Module pretty = Must(ReadModule(Fixture(Cat(stem, ".mlir"))));
    CHECK(Print(pretty) == Print(Must(ReadModule(Fixture(Cat(stem, ".generic.mlir"))))));
    CHECK(pretty.donations.size() == 1);
    CHECK(pretty.donations == Must(ReadModule(Fixture(Cat(stem, ".hlo")))).donations);
    CHECK(Encode(Parse(Print(pretty))) == Encode(pretty.entry));
  }
}

TEST_CASE("the factors from LAPACK and cuSOLVER calls multiply back to the matrix") {
  for (const std::string_view name : {"lapack.mlir", "lapack.hlo", "cusolver.mlir", "cusolver.hlo"}) {
    INFO(name);
    for (const Tensor& result : RunFixture(name)) {
      for (int i = 0; i < 9; ++i) CHECK(result.GetDouble(i) == Approx(Matrix().GetDouble(i)).margin(1e-4));
    }
  }
}

TEST_CASE("a linear algebra call whose arrays do not fit is refused") {
  const auto error = [](std::string_view target, std::string_view result, std::string_view operands,
                        std::string_view more) {
    return ErrorIn(Cat("m = f32[2,3] parameter(0)  v = f32[3] parameter(1)  i = s32[3] parameter(2)  r = ", result,
                       " custom-call(", operands, "), custom_call_target=\"", target, "\"", more));
  };
  const std::string by_columns = ", operand_layout_constraints={f32[2,3]{0,1}}, backend_config=";
  CHECK_THAT(error("lapack_ssyevd_ffi", "(f32[2,3]{0,1}, f32[2], s32[])", "m", by_columns + "{uplo = 76 : ui8}"),
             Catch::Contains("square"));
  CHECK_THAT(error("lapack_sgesdd_ffi", "(f32[2,3]{0,1}, f32[2])", "m", by_columns + "{mode = 83 : ui8}"),
             Catch::Contains("status"));
  CHECK_THAT(error("lapack_sgehrd_ffi", "f32[2,3]{0,1}", "m", by_columns + "{low = 2, high = 3}"),
             Catch::Contains("part of a matrix"));
  CHECK_THAT(error("cu_cholesky_update_ffi", "(f32[2,3], f32[3])", "m, v", ""), Catch::Contains("a square matrix"));
  CHECK_THAT(error("cpu_csr_sparse_dense_ffi", "f32[3]", "v, i, i, v", ""), Catch::Contains("CSR form"));
  CHECK_THAT(error("__op$block_scaled_dot", "f32[2,2]", "m, m, m, v", ""), Catch::Contains("a scale for each block"));
}

TEST_CASE("cuSOLVER's real eigenvectors are packed by conjugate pairs") {
  const Tensor packed = Must(Evaluate(Parse(R"(a = f32[2,2] constant({{0, -16}, {9, 0}})
    e = (f32[2,2]{0,1}, c64[2], f32[2,2]{0,1}, f32[2,2]{0,1}, s32[]) custom-call(a), custom_call_target="cusolver_geev_ffi",
        operand_layout_constraints={f32[2,2]{0,1}}, backend_config={left = false, right = true}
    v = f32[2,2] get-tuple-element(e), index=3)"),
                                      {}))[0];
  // The vector of 12i is (0.8, -0.6i).
  const double expected[] = {0.8, 0, 0, -0.6};
  for (int i = 0; i < 4; ++i) CHECK(packed.GetDouble(i) == Approx(expected[i]).margin(1e-6));
}

TEST_CASE("a LAPACK call with a row-major layout or an unknown option is refused") {
  const std::string text = Fixture("lapack.mlir");
  CHECK_THAT(
      ErrorIn(absl::StrReplaceAll(text, {{"dense<[0, 1]> : tensor<2xindex>", "dense<[1, 0]> : tensor<2xindex>"}})),
      Catch::Contains("column-major"));
  CHECK_THAT(ErrorIn(absl::StrReplaceAll(text, {{"uplo = ", "shift = 1, uplo = "}})), Catch::Contains("'shift'"));
}

TEST_CASE("line ends, tabs, comments and encodings change nothing") {
  for (const std::string_view name : {"arrays.mlir", "arrays.generic.mlir", "control_flow.hlo"}) {
    INFO(name);
    const std::string clean = Fixture(name);
    std::string utf16 = "\xFF\xFE";
    for (const char c : clean) utf16 += {c, '\0'};
    for (const std::string& saved :
         {absl::StrReplaceAll(clean, {{"\n", "\r\n"}, {"  ", "\t"}}), Cat("\xEF\xBB\xBF", clean), utf16,
          Cat("// caf\xC3\xA9 {\n\n", absl::StrReplaceAll(clean, {{"\n", "  // it's \"} (\n"}}))}) {
      CHECK(Print(Must(ReadModule(saved))) == Print(Must(ReadModule(clean))));
    }
  }
}

TEST_CASE("every cut-off copy of a model is an error") {
  for (const std::string_view name : {"control_flow.mlir", "control_flow.generic.mlir", "control_flow.hlo"}) {
    const std::string text = Fixture(name);
    int accepted = 0;
    for (size_t size = 0; size + 2 < text.size(); size += 7) accepted += ReadModule(text.substr(0, size)).ok() ? 1 : 0;
    INFO(name);
    CHECK(accepted == 0);
  }
}

TEST_CASE("an XLA dump keeps its source locations") {
  const Module module =
      Must(ReadModule(R"(HloModule m, is_scheduled=true, entry_computation_layout={(f32[2,3]{0,1})->f32[2,3]{1,0}}

FileNames
1 "train.py"

FunctionNames
1 "step"

FileLocations
1 {file_name_id=1 function_name_id=1 line=12 end_line=12 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

ENTRY %main.3 (x.1: f32[2,3]) -> f32[2,3] {
  %x.1 = f32[2,3]{0,1:T(8,128)} parameter(0), sharding={replicated}
  %a = f32[2,3]{1,0} negate(f32[2,3]{0,1} %x.1), metadata={op_name="jit(f)/neg" stack_frame_id=1}
  ROOT %b = f32[2,3]{1,0} abs(%a), metadata={op_name="a \"b\"" source_file="loss.py" source_line=3}
})"));
  CHECK(module.entry[1].origin.position.line == 17);
  CHECK(module.sources.at(module.entry[1].origin.source) == "train.py:12");
  CHECK(module.sources.at(module.entry[2].origin.source) == "loss.py:3");
}

TEST_CASE("an MLIR location names its innermost frame") {
  const Module module = Must(ReadModule(R"(#loc1 = loc("x")
module {
  sdy.mesh @mesh = <["x"=1]> loc(#loc1)
  func.func @forward(%x: tensor<2xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>} loc(#loc1)) -> tensor<2xf32> {
    %0 = stablehlo.negate %x {mhlo.sharding = "{replicated}"} : tensor<2xf32> loc(#loc4)
    %1 = sdy.sharding_constraint %0 <@mesh, [{"x"}]> : tensor<2xf32> loc(unknown)
    return %1 : tensor<2xf32>
  }
}
#loc2 = loc("layer.py":7:2 to :9)
#loc3 = loc("inner"(#loc2))
#loc4 = loc(callsite(#loc3 at "train.py":30:1)))"));
  REQUIRE(module.entry.size() == 2);
  CHECK(module.sources.at(module.entry[1].origin.source) == "layer.py:7");
}

TEST_CASE("a source path is spelt as it is on disk") {
  const auto from_mlir = [](std::string_view path) {
    return Must(ReadModule(
                    Function(Cat("%r = stablehlo.iota dim = 0 : tensor<2xi32> loc(\"", path, "\":3:1)"), "2xi32")))
        .sources.at(0);
  };
  const auto from_hlo = [](std::string_view path) {
    return Must(ReadModule(
                    Cat("ENTRY e { x = f32[] parameter(0), metadata={source_file=\"", path, "\" source_line=3} }")))
        .sources.at(0);
  };
  CHECK(from_mlir(R"(caf\C3\A9/\D0\BC1.py)") == "café/м1.py:3");
  CHECK(from_hlo(R"(caf\303\251/\320\2741.py)") == "café/м1.py:3");
  CHECK(from_mlir(R"(C:\\ab\\\22c\22.py)") == R"(C:\ab\"c".py:3)");
  CHECK(from_hlo(R"(C:\\ab\\\"c\'.py)") == R"(C:\ab\"c'.py:3)");
  CHECK(from_mlir("café.py") == "café.py:3");
  CHECK(from_mlir(R"(a\1B[0m\0A\00.py)") == "a?[0m??.py:3");
  std::string deep;
  for (int i = 0; i < 1000; ++i) deep += R"(/\C3\A9\C3\A9)";
  CHECK_THAT(from_mlir(deep), Catch::StartsWith("éé/éé/"));
  CHECK_THAT(ErrorIn(Function(R"(%r = stablehlo.custom_call @k() : () -> tensor<i32> loc("\C3\A9.py":3:1))", "i32")),
             Catch::Contains("(from é.py:3)"));
}

TEST_CASE("donations are numbered among the flattened arrays") {
  const Module module = Must(ReadModule(R"(
    HloModule m, input_output_alias={ {1,0}: (0, {1}, may-alias) }, buffer_donor={ (1, {}), (0, {0}) }
    ENTRY e {
      n = f32[2] parameter(1)
      p = (s32[], f32[2]) parameter(0)
      inner = (f32[2], f32[2]) tuple(n, n)
      ROOT r = (f32[2], (f32[2], f32[2])) tuple(n, inner)
    })"));
  CHECK(module.donations == std::vector<Donation>{{1, 1}, {2, 0}});
  CHECK(module.entry.results == std::vector<Value>{2, 2, 2});
}

}  // namespace
}  // namespace hlofarm::compiler
