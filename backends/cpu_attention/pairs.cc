#include "backends/cpu_attention/pairs.h"

#include <algorithm>
#include <array>

#include "backends/llvm/elementwise.h"

namespace hlofarm::backends::cpu_attention {

bool HasMask(const AttentionProblem& problem) { return ConstantResult(problem.body(compiler::kMaskBody)) != 1; }

Pairs::Pairs(CodeBuilder& code, const AttentionProblem& problem, const LanesList& position, const Elements& extras)
    : code_(code),
      problem_(problem),
      arguments_(compiler::kBatchParameter, {llvm::ConstantFP::getZero(code.ir.getFloatTy())}) {
  for (Lanes number : position) arguments_.push_back({code.ir.CreateTrunc(number, Like(number, code.ir.getInt32Ty()))});
  arguments_.insert(arguments_.end(), extras.begin(), extras.end());
}

Elements Pairs::Call(compiler::AttentionBody body, Lanes product, Lanes score_gradient) const {
  Elements arguments = arguments_;
  if (product) arguments[compiler::kProductParameter] = {product};
  if (score_gradient) arguments[compiler::kScoreGradientParameter] = {score_gradient};
  return EmitScalarBody(code_, problem_.body(body), arguments);
}

Lanes Pairs::IsVisible() const {
  const compiler::AttentionSizes& sizes = problem_.sizes;
  Lanes visible = HasMask(problem_) ? Call(compiler::kMaskBody)[0].value : nullptr;
  const auto require = [&](llvm::CmpInst::Predicate comparison, int64_t offset) {
    Lanes query = arguments_[compiler::kQueryParameter].value;
    std::array sides{arguments_[compiler::kKeyParameter].value,
                     code_.ir.CreateAdd(query, Integer(query, std::clamp(offset, -sizes.queries, sizes.keys)))};
    code_.UnifyLanes(sides);
    visible = code_.AndMasks(visible, code_.ir.CreateICmp(comparison, sides[0], sides[1]));
  };
  const compiler::AttentionAttr& attr = problem_.attr();
  if (attr.min_offset > 1 - sizes.queries) require(llvm::CmpInst::ICMP_SGE, attr.min_offset);
  if (attr.max_offset < sizes.keys - 1) require(llvm::CmpInst::ICMP_SLE, attr.max_offset);
  return visible;
}

math::Number Pairs::Score(math::Number product) const {
  Lanes score = code_.Splat(Call(compiler::kScoreBody, product.lanes())[0].value);
  return product.With(code_.Select(IsVisible(), score, Real(score, problem_.attr().hidden_score)));
}

math::Number Pairs::Drop(math::Number x) const {
  if (ConstantResult(problem_.body(compiler::kDropoutBody)) == 1) return x;
  return x * x.With(code_.Splat(Call(compiler::kDropoutBody)[0].value));
}

LanesList Pairs::Gradients(math::Number product, math::Number score_gradient) const {
  Lanes counts = problem_.attr().hidden_scores_have_gradients ? nullptr : IsVisible();
  LanesList gradients;
  for (const Element& term : Call(compiler::kGradientBody, product.lanes(), score_gradient.lanes()))
    gradients.push_back(code_.Select(counts, code_.Splat(term.value), Real(product.lanes(), 0)));
  return gradients;
}

}  // namespace hlofarm::backends::cpu_attention
