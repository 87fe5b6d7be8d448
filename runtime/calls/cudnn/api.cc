#include "runtime/calls/cudnn/api.h"

#include <cstdlib>

#include "runtime/calls/cudnn/cudnn_calls.h"

namespace hlofarm::runtime {
namespace {

absl::StatusOr<CudnnApi> OpenApi() {
  const char* home = std::getenv("CUDA_HOME");
  // The last two are opened only so that the error can name the version that this host has.
  HF_ASSIGN_OR_RETURN(
      const SharedLibrary library,
      SharedLibrary::Open({"libcudnn.so.9", Cat(home != nullptr ? home : "/usr/local/cuda", "/lib64/libcudnn.so.9"),
                           "libcudnn.so", "libcudnn.so.8"},
                          "install cuDNN 9, or compile the model again with --prefer cublaslt"));
  decltype(&cudnnGetVersion) version = nullptr;
  HF_RETURN_IF_ERROR(library.Find("cudnnGetVersion", version));
  CudnnApi table;
  HF_ASSIGN_OR_RETURN(table.name, NameOfCudnn(version()));
  HF_CUDNN_FUNCTIONS(HF_FIND_FUNCTION)
  return table;
}

}  // namespace

const absl::StatusOr<CudnnApi>& CudnnApi::Get() { return OpenOnce<OpenApi>(); }

absl::Status CudnnApi::Check(const char* call, cudnnStatus_t result) const {
  if (result == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  const std::string message = Cat(call, " failed with ", cudnnGetErrorString(result));
  return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED ? Unsupported(message) : Internal(message);
}

absl::StatusOr<std::string> LocalCudnn() {
  HF_RETURN_IF_ERROR(CudnnApi::Get().status());
  return CudnnApi::Get()->name;
}

CudnnDescriptors::~CudnnDescriptors() {
  for (; !made_.empty(); made_.pop_back()) api_.cudnnBackendDestroyDescriptor(made_.back());
}

absl::StatusOr<cudnnBackendDescriptor_t> CudnnDescriptors::Empty(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  HF_CUDNN(api_, cudnnBackendCreateDescriptor, type, &descriptor);
  return made_.emplace_back(descriptor);
}

absl::StatusOr<cudnnBackendDescriptor_t> CudnnDescriptors::Make(cudnnBackendDescriptorType_t type,
                                                                const std::vector<CudnnAttribute>& attributes) {
  HF_ASSIGN_OR_RETURN(const cudnnBackendDescriptor_t descriptor, Empty(type));
  for (const auto& [name, kind, count, bytes] : attributes) {
    HF_RETURN_IF_ERROR(api_.Check(Cat("setting cuDNN's attribute ", name).c_str(),
                                  api_.cudnnBackendSetAttribute(descriptor, name, kind, count, bytes.data())));
  }
  HF_RETURN_IF_ERROR(
      api_.Check(Cat("finalizing cuDNN's descriptor of type ", type).c_str(), api_.cudnnBackendFinalize(descriptor)));
  return descriptor;
}

}  // namespace hlofarm::runtime
