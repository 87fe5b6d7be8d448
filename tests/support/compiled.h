// Compiles a test's program for the target in HLOFARM_TEST_TARGET, or for this CPU, and checks it.
#pragma once

#include <string>
#include <string_view>

#include "artifact/artifact.h"
#include "base/tensor.h"
#include "tests/support/compile.h"

namespace hlofarm {

// Where that is a GPU and there is none, ends the program with the status that means "skipped".
std::string TestTarget();
inline bool OnGpu() { return TestTarget().starts_with("cuda"); }
// For the tests tagged [toolkit] and [gpu]; see tests/support/skip.h.
void SkipWithoutToolkit();
void SkipWithoutGpu();
// The back end that takes dots on the target.
inline std::string LibraryBackend() { return OnGpu() ? "cublaslt" : "onednn"; }

// Takes a module, or the instructions of its entry, which may use the bodies `sum` and `largest` of f32.
std::string WholeModule(std::string_view text);
Artifact Compile(std::string_view text, const std::string& prefer = "");
// Also runs it on seeded arguments. Each element must be within `tolerance` (1 + |x|) of the interpreter's x.
Artifact CompileAndCheck(std::string_view text, double tolerance = 2e-5, const std::string& prefer = "");

// Floats in [-1, 1), and small integers.
std::vector<Tensor> SeededArguments(const Artifact& artifact, uint32_t seed);
// As CompileAndCheck, where a NaN must meet a NaN.
void CheckAgainstInterpreter(std::string_view text, const Artifact& artifact, const std::vector<Tensor>& arguments,
                             double tolerance);

// Takes the first config whose name starts so, or else the default.
Picker ConfigStartingWith(const std::string& start);
// The job of a program that is one region.
RegionJob OnlyJob(std::string_view text, CompileOptions options);

Tensor RunOne(const Artifact& artifact, const Tensor& argument);

// One letter for each step: K a kernel, M a matrix product, V a convolution, c a copy, E an element-wise op of a
// library, S a library's sum, G a graph of cuDNN. Each call's steps are one word. A loop's body is in parentheses,
// after the number of trips if it is counted.
std::string Outline(const Artifact& artifact);

}  // namespace hlofarm
