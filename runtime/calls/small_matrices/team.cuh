// The threads that work on one small matrix together, and their views of its workspace.
#pragma once

#include "runtime/calls/small_matrices/numbers.cuh"

namespace hlofarm::runtime::small {

// A strided view of a workspace. A vector is a matrix of one row.
template <typename Number>
struct Matrix {
  Number* data;
  int rows;
  int columns;
  int row_stride;
  int column_stride;

  __device__ Number& operator()(int row, int column) const { return data[row * row_stride + column * column_stride]; }
  __device__ Number& operator[](int column) const { return data[column * column_stride]; }

  __device__ Matrix Transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  __device__ Matrix TransposedIf(bool condition) const { return condition ? Transposed() : *this; }
  __device__ Matrix Rows(int first, int count) const {
    return {data + first * row_stride, count, columns, row_stride, column_stride};
  }
  __device__ Matrix FirstColumns(int count) const { return {data, rows, count, row_stride, column_stride}; }
  __device__ Matrix UpsideDown() const { return {&(*this)(rows - 1, 0), rows, columns, -row_stride, column_stride}; }
  // Returns a column, from the row `first` down, as a vector.
  __device__ Matrix Column(int column, int first = 0) const {
    return Rows(first, rows - first).Transposed().Rows(column, 1);
  }
};

// The numbers from `at` up to `last` in steps of kStep, as a range that is its own iterator.
template <int kStep>
struct Steps {
  int at;
  int last;

  __device__ Steps begin() const { return *this; }
  __device__ int end() const { return last; }
  __device__ int operator*() const { return at; }
  __device__ void operator++() { at += kStep; }
  __device__ bool operator!=(int limit) const { return at < limit; }
};

// What a result keeps of each number.
enum class Stored { kWhole, kRealPart, kIndex };

// One thread's view of a team of kThreads, which stand in rows of kAcross. Each target derives a class that adds:
//
//   // Makes the writes of each thread visible to the others.
//   void Sync();
//   // Says whether the mask is set for this matrix, or for any that is worked on in step with it.
//   bool AnyUnfinished(mask);
//   // Returns the `x` of the thread whose place in the row differs by this bit. All of the row must call it.
//   Real FromPartner(Real x, int bit);
//   // These two also sync.
//   void Load(int array, Matrix<Number> to);
//   void Store(int array, Matrix<Number> from, Stored stored = Stored::kWhole);
template <typename Number, int kThreads, int kAcross>
class TeamMember {
 public:
  static constexpr int kRowThreads = kAcross;

  __device__ TeamMember(int rank, Number* workspace) : rank_(rank), free_(workspace) {}

  __device__ bool leads() const { return kThreads == 1 || rank_ == 0; }
  __device__ bool leads_row() const { return rank_ % kAcross == 0; }
  // Returns this thread's share of a loop.
  __device__ Steps<kThreads> Share(int first, int last) const { return {first + rank_ % kThreads, last}; }
  // These return its share of the outer and the inner of two loops.
  __device__ Steps<kThreads / kAcross> Outer(int first, int last) const {
    return {first + rank_ % kThreads / kAcross, last};
  }
  __device__ Steps<kAcross> Inner(int first, int last) const { return {first + rank_ % kAcross, last}; }

  // An odd stride spreads a column over the banks of shared memory, and over the sets of a cache.
  __device__ Matrix<Number> Allocate(int rows, int columns) {
    const Matrix<Number> matrix{free_, rows, columns, columns | 1, 1};
    free_ += rows * matrix.row_stride;
    return matrix;
  }
  __device__ Matrix<Number> AllocateColumnMajor(int rows, int columns) { return Allocate(columns, rows).Transposed(); }
  __device__ const Number* first_free() const { return free_; }

 private:
  int rank_;
  Number* free_;
};

// Gives each thread of a row the sum of all their `x`.
template <typename Team, typename Real>
__device__ Real SumAcross(const Team& team, Real x) {
  for (int bit = 1; bit < Team::kRowThreads; bit *= 2) x += team.FromPartner(x, bit);
  return x;
}
template <typename Team, typename Real>
__device__ Complex<Real> SumAcross(const Team& team, Complex<Real> x) {
  return Complex<Real>(SumAcross(team, x.re), SumAcross(team, x.im));
}

}  // namespace hlofarm::runtime::small
