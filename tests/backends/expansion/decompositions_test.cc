// Judges the compiled expansions of decompositions by their residuals.
#include "compiler/interpreter/residuals.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

// Returns random operands, but for the last matrix of each batch, which is all ones and so has rank 1.
std::vector<Tensor> OperandsOf(const compiler::Computation& program) {
  std::vector<Tensor> operands;
  for (const Shape& shape : program.ShapesOf(program.parameters)) {
    const Tensor parts = SeededArguments({.parameters = {{Type::kF64, {shape.Count(), 2}}}}, operands.size())[0];
    Tensor& x = operands.emplace_back(shape);
    const int64_t random = shape.Count() - shape.Count() / shape.dims[0];
    for (int64_t i = 0; i < shape.Count() && !IsInteger(shape.type); ++i) {
      x.SetComplex(i, i < random ? std::complex(parts.GetDouble(2 * i), parts.GetDouble(2 * i + 1)) : 1.0);
    }
  }
  return operands;
}

TEST_CASE("expanded decompositions are right for batches that include a matrix of rank 1") {
  const std::string text = GENERATE(
      "a = f32[2,70,70] parameter(0)  r = (f32[2,70,70], f32[2,70]) eigh(a), lower=true",
      "a = c128[40,3,3] parameter(0)  r = (c128[40,3,3], f64[40,3]) eigh(a), lower=false",
      "a = f64[2,90,33] parameter(0)  r = (f64[2,33], f64[2,90,90], f64[2,33,33]) svd(a), vectors=full",
      "a = c64[3,8,20] parameter(0)  r = (f32[3,8], c64[3,8,8], c64[3,8,20]) svd(a), vectors=thin",
      "a = f32[2,40,40] parameter(0)  r = (f32[2,40,40], f32[2,39]) hessenberg(a)",
      "a = c64[2,9,9] parameter(0)  r = (c64[2,9,9], f32[2,9], f32[2,8], c64[2,8]) tridiagonal(a), lower=false",
      "a = f32[2,30,50] parameter(0)  m = s32[2,50] parameter(1)"
      "  r = (f32[2,30,50], s32[2,50], f32[2,30]) pivoted-qr(a, m)",
      "l = f32[3,301] parameter(0)  d = f32[3,301] parameter(1)  u = f32[3,301] parameter(2)"
      "  b = f32[3,301,2] parameter(3)  r = f32[3,301,2] tridiagonal-solve(l, d, u, b)");
  CAPTURE(text);
  const compiler::Computation program = Parse(text);
  const compiler::Instruction& op = program[std::ssize(program.parameters)];
  const artifact::Artifact artifact = Compile(text, "expansion");
  CHECK(artifact.computations.at(0).choice.winner.backend == "expansion");
  const std::vector<Tensor> operands = OperandsOf(program);
  Must(compiler::CheckResiduals(op, operands, Must(RunArtifact(artifact, operands))));
}

}  // namespace
}  // namespace hlofarm::backends
