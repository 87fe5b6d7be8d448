// A graph of cuDNN as plain data. It is cheap to write, so a call writes it anew for each set of addresses, and it
// becomes descriptors only once.
#pragma once

#include <bit>
#include <optional>

#include "runtime/calls/cudnn/api.h"

namespace hlofarm::runtime {

// One tensor of a graph, whose strides count elements.
struct CudnnTensor {
  // Says where its values are.
  enum class Storage : uint8_t { kInMemory, kVirtual, kByValue };

  Type type = Type::kF32;
  Dims dims;
  Dims strides;
  Storage storage = Storage::kVirtual;
  void* address = nullptr;  // It is set for a tensor in memory.
  uint32_t bits = 0;        // These are the one element of a tensor that is passed by value.
};

// Lists the tensors and the operations of one graph.
class CudnnOperations {
 public:
  // A tensor's number in this graph.
  using Id = size_t;
  // The tensors of an operation, each beside the attribute that holds it.
  using Ports = std::vector<std::pair<CudnnAttribute::Name, Id>>;

  // A descriptor of its own that says how an operation computes, such as a convolution's window.
  struct Settings {
    CudnnAttribute::Name attribute;
    cudnnBackendDescriptorType_t type;
    std::vector<CudnnAttribute> attributes;
  };
  struct Operation {
    cudnnBackendDescriptorType_t type;
    Ports ports;
    std::optional<Settings> settings;
    std::vector<CudnnAttribute> attributes;
  };

  Id InMemory(const StridedArray& array, const CallSite& site) {
    return Add({array.type, array.dims, array.strides, CudnnTensor::Storage::kInMemory, site.At(array.place)});
  }
  Id Virtual(Type type, Dims dims, Dims strides) { return Add({type, std::move(dims), std::move(strides)}); }
  // Adds a virtual tensor with the dimensions and the strides of another.
  Id Like(Id other, Type type = Type::kF32) { return Virtual(type, tensors_[other].dims, tensors_[other].strides); }
  // Adds a scalar of f32 or s32, with the rank of `other`.
  template <typename Number>
  Id ByValue(Number number, Id other) {
    const Dims ones(tensors_[other].dims.size(), 1);
    return Add({std::is_integral_v<Number> ? Type::kS32 : Type::kF32, ones, ones, CudnnTensor::Storage::kByValue,
                nullptr, std::bit_cast<uint32_t>(number)});
  }

  void Add(Operation operation) { operations_.push_back(std::move(operation)); }
  // Each of these adds an operation that writes `out`, and returns that. `lengths` may limit a matmul's sides.
  Id Matmul(Id lhs, Id rhs, Id out, const Ports& lengths = {});
  Id Pointwise(cudnnPointwiseMode_t mode, const std::vector<Id>& operands, Id out,
               cudnnDataType_t precision = CUDNN_DATA_FLOAT, const std::vector<CudnnAttribute>& further = {});
  // It reduces the dimensions along which `out` is smaller.
  Id Reduce(cudnnReduceTensorOp_t combiner, Id operand, Id out);

  const std::vector<CudnnTensor>& tensors() const { return tensors_; }
  // cuDNN knows a tensor by this number.
  static int64_t UniqueId(Id id) { return static_cast<int64_t>(id) + 1; }

  // Makes the graph's descriptor. All addresses must be multiples of `alignment`.
  absl::StatusOr<cudnnBackendDescriptor_t> Describe(cudnnHandle_t handle, int64_t alignment,
                                                    CudnnDescriptors& descriptors) const;

 private:
  Id Add(CudnnTensor tensor) {
    tensors_.push_back(std::move(tensor));
    return tensors_.size() - 1;
  }

  std::vector<CudnnTensor> tensors_;
  std::vector<Operation> operations_;
};

}  // namespace hlofarm::runtime
