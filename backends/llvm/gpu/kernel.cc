// The thread grid of a GPU kernel. A thread takes a chunk of neighbouring elements, 16 bytes where it can.
#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "backends/llvm/blocked_fold.h"
#include "backends/llvm/fused_body.h"
#include "backends/llvm/kernels.h"
#include "backends/llvm/machine_code.h"
#include "backends/llvm/row_totals.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"

namespace hlofarm {
namespace {

constexpr int64_t kWarp = 32;
constexpr int64_t kLargestBlock = 1024;
constexpr int64_t kThreadsToFillDevice = 1 << 17;
// Up to this many chunks of a row stay in a thread's registers from one phase to the next.
constexpr int64_t kMaxHeldChunks = 4;
// In a reduction that keeps its order, a thread takes up to this many neighbouring chunks, and elements, at a time.
// More would save shuffles, but spread a warp's loads over more cache lines.
constexpr int64_t kMaxAdjacentChunks = 4;
constexpr int64_t kMaxAdjacentElements = 8;
constexpr unsigned kGlobalMemory = 1;
constexpr unsigned kSharedMemory = 3;

int ChooseLanes(const Computation& body, const Walk& walk, int max_lanes) {
  int narrowest = 8;
  for (const auto* values : {&body.parameters, &body.results}) {
    for (const Value value : *values) {
      if (body.shape(value).Count() * 4 >= walk.count) narrowest = std::min(narrowest, ByteWidth(body[value].type()));
    }
  }
  int lanes = std::min(max_lanes, 16 / narrowest);
  // A small kernel finishes sooner on more threads.
  const int64_t enough_threads = walk.has_loops ? kThreadsToFillDevice : kThreadsToFillDevice / 8;
  while (lanes > 1 && (walk.run % lanes != 0 || walk.count / lanes < enough_threads)) lanes /= 2;
  return lanes;
}

// For profilers: the first few ops that say something about it, and a digest that tells it from the others.
std::string KernelName(const Computation& body) {
  std::vector<std::string> words;
  for (const Instruction& op : body.instructions) {
    const bool tells = Has(op.opcode, kCostly) ||
                       (Has(op.opcode, kMovesData) && op.opcode != Opcode::kReshape && op.opcode != Opcode::kBroadcast);
    const std::string word = absl::StrReplaceAll(ToAbsl(Name(op.opcode)), {{"-", "_"}});
    if (tells && words.size() < 3 && std::ranges::find(words, word) == words.end()) words.push_back(word);
  }
  words.push_back(Digest::Of(Encode(body)).Hex().substr(0, 6));
  return Cat("fusion_", absl::StrJoin(words, "_"));
}

class Grid {
 public:
  Grid(Code& code, FusedBody& fused, const Walk& walk, int64_t block_threads)
      : code_(code), ir_(code.ir), fused_(fused), walk_(walk) {
    teams_ = walk.rows > 0 ? walk.rows : walk.count / code.lanes();
    chunks_ = walk.count / teams_ / code.lanes();
    const int64_t held = teams_ * chunks_ < 2 * kThreadsToFillDevice ? 1 : 2;
    const auto wanted = static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(chunks_, chunks_ <= kWarp ? 1 : held)));
    team_ = std::min(wanted, teams_ * 256 < kThreadsToFillDevice ? kLargestBlock : kLargestBlock / 2);
    threads_ = std::max(team_, block_threads);
  }

  int64_t threads() const { return threads_; }
  int64_t blocks() const { return CeilDiv(teams_ * team_, threads_); }

  void Emit() {
    thread_ = Register(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, threads_);
    const Index block = Register(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, blocks());
    const auto [team_in_block, member] = code_.algebra.Divide(thread_, team_);
    const auto [team, exists] = Bounded(block * (threads_ / team_) + team_in_block, teams_);
    if (walk_.rows > 0) return EmitRow(team, member, exists);
    code_.If(exists, [&] { fused_.Produce(Position(team), nullptr); });
  }

 private:
  Index Register(llvm::Intrinsic::ID intrinsic, int64_t size) {
    return code_.algebra.Variable(ir_.CreateZExt(ir_.CreateIntrinsic(intrinsic, {}), code_.index_type()),
                                  {0, size - 1});
  }

  // A thread past the end repeats the last one's reads, since it must take part in the shuffles. Gives its index
  // and whether that is its own.
  std::pair<Index, llvm::Value*> Bounded(const Index& index, int64_t size) {
    llvm::Value* inside = code_.InRange(index, size);
    if (!inside) return {index, nullptr};
    return {code_.algebra.Variable(ir_.CreateSelect(inside, code_.Emit(index), code_.Number(size - 1)), {0, size - 1}),
            inside};
  }

  Index Position(const Index& chunk) { return chunk * code_.lanes() + code_.algebra.Lane(code_.lanes()); }

  // A chunk of a row, and whether it exists.
  using Chunk = std::pair<Index, llvm::Value*>;

  LanesList TotalsOf(RowTotals& totals, const Index& row, const Chunk& chunk) {
    return totals.Of(Position(row * chunks_ + chunk.first), chunk.second);
  }

  void EmitRow(const Index& row, const Index& member, llvm::Value* row_exists) {
    const int64_t turns = CeilDiv(chunks_, team_);
    const auto chunk_of = [&](const Index& turn) { return Bounded(member + turn * team_, chunks_); };
    std::vector<Chunk> held;
    for (int64_t turn = 0; turn < turns && turns <= kMaxHeldChunks; ++turn) held.push_back(chunk_of(turn));
    const auto warp_totals = [&](RowTotals& totals) {
      if (totals.keeps_order()) return WarpTotalsInOrder(totals, row, member);
      LanesList own =
          held.empty()
              ? totals.OfChunks(turns, [&](const Index& turn) { return TotalsOf(totals, row, chunk_of(turn)); })
              : totals.Empty();
      for (const Chunk& chunk : held) own = totals.Merge(own, TotalsOf(totals, row, chunk));
      return MergeNeighbours(totals, totals.MergeLanes(own), std::min(team_, kWarp));
    };
    for (const std::vector<Value>& phase : walk_.phases) {
      RowTotals totals(code_, fused_, phase);
      totals.Finish(MergeWarps(totals, warp_totals(totals)));
    }
    fused_.ProduceRow(row, code_.Both(row_exists, code_.InRange(member, 1)));
    const auto produce = [&](const Chunk& chunk) {
      fused_.Produce(Position(row * chunks_ + chunk.first), code_.Both(row_exists, chunk.second));
      return LanesList{};
    };
    for (const Chunk& chunk : held) produce(chunk);
    if (held.empty())
      code_.Repeat(turns, {}, [&](const Index& turn, const LanesList&) { return produce(chunk_of(turn)); });
  }

  // Each warp takes one contiguous part of the row, in rounds. In a round its threads take a few chunks each, side by
  // side, and merge them before they go on.
  LanesList WarpTotalsInOrder(RowTotals& totals, const Index& row, const Index& member) {
    const int64_t width = std::min(team_, kWarp);
    const int64_t turns = CeilDiv(chunks_, team_);
    const int64_t adjacent =
        std::min(turns, std::clamp<int64_t>(kMaxAdjacentElements / code_.lanes(), 1, kMaxAdjacentChunks));
    const int64_t rounds = CeilDiv(turns, adjacent);
    const IndexAlgebra::Division warp = code_.algebra.Divide(member, width);
    const auto round_totals = [&](const Index& round) {
      const Index first = ((warp.quotient * rounds + round) * width + warp.remainder) * adjacent;
      LanesList own;
      for (int64_t step = 0; step < adjacent; ++step) {
        const LanesList next = totals.MergeLanes(TotalsOf(totals, row, Bounded(first + step, chunks_)));
        own = step == 0 ? next : totals.Merge(own, next);
      }
      return MergeNeighbours(totals, std::move(own), width);
    };
    return FoldInBlocks(code_, rounds, totals.MergeLanes(totals.Empty()), round_totals,
                        [&](const LanesList& a, const LanesList& b) { return totals.Merge(a, b); });
  }

  llvm::Value* Exchange(llvm::Value* value, int distance) {
    const unsigned bits = value->getType()->getPrimitiveSizeInBits();
    llvm::Value* whole =
        ir_.CreateZExt(ir_.CreateBitCast(value, ir_.getIntNTy(bits)), ir_.getIntNTy(std::max(bits, 32U)));
    llvm::Value* other = Code::Integer(whole, 0);
    for (unsigned low = 0; low < bits; low += 32) {
      llvm::Value* word =
          ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_bfly_i32,
                              {ir_.getInt32(~0U), ir_.CreateTrunc(ir_.CreateLShr(whole, low), ir_.getInt32Ty()),
                               ir_.getInt32(distance), ir_.getInt32(kWarp - 1)});
      other = ir_.CreateOr(other, ir_.CreateShl(ir_.CreateZExt(word, whole->getType()), low));
    }
    return ir_.CreateBitCast(ir_.CreateTrunc(other, ir_.getIntNTy(bits)), value->getType());
  }

  LanesList MergeNeighbours(RowTotals& totals, LanesList own, int64_t neighbours) {
    for (int distance = 1; distance < neighbours; distance *= 2) {
      LanesList other;
      for (llvm::Value* total : own) other.push_back(Exchange(total, distance));
      if (totals.keeps_order()) {
        // Both threads of a pair put the totals of the lower one first.
        llvm::Value* is_upper = ir_.CreateIsNotNull(ir_.CreateAnd(code_.Emit(thread_), distance));
        for (size_t slot = 0; slot < own.size(); ++slot) {
          llvm::Value* lower = ir_.CreateSelect(is_upper, other[slot], own[slot]);
          other[slot] = ir_.CreateSelect(is_upper, own[slot], other[slot]);
          own[slot] = lower;
        }
      }
      own = totals.Merge(own, other);
    }
    return own;
  }

  // Takes the totals of the thread's warp, and leaves the whole row's in each of its threads.
  LanesList MergeWarps(RowTotals& totals, LanesList own) {
    if (team_ <= kWarp) return own;
    const int64_t warps = team_ / kWarp;
    const auto [warp, place] = code_.algebra.Divide(thread_, kWarp);
    std::vector<llvm::Value*> tables;
    for (llvm::Value* total : own) {
      auto* type = llvm::ArrayType::get(total->getType(), threads_ / kWarp);
      tables.push_back(new llvm::GlobalVariable(
          code_.module(), type, false, llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(type),
          Cat("totals", code_.module().global_size()), nullptr, llvm::GlobalValue::NotThreadLocal, kSharedMemory));
    }
    const auto entry = [&](size_t slot, const Index& index) {
      return ir_.CreateGEP(own[slot]->getType(), tables[slot], code_.Emit(index));
    };
    code_.If(code_.InRange(place, 1), [&] {
      for (size_t slot = 0; slot < own.size(); ++slot) ir_.CreateStore(own[slot], entry(slot, warp));
    });
    ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
    const Index source =
        code_.algebra.Divide(warp, warps).quotient * warps + code_.algebra.Divide(place, warps).remainder;
    for (size_t slot = 0; slot < own.size(); ++slot)
      own[slot] = ir_.CreateLoad(own[slot]->getType(), entry(slot, source));
    return MergeNeighbours(totals, std::move(own), warps);
  }

  Code& code_;
  llvm::IRBuilder<>& ir_;
  FusedBody& fused_;
  const Walk& walk_;
  // A team of threads takes a row or, where there are none, one thread takes one chunk.
  int64_t teams_;
  int64_t chunks_;  // For each team.
  int64_t team_;
  int64_t threads_;  // In a block.
  Index thread_;
};

// NVIDIA's assembler, from 12.8 to 13.0 at least, can lose the constant of an addition of two packed 16-bit integers.
std::string UnpackAdditions(const std::string& ptx) {
  std::string unpacked;
  for (const absl::string_view line : absl::StrSplit(ptx, '\n')) {
    if (!FromAbsl(line).starts_with("\tadd.s16x2")) {
      Append(unpacked, FromAbsl(line), "\n");
      continue;
    }
    const std::vector<std::string> words = absl::StrSplit(line, absl::ByAnyChar(" \t,;"), absl::SkipEmpty());
    Append(unpacked, "{ .reg .b32 a, b; .reg .b16 a<2>, b<2>; mov.b32 a, ", words.at(2), "; mov.b32 b, ", words.at(3),
           "; mov.b32 {a0, a1}, a; mov.b32 {b0, b1}, b; add.s16 a0, a0, b0; add.s16 a1, a1, b1; mov.b32 ", words.at(1),
           ", {a0, a1}; }\n");
  }
  return unpacked;
}

}  // namespace

absl::StatusOr<GpuKernel> CompileGpuKernel(const Computation& body, const Target& target,
                                           const KernelOptions& options) {
  const Walk walk = PlanWalk(body, /*has_atomics=*/true);
  const std::string name = KernelName(body);
  llvm::LLVMContext context;
  llvm::Module module("", context);
  const std::vector<llvm::Type*> pointers(body.parameters.size() + body.results.size(),
                                          llvm::PointerType::get(context, kGlobalMemory));
  auto* signature = llvm::FunctionType::get(llvm::Type::getVoidTy(context), pointers, false);
  llvm::Function* function = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setDoesNotThrow();

  Code code(*function, ChooseLanes(body, walk, options.max_lanes), walk.wide_indices, target.sm);
  std::vector<llvm::Value*> addresses;
  for (llvm::Argument& argument : function->args()) addresses.push_back(&argument);
  FusedBody fused(code, body, walk, addresses);
  Grid grid(code, fused, walk, options.block_threads);
  if (grid.blocks() > INT32_MAX)
    return Unsupported("an array of ", walk.count, " elements is too large for one GPU kernel");
  function->addFnAttr("nvvm.reqntid", Cat(grid.threads()));
  grid.Emit();
  code.ir.CreateRetVoid();

  HF_ASSIGN_OR_RETURN(const std::string ptx, GenerateMachineCode(module, target));
  HF_ASSIGN_OR_RETURN(std::string cubin, AssemblePtx(UnpackAdditions(ptx), target.sm));
  return GpuKernel{.cubin = std::move(cubin), .entry = name, .blocks = grid.blocks(), .threads = grid.threads()};
}

}  // namespace hlofarm
