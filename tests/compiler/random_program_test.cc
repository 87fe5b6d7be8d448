#include "tests/support/random_program.h"

#include <cmath>
#include <set>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

constexpr RandomProgramOptions kSmall = {.max_elements = 300};

void Collect(const Computation& computation, std::set<Opcode>& opcodes, std::set<Type>& types) {
  for (const Instruction& instruction : computation.instructions) {
    opcodes.insert(instruction.opcode);
    types.insert(instruction.type());
    for (const Body& body : instruction.bodies) Collect(*body, opcodes, types);
  }
}

TEST_CASE("random programs are valid, cover every op and type, and mean the same once printed and read") {
  std::set<Opcode> opcodes;
  std::set<Type> types;
  for (uint64_t seed = 0; seed < 1200; ++seed) {
    INFO("seed " << seed);
    const RandomProgram program = MakeRandomProgram(seed, kSmall);
    Must(Verify(program.module.entry));
    Collect(program.module.entry, opcodes, types);
    const Module read = Must(ReadModule(Print(program.module)));
    REQUIRE(read.donations == program.module.donations);
    REQUIRE(Encode(Must(ReadModule(Print(read))).entry) == Encode(read.entry));
    const std::vector<Tensor> results = Must(Evaluate(read.entry, program.arguments));
    for (size_t i = 0; i < results.size(); ++i) REQUIRE(results[i] == program.expected[i].value);
    Must(CheckResults(program, results));
  }
  for (const OpInfo& op : AllOps()) {
    INFO(op.hlo_name);
    // The interpreter cannot run an opaque call, and no result of an eig or a schur is unique. The last three
    // have random cases of their own.
    const std::set left_out = {Opcode::kOpaqueCall,        Opcode::kEig,       Opcode::kSchur, Opcode::kAttention,
                               Opcode::kAttentionGradient, Opcode::kGroupedDot};
    CHECK(opcodes.contains(op.opcode) != left_out.contains(op.opcode));
  }
  CHECK(types.size() == AllTypes().size());
}

TEST_CASE("a seed gives one program") {
  CHECK(Print(MakeRandomProgram(7).module) == Print(MakeRandomProgram(7).module));
  CHECK(Print(MakeRandomProgram(7).module) != Print(MakeRandomProgram(8).module));
}

TEST_CASE("the bounds of random programs notice a small error in one element") {
  int tried = 0;
  int noticed = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const RandomProgram program = MakeRandomProgram(seed, kSmall);
    std::vector<Tensor> results;
    for (const Estimate& expected : program.expected)
      results.emplace_back(expected.value.shape(), expected.value.bytes());
    Tensor& first = results[0];
    if (first.type() != Type::kF32 || first.shape().Count() == 0) continue;
    first.SetDouble(0, first.GetDouble(0) + 1e-3 * (1 + std::abs(first.GetDouble(0))));
    ++tried;
    noticed += CheckResults(program, results).ok() ? 0 : 1;
  }
  CHECK(tried > 50);
  CHECK(noticed > 0.85 * tried);
}

}  // namespace
}  // namespace hlofarm::compiler
