// The header of one array in NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "base/shape.h"
#include "base/status.h"

namespace hlofarm::runtime {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Describes the elements that follow a header.
struct NpyHeader {
  std::string type_code;  // NumPy's code without the byte order, such as "f4".
  bool big_endian = false;
  bool fortran_order = false;
  Dims dims;

  // Returns whether the elements can be read as this type.
  bool Holds(Type type) const;
  // Returns the spelling of HLO, such as "f32[2,3]", if HLO has the type.
  std::string ToString() const;
};

// Parses the Python dictionary that follows the magic, the version and the length.
absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view dictionary);
// Returns all that comes before the elements.
std::string WriteNpyHeader(const Shape& shape);

}  // namespace hlofarm::runtime
