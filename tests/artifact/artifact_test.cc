#include "artifact/artifact.h"

#include <cstring>
#include <functional>

#include "artifact/file.h"
#include "base/file.h"
#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/calls/cudnn/cudnn_calls.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"
#include "runtime/executor/host_call.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::artifact {
namespace {

using Catch::Contains;

std::string Fixture(std::string_view name) { return Must(ReadFile(Cat("tests/fixtures/", name))); }

std::vector<ComputationStep> StepsOfEveryKind() {
  const std::vector<runtime::EpilogueOp> epilogue{{runtime::LibraryOp::kAdd, {Place{1, 16}, 3, 2}},
                                                  {runtime::LibraryOp::kMultiply, {.constant = 0.5}}};
  const runtime::MatmulAttributes matmul{.m = 2,
                                         .n = 3,
                                         .k = 4,
                                         .batch = {5},
                                         .lhs = {{0, 8}, Type::kF32, 6, 7, {8}},
                                         .rhs = {{1, 12}, Type::kF32, 9, 10, {11}},
                                         .out = {{1, 20}, Type::kF32, 12, 13, {14}},
                                         .epilogue = epilogue};
  ExternalCall gpu_matmul = runtime::MakeExternalCall(
      runtime::CublasLtMatmul{matmul, runtime::MatmulCompute::kTF32, runtime::Workspace::At({1, 256}, 64)});
  gpu_matmul.algorithm_rank = 3;
  ExternalCall graph =
      runtime::MakeExternalCall(runtime::CudnnGraph{.head = runtime::GraphHead::kFilterGradient,
                                                    .lhs = {{0, 4}, Type::kF32, {1}, {2}},
                                                    .rhs = {{1, 8}, Type::kF32, {3}, {4}},
                                                    .out = {{1, 12}, Type::kF32, {5}, {6}},
                                                    .strides = {7},
                                                    .dilations = {8},
                                                    .padding = {9},
                                                    .may_use_tf32 = true,
                                                    .epilogue = epilogue,
                                                    .workspace = runtime::Workspace::At({1, 128}, 32)});
  graph.algorithm_rank = 4;
  return {LaunchStep{1, {{0, 4}, {1, 8}}},
          CopyBytesStep{{0, 1}, {1, 2}, 3},
          gpu_matmul,
          graph,
          runtime::MakeExternalCall(runtime::OneDnnMatmul{matmul}),
          runtime::MakeExternalCall(runtime::XnnpackMatmul{matmul}),
          runtime::MakeExternalCall(
              runtime::OneDnnConvolution{{0, 4}, {1, 8}, {1, 64}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, 8, epilogue}),
          runtime::MakeExternalCall(
              runtime::XnnpackMap{runtime::LibraryOp::kDivide, 12, {Place{0, 4}, 12, 1}, {Place{1, 4}, 3, 2}, {1, 64}}),
          runtime::MakeExternalCall(runtime::XnnpackSum{{0, 4}, {1, 8}, 2, 3, 4})};
}

// Has every kind of step that version 2 can hold. Its fields have distinct values, so it reads but cannot run.
Artifact SampleOfVersion2() {
  Artifact artifact{.target = options::Target::Cuda(90, "13.0"),
                    .compiler = "hlofarm test",
                    .parameters = {{Type::kF32, {4, 8}}, {Type::kS32, {}}},
                    .results = {{Type::kF32, {32}}, {Type::kBF16, {0, 3}}},
                    .donors = {0, -1},
                    .scratch_bytes = 1024,
                    .constants = {std::string("a\0c", 3), "", "four"},
                    .kernels = {GpuKernel{"cubin", "entry", 2, 3, 4}, GpuKernel{"other", "main", 5, 6, 7}}};
  artifact.computations = {
      {.steps = StepsOfEveryKind(),
       .scratch_bytes = 512,
       .ops = {"add", "dot"},
       .refusals = {{.backend = "cudnn", .reason = "it is too small"}},
       .choice =
           {"key", "a dot", {"cublaslt", "rank=3", 250}, "no reason", {{"llvm", "wide", 3, "it hung"}}, "library"}},
      {}};
  const Slice scratch{Space::kScratch, 0, 512, 512};
  const Step call{CallStep{0, {Argument(artifact, 0), scratch}}};
  const Step copy{CopyStep{{Space::kConstant, 2, 0, 4}, Argument(artifact, 1)}};
  artifact.steps = {call,
                    copy,
                    {LoopStep{{call}, scratch, {copy}}},
                    {LoopStep{.predicate = scratch, .body = {copy}, .trips = 3}},
                    {BranchStep{Argument(artifact, 1), {{copy, copy}, {}}}}};
  return artifact;
}

// Also sets the fields that version 3 adds.
Artifact Sample() {
  Artifact artifact = SampleOfVersion2();
  artifact.takes_seed = true;
  CompiledComputation& computation = artifact.computations[0];
  std::get<ExternalCall>(computation.steps[2]).algorithm = {2, -66};
  computation.refusals[0].kind = options::Refusal::Kind::kRefusedShape;
  computation.fallback_steps = {LaunchStep{0, {{1, 0}}}};
  computation.has_effects = true;
  return artifact;
}

Provenance SampleProvenance() {
  return {.options = {{"prefer", "llvm"}},
          .sources = {"train.py:12"},
          .ops = {{"dot", "f32[2,3]", true}, {"add", "f32[3]"}},
          .computations = {{"text", {1, 2, 3, Arithmetic::kNarrow}}, {}},
          .calls = {{{{1, 0, 7}, {0, -1, 9}}, 512}, {}}};
}

template <typename T>
T& StepOf(Artifact& artifact, int index) {
  return std::get<T>(artifact.steps[index].action);
}

void CheckEqual(const Artifact& read, const Artifact& expected) {
  CHECK(read.target == expected.target);
  CHECK(read.constants == expected.constants);
  CHECK(read.kernels == expected.kernels);
  CHECK(read.computations == expected.computations);
  CHECK(Encode(read) == Encode(expected));
}

TEST_CASE("an artifact reads back as it was written, from any address") {
  const std::string file = WriteArtifact(Sample());
  const std::string shifted = "x" + file;
  const Artifact read = Must(ReadArtifact(std::string_view(shifted).substr(1)));
  CheckEqual(read, Sample());
  CHECK(WriteArtifact(read) == file);
  CHECK(read.PeakBytes() == 1024 + 128 + 4);
  CHECK_FALSE(Must(ReadDescribedArtifact(file)).provenance.has_value());

  const Artifact cpu{.target = options::Target::Cpu("x86-64-v2", {"popcnt", "sse3"}),
                     .kernels = {ImportingKernel("expf"), AddKernel(9, 4)}};
  CheckEqual(Must(ReadArtifact(WriteArtifact(cpu))), cpu);
}

// The file holds WriteArtifact(Sample(), SampleProvenance()). If this fails, a stored field has moved.
TEST_CASE("every field of format version 3 keeps its place") {
  const DescribedArtifact read = Must(ReadDescribedArtifact(Fixture("artifact-3-fields.hfx")));
  CheckEqual(read.artifact, Sample());
  CHECK(read.provenance == SampleProvenance());
  CHECK(Must(DecodeRecord<CpuKernel>("\5\1i\2\1\2\1n\4\6\10")) == CpuKernel{"i", 1, {{"n", 2}}, 3, 4});
  CHECK(Must(DecodeRecord<GpuKernel>("\11\1c\1e\2\4\6\1\6\2\3\1\10\1\12\1\14\100\4\1\1")) ==
        GpuKernel{"c", "e", 1, 2, 3, {{1, static_cast<Type>(3), {4}, {5}, {6}, 32}}, 2, true, true});
}

// The file was encoded with the released schema, and has the values of SampleOfVersion2.
TEST_CASE("every field of format version 2 is migrated") {
  const DescribedArtifact read = Must(ReadDescribedArtifact(Fixture("artifact-2-fields.hfx")));
  CheckEqual(read.artifact, SampleOfVersion2());
  Provenance expected = SampleProvenance();
  expected.options = options::RecordedSettings(
      {.matmul_precision = options::MatmulPrecision::kHighest, .prefer = "llvm", .fusion_roots = options::kRootAtDots});
  CHECK(read.provenance == expected);
}

TEST_CASE("an artifact of format version 1 still runs") {
  // It squares the matrix as often as its second argument says, then takes remainders of three elements.
  const auto executable = Must(runtime::Executable::Load(Must(ReadArtifact(Fixture("artifact-1.hfx")))));
  const Tensor ones = TensorOf({Type::kF32, {16, 16}}, std::vector<double>(256, 1));
  const auto results = Must(runtime::CallOnHost(*executable, std::vector{ones, Tensor::Scalar(Type::kS32, 2)}));
  CHECK(ValuesOf(results[0]) == std::vector<double>(256, 4096));
  CHECK(ValuesOf(results[1]) == std::vector<double>{1, 96, 96});
}

TEST_CASE("stored artifacts pass their handlers' checks, except the one that cuDNN computes wrongly") {
  const std::string name = GENERATE("artifact-1.hfx", "described-1.hfx", "artifact-2.hfx", "artifact-3.hfx");
  CAPTURE(name);
  CHECK(runtime::CheckArtifactAndCalls(Must(ReadDescribedArtifact(Fixture(name))).artifact) == absl::OkStatus());
  CHECK_THAT(ErrorOf(runtime::Executable::Load(Must(ReadArtifact(Fixture("wrong-cudnn-call-2.hfx"))))),
             Contains("cuDNN computes wrongly") && Contains("compile the model again"));
}

TEST_CASE("deeply nested loops read back, up to a limit") {
  Artifact artifact;
  const auto nest = [&](int levels) {
    for (int level = 0; level < levels; ++level) {
      LoopStep loop{.body = std::exchange(artifact.steps, {}), .trips = 1};
      artifact.steps.push_back({std::move(loop)});
    }
    return WriteArtifact(artifact);
  };
  const std::string file = nest(300);
  CHECK(WriteArtifact(Must(ReadArtifact(file))) == file);
  CHECK_THAT(ErrorOf(ReadArtifact(nest(400))), Contains("nested too deeply"));
}

TEST_CASE("a damaged file is refused with the cause") {
  std::string file = GENERATE(WriteArtifact(Sample(), SampleProvenance()), Fixture("artifact-2-fields.hfx"));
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

std::string WithRightChecksum(std::string file) {
  const uint64_t checksum = ArtifactChecksum(file);
  std::memcpy(&file[offsetof(ArtifactHeader, checksum)], &checksum, sizeof(checksum));
  return file;
}

TEST_CASE("a wild pointer under a right checksum is refused") {
  constexpr size_t kRootOffsetByte = sizeof(ArtifactHeader) + 10;
  std::string file = Fixture("artifact-2-fields.hfx");
  file[kRootOffsetByte] = 0x7f;
  CHECK_THAT(ErrorOf(ReadArtifact(WithRightChecksum(file))), Contains("out-of-bounds"));
}

TEST_CASE("a changed description under a right checksum is refused, or is an artifact that reads back") {
  const std::string file = WriteArtifact(Sample(), SampleProvenance());
  for (size_t i = sizeof(ArtifactHeader); i < file.size(); ++i) {
    std::string changed = file;
    changed[i] = static_cast<char>(changed[i] ^ 1 << i % 8);
    const absl::StatusOr<DescribedArtifact> read = ReadDescribedArtifact(WithRightChecksum(changed));
    if (read.ok()) CHECK(ReadArtifact(WriteArtifact(read->artifact)).ok());
  }
}

TEST_CASE("an index or slice out of bounds is refused") {
  using Change = std::function<void(Artifact&)>;
  const auto call = [](Artifact& a) -> ExternalCall& { return std::get<ExternalCall>(a.computations[0].steps[2]); };
  const auto use_cpu = [](Artifact& a, CpuKernel kernel) {
    a.target = options::Target::Cpu("x86-64");
    a.kernels = {AddKernel(1), std::move(kernel)};
  };
  const std::pair<const char*, Change> cases[] = {
      {"for sm_90, whose architecture", [](Artifact& a) { a.target.architecture = options::Architecture{99}; }},
      {"impossible shape", [](Artifact& a) { a.parameters[1].dims = {1LL << 40, 1LL << 40, 0}; }},
      {"impossible shape", [](Artifact& a) { a.results[1].dims = {-1}; }},
      {"one donor for each", [](Artifact& a) { a.donors.pop_back(); }},
      {"its donor", [](Artifact& a) { a.donors[0] = 1; }},
      {"kernel 1", [&](Artifact& a) { use_cpu(a, {.image = "some machine code", .imports = {{"expf", 1000}}}); }},
      {"kernel 1", [](Artifact& a) { a.kernels[1] = AddKernel(1); }},
      {"computation 0 has a malformed", [](Artifact& a) { a.kernels.pop_back(); }},
      {"computation 0 has a malformed", [](Artifact& a) { a.computations[0].fallback_steps = {LaunchStep{2}}; }},
      {"computation 0 has a malformed", [&](Artifact& a) { call(a).algorithm_rank = -1; }},
      {"computation 0 has a malformed", [&](Artifact& a) { call(a).buffers[0].offset = -1; }},
      {"needs as buffer 2", [&](Artifact& a) { call(a).buffers[0].buffer = 2; }},
      {"needs as buffer 0", [](Artifact& a) { std::get<CopyBytesStep>(a.computations[0].steps[1]).bytes = 128; }},
      {"needs as buffer 1", [](Artifact& a) { StepOf<CallStep>(a, 0).buffers.pop_back(); }},
      {"no computation 2", [](Artifact& a) { StepOf<CallStep>(a, 0).computation = 2; }},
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

// Streams the skeleton in pieces of the given size.
absl::StatusOr<std::string> Splice(const ArtifactSkeleton& skeleton, const std::vector<std::string>& constants,
                                   size_t piece_bytes) {
  std::string file;
  const auto read_skeleton = [&](const ByteSink& sink) {
    for (size_t first = 0; first < skeleton.bytes.size(); first += piece_bytes) {
      HF_RETURN_IF_ERROR(sink(skeleton.bytes.substr(first, piece_bytes)));
    }
    return absl::OkStatus();
  };
  HF_RETURN_IF_ERROR(SpliceConstants(
      skeleton.offsets, read_skeleton, [&](size_t i, const ByteSink& sink) { return sink(constants.at(i)); },
      [&](std::string_view piece) {
        file += piece;
        return absl::OkStatus();
      }));
  return file;
}

TEST_CASE("a skeleton with its constants spliced in is the whole file") {
  const int omitted_bits = GENERATE(range(0, 8));
  const size_t piece_bytes = GENERATE(1, 5, 1 << 20);
  Artifact artifact = Sample();
  std::vector<OmittedConstant> omitted;
  std::vector<std::string> constants;
  for (int i = 0; i < std::ssize(artifact.constants); ++i) {
    if ((omitted_bits >> i & 1) == 0) continue;
    omitted.push_back(OmitConstant(i, artifact.constants[i]));
    constants.push_back(std::exchange(artifact.constants[i], ""));
  }
  const ArtifactSkeleton skeleton = WriteSkeleton(artifact, SampleProvenance(), omitted);
  CHECK(Must(Splice(skeleton, constants, piece_bytes)) == WriteArtifact(Sample(), SampleProvenance()));
}

TEST_CASE("a wrong constant or offset in a splice is noticed") {
  Artifact artifact = Sample();
  const OmittedConstant omitted = OmitConstant(2, std::exchange(artifact.constants[2], ""));
  ArtifactSkeleton skeleton = WriteSkeleton(artifact, SampleProvenance(), {&omitted, 1});
  CHECK_THAT(ErrorOf(ReadArtifact(Must(Splice(skeleton, {"five"}, 64)))), Contains("checksum does not match"));
  skeleton.offsets[0] += 1;
  CHECK_THAT(ErrorOf(Splice(skeleton, {"four"}, 64)), Contains("malformed artifact"));
}

}  // namespace
}  // namespace hlofarm::artifact
