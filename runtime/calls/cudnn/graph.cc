#include "runtime/calls/cudnn/graph.h"

// Version 9 deprecates the handle of a graph and the NaN rule of an op, but its releases still read both.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace hlofarm::runtime {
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
    default: return Unsupported("cuDNN is not used for this op of an epilogue");
  }
}

// cuDNN's names for the parts of one kind of convolution.
struct ConvolutionNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t lhs, rhs, out, window, alpha, beta;
};

// The rows are in the order of GraphHead.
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

// Makes the descriptors of one graph.
class GraphWriter {
 public:
  GraphWriter(const CudnnGraph& graph, int64_t alignment, CudnnDescriptors& descriptors)
      : graph_(graph), alignment_(alignment), descriptors_(descriptors) {}

  absl::StatusOr<Descriptor> Write(cudnnHandle_t handle) {
    std::vector<Descriptor> operations;
    HF_ASSIGN_OR_RETURN(const Descriptor lhs, MakeTensor(graph_.lhs, kLhsId));
    HF_ASSIGN_OR_RETURN(const Descriptor rhs, MakeTensor(graph_.rhs, kRhsId));
    HF_ASSIGN_OR_RETURN(Descriptor sums, ResultAfter(0));
    HF_ASSIGN_OR_RETURN(operations.emplace_back(),
                        graph_.head == GraphHead::kMatmul ? Matmul(lhs, rhs, sums) : Convolution(lhs, rhs, sums));
    for (int64_t i = 0; i < std::ssize(graph_.epilogue); ++i) {
      HF_ASSIGN_OR_RETURN(const Descriptor next, ResultAfter(i + 1));
      HF_ASSIGN_OR_RETURN(operations.emplace_back(), Pointwise(i, std::exchange(sums, next), next));
    }
    return descriptors_.Make(
        CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
        {{CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span<const Descriptor>(operations)},
         {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle}});
  }

 private:
  // Says where a tensor's values are.
  enum class Storage : uint8_t { kInMemory, kInRegisters, kByValue };

  absl::StatusOr<Descriptor> MakeTensor(const StridedArray& array, int64_t id, Storage storage = Storage::kInMemory) {
    HF_ASSIGN_OR_RETURN(const cudnnDataType_t type, DataType(storage == Storage::kInMemory ? array.type : Type::kF32));
    return descriptors_.Make(
        CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type},
         {CUDNN_ATTR_TENSOR_DIMENSIONS, array.dims},
         {CUDNN_ATTR_TENSOR_STRIDES, array.strides},
         {CUDNN_ATTR_TENSOR_UNIQUE_ID, id},
         {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, storage == Storage::kByValue ? int64_t{sizeof(float)} : alignment_},
         {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, storage == Storage::kInRegisters},
         {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, storage == Storage::kByValue}});
  }

  // Describes the value after that many ops of the epilogue.
  absl::StatusOr<Descriptor> ResultAfter(int64_t ops) {
    const auto all = std::ssize(graph_.epilogue);
    return ops == all ? MakeTensor(graph_.out, kOutId)
                      : MakeTensor(graph_.out, kFirstEpilogueId + all + ops, Storage::kInRegisters);
  }

  absl::StatusOr<Descriptor> EpilogueOperand(int64_t op) {
    const BroadcastOperand& operand = graph_.epilogue[op].operand;
    StridedArray array = graph_.out;
    if (operand.count != Product(array.dims)) {
      const size_t features = graph_.head == GraphHead::kMatmul ? 2 : 1;
      const int64_t count = std::max<int64_t>(operand.count, 1);
      if (count > 1 && (count != array.dims[features] || operand.repeat != 1))
        return Unsupported("cuDNN is not used for an operand that is broadcast in that way");
      array.dims.assign(array.dims.size(), 1);
      array.strides.assign(array.dims.size(), count);
      array.dims[features] = count;
      array.strides[features] = 1;
    }
    return MakeTensor(array, kFirstEpilogueId + op, operand.count == 0 ? Storage::kByValue : Storage::kInMemory);
  }

  absl::StatusOr<Descriptor> Convolution(Descriptor lhs, Descriptor rhs, Descriptor out) {
    HF_ASSIGN_OR_RETURN(
        const Descriptor window,
        descriptors_.Make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                          {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
                           {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION},
                           {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(graph_.strides)},
                           {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, graph_.padding},
                           {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, graph_.padding},
                           {CUDNN_ATTR_CONVOLUTION_DILATIONS, graph_.dilations},
                           {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, graph_.strides}}));
    const ConvolutionNames& names = kConvolutionNames[static_cast<int>(graph_.head)];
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
    HF_ASSIGN_OR_RETURN(const cudnnPointwiseMode_t mode, ModeOf(graph_.epilogue[op].op));
    std::vector<CudnnAttribute> how{{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode},
                                    {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT}};
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
      how.emplace_back(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
    }
    HF_ASSIGN_OR_RETURN(const Descriptor pointwise, descriptors_.Make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, how));
    std::vector<CudnnAttribute> parts{{CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise},
                                      {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x},
                                      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}};
    if (IsBinary(graph_.epilogue[op].op)) {
      HF_ASSIGN_OR_RETURN(const Descriptor operand, EpilogueOperand(op));
      parts.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operand);
    }
    return descriptors_.Make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, parts);
  }

  const CudnnGraph& graph_;
  const int64_t alignment_;
  CudnnDescriptors& descriptors_;
};

}  // namespace

absl::StatusOr<cudnnBackendDescriptor_t> DescribeGraph(const CudnnGraph& graph, int64_t alignment, cudnnHandle_t handle,
                                                       CudnnDescriptors& descriptors) {
  return GraphWriter(graph, alignment, descriptors).Write(handle);
}

}  // namespace hlofarm::runtime
