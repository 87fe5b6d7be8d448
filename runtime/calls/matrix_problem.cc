#include "runtime/calls/matrix_problem.h"

namespace hlofarm::runtime {
namespace {

// The workspace of a divide-and-conquer method is up to five times the square of the short side.
constexpr int64_t kMaxSideToDivide = 20000;

bool NeedsSquare(Routine routine) {
  using enum Routine;
  return routine != kLu && routine != kQr && routine != kPivotedQr && routine != kHouseholderProduct &&
         routine != kApplyReflectors && routine != kSvd;
}

std::vector<std::byte*> AddressesOf(const std::vector<artifact::Place>& places, const CallSite& site) {
  std::vector<std::byte*> addresses;
  for (const artifact::Place& place : places) addresses.push_back(site.At(place));
  return addresses;
}

}  // namespace

std::string_view Name(Routine routine) {
  // clang-format off
  static constexpr std::string_view kNames[] = {
      "cholesky", "lu", "qr", "pivoted-qr", "householder-product", "apply-reflectors", "triangular-solve",
      "hessenberg", "tridiagonal", "tridiagonal-solve", "eigh", "svd", "eig", "schur"};
  // clang-format on
  return kNames[static_cast<int>(routine)];
}

double MatrixProblem::Work() const {
  // This is about how many times as long an iteration takes as a factorization.
  constexpr double kCostOfIterating = 16;
  const auto height = static_cast<double>(rows);
  if (routine == Routine::kTridiagonalSolve) return kCostOfIterating * height * right_hand_sides;
  return height * short_side() *
         (routine == Routine::kTriangularSolve ? right_hand_sides : columns + right_hand_sides) *
         (iterates() ? kCostOfIterating : 1);
}

std::vector<Shape> MatrixProblem::Shapes() const {
  const int64_t k = short_side();
  const Type real = RealType(type);
  const Type complex = real == Type::kF32 ? Type::kC64 : Type::kC128;
  const auto row = [](Type element, int64_t length) { return Shape{element, {1, length}}; };
  const Shape a{type, {rows, columns}};
  const Shape b{type, left_side ? Dims{rows, right_hand_sides} : Dims{right_hand_sides, rows}};
  switch (routine) {
    using enum Routine;
    case kCholesky: return {a, a};
    case kLu: return {a, a, row(Type::kS32, k)};
    case kQr: return {a, a, row(type, k)};
    case kPivotedQr: return {a, row(Type::kS32, columns), a, row(Type::kS32, columns), row(type, k)};
    case kHouseholderProduct: return {a, row(type, reflectors), a};
    case kApplyReflectors: return {a, row(type, reflectors), b, b};
    case kTriangularSolve: return {a, b, b};
    case kHessenberg: return {a, a, row(type, k - 1)};
    case kTridiagonal: return {a, a, row(real, k), row(real, k - 1), row(type, k - 1)};
    case kTridiagonalSolve: return {row(type, k), row(type, k), row(type, k), b, b};
    case kEigh: return {a, a, row(real, k)};
    case kSvd:
      if (!left_vectors) return {a, row(real, k)};
      return {a, row(real, k), {type, {rows, full_vectors ? rows : k}}, {type, {full_vectors ? columns : k, columns}}};
    case kEig: {
      std::vector<Shape> shapes{a, row(complex, k)};
      shapes.insert(shapes.end(), (left_vectors ? 1 : 0) + (right_vectors ? 1 : 0), a.WithType(complex));
      return shapes;
    }
    case kSchur: return right_vectors ? std::vector{a, a, row(complex, k), a} : std::vector{a, a, row(complex, k)};
  }
  return {};
}

bool MatrixProblem::FitsLibraries() const {
  if ((routine == Routine::kEigh || routine == Routine::kSvd) && short_side() > kMaxSideToDivide) return false;
  return batch <= INT32_MAX &&
         std::ranges::all_of(Shapes(), [](const Shape& shape) { return shape.Count() <= INT32_MAX; });
}

std::optional<CallInfo> MatrixProblem::Inspect(const std::vector<artifact::Place>& arrays, CallBounds& bounds) const {
  const bool is_sound = routine <= Routine::kSchur && IsLinearAlgebraType(type) &&
                        artifact::AreSizesOfAtLeast({batch, rows, columns, right_hand_sides, reflectors}, 1) &&
                        reflectors <= short_side() && (rows == columns || !NeedsSquare(routine)) &&
                        (rows >= columns || routine != Routine::kHouseholderProduct) &&
                        (left_side || routine != Routine::kTridiagonalSolve) &&
                        (left_vectors == right_vectors || routine != Routine::kSvd);
  if (!is_sound) return std::nullopt;
  const std::vector<Shape> shapes = Shapes();
  if (shapes.size() != arrays.size()) return std::nullopt;
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!bounds.Use(arrays[i], Shape{shapes[i].type, Join({batch}, shapes[i].dims)})) return std::nullopt;
  }
  return CallInfo{.name = Cat(Name(routine), " ", batch > 1 ? Cat(batch, "x") : "", rows, "x", columns)};
}

MatrixArrays::MatrixArrays(const MatrixProblem& problem, std::vector<std::byte*> starts) : starts_(std::move(starts)) {
  for (const Shape& shape : problem.Shapes()) shapes_.emplace_back(shape, shape.Bytes());
}

MatrixArrays::MatrixArrays(const MatrixProblem& problem, const std::vector<artifact::Place>& places,
                           const CallSite& site)
    : MatrixArrays(problem, AddressesOf(places, site)) {}

}  // namespace hlofarm::runtime
