// Judges the interpreter's decompositions and their expansions by residuals.
#include <functional>

#include "compiler/interpreter/residuals.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/shape_rules.h"
#include "tests/compiler/passes/expand/expand_check.h"

namespace hlofarm::compiler::one_op {
namespace {

using enum Opcode;
using Complex = std::complex<double>;

// Returns a batch with a random matrix first, and then one of each kind that is hard for some method.
Tensor HardMatrices(std::string_view type, int64_t rows, int64_t columns) {
  const bool is_double = RealType(*TypeNamed(type)) == Type::kF64;
  const double huge = is_double ? 1e300 : 1e36;
  const double epsilon = is_double ? 1e-16 : 1e-7;
  const Tensor noise = Random(type, {rows, columns});
  const auto at = [&](int64_t i, int64_t j) { return noise.GetComplex(i * columns + j); };
  const std::function<Complex(int64_t, int64_t)> kinds[] = {
      at,
      [](int64_t, int64_t) { return 0; },
      [](int64_t, int64_t) { return 1; },
      [](int64_t i, int64_t j) { return i == j ? -3 : 0; },
      [&](int64_t i, int64_t j) { return (i + 1) % columns == j ? 1 : 0; },
      [](int64_t i, int64_t j) { return 1.0 / (i + j + 1); },
      [&](int64_t i, int64_t j) { return i == j ? 1.0 : 1e3 * epsilon * at(i, j); },
      [&](int64_t i, int64_t j) { return at(i % 2, j % 3); },
      [&](int64_t i, int64_t j) { return at(i, j) * std::pow(epsilon, 1.0 * (i + j) / columns); },
      [&](int64_t i, int64_t j) { return at(i, j) * huge; },
      [&](int64_t i, int64_t j) { return at(i, j) / huge; },
  };
  Tensor batch(Shape{noise.type(), {std::ssize(kinds), rows, columns}});
  const int64_t each = rows * columns;
  for (int64_t i = 0; i < batch.shape().Count(); ++i)
    batch.SetComplex(i, kinds[i / each](i % each / columns, i % columns));
  return batch;
}

// Returns a program in which the op follows its parameters.
Computation Decomposition(Opcode opcode, const Attributes& attr, const Tensors& operands) {
  Builder builder;
  const auto parameters = ListOf<Values>(operands, [&](const Tensor& x) { return builder.Parameter(x.shape()); });
  return builder.Finish(
      builder.AddMulti(opcode, Must(DecompositionShapes(opcode, attr, operands[0].shape())), parameters, attr));
}

void CheckByResiduals(const Computation& program, const Tensors& operands) {
  const Instruction& op = program[std::ssize(operands)];
  INFO(Print(program));
  CHECK(Encode(Parse(Print(program))) == Encode(program));
  CHECK(CheckResiduals(op, operands, Must(Evaluate(program, operands))) == absl::OkStatus());
  if (op.opcode == kEig || op.opcode == kSchur) return;
  const Computation expanded = ExpandComposites(program);
  Must(Verify(expanded));
  REQUIRE(IsLowered(SplitComplex(expanded)));
  CHECK(CheckResiduals(op, operands, Must(Evaluate(expanded, operands))) == absl::OkStatus());
}

void Check(Opcode opcode, const Attributes& attr, const Tensors& operands) {
  CheckByResiduals(Decomposition(opcode, attr, operands), operands);
}

TEST_CASE("eigh, tridiagonal and hessenberg take hard matrices") {
  for (const auto& [type, n] : {std::pair{"f32", 1}, {"c64", 1}, {"c128", 2}, {"f64", 7}, {"c64", 6}, {"f32", 10}}) {
    const Tensor a = HardMatrices(type, n, n);
    Check(kHessenberg, {}, {a});
    for (const bool lower : {true, false}) {
      Check(kEigh, TriangleAttr{lower}, {a});
      Check(kTridiagonal, TriangleAttr{lower}, {a});
    }
  }
}

TEST_CASE("svd and pivoted-qr take hard matrices that are tall, wide or empty") {
  const std::tuple<std::string_view, int, int> cases[] = {{"f32", 1, 1}, {"c64", 4, 1}, {"f32", 9, 9}, {"c128", 3, 5},
                                                          {"f64", 8, 4}, {"c64", 6, 5}, {"f32", 0, 3}, {"f32", 3, 0}};
  for (const auto& [type, rows, columns] : cases) {
    const Tensor a = HardMatrices(type, rows, columns);
    for (const auto vectors : {SingularVectors::kNone, SingularVectors::kThin, SingularVectors::kFull})
      Check(kSvd, SvdAttr{vectors}, {a});
    const Dims marks{a.shape().dims[0], columns};
    Check(kPivotedQr, {}, {a, Tensor(Shape{Type::kS32, marks})});
    Check(kPivotedQr, {}, {a, Random("s32", marks, 0, 1.5)});
  }
}

TEST_CASE("eig and schur take hard matrices") {
  for (const std::string_view type : {"f32", "f64", "c128"}) {
    for (const int64_t n : {0, 1, 2, 3, 4, 9, 30}) {
      const Tensor a = HardMatrices(type, n, n);
      for (const bool vectors : {true, false}) {
        Check(kEig, EigenvectorsAttr{vectors, vectors}, {a});
        Check(kSchur, EigenvectorsAttr{.right = vectors}, {a});
      }
    }
  }
  Check(kEig, EigenvectorsAttr{true, true}, {Literal("f64[3,3] {{2, 1, 0}, {0, 2, 1}, {0, 0, 2}}")});
  const Tensors unbalanced{Literal("f64[2,2] {{1, 1e200}, {4e-200, 1}}")};
  const Tensor values = Must(Evaluate(Decomposition(kEig, EigenvectorsAttr{}, unbalanced), unbalanced))[0];
  CHECK(values.GetDouble(0) * values.GetDouble(1) == Approx(-3));
}

TEST_CASE("a matrix that is not finite gives NaN, and spares the rest of its batch") {
  for (const int64_t n : {1, 3}) {
    Tensor a = Random("c64", {3, 1, n, n});
    a.SetDouble(0, INFINITY);
    a.SetDouble(n * n + n * (n - 1), NAN);
    for (const bool lower : {true, false}) Check(kEigh, TriangleAttr{lower}, {a});
    Check(kSvd, SvdAttr{}, {a});
    Check(kEig, EigenvectorsAttr{.right = true}, {a});
    Check(kSchur, EigenvectorsAttr{.right = true}, {a});
  }
}

TEST_CASE("apply-reflectors multiplies by the Q of householder-product, from either side") {
  for (const int64_t n : {5, 66}) {
    const Tensors a{Random("c128", {n, n})};
    const Tensors factors = Must(Evaluate(Decomposition(kQr, {}, a), a));
    const std::string square = a[0].shape().ToString();
    const Tensor q = Must(Evaluate(Program(square + " householder-product(a, b)", factors), factors))[0];
    for (const std::string_view left : {"true", "false"}) {
      const std::string apply = Cat(square, " apply-reflectors(a, b, c), left_side=", left, ", adjoint=");
      const Tensors operands = Concat(factors, {q});
      const Tensor identity = Must(Evaluate(Program(apply + "true", operands), operands))[0];
      for (int64_t i = 0; i < n; ++i) CHECK(identity.GetDouble(i * n + i) == Approx(1));
      for (const char* adjoint : {"true", "false"}) CheckLowering(apply + adjoint, operands, "", 1e-13);
    }
  }
  CheckLowering("f32[2,3,5] apply-reflectors(a, b, c), left_side=false",
                {Random("f32", {2, 5, 4}), Random("f32", {2, 2}), Random("f32", {2, 3, 5})}, "", 1e-5);
}

TEST_CASE("tridiagonal-solve pivots, ignores the corners, and gives NaN for a singular system") {
  for (const auto& [type, n] : {std::pair{"f32", 1}, {"c64", 2}, {"f64", 9}, {"c128", 30}}) {
    Tensors in{Random(type, {3, n}), Random(type, {3, n}), Random(type, {3, n}), Random(type, {3, n, 2})};
    in[0].SetDouble(0, NAN);
    in[2].SetDouble(n - 1, NAN);
    in[1].SetDouble(n, 0);
    for (int k = 0; k < 3; ++k) in[k].SetDouble(3 * n - 1, 0);
    const Computation program = Program(in[3].shape().ToString() + " tridiagonal-solve(a, b, c, d)", in);
    CheckByResiduals(program, in);
    CheckLowering(program, in, 100 * Tolerance(type));
    const Tensor x = Must(Evaluate(program, in))[0];
    CHECK((std::isfinite(x.GetDouble(0)) && std::isnan(x.GetDouble(4 * n))));
  }
}

TEST_CASE("residuals notice a small error in any result") {
  const Tensor a = Literal("f32[3,3] {{4, 1, -1}, {-2, 5, 1}, {1, 2, 6}}");
  const std::pair<Opcode, Attributes> ops[] = {{kCholesky, CholeskyAttr{true}},
                                               {kLu, {}},
                                               {kQr, {}},
                                               {kPivotedQr, {}},
                                               {kHessenberg, {}},
                                               {kTridiagonal, TriangleAttr{}},
                                               {kEigh, TriangleAttr{}},
                                               {kSvd, SvdAttr{}},
                                               {kSvd, SvdAttr{SingularVectors::kNone}},
                                               {kEig, EigenvectorsAttr{true, true}},
                                               {kSchur, EigenvectorsAttr{.right = true}}};
  for (const auto& [opcode, attr] : ops) {
    const Tensors operands = opcode == kPivotedQr ? Tensors{a, Literal("s32[3] {0, 0, 0}")} : Tensors{a};
    const Computation program = Decomposition(opcode, attr, operands);
    CheckByResiduals(program, operands);
    for (size_t k = 0; k < program.results.size(); ++k) {
      CAPTURE(Name(opcode), k);
      Tensors results = Must(Evaluate(program, operands));
      results[k].SetComplex(0, results[k].GetComplex(0) + (IsInteger(results[k].type()) ? 1.0 : 1e-3));
      CHECK_FALSE(CheckResiduals(program[std::ssize(operands)], operands, results).ok());
    }
  }
}

}  // namespace
}  // namespace hlofarm::compiler::one_op
