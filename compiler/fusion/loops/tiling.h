// Cuts a fused loop into independent tiles. That is possible if no trip mixes the elements along some axis of the
// state, as in a loop under vmap. Each tile then makes all the trips on its own, with its state in the nearest memory.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// How a loop changes a part of its state.
enum class StateKind : uint8_t {
  kStacked,  // It is large, and each trip writes a slice of it that no trip reads, as a scan does with its output.
  kUpdated,  // It is large, and a trip may change only some of it.
  kOther,    // It is small, constant, or computed anew on each trip.
};
std::vector<StateKind> KindsOfState(const Instruction& loop);

// Tile i has `size` indices of the axis from min(i * size, extent - size) on. The last tile may thus overlap the one
// before, and both then write the same values.
struct Tiles {
  int64_t extent = 1;
  int64_t size = 1;

  int64_t count() const { return CeilDiv(extent, size); }
};

// An axis of the state's largest array.
struct TiledAxis {
  int64_t extent = 0;
  int64_t elements_per_index = 0;
};
std::vector<TiledAxis> AxesToTry(const Computation& kernel);

// What one tile computes. Its parameters are the kernel's operands and, if there are several tiles, the buffers of the
// kernel's results and the s32 start of the tile. It has the kernel's results, but writes only its own part of those
// that take over a parameter's buffer. The others are the same in every tile.
struct TileComputation {
  Computation computation;
  std::vector<Donation> donations;
  int in_place = 0;  // This many leading results take over the buffers of the leading operands.
};

TileComputation AsOneTile(const Computation& kernel);
// Returns nothing if some trip mixes the tiles.
std::optional<TileComputation> CutIntoTiles(const Computation& kernel, const Tiles& tiles);

}  // namespace hlofarm::compiler
