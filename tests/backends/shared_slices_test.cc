// Runs unrolled loops whose steps share a computation, although their slices start at different places.
#include <catch2/catch.hpp>
#include <random>

#include "compiler/ir/builder.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/printer.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

using compiler::Builder;
using enum Opcode;

std::string TextOf(Builder& builder, const Values& results) {
  return compiler::Print(compiler::Module{builder.Finish(results)});
}

// Computes q k^T v for each head, whose operands are columns of three arrays.
std::string Heads(int heads) {
  constexpr int64_t kRows = 48;
  constexpr int64_t kWidth = 64;
  Builder builder;
  const Shape shape{Type::kF32, {kRows, heads * kWidth}};
  const Values arrays{builder.Parameter(shape), builder.Parameter(shape), builder.Parameter(shape)};
  const auto multiply = [&](Value a, Value b) {
    return AddMatmul(builder, a, b, Type::kF32, compiler::Precision::kHighest);
  };
  Values results;
  for (int head = 0; head < heads; ++head) {
    const auto part = [&](int array) { return builder.SliceInDim(arrays[array], 1, head * kWidth, kWidth); };
    const Value queries = part(0);
    const Value scores = multiply(queries, builder.Transpose(part(1), {1, 0}));
    results.push_back(multiply(scores, part(2)));
  }
  return TextOf(builder, results);
}

TEST_CASE("dots on columns share their computations, and still read them in place") {
  const std::string prefer = GENERATE(take(OnGpu() ? 1 : 2, values<std::string>({"", "llvm"})));
  const artifact::Artifact artifact = CompileAndCheck(Heads(3), 1e-4, prefer);
  REQUIRE(artifact.computations.size() == 2);
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    CHECK(computation.choice.winner.backend == (prefer.empty() ? LibraryBackend() : prefer));
    CHECK(computation.steps.size() == 1);
  }
}

TEST_CASE("a dot does not take padding that it reads for a view") {
  CompileAndCheck(R"(x = f32[1500] parameter(0)  w = f32[32,40] parameter(1)  one = f32[] constant(1)
      p = f32[1536] pad(x, one), padding=0_36  m = f32[24,64] reshape(p)  s = f32[24,32] slice(m), slice={[0:24], [0:32]}
      y = f32[24,40] dot(s, w), lhs_contracting_dims={1}, rhs_contracting_dims={0})");
}

TEST_CASE("steps that update the array which they slice share their computations") {
  const auto sweep = [](int steps) {
    Builder builder;
    const Value columns = builder.Convert(builder.Parameter({Type::kBF16, {64, steps}}), Type::kF32);
    const Value rows = builder.Transpose(columns, {1, 0});
    Value y = builder.Parameter({Type::kF32, {steps, 64}});
    for (int i = 1; i < steps; ++i) {
      const Value last = builder.Unary(kSin, builder.SliceInDim(y, 0, i - 1, 1));
      const Value next = builder.Binary(kAdd, last, builder.SliceInDim(rows, 0, i, 1));
      y = builder.DynamicUpdateSlice(y, next, {builder.Scalar(Type::kS32, i), builder.Scalar(Type::kS32, 0)});
    }
    return CompileAndCheck(TextOf(builder, {y}));
  };
  const artifact::Artifact longer = sweep(40);
  CHECK(longer.computations.size() == sweep(20).computations.size());
  CHECK(std::ranges::count(Outline(longer), 'c') == 1);
}

// Each step subtracts two slices of one size, which start anywhere in an argument, a constant or a stored value.
std::string RandomSteps(uint32_t seed) {
  std::mt19937 random(seed);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const Type type = std::array{Type::kF32, Type::kF64, Type::kS8, Type::kS16}[below(4)];
  Dims whole;
  Dims sizes;
  Dims strides;
  for (int64_t dims_left = below(3); dims_left >= 0; --dims_left) {
    sizes.push_back(dims_left == 0 ? std::array{1, 2, 7, 16, 33}[below(5)] : 1 + below(3));
    strides.push_back(below(4) == 0 ? 2 : 1);
    whole.push_back(sizes.back() * strides.back() + 4 * below(5));
  }
  Builder builder;
  const Value argument = builder.Parameter({type, whole});
  Tensor table(Shape{type, whole});
  for (int64_t i = 0; i < table.shape().Count(); ++i) table.SetDouble(i, static_cast<double>(below(50)));
  const Values sources{argument, builder.Constant(table), builder.Binary(kMultiply, argument, argument)};
  const Value left = sources[below(3)];
  const Value right = sources[below(3)];
  const auto slice = [&](Value source) {
    Dims starts;
    for (size_t dim = 0; dim < whole.size(); ++dim)
      starts.push_back(below(whole[dim] - (sizes[dim] - 1) * strides[dim]));
    return builder.Slice(source, starts, sizes, strides);
  };
  Values results;
  for (int step = 0; step < 5; ++step) {
    const Value first = slice(left);
    results.push_back(builder.Binary(kSubtract, first, slice(right)));
  }
  return TextOf(builder, results);
}

TEST_CASE("random steps over slices agree with the interpreter") {
  int shared = 0;
  for (uint32_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const artifact::Artifact artifact = CompileAndCheck(RandomSteps(seed));
    shared += artifact.computations.size() < artifact::CallsInOrder(artifact).size() ? 1 : 0;
  }
  CHECK(shared >= (OnGpu() ? 8 : 12));
}

}  // namespace
}  // namespace hlofarm::backends
