#include "compiler/ir/dot_algorithm.h"

#include "absl/strings/str_join.h"
#include "compiler/ir/printer.h"
#include "compiler/passes/passes.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

using enum Type;

struct Facts {
  std::string name;
  std::optional<Type> operands;  // It is empty for f8.
  Type accumulator;
  std::optional<BlasCompute> compute;
  std::string flags;    // t for TF32, f for fast accumulation.
  std::string storage;  // Operands and result, where the two operands have one type.
  int min_sm;
};

const Facts kFacts[] = {
    {"dot_any_f8_any_f8_f32", {}, kF32, BlasCompute::kF32, "", "", 89},
    {"dot_any_f8_any_f8_f32_fast_accum", {}, kF32, BlasCompute::kF32, "f", "", 89},
    {"dot_f16_f16_f16", kF16, kF16, BlasCompute::kF16, "", "", 0},
    {"dot_f16_f16_f32", kF16, kF32, BlasCompute::kF32, "", "f16>f16 f16>f32", 0},
    {"dot_bf16_bf16_bf16", kBF16, kBF16, {}, "", "", 0},
    {"dot_bf16_bf16_f32", kBF16, kF32, BlasCompute::kBF16AsF32, "", "bf16>bf16 bf16>f32 f32>f32", 80},
    {"dot_bf16_bf16_f32_x3", kF32, kF32, BlasCompute::kF32, "", "f32>f32", 80},
    {"dot_bf16_bf16_f32_x6", kF32, kF32, BlasCompute::kF32, "", "f32>f32", 80},
    {"dot_bf16_bf16_f32_x9", kF32, kF32, BlasCompute::kF32, "", "f32>f32", 80},
    {"dot_tf32_tf32_f32", kF32, kF32, BlasCompute::kTF32AsF32, "t", "f32>f32", 80},
    {"dot_tf32_tf32_f32_x3", kF32, kF32, BlasCompute::kF32, "t", "f32>f32", 80},
    {"dot_f32_f32_f32", kF32, kF32, BlasCompute::kF32, "", "f32>f32", 0},
    {"dot_f64_f64_f64", kF64, kF64, BlasCompute::kF64, "", "f64>f64", 0},
};

Computation DotWith(const std::string& name, std::string_view type = "f32") {
  return Parse(
      Cat("a = ", type,
          "[2,2] parameter(0)\nd = f32[2,2] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}, algorithm=",
          name));
}

DotAlgorithm Named(const std::string& name) { return DotWith(name).instructions.back().attr<DotAttr>().algorithm; }

TEST_CASE("each dot algorithm has its spelling and its types") {
  CHECK(std::size(kFacts) + 1 == DotAlgorithmNames().size());
  for (const Facts& facts : kFacts) {
    CAPTURE(facts.name);
    const DotAlgorithm algorithm = Named(facts.name);
    CHECK_THAT(Print(DotWith(facts.name)), Catch::Contains(Cat("algorithm=", facts.name, "\n")));
    CHECK(TakesF8(algorithm) == !facts.operands);
    CHECK(Info(algorithm).operands == facts.operands.value_or(kF8E5M2));
    CHECK(AccumulatorOf(algorithm) == facts.accumulator);
    CHECK(BlasComputeOf(algorithm) == facts.compute);
    CHECK(Cat(UsesTf32(algorithm) ? "t" : "", AccumulatesFast(algorithm) ? "f" : "") == facts.flags);
  }
}

TEST_CASE("the unset algorithm has no types, and only implies TF32 where that is allowed") {
  constexpr DotAlgorithm kUnset = DotAlgorithm::kUnset;
  CHECK((!Info(kUnset).operands && !AccumulatorOf(kUnset) && !BlasComputeOf(kUnset)));
  CHECK_FALSE((UsesTf32(kUnset) || AccumulatesFast(kUnset) || GpuSupports(kUnset, 90, kF32, kF32, kF32)));
  CHECK(UsesTf32(ImpliedAlgorithm(kF32, Precision::kDefault, 80)));
  CHECK_FALSE(UsesTf32(ImpliedAlgorithm(kF32, Precision::kHighest, 90)));
  CHECK_FALSE(UsesTf32(ImpliedAlgorithm(kF32, Precision::kDefault, 0)));
}

TEST_CASE("a GPU takes an algorithm by its compute capability and the storage types") {
  const int sm = GENERATE(75, 80, 86, 89, 90);
  for (const Facts& facts : kFacts) {
    CAPTURE(sm, facts.name);
    const DotAlgorithm algorithm = Named(facts.name);
    std::vector<std::string> taken;
    for (const TypeInfo& lhs : AllTypes()) {
      for (const TypeInfo& rhs : AllTypes()) {
        for (const TypeInfo& result : AllTypes()) {
          if (GpuSupports(algorithm, sm, lhs.type, rhs.type, result.type))
            taken.push_back(Cat(lhs.name, lhs.type == rhs.type ? "" : Cat("*", rhs.name), ">", result.name));
        }
      }
    }
    std::vector<std::string> f8;
    for (const char* pair : {"f8e5m2*f8e4m3fn", "f8e4m3fn*f8e5m2", "f8e4m3fn"}) {
      for (const char* result : {"f16", "bf16", "f32", "f8e5m2", "f8e4m3fn", "f8e4m3fnuz", "f8e5m2fnuz"})
        f8.push_back(Cat(pair, ">", result));
    }
    CHECK(absl::StrJoin(taken, " ") == (sm < facts.min_sm ? ""
                                        : facts.operands  ? facts.storage
                                                          : absl::StrJoin(f8, " ")));
  }
}

TEST_CASE("a GPU that has an algorithm takes it on any float storage") {
  for (const Facts& facts : kFacts) {
    if (!facts.operands || facts.accumulator == kF16 || facts.accumulator == kBF16) continue;
    for (const std::string_view type : {"f16", "bf16", "f32", "f64"}) {
      CAPTURE(facts.name, type);
      CHECK(CanonicalizeDots(DotWith(facts.name, type), {.sm = 80}).ok());
      CHECK(CanonicalizeDots(DotWith(facts.name, type), {.sm = 75}).ok() == (facts.min_sm <= 75));
    }
  }
  CHECK(CanonicalizeDots(DotWith("dot_any_f8_any_f8_f32", "f8e5m2"), {.sm = 89}).ok());
}

TEST_CASE("a refusal names the algorithm, the storage types and the target") {
  using Catch::Contains;
  CHECK_THAT(ErrorOf(CanonicalizeDots(DotWith("dot_bf16_bf16_f32_x3"), {.sm = 75})),
             Contains("dot_bf16_bf16_f32_x3 on f32 and f32 giving f32 for cuda:sm_75") && Contains("newer GPU"));
  CHECK_THAT(ErrorOf(CanonicalizeDots(DotWith("dot_any_f8_any_f8_f32", "f8e5m2"), {.sm = 86})),
             Contains("f8e5m2 and f8e5m2") && Contains("from sm_89"));
  CHECK_THAT(ErrorOf(CanonicalizeDots(DotWith("dot_f16_f16_f16", "f16"), {})), Contains("for cpu"));
  CHECK_THAT(ErrorOf(ReadModule(AsModule("a = f32[2] parameter(0)  d = f32[] dot(a, a), lhs_contracting_dims={0}, "
                                         "rhs_contracting_dims={0}, algorithm=dot_bf16_bf16_fp8x3"))),
             Contains("dot_bf16_bf16_fp8x3"));
}

}  // namespace
}  // namespace hlofarm::compiler
