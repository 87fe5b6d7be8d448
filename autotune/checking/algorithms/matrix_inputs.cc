// Makes valid, well-conditioned operands for linear algebra. The parts of a matrix that its op must not read hold
// unrelated numbers.
#include <algorithm>
#include <cmath>

#include "autotune/checking/algorithms/families.h"
#include "compiler/interpreter/arrays.h"

namespace hlofarm::autotune::algorithms {
namespace {

using enum Opcode;

// A batch repeats after a prime number of matrices, which is smaller if they are large.
constexpr int64_t kDistinctSmallMatrices = 251;
constexpr int64_t kDistinctLargeMatrices = 3;
constexpr int64_t kMaxSmallElements = 1024;
// A random n x n matrix has a norm of less than 2 sqrt(n), so a diagonal of this many sqrt(n) dominates it.
constexpr double kDominance = 4;

// One matrix of an operand, while it is made.
struct Draft {
  std::span<Complex> elements;
  int64_t columns;

  int64_t rows() const { return std::ssize(elements) / columns; }
  Complex& At(int64_t row, int64_t column) const { return elements[row * columns + column]; }
};

void MakeDiagonalReal(const Draft& a) {
  for (int64_t i = 0; i < a.columns; ++i) a.At(i, i).imag(0);
}

// The other elements shrink, so that a diagonal of ones would dominate too.
void MakeDiagonalDominant(const Draft& a) {
  for (Complex& element : a.elements) element /= kDominance * std::sqrt(a.columns);
  for (int64_t i = 0; i < a.columns; ++i) a.At(i, i) += 1;
}

// 1 - tau v v^H is unitary if tau |v|^2 lies on the unit circle around 1.
void MakeTaus(const Draft& a, const Draft& taus, bool is_complex) {
  for (Complex& element : a.elements) element /= std::sqrt(a.rows());
  for (int64_t column = 0; column < taus.columns; ++column) {
    double squared_norm = 1;
    for (int64_t row = column + 1; row < a.rows(); ++row) squared_norm += std::norm(a.At(row, column));
    Complex& tau = taus.At(0, column);
    tau = (1.0 + std::polar(1.0, is_complex ? tau.real() : 0)) / squared_norm;
  }
}

void MakeValid(Opcode opcode, const std::vector<Draft>& operands, bool is_complex) {
  switch (opcode) {
    case kCholesky: MakeDiagonalReal(operands[0]); [[fallthrough]];
    case kTriangularSolve: return MakeDiagonalDominant(operands[0]);
    case kEigh:
    case kTridiagonal: return MakeDiagonalReal(operands[0]);
    case kApplyReflectors:
    case kHouseholderProduct: return MakeTaus(operands[0], operands[1], is_complex);
    case kPivotedQr: std::ranges::fill(operands[1].elements, 0); return;
    case kTridiagonalSolve:
      for (Complex& element : operands[1].elements) element += kDominance;
      operands[0].elements.front() = operands[2].elements.back() = 0;
      return;
    default: return;
  }
}

}  // namespace

std::vector<Tensor> PeriodsOfMatrices(const compiler::Computation& computation, const compiler::Instruction& op) {
  const std::vector<Shape> shapes = computation.ShapesOf(op.operands);
  const int64_t batch = Product(std::span(shapes[0].dims).first(BatchRank(op, shapes[0])));
  const auto is_small = [&](const Shape& shape) { return shape.Count() / batch <= kMaxSmallElements; };
  const int64_t distinct =
      std::min(batch, std::ranges::all_of(shapes, is_small) ? kDistinctSmallMatrices : kDistinctLargeMatrices);
  Random random(0);
  std::vector<std::vector<Complex>> numbers;
  for (const Shape& shape : shapes)
    std::ranges::generate(numbers.emplace_back(shape.Count() / batch * distinct),
                          [&] { return random.Number(shape.type); });
  for (int64_t matrix = 0; matrix < distinct; ++matrix) {
    std::vector<Draft> drafts;
    for (size_t slot = 0; slot < shapes.size(); ++slot) {
      const int64_t count = shapes[slot].Count() / batch;
      drafts.push_back({std::span(numbers[slot]).subspan(matrix * count, count), shapes[slot].dims.back()});
    }
    MakeValid(op.opcode, drafts, IsComplex(shapes[0].type));
  }
  std::vector<Tensor> periods;
  for (size_t slot = 0; slot < shapes.size(); ++slot) {
    const Shape shape{shapes[slot].type, {std::ssize(numbers[slot])}};
    periods.push_back(IsInteger(shape.type) ? Tensor(shape) : compiler::interpreter::Narrow(numbers[slot], shape));
  }
  return periods;
}

}  // namespace hlofarm::autotune::algorithms
