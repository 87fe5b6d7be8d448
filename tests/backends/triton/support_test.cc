// Tests what Triton accepts, and how that is fused and tiled. None of this needs Triton, CUDA or a GPU.
#include "backends/triton/support.h"

#include <catch2/catch.hpp>
#include <set>

#include "autotune/candidates.h"
#include "backends/triton/configs.h"
#include "backends/triton/kernels.h"
#include "backends/vendor_backends.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/partition.h"
#include "compiler/ir/printer.h"
#include "compiler/pipeline.h"
#include "tests/backends/triton/op_cases.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"
#include "tests/support/random_program.h"

namespace hlofarm::backends::triton {
namespace {

using Catch::Contains;
using enum Opcode;
using enum Type;

template <typename T>
bool IsOneOf(T item, std::initializer_list<T> set) {
  return std::ranges::count(set, item) > 0;
}

// The tables of docs/users/triton.md.
bool IsDocumented(const OpCase& op_case, int sm) {
  const auto computes = [](Type type) {
    return type == kPred || (!IsComplex(type) && BitWidth(type) >= (IsFloat(type) ? 16 : 8));
  };
  const auto moves = [&](Type type) {
    return computes(type) || IsOneOf(type, {kS4, kU4, kF8E5M2}) || (type == kF8E4M3FN && sm >= 89);
  };
  if (IsOneOf(op_case.opcode, {kBroadcast, kReshape, kReverse, kSlice, kTranspose})) return moves(op_case.type);
  if (op_case.opcode == kConvert) {
    const bool rounds_twice = IsNarrowFloat(op_case.to) && IsOneOf(op_case.type, {kS32, kU32, kS64, kU64, kF64});
    return moves(op_case.type) && computes(op_case.to) && !rounds_twice;
  }
  if (!computes(op_case.type) || !computes(op_case.to) || compiler::Has(op_case.opcode, compiler::kComposite))
    return false;
  switch (op_case.opcode) {
    case kBitcastConvert: return op_case.type != kPred && op_case.to != kPred;
    case kReduce: return !IsNarrowFloat(op_case.type);
    case kReducePrecision: return op_case.type == kF32;
    case kPower: return IsFloat(op_case.type);
    default: return !IsOneOf(op_case.opcode, {kClz, kPopcnt, kLgamma});
  }
}

std::string WhyNot(const std::optional<options::Refusal>& refusal) { return refusal ? refusal->reason : ""; }
std::string WhyNot(std::string_view text, int sm = 90) {
  return WhyNot(CheckComputation(Parse(WholeModule(text)), sm));
}

std::vector<CompileUnit> UnitsOf(const std::string& module, int sm = 90) {
  const Computation optimized =
      Must(compiler::Optimize(Parse(module), {.massively_parallel = true, .fast_narrow_dots = true, .sm = sm}, {}));
  std::vector<CompileUnit> units;
  compiler::Partition partition = Must(compiler::FuseAndPartition(optimized, options::DeviceKind::kCuda, {}));
  for (compiler::DistinctComputation& distinct : partition.computations)
    units.push_back({std::move(distinct.body), {.target = options::Target::Cuda(sm)}});
  return units;
}

CompileUnit OnlyUnit(std::string_view text) {
  std::vector<CompileUnit> units = UnitsOf(WholeModule(text));
  REQUIRE(units.size() == 1);
  return units[0];
}

autotune::BackendSupport SupportFor(CompileUnit unit, const std::string& prefer) {
  unit.options.prefer = prefer;
  return autotune::QueryBackends(jobs::AllBackends(), unit);
}

// Lists the costly and element-wise ops, with those of each fusion in parentheses.
std::string Fusions(const Computation& fused) {
  std::string text;
  for (const Instruction& op : fused.instructions) {
    if (op.opcode == kCall) {
      Append(text, text.empty() ? "(" : " (", Fusions(*op.bodies[0]), ")");
    } else if (compiler::Has(op.opcode, compiler::kCostly) || compiler::Has(op.opcode, compiler::kElementwise)) {
      Append(text, text.empty() ? "" : " ", Name(op.opcode));
    }
  }
  return text;
}
std::string Fusions(std::string_view text) { return Fusions(Must(ExtractFusions(Parse(WholeModule(text)), 90))); }

TEST_CASE("Triton's checks allow just the documented ops and types, and give a reason for each other") {
  const int sm = GENERATE(80, 89, 90, 100);
  for (const OpCase& op_case : AllOpCases()) {
    const std::optional<options::Refusal> refusal = CheckFusion(Pack({&op_case, 1}), sm);
    if (refusal.has_value() != IsDocumented(op_case, sm) && (!refusal || !refusal->reason.empty())) continue;
    FAIL_CHECK(Name(op_case.opcode) << " of " << Name(op_case.type) << " to " << Name(op_case.to) << " on sm_" << sm
                                    << ": " << WhyNot(refusal));
  }
  CHECK_FALSE(CheckCapability(sm));
  CHECK_THAT(WhyNot(CheckCapability(75)), Contains("8.0") && Contains("7.5"));
}

TEST_CASE("Triton refuses an opcode that nobody has listed, by name") {
  std::set<Opcode> listed = {kParameter, kDot};
  for (const OpCase& op_case : AllOpCases()) listed.insert(op_case.opcode);
  for (const compiler::OpInfo& op : compiler::AllOps()) {
    if (listed.contains(op.opcode)) continue;
    const Computation alone{{Instruction{op.opcode, {kF32, {4}}}}};
    CHECK(WhyNot(CheckInstruction(alone, 0, 90)) == Cat(op.hlo_name, ": no kernel has this op"));
  }
}

TEST_CASE("Triton's checks look at an instruction's form") {
  const auto convert = [](const char* from, const char* to, int sm) {
    return WhyNot(Cat("a = ", from, "[8] parameter(0)  b = ", to, "[8] convert(a)"), sm);
  };
  CHECK_THAT(
      convert("s8", "bf16", 80) + convert("u8", "f32", 80) + convert("s4", "s32", 80) + convert("f8e4m3fn", "f16", 89),
      Catch::Equals(""));
  CHECK_THAT(convert("f8e4m3fn", "f16", 86), Contains("needs sm_89"));
  CHECK(convert("f32", "f8e5m2", 90) == "convert: not from f32 to f8e5m2");
  CHECK_THAT(WhyNot("a = bf16[8] parameter(0)  b = bf16[8] divide(a, a)"), Catch::Equals(""));

  const std::string x = "x = f32[4,6,8] parameter(0)  z = f32[] constant(0) ";
  CHECK_THAT(WhyNot(x + "r = f32[6] reduce(x, z), dimensions={0,2}, to_apply=sum"), Catch::Equals(""));
  CHECK_THAT(WhyNot(x + "p = f32[5,6,8] pad(x, z), padding=1_0x0_0x0_0"), Catch::Equals(""));
  CHECK_THAT(WhyNot(x + "p = f32[7,6,8] pad(x, z), padding=0_0_1x0_0_0x0_0_0"), Contains("interior"));
  CHECK_THAT(WhyNot("c = f32[2] constant({1, 2})"), Contains("several elements"));
  CHECK_THAT(
      WhyNot(
          "x = f32[20000] parameter(0)  z = f32[] constant(0)  r = f32[] reduce(x, z), dimensions={0}, to_apply=sum"),
      Contains("16384"));

  const auto dot = [](const char* lhs, const char* rhs, const char* result, const char* more = "") {
    return WhyNot(Cat("a = ", lhs, "[8,8] parameter(0)  b = ", rhs, "[8,8] parameter(1)  d = ", result,
                      "[8,8] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}", more));
  };
  CHECK_THAT(dot("bf16", "bf16", "f32") + dot("f16", "f16", "f16") + dot("f64", "f64", "f64"), Catch::Equals(""));
  CHECK(dot("bf16", "f32", "f32") == "dot: it mixes bf16 and f32");
  CHECK_THAT(dot("s8", "s8", "s32"), Contains("s8"));
  CHECK_THAT(dot("f64", "f64", "f32"), Contains("f32 from f64"));
  CHECK_THAT(dot("f32", "f32", "f32", ", algorithm=dot_bf16_bf16_f32_x3"), Contains("dot_bf16_bf16_f32_x3"));
}

TEST_CASE("a computation reports its first unsupported op, also from inside a body, and still has another back end") {
  const std::string text = "a = s32[8] parameter(0)  b = s32[8] popcnt(a)  c = s32[8] count-leading-zeros(b)";
  CHECK_THAT(WhyNot(text), Catch::StartsWith("popcnt"));
  const autotune::BackendSupport support = SupportFor(OnlyUnit(text), "triton");
  CHECK(support.accepting.at(0)->name() == "llvm");
  CHECK(support.refusals ==
        std::vector<options::Refusal>{{"triton", options::Refusal::Kind::kRefusedType, WhyNot(text)}});
  CHECK_THAT(WhyNot(R"(HloModule m
      odd { a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] popcnt(b)  ROOT d = s32[] add(a, c) }
      ENTRY e { x = s32[8] parameter(0)  z = s32[] constant(0)  r = s32[] reduce(x, z), dimensions={0}, to_apply=odd })"),
             Contains("reduce: in its body, popcnt"));
}

TEST_CASE("a computation whose instructions pass is not a fusion if it cannot be tiled") {
  const Computation columns = Parse(WholeModule(R"(x = f32[32,32] parameter(0)  z = f32[] constant(0)
      r = f32[32] reduce(x, z), dimensions={0}, to_apply=sum  b = f32[32,32] broadcast(r), dimensions={1})"));
  CHECK_FALSE(CheckComputation(columns, 90));
  CHECK_THAT(WhyNot(CheckFusion(columns, 90)), Contains("across a tile"));
}

TEST_CASE("a dot's fusion takes its producers and its epilogue, and leaves what Triton cannot do") {
  const std::string start = "x = f32[32,32] parameter(0)  w = f32[32,32] parameter(1)  z = f32[] constant(0) ";
  const auto dot = [](const char* name, const char* lhs, const char* rhs) {
    return Cat(" ", name, " = f32[32,32] dot(", lhs, ", ", rhs,
               "), lhs_contracting_dims={1}, rhs_contracting_dims={0} ");
  };
  CHECK(Fusions(Cat(start, "t = f32[32,32] tanh(x)", dot("d", "t", "w"), "y = f32[32,32] add(d, x)")) ==
        "(tanh dot add)");
  CHECK(Fusions(Cat(start, dot("d", "x", "w"), dot("e", "x", "x"), "y = f32[32,32] multiply(d, e)")) ==
        "(dot dot multiply)");
  CHECK(Fusions(Cat(start, dot("d", "x", "w"), dot("e", "d", "x"))) == "(dot) (dot)");
  CHECK(Fusions(Cat(start, dot("d", "x", "w"),
                    "t = f32[32,32] transpose(d), dimensions={1,0}  y = f32[32,32] add(d, t)")) == "(dot) add");
  CHECK(Fusions(Cat(start, dot("d", "x", "w"), R"(a = f32[32,32] add(d, x)  s = f32[32,32] multiply(a, a)
      r = f32[32] reduce(s, z), dimensions={1}, to_apply=sum  b = f32[32,32] broadcast(r), dimensions={0}
      y = f32[32,32] divide(a, b))")) == "(dot add) multiply reduce divide");
  CHECK(Fusions(Cat(start, "i = s32[32,32] parameter(2)  n = s32[32,32] popcnt(i)  f = f32[32,32] convert(n)",
                    dot("d", "f", "w"))) == "popcnt (convert dot)");
}

TEST_CASE("the search space of a dot follows from the problem and the GPU") {
  const GpuLimits gpu = GpuLimitsOf(90);
  const DotProblem cube{.m = 1024, .n = 1024, .k = 1024};
  const std::vector<TritonTiling> space = SearchSpace(cube, gpu, /*exhaustive=*/false);
  std::set<std::pair<int, int>> shapes;
  for (const TritonTiling& tiling : space) shapes.emplace(tiling.m, tiling.n);
  CHECK(shapes.size() == 14);
  CHECK(space.size() == 1030);
  CHECK(SearchSpace({}, gpu, false) == std::vector<TritonTiling>{{16, 8, 16, 1, 2}});

  DotProblem costly = cube;
  costly.lhs_is_costly = costly.rhs_is_costly = true;
  CHECK(std::ranges::count(SearchSpace(costly, gpu, true), 256, &TritonTiling::m) > 0);
  CHECK(std::ranges::count(SearchSpace(costly, gpu, false), 256, &TritonTiling::m) <
        std::ranges::count(SearchSpace(costly, gpu, true), 256, &TritonTiling::m));

  const std::vector<TritonTiling> hints = {{128, 128, 64, 3, 4}, {16, 256, 64, 3, 4}};
  CHECK(PruneByHints(cube, gpu, hints) == std::vector{hints[0]});
  CHECK(PruneByHints({.m = 32, .n = 32, .k = 32}, gpu, hints).at(0) == TritonTiling{32, 32, 32, 1, 4});
  CHECK(PruneByHints({}, gpu, hints) == hints);
}

constexpr char kScaledDot[] = R"(x = f32[512,512] parameter(0)  w = f32[512,512] parameter(1)
    d = f32[512,512] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}  y = f32[512,512] multiply(d, x))";

TEST_CASE("Triton is not a default, and a tuning without it says so") {
  const CompileUnit unit = OnlyUnit(kScaledDot);
  CHECK(SupportFor(unit, "").accepting.at(0)->name() == "cublaslt");
  CHECK(SupportFor(unit, "triton").accepting.at(0)->name() == "triton");
  CHECK_THAT(TritonBackend().WhyNotTuned(unit.options).value_or(""), Contains("no Triton"));
}

TEST_CASE("Triton's search level decides which of its configs are tuned") {
  CompileUnit unit = OnlyUnit(kScaledDot);
  unit.options.SetSearch("triton", options::SearchLevel::kOn);
  CHECK_FALSE(TritonBackend().WhyNotTuned(unit.options));
  const std::vector<Config> hints = TritonBackend().ListConfigs(unit);
  CHECK_FALSE(std::ranges::all_of(hints, &Config::promising));
  unit.options.SetSearch("triton", options::SearchLevel::kExhaustive);
  const std::vector<Config> all = TritonBackend().ListConfigs(unit);
  CHECK(all.size() > hints.size());
  CHECK(all[0].name == hints[0].name);
  CHECK(std::ranges::all_of(all, &Config::promising));
}

TEST_CASE("every computation of a random program that Triton takes can be emitted under each of its configs") {
  int taken = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    for (const CompileUnit& unit : UnitsOf(compiler::Print(compiler::MakeRandomProgram(seed).module))) {
      if (!TritonBackend().Considers(unit) || TritonBackend().Refuses(unit)) continue;
      ++taken;
      for (const Config& config : TritonBackend().ListConfigs(unit)) {
        if (!compiler::FindContraction(unit.computation)) {
          Must(EmitKernel(unit.computation, config.SettingsAs<TritonTiling>(), 90));
          continue;
        }
        for (const Instruction& call : Must(ExtractFusions(unit.computation, 90)).instructions) {
          if (call.opcode == kCall && call.attributes)
            Must(EmitKernel(*call.bodies[0], config.SettingsAs<TritonTiling>(), 90));
        }
      }
    }
  }
  CHECK(taken > 40);
}

}  // namespace
}  // namespace hlofarm::backends::triton
