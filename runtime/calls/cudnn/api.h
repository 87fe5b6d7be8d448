// Wraps cuDNN's C interface. Its C++ front end is not in any distribution, and takes minutes to compile and lint.
#pragma once

#include <cudnn_graph.h>

#include <span>
#include <vector>

#include "base/shape.h"
#include "runtime/calls/cudnn/cudnn_calls.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/shared_library.h"

// Version 9 deprecates handles in plans and graphs, an op's NaN rule and its reductions, but still reads them all.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define HF_CUDNN_FUNCTIONS(X)      \
  X(cudnnBackendCreateDescriptor)  \
  X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendExecute)           \
  X(cudnnBackendFinalize)          \
  X(cudnnBackendGetAttribute)      \
  X(cudnnBackendSetAttribute)      \
  X(cudnnCreate)                   \
  X(cudnnDestroy)                  \
  X(cudnnGetErrorString)           \
  X(cudnnSetStream)

// Calls a function of cuDNN, and returns its error with its name.
#define HF_CUDNN(api, function, ...) HF_RETURN_IF_ERROR((api).Check(#function, (api).function(__VA_ARGS__)))

namespace hlofarm::runtime {

// One attribute of a descriptor, with a copy of its values.
struct CudnnAttribute {
  using Name = cudnnBackendAttributeName_t;

  template <typename T>
  CudnnAttribute(Name name, cudnnBackendAttributeType_t type, std::span<const T> values)
      : name(name),
        type(type),
        count(std::ssize(values)),
        bytes(std::as_bytes(values).begin(), std::as_bytes(values).end()) {}
  template <typename T>
  CudnnAttribute(Name name, cudnnBackendAttributeType_t type, T value)
      : CudnnAttribute(name, type, std::span<const T>(&value, 1)) {}
  CudnnAttribute(Name name, const Dims& values) : CudnnAttribute(name, CUDNN_TYPE_INT64, std::span(values)) {}
  CudnnAttribute(Name name, int64_t value) : CudnnAttribute(name, CUDNN_TYPE_INT64, value) {}
  CudnnAttribute(Name name, cudnnBackendDescriptor_t value)
      : CudnnAttribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value) {}

  Name name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  std::vector<std::byte> bytes;
};

// The functions of cuDNN, which is opened on first need. Thread-safe.
struct CudnnApi {
  HF_CUDNN_FUNCTIONS(HF_DECLARE_FUNCTION)
  size_t version = 0;  // It is as cudnnGetVersion gives it.
  std::string name;    // It includes the version, as in "cuDNN 9.14.0".

  // Returns the one cuDNN of this process, or why there is none to use.
  static const absl::StatusOr<CudnnApi>& Get() { return OpenOnce<Open>(); }

  // Converts a result to a status. What cuDNN does not support becomes Unimplemented.
  absl::Status Check(const char* call, cudnnStatus_t result) const {
    if (result == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
    const std::string message = Cat(call, " failed with ", cudnnGetErrorString(result));
    return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED ? Unsupported(message) : Internal(message);
  }

 private:
  static absl::StatusOr<CudnnApi> Open() {
    std::vector<std::string> names = CudaLibraryNames("libcudnn.so.9");
    // These are opened only so that the error can name the version that this host has.
    names.insert(names.end(), {"libcudnn.so", "libcudnn.so.8"});
    HF_ASSIGN_OR_RETURN(
        const SharedLibrary library,
        SharedLibrary::Open(names, "install cuDNN 9, or compile the model again with --prefer cublaslt"));
    decltype(&::cudnnGetVersion) version = nullptr;
    HF_RETURN_IF_ERROR(library.Find("cudnnGetVersion", version));
    CudnnApi table;
    table.version = version();
    HF_ASSIGN_OR_RETURN(table.name, NameOfCudnn(table.version));
    HF_CUDNN_FUNCTIONS(HF_FIND_FUNCTION)
    return table;
  }
};

// Makes descriptors and keeps them all until it is destroyed, since they refer to each other.
class CudnnDescriptors {
 public:
  explicit CudnnDescriptors(const CudnnApi& api) : api_(api) {}
  CudnnDescriptors(const CudnnDescriptors&) = delete;
  CudnnDescriptors& operator=(const CudnnDescriptors&) = delete;
  ~CudnnDescriptors() {
    for (; !made_.empty(); made_.pop_back()) api_.cudnnBackendDestroyDescriptor(made_.back());
  }

  // Makes a descriptor for cuDNN to fill in.
  absl::StatusOr<cudnnBackendDescriptor_t> Empty(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t descriptor = nullptr;
    HF_CUDNN(api_, cudnnBackendCreateDescriptor, type, &descriptor);
    return made_.emplace_back(descriptor);
  }

  // Makes a descriptor with the given attributes, and finalizes it.
  absl::StatusOr<cudnnBackendDescriptor_t> Make(cudnnBackendDescriptorType_t type,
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

 private:
  const CudnnApi& api_;
  std::vector<cudnnBackendDescriptor_t> made_;
};

}  // namespace hlofarm::runtime
