// Tests of scheduling and buffer assignment, through the steps that linking writes.
#include "compiler/buffers/link.h"

#include "tests/compiler/structure.h"

namespace hlofarm::compiler {
namespace {

constexpr int64_t kAlignment = 64;

struct LinkedSteps {
  std::string steps;  // Each call's ops in brackets, in the order in which they run, and the copies among them.
  std::vector<artifact::CallStep> calls;
  int64_t scratch_bytes = 0;
};

std::string Describe(const Partition& partition, const std::vector<artifact::Step>& steps,
                     std::vector<artifact::CallStep>& calls) {
  std::vector<std::string> parts;
  for (const artifact::Step& step : steps) {
    if (const auto* call = std::get_if<artifact::CallStep>(&step.action)) {
      calls.push_back(*call);
      parts.push_back(Cat("[", StructureOf(partition.computations[call->computation].body), "]"));
    } else if (const auto* loop = std::get_if<artifact::LoopStep>(&step.action)) {
      parts.push_back(Cat("loop{", Describe(partition, loop->body, calls), "}"));
    } else if (const auto* branch = std::get_if<artifact::BranchStep>(&step.action)) {
      parts.emplace_back("branch");
      for (const auto& taken : branch->branches) Append(parts.back(), "{", Describe(partition, taken, calls), "}");
    } else {
      parts.emplace_back("copy");
    }
  }
  return absl::StrJoin(parts, " ");
}

LinkedSteps Link(std::string_view text, const std::vector<Donation>& donations = {}) {
  const Partition partition = Partitioned(text);
  std::vector<Callee> callees;
  for (const DistinctComputation& computation : partition.computations)
    callees.push_back({OverwritesOf(computation.body)});
  const LinkedProgram program = LinkProgram(partition.program, callees, donations, kAlignment);
  LinkedSteps linked{.scratch_bytes = program.scratch_bytes};
  linked.steps = Describe(partition, program.steps, linked.calls);
  return linked;
}

// Returns a pure opaque call, which serves as a step that nothing fuses with.
std::string Pure(std::string_view target) { return Cat(", custom_call_target=\"", target, "\"  "); }

// The call c frees the large result of a, while b allocates as much again.
std::string FreesLate(const std::string& b, const std::string& c) {
  return Cat("x = f32[1] parameter(0)  p = f32[1024] custom-call(x)", Pure("a"), "q = f32[1024] custom-call(x)", b,
             "s = f32[1] custom-call(p)", c, "y = f32[1] custom-call(q, s)", Pure("d"));
}

TEST_CASE("a call that frees memory runs early, so that the next can use its bytes") {
  const LinkedSteps linked = Link(FreesLate(Pure("b"), Pure("c")));
  CHECK(linked.steps == "[a] [c] [b] [d]");
  CHECK(linked.scratch_bytes == 4096 + kAlignment);
}

TEST_CASE("a call with effects may pass a pure one, but never another with effects") {
  CHECK(Link(FreesLate(Pure("b"), Effect("c"))).steps == "[a] [c] [b] [d]");
  CHECK(Link(FreesLate(Effect("b"), Effect("c"))).steps == "[a] [b] [c] [d]");
}

TEST_CASE("a call with effects never passes a branch that has effects inside") {
  CHECK(Link(Cat("taken { n = () parameter(0)  ROOT e = () custom-call()", Effect("b"),
                 "} ENTRY e { i = s32[] parameter(0)  p = f32[1024] custom-call()", Pure("a"),
                 "n = () tuple()  w = () conditional(i, n), branch_computations={taken}  y = f32[1] custom-call(p)",
                 Effect("c"), "}"))
            .steps == "[a] branch{[b]} [c]");
}

constexpr char kUpdate[] = R"(x = f32[64] parameter(0)  u = f32[8] parameter(1)  i = s32[] parameter(2)
    y = f32[64] dynamic-update-slice(x, u, i)  )";

TEST_CASE("an argument is updated in place only if it is donated") {
  CHECK(Link(kUpdate).steps == "copy [dynamic-update-slice]");
  const LinkedSteps donated = Link(kUpdate, {{.parameter = 0, .result = 0}});
  CHECK(donated.steps == "[dynamic-update-slice]");
  CHECK(donated.calls.at(0).buffers.at(3) == artifact::Slice{.space = artifact::Space::kArgument, .bytes = 256});
}

TEST_CASE("an update in place waits for the readers of the old value, which saves a copy") {
  CHECK(Link(Cat(kUpdate, "t = f32[64] tanh(x)  r = (f32[64], f32[64]) tuple(y, t)"), {{.parameter = 0, .result = 0}})
            .steps == "[tanh] [dynamic-update-slice]");
}

TEST_CASE("a result is computed in its final place, and an element-wise kernel reuses its dying operand") {
  const LinkedSteps linked = Link(Cat("p = f32[64] custom-call()", Pure("a"), "y = f32[64] tanh(p)"));
  CHECK(linked.steps == "[a] [tanh]");
  CHECK(linked.scratch_bytes == 0);
  CHECK(linked.calls.at(1).buffers.at(0) == artifact::Slice{.space = artifact::Space::kResult, .bytes = 256});
}

TEST_CASE("an opaque call's result never shares its operand's buffer") {
  const LinkedSteps linked =
      Link(Cat("x = f32[64] parameter(0)  y = f32[64] custom-call(x)", Pure("a")), {{.parameter = 0, .result = 0}});
  CHECK(linked.steps == "[a] copy");
  CHECK(linked.calls.at(0).buffers.at(1).space == artifact::Space::kScratch);
}

TEST_CASE("a constant is named by its index and sized by its shape") {
  const LinkedSteps linked =
      Link(Cat("j = s32[1] constant({7})  k = s32[3] constant({1, 2, 3})  y = f32[] custom-call(j, k)", Pure("a")));
  CHECK(linked.calls.at(0).buffers.at(1) ==
        artifact::Slice{.space = artifact::Space::kConstant, .index = 1, .bytes = 12});
}

TEST_CASE("loop state is updated in place, and parts that swap go through spare buffers") {
  const auto loop = [](std::string_view next) {
    return Link(Cat("more { s = (f32[64], f32[64]) parameter(0)  ROOT p = pred[] custom-call()", Effect("a"),
                    R"(} step { s = (f32[64], f32[64]) parameter(0)  x = f32[64] get-tuple-element(s), index=0
                        y = f32[64] get-tuple-element(s), index=1  )",
                    next,
                    R"(} ENTRY e { s = (f32[64], f32[64]) parameter(0)
                        w = (f32[64], f32[64]) while(s), condition=more, body=step })"),
                {{.parameter = 0, .result = 0}, {.parameter = 1, .result = 1}})
        .steps;
  };
  CHECK(loop("t = f32[64] tanh(x)  n = f32[64] negate(y)  r = (f32[64], f32[64]) tuple(t, n)") ==
        "loop{[tanh] [negate]}");
  CHECK(loop("r = (f32[64], f32[64]) tuple(y, x)") == "loop{copy copy copy copy}");
}

}  // namespace
}  // namespace hlofarm::compiler
