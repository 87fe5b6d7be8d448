// Batch normalisation, in double precision throughout.
#include <cmath>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

using Numbers = std::vector<double>;

// The operand of a batch norm. The functions it is given take an element's position and its feature.
class Batch {
 public:
  Batch(const Instruction& op, const Tensor& operand)
      : x_(Widen<double>(operand)),
        epsilon_(op.attr<BatchNormAttr>().epsilon),
        features_(operand.shape().dims[op.attr<BatchNormAttr>().feature_dim]),
        stride_(Strides(operand.shape().dims)[op.attr<BatchNormAttr>().feature_dim]) {}

  double operator[](int64_t i) const { return x_[i]; }
  double samples() const { return static_cast<double>(x_.size()) / static_cast<double>(features_); }
  double Deviation(double variance) const { return std::sqrt(variance + epsilon_); }

  template <typename Function>
  Numbers Each(Function function) const {
    Numbers results(x_.size());
    for (int64_t i = 0; i < std::ssize(x_); ++i) results[i] = function(i, i / stride_ % features_);
    return results;
  }

  template <typename Function>
  Numbers Sum(Function function, double divisor = 1) const {
    Numbers sums(features_);
    for (int64_t i = 0; i < std::ssize(x_); ++i) sums[i / stride_ % features_] += function(i, i / stride_ % features_);
    for (double& sum : sums) sum /= divisor;
    return sums;
  }

  Numbers Normalized(const Tensors& operands, const Numbers& mean, const Numbers& variance) const {
    const Numbers scale = Widen<double>(operands[1]);
    const Numbers offset = Widen<double>(operands[2]);
    return Each(
        [&](int64_t i, int64_t f) { return (x_[i] - mean[f]) / Deviation(variance[f]) * scale[f] + offset[f]; });
  }

 private:
  Numbers x_;
  double epsilon_;
  int64_t features_;
  int64_t stride_;
};

}  // namespace

Tensor BatchNormInference(const Instruction& op, const Tensors& operands) {
  const Batch x(op, operands[0]);
  return Narrow(x.Normalized(operands, Widen<double>(operands[3]), Widen<double>(operands[4])), op.shape);
}

Tensors BatchNormTraining(const Instruction& op, const Tensors& operands) {
  const Batch x(op, operands[0]);
  const Numbers mean = x.Sum([&](int64_t i, int64_t) { return x[i]; }, x.samples());
  const Numbers variance = x.Sum([&](int64_t i, int64_t f) { return std::pow(x[i] - mean[f], 2); }, x.samples());
  return {Narrow(x.Normalized(operands, mean, variance), op.shapes()[0]), Narrow(mean, op.shapes()[1]),
          Narrow(variance, op.shapes()[2])};
}

Tensors BatchNormGrad(const Instruction& op, const Tensors& operands) {
  const Batch x(op, operands[0]);
  const Numbers scale = Widen<double>(operands[1]);
  const Numbers mean = Widen<double>(operands[2]);
  const Numbers variance = Widen<double>(operands[3]);
  const Numbers grad = Widen<double>(operands[4]);
  const Numbers normal = x.Each([&](int64_t i, int64_t f) { return (x[i] - mean[f]) / x.Deviation(variance[f]); });
  const Numbers grad_scale = x.Sum([&](int64_t i, int64_t) { return grad[i] * normal[i]; });
  const Numbers grad_offset = x.Sum([&](int64_t i, int64_t) { return grad[i]; });
  const Numbers grad_x = x.Each([&](int64_t i, int64_t f) {
    return scale[f] / x.Deviation(variance[f]) * (grad[i] - (grad_offset[f] + normal[i] * grad_scale[f]) / x.samples());
  });
  return {Narrow(grad_x, op.shapes()[0]), Narrow(grad_scale, op.shapes()[1]), Narrow(grad_offset, op.shapes()[2])};
}

}  // namespace hlofarm::compiler::interpreter
