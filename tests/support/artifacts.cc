#include "tests/support/artifacts.h"

#include <random>

#include "runtime/executor/host_call.h"

// Each kernel takes the arguments in rdi, and its range of items in rsi and rdx.
asm(R"(
  .pushsection .rodata
add_kernel:
  mov (%rdi), %r8
  mov 8(%rdi), %r9
  mov 16(%rdi), %r10
1:mov (%r8,%rsi,4), %eax
  add (%r9,%rsi,4), %eax
  mov %eax, (%r10,%rsi,4)
  inc %rsi
  cmp %rdx, %rsi
  jl 1b
  ret
less_kernel:
  mov (%rdi), %r8
  mov 8(%rdi), %r9
  mov 16(%rdi), %r10
  mov (%r8), %eax
  cmp (%r9), %eax
  setl (%r10)
  ret
importing_kernel:
2:.quad 0
  push 8(%rdi)
  mov (%rdi), %rax
  movss (%rax), %xmm0
  call *2b(%rip)
  pop %rax
  movss %xmm0, (%rax)
  ret
end_of_kernels:
  .popsection
)");
extern "C" const char add_kernel[], less_kernel[], importing_kernel[], end_of_kernels[];

namespace hlofarm {

artifact::CpuKernel AddKernel(int64_t items, int64_t grain) {
  return {.image = {add_kernel, less_kernel}, .work_items = items, .grain = grain};
}

artifact::CpuKernel LessKernel() { return {.image = {less_kernel, importing_kernel}}; }

artifact::CpuKernel ImportingKernel(const std::string& function) {
  return {.image = {importing_kernel, end_of_kernels}, .entry_offset = 8, .imports = {{function, 0}}};
}

int AddLaunchComputation(artifact::Artifact& artifact, artifact::CpuKernel kernel, int arguments) {
  artifact::LaunchStep launch{static_cast<int>(artifact.kernels.size())};
  for (int i = 0; i < arguments; ++i) launch.arguments.push_back({i, 0});
  artifact.kernels.emplace_back(std::move(kernel));
  artifact.computations.push_back({.steps = {launch}});
  return static_cast<int>(artifact.computations.size()) - 1;
}

artifact::Artifact OneStepArtifact(artifact::ComputationStep step, std::vector<Shape> parameters, Shape result) {
  artifact::Artifact artifact{.parameters = std::move(parameters), .results = {std::move(result)}, .donors = {-1}};
  artifact.computations.push_back({.steps = {std::move(step)}});
  artifact::CallStep call;
  for (int i = 0; i < std::ssize(artifact.parameters); ++i) call.buffers.push_back(Argument(artifact, i));
  call.buffers.push_back(Result(artifact, 0));
  artifact.steps = {{call}};
  return artifact;
}

artifact::Slice Argument(const artifact::Artifact& artifact, int index) {
  return {artifact::Space::kArgument, index, 0, artifact.parameters[index].Bytes()};
}

artifact::Slice Result(const artifact::Artifact& artifact, int index) {
  return {artifact::Space::kResult, index, 0, artifact.results[index].Bytes()};
}

Tensor TensorOf(Shape shape, const std::vector<double>& values) {
  Tensor tensor(std::move(shape));
  HF_CHECK(tensor.shape().Count() == std::ssize(values));
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.SetDouble(i, values[i]);
  return tensor;
}

std::vector<double> ValuesOf(const Tensor& tensor) {
  std::vector<double> values(tensor.shape().Count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.GetDouble(i);
  return values;
}

Tensor SmallIntegers(Shape shape, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values(shape.Count());
  for (double& value : values) value = static_cast<double>(random() % 9) - 4;
  return TensorOf(std::move(shape), values);
}

absl::StatusOr<std::vector<Tensor>> CallThroughFile(const artifact::Artifact& artifact,
                                                    const std::vector<Tensor>& arguments) {
  HF_ASSIGN_OR_RETURN(artifact::Artifact read, artifact::ReadArtifact(artifact::WriteArtifact(artifact)));
  HF_ASSIGN_OR_RETURN(const auto executable, runtime::Executable::Load(std::move(read)));
  return runtime::CallOnHost(*executable, arguments);
}

}  // namespace hlofarm
