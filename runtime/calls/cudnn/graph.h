// Describes a graph to cuDNN.
#pragma once

#include "runtime/calls/cudnn/api.h"
#include "runtime/calls/cudnn/cudnn_calls.h"

namespace hlofarm::runtime {

// The ids of a graph's tensors. The operand of the epilogue's op i is kFirstEpilogueId + i.
inline constexpr int64_t kLhsId = 1;
inline constexpr int64_t kRhsId = 2;
inline constexpr int64_t kOutId = 3;
inline constexpr int64_t kFirstEpilogueId = 4;

// Every address must be a multiple of `alignment`. A constant of the epilogue is passed by value, as an f32.
absl::StatusOr<cudnnBackendDescriptor_t> DescribeGraph(const CudnnGraph& graph, int64_t alignment, cudnnHandle_t handle,
                                                       CudnnDescriptors& descriptors);

}  // namespace hlofarm::runtime
