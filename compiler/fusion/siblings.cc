#include "compiler/fusion/siblings.h"

#include <algorithm>

#include "compiler/fusion/fusion.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// Both kernels may still grow, and one that reaches kMaxKernelSize has to store its inner values.
constexpr int kMaxJointSize = kMaxKernelSize * 2 / 3;
constexpr size_t kMaxReadersOfArray = 4;
constexpr int kMaxStepsToArray = 8;

}  // namespace

Value SiblingFinder::ArrayOf(Value value) const {
  for (int steps = 0; steps < kMaxStepsToArray; ++steps) {
    const Instruction& op = sweep_.computation[value];
    const auto is_array = [&](Value operand) { return sweep_.computation[operand].opcode != kBroadcast; };
    const bool is_computed = Has(op.opcode, kElementwise) && !sweep_.demands[value].needs_memory();
    if (op.opcode != kReshape && !(is_computed && std::ranges::count_if(op.operands, is_array) == 1)) break;
    value = *std::ranges::max_element(op.operands, {}, is_array);
  }
  return value;
}

void SiblingFinder::NoteUse(Value value, const Use& use) {
  const int64_t count = sweep_.CountOf(value);
  if (use.access != Access{} || count <= 1 || count != sweep_.kernels[use.group].count ||
      sweep_.facts[value].cloned_size > 0 || sweep_.computation[value].opcode == kBroadcast)
    return;
  const Value array = ArrayOf(value);
  std::vector<int>& groups = readers_[array];
  if (std::ranges::count(groups, use.group) > 0) return;
  if (groups.size() == kMaxReadersOfArray) groups.erase(groups.begin());
  groups.push_back(use.group);
  const Instruction& op = sweep_.computation[array];
  const bool is_fusible = Has(op.opcode, kElementwise) || Has(op.opcode, kMovesData);
  if (!is_fusible || sweep_.demands[array].needs_memory()) bytes_read_[use.group] += op.shape.Bytes();
}

std::vector<int> SiblingFinder::ListHosts(Value value) const {
  std::vector<int> hosts;
  Values needed{value};
  for (size_t next = 0; next < needed.size(); ++next) {
    const Instruction& op = sweep_.computation[needed[next]];
    if (const auto found = readers_.find(ArrayOf(needed[next])); found != readers_.end())
      hosts.insert(hosts.end(), found->second.rbegin(), found->second.rend());
    if (next > 0 && (sweep_.demands[needed[next]].is_wanted() || sweep_.facts[needed[next]].dot != kNoValue)) continue;
    const bool is_in_step = KeepsPositions(op.opcode) || ReducesRows(sweep_.computation, op);
    // Loops and tiles suit a kernel of their own.
    if ((!is_in_step && (op.opcode == kReduce || op.opcode == kTranspose)) || needed.size() > kMaxJointSize) return {};
    if (!is_in_step) continue;
    for (const Value operand : op.operands) {
      if (sweep_.CountOf(operand) > 1 && std::ranges::count(needed, operand) == 0) needed.push_back(operand);
    }
  }
  std::erase_if(hosts, [&](int group) {
    const GrowingKernel& kernel = sweep_.kernels[group];
    return kernel.transposes || !kernel.can_take_rows || kernel.size + std::ssize(needed) > kMaxJointSize;
  });
  return hosts;
}

}  // namespace hlofarm::compiler
