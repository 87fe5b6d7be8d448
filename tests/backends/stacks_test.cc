// Runs loops that step through stacks of weights, caches and results, and checks that they do so in place.
#include <catch2/catch.hpp>

#include "tests/support/compiled.h"
#include "tests/support/loop_text.h"

namespace hlofarm::backends {
namespace {

constexpr int kLayers = 3;
constexpr char kStack[] = "f32[3,256,256]";
constexpr int64_t kLayerBytes = 256 * 256 * 4;

// Returns instructions that define `name` as the layer of `stack` that `index` picks.
std::string Layer(std::string_view name, std::string_view stack, std::string_view index) {
  return Cat(name, "_row = f32[1,256,256] dynamic-slice(", stack, ", ", index,
             ", zero, zero), dynamic_slice_sizes={1,256,256}  ", name, " = f32[256,256] reshape(", name, "_row)  ");
}

// Returns instructions that define the next value of `stack`, with `layer` at `index`.
std::string WithLayer(std::string_view stack, std::string_view layer, std::string_view index) {
  return Cat("put = f32[1,256,256] reshape(", layer, ")  next_", stack, " = ", kStack, " dynamic-update-slice(", stack,
             ", put, ", index, ", zero, zero)  ");
}

// The sort keeps a loop from becoming one kernel.
constexpr char kMultiply[] =
    "y = f32[8,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}  "
    "sorted = (f32[8,256], s32[8,256]) topk(y), k=256, largest=true  next_x = f32[8,256] get-tuple-element(sorted), "
    "index=0  ";

// The sums grow with each layer, and their errors with them.
artifact::Artifact Check(const std::string& module) { return CompileAndCheck(module, 2e-3); }

bool IsLaidOut(const artifact::Artifact& artifact) { return Outline(artifact).find('(') == std::string::npos; }

// A library may have a workspace that is larger than a layer.
bool StoresNoLayer(const artifact::Artifact& artifact) {
  const auto workspace =
      std::ranges::max(artifact.computations, {}, &artifact::CompiledComputation::scratch_bytes).scratch_bytes;
  return artifact.scratch_bytes < workspace + kLayerBytes;
}

int64_t CopiedBytes(const artifact::Artifact& artifact) {
  int64_t bytes = 0;
  for (const artifact::Step& step : artifact.steps) {
    if (const auto* copy = std::get_if<artifact::CopyStep>(&step.action)) bytes += copy->from.bytes;
  }
  return bytes;
}

TEST_CASE("the weights of each layer are read in place, in whatever order the loop takes them") {
  const std::string index =
      GENERATE("layer = s32[] copy(i)  ", "last = s32[] constant(2)  layer = s32[] subtract(last, i)  ",
               "order = s32[3] constant({1, 1, 0})  at = s32[1] dynamic-slice(order, i), dynamic_slice_sizes={1}  "
               "layer = s32[] reshape(at)  ");
  const LoopText loop{
      {{"x", "f32[8,256]"}, {"weights", kStack}}, Cat(index, Layer("w", "weights", "layer"), kMultiply), kLayers};
  const artifact::Artifact artifact = Check(loop.Module());
  CHECK(IsLaidOut(artifact));
  CHECK(artifact.computations.size() == 2);
  CHECK(CopiedBytes(artifact) < kLayerBytes);
}

TEST_CASE("a loop keeps its dynamic slices if a start is out of bounds, or differs between two slices") {
  const std::string layer = GENERATE(Cat("layer = s32[] add(i, one)  ", Layer("w", "weights", "layer")),
                                     Cat(Layer("a", "weights", "i"), "half = s32[] shift-right-logical(i, one)  ",
                                         Layer("b", "weights", "half"), "w = f32[256,256] add(a, b)  "));
  const LoopText loop{{{"x", "f32[8,256]"}, {"weights", kStack}}, Cat(layer, kMultiply), kLayers};
  CHECK_FALSE(IsLaidOut(Check(loop.Module())));
}

TEST_CASE("stacked results are written in place, and keep their first values only where no trip writes") {
  const int trips = GENERATE(kLayers - 1, kLayers);
  const LoopText loop{
      {{"ins", kStack}, {"outs", kStack}},
      Cat(Layer("a", "ins", "i"), "b = f32[256,256] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}  ",
          WithLayer("outs", "b", "i")),
      trips};
  const artifact::Artifact artifact = Check(loop.Module());
  CHECK(IsLaidOut(artifact));
  CHECK(StoresNoLayer(artifact));
  CHECK(CopiedBytes(artifact) == (trips == kLayers ? 0 : kLayers * kLayerBytes));
}

TEST_CASE("a cache is copied once and then updated in place, however that is spelled") {
  LoopText loop{.state = {{"x", "f32[8,256]"}, {"at", "s32[]"}, {"cache", kStack}}, .trips = kLayers};
  loop.others = "last { old = f32[] parameter(0)  ROOT new = f32[] parameter(1) }";
  SECTION("as an input and an output of scan") {
    loop.state.push_back({"outs", kStack});
    loop.body = Cat(Layer("old", "cache", "i"), "w = f32[256,256] dynamic-update-slice(old, x, at, zero)  ",
                    WithLayer("outs", "w", "i"));
  }
  SECTION("as a layer that is taken out and put back") {
    loop.body = Cat(Layer("old", "cache", "i"), "w = f32[256,256] dynamic-update-slice(old, x, at, zero)  ",
                    WithLayer("cache", "w", "i"));
  }
  SECTION("as a layer that a scatter puts back") {
    loop.body =
        Cat(Layer("old", "cache", "i"), "w = f32[256,256] dynamic-update-slice(old, x, at, zero)  ",
            "layer = s32[1] reshape(i)  next_cache = ", kStack, " scatter(cache, layer, w), update_window_dims={0,1}, ",
            "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=last  ");
  }
  SECTION("as a select") {
    loop.state.push_back({"outs", kStack});
    loop.body =
        Cat(Layer("old", "cache", "i"), "rows = s32[256,256] iota(), iota_dimension=0  ",
            "ats = s32[256,256] broadcast(at), dimensions={}  here = pred[256,256] compare(rows, ats), direction=EQ  ",
            "row = f32[256] reduce(x, nought), dimensions={0}, to_apply=sum  ",
            "new = f32[256,256] broadcast(row), dimensions={1}  w = f32[256,256] select(here, new, old)  ",
            WithLayer("outs", "w", "i"));
  }
  SECTION("as an update of the whole stack") {
    loop.body = Cat("rows = f32[1,8,256] reshape(x)  next_cache = ", kStack,
                    " dynamic-update-slice(cache, rows, i, at, zero)  ", Layer("w", "next_cache", "i"));
  }
  SECTION("as a scatter into the whole stack") {
    loop.body =
        Cat("layers = s32[32,1] broadcast(i), dimensions={}  rows = s32[32,1] iota(), iota_dimension=0  ",
            "copies = f32[4,8,256] broadcast(x), dimensions={1,2}  new = f32[32,256] reshape(copies)  ",
            "places = s32[32,2] concatenate(layers, rows), dimensions={1}  next_cache = ", kStack,
            " scatter(cache, places, new), update_window_dims={1}, inserted_window_dims={0,1}, ",
            "scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=last  ", Layer("w", "next_cache", "i"));
  }
  loop.body += kMultiply;
  const artifact::Artifact artifact = Check(loop.Module());
  CHECK(IsLaidOut(artifact));
  CHECK(StoresNoLayer(artifact));
  CHECK(CopiedBytes(artifact) / kLayerBytes == kLayers);
}

TEST_CASE("unrolled layers update a stacked cache in place if they put their slices back") {
  const bool scatters = GENERATE(false, true);
  const bool stacks_again = GENERATE(false, true);
  const bool reads_late = GENERATE(false, true);
  std::string text =
      Cat("HloModule m  last { old = f32[] parameter(0)  ROOT new = f32[] parameter(1) }  ENTRY e { s0 = ", kStack,
          " parameter(0)  x0 = f32[8,256] parameter(1)  at = s32[] parameter(2)  zero = s32[] constant(0)  ",
          "place = s32[1] reshape(at)  ");
  for (int l = 0; l < kLayers; ++l) {
    Append(text, "i", l, " = s32[] constant(", l, ")  ",
           Layer(Cat("old", l), Cat("s", stacks_again ? 0 : l), Cat("i", l)), "w", l, " = f32[256,256] ",
           scatters ? Cat("scatter(old", l, ", place, x0), update_window_dims={0,1}, inserted_window_dims={}, ",
                          "scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=last")
                    : Cat("dynamic-update-slice(old", l, ", x0, at, zero)"));
    Append(text, "  x", l + 1, " = f32[8,256] dot(x", l, ", w", l,
           "), lhs_contracting_dims={1}, rhs_contracting_dims={0}  put", l, " = f32[1,256,256] reshape(w", l, ")  s",
           l + 1, " = ", kStack, " dynamic-update-slice(s", l, ", put", l, ", i", l, ", zero, zero)  ");
  }
  Append(text, "y1 = f32[8,256] dot(x0, w1), lhs_contracting_dims={1}, rhs_contracting_dims={1}  ",
         "y0 = f32[8,256] dot(y1, w0), lhs_contracting_dims={1}, rhs_contracting_dims={1}  ");
  Append(text, "again = ", kStack, " concatenate(put0, put1, put2), dimensions={0}  ROOT all = (f32[8,256], ", kStack,
         ") tuple(", reads_late ? "y0, " : "x3, ", stacks_again ? "again" : "s3", ") }");
  const artifact::Artifact artifact = Check(text);
  if (reads_late) {
    // Each layer may then be kept, but no further version of the whole stack.
    // A GPU's library has a workspace besides.
    const auto& hungriest = std::ranges::max(artifact.computations, {}, &artifact::CompiledComputation::scratch_bytes);
    CHECK((artifact.scratch_bytes - hungriest.scratch_bytes) / kLayerBytes <= kLayers);
  } else {
    CHECK(StoresNoLayer(artifact));
    CHECK(CopiedBytes(artifact) / kLayerBytes == kLayers);
  }
}

TEST_CASE("a cache that the trips read twice is not overwritten by the stacked result") {
  const LoopText loop{
      {{"x", "f32[8,256]"}, {"cache", kStack}, {"outs", kStack}},
      Cat("half = s32[] shift-right-logical(i, one)  ", Layer("old", "cache", "half"),
          "w = f32[256,256] dynamic-update-slice(old, x, i, zero)  ", WithLayer("outs", "w", "i"), kMultiply),
      kLayers};
  Check(loop.Module());
}

}  // namespace
}  // namespace hlofarm::backends
