// Wraps cuDNN's C interface. Its C++ front end is not in any distribution, and takes minutes to compile and lint.
#pragma once

#include <cudnn_graph.h>

#include <span>
#include <vector>

#include "base/shape.h"
#include "runtime/shared_library.h"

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
  std::string name;  // It includes the version, as in "cuDNN 9.14.0".

  // Returns the one cuDNN of this process, or why there is none to use.
  static const absl::StatusOr<CudnnApi>& Get();

  // Converts a result to a status. What cuDNN does not support becomes Unimplemented.
  absl::Status Check(const char* call, cudnnStatus_t result) const;
};

// Makes descriptors and keeps them all until it is destroyed, since they refer to each other.
class CudnnDescriptors {
 public:
  explicit CudnnDescriptors(const CudnnApi& api) : api_(api) {}
  CudnnDescriptors(const CudnnDescriptors&) = delete;
  CudnnDescriptors& operator=(const CudnnDescriptors&) = delete;
  ~CudnnDescriptors();

  // Makes a descriptor for cuDNN to fill in.
  absl::StatusOr<cudnnBackendDescriptor_t> Empty(cudnnBackendDescriptorType_t type);
  // Makes a descriptor with the given attributes, and finalizes it.
  absl::StatusOr<cudnnBackendDescriptor_t> Make(cudnnBackendDescriptorType_t type,
                                                const std::vector<CudnnAttribute>& attributes);

 private:
  const CudnnApi& api_;
  std::vector<cudnnBackendDescriptor_t> made_;
};

}  // namespace hlofarm::runtime
