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

using enum artifact::Arithmetic;
using enum compiler::Opcode;

// Says which of the target's units run a dot or a convolution. `sm` is zero for a CPU.
artifact::Arithmetic ArithmeticOf(const compiler::Computation& computation, const compiler::Instruction& contraction,
                                  int sm) {
  const Type type = computation[contraction.operands[0]].type();
  if (type == Type::kF64) return kF64;
  if (sm == 0 || !IsFloat(type)) return kF32;
  if (type != Type::kF32) return kNarrow;
  const bool is_dot = contraction.opcode == kDot;
  if (is_dot && compiler::UsesTf32(contraction.attr<compiler::DotAttr>().algorithm)) return kTF32;
  const compiler::Precision precision = is_dot ? contraction.attr<compiler::DotAttr>().precision
                                               : contraction.attr<compiler::ConvolutionAttr>().precision;
  return compiler::UsesTf32(compiler::ImpliedAlgorithm(type, precision, sm)) ? kTF32 : kF32;
}

// Reports leave these ops out, because they depend on how a program is cut into computations.
bool IsStructural(compiler::Opcode opcode) {
  return opcode == kParameter || opcode == kGetResult || opcode == kReshape || opcode == kBroadcast;
}

bool IsMajor(compiler::Opcode opcode) { return compiler::IsContraction(opcode) || opcode == kReduce; }

artifact::Provenance::Op Describe(const compiler::Computation& body, const compiler::Instruction& op) {
  std::string detail = op.shapes().empty() ? "()" : op.shapes()[0].ToString();
  if (IsMajor(op.opcode)) Append(detail, " of ", body.shape(op.operands[0]).ToString());
  const auto combiner = op.bodies.empty() ? std::nullopt : compiler::CombinerOf(*op.bodies[0]);
  if (combiner) Append(detail, " by ", Name(*combiner));
  if (op.opcode != kDot) {
    detail += compiler::PrintAttributes(body, op);
  } else if (const auto& dot = op.attr<compiler::DotAttr>(); dot.algorithm != compiler::DotAlgorithm::kUnset) {
    // A dot's dimension numbers are canonical, and would only get in the way.
    Append(detail, " by ", Name(dot.algorithm));
  } else if (dot.precision != compiler::Precision::kDefault) {
    detail += dot.precision == compiler::Precision::kHighest ? " at highest precision" : " at high precision";
  }
  return {std::string(Name(op.opcode)), std::move(detail), IsMajor(op.opcode)};
}

// Adds the calls to a provenance, and lists each distinct op once.
void AddCalls(const compiler::Partition& partition, artifact::Provenance& provenance) {
  Encoder key;
  absl::flat_hash_map<std::string, int> numbers;
  const auto number_of = [&](const compiler::Computation& body, const compiler::Instruction& op) {
    key.Clear();
    key.Put(op.opcode, op.shapes());
    if (op.attributes) key.Put(*op.attributes);
    if (IsMajor(op.opcode)) key.Put(body.shape(op.operands[0]));
    for (const compiler::Body& inner : op.bodies) key.Put(*inner);
    const auto [entry, is_new] = numbers.try_emplace(key.bytes(), static_cast<int>(provenance.ops.size()));
    if (is_new) provenance.ops.push_back(Describe(body, op));
    return entry->second;
  };
  std::vector<compiler::Origin> origins;
  for (const compiler::Body& called : partition.called) {
    const compiler::Computation& body = *called;
    // Equal constants are merged across the program, so each takes the source position of its user.
    origins.assign(body.size(), {});
    for (compiler::Value value = body.size() - 1; value >= 0; --value) {
      const compiler::Instruction& op = body[value];
      const bool follows_user = op.opcode == kConstant || IsStructural(op.opcode);
      if (!follows_user || origins[value].position.line == 0) origins[value] = op.origin;
      for (const compiler::Value operand : op.operands) origins[operand] = origins[value];
    }
    std::vector<artifact::Provenance::Use>& uses = provenance.calls.emplace_back().uses;
    for (compiler::Value value = 0; value < body.size(); ++value) {
      if (IsStructural(body[value].opcode)) continue;
      const compiler::Origin& origin = origins[value];
      uses.push_back({number_of(body, body[value]), origin.source, origin.source < 0 ? origin.position.line : 0});
    }
  }
}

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
  AddCalls(partition, provenance);
  return provenance;
}

}  // namespace hlofarm::jobs
