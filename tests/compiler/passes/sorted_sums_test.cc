#include "compiler/passes/sorted_sums.h"

#include <catch2/catch.hpp>
#include <random>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/simplifier.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

// The shapes of a scatter that adds, and its attributes.
struct Case {
  std::string operand;
  std::string indices;
  std::string updates;
  std::string attributes;
};

Computation ProgramOf(const Case& one) {
  return Parse(Cat("HloModule m  sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n",
                   "ENTRY e { x = f32", one.operand, " parameter(0)  i = ", one.indices, " parameter(1)  u = f32",
                   one.updates, " parameter(2)  ROOT y = f32", one.operand, " scatter(x, i, u), ", one.attributes,
                   ", to_apply=sum }"));
}

// Sorts every scatter of rows, however small.
Computation Sorted(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kScatter || !ScattersRows(builder, op)) return std::nullopt;
    return Values{AddSortedRows(builder, op)};
  });
}

constexpr char kIntoRows[] =
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1";

TEST_CASE("a sorted sum takes in each update that is in bounds once") {
  const Case one = GENERATE(values<Case>(
      {{"[60,3]", "s32[3001,1]", "[3001,3]", kIntoRows},
       {"[5,2]", "s8[1280,1]", "[1280,2]", kIntoRows},
       {"[70000,1]", "u64[2000,1]", "[2000,1]", kIntoRows},
       {"[9,7]", "s32[50,60,2]", "[50,60]",
        "update_window_dims={}, inserted_window_dims={0,1}, scatter_dims_to_operand_dims={1,0}, index_vector_dim=2"},
       {"[2,30,2,2]", "u8[1500,2,1]", "[1500,2,1,2,2]",
        "update_window_dims={2,3,4}, inserted_window_dims={}, scatter_dims_to_operand_dims={1}, "
        "input_batching_dims={0}, scatter_indices_batching_dims={1}, index_vector_dim=2"}}));
  CAPTURE(one.operand);
  const Computation before = ProgramOf(one);
  const Computation after = Sorted(before);
  Must(Verify(after));
  CHECK(after.Count(Opcode::kSort) == 1);

  // The numbers are whole, so that no order of summing rounds. Most indices are 1 or 2, and these fill many blocks.
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
  std::vector<Tensor> arguments;
  for (const Value parameter : before.parameters) {
    Tensor& argument = arguments.emplace_back(before.shape(parameter));
    for (int64_t place = 0; place < argument.shape().Count(); ++place) {
      const int64_t number = random() % 4 == 0 ? static_cast<int64_t>(random() % 70) - 3 : 1 + random() % 2;
      if (IsFloat(argument.type())) {
        argument.SetDouble(place, static_cast<double>(number));
      } else {
        argument.SetBits(place, number);
      }
    }
  }
  CHECK(bool{Must(Evaluate(after, arguments)) == Must(Evaluate(before, arguments))});
}

TEST_CASE("a scatter of less than whole rows is not sorted") {
  const Case one = GENERATE(values<Case>(
      {{"[60,3]", "s32[300,1]", "[300,2]", kIntoRows},
       {"[60,3]", "s32[300,1]", "[300,2,3]",
        "update_window_dims={1,2}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"},
       {"[3,60]", "s32[300,1]", "[300,3]",
        "update_window_dims={1}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=1"}}));
  CHECK(Sorted(ProgramOf(one)).Count(Opcode::kSort) == 0);
}

}  // namespace
}  // namespace hlofarm::compiler
