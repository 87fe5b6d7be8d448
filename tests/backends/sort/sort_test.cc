#include <catch2/catch.hpp>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/compiled.h"
#include "tests/support/sorting.h"

namespace hlofarm::backends {
namespace {

enum class Configs : uint8_t { kDefault, kAll };

// Checks that every bit is the interpreter's, and that this back end ran in place of the expansion.
void CheckSort(const std::string& text, Configs configs = Configs::kDefault, bool has_nans = true) {
  INFO(text);
  const compiler::Computation program = Parse(text);
  const std::vector<Tensor> arguments = ArraysToSort(program.ShapesOf(program.parameters), has_nans);
  const std::vector<Tensor> expected = Must(compiler::Evaluate(program, arguments));
  for (size_t config = 0, count = 1; config < count; ++config) {
    std::string name;
    const Picker pick = [&](const std::vector<autotune::CandidateName>& names) {
      if (names[0].backend != "sort") return names[0];
      const size_t own = std::ranges::count(names, "sort", &autotune::CandidateName::backend);
      if (configs == Configs::kAll) count = own;
      name = names[config % own].config;
      return names[config % own];
    };
    const artifact::Artifact artifact = Must(CompileInProcess(text, {.target = TestTarget()}, pick));
    INFO(name);
    REQUIRE_FALSE(name.empty());
    CHECK((Must(RunArtifact(artifact, arguments)) == expected));
  }
}

std::string ArrayOf(std::string_view type, const Dims& dims) { return Shape{*TypeNamed(type), dims}.ToString(); }

// Sorts with a second operand, which is an iota unless `payload` names its type.
std::string SortPairs(std::string_view type, const Dims& dims, int dim, std::string_view comparator,
                      std::string_view payload = "") {
  const std::string_view second = payload.empty() ? "s32" : payload;
  const std::string keys = ArrayOf(type, dims);
  const std::string values = ArrayOf(second, dims);
  return SortingModule(type, second, comparator,
                       Cat("x = ", keys, " parameter(0)  y = ", values,
                           payload.empty() ? Cat(" iota(), iota_dimension=", dim) : " parameter(1)", "  s = (", keys,
                           ", ", values, ") sort(x, y), dimensions={", dim, "}, to_apply=order"));
}

std::string TopK(std::string_view type, int64_t rows, int64_t length, int64_t k, bool largest = true) {
  return Cat("HloModule test\nENTRY main { x = ", ArrayOf(type, {rows, length}), " parameter(0)  t = (",
             ArrayOf(type, {rows, k}), ", ", ArrayOf("s32", {rows, k}), ") topk(x), k=", k,
             ", largest=", largest ? "true" : "false", "\n}");
}

TEST_CASE("sorts and top-k keep every bit of every type", "[sort]") {
  for (const char* type : {"f16", "bf16", "f32", "f64"}) CheckSort(SortPairs(type, {3, 150}, 1, kNumPyLess));
  for (const char* type : {"pred", "s4", "u8", "s16", "u32", "s64"}) CheckSort(SortPairs(type, {3, 150}, 1, kLess));
  for (const char* type : {"f8e4m3fn", "f8e5m2fnuz", "f32"}) {
    CheckSort(SortPairs(type, {3, 150}, 1, "r = pred[] compare(a, b), direction=GT"), Configs::kDefault,
              /*has_nans=*/false);
  }
  for (const char* type : {"u4", "s8", "f8e5m2", "bf16", "u64"}) CheckSort(TopK(type, 2, 3000, 20));
}

TEST_CASE("rows of any length and along any dimension are sorted", "[sort]") {
  for (const int64_t length : {1, 2, 9, 33, 96, 97}) CheckSort(SortPairs("s32", {301, length}, 1, kLess));
  CheckSort(SortPairs("s32", {3, 2500}, 1, kLess, "f32"), Configs::kAll);
  CheckSort(SortPairs("f32", {2, 130, 3}, 1, kNumPyLess, "f64"));
  CheckSort(SortPairs("u16", {40000, 2}, 0, kLess));
  CheckSort(SortingModule("f32", "", kNumPyLess,
                          "x = f32[20000] parameter(0)  s = f32[20000] sort(x), dimensions={0}, to_apply=order"));
}

// A top-k of all elements is a sort that the interpreter does quickly.
TEST_CASE("long rows are sorted", "[sort]") {
  CheckSort(TopK("f32", 1, 700001, 700001));
  CheckSort(TopK("s64", 3, 150000, 150000, /*largest=*/false));
  CheckSort(TopK("s8", 2, 70000, 70000));
}

TEST_CASE("top-k takes any k", "[sort]") {
  CheckSort(TopK("f32", 5000, 16, 2));
  CheckSort(TopK("f32", 4100, 257, 8, /*largest=*/false));
  CheckSort(TopK("f32", 9, 128256, 50), Configs::kAll);
  CheckSort(TopK("f64", 1, 600000, 1));
  for (const int64_t k : {3000, 40000, 99999}) CheckSort(TopK("u32", 2, 100000, k));
}

TEST_CASE("several keys and approximate top-k need no expansion", "[sort]") {
  CheckSort(SortPairs("s8", {2, 3000}, 1, Cat(kLess, R"( tie = pred[] compare(a, b), direction=EQ
      second = pred[] compare(c, d), direction=GT  r = pred[] select(tie, second, less))"),
                      "u64"));
  CheckSort(SortingModule("f32", "s32", "r = pred[] compare(a, b), direction=GT", R"(x = f32[4,5000] parameter(0)
      i = s32[4,5000] iota(), iota_dimension=1  lowest = f32[] constant(-inf)  none = s32[] constant(-1)
      t = (f32[4,10], s32[4,10]) custom-call(x, i, lowest, none), custom_call_target="ApproxTopK",
          called_computations={order}, backend_config={reduction_dim = 1 : i64, top_k = 10 : i64})"),
            Configs::kDefault, /*has_nans=*/false);
}

TEST_CASE("tuning checks the places that a sort gives", "[sort]") {
  const jobs::ComputationJob job = OnlyJob(SortPairs("f32", {5, 40}, 1, kNumPyLess), {.target = TestTarget()});
  const auto repeat_a_place = [](int candidate, BuiltComputation& built) {
    if (candidate == 0) built.compiled.steps.emplace_back(artifact::CopyBytesStep{{2, 0}, {2, 4}, 4});
  };
  const options::Choice choice =
      Must(TuneInProcess(Encode(job), options::Effort::kFull, repeat_a_place)).compiled.choice;
  const auto is_wrong = [](const options::Trial& trial) { return trial.rejection.starts_with("it is wrong"); };
  REQUIRE(std::ranges::count_if(choice.others, is_wrong) == 1);
  CHECK(std::ranges::find_if(choice.others, is_wrong)->backend == "sort");
}

TEST_CASE("each sorting kernel compiles without a GPU", "[sort][toolkit]") {
  SkipWithoutToolkit();
  const auto outline = [](const std::string& text) {
    return Outline(Must(CompileInProcess(text, {.target = TargetNamed("cuda:sm_90")})));
  };
  CHECK(outline(TopK("bf16", 256, 50000, 50)) == "KK");
  CHECK(outline(SortPairs("f32", {2, 50000}, 1, kNumPyLess)) == "KKKKKK");
}

}  // namespace
}  // namespace hlofarm::backends
