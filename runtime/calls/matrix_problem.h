// Describes a factorization or a solve, for the external calls and the back ends that do linear algebra.
#pragma once

#include <string_view>

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// Each is the op of that name in compiler/ir/attributes.h. Artifacts store these numbers, so a new one must come last.
enum class Routine : uint8_t {
  kCholesky,
  kLu,
  kQr,
  kPivotedQr,
  kHouseholderProduct,
  kApplyReflectors,
  kTriangularSolve,
  kHessenberg,
  kTridiagonal,
  kTridiagonalSolve,
  kEigh,
  kSvd,
  kEig,
  kSchur,
};
std::string_view Name(Routine routine);

// One routine on each matrix of a batch. Its arrays are the op's operands and then its results.
struct MatrixProblem {
  Routine routine = Routine::kCholesky;
  Type type = Type::kF32;  // It is f32, f64, c64 or c128.
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  // The columns of the matrix that is solved for or multiplied, or its rows unless `left_side`.
  int64_t right_hand_sides = 1;
  int64_t reflectors = 1;  // The length of an operand of taus.
  bool lower = true;
  bool left_side = true;
  bool unit_diagonal = false;
  bool transposes = false;  // These two say what is done to a triangular matrix or to Q before it is used.
  bool conjugates = false;
  bool left_vectors = false;  // An svd gives both kinds or neither.
  bool right_vectors = false;
  bool full_vectors = false;
  HF_FIELDS(MatrixProblem, routine, type, batch, rows, columns, right_hand_sides, reflectors, lower, left_side,
            unit_diagonal, transposes, conjugates, left_vectors, right_vectors, full_vectors);

  int64_t short_side() const { return std::min(rows, columns); }
  int64_t long_side() const { return std::max(rows, columns); }
  // Whether it iterates until it converges, for which its matrix must be finite.
  bool iterates() const { return routine >= Routine::kEigh && routine <= Routine::kSchur; }
  // Returns the order of the number of multiply-adds for one matrix.
  double Work() const;
  // Returns the shape of each array for one matrix of the batch. A vector is a matrix of one row.
  std::vector<Shape> Shapes() const;
  // Whether the 32-bit integers of LAPACK and cuSOLVER can count one matrix's arrays and workspace.
  bool FitsLibraries() const;

  // Returns nothing if the problem is malformed or `arrays` are not its arrays.
  std::optional<CallInfo> Inspect(const std::vector<artifact::Place>& arrays, CallBounds& bounds) const;
};

inline bool IsLinearAlgebraType(Type type) {
  return type == Type::kF32 || type == Type::kF64 || type == Type::kC64 || type == Type::kC128;
}

// The addresses of a problem's arrays.
class MatrixArrays {
 public:
  MatrixArrays(const MatrixProblem& problem, std::vector<std::byte*> starts);
  MatrixArrays(const MatrixProblem& problem, const std::vector<artifact::Place>& places, const CallSite& site);

  // Returns the part of an array that belongs to one matrix of the batch.
  template <typename Element = std::byte>
  Element* At(int array, int64_t matrix) const {
    return reinterpret_cast<Element*>(starts_[array] + matrix * shapes_[array].second);
  }
  const Shape& shape(int array) const { return shapes_[array].first; }
  int size() const { return static_cast<int>(starts_.size()); }

 private:
  std::vector<std::byte*> starts_;
  std::vector<std::pair<Shape, int64_t>> shapes_;  // Each is beside its bytes.
};

}  // namespace hlofarm::runtime
