// Tests dots and convolutions of many terms under every back end. Equal terms make a running sum drift the most.
#include <catch2/catch.hpp>
#include <set>

#include "base/summation.h"
#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

// Adding this to 1 in f32 changes nothing. A block of 256 of them also loses nearly half a unit in the last place.
constexpr float kSmall = 5.5646e-8F;

// Returns the largest relative error among the elements.
double WorstError(const Tensor& result, double expected) {
  double worst = 0;
  for (int64_t i = 0; i < result.shape().Count(); ++i) {
    const double error = std::abs(result.GetDouble(i) / expected - 1);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

// Every element of the result must be a sum of `terms` products of the two operands.
void CheckEqualTerms(const artifact::Artifact& artifact, int64_t terms) {
  for (const float term : {0.1F, 0.7F}) {
    std::vector<Tensor> arguments(artifact.parameters.begin(), artifact.parameters.end());
    for (Tensor& argument : arguments)
      std::fill_n(reinterpret_cast<float*>(argument.data()), argument.shape().Count(),
                  &argument == arguments.data() ? term : 1);
    CHECK(WorstError(Must(RunArtifact(artifact, arguments))[0], double{term} * static_cast<double>(terms)) <=
          kSumTolerance);
  }
}

// Runs `check` on the default, and on the first config of each kind.
void ForEachKindOfConfig(const std::string& text, const std::function<void(const artifact::Artifact&)>& check) {
  const options::CompileOptions options{.target = TestTarget(), .matmul_precision = options::MatmulPrecision::kHighest};
  const auto kind_of = [](const autotune::CandidateName& candidate) {
    const std::string& name = candidate.config;
    return Cat(candidate.backend, " ", name.substr(0, name.find_first_of("=:")),
               name.ends_with("unpacked") ? " unpacked" : "", name.ends_with("along-sums") ? " along-sums" : "");
  };
  std::set<std::string> kinds;
  check(Must(CompileInProcess(WholeModule(text), options, [&](const std::vector<autotune::CandidateName>& names) {
    for (const autotune::CandidateName& candidate : names) {
      if (candidate.backend != "triton") kinds.insert(kind_of(candidate));
    }
    return names[0];
  })));
  for (const std::string& kind : kinds) {
    CAPTURE(text, kind);
    check(Must(CompileInProcess(WholeModule(text), options, [&](const std::vector<autotune::CandidateName>& names) {
      const auto found = std::ranges::find(names, kind, kind_of);
      return found == names.end() ? names[0] : *found;
    })));
  }
}

std::string Dot(int64_t m, int64_t n, int64_t k, bool lhs_transposed, bool rhs_transposed) {
  return Cat("a = f32[", lhs_transposed ? Cat(k, ",", m) : Cat(m, ",", k), "] parameter(0)  b = f32[",
             rhs_transposed ? Cat(n, ",", k) : Cat(k, ",", n), "] parameter(1)  d = f32[", m, ",", n,
             "] dot(a, b), lhs_contracting_dims={", lhs_transposed ? 0 : 1, "}, rhs_contracting_dims={",
             rhs_transposed ? 1 : 0, "}");
}

TEST_CASE("a dot of equal terms stays within the tolerance at any length") {
  const auto [m, n, k] = GENERATE(table<int64_t, int64_t, int64_t>({{1, 1, 60'000},
                                                                    {1, 1, 5'000'011},
                                                                    {1, 300, 4100},
                                                                    {300, 1, 4100},
                                                                    {20, 24, 50'000},
                                                                    {3, 1, 1'000'003},
                                                                    {5, 5, 700'001}}));
  const auto [lhs_transposed, rhs_transposed] = GENERATE(table<bool, bool>({{false, true}, {true, false}}));
  ForEachKindOfConfig(Dot(m, n, k, lhs_transposed, rhs_transposed),
                      [&](const artifact::Artifact& artifact) { CheckEqualTerms(artifact, k); });
}

TEST_CASE("a dot whose first term dwarfs the others stays within the tolerance") {
  const auto [m, n, k] = GENERATE(table<int64_t, int64_t, int64_t>({{1, 64, 1024},
                                                                    {300, 1, 1000},
                                                                    {64, 64, 384},
                                                                    {64, 64, 500},
                                                                    {5, 5, 2048},
                                                                    {200, 300, 1536},
                                                                    {64, 64, 2048},
                                                                    {1, 3, 1024},
                                                                    {1, 5000, 768},
                                                                    {48, 256, 4096},
                                                                    {4, 16, 16'384},
                                                                    {4, 16, 65'536},
                                                                    {1, 1, 100'000}}));
  const bool transposed = GENERATE(false, true);
  const bool rhs_transposed = GENERATE(false, true);
  ForEachKindOfConfig(Dot(m, n, k, transposed, rhs_transposed), [&](const artifact::Artifact& artifact) {
    std::vector<Tensor> arguments(artifact.parameters.begin(), artifact.parameters.end());
    for (int64_t i = 0; i < m * k; ++i) arguments[0].SetDouble(i, (transposed ? i / m : i % k) == 0 ? 1 : kSmall);
    for (int64_t i = 0; i < k * n; ++i) arguments[1].SetDouble(i, 1);
    CHECK(WorstError(Must(RunArtifact(artifact, arguments))[0], 1 + kSmall * static_cast<double>(k - 1)) <=
          kSumTolerance);
  });
}

TEST_CASE("a convolution with many features, taps or positions stays within the tolerance") {
  const auto [text, terms] =
      GENERATE(table<std::string, int64_t>({{R"(x = f32[1,5,5,512] parameter(0)  w = f32[3,3,512,16] parameter(1)
           c = f32[1,3,3,16] convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f)",
                                             4608},
                                            {R"(x = f32[1,9,2001] parameter(0)  w = f32[3,2001,16] parameter(1)
           c = f32[1,7,16] convolution(x, w), window={size=3}, dim_labels=b0f_0io->b0f)",
                                             6003},
                                            {R"(x = f32[1,12000,1] parameter(0)  w = f32[5000,1,1] parameter(1)
           c = f32[1,7001,1] convolution(x, w), window={size=5000}, dim_labels=b0f_0io->b0f)",
                                             5000},
                                            {R"(x = f32[8,130,130,2] parameter(0)  dy = f32[8,128,128,8] parameter(1)
           c = f32[3,3,2,8] convolution(x, dy), window={size=128x128}, dim_labels=f01b_i01o->01bf)",
                                             8 * 128 * 128}}));
  ForEachKindOfConfig(text, [&](const artifact::Artifact& artifact) { CheckEqualTerms(artifact, terms); });
}

TEST_CASE("a convolution whose first term dwarfs the others stays within the tolerance") {
  const auto [side, features, groups] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{3, 112, 1}, {1, 1000, 1}, {3, 300, 1}, {21, 2, 1}, {7, 1024, 1}, {3, 96, 2}, {3, 2100, 1}}));
  const int64_t terms = side * side * features;
  // The second position keeps a pass from turning the convolution into a dot.
  const std::string text =
      Cat("x = f32[1,", side, ",", side + 1, ",", groups * features, "] parameter(0)  w = f32[", side, ",", side, ",",
          features, ",16] parameter(1)  c = f32[1,1,2,16] convolution(x, w), window={size=", side, "x", side,
          "}, dim_labels=b01f_01io->b01f, feature_group_count=", groups);
  ForEachKindOfConfig(text, [&](const artifact::Artifact& artifact) {
    std::vector<Tensor> arguments(artifact.parameters.begin(), artifact.parameters.end());
    for (int64_t i = 0; i < arguments[0].shape().Count(); ++i) arguments[0].SetDouble(i, 1);
    for (int64_t i = 0; i < terms * 16; ++i) arguments[1].SetDouble(i, i < 16 ? 1 : kSmall);
    CHECK(WorstError(Must(RunArtifact(artifact, arguments))[0], 1 + kSmall * static_cast<double>(terms - 1)) <=
          kSumTolerance);
  });
}

TEST_CASE("a scatter that adds many terms to one element stays within the tolerance") {
  const int64_t terms = GENERATE(5000, 2'000'000);
  const artifact::Artifact artifact = Compile(
      Cat("u = f32[", terms, "] parameter(0)  zero = s32[] constant(0)  i = s32[", terms,
          ",1] broadcast(zero), dimensions={}  z = f32[] constant(0)  totals = f32[1] broadcast(z), dimensions={}",
          "  s = f32[1] scatter(totals, i, u), update_window_dims={}, inserted_window_dims={0},",
          " scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"));
  CheckEqualTerms(artifact, terms);
}

TEST_CASE("a sum that is taken in blocks loses no term, and mixes none up") {
  const std::string text =
      GENERATE(Dot(3, 5, 2100, false, false), Dot(3, 5, 2100, true, true), Dot(2, 3, 70'001, true, false),
               std::string(R"(a = f32[2,66000,2] parameter(0)  b = f32[66000,2,3] parameter(1)
          d = f32[2,2,3] dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={1}, rhs_contracting_dims={0})"),
               std::string(R"(x = f32[1,9,1101] parameter(0)  w = f32[2,1101,8] parameter(1)
          c = f32[1,9,8] convolution(x, w), window={size=2 pad=1_0}, dim_labels=b0f_0io->b0f)"),
               std::string(R"(x = f32[1,9,1400] parameter(0)  w = f32[3,700,16] parameter(1)
          c = f32[1,7,16] convolution(x, w), window={size=3}, dim_labels=b0f_0io->b0f, feature_group_count=2)"),
               std::string(R"(dy = f32[1,7,1400] parameter(0)  w = f32[3,8,1400] parameter(1)
          c = f32[1,9,16] convolution(dy, w), window={size=3}, dim_labels=b0f_0io->b0f, feature_group_count=2, gradient_of=input)"));
  ForEachKindOfConfig(text, [&](const artifact::Artifact& artifact) {
    CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 5e-4);
  });
}

TEST_CASE("the tuner checks a long dot, and rejects a candidate that loses some of its terms") {
  const jobs::ComputationJob job =
      OnlyJob(Dot(8, 8, kMaxDotTerms, false, false),
              {.target = TestTarget(), .matmul_precision = options::MatmulPrecision::kHighest});
  const auto shorten = [](int candidate, BuiltComputation& built) {
    if (candidate != 0) return;
    artifact::ComputationStep& step = built.compiled.steps[0];
    const auto drop_terms = [&](auto attributes) {
      if (!attributes) return;
      attributes->matmul.k -= 16;
      std::get<artifact::ExternalCall>(step).attributes = artifact::EncodeRecord(*attributes);
    };
    drop_terms(runtime::AttributesOf<runtime::OneDnnSgemm>(step));
    drop_terms(runtime::AttributesOf<runtime::CublasLtMatmul>(step));
  };
  const options::Choice choice = Must(TuneInProcess(Encode(job), options::Effort::kFast, shorten)).compiled.choice;
  CHECK(choice.untuned.empty());
  CHECK(choice.others.back().rejection.starts_with("it is wrong"));
}

TEST_CASE("the tuner checks each part of a dot of millions of terms") {
  const artifact::Artifact artifact = Must(CompileInProcess(WholeModule(Dot(2, 2, 3'000'000, false, true)),
                                                            {.target = TestTarget(),
                                                             .matmul_precision = options::MatmulPrecision::kHighest,
                                                             .effort = options::Effort::kFast,
                                                             .has_lock = true}));
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    CHECK(computation.choice.untuned.empty());
    for (const options::Trial& trial : computation.choice.others) CHECK(trial.rejection.empty());
  }
}

}  // namespace
}  // namespace hlofarm::backends
