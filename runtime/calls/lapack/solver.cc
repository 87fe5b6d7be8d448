// LAPACK is column-major. Where a routine has a form for the transpose, it gets the row-major memory as it is.
#include "runtime/calls/lapack/solver.h"

#include <complex>
#include <limits>
#include <memory_resource>

#include "runtime/calls/lapack/lapack_calls.h"
#include "runtime/calls/lapack/lu.h"
#include "runtime/calls/lapack/stages.h"
#include "runtime/calls/lapack/transpose.h"

namespace hlofarm::runtime {
namespace {

bool CanTransposeInPlace(const Shape& shape) { return shape.dims[0] == shape.dims[1] || Contains(shape.dims, 1); }

// It owns LAPACK's work arrays, which the matrices of a batch use in turn. Not thread-safe.
template <typename T>
class Solver {
 public:
  Solver(const Lapack& lapack, const MatrixProblem& problem, const MatrixArrays& arrays, std::span<std::byte> copies,
         int threads)
      : lapack_(lapack), problem_(problem), arrays_(arrays), threads_(threads), copies_(copies.data(), copies.size()) {}

  void Solve(int64_t matrix) {
    matrix_ = matrix;
    copies_.release();
    // With an infinity or a NaN, LAPACK may print a complaint, or iterate for very long.
    if ((problem_.iterates() && !IsFinite()) || !RunRoutine()) {
      for (int array = problem_.routine == Routine::kTridiagonalSolve ? 4 : 1; array < arrays_.size(); ++array) {
        std::fill_n(At<Real>(array), arrays_.shape(array).Bytes() / sizeof(Real), kNan);
      }
    }
  }

 private:
  using Real = decltype(std::real(T()));
  using Complex = std::complex<Real>;
  static constexpr bool kIsComplex = std::is_same_v<T, Complex>;
  static constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();

  // Returns whether it succeeded.
  bool RunRoutine() {
    switch (problem_.routine) {
      using enum Routine;
      case kCholesky: return Cholesky();
      case kLu:
        std::copy_n(At(0), int64_t{m_} * n_, At(1));
        RowMajorLu<T>(lapack_, m_, n_, At(1), At<int>(2), Spare(LuPanelElements(m_, n_))).Factor();
        return true;
      case kQr: return Qr();
      case kPivotedQr: return PivotedQr();
      case kHouseholderProduct:
        return InPlace(0, 2, [&](T* a) { return WithWork(lapack_.orgqr, std::tuple(m_, n_, taus_, a, m_, At(1))); });
      case kApplyReflectors: return ApplyReflectors();
      case kTriangularSolve: return TriangularSolve();
      case kHessenberg:
        return InPlace(0, 1, [&](T* a) { return WithWork(lapack_.gehrd, std::tuple(n_, 1, n_, a, n_, At(2))); });
      case kTridiagonal: return Tridiagonal();
      case kTridiagonalSolve: return TridiagonalSolve();
      case kEigh: return Eigh();
      case kSvd: return Svd();
      case kEig: return Eig();
      case kSchur: return Schur();
    }
    return false;
  }

  template <typename Element = T>
  Element* At(int array) const {
    return arrays_.At<Element>(array, matrix_);
  }
  char Triangle() const { return problem_.lower ? 'L' : 'U'; }
  char TriangleOfTranspose() const { return problem_.lower ? 'U' : 'L'; }
  char Operation() const { return problem_.conjugates ? 'C' : problem_.transposes ? 'T' : 'N'; }
  static char Job(bool has_vectors) { return has_vectors ? 'V' : 'N'; }

  // Returns the first of a row's columns that lie in the triangle, and the one after the last.
  std::pair<int64_t, int64_t> ColumnsInTriangle(int64_t row) const {
    return {problem_.lower ? 0 : row, problem_.lower ? row + 1 : n_};
  }

  bool IsFinite() const {
    const bool is_hermitian = problem_.routine == Routine::kEigh;
    bool is_finite = true;
    for (int64_t i = 0; i < m_; ++i) {
      const T* const row = At(0) + i * n_;
      const auto [first, last] = is_hermitian ? ColumnsInTriangle(i) : std::pair<int64_t, int64_t>(0, n_);
      for (int64_t j = first; j < last; ++j) {
        is_finite &= std::isfinite(std::real(row[j])) && (std::isfinite(std::imag(row[j])) || (is_hermitian && i == j));
      }
    }
    return is_finite;
  }

  // Returns uninitialized memory that lasts until the next matrix.
  template <typename Element = T>
  Element* Spare(int64_t count) {
    return static_cast<Element*>(copies_.allocate(count * sizeof(Element), alignof(Element)));
  }
  T* ColumnMajor(int operand, T* to) {
    const Dims& dims = arrays_.shape(operand).dims;
    Transpose(At(operand), dims[1], dims[0], dims[1], to, dims[0]);
    return to;
  }
  T* ColumnMajorCopy(int operand) { return ColumnMajor(operand, Spare(arrays_.shape(operand).Count())); }
  // These two give the memory in which LAPACK computes a result, and then make the result from it.
  T* BeginResult(int result) {
    return CanTransposeInPlace(arrays_.shape(result)) ? At(result) : Spare(arrays_.shape(result).Count());
  }
  void EndResult(int result, const T* computed) {
    const Dims& dims = arrays_.shape(result).dims;
    Transpose(computed, dims[0], dims[1], dims[0], At(result), dims[1]);
  }

  // Calls `work` on a column-major copy of the operand, which then becomes the result.
  template <typename Work>
  bool InPlace(int operand, int result, const Work& work) {
    T* const a = ColumnMajor(operand, BeginResult(result));
    const bool has_succeeded = work(a);
    EndResult(result, a);
    return has_succeeded;
  }

  // Calls a function whose work array and its length come between `before` and `after`. The first call asks the length.
  template <typename Before, typename After = std::tuple<>>
  bool WithWork(Subroutine function, const Before& before, const After& after = {}) {
    if (work_ == nullptr) {
      T length = 0;
      std::apply(function, std::tuple_cat(before, std::tuple(&length, -1), after));
      // A float may hold less than the length that was stored in it.
      work_length_ = static_cast<int>(std::min<double>(std::real(length) * (1 + 0x1p-22) + 1, INT32_MAX));
      work_ = std::make_unique_for_overwrite<Real[]>(work_length_ * sizeof(T) / sizeof(Real));
    }
    return std::apply(function, std::tuple_cat(before, std::tuple(work_.get(), work_length_), after)) == 0;
  }

  // Returns the argument that only the function for complex numbers has: a work array of real ones.
  auto RealWork(int64_t length) {
    if constexpr (kIsComplex) {
      return std::tuple(Spare<Real>(length));
    } else {
      return std::tuple();
    }
  }

  bool Cholesky() {
    T* const a = At(1);
    const auto fill = [&](bool is_nan) {
      for (int64_t i = 0; i < n_; ++i) {
        const auto [first, last] = ColumnsInTriangle(i);
        T* const row = a + i * n_;
        std::fill(row, row + first, T(0));
        if (is_nan) std::fill(row + first, row + last, T(kNan));
        if (!is_nan) std::copy(At(0) + i * n_ + first, At(0) + i * n_ + last, row + first);
        std::fill(row + last, row + n_, T(0));
      }
    };
    fill(false);
    bool is_positive = lapack_.potrf(TriangleOfTranspose(), n_, a, n_) == 0;
    // OpenBLAS takes a NaN for positive.
    for (int64_t i = 0; i < n_; ++i) is_positive &= std::real(a[i * n_ + i]) > 0;
    if (!is_positive) fill(true);
    return true;
  }

  // OpenBLAS writes zeros where it should multiply a reflector by NaN.
  bool RestoreNans(T* a, const T* taus) const {
    for (int64_t k = 0; k < k_; ++k) {
      if (std::isnan(std::real(taus[k]))) std::fill(a + k * m_ + k + 1, a + (k + 1) * m_, T(kNan));
    }
    return true;
  }

  bool Qr() {
    return InPlace(
        0, 1, [&](T* a) { return WithWork(lapack_.geqrf, std::tuple(m_, n_, a, m_, At(2))) && RestoreNans(a, At(2)); });
  }

  bool PivotedQr() {
    std::copy_n(At<int>(1), n_, At<int>(3));
    return InPlace(0, 2, [&](T* a) {
      return WithWork(lapack_.geqp3, std::tuple(m_, n_, a, m_, At<int>(3), At(4)), RealWork(int64_t{2} * n_)) &&
             RestoreNans(a, At(4));
    });
  }

  bool ApplyReflectors() {
    const int rows = problem_.left_side ? m_ : sides_;
    const int columns = problem_.left_side ? sides_ : m_;
    const char operation = !problem_.transposes ? 'N' : kIsComplex ? 'C' : 'T';
    return InPlace(2, 3, [&](T* c) {
      return WithWork(lapack_.ormqr, std::tuple(problem_.left_side ? 'L' : 'R', operation, rows, columns, taus_,
                                                ColumnMajorCopy(0), m_, At(1), c, rows));
    });
  }

  bool TriangularSolve() {
    T* const b = At(2);
    const int64_t count = arrays_.shape(2).Count();
    std::copy_n(At(1), count, b);
    const char diagonal = problem_.unit_diagonal ? 'U' : 'N';
    // trsm would pack the whole triangle for one vector. trsv has no form that only conjugates.
    if (sides_ == 1 && !(problem_.left_side && problem_.conjugates)) {
      const char operation = !problem_.left_side ? Operation() : problem_.transposes ? 'N' : 'T';
      lapack_.trsv(TriangleOfTranspose(), operation, diagonal, n_, At(0), n_, b, 1);
      return true;
    }
    const int rows = problem_.left_side ? sides_ : n_;
    lapack_.trsm(problem_.left_side ? 'R' : 'L', TriangleOfTranspose(), Operation(), diagonal, rows,
                 static_cast<int>(count / rows), T(1), At(0), n_, b, rows);
    return true;
  }

  bool Tridiagonal() {
    return InPlace(0, 1, [&](T* a) {
      WithWork(lapack_.sytrd, std::tuple(Triangle(), n_, a, n_, At<Real>(2), At<Real>(3), At(4)));
      // LAPACK may leave rounding errors in the diagonal's imaginary parts.
      for (int64_t i = 0; i < n_; ++i) a[i * n_ + i] = At<Real>(2)[i];
      return true;
    });
  }

  bool TridiagonalSolve() {
    return InPlace(3, 4, [&](T* b) {
      return lapack_.gtsv(n_, sides_, ColumnMajorCopy(0) + 1, ColumnMajorCopy(1), ColumnMajorCopy(2), b, n_) == 0;
    });
  }

  bool SuitsStages() const { return InStages<T>::Suits(lapack_, problem_, At(0)); }

  bool Eigh() {
    const int integers = 3 + 5 * n_;
    const int reals = 1 + 5 * n_ + 2 * n_ * n_;
    const auto after = [&] {
      if constexpr (kIsComplex) {
        return std::tuple(Spare<Real>(reals), reals, Spare<int>(integers), integers);
      } else {
        return std::tuple(Spare<int>(integers), integers);
      }
    };
    return InPlace(0, 1, [&](T* a) {
      for (int64_t i = 0; i < n_; ++i) a[i * n_ + i] = std::real(a[i * n_ + i]);
      if (SuitsStages()) return InStages<T>(lapack_, n_, n_, a, threads_).Eigh(At<Real>(2));
      return WithWork(lapack_.syevd, std::tuple('V', Triangle(), n_, a, n_, At<Real>(2)), after());
    });
  }

  bool Svd() {
    const bool has_vectors = problem_.left_vectors;
    const char job = !has_vectors ? 'N' : problem_.full_vectors ? 'A' : 'S';
    T* const a = ColumnMajorCopy(0);
    T* const u = has_vectors ? BeginResult(2) : nullptr;
    T* const vh = has_vectors ? BeginResult(3) : nullptr;
    const int64_t k = k_;
    const int64_t reals = k * (has_vectors ? std::max(5 * k + 7, 2 * problem_.long_side() + 2 * k + 1) : 7);
    const bool has_converged =
        SuitsStages()
            ? InStages<T>(lapack_, m_, n_, a, threads_).Svd(At<Real>(1), u, vh)
            : WithWork(lapack_.gesdd,
                       std::tuple(job, m_, n_, a, m_, At<Real>(1), u, m_, vh, problem_.full_vectors ? n_ : k_),
                       std::tuple_cat(RealWork(reals), std::tuple(Spare<int>(8 * k))));
    if (has_vectors) EndResult(2, u);
    if (has_vectors) EndResult(3, vh);
    return has_converged;
  }

  // Calls `work` with the arguments that receive eigenvalues, which for a real matrix are two arrays of parts.
  template <typename Work>
  bool WithValues(int result, const Work& work) {
    if constexpr (kIsComplex) {
      return work(std::tuple(At(result)));
    } else {
      T* const parts = Spare(int64_t{2} * n_);
      if (!work(std::tuple(parts, parts + n_))) return false;
      for (int i = 0; i < n_; ++i) At<Complex>(result)[i] = {parts[i], parts[n_ + i]};
      return true;
    }
  }

  // For a pair of conjugate values, a real matrix's two columns are the real and the imaginary part of one vector.
  void EndEigenvectors(int result, const T* computed) {
    if constexpr (kIsComplex) {
      EndResult(result, computed);
    } else {
      for (int64_t j = 0; j < n_; ++j) {
        const bool is_pair = At<Complex>(1)[j].imag() != 0 && j + 1 < n_;
        for (int64_t i = 0; i < n_; ++i) {
          Complex* const entry = At<Complex>(result) + i * n_ + j;
          entry[0] = {computed[j * n_ + i], is_pair ? computed[(j + 1) * n_ + i] : 0};
          if (is_pair) entry[1] = std::conj(entry[0]);
        }
        if (is_pair) ++j;
      }
    }
  }

  bool Eig() {
    const int last = arrays_.size() - 1;
    const auto begin = [&](bool is_wanted, int result) {
      return !is_wanted ? nullptr : kIsComplex ? At(result) : Spare(int64_t{n_} * n_);
    };
    const auto matrix = std::tuple(Job(problem_.left_vectors), Job(problem_.right_vectors), n_, ColumnMajorCopy(0), n_);
    T* const left = begin(problem_.left_vectors, 2);
    T* const right = begin(problem_.right_vectors, last);
    const bool has_converged = WithValues(1, [&](const auto& values) {
      return WithWork(lapack_.geev, std::tuple_cat(matrix, values, std::tuple(left, n_, right, n_)),
                      RealWork(int64_t{2} * n_));
    });
    if (has_converged && left != nullptr) EndEigenvectors(2, left);
    if (has_converged && right != nullptr) EndEigenvectors(last, right);
    return has_converged;
  }

  bool Schur() {
    T* const z = problem_.right_vectors ? At(3) : nullptr;
    int sorted = 0;
    const bool has_converged = InPlace(0, 1, [&](T* a) {
      return WithValues(2, [&](const auto& values) {
        const auto matrix = std::tuple(Job(z != nullptr), 'N', nullptr, n_, a, n_, &sorted);
        return WithWork(lapack_.gees, std::tuple_cat(matrix, values, std::tuple(z, n_)),
                        std::tuple_cat(RealWork(n_), std::tuple(nullptr)));
      });
    });
    if (z != nullptr) EndResult(3, z);
    return has_converged;
  }

  const Lapack& lapack_;
  const MatrixProblem& problem_;
  const MatrixArrays& arrays_;
  const int threads_;
  const int m_ = static_cast<int>(problem_.rows);
  const int n_ = static_cast<int>(problem_.columns);
  const int k_ = std::min(m_, n_);
  const int sides_ = static_cast<int>(problem_.right_hand_sides);
  const int taus_ = static_cast<int>(problem_.reflectors);
  int64_t matrix_ = 0;
  std::pmr::monotonic_buffer_resource copies_;
  std::unique_ptr<Real[]> work_;
  int work_length_ = 0;
};

}  // namespace

int64_t LapackCopyBytes(const MatrixProblem& problem) {
  using enum Routine;
  const std::vector<Shape> shapes = problem.Shapes();
  const auto copy_of = [&](int array) { return CanTransposeInPlace(shapes[array]) ? 0 : shapes[array].Bytes(); };
  switch (problem.routine) {
    case kLu: return LuPanelElements(problem.rows, problem.columns) * ByteWidth(problem.type);
    case kQr:
    case kPivotedQr:
    case kHouseholderProduct: return copy_of(0);
    case kApplyReflectors: return shapes[0].Bytes() + copy_of(3);
    case kTridiagonalSolve: return 3 * shapes[0].Bytes() + copy_of(4);
    case kSvd: return shapes[0].Bytes() + (problem.left_vectors ? copy_of(2) + copy_of(3) : 0);
    case kEig: return shapes[0].Bytes() * (IsComplex(problem.type) ? 1 : std::ssize(shapes) - 1);
    default: return 0;
  }
}

void SolveWithLapack(const Lapack& lapack, const MatrixProblem& problem, const MatrixArrays& arrays,
                     std::span<std::byte> copies, int64_t begin, int64_t end, int threads) {
  // Small arrays come from here if there is nothing else, so that a small matrix needs no heap.
  alignas(std::max_align_t) std::byte on_stack[8 << 10];
  if (copies.size() < sizeof(on_stack) / 2) copies = on_stack;
  const auto solve = [&]<typename T>(T /*element*/) {
    Solver<T> solver(lapack, problem, arrays, copies, threads);
    for (int64_t matrix = begin; matrix < end; ++matrix) solver.Solve(matrix);
  };
  if (problem.type == Type::kF32) return solve(float{});
  if (problem.type == Type::kF64) return solve(double{});
  return problem.type == Type::kC64 ? solve(std::complex<float>()) : solve(std::complex<double>());
}

}  // namespace hlofarm::runtime
