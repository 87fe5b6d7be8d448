#include "absl/strings/str_replace.h"
#include "tests/compiler/import/examples.h"

namespace hlofarm::compiler {
namespace {

using Catch::Contains;
using Catch::StartsWith;

// Each model is spread over $N devices by what stands on its second line, and by nothing else.
constexpr std::string_view kModels[] = {
    R"x(
       module attributes {mhlo.num_partitions = $N : i32} { func.func @main() { return } })x",
    R"x(
       module attributes {mhlo.num_replicas = $N : i32} { func.func @main() { return } })x",
    R"x("builtin.module"() ({ func.func @main() { return } })
       {mhlo.num_partitions = $N : i32} : () -> ())x",
    R"x(module {
       sdy.mesh @m = <["a"=1, "b"=$N]> func.func @main() { return } })x",
    R"x(module {
       "sdy.mesh"() <{mesh = #sdy.mesh<["a"=$N]>, sym_name = "m"}> : () -> () func.func @main() {
       return } })x",
    R"x(
       #s = #sdy.sharding<mesh<["a"=$N]>, [{"a"}]> func.func @main() { return })x",
    R"x(func.func @main(
       %x: tensor<4xf32> {mhlo.sharding = "{devices=[$N]<=[$N]}"}) { return })x",
    R"x(func.func @main(%x: tensor<4xf32>) ->
       (tensor<4xf32> {mhlo.sharding = "{devices=[1,$N]<=[$N] last_tile_dim_replicate}"})
       { return %x : tensor<4xf32> })x",
    R"x("func.func"() <{function_type = (tensor<4xf32>) -> (), sym_name = "main",
       arg_attrs = [{mhlo.sharding = "{devices=[$N]<=[$N]}"}]}> ({ ^bb0(%x: tensor<4xf32>):
       return }) : () -> ())x",
    R"x(func.func @main(%x: tensor<4xf32>) {
       %0 = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{devices=[$N]<=[$N]}"}
       : (tensor<4xf32>) -> tensor<4xf32> return })x",
    R"x(func.func @main(%x: tensor<4xf32>) {
       %0 = sdy.sharding_constraint %x <mesh<["a"=$N]>, [{"a"}]> : tensor<4xf32> return })x",
    R"x(
       HloModule m, num_partitions=$N ENTRY e { x = f32[4] parameter(0) })x",
    R"x(
       HloModule m, replica_count=$N ENTRY e { x = f32[4] parameter(0) })x",
    R"x(
       HloModule m, frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["x"=$N]>}}
       ENTRY e { x = f32[4] parameter(0), sharding={replicated} })x",
    R"x(ENTRY e {
       x = f32[4,4] parameter(0), sharding={devices=[1,$N]<=[$N]} })x",
    R"x(ENTRY e { x = f32[4] parameter(0)
       t = (f32[4], f32[4]) tuple(x, x), sharding={{replicated}, {devices=[$N]<=[$N]}} })x",
};

TEST_CASE("shardings over several devices are refused with their place, and those for one are read") {
  for (const std::string_view model : kModels) {
    CAPTURE(model);
    const std::string sharded = absl::StrReplaceAll(ToAbsl(model), {{"$N", "4"}});
    CHECK_THAT(ErrorOf(ReadModule(sharded)), StartsWith("2:") && Contains("sharded over 4 devices"));
    CHECK(ReadModule(sharded, {.shardings = Shardings::kIgnore}).ok());
    CHECK(ReadModule(absl::StrReplaceAll(ToAbsl(model), {{"$N", "1"}})).ok());
  }
}

TEST_CASE("a model may be placed on any one device, but not on two") {
  const auto placed = [](int second) {
    return ReadModule(Cat("ENTRY e { x = f32[4] parameter(0), sharding={maximal device=3}\n",
                          "y = f32[4] negate(x), sharding={maximal device=", second,
                          "}, metadata={source_file=\"train.py\" source_line=7} }"));
  };
  CHECK(placed(3).ok());
  CHECK_THAT(ErrorOf(placed(0)), StartsWith("2:") && Contains("devices 3 and 0") && Contains("(from train.py:7)"));
}

TEST_CASE("names that look like shardings are only names") {
  CHECK(ReadModule("ENTRY e { x = f32[4] parameter(0), metadata={op_name=\"devices=[4]\"}, "
                   "frontend_attributes={note=\"devices=[4]\"} }")
            .ok());
}

TEST_CASE("ignoring shardings does not make a device number zero") {
  CHECK_THAT(
      ErrorOf(ReadModule("ENTRY e { x = f32[4] parameter(0), sharding={devices=[4]<=[4]} n = u32[] partition-id() }",
                         {.shardings = Shardings::kIgnore})),
      Contains("partition-id over several devices"));
}

}  // namespace
}  // namespace hlofarm::compiler
