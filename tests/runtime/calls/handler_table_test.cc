#include "runtime/calls/handler_table.h"

#include <set>

#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/calls/cudnn/attention_call.h"
#include "runtime/calls/cudnn/cudnn_calls.h"
#include "runtime/calls/cusolver/cusolver_calls.h"
#include "runtime/calls/fft/fft_calls.h"
#include "runtime/calls/lapack/lapack_calls.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/calls/opaque_call.h"
#include "runtime/calls/small_matrices/small_matrices_calls.h"
#include "runtime/calls/sort/sort_calls.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"
#include "runtime/executor/host_call.h"
#include "tests/support/artifacts.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

using Catch::Contains;

// In these calls, buffer i of the computation is also buffer i of the call.
MatmulAttributes Matmul() {
  return {
      .m = 2, .n = 3, .k = 4, .lhs = {{0}, Type::kF32, 4}, .rhs = {{1}, Type::kF32, 3}, .out = {{2}, Type::kF32, 3}};
}

MatmulAttributes MatmulWithBias() {
  MatmulAttributes matmul = Matmul();
  matmul.epilogue = {{LibraryOp::kAdd, {artifact::Place{3}, 3}}, {LibraryOp::kMultiply, {.constant = 2}}};
  return matmul;
}

OneDnnConvolution Convolution() { return {{0}, {1}, {2}, {1, 5, 2}, {2, 2, 4}, {1, 4, 4}, {1}, {1}, {0}, {0}}; }

CudnnGraph Graph() {
  return {.lhs = {{0}, Type::kF16, {1, 2, 3, 3}, {18, 1, 6, 2}},
          .rhs = {{1}, Type::kF16, {4, 2, 1, 1}, {2, 1, 2, 2}},
          .out = {{2}, Type::kF16, {1, 4, 3, 3}, {36, 1, 12, 4}},
          .strides = {1, 1},
          .dilations = {1, 1},
          .padding = {0, 0},
          .workspace = Workspace::At({3}, 100)};
}

CudnnAttention AttentionGradient() {
  const auto array = [](int buffer, int64_t heads, int64_t rows) {
    const Dims dims{1, heads, rows, 8};
    return StridedArray{{buffer}, Type::kBF16, dims, Strides(dims)};
  };
  return {.q = array(0, 2, 3),
          .k = array(1, 1, 5),
          .v = array(2, 1, 5),
          .out = array(3, 2, 3),
          .log_sum_exp = {4},
          .gradient = CudnnAttentionGradient{array(5, 2, 3),
                                             array(6, 2, 3),
                                             array(7, 1, 5),
                                             array(8, 1, 5),
                                             {9},
                                             {10},
                                             artifact::Place{11},
                                             artifact::Place{12}}};
}

CpuFft Irfft() { return {{Type::kF32, true, true, 2, {3, 4}}, {0}, {1}, Workspace::At({2}, 144)}; }

XnnpackMap Map() { return {LibraryOp::kDivide, 12, {artifact::Place{0}, 12}, {artifact::Place{1}, 3, 2}, {2}}; }

MatrixProblem Lu() { return {.routine = Routine::kLu, .batch = 2, .rows = 3, .columns = 4}; }
CusolverCall GpuLu() { return {Lu(), CusolverMethod::kEach, {{0}, {1}, {2}}, {3}}; }

// A valid call, and the bytes that it uses of each buffer.
struct Example {
  artifact::ExternalCall call;
  std::vector<int64_t> bytes;
  options::DeviceKind device = options::DeviceKind::kCpu;
};

std::vector<Example> Examples() {
  return {
      {MakeExternalCall(OneDnnSgemm{Matmul()}), {32, 48, 24}},
      {MakeExternalCall(OneDnnMatmul{MatmulWithBias()}), {32, 48, 24, 12}},
      {MakeExternalCall(Convolution()), {40, 64, 64}},
      {MakeExternalCall(Irfft()), {144, 96, 144}},
      {MakeExternalCall(CufftTransform{Irfft().problem, {0}, {1}}), {144, 96}, options::DeviceKind::kCuda},
      {MakeExternalCall(XnnpackMatmul{Matmul()}), {32, 48, 24}},
      {MakeExternalCall(Map()), {48, 12, 48}},
      {MakeExternalCall(XnnpackSum{{0}, {1}, 2, 3, 4}), {96, 32}},
      {MakeExternalCall(SortRows{{0}, artifact::Place{1}, {2}, artifact::Place{3}, 2, 2, 5, 3, 4}), {60, 120, 48, 96}},
      {MakeExternalCall(SmallMatrices{Lu(), {{0}, {1}, {2}}}), {96, 96, 24}},
      {MakeExternalCall(LapackCall{Lu(), {{0}, {1}, {2}}, Workspace::At({3}, 36)}), {96, 96, 24, 36}},
      {MakeExternalCall(LapackOnHost{Lu(), {{0}}, {{1}, {2}}}), {96, 96, 24}, options::DeviceKind::kCuda},
      {MakeExternalCall(GpuLu()), {96, 96, 24, 8}, options::DeviceKind::kCuda},
      {MakeExternalCall(CusolverWaitingCall{GpuLu()}), {96, 96, 24, 8}, options::DeviceKind::kCuda},
      {MakeGpuMatmulCall(MatmulWithBias(), MatmulCompute::kF32, Workspace::At({4}, 64)),
       {32, 48, 24, 12, 64},
       options::DeviceKind::kCuda},
      {MakeExternalCall(AttentionGradient()),
       {96, 80, 80, 96, 24, 96, 96, 80, 80, 24, 192, 4, 4},
       options::DeviceKind::kCuda},
      {MakeExternalCall(Graph()), {36, 16, 72, 100}, options::DeviceKind::kCuda}};
}

artifact::Artifact ArtifactOf(const Example& example) {
  std::vector<Shape> shapes;
  for (const int64_t bytes : example.bytes) shapes.push_back({Type::kU8, {bytes}});
  artifact::Artifact artifact = OneStepArtifact(example.call, {shapes.begin(), shapes.end() - 1}, shapes.back());
  if (example.device == options::DeviceKind::kCuda) artifact.target = options::Target::Cuda(90);
  return artifact;
}

TEST_CASE("every built-in handler has a name of its own, and an example here") {
  std::multiset<std::string> handlers;
  std::multiset<std::string> examples;
  for (const CallHandler& handler : BuiltInHandlers()) handlers.insert(handler.name);
  for (const Example& example : Examples()) examples.insert(example.call.handler);
  CHECK(handlers == examples);
  CHECK(std::ranges::adjacent_find(handlers) == handlers.end());
}

TEST_CASE("a call is refused at load if any of its buffers is one byte short") {
  for (const Example& example : Examples()) {
    CAPTURE(example.call.handler);
    CHECK(Must(InspectCall(example.call)).buffer_bytes == example.bytes);
    CHECK(CheckArtifactAndCalls(ArtifactOf(example)) == absl::OkStatus());
    for (size_t i = 0; i < example.bytes.size(); ++i) {
      Example smaller = example;
      --smaller.bytes[i];
      artifact::Artifact artifact = ArtifactOf(smaller);
      CHECK_THAT(ErrorOf(Executable::Load(artifact)), Contains(Cat("needs as buffer ", i)));
      std::swap(artifact.computations[0].steps, artifact.computations[0].fallback_steps);
      CHECK_THAT(ErrorOf(Executable::Load(artifact)), Contains(Cat("needs as buffer ", i)));
    }
    Example fewer = example;
    fewer.call.buffers.pop_back();
    CHECK_THAT(ErrorOf(CheckArtifactAndCalls(ArtifactOf(fewer))), Contains("is malformed"));
  }
}

template <typename Attributes>
void CheckMalformed(Attributes attributes, const std::function<void(std::type_identity_t<Attributes>&)>& change) {
  REQUIRE(InspectCall(MakeExternalCall(attributes)).ok());
  change(attributes);
  CHECK_THAT(ErrorOf(InspectCall(MakeExternalCall(attributes))), Contains("impossible"));
}

TEST_CASE("impossible attributes are refused") {
  const OneDnnMatmul matmul{MatmulWithBias()};
  CheckMalformed(matmul, [](auto& a) { a.matmul.lhs.row_stride = INT64_MAX / 2; });
  CheckMalformed(matmul, [](auto& a) { a.matmul.k = -1; });
  CheckMalformed(matmul, [](auto& a) { a.matmul.batch = {3}; });
  CheckMalformed(matmul, [](auto& a) { a.matmul.rhs.type = Type{200}; });
  CheckMalformed(matmul, [](auto& a) { a.matmul.epilogue[0].op = LibraryOp{200}; });
  CheckMalformed(matmul, [](auto& a) { a.matmul.epilogue[0].operand.place.reset(); });
  CheckMalformed(AttentionGradient(), [](auto& a) { a.k.dims.clear(); });
  CheckMalformed(AttentionGradient(), [](auto& a) { a.v.dims[1] = 0; });
  CheckMalformed(AttentionGradient(), [](auto& a) { a.max_offset = INT64_MAX; });
  CheckMalformed(AttentionGradient(), [](auto& a) { a.gradient->key_counts.reset(); });
  CheckMalformed(Irfft(), [](auto& a) { a.problem.lengths.clear(); });
  CheckMalformed(Irfft(), [](auto& a) { a.problem.lengths[0] = 0; });
  CheckMalformed(Irfft(), [](auto& a) { a.problem.batch = INT64_MAX; });
  CheckMalformed(Irfft(), [](auto& a) { a.problem.type = Type::kF16; });
  CheckMalformed(Irfft(), [](auto& a) { a.workspace.bytes = 8; });
  CheckMalformed(OneDnnSgemm{Matmul()}, [](auto& a) { a.matmul.lhs.type = Type::kBF16; });
  CheckMalformed(XnnpackMatmul{Matmul()}, [](auto& a) { a.matmul = MatmulWithBias(); });
  CheckMalformed(CublasLtMatmul{Matmul()}, [](auto& a) { a.workspace.bytes = 8; });
  CheckMalformed(CublasLtMatmul{Matmul()}, [](auto& a) { a.compute = MatmulCompute{200}; });
  CheckMalformed(GpuLu(), [](auto& a) { a.method = CusolverMethod::kBatched; });
  CheckMalformed(GpuLu(), [](auto& a) { a.problem.routine = Routine::kEigh; });
  CheckMalformed(GpuLu(), [](auto& a) { a.problem.type = Type::kBF16; });
  CheckMalformed(SmallMatrices{Lu(), {{0}, {1}, {2}}}, [](auto& a) { a.problem.rows = 1 << 20; });
  CheckMalformed(Convolution(), [](auto& a) { a.groups = 3; });
  CheckMalformed(Convolution(), [](auto& a) { a.pad_low = {-1}; });
  CheckMalformed(Map(), [](auto& a) { a.rhs.count = 5; });
  CheckMalformed(XnnpackSum{}, [](auto& a) { a.length = 0; });
  CheckMalformed(Graph(), [](auto& a) { a.strides = {0, 1}; });
  CheckMalformed(Graph(), [](auto& a) { a.head = GraphHead::kMatmul; });
}

TEST_CASE("attributes with any one bit flipped are refused, or are given a size for each buffer") {
  for (const Example& example : Examples()) {
    for (size_t bit = 0; bit < 8 * example.call.attributes.size(); ++bit) {
      artifact::ExternalCall call = example.call;
      call.attributes[bit / 8] = static_cast<char>(call.attributes[bit / 8] ^ 1 << bit % 8);
      const absl::StatusOr<CallInfo> info = InspectCall(call);
      if (info.ok()) CHECK(info->buffer_bytes.size() == call.buffers.size());
    }
  }
}

TEST_CASE("handlers describe their calls") {
  MatmulAttributes matmul = Matmul();
  const CallInfo tf32 = Must(InspectCall(MakeGpuMatmulCall(matmul, MatmulCompute::kTF32, {})));
  CHECK(tf32.name == "matmul 2x3x4");
  CHECK(tf32.uses_tf32);
  CHECK_FALSE(tf32.outside_envelope);
  matmul.m = 1 << 30;
  CHECK(OutsideEnvelope(MakeExternalCall(OneDnnSgemm{matmul})) == "a side of 1073741824");
  CHECK_FALSE(OutsideEnvelope(artifact::LaunchStep{}));
  for (const Example& example : Examples()) {
    CHECK(ReadsPastEnds(ArtifactOf(example)) == example.call.handler.starts_with("xnnpack."));
  }
}

TEST_CASE("the loading program serves an opaque call, and a missing handler is named") {
  const Shape scalar{Type::kS32, {}};
  const Shape pair{Type::kS32, {2}};
  // The operand is the second element of the second parameter, so the call's buffers differ from the computation's.
  artifact::Artifact artifact = OneStepArtifact(
      MakeExternalCall(
          OpaqueCallAttributes{.operands = {{{1, 4}, scalar}}, .results = {{{2}, scalar}}, .config = "abc"},
          "add_length"),
      {scalar, pair}, scalar);
  artifact.computations[0].has_effects = true;
  int calls = 0;
  const OpaqueFunction add_length = [&](const OpaqueCallAttributes& call, const CallSite& site) {
    ++calls;
    *reinterpret_cast<int32_t*>(site.At(call.results[0].place)) =
        *reinterpret_cast<int32_t*>(site.At(call.operands[0].place)) + static_cast<int32_t>(call.config.size());
    return absl::OkStatus();
  };
  const auto load = [&](options::DeviceKind device) {
    return Executable::Load(Must(artifact::ReadArtifact(artifact::WriteArtifact(artifact))),
                            {.handlers = {MakeOpaqueCallHandler("add_length", device, add_length)}});
  };
  CHECK_THAT(ErrorOf(Executable::Load(artifact)), Contains("'add_length', which has no handler"));
  CHECK_THAT(ErrorOf(load(options::DeviceKind::kCuda)), Contains("no handler for a CPU"));
  const auto executable = Must(load(options::DeviceKind::kCpu));
  for (const int run : {1, 2}) {
    const std::vector arguments{TensorOf(scalar, {100}), TensorOf(pair, {200, static_cast<double>(run)})};
    CHECK(ValuesOf(Must(CallOnHost(*executable, arguments))[0])[0] == run + 3);
    CHECK(calls == run);
  }
}

TEST_CASE("a computation's libraries are listed once each, in the table's order") {
  const artifact::ExternalCall matmul = MakeExternalCall(CublasLtMatmul{Matmul()});
  artifact::CompiledComputation computation{
      .steps = {MakeExternalCall(Graph()), matmul, artifact::LaunchStep{}, matmul}};
  CHECK(CallsWithAlgorithms(computation).size() == 3);
  GpuHost host{.capability = 90, .libraries = {{"cuBLASLt", "cuBLASLt 13.1.0"}, {"cuDNN", "cuDNN 9.14.0"}}};
  CHECK(host.LibrariesOf(computation) == "cuBLASLt 13.1.0, cuDNN 9.14.0");
  host.libraries.erase("cuDNN");
  CHECK(host.LibrariesOf(computation).empty());
}

}  // namespace
}  // namespace hlofarm::runtime
