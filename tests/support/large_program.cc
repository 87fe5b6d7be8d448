// Computes the expected results of the large programs, which large_recipes.cc writes.
#include "tests/support/large_program.h"

#include <algorithm>
#include <cstring>

#include "autotune/checking/reference.h"
#include "compiler/ir/rewrite.h"
#include "tests/support/random/program_generator.h"

namespace hlofarm {
namespace {

using enum compiler::Opcode;

constexpr int kSamples = 48;
// These limit the evaluations of ops for one result, and for one element of it.
constexpr int64_t kWorkForResult = 1'500'000;
constexpr int64_t kWorkForElement = 40'000'000;
constexpr int kSmWithTf32 = 80;

compiler::Value AsMatmul(compiler::Builder& builder, const compiler::Instruction& dot) {
  const auto& attr = dot.attr<compiler::DotAttr>();
  const auto matrices = [&](compiler::Value x, const Dims& batch, const Dims& contracting) {
    const Dims free = OtherDims(builder.shape(x).rank(), Join(batch, contracting));
    const auto size = [&](const Dims& dims) { return Product(Pick(builder.dims(x), dims)); };
    return builder.Reshape(builder.Transpose(x, Join(Join(batch, free), contracting)),
                           {size(batch), size(free), size(contracting)});
  };
  const compiler::Value lhs = matrices(dot.operands[0], attr.lhs_batch, attr.lhs_contracting);
  const compiler::Value rhs =
      builder.Transpose(matrices(dot.operands[1], attr.rhs_batch, attr.rhs_contracting), {0, 2, 1});
  return builder.Reshape(builder.Dot(lhs, rhs, {{0}, {0}, {2}, {1}, attr.precision}, dot.type()), dot.shape.dims);
}

compiler::Value AsChannelsLast(compiler::Builder& builder, const compiler::Instruction& convolution) {
  const auto& attr = convolution.attr<compiler::ConvolutionAttr>();
  const int64_t rank = convolution.shape.rank();
  compiler::Value input = builder.Transpose(convolution.operands[0], attr.input_dims);
  // Each batch group meets its own part of the output features, as it would if it were a feature group.
  Dims sizes = builder.dims(input);
  sizes[0] /= attr.batch_groups;
  input = builder.Transpose(builder.Reshape(input, Join({attr.batch_groups}, sizes)),
                            Join(Sequence(rank - 1, 1), {0, rank}));
  sizes.back() *= attr.batch_groups;
  const compiler::Values operands{builder.Reshape(input, sizes),
                                  builder.Transpose(convolution.operands[1], attr.kernel_dims)};
  const compiler::ConvolutionAttr plain{.input_dims = Sequence(rank),
                                        .kernel_dims = Sequence(rank),
                                        .output_dims = Sequence(rank),
                                        .window = attr.window,
                                        .feature_groups = attr.feature_groups * attr.batch_groups,
                                        .precision = attr.precision};
  const Shape output{convolution.type(), Pick(convolution.shape.dims, attr.output_dims)};
  return builder.Transpose(builder.Add(kConvolution, output, operands, plain), InversePermutation(attr.output_dims));
}

compiler::Values AsReducedWindows(compiler::Builder& builder, const compiler::Instruction& op) {
  const std::vector<compiler::WindowDim>& window = op.attr<compiler::WindowAttr>().window;
  const size_t inputs = op.shapes().size();
  compiler::Values operands = op.operands;
  for (size_t input = 0; input < inputs; ++input)
    operands[input] = builder.Windows(operands[input], operands[inputs + input], window);
  return builder.AddMulti(kReduce, {op.shapes().begin(), op.shapes().end()}, operands,
                          compiler::DimsAttr{Sequence(std::ssize(window), std::ssize(window))}, op.bodies);
}

// The reference knows fewer forms of ops than a model has. These rewrites follow the ops' definitions, and share
// nothing with the passes that are under test.
std::optional<compiler::Values> ForReference(compiler::Builder& builder, const compiler::Instruction& op) {
  if (op.opcode == kDot) return compiler::Values{AsMatmul(builder, op)};
  if (op.opcode == kConvolution) return compiler::Values{AsChannelsLast(builder, op)};
  if (op.opcode == kReduceWindow) return AsReducedWindows(builder, op);
  return std::nullopt;
}

Tensor Repeated(const Tensor& period, const Shape& shape) {
  Tensor whole(shape);
  const std::string_view bytes = period.bytes();
  const size_t size = whole.bytes().size();
  for (size_t start = 0; start < size; start += bytes.size())
    std::memcpy(whole.data() + start, bytes.data(), std::min(bytes.size(), size - start));
  return whole;
}

// Faults gather at the edges, so half of the coordinates lie there.
int64_t AnyPosition(const Dims& sizes, compiler::Dice& dice) {
  int64_t position = 0;
  for (const int64_t size : sizes) {
    const int64_t inside = dice.Between(0, size - 1);
    position = position * size + dice.OneOf<int64_t>({0, size - 1, inside, inside});
  }
  return position;
}

compiler::Estimate SampleResult(autotune::Reference& reference, int result, const Shape& shape, compiler::Dice& dice) {
  compiler::Estimate estimate = compiler::Estimate::Exact(Tensor(shape));
  std::fill_n(reinterpret_cast<double*>(estimate.bound.data()), shape.Count(), INFINITY);
  for (int sample = 0; sample < kSamples && reference.work() < kWorkForResult; ++sample) {
    const int64_t position = AnyPosition(shape.dims, dice);
    const autotune::ValueWithError element = reference.Element(result, position, kWorkForElement);
    if (element.is_unknown()) continue;
    double rounding = 0;
    if (IsFloat(shape.type)) {
      estimate.value.SetDouble(position, element.value);
      rounding = compiler::Distance(estimate.value.GetDouble(position), element.value);
    } else {
      estimate.value.SetBits(position, element.bits);
    }
    estimate.bound.SetDouble(position, element.error + rounding);
  }
  return estimate;
}

void LimitToProbabilities(compiler::Estimate& estimate) {
  for (int64_t i = 0, count = estimate.value.shape().Count(); i < count; ++i) {
    if (estimate.bounds()[i] <= 0.5) continue;
    estimate.value.SetDouble(i, 0.5);
    estimate.bound.SetDouble(i, 0.5);
  }
}

}  // namespace

compiler::RandomProgram MakeLargeProgram(uint64_t seed, bool allow_tf32) {
  const LargeComputation large = MakeLargeComputation(seed);
  compiler::RandomProgram program{.module = {.entry = large.computation}};
  const compiler::Computation& entry = program.module.entry;
  const compiler::Computation plain = compiler::Rewrite(entry, ForReference);
  const autotune::SeededInputs inputs(plain, std::nullopt);
  for (int operand = 0; operand < std::ssize(entry.parameters); ++operand)
    program.arguments.push_back(Repeated(inputs.period(operand), entry.shape(entry.parameters[operand])));

  if (std::ranges::any_of(plain.instructions, [](const compiler::Instruction& op) {
        return compiler::Has(op.opcode, compiler::kComposite);
      })) {
    std::vector<compiler::Estimate> arguments;
    for (const Tensor& argument : program.arguments) arguments.push_back(compiler::Estimate::Exact(argument));
    program.expected =
        compiler::EstimateInstruction({.opcode = kCall, .bodies = {compiler::MakeBody(entry)}}, arguments, allow_tf32);
    return program;
  }
  compiler::Dice dice(seed);
  for (int result = 0; result < std::ssize(entry.results); ++result) {
    autotune::Reference reference(plain, inputs, allow_tf32 ? kSmWithTf32 : 0);
    program.expected.push_back(SampleResult(reference, result, entry.shape(entry.results[result]), dice));
  }
  if (large.gives_probabilities) LimitToProbabilities(program.expected[0]);
  return program;
}

}  // namespace hlofarm
