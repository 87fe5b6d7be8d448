#include "tests/support/random/program_generator.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/verifier.h"

namespace hlofarm::compiler {
namespace {

bool IsOfKinds(Type type, int kinds) { return (kinds >> static_cast<int>(Info(type).kind) & 1) != 0; }

}  // namespace

Dims Dice::Permutation(int64_t count) {
  Dims order = Sequence(count);
  for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[Between(0, i)]);
  return order;
}

Dims Dice::Subset(int64_t count) {
  Dims subset;
  for (int64_t i = 0; i < count; ++i) {
    if (Chance(0.5)) subset.push_back(i);
  }
  return subset;
}

ProgramGenerator::ProgramGenerator(const ProgramGenerator& outer, const Values& operands)
    : dice_(outer.dice_), options_(outer.options_), depth_(outer.depth_ + 1) {
  for (const Value operand : operands) Input(outer.estimate(operand));
}

Value ProgramGenerator::Add(Instruction instruction) {
  std::vector<const Instruction*> sources;
  for (const Value operand : instruction.operands) sources.push_back(&(*this)[operand]);
  const absl::Status valid = VerifyInstruction(instruction, sources);
  HF_CHECK(valid.ok(), valid.message());
  if (instruction.opcode == Opcode::kGetResult) {
    estimates_.push_back({estimates_[instruction.operands[0]][instruction.index()]});
  } else {
    std::vector<Estimate> operands;
    for (const Value operand : instruction.operands) operands.push_back(estimate(operand));
    estimates_.push_back(EstimateInstruction(instruction, operands, options_.allow_tf32));
  }
  return Builder::Add(std::move(instruction));
}

void ProgramGenerator::Grow(int steps) {
  using G = ProgramGenerator;
  static constexpr std::pair<int, Values (G::*)()> kWeightedSteps[] = {
      {44, &G::Arithmetic},   {12, &G::Activation},  {20, &G::AnyElementwise},  {10, &G::Selection},
      {10, &G::Conversion},   {8, &G::Broadcasting}, {10, &G::Reshaping},       {10, &G::Transposing},
      {8, &G::Slicing},       {4, &G::Padding},      {6, &G::Concatenating},    {4, &G::DynamicSlicing},
      {6, &G::Updating},      {8, &G::Indexing},     {12, &G::Reducing},        {6, &G::Normalizing},
      {3, &G::Windowing},     {3, &G::Ordering},     {11, &G::Contracting},     {3, &G::Convolving},
      {2, &G::LinearAlgebra}, {1, &G::Transforming}, {1, &G::BatchNormalizing}, {1, &G::RandomBits},
      {1, &G::Mapping},       {6, &G::Looping},      {3, &G::Branching},        {2, &G::Calling}};
  int total = 0;
  for (const auto& [weight, step] : kWeightedSteps) total += weight;
  for (int i = 0; i < steps; ++i) {
    const auto* chosen = kWeightedSteps;
    for (int64_t roll = dice_.Between(0, total - 1); roll >= chosen->first; ++chosen) roll -= chosen->first;
    for (const Value value : (this->*chosen->second)()) {
      if (IsUsable(value)) pool_.push_back(value);
    }
  }
}

// Picks whatever nothing else in the pool needs, and sometimes also a value that is used, a parameter, or a repeat.
Values ProgramGenerator::PickResults() {
  if (pool_.empty()) Any();
  std::vector<bool> needed(size());
  Values results;
  for (Value value = size() - 1; value >= 0; --value) {
    if (!needed[value] && std::ranges::count(pool_, value) > 0 && (*this)[value].opcode != Opcode::kParameter) {
      results.push_back(value);
      needed[value] = true;
    }
    for (const Value operand : (*this)[value].operands) needed[operand] = needed[operand] || needed[value];
  }
  while (results.empty() || dice_.Chance(0.35)) results.push_back(pool_[dice_.Between(0, std::ssize(pool_) - 1)]);
  return results;
}

bool ProgramGenerator::IsUsable(Value value) const {
  const Estimate& x = estimate(value);
  const std::span<const double> bounds = x.bounds();
  const bool inexact = IsFloat(RealType(type(value)));
  size_t poor = 0;
  for (size_t i = 0; i < bounds.size(); ++i) {
    const double magnitude = inexact ? std::abs(x.value.GetComplex(i)) : 0;
    poor += magnitude < 1e4 && bounds[i] <= 0.05 * (magnitude + 1) ? 0 : 1;
  }
  return poor <= bounds.size() / 8;
}

Type ProgramGenerator::AnyType(int kinds) {
  using enum Type;
  while (true) {
    const double roll = dice_.Fraction();
    const Type type = roll < 0.5    ? kF32
                      : roll < 0.85 ? dice_.OneOf({kBF16, kBF16, kF16, kF64, kS32, kS32, kU32, kS8, kPred, kC64})
                                    : AllTypes()[dice_.Between(0, std::ssize(AllTypes()) - 1)].type;
    if (IsOfKinds(type, kinds)) return type;
  }
}

int64_t ProgramGenerator::AnySize(int64_t most) {
  const double roll = dice_.Fraction();
  if (roll < 0.004) return 0;
  const int64_t size = roll < 0.1    ? 1
                       : roll < 0.45 ? dice_.Between(2, 9)
                       : roll < 0.62 ? int64_t{1} << dice_.Between(2, 8)
                       : roll < 0.93 ? dice_.Between(10, 70)
                       : roll < 0.99 ? dice_.Between(71, 600)
                                     : dice_.Between(601, 20'000);
  return size <= most ? size : dice_.Between(1, most);
}

Dims ProgramGenerator::AnyDims() {
  Dims sizes;
  for (int rank = dice_.OneOf({0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5}); rank > 0; --rank) {
    sizes.push_back(AnySize(Room(sizes)));
  }
  return Pick(sizes, dice_.Permutation(std::ssize(sizes)));
}

// Multiples of 1/8 keep sums and products exact for a while, which makes for the sharpest checks.
Tensor ProgramGenerator::AnyTensor(const Shape& shape) {
  Tensor tensor(shape);
  const bool plain = dice_.Chance(0.7);
  const bool has_specials = IsFloat(shape.type) && BitWidth(shape.type) >= 16 && dice_.Chance(0.03);
  const auto number = [&] {
    const double size = plain ? static_cast<double>(dice_.Between(1, 16)) / 8 : 0.01 + 2 * dice_.Fraction();
    return shape.type == Type::kF8E8M0FNU || dice_.Chance(0.5) ? size : -size;
  };
  for (int64_t i = 0, count = shape.Count(); i < count; ++i) {
    if (has_specials && dice_.Chance(0.03)) {
      tensor.SetDouble(i, dice_.OneOf<double>({0.0, -0.0, INFINITY, -INFINITY, NAN}));
    } else if (IsFloat(RealType(shape.type))) {
      tensor.SetComplex(i, {number(), IsComplex(shape.type) ? number() : 0});
    } else if (plain && IsInteger(shape.type)) {
      tensor.SetInteger(i, dice_.Between(IsSigned(shape.type) ? -7 : 0, 7));
    } else {
      tensor.SetBits(i, dice_.Bits());
    }
  }
  return tensor;
}

Value ProgramGenerator::Input(Estimate estimate) {
  const Value parameter = Parameter(estimate.value.shape());
  arguments_.push_back(estimate.value);
  estimates_.push_back({std::move(estimate)});
  inputs_.push_back(parameter);
  return pool_.emplace_back(parameter);
}

Value ProgramGenerator::Fresh(const Shape& shape) {
  if (shape.rank() > 0 && !IsComplex(shape.type) && shape.type != Type::kPred && dice_.Chance(0.06)) {
    return Iota(shape, dice_.Between(0, shape.rank() - 1));
  }
  if (depth_ == 0 && dice_.Chance(shape.rank() == 0 ? 0.4 : 0.92)) return Input(Estimate::Exact(AnyTensor(shape)));
  Dims varying = Sequence(shape.rank());
  while (Product(Pick(shape.dims, varying)) > 600)
    varying.erase(varying.begin() + dice_.Between(0, std::ssize(varying) - 1));
  return Broadcast(Constant(AnyTensor({shape.type, Pick(shape.dims, varying)})), shape.dims, varying);
}

// Favouring the newest values makes chains; reaching back gives values several users.
template <typename Predicate>
std::optional<Value> ProgramGenerator::Recent(const Predicate& suits) {
  std::optional<Value> found;
  for (auto value = pool_.rbegin(); value != pool_.rend(); ++value) {
    if (!suits(*value)) continue;
    found = *value;
    if (dice_.Chance(0.6)) break;
  }
  return found;
}

Value ProgramGenerator::Any(int kinds, int min_rank, bool exact) {
  const std::optional<Value> known = Recent([&](Value value) {
    if (dims(value).empty() && dice_.Chance(0.6)) return false;
    return IsOfKinds(type(value), kinds) && shape(value).rank() >= min_rank && (!exact || estimate(value).is_exact());
  });
  if (known && dice_.Chance(0.97)) return *known;
  Shape fresh{AnyType(kinds), AnyDims()};
  while (fresh.rank() < min_rank) fresh.dims = AnyDims();
  const Value value = Fresh(fresh);
  if (pool_.empty()) pool_.push_back(Constant(AnyTensor({fresh.type, {}})));
  return value;
}

Value ProgramGenerator::Like(const Shape& wanted) {
  const auto converts = [&](Value value) { return IsComplex(wanted.type) || !IsComplex(type(value)); };
  if (dice_.Chance(0.7)) {
    const auto same =
        Recent([&](Value value) { return dims(value) == wanted.dims && converts(value) && dice_.Chance(0.7); });
    if (same) return Convert(*same, wanted.type);
  }
  if (dice_.Chance(0.25) && wanted.Count() > 0) {
    const auto larger =
        Recent([&](Value value) { return type(value) == wanted.type && shape(value).Count() >= wanted.Count(); });
    if (larger) {
      const int64_t count = shape(*larger).Count();
      return Reshape(SliceInDim(Reshape(*larger, {count}), 0, dice_.Between(0, count - wanted.Count()), wanted.Count()),
                     wanted.dims);
    }
  }
  if (wanted.rank() == 0 || dice_.Chance(0.6)) return Fresh(wanted);
  const Dims kept = dice_.Subset(wanted.rank());
  return Broadcast(Like({wanted.type, Pick(wanted.dims, kept)}), wanted.dims, kept);
}

Value ProgramGenerator::Positive(Value x) { return Binary(Opcode::kAdd, Unary(Opcode::kAbs, x), Scalar(type(x), 0.5)); }

// The indices are mostly below the limit, and sometimes out of range on either side.
Value ProgramGenerator::Indices(const Dims& sizes, int64_t limit) {
  const auto known =
      Recent([&](Value value) { return dims(value) == sizes && IsInteger(type(value)) && BitWidth(type(value)) >= 8; });
  if (known && dice_.Chance(0.6)) return *known;
  using enum Type;
  Tensor indices(Shape{dice_.OneOf({kS32, kS32, kS32, kS32, kS64, kU32, kU8, kS16}), sizes});
  for (int64_t i = 0; i < Product(sizes); ++i) {
    indices.SetInteger(
        i, dice_.Chance(0.9) ? dice_.Between(0, std::max<int64_t>(limit - 1, 0)) : dice_.Between(-3, limit + 3));
  }
  return depth_ == 0 && dice_.Chance(0.7) ? Input(Estimate::Exact(indices)) : Constant(indices);
}

Values ProgramGenerator::Starts(const Dims& slack) {
  Values starts;
  for (const int64_t most : slack) {
    const Value start = most == 0 && dice_.Chance(0.8) ? Scalar(Type::kS32, 0) : Indices({}, most + 1);
    starts.push_back(starts.empty() ? start : Convert(start, type(starts[0])));
  }
  return starts;
}

}  // namespace hlofarm::compiler
