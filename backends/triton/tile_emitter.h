#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/triton/kernel_writer.h"
#include "backends/triton/source.h"
#include "backends/triton/tile_indexing.h"
#include "base/status.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends::triton {

// The variables of the kernel that hold one tile.
struct Tile {
  std::string held;
  std::string stored;            // It is empty until the tile has been rounded to its type.
  bool is_zero_outside = false;  // Whether the elements outside its bounds are zero.
};

// Emits tiles of a fusion's values. The caller asks for a tile by its positions (row-major linear indices), and the ops
// that compute it follow from those, so views cost nothing and any kernel can fuse any producer.
//
// The body must pass CheckComputation and outlive the emitter. The first op that cannot be tiled makes Finish fail.
class TileEmitter : public KernelWriter {
 public:
  // The caller ensures that all readers of `unrounded` see the same number, so it is not rounded here.
  explicit TileEmitter(const Computation& body, Value unrounded = compiler::kNoValue)
      : body_(body), rounds_(compiler::FindValuesToRound(body, unrounded)) {}

  Tile At(Value value, const Index& position, const Bounds& bounds);
  // Supplies a value that the caller has computed, at these positions only.
  void Bind(Value value, const Index& position, const std::string& held) {
    scopes_.back().bound[value] = {position, held};
  }
  // Emits an operand for tl.dot. It has its stored type and the full size, and is zero outside its bounds.
  std::string Matrix(Value value, const Index& position, const Bounds& bounds, int64_t rows, int64_t columns);
  // Returns a range along the second axis that covers `length`. All reductions of that length share it.
  Index LanesAcross(int64_t length);

  Index BeginLoop(const std::string& trips, int64_t max_trips);
  void EndLoop();

  // Stores each result at the position to which the epilogue moves the tile of `sources`.
  void StoreEpilogue(const Values& sources, const Index& position, const Bounds& bounds);
  // Emits the computation of a result, and returns the statement that stores it.
  std::string StoreStatement(int result, const Index& position, const Bounds& bounds);

  void Refuse(const std::string& reason) { status_.Update(Unsupported(reason)); }
  // Completes the kernel. Its parameters are the operands, the results and, if `scratch` names a type, the scratch.
  absl::StatusOr<TritonSource> Finish(int64_t programs, const TritonTiling& tiling, const std::string& scratch = "");

 private:
  struct Scope {
    std::map<std::string, Tile> known;
    std::map<Value, std::pair<Index, std::string>> bound;
  };

  Tile Compute(Value value, const Index& position, const Bounds& bounds);
  Tile FromStored(Type type, const std::string& stored);
  Tile Rounded(Type type, const Tile& tile);
  Tile Load(const Instruction& parameter, const Index& position, const Bounds& bounds);
  Tile Convert(const Tile& tile, Type from, Type to);
  Tile Elementwise(const Instruction& op, const Index& position, const Bounds& bounds);
  Tile Piece(Value operand, Coordinates at, Bounds bounds, const Tile& elsewhere);
  Tile Reduce(const Instruction& op, const Index& position, Bounds bounds);

  const Computation& body_;
  const std::vector<bool> rounds_;  // For each value, whether its excess precision is dropped at once.
  std::vector<Scope> scopes_{1};
  std::map<int64_t, Index> lanes_across_;
  std::string combiners_;  // The source of the reductions' combining functions.
  absl::Status status_;
};

// Returns the statement that adds the matmul of `lhs` and `rhs` to the tile `sums`.
std::string MultiplyAdd(const Computation& body, const Instruction& dot, int sm, const std::string& lhs,
                        const std::string& rhs, const std::string& sums);

}  // namespace hlofarm::backends::triton
