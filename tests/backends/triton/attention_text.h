#pragma once

#include <string>

#include "absl/strings/str_replace.h"
#include "base/strings.h"

namespace hlofarm::backends {

// Writes an attention block with two batches of two heads as HLO instructions.
struct AttentionText {
  std::string type = "f32";
  int queries = 150;
  int keys = 150;
  int depth = 32;
  // Makes `scores` from `s`, the scaled dot. It may use `causal`, `bias`, `kept`, `zero`, `lowest` and `minus_inf`.
  std::string mask = "scores = $S add(s, zero)";
  // Makes `p` from the weights `w`.
  std::string dropout = "p = $S reshape(w)";
  bool shares_keys = false;  // Whether the heads share their keys and values.
  bool swaps_dots = false;

  // The parameters are q, k, v, bias and kept.
  std::string ToString() const {
    const std::string to_heads = shares_keys ? "broadcast(#0), dimensions={0,1,3}" : "reshape(#0)";
    const std::string first = swaps_dots
                                  ? "t = $T[2,2,$K,$Q] dot(k, q), $FIRST  d = $S transpose(t), dimensions={0,1,3,2}"
                                  : "d = $S dot(q, k), $FIRST";
    const std::string second =
        swaps_dots
            ? R"(o = $T[2,2,$Q,$D] dot(p, v), lhs_batch_dims={0,1}, rhs_batch_dims={0,2}, lhs_contracting_dims={3},
                        rhs_contracting_dims={1}  out = $T[2,$Q,2,$D] transpose(o), dimensions={0,2,1,3})"
            : R"(o = $T[2,2,$D,$Q] dot(v, p), lhs_batch_dims={0,2}, rhs_batch_dims={0,1}, lhs_contracting_dims={1},
                        rhs_contracting_dims={3}  out = $T[2,$Q,2,$D] transpose(o), dimensions={0,3,1,2})";
    const std::string text = Cat(
        R"(q = $T[2,$Q,2,$D] parameter(0)  k0 = $KV parameter(1)  v0 = $KV parameter(2)
           bias = $S parameter(3)  kept0 = pred[2,$Q,$K] parameter(4)  kept = $P broadcast(kept0), dimensions={0,2,3}
           k = $T[2,$K,2,$D] )",
        absl::StrReplaceAll(to_heads, {{"#", "k"}}), "  v = $T[2,$K,2,$D] ",
        absl::StrReplaceAll(to_heads, {{"#", "v"}}), "\n", first, R"(
           scale0 = $T[] constant(0.25)  scale = $S broadcast(scale0), dimensions={}  s = $S multiply(d, scale)
           zero0 = $T[] constant(0)  zero = $S broadcast(zero0), dimensions={}
           lowest0 = $T[] constant($LOWEST)  lowest = $S broadcast(lowest0), dimensions={}
           minus_inf0 = $T[] constant(-inf)  minus_inf = $S broadcast(minus_inf0), dimensions={}
           i = s32[$Q,$K] iota(), iota_dimension=0  j = s32[$Q,$K] iota(), iota_dimension=1
           causal0 = pred[$Q,$K] compare(i, j), direction=GE  causal = $P broadcast(causal0), dimensions={2,3}
           )",
        mask, R"(
           wide = $F convert(scores)  least = f32[] constant(-inf)  none = f32[] constant(0)
           top0 = f32[2,2,$Q] reduce(wide, least), dimensions={3}, to_apply=largest
           top = $F broadcast(top0), dimensions={0,1,2}  shifted = $F subtract(wide, top)  e = $F exponential(shifted)
           total0 = f32[2,2,$Q] reduce(e, none), dimensions={3}, to_apply=sum
           total = $F broadcast(total0), dimensions={0,1,2}  w0 = $F divide(e, total)  w = $S convert(w0)
           )",
        dropout, "\n", second);
    const std::string shaped = absl::StrReplaceAll(
        text,
        {{"$FIRST", "lhs_batch_dims={0,2}, rhs_batch_dims={0,2}, lhs_contracting_dims={3}, rhs_contracting_dims={3}"},
         {"$KV", shares_keys ? "$T[2,$K,$D]" : "$T[2,$K,2,$D]"},
         {"$LOWEST", type == "f16" ? "-65504" : "-3e38"},
         {"$S", "$T[2,2,$Q,$K]"},
         {"$F", "f32[2,2,$Q,$K]"},
         {"$P", "pred[2,2,$Q,$K]"}});
    return absl::StrReplaceAll(shaped, {{"$T", type}, {"$Q", Cat(queries)}, {"$K", Cat(keys)}, {"$D", Cat(depth)}});
  }
};

inline constexpr char kSelectedCausalMask[] = "scores = $S select(causal, s, minus_inf)";
inline constexpr char kAddedCausalMask[] = "m = $S select(causal, zero, lowest)  scores = $S add(s, m)";
inline constexpr char kCausalAndPaddingMask[] = "both = $P and(causal, kept)  scores = $S select(both, s, lowest)";

}  // namespace hlofarm::backends
