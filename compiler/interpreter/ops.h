// The functions that evaluate each opcode. One that takes its operands by value may reuse their memory.
#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"
#include "compiler/interpreter/element.h"
#include "compiler/interpreter/interpreter.h"

namespace hlofarm::compiler::interpreter {

using Tensors = std::vector<Tensor>;

// interpreter.cc
Tensors Run(const Computation& computation, Tensors arguments, const OpaqueCallHandler& handler = {});

// A body on scalars, prepared to be called many times. The body must outlive it.
class ScalarFunction {
 public:
  explicit ScalarFunction(const Computation& body);

  // Arguments keep their values from call to call.
  Element& argument(size_t number) { return values_[body_.parameters[number]]; }
  // The results are valid until the next call.
  std::span<const Element> Call();

 private:
  struct Step {
    ElementOp apply;
    Value result;
    Value operands[3];
  };

  const Computation& body_;
  bool only_element_ops_ = true;
  std::vector<Step> steps_;
  std::vector<Element> values_;
  std::vector<Element> results_;
};

// movement.cc
Tensor BitcastConvert(const Instruction& op, const Tensor& x);
Tensor Broadcast(const Instruction& op, const Tensor& x);
Tensor Concatenate(const Instruction& op, const Tensors& pieces);
Tensor DynamicSlice(const Instruction& op, const Tensors& operands);
Tensor DynamicUpdateSlice(Tensors operands);
Tensor Iota(const Instruction& op);
Tensor Pad(const Instruction& op, const Tensor& x, const Tensor& fill);
Tensor Reverse(const Instruction& op, const Tensor& x);
Tensor Slice(const Instruction& op, const Tensor& x);
Tensor Windows(const Instruction& op, const Tensor& x, const Tensor& fill);

// indexing.cc
Tensor Gather(const Instruction& op, const Tensor& x, const Tensor& indices);
Tensors Scatter(const Instruction& op, Tensors operands);
Tensors Sort(const Instruction& op, const Tensors& operands);
Tensors TopK(const Instruction& op, const Tensor& x);

// contraction.cc
Tensor Convolution(const Instruction& op, const Tensor& input, const Tensor& kernel);
Tensor Dot(const Instruction& op, const Tensor& lhs, const Tensor& rhs);
Tensor GroupedDot(const Instruction& op, const Tensors& operands);

// attention.cc
Tensors Attention(const Instruction& op, const Tensors& operands);
Tensors AttentionGradient(const Instruction& op, const Tensors& operands);

// reduction.cc
Tensors Reduce(const Instruction& op, const Tensors& operands);
Tensors ReduceWindow(const Instruction& op, const Tensors& operands);
Tensors RunningTotal(const Instruction& op, const Tensors& operands);
Tensor SelectAndScatter(const Instruction& op, const Tensor& x, const Tensor& source, const Tensor& initial);

// batch_norm.cc
Tensors BatchNormGrad(const Instruction& op, const Tensors& operands);
Tensor BatchNormInference(const Instruction& op, const Tensors& operands);
Tensors BatchNormTraining(const Instruction& op, const Tensors& operands);

// linear_algebra.cc: every op on a batch of matrices.
Tensors LinearAlgebra(const Instruction& op, const Tensors& operands);

// fft.cc
Tensor Fft(const Instruction& op, const Tensor& x);

// random_bits.cc
Tensors RandomBits(const Instruction& op, const Tensor& state);

}  // namespace hlofarm::compiler::interpreter
