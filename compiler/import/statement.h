// One op as either text writes it. The readers know syntax and names; what an op means is decided here, once.
#pragma once

#include <vector>

#include "compiler/import/attribute_list.h"
#include "compiler/import/normalizer.h"

namespace hlofarm::text {

struct Statement {
  explicit Statement(Syntax syntax) : syntax(syntax), attributes(syntax) {}
  // Keeps the memory for the next statement.
  void Clear();

  Syntax syntax;
  std::string_view name;
  Origin origin;
  std::vector<Term> operands;
  AttributeList attributes;
  std::vector<Region> regions;
  std::vector<WrittenType> types;  // Of the results. HLO has exactly one.
};

bool IsKnownOp(std::string_view name);

// Adds the statement's instructions, and gives a term for each of its types. An error is reported to the context,
// and gives stand-ins.
std::vector<Term> Lower(Statement& statement, Normalizer& out);

}  // namespace hlofarm::text
