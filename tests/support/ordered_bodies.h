// Bodies of reductions that are associative but not commutative.
#pragma once

#include "compiler/ir/builder.h"

namespace hlofarm {

// Returns the body of argmax (kGt) or argmin (kLt) of a value and an s32 index, as JAX writes it. Of two NaNs it keeps
// the left one.
inline compiler::Body ArgExtremeBody(Type type, compiler::Direction better) {
  using enum compiler::Opcode;
  compiler::Builder body;
  const compiler::Value a = body.Parameter({type, {}});
  const compiler::Value i = body.Parameter({Type::kS32, {}});
  const compiler::Value b = body.Parameter({type, {}});
  const compiler::Value j = body.Parameter({Type::kS32, {}});
  const compiler::Value is_better = body.Compare(better, a, b);
  const compiler::Value wins = body.Binary(kOr, is_better, body.Compare(compiler::Direction::kNe, a, a));
  const compiler::Value is_equal = body.Compare(compiler::Direction::kEq, a, b);
  const compiler::Value wins_tie = body.Binary(kAnd, is_equal, body.Compare(compiler::Direction::kLt, i, j));
  return compiler::MakeBody(
      body.Finish(compiler::Values{body.Select(wins, a, b), body.Select(body.Binary(kOr, wins, wins_tie), i, j)}));
}

// Returns a body that keeps the last element that is not zero.
inline compiler::Body LastNonZeroBody(Type type) {
  compiler::Builder body;
  const compiler::Value a = body.Parameter({type, {}});
  const compiler::Value b = body.Parameter({type, {}});
  return compiler::MakeBody(
      body.Finish(body.Select(body.Compare(compiler::Direction::kNe, b, body.Scalar(type, 0)), b, a)));
}

// Composes maps x -> factor * x + offset of u32. With odd factors, an element that is lost, repeated or out of place
// nearly always changes the result.
inline compiler::Body AffineBody() {
  using enum compiler::Opcode;
  compiler::Builder body;
  const compiler::Value factor = body.Parameter({Type::kU32, {}});
  const compiler::Value offset = body.Parameter({Type::kU32, {}});
  const compiler::Value next_factor = body.Parameter({Type::kU32, {}});
  const compiler::Value next_offset = body.Parameter({Type::kU32, {}});
  return compiler::MakeBody(
      body.Finish(compiler::Values{body.Binary(kMultiply, factor, next_factor),
                                   body.Binary(kAdd, body.Binary(kMultiply, offset, next_factor), next_offset)}));
}

}  // namespace hlofarm
