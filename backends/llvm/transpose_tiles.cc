#include "backends/llvm/transpose_tiles.h"

#include <algorithm>
#include <bit>

#include "backends/llvm/conversions.h"
#include "backends/llvm/shuffles.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::backends {
namespace {

// The caches do as well with less than this in a matrix.
constexpr int64_t kMinMatrixElements = 1024;
// A square tile has this side while its elements take up to 4 bytes in all buffers together, and then half of it.
constexpr int64_t kTileSide = 64;
constexpr int kBytesForFullSide = 4;
constexpr int kMaxBytes = 32;
constexpr int kBankBytes = 4;
constexpr int kCacheLineBytes = 64;
constexpr int64_t kMinPrefetchedBytes = 512 << 10;

// Cuts a dimension into nearly equal parts of at most `limit`, and returns their size.
int64_t PartSize(int64_t size, int64_t limit, int lanes) {
  return std::min(RoundUp(size, lanes), RoundUp(CeilDiv(size, CeilDiv(size, limit)), kMaxTileLanes));
}

// Transposes a square of vectors in registers, by swapping ever smaller blocks across its diagonal.
void TransposeSquare(CodeBuilder& code, LanesList& vectors) {
  const int lanes = code.lanes();
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    for (int upper = 0; upper < lanes; ++upper) {
      if ((upper & distance) != 0) continue;
      const LanesList pair{vectors[upper], vectors[upper + distance]};
      for (const int side : {0, distance}) {
        vectors[upper + side] = Shuffle(
            code, pair, [&](int64_t lane) { return ((lane & distance) != 0 ? lanes : 0) + (lane & ~distance) + side; });
      }
    }
  }
}

KernelBuffer AddStackArray(CodeBuilder& code, Type type, int64_t count) {
  llvm::BasicBlock& entry = code.ir.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* array =
      llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(llvm::ArrayType::get(StoredType(code.ir, type), count));
  array->setAlignment(llvm::Align(kCacheLineBytes));
  return {array, {type, {count}}};
}

}  // namespace

bool TransposeTiles::Suit(const Computation& body, const IterationSpace& space) {
  const TransposeShape shape = FindTransposes(body, space).shape;
  return std::min(shape.rows, shape.columns) > kMaxShuffledStride && shape.rows * shape.columns >= kMinMatrixElements;
}

TransposeTiles::TransposeTiles(CodeBuilder& code, FusionEmitter& emitter, const IterationSpace& space)
    : code_(code), emitter_(emitter), transposes_(FindTransposes(emitter.body(), space)) {
  // Any transposes for which there is no room are read in place.
  int bytes = 0;
  Values buffered;
  for (const Value value : transposes_.values) {
    const int more = ByteWidth(emitter.body()[value].type());
    if (bytes + more > kMaxBytes) break;
    bytes += more;
    buffered.push_back(value);
  }
  transposes_.values = buffered;
  const auto [rows, row_stride, columns] = transposes_.shape;
  const int64_t side = bytes <= kBytesForFullSide ? kTileSide : kTileSide / 2;
  // A tile that is narrow one way is longer the other way.
  const auto limit_beside = [&](int64_t other) {
    return side * std::max<int64_t>(side / static_cast<int64_t>(std::bit_ceil<uint64_t>(other)), 1);
  };
  height_ = PartSize(rows, limit_beside(columns), code.lanes());
  width_ = PartSize(columns, limit_beside(rows), code.lanes());
  tiles_ = {space.count / (rows * row_stride), CeilDiv(rows, height_), row_stride / columns, CeilDiv(columns, width_)};
}

TransposeTiles::Place TransposeTiles::Locate(const Index& tile, const Index& row, const Index& column) {
  const auto [rows, row_stride, columns] = transposes_.shape;
  const Coordinates at = code_.algebra.Unflatten(tile, tiles_);
  Place place{.row = at[1] * height_ + row, .column = at[3] * width_ + column};
  place.position = (at[0] * rows + code_.algebra.Assume(place.row, rows)) * row_stride + at[2] * columns +
                   code_.algebra.Assume(place.column, columns);
  return place;
}

void TransposeTiles::Fill(const Index& tile, const Index& row, const Index& column,
                          std::span<const KernelBuffer> buffers, const Dims& strides) {
  const Index rows = row + code_.algebra.Lane(code_.lanes());
  const Index position = Locate(tile, rows, column).position;
  for (size_t slot = 0; slot < buffers.size(); ++slot) {
    Lanes stored = ToStored(code_, buffers[slot].shape.type, emitter_.At(transposes_.values[slot], position));
    code_.Store(buffers[slot], compiler::Offset({rows, column}, strides), stored, nullptr);
  }
}

void TransposeTiles::Drain(const Index& tile, const Index& row, const Index& column,
                           std::span<const KernelBuffer> buffers, const Dims& strides) {
  const Index columns = column + code_.algebra.Lane(code_.lanes());
  const Place place = Locate(tile, row, columns);
  code_.If(code_.InRange(place.row, transposes_.shape.rows), [&] {
    for (size_t slot = 0; slot < buffers.size(); ++slot) {
      Lanes stored = code_.Load(buffers[slot], compiler::Offset({row, columns}, strides));
      emitter_.Bind(transposes_.values[slot], {FromStored(code_, buffers[slot].shape.type, stored)});
    }
    emitter_.EmitResults(place.position, code_.InRange(place.column, transposes_.shape.columns));
  });
}

// The lines of a tile are too short for the hardware to prefetch. An operand of the results' size that is not read in
// step with them is taken to be the one that is transposed.
void TransposeTiles::Prefetch(const Index& tile, std::span<llvm::Value* const> addresses) {
  auto& ir = code_.ir;
  const Computation& body = emitter_.body();
  const std::vector<int> in_step = compiler::OverwritesOf(body).operands;
  const std::vector<Value> arrays = compiler::Concat(body.parameters, body.results);
  const Instruction& transpose = body[transposes_.values[0]];
  const MergedDims merged = MergeDims(body, transpose);
  for (int slot = 0; slot < std::ssize(arrays); ++slot) {
    const Shape& shape = body.shape(arrays[slot]);
    // An array of complex numbers has two parts at each position.
    const int64_t parts = shape.Count() == 2 * transpose.shape.Count() && shape.dims.back() == 2 ? 2 : 1;
    if (shape.Count() != parts * transpose.shape.Count() || shape.Bytes() < kMinPrefetchedBytes) continue;
    const bool is_source = slot < std::ssize(body.parameters) && !std::ranges::binary_search(in_step, slot);
    const int64_t bytes = (is_source ? height_ : width_) * parts * ByteWidth(shape.type);
    code_.Each(is_source ? width_ : height_, [&](const Index& line) {
      Index first = (is_source ? Locate(tile, 0, line) : Locate(tile, line, 0)).position;
      if (is_source) first = Offset(code_.algebra.Unflatten(first, merged.sizes), merged.strides);
      llvm::Value* start = code_.Address({addresses[slot], shape}, code_.Emit(code_.algebra.Unassumed(first) * parts));
      for (int64_t offset = 0; offset < bytes + kCacheLineBytes - 1; offset += kCacheLineBytes) {
        ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir.getPtrTy()},
                           {ir.CreatePtrAdd(start, ir.getInt64(std::min(offset, bytes - 1))), /*write=*/ir.getInt32(0),
                            /*locality=*/ir.getInt32(2), /*data=*/ir.getInt32(1)});
      }
    });
  }
}

void TransposeTiles::EmitOnCpu(const Index& tile, std::span<llvm::Value* const> addresses) {
  Prefetch(tile, addresses);
  const int lanes = code_.lanes();
  const Index lane = code_.algebra.Lane(lanes);
  const auto each = [&](int64_t outer, int64_t inner, const std::function<void(const Index&, const Index&)>& body) {
    code_.Each(outer,
               [&](const Index& first) { code_.Each(inner, [&](const Index& second) { body(first, second); }); });
  };
  std::vector<KernelBuffer> by_columns;
  std::vector<KernelBuffer> by_rows;
  for (const Value value : transposes_.values) {
    by_columns.push_back(AddStackArray(code_, emitter_.body()[value].type(), height_ * width_));
    by_rows.push_back(AddStackArray(code_, emitter_.body()[value].type(), height_ * width_));
  }
  each(width_, height_ / lanes,
       [&](const Index& column, const Index& chunk) { Fill(tile, chunk * lanes, column, by_columns, {1, height_}); });
  each(height_ / lanes, width_ / lanes, [&](const Index& down, const Index& across) {
    for (size_t slot = 0; slot < by_rows.size(); ++slot) {
      LanesList square;
      for (int line = 0; line < lanes; ++line)
        square.push_back(code_.Load(by_columns[slot], (across * lanes + line) * height_ + down * lanes + lane));
      TransposeSquare(code_, square);
      for (int line = 0; line < lanes; ++line)
        code_.Store(by_rows[slot], (down * lanes + line) * width_ + across * lanes + lane, square[line], nullptr);
    }
  });
  each(height_, width_ / lanes,
       [&](const Index& row, const Index& chunk) { Drain(tile, row, chunk * lanes, by_rows, {width_, 1}); });
}

void TransposeTiles::EmitOnGpu(const Launch& launch) {
  const int lanes = code_.lanes();
  const Index tile = BlockIndex(code_, launch.blocks);
  const Index thread = ThreadIndex(code_, launch.threads);
  // Padding spreads the elements of a row over the banks of shared memory.
  const int64_t pitch = height_ + std::max(kBankBytes / ByteWidth(emitter_.body()[transposes_.values[0]].type()), 1);
  std::vector<KernelBuffer> buffers;
  for (const Value value : transposes_.values)
    buffers.push_back(AddSharedArray(code_, emitter_.body()[value].type(), pitch * width_));
  EachInTurns(code_, height_ * width_ / lanes, thread, launch.threads, [&](const Index& number) {
    const auto [column, chunk] = code_.algebra.Divide(number, height_ / lanes);
    Fill(tile, chunk * lanes, column, buffers, {1, pitch});
  });
  AddBarrier(code_);
  EachInTurns(code_, height_ * width_ / lanes, thread, launch.threads, [&](const Index& number) {
    const auto [row, chunk] = code_.algebra.Divide(number, width_ / lanes);
    Drain(tile, row, chunk * lanes, buffers, {1, pitch});
  });
}

}  // namespace hlofarm::backends
