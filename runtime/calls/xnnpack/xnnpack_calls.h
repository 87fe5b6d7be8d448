// The external calls that XNNPACK serves on a CPU. All of their arrays are f32.
#pragma once

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// A matmul without an epilogue. The rows of lhs and out are contiguous, and rhs is dense.
struct XnnpackMatmul {
  static constexpr char kHandler[] = "xnnpack.matmul";
  MatmulAttributes matmul;
  HF_FIELDS(XnnpackMatmul, matmul);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const { return matmul.InspectPlainF32(bounds); }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// One element-wise op on `count` elements. At least one operand has that many.
struct XnnpackMap {
  static constexpr char kHandler[] = "xnnpack.map";
  LibraryOp op = LibraryOp::kAbs;
  int64_t count = 0;
  BroadcastOperand lhs;
  BroadcastOperand rhs;
  artifact::Place out;
  HF_FIELDS(XnnpackMap, op, count, lhs, rhs, out);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Sums an array [outer, length, inner] along its middle dimension.
struct XnnpackSum {
  static constexpr char kHandler[] = "xnnpack.sum";
  artifact::Place input;
  artifact::Place out;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  HF_FIELDS(XnnpackSum, input, out, outer, length, inner);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

}  // namespace hlofarm::runtime
