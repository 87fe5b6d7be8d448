#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "tests/compiler/passes/attention/spellings.h"

namespace hlofarm::compiler::spellings {
namespace {

std::pair<int64_t, int64_t> BandOf(const Recognized& found) {
  REQUIRE(found.IsWhole());
  return {found.attr().min_offset, found.attr().max_offset};
}

bool IsLeftAlone(const Spelling& spelling) {
  const Recognized found = Recognize(spelling);
  return found.forward.empty() && found.gradients.empty();
}

// Computes some element-wise ops in another layout, and with their operands exchanged.
Computation Shuffled(const Computation& program, std::mt19937& random) {
  return Rewrite(program, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (!Has(op.opcode, kElementwise) || op.shape.rank() < 3 || random() % 3 > 0) return std::nullopt;
    Dims order = Sequence(op.shape.rank());
    std::swap(order[random() % order.size()], order[random() % order.size()]);
    const Dims transposed = Pick(op.shape.dims, order);
    Instruction moved = op;
    moved.shape.dims = random() % 2 == 0 ? transposed : Dims{2, op.shape.Count() / 2};
    for (Value& operand : moved.operands)
      operand = builder.Reshape(builder.Transpose(operand, order), moved.shape.dims);
    if (Has(op.opcode, kCommutative)) std::ranges::reverse(moved.operands);
    return Values{builder.Transpose(builder.Reshape(builder.Add(moved), transposed), InversePermutation(order))};
  });
}

TEST_CASE("attention and its gradient are found in each spelling of the softmax, with their grouped heads") {
  for (const Part& softmax : {kSoftmax, kSoftmaxWithOwnRule, kSoftmaxByLogarithms, kSoftmaxThroughMaximum}) {
    const Recognized found = Recognize({.softmax = softmax});
    CHECK(BandOf(found) == std::pair<int64_t, int64_t>(-17, 17));
    CHECK(found.operands[kQueries].dims == Dims{2, 18, 4, 8});
    CHECK(found.operands[kKeys].dims == Dims{2, 18, 2, 8});
    CHECK(found.operands.size() == FirstExtraOf(Opcode::kAttentionGradient));
    CHECK(ConstantResult(found.body(kMaskBody)) == 1);
    CHECK(FactorOfParameter(found.body(kScoreBody), kProductParameter) == 0.5);
    CHECK(ConstantResult(found.body(kDropoutBody)) == 1);
    CHECK(FactorOfParameter(found.body(kGradientBody), kScoreGradientParameter) == 0.5);
  }
}

TEST_CASE("a mask of diagonals becomes the attention's band") {
  const auto band = [](std::string_view mask) {
    const Recognized found = Recognize({.score = Selected(mask)});
    const auto [low, high] = BandOf(found);
    return Cat(low, " to ", high, ConstantResult(found.body(kMaskBody)) == 1 ? "" : " and more");
  };
  CHECK(band(kCausal) == "-17 to 0");
  CHECK(band("n = $P compare(key, query), direction=GE  m = $P not(n)") == "-17 to -1");
  CHECK(band("d = $I subtract(query, key)  a = $I abs(d)  m = $P compare(a, three), direction=LT") == "-2 to 2");
  CHECK(band(R"(later = $P compare(key, query), direction=GT  end = $I add(key, three)
                old = $P compare(end, query), direction=LT  n = $P or(later, old)  m = $P not(n))") == "-3 to 0");
  CHECK(band(R"(c = $P compare(query, key), direction=GE  f = $S convert(c)
                m = $P compare(f, half), direction=GT)") == "-17 to 0");
  CHECK(band(kCausalAndPadded) == "-17 to 0 and more");
  CHECK(band("m = $P compare(query, key), direction=NE") == "-17 to 17 and more");
  CHECK(band("d = $I multiply(query, three)  m = $P compare(d, key), direction=GE") == "-17 to 17 and more");
  // The difference wraps around.
  CHECK(band(R"(d = $I subtract(query, key)  u = u32[2,4,18,18] convert(d)  t = u32[2,4,18,18] convert(three)
                m = $P compare(u, t), direction=LT)") == "-17 to 17 and more");

  const auto constant = [](const auto& holds) {
    std::string text = "c = pred[18,18] constant({";
    for (int i = 0; i < 18 * 18; ++i) {
      Append(text, i == 0 ? "{" : i % 18 == 0 ? "},{" : ",", holds(i / 18, i % 18) ? "true" : "false");
    }
    return Cat(text, "}})  m = $P broadcast(c), dimensions={2,3}");
  };
  CHECK(band(constant([](int query, int key) { return key <= query + 1 && key > query - 5; })) == "-4 to 1");
  CHECK(band(constant([](int query, int key) { return key <= query || key == 9; })) == "-17 to 17 and more");
}

TEST_CASE("a row that sees no key keeps its result and its gradient") {
  const Recognized selected = Recognize({.score = Selected(kCausalAndPadded)});
  REQUIRE(selected.IsWhole());
  CHECK(!selected.attr().hidden_scores_have_gradients);
  CHECK(selected.operands.back().Count() == 2 * 18);

  const Recognized added = Recognize({.score = Added(kCausalAndPadded)});
  CHECK(BandOf(added).second == 0);
  CHECK(added.attr().hidden_scores_have_gradients);
  CHECK(Recognize({.score = Added(kCausalAndPadded, "lowest"), .has_gradient = false}).forward.size() == 1);

  // Such a constant does not absorb every score, so it is a mask only if each row sees a key.
  CHECK(BandOf(Recognize({.score = Added(kCausalAndPadded, "billion")})).second == 17);
  CHECK(BandOf(Recognize({.score = Added(kCausal, "billion")})).second == 0);

  // A key that both masks hide has a lower score than the others.
  const Part twice{Cat(kCausalAndPadded, R"( first = $S select(c, zero, low)  second = $S select(both, zero, low)
                     once = $S add(s, first)  z = $S add(once, second))"),
                   "ds = $S copy(dz)"};
  CHECK(Recognize({.score = twice}).IsWhole());
}

TEST_CASE("a softmax that gives zeros for a hidden row still does") {
  const Part where{Cat(kExponentials, R"(counted = $S select(m, e, zero)  total = $R reduce(counted, nought), $sum
                     totals = $rows(total)  all_p = $S divide(e, totals)  p = $S select(m, all_p, zero))"),
                   kOwnRule};
  CHECK(BandOf(Recognize({.score = Selected(kCausalAndPadded, "lowest"), .softmax = where})).second == 0);
  CHECK(ConstantResult(Recognize({.score = Selected(kCausal, "lowest"), .softmax = where}).body(kDropoutBody)) == 1);

  const Part safe{R"(is_lowest = $P compare(z, lowest), direction=EQ  yes = pred[] constant(true)
                     empty = pred[2,4,18] reduce(is_lowest, yes), dimensions={3}, to_apply=all
                     empties = $P broadcast(empty), dimensions={0,1,2}  w = $S select(empties, zero, p))"};
  const Part mixed{
      Cat(kCausalAndPadded, R"( first = $S select(by_key, zero, lowest)  least = f32[] constant(-3.4028235e38)
                     leasts = $S broadcast(least), dimensions={}  second = $S select(by_query, biases, leasts)
                     once = $S add(s, first)  z = $S add(once, second))")};
  for (const Part& score : {kScaled, Added(kCausal, "lowest"), Added(kCausalAndPadded, "lowest"), mixed}) {
    CHECK(Recognize({.score = score, .dropout = safe, .has_gradient = false}).exponentials == 0);
  }
}

TEST_CASE("a bias, a soft cap and dropout go into the attention's bodies") {
  const Part capped{"t = $S tanh(s)  z = $S add(t, biases)",
                    "t2 = $S multiply(t, t)  lost = $S multiply(dz, t2)  ds = $S subtract(dz, lost)"};
  const Recognized found = Recognize({.score = capped,
                                      .dropout = kDropout,
                                      .more = "more = f32[4,18,18] reduce(dz, nought), dimensions={0}, to_apply=sum",
                                      .more_shape = "f32[4,18,18]"});
  REQUIRE(found.IsWhole());
  CHECK(found.operands.size() == FirstExtraOf(Opcode::kAttentionGradient) + 1);
  CHECK(found.operands.back().dims == Dims{1, 4, 18, 18});
  CHECK(found.gradients[0].shapes().back().dims == Dims{1, 4, 18, 18});
  CHECK(Recognize({.more = "l = $R log(total)  more = $R add(l, top)", .more_shape = "$R"}).IsWhole());
}

TEST_CASE("an attention sink takes its share of the weights, and gets its gradient") {
  const auto with_sink = [](std::string_view kept) {
    return Part{Cat(R"(column = f32[2,4,18,1] slice(biases), slice={[0:2], [0:4], [0:18], [3:4]}
        wide = f32[2,4,18,19] concatenate(z, column), dimensions={3}  e = f32[2,4,18,19] exponential(wide)
        total = $R reduce(e, nought), $sum  totals = f32[2,4,18,19] broadcast(total), dimensions={0,1,2}
        all_p = f32[2,4,18,19] divide(e, totals)  p = $S slice(all_p), slice={[0:2], [0:4], [0:18], )",
                    kept, "}"),
                R"(all_dp = f32[2,4,18,19] pad(dp, nought), padding=0_0x0_0x0_0x0_1
        part = f32[2,4,18,19] multiply(all_p, all_dp)  back = $R reduce(part, nought), $sum
        backs = f32[2,4,18,19] broadcast(back), dimensions={0,1,2}  centred = f32[2,4,18,19] subtract(all_dp, backs)
        d_wide = f32[2,4,18,19] multiply(all_p, centred)
        dz = $S slice(d_wide), slice={[0:2], [0:4], [0:18], [0:18]})"};
  };
  Spelling spelling{.score = Selected(kCausalAndPadded, "lowest"),
                    .softmax = with_sink("[0:18]"),
                    .more = "more = f32[2,4,18,1] slice(d_wide), slice={[0:2], [0:4], [0:18], [18:19]}",
                    .more_shape = "f32[2,4,18,1]"};
  CHECK(Recognize(spelling).gradients.size() == 1);
  spelling.softmax = with_sink("[1:19]");
  CHECK(IsLeftAlone(spelling));
}

TEST_CASE("what is only close to attention keeps its results") {
  const auto with_total = [](std::string_view total) {
    return Spelling{.softmax = {Cat(kExponentials, total, "  p = $S divide(e, totals)")}, .has_gradient = false};
  };
  CHECK(!IsLeftAlone(with_total("total = $R reduce(e, nought), $sum  totals = $rows(total)")));
  CHECK(IsLeftAlone(with_total("total = $R reduce(e, a_half), $sum  totals = $rows(total)")));
  CHECK(
      IsLeftAlone(with_total("total = $R reduce(e, nought), $sum  sums = $rows(total)  totals = $S add(sums, half)")));
  CHECK(IsLeftAlone(with_total("total = $R reduce(e, nought), dimensions={2}, to_apply=sum  totals = $rows(total)")));
  CHECK(
      IsLeftAlone(with_total("total = $R reduce(e, nought), $sum  totals = $S broadcast(total), dimensions={0,1,3}")));
  CHECK(IsLeftAlone(with_total(R"(other = $R reduce(z, a_half), dimensions={3}, to_apply=max  others = $rows(other)
    d = $S subtract(z, others)  f = $S exponential(d)  total = $R reduce(f, nought), $sum  totals = $rows(total))")));

  CHECK(IsLeftAlone({.dropout = {"w = $S add(p, half)", kNoDropout.backward}}));
  CHECK(IsLeftAlone({.dropout = {"w = $S multiply(p, s)", "dp = $S multiply(dw, s)"}}));
  CHECK(IsLeftAlone({.dropout = {kDropout.forward, kNoDropout.backward}}));
  CHECK(IsLeftAlone({.softmax = {kSoftmax.forward, "dz = $S multiply(p, dp)"}}));
  CHECK(IsLeftAlone({.score = {kScaled.forward, "ds = $S add(dz, s)"}}));
  CHECK(IsLeftAlone({.more = "more = $S copy(p)", .more_shape = "$S"}));
  CHECK(IsLeftAlone({.more = "more = $R copy(top)", .more_shape = "$R"}));

  // These are attention, with gradients of their own.
  CHECK(Recognize({.score = {Selected(kCausalAndPadded).forward, "ds = $S copy(dz)"}}).IsWhole());
  CHECK(Recognize({.score = {Cat(kCausal, "  z = $S copy(s)"), Selected(kCausal).backward}}).IsWhole());
  CHECK(Recognize({.keys_in_gradient = "values"}).gradients.at(0).shapes().size() == kMainGradients + 1);
}

TEST_CASE("attention is found in random spellings") {
  const Part scores[] = {kScaled, Selected(kCausal), Selected(kCausalAndPadded), Added(kCausalAndPadded)};
  const Part softmaxes[] = {kSoftmax, kSoftmaxWithOwnRule, kSoftmaxByLogarithms, kSoftmaxThroughMaximum};
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const Spelling spelling{scores[random() % 4], softmaxes[random() % 4], random() % 2 == 0 ? kDropout : kNoDropout};
    CHECK(Recognize(Shuffled(Parse(spelling.Text()), random)).IsWhole());
  }
}

TEST_CASE("recognized attention has no less precision than its program") {
  const auto types = [](std::string_view before, std::string_view weights, std::string_view after,
                        const PassOptions& options = {}) {
    const std::string text = Cat(R"(HloModule test
      sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
      ENTRY main { x = bf16[16,8] parameter(0)  y = bf16[16,8] parameter(1)  z = bf16[16,8] parameter(2)
      q = f32[16,8] convert(x)  k = f32[16,8] convert(y)  v = f32[16,8] convert(z)  nought = f32[] constant(0)
      third = f32[] constant(0.3)  thirds = f32[16,8] broadcast(third), dimensions={}  scaled = f32[16,8] )",
                                 before, R"((q, thirds)
      s = f32[16,16] dot(scaled, k), lhs_contracting_dims={1}, rhs_contracting_dims={1}  e = f32[16,16] exponential(s)
      total = f32[16] reduce(e, nought), dimensions={1}, to_apply=sum
      totals = f32[16,16] broadcast(total), dimensions={0}
      p = f32[16,16] divide(e, totals)  w = )",
                                 weights, R"([16,16] convert(p)
      out = f32[16,8] dot(w, v), lhs_contracting_dims={1}, rhs_contracting_dims={0}  ROOT result = )",
                                 after, "[16,8] convert(out) }");
    const Recognized found = Recognize(Parse(text), options, /*tolerance=*/1e-2);
    if (found.forward.empty()) return std::string("none");
    return Cat(Name(found.operands[kKeys].type), " ", Name(found.operands[kValues].type), " ",
               Name(found.forward[0].shapes()[0].type),
               found.attr().precision == Precision::kHighest ? " highest" : "");
  };
  CHECK(types("multiply", "bf16", "bf16") == "bf16 bf16 bf16");
  CHECK(types("multiply", "bf16", "f32") == "bf16 bf16 f32");
  CHECK(types("multiply", "f32", "bf16") == "bf16 bf16 bf16");
  CHECK(types("add", "bf16", "bf16") == "f32 bf16 bf16");
  CHECK(types("multiply", "f32", "f32") == "f32 f32 f32");
  CHECK(types("multiply", "f32", "bf16", {.highest_precision = true}) == "f32 f32 f32 highest");
  CHECK(types("multiply", "f64", "f32") == "none");
  CHECK(types("multiply", "f8e4m3fn", "f32") == "none");
  CHECK(types("multiply", "f32", "f32", {.expands_algorithms = true}) == "none");
}

// The forward loop stacks each layer's weights, and the backward loop reads them for d_v. The mask is made outside.
std::string Scan(const char* written_at) {
  return absl::StrReplaceAll(
      R"(HloModule test
    sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    more { $state  n = s32[] constant(2)  ROOT c = pred[] compare(i, n), direction=LT }
    forward { $state  $next  s = $S dot(x, x), $batch, lhs_contracting_dims={2}, rhs_contracting_dims={2}
      nought = f32[] constant(0)  a_low = f32[] constant(-1e30)  low = $S broadcast(a_low), dimensions={}
      z = $S select(m, s, low)  e = $S exponential(z)
      total = f32[20,16] reduce(e, nought), dimensions={2}, to_apply=sum
      totals = $S broadcast(total), dimensions={0,1}  p = $S divide(e, totals)  layer = f32[1,20,16,16] reshape(p)
      y = $S dot(p, x), $batch, lhs_contracting_dims={2}, rhs_contracting_dims={1}
      longer = $L dynamic-update-slice(stack, layer, $at, origin, origin, origin)
      ROOT r = $T tuple(next, y, m, longer) }
    backward { $state  $next  j = s32[] subtract(one, i)
      layer = f32[1,20,16,16] dynamic-slice(stack, j, origin, origin, origin), dynamic_slice_sizes={1,20,16,16}
      p = $S reshape(layer)  y = $S dot(p, x), $batch, lhs_contracting_dims={1}, rhs_contracting_dims={1}
      ROOT r = $T tuple(next, y, m, stack) }
    ENTRY main { x = $S parameter(0)  d_y = $S parameter(1)  start = s32[] constant(0)  nought = f32[] constant(0)
      query = s32[20,16,16] iota(), iota_dimension=1  key = s32[20,16,16] iota(), iota_dimension=2
      m = pred[20,16,16] compare(query, key), direction=GE  empty = $L broadcast(nought), dimensions={}
      first = $T tuple(start, x, m, empty)  ahead = $T while(first), condition=more, body=forward
      y = $S get-tuple-element(ahead), index=1  stack = $L get-tuple-element(ahead), index=3
      second = $T tuple(start, d_y, m, stack)  back = $T while(second), condition=more, body=backward
      d_x = $S get-tuple-element(back), index=1  ROOT r = ($S, $S) tuple(y, d_x) })",
      {{"$state",
        R"(state = (s32[], f32[20,16,16], pred[20,16,16], f32[2,20,16,16]) parameter(0)
           i = s32[] get-tuple-element(state), index=0  x = f32[20,16,16] get-tuple-element(state), index=1
           m = pred[20,16,16] get-tuple-element(state), index=2
           stack = f32[2,20,16,16] get-tuple-element(state), index=3)"},
       {"$next", "origin = s32[] constant(0)  one = s32[] constant(1)  next = s32[] add(i, one)"},
       {"$batch", "lhs_batch_dims={0}, rhs_batch_dims={0}"},
       {"$at", written_at},
       {"$S", "f32[20,16,16]"},
       {"$L", "f32[2,20,16,16]"},
       {"$T", "(s32[], f32[20,16,16], pred[20,16,16], f32[2,20,16,16])"}});
}

TEST_CASE("the loops of a scan's gradient share one attention, and stack no weights") {
  const Recognized found = Recognize(Parse(Scan("i")));
  CHECK(BandOf(found) == std::pair<int64_t, int64_t>(-15, 0));
  CHECK(found.operands.size() == FirstExtraOf(Opcode::kAttentionGradient));
  // These leave a layer of the stack unwritten.
  CHECK(Recognize(Parse(Scan("next"))).forward.empty());
  CHECK(Recognize(Parse(Scan("one"))).forward.empty());
}

}  // namespace
}  // namespace hlofarm::compiler::spellings
