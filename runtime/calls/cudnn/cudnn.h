// Convolutions and fused matrix products through cuDNN, opened on first need.
#pragma once

#include <memory>

#include "runtime/device/engine.h"

struct CUstream_st;

namespace hlofarm {

// Owns the plans behind its actions. Equal steps share them.
class Cudnn {
 public:
  // The engine's context must be current. Work goes on its stream.
  static absl::StatusOr<std::unique_ptr<Cudnn>> Open(CUstream_st* stream);
  virtual ~Cudnn() = default;

  // Unimplemented where cuDNN has no plan for the step. Says in `used`, unless that is null, which it took.
  virtual absl::StatusOr<Action> BindGraph(const GraphStep& step, const CallAddresses& at, Algorithm* used) = 0;
};

}  // namespace hlofarm
