// Reads JAX's calls of LAPACK and of NVIDIA's libraries. Both spellings of a routine become the same op, so a module
// compiles for either target.
#include <algorithm>
#include <utility>

#include "compiler/import/lowering/custom_calls.h"
#include "compiler/ir/shape_rules.h"

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;

// Returns the dimensions of each operand and then of each result, from minor to major. None means row-major.
std::vector<Dims> WrittenLayouts(Op& op) {
  std::vector<Dims> layouts;
  const auto append = [&](Names names) {
    const auto list = op.attributes.Find(names);
    for (const Attribute& layout : list ? list->Elements() : std::vector<Attribute>()) {
      Scanner in = layout.Scan();
      layouts.push_back(op.is_mlir() ? layout.Integers() : ReadType(in, op.out.context()).minor_to_major);
    }
  };
  append({"operand_layout_constraints", "operand_layouts"});
  layouts.resize(op.operands.size());
  if (op.is_mlir()) {
    append({"result_layouts"});
  } else {
    const WrittenType& type = op.statement.types[0];
    if (type.elements.empty()) layouts.push_back(type.minor_to_major);
    for (const WrittenType& element : type.elements) layouts.push_back(element.minor_to_major);
  }
  layouts.resize(op.operands.size() + op.shapes.size());
  return layouts;
}

// LAPACK's options are letters. Returns the index of this one in `letters`.
size_t Option(Op& op, std::string_view name, std::string_view letters) {
  const Attribute option = op.attributes.Get({name});
  const int64_t letter = option.Integer();
  const size_t place = letter > 0 && letter < 128 ? letters.find(static_cast<char>(letter)) : std::string_view::npos;
  if (place == std::string_view::npos) FailAt(PlaceOf(option.text()), "expected the code of a letter of ", letters);
  return place;
}

Value Matrix(Op& op) {
  const Value matrix = op.operand(0);
  if (op.out.shape(matrix).rank() < 2) Fail("expected a matrix, not ", op.out.shape(matrix).ToString());
  return matrix;
}

// Reads a choice that NVIDIA's routines take as a boolean, and LAPACK's as the second of two letters.
bool Flag(Op& op, std::string_view name, std::string_view option, std::string_view letters) {
  const auto flag = op.attributes.Find({name});
  return flag ? flag->Bool() : Option(op, option, letters) == 1;
}

bool ReadsLower(Op& op) { return Flag(op, "lower", "uplo", "UL"); }

Value RowComparedToColumn(Builder& out, const Dims& dims, Direction direction) {
  const Value row = out.Iota({Type::kS32, dims}, std::ssize(dims) - 2);
  return out.Compare(direction, row, out.Iota({Type::kS32, dims}, std::ssize(dims) - 1));
}

// Returns the main diagonal of each matrix.
Value Diagonals(Builder& out, Value a) {
  const Dims dims = out.dims(a);
  const int64_t last = std::ssize(dims) - 2;
  const Dims flat = Join(Dims(dims.begin(), dims.begin() + last), {dims[last] * dims.back()});
  return out.Slice(out.Reshape(a, flat), Dims(flat.size(), 0), WithDim(flat, last, std::min(dims[last], dims.back())),
                   WithDim(Dims(flat.size(), 1), last, dims.back() + 1));
}

// Computes LAPACK's `info`: the place of the first bad element of the diagonal, counted from 1, or else 0.
Value FirstFlaw(Builder& out, Value flawed) {
  const int64_t last = out.shape(flawed).rank() - 1;
  const Value none = out.Scalar(Type::kS32, -1 + double{INT32_MAX});
  const Value places = out.Select(flawed, out.Iota({Type::kS32, out.dims(flawed)}, last), none);
  const Value from_one = out.Binary(kAdd, out.Reduce(kMinimum, places, none, {last}), out.Scalar(Type::kS32, 1));
  const Value info = out.Binary(kRemainder, from_one, out.Scalar(Type::kS32, INT32_MAX));
  // Callers test whether it is negative, and this lets the simplifier answer.
  return out.Binary(kMaximum, info, out.Scalar(Type::kS32, 0));
}

Values Potrf(Op& op) {
  op.Takes(1);
  RequireLayout(op, Layout::kColumnMajor);
  Builder& out = op.out;
  const bool lower = ReadsLower(op);
  const Value a = Matrix(op);
  const Value factor = out.Add(kCholesky, out.shape(a), {a}, CholeskyAttr{lower});
  const Value written = RowComparedToColumn(out, out.dims(a), lower ? Direction::kGe : Direction::kLe);
  const Value roots = Diagonals(out, factor);
  return {out.Select(written, factor, a), FirstFlaw(out, out.Compare(Direction::kNe, roots, roots))};
}

Values Trsm(Op& op) {
  RequireLayout(op, Layout::kColumnMajor);
  if (op.operands.size() == 3) {  // Older versions of JAX pass LAPACK's alpha.
    op.operands[1] = op.out.Binary(kMultiply, op.operands[1], op.operands[2]);
    op.operands.pop_back();
  }
  return op.Emit(kTriangularSolve, TriangularSolveAttr{Option(op, "side", "RL") == 1, Option(op, "uplo", "UL") == 1,
                                                       Option(op, "diag", "NU") == 1,
                                                       static_cast<Transposition>(Option(op, "trans_x", "NTC"))});
}

Values Getrf(Op& op) {
  RequireLayout(op, Layout::kColumnMajor);
  if (op.shapes.size() != 3) Fail("expected three results: the factors, the pivots and a status");
  op.shapes.pop_back();
  const Values lu = op.Emit(kLu);
  Builder& out = op.out;
  return {lu[0], out.Binary(kAdd, lu[1], out.Scalar(Type::kS32, 1)),
          FirstFlaw(out, out.Compare(Direction::kEq, Diagonals(out, lu[0]), out.Scalar(out.type(lu[0]), 0)))};
}

template <Opcode kOpcode>
Values ColumnMajor(Op& op) {
  RequireLayout(op, Layout::kColumnMajor);
  return op.Emit(kOpcode);
}

Values Ormqr(Op& op) {
  RequireLayout(op, Layout::kColumnMajor);
  return op.Emit(kApplyReflectors,
                 ReflectorsAttr{op.attributes.Get({"left"}).Bool(), op.attributes.Get({"transpose"}).Bool()});
}

Values Geqp3(Op& op) {
  op.attributes.Ignore({"magma"});
  return ColumnMajor<kPivotedQr>(op);
}

Values Decompose(Op& op, Opcode opcode, Attributes attr = {}, Layout layout = Layout::kColumnMajor) {
  RequireLayout(op, layout);
  auto shapes = DecompositionShapes(opcode, attr, op.out.shape(Matrix(op)));
  FailIfError(shapes.status());
  return op.out.AddMulti(opcode, *std::move(shapes), op.operands, std::move(attr));
}

// Returns the call's results, which start with `given`. Any that is kNoValue or left out is zero. Those are scratch,
// vectors that were not asked for, and the status, which JAX only uses to make the NaNs that our ops give anyway.
Values WithZeros(Op& op, Values given) {
  if (given.size() >= op.shapes.size()) Fail("expected ", given.size(), " results and then a status");
  given.resize(op.shapes.size(), kNoValue);
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] == kNoValue) given[i] = op.out.Zeros(op.shapes[i]);
  }
  return given;
}

Values Gehrd(Op& op) {
  const int64_t size = op.out.dims(Matrix(op)).back();
  if (op.attributes.Get({"low"}).Integer() != 1 || op.attributes.Get({"high"}).Integer() != size) {
    Refuse("a Hessenberg reduction of part of a matrix is not supported");
  }
  return WithZeros(op, Decompose(op, kHessenberg));
}

Values Sytrd(Op& op) { return WithZeros(op, Decompose(op, kTridiagonal, TriangleAttr{ReadsLower(op)})); }

Values Syevd(Op& op) {
  op.attributes.Ignore({"algorithm", "mode"});  // The vectors are right even where they are not asked for.
  return WithZeros(op, Decompose(op, kEigh, TriangleAttr{ReadsLower(op)}));
}

// LAPACK gives its three diagonals back before the solution, and cuSPARSE gives only the solution.
Values Gtsv(Op& op) {
  op.Takes(4);
  RequireLayout(op, Layout::kColumnMajor);
  const Value x = op.out.Add(kTridiagonalSolve, op.out.shape(op.operands[3]), op.operands);
  return op.shapes.size() == 1 ? Values{x} : WithZeros(op, {kNoValue, kNoValue, kNoValue, x});
}

SvdAttr ReadSvd(Op& op) {
  const auto computes = op.attributes.Find({"compute_uv"});
  if (!computes) return {static_cast<SingularVectors>(Option(op, "mode", "NSA"))};
  const bool full = op.attributes.Get({"full_matrices"}).Bool();
  return {!computes->Bool() ? SingularVectors::kNone : full ? SingularVectors::kFull : SingularVectors::kThin};
}

// cuSOLVER takes only tall matrices, so JAX passes a wide one by rows, and the two factors change places.
Values Gesvd(Op& op) {
  const bool transposed = op.attributes.BoolOr({"transposed"}, false);
  Values svd = Decompose(op, kSvd, ReadSvd(op), transposed ? Layout::kRowMajor : Layout::kColumnMajor);
  if (transposed && svd.size() > 1) std::swap(svd[1], svd[2]);
  return WithZeros(op, Concat({kNoValue}, svd));
}

Value Adjoint(Builder& out, Value a) {
  const int64_t rank = out.shape(a).rank();
  a = out.Transpose(a, Join(Sequence(rank - 2), {rank - 1, rank - 2}));
  return IsComplex(out.type(a)) ? out.Binary(kComplex, out.Unary(kReal, a), out.Unary(kNegate, out.Unary(kImag, a)))
                                : a;
}

// These routines give V in the place of its adjoint.
Values Gesvdj(Op& op) {
  Values svd = Decompose(op, kSvd, ReadSvd(op));
  if (svd.size() > 1) svd[2] = Adjoint(op.out, svd[2]);
  return WithZeros(op, Concat({kNoValue}, svd));
}

// The routines for real matrices give the two parts of the eigenvalues as two arrays.
Values Eigenvalues(Op& op, Value values) {
  if (IsComplex(op.out.type(op.operands[0]))) return {values};
  return {op.out.Unary(kReal, values), op.out.Unary(kImag, values)};
}

// Returns the values, the left vectors and the right ones, with kNoValue for those that are not asked for.
Values Eig(Op& op) {
  const EigenvectorsAttr attr{Flag(op, "left", "compute_left", "NV"), Flag(op, "right", "compute_right", "NV")};
  const Values eig = Decompose(op, kEig, attr);
  return {eig[0], attr.left ? eig[1] : kNoValue, attr.right ? eig.back() : kNoValue};
}

Values Geev(Op& op) {
  op.attributes.Ignore({"magma"});
  const Values eig = Eig(op);
  return WithZeros(op, Concat(Eigenvalues(op, eig[0]), {eig[1], eig[2]}));
}

// For a real matrix, the two columns of a conjugate pair hold the real and the imaginary part of its first vector.
Values CusolverGeev(Op& op) {
  Builder& out = op.out;
  Values eig = Eig(op);
  for (Value& vectors : std::span(eig).subspan(1)) {
    if (vectors == kNoValue || IsComplex(out.type(op.operands[0]))) continue;
    const int rank = out.shape(vectors).rank();
    const Value sign = out.Broadcast(out.Unary(kImag, eig[0]), out.dims(vectors), OtherDims(rank, {rank - 2}));
    const Value is_second = out.Compare(Direction::kLt, sign, out.ZeroFor(sign));
    const Value imaginary = out.Unary(kNegate, out.Unary(kImag, vectors));
    vectors = out.Select(is_second, imaginary, out.Unary(kReal, vectors));
  }
  return WithZeros(op, Concat({kNoValue}, eig));
}

Values Gees(Op& op) {
  if (Option(op, "sort", "NS") == 1) Refuse("a Schur form with sorted eigenvalues is not supported");
  const bool has_vectors = Option(op, "mode", "NV") == 1;
  const Values schur = Decompose(op, kSchur, EigenvectorsAttr{.right = has_vectors});
  return WithZeros(op, Concat({schur[0], has_vectors ? schur[2] : kNoValue}, Eigenvalues(op, schur[1])));
}

// Finds a routine by its whole target, or by the NAME in lapack_xNAME_ffi and cusolver_NAME_ffi.
struct Routine {
  std::string_view name;
  Lowering lower;
};

constexpr Routine kTargets[] = {
    {"ProductOfElementaryHouseholderReflectors", [](Op& op) { return op.Emit(kHouseholderProduct); }},
    {"Qr", [](Op& op) { return op.Emit(kQr); }},
    {"cu_cholesky_update_ffi", LowerCholeskyUpdate},
    {"cu_lu_pivots_to_permutation", LowerPivotsToPermutation},
    {"cuhybrid_eig_comp", Geev},
    {"cuhybrid_eig_real", Geev},
    {"cuhybrid_geqp3", Geqp3},
    {"cusolver_geev_ffi", CusolverGeev},
    {"cusolver_gesvdj_ffi", Gesvdj},
    {"cusolver_gesvdp_ffi", Gesvdj},
    {"cusolver_syrk_ffi", LowerSymmetricProduct},
    {"cusparse_gtsv2_ffi", Gtsv},
};

constexpr Routine kRoutines[] = {
    {"gees", Gees},
    {"geev", Geev},
    {"gehrd", Gehrd},
    {"geqp3", Geqp3},
    {"geqrf", ColumnMajor<kQr>},
    {"gesdd", Gesvd},
    {"gesvd", Gesvd},
    {"getrf", Getrf},
    {"gtsv", Gtsv},
    {"heevd", Syevd},
    {"hetrd", Sytrd},
    {"orgqr", ColumnMajor<kHouseholderProduct>},
    {"ormqr", Ormqr},
    {"potrf", Potrf},
    {"syevd", Syevd},
    {"sytrd", Sytrd},
    {"trsm", Trsm},
    {"ungqr", ColumnMajor<kHouseholderProduct>},
    {"unmqr", Ormqr},
};

Lowering Find(std::span<const Routine> routines, std::string_view name) {
  const auto found = std::ranges::find(routines, name, &Routine::name);
  return found == routines.end() ? nullptr : found->lower;
}

}  // namespace

Lowering LinearAlgebraLowering(std::string_view target) {
  if (const Lowering lower = Find(kTargets, target)) return lower;
  if (!target.ends_with("_ffi") || !(target.starts_with("cusolver_") || target.starts_with("lapack_"))) return nullptr;
  target.remove_suffix(4);
  return Find(kRoutines, target.substr(std::min<size_t>(target[0] == 'c' ? 9 : 8, target.size())));
}

void RequireLayout(Op& op, Layout layout) {
  const auto shapes =
      Concat(ListOf<std::vector<Shape>>(op.operands, [&](Value x) { return op.out.shape(x); }), op.shapes);
  const std::vector<Dims> layouts = WrittenLayouts(op);
  int rank = 2;  // The matrices are the arrays of the highest rank.
  for (const Shape& shape : shapes) rank = std::max(rank, shape.rank());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Dims& order = layouts[i];
    if (layout == Layout::kRowMajor) {
      if (!std::ranges::is_sorted(order, std::greater())) Refuse("this routine needs row-major layouts");
    } else if (shapes[i].rank() == rank && (order.size() != rank || order[0] != rank - 2 || order[1] != rank - 1)) {
      Refuse("this routine needs column-major layouts");
    }
  }
}

}  // namespace hlofarm::compiler::text
