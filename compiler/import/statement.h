// One op as either text writes it. The readers know syntax and names; what an op means is decided here, once.
#pragma once

#include <vector>

#include "compiler/import/attribute_list.h"
#include "compiler/import/normalizer.h"

namespace hlofarm::compiler::text {

// The parts of an op's text, with its operands and bodies looked up.
struct Statement {
  explicit Statement(Syntax syntax) : syntax(syntax), attributes(syntax) {}
  // Keeps the memory for the next statement.
  void Clear() {
    origin = {};
    operands.clear();
    attributes.Clear();
    regions.clear();
    types.clear();
  }

  Syntax syntax;
  std::string_view name;
  Origin origin;
  std::vector<Term> operands;
  AttributeList attributes;
  std::vector<Region> regions;
  std::vector<WrittenType> types;  // The types of the results. HLO has exactly one.
};

bool IsKnownOp(std::string_view name);

// Adds the statement's instructions, and returns a term for each of its types. On an error, it reports that to the
// context and returns placeholders.
std::vector<Term> Lower(Statement& statement, Normalizer& out);

}  // namespace hlofarm::compiler::text
