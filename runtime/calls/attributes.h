// Turns a struct of attributes into an external call and its handler, and declares the parts that such structs share.
//
// The struct has HF_FIELDS and a `static constexpr char kHandler[]`. Artifacts store it by artifact/record.h, so a new
// field must come last. It names its buffers with members of type Place or std::optional<Place>, at any depth. A back
// end fills these with places of the computation, and a handler sees them as places in the call's own buffers.
#pragma once

#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "artifact/record.h"
#include "artifact/sizes.h"
#include "runtime/calls/handler.h"

namespace hlofarm::runtime {

// Records how far a call reaches into its buffers. Each method returns false if its arguments are impossible.
class CallBounds {
 public:
  explicit CallBounds(size_t buffers) : bytes_(buffers) {}

  bool Use(const artifact::Place& place, int64_t bytes);
  // Records a dense array.
  bool Use(const artifact::Place& place, const Shape& shape) { return Use(place, artifact::CheckedBytes(shape)); }
  // Records an array whose strides count elements.
  bool Use(const artifact::Place& place, const Shape& shape, const Dims& strides);

  const std::vector<int64_t>& bytes() const { return bytes_; }

 private:
  std::vector<int64_t> bytes_;
};

// Appends each place in `value` to `buffers`, and makes it refer to that entry.
template <typename T>
void MovePlacesToBuffers(T& value, std::vector<artifact::Place>& buffers) {
  if constexpr (std::is_same_v<T, artifact::Place>) {
    buffers.push_back(std::exchange(value, artifact::Place{.buffer = static_cast<int>(buffers.size())}));
  } else if constexpr (requires { value.Fields(); }) {
    std::apply([&](auto&... fields) { (MovePlacesToBuffers(fields, buffers), ...); }, value.Fields());
  } else if constexpr (requires { value.has_value(); }) {
    if (value) MovePlacesToBuffers(*value, buffers);
  } else if constexpr (std::ranges::range<T>) {
    for (auto& element : value) MovePlacesToBuffers(element, buffers);
  }
}

// The call's buffers are the struct's places, in the order of its fields.
template <typename Attributes>
artifact::ExternalCall MakeExternalCall(Attributes attributes, std::string handler = Attributes::kHandler) {
  artifact::ExternalCall call{.handler = std::move(handler)};
  MovePlacesToBuffers(attributes, call.buffers);
  call.attributes = artifact::EncodeRecord(attributes);
  return call;
}

// Returns the attributes of a step that calls this struct's handler, and nothing for any other step.
template <typename Attributes>
std::optional<Attributes> AttributesOf(const artifact::ComputationStep& step) {
  const auto* call = std::get_if<artifact::ExternalCall>(&step);
  if (call == nullptr || call->handler != Attributes::kHandler) return std::nullopt;
  absl::StatusOr<Attributes> attributes = artifact::DecodeRecord<Attributes>(call->attributes);
  return attributes.ok() ? std::optional(*std::move(attributes)) : std::nullopt;
}

// Returns `handler` with its name, `inspect` and `bind` filled in. The struct must have these two methods:
//
//   // Returns nothing if the call is malformed. It must tell `bounds` of every place that Bind uses.
//   std::optional<CallInfo> Inspect(CallBounds& bounds) const;
//   absl::StatusOr<Action> Bind(const ExternalCall& call, const CallSite& site) const;
template <typename Attributes>
CallHandler MakeHandler(CallHandler handler) {
  handler.name = Attributes::kHandler;
  handler.inspect = [](const artifact::ExternalCall& call) -> absl::StatusOr<CallInfo> {
    HF_ASSIGN_OR_RETURN(const Attributes attributes, artifact::DecodeRecord<Attributes>(call.attributes));
    CallBounds bounds(call.buffers.size());
    std::optional<CallInfo> info = attributes.Inspect(bounds);
    if (!info) return Invalid("its attributes are impossible");
    info->buffer_bytes = bounds.bytes();
    return *std::move(info);
  };
  handler.bind = [](const artifact::ExternalCall& call, const CallSite& site) -> absl::StatusOr<Action> {
    HF_ASSIGN_OR_RETURN(const Attributes attributes, artifact::DecodeRecord<Attributes>(call.attributes));
    return attributes.Bind(call, site);
  };
  return handler;
}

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

  bool Check(Type type, CallBounds& bounds) const {
    if (!artifact::AreSizesOfAtLeast({repeat}, 1)) return false;
    return place ? count > 0 && bounds.Use(*place, Shape{type, {count}}) : count == 0;
  }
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

// A batch of strided matrices, whose strides count elements. Either the row stride or the column stride is 1, and the
// other is at least the length of that contiguous side. A batch stride of an input may be 0.
struct Matrices {
  artifact::Place place;
  Type type = Type::kF32;
  int64_t row_stride = 1;
  int64_t column_stride = 1;
  Dims batch_strides;
  HF_FIELDS(Matrices, place, type, row_stride, column_stride, batch_strides);
};

// The arithmetic that a GPU's library uses for a matmul.
enum class MatmulCompute : uint8_t { kF32, kTF32, kF32FastAccumulation, kF64 };

// Computes out[m, n] = lhs[m, k] rhs[k, n] for each index of `batch`, which may have any rank.
struct MatmulAttributes {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Dims batch;
  Matrices lhs;
  Matrices rhs;
  Matrices out;
  std::vector<EpilogueOp> epilogue;  // A matmul with an epilogue has no batch, and a dense row-major `out`.
  HF_FIELDS(MatmulAttributes, m, n, k, batch, lhs, rhs, out, epilogue);

  bool HasEmptyOutput() const { return m == 0 || n == 0 || Contains(batch, 0); }
  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  // Also requires that all three matrices are f32, and that there is no epilogue.
  std::optional<CallInfo> InspectPlainF32(CallBounds& bounds) const {
    const bool is_f32 = lhs.type == Type::kF32 && rhs.type == Type::kF32 && out.type == Type::kF32;
    return is_f32 && epilogue.empty() ? Inspect(bounds) : std::nullopt;
  }
};

}  // namespace hlofarm::runtime
