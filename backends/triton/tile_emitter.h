// Maps tiles between the arrays of a fusion, and emits them. A position is a row-major linear index.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/ir.h"
#include "backends/triton/kernels.h"
#include "base/status.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends::triton {

// Whether the op maps each element of an operand to one element of its result, so that a tile stays a tile.
bool PreservesTiles(Opcode opcode);

// Every tile has two axes, either of which may have length 1. A scalar has none.
enum class Axis : uint8_t { kNone, kDown, kAcross };

// The condition 0 <= index < size. Where it fails, a tile's elements are undefined and memory must not be accessed.
struct Bound {
  Index index;
  int64_t size = 0;
  HF_FIELDS(Bound, index, size);
};
using Bounds = std::vector<Bound>;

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
class TileEmitter {
 public:
  explicit TileEmitter(const Computation& body) : body_(body), rounds_(compiler::FindValuesToRound(body)) {}

  void Line(const std::string& statement);
  // Assigns the expression to a new variable, and returns its name.
  std::string Let(const std::string& expression);

  // Declares a scalar integer that lies in [0, count).
  Index Scalar(const std::string& expression, int64_t count) { return Declare(Let(expression), count, Axis::kNone); }
  // Declares the range [0, count) along an axis. `count` must be a power of two.
  Index Lanes(int64_t count, Axis axis);
  // Opens a loop, and returns its counter.
  Index BeginLoop(int64_t trips);
  void EndLoop() { scopes_.pop_back(); }
  // Returns `index` as a coordinate in a dimension of `size`. If it may be out of range, a bound is added.
  Index Within(const Index& index, int64_t size, Bounds& bounds);

  Tile At(Value value, const Index& position, const Bounds& bounds);
  // Supplies a value that the caller has computed, at these positions only.
  void Bind(Value value, const Index& position, const std::string& held) {
    scopes_.back().bound[value] = {position, held};
  }
  // Emits an operand for tl.dot. It has its stored type and the full size, and is zero outside its bounds.
  std::string Matrix(Value value, const Index& position, const Bounds& bounds, int64_t rows, int64_t columns);
  // Returns a range along the second axis that covers `length`. All reductions of that length share it.
  Index LanesAcross(int64_t length);

  // Stores each result at the position to which the epilogue moves the tile of `sources`.
  void StoreEpilogue(const Values& sources, const Index& position, const Bounds& bounds);
  // Emits the computation of a result, and returns the statement that stores it.
  std::string StoreStatement(int result, const Index& position, const Bounds& bounds);

  void Refuse(const std::string& reason) { status_.Update(Unsupported(reason)); }
  // Completes the kernel. Its parameters are the operands and then the results.
  absl::StatusOr<TritonSource> Finish(int64_t programs, const TritonTiling& tiling);
  // Completes a function that a kernel can call.
  absl::StatusOr<std::string> FinishFunction(std::string_view name, std::string_view parameters) const;

 private:
  struct Variable {
    std::string name;
    Axis axis;
  };
  // What has been emitted in the kernel, or up to an open loop.
  struct Scope {
    std::map<int, std::string> divisions;  // The variables that hold quotients and remainders, by atom.
    std::map<std::string, Tile> known;
    std::map<Value, std::pair<Index, std::string>> bound;
  };

  std::string Format(const Index& index);
  // Returns an expression for a tile of pointers.
  std::string Address(const std::string& pointer, const Index& position);
  // Returns the condition that all bounds hold, or an empty string if there are none.
  std::string Mask(const Bounds& bounds);
  // Keeps the bounds that share a variable with the position. The others cannot make it invalid.
  Bounds BoundsOn(const Index& position, Bounds bounds) const;

  Index Declare(std::string name, int64_t count, Axis axis);
  void CollectVariables(const Index& index, std::set<int>& atoms) const;
  std::vector<std::string> FormatTerms(const Index& index);
  bool VariesAlong(const Index& index, Axis axis) const;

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
  IndexAlgebra algebra_;
  std::deque<Variable> storage_;
  std::map<int, const Variable*> variables_;  // The key is the atom's number.
  std::string text_;
  int names_ = 0;
  std::vector<Scope> scopes_{1};
  std::map<int64_t, Index> lanes_across_;
  std::string combiners_;  // The source of the reductions' combining functions.
  absl::Status status_;
};

// Returns the statement that adds the matmul of `lhs` and `rhs` to the tile `sums`.
std::string MultiplyAdd(const Computation& body, const Instruction& dot, int sm, const std::string& lhs,
                        const std::string& rhs, const std::string& sums);

}  // namespace hlofarm::backends::triton
