#include "backends/triton/kernel_writer.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/strings.h"

namespace hlofarm::backends::triton {

void KernelWriter::Line(const std::string& statement) {
  Append(text_, std::string(4 * divisions_.size(), ' '), statement, "\n");
}

std::string KernelWriter::Let(const std::string& expression) {
  std::string name = Cat("t", names_++);
  Line(Cat(name, " = ", expression));
  return name;
}

Index KernelWriter::Declare(std::string name, int64_t count, Axis axis) {
  if (count == 1) return 0;
  Variable& variable = storage_.emplace_back(std::move(name), axis);
  // The algebra only compares the addresses of its variables.
  Index index = algebra_.Variable(reinterpret_cast<llvm::Value*>(&variable), {0, count - 1}, axis != Axis::kNone);
  variables_[index.terms[0].atom] = &variable;
  return index;
}

Index KernelWriter::Scalar(const std::string& expression, int64_t count) {
  return Declare(Let(expression), count, Axis::kNone);
}

Index KernelWriter::Lanes(int64_t count, Axis axis) {
  return Declare(Let(Cat("tl.arange(0, ", count, axis == Axis::kDown ? ")[:, None]" : ")[None, :]")), count, axis);
}

Index KernelWriter::OpenLoop(const std::string& trips, int64_t max_trips) {
  std::string counter = Cat("t", names_++);
  Line(Cat("for ", counter, " in range(", trips, "):"));
  divisions_.push_back(std::map(divisions_.back()));
  return Declare(std::move(counter), max_trips, Axis::kNone);
}

void KernelWriter::CloseLoop() { divisions_.pop_back(); }

Index KernelWriter::Within(const Index& index, int64_t size, Bounds& bounds) {
  if (!algebra_.IsWithin(index, size)) bounds.push_back({algebra_.Unassumed(index), size});
  return algebra_.Assume(index, size);
}

// Terms come in the order in which their variables were declared, so loop-invariant ones come first.
std::vector<std::string> KernelWriter::FormatTerms(const Index& index) {
  const Index plain = algebra_.Unassumed(index);
  std::vector<std::string> terms;
  if (plain.constant != 0) terms.push_back(Cat(plain.constant));
  for (const auto& [number, factor] : plain.terms) {
    const compiler::Atom atom = algebra_.atom(number);
    if (atom.kind != compiler::Atom::Kind::kValue && !divisions_.back().contains(number)) {
      const std::string name =
          Let(Cat(Format(atom.operand), atom.kind == compiler::Atom::Kind::kQuotient ? " // " : " % ", atom.divisor));
      divisions_.back()[number] = name;
    }
    const std::string& name =
        atom.kind == compiler::Atom::Kind::kValue ? variables_.at(number)->name : divisions_.back()[number];
    terms.push_back(factor == 1 ? name : Cat(name, " * ", factor));
  }
  return terms;
}

std::string KernelWriter::Format(const Index& index) {
  const Index plain = algebra_.Unassumed(index);
  if (plain.terms.empty()) return Cat("tl.full((), ", plain.constant, ", tl.int32)");
  return Cat("(", absl::StrJoin(FormatTerms(plain), " + "), ")");
}

std::string KernelWriter::Address(const std::string& pointer, const Index& position) {
  std::vector<std::string> terms = FormatTerms(position);
  if (!algebra_.Varies(algebra_.Unassumed(position))) terms.emplace_back("tl.zeros((1, 1), tl.int32)");
  return Cat(pointer, " + ", absl::StrJoin(terms, " + "));
}

std::string KernelWriter::Mask(const Bounds& bounds) {
  std::vector<std::string> conditions;
  for (const auto& [index, size] : bounds) {
    const compiler::Range range = algebra_.RangeOf(index);
    if (range.low < 0) conditions.push_back(Cat("(", Format(index), " >= 0)"));
    if (range.high >= size || range.low >= 0) conditions.push_back(Cat("(", Format(index), " < ", size, ")"));
  }
  return absl::StrJoin(conditions, " & ");
}

void KernelWriter::CollectVariables(const Index& index, std::set<int>& atoms) const {
  for (const compiler::Term& term : index.terms) {
    const compiler::Atom& atom = algebra_.atom(term.atom);
    if (atom.kind == compiler::Atom::Kind::kValue) {
      atoms.insert(term.atom);
    } else {
      CollectVariables(atom.operand, atoms);
    }
  }
}

Bounds KernelWriter::BoundsOn(const Index& position, Bounds bounds) const {
  std::set<int> used;
  CollectVariables(position, used);
  std::erase_if(bounds, [&](const Bound& bound) {
    std::set<int> bounded;
    CollectVariables(bound.index, bounded);
    return std::ranges::none_of(bounded, [&](int atom) { return used.contains(atom); });
  });
  return bounds;
}

bool KernelWriter::VariesAlong(const Index& index, Axis axis) const {
  std::set<int> used;
  CollectVariables(index, used);
  return std::ranges::any_of(used, [&](int atom) { return variables_.at(atom)->axis == axis; });
}

}  // namespace hlofarm::backends::triton
