#include "backends/cuda_expressions.h"

#include <catch2/catch.hpp>
#include <cmath>

#include "backends/cuda_source.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/builder.h"
#include "jobs/in_process.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;

constexpr double kFloats[] = {0,   -0.0,  1,   -1,    0.5,   -4.5,  3.5,  0.3,  -0.007,   7,         -20,
                              100, 448.0, 465, -3e-6, 1e-39, 70000, -3e9, 1e19, INFINITY, -INFINITY, NAN};
constexpr uint64_t kIntegers[] = {
    0,    1,      2,          3,          7,     8,     16,    31,        32,         63,         64,
    0x80, 0x8000, 0x80000000, 1ULL << 63, ~0ULL, ~1ULL, ~6ULL, 0x1010001, 0x7fffffff, ~0ULL >> 1, 0x4040000000000001};
constexpr int64_t kSamples = std::size(kFloats);
static_assert(std::size(kIntegers) == kSamples);

// The two arguments hold every pair of samples.
Tensor Samples(Type type, int64_t period) {
  Tensor samples(Shape{type, {kSamples * kSamples}});
  for (int64_t i = 0; i < kSamples * kSamples; ++i) {
    const int64_t sample = i / period % kSamples;
    samples.SetBits(
        i, IsFloat(type) ? EncodeFloat(type, kFloats[sample]) : kIntegers[sample] & ~0ULL >> (64 - BitWidth(type)));
  }
  return samples;
}

// Applies every op that has CUDA C++ for the type to two parameters.
Computation EveryOp(Type type) {
  compiler::Builder builder;
  const Value a = builder.Parameter({type, {kSamples * kSamples}});
  const Value b = builder.Parameter(builder.shape(a));
  const int kind = IsFloat(type)      ? compiler::kOnFloat
                   : IsSigned(type)   ? compiler::kOnSigned
                   : IsUnsigned(type) ? compiler::kOnUnsigned
                                      : compiler::kOnPred;
  Values results{builder.Clamp(a, b, builder.Scalar(type, 1)),
                 builder.Select(builder.Compare(compiler::Direction::kLt, a, b, IsFloat(type)), a, b)};
  constexpr Opcode kOthers[] = {kCompare, kComplex, kConvert, kImag, kNextAfter, kReal, kReducePrecision};
  for (const compiler::OpInfo& op : compiler::kOpTable) {
    if (op.traits & compiler::kComposite || !(op.traits & compiler::kElementwise) || !(op.kinds & kind)) continue;
    if (op.operands > 2 || std::ranges::count(kOthers, op.opcode) > 0) continue;
    results.push_back(op.operands == 1 ? builder.Unary(op.opcode, a) : builder.Binary(op.opcode, a, b));
  }
  for (int direction = 0; direction <= static_cast<int>(compiler::Direction::kGe); ++direction)
    results.push_back(builder.Compare(static_cast<compiler::Direction>(direction), a, b));
  for (const TypeInfo& to : AllTypes()) {
    if (CudaRefuses(to.type) || to.type == type) continue;
    results.push_back(builder.Convert(a, to.type));
    if (IsInteger(type) && to.bits == BitWidth(type)) results.push_back(builder.BitcastConvert(a, to.type));
  }
  if (IsFloat(type))
    results.push_back(builder.Add(kReducePrecision, builder.shape(a), {a}, compiler::ReducePrecisionAttr{3, 1}));
  return builder.Finish(results);
}

artifact::Artifact CompileAsOneKernel(const Computation& body, const options::Target& target) {
  artifact::Artifact artifact{.target = target,
                              .parameters = body.ShapesOf(body.parameters),
                              .results = body.ShapesOf(body.results),
                              .donors = std::vector(body.results.size(), -1)};
  CudaLaunch launch{.header = "backends/expressions.cuh", .function = "Apply", .blocks = kSamples * kSamples};
  artifact::CallStep call;
  std::string signature;
  const auto add_buffer = [&](artifact::Space space, int index, const Shape& shape) {
    const int buffer = std::ssize(call.buffers);
    Append(signature, buffer > 0 ? ", " : "", CudaStoredType(shape.type), "* p", buffer);
    call.buffers.push_back({.space = space, .index = index, .bytes = shape.Bytes()});
    launch.arguments.push_back({buffer});
    return Cat("p", buffer, "[blockIdx.x]");
  };
  std::vector<std::string> arguments;
  for (const Shape& shape : artifact.parameters)
    arguments.push_back(CudaValueOfStored(shape.type, add_buffer(artifact::Space::kArgument, arguments.size(), shape)));
  std::string statements = CudaStatements(body, arguments);
  for (size_t i = 0; i < body.results.size(); ++i) {
    Append(statements, add_buffer(artifact::Space::kResult, i, artifact.results[i]), " = ",
           CudaStoredOfValue(artifact.results[i].type, CudaName(body.results[i])), ";\n");
  }
  launch.definitions = Cat("__device__ void Apply(", signature, ") {\n", statements, "}");
  jobs::MemoryKernelCache cache;
  BuildContext context("test", cache);
  BuiltComputation built;
  REQUIRE(AddCudaLaunch("test", launch, target, context, built) == absl::OkStatus());
  AddComputations(std::span(&built, 1), artifact);
  call.buffers.emplace_back();
  artifact.steps.push_back({std::move(call)});
  return artifact;
}

bool Agree(const Instruction& op, const Tensor& expected, const Tensor& actual, int64_t i) {
  if (expected.GetBits(i) == actual.GetBits(i)) return true;
  if (!IsFloat(op.type())) return false;
  const double want = expected.GetDouble(i);
  const double got = actual.GetDouble(i);
  if (std::isnan(want)) return std::isnan(got);
  if (!Has(op.opcode, compiler::kCostly) && op.opcode != kDivide) return false;
  const double places = IsNarrowFloat(op.type()) ? 1 : 8;
  return std::abs(got - want) <=
         places * (std::ldexp(std::abs(want), -Info(op.type()).mantissa_bits) + DecodeFloat(op.type(), 1));
}

TEST_CASE("every element-wise op compiles as CUDA C++", "[toolkit]") {
  SkipWithoutToolkit();
  const Computation body = EveryOp(GENERATE(Type::kPred, Type::kS4, Type::kU64, Type::kBF16));
  REQUIRE(!CudaRefuses(body));
  CompileAsOneKernel(body, TargetNamed("cuda:sm_75"));
}

TEST_CASE("element-wise CUDA C++ agrees with the interpreter", "[gpu]") {
  SkipWithoutGpu();
  for (const TypeInfo& info : AllTypes()) {
    if (CudaRefuses(info.type)) continue;
    const Computation body = EveryOp(info.type);
    const std::vector arguments{Samples(info.type, 1), Samples(info.type, kSamples)};
    const std::vector<Tensor> expected = Must(compiler::Evaluate(body, arguments));
    const std::vector<Tensor> actual = Must(RunArtifact(CompileAsOneKernel(body, TestTarget()), arguments));
    for (size_t slot = 0; slot < expected.size(); ++slot) {
      const Instruction& op = body[body.results[slot]];
      for (int64_t i = 0; i < kSamples * kSamples; ++i) {
        if (Agree(op, expected[slot], actual[slot], i)) continue;
        FAIL_CHECK(Name(op.type()) << " " << Name(op.opcode) << " of " << info.name << " " << arguments[0].GetDouble(i)
                                   << ", " << arguments[1].GetDouble(i) << " is " << actual[slot].GetDouble(i)
                                   << ", not " << expected[slot].GetDouble(i));
        break;
      }
    }
  }
}

}  // namespace
}  // namespace hlofarm::backends
