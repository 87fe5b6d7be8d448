#include "runtime/calls/handler_table.h"

#include <algorithm>

#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/calls/cudnn/attention_call.h"
#include "runtime/calls/cudnn/cudnn_calls.h"
#include "runtime/calls/cusolver/cusolver_calls.h"
#include "runtime/calls/fft/fft_calls.h"
#include "runtime/calls/lapack/lapack_calls.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/calls/small_matrices/small_matrices_calls.h"
#include "runtime/calls/sort/sort_calls.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"

namespace hlofarm::runtime {
namespace {

// Returns null if no built-in handler has the call's name.
const CallHandler* BuiltInHandlerOf(const artifact::ExternalCall& call) {
  const std::span<const CallHandler> handlers = BuiltInHandlers();
  const auto found = std::ranges::find(handlers, call.handler, &CallHandler::name);
  return found == handlers.end() ? nullptr : &*found;
}

}  // namespace

std::span<const CallHandler> BuiltInHandlers() {
  using enum options::DeviceKind;
  // It is never destroyed, so that other threads can still run calls while the process exits.
  static const auto& handlers = *new std::vector<CallHandler>{
      MakeHandler<OneDnnSgemm>({.device = kCpu}),
      MakeHandler<OneDnnMatmul>({.device = kCpu}),
      MakeHandler<OneDnnConvolution>({.device = kCpu}),
      MakeHandler<CpuFft>({.device = kCpu}),
      MakeHandler<CufftTransform>({.device = kCuda, .check_host = OpenCufft}),
      MakeHandler<XnnpackMatmul>({.device = kCpu, .reads_past_ends = true}),
      MakeHandler<XnnpackMap>({.device = kCpu, .reads_past_ends = true}),
      MakeHandler<XnnpackSum>({.device = kCpu, .reads_past_ends = true}),
      MakeHandler<SortRows>({.device = kCpu}),
      MakeHandler<SmallMatrices>({.device = kCpu}),
      MakeHandler<LapackCall>({.device = kCpu, .check_host = CheckHostHasLapack}),
      MakeHandler<LapackOnHost>({.device = kCuda, .waits_for_device = true, .check_host = CheckHostHasLapack}),
      MakeHandler<CusolverCall>({.device = kCuda, .check_host = CheckHostHasCusolver}),
      MakeHandler<CusolverWaitingCall>({.device = kCuda, .waits_for_device = true, .check_host = CheckHostHasCusolver}),
      MakeHandler<CublasLtMatmul>({.device = kCuda, .library = "cuBLASLt", .library_version = LocalCublasLt}),
      MakeHandler<CudnnGraph>({.device = kCuda, .library = "cuDNN", .library_version = LocalCudnn}),
      MakeHandler<CudnnAttention>({.device = kCuda,
                                   .check_host = CheckHostHasCudnnAttention,
                                   .library = "cuDNN",
                                   .library_version = LocalCudnn}),
  };
  return handlers;
}

absl::StatusOr<const CallHandler*> FindHandler(const artifact::ExternalCall& call, options::DeviceKind device,
                                               std::span<const CallHandler> extra) {
  for (const std::span<const CallHandler> handlers : {BuiltInHandlers(), extra}) {
    for (const CallHandler& handler : handlers) {
      if (handler.name == call.handler && handler.device == device) return &handler;
    }
  }
  return absl::FailedPreconditionError(Cat("the artifact makes the external call '", call.handler,
                                           "', which has no handler for a ",
                                           device == options::DeviceKind::kCpu ? "CPU" : "GPU",
                                           " here; the program that loads the artifact must supply one"));
}

absl::StatusOr<CallInfo> InspectCall(const artifact::ExternalCall& call) {
  const CallHandler* handler = BuiltInHandlerOf(call);
  if (handler == nullptr) return absl::NotFoundError(Cat("the external call '", call.handler, "' is not built in"));
  return handler->inspect(call);
}

std::optional<std::string> OutsideEnvelope(const artifact::ComputationStep& step) {
  const auto* call = std::get_if<artifact::ExternalCall>(&step);
  if (call == nullptr || BuiltInHandlerOf(*call) == nullptr) return std::nullopt;
  const absl::StatusOr<CallInfo> info = InspectCall(*call);
  return info.ok() ? info->outside_envelope : "a malformed call";
}

absl::Status CheckArtifactAndCalls(const artifact::Artifact& artifact, std::span<const CallHandler> extra) {
  using Sizes = absl::StatusOr<std::vector<int64_t>>;
  return artifact::CheckArtifact(
      artifact, [&](const artifact::ExternalCall& call, const artifact::CompiledComputation& computation) -> Sizes {
        HF_ASSIGN_OR_RETURN(const CallHandler* handler, FindHandler(call, artifact.target.device(), extra));
        absl::StatusOr<CallInfo> info = handler->inspect(call);
        if (!info.ok()) return Invalid("its call of '", call.handler, "' is malformed: ", info.status().message());
        if (info->known_fault) {
          const std::string& library = handler->library.empty() ? handler->name : handler->library;
          return Invalid("it gives ", library, " ", *info->known_fault, ", which ", library, " computes wrongly (in ",
                         computation.choice.computation, "); compile the model again");
        }
        return std::move(info->buffer_bytes);
      });
}

bool ReadsPastEnds(const artifact::Artifact& artifact, std::span<const CallHandler> extra) {
  const auto reads_past_ends = [&](const artifact::ComputationStep& step) {
    const auto* call = std::get_if<artifact::ExternalCall>(&step);
    if (call == nullptr) return false;
    const absl::StatusOr<const CallHandler*> handler = FindHandler(*call, artifact.target.device(), extra);
    return handler.ok() && (*handler)->reads_past_ends;
  };
  return std::ranges::any_of(artifact.computations, [&](const artifact::CompiledComputation& computation) {
    return std::ranges::any_of(computation.steps, reads_past_ends);
  });
}

std::vector<artifact::ExternalCall*> CallsWithAlgorithms(artifact::CompiledComputation& computation) {
  std::vector<artifact::ExternalCall*> calls;
  for (artifact::ComputationStep& step : computation.steps) {
    auto* call = std::get_if<artifact::ExternalCall>(&step);
    const CallHandler* handler = call != nullptr ? BuiltInHandlerOf(*call) : nullptr;
    if (handler != nullptr && handler->library_version) calls.push_back(call);
  }
  return calls;
}

artifact::ExternalCall MakeGpuMatmulCall(MatmulAttributes matmul, MatmulCompute compute, Workspace workspace) {
  return MakeExternalCall(CublasLtMatmul{.matmul = std::move(matmul), .compute = compute, .workspace = workspace});
}

}  // namespace hlofarm::runtime
