#include "runtime/calls/cudnn/graph.h"

// Version 9 deprecates the handle of a graph and the NaN rule of an op, but its releases still read both.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace hlofarm {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

absl::StatusOr<cudnnDataType_t> DataType(Type type) {
  if (type == Type::kF16) return CUDNN_DATA_HALF;
  if (type == Type::kBF16) return CUDNN_DATA_BFLOAT16;
  if (type == Type::kF32) return CUDNN_DATA_FLOAT;
  return Unsupported("cuDNN is not used for ", Name(type), " arrays");
}

absl::StatusOr<cudnnPointwiseMode_t> ModeOf(LibraryOp op) {
  switch (op) {
    case LibraryOp::kAdd: return CUDNN_POINTWISE_ADD;
    case LibraryOp::kLogistic: return CUDNN_POINTWISE_SIGMOID_FWD;
    case LibraryOp::kMultiply: return CUDNN_POINTWISE_MUL;
    case LibraryOp::kRelu: return CUDNN_POINTWISE_RELU_FWD;
    case LibraryOp::kSubtract: return CUDNN_POINTWISE_SUB;
    case LibraryOp::kTanh: return CUDNN_POINTWISE_TANH_FWD;
    default: return Unsupported("cuDNN is not used for an op that follows in a graph");
  }
}

// What one kind of convolution calls its parts.
struct ConvolutionNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t lhs, rhs, out, window, alpha, beta;
};

// In the order of GraphHead.
constexpr ConvolutionNames kConvolutionNames[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

class GraphWriter {
 public:
  GraphWriter(const GraphStep& step, int64_t alignment, CudnnDescriptors& descriptors)
      : step_(step), alignment_(alignment), descriptors_(descriptors) {}

  absl::StatusOr<Descriptor> Write(cudnnHandle_t handle) {
    std::vector<Descriptor> operations;
    HF_ASSIGN_OR_RETURN(const Descriptor lhs, MakeTensor(step_.lhs, kLhsId));
    HF_ASSIGN_OR_RETURN(const Descriptor rhs, MakeTensor(step_.rhs, kRhsId));
    HF_ASSIGN_OR_RETURN(Descriptor sums, ResultAfter(0));
    HF_ASSIGN_OR_RETURN(operations.emplace_back(),
                        step_.head == GraphHead::kMatmul ? Matmul(lhs, rhs, sums) : Convolution(lhs, rhs, sums));
    for (int64_t i = 0; i < std::ssize(step_.tail); ++i) {
      HF_ASSIGN_OR_RETURN(const Descriptor next, ResultAfter(i + 1));
      HF_ASSIGN_OR_RETURN(operations.emplace_back(), Pointwise(i, std::exchange(sums, next), next));
    }
    return descriptors_.Make(
        CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span<const Descriptor>(operations)},
         {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle}});
  }

 private:
  enum class Kept : uint8_t { kInMemory, kInRegisters, kByValue };

  absl::StatusOr<Descriptor> MakeTensor(const StridedArray& array, int64_t id, Kept kept = Kept::kInMemory) {
    HF_ASSIGN_OR_RETURN(const cudnnDataType_t type, DataType(kept == Kept::kInMemory ? array.type : Type::kF32));
    return descriptors_.Make(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                             {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type},
                              {CUDNN_ATTR_TENSOR_DIMENSIONS, array.dims},
                              {CUDNN_ATTR_TENSOR_STRIDES, array.strides},
                              {CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
                              {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kept == Kept::kByValue ? int64_t{4} : alignment_},
                              {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, kept == Kept::kInRegisters},
                              {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, kept == Kept::kByValue}});
  }

  // The value after that many ops of the tail.
  absl::StatusOr<Descriptor> ResultAfter(int64_t ops) {
    const auto all = std::ssize(step_.tail);
    return ops == all ? MakeTensor(step_.out, kOutId)
                      : MakeTensor(step_.out, kFirstTailId + all + ops, Kept::kInRegisters);
  }

  absl::StatusOr<Descriptor> TailOperand(int64_t op) {
    const Spread& operand = step_.tail[op].operand;
    StridedArray array = step_.out;
    if (operand.count != Product(array.dims)) {
      const size_t features = step_.head == GraphHead::kMatmul ? 2 : 1;
      const int64_t count = std::max<int64_t>(operand.count, 1);
      if (count > 1 && (count != array.dims[features] || operand.repeat != 1))
        return Unsupported("cuDNN is not used for an operand that is spread in that way");
      array.dims.assign(array.dims.size(), 1);
      array.strides.assign(array.dims.size(), count);
      array.dims[features] = count;
      array.strides[features] = 1;
    }
    return MakeTensor(array, kFirstTailId + op, operand.count == 0 ? Kept::kByValue : Kept::kInMemory);
  }

  absl::StatusOr<Descriptor> Convolution(Descriptor lhs, Descriptor rhs, Descriptor out) {
    HF_ASSIGN_OR_RETURN(
        const Descriptor window,
        descriptors_.Make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                          {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
                           {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION},
                           {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(step_.strides)},
                           {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, step_.padding},
                           {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, step_.padding},
                           {CUDNN_ATTR_CONVOLUTION_DILATIONS, step_.dilations},
                           {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, step_.strides}}));
    const ConvolutionNames& names = kConvolutionNames[static_cast<int>(step_.head)];
    return descriptors_.Make(names.operation, {{names.lhs, lhs},
                                               {names.rhs, rhs},
                                               {names.out, out},
                                               {names.window, window},
                                               {names.alpha, CUDNN_TYPE_FLOAT, 1.0F},
                                               {names.beta, CUDNN_TYPE_FLOAT, 0.0F}});
  }

  absl::StatusOr<Descriptor> Matmul(Descriptor lhs, Descriptor rhs, Descriptor out) {
    HF_ASSIGN_OR_RETURN(const Descriptor matmul,
                        descriptors_.Make(CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                                          {{CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}}));
    return descriptors_.Make(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, {{CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs},
                                                                         {CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs},
                                                                         {CUDNN_ATTR_OPERATION_MATMUL_CDESC, out},
                                                                         {CUDNN_ATTR_OPERATION_MATMUL_DESC, matmul}});
  }

  absl::StatusOr<Descriptor> Pointwise(int64_t op, Descriptor x, Descriptor y) {
    HF_ASSIGN_OR_RETURN(const cudnnPointwiseMode_t mode, ModeOf(step_.tail[op].op));
    std::vector<CudnnAttribute> how{{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode},
                                    {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}};
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
      how.emplace_back(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
    }
    HF_ASSIGN_OR_RETURN(const Descriptor pointwise, descriptors_.Make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, how));
    std::vector<CudnnAttribute> parts{{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise},
                                      {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x},
                                      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}};
    if (IsBinary(step_.tail[op].op)) {
      HF_ASSIGN_OR_RETURN(const Descriptor operand, TailOperand(op));
      parts.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operand);
    }
    return descriptors_.Make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, parts);
  }

  const GraphStep& step_;
  const int64_t alignment_;
  CudnnDescriptors& descriptors_;
};

}  // namespace

absl::StatusOr<cudnnBackendDescriptor_t> DescribeGraph(const GraphStep& step, int64_t alignment, cudnnHandle_t handle,
                                                       CudnnDescriptors& descriptors) {
  return GraphWriter(step, alignment, descriptors).Write(handle);
}

}  // namespace hlofarm
