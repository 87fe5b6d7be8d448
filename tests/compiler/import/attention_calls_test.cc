// Tests of the custom calls of cuDNN's attention, against the definition of attention written as loops.
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tests/compiler/import/examples.h"
#include "tests/compiler/one_op.h"

namespace hlofarm::compiler {
namespace {

using Catch::Contains;

constexpr int64_t kBatches = 3, kHeads = 4, kKeyHeads = 2, kQueries = 5, kKeys = 6, kFeatures = 3;
constexpr double kScale = 0.75;
constexpr int64_t kQueryLengths[] = {5, 3, 2};
constexpr int64_t kKeyLengths[] = {2, 6, 0};

// A forward call, and a backward one on its results.
struct Calls {
  std::string mask = "NO_MASK";
  int64_t window = 0;
  bool heads_first = false;
  bool has_bias = false;

  bool has_padding() const { return mask.starts_with("PADDING"); }

  Shape Array(int64_t rows, int64_t heads) const {
    return {Type::kF32, heads_first ? Dims{kBatches, heads, rows, kFeatures} : Dims{kBatches, rows, heads, kFeatures}};
  }

  std::string Config(std::string_view dot) const {
    return Cat(R"(, backend_config={"operation_queue_id": "0", "cudnn_fmha_backend_config": {"fmha_scale": )", kScale,
               R"(, "mask_type": ")", mask, R"(", "sliding_window_length": )", window, R"(, ")", dot,
               R"(_dimension_numbers": {"lhs_batch_dimensions": ["0", ")", heads_first ? 1 : 2, R"("]}}})", "\n");
  }

  // The results are out, the log-sum-exp, d_q, d_k, d_v and any d_bias, all with their heads first.
  std::string Text() const {
    const std::string q = Array(kQueries, kHeads).ToString();
    const std::string k = Array(kKeys, kKeyHeads).ToString();
    const std::string target = Cat("custom_call_target=\"__cudnn$fmha", has_bias ? "ScaleBias" : "", "Softmax");
    const std::string bias = has_bias ? ", bias" : "";
    const std::string lengths = has_padding() ? ", ql, kl" : "";
    const std::string gradients =
        Cat("f32[3,4,5,3], f32[3,2,6,3], f32[3,2,6,3]", has_bias ? ", f32[1,4,5,6]" : "", ", u8[0]");
    return Cat("q = ", q, " parameter(0)  k = ", k, " parameter(1)  v = ", k, " parameter(2)  d = ", q,
               " parameter(3)  bias = f32[1,4,5,6] parameter(4)  ql = s32[3] constant({",
               absl::StrJoin(kQueryLengths, ","), "})  kl = s32[3] constant({", absl::StrJoin(kKeyLengths, ","),
               "})  f = (f32[3,4,5,3], f32[3,4,5], u8[0]) custom-call(q, k, v", bias, lengths, "), ", target, "\"",
               Config("bmm1_dot"), "o = f32[3,4,5,3] get-tuple-element(f), index=0  ",
               "s = f32[3,4,5] get-tuple-element(f), index=1  t = ", q, " transpose(o), dimensions={0,",
               heads_first ? "1,2" : "2,1", ",3}  g = (", gradients, ") custom-call(q, k, v, s, d", bias, ", t",
               lengths, "), ", target, "Backward\"", Config("bmm2_grad_gemm2_dot"),
               "ROOT r = (f32[3,4,5,3], f32[3,4,5], (", gradients, ")) tuple(o, s, g)");
  }

  bool Sees(int64_t batch, int64_t query, int64_t key) const {
    if (has_padding() && (query >= kQueryLengths[batch] || key >= kKeyLengths[batch])) return false;
    if (window > 0 && key <= query - window) return false;
    return key <= query || !mask.ends_with("CAUSAL");
  }
};

// Computes the results of the calls for one query at a time.
class Definition {
 public:
  Definition(const Calls& calls, const std::vector<Tensor>& operands, const Computation& program)
      : calls_(calls), in_(operands) {
    for (const Value result : program.results) results_.emplace_back(program.shape(result));
    for (batch_ = 0; batch_ < kBatches; ++batch_) {
      for (head_ = 0; head_ < kHeads; ++head_) {
        for (query_ = 0; query_ < kQueries; ++query_) AddRow();
      }
    }
  }
  const std::vector<Tensor>& results() const { return results_; }

 private:
  enum Operand : uint8_t { kQ, kK, kV, kDOut, kBias };
  enum Result : uint8_t { kOut, kLogSumExp, kDQ, kDK, kDV, kDBias };

  int64_t Place(bool is_key, int64_t row, int64_t feature, bool heads_first) const {
    const int64_t heads = is_key ? kKeyHeads : kHeads;
    const int64_t rows = is_key ? kKeys : kQueries;
    const int64_t head = head_ * heads / kHeads;
    return (batch_ * heads * rows + (heads_first ? head * rows + row : row * heads + head)) * kFeatures + feature;
  }
  double At(Operand operand, int64_t row, int64_t feature) const {
    return in_[operand].GetDouble(Place(operand == kK || operand == kV, row, feature, calls_.heads_first));
  }
  double Dot(Operand of_query, Operand of_key, int64_t key) const {
    double sum = 0;
    for (int64_t i = 0; i < kFeatures; ++i) sum += At(of_query, query_, i) * At(of_key, key, i);
    return sum;
  }
  void Add(Result result, int64_t at, double x) { results_[result].SetDouble(at, results_[result].GetDouble(at) + x); }

  void AddRow() {
    const int64_t biases = (head_ * kQueries + query_) * kKeys;
    std::vector<double> exps(kKeys);
    double total = 0;
    double mean = 0;
    for (int64_t key = 0; key < kKeys; ++key) {
      if (!calls_.Sees(batch_, query_, key)) continue;
      exps[key] = std::exp(kScale * Dot(kQ, kK, key) + (calls_.has_bias ? in_[kBias].GetDouble(biases + key) : 0));
      total += exps[key];
      mean += exps[key] * Dot(kDOut, kV, key);
    }
    Add(kLogSumExp, (batch_ * kHeads + head_) * kQueries + query_, std::log(total));
    for (int64_t key = 0; key < kKeys && total > 0; ++key) {
      const double weight = exps[key] / total;
      const double d_score = weight * (Dot(kDOut, kV, key) - mean / total);
      if (calls_.has_bias) Add(kDBias, biases + key, d_score);
      for (int64_t i = 0; i < kFeatures; ++i) {
        Add(kOut, Place(false, query_, i, true), weight * At(kV, key, i));
        Add(kDQ, Place(false, query_, i, true), kScale * d_score * At(kK, key, i));
        Add(kDK, Place(true, key, i, true), kScale * d_score * At(kQ, query_, i));
        Add(kDV, Place(true, key, i, true), weight * At(kDOut, query_, i));
      }
    }
  }

  const Calls& calls_;
  const std::vector<Tensor>& in_;
  std::vector<Tensor> results_;
  int64_t batch_ = 0;
  int64_t head_ = 0;
  int64_t query_ = 0;
};

TEST_CASE("cuDNN's attention calls become the attention ops") {
  const Calls calls{GENERATE("NO_MASK", "CAUSAL", "PADDING", "PADDING_CAUSAL"), GENERATE(0, 2, 9),
                    GENERATE(false, true), GENERATE(false, true)};
  CAPTURE(calls.Text());
  const Computation program = Parse(calls.Text());
  CHECK(program.Count(Opcode::kAttention) == 1);
  CHECK(program.Count(Opcode::kAttentionGradient) == 1);
  std::mt19937 random(calls.window);
  std::vector<Tensor> operands;
  for (const Value parameter : program.parameters) {
    Tensor& operand = operands.emplace_back(program.shape(parameter));
    for (int64_t at = 0; at < operand.shape().Count(); ++at)
      operand.SetDouble(at, std::uniform_real_distribution<double>(-1, 1)(random));
  }
  const std::vector<Tensor> results = Must(Evaluate(program, operands));
  const Definition expected(calls, operands, program);
  for (size_t i = 0; i < results.size(); ++i)
    CHECK(one_op::Difference(results[i], expected.results()[i], 1e-5, 1).empty());
}

TEST_CASE("a call of cuDNN's attention may have its configuration in a string, and give no statistics") {
  const Computation program =
      Parse(R"(func.func @main(%q: tensor<1x8x2x8xbf16>) -> tensor<1x2x8x8xbf16> {
    %r:2 = stablehlo.custom_call @__cudnn$fmhaSoftmax(%q, %q, %q) {api_version = 2 : i32, backend_config =
      "{\22cudnn_fmha_backend_config\22: {\22fmha_scale\22: 1.0, \22algorithm\22: {\22algo_id\22: \220\22}, )"
            R"(\22bmm1_dot_dimension_numbers\22: {\22lhs_batch_dimensions\22: [\220\22, \222\22]}}}"}
      : (tensor<1x8x2x8xbf16>, tensor<1x8x2x8xbf16>, tensor<1x8x2x8xbf16>) -> (tensor<1x2x8x8xbf16>, tensor<0xui8>)
    return %r#0 : tensor<1x2x8x8xbf16> })");
  CHECK(program.Count(Opcode::kAttention) == 1);
}

TEST_CASE("the other forms of cuDNN's attention are refused by name") {
  const auto error_with = [](const char* from, const std::string& to) {
    return ErrorIn(absl::StrReplaceAll(Calls{}.Text(), {{from, to}}));
  };
  const auto error_with_field = [&](const char* field) {
    return error_with("\"mask_type\"", Cat(field, ", \"mask_type\""));
  };
  CHECK_THAT(error_with_field(R"("dropout_rate": 0.1)"), Contains("dropout is not supported"));
  CHECK_THAT(error_with_field(R"("max_seg_per_batch": 2)"), Contains("packed sequences are not supported"));
  CHECK_THAT(error_with_field(R"("is_paged_attention": true)"), Contains("page tables are not supported"));
  CHECK_THAT(error_with_field(R"("score_mod": 1)"), Contains("the field 'score_mod' is not supported"));
  CHECK_THAT(error_with_field(R"("seed" 1)"), Contains("in the configuration of cuDNN's attention, expected ':'"));
  CHECK_THAT(error_with("NO_MASK", "ALIBI"), Contains("the mask ALIBI is not supported"));
  CHECK_THAT(error_with("Softmax\"", "SoftmaxF8\""), Contains("in f8 is not supported"));
  CHECK_THAT(error_with("NO_MASK", "PADDING"), Contains("takes 5 operands"));
}

}  // namespace
}  // namespace hlofarm::compiler
