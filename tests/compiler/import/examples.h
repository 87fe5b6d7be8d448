// Helpers for tests that read a small program and run it.
#pragma once

#include <string>
#include <vector>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {

// Returns the results of a program without parameters, as HLO writes them.
inline std::string ResultsOf(std::string_view program) {
  std::string text;
  for (const Tensor& result : Must(Evaluate(Parse(program), {}))) {
    if (!text.empty()) text += " ";
    AppendLiteral(text, result);
  }
  return text;
}

inline std::string ErrorIn(std::string_view program) { return ErrorOf(ReadModule(AsModule(program))); }

// Returns an MLIR function whose ops start on line 2 and leave its result in %r.
inline std::string Function(std::string_view ops, std::string_view type) {
  return Cat("func.func @main() -> tensor<", type, "> {\n", ops, "\nreturn %r : tensor<", type, ">\n}\n");
}

}  // namespace hlofarm::compiler
