// Attention and its gradient, as ops that store no score.
//
// There are B batches, T queries, S keys and N heads. The keys and values have K heads, each of which serves N / K
// consecutive ones. Queries and keys have D features, and values have E.
//
//   attention(q [B,T,N,D], k [B,S,K,D], v [B,S,K,E], extras...)
//       -> (out [B,T,N,E], log_sum_exp f32[B,N,T], remainder f32[B,N,T])
//   attention-gradient(q, k, v, out, log_sum_exp, remainder, d_out [B,T,N,E], extras...)
//       -> (d_q, d_k, d_v, further sums...)
//
// q and k have one type, and so have v and d_out. Each is f16, bf16 or f32, and if they differ, the first is f32.
// `out` has the type of v or f32, and each of the three gradients has the type of its operand or f32.
// An extra is an array of any real type that broadcasts to [B,N,T,S], such as a bias or a segment's number. It has
// rank 4. So has each further sum, which is f32, such as the gradient of a bias.
//
// The bodies are straight-line code on scalars. For each query and key:
//
//   product = q . k
//   visible = min_offset <= key - query <= max_offset, and mask(...)
//   score   = visible ? score(product, ...) : hidden_score
//   weight  = exp(score - log_sum_exp - remainder)
//   out    += weight * dropout(...) * v
//
// A row's true log-sum-exp is the sum of two floats. The first is that number rounded, and the remainder is what the
// rounding lost. It matters where the scores are huge, as in a row that is wholly hidden: with a finite hidden score,
// the remainder is then log(S), and the result is the mean of the values. With -inf, all three results are NaN.
//
//   d_score = weight * (dropout(...) * (d_out . v) - d_out . out)
//   (d_product, terms...) = gradient(product, d_score, ...)
//   d_q += d_product * k    d_k += d_product * q    d_v += weight * dropout(...) * d_out    further sum i += term i
//
// A hidden score adds nothing to d_q, d_k or a further sum, unless `hidden_scores_have_gradients`.
//
// Compiled code may round the weights to the type of v, and d_product to that of k. It may skip a hidden key whose
// weight is zero in f32, so a NaN or an infinity that is only multiplied by such a weight need not reach a result.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// The places of the operands. The extras follow the last that the op has.
enum AttentionOperand : uint8_t { kQueries, kKeys, kValues, kOut, kLogSumExp, kLogSumRemainder, kOutGradient };

// The places of the bodies. The mask gives a pred, and the others f32. Only the gradient has the last.
enum AttentionBody : uint8_t { kMaskBody, kScoreBody, kDropoutBody, kGradientBody };

// Every body has all these parameters, and then an element of each extra. The first two are f32, and the rest s32.
// The mask and the dropout read neither of the first two, and only the gradient reads the second.
enum AttentionParameter : uint8_t {
  kProductParameter,
  kScoreGradientParameter,
  kBatchParameter,
  kHeadParameter,
  kQueryParameter,
  kKeyParameter,
  kFirstExtraParameter,
};

// The gradient's results before its further sums.
inline constexpr int kMainGradients = 3;
// exp(-x) is zero in f32 from here on, so a key may be skipped if its score is this far below its row's log-sum-exp.
inline constexpr double kScoreGapForZeroWeight = 104;

inline bool IsAttention(Opcode opcode) { return opcode == Opcode::kAttention || opcode == Opcode::kAttentionGradient; }
inline size_t FirstExtraOf(Opcode opcode) { return (opcode == Opcode::kAttention ? kValues : kOutGradient) + 1; }

// The sizes that the comment above names.
struct AttentionSizes {
  int64_t batches = 1;
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t features = 1;
  int64_t value_features = 1;

  static AttentionSizes Of(const Shape& q, const Shape& v) {
    return {q.dims[0], q.dims[2], v.dims[2], q.dims[1], v.dims[1], q.dims[3], v.dims[3]};
  }
  int64_t heads_in_group() const { return heads / key_heads; }
  Dims ScoreDims() const { return {batches, heads, queries, keys}; }
  Dims RowDims() const { return {batches, heads, queries}; }
  Dims OutDims() const { return {batches, queries, heads, value_features}; }
};

// Whether the band hides any key. One that hides none is written from 1 - T to S - 1.
inline bool HasBand(const AttentionAttr& attr, const AttentionSizes& sizes) {
  return attr.min_offset > 1 - sizes.queries || attr.max_offset < sizes.keys - 1;
}
// Returns the number of pairs of a query and a key in one head's band.
int64_t CountPairsInBand(const AttentionAttr& attr, const AttentionSizes& sizes);

// Returns the shapes of the parameters of each body of an op with these extras.
std::vector<Shape> AttentionBodyParameters(std::span<const Shape> extras);
// Whether any result of the body depends on its parameter of this number.
bool ReadsParameter(const Computation& body, int number);
// If the body's first result is a constant, returns it. A pred is 0 or 1.
std::optional<double> ConstantResult(const Computation& body);
// If the body's first result is that parameter, multiplied or divided by constants, returns the whole factor.
std::optional<double> FactorOfParameter(const Computation& body, int number);

}  // namespace hlofarm::compiler
