#include <algorithm>
#include <queue>

#include "compiler/buffers/link.h"
#include "compiler/fusion/shared_slices.h"
#include "compiler/ir/loops.h"

namespace hlofarm::compiler {
namespace {

enum class Urgency : uint8_t { kFreesMemory, kInOrder, kAwaitsReaders };

// Reading a value that others still need counts as freeing this fraction of it.
constexpr int64_t kSharedReadDivisor = 16;

// A list scheduler. Of the steps whose predecessors have run, it takes the most urgent, and then the earliest.
class Scheduler {
 public:
  Scheduler(const Computation& computation, std::span<const Callee> callees, std::span<const Value> replaces)
      : computation_(computation), nodes_(computation.size()) {
    for (size_t slot = 0; slot < computation.results.size(); ++slot) {
      const Value result = computation.results[slot];
      nodes_[result].is_result = true;
      if (replaces[slot] != kNoValue) nodes_[ProducerOf(computation_, result)].overwrites.push_back(replaces[slot]);
    }
    Value last_effect = kNoValue;
    for (Value value = 0; value < computation.size(); ++value) {
      const Instruction& op = computation[value];
      if (op.is_array() && !nodes_[value].is_result)
        nodes_[ProducerOf(computation_, value)].allocates += op.shape.Bytes();
      if (!IsStep(value)) continue;
      Node& node = nodes_[value];
      if (HasEffects(op)) {
        if (last_effect != kNoValue) AddDependency(last_effect, value);
        last_effect = value;
      }
      for (size_t slot = 0; slot < op.operands.size(); ++slot) {
        const bool in_place = op.opcode == Opcode::kCall ? slot < callees[op.index()].overwrites.in_place
                                                         : op.opcode == Opcode::kWhile && !IsInvariant(op, slot);
        const Value read = BufferOf(computation, op.operands[slot]);
        if (in_place) node.overwrites.push_back(read);
        Node& operand = nodes_[read];
        if (!operand.readers.empty() && operand.readers.back() == value) continue;
        operand.readers.push_back(value);
        ++operand.readers_left;
        node.reads.push_back(read);
        const Value producer = ProducerOf(computation, read);
        if (IsStep(producer)) AddDependency(producer, value);
      }
    }
  }

  std::vector<Value> Run() && {
    for (Value value = 0; value < computation_.size(); ++value) {
      if (IsStep(value)) Offer(value);
    }
    std::vector<Value> order;
    while (!ready_.empty()) {
      const Value step = ready_.top().second;
      ready_.pop();
      if (std::exchange(nodes_[step].done, true)) continue;
      order.push_back(step);
      for (const Value read : nodes_[step].reads) {
        // Its last reader now frees it, or may overwrite it.
        if (--nodes_[read].readers_left != 1) continue;
        Offer(*std::ranges::find_if(nodes_[read].readers, [&](Value reader) { return !nodes_[reader].done; }));
      }
      for (const Value follower : nodes_[step].followers) {
        --nodes_[follower].awaited;
        Offer(follower);
      }
    }
    return order;
  }

 private:
  struct Node {
    // These describe the instruction as a step.
    Values reads;
    Values overwrites;
    Values followers;
    int awaited = 0;
    int64_t allocates = 0;
    bool done = false;
    // These describe it as a value.
    Values readers;
    int readers_left = 0;
    bool is_result = false;
  };

  bool IsStep(Value value) const { return Has(computation_[value].opcode, kControlFlow); }

  void AddDependency(Value earlier, Value later) {
    nodes_[earlier].followers.push_back(later);
    ++nodes_[later].awaited;
  }

  // A step may be offered again when it becomes more urgent.
  void Offer(Value step) {
    const Node& node = nodes_[step];
    if (node.awaited > 0) return;
    const bool must_wait = std::ranges::any_of(node.overwrites, [&](Value value) {
      return nodes_[value].readers_left > (std::ranges::binary_search(nodes_[value].readers, step) ? 1 : 0);
    });
    int64_t freed = 0;
    for (const Value read : node.reads) {
      const Node& value = nodes_[read];
      if (value.is_result || !IsStep(ProducerOf(computation_, read))) continue;
      // Reducing a large value to a small one shortens its live range at little cost, even if others still read it.
      freed += computation_.shape(read).Bytes() / (value.readers_left == 1 ? 1 : kSharedReadDivisor);
    }
    const bool frees = freed > 0 && freed >= node.allocates;
    ready_.emplace(must_wait ? Urgency::kAwaitsReaders : frees ? Urgency::kFreesMemory : Urgency::kInOrder, step);
  }

  const Computation& computation_;
  std::vector<Node> nodes_;
  using Entry = std::pair<Urgency, Value>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready_;
};

}  // namespace

std::vector<Value> Schedule(const Computation& computation, std::span<const Callee> callees,
                            std::span<const Value> replaces) {
  return Scheduler(computation, callees, replaces).Run();
}

}  // namespace hlofarm::compiler
