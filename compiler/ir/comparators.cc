#include "compiler/ir/comparators.h"

#include <cmath>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// The elements that a value of a comparator depends on, as bits.
enum Sides : uint8_t { kNeither = 0, kLeft = 1, kRight = 2, kBoth = 3 };

// How the left element's key stands to the right one's.
enum class Relation : uint8_t { kUnknown, kLess, kEqual, kGreater, kUnordered };

// A pred, or nothing if it depends on what is unknown.
using Truth = std::optional<bool>;

bool Holds(Direction direction, Relation relation) {
  switch (direction) {
    case Direction::kEq: return relation == Relation::kEqual;
    case Direction::kNe: return relation != Relation::kEqual;
    case Direction::kLt: return relation == Relation::kLess;
    case Direction::kGt: return relation == Relation::kGreater;
    case Direction::kLe: return relation == Relation::kLess || relation == Relation::kEqual;
    case Direction::kGe: return relation == Relation::kGreater || relation == Relation::kEqual;
  }
  return false;
}

Relation Mirrored(Relation relation) {
  if (relation == Relation::kLess) return Relation::kGreater;
  return relation == Relation::kGreater ? Relation::kLess : relation;
}

// Evaluates a logical op on preds, of which some may be unknown.
Truth Apply(const Instruction& op, const std::vector<Truth>& truths) {
  const Truth a = truths[op.operands.front()];
  const Truth b = truths[op.operands.back()];
  if (op.opcode == kSelect) {
    const Truth if_true = truths[op.operands[1]];
    if (a) return *a ? if_true : b;
    return if_true == b ? b : std::nullopt;
  }
  if (op.opcode == kAnd && (a == false || b == false)) return false;
  if (op.opcode == kOr && (a == true || b == true)) return true;
  if (!a || !b) return std::nullopt;
  if (op.opcode == kNot) return !*a;
  if (op.opcode == kXor) return *a != *b;
  if (op.opcode != kCompare) return a;
  return Holds(op.attr<CompareAttr>().direction, *a == *b ? Relation::kEqual
                                                 : *b     ? Relation::kLess
                                                          : Relation::kGreater);
}

// Splits a comparator into functions of one element and logic on their comparisons. It then finds the keys one by one:
// the next is the one that decides the result if all before it are equal, whatever the others are.
class ComparatorReader {
 public:
  explicit ComparatorReader(const Computation& comparator) : comparator_(comparator), nodes_(comparator.size()) {}

  std::optional<SortKeys> Read() && {
    for (size_t i = 0; i < comparator_.parameters.size(); i += 2) {
      const Value operand = functions_.Parameter(comparator_.shape(comparator_.parameters[i]));
      const uint64_t bit = uint64_t{1} << (i / 2 % 64);
      nodes_[comparator_.parameters[i]] = {kLeft, bit, operand};
      nodes_[comparator_.parameters[i + 1]] = {kRight, bit, operand};
    }
    for (Value value = 0; value < comparator_.size(); ++value) {
      if (comparator_[value].opcode != kParameter && !Visit(value)) return std::nullopt;
    }
    Values keys;
    std::vector<KeyOrder> orders;
    // A result that no longer depends on any key is the same both ways round, so the elements are equal.
    while (!Decide()) {
      const auto key = std::ranges::find_if(keys_, [&](Key& candidate) { return IsDecisive(candidate); });
      if (key == keys_.end() || MayOrderNans(*key, /*is_first=*/keys.empty())) return std::nullopt;
      const std::optional<Value> value = WithoutCanonicalization(key->function);
      keys.push_back(value.value_or(key->function));
      orders.push_back(
          {.descending = DecideIf(*key, Relation::kGreater) == true, .by_value = value || key->is_partial});
      key->relation = Relation::kEqual;
    }
    return SortKeys{functions_.Finish(keys), std::move(orders)};
  }

 private:
  // What is known of one value of the comparator.
  struct Node {
    uint8_t sides = kNeither;
    uint64_t operands = 0;      // A bit for each operand that it reads. Operands may share a bit.
    Value function = kNoValue;  // Unless it reads both sides, its value in `functions_`.
    int key = -1;               // If it compares a key of the two sides, the index of that key.
  };

  struct Key {
    Value function;
    uint64_t operands;
    bool is_partial;  // Whether it is a float whose NaNs are unordered.
    Relation relation = Relation::kUnknown;
  };

  // Returns false if the comparator cannot be read.
  bool Visit(Value value) {
    Instruction op = comparator_[value];
    if (op.shape.rank() > 0 ||
        !(Has(op.opcode, kElementwise) || op.opcode == kBitcastConvert || op.opcode == kConstant)) {
      return false;
    }
    Node& node = nodes_[value];
    for (const Value operand : op.operands) {
      node.sides |= nodes_[operand].sides;
      node.operands |= nodes_[operand].operands;
    }
    if (node.sides == kBoth) return VisitComparisonOfKeys(op, node) || IsLogic(op);
    for (Value& operand : op.operands) operand = nodes_[operand].function;
    const auto [entry, is_new] = known_functions_.try_emplace(Encode(op), functions_.size());
    if (is_new) functions_.Add(std::move(op));
    node.function = entry->second;
    return true;
  }

  bool VisitComparisonOfKeys(const Instruction& op, Node& node) {
    if (op.opcode != kCompare) return false;
    const Value function = nodes_[op.operands[0]].function;
    if (function == kNoValue || function != nodes_[op.operands[1]].function) return false;
    const Type type = functions_.type(function);
    if (IsComplex(type)) return false;
    const bool is_partial = IsFloat(type) && !op.attr<CompareAttr>().total_order;
    const auto [entry, is_new] = known_keys_.try_emplace(std::pair(function, is_partial), keys_.size());
    if (is_new) keys_.push_back({function, node.operands, is_partial});
    node.key = entry->second;
    return true;
  }

  bool IsLogic(const Instruction& op) const {
    constexpr Opcode kLogic[] = {kAnd, kOr, kXor, kNot, kSelect, kCompare};
    return std::ranges::count(kLogic, op.opcode) > 0 && std::ranges::all_of(op.operands, [&](Value operand) {
             const Instruction& source = comparator_[operand];
             return source.type() == Type::kPred && (nodes_[operand].sides == kBoth || source.opcode == kConstant);
           });
  }

  // Evaluates the comparator on the keys' relations.
  Truth Decide() const {
    std::vector<Truth> truths(comparator_.size());
    for (Value value = 0; value < comparator_.size(); ++value) {
      const Instruction& op = comparator_[value];
      const Node& node = nodes_[value];
      if (node.key >= 0) {
        const Relation relation = keys_[node.key].relation;
        if (relation == Relation::kUnknown) continue;
        const bool is_mirrored = nodes_[op.operands[0]].sides == kRight;
        truths[value] = Holds(op.attr<CompareAttr>().direction, is_mirrored ? Mirrored(relation) : relation);
      } else if (node.sides == kBoth) {
        truths[value] = Apply(op, truths);
      } else if (op.opcode == kConstant && op.type() == Type::kPred) {
        truths[value] = op.attr<Tensor>().GetBits(0) != 0;
      }
    }
    return truths[comparator_.results[0]];
  }

  Truth DecideIf(Key& key, Relation relation) {
    key.relation = relation;
    const Truth result = Decide();
    key.relation = Relation::kUnknown;
    return result;
  }

  bool IsDecisive(Key& key) {
    if (key.relation != Relation::kUnknown) return false;
    const Truth if_less = DecideIf(key, Relation::kLess);
    return if_less && DecideIf(key, Relation::kGreater) == !*if_less;
  }

  // Another key of the same operand, such as whether it is NaN, may make a true order of a partial key. The comparator
  // is then read only if the key's NaNs tie, and that is either no order or the last word.
  bool MayOrderNans(Key& key, bool is_first) {
    const auto shares_operand = [&](const Key& other) {
      return &other != &key && (other.operands & key.operands) != 0;
    };
    if (!key.is_partial || std::ranges::none_of(keys_, shares_operand)) return false;
    return !DecideIf(key, Relation::kUnordered) || !(is_first || DecideIf(key, Relation::kEqual));
  }

  // Returns x if the function is select(x != x, NaN, select(x == 0, 0, x)), as JAX writes it.
  std::optional<Value> WithoutCanonicalization(Value function) const {
    const auto constant = [&](Value value) {
      return functions_[value].opcode == kConstant ? functions_[value].attr<Tensor>().GetDouble(0) : -1.0;
    };
    // Returns what x is compared with in the condition of a select.
    const auto other_side = [&](const Instruction& select, Direction direction, Value x) {
      const Instruction& test = functions_[select.operands[0]];
      const bool matches = test.opcode == kCompare && test.attr<CompareAttr>() == CompareAttr{direction};
      return matches && test.operands[0] == x ? test.operands[1] : kNoValue;
    };
    const Instruction& outer = functions_[function];
    if (outer.opcode != kSelect || !IsFloat(outer.type()) || !IsPlainKeyType(outer.type())) return std::nullopt;
    const Instruction& inner = functions_[outer.operands[2]];
    if (inner.opcode != kSelect) return std::nullopt;
    const Value x = inner.operands[2];
    const Value zero = inner.operands[1];
    if (other_side(outer, Direction::kNe, x) != x || other_side(inner, Direction::kEq, x) != zero) return std::nullopt;
    const Value nan = outer.operands[1];
    if (constant(zero) != 0 || !std::isnan(constant(nan))) return std::nullopt;
    const bool is_negative = functions_[nan].attr<Tensor>().GetBits(0) >> (BitWidth(outer.type()) - 1) != 0;
    return is_negative ? std::nullopt : std::optional(x);
  }

  const Computation& comparator_;
  std::vector<Node> nodes_;
  Builder functions_;  // Equal functions of the two sides are one value here.
  absl::flat_hash_map<std::string, Value> known_functions_;
  std::vector<Key> keys_;
  absl::flat_hash_map<std::pair<Value, bool>, int> known_keys_;
};

}  // namespace

std::optional<SortKeys> FindSortKeys(const Computation& comparator) { return ComparatorReader(comparator).Read(); }

Body ComparatorOf(const std::vector<Type>& types, KeyOrder order) {
  Builder body;
  for (const Type type : types) {
    body.Parameter({type, {}});
    body.Parameter({type, {}});
  }
  const auto key_of = [&](Value x) {
    if (!order.by_value) return x;
    const Value zero = body.ZeroFor(x);
    const Value nan = body.Scalar(types[0], std::numeric_limits<double>::quiet_NaN());
    const Value number = body.Select(body.Compare(Direction::kEq, x, zero), zero, x);
    return body.Select(body.Compare(Direction::kNe, x, x), nan, number);
  };
  const Value left = key_of(0);
  const Value right = key_of(1);
  const Direction direction = order.descending ? Direction::kGt : Direction::kLt;
  return MakeBody(body.Finish(body.Compare(direction, left, right, /*total_order=*/IsFloat(types[0]))));
}

bool IsPlainKeyType(Type type) {
  return type == Type::kPred || (!IsComplex(type) && BitWidth(type) >= (IsFloat(type) ? 16 : 8));
}

std::optional<KeyOrder> OrderOfPlainSort(const Instruction& op) {
  if (op.opcode != kSort && op.opcode != kTopK) return std::nullopt;
  const std::span<const Shape> results = op.shapes();
  if (results.size() > 2 || !IsPlainKeyType(results[0].type)) return std::nullopt;
  if (results.size() == 2 && !IsPlainPayloadType(results[1].type)) return std::nullopt;
  if (op.opcode == kTopK) return KeyOrder{.descending = op.attr<TopKAttr>().largest};
  const std::optional<SortKeys> found = FindSortKeys(*op.bodies[0]);
  if (!found || found->keys.results != std::vector{found->keys.parameters[0]}) return std::nullopt;
  return found->orders[0];
}

}  // namespace hlofarm::compiler
