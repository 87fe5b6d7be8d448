#include "jobs/provenance.h"

#include "absl/container/flat_hash_map.h"
#include "compiler/cost/cost_model.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/dot_algorithm.h"
#include "compiler/ir/printer.h"

namespace hlofarm {
namespace {

// These come and go with the way that a program is cut.
bool IsPlumbing(Opcode opcode) {
  return opcode == Opcode::kParameter || opcode == Opcode::kGetResult || opcode == Opcode::kReshape ||
         opcode == Opcode::kBroadcast;
}

bool IsMajor(Opcode opcode) { return IsContraction(opcode) || opcode == Opcode::kReduce; }

Provenance::Op Describe(const Computation& body, const Instruction& op) {
  std::string detail = op.shapes()[0].ToString();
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

class CallDescriber {
 public:
  explicit CallDescriber(Provenance& provenance) : provenance_(provenance) {}

  void Add(const Computation& body) {
    // Equal constants are merged across the program, so each is said to be where it is used.
    origins_.assign(body.size(), {});
    for (Value value = body.size() - 1; value >= 0; --value) {
      const Instruction& op = body[value];
      const bool follows_user = op.opcode == Opcode::kConstant || IsPlumbing(op.opcode);
      if (!follows_user || origins_[value].position.line == 0) origins_[value] = op.origin;
      for (const Value operand : op.operands) origins_[operand] = origins_[value];
    }
    std::vector<Provenance::Use>& uses = provenance_.calls.emplace_back().uses;
    for (Value value = 0; value < body.size(); ++value) {
      if (IsPlumbing(body[value].opcode)) continue;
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

Provenance DescribeProgram(const Partition& partition, std::span<const RegionJob> jobs,
                           std::vector<std::string> sources, const CompileOptions& options) {
  Provenance provenance{options.target, options.highest_matmul_precision, options.prefer, options.tuning.starters,
                        std::move(sources)};
  const int sm = Target::Parse(options.target).value().sm;
  for (const RegionJob& job : jobs) provenance.regions.push_back({Print(job.region), WorkOf(job.region, sm)});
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
