// Tests the parts of a training step around its dots: cross-entropy, odd sizes, and kernels that share their inputs.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/pad_dots.h"
#include "compiler/passes/row_elements.h"
#include "compiler/pipeline.h"
#include "runtime/executor/host_call.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm {
namespace {

using compiler::Computation;
using compiler::Instruction;
using compiler::Opcode;

constexpr compiler::PassOptions kGpu{.massively_parallel = true, .fast_narrow_dots = true, .sm = 90};

// The ways to index the label's column in each row.
constexpr char kBatchedRows[] = R"(at = s32[$R,1] reshape(labels)
    wanted = f32[$R] gather(shifted, at), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1},
        operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=1, slice_sizes={1,1}
    hot = f32[$R,$V] scatter(zeros, at, down), update_window_dims={}, inserted_window_dims={1},
        scatter_dims_to_operand_dims={1}, input_batching_dims={0}, scatter_indices_batching_dims={0}, index_vector_dim=1, to_apply=sum)";
constexpr char kCountedRows[] = R"(rows = s32[$R,1] iota(), iota_dimension=0  columns = s32[$R,1] reshape(labels)
    at = s32[$R,2] concatenate(rows, columns), dimensions={1}
    wanted = f32[$R] gather(shifted, at), offset_dims={}, collapsed_slice_dims={0,1}, start_index_map={0,1}, index_vector_dim=1, slice_sizes={1,1}
    hot = f32[$R,$V] scatter(zeros, at, down), update_window_dims={}, inserted_window_dims={0,1},
        scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=sum)";

// Returns a vocabulary projection with its loss and both gradients.
std::string CrossEntropy(int rows, int vocabulary, int width, std::string_view indexing = kBatchedRows) {
  const std::string text =
      Cat(R"(x = bf16[$R,$W] parameter(0)  w = bf16[$V,$W] parameter(1)  labels = s32[$R] parameter(2)
    zero = f32[] constant(0)  low = f32[] constant(-inf)  minus = f32[] constant(-1)
    zeros = f32[$R,$V] broadcast(zero), dimensions={}  down = f32[$R] broadcast(minus), dimensions={}
    narrow = bf16[$R,$V] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}  logits = f32[$R,$V] convert(narrow)
    top = f32[$R] reduce(logits, low), dimensions={1}, to_apply=largest  tops = f32[$R,$V] broadcast(top), dimensions={0}
    shifted = f32[$R,$V] subtract(logits, tops)  e = f32[$R,$V] exponential(shifted)
    total = f32[$R] reduce(e, zero), dimensions={1}, to_apply=sum  )",
          indexing, R"(
    lse = f32[$R] log(total)  each = f32[$R] subtract(lse, wanted)  loss = f32[] reduce(each, zero), dimensions={0}, to_apply=sum
    totals = f32[$R,$V] broadcast(total), dimensions={0}  p = f32[$R,$V] divide(e, totals)
    wide = f32[$R,$V] add(p, hot)  g = bf16[$R,$V] convert(wide)
    dw = bf16[$V,$W] dot(g, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
    dx = bf16[$R,$W] dot(g, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    ROOT r = (f32[], bf16[$V,$W], bf16[$R,$W]) tuple(loss, dw, dx))");
  return WholeModule(absl::StrReplaceAll(text, {{"$R", Cat(rows)}, {"$V", Cat(vocabulary)}, {"$W", Cat(width)}}));
}

Computation Canonical(std::string_view text) { return Must(CanonicalizeDots(FuseRowElements(Parse(text)), kGpu)); }

Computation Padded(const Computation& computation) {
  return PadDots(computation, kGpu, {.min_multiplications = 0, .multiplications_per_copied_byte = 0});
}

// Returns the results for fixed arguments, some of whose integers are out of bounds on either side.
std::vector<Tensor> Evaluated(const Computation& computation) {
  Must(Verify(computation));
  std::vector<Tensor> arguments;
  for (const Shape& shape : computation.ShapesOf(computation.parameters)) {
    Tensor& argument = arguments.emplace_back(shape);
    for (int64_t i = 0; i < shape.Count(); ++i)
      argument.SetDouble(i, IsFloat(shape.type) ? (i * 5 % 7 - 3) / 4.0 : i * 7.0 - 9);
  }
  return Must(Evaluate(computation, arguments));
}

// Lists the results of each kernel that a GPU would run and that has a result of at least `min_count` elements.
std::vector<std::string> LargeKernelsOnGpu(std::string_view text, int64_t min_count) {
  const Computation optimized = Must(Optimize(Parse(WholeModule(text)), kGpu, {.verify = true}));
  std::vector<std::string> kernels;
  for (const Instruction& call : Fuse(optimized, compiler::CostModel(options::DeviceKind::kCuda)).instructions) {
    if (call.opcode != Opcode::kCall || FindContraction(*call.bodies[0])) continue;
    std::string results;
    for (const Shape& shape : call.shapes()) {
      if (shape.Count() >= min_count) Append(results, results.empty() ? "" : " ", shape.ToString());
    }
    if (!results.empty()) kernels.push_back(results);
  }
  return kernels;
}

TEST_CASE("one element of each row is gathered early and scattered by a select") {
  const Computation before = Parse(CrossEntropy(8, 37, 4, GENERATE(kBatchedRows, kCountedRows)));
  const Computation after = FuseRowElements(before);
  CHECK(bool{Evaluated(after) == Evaluated(before)});
  CHECK(after.Count(Opcode::kScatter) == 0);
  CHECK(after[std::ranges::find(after.instructions, Opcode::kGather, &Instruction::opcode)->operands[0]].opcode ==
        Opcode::kDot);
}

TEST_CASE("rows that are not counted in order keep their scatter") {
  const std::string rows =
      absl::StrReplaceAll(kCountedRows, {{"concatenate(rows, columns)", "concatenate(columns, rows)"}});
  CHECK(FuseRowElements(Parse(CrossEntropy(8, 37, 4, rows))).Count(Opcode::kScatter) == 1);
}

TEST_CASE("padding changes no result, on any side of a dot") {
  const auto [rows, vocabulary, width] = GENERATE(table<int, int, int>({{8, 37, 8}, {8, 32, 5}, {7, 37, 3}}));
  const Computation before = Canonical(CrossEntropy(rows, vocabulary, width));
  const Computation after = Padded(before);
  CHECK(bool{Evaluated(after) == Evaluated(before)});
  for (const Instruction& op : after.instructions) {
    if (op.opcode == Opcode::kDot) CHECK(op.shape.dims.back() % 8 == 0);
  }
}

TEST_CASE("padding passes through slices and pads of whole rows") {
  const Computation before =
      Parse(R"(x = bf16[6,8] parameter(0)  w = bf16[8,13] parameter(1)  v = bf16[13,8] parameter(2)
      d = bf16[6,13] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      s = bf16[5,13] slice(d), slice={[1:6], [0:13]}  e = bf16[5,13] exponential(s)  fill = bf16[] constant(inf)
      p = bf16[7,13] pad(e, fill), padding=0_2x0_0  a = bf16[13,8] exponential(v)
      y = bf16[7,8] dot(p, a), lhs_contracting_dims={1}, rhs_contracting_dims={0})");
  const Computation after = Padded(before);
  CHECK(bool{Evaluated(after) == Evaluated(before)});
  CHECK(std::ranges::count(after.instructions, Shape{Type::kBF16, {5, 16}}, &Instruction::shape) == 2);
}

TEST_CASE("padding does not pass through a slice with a stride along its rows") {
  const Computation before = Parse(R"(x = bf16[6,8] parameter(0)  w = bf16[8,1] parameter(1)
      d = bf16[6,1] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      s = bf16[3,1] slice(d), slice={[0:6:2], [0:1:2]}  y = bf16[3,1] negate(s))");
  CHECK(bool{Evaluated(Padded(before)) == Evaluated(before)});
}

TEST_CASE("on a GPU one kernel turns padded logits into their gradient, and nothing else of their size is stored") {
  const std::string text = CrossEntropy(4096, 50257, 768, GENERATE(kBatchedRows, kCountedRows));
  CHECK(LargeKernelsOnGpu(text, 4096 * 50257) == std::vector<std::string>{"bf16[4096,50304]"});
}

TEST_CASE("a cross-entropy and its gradients agree with the interpreter") {
  const std::string text = CrossEntropy(24, 1001, 16, GENERATE(kBatchedRows, kCountedRows));
  CompileAndCheck(text, 3e-2);
  CompileAndCheck(Print(compiler::Module{.entry = Padded(Canonical(text))}), 3e-2);
}

TEST_CASE("the gradient of large logits overwrites them", "[.gpu]") {
  SkipWithoutGpu();
  const int64_t logits_bytes = int64_t{2} * 4096 * 50304;
  CHECK(Compile(CrossEntropy(4096, 50257, 768)).scratch_bytes < logits_bytes * 3 / 2);
}

TEST_CASE("the gradient of a narrow embedding has wide totals only for the rows that it may touch") {
  const std::string text = R"(HloModule m
      add { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = bf16[] add(a, b) }
      ENTRY e { table = bf16[4200,1024] parameter(0)  tokens = s32[48,1] parameter(1)  rows = bf16[48,1024] parameter(2)
        ROOT s = bf16[4200,1024] scatter(table, tokens, rows), update_window_dims={1}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add })";
  const artifact::Artifact artifact = Compile(text);
  CHECK(artifact.scratch_bytes < 1 << 20);
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  const int tokens[] = {7, -1, 4199, 7, 4200, 0, 9};
  for (int i = 0; i < 48; ++i) arguments[1].SetInteger(i, tokens[i % std::size(tokens)]);
  CheckAgainstInterpreter(text, artifact, arguments, 2e-2);
}

// The gradient of a gated product. A dot reads each of its two results before the other is computed.
constexpr char kGatedGradient[] =
    R"(gate = f32[64,64] parameter(0)  up = f32[64,64] parameter(1)  d = f32[64,64] parameter(2)
    s = f32[64,64] logistic(gate)  a = f32[64,64] multiply(s, d)
    x = f32[64,64] dot(a, up), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    m = f32[64,64] multiply($OTHER, d)  b = f32[64,64] multiply(m, s)
    y = f32[64,64] dot(b, up), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    ROOT r = (f32[64,64], f32[64,64]) tuple(x, y))";

TEST_CASE("on a GPU kernels that read the same array become one, unless a step must run between them") {
  const std::string independent = absl::StrReplaceAll(kGatedGradient, {{"$OTHER", "up"}});
  const std::string dependent = absl::StrReplaceAll(kGatedGradient, {{"$OTHER", "x"}});
  CHECK(LargeKernelsOnGpu(independent, 1) == std::vector<std::string>{"f32[64,64] f32[64,64]"});
  CHECK(LargeKernelsOnGpu(dependent, 1).size() == 2);
  CompileAndCheck(independent, 1e-4);
  CompileAndCheck(dependent, 1e-4);
}

// On a GPU the later runs are those of a CUDA graph, whose branches run side by side.
TEST_CASE("repeated runs of many branches give the same results") {
  std::string text = "x = f32[256,256] parameter(0)  y0 = f32[256,256] parameter(1)  zero = f32[] constant(0)\n";
  for (int layer = 1; layer <= 12; ++layer) {
    Append(text,
           absl::StrReplaceAll(R"(a$N = f32[256,256] dot(y$P, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        b$N = f32[256,256] dot(x, y$P), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        r$N = f32[256] reduce(b$N, zero), dimensions={0}, to_apply=sum  s$N = f32[256,256] broadcast(r$N), dimensions={1}
        t$N = f32[256,256] add(a$N, s$N)  y$N = f32[256,256] sine(t$N) )",
                               {{"$N", Cat(layer)}, {"$P", Cat(layer - 1)}}));
  }
  const artifact::Artifact artifact = Compile(text);
  const std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  const auto executable = Must(runtime::Executable::Load(artifact));
  const auto call = Must(runtime::ResidentCall::Create(*executable));
  Must(call->SetArguments(arguments));
  Must(call->Run());
  const std::vector<Tensor> first = Must(call->Results());
  for (int run = 0; run < 10; ++run) {
    Must(call->Run());
    CHECK(bool{Must(call->Results()) == first});
  }
}

TEST_CASE("on a GPU the halves of a product are swapped in the kernel that computes it") {
  const std::string text = R"(x = f32[64,32] parameter(0)  s = f32[64,32] parameter(1)  m = f32[64,32] multiply(x, s)
      low = f32[64,16] slice(m), slice={[0:64], [0:16]}  high = f32[64,16] slice(m), slice={[0:64], [16:32]}
      minus = f32[64,16] negate(low)  ROOT y = f32[64,32] concatenate(high, minus), dimensions={1})";
  CHECK(LargeKernelsOnGpu(text, 1).size() == 1);
  CompileAndCheck(text);
}

TEST_CASE("on a GPU independent reductions of the same columns share each stage") {
  const auto moments = [](std::string_view centre) {
    return Cat(R"(x = f32[8200,48] parameter(0)  c = f32[48] parameter(1)  zero = f32[] constant(0)
        s = f32[48] reduce(x, zero), dimensions={0}, to_apply=sum  b = f32[8200,48] broadcast()",
               centre, R"(), dimensions={1}
        m = f32[8200,48] multiply(x, b)  t = f32[48] reduce(m, zero), dimensions={0}, to_apply=sum
        ROOT r = (f32[48], f32[48]) tuple(s, t))");
  };
  CHECK(LargeKernelsOnGpu(moments("c"), 2 * 48).size() == 2);
  CHECK(LargeKernelsOnGpu(moments("s"), 2 * 48).size() == 4);
  CompileAndCheck(moments("c"), 1e-3);
}

}  // namespace
}  // namespace hlofarm
