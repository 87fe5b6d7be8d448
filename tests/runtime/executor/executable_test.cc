#include "runtime/executor/executable.h"

#include <sys/mman.h>

#include <fstream>

#include "runtime/calls/opaque_call.h"
#include "runtime/executor/host_call.h"
#include "tests/runtime/devices.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

using Catch::Contains;

const Shape kScalar{Type::kS32, {}};

Tensor S32(double value) { return Tensor::Scalar(Type::kS32, value); }

// Computes x += y, where the result takes over the buffer of x.
artifact::Artifact AddInPlace(const Shape& shape, int64_t grain = 1) {
  artifact::Artifact artifact{.parameters = {shape, shape}, .results = {shape}, .donors = {0}};
  const int add = AddLaunchComputation(artifact, AddKernel(shape.Count(), grain), 3);
  artifact.steps = {{artifact::CallStep{add, {Argument(artifact, 0), Argument(artifact, 1), Argument(artifact, 0)}}}};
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
  const auto call = Must(ResidentCall::Create(*executable));
  CHECK_THAT(ErrorOf(call->Run()), Contains("not set"));
  CHECK_THAT(ErrorOf(call->Results()), Contains("no run has finished"));
  const std::vector arguments{S32(2), S32(3)};
  for (int run = 0; run < 2; ++run) {
    Must(call->SetArguments(arguments));
    Must(call->Run());
    CHECK(Must(call->Results())[0] == S32(5));
    CHECK_THAT(ErrorOf(call->Run()), Contains("overwrote the donated"));
    CHECK(Must(CallOnHost(*executable, arguments))[0] == S32(5));
  }
}

TEST_CASE("arguments of the wrong number or shape are named") {
  CHECK_THAT(ErrorOf(CallThroughFile(AddInPlace(kScalar), {S32(1)})), Contains("takes 2 arguments, and was given 1"));
  CHECK_THAT(ErrorOf(CallThroughFile(AddInPlace(kScalar), {S32(1), Tensor::Scalar(Type::kF32, 1)})),
             Contains("argument 1 is f32[], and the model takes s32[]"));
}

TEST_CASE("a counted loop runs its body that often") {
  const int64_t trips = GENERATE(0, 1, 400'000);
  artifact::Artifact artifact = AddInPlace(kScalar);
  artifact.steps = {{artifact::LoopStep{.body = artifact.steps, .trips = trips}}};
  CHECK(Must(CallThroughFile(artifact, {S32(7), S32(2)}))[0] == S32(7 + 2 * trips));
}

TEST_CASE("a loop tests its condition before each trip") {
  artifact::Artifact artifact = AddInPlace(kScalar);
  artifact.scratch_bytes = 1;
  artifact.constants = {std::string(S32(10).bytes())};
  const artifact::Slice limit{artifact::Space::kConstant, 0, 0, 4};
  const artifact::Slice predicate{artifact::Space::kScratch, 0, 0, 1};
  const artifact::CallStep below_limit{AddLaunchComputation(artifact, LessKernel(), 3),
                                       {Argument(artifact, 0), limit, predicate}};
  artifact.steps = {{artifact::LoopStep{{{below_limit}}, predicate, artifact.steps}}};
  CHECK(Must(CallThroughFile(artifact, {S32(0), S32(3)}))[0] == S32(12));
  CHECK(Must(CallThroughFile(artifact, {S32(10), S32(3)}))[0] == S32(10));
}

TEST_CASE("a branch index out of range means the last branch") {
  artifact::Artifact artifact{.parameters = {kScalar}, .results = {kScalar}, .donors = {-1}};
  artifact.constants = {std::string(TensorOf({Type::kS32, {3}}, {100, 101, 102}).bytes())};
  artifact::BranchStep branch{Argument(artifact, 0)};
  for (const int offset : {0, 4, 8}) {
    branch.branches.push_back({{artifact::CopyStep{{artifact::Space::kConstant, 0, offset, 4}, Result(artifact, 0)}}});
  }
  artifact.steps = {{branch}};
  const auto [index, expected] = GENERATE(table<int, int>({{0, 100}, {1, 101}, {2, 102}, {3, 102}, {-1, 102}}));
  CHECK(Must(CallThroughFile(artifact, {S32(index)}))[0] == S32(expected));
}

TEST_CASE("copies of any size arrive whole") {
  const Tensor x = SmallIntegers({Type::kS8, {GENERATE(0, 5, 1'100'003)}}, 2);
  const artifact::Artifact artifact =
      OneStepArtifact(artifact::CopyBytesStep{{0, 0}, {1, 0}, x.shape().Bytes()}, {x.shape()}, x.shape());
  CHECK(Must(CallThroughFile(artifact, {x}))[0] == x);
}

TEST_CASE("imports are resolved, or named") {
  const Tensor x = Tensor::Scalar(Type::kF32, 2.75);
  artifact::Artifact artifact = OneStepArtifact(artifact::LaunchStep{0, {{0, 0}, {1, 0}}}, {x.shape()}, x.shape());
  artifact.kernels = {ImportingKernel("floorf")};
  CHECK(Must(CallThroughFile(artifact, {x}))[0].GetDouble(0) == 2);
  artifact.kernels = {ImportingKernel("no_such_function")};
  CHECK_THAT(ErrorOf(CallThroughFile(artifact, {x})), Contains("`no_such_function`"));
}

TEST_CASE("an artifact for another CPU is refused by name") {
  // No CPU has both of these.
  artifact::Artifact artifact{.target = options::Target::Cpu("odd", {"xop", "avx512fp16"})};
  CHECK_THAT(ErrorOf(Executable::Load(artifact)), Contains("cpu:odd") && (Contains("xop") || Contains("avx512fp16")));
  artifact.target.features = {"sse3", "future"};
  CHECK_THAT(ErrorOf(Executable::Load(artifact)), Contains("lacks future;"));
}

TEST_CASE("an artifact for a foreign architecture is refused by name") {
  CHECK_THAT(ErrorOf(Executable::Load({.target = options::Target::Cuda(90)},
                                      {.device = Must(Device::Get(options::DeviceKind::kCpu))})),
             Contains("cuda:sm_90, whose architecture is cuda, and this CPU's is x86-64"));
  // A later release may write an architecture that this one does not know.
  const artifact::Artifact future{.target = {.architecture = options::Architecture{100}, .name = "neoverse-v2"}};
  CHECK_THAT(ErrorOf(Executable::Load(future)), Contains("neoverse-v2"));
}

TEST_CASE("an artifact for a GPU that is not here is refused") {
  const absl::StatusOr<Device*> gpu = Device::Get(options::DeviceKind::kCuda);
  const std::string error = ErrorOf(Executable::Load({.target = options::Target::Cuda(10)}));
  CHECK_THAT(error, Contains(gpu.ok() ? Cat("--target cuda:sm_", (*gpu)->sm()) : ErrorOf(gpu)));
}

TEST_CASE("running out of memory is an error") {
  const auto executable = Must(Executable::Load({.scratch_bytes = int64_t{1} << 58}));
  CHECK_THAT(ErrorOf(CallOnHost(*executable, {})), Contains("bytes of memory"));
  CHECK_THAT(ErrorOf(ResidentCall::Create(*executable)), Contains("bytes of memory"));
}

// Copies its argument to its result through the scratch, so it needs no kernel and runs on any device.
artifact::Artifact Identity(const Device& device) {
  const Shape shape{Type::kS32, {64}};
  artifact::Artifact artifact{.target = TargetOf(device), .parameters = {shape}, .results = {shape}, .donors = {-1}};
  artifact.scratch_bytes = shape.Bytes();
  artifact.computations = {{.steps = {artifact::CopyBytesStep{{0}, {1}, shape.Bytes()}}}};
  const artifact::Slice scratch{artifact::Space::kScratch, 0, 0, shape.Bytes()};
  artifact.steps = {{artifact::CallStep{0, {Argument(artifact, 0), scratch}}},
                    {artifact::CopyStep{scratch, Result(artifact, 0)}}};
  return artifact;
}

// Adds a call of the handler "probe" on a constant after the other steps.
void AddProbe(artifact::Artifact& artifact, bool has_effects) {
  artifact.constants = {std::string(S32(7).bytes())};
  const artifact::ExternalCall probe = MakeExternalCall(OpaqueCallAttributes{.operands = {{{0}, kScalar}}}, "probe");
  artifact.steps.push_back(
      {artifact::CallStep{static_cast<int>(artifact.computations.size()), {{artifact::Space::kConstant, 0, 0, 4}}}});
  artifact.computations.push_back({.steps = {probe}, .has_effects = has_effects});
}

TEST_CASE("buffers outlive an executable, and may change or recur from run to run", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  Must(device.Enter());
  const auto stream = Must(device.CreateStream());
  const artifact::Artifact artifact = Identity(device);
  const int64_t bytes = artifact.results[0].Bytes();
  // There are more sets of addresses than a segment keeps graphs for, and each runs often enough to get one.
  std::vector<Buffer> buffers(12);
  for (Buffer& buffer : buffers) buffer = Must(device.Allocate(bytes));
  const auto view = [&](int i) { return std::array{BufferView{buffers[i].data(), bytes, device.kind()}}; };
  auto executable = Must(Executable::Load(artifact, {.device = &device}));
  Tensor input;
  Tensor output(artifact.results[0]);
  for (int run = 0; run < 120; ++run) {
    const int from = run < 30 ? run % 3 : run / 5 % 11;
    input = TensorOf(output.shape(), std::vector<double>(64, run));
    Must(stream->Upload(input.bytes(), buffers[from].data()));
    Must(executable->Run(view(from), view(from + 1), {.stream = stream->native()}));
    if (run == 119) executable.reset();
    Must(stream->Download(buffers[from + 1].data(), output.data(), bytes));
    REQUIRE(output == input);
  }
}

TEST_CASE("a timed run counts and times every step", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  artifact::Artifact artifact = Identity(device);
  AddProbe(artifact, /*has_effects=*/true);
  artifact.steps = {{artifact::LoopStep{.body = artifact.steps, .trips = 3}}};
  const auto succeed = [](const OpaqueCallAttributes&, const CallSite&) { return absl::OkStatus(); };
  const auto executable = Must(Executable::Load(
      artifact, {.device = &device, .handlers = {MakeOpaqueCallHandler("probe", device.kind(), succeed)}}));
  const auto call = Must(ResidentCall::Create(*executable));
  const std::vector arguments{SmallIntegers(artifact.parameters[0], 1)};
  Must(call->SetArguments(arguments));
  StepTimes times;
  for (int run = 0; run < 3; ++run) Must(call->Run(&times));
  CHECK(Must(call->Results()) == arguments);
  CHECK(times.copy_seconds > 0);
  REQUIRE(times.computations.size() == 2);
  for (const auto& [runs, seconds] : times.computations) {
    CHECK(runs == 3);
    CHECK(seconds.at(0) > 0);
  }
}

TEST_CASE("a handler from the load options runs once for each call, and a missing one is named", "[devices]") {
  Device& device = *GENERATE(from_range(DevicesOfHost()));
  artifact::Artifact artifact = Identity(device);
  AddProbe(artifact, /*has_effects=*/true);
  CHECK_THAT(ErrorOf(Executable::Load(artifact, {.device = &device})), Contains("probe"));

  int32_t total = 0;
  const auto add_operand = [&](const OpaqueCallAttributes& call, const CallSite& site) {
    int32_t operand = 0;
    HF_RETURN_IF_ERROR(site.context.stream().Download(site.At(call.operands[0].place), &operand, sizeof(operand)));
    total += operand;
    return total > 5 * 7 ? Internal("the probe is full") : absl::OkStatus();
  };
  const auto executable = Must(Executable::Load(
      artifact, {.device = &device, .handlers = {MakeOpaqueCallHandler("probe", device.kind(), add_operand)}}));
  const auto call = Must(ResidentCall::Create(*executable));
  Must(call->SetArguments(std::vector{SmallIntegers(artifact.parameters[0], 1)}));
  for (int run = 1; run <= 5; ++run) {
    Must(call->Run());
    CHECK(total == run * 7);
  }
  CHECK_THAT(ErrorOf(call->Run()), Contains("the probe is full"));
}

TEST_CASE("an external call gets the addresses of its own places, in its own order") {
  const Shape pair{Type::kS32, {2}};
  const OpaqueCallAttributes attributes{.operands = {{{1, 4}, kScalar}, {{0, 0}, kScalar}},
                                        .results = {{{2}, kScalar}}};
  const auto subtract = [](const OpaqueCallAttributes& call, const CallSite& site) {
    const auto at = [&](const auto& array) -> int32_t& { return *reinterpret_cast<int32_t*>(site.At(array.place)); };
    at(call.results[0]) = at(call.operands[0]) - at(call.operands[1]);
    return absl::OkStatus();
  };
  const auto executable =
      Must(Executable::Load(OneStepArtifact(MakeExternalCall(attributes, "subtract"), {pair, pair}, kScalar),
                            {.handlers = {MakeOpaqueCallHandler("subtract", options::DeviceKind::kCpu, subtract)}}));
  CHECK(Must(CallOnHost(*executable, std::vector{TensorOf(pair, {1, 2}), TensorOf(pair, {10, 20})}))[0] == S32(19));
}

// A library whose plans are counted.
struct CountedLibrary {
  static inline int open = 0;
  static absl::StatusOr<std::shared_ptr<CountedLibrary>> Open(Stream& /*stream*/) {
    ++open;
    return std::shared_ptr<CountedLibrary>(new CountedLibrary, [](CountedLibrary* library) {
      --open;
      delete library;
    });
  }
};

// Returns the size of this process's executable mappings that belong to no file.
int64_t LoadedCodeBytes() {
  int64_t bytes = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" r-xp ") == std::string::npos || line.find_first_of("/[") != std::string::npos) continue;
    bytes += std::stoll(line.substr(line.find('-') + 1), nullptr, 16) - std::stoll(line, nullptr, 16);
  }
  return bytes;
}

TEST_CASE("destroying an executable unloads its kernels, constants and plans") {
  artifact::Artifact artifact = AddInPlace(kScalar);
  AddProbe(artifact, /*has_effects=*/false);
  std::byte* constant = nullptr;
  CallHandler probe = MakeOpaqueCallHandler("probe", options::DeviceKind::kCpu, nullptr);
  probe.bind = [&](const artifact::ExternalCall&, const CallSite& site) -> absl::StatusOr<Action> {
    constant = site.buffers[0];
    HF_RETURN_IF_ERROR(site.context.Get<CountedLibrary>().status());
    return InOrder({});
  };
  const auto is_mapped = [](std::byte* page) { return msync(page, 1, MS_ASYNC) == 0; };

  const int64_t code_before = LoadedCodeBytes();
  auto executable = Must(Executable::Load(artifact, {.handlers = {probe}}));
  Must(CallOnHost(*executable, std::vector{S32(2), S32(3)}));
  CHECK(is_mapped(constant));
  CHECK(LoadedCodeBytes() > code_before);
  CHECK(CountedLibrary::open == 1);
  executable.reset();
  CHECK_FALSE(is_mapped(constant));
  CHECK(LoadedCodeBytes() == code_before);
  CHECK(CountedLibrary::open == 0);
}

}  // namespace
}  // namespace hlofarm::runtime
