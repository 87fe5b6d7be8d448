// Shape rules of the ops on batches of matrices.
#include <algorithm>

#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler {
namespace {

int64_t Rows(const Shape& matrix) { return matrix.dims[matrix.rank() - 2]; }
int64_t Columns(const Shape& matrix) { return matrix.dims.back(); }

// Returns the shape that has an array of these sizes in the place of each matrix.
Shape Each(const Shape& matrix, const Dims& sizes) {
  return {matrix.type, Join(Dims(matrix.dims.begin(), matrix.dims.end() - 2), sizes)};
}

absl::Status CheckMatrices(const Shape& matrix) {
  HF_REQUIRE(matrix.rank() >= 2, matrix.ToString(), " is not a batch of matrices");
  return absl::OkStatus();
}

absl::Status CheckSquare(const Shape& matrix) {
  HF_REQUIRE(matrix.rank() >= 2 && Rows(matrix) == Columns(matrix), matrix.ToString(),
             " is not a batch of square matrices");
  return absl::OkStatus();
}

absl::Status CheckOperand(std::string_view what, const Shape& actual, const Shape& expected) {
  HF_REQUIRE(actual == expected, what, " should be ", expected.ToString(), ", not ", actual.ToString());
  return absl::OkStatus();
}

// Checks the first two operands, which hold reflectors as a qr gives them. The last reflectors may be left out.
absl::Status CheckReflectors(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckMatrices(op[0]));
  int64_t count = std::min(Rows(op[0]), Columns(op[0]));
  if (op[1].rank() > 0) count = std::min(count, op[1].dims.back());
  return CheckOperand("the scale factors", op[1], Each(op[0], {count}));
}

// Checks an operand that a square matrix of the first operand's rows multiplies, and that is shaped like the result.
absl::Status CheckOtherSide(const OpView& op, bool left_side) {
  const Shape& other = op[op.size() - 1];
  Shape expected = Each(op[0], {Rows(op[0]), Rows(op[0])});
  const int free_dim = expected.rank() - (left_side ? 1 : 2);
  if (other.rank() == expected.rank()) expected.dims[free_dim] = other.dims[free_dim];
  HF_REQUIRE(other == expected, "the right-hand side ", other.ToString(), " does not match ", op[0].ToString());
  return op.Gives(expected);
}

std::vector<Shape> SvdShapes(SingularVectors vectors, const Shape& matrix) {
  const int64_t rows = Rows(matrix);
  const int64_t columns = Columns(matrix);
  const int64_t diagonal = std::min(rows, columns);
  const Shape values = Each(matrix, {diagonal}).WithType(RealType(matrix.type));
  if (vectors == SingularVectors::kNone) return {values};
  const bool full = vectors == SingularVectors::kFull;
  return {values, Each(matrix, {rows, full ? rows : diagonal}), Each(matrix, {full ? columns : diagonal, columns})};
}

absl::StatusOr<std::vector<Shape>> EigShapes(Opcode opcode, const EigenvectorsAttr& attr, const Shape& matrix) {
  HF_ASSIGN_OR_RETURN(const Type complex, ComplexOf(RealType(matrix.type)));
  const Shape values = Each(matrix, {Rows(matrix)}).WithType(complex);
  const size_t vectors = (attr.left ? 1 : 0) + (attr.right ? 1 : 0);
  if (opcode == Opcode::kEig) return Concat({values}, std::vector(vectors, matrix.WithType(complex)));
  HF_REQUIRE(!attr.left, "it has no left vectors");
  return Concat({matrix, values}, std::vector(vectors, matrix));
}

}  // namespace

absl::StatusOr<std::vector<Shape>> DecompositionShapes(Opcode opcode, const Attributes& attributes,
                                                       const Shape& matrix) {
  using enum Opcode;
  const bool takes_rectangles = opcode == kLu || opcode == kQr || opcode == kPivotedQr || opcode == kSvd;
  HF_RETURN_IF_ERROR(takes_rectangles ? CheckMatrices(matrix) : CheckSquare(matrix));
  const Type real = RealType(matrix.type);
  const Shape diagonal = Each(matrix, {std::min(Rows(matrix), Columns(matrix))});
  const Shape subdiagonal = Each(matrix, {std::max<int64_t>(Rows(matrix) - 1, 0)});
  switch (opcode) {
    case kCholesky: return std::vector{matrix};
    case kLu: return std::vector{matrix, diagonal.WithType(Type::kS32)};
    case kQr: return std::vector{matrix, diagonal};
    case kPivotedQr: return std::vector{matrix, Each(matrix, {Columns(matrix)}).WithType(Type::kS32), diagonal};
    case kHessenberg: return std::vector{matrix, subdiagonal};
    case kTridiagonal: return std::vector{matrix, diagonal.WithType(real), subdiagonal.WithType(real), subdiagonal};
    case kEigh: return std::vector{matrix, diagonal.WithType(real)};
    case kSvd: return SvdShapes(std::get<SvdAttr>(attributes).vectors, matrix);
    case kEig:
    case kSchur: return EigShapes(opcode, std::get<EigenvectorsAttr>(attributes), matrix);
    default: HF_FATAL(Name(opcode), " is not a decomposition");
  }
}

absl::Status CheckApplyReflectors(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckReflectors(op));
  return CheckOtherSide(op, op.instruction.attr<ReflectorsAttr>().left_side);
}

absl::Status CheckDecomposition(const OpView& op) {
  const Opcode opcode = op.instruction.opcode;
  HF_ASSIGN_OR_RETURN(const std::vector<Shape> results,
                      DecompositionShapes(opcode, op.instruction.any_attributes(), op[0]));
  if (opcode == Opcode::kPivotedQr) HF_RETURN_IF_ERROR(CheckOperand("the marks of leading columns", op[1], results[1]));
  return op.Gives(results);
}

absl::Status CheckHouseholderProduct(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckReflectors(op));
  HF_REQUIRE(Rows(op[0]) >= Columns(op[0]), op[0].ToString(), " has more columns than rows");
  return op.Gives(op[0]);
}

absl::Status CheckTriangularSolve(const OpView& op) {
  HF_RETURN_IF_ERROR(CheckSquare(op[0]));
  return CheckOtherSide(op, op.instruction.attr<TriangularSolveAttr>().left_side);
}

absl::Status CheckTridiagonalSolve(const OpView& op) {
  const Shape& b = op[3];
  HF_RETURN_IF_ERROR(CheckMatrices(b));
  for (size_t i = 0; i < 3; ++i) HF_RETURN_IF_ERROR(CheckOperand("each diagonal", op[i], Each(b, {Rows(b)})));
  return op.Gives(b);
}

}  // namespace hlofarm::compiler
