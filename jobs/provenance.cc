// Records, for the reports, which ops of the model each call comes from.
#include "absl/container/flat_hash_map.h"
#include "compiler/cost/cost_model.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/printer.h"
#include "jobs/plan.h"

namespace hlofarm::jobs {
namespace {

// Says which of the target's units run a dot or a convolution. `sm` is zero for a CPU.
artifact::Arithmetic ArithmeticOf(const compiler::Computation& computation, const compiler::Instruction& contraction,
                                  int sm) {
  const Type type = computation[contraction.operands[0]].type();
  if (type == Type::kF64) return artifact::Arithmetic::kF64;
  if (sm == 0 || !IsFloat(type)) return artifact::Arithmetic::kF32;
  if (type != Type::kF32) return artifact::Arithmetic::kNarrow;
  const bool is_dot = contraction.opcode == compiler::Opcode::kDot;
  if (is_dot && compiler::UsesTf32(contraction.attr<compiler::DotAttr>().algorithm)) return artifact::Arithmetic::kTF32;
  const compiler::Precision precision = is_dot ? contraction.attr<compiler::DotAttr>().precision
                                               : contraction.attr<compiler::ConvolutionAttr>().precision;
  return compiler::UsesTf32(compiler::ImpliedAlgorithm(type, precision, sm)) ? artifact::Arithmetic::kTF32
                                                                             : artifact::Arithmetic::kF32;
}

// Reports leave these ops out, because they depend on how a program is cut into computations.
bool IsStructural(compiler::Opcode opcode) {
  return opcode == compiler::Opcode::kParameter || opcode == compiler::Opcode::kGetResult ||
         opcode == compiler::Opcode::kReshape || opcode == compiler::Opcode::kBroadcast;
}

bool IsMajor(compiler::Opcode opcode) { return compiler::IsContraction(opcode) || opcode == compiler::Opcode::kReduce; }

artifact::Provenance::Op Describe(const compiler::Computation& body, const compiler::Instruction& op) {
  std::string detail = op.shapes().empty() ? "()" : op.shapes()[0].ToString();
  if (IsMajor(op.opcode)) Append(detail, " of ", body.shape(op.operands[0]).ToString());
  if (const std::optional<compiler::Opcode> combiner =
          op.bodies.empty() ? std::nullopt : compiler::CombinerOf(*op.bodies[0])) {
    Append(detail, " by ", Name(*combiner));
  }
  if (op.opcode != compiler::Opcode::kDot) {
    detail += compiler::PrintAttributes(body, op);
  } else if (const auto& dot = op.attr<compiler::DotAttr>(); dot.algorithm != compiler::DotAlgorithm::kUnset) {
    // A dot's dimension numbers are canonical, and would only get in the way.
    Append(detail, " by ", Name(dot.algorithm));
  } else if (dot.precision != compiler::Precision::kDefault) {
    detail += dot.precision == compiler::Precision::kHighest ? " at highest precision" : " at high precision";
  }
  return {std::string(Name(op.opcode)), std::move(detail), IsMajor(op.opcode)};
}

// Adds calls to a provenance, and lists each distinct op once.
class CallDescriber {
 public:
  explicit CallDescriber(artifact::Provenance& provenance) : provenance_(provenance) {}

  void Add(const compiler::Computation& body) {
    // Equal constants are merged across the program, so each takes the source position of its user.
    origins_.assign(body.size(), {});
    for (compiler::Value value = body.size() - 1; value >= 0; --value) {
      const compiler::Instruction& op = body[value];
      const bool follows_user = op.opcode == compiler::Opcode::kConstant || IsStructural(op.opcode);
      if (!follows_user || origins_[value].position.line == 0) origins_[value] = op.origin;
      for (const compiler::Value operand : op.operands) origins_[operand] = origins_[value];
    }
    std::vector<artifact::Provenance::Use>& uses = provenance_.calls.emplace_back().uses;
    for (compiler::Value value = 0; value < body.size(); ++value) {
      if (IsStructural(body[value].opcode)) continue;
      const compiler::Origin& origin = origins_[value];
      uses.push_back({NumberOf(body, body[value]), origin.source, origin.source < 0 ? origin.position.line : 0});
    }
  }

 private:
  int NumberOf(const compiler::Computation& body, const compiler::Instruction& op) {
    key_.Clear();
    key_.Put(op.opcode, op.shapes());
    if (op.attributes) key_.Put(*op.attributes);
    if (IsMajor(op.opcode)) key_.Put(body.shape(op.operands[0]));
    for (const compiler::Body& inner : op.bodies) key_.Put(*inner);
    const auto [entry, is_new] = numbers_.try_emplace(key_.bytes(), static_cast<int>(provenance_.ops.size()));
    if (is_new) provenance_.ops.push_back(Describe(body, op));
    return entry->second;
  }

  artifact::Provenance& provenance_;
  Encoder key_;
  std::vector<compiler::Origin> origins_;
  absl::flat_hash_map<std::string, int> numbers_;
};

}  // namespace

artifact::Provenance DescribeProgram(const compiler::Partition& partition, std::vector<std::string> sources,
                                     const options::CompileOptions& options) {
  artifact::Provenance provenance{.options = options::RecordedSettings(options), .sources = std::move(sources)};
  for (const compiler::DistinctComputation& distinct : partition.computations) {
    const compiler::WorkCounts counts = compiler::CountWork(distinct.body);
    artifact::Work work{.multiply_adds = counts.multiply_adds, .operations = counts.operations, .bytes = counts.bytes};
    for (const compiler::Instruction& op : distinct.body.instructions) {
      if (compiler::IsContraction(op.opcode)) work.arithmetic = ArithmeticOf(distinct.body, op, options.target.sm);
    }
    provenance.computations.push_back({compiler::Print(distinct.body), work});
  }
  CallDescriber describer(provenance);
  for (const compiler::Body& body : partition.called) describer.Add(*body);
  return provenance;
}

}  // namespace hlofarm::jobs
