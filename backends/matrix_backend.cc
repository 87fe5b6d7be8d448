#include "backends/matrix_backend.h"

namespace hlofarm::backends {
namespace {

using runtime::MatrixProblem;
using runtime::Routine;

std::optional<Routine> RoutineOf(const Computation& computation) {
  const Instruction* op = compiler::FindAlgorithm(computation);
  for (int number = 0; op != nullptr && number <= static_cast<int>(Routine::kSchur); ++number) {
    const auto routine = static_cast<Routine>(number);
    if (Name(routine) == Name(op->opcode)) return routine;
  }
  return std::nullopt;
}

void ReadAttributes(const compiler::Attributes& attributes, MatrixProblem& problem) {
  if (const auto* cholesky = std::get_if<compiler::CholeskyAttr>(&attributes)) {
    problem.lower = cholesky->lower;
  } else if (const auto* triangle = std::get_if<compiler::TriangleAttr>(&attributes)) {
    problem.lower = triangle->lower;
  } else if (const auto* solve = std::get_if<compiler::TriangularSolveAttr>(&attributes)) {
    problem.lower = solve->lower;
    problem.left_side = solve->left_side;
    problem.unit_diagonal = solve->unit_diagonal;
    problem.transposes = solve->transpose_a != compiler::Transposition::kNone;
    problem.conjugates = solve->transpose_a == compiler::Transposition::kAdjoint && IsComplex(problem.type);
  } else if (const auto* reflectors = std::get_if<compiler::ReflectorsAttr>(&attributes)) {
    problem.left_side = reflectors->left_side;
    problem.transposes = reflectors->adjoint;
    problem.conjugates = reflectors->adjoint && IsComplex(problem.type);
  } else if (const auto* svd = std::get_if<compiler::SvdAttr>(&attributes)) {
    problem.left_vectors = problem.right_vectors = svd->vectors != compiler::SingularVectors::kNone;
    problem.full_vectors = svd->vectors == compiler::SingularVectors::kFull;
  } else if (const auto* vectors = std::get_if<compiler::EigenvectorsAttr>(&attributes)) {
    problem.left_vectors = vectors->left;
    problem.right_vectors = vectors->right;
  }
}

}  // namespace

bool MatrixBackend::Considers(const CompileUnit& unit) const {
  const options::DeviceKind device = unit.target().device();
  return info().device.value_or(device) == device && RoutineOf(unit.computation).has_value();
}

std::optional<options::Refusal> MatrixBackend::Refuses(const CompileUnit& unit) const {
  const MatrixProblem problem = ProblemOf(unit);
  if (!runtime::IsLinearAlgebraType(problem.type)) {
    return MakeRefusal(options::Refusal::Kind::kRefusedType, "it has no linear algebra in ", Name(problem.type));
  }
  if (!problem.FitsLibraries()) {
    return MakeRefusal(options::Refusal::Kind::kRefusedShape, "the sizes are beyond its 32-bit integers");
  }
  return RefusesProblem(problem, unit.target());
}

MatrixProblem MatrixBackend::ProblemOf(const CompileUnit& unit) {
  const Instruction& op = *compiler::FindAlgorithm(unit.computation);
  const std::vector<Shape> operands = unit.computation.ShapesOf(op.operands);
  MatrixProblem problem{.routine = *RoutineOf(unit.computation), .type = operands[0].type};
  ReadAttributes(op.any_attributes(), problem);
  const bool is_tridiagonal = op.opcode == Opcode::kTridiagonalSolve;
  const Dims& a = operands[is_tridiagonal ? operands.size() - 1 : 0].dims;
  problem.batch = Product(std::span(a).first(a.size() - 2));
  problem.rows = a[a.size() - 2];
  problem.columns = is_tridiagonal ? problem.rows : a.back();
  if (op.opcode == Opcode::kHouseholderProduct || op.opcode == Opcode::kApplyReflectors) {
    problem.reflectors = operands[1].dims.back();
  }
  if (is_tridiagonal || op.opcode == Opcode::kTriangularSolve || op.opcode == Opcode::kApplyReflectors) {
    problem.right_hand_sides = operands.back().Count() / (problem.batch * problem.rows);
  }
  return problem;
}

std::vector<artifact::Place> MatrixBackend::ArraysOf(const MatrixProblem& problem) {
  std::vector<artifact::Place> places(problem.Shapes().size());
  for (int buffer = 0; artifact::Place& place : places) place.buffer = buffer++;
  return places;
}

std::string CudaNumberType(Type type) {
  if (type == Type::kS32) return "int";
  const std::string real = RealType(type) == Type::kF32 ? "float" : "double";
  return IsComplex(type) ? Cat("runtime::small::Complex<", real, ">") : real;
}

}  // namespace hlofarm::backends
