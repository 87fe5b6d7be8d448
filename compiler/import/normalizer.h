// The builder that both readers fill. It verifies each instruction as it comes, and brings the ops that the
// texts may write in several ways into the IR's one form.
#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/import/context.h"
#include "compiler/import/types.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler::text {

// What a name in the text stands for. It is an array or a tuple, or a token if neither member is set.
struct Term {
  Value array = kNoValue;
  std::shared_ptr<const std::vector<Term>> elements;

  static Term Tuple(std::vector<Term> elements) {
    return {kNoValue, std::make_shared<const std::vector<Term>>(std::move(elements))};
  }
  // Calls `make_array` for each array of the type, in order.
  static Term OfType(const WrittenType& type, absl::FunctionRef<Value(const Shape&)> make_array);
};

void AppendArrays(const Term& term, Values& arrays);
Values ArraysOf(std::span<const Term> terms);

// An MLIR region or a called HLO computation: a body, and the values of the enclosing computation that it takes as its
// last parameters.
struct Region {
  Body body;
  Values captures;
};

class Normalizer : public Builder {
 public:
  explicit Normalizer(Context& context) : context_(context) {}

  Context& context() const { return context_; }
  // Throws a ReadError for an instruction that is not valid.
  Value Add(Instruction instruction) override;
  using Builder::Add;

  Term Parameters(const WrittenType& type) {
    return Term::OfType(type, [&](const Shape& shape) { return Parameter(shape); });
  }
  // Returns a placeholder for the result of an op that was refused, so that reading can go on.
  Term Placeholder(const WrittenType& type) {
    return Term::OfType(type,
                        [&](const Shape& shape) { return Builder::Add({.opcode = Opcode::kIota, .shape = shape}); });
  }
  bool Matches(const Term& term, const WrittenType& type) const;
  std::string Describe(const Term& term) const {
    if (term.elements) return Cat("a tuple of ", term.elements->size(), " with other elements");
    return term.array == kNoValue ? "a token" : shape(term.array).ToString();
  }

  // Parameters are numbered, and placed first, in the order given.
  Computation FinishWith(const Values& parameters, const Values& results);

  Value CheckedBroadcast(Value x, const Dims& result_dims, const Dims& placement);
  // Makes the index-vector dimension the last, and renumbers the batching dimensions to match.
  Value IndexVectorLast(Value indices, int64_t index_vector_dim, IndexingAttr& attr);
  Values While(Values state, const Region& condition, const Region& body, std::span<const Shape> results);
  // A pred index chooses the first branch when true.
  Values Conditional(Value index, std::span<const Region> branches, std::vector<Shape> results);

 private:
  Body Widen(const Region& region, const Values& own, const Values& shared, bool returns_shared);

  Context& context_;
  std::vector<const Instruction*> operands_;
};

}  // namespace hlofarm::compiler::text
