#pragma once

#include <span>
#include <vector>

#include "compiler/interpreter/element.h"

namespace hlofarm::compiler::interpreter {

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

  void CallOnTensors();

  const Computation& body_;
  bool only_element_ops_ = true;
  std::vector<Step> steps_;
  std::vector<Element> values_;
  std::vector<Element> results_;
};

}  // namespace hlofarm::compiler::interpreter
