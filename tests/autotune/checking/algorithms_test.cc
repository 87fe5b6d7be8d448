// Tests that the checks of whole algorithms pass the interpreter's results, and notice planted faults.
#include "autotune/checking/algorithms/algorithms.h"

#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "compiler/interpreter/interpreter.h"
#include "tests/support/attention.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::autotune {
namespace {

using Catch::Contains;
using Tensors = std::vector<Tensor>;

// Runs one algorithm on its seeded inputs in the interpreter, and checks what a test makes of the results.
class Checked {
 public:
  explicit Checked(std::string_view text) : Checked(Parse(text)) {}
  explicit Checked(compiler::Computation computation)
      : computation_(std::move(computation)), inputs_(computation_, /*nan_operand=*/std::nullopt) {
    Tensors operands;
    for (const Shape& shape : computation_.ShapesOf(computation_.parameters)) {
      Tensor operand(shape);
      for (int64_t i = 0; i < shape.Count(); ++i)
        compiler::interpreter::Store(operand, i, inputs_.At(static_cast<int>(operands.size()), i));
      operands.push_back(std::move(operand));
    }
    results_ = Must(compiler::Evaluate(computation_, operands));
  }

  const Tensors& results() const { return results_; }

  std::string FaultAfter(const std::function<void(Tensors&)>& change) const {
    auto results = compiler::ListOf<Tensors>(results_, [](const Tensor& x) { return Tensor(x.shape(), x.bytes()); });
    change(results);
    std::vector<std::byte*> addresses;
    for (Tensor& result : results) addresses.push_back(result.data());
    const auto stream = Must(Must(runtime::Device::Get(options::DeviceKind::kCpu))->CreateStream());
    const DeviceResults on_device(*stream, computation_.ShapesOf(computation_.results), addresses);
    return Must(FindAlgorithmFault(computation_, options::DeviceKind::kCpu, inputs_, on_device)).value_or("");
  }

 private:
  const compiler::Computation computation_;
  const SeededInputs inputs_;
  Tensors results_;
};

// Checks that right results pass, and that each result fails if its second half is a little off.
void CheckPassesOnlyIfRight(const std::string& text) {
  CAPTURE(text);
  const Checked checked(text);
  CHECK(checked.FaultAfter([](Tensors&) {}).empty());
  for (size_t slot = 0; slot < checked.results().size(); ++slot) {
    CAPTURE(slot);
    const auto spoil = [&](Tensors& results) {
      Tensor& result = results[slot];
      for (int64_t i = result.shape().Count() / 2; i < result.shape().Count(); ++i)
        result.SetComplex(i, IsInteger(result.type()) ? result.GetComplex(i) + 1.0 : result.GetComplex(i) * 1.002);
    };
    CHECK_THAT(checked.FaultAfter(spoil), Contains("it is wrong"));
  }
}

std::string SortOfPairs(std::string_view dims, std::string_view comparison) {
  return Cat("HloModule test  less { a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)",
             "  j = s32[] parameter(3)  ROOT c = pred[] compare(a, b), ", comparison, " }  ENTRY e { x = f32", dims,
             " parameter(0)  p = s32", dims, " parameter(1)  ROOT y = (f32", dims, ", s32", dims,
             ") sort(x, p), dimensions={0}, to_apply=less }");
}

TEST_CASE("the checks of attention pass right results, and notice a small error or a misplaced band") {
  for (const AttentionCase& test : AttentionCases(Type::kF32, Type::kF32, 8)) {
    const std::string text = AttentionText(test);
    CAPTURE(text);
    for (const auto& distinct : Must(jobs::RunPlan(text, {.target = TestTarget()}, {})).distinct) {
      compiler::Computation computation = Must(jobs::ComputationJob::Read(distinct.payload)).unit.computation;
      REQUIRE_FALSE(WhyAlgorithmIsNotChecked(computation));
      const Checked checked(computation);
      CHECK(checked.FaultAfter([](Tensors&) {}).empty());
      const bool is_forward = computation.Count(compiler::Opcode::kAttention) > 0;
      for (size_t slot = 0; slot < checked.results().size() - (is_forward ? 1 : 0); ++slot) {
        CAPTURE(slot);
        const auto spoil = [&](Tensors& results) {
          Tensor& result = results[slot];
          for (int64_t i = 0; i < result.shape().Count(); ++i) result.SetDouble(i, result.GetDouble(i) * 1.002);
        };
        CHECK_THAT(checked.FaultAfter(spoil), Contains("it is wrong"));
      }
      if (!test.is_causal) continue;
      compiler::Instruction& op =
          *std::ranges::find_if(computation.instructions, compiler::IsAttention, &compiler::Instruction::opcode);
      auto attr = op.attr<compiler::AttentionAttr>();
      --attr.max_offset;
      op.SetAttributes(attr);
      CHECK_THAT(checked.FaultAfter([&](Tensors& results) { results = Checked(computation).results(); }),
                 Contains("it is wrong"));
    }
  }
}

TEST_CASE("tuning rejects no candidate of a random attention") {
  for (uint64_t seed = 100; seed < 104; ++seed) {
    const std::string text = AttentionText(RandomAttentionCase(seed, 300));
    CAPTURE(text);
    for (const auto& distinct : Must(jobs::RunPlan(text, {.target = TestTarget()}, {})).distinct) {
      const options::Choice choice = Must(TuneInProcess(distinct.payload, options::Effort::kFull)).compiled.choice;
      CHECK(choice.winner.nanoseconds > 0);
      for (const options::Trial& trial : choice.others) CHECK_THAT(trial.rejection, !Contains("wrong"));
    }
  }
}

TEST_CASE("the check of a grouped dot passes right results, and no others") {
  const std::string start = "a = f32[90,12] parameter(0)  g = s32[4] parameter(2)  b = ";
  CheckPassesOnlyIfRight(start + "f32[4,12,7] parameter(1)  r = f32[90,7] grouped-dot(a, b, g), groups=rows");
  CheckPassesOnlyIfRight(start +
                         "f32[4,7,12] parameter(1)  r = f32[90,7] grouped-dot(a, b, g), groups=rows_by_transposes");
  CheckPassesOnlyIfRight(start + "f32[90,7] parameter(1)  r = f32[4,12,7] grouped-dot(a, b, g), groups=terms");
}

TEST_CASE("the checks of linear algebra pass right results, and no others") {
  const auto [type, real, complex] = GENERATE(table<std::string, std::string, std::string>(
      {{"f32", "f32", "c64"}, {"c64", "f32", "c64"}, {"f64", "f64", "c128"}}));
  const std::string square = "a = $T[2,9,9] parameter(0)  ";
  const std::string tall = "a = $T[2,9,5] parameter(0)  ";
  const std::string wide = "a = $T[2,5,9] parameter(0)  ";
  const std::string reflectors = tall + "t = $T[2,5] parameter(1)  ";
  for (const std::string& text : {
           square + "y = $T[2,9,9] cholesky(a), lower=true",
           square + "y = $T[2,9,9] cholesky(a), lower=false",
           square + "b = $T[2,9,4] parameter(1)  y = $T[2,9,4] triangular-solve(a, b), left_side=true, lower=true, "
                    "unit_diagonal=true, transpose_a=TRANSPOSE",
           square + "b = $T[2,4,9] parameter(1)  y = $T[2,4,9] triangular-solve(a, b), left_side=false, lower=false, "
                    "transpose_a=ADJOINT",
           tall + "y = ($T[2,9,5], s32[2,5]) lu(a)",
           wide + "y = ($T[2,5,9], s32[2,5]) lu(a)",
           tall + "y = ($T[2,9,5], $T[2,5]) qr(a)",
           wide + "y = ($T[2,5,9], $T[2,5]) qr(a)",
           reflectors + "y = $T[2,9,5] householder-product(a, t)",
           reflectors +
               "c = $T[2,9,3] parameter(2)  y = $T[2,9,3] apply-reflectors(a, t, c), left_side=true, adjoint=true",
           reflectors +
               "c = $T[2,3,9] parameter(2)  y = $T[2,3,9] apply-reflectors(a, t, c), left_side=false, adjoint=false",
           wide + "p = s32[2,9] parameter(1)  y = ($T[2,5,9], s32[2,9], $T[2,5]) pivoted-qr(a, p)",
           square + "y = ($T[2,9,9], $T[2,8]) hessenberg(a)",
           square + "y = ($T[2,9,9], $R[2,9], $R[2,8], $T[2,8]) tridiagonal(a), lower=true",
           square + "y = ($T[2,9,9], $R[2,9], $R[2,8], $T[2,8]) tridiagonal(a), lower=false",
           square + "y = ($T[2,9,9], $R[2,9]) eigh(a), lower=false",
           tall + "y = $R[2,5] svd(a), vectors=none",
           tall + "y = ($R[2,5], $T[2,9,9], $T[2,5,5]) svd(a), vectors=full",
           wide + "y = ($R[2,5], $T[2,5,5], $T[2,9,9]) svd(a), vectors=full",
           wide + "y = ($R[2,5], $T[2,5,5], $T[2,5,9]) svd(a), vectors=thin",
           square + "y = ($C[2,9], $C[2,9,9], $C[2,9,9]) eig(a), left=true, right=true",
           square + "y = ($T[2,9,9], $C[2,9], $T[2,9,9]) schur(a), left=false, right=true",
           std::string("l = $T[2,9] parameter(0)  d = $T[2,9] parameter(1)  u = $T[2,9] parameter(2)  "
                       "b = $T[2,9,3] parameter(3)  y = $T[2,9,3] tridiagonal-solve(l, d, u, b)"),
       }) {
    CheckPassesOnlyIfRight(absl::StrReplaceAll(text, {{"$T", type}, {"$R", real}, {"$C", complex}}));
  }
}

TEST_CASE("the checks of transforms, running totals and orderings pass right results, and no others") {
  const std::string sum =
      "HloModule test  sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }";
  for (const std::string& text : std::vector<std::string>{
           "x = c64[4,6,35] parameter(0)  y = c64[4,6,35] fft(x), fft_type=FFT, fft_length={6,35}",
           "x = c128[4,97] parameter(0)  y = c128[4,97] fft(x), fft_type=IFFT, fft_length={97}",
           "x = f32[4,3,10] parameter(0)  y = c64[4,3,6] fft(x), fft_type=RFFT, fft_length={3,10}",
           "x = c64[4,3,6] parameter(0)  y = f32[4,3,10] fft(x), fft_type=IRFFT, fft_length={3,10}",
           "x = c128[4,6] parameter(0)  y = f64[4,11] fft(x), fft_type=IRFFT, fft_length={11}",
           sum + "ENTRY e { x = f32[5000,2] parameter(0)  y = f32[5000,2] running-total(x), dimensions={0}, "
                 "is_reverse=false, to_apply=sum }",
           sum + "ENTRY e { x = f32[4,50] parameter(0)  y = f32[4,50] running-total(x), dimensions={1}, "
                 "is_reverse=true, to_apply=sum }",
           "x = f32[4,300] parameter(0)  y = (f32[4,20], s32[4,20]) topk(x), k=20, largest=true",
           "x = s32[4,300] parameter(0)  y = (s32[4,20], s32[4,20]) topk(x), k=20, largest=false",
           SortOfPairs("[40,3]", "direction=LT"),
           SortOfPairs("[40,3]", "direction=GT, type=TOTALORDER"),
       }) {
    CheckPassesOnlyIfRight(text);
  }
}

TEST_CASE("a sort must be ordered and stable") {
  const Checked checked(SortOfPairs("[200]", "direction=LT"));
  const Tensors& sorted = checked.results();
  const auto fault_after_swapping = [&](bool ties) {
    int64_t first = 0;
    while ((sorted[0].GetDouble(first) == sorted[0].GetDouble(first + 1)) != ties) ++first;
    return checked.FaultAfter([&](Tensors& results) {
      for (size_t slot = 0; slot < results.size(); ++slot) {
        results[slot].SetBits(first, sorted[slot].GetBits(first + 1));
        results[slot].SetBits(first + 1, sorted[slot].GetBits(first));
      }
    });
  };
  CHECK_THAT(fault_after_swapping(/*ties=*/false), Contains("out of order"));
  CHECK_THAT(fault_after_swapping(/*ties=*/true), Contains("have changed places"));
}

TEST_CASE("a sort whose comparator is no strict weak order cannot be checked") {
  CHECK_FALSE(WhyAlgorithmIsNotChecked(Parse(SortOfPairs("[9]", "direction=LT"))));
  CHECK(WhyAlgorithmIsNotChecked(Parse(SortOfPairs("[9]", "direction=LE"))));
  CHECK(WhyAlgorithmIsNotChecked(Parse(SortOfPairs("[9]", "direction=NE"))));
}

TEST_CASE("tuning times every candidate of an algorithm, and rejects one that is wrong") {
  const std::string text =
      GENERATE(SortOfPairs("[3000]", "direction=LT"),
               std::string("a = f32[150,150] parameter(0)  y = f32[150,150] cholesky(a), lower=true"),
               std::string("x = c64[5,1000] parameter(0)  y = c64[5,1000] fft(x), fft_type=FFT, fft_length={1000}"));
  CAPTURE(text);
  // This preference makes two candidates of the expansion, whatever other back ends there are.
  const jobs::ComputationJob job = OnlyJob(text, {.target = TestTarget(), .prefer = "llvm"});
  const int result = static_cast<int>(job.unit.computation.parameters.size());
  const auto spoil_default = [&](int candidate, backends::BuiltComputation& built) {
    if (candidate == 0) built.compiled.steps.emplace_back(artifact::CopyBytesStep{{0, 40}, {result, 0}, 8});
  };
  const options::Choice choice =
      Must(TuneInProcess(Encode(job), options::Effort::kFull, spoil_default)).compiled.choice;
  CHECK(choice.winner.nanoseconds > 0);
  for (const options::Trial& trial : choice.others)
    CHECK(trial.rejection.starts_with("it is wrong") == (trial.backend == "llvm"));
  CHECK(std::ranges::count(choice.others, "llvm", &options::Trial::backend) == 1);
}

TEST_CASE("an algorithm with one promising candidate is not measured") {
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule("a = f32[600,600] parameter(0)  y = (f32[600,600], f32[599]) hessenberg(a)"),
                            {.target = TestTarget(), .effort = options::Effort::kFast}));
  CHECK(artifact.computations.at(0).choice.untuned == "no other candidate is promising");
}

}  // namespace
}  // namespace hlofarm::autotune
