// Tests programs on many tiny arrays, and kernels whose runs end inside a vector.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "compiler/passes/loops/move_batches.h"
#include "tests/support/compiled.h"
#include "tests/support/loop_text.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

using compiler::Opcode;

// Checks a loop's results, and returns the dimensions that its first array has inside it on a CPU.
Dims CheckAndFindOrder(const LoopText& loop, int batch) {
  const std::string text = absl::StrReplaceAll(loop.Module(), {{"$B", Cat(batch)}});
  CAPTURE(text);
  CompileAndCheck(text, 1e-4);
  const compiler::Computation moved = MoveBatchesLast(Simplify(Parse(text)), {});
  return std::ranges::find(moved.instructions, Opcode::kWhile, &compiler::Instruction::opcode)->shapes()[1].dims;
}

bool HasDots(const artifact::Artifact& artifact) {
  return std::ranges::any_of(artifact.computations, [](const artifact::CompiledComputation& computation) {
    return std::ranges::count(computation.ops, "dot") > 0;
  });
}

TEST_CASE("a loop over many tiny states runs with the batch last", "[tiny-arrays]") {
  const LoopText loop{.state = {{"x", "f32[$B,3]"}, {"m", "f32[$B,4,3]"}, {"w", "f32[$B,3]"}, {"ys", "f32[5,$B,3]"}},
                      .body = R"(head = f32[$B,1] slice(x), slice={[0:$B], [0:1]}
                          tail = f32[$B,2] slice(x), slice={[0:$B], [1:3]}
                          turned = f32[$B,3] concatenate(tail, head), dimensions={1}
                          row = f32[$B,1,3] reshape(turned)
                          next_m = f32[$B,4,3] dynamic-update-slice(m, row, zero, i, zero)
                          flipped = f32[$B,4,3] reverse(next_m), dimensions={0,2}
                          spread = f32[$B,4,3] broadcast(w), dimensions={0,2}
                          terms = f32[$B,4,3] multiply(flipped, spread)
                          columns = f32[$B,3,4] transpose(terms), dimensions={0,2,1}
                          padded = f32[$B,5,4] pad(columns, nought), padding=0_0_0x0_0_1x1_-1_0
                          part = f32[$B,3,4] dynamic-slice(padded, zero, i, zero), dynamic_slice_sizes={$B,3,4}
                          total = f32[$B,3] reduce(part, nought), dimensions={2}, to_apply=sum
                          next_x = f32[$B,3] cosine(total)  y = f32[1,$B,3] reshape(next_x)
                          next_ys = f32[5,$B,3] dynamic-update-slice(ys, y, i, zero, zero))",
                      .trips = 5};
  const int batch = GENERATE(33, 1001);
  CHECK(CheckAndFindOrder(loop, batch) == Dims{3, batch});
}

TEST_CASE("gathers, scatters, branches and inner loops follow a batch that moves", "[tiny-arrays]") {
  const std::vector<LoopText::Array> state{{"x", "f32[$B,7,3]"}, {"at", "s32[$B,2,1]"}, {"table", "f32[9,3]"}};
  const LoopText inner{.state = {state[0]},
                       .body = R"(place = s32[1] reshape(i)
                           row = f32[$B,3] gather(x, place), offset_dims={0,1}, collapsed_slice_dims={1},
                               start_index_map={1}, index_vector_dim=0, slice_sizes={$B,1,3}
                           other = f32[$B,3] reverse(row), dimensions={1}
                           next_x = f32[$B,7,3] scatter(x, place, other), update_window_dims={0,1},
                               inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=0,
                               to_apply=second)",
                       .trips = 9};
  const LoopText outer{.state = state,
                       .body = Cat(inner.Run("inner"), R"(
                           own = f32[$B,2,3] gather(last_x, at), offset_dims={2}, collapsed_slice_dims={1},
                               start_index_map={1}, operand_batching_dims={0}, start_indices_batching_dims={0},
                               index_vector_dim=2, slice_sizes={1,1,3}
                           common = f32[$B,2,3] gather(table, at), offset_dims={2}, collapsed_slice_dims={0},
                               start_index_map={0}, index_vector_dim=2, slice_sizes={1,3}
                           mixed = f32[$B,2,3] conditional(i, own, common), branch_computations={flip, flip}
                           next_x = f32[$B,7,3] scatter(last_x, at, mixed), update_window_dims={2},
                               inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, input_batching_dims={0},
                               scatter_indices_batching_dims={0}, index_vector_dim=2, to_apply=second)"),
                       .trips = 3,
                       .others = Cat(R"(second { a = f32[] parameter(0)  ROOT b = f32[] parameter(1) }
                           flip { a = f32[$B,2,3] parameter(0)  ROOT b = f32[$B,2,3] reverse(a), dimensions={1} })",
                                     inner.Bodies("inner"))};
  CHECK(CheckAndFindOrder(outer, 67) == Dims{7, 3, 67});
}

TEST_CASE("a loop that gathers nothing keeps its order", "[tiny-arrays]") {
  CHECK(CheckAndFindOrder({.state = {{"x", "f32[$B,3]"}}, .body = "next_x = f32[$B,3] cosine(x)"}, 67) == Dims{67, 3});
}

TEST_CASE("a tiny matrix is applied to inner dimensions without a matmul", "[tiny-arrays]") {
  const std::string text = GENERATE(
      R"(m = f32[2,3] parameter(0)  x = f32[21,3,11] parameter(1)
         y = f32[2,21,11] dot(m, x), lhs_contracting_dims={1}, rhs_contracting_dims={1})",
      R"(m = f64[7] parameter(0)  x = f64[101,7,3] parameter(1)
         y = f64[101,3] dot(x, m), lhs_contracting_dims={1}, rhs_contracting_dims={0})",
      R"(m = bf16[2,2,2,2] parameter(0)  x = bf16[5,2,9,2,4] parameter(1)
         y = f32[2,2,5,9,4] dot(m, x), lhs_contracting_dims={2,0}, rhs_contracting_dims={3,1})",
      R"(m = s8[3,5,2] parameter(0)  x = s8[2,131,5] parameter(1)
         y = s32[5,131,3] dot(x, m), lhs_batch_dims={2}, rhs_batch_dims={1}, lhs_contracting_dims={0},
             rhs_contracting_dims={2})");
  CAPTURE(text);
  CHECK_FALSE(HasDots(CompileAndCheck(text)));
}

TEST_CASE("inner products are sums", "[tiny-arrays]") {
  const auto [batch, terms] = GENERATE(table<int, int>({{1, 40001}, {67, 301}}));
  const std::string vectors = Cat("f64[", batch, ",", terms, "]");
  CHECK_FALSE(HasDots(CompileAndCheck(
      Cat("a = ", vectors, " parameter(0)  b = ", vectors, " parameter(1)  y = f64[", batch,
          "] dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_contracting_dims={1}"))));
}

TEST_CASE("stacked rows of any length are computed to their ends", "[tiny-arrays]") {
  const std::string type = GENERATE("s8", "s16", "bf16");
  const int length = GENERATE(33, 257, 4097);
  const std::string text = absl::StrReplaceAll(R"(a = $T[2,$N] parameter(0)  b = $T[$N] parameter(1)
      rows = $T[3,$N] broadcast(b), dimensions={1}  minus = $T[2,$N] negate(a)
      y = $T[5,$N] concatenate(minus, rows), dimensions={0})",
                                               {{"$T", type}, {"$N", Cat(length)}});
  CAPTURE(text);
  CompileAndCheck(text, 0);
}

TEST_CASE("a second difference with constant borders is one kernel", "[tiny-arrays]") {
  CHECK(Outline(CompileAndCheck(R"(x = f32[35,41] parameter(0)  edge = f32[] parameter(1)
      border = f32[35,1] broadcast(edge), dimensions={}  p = f32[35,43] concatenate(border, x, border), dimensions={1}
      a = f32[35,42] slice(p), slice={[0:35], [1:43]}  b = f32[35,42] slice(p), slice={[0:35], [0:42]}
      d = f32[35,42] subtract(a, b)
      c = f32[35,41] slice(d), slice={[0:35], [1:42]}  e = f32[35,41] slice(d), slice={[0:35], [0:41]}
      y = f32[35,41] subtract(c, e))")) == "K");
}

TEST_CASE("many columns are joined in their order", "[tiny-arrays]") {
  CompileAndCheck(R"(a = s16[35,31,1] parameter(0)  b = s16[35,31,1] parameter(1)  c = s16[35,31,1] subtract(a, b)
      y = s16[35,31,9] concatenate(a, b, c, c, a, b, b, a, c), dimensions={2})");
}

TEST_CASE("many short rows of an odd length are summed", "[tiny-arrays]") {
  CompileAndCheck(R"(x = f32[33001,19] parameter(0)  zero = f32[] constant(0)
      y = f32[33001] reduce(x, zero), dimensions={1}, to_apply=sum)");
}

TEST_CASE("the distances to a few centres are summed", "[tiny-arrays]") {
  CompileAndCheck(R"(x = f32[201,19] parameter(0)  c = f32[21,19] parameter(1)  zero = f32[] constant(0)
      xs = f32[201,21,19] broadcast(x), dimensions={0,2}  cs = f32[201,21,19] broadcast(c), dimensions={1,2}
      d = f32[201,21,19] subtract(xs, cs)  squares = f32[201,21,19] multiply(d, d)
      y = f32[201,21] reduce(squares, zero), dimensions={2}, to_apply=sum)");
}

TEST_CASE("a gather of pixels does not store its coordinates", "[tiny-arrays]") {
  CHECK(
      Outline(CompileAndCheck(R"(image = f32[7,9,3] parameter(0)  y = s32[99,1] parameter(1)  x = s32[99,1] parameter(2)
      at = s32[99,2] concatenate(y, x), dimensions={1}
      pixels = f32[99,3] gather(image, at), offset_dims={1}, collapsed_slice_dims={0,1}, start_index_map={0,1},
          index_vector_dim=1, slice_sizes={1,1,3})")) == "K");
}

TEST_CASE("a step of elimination overwrites its matrix", "[tiny-arrays]") {
  const LoopText loop{.state = {{"a", "f32[401,401]"}},
                      .body = R"(pivot = f32[1,401] dynamic-slice(a, i, zero), dynamic_slice_sizes={1,401}
                          row = f32[401] reshape(pivot)  rows = f32[401,401] broadcast(row), dimensions={1}
                          next_a = f32[401,401] subtract(a, rows))",
                      .trips = 2};
  const artifact::Artifact artifact = CompileAndCheck(loop.Module());
  CHECK(artifact.scratch_bytes < artifact.parameters[0].Bytes());
}

TEST_CASE("a large array with odd rows is filled to its end", "[tiny-arrays]") {
  CompileAndCheck("x = s8[1031] parameter(0)  y = s8[1031,1021] broadcast(x), dimensions={0}");
}

}  // namespace
}  // namespace hlofarm::backends
