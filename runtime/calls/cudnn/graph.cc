// Writes a convolution or a matmul, with its epilogue, as a graph of cuDNN.
#include "runtime/calls/cudnn/cudnn_calls.h"
#include "runtime/calls/cudnn/plans.h"

namespace hlofarm::runtime {
namespace {

using Id = CudnnOperations::Id;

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

// Writes the graph of one call. A constant of the epilogue is passed by value, as an f32.
class GraphWriter {
 public:
  GraphWriter(const CudnnGraph& call, const CallSite& site, CudnnOperations& graph)
      : call_(call), site_(site), graph_(graph) {}

  absl::Status Write() {
    const Id lhs = graph_.InMemory(call_.lhs, site_);
    const Id rhs = graph_.InMemory(call_.rhs, site_);
    const Id out = graph_.InMemory(call_.out, site_);
    const auto result_after = [&](size_t ops) { return ops == call_.epilogue.size() ? out : graph_.Like(out); };
    Id sums = result_after(0);
    if (call_.head == GraphHead::kMatmul) {
      graph_.Matmul(lhs, rhs, sums);
    } else {
      Convolution(lhs, rhs, sums);
    }
    for (size_t i = 0; i < call_.epilogue.size(); ++i) {
      const Id next = result_after(i + 1);
      HF_RETURN_IF_ERROR(Pointwise(call_.epilogue[i], std::exchange(sums, next), next));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Id> EpilogueOperand(const BroadcastOperand& operand, Id sums) {
    if (!operand.place) return graph_.ByValue(static_cast<float>(operand.constant), sums);
    StridedArray array = call_.out;
    array.place = *operand.place;
    if (operand.count != Product(array.dims)) {
      const size_t features = call_.head == GraphHead::kMatmul ? 2 : 1;
      if (operand.count > 1 && (operand.count != array.dims[features] || operand.repeat != 1))
        return Unsupported("cuDNN is not used for an operand that is broadcast in that way");
      array.dims.assign(array.dims.size(), 1);
      array.strides.assign(array.dims.size(), operand.count);
      array.dims[features] = operand.count;
      array.strides[features] = 1;
    }
    return graph_.InMemory(array, site_);
  }

  void Convolution(Id lhs, Id rhs, Id out) {
    const ConvolutionNames& names = kConvolutionNames[static_cast<int>(call_.head)];
    CudnnOperations::Settings window{
        names.window,
        CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
        {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT},
         {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION},
         {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(call_.strides)},
         {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, call_.padding},
         {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, call_.padding},
         {CUDNN_ATTR_CONVOLUTION_DILATIONS, call_.dilations},
         {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, call_.strides}}};
    graph_.Add({names.operation,
                {{names.lhs, lhs}, {names.rhs, rhs}, {names.out, out}},
                std::move(window),
                {{names.alpha, CUDNN_TYPE_FLOAT, 1.0F}, {names.beta, CUDNN_TYPE_FLOAT, 0.0F}}});
  }

  absl::Status Pointwise(const EpilogueOp& op, Id x, Id y) {
    HF_ASSIGN_OR_RETURN(const cudnnPointwiseMode_t mode, ModeOf(op.op));
    std::vector<CudnnAttribute> further;
    if (mode == CUDNN_POINTWISE_RELU_FWD)
      further.emplace_back(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
    std::vector<Id> operands{x};
    if (IsBinary(op.op)) {
      HF_ASSIGN_OR_RETURN(operands.emplace_back(), EpilogueOperand(op.operand, x));
    }
    graph_.Pointwise(mode, operands, y, CUDNN_DATA_FLOAT, further);
    return absl::OkStatus();
  }

  const CudnnGraph& call_;
  const CallSite& site_;
  CudnnOperations& graph_;
};

}  // namespace

absl::StatusOr<Action> CudnnGraph::Bind(const artifact::ExternalCall& call, const CallSite& site) const {
  // Graphs that differ only in their workspace have the same list of plans.
  CudnnGraph key = *this;
  key.workspace = {};
  CudnnRequest request{
      .key = Encode(std::string(kHandler), key),
      .workspace = workspace,
      .may_use_tensor_cores = may_use_tf32 || lhs.type != Type::kF32,
      .subject = Cat(Shape{lhs.type, lhs.dims}.ToString(), " with ", Shape{rhs.type, rhs.dims}.ToString()),
      .remedy = "with --prefer cublaslt"};
  HF_RETURN_IF_ERROR(GraphWriter(*this, site, request.operations).Write());
  return BindCudnnPlan(request, call, site);
}

}  // namespace hlofarm::runtime
