// Finds the annotations that spread a model over several devices. Those that mean one device change nothing.
#pragma once

#include "compiler/import/attribute_list.h"
#include "compiler/import/context.h"

namespace hlofarm::compiler::text {

// Records the devices named in the attributes of a module, a function, a parameter, a result or an op.
void NoteShardings(const AttributeList& attributes, Context& context, int32_t source = -1);

// Skips such attributes in MLIR's braces, records their devices, and returns their text.
std::string_view ReadAnnotations(Scanner& in, Context& context);

// Records the devices in one value: a sharding in XLA's or Shardy's spelling, or anything that contains one.
void NoteSharding(std::string_view value, Context& context, int32_t source = -1);

// Records the devices of a Shardy mesh, written as <["x"=2, "y"=4], device_ids=[...]>.
void NoteMesh(std::string_view mesh, Context& context, int32_t source = -1);

}  // namespace hlofarm::compiler::text
