// Multiplies thin matrices. A block computes one tile of the result, which spans its short sides. A thread keeps a
// square of 4 by 4 sums. Where a tile has few squares, slices of the threads share out the terms, and their sums are
// added in a fixed order.
//
// The struct `Dot` describes the problem:
//   Sum                              The type of the sums, which is unsigned for integers.
//   kM, kN, kK                       The sides of a matmul.
//   kTileRows, kTileColumns, kDepth  The tile, and the terms that shared memory holds at a time. All are multiples
//   of 4. kSlices, kThreads                There is at least one thread for each square of each slice. Lhs, Rhs, Out
//   Each describes the matrices of one array:
//     Element                        Their type, which casts to and from Sum.
//     kByRows, kLineStride           Whether the contiguous lines are rows or columns, and how far apart they are.
//     kLanes                         1, 2 or 4. It divides the start and the length of every line.
//     Start(matrix)                  The offset of a member of the batch.
#pragma once

#include "backends/kernels.cuh"
#include "backends/narrow_floats.cuh"

namespace hlofarm::kernels {

inline constexpr int kSquareSide = 4;
inline constexpr int kWidestAccess = 16;

// Neighbouring elements, which are loaded or stored at once.
template <typename T, int kLanes>
struct alignas(sizeof(T) * kLanes < kWidestAccess ? sizeof(T) * kLanes : kWidestAccess) Neighbours {
  T at[kLanes];
};

// Holds this many bytes as whole words. The compiler would take narrow elements apart as soon as it loads them, and so
// wait for each load in turn.
template <int kBytes>
struct Words : Neighbours<u32, kBytes / sizeof(u32)> {};
template <>
struct Words<2> : Neighbours<u16, 1> {};
template <>
struct Words<1> : Neighbours<u8, 1> {};

template <typename T>
struct Square {
  T at[kSquareSide][kSquareSide];
};

// Moves a tile of a matrix between global memory, shared memory and registers. In shared memory it has the type of the
// sums, and the same contiguous side as in global memory.
template <typename Dot, typename Matrix, int kRows, int kColumns>
class MatrixTile {
  using Sum = Dot::Sum;
  using Element = Matrix::Element;
  using Stored = Neighbours<Element, Matrix::kLanes>;
  using Raw = Words<sizeof(Stored)>;
  using Held = Neighbours<Sum, Matrix::kLanes>;
  using Quad = Neighbours<Sum, kSquareSide>;
  static constexpr int kLines = Matrix::kByRows ? kRows : kColumns;
  static constexpr int kLength = Matrix::kByRows ? kColumns : kRows;
  static constexpr int kAccesses = kLines * kLength / Matrix::kLanes;
  static constexpr int kTurns = (kAccesses - 1) / Dot::kThreads + 1;

 public:
  // The sums that it takes in shared memory. A gap after every four lines puts the squares in different banks.
  static constexpr int kSize = kLines * (kLength + 1);

  // One thread's share of a tile.
  struct Share {
    Raw turns[kTurns];
  };

  // The tile starts at this row and column of a matrix with `rows` and `columns`.
  __device__ MatrixTile(s64 matrix, s64 row, s64 column, s64 rows, s64 columns)
      : start_(Matrix::Start(matrix) +
               (Matrix::kByRows ? row * Matrix::kLineStride + column : column * Matrix::kLineStride + row)),
        lines_(AtMost(Matrix::kByRows ? rows - row : columns - column, kLines)),
        length_(AtMost(Matrix::kByRows ? columns - column : rows - row, kLength)) {}

  // What lies past the matrix becomes zero.
  __device__ Share Fetch(const Element* array) const {
    Share share{};
    EachAccess([&](int turn, int line, int along) {
      if (Holds(line, along)) share.turns[turn] = *reinterpret_cast<const Raw*>(array + Offset(line, along));
    });
    return share;
  }

  __device__ static void Keep(const Share& share, Sum* shared) {
    EachAccess([&](int turn, int line, int along) {
      *reinterpret_cast<Held*>(shared + Place(line, along)) = Cast<Sum>(WithBits<Stored>(share.turns[turn]));
    });
  }

  // Adds the tiles of all slices, which lie one after another, and stores the totals.
  __device__ void StoreTotals(const Sum* shared, Element* array) const {
    EachAccess([&](int /*turn*/, int line, int along) {
      if (!Holds(line, along)) return;
      Held totals = *reinterpret_cast<const Held*>(shared + Place(line, along));
      for (int slice = 1; slice < Dot::kSlices; ++slice) {
        const Held sums = *reinterpret_cast<const Held*>(shared + slice * kSize + Place(line, along));
#pragma unroll
        for (int lane = 0; lane < Matrix::kLanes; ++lane) totals.at[lane] += sums.at[lane];
      }
      // Indexing whole words keeps the compiler from splitting the store.
      reinterpret_cast<Raw*>(array)[static_cast<u64>(Offset(line, along)) / Matrix::kLanes] =
          WithBits<Raw>(Cast<Element>(totals));
    });
  }

  __device__ static Square<Sum> Read(const Sum* shared, int row, int column) {
    Square<Sum> square;
#pragma unroll
    for (int line = 0; line < kSquareSide; ++line) {
      const Quad quad = *reinterpret_cast<const Quad*>(shared + PlaceOfSquare(row, column) + line * kLength);
#pragma unroll
      for (int lane = 0; lane < kSquareSide; ++lane) Entry(square, line, lane) = quad.at[lane];
    }
    return square;
  }

  __device__ static void Write(Square<Sum> square, Sum* shared, int row, int column) {
#pragma unroll
    for (int line = 0; line < kSquareSide; ++line) {
      Quad quad;
#pragma unroll
      for (int lane = 0; lane < kSquareSide; ++lane) quad.at[lane] = Entry(square, line, lane);
      *reinterpret_cast<Quad*>(shared + PlaceOfSquare(row, column) + line * kLength) = quad;
    }
  }

 private:
  __device__ static int AtMost(s64 count, int limit) { return count < limit ? static_cast<int>(count) : limit; }
  __device__ static int Place(int line, int along) { return line * kLength + (line & -kSquareSide) + along; }
  __device__ static int PlaceOfSquare(int row, int column) {
    return Matrix::kByRows ? row * (kLength + 1) + column : column * (kLength + 1) + row;
  }
  __device__ static Sum& Entry(Square<Sum>& square, int line, int lane) {
    return Matrix::kByRows ? square.at[line][lane] : square.at[lane][line];
  }
  __device__ bool Holds(int line, int along) const { return line < lines_ && along < length_; }
  __device__ s64 Offset(int line, int along) const { return start_ + line * Matrix::kLineStride + along; }

  template <typename To, typename From>
  __device__ static Neighbours<To, Matrix::kLanes> Cast(Neighbours<From, Matrix::kLanes> from) {
    Neighbours<To, Matrix::kLanes> to;
#pragma unroll
    for (int lane = 0; lane < Matrix::kLanes; ++lane) to.at[lane] = static_cast<To>(from.at[lane]);
    return to;
  }

  // Shares out the tile so that neighbouring threads take neighbouring elements.
  template <typename Visit>
  __device__ static void EachAccess(const Visit& visit) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const u32 first = (turn * Dot::kThreads + threadIdx.x) * Matrix::kLanes;
      if ((turn + 1) * Dot::kThreads <= kAccesses || first < kLines * kLength)
        visit(turn, first / kLength, first % kLength);
    }
  }

  const s64 start_;
  const int lines_;  // This and the length count only what lies inside the matrix.
  const int length_;
};

template <typename Sum>
__device__ void AddProduct(const Square<Sum>& left, const Square<Sum>& right, Square<Sum>& sums) {
#pragma unroll
  for (int i = 0; i < kSquareSide * kSquareSide * kSquareSide; ++i) {
    const int term = i / (kSquareSide * kSquareSide), row = i / kSquareSide % kSquareSide, column = i % kSquareSide;
    sums.at[row][column] += left.at[row][term] * right.at[term][column];
  }
}

template <typename Dot>
__device__ void MultiplyThin(const typename Dot::Lhs::Element* lhs, const typename Dot::Rhs::Element* rhs,
                             typename Dot::Out::Element* out) {
  using Sum = Dot::Sum;
  using Left = MatrixTile<Dot, typename Dot::Lhs, Dot::kTileRows, Dot::kDepth>;
  using Right = MatrixTile<Dot, typename Dot::Rhs, Dot::kDepth, Dot::kTileColumns>;
  using Result = MatrixTile<Dot, typename Dot::Out, Dot::kTileRows, Dot::kTileColumns>;
  constexpr u32 kSquaresDown = Dot::kTileRows / kSquareSide;
  constexpr u32 kSquaresAcross = Dot::kTileColumns / kSquareSide;
  constexpr u32 kTilesDown = (Dot::kM - 1) / Dot::kTileRows + 1;
  constexpr u32 kTilesAcross = (Dot::kN - 1) / Dot::kTileColumns + 1;
  // The results take the place of the operands.
  constexpr int kOperandsSize = Left::kSize + Right::kSize;
  constexpr int kResultsSize = Dot::kSlices * Result::kSize;
  alignas(kWidestAccess) __shared__ Sum shared[kOperandsSize > kResultsSize ? kOperandsSize : kResultsSize];

  const s64 first_column = s64{blockIdx.x % kTilesAcross} * Dot::kTileColumns;
  const s64 first_row = s64{blockIdx.x / kTilesAcross % kTilesDown} * Dot::kTileRows;
  const s64 matrix = blockIdx.x / (kTilesAcross * kTilesDown);
  const int column = threadIdx.x % kSquaresAcross * kSquareSide;
  const int row = threadIdx.x / kSquaresAcross % kSquaresDown * kSquareSide;
  const int slice = threadIdx.x / (kSquaresAcross * kSquaresDown);

  Square<Sum> totals{};
#pragma unroll 1
  for (s64 first_term = 0; first_term < Dot::kK; first_term += Dot::kDepth) {
    const auto left = Left(matrix, first_row, first_term, Dot::kM, Dot::kK).Fetch(lhs);
    const auto right = Right(matrix, first_term, first_column, Dot::kK, Dot::kN).Fetch(rhs);
    Left::Keep(left, shared);
    Right::Keep(right, shared + Left::kSize);
    __syncthreads();
    // Each panel is summed from zero, which keeps the rounding error of a long sum small.
    Square<Sum> sums{};
#pragma unroll 2
    for (int term = slice * kSquareSide; slice < Dot::kSlices && term < Dot::kDepth; term += Dot::kSlices * kSquareSide)
      AddProduct(Left::Read(shared, row, term), Right::Read(shared + Left::kSize, term, column), sums);
#pragma unroll
    for (int i = 0; i < kSquareSide * kSquareSide; ++i)
      totals.at[i / kSquareSide][i % kSquareSide] += sums.at[i / kSquareSide][i % kSquareSide];
    __syncthreads();
  }
  if (slice < Dot::kSlices) Result::Write(totals, shared + slice * Result::kSize, row, column);
  __syncthreads();
  Result(matrix, first_row, first_column, Dot::kM, Dot::kN).StoreTotals(shared, out);
}

}  // namespace hlofarm::kernels
