// What the back ends share that run a convolution as a matmul of its input's windows.
#pragma once

#include "backends/backend.h"
#include "backends/ir.h"

namespace hlofarm::backends {

// With fewer outputs in a group, writing out the windows costs more than the matmul gains.
inline constexpr int64_t kMinGroupOutputs = 8;

inline std::optional<options::Refusal> RefuseToStoreWindows(const Computation& computation) {
  for (const Instruction& op : computation.instructions) {
    if (op.opcode == Opcode::kConvolution &&
        op.shape.dims.back() < kMinGroupOutputs * op.attr<compiler::ConvolutionAttr>().feature_groups) {
      return MakeRefusal(options::Refusal::Kind::kRefusedShape, "a group of the convolution has fewer than ",
                         kMinGroupOutputs, " outputs");
    }
  }
  return std::nullopt;
}

}  // namespace hlofarm::backends
