// Reads the ops inside an MLIR function, in pretty and in generic form.
#pragma once

#include <functional>
#include <vector>

#include "compiler/import/context.h"
#include "compiler/import/types.h"

namespace hlofarm::compiler::text {

// An argument of a function or a block.
struct BlockArgument {
  std::string_view name;
  WrittenType type;
  std::string_view attributes;  // The text includes the braces, and is empty if there are no attributes.
};

// Looks up what an op names outside its function. Such things may be defined later in the text.
struct ModuleSymbols {
  // Returns the body for a call of the named function with these shapes.
  std::function<Body(std::string_view name, const std::vector<Shape>& parameters, const std::vector<Shape>& results)>
      callee;
  // Returns the index of the place in the user's program that a location names, or -1.
  std::function<int32_t(std::string_view location)> source;
};

// Reads (%a: TYPE {attributes} loc(...), ...).
std::vector<BlockArgument> ReadArguments(Scanner& in, Context& context);
// Reads { ... }, whose arguments either came before it or follow its label.
Computation ReadFunctionBody(Scanner& in, Context& context, const ModuleSymbols& module,
                             std::vector<BlockArgument>& arguments);

}  // namespace hlofarm::compiler::text
