#include "compiler/import/normalizer.h"

#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "compiler/ir/shape_rules.h"
#include "compiler/ir/verifier.h"

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;
using Kind = WrittenType::Kind;
using Pattern = std::function<bool(const Builder&, Value)>;

Pattern Op(Opcode opcode, std::vector<Pattern> operands) {
  return [opcode, operands = std::move(operands)](const Builder& builder, Value value) {
    const auto matches = [&](const Pattern& pattern, Value operand) { return pattern(builder, operand); };
    return builder[value].opcode == opcode && std::ranges::equal(operands, builder[value].operands, matches);
  };
}

Pattern Splat(double number) {
  return [number](const Builder& builder, Value value) {
    if (builder[value].opcode == kBroadcast || builder[value].opcode == kReshape) value = builder[value].operands[0];
    const Instruction& source = builder[value];
    return source.opcode == kConstant && source.shape.Count() == 1 && source.attr<Tensor>().GetDouble(0) == number;
  };
}

// JAX writes the sine and cosine of a complex number as products of real functions. Its hyperbolic factors overflow
// before the products do, so the readers turn these formulas back into the ops that they stand for. If `select` is the
// last op of such a formula, this adds what replaces it. The rest of the formula becomes dead code.
std::optional<Value> RecognizeComplexSineOrCosine(Builder& builder, const Instruction& select) {
  if (select.opcode != kSelect || !IsComplex(select.type())) return std::nullopt;
  const Value is_on_axis = select.operands[0];
  const Instruction& compare = builder[is_on_axis];
  if (compare.opcode != kCompare || compare.attr<CompareAttr>().direction != Direction::kEq ||
      builder[compare.operands[0]].opcode != kReal) {
    return std::nullopt;
  }
  const Value z = builder[compare.operands[0]].operands[0];
  if (builder.shape(z) != select.shape || !Splat(0)(builder, compare.operands[1])) return std::nullopt;

  const Pattern is_z = [z](const Builder&, Value value) { return value == z; };
  const Pattern sine = Op(kSin, {Op(kReal, {is_z})});
  const Pattern cosine = Op(kCos, {Op(kReal, {is_z})});
  const Pattern rising = Op(kExpm1, {Op(kImag, {is_z})});
  const Pattern falling = Op(kExpm1, {Op(kNegate, {Op(kImag, {is_z})})});
  const Pattern sinh = Op(kDivide, {Op(kSubtract, {rising, falling}), Splat(2)});
  const Pattern cosh = Op(kDivide, {Op(kAdd, {Op(kAdd, {rising, falling}), Splat(2)}), Splat(2)});
  const auto selects = [&](const Pattern& on_axis, const Pattern& elsewhere) {
    return on_axis(builder, select.operands[1]) && elsewhere(builder, select.operands[2]);
  };

  // The select stays, since it decides the sign of a zero.
  const Pattern sine_im = Op(kMultiply, {cosine, sinh});
  if (selects(Op(kComplex, {Splat(0), sine_im}), Op(kComplex, {Op(kMultiply, {sine, cosh}), sine_im}))) {
    const Value whole = builder.Unary(kSin, z);
    const Value re = builder[select.operands[1]].operands[0];
    return builder.Select(is_on_axis, builder.Binary(kComplex, re, builder.Unary(kImag, whole)), whole);
  }
  const Pattern cosine_re = Op(kMultiply, {cosine, cosh});
  const Pattern cosine_im = Op(kMultiply, {Op(kNegate, {sine}), sinh});
  if (selects(Op(kComplex, {cosine_re, Splat(0)}), Op(kComplex, {cosine_re, cosine_im}))) {
    const Value whole = builder.Unary(kCos, z);
    const Value im = builder[select.operands[1]].operands[1];
    return builder.Select(is_on_axis, builder.Binary(kComplex, builder.Unary(kReal, whole), im), whole);
  }
  return std::nullopt;
}

// Returns each value that any of the regions captures, once.
Values SharedCaptures(std::span<const Region> regions) {
  if (std::ranges::all_of(regions, [&](const Region& region) { return region.captures == regions[0].captures; })) {
    return regions[0].captures;
  }
  Values shared;
  absl::flat_hash_set<Value> seen;
  for (const Region& region : regions) {
    for (const Value value : region.captures) {
      if (seen.insert(value).second) shared.push_back(value);
    }
  }
  return shared;
}

}  // namespace

Term Term::OfType(const WrittenType& type, absl::FunctionRef<Value(const Shape&)> make_array) {
  if (type.kind == Kind::kArray) return {make_array(type.shape)};
  if (type.kind == Kind::kToken) return {};
  std::vector<Term> elements;
  for (const WrittenType& element : type.elements) elements.push_back(OfType(element, make_array));
  return Tuple(std::move(elements));
}

void AppendArrays(const Term& term, Values& arrays) {
  if (term.array != kNoValue) arrays.push_back(term.array);
  if (!term.elements) return;
  for (const Term& element : *term.elements) AppendArrays(element, arrays);
}

Values ArraysOf(std::span<const Term> terms) {
  Values arrays;
  for (const Term& term : terms) AppendArrays(term, arrays);
  return arrays;
}

Value Normalizer::Add(Instruction instruction) {
  operands_.clear();
  for (const Value operand : instruction.operands) operands_.push_back(&(*this)[operand]);
  FailIfError(VerifyInstruction(instruction, operands_));
  if (const std::optional<Value> recognized = RecognizeComplexSineOrCosine(*this, instruction)) return *recognized;
  return Builder::Add(std::move(instruction));
}

bool Normalizer::Matches(const Term& term, const WrittenType& type) const {
  if (type.kind == Kind::kArray) return term.array != kNoValue && shape(term.array) == type.shape;
  if (type.kind == Kind::kToken) return term.array == kNoValue && !term.elements;
  return term.elements && std::ranges::equal(*term.elements, type.elements,
                                             [&](const Term& a, const WrittenType& b) { return Matches(a, b); });
}

Computation Normalizer::FinishWith(const Values& parameters, const Values& results) {
  Computation written = Finish(results);
  if (std::ranges::equal(parameters, Sequence(std::ssize(parameters)))) return written;

  Computation ordered;
  ordered.instructions.reserve(written.size());
  std::vector<Value> moved(written.size(), kNoValue);
  const auto move = [&](Value value) {
    moved[value] = ordered.size();
    Instruction& instruction = ordered.instructions.emplace_back(std::move(written.instructions[value]));
    for (Value& operand : instruction.operands) operand = moved[operand];
  };
  for (const Value parameter : parameters) {
    move(parameter);
    ordered.instructions.back().SetAttributes(IndexAttr{moved[parameter]});
    ordered.parameters.push_back(moved[parameter]);
  }
  for (Value value = 0; value < written.size(); ++value) {
    if (moved[value] == kNoValue) move(value);
  }
  for (const Value result : results) ordered.results.push_back(moved[result]);
  return ordered;
}

Value Normalizer::CheckedBroadcast(Value x, const Dims& result_dims, const Dims& placement) {
  FailIfError(CheckDims("broadcast", placement, std::ssize(result_dims)));
  const auto expands = [](int64_t from, int64_t to) { return from == to || from == 1; };
  if (!std::ranges::equal(dims(x), Pick(result_dims, placement), expands)) {
    Fail("broadcast: ", shape(x).ToString(), " does not match the dimensions ", ToString(placement), " of ",
         ToString(result_dims));
  }
  return Broadcast(x, result_dims, placement);
}

Value Normalizer::IndexVectorLast(Value indices, int64_t index_vector_dim, IndexingAttr& attr) {
  const int rank = shape(indices).rank();
  FailIfError(CheckDims("index_vector_dim", {index_vector_dim}, rank + 1));
  for (int64_t& dim : attr.indices_batching_dims) {
    if (dim == index_vector_dim) Fail("dimension ", dim, " of the indices cannot both batch and hold the index vector");
    if (dim > index_vector_dim) --dim;
  }
  if (index_vector_dim == rank) return Reshape(indices, Join(dims(indices), {1}));
  return Transpose(indices, Join(OtherDims(rank, {index_vector_dim}), {index_vector_dim}));
}

// Rewrites a body that takes `own` and its captures to take `own` and `shared` instead.
Body Normalizer::Widen(const Region& region, const Values& own, const Values& shared, bool returns_shared) {
  if (region.captures == shared && (shared.empty() || !returns_shared)) return region.body;
  const Computation& body = *region.body;
  context_.CountInstructions(body.size() + std::ssize(shared), 0, nullptr);
  Builder wide;
  Values arguments;
  for (const Value value : own) arguments.push_back(wide.Parameter(shape(value)));
  absl::flat_hash_map<Value, Value> parameter_for;
  Values added;
  for (const Value value : shared) parameter_for[value] = added.emplace_back(wide.Parameter(shape(value)));
  for (const Value value : region.captures) arguments.push_back(parameter_for[value]);
  if (!std::ranges::equal(arguments, body.parameters, [&](Value argument, Value parameter) {
        return wide.shape(argument) == body.shape(parameter);
      })) {
    Fail("the parameters of a called computation do not match its operands");
  }
  Values results = wide.Inline(body, arguments);
  if (returns_shared) results.insert(results.end(), added.begin(), added.end());
  return MakeBody(wide.Finish(results));
}

Values Normalizer::While(Values state, const Region& condition, const Region& body, std::span<const Shape> results) {
  const Values shared = SharedCaptures(std::vector{condition, body});
  std::vector<Body> bodies = {Widen(condition, state, shared, false), Widen(body, state, shared, true)};
  std::vector<Shape> shapes(results.begin(), results.end());
  for (const Value value : shared) {
    state.push_back(value);
    shapes.push_back(shape(value));
  }
  Values values = AddMulti(kWhile, std::move(shapes), std::move(state), {}, std::move(bodies));
  values.resize(results.size());
  return values;
}

Values Normalizer::Conditional(Value index, std::span<const Region> branches, std::vector<Shape> results) {
  if (branches.empty()) Fail("a conditional needs a branch");
  if (type(index) == Type::kPred) {
    if (branches.size() != 2) Fail("a conditional on a pred needs two branches");
    index = Convert(Unary(kNot, index), Type::kS32);
  }
  Values operands = SharedCaptures(branches);
  std::vector<Body> bodies;
  for (const Region& branch : branches) bodies.push_back(Widen(branch, {}, operands, false));
  operands.insert(operands.begin(), index);
  return AddMulti(kConditional, std::move(results), std::move(operands), {}, std::move(bodies));
}

}  // namespace hlofarm::compiler::text
