#include "artifact/artifact.h"

#include <cstring>
#include <functional>

#include "artifact/header.h"
#include "base/file.h"
#include "runtime/executor/executable.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

using Catch::Contains;

// Has every kind of step, and no field at its default.
Artifact Sample() {
  Artifact artifact{.target = "cpu:x86-64-v2",
                    .cpu_features = {"sse3", "popcnt"},
                    .compiler = "hlofarm test",
                    .parameters = {{Type::kF32, {4, 8}}, {Type::kS32, {}}},
                    .results = {{Type::kF32, {32}}, {Type::kBF16, {0, 3}}},
                    .donors = {0, -1},
                    .scratch_bytes = 1024,
                    .constants = {std::string("a\0c", 3), "", "four"},
                    .kernels = {ImportingKernel("expf"), AddKernel(9, 4)}};
  const Matrices matrices{{0, 8}, Type::kF32, 3, 2, {12}};
  const std::vector<EpilogueOp> tail{{LibraryOp::kAdd, {{1, 16}, 3, 2}}, {LibraryOp::kMultiply, {.constant = 0.5}}};
  artifact.routines = {
      {.steps = {LaunchStep{1, {{0, 4}, {1, 8}}},
                 MatmulStep{2,
                            3,
                            4,
                            {2},
                            matrices,
                            matrices,
                            matrices,
                            MatmulCompute::kTF32,
                            {1, 256},
                            64,
                            MatmulCall::kPrimitive,
                            3,
                            tail},
                 ConvolutionStep{{0, 4}, {1, 8}, {1, 64}, {1, 5, 2}, {2, 1, 4}, {1, 3, 4}, {2}, {3}, {1}, {2}, 2, tail},
                 CopyBytesStep{{0, 1}, {1, 2}, 3},
                 MapStep{LibraryOp::kDivide, 12, {{0, 4}, 12}, {{1, 4}, 3, 2}, {1, 64}},
                 SumStep{{0, 4}, {1, 8}, 2, 3, 4}},
       .scratch_bytes = 512,
       .ops = {"add", "dot"},
       .refusals = {{"xnnpack", "not today"}},
       .choice = {"key", "a dot", {"onednn", "sgemm", 250}, "no reason", {{"llvm", "wide", 3, "it hung"}}}},
      {}};
  const Slice scratch{Space::kScratch, 0, 512, 512};
  const Step call{CallStep{0, {Argument(artifact, 0), scratch}}};
  const Step copy{CopyStep{{Space::kConstant, 2, 0, 4}, Argument(artifact, 1)}};
  artifact.steps = {call,
                    copy,
                    {LoopStep{{call}, scratch, {copy}}},
                    {LoopStep{.body = {call}, .trips = 3}},
                    {BranchStep{Argument(artifact, 1), {{call, copy}, {}}}}};
  return artifact;
}

template <typename T>
T& StepOf(Artifact& artifact, int index) {
  return std::get<T>(artifact.steps[index].action);
}

TEST_CASE("an artifact reads back as it was written, from any address") {
  const Artifact sample = Sample();
  const std::string file = WriteArtifact(sample);
  const std::string shifted = "x" + file;
  Artifact read = Must(ReadArtifact(std::string_view(shifted).substr(1)));
  CHECK(WriteArtifact(read) == file);
  CHECK(Encode(read.target, read.cpu_features, read.compiler, read.parameters, read.results, read.donors,
               read.constants) == Encode(sample.target, sample.cpu_features, sample.compiler, sample.parameters,
                                         sample.results, sample.donors, sample.constants));
  CHECK(read.kernels == sample.kernels);
  CHECK(read.routines == sample.routines);
  CHECK(read.PeakBytes() == 1024 + 128 + 4);
  CHECK(StepOf<CallStep>(read, 0).buffers[1] == Slice{Space::kScratch, 0, 512, 512});
  CHECK(StepOf<LoopStep>(read, 2).trips == std::nullopt);
  CHECK(StepOf<LoopStep>(read, 3).trips == 3);
  CHECK(StepOf<BranchStep>(read, 4).branches[0].size() == 2);

  const Artifact gpu{.device = DeviceKind::kCuda, .kernels = {GpuKernel{"cubin", "entry", 2, 3, 4}}};
  CHECK(Must(ReadArtifact(WriteArtifact(gpu))).kernels == gpu.kernels);
}

TEST_CASE("an artifact of format version 1 still runs") {
  // It squares the matrix as often as its second argument says, then takes remainders of three elements.
  const auto executable = Must(Executable::Load(Must(ReadArtifact(Must(ReadFile("tests/fixtures/artifact-1.hfx"))))));
  const Tensor ones = TensorOf({Type::kF32, {16, 16}}, std::vector<double>(256, 1));
  const auto results = Must(executable->Call(std::vector{ones, Tensor::Scalar(Type::kS32, 2)}));
  CHECK(ValuesOf(results[0]) == std::vector<double>(256, 4096));
  CHECK(ValuesOf(results[1]) == std::vector<double>{1, 96, 96});
}

TEST_CASE("deeply nested loops read back") {
  Artifact artifact;
  for (int depth = 0; depth < 300; ++depth) artifact.steps = {{LoopStep{.body = artifact.steps, .trips = 1}}};
  const std::string file = WriteArtifact(artifact);
  CHECK(WriteArtifact(Must(ReadArtifact(file))) == file);
}

TEST_CASE("a damaged file is refused with the cause") {
  std::string file = WriteArtifact(Sample());
  CHECK_THAT(ErrorOf(ReadArtifact("")), Contains("not an hlofarm artifact"));
  CHECK_THAT(ErrorOf(ReadArtifact("HloModule m")), Contains("not an hlofarm artifact"));
  CHECK_THAT(ErrorOf(ReadArtifact(file + "x")), Contains("bytes instead of"));
  for (size_t size = 1; size < file.size(); size += 7) {
    CHECK_THAT(ErrorOf(ReadArtifact(file.substr(0, size))), Contains("cut off"));
  }
  for (char& byte : file) {
    byte ^= 4;
    CHECK_FALSE(ReadArtifact(file).ok());
    byte ^= 4;
  }
  file[offsetof(ArtifactHeader, version)] = 9;
  CHECK_THAT(ErrorOf(ReadArtifact(file)), Contains("format version 9"));
}

TEST_CASE("a wild pointer under a right checksum is refused") {
  std::string file = WriteArtifact(Sample());
  file[sizeof(ArtifactHeader) + 10] = 0x7f;  // The root's offset.
  const uint64_t checksum = ArtifactChecksum(file);
  std::memcpy(&file[offsetof(ArtifactHeader, checksum)], &checksum, sizeof(checksum));
  CHECK_THAT(ErrorOf(ReadArtifact(file)), Contains("out-of-bounds"));
}

TEST_CASE("an index or slice out of bounds is refused") {
  using Change = std::function<void(Artifact&)>;
  const auto matmul = [](Artifact& a) -> MatmulStep& { return std::get<MatmulStep>(a.routines[0].steps[1]); };
  const std::pair<const char*, Change> cases[] = {
      {"impossible shape", [](Artifact& a) { a.parameters[1].dims = {1LL << 40, 1LL << 40, 0}; }},
      {"impossible shape", [](Artifact& a) { a.results[1].dims = {-1}; }},
      {"one donor for each", [](Artifact& a) { a.donors.pop_back(); }},
      {"its donor", [](Artifact& a) { a.donors[0] = 1; }},
      {"kernel 0", [](Artifact& a) { std::get<CpuKernel>(a.kernels[0]).imports[0].offset = 1000; }},
      {"kernel 1", [](Artifact& a) { a.kernels[1] = GpuKernel(); }},
      {"routine 0 has a malformed", [](Artifact& a) { a.kernels.pop_back(); }},
      {"routine 0 has a malformed", [&](Artifact& a) { matmul(a).lhs.row_stride = INT64_MAX / 2; }},
      {"routine 0 has a malformed", [](Artifact& a) { std::get<MapStep>(a.routines[0].steps[4]).rhs.count = 5; }},
      {"needs as buffer 0", [](Artifact& a) { std::get<SumStep>(a.routines[0].steps[5]).length = 9; }},
      {"needs as buffer 1", [&](Artifact& a) { matmul(a).tail[0].operand.count = 200; }},
      {"needs as buffer 0", [&](Artifact& a) { matmul(a).batch = {3}; }},
      {"needs as buffer 1", [](Artifact& a) { StepOf<CallStep>(a, 0).buffers.pop_back(); }},
      {"no routine 2", [](Artifact& a) { StepOf<CallStep>(a, 0).routine = 2; }},
      {"outside its buffer", [](Artifact& a) { --a.scratch_bytes; }},
      {"outside its buffer", [](Artifact& a) { a.constants.pop_back(); }},
      {"3 bytes instead of 4", [](Artifact& a) { StepOf<CopyStep>(a, 1).from.bytes = 3; }},
      {"0 bytes instead of 1", [](Artifact& a) { StepOf<LoopStep>(a, 2).predicate.bytes = 0; }},
      {"nothing to choose", [](Artifact& a) { StepOf<BranchStep>(a, 4).branches.clear(); }},
  };
  for (const auto& [message, change] : cases) {
    Artifact artifact = Sample();
    change(artifact);
    CHECK_THAT(ErrorOf(ReadArtifact(WriteArtifact(artifact))), Contains(message));
  }
}

}  // namespace
}  // namespace hlofarm
