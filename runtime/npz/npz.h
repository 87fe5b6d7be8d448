// Tensors in NumPy's .npz format, by position as `numpy.savez(file, *arrays)` writes them: arr_0, arr_1, ...
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/tensor.h"

namespace hlofarm::runtime {

// Refuses an array of any other type or size than its shape in `expected`, before it is unpacked.
absl::StatusOr<std::vector<Tensor>> ReadNpz(std::string_view file, std::span<const Shape> expected);
// Returns an uncompressed archive. Equal tensors give equal bytes.
absl::StatusOr<std::string> WriteNpz(std::span<const Tensor> tensors);

}  // namespace hlofarm::runtime
