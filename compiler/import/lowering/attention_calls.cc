// The custom calls of cuDNN's fused attention, which become the ops of compiler/ir/attention.h on every target.
//
//   forward:   (q, k, v, bias?, lengths...) -> (out, log_sum_exp?, workspace)
//   backward:  (q, k, v, log_sum_exp, d_out, bias?, out, lengths...) -> (d_q, d_k, d_v, d_bias?, workspace)
//
// With padding, the lengths are those of each batch's queries and of its keys. Results always have their heads first.
#include <algorithm>
#include <cmath>

#include "compiler/import/lowering/attention_config.h"
#include "compiler/import/lowering/custom_calls.h"
#include "compiler/ir/attention.h"
#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler::text {
namespace {

using expand::Expr;
using expand::Exprs;

constexpr int kRank = 4;
constexpr size_t kLengths = 2;
// The places of a backward call's operands after the values.
constexpr size_t kCallLogSumExp = 3;
constexpr size_t kCallOutGradient = 4;

Expr SwapHeads(Expr x) { return Transpose(x, {0, 2, 1, 3}); }

// Lowers one call. Its extras are the bias and then the lengths, of those that it has.
class AttentionCall {
 public:
  AttentionCall(Op& op, const AttentionConfig& config, bool has_bias)
      : op_(op), config_(config), has_bias_(has_bias), graph_(op.out), in_(graph_.Wrap(op.operands)) {}

  Values Forward() {
    Start(Opcode::kAttention, /*bias_place=*/kValues + 1);
    const Shape rows{Type::kF32, sizes_.RowDims()};
    const Exprs results = Add(Opcode::kAttention, {{in_[kValues].type(), sizes_.OutDims()}, rows, rows}, {}, Bodies());
    Exprs given{UnlessPadded(SwapHeads(results[0]), 0), UnlessPadded(results[1], -INFINITY)};
    if (op_.shapes.size() <= given.size()) given.pop_back();
    return Finish(given);
  }

  Values Backward() {
    const size_t after_gradient = kCallOutGradient + 1;
    Start(Opcode::kAttentionGradient, /*bias_place=*/after_gradient);
    const bool gives_bias = has_bias_ && op_.shapes.size() > kMainGradients + 1;
    auto shapes = ListOf<std::vector<Shape>>(main_, [](Expr x) { return x.shape(); });
    if (gives_bias) shapes.push_back(extras_[0].shape().WithType(Type::kF32));
    const Body gradient = MakeBody([&](const Exprs& at) {
      const Expr d_score = at[kScoreGradientParameter];
      return gives_bias ? Exprs{Scaled(d_score), d_score} : Exprs{Scaled(d_score)};
    });
    if (in_[kCallLogSumExp].dims() != sizes_.RowDims())
      Fail("the statistics should be ", Shape{Type::kF32, sizes_.RowDims()}.ToString());
    // All scores of a padded row are -inf, so any finite number gives them weights of zero.
    const Expr log_sum_exp = UnlessPadded(in_[kCallLogSumExp], 0);
    const Exprs saved{InOurLayout(in_[after_gradient + (has_bias_ ? 1 : 0)]), log_sum_exp, FullLike(log_sum_exp, 0),
                      InOurLayout(in_[kCallOutGradient])};
    Exprs results = Add(Opcode::kAttentionGradient, shapes, saved, Concat(Bodies(), {gradient}));
    for (int i = 0; i < kMainGradients; ++i) results[i] = SwapHeads(results[i]);
    if (gives_bias) results.back() = Convert(results.back(), extras_[0].type());
    return Finish(results);
  }

 private:
  Expr InOurLayout(Expr x) const {
    if (x.rank() != kRank) Fail("an attention takes arrays of rank ", kRank, ", not ", x.shape().ToString());
    return config_.heads_come_first ? SwapHeads(x) : x;
  }

  // Sorts the operands, and finds the band.
  void Start(Opcode opcode, size_t bias_place) {
    const size_t lengths = config_.has_padding ? kLengths : 0;
    op_.Takes(bias_place + (has_bias_ ? 1 : 0) + (opcode == Opcode::kAttentionGradient ? 1 : 0) + lengths);
    main_ = expand::Each(std::span(in_).first(kValues + 1), [&](Expr x) { return InOurLayout(x); });
    sizes_ = AttentionSizes::Of(main_[kQueries].shape(), main_[kValues].shape());
    if (has_bias_) extras_.push_back(in_[bias_place]);
    for (const Expr length : std::span(in_).last(lengths)) {
      if (length.shape() != Shape{Type::kS32, {sizes_.batches}}) Fail("expected a length of type s32 for each batch");
      extras_.push_back(Reshape(length, {sizes_.batches, 1, 1, 1}));
    }
    attr_ = {.min_offset = 1 - sizes_.queries, .max_offset = sizes_.keys - 1, .hidden_score = -INFINITY};
    if (config_.is_causal) attr_.max_offset = 0;
    if (config_.window > 0) attr_.min_offset = std::max(attr_.min_offset, 1 - config_.window);
    if (!config_.has_padding && sizes_.queries + attr_.min_offset > sizes_.keys)
      Fail("the sliding window leaves the last queries without a key");
  }

  Body MakeBody(const std::function<Exprs(const Exprs&)>& results) const {
    const auto extras = ListOf<std::vector<Shape>>(extras_, [](Expr x) { return x.shape(); });
    const auto type_of = [](const Shape& parameter) { return parameter.type; };
    return expand::ScalarBody(ListOf<std::vector<Type>>(AttentionBodyParameters(extras), type_of), results);
  }

  Expr Scaled(Expr x) const { return config_.scale == 1 ? x : x * config_.scale; }

  // Returns the bodies that both ops have.
  std::vector<Body> Bodies() const {
    const Body mask = MakeBody([&](const Exprs& at) -> Exprs {
      if (!config_.has_padding) return {at[0].graph().Scalar(Type::kPred, 1)};
      return {(at[kQueryParameter] < at.end()[-2]) & (at[kKeyParameter] < at.back())};
    });
    const Body score = MakeBody([&](const Exprs& at) -> Exprs {
      const Expr scaled = Scaled(at[kProductParameter]);
      return {has_bias_ ? scaled + Convert(at[kFirstExtraParameter], Type::kF32) : scaled};
    });
    return {mask, score, MakeBody([](const Exprs& at) -> Exprs { return {at[0].graph().Scalar(Type::kF32, 1)}; })};
  }

  Exprs Add(Opcode opcode, std::vector<Shape> shapes, const Exprs& saved, std::vector<Body> bodies) {
    const Values operands = graph_.Use(Concat(Concat(main_, saved), extras_));
    return graph_.Wrap(op_.out.AddMulti(opcode, std::move(shapes), operands, attr_, std::move(bodies)));
  }

  // Fills the rows of an array [B,N,T,...] whose query is padding, or sees only padding.
  Expr UnlessPadded(Expr x, double fill) {
    if (!config_.has_padding) return x;
    const auto spread = [&](Expr lengths) { return Broadcast(lengths, x.dims(), {0}); };
    const Expr query = graph_.Iota(Type::kS32, x.dims(), 2);
    const Expr first_key = Max(query + static_cast<double>(attr_.min_offset), 0);
    const Expr keys = Min(spread(in_.back()), static_cast<double>(sizes_.keys));
    return Select((query < spread(in_.end()[-2])) & (first_key < keys), x, fill);
  }

  Values Finish(const Exprs& results) {
    if (op_.shapes.empty() || op_.shapes.back().type != Type::kU8) Fail("the last result must be a workspace of u8");
    return Concat(graph_.Use(results), {op_.out.Zeros(op_.shapes.back())});
  }

  Op& op_;
  const AttentionConfig config_;
  const bool has_bias_;
  expand::Graph graph_;
  const Exprs in_;
  Exprs main_;  // The queries, the keys and the values, in the layout of the ops.
  Exprs extras_;
  AttentionSizes sizes_;
  AttentionAttr attr_;
};

}  // namespace

Values LowerAttentionCall(Op& op, std::string_view target) {
  std::string_view form = target.substr(kAttentionCallPrefix.size());
  if (form.ends_with("F8")) Refuse("cuDNN's attention in f8 is not supported; convert its operands to bf16");
  const Attribute written = op.attributes.Get({"backend_config"});
  const bool is_string = written.text().starts_with('"');
  const AttentionConfig config =
      ReadAttentionConfig(is_string ? Unescaped(written.Word(), op.statement.syntax) : std::string(written.text()));
  constexpr std::string_view kBackward = "Backward";
  const bool is_backward = form.ends_with(kBackward);
  if (is_backward) form.remove_suffix(kBackward.size());
  if (form != "Softmax" && form != "ScaleBiasSoftmax") Refuse("the custom call ", Quoted(target), " is not supported");
  AttentionCall call(op, config, /*has_bias=*/form != "Softmax");
  return is_backward ? call.Backward() : call.Forward();
}

}  // namespace hlofarm::compiler::text
