// The parts that the attributes of several libraries share.
#pragma once

#include <optional>
#include <vector>

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// An op that libraries apply element by element. Artifacts store these numbers, so a new one must come last.
enum class LibraryOp : uint8_t {
  kAbs,
  kCeil,
  kFloor,
  kGelu,  // This is the approximation with tanh.
  kLogistic,
  kNegate,
  kRelu,
  kRoundEven,
  kSqrt,
  kSquare,
  kTanh,
  kAdd,
  kDivide,
  kMultiply,
  kSubtract,
};
inline bool IsKnownLibraryOp(LibraryOp op) { return op <= LibraryOp::kSubtract; }
inline bool IsBinary(LibraryOp op) { return op >= LibraryOp::kAdd && op <= LibraryOp::kSubtract; }

// An operand of an element-wise op. Element i of the result reads its element i / repeat % count.
// An operand that is `constant` everywhere has no place, and a count of zero.
struct BroadcastOperand {
  std::optional<artifact::Place> place;
  int64_t count = 0;
  int64_t repeat = 1;
  double constant = 0;
  HF_FIELDS(BroadcastOperand, place, count, repeat, constant);

  bool Check(Type type, CallBounds& bounds) const;
};

// An op that is applied to the sums of a matmul or convolution before they are stored. Its operand, if it has one, is
// of the output's type.
struct EpilogueOp {
  LibraryOp op = LibraryOp::kAbs;
  BroadcastOperand operand;
  HF_FIELDS(EpilogueOp, op, operand);
};

bool CheckEpilogue(const std::vector<EpilogueOp>& epilogue, Type type, CallBounds& bounds);

// Scratch memory that a library may use during one call. An empty workspace has no place.
struct Workspace {
  std::optional<artifact::Place> place;
  int64_t bytes = 0;
  HF_FIELDS(Workspace, place, bytes);

  static Workspace At(artifact::Place place, int64_t bytes) {
    return bytes == 0 ? Workspace{} : Workspace{place, bytes};
  }
  bool Check(CallBounds& bounds) const { return place ? bounds.Use(*place, bytes) : bytes == 0; }
};

}  // namespace hlofarm::runtime
