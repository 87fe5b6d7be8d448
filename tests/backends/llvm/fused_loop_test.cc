// Tests which loops become one kernel, and that those agree with the interpreter.
#include <catch2/catch.hpp>

#include "tests/support/compiled.h"
#include "tests/support/loop_text.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

// Returns the work items or the blocks of the artifact's fused loop, or 0 if it has none.
int64_t TilesOf(const artifact::Artifact& artifact) {
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    if (std::ranges::count(computation.ops, "while") == 0) continue;
    CHECK(computation.choice.winner.backend == "llvm");
    const artifact::Kernel& kernel = artifact.kernels[std::get<artifact::LaunchStep>(computation.steps.at(0)).kernel];
    return OnGpu() ? std::get<artifact::GpuKernel>(kernel).blocks : std::get<artifact::CpuKernel>(kernel).work_items;
  }
  return 0;
}

int64_t CheckAndCountTiles(const LoopText& loop) { return TilesOf(CompileAndCheck(loop.Module(), 1e-4)); }

// Halves x until its sum of squares is small.
const LoopText kDataDependent{.state = {{"x", "f32[7]"}},
                              .body =
                                  "h = f32[] constant(0.5)  b = f32[7] broadcast(h), dimensions={} "
                                  "next_x = f32[7] multiply(x, b)",
                              .condition = R"(q = f32[7] multiply(x, x)  small = f32[] constant(1e-3)
                                  s = f32[] reduce(q, nought), dimensions={0}, to_apply=sum
                                  more = pred[] compare(s, small), direction=GT)"};

TEST_CASE("a small loop is one kernel, however many trips its data asks for") {
  const artifact::Artifact artifact = CompileAndCheck(kDataDependent.Module());
  CHECK(Outline(artifact) == "K");
  CHECK(artifact.scratch_bytes == 0);
  CheckAgainstInterpreter(kDataDependent.Module(), artifact, {Tensor(artifact.parameters[0])}, 0);
}

TEST_CASE("tuning never runs a fused loop, which might not end") {
  LoopText endless = kDataDependent;
  endless.body = "next_x = f32[7] negate(x)";
  const artifact::Artifact artifact =
      Must(CompileInProcess(endless.Module(), {.target = TestTarget(), .effort = options::Effort::kFull}));
  CHECK_THAT(artifact.computations.at(0).choice.untuned, Catch::Contains("loop"));
}

TEST_CASE("a scan reads and writes its slices in one kernel, with its dots") {
  const int size = GENERATE(3, 40, 128);
  const std::string row = Cat("f32[1,", size, "]");
  const std::string rows = Cat("f32[50,", size, "]");
  const int contracted = GENERATE(0, 1);
  const LoopText scan{.state = {{"h", row}, {"w", Cat("f32[", size, ",", size, "]")}, {"xs", rows}, {"ys", rows}},
                      .body = Cat("x = ", row, " dynamic-slice(xs, i, zero), dynamic_slice_sizes={1,", size, "}  d = ",
                                  row, " dot(h, w), lhs_contracting_dims={1}, rhs_contracting_dims={", contracted,
                                  "}  k = f32[] constant(0.1)  b = ", row, " broadcast(k), dimensions={}  m = ", row,
                                  " multiply(d, b)  s = ", row, " add(m, x)  next_h = ", row,
                                  " tanh(s)  next_ys = ", rows, " dynamic-update-slice(ys, next_h, i, zero)"),
                      .trips = 45};
  CHECK(CheckAndCountTiles(scan) == 1);
}

TEST_CASE("a fused loop holds inner loops, branches, constants and state that swaps") {
  const LoopText inner{.state = {{"x", "f32[33]"}},
                       .body = "r = f32[33] reverse(x), dimensions={0}  next_x = f32[33] cosine(r)",
                       .trips = 3};
  const LoopText outer{.state = {{"x", "f32[33]"}, {"y", "f32[33]"}, {"p", "pred[3]"}},
                       .body = Cat(inner.Run("inner"), R"(table = s32[4] constant({1, -1, 0, 7})
                           k = s32[1] dynamic-slice(table, i), dynamic_slice_sizes={1}  which = s32[] reshape(k)
                           next_y = f32[33] conditional(which, last_x, x, y), branch_computations={keep, flip, keep}
                           next_x = f32[33] copy(y)  next_p = pred[3] not(p))"),
                       .trips = 5,
                       .others = Cat(inner.Bodies("inner"), "keep { ROOT x = f32[33] parameter(0) }",
                                     "flip { x = f32[33] parameter(0)  ROOT y = f32[33] negate(x) }")};
  CHECK(Outline(CompileAndCheck(outer.Module())) == "K");
}

TEST_CASE("a fused loop reduces long rows, and keeps what does not fit nearby in its scratch") {
  const LoopText normalise{.state = {{"x", "f32[12000]"}},
                           .body = R"(q = f32[12000] abs(x)  s = f32[] reduce(q, nought), dimensions={0}, to_apply=sum
                               b = f32[12000] broadcast(s), dimensions={}  next_x = f32[12000] subtract(b, x))",
                           .trips = 3};
  CHECK(CheckAndCountTiles(normalise) == 1);
}

TEST_CASE("a fused loop scatters into large state in place") {
  const LoopText count{.state = {{"bins", "f32[100000]"}, {"at", "s32[40,1]"}, {"x", "f32[40]"}},
                       .body = R"(b = s32[40,1] broadcast(i), dimensions={}  to = s32[40,1] multiply(at, b)
                           next_bins = f32[100000] scatter(bins, to, x), update_window_dims={}, inserted_window_dims={0},
                           scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum)",
                       .trips = 6};
  const artifact::Artifact artifact = CompileAndCheck(count.Module());
  CHECK(Outline(artifact) == "c K");
  CHECK(artifact.scratch_bytes == 0);
}

TEST_CASE("a loop over independent elements runs in tiles, of which the last may overlap") {
  const LoopText chase{.state = {{"at", "s32[20011]"}, {"table", "s32[8]"}, {"total", "s32[]"}},
                       .body = R"(c = s32[20011,1] reshape(at)  g = s32[20011] gather(table, c), offset_dims={},
                           collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}
                           o = s32[20011] iota(), iota_dimension=0  s = s32[20011] add(o, g)  seven = s32[] constant(7)
                           m = s32[20011] broadcast(seven), dimensions={}  next_at = s32[20011] and(s, m)
                           next_total = s32[] add(total, i))",
                       .trips = 4};
  CHECK(CheckAndCountTiles(chase) > 1);
}

TEST_CASE("the tiles of a scan share its stacked output") {
  const LoopText scan{.state = {{"h", "f32[301,20]"}, {"w", "f32[20,2]"}, {"xs", "f32[9,301]"}, {"ys", "f32[9,301,2]"}},
                      .body = R"(x = f32[1,301] dynamic-slice(xs, i, zero), dynamic_slice_sizes={1,301}
                          r = f32[301] reshape(x)  b = f32[301,20] broadcast(r), dimensions={0}
                          s = f32[301,20] add(h, b)  next_h = f32[301,20] tanh(s)
                          d = f32[301,2] dot(next_h, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
                          y = f32[1,301,2] reshape(d)  next_ys = f32[9,301,2] dynamic-update-slice(ys, y, i, zero, zero))",
                      .trips = 8};
  CHECK(CheckAndCountTiles(scan) > 1);
}

TEST_CASE("a GPU gives each block some rows of a dense layer") {
  const LoopText layer{.state = {{"h", "f32[70,136]"}, {"w", "f32[136,136]"}},
                       .body = R"(d = f32[70,136] dot(h, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
                           next_h = f32[70,136] tanh(d))",
                       .trips = 2};
  CHECK((CheckAndCountTiles(layer) > 1) == OnGpu());
}

TEST_CASE("a tile stops on its own only if the loop leaves finished elements alone") {
  const std::string positive =
      "z = f32[33001] broadcast(nought), dimensions={}  p = pred[33001] compare(x, z), direction=GT ";
  LoopText lower{.state = {{"x", "f32[33001]"}},
                 .condition = Cat(positive, "no = pred[] constant(false) ",
                                  "more = pred[] reduce(p, no), dimensions={0}, to_apply=any")};
  const std::string step = "k = f32[] constant(0.25)  b = f32[33001] broadcast(k), dimensions={} ";
  lower.body = Cat(positive, step, "s = f32[33001] subtract(x, b)  next_x = f32[33001] select(p, s, x)");
  CHECK(CheckAndCountTiles(lower) > 1);
  lower.body = Cat(step, "next_x = f32[33001] subtract(x, b)");
  CHECK(CheckAndCountTiles(lower) <= 1);
}

TEST_CASE("a loop whose steps are large and mix its elements stays a loop of steps, with none for its counter") {
  const LoopText mix{.state = {{"x", "f32[150000]"}},
                     .body = "r = f32[150000] reverse(x), dimensions={0}  next_x = f32[150000] subtract(r, x)",
                     .trips = 2};
  CHECK_THAT(Outline(CompileAndCheck(mix.Module())), Catch::Matches(R"([c ]*2\(K[c ]*\)[c ]*)"));
}

TEST_CASE("a loop with a convolution stays a loop of steps, and makes all its trips") {
  const LoopText smooth{.state = {{"x", "f32[1,8,1]"}, {"w", "f32[3,1,1]"}, {"count", "s32[]"}},
                        .body = R"(c = f32[1,8,1] convolution(x, w), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f
                            k = f32[] constant(0.25)  b = f32[1,8,1] broadcast(k), dimensions={}
                            m = f32[1,8,1] multiply(c, b)  next_x = f32[1,8,1] cosine(m)  next_count = s32[] add(count, i))",
                        .trips = 101};
  CHECK_THAT(Outline(CompileAndCheck(smooth.Module())), Catch::Contains("101("));
}

TEST_CASE("a CPU computes a long function of the totals of short rows in a kernel of its own") {
  CHECK(Outline(CompileAndCheck(R"(x = f32[100,24] parameter(0)  zero = f32[] constant(0)
      s = f32[100] reduce(x, zero), dimensions={1}, to_apply=sum  e = f32[100] exponential(s)
      l = f32[100] log-plus-one(e)  t = f32[100] tanh(l))")) == (OnGpu() ? "K" : "K K"));
}

TEST_CASE("many tiny dots are one kernel with their neighbours") {
  const std::string type = GENERATE("f32", "bf16", "s32");
  const std::string shape = Cat(type, "[501,3,3]");
  CHECK(
      Outline(CompileAndCheck(
          Cat("a = ", shape, " parameter(0)  b = ", shape, " parameter(1)  d = ", shape,
              " dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}",
              "  y = ", shape, " negate(d)"),
          type == "bf16" ? 8e-3 : 1e-6)) == "K");
}

TEST_CASE("many thin matrices times vectors are one kernel, whichever way they lie") {
  const int contracted = GENERATE(1, 2);
  const auto [terms, kept] = contracted == 1 ? std::pair(40, 16) : std::pair(16, 40);
  const std::string operands = GENERATE("a, v", "v, a");
  const bool matrix_first = operands[0] == 'a';
  CHECK(Outline(CompileAndCheck(Cat("a = f32[70,40,16] parameter(0)  v = f32[70,", terms, "] parameter(1)  d = f32[70,",
                                    kept, "] dot(", operands, "), lhs_batch_dims={0}, rhs_batch_dims={0}, ",
                                    "lhs_contracting_dims={", matrix_first ? contracted : 1,
                                    "}, rhs_contracting_dims={", matrix_first ? 1 : contracted, "}"))) == "K");
}

}  // namespace
}  // namespace hlofarm::backends
