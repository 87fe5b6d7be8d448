#include "compiler/fusion/value_facts.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/fusion.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/complex_views.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

constexpr int kMaxClonedSize = 32;
constexpr int kMaxWidenedSize = 4;
// A broadcast that expands its operand this many times is cheaper to repeat than to store.
constexpr int64_t kMinClonedExpansion = 8;
// If a broadcast repeats a transpose this many times, storing it for contiguous loads costs next to nothing.
constexpr int64_t kMinExpansionToTranspose = 64;
constexpr size_t kMaxInterleavedPieces = 4;
// Copying a state this large takes longer than a kernel for one of its rows.
constexpr int64_t kMinPivotedBytes = 128 << 10;
constexpr int64_t kMinPivotedRows = 64;
// A gather samples an array of at least this size, if it takes at most one element in so many.
constexpr int64_t kMinSampledBytes = 16 << 20;
constexpr int64_t kMinElementsPerSample = 256;

class Surveyor {
 public:
  explicit Surveyor(const Computation& computation) : computation_(computation), facts_(computation.size()) {}

  std::vector<ValueFacts> Run() && {
    for (Value value = 0; value < computation_.size(); ++value) NoteProducers(value);
    for (Value value = computation_.size() - 1; value >= 0; --value) NoteUsers(value);
    const std::vector<Value> only_users = FindOnlyUsers(computation_);
    FindValuesReadInParts(only_users);
    FindDotOutputs(only_users);
    return std::move(facts_);
  }

 private:
  Value SkipReshapes(Value value) const {
    while (SharesBuffer(computation_, computation_[value])) value = computation_[value].operands[0];
    return value;
  }

  void NoteProducers(Value value) {
    const Instruction& op = computation_[value];
    ValueFacts& facts = facts_[value];
    facts.cloned_size = ClonedSize(op);
    facts.widened_size = WidenedSize(op);
    facts.follows_tiny_rows = FollowsTinyRows(op);
    facts.samples_dot = SamplesDot(op);
    if (ReducesRows(computation_, op)) facts.row_length = ReducedLength(op, computation_.shape(op.operands[0]));
    if (KeepsPositions(op.opcode)) {
      for (const Value operand : op.operands) facts.row_length = std::max(facts.row_length, facts_[operand].row_length);
    }
    if (op.opcode == kPad)
      facts.first_equal_pad = pads_.try_emplace(Encode(op.shape.dims, op.attr<PadAttr>()), value).first->second;
    if (op.opcode == kGather) facts_[op.operands[1]].is_gathered_at = true;
    if (RepeatsTranspose(op)) facts_[op.operands[0]].is_repeated_transpose = true;
    if (!UpdatesInPlace(op.opcode)) return;
    for (size_t slot = 0; slot < op.shapes().size(); ++slot) facts_[SkipReshapes(op.operands[slot])].overwritten = true;
  }

  void NoteUsers(Value value) {
    const Instruction& op = computation_[value];
    const bool reads_part = op.opcode == kSlice || op.opcode == kDynamicSlice || op.opcode == kGather;
    facts_[value].reads_overwritten =
        reads_part && (facts_[SkipReshapes(op.operands[0])].overwritten || ReadsPivot(op));
    const bool compares = op.opcode == kCompare && IsFloat(computation_[op.operands[0]].type());
    if (!compares && !(facts_[value].is_compared && KeepsPositions(op.opcode))) return;
    for (const Value operand : op.operands) facts_[operand].is_compared = true;
  }

  bool SamplesDot(const Instruction& op) const {
    if (op.opcode != kGather) return false;
    const Instruction* source = &computation_[op.operands[0]];
    for (int length = 0; length < kMaxViewChain && (IsStridedView(source->opcode) || source->opcode == kConvert);
         ++length)
      source = &computation_[source->operands[0]];
    return source->opcode == kDot && source->shape.Bytes() >= kMinSampledBytes &&
           source->shape.Count() >= kMinElementsPerSample * op.shape.Count();
  }

  // Whether the op is a broadcast whose lanes would gather the same elements of a transposed array many times.
  bool RepeatsTranspose(const Instruction& op) const {
    if (op.opcode != kBroadcast || !Contains(op.dims(), op.shape.rank() - 1)) return false;
    const Instruction& source = computation_[op.operands[0]];
    return source.opcode == kTranspose && source.dims().back() != source.shape.rank() - 1 &&
           computation_[source.operands[0]].opcode != kTranspose &&
           op.shape.Count() >= kMinExpansionToTranspose * source.shape.Count();
  }

  int ClonedSize(const Instruction& op) const {
    if (op.opcode == kIota || (op.opcode == kConstant && op.shape.rank() == 0)) return 1;
    if (Expands(computation_, op)) return std::max(facts_[op.operands[0]].cloned_size, 1);
    const bool is_view = op.opcode == kBroadcast || op.opcode == kReshape || op.opcode == kTranspose;
    if (!is_view && (!Has(op.opcode, kElementwise) || Has(op.opcode, kCostly))) return 0;
    int size = 1;
    for (const Value operand : op.operands) {
      if (facts_[operand].cloned_size == 0 && CountOf(computation_, operand) > 1) return 0;
      size += std::max(facts_[operand].cloned_size, 1);
    }
    return size <= kMaxClonedSize ? size : 0;
  }

  int WidenedSize(const Instruction& op) const {
    if (op.opcode == kConvert) return BitWidth(op.type()) > BitWidth(computation_[op.operands[0]].type()) ? 1 : 0;
    if (!Has(op.opcode, kElementwise) || Has(op.opcode, kCostly) || op.opcode == kCompare) return 0;
    Value source = kNoValue;
    for (const Value operand : op.operands) {
      if (facts_[operand].cloned_size > 0 || operand == source) continue;
      if (source != kNoValue || computation_[operand].type() != op.type()) return 0;
      source = operand;
    }
    const int size = source == kNoValue ? 0 : facts_[source].widened_size;
    return size > 0 && size < kMaxWidenedSize ? size + 1 : 0;
  }

  bool FollowsTinyRows(const Instruction& op) const {
    if (op.opcode == kReduce) {
      return op.is_array() && ReducesShortRows(computation_, op) &&
             computation_.shape(op.operands[0]).dims.back() <= kMaxTinyRow;
    }
    return (Has(op.opcode, kElementwise) || op.opcode == kReshape || op.opcode == kBroadcast) &&
           std::ranges::any_of(op.operands, [&](Value operand) { return facts_[operand].follows_tiny_rows; });
  }

  void FindValuesReadInParts(const std::vector<Value>& only_user) {
    std::vector<int64_t> sliced(computation_.size());  // The elements that slices read.
    std::vector<bool> has_other_users(computation_.size());
    for (Value value = computation_.size() - 1; value >= 0; --value) {
      const Instruction& op = computation_[value];
      const Value user = only_user[value];
      const bool inherits = user >= 0 && facts_[user].is_read_in_parts && Has(computation_[user].opcode, kElementwise);
      facts_[value].is_read_in_parts =
          inherits || (!has_other_users[value] && sliced[value] > 0 && sliced[value] <= op.shape.Count());
      for (const Value operand : op.operands) {
        if (op.opcode == kSlice) {
          sliced[operand] += op.shape.Count();
        } else {
          has_other_users[operand] = true;
        }
      }
    }
  }

  // A dot writes through the transposes that are its only use.
  void FindDotOutputs(const std::vector<Value>& only_user) {
    for (Value dot = 0; dot < computation_.size(); ++dot) {
      if (computation_[dot].opcode != kDot) continue;
      const Values& operands = computation_[dot].operands;
      Value end = dot;
      Value next = only_user[dot];
      for (int length = 0; length < kMaxViewChain && next >= 0; ++length) {
        const Opcode opcode = computation_[next].opcode;
        if (opcode != kReshape && opcode != kTranspose) break;
        if (opcode == kTranspose && LayoutOf(computation_, {dot, operands[0], operands[1], next})) end = next;
        next = only_user[next];
      }
      facts_[end].dot = dot;
    }
  }

  // Whether the op picks a row or a column from a loop's large state, whose next value can then overwrite it.
  bool ReadsPivot(const Instruction& op) const {
    // Rows may have been swapped first.
    const Instruction& source = computation_[op.operands[0]];
    const Instruction& state = UpdatesInPlace(source.opcode) ? computation_[source.operands[0]] : source;
    if (op.opcode != kDynamicSlice || state.opcode != kParameter ||
        computation_.results.size() != computation_.parameters.size())
      return false;
    const Instruction& next = computation_[computation_.results[state.index()]];
    return Has(next.opcode, kElementwise) && next.shape == state.shape && state.shape.Bytes() >= kMinPivotedBytes &&
           kMinPivotedRows * op.shape.Count() <= state.shape.Count();
  }

  const Computation& computation_;
  std::vector<ValueFacts> facts_;
  absl::flat_hash_map<std::string, Value> pads_;  // The first pad of each kind.
};

}  // namespace

std::vector<ValueFacts> SurveyValues(const Computation& computation) { return Surveyor(computation).Run(); }

bool ReducesShortRows(const Computation& computation, const Instruction& reduce) {
  const Shape& input = computation.shape(reduce.operands[0]);
  return reduce.dims() == Dims{input.rank() - 1} && input.dims.back() < kMinRowLength;
}

bool Interleaves(const Instruction& op) {
  return op.opcode == kConcatenate && op.index() == op.shape.rank() - 1 &&
         op.shape.dims.back() == std::ssize(op.operands) && op.operands.size() <= kMaxInterleavedPieces;
}

bool GathersRows(const Instruction& op) {
  return op.opcode == kGather && Contains(op.attr<IndexingAttr>().window_dims, op.shape.rank() - 1) &&
         op.shape.dims.back() >= kMinRowLength;
}

bool Expands(const Computation& computation, const Instruction& op) {
  return (op.opcode == kBroadcast || GathersRows(op)) &&
         op.shape.Count() >= kMinClonedExpansion * CountOf(computation, op.operands[0]);
}

}  // namespace hlofarm::compiler
