#include "runtime/executor/executable.h"

#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

using Catch::Contains;

const Shape kScalar{Type::kS32, {}};

Tensor S32(double value) { return Tensor::Scalar(Type::kS32, value); }

// x += y, where the result takes over the buffer of x.
Artifact AddInPlace(const Shape& shape, int64_t grain = 1) {
  Artifact artifact{.parameters = {shape, shape}, .results = {shape}, .donors = {0}};
  const int add = AddLaunchComputation(artifact, AddKernel(shape.Count(), grain), 3);
  artifact.steps = {{CallStep{add, {Argument(artifact, 0), Argument(artifact, 1), Argument(artifact, 0)}}}};
  return artifact;
}

TEST_CASE("each work item is done exactly once, however the threads share them") {
  const int64_t items = GENERATE(0, 1, 2, 3, 1001);
  const int64_t grain = GENERATE(as<int64_t>(), 1, 1000, INT64_MAX);
  const Tensor x = SmallIntegers({Type::kS32, {items}}, 1);
  const Tensor y = TensorOf(x.shape(), std::vector<double>(items, 10));
  std::vector<double> expected = ValuesOf(x);
  for (double& value : expected) value += 10;
  CHECK(ValuesOf(Must(CallThroughFile(AddInPlace(x.shape(), grain), {x, y}))[0]) == expected);
}

TEST_CASE("a donated argument must be set again, and the caller's tensor is untouched") {
  const auto executable = Must(Executable::Load(AddInPlace(kScalar)));
  CHECK_THAT(ErrorOf(executable->Run()), Contains("not set"));
  CHECK_THAT(ErrorOf(executable->Results()), Contains("no run has finished"));
  const std::vector arguments{S32(2), S32(3)};
  CHECK(Must(executable->Call(arguments))[0] == S32(5));
  CHECK_THAT(ErrorOf(executable->Run()), Contains("overwrote the donated"));
  CHECK(Must(executable->Call(arguments))[0] == S32(5));
}

TEST_CASE("arguments of the wrong number or shape are named") {
  CHECK_THAT(ErrorOf(CallThroughFile(AddInPlace(kScalar), {S32(1)})), Contains("takes 2 arguments, and was given 1"));
  CHECK_THAT(ErrorOf(CallThroughFile(AddInPlace(kScalar), {S32(1), Tensor::Scalar(Type::kF32, 1)})),
             Contains("argument 1 is f32[], and the model takes s32[]"));
}

TEST_CASE("a counted loop runs its body that often") {
  const int64_t trips = GENERATE(0, 1, 400'000);
  Artifact artifact = AddInPlace(kScalar);
  artifact.steps = {{LoopStep{.body = artifact.steps, .trips = trips}}};
  CHECK(Must(CallThroughFile(artifact, {S32(7), S32(2)}))[0] == S32(7 + 2 * trips));
}

TEST_CASE("a loop tests its condition before each trip") {
  Artifact artifact = AddInPlace(kScalar);
  artifact.scratch_bytes = 1;
  artifact.constants = {std::string(S32(10).bytes())};
  const Slice limit{Space::kConstant, 0, 0, 4};
  const Slice predicate{Space::kScratch, 0, 0, 1};
  const CallStep below_limit{AddLaunchComputation(artifact, LessKernel(), 3),
                             {Argument(artifact, 0), limit, predicate}};
  artifact.steps = {{LoopStep{{{below_limit}}, predicate, artifact.steps}}};
  CHECK(Must(CallThroughFile(artifact, {S32(0), S32(3)}))[0] == S32(12));
  CHECK(Must(CallThroughFile(artifact, {S32(10), S32(3)}))[0] == S32(10));
}

TEST_CASE("a branch index out of range means the last branch") {
  Artifact artifact{.parameters = {kScalar}, .results = {kScalar}, .donors = {-1}};
  artifact.constants = {std::string(TensorOf({Type::kS32, {3}}, {100, 101, 102}).bytes())};
  BranchStep branch{Argument(artifact, 0)};
  for (const int offset : {0, 4, 8}) {
    branch.branches.push_back({{CopyStep{{Space::kConstant, 0, offset, 4}, Result(artifact, 0)}}});
  }
  artifact.steps = {{branch}};
  const auto [index, expected] = GENERATE(table<int, int>({{0, 100}, {1, 101}, {2, 102}, {3, 102}, {-1, 102}}));
  CHECK(Must(CallThroughFile(artifact, {S32(index)}))[0] == S32(expected));
}

TEST_CASE("copies of any size arrive whole") {
  const Tensor x = SmallIntegers({Type::kS8, {GENERATE(0, 5, 1'100'003)}}, 2);
  const Artifact artifact = OneStepArtifact(CopyBytesStep{{0, 0}, {1, 0}, x.shape().Bytes()}, {x.shape()}, x.shape());
  CHECK(Must(CallThroughFile(artifact, {x}))[0] == x);
}

TEST_CASE("imports are resolved, or named") {
  const Tensor x = Tensor::Scalar(Type::kF32, 2.75);
  Artifact artifact = OneStepArtifact(LaunchStep{0, {{0, 0}, {1, 0}}}, {x.shape()}, x.shape());
  artifact.kernels = {ImportingKernel("floorf")};
  CHECK(Must(CallThroughFile(artifact, {x}))[0].GetDouble(0) == 2);
  artifact.kernels = {ImportingKernel("no_such_function")};
  CHECK_THAT(ErrorOf(CallThroughFile(artifact, {x})), Contains("`no_such_function`"));
}

TEST_CASE("an artifact for another CPU is refused by name") {
  // No CPU has both of these.
  Artifact artifact{.target = "cpu:odd", .cpu_features = {"xop", "avx512fp16"}};
  CHECK_THAT(ErrorOf(Executable::Load(artifact)), Contains("cpu:odd") && (Contains("xop") || Contains("avx512fp16")));
  artifact.cpu_features = {"sse3", "future"};
  CHECK_THAT(ErrorOf(Executable::Load(artifact)), Contains("lacks future;"));
}

TEST_CASE("an artifact for a GPU that is not here is refused") {
  const absl::StatusOr<int> gpu = LocalGpuCapability();
  const std::string error = ErrorOf(Executable::Load({.device = DeviceKind::kCuda, .target = "cuda:sm_10"}));
  CHECK_THAT(error, Contains(gpu.ok() ? Cat("--target cuda:sm_", *gpu) : ErrorOf(gpu)));
}

TEST_CASE("memory that cannot be had is an error") {
  CHECK_THAT(ErrorOf(Executable::Load({.scratch_bytes = int64_t{1} << 58})), Contains("bytes of memory"));
}

}  // namespace
}  // namespace hlofarm
