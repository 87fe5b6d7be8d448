// Proves that the readers of a dot compute an attention, and perhaps its gradient. compiler/ir/attention.h has the
// names.
#pragma once

#include <optional>
#include <vector>

#include "compiler/passes/attention/dots.h"
#include "compiler/passes/attention/sinks.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler::attention {

// A value of the program that sums a term of the gradient along the axes that its layout lacks.
struct FurtherSum {
  View view;
  Term term = kNoValue;
};

// An attention in the terms of its region. A chain is empty if the program does not compute that result.
struct Match {
  Operand q;
  Operand k;
  std::optional<Operand> v;
  std::optional<Operand> d_out;
  Digit features;
  Digit value_features;
  Axes key_operand_axes = 0;  // These are the axes of the keys as the dot reads them, perhaps repeated.
  Precision precision = Precision::kDefault;

  Term score = kNoValue;  // It includes the mask.
  Values summed_where;    // The softmax leaves out the keys for which any of these is false, as `where=` does.
  // Whether a row of only -inf gives zeros, as PyTorch's attention makes it.
  bool zeroes_infinite_rows = false;
  std::optional<Sink> sink;
  Term dropout = kNoValue;
  Term d_score = kNoValue;    // It is a symbol.
  Term d_product = kNoValue;  // It is the term that both d_q and d_k sum.
  // These are the gradient's terms as polynomials of the program's own values.
  std::vector<Polynomial> gradients;

  Chain out;
  Chain d_q;
  Chain d_k;
  Chain d_v;
  std::vector<FurtherSum> further_sums;
  std::vector<View> log_sum_exps;
  std::vector<Step> d_sinks;  // These are multiples of the gradient of each row's sink, perhaps zero.
  // These say whether the dots read weights, or gradients of products, that are still f32.
  bool has_wide_weights = false;
  bool has_wide_weights_in_gradient = false;
  bool has_wide_d_product = false;

  bool has_gradient() const { return !d_v.empty() || !gradients.empty() || !d_sinks.empty(); }
};

// Returns nothing unless replacing the match's results leaves the dot with no reader.
std::optional<Match> MatchAttention(Region& region, Value dot, const PassOptions& options);

}  // namespace hlofarm::compiler::attention
