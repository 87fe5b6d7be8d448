// Programs of one linear algebra op, with batches that hold hard matrices beside ordinary ones.
#pragma once

#include <catch2/catch.hpp>
#include <random>

#include "absl/strings/str_join.h"
#include "compiler/fusion/fusion.h"
#include "compiler/interpreter/residuals.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {

// One op on `batch` matrices of m by n. If it needs a square, n counts its right-hand sides or is ignored.
struct MatrixCase {
  std::string op;
  std::string attributes;
  Type type = Type::kF32;
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t first_form = 0;

  bool Has(std::string_view attribute) const { return attributes.find(attribute) != std::string::npos; }

  // Returns the shapes of the operands, and those of the results.
  std::pair<std::vector<Shape>, std::vector<Shape>> Shapes() const {
    const int64_t k = std::min(m, n);
    const Type real = RealType(type);
    const Type complex = real == Type::kF32 ? Type::kC64 : Type::kC128;
    const auto matrix = [&](int64_t rows, int64_t columns) { return Shape{type, {batch, rows, columns}}; };
    const auto row = [&](Type element, int64_t length) { return Shape{element, {batch, length}}; };
    const Shape a = matrix(m, n);
    const Shape square = matrix(m, m);
    const Shape b = Has("left_side=false") ? matrix(n, m) : a;
    const Shape tall = matrix(std::max(m, n), k);
    if (op == "cholesky") return {{square}, {square}};
    if (op == "lu") return {{a}, {a, row(Type::kS32, k)}};
    if (op == "qr") return {{a}, {a, row(type, k)}};
    if (op == "pivoted-qr") return {{a, row(Type::kS32, n)}, {a, row(Type::kS32, n), row(type, k)}};
    if (op == "householder-product") return {{tall, row(type, m > n ? k : (k + 1) / 2)}, {tall}};
    if (op == "apply-reflectors") return {{a, row(type, k), b}, {b}};
    if (op == "triangular-solve") return {{square, b}, {b}};
    if (op == "hessenberg") return {{square}, {square, row(type, m - 1)}};
    if (op == "tridiagonal") return {{square}, {square, row(real, m), row(real, m - 1), row(type, m - 1)}};
    if (op == "tridiagonal-solve") return {{row(type, m), row(type, m), row(type, m), a}, {a}};
    if (op == "eigh") return {{square}, {square, row(real, m)}};
    if (Has("vectors=thin")) return {{a}, {row(real, k), matrix(m, k), matrix(k, n)}};
    if (Has("vectors=full")) return {{a}, {row(real, k), square, matrix(n, n)}};
    if (op == "svd") return {{a}, {row(real, k)}};
    std::vector<Shape> results{row(complex, m)};
    if (op == "schur") results.insert(results.begin(), square);
    results.insert(results.end(), int{Has("left=true")} + int{Has("right=true")},
                   op == "schur" ? square : square.WithType(complex));
    return {{square}, results};
  }

  std::string Text() const {
    const auto [operands, results] = Shapes();
    std::string text;
    std::string names;
    for (size_t i = 0; i < operands.size(); ++i) {
      Append(text, "p", i, " = ", operands[i].ToString(), " parameter(", i, ")  ");
      Append(names, i > 0 ? ", p" : "p", i);
    }
    const std::string shapes =
        absl::StrJoin(results, ", ", [](std::string* out, const Shape& shape) { *out += shape.ToString(); });
    return Cat(text, "ROOT r = ", results.size() > 1 ? Cat("(", shapes, ")") : shapes, " ", op, "(", names, ")",
               attributes.empty() ? "" : ", ", attributes);
  }

  std::vector<Tensor> Operands() const {
    std::mt19937 random(m + n);
    std::vector<Tensor> operands;
    for (const Shape& shape : Shapes().first) {
      Tensor& operand = operands.emplace_back(shape);
      std::uniform_real_distribution<double> unit(-1, 1);
      const int64_t size = shape.Count() / batch;
      for (int64_t at = 0; at < shape.Count(); ++at) {
        const std::complex<double> x{unit(random), IsComplex(type) ? unit(random) : 0};
        if (shape.type == Type::kS32) {
          operand.SetInteger(at, at % 5 == 3 ? 1 : 0);
        } else {
          const int64_t columns = shape.dims.back();
          operand.SetComplex(at, Element(x, operands.size() == 1, at / size, at % size / columns, at % columns));
        }
      }
    }
    return operands;
  }

  void Check(std::span<const Tensor> operands, std::span<const Tensor> results) const {
    const compiler::Computation program = Parse(Text());
    CHECK(compiler::CheckResiduals(*compiler::FindAlgorithm(program), operands, results) == absl::OkStatus());
  }

 private:
  // The matrices of a batch take these forms in turn.
  enum Form : uint8_t { kRandom, kRankTwo, kZero, kHuge, kTiny, kWithNan, kOnes, kWithInfinity, kGraded, kForms };

  std::complex<double> Element(std::complex<double> x, bool is_first, int64_t matrix, int64_t i, int64_t j) const {
    const auto form = static_cast<Form>((first_form + matrix) % kForms);
    const double side = std::max(m, n);
    if (op == "householder-product" || op == "apply-reflectors") return x / (is_first ? std::sqrt(side) : 2);
    if (op == "tridiagonal-solve") return form == kZero ? 0 : x;
    if (op == "triangular-solve" && !is_first) return x;
    if (op == "triangular-solve" || op == "cholesky") {
      x = i == j ? 3.0 + (op == "cholesky" ? x.real() : x) : x / side;
      if (op == "triangular-solve" || form == kRankTwo || form == kOnes) return x;
    }
    const double range = RealType(type) == Type::kF32 ? 1e25 : 1e200;
    const bool is_corner = i == 0 && j == 0;
    switch (form) {
      case kRankTwo: return (i % 3 - 1) * (j % 3 - 1) + i % 2 * (j % 2);
      case kZero: return 0;
      case kHuge: return x * range;
      case kTiny: return x / range;
      case kWithNan: return is_corner ? NAN : x;
      case kOnes: return 1;
      case kWithInfinity: return is_corner ? -INFINITY : x;
      case kGraded: return x * std::pow(1e-4, static_cast<double>(i + j) / side);
      default: return x;
    }
  }
};

}  // namespace hlofarm::backends
