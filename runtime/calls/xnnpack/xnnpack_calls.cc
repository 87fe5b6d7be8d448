// Checks XNNPACK's calls. xnnpack.cc binds them.
#include "runtime/calls/xnnpack/xnnpack_calls.h"

#include "artifact/sizes.h"

namespace hlofarm::runtime {

std::optional<CallInfo> XnnpackMatmul::Inspect(CallBounds& bounds) const {
  return matmul.IsPlainF32() ? matmul.Inspect(bounds) : std::nullopt;
}

std::optional<CallInfo> XnnpackMap::Inspect(CallBounds& bounds) const {
  const auto tiles_result = [&](const BroadcastOperand& operand) {
    return operand.Check(Type::kF32, bounds) &&
           (operand.count == 0 || count % artifact::SaturatingProduct(operand.count, operand.repeat) == 0);
  };
  const bool is_sound = IsKnownLibraryOp(op) && bounds.Use(out, Shape{Type::kF32, {count}}) && tiles_result(lhs) &&
                        tiles_result(rhs) && (lhs.count == count || (IsBinary(op) && rhs.count == count));
  if (!is_sound) return std::nullopt;
  return CallInfo{.name = "element-wise call"};
}

std::optional<CallInfo> XnnpackSum::Inspect(CallBounds& bounds) const {
  const bool is_sound = length > 0 && bounds.Use(input, Shape{Type::kF32, {outer, length, inner}}) &&
                        bounds.Use(out, Shape{Type::kF32, {outer, inner}});
  if (!is_sound) return std::nullopt;
  return CallInfo{.name = "sum"};
}

}  // namespace hlofarm::runtime
