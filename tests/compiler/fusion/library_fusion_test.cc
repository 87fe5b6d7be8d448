// Tests of how library fusions grow, with a matcher that each test configures.
#include "compiler/fusion/library_fusion.h"

#include "absl/strings/str_join.h"
#include "compiler/interpreter/interpreter.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

using Texts = std::vector<std::string>;

// Takes dots, reductions and every element-wise op but sine. Its dots give f32.
class FakeMatcher : public LibraryMatcher {
 public:
  explicit FakeMatcher(bool grows_both_ways) : grows_both_ways_(grows_both_ways) {}

  Traits traits() const override {
    return {"graph", "fake_", options::kRootAnywhere, grows_both_ways_, grows_both_ways_};
  }
  bool SupportsOp(Opcode opcode) const override {
    return opcode == Opcode::kDot || opcode == Opcode::kReduce || Has(opcode, kElementwise);
  }
  std::optional<std::string> Refuses(const Computation& computation, Value value) const override {
    return computation[value].opcode == Opcode::kSin ? std::optional("no sine") : std::nullopt;
  }
  bool MayAbsorb(const Computation&, const LibraryFusion&, Value) const override { return true; }
  Type OutputType(const Instruction& op) const override { return op.opcode == Opcode::kDot ? Type::kF32 : op.type(); }

 private:
  bool grows_both_ways_;
};

std::string OpsOf(const Computation& computation) {
  Texts ops;
  for (const Instruction& op : computation.instructions) {
    if (op.opcode != Opcode::kParameter) ops.emplace_back(Name(op.opcode));
  }
  return absl::StrJoin(ops, " ");
}

Computation Outlined(const Computation& computation, uint32_t fusion_roots, bool grows_both_ways) {
  const FakeMatcher matcher(grows_both_ways);
  return OutlineLibraryFusions(computation, GrowLibraryFusions(computation, matcher, fusion_roots), matcher);
}

// Returns the ops in each fusion. It also checks that the program keeps its value, and that a second run finds nothing.
Texts Fusions(std::string_view text, uint32_t fusion_roots, bool grows_both_ways = true) {
  const Computation before = Parse(text);
  const Computation after = Outlined(before, fusion_roots, grows_both_ways);
  std::vector<Tensor> arguments;
  for (const Value parameter : before.parameters) {
    Tensor& argument = arguments.emplace_back(before.shape(parameter));
    for (int64_t i = 0; i < argument.shape().Count(); ++i)
      argument.SetDouble(i, static_cast<double>((i + parameter) % 5) / 4);
  }
  CHECK(bool{Must(Evaluate(after, arguments)) == Must(Evaluate(before, arguments))});
  CHECK(Encode(Outlined(after, fusion_roots, grows_both_ways)) == Encode(after));
  Texts fusions;
  for (const Instruction& call : after.instructions) {
    if (call.opcode == Opcode::kCall && IsLibraryCall(call)) fusions.push_back(OpsOf(*call.bodies[0]));
  }
  return fusions;
}

const std::string kDot = R"(a = f32[4,4] parameter(0)  b = f32[4,4] parameter(1)  c = f32[4,4] parameter(2)
    d = f32[4,4] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0} )";

TEST_CASE("a fusion grows on only in the direction that it came from, and may merge with another") {
  const std::string text = kDot + R"(e = f32[4,4] exponential(c)  s = f32[4,4] add(d, e)  t = f32[4,4] tanh(s)
      u = f32[4,4] sine(t)  ROOT r = (f32[4,4], f32[4,4]) tuple(t, u))";
  CHECK(Fusions(text, options::kRootAtDots, /*grows_both_ways=*/false) == Texts{"dot add tanh"});
  CHECK(Fusions(text, options::kRootAtDots) == Texts{"dot add tanh"});
  CHECK(Fusions(text, options::kRootAtDots | options::kRootAtElementwise) == Texts{"dot exponential add tanh"});
  CHECK(Fusions(text, options::kRootAtDots | options::kRootAtElementwise, /*grows_both_ways=*/false) ==
        Texts{"exponential", "dot add tanh"});
  CHECK(Fusions(text, options::kRootAtReductions).empty());
  CHECK(Fusions(text, 0).empty());
}

TEST_CASE("a producer joins only if nothing else uses it") {
  const std::string text = R"(a = f32[4,4] parameter(0)  own = f32[4,4] negate(a)  shared = f32[4,4] abs(a)
      d = f32[4,4] dot(own, shared), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT r = (f32[4,4], f32[4,4]) tuple(d, shared))";
  CHECK(Fusions(text, options::kRootAtDots) == Texts{"negate dot"});
  CHECK(Fusions(text, options::kRootAtDots, /*grows_both_ways=*/false) == Texts{"dot"});
}

TEST_CASE("an op that reads a value twice is its one user") {
  CHECK(Fusions(kDot + "s = f32[4,4] add(d, d)", options::kRootAtDots) == Texts{"dot add"});
}

TEST_CASE("growth stops at an op that is refused") {
  CHECK(Fusions(kDot + "s = f32[4,4] sine(d)  t = f32[4,4] tanh(s)", options::kRootAtDots) == Texts{"dot"});
}

TEST_CASE("views and scalar constants are copied in, and no fusion ends in a reshape") {
  CHECK(Fusions(R"(a = f32[4,4] parameter(0)  bias = f32[2] parameter(1)  t = f32[4,4] transpose(a), dimensions={1,0}
      d = f32[4,4] dot(a, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}  r = f32[8,2] reshape(d)
      b = f32[8,2] broadcast(bias), dimensions={1}  s = f32[8,2] add(r, b)
      two = f32[] constant(2)  twos = f32[8,2] broadcast(two), dimensions={}  m = f32[8,2] multiply(s, twos)
      flat = f32[16] reshape(m)  y = f32[16] sine(flat))",
                options::kRootAtDots) == Texts{"transpose dot reshape broadcast add constant broadcast multiply"});
}

TEST_CASE("the body of a reduction is left alone") {
  const Computation before = Parse(R"(sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
      ENTRY e { x = f32[8] parameter(0)  z = f32[] constant(0)  ROOT r = f32[] reduce(x, z), dimensions={0}, to_apply=sum })");
  const Computation after = Outlined(before, options::kRootAnywhere, true);
  const Computation& body = *after[after.results[0]].bodies[0];
  CHECK(OpsOf(body) == "constant reduce");
  CHECK(OpsOf(*body[body.results[0]].bodies[0]) == "add");
}

TEST_CASE("a bf16 dot becomes an f32 dot and a convert, inside a fusion of the same shape") {
  const Computation before =
      Parse("a = bf16[4,4] parameter(0)  d = bf16[4,4] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}");
  const Computation after = Outlined(before, options::kRootAtDots, true);
  const Instruction& call = after[after.results[0]];
  CHECK(call.shape == Shape{Type::kBF16, {4, 4}});
  CHECK(call.operands.size() == 1);
  CHECK(OpsOf(*call.bodies[0]) == "dot convert");
  CHECK((*call.bodies[0])[1].type() == Type::kF32);
  CHECK(NameOf(before, GrowLibraryFusions(before, FakeMatcher(true), options::kRootAtDots), FakeMatcher(true)) ==
        "graph:fake_dot");
}

}  // namespace
}  // namespace hlofarm::compiler
