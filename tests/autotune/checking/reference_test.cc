// The sampled reference must admit whatever correct code gives, and little else.
#include "autotune/checking/reference.h"

#include "autotune/tuning_job.h"
#include "compiler/fusion/loops/fused_loop.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "compiler/passes/passes.h"
#include "tests/support/compiled.h"
#include "tests/support/random_convolution.h"
#include "tests/support/random_program.h"
#include "tests/support/status.h"

namespace hlofarm::autotune {
namespace {

std::vector<Tensor> Materialize(const compiler::Computation& computation, const SeededInputs& inputs) {
  std::vector<Tensor> operands;
  for (const compiler::Value parameter : computation.parameters) {
    Tensor operand(computation.shape(parameter));
    for (int64_t i = 0; i < operand.shape().Count(); ++i)
      compiler::interpreter::Store(operand, i, inputs.At(static_cast<int>(operands.size()), i));
    operands.push_back(operand);
  }
  return operands;
}

// Returns the share of the first result's elements that the reference admits.
double Admitted(const compiler::Computation& computation, const SeededInputs& inputs,
                const std::vector<Tensor>& operands, int sm = 0) {
  const Tensor result = Must(compiler::Evaluate(computation, operands))[0];
  Reference reference(computation, inputs, sm);
  double admitted = 0;
  for (int64_t i = 0; i < result.shape().Count(); ++i)
    admitted += reference.Element(0, i, 1 << 30).Admits(result.type(), compiler::interpreter::Load(result, i)) ? 1 : 0;
  return admitted / static_cast<double>(result.shape().Count());
}

compiler::Computation LongDot(const std::string& type, const std::string& more = "") {
  return OnlyJob(Cat("a = ", type, "[8,1024] parameter(0)  b = ", type, "[1024,8] parameter(1)  d = ", type,
                     "[8,8] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}", more),
                 {.target = TargetNamed("cpu")})
      .unit.computation;
}

TEST_CASE(
    "the reference admits the interpreter's result for each computation of random programs, and seldom gives up") {
  int64_t elements = 0;
  int64_t unknown = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    for (const jobs::BuildInput& planned :
         Must(jobs::RunPlan(compiler::Print(compiler::MakeRandomProgram(seed, {.max_elements = 2000}).module),
                            {.target = options::Target::Cpu("x86-64")}))
             .distinct) {
      const compiler::Computation computation = Must(jobs::ComputationJob::Read(planned.payload)).unit.computation;
      if (compiler::FindAlgorithm(computation) || compiler::IsFusedLoop(computation)) continue;
      const SeededInputs inputs(computation, std::nullopt);
      const std::vector<Tensor> results = Must(compiler::Evaluate(computation, Materialize(computation, inputs)));
      Reference reference(computation, inputs, 0);
      for (int result = 0; result < std::ssize(results); ++result) {
        const int64_t count = results[result].shape().Count();
        for (int64_t i = 0; i < count; i += count / 16 + 1, ++elements) {
          const ValueWithError expected = reference.Element(result, i, 1 << 22);
          unknown += expected.is_unknown() ? 1 : 0;
          if (!expected.Admits(results[result].type(), compiler::interpreter::Load(results[result], i)))
            FAIL("seed " << seed << ", element " << i << " of result " << result << " of\n"
                         << compiler::Print(computation));
        }
      }
    }
  }
  CHECK(unknown < elements / 10);
}

TEST_CASE("the reference admits the interpreter's result for each kind of convolution, and no other") {
  const compiler::PassOptions gpu{.sm = 90};
  for (uint64_t seed = 0; seed < 90; ++seed) {
    const compiler::Computation computation = compiler::CanonicalizeConvolutions(
        compiler::RecognizeConvolutionGradients(compiler::RandomConvolution(seed, Type::kF32), gpu), gpu);
    CAPTURE(compiler::Print(computation));
    const SeededInputs inputs(computation, std::nullopt);
    std::vector<Tensor> operands = Materialize(computation, inputs);
    CHECK(Admitted(computation, inputs, operands) == 1);
    const std::vector<Tensor> right = Must(compiler::Evaluate(computation, operands));
    for (int64_t i = 0; i < operands[0].shape().Count(); ++i) operands[0].SetDouble(i, 1.01 * operands[0].GetDouble(i));
    CHECK((Admitted(computation, inputs, operands) < 1) == (Must(compiler::Evaluate(computation, operands)) != right));
  }
}

TEST_CASE("a dot of 1024 terms that loses one is caught") {
  const std::string type = GENERATE("f32", "bf16");
  const compiler::Computation computation = LongDot(type);
  const SeededInputs inputs(computation, std::nullopt);
  std::vector<Tensor> operands = Materialize(computation, inputs);
  CHECK(Admitted(computation, inputs, operands) == 1);
  for (int row = 0; row < 8; ++row) operands[0].SetDouble(row * 1024 + 1023, 0);
  CHECK(Admitted(computation, inputs, operands) < (type == "f32" ? 0.15 : 0.4));
}

TEST_CASE("TF32 is admitted only on a GPU, at default precision") {
  const auto admitted = [](const compiler::Computation& computation, int sm) {
    const SeededInputs inputs(computation, std::nullopt);
    std::vector<Tensor> operands = Materialize(computation, inputs);
    for (Tensor& operand : operands) {
      for (int64_t i = 0; i < operand.shape().Count(); ++i) operand.SetBits(i, operand.GetBits(i) >> 13 << 13);
    }
    return Admitted(computation, inputs, operands, sm);
  };
  CHECK(admitted(LongDot("f32"), 90) == 1);
  CHECK(admitted(LongDot("f32"), 0) < 0.7);
  CHECK(admitted(LongDot("f32", ", operand_precision={highest,highest}"), 90) < 0.7);
}

TEST_CASE("a bound admits just the values within it, and NaN or infinity only where they are expected") {
  const auto admits = [](ValueWithError expected, double actual, Type type = Type::kF32) {
    return expected.Admits(type, compiler::interpreter::FloatElement(type, actual));
  };
  CHECK(admits({NAN}, NAN));
  CHECK_FALSE(admits({NAN}, 1));
  CHECK_FALSE(admits({1, 100}, NAN));
  CHECK(admits({INFINITY}, INFINITY));
  CHECK_FALSE(admits({INFINITY}, -INFINITY));
  CHECK(admits({1, 0.25}, 1.25));
  CHECK_FALSE(admits({1, 0.25}, 1.2501));
  CHECK(admits({65500, 30}, INFINITY, Type::kF16));
  CHECK_FALSE(admits({65000, 30}, INFINITY, Type::kF16));
  CHECK_FALSE(admits({65500, 30}, -INFINITY, Type::kF16));
  CHECK_FALSE(ValueWithError{.bits = 1000}.Admits(Type::kS32, {1001}));
}

TEST_CASE("inputs have both signs, are positive under a logarithm, and are valid as indices") {
  const compiler::Computation computation =
      OnlyJob(R"(table = f32[500,4] parameter(0)  ids = s32[300,1] parameter(1)  y = f32[300,4] parameter(2)
      g = f32[300,4] gather(table, ids), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,4}
      l = f32[300,4] log(y)  s = f32[300,4] add(g, l))",
              {.target = TargetNamed("cpu")})
          .unit.computation;
  const SeededInputs inputs(computation, std::nullopt);
  const auto range = [&](int operand) {
    std::vector<double> values;
    for (int64_t i = 0; i < inputs.period(operand).shape().Count(); ++i)
      values.push_back(inputs.period(operand).GetDouble(i));
    return std::ranges::minmax(values);
  };
  CHECK((range(0).min < -0.9 && range(0).max > 0.9));
  CHECK((range(1).min >= 0 && range(1).max > 400 && range(1).max < 500));
  CHECK(range(2).min > 0);
}

TEST_CASE("a small computation is checked whole, and a large one at its corners and between") {
  const auto samples = [](const std::string& shape) {
    const jobs::ComputationJob job =
        OnlyJob(Cat("x = ", shape, " parameter(0)  y = ", shape, " reverse(x), dimensions={0}"),
                {.target = TargetNamed("cpu")});
    return Must(Decode<TuningJob>(Must(jobs::RunMatch(Encode(job), options::Effort::kFast)).tuning_job))
        .expected.samples;
  };
  CHECK(samples("f32[30,20]").size() == 600);
  const std::vector<Sample> some = samples("f32[3000,2000]");
  CHECK(some.size() == 64);
  for (const int64_t corner : {0, 1999, 2999 * 2000, 3000 * 2000 - 1})
    CHECK(std::ranges::count(some, corner, &Sample::position) == 1);
}

}  // namespace
}  // namespace hlofarm::autotune
