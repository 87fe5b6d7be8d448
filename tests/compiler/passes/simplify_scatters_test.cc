#include "compiler/passes/simplify_scatters.h"

#include <catch2/catch.hpp>
#include <random>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/verifier.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

// Returns an overwrite as JAX writes it under differentiation. The updates' numbers are an iota along `numbered`.
Computation Overwrite(int numbered) {
  constexpr char kIntoRows[] =
      ", update_window_dims={1}, inserted_window_dims={0,1}, scatter_dims_to_operand_dims={0,1}, index_vector_dim=1";
  return Parse(Cat(R"(HloModule m
      sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
      last { a = u32[] parameter(0)  ROOT b = u32[] parameter(1) }
      ENTRY e { x = f32[3,4,5] parameter(0)  i = s32[30,2] parameter(1)  u = f32[30,5] parameter(2)
      one = u32[] constant(1)  ones = u32[30,5] broadcast(one), dimensions={}  k = u32[30,5] iota(), iota_dimension=)",
                   numbered, R"(  n = u32[30,5] add(k, ones)  none = u32[] constant(0)
      empty = u32[3,4,5] broadcast(none), dimensions={}  t = u32[3,4,5] scatter(empty, i, n))",
                   kIntoRows, R"(, to_apply=last
      g = u32[30,5] gather(t, i), offset_dims={1}, collapsed_slice_dims={0,1}, start_index_map={0,1},
      index_vector_dim=1, slice_sizes={1,1,5}  m = pred[30,5] compare(n, g), direction=EQ  z = f32[] constant(0)
      zeros = f32[30,5] broadcast(z), dimensions={}  s = f32[30,5] select(m, u, zeros)
      ROOT y = f32[3,4,5] scatter(x, i, s))",
                   kIntoRows, ", to_apply=sum }"));
}

TEST_CASE("a differentiated overwrite scatters one number for each row, and then adds without collisions") {
  const int numbered = GENERATE(0, 1);
  const Computation before = Overwrite(numbered);
  const Computation after = SimplifyScatters(before);
  REQUIRE(Verify(after).ok());
  const Instruction& numbers = *std::ranges::find(after.instructions, Opcode::kScatter, &Instruction::opcode);
  CHECK(numbers.shape.dims == (numbered == 0 ? Dims{3, 4} : Dims{3, 4, 5}));
  CHECK(after[after.results[0]].attr<IndexingAttr>().unique_indices == (numbered == 0));

  std::mt19937 random(numbered);
  std::vector<Tensor> arguments;
  for (const Value parameter : before.parameters) {
    Tensor& argument = arguments.emplace_back(before.shape(parameter));
    // Some indices are out of bounds, and many are equal.
    for (int64_t i = 0; i < argument.shape().Count(); ++i) argument.SetDouble(i, static_cast<int>(random() % 6) - 1);
  }
  CHECK(Must(Evaluate(after, arguments)) == Must(Evaluate(before, arguments)));
}

}  // namespace
}  // namespace hlofarm::compiler
