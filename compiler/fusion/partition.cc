#include "compiler/fusion/partition.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/merge_calls.h"
#include "compiler/fusion/shared_slices.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/verifier.h"

namespace hlofarm::compiler {
namespace {

// A set of computations that are equal but for their scalar constants.
struct Family {
  Computation first;
  std::vector<bool> varies;  // Says for each instruction whether it is a constant that differs within the family.
  int64_t calls = 0;
  int64_t number = 0;
};

// Turns the scalars that vary into further parameters.
Computation HoistScalars(const Family& family) {
  Computation body = family.first;
  for (Value value = 0; value < body.size(); ++value) {
    if (!family.varies[value]) continue;
    body.instructions[value].opcode = Opcode::kParameter;
    body.instructions[value].SetAttributes(IndexAttr{std::ssize(body.parameters)});
    body.parameters.push_back(value);
  }
  return body;
}

// Sorts a program's calls into families, and then replaces bodies and constants by their numbers.
class Partitioner {
 public:
  Partition Run(const Computation& merged, options::DeviceKind device) && {
    Collect(merged);
    std::vector<std::optional<SharedBody>> shared = ShareSlices(partition_.called, device);
    for (size_t call = 0; call < shared.size(); ++call) {
      const Computation& own = *partition_.called[call];
      Member& member = members_[&own] = JoinFamily(shared[call] ? shared[call]->body : FlattenElementwise(own));
      if (shared[call]) member.parts = std::move(shared[call]->parts);
    }
    std::ranges::sort(order_, {},
                      [](const Family* family) { return std::pair(-family->first.size(), family->number); });
    for (Family* family : order_) {
      family->number = std::ssize(partition_.computations);
      partition_.computations.push_back({HoistScalars(*family), family->calls});
    }
    partition_.program = Number(merged);
    return std::move(partition_);
  }

 private:
  struct Member {
    Family* family;
    std::vector<Tensor> scalars;     // They are in the order of the body's constants.
    std::vector<OperandPart> parts;  // This is empty if the call passes its operands as they are.
  };

  void Collect(const Computation& computation) {
    for (const Instruction& op : computation.instructions) {
      if (op.opcode == Opcode::kCall) {
        partition_.called.push_back(op.bodies[0]);
      } else {
        for (const Body& body : op.bodies) Collect(*body);
      }
    }
  }

  Member JoinFamily(const Computation& body) {
    Family& family = families_[KeyWithoutScalars(body)];
    if (family.calls++ == 0) {
      family.first = body;
      family.varies.resize(body.size());
      family.number = std::ssize(order_);
      order_.push_back(&family);
    }
    Member member{&family};
    for (Value value = 0; value < body.size(); ++value) {
      if (body[value].opcode != Opcode::kConstant) continue;
      member.scalars.push_back(body[value].attr<Tensor>());
      if (member.scalars.back() != family.first[value].attr<Tensor>()) family.varies[value] = true;
    }
    return member;
  }

  static Values AddParts(Builder& builder, const Member& member, const Values& operands) {
    const Computation& body = member.family->first;
    Values parts;
    for (const auto& [operand, start] : member.parts) {
      const Shape& shape = body.shape(body.parameters[parts.size()]);
      parts.push_back(start ? builder.Add(Opcode::kSlice, shape, {operands[operand]}, SliceAttr{{*start}, {1}})
                            : operands[operand]);
    }
    return parts;
  }

  Computation Number(const Computation& computation) {
    return Rewrite(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
      if (op.opcode == Opcode::kConstant) return Values{AddConstant(builder, op.attr<Tensor>())};
      if (op.bodies.empty()) return std::nullopt;
      Instruction copy = op;
      if (op.opcode == Opcode::kCall) {
        const Member& member = members_.at(op.bodies[0].get());
        if (!member.parts.empty()) copy.operands = AddParts(builder, member, op.operands);
        auto scalar = member.scalars.begin();
        for (Value value = 0; value < member.family->first.size(); ++value) {
          if (member.family->varies[value]) copy.operands.push_back(AddConstant(builder, *scalar));
          if (member.family->first[value].opcode == Opcode::kConstant) ++scalar;
        }
        if (!HasEffects(op)) copy.bodies.clear();
        copy.SetAttributes(IndexAttr{member.family->number});
      } else {
        for (Body& body : copy.bodies) body = MakeBody(Number(*body));
      }
      return builder.ResultsOf(builder.Add(std::move(copy)));
    });
  }

  Value AddConstant(Builder& builder, const Tensor& literal) {
    const auto [entry, is_new] = constant_numbers_.try_emplace(literal.bytes(), std::ssize(partition_.constants));
    if (is_new) partition_.constants.push_back(literal);
    return builder.Add(Opcode::kConstant, literal.shape(), {}, IndexAttr{entry->second});
  }

  Partition partition_;
  absl::node_hash_map<std::string, Family> families_;
  std::vector<Family*> order_;
  absl::flat_hash_map<const Computation*, Member> members_;
  absl::flat_hash_map<std::string_view, int64_t> constant_numbers_;
};

}  // namespace

Computation FlattenElementwise(const Computation& body) {
  const auto is_flat = [&](const Instruction& op) {
    if (op.opcode == Opcode::kBroadcast) return body.shape(op.operands[0]).Count() == 1;
    return op.opcode == Opcode::kParameter || op.opcode == Opcode::kConstant || KeepsPositions(op.opcode);
  };
  if (!std::ranges::all_of(body.instructions, is_flat)) return body;
  Computation flat = body;
  for (Instruction& op : flat.instructions) {
    op.shape.dims = op.shape.Count() == 1 ? Dims{} : Dims{op.shape.Count()};
    if (op.opcode == Opcode::kBroadcast) op.SetAttributes(DimsAttr{});
  }
  return Rewrite(flat, [](Builder&, const Instruction& op) -> std::optional<Values> {
    const bool does_nothing =
        op.opcode == Opcode::kReshape || (op.opcode == Opcode::kBroadcast && op.shape.rank() == 0);
    return does_nothing ? std::optional(op.operands) : std::nullopt;
  });
}

absl::Status VerifyPartition(const Partition& partition) {
  std::vector<const Computation*> bodies;
  for (const DistinctComputation& computation : partition.computations) bodies.push_back(&computation.body);
  return VerifyPartitioned(partition.program, bodies, partition.constants);
}

Partition PartitionProgram(const Computation& fused, options::DeviceKind device) {
  return Partitioner().Run(MergeAroundContractions(fused, device), device);
}

}  // namespace hlofarm::compiler
