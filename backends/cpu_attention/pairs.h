#pragma once

#include "backends/cpu_attention/blocking.h"
#include "backends/llvm/code_builder.h"
#include "backends/llvm/math/number.h"

namespace hlofarm::backends::cpu_attention {

// Whether the mask may hide a key.
bool HasMask(const AttentionProblem& problem);
inline bool HidesKeys(const AttentionProblem& problem) {
  return HasMask(problem) || HasBand(problem.attr(), problem.sizes);
}

// Emits the op's bodies for a vector of pairs of a query and a key. The builder and the problem must outlive it.
class Pairs {
 public:
  // `position` has the batch, the head, the query and the key, as integers of any width.
  Pairs(CodeBuilder& code, const AttentionProblem& problem, const LanesList& position, const Elements& extras);

  // Returns null if all are.
  Lanes IsVisible() const;
  math::Number Score(math::Number product) const;
  // Multiplies by the factor of dropout.
  math::Number Drop(math::Number x) const;
  // Returns the gradient of the product, and then the terms of the further sums.
  LanesList Gradients(math::Number product, math::Number score_gradient) const;

 private:
  Elements Call(compiler::AttentionBody body, Lanes product = nullptr, Lanes score_gradient = nullptr) const;

  CodeBuilder& code_;
  const AttentionProblem& problem_;
  Elements arguments_;
};

}  // namespace hlofarm::backends::cpu_attention
