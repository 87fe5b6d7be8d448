// Bodies of reductions that are associative but not commutative.
#pragma once

#include "compiler/ir/builder.h"

namespace hlofarm {

// Returns the body of argmax (kGt) or argmin (kLt) of a value and an s32 index, as JAX writes it. Of two NaNs it keeps
// the left one.
inline Body ArgExtremeBody(Type type, Direction better) {
  using enum Opcode;
  Builder body;
  const Value a = body.Parameter({type, {}});
  const Value i = body.Parameter({Type::kS32, {}});
  const Value b = body.Parameter({type, {}});
  const Value j = body.Parameter({Type::kS32, {}});
  const Value is_better = body.Compare(better, a, b);
  const Value wins = body.Binary(kOr, is_better, body.Compare(Direction::kNe, a, a));
  const Value is_equal = body.Compare(Direction::kEq, a, b);
  const Value wins_tie = body.Binary(kAnd, is_equal, body.Compare(Direction::kLt, i, j));
  return MakeBody(body.Finish(Values{body.Select(wins, a, b), body.Select(body.Binary(kOr, wins, wins_tie), i, j)}));
}

// Returns a body that keeps the last element that is not zero.
inline Body LastNonZeroBody(Type type) {
  Builder body;
  const Value a = body.Parameter({type, {}});
  const Value b = body.Parameter({type, {}});
  return MakeBody(body.Finish(body.Select(body.Compare(Direction::kNe, b, body.Scalar(type, 0)), b, a)));
}

// Composes maps x -> factor * x + offset of u32. With odd factors, an element that is lost, repeated or out of place
// nearly always changes the result.
inline Body AffineBody() {
  using enum Opcode;
  Builder body;
  const Value factor = body.Parameter({Type::kU32, {}});
  const Value offset = body.Parameter({Type::kU32, {}});
  const Value next_factor = body.Parameter({Type::kU32, {}});
  const Value next_offset = body.Parameter({Type::kU32, {}});
  return MakeBody(body.Finish(Values{body.Binary(kMultiply, factor, next_factor),
                                     body.Binary(kAdd, body.Binary(kMultiply, offset, next_factor), next_offset)}));
}

}  // namespace hlofarm
