// The generator's steps for loops, branches and calls.
#include <algorithm>

#include "tests/support/random/program_generator.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int kMaxDepth = 2;

std::vector<Shape> ShapesIn(const Builder& builder, const Values& values) {
  std::vector<Shape> shapes;
  for (const Value value : values) shapes.push_back(builder.shape(value));
  return shapes;
}

}  // namespace

// Operands of equal shape, and the same one twice, are what a body can mix up.
Values ProgramGenerator::AnyOperands() {
  Values operands = {Any()};
  for (int64_t more = dice_.Between(0, 3); more > 0; --more) {
    operands.push_back(dice_.Chance(0.5) ? Like(shape(operands.back())) : Any());
  }
  return operands;
}

Values ProgramGenerator::Looping() {
  if (depth_ == kMaxDepth) return {};
  const int64_t first = dice_.OneOf({0, 0, 0, 1});
  const Value limit = Scalar(Type::kS32, static_cast<double>(dice_.OneOf({0, 1, 2, 3, 3, 4, 5})));
  Values state = AnyOperands();
  // The state ends in a limit that only the run knows, if there is one, and the counter.
  const bool counted = depth_ > 0 || dice_.Chance(0.7);
  const size_t carried = state.size();
  if (!counted) state.push_back(Input(estimate(limit)));
  state.push_back(Scalar(Type::kS32, static_cast<double>(first)));

  Builder condition;
  for (const Value value : state) condition.Parameter(shape(value));
  const Value last = condition.size() - 1;
  const Value bound = counted ? condition.Constant(estimate(limit).value) : last - 1;
  const Body goes_on = MakeBody(condition.Finish(condition.Compare(Direction::kLt, last, bound)));

  ProgramGenerator body(*this, state);
  body.Grow(static_cast<int>(dice_.Between(1, 6)));
  Values next = body.inputs_;
  for (size_t i = 0; i < carried; ++i) {
    const Shape& wanted = shape(state[i]);
    const double roll = dice_.Fraction();
    if (roll < 0.3 && wanted.rank() > 0 && wanted.Count() > 0) {  // A scan writes a row each trip.
      Shape row = wanted;
      row.dims[0] = 1;
      Values starts(wanted.rank(), body.Scalar(Type::kS32, 0));
      starts[0] = last;
      next[i] = body.DynamicUpdateSlice(next[i], body.Like(row), starts);
    } else if (roll < 0.55) {
      next[i] = body.Binary(kAdd, next[i], body.Like(wanted));
    } else if (roll < 0.9) {
      next[i] = body.Like(wanted);
    }
  }
  if (carried > 1 && shape(state[0]) == shape(state[1]) && dice_.Chance(0.4)) std::swap(next[0], next[1]);
  next.back() = body.Binary(kAdd, last, body.Scalar(Type::kS32, 1));
  return AddMulti(kWhile, ShapesIn(*this, state), state, {}, {goes_on, MakeBody(body.Finish(next))});
}

Values ProgramGenerator::Branching() {
  if (depth_ == kMaxDepth) return {};
  Values operands = AnyOperands();
  std::vector<Shape> shapes;
  std::vector<Body> branches;
  for (int count = dice_.OneOf({1, 2, 2, 2, 3}); count > 0; --count) {
    ProgramGenerator branch(*this, operands);
    branch.Grow(static_cast<int>(dice_.Between(0, 4)));
    Values results;
    if (branches.empty()) {
      results = branch.PickResults();
      shapes = ShapesIn(branch, results);
    } else {
      for (const Shape& wanted : shapes) results.push_back(branch.Like(wanted));
    }
    branches.push_back(MakeBody(branch.Finish(results)));
  }
  operands.insert(operands.begin(), Convert(Indices({}, std::ssize(branches)), Type::kS32));
  return AddMulti(kConditional, shapes, operands, {}, branches);
}

Values ProgramGenerator::Calling() {
  const Values operands = AnyOperands();
  if (depth_ == kMaxDepth || dice_.Chance(0.4))
    return AddMulti(kOptimizationBarrier, ShapesIn(*this, operands), operands);
  ProgramGenerator callee(*this, operands);
  callee.Grow(static_cast<int>(dice_.Between(1, 5)));
  const Values results = callee.PickResults();
  std::vector<Shape> shapes = ShapesIn(callee, results);
  return AddMulti(kCall, std::move(shapes), operands, {}, {MakeBody(callee.Finish(results))});
}

}  // namespace hlofarm::compiler
