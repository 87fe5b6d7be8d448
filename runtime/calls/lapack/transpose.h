// Turns row-major matrices into LAPACK's column-major ones, and back.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/shape.h"
#include "runtime/cpu/pool.h"

namespace hlofarm::runtime {

// Writes the transpose of the row-major matrix `from` to `to`. A stride is the distance from one row to the next.
// The two may be the same if the matrix is square, or a vector.
template <typename T>
void Transpose(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
  constexpr int64_t kSide = 16;
  constexpr int64_t kElementsWorthAThread = 1 << 15;
  if ((rows == 1 && to_stride == 1) || (columns == 1 && from_stride == 1)) {
    if (from != to) std::copy_n(from, rows * columns, to);
    return;
  }
  // A tile goes through a buffer, since its rows may all fall into one set of the cache.
  using Tile = T[kSide][kSide];
  const auto read = [&](int64_t top, int64_t left, Tile& tile) {
    for (int64_t i = 0; i < std::min(kSide, rows - top); ++i) {
      const T* const row = from + (top + i) * from_stride + left;
      for (int64_t j = 0; j < std::min(kSide, columns - left); ++j) tile[j][i] = row[j];
    }
  };
  const auto write = [&](int64_t top, int64_t left, const Tile& tile) {
    const int64_t length = std::min(kSide, rows - top);
    for (int64_t j = 0; j < std::min(kSide, columns - left); ++j) {
      T* const row = to + (left + j) * to_stride + top;
      // A constant length makes the copy inline.
      if (length == kSide) {
        std::copy_n(tile[j], kSide, row);
      } else {
        std::copy_n(tile[j], length, row);
      }
    }
  };
  ParallelFor(CeilDiv(rows, kSide), CeilDiv(kElementsWorthAThread, kSide * columns), [&](int64_t begin, int64_t end) {
    Tile tile;
    Tile opposite;
    for (int64_t top = begin * kSide; top < end * kSide; top += kSide) {
      for (int64_t left = from == to ? top : 0; left < columns; left += kSide) {
        read(top, left, tile);
        if (from == to) {
          read(left, top, opposite);
          write(left, top, opposite);
        }
        write(top, left, tile);
      }
    }
  });
}

}  // namespace hlofarm::runtime
