#pragma once

#include <vector>

#include "backends/llvm/fusion_emitter.h"
#include "backends/llvm/gpu/threads.h"

namespace hlofarm::backends {

inline constexpr int kMaxTileLanes = 16;

// Emits a kernel that transposes, one tile at a time. First the lanes run along the operand's last dimension, and fill
// a buffer in the cache or in shared memory. Then they run along that of the results, and read the buffer. On a GPU,
// the number of lanes must divide both dimensions. The constructor's arguments must outlive the object.
class TransposeTiles {
 public:
  // Whether the kernel has a transpose that is large enough in both dimensions.
  static bool Suit(const Computation& body, const IterationSpace& space);

  TransposeTiles(CodeBuilder& code, FusionEmitter& emitter, const IterationSpace& space);

  int64_t count() const { return Product(tiles_); }
  // `addresses` are those of the operands, then of the results.
  void EmitOnCpu(const Index& tile, std::span<llvm::Value* const> addresses);
  // Each block takes one tile.
  void EmitOnGpu(const Launch& launch);

 private:
  // The position of an element of a tile, and its row and column in the whole matrix.
  struct Place {
    Index position;
    Index row;
    Index column;
  };
  Place Locate(const Index& tile, const Index& row, const Index& column);
  void Prefetch(const Index& tile, std::span<llvm::Value* const> addresses);
  // These take one vector. A buffer holds the tile's element at `row * strides[0] + column * strides[1]`.
  void Fill(const Index& tile, const Index& row, const Index& column, std::span<const KernelBuffer> buffers,
            const Dims& strides);
  void Drain(const Index& tile, const Index& row, const Index& column, std::span<const KernelBuffer> buffers,
             const Dims& strides);

  CodeBuilder& code_;
  FusionEmitter& emitter_;
  Transposes transposes_;
  int64_t height_;
  int64_t width_;
  Dims tiles_;  // The numbers of tiles: before the rows, along them, between them and the columns, and along those.
};

}  // namespace hlofarm::backends
