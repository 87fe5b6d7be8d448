#include "runtime/calls/attributes.h"

#include "artifact/sizes.h"
#include "runtime/calls/envelope.h"

namespace hlofarm::runtime {

bool CallBounds::Use(const artifact::Place& place, int64_t bytes) {
  if (place.buffer < 0 || place.buffer >= std::ssize(bytes_)) return false;
  if (!artifact::IsPossibleSize(place.offset) || !artifact::IsPossibleSize(bytes)) return false;
  bytes_[place.buffer] = std::max(bytes_[place.buffer], place.offset + bytes);
  return true;
}

bool CallBounds::Use(const artifact::Place& place, const Shape& shape, const Dims& strides) {
  if (!artifact::IsKnownType(shape.type) || strides.size() != shape.dims.size()) return false;
  if (!artifact::AreSizesOfAtLeast(shape.dims, 0) || !artifact::AreSizesOfAtLeast(strides, 0)) return false;
  if (Contains(shape.dims, 0)) return Use(place, 0);
  int64_t elements = 1;
  for (size_t i = 0; i < strides.size(); ++i) {
    elements = artifact::SaturatingSum(elements, artifact::SaturatingProduct(shape.dims[i] - 1, strides[i]));
  }
  return Use(place, artifact::SaturatingProduct(elements, ByteWidth(shape.type)));
}

bool CheckEpilogue(const std::vector<EpilogueOp>& epilogue, Type type, CallBounds& bounds) {
  return std::ranges::all_of(
      epilogue, [&](const EpilogueOp& op) { return IsKnownLibraryOp(op.op) && op.operand.Check(type, bounds); });
}

std::optional<CallInfo> MatmulAttributes::Inspect(CallBounds& bounds) const {
  const auto use = [&](const Matrices& matrices, int64_t rows, int64_t columns) {
    return bounds.Use(matrices.place, {matrices.type, Join(batch, {rows, columns})},
                      Join(matrices.batch_strides, {matrices.row_stride, matrices.column_stride}));
  };
  const bool is_sound = artifact::IsPossibleSize(artifact::CheckedBytes({Type::kU8, batch})) && use(lhs, m, k) &&
                        use(rhs, k, n) && use(out, m, n) && CheckEpilogue(epilogue, out.type, bounds);
  if (!is_sound) return std::nullopt;
  CallInfo info{.name = Cat("matmul ", m, "x", n, "x", k),
                .outside_envelope = MatmulOutsideEnvelope({m, n, k}, batch, lhs.type)};
  // Many of cuBLASLt's algorithms turn a NaN into zero there.
  if (std::ranges::count(epilogue, LibraryOp::kRelu, &EpilogueOp::op) > 0)
    info.outside_envelope = "a ReLU in an epilogue";
  return info;
}

}  // namespace hlofarm::runtime
