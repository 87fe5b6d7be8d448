// Attention and its gradient as HLO text, in parts that a test can exchange, and the check of what the pass makes of
// it.
#pragma once

#include <cmath>
#include <random>
#include <string>

#include "absl/strings/str_replace.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/attention.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/attention/recognize.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler::spellings {

// The scores are $S, their rows $R, a mask $P, and positions $I. `$rows(x)` repeats a row's value for each key.
// One part computes `z` from the product `s`, and `ds` from `dz`. Another computes `p` from `z`, and `dz` from `dp`.
// The last computes the weights `w` from `p`, and `dp` from `dw`.
struct Part {
  std::string forward;
  std::string backward;
};

inline const Part kScaled{"z = $S multiply(s, half)", "ds = $S multiply(dz, half)"};

// Selects by the predicate `m`, which the text must define.
inline Part Selected(std::string_view mask, std::string_view hidden = "low") {
  return {Cat(mask, "  z = $S select(m, s, ", hidden, ")"), "ds = $S select(m, dz, zero)"};
}
inline Part Added(std::string_view mask, std::string_view hidden = "low") {
  return {Cat(mask, "  added = $S select(m, zero, ", hidden, ")  z = $S add(s, added)"), "ds = $S copy(dz)"};
}
inline constexpr char kCausal[] = "m = $P compare(query, key), direction=GE";
// It hides some rows wholly.
inline constexpr char kCausalAndPadded[] = R"(c = $P compare(query, key), direction=GE
  by_key = $P broadcast(valid), dimensions={0,3}  by_query = $P broadcast(valid), dimensions={0,2}
  both = $P and(by_key, by_query)  m = $P and(c, both))";

inline constexpr char kExponentials[] = R"(top = $R reduce(z, minus_inf), dimensions={3}, to_apply=max
  tops = $rows(top)  shifted = $S subtract(z, tops)  e = $S exponential(shifted) )";
inline constexpr char kQuotientRule[] = R"(square = $R multiply(total, total)  squares = $rows(square)
  over = $S divide(dp, squares)  part = $S multiply(over, e)  back = $R reduce(part, nought), $sum
  backs = $rows(back)  direct = $S divide(dp, totals)  de = $S subtract(direct, backs) )";
inline constexpr char kOwnRule[] = R"(part = $S multiply(p, dp)  back = $R reduce(part, nought), $sum
  backs = $rows(back)  centred = $S subtract(dp, backs)  dz = $S multiply(p, centred))";

inline const Part kSoftmax{
    Cat(kExponentials, "total = $R reduce(e, nought), $sum  totals = $rows(total)  p = $S divide(e, totals)"),
    Cat(kQuotientRule, "dz = $S multiply(de, e)")};
inline const Part kSoftmaxWithOwnRule{kSoftmax.forward, kOwnRule};
inline const Part kSoftmaxByLogarithms{Cat(kExponentials, R"(total = $R reduce(e, nought), $sum  l = $R log(total)
  ls = $rows(l)  log_p = $S subtract(shifted, ls)  p = $S exponential(log_p))"),
                                       kOwnRule};
// The maximum gets a gradient too, which is zero.
inline const Part kSoftmaxThroughMaximum{kSoftmax.forward, Cat(kQuotientRule, R"(d_shifted = $S multiply(de, e)
  d_top = $R reduce(d_shifted, nought), $sum  is_top = $P compare(z, tops), direction=EQ  at_top = $S convert(is_top)
  ties = $R reduce(at_top, nought), $sum  share = $R divide(d_top, ties)  shares = $rows(share)
  through_top = $S multiply(shares, at_top)  dz = $S subtract(d_shifted, through_top))")};

inline const Part kNoDropout{"w = $S copy(p)", "dp = $S copy(dw)"};
inline const Part kDropout{R"(hash = $I multiply(query, key)  mixed = $I add(hash, head)  bit = $I and(mixed, three)
  kept = $P compare(bit, three), direction=NE  raised = $S divide(p, half)  w = $S select(kept, raised, zero))",
                           "d_raised = $S select(kept, dw, zero)  dp = $S divide(d_raised, half)"};

// A program with 2 batches, 4 heads in 2 groups, and 18 queries and keys of 8 features.
struct Spelling {
  Part score = kScaled;
  Part softmax = kSoftmax;
  Part dropout = kNoDropout;
  std::string keys_in_gradient = "keys";
  std::string more;  // It comes last, and defines `more`, a further result.
  std::string more_shape;
  bool has_gradient = true;

  std::string Text() const {
    std::string text =
        Cat(R"(HloModule test
      sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
      max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
      all { a = pred[] parameter(0)  b = pred[] parameter(1)  ROOT c = pred[] and(a, b) }
      ENTRY main {
      q = $Q parameter(0)  k = $K parameter(1)  v = $K parameter(2)  d_out = $Q parameter(3)
      valid = pred[2,18] parameter(4)  bias = f32[4,18,18] parameter(5)  biases = $S broadcast(bias), dimensions={1,2,3}
      nought = f32[] constant(0)  minus_inf = f32[] constant(-inf)  a_half = f32[] constant(0.5)
      a_low = f32[] constant(-3e38)  a_billion = f32[] constant(-1e9)  a_three = s32[] constant(3)
      zero = $S broadcast(nought), dimensions={}  half = $S broadcast(a_half), dimensions={}
      low = $S broadcast(a_low), dimensions={}  billion = $S broadcast(a_billion), dimensions={}
      lowest = $S broadcast(minus_inf), dimensions={}  three = $I broadcast(a_three), dimensions={}
      head = $I iota(), iota_dimension=1  query = $I iota(), iota_dimension=2  key = $I iota(), iota_dimension=3
      k5 = f32[2,18,2,2,8] broadcast(k), dimensions={0,1,2,4}  keys = $Q reshape(k5)
      v5 = f32[2,18,2,2,8] broadcast(v), dimensions={0,1,2,4}  values = $Q reshape(v5)
      s = $S dot(q, keys), $features )",
            score.forward, "\n", softmax.forward, "\n", dropout.forward, "\n out = $O dot(w, values), $over_keys\n");
    if (has_gradient) {
      Append(text, "dw = $S dot(d_out, values), $features  d_values = $O dot(w, d_out), $over_queries\n",
             dropout.backward, "\n", softmax.backward, "\n", score.backward, "\n dq = $O dot(ds, ", keys_in_gradient,
             R"(), $over_keys
        d_keys = $O dot(ds, q), $over_queries
        dk5 = f32[2,2,2,18,8] reshape(d_keys)  dv5 = f32[2,2,2,18,8] reshape(d_values)
        dk = $G reduce(dk5, nought), dimensions={2}, to_apply=sum
        dv = $G reduce(dv5, nought), dimensions={2}, to_apply=sum
      )");
    }
    Append(text, more, "\n ROOT results = ($O", has_gradient ? ", $O, $G, $G" : "", more.empty() ? "" : ", ",
           more_shape, ") tuple(out", has_gradient ? ", dq, dk, dv" : "", more.empty() ? "" : ", more", ") }");
    for (size_t at = text.find("$rows("); at != text.npos; at = text.find("$rows(")) {
      text.insert(text.find(')', at) + 1, ", dimensions={0,1,2}");
      text.replace(at, std::string_view("$rows").size(), "$S broadcast");
    }
    constexpr char kHeadsFirst[] = "lhs_batch_dims={0,1}, rhs_batch_dims={0,2}, rhs_contracting_dims={1}, ";
    return absl::StrReplaceAll(
        text, {{"$S", "f32[2,4,18,18]"},
               {"$P", "pred[2,4,18,18]"},
               {"$I", "s32[2,4,18,18]"},
               {"$R", "f32[2,4,18]"},
               {"$Q", "f32[2,18,4,8]"},
               {"$K", "f32[2,18,2,8]"},
               {"$O", "f32[2,4,18,8]"},
               {"$G", "f32[2,2,18,8]"},
               {"$sum", "dimensions={3}, to_apply=sum"},
               {"$features",
                "lhs_batch_dims={0,2}, rhs_batch_dims={0,2}, lhs_contracting_dims={3}, rhs_contracting_dims={3}"},
               {"$over_keys", Cat(kHeadsFirst, "lhs_contracting_dims={3}")},
               {"$over_queries", Cat(kHeadsFirst, "lhs_contracting_dims={2}")}});
  }
};

// What the pass made of a program.
struct Recognized {
  Computation computation;
  std::vector<Instruction> forward;
  std::vector<Instruction> gradients;
  std::vector<Shape> operands;  // These are the operands of the last op.
  int64_t exponentials = 0;

  bool IsWhole() const { return forward.size() == 1 && gradients.size() == 1 && exponentials == 0; }
  const AttentionAttr& attr() const { return (gradients.empty() ? forward : gradients).at(0).attr<AttentionAttr>(); }
  const Computation& body(AttentionBody number) const {
    return *(gradients.empty() ? forward : gradients).at(0).bodies[number];
  }
};

inline Tensor RandomTensor(const Shape& shape, std::mt19937& random) {
  Tensor tensor(shape);
  for (int64_t i = 0; i < shape.Count(); ++i) {
    tensor.SetDouble(i, IsFloat(shape.type) ? random() % 2001 / 1000.0 - 1 : random() % 3 > 0);
  }
  return tensor;
}

// Runs the pass, and checks that the interpreter gives the same results afterwards.
inline Recognized Recognize(const Computation& program, const PassOptions& options = {}, double tolerance = 2e-5) {
  Recognized found{RecognizeAttention(Simplify(program), options)};
  Must(Verify(found.computation));
  AnyInstruction(found.computation, [&](const Computation& owner, const Instruction& op) {
    if (IsAttention(op.opcode)) {
      (op.opcode == Opcode::kAttention ? found.forward : found.gradients).push_back(op);
      found.operands = owner.ShapesOf(op.operands);
    }
    found.exponentials += op.opcode == Opcode::kExp ? 1 : 0;
    return false;
  });
  std::mt19937 random(program.size());
  const auto arguments =
      ListOf<std::vector<Tensor>>(program.parameters, [&](Value x) { return RandomTensor(program.shape(x), random); });
  const std::vector<Tensor> expected = Must(Evaluate(program, arguments));
  const std::vector<Tensor> actual = Must(Evaluate(found.computation, arguments));
  for (size_t result = 0; result < expected.size(); ++result) {
    int64_t wrong = 0;
    for (int64_t i = 0; i < expected[result].shape().Count(); ++i) {
      const double a = actual[result].GetDouble(i);
      const double b = expected[result].GetDouble(i);
      wrong += (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * (1 + std::abs(b)) ? 0 : 1;
    }
    CAPTURE(result);
    CHECK(wrong == 0);
  }
  return found;
}

inline Recognized Recognize(const Spelling& spelling, const PassOptions& options = {}) {
  return Recognize(Parse(spelling.Text()), options);
}

}  // namespace hlofarm::compiler::spellings
