// Copies straight-line code so that it computes one tile of its values.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// Stands for the axis of a value that is not cut.
inline constexpr int64_t kWhole = -1;

// A value, or a tile of it along one axis.
struct Part {
  Value value = kNoValue;
  int64_t axis = kWhole;
};

// Returns the axis of each operand whose tile the op's tile along `axis` is computed from. Returns nothing if the op
// mixes or moves the elements along that axis.
std::optional<Dims> OperandAxes(const Computation& computation, const Instruction& op, int64_t axis);

// Where a tile lies along its axis. `start` is an s32 of the builder that it is used with.
struct TileBounds {
  Value start = kNoValue;
  int64_t size = 0;
};

// Returns the starts of a dynamic slice or update of the tile in an array of this rank.
Values StartsOfTile(Builder& builder, const TileBounds& tile, int rank, int64_t axis);

// Adds the instructions of `source` that compute the `wanted` parts, and returns those. `arguments` are values of the
// builder, each with the axis along which it is already cut. Returns nothing if a part depends on other tiles.
std::optional<Values> CopyTile(Builder& builder, const Computation& source, std::span<const Part> arguments,
                               std::span<const Part> wanted, const TileBounds& tile);

}  // namespace hlofarm::compiler
