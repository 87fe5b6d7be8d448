#include "compiler/interpreter/interpreter.h"

#include <algorithm>
#include <new>
#include <utility>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler {
namespace interpreter {
namespace {

Tensor Elementwise(const Instruction& op, const Tensors& operands) {
  const auto input = [&](size_t number) {
    const Tensor& operand = operands[std::min(number, operands.size() - 1)];
    return std::pair(operand.data(), ByteWidth(operand.type()));
  };
  const auto [a, a_width] = input(0);
  const auto [b, b_width] = input(1);
  const auto [c, c_width] = input(2);
  const ElementOp apply(op, operands[0].type());
  Tensor result(op.shape);
  const int width = ByteWidth(op.type());
  const int64_t count = op.shape.Count();
  for (int64_t i = 0; i < count; ++i) {
    Store(result.data(), width, i, apply(Load(a, a_width, i), Load(b, b_width, i), Load(c, c_width, i)));
  }
  return result;
}

Tensor Map(const Instruction& op, const Tensors& operands) {
  ScalarFunction function(*op.bodies[0]);
  Tensor result(op.shape);
  const int64_t count = op.shape.Count();
  for (int64_t i = 0; i < count; ++i) {
    for (size_t k = 0; k < operands.size(); ++k) function.argument(k) = Load(operands[k], i);
    Store(result, i, function.Call()[0]);
  }
  return result;
}

Tensors Execute(const Instruction& op, Tensors in, const OpaqueCallHandler& handler) {
  using enum Opcode;
  switch (op.opcode) {
    case kAbs ... kSelect: return {Elementwise(op, in)};
    case kConstant: return {op.attr<Tensor>()};
    case kIota: return {Iota(op)};
    case kBitcastConvert: return {BitcastConvert(op, in[0])};
    case kBroadcast: return {Broadcast(op, in[0])};
    case kConcatenate: return {Concatenate(op, in)};
    case kDynamicSlice: return {DynamicSlice(op, in)};
    case kDynamicUpdateSlice: return {DynamicUpdateSlice(std::move(in))};
    case kGather: return {Gather(op, in[0], in[1])};
    case kPad: return {Pad(op, in[0], in[1])};
    case kReshape: return {in[0].Reinterpret(op.shape)};
    case kReverse: return {Reverse(op, in[0])};
    case kSlice: return {Slice(op, in[0])};
    case kTranspose: return {Transposed(in[0], op.dims())};
    case kWindows: return {Windows(op, in[0], in[1])};
    case kConvolution: return {Convolution(op, in[0], in[1])};
    case kDot: return {Dot(op, in[0], in[1])};
    case kMap: return {Map(op, in)};
    case kReduce: return Reduce(op, in);
    case kReduceWindow: return ReduceWindow(op, in);
    case kRunningTotal: return RunningTotal(op, in);
    case kScatter: return Scatter(op, std::move(in));
    case kSelectAndScatter: return {SelectAndScatter(op, in[0], in[1], in[2])};
    case kSort: return Sort(op, in);
    case kBatchNormGrad: return BatchNormGrad(op, in);
    case kBatchNormInference: return {BatchNormInference(op, in)};
    case kBatchNormTraining: return BatchNormTraining(op, in);
    case kApplyReflectors:
    case kCholesky:
    case kEig:
    case kEigh:
    case kHessenberg:
    case kHouseholderProduct:
    case kLu:
    case kPivotedQr:
    case kQr:
    case kSchur:
    case kSvd:
    case kTriangularSolve:
    case kTridiagonal:
    case kTridiagonalSolve: return LinearAlgebra(op, in);
    case kAttention: return Attention(op, in);
    case kAttentionGradient: return AttentionGradient(op, in);
    case kGroupedDot: return {GroupedDot(op, in)};
    case kFft: return {Fft(op, in[0])};
    case kRngBitGenerator: return RandomBits(op, in[0]);
    case kTopK: return TopK(op, in[0]);
    case kCall: return Run(*op.bodies[0], std::move(in), handler);
    case kConditional: {
      const size_t branch = std::min<uint64_t>(in[0].GetInteger(0), op.bodies.size() - 1);
      in.erase(in.begin());
      return Run(*op.bodies[branch], std::move(in), handler);
    }
    case kOptimizationBarrier: return in;
    case kWhile:
      while (Run(*op.bodies[0], in, handler)[0].GetBits(0) != 0) in = Run(*op.bodies[1], std::move(in), handler);
      return in;
    case kOpaqueCall: return handler(op, in);
    case kParameter:
    case kGetResult: break;
  }
  HF_FATAL(Name(op.opcode), " has no value of its own");
}

absl::Status RefuseOpaqueCalls(const Computation& computation) {
  for (const Instruction& op : computation.instructions) {
    if (op.opcode == Opcode::kOpaqueCall) {
      return At(op.origin.position,
                Unsupported("the interpreter cannot run the custom call '", op.attr<OpaqueCallAttr>().target, "'"));
    }
    for (const Body& body : op.bodies) HF_RETURN_IF_ERROR(RefuseOpaqueCalls(*body));
  }
  return absl::OkStatus();
}

// Holds each result of a computation's instructions until it is read for the last time. That read takes the tensor
// away, which frees it early and lets an update work in place.
class Frame {
 public:
  explicit Frame(const Computation& computation) : computation_(computation), first_slot_(computation.size()) {
    size_t count = 0;
    for (Value value = 0; value < computation.size(); ++value) {
      const Instruction& instruction = computation[value];
      const bool is_alias = instruction.opcode == Opcode::kGetResult;
      first_slot_[value] = is_alias ? first_slot_[instruction.operands[0]] + instruction.index() : count;
      if (!is_alias) count += instruction.shapes().size();
    }
    slots_.resize(count);
    for (const Value result : computation.results) ++slots_[first_slot_[result]].reads_left;
    for (Value value = computation.size() - 1; value >= 0; --value) {
      if (!IsNeeded(value)) continue;
      for (const Value operand : computation[value].operands) ++slots_[first_slot_[operand]].reads_left;
    }
  }

  bool IsNeeded(Value value) const {
    if (computation_[value].opcode == Opcode::kGetResult) return false;
    const auto own = std::span(slots_).subspan(first_slot_[value], computation_[value].shapes().size());
    return std::ranges::any_of(own, [](const Slot& slot) { return slot.reads_left > 0; }) ||
           HasEffects(computation_[value]);
  }

  void Write(Value value, size_t result, Tensor tensor) {
    Slot& slot = slots_[first_slot_[value] + result];
    if (slot.reads_left > 0) slot.tensor = std::move(tensor);
  }

  Tensors Read(std::span<const Value> values) {
    Tensors tensors;
    tensors.reserve(values.size());
    for (const Value value : values) {
      Slot& slot = slots_[first_slot_[value]];
      tensors.push_back(--slot.reads_left == 0 ? std::move(slot.tensor) : Tensor(slot.tensor));
    }
    return tensors;
  }

 private:
  struct Slot {
    Tensor tensor;
    int64_t reads_left = 0;
  };

  const Computation& computation_;
  std::vector<size_t> first_slot_;
  std::vector<Slot> slots_;
};

}  // namespace

Tensors Run(const Computation& computation, Tensors arguments, const OpaqueCallHandler& handler) {
  Frame frame(computation);
  for (size_t i = 0; i < arguments.size(); ++i) frame.Write(computation.parameters[i], 0, std::move(arguments[i]));
  for (Value value = 0; value < computation.size(); ++value) {
    const Instruction& instruction = computation[value];
    if (instruction.opcode == Opcode::kParameter || !frame.IsNeeded(value)) continue;
    Tensors results = Execute(instruction, frame.Read(instruction.operands), handler);
    for (size_t i = 0; i < results.size(); ++i) frame.Write(value, i, std::move(results[i]));
  }
  return frame.Read(computation.results);
}

ScalarFunction::ScalarFunction(const Computation& body)
    : body_(body), values_(body.size()), results_(body.results.size()) {
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    if (op.opcode == Opcode::kConstant && op.shape.rank() == 0) {
      values_[value] = Load(op.attr<Tensor>(), 0);
    } else if (Has(op.opcode, kElementwise)) {
      const Values& in = op.operands;
      steps_.push_back({ElementOp(op, body[in[0]].type()), value, {in[0], in[in.size() > 1 ? 1 : 0], in.back()}});
    } else if (op.opcode != Opcode::kParameter) {
      only_element_ops_ = false;
    }
    if (op.shape.rank() != 0) only_element_ops_ = false;
  }
}

std::span<const Element> ScalarFunction::Call() {
  if (only_element_ops_) {
    for (const auto& [apply, result, in] : steps_)
      values_[result] = apply(values_[in[0]], values_[in[1]], values_[in[2]]);
    for (size_t i = 0; i < results_.size(); ++i) results_[i] = values_[body_.results[i]];
    return results_;
  }
  Tensors arguments;
  for (const Value parameter : body_.parameters) {
    Store(arguments.emplace_back(body_.shape(parameter)), 0, values_[parameter]);
  }
  const Tensors results = Run(body_, std::move(arguments));
  for (size_t i = 0; i < results.size(); ++i) results_[i] = Load(results[i], 0);
  return results_;
}

}  // namespace interpreter

absl::StatusOr<std::vector<Tensor>> Evaluate(const Computation& computation, std::span<const Tensor> arguments,
                                             const OpaqueCallHandler& handler) {
  if (!handler) HF_RETURN_IF_ERROR(interpreter::RefuseOpaqueCalls(computation));
  if (arguments.size() != computation.parameters.size()) {
    return Invalid("the model takes ", computation.parameters.size(), " inputs, but got ", arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Shape& expected = computation.shape(computation.parameters[i]);
    if (arguments[i].shape() != expected) {
      return Invalid("input ", i, " is ", arguments[i].shape().ToString(), ", but the model takes ",
                     expected.ToString());
    }
  }
  try {
    return interpreter::Run(computation, {arguments.begin(), arguments.end()}, handler);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the interpreter ran out of memory: it holds every value as a whole array");
  }
}

std::vector<Tensor> EvaluateInstruction(const Instruction& instruction, std::span<const Tensor> operands) {
  return interpreter::Execute(instruction, {operands.begin(), operands.end()}, {});
}

}  // namespace hlofarm::compiler
