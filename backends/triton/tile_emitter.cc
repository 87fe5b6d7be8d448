#include "backends/triton/tile_emitter.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "backends/triton/elementwise.h"
#include "base/strings.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends::triton {
namespace {

using enum Opcode;

// A value is computed once for each position at which it is read, so the text can grow exponentially.
constexpr size_t kMaxTextBytes = 1 << 18;

bool IsView(Opcode opcode) {
  return opcode == kBroadcast || opcode == kReshape || opcode == kReverse || opcode == kSlice || opcode == kTranspose;
}

// Returns the position in a view's operand of the view's element at `position`.
Index PositionInOperand(IndexAlgebra& algebra, const Computation& body, const Instruction& view,
                        const Index& position) {
  if (view.opcode == kReshape) return position;
  const Dims& sizes = body.shape(view.operands[0]).dims;
  const Coordinates at = algebra.Unflatten(position, view.shape.dims);
  Coordinates from(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (view.opcode == kBroadcast) {
      from[dim] = at[view.dims()[dim]];
    } else if (view.opcode == kTranspose) {
      from[view.dims()[dim]] = at[dim];
    } else if (view.opcode == kReverse) {
      from[dim] = Contains(view.dims(), dim) ? sizes[dim] - 1 - at[dim] : at[dim];
    } else {
      const auto& slice = view.attr<compiler::SliceAttr>();
      from[dim] = at[dim] * slice.strides[dim] + slice.starts[dim];
    }
  }
  return IndexAlgebra::Flatten(from, sizes);
}

using TileIndices = std::vector<std::optional<Index>>;

// Follows the elements of `sources` at `position` through the ops that preserve tiles, and returns their position in
// each value reached.
TileIndices FollowTile(IndexAlgebra& algebra, const Computation& body, const Values& sources, const Index& position) {
  TileIndices positions(body.size());
  for (const Value source : sources) positions[source] = position;
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    const auto* operand = std::ranges::find_if(op.operands, [&](Value other) { return positions[other].has_value(); });
    if (operand == op.operands.end() || positions[value] || !PreservesTiles(op.opcode)) continue;
    positions[value] = positions[*operand];
    if (op.opcode != kTranspose) continue;
    const Coordinates from = algebra.Unflatten(*positions[value], body.shape(*operand).dims);
    Coordinates to;
    for (const int64_t dim : op.dims()) to.push_back(from[dim]);
    positions[value] = IndexAlgebra::Flatten(to, op.shape.dims);
  }
  return positions;
}

bool AreEqual(const IndexAlgebra& algebra, const Index& a, const Index& b) {
  return a == b || algebra.Unassumed(a) == algebra.Unassumed(b);
}

}  // namespace

bool PreservesTiles(Opcode opcode) {
  return compiler::Has(opcode, compiler::kElementwise) || opcode == kBitcastConvert || opcode == kReshape ||
         opcode == kTranspose;
}

void TileEmitter::Line(const std::string& statement) {
  Append(text_, std::string(4 * scopes_.size(), ' '), statement, "\n");
}

std::string TileEmitter::Let(const std::string& expression) {
  std::string name = Cat("t", names_++);
  Line(Cat(name, " = ", expression));
  return name;
}

Index TileEmitter::Declare(std::string name, int64_t count, Axis axis) {
  if (count == 1) return 0;
  Variable& variable = storage_.emplace_back(std::move(name), axis);
  // The algebra only compares the addresses of its variables.
  Index index = algebra_.Variable(&variable, {0, count - 1}, axis != Axis::kNone);
  variables_[index.terms[0].atom] = &variable;
  return index;
}

Index TileEmitter::Lanes(int64_t count, Axis axis) {
  return Declare(Let(Cat("tl.arange(0, ", count, axis == Axis::kDown ? ")[:, None]" : ")[None, :]")), count, axis);
}

Index TileEmitter::BeginLoop(int64_t trips) {
  std::string counter = Cat("t", names_++);
  Line(Cat("for ", counter, " in range(", trips, "):"));
  scopes_.push_back(Scope(scopes_.back()));
  return Declare(std::move(counter), trips, Axis::kNone);
}

Index TileEmitter::Within(const Index& index, int64_t size, Bounds& bounds) {
  if (!algebra_.IsWithin(index, size)) bounds.push_back({algebra_.Unassumed(index), size});
  return algebra_.Assume(index, size);
}

// Terms come in the order in which their variables were declared, so loop-invariant ones come first.
std::vector<std::string> TileEmitter::FormatTerms(const Index& index) {
  const Index plain = algebra_.Unassumed(index);
  std::vector<std::string> terms;
  if (plain.constant != 0) terms.push_back(Cat(plain.constant));
  for (const auto& [number, factor] : plain.terms) {
    const compiler::Atom atom = algebra_.atom(number);
    const bool is_variable = atom.kind == compiler::Atom::Kind::kValue;
    if (!is_variable && !scopes_.back().divisions.contains(number)) {
      const char* sign = atom.kind == compiler::Atom::Kind::kQuotient ? " // " : " % ";
      scopes_.back().divisions[number] = Let(Cat(Format(atom.operand), sign, atom.divisor));
    }
    const std::string& name = is_variable ? variables_.at(number)->name : scopes_.back().divisions[number];
    terms.push_back(factor == 1 ? name : Cat(name, " * ", factor));
  }
  return terms;
}

std::string TileEmitter::Format(const Index& index) {
  const Index plain = algebra_.Unassumed(index);
  if (plain.terms.empty()) return Cat("tl.full((), ", plain.constant, ", tl.int32)");
  return Cat("(", absl::StrJoin(FormatTerms(plain), " + "), ")");
}

std::string TileEmitter::Address(const std::string& pointer, const Index& position) {
  std::vector<std::string> terms = FormatTerms(position);
  if (!algebra_.Varies(algebra_.Unassumed(position))) terms.emplace_back("tl.zeros((1, 1), tl.int32)");
  return Cat(pointer, " + ", absl::StrJoin(terms, " + "));
}

std::string TileEmitter::Mask(const Bounds& bounds) {
  std::vector<std::string> conditions;
  for (const auto& [index, size] : bounds) {
    const compiler::Range range = algebra_.RangeOf(index);
    if (range.low < 0) conditions.push_back(Cat("(", Format(index), " >= 0)"));
    if (range.high >= size || range.low >= 0) conditions.push_back(Cat("(", Format(index), " < ", size, ")"));
  }
  return absl::StrJoin(conditions, " & ");
}

void TileEmitter::CollectVariables(const Index& index, std::set<int>& atoms) const {
  for (const compiler::Term& term : index.terms) {
    const compiler::Atom& atom = algebra_.atom(term.atom);
    if (atom.kind == compiler::Atom::Kind::kValue) {
      atoms.insert(term.atom);
    } else {
      CollectVariables(atom.operand, atoms);
    }
  }
}

Bounds TileEmitter::BoundsOn(const Index& position, Bounds bounds) const {
  std::set<int> used;
  CollectVariables(position, used);
  std::erase_if(bounds, [&](const Bound& bound) {
    std::set<int> bounded;
    CollectVariables(bound.index, bounded);
    return std::ranges::none_of(bounded, [&](int atom) { return used.contains(atom); });
  });
  return bounds;
}

bool TileEmitter::VariesAlong(const Index& index, Axis axis) const {
  std::set<int> used;
  CollectVariables(index, used);
  return std::ranges::any_of(used, [&](int atom) { return variables_.at(atom)->axis == axis; });
}

Tile TileEmitter::At(Value value, const Index& position, const Bounds& bounds) {
  if (text_.size() > kMaxTextBytes) Refuse("the kernel would be too long");
  if (!status_.ok()) return {};
  if (const auto bound = scopes_.back().bound.find(value); bound != scopes_.back().bound.end()) {
    if (!AreEqual(algebra_, bound->second.first, position)) Refuse("a dot's result is read outside its tile");
    const Tile tile{bound->second.second};
    return rounds_[value] ? Rounded(body_[value].type(), tile) : tile;
  }
  const Bounds relevant = BoundsOn(position, bounds);
  const std::string key = Encode(value, algebra_.Unassumed(position), relevant);
  if (!scopes_.back().known.contains(key)) {
    Tile computed = Compute(value, position, relevant);
    if (rounds_[value]) computed = Rounded(body_[value].type(), computed);
    scopes_.back().known[key] = std::move(computed);
  }
  Tile tile = scopes_.back().known[key];
  tile.is_zero_outside &= relevant.size() == bounds.size();
  return tile;
}

Tile TileEmitter::Compute(Value value, const Index& position, const Bounds& bounds) {
  const Instruction& op = body_[value];
  if (IsView(op.opcode)) return At(op.operands[0], PositionInOperand(algebra_, body_, op, position), bounds);
  switch (op.opcode) {
    case kParameter: return Load(op, position, bounds);
    case kConstant: return {Let(Literal(op.attr<Tensor>()))};
    case kIota:
      return Convert({Let(Format(algebra_.Unflatten(position, op.shape.dims)[op.index()]))},
                     IsNarrowFloat(op.type()) ? Type::kS16 : Type::kS32, op.type());
    case kConvert: return Convert(At(op.operands[0], position, bounds), body_[op.operands[0]].type(), op.type());
    case kBitcastConvert: {
      const Tile bits = Rounded(body_[op.operands[0]].type(), At(op.operands[0], position, bounds));
      return FromStored(op.type(), Cat(bits.stored, ".to(", SpellingOf(op.type())->stored, ", bitcast=True)"));
    }
    case kPad: {
      Coordinates at = algebra_.Unflatten(position, op.shape.dims);
      for (size_t dim = 0; dim < at.size(); ++dim) at[dim] = at[dim] - op.attr<compiler::PadAttr>().low[dim];
      return Piece(op.operands[0], at, bounds, At(op.operands[1], 0, {}));
    }
    case kConcatenate: {
      Coordinates at = algebra_.Unflatten(position, op.shape.dims);
      Tile whole{Let(Literal(Tensor::Scalar(op.type(), 0)))};
      for (const Value piece : op.operands) {
        whole = Piece(piece, at, bounds, whole);
        at[op.index()] = at[op.index()] - body_.shape(piece).dims[op.index()];
      }
      return whole;
    }
    case kReduce: return Reduce(op, position, bounds);
    case kDot: Refuse("one dot feeds another"); return {};
    default: return Elementwise(op, position, bounds);
  }
}

Tile TileEmitter::FromStored(Type type, const std::string& stored) {
  const std::string name = Let(BitWidth(type) == 4 ? Cat(stored, " & 15") : stored);
  const bool is_same = SpellingOf(type)->held == SpellingOf(type)->stored && type != Type::kS4;
  return {is_same ? name : Let(HeldFromStored(type, name)), name};
}

Tile TileEmitter::Rounded(Type type, const Tile& tile) {
  if (!tile.stored.empty()) return tile;
  Tile rounded = FromStored(type, StoredFromHeld(type, tile.held));
  rounded.is_zero_outside = tile.is_zero_outside;
  return rounded;
}

Tile TileEmitter::Load(const Instruction& parameter, const Index& position, const Bounds& bounds) {
  const std::string mask = bounds.empty() ? "" : Cat(", ", Mask(bounds), ", 0");
  Tile tile = FromStored(parameter.type(), Cat("tl.load(", Address(Cat("in", parameter.index()), position), mask, ")"));
  tile.is_zero_outside = true;
  return tile;
}

Tile TileEmitter::Convert(const Tile& tile, Type from, Type to) {
  const bool rounds_first = IsNarrowFloat(from) && !IsFloat(to);
  const Tile result{Let(*Converted(from, to, rounds_first ? Rounded(from, tile).held : tile.held)), "",
                    tile.is_zero_outside};
  return IsNarrowFloat(to) ? Rounded(to, result) : result;
}

Tile TileEmitter::Elementwise(const Instruction& op, const Index& position, const Bounds& bounds) {
  const Type type = body_[op.operands.back()].type();
  if (compiler::RoundsToOwnType(op)) return Rounded(type, At(op.operands[0], position, bounds));
  std::vector<std::pair<std::string, std::string>> names;
  for (const Value operand : op.operands) {
    const Tile tile = At(operand, position, bounds);
    const bool rounds = IsNarrowFloat(type) && NeedsRoundedOperands(op.opcode);
    names.emplace_back(Cat("$", std::string(1, "abc"[names.size()])), rounds ? Rounded(type, tile).held : tile.held);
  }
  return {Let(absl::StrReplaceAll(*FormulaOf(op, type), names))};
}

// Selects the operand where `at` lies inside it, and `elsewhere` otherwise.
Tile TileEmitter::Piece(Value operand, Coordinates at, Bounds bounds, const Tile& elsewhere) {
  const Dims& sizes = body_.shape(operand).dims;
  Bounds inside;
  for (size_t dim = 0; dim < at.size(); ++dim) {
    const compiler::Range range = algebra_.RangeOf(at[dim]);
    if (range.high < 0 || range.low >= sizes[dim]) return elsewhere;
    at[dim] = Within(at[dim], sizes[dim], inside);
  }
  bounds.insert(bounds.end(), inside.begin(), inside.end());
  Tile piece = At(operand, IndexAlgebra::Flatten(at, sizes), bounds);
  if (inside.empty()) return piece;
  return {Let(Cat("tl.where(", Mask(inside), ", ", piece.held, ", ", elsewhere.held, ")"))};
}

Index TileEmitter::LanesAcross(int64_t length) {
  if (!lanes_across_.contains(length)) lanes_across_[length] = Lanes(std::bit_ceil<uint64_t>(length), Axis::kAcross);
  return lanes_across_[length];
}

Tile TileEmitter::Reduce(const Instruction& op, const Index& position, Bounds bounds) {
  if (VariesAlong(position, Axis::kAcross) || scopes_.size() > 1) {
    Refuse("a reduction is read across a tile, or inside a loop");
    return {};
  }
  const Dims& sizes = body_.shape(op.operands[0]).dims;
  const int64_t length = compiler::ReducedLength(op, body_.shape(op.operands[0]));
  Bounds inside;
  const Coordinates reduced = algebra_.Unflatten(Within(LanesAcross(length), length, inside), Pick(sizes, op.dims()));
  Coordinates at = algebra_.Unflatten(position, op.shape.dims);
  for (size_t i = 0; i < reduced.size(); ++i) at.insert(at.begin() + op.dims()[i], reduced[i]);
  bounds.insert(bounds.end(), inside.begin(), inside.end());
  const Tile terms = At(op.operands[0], IndexAlgebra::Flatten(at, sizes), bounds);

  const Computation& combine = *op.bodies[0];
  const std::string formula = *FormulaOf(combine[combine.results[0]], op.type());
  const std::string function = Cat("combine", combiners_.size());
  Append(combiners_, "@triton.jit\ndef ", function, "(a, b):\n    return ",
         absl::StrReplaceAll(formula, {{"$a", "a"}, {"$b", "b"}}), "\n\n");
  // The comparison also gives the terms their full width.
  const std::string total =
      Let(Cat("tl.reduce(tl.where(tl.arange(0, ", std::bit_ceil<uint64_t>(length), ")[None, :] < ", length, ", ",
              terms.held, ", ", Literal(compiler::IdentityOf(*compiler::CombinerOf(combine), op.type())), "), 1, ",
              function, ", keep_dims=True)"));
  return {Let(absl::StrReplaceAll(formula, {{"$a", At(op.operands[1], 0, {}).held}, {"$b", total}}))};
}

std::string TileEmitter::Matrix(Value value, const Index& position, const Bounds& bounds, int64_t rows,
                                int64_t columns) {
  Tile tile = At(value, position, bounds);
  if (!tile.is_zero_outside && !bounds.empty()) tile = {Let(Cat("tl.where(", Mask(bounds), ", ", tile.held, ", 0.0)"))};
  return Let(Cat("tl.broadcast_to(", Rounded(body_[value].type(), tile).stored, ", ", rows, ", ", columns, ")"));
}

std::string TileEmitter::StoreStatement(int result, const Index& position, const Bounds& bounds) {
  const Value value = body_.results[result];
  const Tile tile = Rounded(body_[value].type(), At(value, position, bounds));
  // A dimension of size 1 leaves no trace in the position, while the tile may span many.
  const std::string mask = Mask(bounds);
  const std::string address = Let(Address(Cat("out", result), position));
  const std::string spread = Let(Cat("tl.broadcast(", address, ", ", tile.stored, ")[0]"));
  if (mask.empty()) return Cat("tl.store(", spread, ", ", tile.stored, ")");
  return Cat("tl.store(tl.broadcast(", spread, ", ", Let(mask), ")[0], ", tile.stored, ", ", mask, ")");
}

void TileEmitter::StoreEpilogue(const Values& sources, const Index& position, const Bounds& bounds) {
  const TileIndices positions = FollowTile(algebra_, body_, sources, position);
  for (int result = 0; result < std::ssize(body_.results); ++result) {
    const std::optional<Index>& destination = positions[body_.results[result]];
    if (!destination) return Refuse("a result does not follow from a dot element by element");
    Line(StoreStatement(result, *destination, bounds));
  }
}

absl::StatusOr<TritonSource> TileEmitter::Finish(int64_t programs, const TritonTiling& tiling) {
  TritonSource source{.programs = programs, .warps = tiling.warps, .stages = tiling.stages};
  std::vector<std::string> names;
  for (const auto& [prefix, values] : {std::pair("in", &body_.parameters), std::pair("out", &body_.results)}) {
    for (size_t i = 0; i < values->size(); ++i) {
      names.push_back(Cat(prefix, i));
      source.pointers.emplace_back(SpellingOf(body_[(*values)[i]].type())->pointer);
    }
  }
  HF_ASSIGN_OR_RETURN(const std::string kernel, FinishFunction("kernel", absl::StrJoin(names, ", ")));
  source.text = Cat(kTritonImports, kernel);
  return source;
}

absl::StatusOr<std::string> TileEmitter::FinishFunction(std::string_view name, std::string_view parameters) const {
  HF_RETURN_IF_ERROR(status_);
  return Cat(combiners_, "@triton.jit\ndef ", name, "(", parameters, "):\n", text_);
}

std::string MultiplyAdd(const Computation& body, const Instruction& dot, int sm, const std::string& lhs,
                        const std::string& rhs, const std::string& sums) {
  const Type type = body[dot.operands[0]].type();
  const bool tf32 = compiler::UsesTf32(compiler::ImpliedAlgorithm(type, dot.attr<compiler::DotAttr>().precision, sm));
  return Cat(sums, " = tl.dot(", lhs, ", ", rhs, ", ", sums, ", input_precision='", tf32 ? "tf32" : "ieee",
             "', out_dtype=", SpellingOf(type)->held, ")");
}

}  // namespace hlofarm::backends::triton
