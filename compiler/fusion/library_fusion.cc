#include "compiler/fusion/library_fusion.h"

#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/contractions.h"
#include "compiler/passes/excess_precision.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

constexpr int kNoFusion = -1;

uint32_t ClassOf(Opcode opcode) {
  if (IsContraction(opcode)) return options::kRootAtDots;
  if (opcode == Opcode::kReduce) return options::kRootAtReductions;
  return Has(opcode, kElementwise) ? uint32_t{options::kRootAtElementwise} : 0;
}

// Finds the fusions of one library in one computation.
class Grower {
 public:
  Grower(const Computation& computation, const LibraryMatcher& matcher)
      : computation_(computation), matcher_(matcher), users_(computation.size()), fusion_of_(users_.size(), kNoFusion) {
    for (Value value = 0; value < computation.size(); ++value) {
      for (const Value operand : computation[value].operands) {
        if (users_[operand].empty() || users_[operand].back() != value) users_[operand].push_back(value);
      }
    }
    for (const Value result : computation.results) users_[result].push_back(kNoValue);
  }

  std::vector<LibraryFusion> Run(uint32_t fusion_roots) && {
    for (const uint32_t classes : {options::kRootAtDots | options::kRootAtReductions, +options::kRootAtElementwise}) {
      for (Value value = computation_.size() - 1; value >= 0; --value) {
        if (fusion_of_[value] == kNoFusion && matcher_.MayBeRoot(computation_[value], fusion_roots & classes) &&
            !matcher_.Refuses(computation_, value))
          Grow(value);
      }
    }
    std::erase_if(fusions_, [](const LibraryFusion& fusion) { return fusion.members.empty(); });
    std::ranges::sort(fusions_, {}, &LibraryFusion::output);
    return std::move(fusions_);
  }

 private:
  enum class Way : uint8_t { kUp, kDown };

  int current() const { return static_cast<int>(fusions_.size()) - 1; }

  void Grow(Value root) {
    fusions_.emplace_back();
    Absorb(root);
    Offer(root, Way::kUp);
    Offer(root, Way::kDown);
    for (; !queue_.empty(); queue_.pop_front()) {
      const auto [value, way] = queue_.front();
      if (fusion_of_[value] != kNoFusion) {
        if (fusion_of_[value] == current() || !matcher_.traits().merges) continue;
        for (const Value member : std::exchange(fusions_[fusion_of_[value]].members, {})) Absorb(member);
      } else if (Takes(value)) {
        Absorb(value);
        Offer(value, way);
      }
    }
    // Readers look through a reshape, and would find a member behind it.
    for (std::vector<Value>& members = fusions_.back().members; computation_[members.back()].opcode == Opcode::kReshape;
         members.pop_back()) {
      fusion_of_[members.back()] = kNoFusion;
    }
  }

  bool Takes(Value value) const {
    const Opcode opcode = computation_[value].opcode;
    return opcode == Opcode::kReshape || (matcher_.SupportsOp(opcode) && !matcher_.Refuses(computation_, value) &&
                                          matcher_.MayAbsorb(computation_, fusions_.back(), value));
  }

  void Offer(Value member, Way way) {
    if (way == Way::kDown) {
      // A library rounds only what it stores.
      if (is_cancelled_[member]) return;
      if (users_[member].size() == 1 && users_[member][0] != kNoValue) queue_.emplace_back(users_[member][0], way);
      return;
    }
    if (!matcher_.traits().grows_up) return;
    const auto is_inside = [&](Value user) { return user != kNoValue && fusion_of_[user] == current(); };
    for (const Value operand : computation_[member].operands) {
      if (std::ranges::all_of(users_[operand], is_inside)) queue_.emplace_back(operand, way);
    }
  }

  void Absorb(Value value) {
    std::vector<Value>& members = fusions_.back().members;
    members.insert(std::ranges::lower_bound(members, value), value);
    fusion_of_[value] = current();
  }

  const Computation& computation_;
  const LibraryMatcher& matcher_;
  const std::vector<bool> is_cancelled_ = FindCancelledSums(computation_);
  std::vector<Values> users_;  // A user of kNoValue stands for the computation's caller.
  std::vector<int> fusion_of_;
  std::vector<LibraryFusion> fusions_;
  std::deque<std::pair<Value, Way>> queue_;
};

// Copies one fusion into the body of a library call.
class Outliner {
 public:
  Outliner(const Computation& computation, const std::function<Type(const Instruction&)>& output_type)
      : computation_(computation), output_type_(output_type) {}

  Instruction Outline(const LibraryFusion& fusion) && {
    for (const Value member : fusion.members) AddMember(member);
    return {.opcode = Opcode::kCall,
            .shape = computation_.shape(fusion.output()),
            .operands = inputs_,
            .attributes = std::make_shared<const Attributes>(IndexAttr{}),
            .bodies = {MakeBody(body_.Finish(copies_[fusion.output()]))}};
  }

 private:
  void AddMember(Value member) {
    Instruction copy = computation_[member];
    const Type type = copy.type();
    Values sources = copy.operands;
    if (copy.opcode == Opcode::kDot) {
      const ViewedDot viewed = ViewOperands(computation_, member, member);
      sources = {viewed.lhs, viewed.rhs};
    } else if (Has(copy.opcode, kElementwise)) {
      for (Value& source : sources) source = ViewAsBroadcast(computation_, source).source;
    }
    for (size_t slot = 0; slot < sources.size(); ++slot)
      copy.operands[slot] = CopyViews(copy.operands[slot], sources[slot]);
    if (copy.opcode != Opcode::kReshape) copy.shape.type = output_type_(computation_[member]);
    copies_[member] = body_.Convert(body_.Add(std::move(copy)), type);
  }

  Value CopyViews(Value value, Value source) {
    Instruction copy = computation_[value];
    if (value != source) {
      copy.operands[0] = CopyViews(copy.operands[0], source);
      if (copy.opcode == Opcode::kPad) copy.operands[1] = body_.Zeros({copy.type(), {}});
      return body_.Add(std::move(copy));
    }
    if (const auto known = copies_.find(value); known != copies_.end()) return known->second;
    if (copy.opcode == Opcode::kConstant && copy.shape.rank() == 0) return body_.Add(std::move(copy));
    inputs_.push_back(value);
    return copies_[value] = body_.Parameter(copy.shape);
  }

  const Computation& computation_;
  const std::function<Type(const Instruction&)>& output_type_;
  Builder body_;
  absl::flat_hash_map<Value, Value> copies_;  // The copies of members and inputs.
  Values inputs_;
};

}  // namespace

bool LibraryMatcher::MayBeRoot(const Instruction& instruction, uint32_t enabled) const {
  return (ClassOf(instruction.opcode) & enabled & traits().fusion_roots) != 0 && SupportsOp(instruction.opcode);
}

std::vector<LibraryFusion> GrowLibraryFusions(const Computation& computation, const LibraryMatcher& matcher,
                                              uint32_t fusion_roots) {
  return Grower(computation, matcher).Run(fusion_roots);
}

std::string NameOf(const Computation& computation, std::span<const LibraryFusion> fusions,
                   const LibraryMatcher& matcher) {
  std::vector<std::string> ops;
  for (const LibraryFusion& fusion : fusions) {
    for (const Value member : fusion.members) {
      const std::string name(Name(computation[member].opcode));
      if (computation[member].opcode != Opcode::kReshape && std::ranges::count(ops, name) == 0) ops.push_back(name);
    }
  }
  return Cat(matcher.traits().kind, ":", matcher.traits().prefix, absl::StrJoin(ops, "_"));
}

Computation OutlineLibraryFusions(const Computation& computation, std::span<const LibraryFusion> fusions,
                                  const LibraryMatcher& matcher) {
  return OutlineLibraryFusions(computation, fusions, [&](const Instruction& op) { return matcher.OutputType(op); });
}

Computation OutlineLibraryFusions(const Computation& computation, std::span<const LibraryFusion> fusions,
                                  const std::function<Type(const Instruction&)>& output_type) {
  Computation outlined = computation;
  for (const LibraryFusion& fusion : fusions)
    outlined.instructions[fusion.output()] = Outliner(computation, output_type).Outline(fusion);
  return RemoveDeadCode(outlined);
}

Computation ClaimContractions(Computation fused) {
  for (Instruction& call : fused.instructions) {
    if (call.opcode == Opcode::kCall && FindContraction(*call.bodies[0])) call.SetAttributes(IndexAttr{});
  }
  return fused;
}

}  // namespace hlofarm::compiler
