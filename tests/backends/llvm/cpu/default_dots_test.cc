// Tests the dots for which a CPU's default is generated code, and the operands that it reads in place.
#include <catch2/catch.hpp>

#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

artifact::Artifact CompileForCpu(const std::string& text, const Picker& pick = {}) {
  return Must(CompileInProcess(WholeModule(text), {.target = TargetNamed("cpu")}, pick));
}

std::string BackendOf(const artifact::Artifact& artifact) { return artifact.computations.at(0).choice.winner.backend; }

std::string Dot(const std::string& type, int m, int k, int n) {
  return Cat("a = ", type, "[", m, ",", k, "] parameter(0)  b = ", type, "[", k, ",", n, "] parameter(1)  d = ", type,
             "[", m, ",", n, "] dot(a, b)", kContracting);
}

// Multiplies by one of three layers, which the last parameter picks. The dot `d` may read the layer as `w`.
std::string WithLayer(const std::string& x, const std::string& dot) {
  return Cat("x = ", x, R"( parameter(0)  stack = f32[3,131,603] parameter(1)  i = s32[] parameter(2)
      z = s32[] constant(0)  layer = f32[1,131,603] dynamic-slice(stack, i, z, i), dynamic_slice_sizes={1,131,603}
      w = f32[131,603] reshape(layer)  d = )",
             dot);
}

TEST_CASE("a thin dot reads a layer of a stack in place, at a clamped index") {
  const std::string text =
      GENERATE(WithLayer("f32[1,131]", Cat("f32[1,603] dot(x, w)", kContracting, " y = f32[1,603] tanh(d)")),
               WithLayer("f32[7,131]", Cat("f32[7,603] dot(x, w)", kContracting)),
               WithLayer("f32[603,9]", Cat("f32[131,9] dot(w, x)", kContracting)),
               WithLayer("f32[603,1]", Cat("f32[131,1] dot(w, x)", kContracting)),
               WithLayer("f32[5,603]", "f32[5,131] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}"));
  CAPTURE(text);
  const artifact::Artifact artifact = CompileForCpu(text);
  CHECK(BackendOf(artifact) == "llvm");
  CHECK(artifact.computations[0].scratch_bytes < 4096);
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  for (const int layer : {-1, 1, 7}) {
    arguments[2] = Tensor::Scalar(Type::kS32, layer);
    CheckAgainstInterpreter(text, artifact, arguments, 1e-4);
  }
}

TEST_CASE("a slice with gaps is copied before a matmul") {
  const std::string text = Cat(R"(x = f32[7,20] parameter(0)  all = f32[20,50] parameter(1)  i = s32[] parameter(2)
      w = f32[20,30] dynamic-slice(all, i, i), dynamic_slice_sizes={20,30}  d = f32[7,30] dot(x, w))",
                               kContracting);
  const artifact::Artifact artifact = CompileForCpu(text, ConfigStartingWith("tile="));
  CHECK(Outline(artifact) == "KK");
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 1e-4);
}

TEST_CASE("a few rows stream a large right operand of any type") {
  const auto [text, tolerance] = GENERATE(table<std::string, double>({{Dot("f32", 13, 4133, 43), 1e-3},
                                                                      {Dot("f64", 3, 67, 1101), 1e-12},
                                                                      {Dot("f32", 2, 1024, 45), 1e-4},
                                                                      {Dot("bf16", 1, 150, 1101), 0x1p-7},
                                                                      {Dot("s8", 2, 262, 1101), 0}}));
  const artifact::Artifact artifact = CompileForCpu(text, ConfigContaining("unpacked"));
  CHECK(ConfigOf(artifact).ends_with("unpacked"));
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), tolerance);
}

TEST_CASE("a few vectors stream a large matrix that has the terms of a sum side by side") {
  const auto [type, vectors, terms, tolerance] = GENERATE(
      table<std::string, int, int, double>({{"f32", 1, 4133, 1e-3}, {"f64", 3, 515, 1e-12}, {"f16", 4, 2048, 0x1p-9}}));
  const std::string text = Cat("w = ", type, "[43,", terms, "] parameter(0)  x = ", type, "[", terms, ",", vectors,
                               "] parameter(1)  d = ", type, "[43,", vectors, "] dot(w, x)", kContracting);
  const artifact::Artifact artifact = CompileForCpu(text);
  CHECK(ConfigOf(artifact).ends_with("unpacked"));
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  arguments[0].SetDouble(terms, NAN);  // It lies just past the first row's terms.
  CheckAgainstInterpreter(text, artifact, arguments, tolerance);
}

TEST_CASE("the shape of a dot decides whether oneDNN is its default, but it stays a candidate") {
  CHECK(BackendOf(CompileForCpu(Dot("f32", 64, 256, 1000))) == "onednn");
  const std::string text =
      GENERATE(Dot("f32", 64, 256, 1024), Dot("bf16", 100, 256, 1000), Dot("f32", 4, 256, 1000), std::string(R"(
      a = f32[64,20,24] parameter(0)  b = f32[64,24,20] parameter(1)  d = f32[64,20,20] dot(a, b),
      lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1})"));
  CHECK(BackendOf(CompileForCpu(text)) == "llvm");
  CHECK(BackendOf(CompileForCpu(text, ConfigStartingWith("sgemm"))) == "onednn");
}

TEST_CASE("a matrix times a vector has its lanes along the sums") {
  CHECK(ConfigOf(CompileForCpu(Dot("f64", 50, 33, 1))).ends_with("along-sums"));
}

TEST_CASE("a batch of tiny dots is right at each side") {
  const int side = GENERATE(2, 3, 5, 7, 11);
  const std::string shape = Cat("s32[67,", side, ",", side, "]");
  CompileAndCheck(Cat("a = ", shape, " parameter(0)  b = ", shape, " parameter(1)  d = ", shape,
                      " dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, "
                      "rhs_contracting_dims={1}  y = ",
                      shape, " add(d, a)"),
                  0);
}

}  // namespace
}  // namespace hlofarm::backends
