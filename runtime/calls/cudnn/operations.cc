#include "runtime/calls/cudnn/operations.h"

#include <algorithm>

namespace hlofarm::runtime {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

absl::StatusOr<cudnnDataType_t> DataType(Type type) {
  if (type == Type::kF16) return CUDNN_DATA_HALF;
  if (type == Type::kBF16) return CUDNN_DATA_BFLOAT16;
  if (type == Type::kF32) return CUDNN_DATA_FLOAT;
  if (type == Type::kS32) return CUDNN_DATA_INT32;
  if (type == Type::kPred) return CUDNN_DATA_BOOLEAN;
  return Unsupported("cuDNN is not used for ", Name(type), " arrays");
}

absl::StatusOr<Descriptor> DescribeTensor(const CudnnTensor& tensor, int64_t id, int64_t alignment,
                                          CudnnDescriptors& descriptors) {
  HF_ASSIGN_OR_RETURN(const cudnnDataType_t type, DataType(tensor.type));
  const bool is_by_value = tensor.storage == CudnnTensor::Storage::kByValue;
  return descriptors.Make(
      CUDNN_BACKEND_TENSOR_DESCRIPTOR,
      {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type},
       {CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.dims},
       {CUDNN_ATTR_TENSOR_STRIDES, tensor.strides},
       {CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
       {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::max<int64_t>(alignment, is_by_value ? sizeof(tensor.bits) : 1)},
       {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, tensor.storage == CudnnTensor::Storage::kVirtual},
       {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, is_by_value}});
}

}  // namespace

CudnnOperations::Id CudnnOperations::Matmul(Id lhs, Id rhs, Id out, const Ports& lengths) {
  Ports ports{{CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs},
              {CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs},
              {CUDNN_ATTR_OPERATION_MATMUL_CDESC, out}};
  ports.insert(ports.end(), lengths.begin(), lengths.end());
  Settings settings{CUDNN_ATTR_OPERATION_MATMUL_DESC,
                    CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                    {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}}};
  if (!lengths.empty()) settings.attributes.emplace_back(CUDNN_ATTR_MATMUL_PADDING_VALUE, CUDNN_TYPE_DOUBLE, 0.0);
  Add(Operation{CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, std::move(ports), std::move(settings)});
  return out;
}

CudnnOperations::Id CudnnOperations::Pointwise(cudnnPointwiseMode_t mode, const std::vector<Id>& operands, Id out,
                                               cudnnDataType_t precision, const std::vector<CudnnAttribute>& further) {
  constexpr CudnnAttribute::Name kOperandPorts[] = {
      CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Ports ports{{CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out}};
  for (size_t i = 0; i < operands.size(); ++i) ports.emplace_back(kOperandPorts[i], operands[i]);
  Settings settings{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                    CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                    {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode},
                     {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision}}};
  settings.attributes.insert(settings.attributes.end(), further.begin(), further.end());
  Add(Operation{CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, std::move(ports), std::move(settings)});
  return out;
}

CudnnOperations::Id CudnnOperations::Reduce(cudnnReduceTensorOp_t combiner, Id operand, Id out) {
  Add(Operation{CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                {{CUDNN_ATTR_OPERATION_REDUCTION_XDESC, operand}, {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out}},
                Settings{CUDNN_ATTR_OPERATION_REDUCTION_DESC,
                         CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                         {{CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
                          {CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, combiner}}}});
  return out;
}

absl::StatusOr<Descriptor> CudnnOperations::Describe(cudnnHandle_t handle, int64_t alignment,
                                                     CudnnDescriptors& descriptors) const {
  std::vector<Descriptor> tensors;
  for (Id id = 0; id < tensors_.size(); ++id) {
    HF_ASSIGN_OR_RETURN(tensors.emplace_back(), DescribeTensor(tensors_[id], UniqueId(id), alignment, descriptors));
  }
  std::vector<Descriptor> operations;
  for (const auto& [type, ports, settings, attributes] : operations_) {
    std::vector<CudnnAttribute> all = attributes;
    if (settings) {
      HF_ASSIGN_OR_RETURN(const Descriptor made, descriptors.Make(settings->type, settings->attributes));
      all.emplace(all.begin(), settings->attribute, made);
    }
    std::vector<CudnnAttribute> with_tensors;
    for (const auto& [name, id] : ports) with_tensors.emplace_back(name, tensors[id]);
    with_tensors.insert(with_tensors.end(), all.begin(), all.end());
    HF_ASSIGN_OR_RETURN(operations.emplace_back(), descriptors.Make(type, with_tensors));
  }
  return descriptors.Make(
      CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
      {{CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span<const Descriptor>(operations)},
       {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle}});
}

}  // namespace hlofarm::runtime
