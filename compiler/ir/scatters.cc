#include "compiler/ir/scatters.h"

#include <algorithm>

namespace hlofarm::compiler {

Collisions FindCollisions(const Instruction& scatter, const Dims& update_sizes) {
  const auto& attr = scatter.attr<IndexingAttr>();
  const Dims index_dims = OtherDims(std::ssize(update_sizes), attr.window_dims);
  Collisions found{.index_dims = Pick(index_dims, OtherDims(std::ssize(index_dims), attr.indices_batching_dims))};
  found.windows = Product(Pick(update_sizes, found.index_dims));
  if (attr.unique_indices || found.windows == 1) return {};
  const Shape& target = scatter.shapes()[0];
  const Dims windowed = WindowedDims(attr, target.rank());
  for (size_t place = 0; place < windowed.size(); ++place) {
    const int64_t size = update_sizes[attr.window_dims[place]];
    if (Contains(attr.index_map, windowed[place]) && size > 1 && size < target.dims[windowed[place]])
      found.window_dims.push_back(attr.window_dims[place]);
  }
  found.in_sequence = found.windows * Product(Pick(update_sizes, found.window_dims));
  return found;
}

bool ReturnsUpdates(const Computation& body) {
  return std::ranges::equal(body.results, std::span(body.parameters).last(body.results.size()));
}

}  // namespace hlofarm::compiler
