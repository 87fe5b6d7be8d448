// Tensors in NumPy's .npz format, by position as `numpy.savez(file, *arrays)` writes them: arr_0, arr_1, ...
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "base/tensor.h"

namespace hlofarm::runtime {

// Refuses an array of any other type or size than its shape in `expected`, before it is unpacked.
absl::StatusOr<std::vector<Tensor>> ReadNpz(std::string_view file, std::span<const Shape> expected);
// Returns an uncompressed archive. Equal tensors give equal bytes.
absl::StatusOr<std::string> WriteNpz(std::span<const Tensor> tensors);

// The rest is the header of one array, in the .npy format.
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
