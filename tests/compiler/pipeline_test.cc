#include "compiler/pipeline.h"

#include <filesystem>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/verifier.h"
#include "tests/compiler/structure.h"
#include "tests/support/random_program.h"
#include "tests/support/scratch_folder.h"

namespace hlofarm::compiler {
namespace {

// Runs the program, and lists each opaque call with the first element of each operand. Calls return zeros.
std::string TraceOf(const Computation& computation, std::span<const Tensor> arguments) {
  std::vector<std::string> trace;
  Must(Evaluate(computation, arguments, [&](const Instruction& call, std::span<const Tensor> operands) {
    trace.push_back(call.attr<OpaqueCallAttr>().target);
    for (const Tensor& operand : operands) Append(trace.back(), operand.GetDouble(0));
    return std::vector<Tensor>(call.shapes().begin(), call.shapes().end());
  }));
  return absl::StrJoin(trace, " ");
}

// Checks the trace of a program of one s32 after every pass, and returns its partition.
Partition CheckTrace(std::string_view text, int argument, std::string_view expected) {
  const std::vector arguments{Tensor::Scalar(Type::kS32, argument)};
  Computation computation = Must(ReadWithOpaqueCalls(text)).entry;
  CHECK(TraceOf(computation, arguments) == expected);
  for (const auto& [name, run] : PipelinePasses({})) {
    CAPTURE(name);
    computation = Must(run(computation));
    Must(Verify(computation));
    CHECK(TraceOf(computation, arguments) == expected);
  }
  return Must(FuseAndPartition(computation, options::DeviceKind::kCpu, {.verify = true}));
}

TEST_CASE("calls with effects are kept, even if they are equal, unused, or have no or empty results") {
  const Partition partition =
      CheckTrace(Cat("ENTRY e { ROOT x = s32[] parameter(0)  p = s32[] custom-call(x)", Effect("a"),
                     "q = s32[] custom-call(x)", Effect("a"), "r = () custom-call()", Effect("b"),
                     "s = () custom-call()", Effect("b"), "t = f32[0] custom-call(x)", Effect("c"), "}"),
                 7, "a7 a7 b b c7");
  CHECK(partition.called.size() == 5);
  CHECK(partition.computations.size() == 3);
}

TEST_CASE("pure opaque calls are merged if they are equal, and dropped if they are unused") {
  const Computation program = Must(ReadWithOpaqueCalls(R"(x = s32[] parameter(0)
      p = s32[] custom-call(x), custom_call_target="a"  q = s32[] custom-call(x), custom_call_target="a"
      r = s32[] custom-call(x), custom_call_target="a", backend_config="other"
      unused = s32[] custom-call(x), custom_call_target="b"  t = (s32[], s32[], s32[]) tuple(p, q, r))"))
                                  .entry;
  CHECK(StructureOf(Must(Optimize(program, {}, {.verify = true}))) == "a a");
}

TEST_CASE("effects keep their order through calls, loops and branches whose results are unused") {
  const std::string text =
      Cat("log { i = s32[] parameter(0)  ROOT e = () custom-call(i)", Effect("a"), "}",
          "other { i = s32[] parameter(0)  ROOT e = () custom-call(i)", Effect("b"), "}",
          "more { i = s32[] parameter(0)  e = () custom-call(i)", Effect("c"),
          "n = s32[] constant(2)  ROOT p = pred[] compare(i, n), direction=LT }",
          "step { i = s32[] parameter(0)  k = s32[] constant(9)  e = () custom-call(k)", Effect("d"), R"(
        one = s32[] constant(1)  ROOT j = s32[] add(i, one) }
      ENTRY e { ROOT x = s32[] parameter(0)  zero = s32[] constant(0)  first = () call(x), to_apply=log
        w = s32[] while(zero), condition=more, body=step
        chosen = () conditional(x, x, x), branch_computations={log, other}
        known = () conditional(zero, zero, zero), branch_computations={log, other}  last = () call(x), to_apply=log })");
  CHECK(CheckTrace(text, 1, "a1 c0 d9 c1 d9 c2 b1 a0 a1").called.size() == 9);
}

TEST_CASE("an opaque call gets and gives the bytes of complex arrays") {
  const Computation program = Must(ReadWithOpaqueCalls(R"(z = c64[1] constant({(1, 2)})
      c = c64[1] custom-call(z), custom_call_target="a"  y = f32[1] imag(c))"))
                                  .entry;
  const auto identity = [](const Instruction&, std::span<const Tensor> operands) { return std::vector{operands[0]}; };
  const Computation optimized = Must(Optimize(program, {}, {.verify = true}));
  CHECK(Must(Evaluate(optimized, {}, identity))[0].GetDouble(0) == 2);
}

TEST_CASE("random programs pass the verifier after every stage") {
  const bool gpu = GENERATE(false, true);
  const PassOptions options{.massively_parallel = gpu, .fast_narrow_dots = gpu, .sm = gpu ? 90 : 0};
  for (uint64_t seed = gpu ? 1 : 0; seed < 300; seed += 2) {
    CAPTURE(seed);
    const Computation optimized =
        Must(Optimize(MakeRandomProgram(seed, {.max_elements = 300}).module.entry, options, {.verify = true}));
    CHECK(FuseAndPartition(optimized, options::DeviceKind::kCpu, {.verify = true}).status().message().empty());
  }
}

TEST_CASE("the pipeline times and dumps its stages") {
  const ScratchFolder folder;
  std::vector<Timing> timings;
  const PipelineHooks hooks{.dump_folder = folder.path(), .timings = &timings};
  Must(FuseAndPartition(Must(Optimize(Parse("x = f32[8] parameter(0)  y = f32[8] tanh(x)"), {}, hooks)),
                        options::DeviceKind::kCpu, hooks));
  std::vector<std::string_view> stages = PassNames();
  stages.insert(stages.end(), {"fuse", "partition"});
  CHECK(std::ranges::equal(timings, stages, {}, &Timing::name));
  CHECK(std::filesystem::exists(folder / "01-inline.hlo"));
  CHECK(std::filesystem::exists(folder / "region-001-x1.hlo"));
}

TEST_CASE("the pipeline names the stage after which the verifier fails") {
  Computation program = Parse("x = f32[8] parameter(0)  y = f32[8] digamma(x)");
  CHECK_THAT(ErrorOf(FuseAndPartition(program, options::DeviceKind::kCpu, {.verify = true})),
             Catch::StartsWith("the pass fuse broke the program"));
  program.instructions[1].opcode = Opcode::kNot;
  CHECK_THAT(ErrorOf(Optimize(program, {}, {.verify = true})), Catch::StartsWith("the pass inline broke the program"));
}

}  // namespace
}  // namespace hlofarm::compiler
