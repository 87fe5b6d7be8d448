// Matrix products through cuBLASLt, opened on first need.
#pragma once

#include <cuda.h>

#include <memory>

#include "runtime/device/engine.h"

namespace hlofarm {

// Owns the plans behind its actions. Equal steps share them.
class CublasLt {
 public:
  // The engine's context must be current. Tables of pointers go in its memory, and work on its stream.
  static absl::StatusOr<std::unique_ptr<CublasLt>> Open(Engine& engine, CUstream stream);
  virtual ~CublasLt() = default;

  // Unimplemented where cuBLASLt has no algorithm for the step. Says in `used`, unless that is null, which it took.
  virtual absl::StatusOr<Action> BindMatmul(const MatmulStep& step, const CallAddresses& at, Algorithm* used) = 0;
};

}  // namespace hlofarm
