#include "runtime/calls/matmul.h"

#include "artifact/sizes.h"
#include "runtime/calls/envelope.h"

namespace hlofarm::runtime {

bool MatmulAttributes::IsPlainF32() const {
  return lhs.type == Type::kF32 && rhs.type == Type::kF32 && out.type == Type::kF32 && epilogue.empty();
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
