#include "compiler/ir/shape_rules.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "compiler/ir/limits.h"

namespace hlofarm::compiler {
namespace {

// Long lists are told apart by their first difference.
absl::Status CheckSameShapes(std::string_view what, std::span<const Shape> actual, std::span<const Shape> expected) {
  if (std::ranges::equal(actual, expected)) return absl::OkStatus();
  if (std::max(actual.size(), expected.size()) <= 4) {
    return Invalid(what, " should be ", ToString(expected), ", not ", ToString(actual));
  }
  HF_REQUIRE(actual.size() == expected.size(), what, " should have ", expected.size(), " arrays, not ", actual.size());
  const auto [found, wanted] = std::ranges::mismatch(actual, expected);
  return Invalid(what, " should have ", wanted->ToString(), " as array ", found - actual.begin(), ", not ",
                 found->ToString());
}

bool DilationFits(int64_t size, int64_t dilation) { return size <= 1 || dilation <= kMaxElements / (size - 1); }

}  // namespace

std::vector<Shape> OpView::OperandShapes(size_t first) const {
  std::vector<Shape> shapes;
  for (const Instruction* operand : operands.subspan(first)) shapes.push_back(operand->shape);
  return shapes;
}

absl::Status OpView::Gives(const Shape& expected) const { return Gives(std::span(&expected, 1)); }

absl::Status OpView::Gives(std::span<const Shape> expected) const {
  return CheckSameShapes("the result", instruction.shapes(), expected);
}

absl::Status OpView::BodyIs(size_t body, std::span<const Shape> parameters, std::span<const Shape> results) const {
  const Computation& called = *instruction.bodies[body];
  HF_RETURN_IF_ERROR(CheckSameShapes("the called computation's input", called.ShapesOf(called.parameters), parameters));
  return CheckSameShapes("the called computation's result", called.ShapesOf(called.results), results);
}

std::string ToString(const Dims& dims) { return Cat("[", absl::StrJoin(dims, ","), "]"); }

std::string ToString(std::span<const Shape> shapes) {
  if (shapes.size() == 1) return shapes[0].ToString();
  const auto append = [](std::string* text, const Shape& shape) { text->append(shape.ToString()); };
  return Cat("(", absl::StrJoin(shapes, ", ", append), ")");
}

bool IsWithinLimit(const Dims& sizes, int64_t limit) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count)) return false;
  }
  return count <= limit;
}

absl::Status CheckDims(std::string_view what, const Dims& dims, int64_t rank) {
  for (auto dim = dims.begin(); dim != dims.end(); ++dim) {
    HF_REQUIRE(*dim >= 0 && *dim < rank, what, ": an array of rank ", rank, " has no dimension ", *dim);
    HF_REQUIRE(std::find(dims.begin(), dim, *dim) == dim, what, ": dimension ", *dim, " is named twice");
  }
  return absl::OkStatus();
}

absl::Status CheckIncreasingDims(std::string_view what, const Dims& dims, int64_t rank) {
  HF_RETURN_IF_ERROR(CheckDims(what, dims, rank));
  HF_REQUIRE(std::ranges::is_sorted(dims), what, " must increase, and ", ToString(dims), " do not");
  return absl::OkStatus();
}

absl::StatusOr<Dims> WindowPositions(std::span<const WindowDim> window, const Dims& input) {
  HF_REQUIRE(window.size() == input.size(), "the window should have ", input.size(), " dimensions, not ",
             window.size());
  Dims positions;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    const WindowDim& entry = window[dim];
    HF_REQUIRE(entry.size >= 0 && entry.stride > 0 && entry.base_dilation > 0 && entry.window_dilation > 0,
               "the window's size, stride and dilations must be positive in dimension ", dim);
    HF_REQUIRE(std::max({entry.size, entry.stride, entry.pad_low, entry.pad_high, entry.base_dilation,
                         entry.window_dilation}) <= kMaxElements &&
                   std::min(entry.pad_low, entry.pad_high) >= -kMaxElements &&
                   DilationFits(input[dim], entry.base_dilation) && DilationFits(entry.size, entry.window_dilation),
               "the window reaches past the limit of ", kMaxElements, " elements in dimension ", dim);
    positions.push_back(entry.Positions(input[dim]));
  }
  return positions;
}

}  // namespace hlofarm::compiler
