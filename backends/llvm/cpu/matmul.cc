// Compiles the body of a matmul kernel: it joins the loops of the contraction to its operands and to its epilogue.
#include <algorithm>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/matmul_loops.h"
#include "backends/llvm/cpu/sliced_operands.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/widenings.h"
#include "compiler/ir/builder.h"

namespace hlofarm::backends {
namespace {

// With fewer rows than this, the time goes into reading the right operand.
constexpr int64_t kMinRowsInCost = 8;
// A streamed one may well be in no cache.
constexpr int64_t kMinRowsInCostIfStreamed = 24;
// Leaves room for a tile that reaches past the end of an operand.
constexpr int64_t kNarrowIndexLimit = 1 << 27;

// The arguments of a call in a kernel's body, which is emitted where its elements are needed.
class InlinedCall {
 public:
  InlinedCall(CpuFunction& function, const Computation& kernel, const Instruction& call)
      : code_(function.code()), body_(*call.bodies[0]) {
    for (const Value operand : call.operands) addresses_.push_back(function.addresses()[kernel[operand].index()]);
    addresses_.push_back(nullptr);  // The result is never stored.
  }

  const Computation& body() const { return body_; }

  // Emits an element of the result of `body`, which has the call's parameters.
  Lanes ResultAt(const Computation& body, const Index& position) const {
    const IterationSpace space{.wide_indices = code_.index_type()->getBitWidth() == 64};
    const Value result = body.results[0];
    // The cache does not tell one body's values from another's.
    code_.computed.Truncate(0);
    const Element element = FusionEmitter(code_, body, space, addresses_).At(result, position);
    code_.computed.Truncate(0);
    return Rounded(code_, body[result].type(), element).value;
  }

  // Emits the address of a parameter, or of a consecutive slice of one.
  KernelBuffer Locate(Value value) const {
    const std::optional<compiler::ConsecutiveSlice> slice = FindConsecutiveSlice(body_, value);
    KernelBuffer buffer{addresses_[slice ? slice->parameter : body_[value].index()], body_.shape(value),
                        /*read_only=*/true};
    if (slice) buffer.address = code_.Address(buffer, ResultAt(PositionsOfSlice(body_, slice->slice), 0));
    return buffer;
  }

 private:
  CodeBuilder& code_;
  const Computation& body_;
  std::vector<llvm::Value*> addresses_;
};

// Finds an operand of the contraction that is in memory as it is.
KernelBuffer Locate(CpuFunction& function, const Computation& kernel, Value operand) {
  const Instruction& op = kernel[operand];
  if (op.opcode == Opcode::kCall) return InlinedCall(function, kernel, op).Locate(op.bodies[0]->results[0]);
  return {function.addresses()[op.index()], op.shape, /*read_only=*/true};
}

RightSource SourceOf(CpuFunction& function, const Computation& kernel, Value operand) {
  const Instruction& op = kernel[operand];
  const std::optional<compiler::Widening> widening = WideningCalledBy(op);
  if (!widening)
    return {.stored = Locate(function, kernel, operand), .bits = compiler::kBitsInByte * ByteWidth(op.type())};
  const InlinedCall call(function, kernel, op);
  return {.stored = call.Locate(widening->source), .bits = widening->bits, .widen = [call](const Index& position) {
            return call.ResultAt(call.body(), position);
          }};
}

compiler::Body Identity(const Shape& shape) {
  compiler::Builder builder;
  return compiler::MakeBody(builder.Finish(builder.Parameter(shape)));
}

}  // namespace

absl::StatusOr<artifact::CpuKernel> CompileCpuMatmul(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options) {
  const auto is_call = [](const Instruction& op) { return op.opcode == Opcode::kCall; };
  const auto matmul = std::ranges::find_if(
      body.instructions, [&](const Instruction& op) { return is_call(op) && FindContraction(*op.bodies[0]); });
  const auto epilogue = std::find_if(matmul + 1, body.instructions.end(), is_call);
  const bool has_epilogue = epilogue != body.instructions.end();
  const compiler::Body epilogue_body = has_epilogue ? epilogue->bodies[0] : Identity(matmul->shape);
  const Values epilogue_operands = has_epilogue ? epilogue->operands : Values{body.results[0]};
  const MatrixProblem problem = ProblemOf(*matmul->bodies[0]);

  const CpuTraits cpu = CpuTraitsOf(target);
  IterationSpace space = AnalyzeIterationSpace(*epilogue_body, /*has_atomics=*/false);
  for (const Instruction& op : body.instructions) space.wide_indices |= op.shapes()[0].Count() >= kNarrowIndexLimit;
  CpuFunction function(target, body.parameters.size() + body.results.size(),
                       cpu.vector_bytes / ByteWidth(matmul->type()), space.wide_indices);
  const std::vector<llvm::Value*>& addresses = function.addresses();
  std::vector<llvm::Value*> epilogue_addresses;
  Value sums_parameter = compiler::kNoValue;
  for (const Value operand : epilogue_operands) {
    if (is_call(body[operand])) sums_parameter = epilogue_body->parameters[epilogue_addresses.size()];
    epilogue_addresses.push_back(is_call(body[operand]) ? nullptr : addresses[body[operand].index()]);
  }
  epilogue_addresses.insert(epilogue_addresses.end(), addresses.begin() + std::ssize(body.parameters), addresses.end());
  FusionEmitter emitter(function.code(), *epilogue_body, space, epilogue_addresses);

  const Matmul placed{problem, matmul->type(), Locate(function, body, matmul->operands[problem.lhs]),
                      SourceOf(function, body, matmul->operands[problem.rhs])};
  const int64_t min_rows = AsStreamed(problem, placed.rhs.bits) ? kMinRowsInCostIfStreamed : kMinRowsInCost;
  const double multiplications =
      static_cast<double>(Product(problem.layout.batch) * problem.n) * std::max(problem.m, min_rows) * problem.k;
  const double operations = multiplications / 2 + space.operations;
  const SumsSink sink = [&](Lanes sums, const Index& position, Lanes mask) {
    emitter.Bind(sums_parameter, {{sums}});
    emitter.EmitResults(position, mask);
  };
  if (options.tiling.block == 0 && problem.layout.rhs.column_stride != 1)
    return FinishMatmulAlongSums(function, placed, cpu, operations, sink);
  return FinishMatmul(function, placed, options.tiling, cpu, operations, sink);
}

}  // namespace hlofarm::backends
