#pragma once

#include <vector>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler::attention {

// Copies chosen instructions of a computation into a builder, and remembers what each value has become. Unlike Rewrite,
// it lets its user name the old values. It must outlive neither of the two.
class Copier {
 public:
  Copier(const Computation& source, Builder& builder)
      : source_(source), builder_(builder), copies_(source.size(), kNoValue) {}

  bool Has(Value value) const { return copies_[value] != kNoValue; }
  Value& operator[](Value value) { return copies_[value]; }
  template <typename List>
  Values Of(const List& values) const {
    return ListOf<Values>(values, [&](Value value) { return copies_[value]; });
  }

  void CopyParameters() {
    for (const Value parameter : source_.parameters) {
      builder_.SetOrigin(source_[parameter].origin);
      copies_[parameter] = builder_.Parameter(source_.shape(parameter));
    }
  }
  // The operands must have their copies. It does nothing if the value has one too.
  void Copy(Value value) {
    if (Has(value)) return;
    Instruction op = source_[value];
    op.operands = Of(op.operands);
    copies_[value] = builder_.Add(std::move(op));
  }

 private:
  const Computation& source_;
  Builder& builder_;
  std::vector<Value> copies_;
};

}  // namespace hlofarm::compiler::attention
