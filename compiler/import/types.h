// Types as the texts write them, with the tuples and tokens that the IR lacks.
#pragma once

#include <span>
#include <vector>

#include "base/shape.h"
#include "compiler/import/scanner.h"

namespace hlofarm::compiler::text {

class Context;

struct WrittenType {
  enum class Kind : uint8_t { kArray, kToken, kTuple };

  Kind kind = Kind::kArray;
  Shape shape;
  std::vector<WrittenType> elements;
  Dims minor_to_major;  // It is empty for a row-major layout.

  std::string ToString() const;
};

// Returns the arrays in these types, in order.
std::vector<Shape> ArraysIn(std::span<const WrittenType> types);
// Returns for each type the number of arrays before it, followed by their total number.
std::vector<int64_t> FirstArrays(std::span<const WrittenType> types);

// Reads a type in the scanner's syntax. One that is valid but not supported, such as a dynamic shape, is reported to
// the context and replaced by a placeholder, so that reading can go on to find the other refusals.
WrittenType ReadType(Scanner& in, Context& context);

}  // namespace hlofarm::compiler::text
