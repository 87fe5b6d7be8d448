// Describes a step to cuDNN.
#pragma once

#include "artifact/artifact.h"
#include "runtime/calls/cudnn/api.h"

namespace hlofarm {

// The ids of a graph's tensors. The operand of the tail's op i is kFirstTailId + i.
inline constexpr int64_t kLhsId = 1;
inline constexpr int64_t kRhsId = 2;
inline constexpr int64_t kOutId = 3;
inline constexpr int64_t kFirstTailId = 4;

// `alignment` holds for all its addresses. A constant of the tail is passed by value, as an f32.
absl::StatusOr<cudnnBackendDescriptor_t> DescribeGraph(const GraphStep& step, int64_t alignment, cudnnHandle_t handle,
                                                       CudnnDescriptors& descriptors);

}  // namespace hlofarm
