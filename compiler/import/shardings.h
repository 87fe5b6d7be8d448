// Finds the annotations that spread a model over several devices. Those that mean one device change nothing.
#pragma once

#include "compiler/import/attribute_list.h"
#include "compiler/import/context.h"

namespace hlofarm::text {

// Tells the context of the devices in the attributes of a module, a function, a parameter, a result or an op.
void NoteShardings(const AttributeList& attributes, Context& context, int32_t source = -1);

// Passes over such attributes in MLIR's braces, notes their devices, and gives their text.
std::string_view ReadAnnotations(Scanner& in, Context& context);

// Tells the context of the devices in one value: a sharding in XLA's or Shardy's spelling, or anything that holds such.
void NoteSharding(std::string_view value, Context& context, int32_t source = -1);

// The same for a mesh of Shardy's, written as <["x"=2, "y"=4], device_ids=[...]>.
void NoteMesh(std::string_view mesh, Context& context, int32_t source = -1);

}  // namespace hlofarm::text
