// Custom calls. Those that JAX uses to spell ops and annotations become those ops, and those that the options declare
// become opaque calls. Any other is refused.
#include <algorithm>

#include "compiler/import/lowering/lowering.h"

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;

constexpr std::string_view kAnnotations[] = {
    "Sharding",   "LayoutConstraint",           "annotate_device_placement", "MoveToDevice",
    "MoveToHost", "xla.sdy.FuncResultSharding", "xla.sdy.Sharding",          "xla.sdy.PropagationBarrier"};
constexpr std::string_view kPerDeviceViews[] = {"SPMDFullToShardShape", "SPMDShardToFullShape",
                                                "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"};

// A routine sees memory, so under any other layout it would work on the transposed matrix.
void RequireColumnMajor(Op& op, size_t matrices) {
  const auto check = [](const Dims& order) {
    const int64_t rank = std::ssize(order);
    if (rank < 2 || order[0] != rank - 2 || order[1] != rank - 1) Refuse("this routine needs column-major layouts");
  };
  const auto operands = op.attributes.Find({"operand_layout_constraints", "operand_layouts"});
  const std::vector<Attribute> layouts = operands ? operands->Elements() : std::vector<Attribute>();
  if (layouts.size() < matrices) check({});
  for (const Attribute& layout : std::span(layouts).first(matrices)) {
    Scanner in = layout.Scan();
    check(op.is_mlir() ? layout.Integers() : ReadType(in, op.out.context()).minor_to_major);
  }
  if (op.is_mlir()) {
    const std::vector<Attribute> results = op.attributes.Get({"result_layouts"}).Elements();
    check(results.empty() ? Dims() : results[0].Integers());
  } else {
    const WrittenType& type = op.statement.types[0];
    check((type.elements.empty() ? type : type.elements[0]).minor_to_major);
  }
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

Value RowComparedToColumn(Builder& out, const Dims& dims, Direction direction) {
  const Value row = out.Iota({Type::kS32, dims}, std::ssize(dims) - 2);
  return out.Compare(direction, row, out.Iota({Type::kS32, dims}, std::ssize(dims) - 1));
}

// Computes LAPACK's `info`: the first bad element of the diagonal, counted from 1, or else 0.
Value FirstFlaw(Builder& out, Value flawed) {
  const Dims& dims = out.dims(flawed);
  const int64_t rank = std::ssize(dims);
  const Value none = out.Scalar(Type::kS32, -1 + double{INT32_MAX});
  const Value counts = out.Binary(kAnd, flawed, RowComparedToColumn(out, dims, Direction::kEq));
  const Value places = out.Select(counts, out.Iota({Type::kS32, dims}, rank - 1), none);
  const Value first = out.Reduce(kMinimum, places, none, {rank - 2, rank - 1});
  const Value from_one = out.Binary(kAdd, first, out.Scalar(Type::kS32, 1));
  return out.Binary(kRemainder, from_one, out.Scalar(Type::kS32, INT32_MAX));
}

Values Potrf(Op& op) {
  op.Takes(1);
  RequireColumnMajor(op, 1);
  Builder& out = op.out;
  const auto flag = op.attributes.Find({"lower"});
  const bool lower = flag ? flag->Bool() : Option(op, "uplo", "UL") == 1;
  const Value a = Matrix(op);
  const Value factor = out.Add(kCholesky, out.shape(a), {a}, CholeskyAttr{lower});
  const Value written = RowComparedToColumn(out, out.dims(a), lower ? Direction::kGe : Direction::kLe);
  return {out.Select(written, factor, a), FirstFlaw(out, out.Compare(Direction::kNe, factor, factor))};
}

Values Trsm(Op& op) {
  RequireColumnMajor(op, 2);
  if (op.operands.size() == 3) {  // Older versions of JAX pass LAPACK's alpha.
    op.operands[1] = op.out.Binary(kMultiply, op.operands[1], op.operands[2]);
    op.operands.pop_back();
  }
  return op.Emit(kTriangularSolve, TriangularSolveAttr{Option(op, "side", "RL") == 1, Option(op, "uplo", "UL") == 1,
                                                       Option(op, "diag", "NU") == 1,
                                                       static_cast<Transposition>(Option(op, "trans_x", "NTC"))});
}

Values Getrf(Op& op) {
  RequireColumnMajor(op, 1);
  if (op.shapes.size() != 3) Fail("expected three results: the factors, the pivots and a status");
  op.shapes.pop_back();
  const Values lu = op.Emit(kLu);
  Builder& out = op.out;
  return {lu[0], out.Binary(kAdd, lu[1], out.Scalar(Type::kS32, 1)),
          FirstFlaw(out, out.Compare(Direction::kEq, lu[0], out.Scalar(out.type(lu[0]), 0)))};
}

template <Opcode kOpcode>
Values ColumnMajor(Op& op) {
  RequireColumnMajor(op, 1);
  return op.Emit(kOpcode);
}

// Returns the body of a loop over (step, swaps, permutation), which exchanges elements `step` and swaps[step].
Body SwapBody(const std::vector<Shape>& state) {
  Builder body;
  const Value step = body.Parameter(state[0]);
  const Value swaps = body.Parameter(state[1]);
  const Value order = body.Parameter(state[2]);
  const Dims& dims = state[2].dims;
  const int64_t last = std::ssize(dims) - 1;
  const Dims batch(dims.begin(), dims.end() - 1);
  const Value zero = body.Scalar(Type::kS32, 0);
  Values starts(last, zero);
  starts.push_back(step);
  const auto at_step = [&](Value x) {
    return body.Broadcast(body.DynamicSlice(x, starts, Join(batch, {1})), dims, Sequence(last + 1));
  };
  const Value place = body.Iota(state[2], last);
  const Value is_partner = body.Compare(Direction::kEq, place, at_step(swaps));
  const Value partner = body.Reduce(kAdd, body.Select(is_partner, order, zero), zero, {last});
  const Value half_swapped = body.Select(is_partner, at_step(order), order);
  const Value swapped = body.DynamicUpdateSlice(half_swapped, body.Reshape(partner, Join(batch, {1})), starts);
  return MakeBody(body.Finish(Values{body.Binary(kAdd, step, body.Scalar(Type::kS32, 1)), swaps, swapped}));
}

Values PivotsToPermutation(Op& op) {
  op.Takes(1);
  const std::vector<Shape> state = {{Type::kS32, {}}, op.out.shape(op.operands[0]), op.shape()};
  const Dims& swaps = state[1].dims;
  const Dims& order = state[2].dims;
  if (state[1].type != Type::kS32 || state[2].type != Type::kS32 || swaps.empty() || swaps.size() != order.size() ||
      !std::equal(swaps.begin(), swaps.end() - 1, order.begin()) || swaps.back() > order.back() ||
      order.back() > INT32_MAX) {
    Fail("the pivots ", state[1].ToString(), " do not suit the permutation ", state[2].ToString());
  }
  const Value identity = op.out.Iota(state[2], state[2].rank() - 1);
  if (state[1].Count() == 0) return {identity};
  Builder condition;
  for (const Shape& shape : state) condition.Parameter(shape);
  const Value more =
      condition.Compare(Direction::kLt, 0, condition.Scalar(Type::kS32, static_cast<double>(swaps.back())));
  return {op.out.AddMulti(kWhile, state, {op.out.Scalar(Type::kS32, 0), op.operands[0], identity}, {},
                          {MakeBody(condition.Finish(more)), SwapBody(state)})[2]};
}

// Finds the LAPACK and cuSOLVER routines that JAX calls for Cholesky, triangular solve, LU and QR, or returns null.
Lowering LinearAlgebraLowering(std::string_view target) {
  if (target == "cu_lu_pivots_to_permutation") return PivotsToPermutation;
  if (target == "Qr") return [](Op& op) { return op.Emit(kQr); };
  if (target == "ProductOfElementaryHouseholderReflectors") return [](Op& op) { return op.Emit(kHouseholderProduct); };
  // The name is cusolver_NAME_ffi, or lapack_xNAME_ffi with a letter for the element type.
  if (!target.ends_with("_ffi") || !(target.starts_with("cusolver_") || target.starts_with("lapack_"))) return nullptr;
  target.remove_suffix(4);
  const std::string_view routine = target.substr(std::min<size_t>(target[0] == 'c' ? 9 : 8, target.size()));
  if (routine == "potrf") return Potrf;
  if (routine == "trsm") return Trsm;
  if (routine == "getrf") return Getrf;
  if (routine == "geqrf") return ColumnMajor<kQr>;
  if (routine == "orgqr" || routine == "ungqr") return ColumnMajor<kHouseholderProduct>;
  return nullptr;
}

// The operands are (arrays..., initial values...). Sorting gives the exact answer, which meets any recall target.
Values ApproximateTopK(Op& op) {
  const size_t count = op.shapes.size();
  op.Takes(2 * count);
  const int64_t dim = op.attributes.Get({"reduction_dim"}).Integer();
  op.attributes.Ignore({"aggregate_to_topk", "is_fallback", "recall_target", "reduction_input_size_override", "top_k"});
  op.operands.resize(count);
  std::vector<Shape> whole;
  for (const Value operand : op.operands) whole.push_back(op.out.shape(operand));
  Values results = op.out.AddMulti(kSort, whole, op.operands, SortAttr{dim}, op.Bodies());
  for (size_t i = 0; i < count; ++i) {
    if (op.shapes[i].rank() != whole[i].rank()) Fail("the results and the operands differ in rank");
    results[i] = op.out.SliceInDim(results[i], dim, 0, op.shapes[i].dims[dim]);
  }
  return results;
}

// The fields of a call's configuration become attributes, so that an unknown one is an error.
void AddConfiguration(AttributeList& attributes) {
  while (const auto config = attributes.Find({"backend_config", "mhlo.backend_config", "mhlo.attributes"})) {
    // It is an MLIR dictionary in HLO too, which older versions put in quotes.
    const std::string_view fields = config->text().starts_with('"') ? config->Word() : config->text();
    if (!fields.empty()) attributes.AddFieldsOf({fields, Syntax::kMlir});
  }
}

Lowering LoweringOf(std::string_view target) {
  if (target == "ApproxTopK") return ApproximateTopK;
  if (target == "mhlo.topk") return [](Op& op) { return LowerTableOp(op, kTopK); };
  if (target == "mhlo.erf") return [](Op& op) { return op.Emit(kErf); };
  if (target == "mhlo.tan") return [](Op& op) { return op.Emit(kTan); };
  if (target != "TopK") return LinearAlgebraLowering(target);
  return [](Op& op) {
    op.statement.regions.clear();  // The comparator is always "greater than", in total order.
    return op.Emit(kTopK, TopKAttr{});
  };
}

bool HasToken(const Term& term) {
  return term.elements ? std::ranges::any_of(*term.elements, HasToken) : term.array == kNoValue;
}

bool IsRowMajor(const WrittenType& type) {
  return type.minor_to_major.empty() && std::ranges::all_of(type.elements, IsRowMajor);
}

// The handler gets a separate row-major buffer for each array, so a call that expects anything else is refused.
void CheckPlainBuffers(Op& op, std::string_view target) {
  const auto refuse = [&](std::string_view why) {
    Refuse("the custom call ", Quoted(target), " ", why, ", which is not supported");
  };
  bool row_major = std::ranges::all_of(op.statement.types, IsRowMajor);
  op.attributes.ForEach([&](std::string_view name, const Attribute& list) {
    if (name == "operand_layouts" || name == "result_layouts" || name == "operand_layout_constraints") {
      for (const Attribute& layout : list.Elements()) {
        Scanner in = layout.Scan();
        row_major &= op.is_mlir() ? std::ranges::is_sorted(layout.Integers(), std::greater())
                                  : IsRowMajor(ReadType(in, op.out.context()));
      }
    } else if (name == "output_operand_aliases" || name == "output_to_operand_aliasing") {
      if (!list.Elements().empty()) refuse("aliases a result with an operand");
    } else if (name == "to_apply" || (name == "called_computations" && !list.Elements().empty())) {
      refuse("calls a computation");
    }
  });
  if (!row_major) refuse("asks for a layout other than row-major");
  std::vector<Shape> arrays = op.shapes;
  for (const Value operand : op.operands) arrays.push_back(op.out.shape(operand));
  for (const Shape& array : arrays) {
    if (array.type != Type::kPred && BitWidth(array.type) < 8)
      refuse(Cat("needs packed elements of ", Name(array.type)));
  }
}

Values LowerOpaqueCall(Op& op, std::string target) {
  CheckPlainBuffers(op, target);
  // Tokens only state an order, which the IR keeps among all calls with effects.
  OpaqueCallAttr attr{.target = std::move(target),
                      .has_effects = op.attributes.BoolOr({"has_side_effect", "custom_call_has_side_effect"}, false) ||
                                     std::ranges::any_of(op.statement.operands, HasToken)};
  while (const auto config = op.attributes.Find({"backend_config", "mhlo.backend_config"})) {
    const bool is_string = config->text().starts_with('"');
    std::string bytes = is_string ? Unescaped(config->Word(), op.statement.syntax) : std::string(config->text());
    if (!bytes.empty() && !attr.attributes.empty()) Fail("this custom call has two configurations");
    attr.attributes += bytes;
  }
  return op.Emit(kOpaqueCall, std::move(attr));
}

}  // namespace

Values LowerCustomCall(Op& op) {
  const std::string_view target = op.attributes.Get({"custom_call_target", "call_target_name", ""}).Word();
  Values results;
  if (std::string name = Unescaped(target, op.statement.syntax); op.out.context().IsOpaqueTarget(name)) {
    results = LowerOpaqueCall(op, std::move(name));
  } else if (std::ranges::count(kAnnotations, target) > 0) {
    results = op.operands;
  } else if (std::ranges::count(kPerDeviceViews, target) > 0) {
    op.statement.name = target;
    results = SameOnOneDevice(op);
  } else if (const Lowering lower = LoweringOf(target)) {
    AddConfiguration(op.attributes);
    results = lower(op);
  } else if (target.find("callback") != std::string_view::npos) {
    Refuse("the host callback ", Quoted(target), " is not supported; remove jax.debug.print, pure_callback and the ",
           "like before exporting");
  } else {
    Refuse("the custom call ", Quoted(target), " is not supported; write this step with plain array ops");
  }
  op.attributes.Ignore({"api_version", "backend_config", "has_side_effect", "custom_call_has_side_effect", "schedule",
                        "operand_layouts", "result_layouts", "operand_layout_constraints", "output_operand_aliases"});
  return results;
}

}  // namespace hlofarm::compiler::text
