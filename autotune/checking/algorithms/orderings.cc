// Sort and top-k. Their results are exact, so the checks allow no error.
#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "autotune/checking/algorithms/families.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/comparators.h"

namespace hlofarm::autotune::algorithms {
namespace {

namespace interpreter = compiler::interpreter;
using Tensors = std::vector<Tensor>;

// A row's keys come from a set this many times as large as the row, so that some of them tie.
constexpr int64_t kValuesForEachKey = 4;
// A row has a few special numbers, but not so many that they are all that a top-k finds.
constexpr int64_t kMinKeysForEachSpecial = 3;
constexpr int64_t kMaxKeysForEachSpecial = 1 << 14;
constexpr int64_t kKeysToTestComparator = 32;
// The interpreter takes microseconds for a comparison.
constexpr int64_t kMaxComparedPairs = 4096;

// This is the finalizer of SplitMix64.
uint64_t Mixed(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// Returns `count` keys for rows of the given length.
Tensor MakeKeys(Type type, int64_t count, int64_t length, bool has_nans, uint64_t seed) {
  constexpr std::array<double, 5> kSpecials{0.0, -0.0, INFINITY, -INFINITY, NAN};
  const int64_t keys_for_each_special = std::clamp<int64_t>(length / 2, kMinKeysForEachSpecial, kMaxKeysForEachSpecial);
  Random random(seed);
  Tensor keys(Shape{type, {count}});
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = Mixed(random.Below(kValuesForEachKey * length));
    if (!IsFloat(type)) {
      keys.SetBits(i, type == Type::kPred ? bits % 2 : bits);
      continue;
    }
    const bool is_special = random.Below(keys_for_each_special) == 0;
    const interpreter::Element key = interpreter::FloatElement(
        type, is_special ? kSpecials[random.Below(kSpecials.size())] : static_cast<int64_t>(bits) * 0x1p-63);
    const bool is_allowed = has_nans || !std::isnan(interpreter::FloatValue(type, key));
    interpreter::Store(keys, i, is_allowed ? key : interpreter::FloatElement(type, 1));
  }
  return keys;
}

Tensors MakeKeys(const compiler::Computation& computation, int64_t count, int64_t length, bool has_nans) {
  Tensors operands;
  for (const compiler::Value parameter : computation.parameters)
    operands.push_back(MakeKeys(computation[parameter].type(), count, length, has_nans, operands.size()));
  return operands;
}

// Asks the comparator about two positions of the same rows, which are one for each operand.
bool Precedes(const compiler::Instruction& sort, const Tensors& rows, int64_t a, int64_t b) {
  Tensors arguments;
  for (const Tensor& row : rows) {
    for (const int64_t position : {a, b})
      interpreter::Store(arguments.emplace_back(Shape{row.type(), {}}), 0, interpreter::Load(row, position));
  }
  return compiler::Evaluate(*sort.bodies[0], arguments).value()[0].GetBits(0) != 0;
}

// A NaN is neither above nor below any key in a plain comparison of floats, which is then no order.
bool ComparesKeysPartially(const compiler::Computation& comparator) {
  const auto is_constant = [&](compiler::Value value) { return comparator[value].opcode == Opcode::kConstant; };
  return std::ranges::any_of(comparator.instructions, [&](const compiler::Instruction& op) {
    return op.opcode == Opcode::kCompare && IsFloat(comparator[op.operands[0]].type()) &&
           !op.attr<compiler::CompareAttr>().total_order && op.operands[0] != op.operands[1] &&
           std::ranges::none_of(op.operands, is_constant);
  });
}

// Only a strict weak order settles the result.
bool IsStrictWeakOrder(const compiler::Computation& computation, const compiler::Instruction& sort, bool has_nans) {
  const Tensors rows = MakeKeys(computation, kKeysToTestComparator, /*length=*/2, has_nans);
  std::array<std::bitset<kKeysToTestComparator>, kKeysToTestComparator> later;
  for (int64_t a = 0; a < kKeysToTestComparator; ++a) {
    for (int64_t b = 0; b < kKeysToTestComparator; ++b) later[a][b] = Precedes(sort, rows, a, b);
  }
  for (int64_t a = 0; a < kKeysToTestComparator; ++a) {
    for (int64_t b = 0; b < kKeysToTestComparator; ++b) {
      // If a does not precede b, then b precedes whatever a does.
      if (later[a][b] ? later[b][a] : (later[a] & ~later[b]).any()) return false;
    }
  }
  return true;
}

// Returns an element's bits, except that all NaNs are alike.
uint64_t BitsOf(const Tensor& row, int64_t position) {
  const interpreter::Element element = interpreter::Load(row, position);
  const bool is_nan = IsFloat(row.type()) && std::isnan(interpreter::FloatValue(row.type(), element));
  return is_nan ? ~uint64_t{0} : element.low;
}

// Returns one hash for the elements of all the rows at each position.
std::vector<uint64_t> HashEachPosition(const Tensors& rows) {
  std::vector<uint64_t> hashes(rows[0].shape().Count(), 1);
  for (const Tensor& row : rows) {
    for (int64_t i = 0; i < std::ssize(hashes); ++i) hashes[i] = Mixed(Mixed(hashes[i]) + BitsOf(row, i));
  }
  return hashes;
}

// Says where the elements at some positions of the result came from. Among equal elements, a stable sort takes the nth
// from the nth. The two lists of hashes must be permutations of each other.
std::vector<int64_t> OriginsOf(const std::vector<int64_t>& positions, const std::vector<uint64_t>& before,
                               const std::vector<uint64_t>& after) {
  struct Occurrences {
    std::vector<int64_t> before;
    std::vector<int64_t> after;
  };
  absl::flat_hash_map<uint64_t, Occurrences> occurrences;
  for (const int64_t position : positions) occurrences.try_emplace(after[position]);
  for (int64_t i = 0; i < std::ssize(before); ++i) {
    if (const auto found = occurrences.find(before[i]); found != occurrences.end()) found->second.before.push_back(i);
    if (const auto found = occurrences.find(after[i]); found != occurrences.end()) found->second.after.push_back(i);
  }
  return compiler::ListOf<std::vector<int64_t>>(positions, [&](int64_t position) {
    const Occurrences& equal = occurrences.at(after[position]);
    return equal.before.at(std::ranges::lower_bound(equal.after, position) - equal.after.begin());
  });
}

Fault CheckSortedLine(const compiler::Instruction& sort, const Line& line, int64_t pairs, Arrays& arrays) {
  Tensors unsorted;
  Tensors sorted;
  for (int slot = 0; slot < std::ssize(sort.operands); ++slot) {
    unsorted.push_back(arrays.Operand(slot, line));
    sorted.push_back(arrays.Result(slot, line));
  }
  const std::vector<uint64_t> before = HashEachPosition(unsorted);
  const std::vector<uint64_t> after = HashEachPosition(sorted);
  if (std::reduce(before.begin(), before.end()) != std::reduce(after.begin(), after.end()))
    return Cat("the row at element ", line.first, " is no permutation of the operands' row");

  std::vector<int64_t> positions;
  for (const int64_t position : SampleNumbers(line.length - 1, pairs)) {
    if (positions.empty() || positions.back() != position) positions.push_back(position);
    positions.push_back(position + 1);
  }
  const std::vector<int64_t> origins = OriginsOf(positions, before, after);
  for (size_t i = 1; i < positions.size(); ++i) {
    const int64_t a = positions[i - 1];
    const int64_t b = positions[i];
    const bool has_passed = origins[i - 1] > origins[i];
    if (has_passed ? Precedes(sort, sorted, a, b) : !Precedes(sort, sorted, b, a)) continue;
    return Cat("elements ", line.first + a * line.stride, " and ", line.first + b * line.stride,
               Precedes(sort, sorted, b, a) ? " are out of order" : " are equal and have changed places");
  }
  return std::nullopt;
}

// Returns a number that is the lower the earlier the key comes.
int64_t RankOf(const Tensor& row, int64_t position, compiler::KeyOrder order) {
  const interpreter::Element key = interpreter::Load(row, position);
  int64_t rank = interpreter::OrderKey(row.type(), key);
  if (order.by_value) {
    const double value = interpreter::FloatValue(row.type(), key);
    if (value == 0) rank = 0;
    if (std::isnan(value)) rank = std::numeric_limits<int64_t>::max();
  }
  return order.descending ? ~rank : rank;
}

}  // namespace

bool HasCheckableComparator(const compiler::Computation& computation, const compiler::Instruction& sort) {
  // Correct code may round these differently from the interpreter, and so order two keys differently.
  const auto may_round = [](const compiler::Instruction& op) {
    const bool is_arithmetic =
        op.opcode == Opcode::kAdd || op.opcode == Opcode::kSubtract || op.opcode == Opcode::kMultiply;
    return Has(op.opcode, compiler::kCostly) ? IsFloat(op.type()) : is_arithmetic && IsNarrowFloat(op.type());
  };
  return std::ranges::none_of(sort.bodies[0]->instructions, may_round) &&
         IsStrictWeakOrder(computation, sort, /*has_nans=*/false);
}

std::vector<Tensor> PeriodsOfOrdering(const compiler::Computation& computation, const compiler::Instruction& op) {
  const Shape& shape = computation.shape(op.operands[0]);
  const bool is_sort = op.opcode == Opcode::kSort;
  const int64_t length = is_sort ? shape.dims[op.attr<compiler::SortAttr>().dim] : shape.dims.back();
  const bool has_nans =
      !is_sort || (!ComparesKeysPartially(*op.bodies[0]) && IsStrictWeakOrder(computation, op, /*has_nans=*/true));
  return MakeKeys(computation, std::min(shape.Count(), kPeriod), length, has_nans);
}

Fault CheckSort(const compiler::Instruction& sort, Arrays& arrays) {
  const std::vector<Line> lines = SampleLines(sort.shapes()[0], sort.attr<compiler::SortAttr>().dim);
  for (const Line& line : lines) {
    if (Fault fault = CheckSortedLine(sort, line, kMaxComparedPairs / std::ssize(lines), arrays)) return fault;
  }
  return std::nullopt;
}

// This also takes the plain sorts that give what a top-k does: their first elements, or the places.
Fault CheckTopK(const compiler::Instruction& top_k, const Shape& operand, Arrays& arrays) {
  const int64_t dim = top_k.opcode == Opcode::kSort ? top_k.attr<compiler::SortAttr>().dim : operand.rank() - 1;
  const int64_t k = top_k.shapes()[0].dims[dim];
  const compiler::KeyOrder order = top_k.opcode == Opcode::kSort
                                       ? OrderOfPlainSort(top_k).value()
                                       : compiler::KeyOrder{.descending = top_k.attr<compiler::TopKAttr>().largest};
  for (const Line& line : SampleLines(operand, dim)) {
    const Tensor row = arrays.Operand(0, line);
    std::vector<std::pair<int64_t, int64_t>> ranked;
    for (int64_t i = 0; i < line.length; ++i) ranked.emplace_back(RankOf(row, i, order), i);
    std::ranges::nth_element(ranked, ranked.begin() + k - 1);
    std::sort(ranked.begin(), ranked.begin() + k);
    const Line found{line.first / (line.length * line.stride) * k * line.stride + line.first % line.stride, k,
                     line.stride};
    for (int slot = std::ssize(top_k.shapes()) - 1; slot >= 0; --slot) {
      const bool has_places = slot == std::ssize(top_k.operands);
      const Tensor source = has_places ? row : arrays.Operand(slot, line);
      const Tensor result = arrays.Result(slot, found);
      for (int64_t i = 0; i < k; ++i) {
        const int64_t index = ranked[i].second;
        if (has_places ? result.GetInteger(i) == index : BitsOf(result, i) == BitsOf(source, index)) continue;
        return Cat("element ", found.first + i * found.stride, " of result ", slot, " is ",
                   has_places ? Cat(result.GetInteger(i), ", not ", index) : "not the value at its index");
      }
    }
  }
  return std::nullopt;
}

}  // namespace hlofarm::autotune::algorithms
