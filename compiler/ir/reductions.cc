#include "compiler/ir/reductions.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Whether two bodies with equal parameters are the same expressions, apart from the order of the operands of
// commutative ops. The parameters of the second are first rotated by `rotation` places.
bool AreSame(const Computation& first, const Computation& second, int64_t rotation = 0) {
  // Equal expressions get equal numbers. The parameters have the lowest ones.
  absl::flat_hash_map<std::string, Value> known;
  const int64_t parameters = std::ssize(first.parameters);
  const auto number_results = [&](const Computation& body, int64_t shift) {
    Values numbers;
    for (Instruction op : body.instructions) {
      for (Value& operand : op.operands) operand = numbers[operand];
      if (Has(op.opcode, kCommutative)) std::ranges::sort(op.operands);
      numbers.push_back(op.opcode == kParameter
                            ? static_cast<Value>((op.index() + shift) % parameters)
                            : known.try_emplace(Encode(op), parameters + std::ssize(known)).first->second);
    }
    return ListOf<Values>(body.results, [&](Value result) { return numbers[result]; });
  };
  return number_results(first, 0) == number_results(second, rotation);
}

// Builds the start of a body that chooses between two pairs of a value and an index, (a, i) and (b, j).
struct Candidates : Builder {
  Candidates(Opcode extreme, Type value_type, Type index_type)
      : a(Parameter({value_type, {}})),
        i(Parameter({index_type, {}})),
        b(Parameter({value_type, {}})),
        j(Parameter({index_type, {}})),
        is_better(Compare(extreme == kMaximum ? Direction::kGt : Direction::kLt, a, b)),
        is_nan(Compare(Direction::kNe, a, a)),
        is_equal(Compare(Direction::kEq, a, b)),
        is_earlier(Compare(Direction::kLt, i, j)) {}

  Body Choose(Value keeps_value, Value keeps_index) {
    return MakeBody(Finish(Values{Select(keeps_value, a, b), Select(keeps_index, i, j)}));
  }

  const Value a, i, b, j;
  const Value is_better, is_nan, is_equal, is_earlier;
};

Body JaxArgExtreme(Opcode extreme, Type value_type, Type index_type) {
  Candidates body(extreme, value_type, index_type);
  const Value wins = body.Binary(kOr, body.is_better, body.is_nan);
  return body.Choose(wins, body.Binary(kOr, wins, body.Binary(kAnd, body.is_equal, body.is_earlier)));
}

// Returns the extreme for which `make` gives this body.
std::optional<Opcode> MatchArgExtreme(const Computation& body, Body (*make)(Opcode, Type, Type)) {
  if (body.results.size() != 2 || !IsInteger(body[body.results[1]].type())) return std::nullopt;
  for (const Opcode extreme : {kMaximum, kMinimum}) {
    if (AreSame(body, *make(extreme, body[body.results[0]].type(), body[body.results[1]].type()))) return extreme;
  }
  return std::nullopt;
}

}  // namespace

int64_t ReducedLength(const Instruction& reduce, const Shape& input) {
  return Product(Pick(input.dims, reduce.dims()));
}

bool IsRowReduction(const Instruction& reduce, const Shape& input) {
  const int64_t length = ReducedLength(reduce, input);
  int64_t trailing = 1;
  for (int dim = input.rank() - 1; dim >= 0 && (input.dims[dim] == 1 || Contains(reduce.dims(), dim)); --dim) {
    trailing *= input.dims[dim];
  }
  return length >= kMinRowLength && trailing == length;
}

Tensor IdentityOf(Opcode combiner, Type type) {
  if (combiner == kMultiply) return Tensor::Scalar(type, 1);
  if (IsFloat(type)) {
    if (combiner == kAdd) return Tensor::Scalar(type, -0.0);
    return Tensor::Scalar(type, combiner == kMaximum ? -INFINITY : INFINITY);
  }
  const uint64_t ones = ~uint64_t{0} >> (64 - (type == Type::kPred ? 1 : BitWidth(type)));
  const uint64_t largest = IsSigned(type) ? ones >> 1 : ones;
  Tensor identity(Shape{type, {}});
  if (combiner == kAnd) identity.SetBits(0, ones);
  if (combiner == kMinimum) identity.SetBits(0, largest);
  if (combiner == kMaximum) identity.SetBits(0, ones ^ largest);
  return identity;
}

bool IsCommutative(const Computation& body) {
  return AreSame(body, body, std::ssize(body.results)) || MatchArgExtreme(body, CommutativeArgExtreme).has_value();
}

std::vector<Tensor> IdentityOf(const Computation& body) {
  const Type type = body[body.results[0]].type();
  if (IsNarrowFloat(type)) return {};
  if (const std::optional<Opcode> combiner = CombinerOf(body)) return {IdentityOf(*combiner, type)};
  const std::optional<Opcode> extreme = MatchArgExtreme(body, CommutativeArgExtreme);
  if (!extreme) return {};
  return {IdentityOf(*extreme, type), IdentityOf(kMinimum, body[body.results[1]].type())};
}

Body WithPresenceFlag(const Computation& body) {
  const size_t inputs = body.results.size();
  Builder builder;
  Values arguments;
  Values present;
  for (const Value parameter : body.parameters) {
    arguments.push_back(builder.Parameter(body.shape(parameter)));
    if (arguments.size() % inputs == 0) present.push_back(builder.Parameter({Type::kPred, {}}));
  }
  Values results = builder.Inline(body, arguments);
  for (size_t input = 0; input < inputs; ++input) {
    const Value with_first = builder.Select(present[1], results[input], arguments[input]);
    results[input] = builder.Select(present[0], with_first, arguments[inputs + input]);
  }
  results.push_back(builder.Binary(kOr, present[0], present[1]));
  return MakeBody(builder.Finish(results));
}

std::optional<Opcode> ArgExtremeOf(const Computation& body) { return MatchArgExtreme(body, JaxArgExtreme); }

Body CommutativeArgExtreme(Opcode extreme, Type value_type, Type index_type) {
  Candidates body(extreme, value_type, index_type);
  const Value nan_wins = body.Binary(kOr, body.is_earlier, body.Compare(Direction::kEq, body.b, body.b));
  const Value wins = body.Binary(kOr, body.is_better, body.Binary(kAnd, body.is_nan, nan_wins));
  // Of equal values, such as 0 and -0, JAX's body keeps the earlier index and the later value.
  const Value is_later = body.Unary(kNot, body.is_earlier);
  const Value keeps_value = body.Binary(kOr, wins, body.Binary(kAnd, body.is_equal, is_later));
  return body.Choose(keeps_value, body.Binary(kOr, wins, body.Binary(kAnd, body.is_equal, body.is_earlier)));
}

}  // namespace hlofarm::compiler
