// Groups are formed in one sweep from the results up. When the sweep reaches an instruction, all its users have their
// groups. The instruction is then cloned into them, joins the only one, joins the earliest as a further output, or
// starts a group of its own.
#include "compiler/fusion/groups.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "compiler/fusion/attention_problem.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/complex_views.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// These bound a kernel's compile time, and the depth of every recursion over its body.
constexpr int kMaxKernelSize = 192;
constexpr int kMaxClonedSize = 32;
constexpr int kMaxWidenedSize = 4;
// A broadcast that expands its operand this many times is cheaper to repeat than to store.
constexpr int64_t kMinClonedExpansion = 8;
// If a broadcast repeats a transpose this many times, storing it for contiguous loads costs next to nothing.
constexpr int64_t kMinExpansionToTranspose = 64;
constexpr size_t kMaxInterleavedPieces = 4;
// Each reduction in a nest may read the next one's results more than once, so the work could grow exponentially.
constexpr int kMaxNestedLoops = 2;
constexpr int kCostlyOpSize = 3;
// The cost model is asked about recomputing an array that is this large, and takes at most this many ops.
constexpr int64_t kMinRecomputedBytes = 1 << 20;
constexpr size_t kMaxRecomputedSize = 64;
// Reducing this many elements through a transpose costs more than a kernel of its own for the transpose.
constexpr int64_t kMinStridedInputs = 1 << 18;
// Copying a state this large takes longer than a kernel for one of its rows.
constexpr int64_t kMinPivotedBytes = 128 << 10;
constexpr int64_t kMinPivotedRows = 64;
constexpr int64_t kManyRows = 64;
constexpr int64_t kMinSizeAcrossRows = 8;
// An op on a scalar takes as long as reducing this many elements of a row.
constexpr int64_t kRowElementsPerOp = 4;
// Each of a GPU's threads may reduce its own row of up to this many elements, in a kernel of up to this size.
constexpr int64_t kMaxTinyRow = 4;
constexpr int kMaxSizeForTinyRows = 48;
constexpr Value kNobody = std::numeric_limits<Value>::max();

// Describes how a kernel reads a value. Path 0 means in step with the kernel's own loop: iteration i reads element i /
// k, for some k. Other paths are told apart by a hash of the ops on the way.
struct Access {
  uint64_t path = 0;
  bool repeats = false;  // Whether some elements are read many times, and not consecutively.
  int loops = 0;         // The loops of reductions around the read. Interleaving counts as one.
  bool is_strided =
      false;  // Whether a transpose has moved the last dimension, so that neighbouring lanes read far apart.
  friend auto operator<=>(const Access&, const Access&) = default;

  Access Through(Value op, bool repeating) const {
    return {(path * 0x9E3779B97F4A7C15 + op + 1) | uint64_t{1} << 63, repeats || repeating, loops, is_strided};
  }
};

// A read of a value by the kernel of a group.
struct Use {
  int group;
  Access access;
  friend auto operator<=>(const Use&, const Use&) = default;
};

// The iteration space and the size of a group's kernel so far. See KernelShape.
struct Kernel {
  Value position = 0;
  int64_t count = 1;
  int64_t rows = 0;
  int size = 0;
  bool can_take_rows = true;
};

// Holds what is known of a value before the sweep, and what its users have asked of it so far.
struct Node {
  int cloned_size = 0;  // The ops needed to compute it from scalars, iotas and broadcasts, or 0 if that is not cheap.
  // The ops needed to compute it from those and one array of a narrower type, or 0 likewise.
  int widened_size = 0;
  int64_t row_length = 0;  // The length of a row reduction that it is an element-wise function of.
  bool is_stored = false;  // Whether the caller wants it to end a kernel.
  bool overwritten = false;
  bool follows_tiny_rows = false;  // Whether it is the totals of tiny rows, or a function of those.
  bool is_repeated_transpose = false;
  bool is_gathered_at = false;       // Whether it holds the indices of a gather.
  Value first_equal_pad = kNoValue;  // For a pad, the first that moves its elements to the same places.
  Value dot = kNoValue;              // The dot that writes it.
  absl::InlinedVector<Use, 2> uses;
  Value first_reader = kNobody;  // The first instruction that needs it in memory.
};

// Whether the op reduces a last dimension that is too short to be a row.
bool ReducesShortRows(const Computation& computation, const Instruction& reduce) {
  const Shape& input = computation.shape(reduce.operands[0]);
  return reduce.dims() == Dims{input.rank() - 1} && input.dims.back() < kMinRowLength;
}

// Whether the op joins a few columns.
bool Interleaves(const Instruction& op) {
  return op.opcode == kConcatenate && op.index() == op.shape.rank() - 1 &&
         op.shape.dims.back() == std::ssize(op.operands) && op.operands.size() <= kMaxInterleavedPieces;
}

bool GathersRows(const Instruction& op) {
  return op.opcode == kGather && Contains(op.attr<IndexingAttr>().window_dims, op.shape.rank() - 1) &&
         op.shape.dims.back() >= kMinRowLength;
}

class Grouper {
 public:
  Grouper(const Computation& computation, const CostModel& costs)
      : computation_(computation), costs_(costs), nodes_(computation.size()) {}

  std::vector<Group> Run(std::span<const Value> stored) && {
    for (const Value value : stored) nodes_[value].is_stored = true;
    Survey();
    FindDotOutputs();
    for (const Value result : computation_.results) Store(result, computation_.size());
    for (Value value = computation_.size() - 1; value >= 0; --value) Place(value);
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  int64_t CountOf(Value value) const {
    const std::span<const Shape> shapes = computation_[value].shapes();
    return shapes.empty() ? 0 : shapes[0].Count();
  }
  Value SkipReshapes(Value value) const {
    while (SharesBuffer(computation_, computation_[value])) value = computation_[value].operands[0];
    return value;
  }
  // Notes that `reader` needs the value in memory.
  void Store(Value value, Value reader) { nodes_[value].first_reader = std::min(nodes_[value].first_reader, reader); }

  void Survey() {
    absl::flat_hash_map<std::string, Value> pads;
    for (Value value = 0; value < computation_.size(); ++value) {
      const Instruction& op = computation_[value];
      Node& node = nodes_[value];
      node.cloned_size = ClonedSize(op);
      node.widened_size = WidenedSize(op);
      node.follows_tiny_rows = FollowsTinyRows(op);
      if (ReducesRows(computation_, op)) node.row_length = ReducedLength(op, computation_.shape(op.operands[0]));
      if (KeepsPositions(op.opcode)) {
        for (const Value operand : op.operands) node.row_length = std::max(node.row_length, nodes_[operand].row_length);
      }
      if (op.opcode == kPad)
        node.first_equal_pad = pads.try_emplace(Encode(op.shape.dims, op.attr<PadAttr>()), value).first->second;
      if (op.opcode == kGather) nodes_[op.operands[1]].is_gathered_at = true;
      if (RepeatsTranspose(op)) nodes_[op.operands[0]].is_repeated_transpose = true;
      if (!UpdatesInPlace(op.opcode)) continue;
      for (size_t slot = 0; slot < op.shapes().size(); ++slot)
        nodes_[SkipReshapes(op.operands[slot])].overwritten = true;
    }
  }

  // Whether the op repeats a much smaller array. It is a broadcast, or a gather of whole vectors.
  bool Expands(const Instruction& op) const {
    return (op.opcode == kBroadcast || GathersRows(op)) &&
           op.shape.Count() >= kMinClonedExpansion * CountOf(op.operands[0]);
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
    if (Expands(op)) return std::max(nodes_[op.operands[0]].cloned_size, 1);
    const bool is_view = op.opcode == kBroadcast || op.opcode == kReshape || op.opcode == kTranspose;
    if (!is_view && (!Has(op.opcode, kElementwise) || Has(op.opcode, kCostly))) return 0;
    int size = 1;
    for (const Value operand : op.operands) {
      if (nodes_[operand].cloned_size == 0 && CountOf(operand) > 1) return 0;
      size += std::max(nodes_[operand].cloned_size, 1);
    }
    return size <= kMaxClonedSize ? size : 0;
  }

  int WidenedSize(const Instruction& op) const {
    if (op.opcode == kConvert) return BitWidth(op.type()) > BitWidth(computation_[op.operands[0]].type()) ? 1 : 0;
    if (!Has(op.opcode, kElementwise) || Has(op.opcode, kCostly) || op.opcode == kCompare) return 0;
    Value source = kNoValue;
    for (const Value operand : op.operands) {
      if (nodes_[operand].cloned_size > 0 || operand == source) continue;
      if (source != kNoValue || computation_[operand].type() != op.type()) return 0;
      source = operand;
    }
    const int size = source == kNoValue ? 0 : nodes_[source].widened_size;
    return size > 0 && size < kMaxWidenedSize ? size + 1 : 0;
  }

  bool FollowsTinyRows(const Instruction& op) const {
    if (op.opcode == kReduce) {
      return op.is_array() && ReducesShortRows(computation_, op) &&
             computation_.shape(op.operands[0]).dims.back() <= kMaxTinyRow;
    }
    return (Has(op.opcode, kElementwise) || op.opcode == kReshape || op.opcode == kBroadcast) &&
           std::ranges::any_of(op.operands, [&](Value operand) { return nodes_[operand].follows_tiny_rows; });
  }

  // A dot writes through the transposes that are its only use.
  void FindDotOutputs() {
    const std::vector<Value> only_user = FindOnlyUsers(computation_);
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
      nodes_[end].dot = dot;
    }
  }

  void Place(Value value) {
    const Instruction& op = computation_[value];
    Node& node = nodes_[value];
    if ((node.uses.empty() && node.first_reader == kNobody && !HasEffects(op)) || op.opcode == kParameter) return;
    if (op.opcode == kGetResult) {
      Node& whole = nodes_[op.operands[0]];
      whole.uses.insert(whole.uses.end(), node.uses.begin(), node.uses.end());
      return Store(op.operands[0], node.first_reader);
    }
    if (node.dot != kNoValue) return StartDot(value);
    if (op.opcode == kConvolution || op.opcode == kOpaqueCall || Has(op.opcode, kAlgorithm)) return StartAlone(value);
    if (Has(op.opcode, kControlFlow)) {
      for (const Value operand : op.operands) Store(operand, value);
      return;
    }
    if (node.is_stored) return StartKernel(value);
    std::ranges::sort(node.uses);
    node.uses.erase(std::unique(node.uses.begin(), node.uses.end()), node.uses.end());
    if (IsClonable(value)) Clone(value);
    if (op.opcode == kConstant || (node.uses.empty() && node.first_reader == kNobody)) return;
    if (SharesBuffer(computation_, op)) {
      for (const Use& use : node.uses) Store(value, kernels_[use.group].position);
      return Store(op.operands[0], node.first_reader);
    }
    if (node.first_reader == kNobody && node.uses.size() == 1 && CanJoin(value, node.uses[0])) {
      return Join(value, node.uses[0]);
    }
    if (!JoinAsOutput(value)) StartKernel(value);
  }

  // A small read of a buffer that is updated in place is done on its own, so that it is over before the update.
  bool ReadsOverwritten(const Instruction& op) const {
    const bool reads_part = op.opcode == kSlice || op.opcode == kDynamicSlice || op.opcode == kGather;
    return reads_part && (nodes_[SkipReshapes(op.operands[0])].overwritten || ReadsPivot(op));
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

  bool IsClonable(Value value) const {
    const Instruction& op = computation_[value];
    if (nodes_[value].cloned_size > 0 || op.opcode == kBroadcast || op.opcode == kReshape) return true;
    if (nodes_[value].first_reader != kNobody || nodes_[value].is_repeated_transpose || ReadsOverwritten(op))
      return false;
    // It is cheaper for several kernels to read the narrow array than a wide copy of it.
    const auto& uses = nodes_[value].uses;
    if (nodes_[value].widened_size > 0 && !uses.empty() && uses.front().group != uses.back().group) return true;
    if (IsWorthRepeatingInRow(value)) return true;
    if (op.opcode == kConvert) return nodes_[value].widened_size > 0;
    // A gather reads each coordinate straight from its own piece.
    if (nodes_[value].is_gathered_at && Interleaves(op)) return true;
    constexpr Opcode kViews[] = {kDynamicSlice, kPad, kReverse, kSlice, kTranspose, kWindows};
    return std::ranges::count(kViews, op.opcode) > 0 || FeedsTwoScatters(value) || IsInnerDifference(value) ||
           IsWorthRecomputing(value);
  }

  // Whether the value combines two shifted slices of one array, and one kernel reads it at two places, as a second
  // difference does. That array is in memory anyway.
  bool IsInnerDifference(Value value) const {
    const Instruction& op = computation_[value];
    const auto& uses = nodes_[value].uses;
    if (uses.size() != 2 || uses[0].group != uses[1].group || uses[0].access.repeats || uses[1].access.repeats)
      return false;
    if (!Has(op.opcode, kElementwise) || Has(op.opcode, kCostly) || op.operands.size() != 2) return false;
    const Instruction& first = computation_[op.operands[0]];
    const Instruction& second = computation_[op.operands[1]];
    return first.opcode == kSlice && second.opcode == kSlice && first.operands == second.operands;
  }

  // Whether only two scatters read these rows. Memory bounds their time, and each skips the rows that are out of
  // bounds.
  bool FeedsTwoScatters(Value value) const {
    const Instruction& op = computation_[value];
    const auto& uses = nodes_[value].uses;
    if (uses.size() != 2 || !(Has(op.opcode, kElementwise) || GathersRows(op))) return false;
    return op.shape.rank() > 1 && op.shape.dims.back() >= kMinRowLength && uses[0].group != uses[1].group &&
           std::ranges::all_of(uses, [&](const Use& use) {
             return !use.access.repeats && computation_[kernels_[use.group].position].opcode == kScatter;
           });
  }

  // Whether the one kernel that reads the value, in step and perhaps in a tiny row's reduction too, should compute it
  // for both. A softmax of such rows then reads and writes its array once.
  bool IsWorthRepeatingInRow(Value value) const {
    const auto& uses = nodes_[value].uses;
    if (!costs_.is_gpu() || !nodes_[value].follows_tiny_rows || uses.empty()) return false;
    const Kernel& kernel = kernels_[uses.front().group];
    return uses.front().group == uses.back().group && uses.front().access == Access{} && kernel.rows == 0 &&
           kernel.can_take_rows && kernel.size < kMaxSizeForTinyRows && kernel.count <= kMaxTinyRow * CountOf(value) &&
           std::ranges::all_of(uses, [](const Use& use) { return use.access.loops < kMaxNestedLoops; });
  }

  // Whether several readers should each compute a large function of small arrays, such as one of all pairs of points.
  bool IsWorthRecomputing(Value value) const {
    const auto& uses = nodes_[value].uses;
    const Instruction& root = computation_[value];
    if (uses.size() < 2 || !Has(root.opcode, kElementwise) || root.shape.Bytes() < kMinRecomputedBytes) return false;
    if (std::ranges::any_of(uses, [](const Use& use) { return use.access.repeats; })) return false;
    double operations = 0;
    Values needed{value};
    for (size_t next = 0; next < needed.size(); ++next) {
      const Instruction& op = computation_[needed[next]];
      if (op.opcode == kIota || Expands(op) || CountOf(needed[next]) == 1) continue;
      if ((!Has(op.opcode, kElementwise) && op.opcode != kReshape) || needed.size() > kMaxRecomputedSize) return false;
      operations += OperationsOf(op.opcode);
      for (const Value operand : op.operands) {
        if (std::ranges::count(needed, operand) == 0) needed.push_back(operand);
      }
    }
    return costs_.IsCheaperToRecompute(operations, ByteWidth(root.type()), static_cast<int>(uses.size()));
  }

  // Clones the value into each kernel that uses it and has room. The uses by other kernels remain.
  void Clone(Value value) {
    const auto uses = std::exchange(nodes_[value].uses, {});
    bool fits = false;
    for (size_t index = 0; index < uses.size(); ++index) {
      if (index == 0 || uses[index].group != uses[index - 1].group) {
        fits = computation_[value].opcode == kConstant || kernels_[uses[index].group].size < 2 * kMaxKernelSize;
      }
      if (fits) {
        Join(value, uses[index]);
      } else {
        nodes_[value].uses.push_back(uses[index]);
      }
    }
  }

  // A CPU computes a row's own results without vectors. Many ops on those of short rows are better left to another
  // kernel, whose lanes run across the rows.
  bool OutweighsRows(const Kernel& kernel, int64_t rows, int64_t inputs) const {
    return !costs_.is_gpu() && kernel.count == rows && rows >= kManyRows &&
           kernel.size >= std::max(kMinSizeAcrossRows, inputs / rows / kRowElementsPerOp);
  }

  bool CanJoin(Value value, const Use& use) const {
    const Instruction& op = computation_[value];
    const Kernel& kernel = kernels_[use.group];
    if (kernel.size >= kMaxKernelSize || use.access.repeats || UpdatesInPlace(op.opcode) || ReadsOverwritten(op)) {
      return false;
    }
    if (op.opcode != kReduce) return true;
    const int64_t results = CountOf(value);
    const int64_t inputs = CountOf(op.operands[0]);
    // A few neighbours are reduced in straight-line code, which may stand in a row kernel or in another reduction.
    if (ReducesShortRows(computation_, op) && (use.access.path != 0 || results == kernel.count))
      return use.access.loops < kMaxNestedLoops;
    if (use.access.loops > 0) return false;
    if (ReducesRows(computation_, op)) {
      if (use.access.path != 0 || !kernel.can_take_rows || OutweighsRows(kernel, results, inputs)) return false;
      return kernel.rows == 0 ? results == kernel.count || inputs == kernel.count
                              : results == kernel.rows && inputs == kernel.count;
    }
    if (use.access.is_strided && inputs >= kMinRowLength * results && inputs >= kMinStridedInputs) return false;
    return kernel.rows == 0 && (use.access.path != 0 || results == kernel.count);
  }

  bool JoinAsOutput(Value value) {
    const Node& node = nodes_[value];
    if (node.uses.empty()) return false;
    const Use use = node.uses.back();  // Groups are numbered from the last to run.
    Kernel& kernel = kernels_[use.group];
    const bool only_access = node.uses.size() == 1 || node.uses[node.uses.size() - 2].group != use.group;
    if (!only_access || use.access != Access{} || node.first_reader <= kernel.position || !CanJoin(value, use)) {
      return false;
    }
    // A scatter skips the updates that are out of bounds.
    if (computation_[kernel.position].opcode == kScatter) return false;
    const int64_t count = CountOf(value);
    if (count != kernel.count && count != kernel.rows) {
      if (kernel.rows != 0 || !kernel.can_take_rows || count * node.row_length != kernel.count) return false;
      kernel.rows = count;
    }
    groups_[use.group].outputs.push_back(value);
    Join(value, use);
    return true;
  }

  void Join(Value value, const Use& use) {
    const Instruction& op = computation_[value];
    Kernel& kernel = kernels_[use.group];
    groups_[use.group].members.push_back(value);
    const bool is_splat = op.opcode == kBroadcast && CountOf(op.operands[0]) == 1;
    if (op.opcode != kReshape && op.opcode != kConstant && !is_splat)
      kernel.size += Has(op.opcode, kCostly) ? kCostlyOpSize : 1;
    if (ReducesRows(computation_, op)) {
      kernel.rows = CountOf(value);
      kernel.count = CountOf(op.operands[0]);
    } else if (op.opcode == kReduce && CountOf(op.operands[0]) > kMinRowLength * CountOf(value)) {
      kernel.can_take_rows = false;
    }
    for (size_t slot = 0; slot < op.operands.size(); ++slot) {
      if (UpdatesInPlace(op.opcode) && slot < op.shapes().size()) {
        Store(op.operands[slot], value);
        continue;
      }
      Access access = AccessToOperand(value, slot, use.access);
      if (CountOf(op.operands[slot]) == 1) access = {.loops = access.loops};
      nodes_[op.operands[slot]].uses.push_back({use.group, access});
    }
  }

  Access AccessToOperand(Value value, size_t slot, Access access) const {
    const Instruction& op = computation_[value];
    const int64_t operand_count = CountOf(op.operands[slot]);
    if (KeepsPositions(op.opcode) || ReducesRows(computation_, op) || op.opcode == kDynamicUpdateSlice) return access;
    switch (op.opcode) {
      case kBroadcast: {
        const Dims leading(op.shape.dims.begin(),
                           op.shape.dims.begin() + (op.dims().empty() ? 0 : op.dims().back() + 1));
        return access.path == 0 && Product(leading) == operand_count ? access : access.Through(value, true);
      }
      case kReduce: ++access.loops; return access.Through(value, false);
      case kScatter: return access.Through(value, operand_count < CountOf(op.operands.back()) / 2);
      case kGather:
        if (slot == 0) return access.Through(value, !GathersRows(op) || CountOf(value) >= 2 * operand_count);
        return access.Through(value, CountOf(value) > operand_count);
      case kTranspose:
        access.is_strided |= op.dims().back() != op.shape.rank() - 1;
        return access.Through(value, false);
      case kPad: return access.Through(nodes_[value].first_equal_pad, CountOf(value) > 2 * operand_count);
      case kConcatenate:
        // Interleaved pieces are all read at one position, so they share their values, in straight-line code.
        if (Interleaves(op)) {
          ++access.loops;
          return access.Through(value, false);
        }
        // Otherwise each piece is computed for every element of the whole.
        return access.Through(value + static_cast<Value>(slot << 24), CountOf(value) > 3 * operand_count);
      default: return access.Through(value, CountOf(value) > 2 * operand_count);
    }
  }

  Group& Start(Value output) {
    kernels_.push_back({.position = output, .count = CountOf(output)});
    return groups_.emplace_back(Group{.outputs = {output}});
  }

  void StartKernel(Value root) {
    Start(root);
    const Instruction& op = computation_[root];
    if (UpdatesInPlace(op.opcode)) {
      kernels_.back().count = CountOf(UpdatesOf(op));
      kernels_.back().can_take_rows = false;
    }
    Join(root, {static_cast<int>(groups_.size()) - 1, Access{}});
  }

  void StartAlone(Value value) {
    const Instruction& op = computation_[value];
    const auto is_stored = [&](Value view) { return nodes_[view].dot != kNoValue; };
    Group& group = Start(value);
    group.members = {value};
    group.sources = IsAttention(op.opcode) ? SourcesOfAttention(computation_, op, is_stored) : op.operands;
    for (const Value source : group.sources) Store(source, value);
  }

  void StartDot(Value output) {
    const ViewedDot viewed = ViewOperands(computation_, nodes_[output].dot, output,
                                          [&](Value view) { return nodes_[view].dot != kNoValue; });
    Store(viewed.lhs, output);
    Store(viewed.rhs, output);
    Start(output).dot = viewed;
  }

  const Computation& computation_;
  const CostModel& costs_;
  std::vector<Node> nodes_;
  std::vector<Group> groups_;
  std::vector<Kernel> kernels_;  // There is one for each group.
};

}  // namespace

std::vector<Group> FormGroups(const Computation& computation, std::span<const Value> stored, const CostModel& costs) {
  return Grouper(computation, costs).Run(stored);
}

}  // namespace hlofarm::compiler
