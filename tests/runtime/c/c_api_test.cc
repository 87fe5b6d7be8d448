#include <sys/mman.h>
#include <xmmintrin.h>

#include <thread>

#include "runtime/c/hlofarm.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

using Catch::Contains;
using Loaded = std::unique_ptr<HlofarmExecutable, decltype(&HlofarmUnload)>;
using Numbers = std::vector<int32_t>;

constexpr int64_t kCount = 1000;

std::string MessageOf(HlofarmError* error, HlofarmErrorKind kind = HLOFARM_ERROR_INVALID) {
  if (error == nullptr) return "";
  std::string message = HlofarmErrorKindOf(error) == kind ? HlofarmErrorMessage(error) : "another kind of error";
  HlofarmFreeError(error);
  return message;
}

Loaded Load(const artifact::Artifact& artifact) {
  const std::string file = artifact::WriteArtifact(artifact);
  HlofarmExecutable* executable = nullptr;
  REQUIRE(MessageOf(HlofarmLoad(file.data(), file.size(), &executable)).empty());
  return {executable, HlofarmUnload};
}

HlofarmBuffer BufferOf(Numbers& numbers) { return {numbers.data(), numbers.size() * 4, HLOFARM_DEVICE_CPU}; }

std::string Run(const Loaded& model, const std::vector<HlofarmBuffer>& arguments, HlofarmBuffer result,
                const HlofarmRunOptions* options = nullptr) {
  return MessageOf(HlofarmRun(model.get(), arguments.data(), arguments.size(), &result, 1, options));
}

// Computes x + y + 7, using the scratch and a constant.
artifact::Artifact Sum(bool donates) {
  const Shape shape{Type::kS32, {kCount}};
  artifact::Artifact artifact{.target = options::Target::Cpu("x86-64"),
                              .parameters = {shape, shape},
                              .results = {shape},
                              .donors = {donates ? 0 : -1}};
  artifact.scratch_bytes = shape.Bytes();
  artifact.constants = {std::string(TensorOf(shape, std::vector<double>(kCount, 7)).bytes())};
  const int add = AddLaunchComputation(artifact, AddKernel(kCount, kCount), 3);
  const artifact::Slice scratch{artifact::Space::kScratch, 0, 0, shape.Bytes()};
  const artifact::Slice seven{artifact::Space::kConstant, 0, 0, shape.Bytes()};
  artifact.steps = {{artifact::CallStep{add, {Argument(artifact, 0), Argument(artifact, 1), scratch}}},
                    {artifact::CallStep{add, {scratch, seven, donates ? Argument(artifact, 0) : Result(artifact, 0)}}}};
  return artifact;
}

TEST_CASE("C: an executable describes its arrays") {
  const Loaded model = Load(Sum(true));
  CHECK(HlofarmDeviceOf(model.get()) == HLOFARM_DEVICE_CPU);
  CHECK(std::string(HlofarmTarget(model.get())) == "cpu:x86-64");
  CHECK(HlofarmParameterCount(model.get()) == 2);
  CHECK(HlofarmParameter(model.get(), 2) == nullptr);
  REQUIRE(HlofarmResultCount(model.get()) == 1);
  const HlofarmArrayInfo& result = *HlofarmResult(model.get(), 0);
  CHECK(std::string(result.type) == "s32");
  CHECK(Dims(result.dims, result.dims + result.rank) == Dims{kCount});
  CHECK(result.bytes == 4 * kCount);
  CHECK(result.donor == 0);
}

TEST_CASE("C: a donor is overwritten only where it is given as the result") {
  const Loaded model = Load(Sum(true));
  Numbers x(kCount, 1), y(kCount, 2), out(kCount);
  CHECK(Run(model, {BufferOf(x), BufferOf(y)}, BufferOf(out)).empty());
  CHECK(out == Numbers(kCount, 10));
  CHECK(x == Numbers(kCount, 1));
  CHECK(Run(model, {BufferOf(out), BufferOf(y)}, BufferOf(out)).empty());
  CHECK(out == Numbers(kCount, 19));
}

TEST_CASE("C: threads share an executable") {
  const Loaded model = Load(Sum(GENERATE(false, true)));
  Numbers wrong(4);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < std::ssize(wrong); ++thread) {
    threads.emplace_back([&, thread] {
      for (int run = 0; run < 2000; ++run) {
        Numbers x(kCount, thread << 16), y(kCount, run), out(kCount);
        const bool ran = Run(model, {BufferOf(x), BufferOf(y)}, BufferOf(out)).empty();
        wrong[thread] += ran && out == Numbers(kCount, (thread << 16) + run + 7) ? 0 : 1;
      }
    });
  }
  threads.clear();
  CHECK(wrong == Numbers(4, 0));
}

TEST_CASE("C: a buffer may be at any address, and the scratch may be the caller's") {
  const Loaded model = Load(Sum(false));
  Numbers x(kCount, 1), y(kCount, 2), out(kCount);
  std::vector<char> odd(4 * kCount + 1);
  alignas(256) int32_t scratch[2 * kCount] = {};
  REQUIRE(HlofarmScratchBytes(model.get()) <= 8 * kCount);
  const HlofarmRunOptions options{sizeof(options), scratch};
  CHECK(Run(model, {BufferOf(x), BufferOf(y)}, {&odd[1], 4 * kCount, HLOFARM_DEVICE_CPU}, &options).empty());
  CHECK(scratch[0] == 3);
  CHECK(Run(model, {{&odd[1], 4 * kCount, HLOFARM_DEVICE_CPU}, BufferOf(y)}, BufferOf(out)).empty());
  CHECK(out == Numbers(kCount, 19));
}

TEST_CASE("C: XNNPACK does not read past an argument into an unmapped page") {
  const Shape shape{Type::kF32, {1}};
  const Loaded model = Load(OneStepArtifact(
      MakeExternalCall(XnnpackMap{LibraryOp::kNegate, 1, {artifact::Place{0}, 1}, {}, {1}}), {shape}, shape));
  auto* pages = static_cast<float*>(mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(pages + 1024, 4096, PROT_NONE) == 0);
  pages[1023] = 5;
  CHECK(Run(model, {{pages + 1023, 4, HLOFARM_DEVICE_CPU}}, {pages, 4, HLOFARM_DEVICE_CPU}).empty());
  CHECK(pages[0] == -5);
  munmap(pages, 8192);
}

TEST_CASE("C: a run does not change its caller's floating-point mode") {
  const Shape shape{Type::kF32, {1}};
  const Loaded model = Load(OneStepArtifact(
      MakeExternalCall(XnnpackMap{LibraryOp::kAbs, 1, {artifact::Place{0}, 1}, {}, {1}}), {shape}, shape));
  Numbers in(1), out(1);
  const unsigned usual = _mm_getcsr();
  _mm_setcsr(usual | _MM_FLUSH_ZERO_ON);
  const std::string error = Run(model, {BufferOf(in)}, BufferOf(out));
  const unsigned after = _mm_getcsr();
  _mm_setcsr(usual);
  CHECK(error.empty());
  CHECK(after == (usual | _MM_FLUSH_ZERO_ON));
}

TEST_CASE("C: wrong buffers and options are named") {
  const Loaded model = Load(Sum(false));
  Numbers x(kCount), out(kCount), small(3);
  CHECK(Run(model, {BufferOf(x)}, BufferOf(out)) == "the model has 2 arguments, and was given 1");
  CHECK(Run(model, {BufferOf(x), BufferOf(x)}, BufferOf(small)) ==
        "result 0 has 12 bytes, and the model's s32[1000] has 4000");
  CHECK(Run(model, {BufferOf(x), {nullptr, 4 * kCount}}, BufferOf(out)) == "argument 1 has no address");
  CHECK(Run(model, {BufferOf(x), {x.data(), 4 * kCount, HLOFARM_DEVICE_CUDA}}, BufferOf(out)) ==
        "argument 1 is on a GPU, and the artifact is for cpu:x86-64");
  const HlofarmRunOptions unset{};
  CHECK_THAT(Run(model, {BufferOf(x), BufferOf(x)}, BufferOf(out), &unset), Contains("struct_size is 0"));
  CHECK(MessageOf(HlofarmRun(nullptr, nullptr, 0, nullptr, 0, nullptr)) == "the executable is NULL");
}

TEST_CASE("C: a file that cannot run here is refused, with the cause") {
  HlofarmExecutable* executable = nullptr;
  CHECK_THAT(MessageOf(HlofarmLoadFile("no/such.hfx", &executable)), Contains("no/such.hfx: "));
  artifact::Artifact artifact = Sum(false);
  artifact.target.features = {"sse3", "avx9000"};
  const std::string file = artifact::WriteArtifact(artifact);
  CHECK_THAT(MessageOf(HlofarmLoad(file.data(), file.size() - 8, &executable)), Contains("cut off"));
  CHECK_THAT(MessageOf(HlofarmLoad(file.data(), file.size(), &executable), HLOFARM_ERROR_UNSUITED_HOST),
             Contains("this CPU lacks avx9000"));
  CHECK(executable == nullptr);
}

}  // namespace
}  // namespace hlofarm::runtime
