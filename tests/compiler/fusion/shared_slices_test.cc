#include "compiler/fusion/shared_slices.h"

#include "tests/compiler/structure.h"

namespace hlofarm::compiler {
namespace {

using enum options::DeviceKind;

// Partitions a program whose results are the tanh of each of `steps` slices of x. Each takes `width` columns.
Partition ColumnLoop(int steps, int width, options::DeviceKind device) {
  std::string text = Cat("x = f32[4,", steps * width, "] parameter(0)  ");
  const std::string shape = Cat("f32[4,", width, "]");
  std::vector<std::string> results;
  for (int i = 0; i < steps; ++i) {
    Append(text, "s", i, " = ", shape, " slice(x), slice={[0:4], [", i * width, ":", (i + 1) * width, "]}  t", i, " = ",
           shape, " tanh(s", i, ")  ");
    results.push_back(Cat("t", i));
  }
  Append(text, "r = (", absl::StrJoin(std::vector(steps, shape), ", "), ") tuple(", absl::StrJoin(results, ", "), ")");
  return Must(FuseAndPartition(Parse(text), device, {.verify = true}));
}

TEST_CASE("the distinct computations of a loop over slices do not grow with its length") {
  const int steps = GENERATE(16, 80);
  CHECK(ColumnLoop(steps, 32, kCpu).computations.size() == 1);
  CHECK(ColumnLoop(steps, 1, kCpu).computations.size() == 1);
  CHECK(ColumnLoop(steps, 32, kCuda).computations.size() == 1);
  // The last slice has nothing after it for a vector to reach into.
  CHECK(ColumnLoop(steps, 100, kCpu).computations.size() == 2);
  // There is one for each alignment.
  CHECK(ColumnLoop(steps, 100, kCuda).computations.size() == 2);
  CHECK(ColumnLoop(steps, 3, kCuda).computations.size() == 8);
}

TEST_CASE("a GPU's calls pass only aligned parts of an operand") {
  const Partition partition = ColumnLoop(16, 3, kCuda);
  CHECK(partition.program.Count(Opcode::kSlice) == 16);
  for (const Instruction& op : partition.program.instructions) {
    if (op.opcode == Opcode::kSlice) CHECK(op.attr<SliceAttr>().starts[0] % 8 == 0);
  }
}

TEST_CASE("slices stay as they are unless two computations merge") {
  const Partition partition = Partitioned(R"(x = f32[4,32] parameter(0)  y = f32[4,32] parameter(1)
      a = f32[4,16] slice(x), slice={[0:4], [0:16]}  b = f32[4,16] slice(x), slice={[0:4], [16:32]}
      c = f32[4,16] slice(y), slice={[0:4], [16:32]}  p = f32[4,16] tanh(a)  q = f32[4,16] sine(b)  s = f32[4,16] sine(c)
      r = (f32[4,16], f32[4,16], f32[4,16]) tuple(p, q, s))");
  CHECK(partition.computations.size() == 2);
  CHECK(partition.program.Count(Opcode::kSlice) == 0);
}

TEST_CASE("the reports see the model's own slices, and the verifier sees a part that is out of bounds") {
  Partition partition = ColumnLoop(2, 16, kCpu);
  CHECK(StructureOf(partition.computations.at(0).body) == "pad reshape slice tanh");
  CHECK(StructureOf(*partition.called.at(1)) == "slice tanh");
  std::ranges::find(partition.program.instructions, Opcode::kSlice, &Instruction::opcode)
      ->SetAttributes(SliceAttr{{17}, {1}});
  CHECK_THAT(ErrorOf(VerifyPartition(partition)), Catch::Contains("a slice lies outside its buffer"));
}

}  // namespace
}  // namespace hlofarm::compiler
