// Compiles a test's program for the target in HLOFARM_TEST_TARGET, or for this CPU, and checks it.
#pragma once

#include <string>
#include <string_view>

#include "artifact/artifact.h"
#include "base/tensor.h"
#include "tests/support/compile.h"

namespace hlofarm {

// Resolves a target as a user spells it, such as "cpu" or "cuda:sm_90".
options::Target TargetNamed(std::string_view spelling);
// If the target is a GPU and the host has none, this ends the program with the status that means "skipped".
options::Target TestTarget();
inline bool OnGpu() { return TestTarget().is_gpu(); }
// These are for the tests tagged [toolkit] and [gpu]. See tests/support/skip.h.
void SkipWithoutToolkit();
void SkipWithoutGpu();
// Returns the back end that runs dots on the target by default.
inline std::string LibraryBackend() { return OnGpu() ? "cublaslt" : "onednn"; }

// Takes a module, or just the instructions of its entry, which may use the f32 bodies `sum` and `largest`.
std::string WholeModule(std::string_view text);
// Compiles at the highest matmul precision, without tuning.
artifact::Artifact Compile(std::string_view text, const std::string& prefer = "");
// Also runs it on seeded arguments. Each element must be within `tolerance` (1 + |x|) of the interpreter's x.
artifact::Artifact CompileAndCheck(std::string_view text, double tolerance = 2e-5, const std::string& prefer = "");

// Returns floats in [-1, 1) and small integers.
std::vector<Tensor> SeededArguments(const artifact::Artifact& artifact, uint32_t seed);
// Compares as CompileAndCheck does. Where the interpreter gives NaN, the artifact must too.
void CheckAgainstInterpreter(std::string_view text, const artifact::Artifact& artifact,
                             const std::vector<Tensor>& arguments, double tolerance);

// Picks the first config whose name has that start, or else the default.
Picker ConfigStartingWith(const std::string& start);
// Returns the job of a program that has one computation.
jobs::ComputationJob OnlyJob(std::string_view text, const options::CompileOptions& options);

// Runs an artifact that has one parameter, and returns its first result.
Tensor RunOne(const artifact::Artifact& artifact, const Tensor& argument);

// Gives one letter for each step: K for a kernel, M a matmul, V a convolution, c a copy, E a library's element-wise op,
// S a library's sum, G a graph of cuDNN, X any other external call, and R a repeat. Each call's steps are one word. A
// loop's body is in parentheses, after its trip count if it has one.
std::string Outline(const artifact::Artifact& artifact);

}  // namespace hlofarm
