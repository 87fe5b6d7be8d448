// The external call that cuDNN serves on a GPU.
#pragma once

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// An array whose strides count elements.
struct StridedArray {
  artifact::Place place;
  Type type = Type::kF32;
  Dims dims;
  Dims strides;
  HF_FIELDS(StridedArray, place, type, dims, strides);
};

// The first op of a graph. Images and their gradients are [batch, features, spatial...], filters are
// [output features, input features / groups, spatial...], and matrices are [batch, rows, columns].
enum class GraphHead : uint8_t {
  kConvolution,     // Its operands are the input and the filter.
  kInputGradient,   // Its operands are the output's gradient and the filter.
  kFilterGradient,  // Its operands are the input and the output's gradient.
  kMatmul,
};

// One graph of cuDNN, which sums in f32. A gradient has the window of its convolution.
// The call's Algorithm holds the engine, and then each knob with its value. Its rank counts only the plans that keep
// the precision and fit the workspace.
struct CudnnGraph {
  static constexpr char kHandler[] = "cudnn.graph";
  GraphHead head = GraphHead::kConvolution;
  StridedArray lhs;
  StridedArray rhs;
  StridedArray out;
  Dims strides;
  Dims dilations;
  Dims padding;  // It is the same on both sides.
  bool may_use_tf32 = false;
  // Each operand has one element, one for each feature or column, or the layout of `out`.
  std::vector<EpilogueOp> epilogue;
  Workspace workspace;
  HF_FIELDS(CudnnGraph, head, lhs, rhs, out, strides, dilations, padding, may_use_tf32, epilogue, workspace);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Describes the graph, if cuDNN is known to compute it wrongly.
std::optional<std::string> KnownCudnnFault(const CudnnGraph& graph);

// Opens this host's cuDNN and returns its name, such as "cuDNN 9.14.0".
absl::StatusOr<std::string> LocalCudnn();
// Returns that name for a version as cudnnGetVersion gives it. It refuses versions before 9.
absl::StatusOr<std::string> NameOfCudnn(size_t version);

}  // namespace hlofarm::runtime
