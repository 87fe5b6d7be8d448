// Checks a call of cuDNN's attention, which needs none of its headers. attention.cc binds it.
#include "runtime/calls/cudnn/attention_call.h"

#include "artifact/sizes.h"
#include "runtime/calls/envelope.h"

namespace hlofarm::runtime {
namespace {

constexpr size_t kRank = 4;

bool UseArray(const StridedArray& array, Type type, const Dims& dims, CallBounds& bounds) {
  return array.type == type && array.dims == dims && bounds.Use(array.place, {type, dims}, array.strides);
}

bool UseGradient(const CudnnAttention& call, CallBounds& bounds) {
  const CudnnAttentionGradient& gradient = *call.gradient;
  const auto use = [&](const StridedArray& array, const StridedArray& like) {
    return UseArray(array, like.type, like.dims, bounds);
  };
  const auto use_counts = [&](const std::optional<artifact::Place>& counts) {
    return !counts || bounds.Use(*counts, Shape{Type::kS32, {call.q.dims[0]}});
  };
  return use(gradient.d_out, call.out) && use(gradient.d_q, call.q) && use(gradient.d_k, call.k) &&
         use(gradient.d_v, call.v) && bounds.Use(gradient.row_sums, Shape{Type::kF32, call.RowDims()}) &&
         bounds.Use(gradient.d_q_sums, Shape{Type::kF32, call.q.dims}) &&
         gradient.query_counts.has_value() == gradient.key_counts.has_value() && use_counts(gradient.query_counts) &&
         use_counts(gradient.key_counts);
}

}  // namespace

std::optional<CallInfo> CudnnAttention::Inspect(CallBounds& bounds) const {
  const Type type = q.type;
  if ((type != Type::kF16 && type != Type::kBF16) || q.dims.size() != kRank || v.dims.size() != kRank ||
      !artifact::AreSizesOfAtLeast(Join(q.dims, v.dims), 1)) {
    return std::nullopt;
  }
  const int64_t batches = q.dims[0];
  const bool is_sound = UseArray(q, type, q.dims, bounds) &&
                        UseArray(k, type, {batches, v.dims[1], v.dims[2], q.dims[3]}, bounds) &&
                        UseArray(v, type, {batches, v.dims[1], v.dims[2], v.dims[3]}, bounds) &&
                        UseArray(out, type, {batches, q.dims[1], queries(), v.dims[3]}, bounds) &&
                        q.dims[1] % v.dims[1] == 0 && bounds.Use(log_sum_exp, Shape{Type::kF32, RowDims()}) &&
                        artifact::IsPossibleSize(artifact::CheckedBytes({type, Join(RowDims(), {keys()})})) &&
                        min_offset > -queries() && min_offset <= 0 && max_offset >= 0 && max_offset < keys() &&
                        (!gradient || UseGradient(*this, bounds)) && workspace.Check(bounds);
  if (!is_sound) return std::nullopt;
  return CallInfo{.name = gradient ? "cuDNN attention's gradient" : "cuDNN attention",
                  .outside_envelope = AttentionOutsideEnvelope(batches, q.dims[1], {queries(), keys()})};
}

}  // namespace hlofarm::runtime
