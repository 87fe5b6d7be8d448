#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

// Moves between the operand's shape and one value for each feature.
struct Features {
  BatchNormAttr attr;
  Dims dims;

  Dims SampleDims() const { return OtherDims(std::ssize(dims), {attr.feature_dim}); }
  Expr Spread(Expr each) const { return Broadcast(each, dims, {attr.feature_dim}); }
  Expr Sum(Expr x) const { return Reduce(Opcode::kAdd, x, 0, SampleDims()); }
  Expr PerSample(Expr sum) const { return sum / Product(Pick(dims, SampleDims())); }
  Expr InverseDeviation(Expr variance) const { return Unary(Opcode::kRsqrt, variance + attr.epsilon); }
};

}  // namespace

Expr BatchNormInference(const BatchNormAttr& attr, const Exprs& operands) {
  const auto [x, scale, offset, mean, variance] =
      std::tie(operands[0], operands[1], operands[2], operands[3], operands[4]);
  const Features features{attr, x.dims()};
  return (x - features.Spread(mean)) * features.Spread(scale * features.InverseDeviation(variance)) +
         features.Spread(offset);
}

Exprs BatchNormTraining(const BatchNormAttr& attr, const Exprs& operands) {
  const Expr x = operands[0];
  const Features features{attr, x.dims()};
  const Expr mean = features.PerSample(features.Sum(x));
  const Expr centred = x - features.Spread(mean);
  const Expr variance = features.PerSample(features.Sum(centred * centred));
  return {BatchNormInference(attr, Concat(operands, {mean, variance})), mean, variance};
}

Exprs BatchNormGrad(const BatchNormAttr& attr, const Exprs& operands) {
  const auto [x, scale, mean, variance, grad] =
      std::tie(operands[0], operands[1], operands[2], operands[3], operands[4]);
  const Features features{attr, x.dims()};
  const Expr inverse_deviation = features.InverseDeviation(variance);
  const Expr normal = (x - features.Spread(mean)) * features.Spread(inverse_deviation);
  const Expr grad_scale = features.Sum(grad * normal);
  const Expr grad_offset = features.Sum(grad);
  const Expr through_statistics =
      features.Spread(features.PerSample(grad_offset)) + normal * features.Spread(features.PerSample(grad_scale));
  return {(grad - through_statistics) * features.Spread(scale * inverse_deviation), grad_scale, grad_offset};
}

}  // namespace hlofarm::compiler::expand
