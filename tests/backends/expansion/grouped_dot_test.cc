#include <catch2/catch.hpp>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm {
namespace {

// Returns a ragged dot of 200 rows with matrices of 48 by 40, in one of the forms of JAX's op and its gradients.
std::string RaggedDot(int form, const std::string& type, int64_t groups) {
  const std::string lhs = Cat("a = ", type, "[200,48] parameter(0)  b = ", type);
  const std::string sizes = Cat(" parameter(1)  g = s32[", groups, "] parameter(2)  r = ", type);
  const std::string op = " ragged-dot(a, b, g), lhs_ragged_dims={0}, ";
  if (form == 0) {
    return Cat(lhs, "[200,40]", sizes, "[", groups, ",48,40]", op,
               "lhs_contracting_dims={0}, rhs_contracting_dims={0}");
  }
  return Cat(lhs, "[", groups, form == 1 ? ",48,40]" : ",40,48]", sizes, "[200,40]", op,
             "lhs_contracting_dims={1}, rhs_group_dims={0}, rhs_contracting_dims={", form, "}");
}

// Computes it by the definition, so that the reader is checked too.
std::vector<double> Expected(int form, const std::vector<Tensor>& in, const Dims& sizes) {
  std::vector<double> result(form == 0 ? std::ssize(sizes) * 48 * 40 : int64_t{200} * 40);
  for (int64_t group = 0, row = 0; group < std::ssize(sizes); ++group) {
    for (const int64_t end = std::min<int64_t>(row + sizes[group], 200); row < end; ++row) {
      for (int64_t i = 0; i < int64_t{48} * 40; ++i) {
        const int64_t in_group = group * 48 * 40 + (form == 2 ? i % 40 * 48 + i / 40 : i);
        const int64_t in_row = row * 40 + i % 40;
        result[form == 0 ? in_group : in_row] +=
            in[0].GetDouble(row * 48 + i / 40) * in[1].GetDouble(form == 0 ? in_row : in_group);
      }
    }
  }
  return result;
}

TEST_CASE("a ragged dot is a grouped product, for groups of any size") {
  const int form = GENERATE(0, 1, 2);
  const auto [type, tolerance] = GENERATE(table<std::string, double>({{"f32", 2e-5}, {"bf16", 1e-2}}));
  const std::string text = RaggedDot(form, type, 5);
  CAPTURE(text);
  const artifact::Artifact artifact = Compile(text, "expansion");
  const auto is_grouped = [](const artifact::CompiledComputation& computation) {
    return computation.ops == std::vector<std::string>{"grouped-dot"} &&
           computation.choice.winner.backend == "expansion";
  };
  CHECK(std::ranges::count_if(artifact.computations, is_grouped) == 1);
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  for (const Dims& sizes : std::vector<Dims>{{40, 40, 40, 40, 40},
                                             {0, 0, 200, 0, 0},
                                             {1, 25, 0, 49, 73},
                                             {0, 0, 0, 0, 0},
                                             {25, 25, 25, 25, 100},
                                             {150, 150, 9, 0, 1}}) {
    CAPTURE(sizes);
    for (int64_t group = 0; group < std::ssize(sizes); ++group) arguments[2].SetInteger(group, sizes[group]);
    const std::vector<double> expected = Expected(form, arguments, sizes);
    for (const Tensor& actual :
         {Must(RunArtifact(artifact, arguments))[0], Must(compiler::Evaluate(Parse(text), arguments))[0]}) {
      double worst = 0;
      for (int64_t i = 0; i < std::ssize(expected); ++i) {
        const double error = std::abs(actual.GetDouble(i) - expected[i]) / (1 + std::abs(expected[i]));
        if (!(error <= worst)) worst = error;
      }
      CHECK(worst <= tolerance);
    }
  }
}

}  // namespace
}  // namespace hlofarm
