#include "compiler/fusion/loops/loop_program.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "compiler/buffers/link.h"
#include "compiler/fusion/partition.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

// What one CPU core or one multiprocessor of a GPU should be given.
struct Limits {
  double cost_per_byte;
  double mean_cost;     // Up to this, a step takes too little time to gain from a kernel or a library call of its own.
  double largest_cost;  // Beyond this, a step is better spread over the device.
  double tile_cost;     // The cost that the largest step of a tile should have.
  double launches_per_wait;
  int64_t wanted_tiles;
  int64_t tile_elements;  // No tile is cut below this just to have more of them.
  int64_t units;          // The tiles that are sure to run at the same time.
  int64_t local_bytes;
};
constexpr Limits kCpu{.cost_per_byte = 0.25,
                      .mean_cost = 50e3,
                      .largest_cost = 150e3,
                      .tile_cost = 32e3,
                      .launches_per_wait = 0,
                      .wanted_tiles = 16,
                      .tile_elements = 512,
                      .units = 1,
                      .local_bytes = 256 << 10};
constexpr Limits kGpu{.cost_per_byte = 1,
                      .mean_cost = 250e3,
                      .largest_cost = 1e6,
                      .tile_cost = 160e3,
                      .launches_per_wait = 4,
                      .wanted_tiles = 128,
                      .tile_elements = 64,
                      .units = 128,
                      .local_bytes = 40 << 10};

// A loop without a trip count is assumed to make this many trips.
constexpr double kGuessedTrips = 16;
// A tile's state should fill a few vectors or warps, and its scratch should fit in the nearest memory.
constexpr int64_t kMinTileElements = 64;
constexpr int64_t kWantedTileBytes = 24 << 10;
// A slice up to this size gets a local memory of its own, which a CPU can then replace by registers.
constexpr int64_t kMaxSeparateBytes = 256;
// Each tile repeats the work that does not depend on it. All together may do this many times the whole loop's work.
constexpr double kMaxGrowthOfWork = 1.5;

const Limits& LimitsOf(options::DeviceKind device) { return device == options::DeviceKind::kCpu ? kCpu : kGpu; }

// Gives a fused program the form that linking expects, with its calls and constants as indices into `program`.
Computation Number(const Computation& fused, LoopProgram& program) {
  Computation numbered = fused;
  for (Instruction& op : numbered.instructions) {
    if (op.opcode == Opcode::kConstant) {
      program.constants.push_back(op.attr<Tensor>());
      op.SetAttributes(IndexAttr{std::ssize(program.constants) - 1});
    } else if (op.opcode == Opcode::kCall) {
      op.SetAttributes(IndexAttr{std::ssize(program.pieces)});
      program.pieces.push_back(MakeBody(FlattenElementwise(*op.bodies[0])));
    } else {
      for (Body& body : op.bodies) body = MakeBody(Number(*body, program));
    }
  }
  return numbered;
}

void ForEachSlice(std::vector<artifact::Step>& steps, const std::function<void(artifact::Slice&)>& visit) {
  for (artifact::Step& step : steps) {
    if (auto* call = std::get_if<artifact::CallStep>(&step.action)) {
      std::ranges::for_each(call->buffers, visit);
    } else if (auto* copy = std::get_if<artifact::CopyStep>(&step.action)) {
      visit(copy->from);
      visit(copy->to);
    } else if (auto* loop = std::get_if<artifact::LoopStep>(&step.action)) {
      visit(loop->predicate);
      ForEachSlice(loop->condition, visit);
      ForEachSlice(loop->body, visit);
    } else {
      auto& branch = std::get<artifact::BranchStep>(step.action);
      visit(branch.index);
      for (std::vector<artifact::Step>& taken : branch.branches) ForEachSlice(taken, visit);
    }
  }
}

artifact::Slice TakeScratch(LoopProgram& program, int64_t bytes) {
  const int64_t offset = program.scratch_bytes;
  program.scratch_bytes += RoundUp(bytes, kLoopAlignment);
  return {artifact::Space::kScratch, 0, offset, bytes};
}

// Moves as much of the scratch as fits into local memories. Two slices are either equal or never hold values in the
// same bytes at the same time, so each can move on its own.
void MakeScratchLocal(LoopProgram& program, int64_t local_bytes) {
  std::map<std::pair<int64_t, int64_t>, artifact::Slice> places;  // The smallest come first.
  const auto for_each_in_scratch = [&](const auto& visit) {
    const auto visit_if_scratch = [&](artifact::Slice& slice) {
      if (slice.space == artifact::Space::kScratch && slice.bytes > 0)
        visit(slice, places[{slice.bytes, slice.offset}]);
    };
    visit_if_scratch(program.tile_start);
    ForEachSlice(program.steps, visit_if_scratch);
  };
  for_each_in_scratch([](const artifact::Slice& slice, artifact::Slice& place) { place = slice; });
  program.scratch_bytes = 0;
  program.local_sizes = {0};  // The first holds the larger slices at their own offsets.
  int64_t separate_bytes = 0;
  for (auto& [key, place] : places) {
    const int64_t end = RoundUp(place.offset + place.bytes, kLoopAlignment);
    if (place.bytes <= kMaxSeparateBytes && separate_bytes < local_bytes / 4) {
      place = {artifact::Space::kScratch, static_cast<int>(program.local_sizes.size()), 0, place.bytes};
      program.local_sizes.push_back(place.bytes);
      separate_bytes += RoundUp(place.bytes, kLoopAlignment);
    } else {
      place.index = separate_bytes + end <= local_bytes ? 0 : kNotLocal;
      int64_t& extent = place.index == 0 ? program.local_sizes[0] : program.scratch_bytes;
      extent = std::max(extent, end);
    }
  }
  for_each_in_scratch([](artifact::Slice& slice, const artifact::Slice& place) { slice = place; });
}

// Links what one tile computes. A result that takes over no parameter's buffer is kept in the scratch, which is nearer
// and which no other tile writes, and is copied out at the end.
LoopProgram Link(const Computation& kernel, const TileComputation& tile, const Tiles& tiles,
                 options::DeviceKind device) {
  LoopProgram program{.in_place = tile.in_place, .tiles = tiles};
  // The sums of dots are split only now, since that may merge the axis of the tiles with another.
  const Computation split =
      SplitReductions(tile.computation, {.massively_parallel = device != options::DeviceKind::kCpu});
  const Computation numbered = Number(Fuse(split, CostModel(device)), program);
  const auto callees =
      ListOf<std::vector<Callee>>(program.pieces, [](const Body& piece) { return Callee{OverwritesOf(*piece)}; });
  LinkedProgram linked = LinkProgram(numbered, callees, tile.donations, kLoopAlignment);
  program.steps = std::move(linked.steps);
  program.scratch_bytes = linked.scratch_bytes;
  program.tile_start = TakeScratch(program, sizeof(int32_t));

  const auto operands = static_cast<int>(kernel.parameters.size());
  const auto results = static_cast<int>(kernel.results.size());
  std::vector<artifact::Slice> kept(results);
  for (int result = 0; result < results; ++result) {
    const int64_t bytes = kernel.shape(kernel.results[result]).Bytes();
    if (bytes == 0 || std::ranges::count(tile.donations, result, &Donation::result) > 0) continue;
    kept[result] = TakeScratch(program, bytes);
    program.steps.push_back(
        {artifact::CopyStep{kept[result], {artifact::Space::kArgument, operands + result, 0, bytes}}});
  }
  ForEachSlice(program.steps, [&](artifact::Slice& slice) {
    if (slice.space == artifact::Space::kResult) slice = kept[slice.index];
    if (slice.space == artifact::Space::kArgument && slice.index == operands + results) slice = program.tile_start;
  });
  program.arguments = operands + results;
  MakeScratchLocal(program, LimitsOf(device).local_bytes);
  return program;
}

// Adds steps that run `times` times to a tally.
struct Tallier {
  const LoopProgram& program;
  const Limits& limits;
  StepTally tally;

  void Add(const WorkCounts& work, double times) {
    const double cost = work.operations + limits.cost_per_byte * work.bytes;
    tally.work.operations += times * work.operations;
    tally.work.bytes += times * work.bytes;
    tally.cost += times * cost;
    tally.largest_cost = std::max(tally.largest_cost, cost);
    tally.launches += times;
  }

  void Add(const std::vector<artifact::Step>& steps, double times) {
    for (const artifact::Step& step : steps) {
      if (const auto* call = std::get_if<artifact::CallStep>(&step.action)) {
        Add(CountWork(*program.pieces[call->computation]), times);
      } else if (const auto* copy = std::get_if<artifact::CopyStep>(&step.action)) {
        Add(WorkCounts{.bytes = static_cast<double>(copy->from.bytes + copy->to.bytes)}, times);
      } else if (const auto* loop = std::get_if<artifact::LoopStep>(&step.action)) {
        const double trips = times * (loop->trips ? static_cast<double>(*loop->trips) : kGuessedTrips);
        if (!loop->trips) tally.launches += trips * limits.launches_per_wait;
        Add(loop->condition, trips);
        Add(loop->body, trips);
      } else {
        const auto& branches = std::get<artifact::BranchStep>(step.action).branches;
        tally.launches += times * limits.launches_per_wait;
        for (const std::vector<artifact::Step>& taken : branches)
          Add(taken, times / static_cast<double>(branches.size()));
      }
    }
  }
};

// Tries tiles of a fitting size along one axis, given the tally of the whole loop.
std::optional<LoopProgram> LinkInTiles(const Computation& kernel, const TiledAxis& axis, const StepTally& whole,
                                       options::DeviceKind device) {
  const Limits& limits = LimitsOf(device);
  const uint64_t smallest = std::bit_ceil<uint64_t>(CeilDiv(kMinTileElements, axis.elements_per_index));
  const double fraction = std::min(limits.tile_cost / whole.largest_cost, 1.0);
  const uint64_t by_cost = std::bit_floor(static_cast<uint64_t>(static_cast<double>(axis.extent) * fraction));
  const uint64_t by_count = std::bit_ceil<uint64_t>(
      std::max(CeilDiv(axis.extent, limits.wanted_tiles), CeilDiv(limits.tile_elements, axis.elements_per_index)));
  for (uint64_t size = std::max(smallest, std::min(by_cost, by_count)); size < axis.extent; size /= 2) {
    const Tiles tiles{axis.extent, static_cast<int64_t>(size)};
    const std::optional<TileComputation> tile = CutIntoTiles(kernel, tiles);
    if (!tile) break;
    LoopProgram program = Link(kernel, *tile, tiles, device);
    const int64_t bytes = std::reduce(program.local_sizes.begin(), program.local_sizes.end(), program.scratch_bytes);
    if (bytes > kWantedTileBytes && size > smallest) continue;
    const double operations = TallySteps(program, device).work.operations * static_cast<double>(tiles.count());
    if (operations > kMaxGrowthOfWork * whole.work.operations || !IsWorthOneKernel(program, device)) break;
    return program;
  }
  return std::nullopt;
}

}  // namespace

LoopProgram LinkWholeLoop(const Computation& kernel, options::DeviceKind device) {
  return Link(kernel, AsOneTile(kernel), {}, device);
}

LoopProgram PlanFusedLoop(const Computation& kernel, options::DeviceKind device) {
  LoopProgram whole = LinkWholeLoop(kernel, device);
  const StepTally tally = TallySteps(whole, device);
  for (const TiledAxis& axis : AxesToTry(kernel)) {
    if (std::optional<LoopProgram> tiled = LinkInTiles(kernel, axis, tally, device)) return *std::move(tiled);
  }
  return whole;
}

StepTally TallySteps(const LoopProgram& program, options::DeviceKind device) {
  Tallier tallier{program, LimitsOf(device)};
  tallier.Add(program.steps, 1);
  return tallier.tally;
}

bool IsWorthOneKernel(const LoopProgram& program, options::DeviceKind device, bool had_dense_dots) {
  const Limits& limits = LimitsOf(device);
  const StepTally tally = TallySteps(program, device);
  // Tiles do other work as fast as separate kernels would. They do dots more slowly, which the launches must pay for.
  const auto rounds = static_cast<double>(had_dense_dots ? CeilDiv(program.tiles.count(), limits.units) : 1);
  return tally.largest_cost <= limits.largest_cost && rounds * tally.cost <= limits.mean_cost * tally.launches;
}

}  // namespace hlofarm::compiler
