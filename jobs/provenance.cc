#include "jobs/provenance.h"

#include "absl/container/flat_hash_map.h"
#include "compiler/cost/cost_model.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/printer.h"

namespace hlofarm {
namespace {

// Says which of the target's units run a dot or a convolution. `sm` is zero for a CPU.
Arithmetic ArithmeticOf(const Computation& computation, const Instruction& contraction, int sm) {
  const Type type = computation[contraction.operands[0]].type();
  if (type == Type::kF64) return Arithmetic::kF64;
  if (sm == 0 || !IsFloat(type)) return Arithmetic::kF32;
  if (type != Type::kF32) return Arithmetic::kNarrow;
  const bool is_dot = contraction.opcode == Opcode::kDot;
  if (is_dot && UsesTf32(contraction.attr<DotAttr>().algorithm)) return Arithmetic::kTF32;
  const Precision precision =
      is_dot ? contraction.attr<DotAttr>().precision : contraction.attr<ConvolutionAttr>().precision;
  return UsesTf32(ImpliedAlgorithm(type, precision, sm)) ? Arithmetic::kTF32 : Arithmetic::kF32;
}

// Reports leave these ops out, because they depend on how a program is cut into computations.
bool IsStructural(Opcode opcode) {
  return opcode == Opcode::kParameter || opcode == Opcode::kGetResult || opcode == Opcode::kReshape ||
         opcode == Opcode::kBroadcast;
}

bool IsMajor(Opcode opcode) { return IsContraction(opcode) || opcode == Opcode::kReduce; }

Provenance::Op Describe(const Computation& body, const Instruction& op) {
  std::string detail = op.shapes().empty() ? "()" : op.shapes()[0].ToString();
  if (IsMajor(op.opcode)) Append(detail, " of ", body.shape(op.operands[0]).ToString());
  if (const std::optional<Opcode> combiner = op.bodies.empty() ? std::nullopt : CombinerOf(*op.bodies[0])) {
    Append(detail, " by ", Name(*combiner));
  }
  if (op.opcode != Opcode::kDot) {
    detail += PrintAttributes(body, op);
  } else if (const auto& dot = op.attr<DotAttr>(); dot.algorithm != DotAlgorithm::kUnset) {
    // A dot's dimension numbers are canonical, and would only get in the way.
    Append(detail, " by ", Name(dot.algorithm));
  } else if (dot.precision != Precision::kDefault) {
    detail += dot.precision == Precision::kHighest ? " at highest precision" : " at high precision";
  }
  return {std::string(Name(op.opcode)), std::move(detail), IsMajor(op.opcode)};
}

// Adds calls to a provenance, and lists each distinct op once.
class CallDescriber {
 public:
  explicit CallDescriber(Provenance& provenance) : provenance_(provenance) {}

  void Add(const Computation& body) {
    // Equal constants are merged across the program, so each takes the source position of its user.
    origins_.assign(body.size(), {});
    for (Value value = body.size() - 1; value >= 0; --value) {
      const Instruction& op = body[value];
      const bool follows_user = op.opcode == Opcode::kConstant || IsStructural(op.opcode);
      if (!follows_user || origins_[value].position.line == 0) origins_[value] = op.origin;
      for (const Value operand : op.operands) origins_[operand] = origins_[value];
    }
    std::vector<Provenance::Use>& uses = provenance_.calls.emplace_back().uses;
    for (Value value = 0; value < body.size(); ++value) {
      if (IsStructural(body[value].opcode)) continue;
      const Origin& origin = origins_[value];
      uses.push_back({NumberOf(body, body[value]), origin.source, origin.source < 0 ? origin.position.line : 0});
    }
  }

 private:
  int NumberOf(const Computation& body, const Instruction& op) {
    key_.Clear();
    key_.Put(op.opcode, op.shapes());
    if (op.attributes) key_.Put(*op.attributes);
    if (IsMajor(op.opcode)) key_.Put(body.shape(op.operands[0]));
    for (const Body& inner : op.bodies) key_.Put(*inner);
    const auto [entry, is_new] = numbers_.try_emplace(key_.bytes(), static_cast<int>(provenance_.ops.size()));
    if (is_new) provenance_.ops.push_back(Describe(body, op));
    return entry->second;
  }

  Provenance& provenance_;
  Encoder key_;
  std::vector<Origin> origins_;
  absl::flat_hash_map<std::string, int> numbers_;
};

void NumberCalls(const Computation& program, absl::flat_hash_map<const Instruction*, size_t>& numbers) {
  for (const Instruction& op : program.instructions) {
    if (op.opcode == Opcode::kCall) numbers.emplace(&op, numbers.size());
    for (const Body& body : op.bodies) NumberCalls(*body, numbers);
  }
}

}  // namespace

Provenance DescribeProgram(const Partition& partition, std::vector<std::string> sources,
                           const CompileOptions& options) {
  Provenance provenance{.options = RecordedSettings(options), .sources = std::move(sources)};
  for (const DistinctComputation& distinct : partition.computations) {
    const WorkCounts counts = CountWork(distinct.body);
    Work work{.multiply_adds = counts.multiply_adds, .operations = counts.operations, .bytes = counts.bytes};
    for (const Instruction& op : distinct.body.instructions) {
      if (IsContraction(op.opcode)) work.arithmetic = ArithmeticOf(distinct.body, op, options.target.sm);
    }
    provenance.computations.push_back({Print(distinct.body), work});
  }
  CallDescriber describer(provenance);
  for (const Body& body : partition.called) describer.Add(*body);
  return provenance;
}

void FollowSchedule(const Computation& program, const LinkedProgram& linked, Provenance& provenance) {
  absl::flat_hash_map<const Instruction*, size_t> numbers;
  NumberCalls(program, numbers);
  std::vector<Provenance::Call> scheduled;
  for (const LinkedCall& call : linked.calls) {
    scheduled.push_back({std::move(provenance.calls.at(numbers.at(call.instruction)).uses), call.live_bytes});
  }
  provenance.calls = std::move(scheduled);
}

}  // namespace hlofarm
