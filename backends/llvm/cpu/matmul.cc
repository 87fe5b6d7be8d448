// Emits the loops of a matmul on a CPU. A work item is a block of rows under a strip, mostly of one panel of columns.
// The panel of the right operand is packed on the stack, few enough rows at a time to stay in the core's cache, while
// the left operand is read in place. A tile of sums stays in registers, and the epilogue runs on it before anything is
// stored.
#include <algorithm>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/cpu/kernel.h"
#include "backends/llvm/cpu/prefetch.h"
#include "backends/llvm/cpu/products.h"
#include "backends/llvm/cpu/sliced_operands.h"
#include "backends/llvm/cpu/tiling.h"
#include "backends/llvm/fusion_emitter.h"
#include "base/summation.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/builder.h"
#include "llvm/IR/InlineAsm.h"

namespace hlofarm::backends {
namespace {

// A smaller right operand is in a near cache already.
constexpr int64_t kBytesWorthPrefetching = 256 << 10;
// A deeper panel would not stay in the cache.
constexpr int64_t kMaxDepth = 1024;
constexpr int64_t kUnpackedBlockRows = 64;
// With fewer rows than this, the time goes into reading the right operand.
constexpr int64_t kMinRowsInCost = 8;
// Under this many rows at most, a large right operand that is not packed is streamed. It is read once, a few rows at a
// time, across a strip of panels whose sums take this many bytes in each row.
constexpr int64_t kMaxRowsToStream = 16;
constexpr int64_t kStreamedDepth = 16;
constexpr int64_t kStripBytes = 2048;
// Leaves room for a tile that reaches past the end of an operand.
constexpr int64_t kNarrowIndexLimit = 1 << 27;

// Returns the size of a part when `size` is cut as evenly as possible into the fewest parts of at most `limit`.
int64_t EvenPart(int64_t size, int64_t limit) { return CeilDiv(size, CeilDiv(size, std::max<int64_t>(limit, 1))); }

// Emits the work items of one dot or convolution.
class MatmulLoops {
 public:
  // Receives the sums at a position of the result, with the mask of the lanes that lie inside it.
  using Sink = std::function<void(Lanes sums, const Index& position, Lanes mask)>;

  MatmulLoops(CodeBuilder& code, const MatrixProblem& problem, const Tiling& tiling, Type type, KernelBuffer lhs,
              KernelBuffer rhs, const CpuTraits& cpu)
      : code_(code), problem_(problem), tiling_(tiling), cpu_(cpu), lhs_(std::move(lhs)), rhs_(std::move(rhs)) {
    vector_ = llvm::FixedVectorType::get(RegisterType(ir_, type), lanes_);
    // A transposed panel is packed in squares.
    const int64_t unit = IsTransposed() ? lanes_ : tap_features_;
    int64_t max_depth = packs_ ? std::min<int64_t>(tiling.depth, kMaxDepth) : kMaxDepth;
    // Each pass adds a term to the totals, which are running sums too.
    if (streams_) max_depth = std::clamp(CeilDiv(problem.k, kMaxRunningSum), kStreamedDepth, kMaxDepth);
    depth_ = EvenPart(CeilDiv(problem.k, unit), max_depth / unit) * unit;
    passes_ = CeilDiv(problem.k, depth_);
    // One running sum covers a piece: some whole taps of a convolution's window, or a part of one.
    const int64_t max_piece = type == Type::kF32 ? kMaxRunningSum : depth_;
    piece_ = tap_features_ > max_piece ? EvenPart(tap_features_, max_piece)
                                       : EvenPart(depth_ / tap_features_, max_piece / tap_features_) * tap_features_;
    const bool needs_wide_totals = IsFloat(type) && problem.convolution && problem.k > kMaxDotTerms;
    total_ = needs_wide_totals ? llvm::FixedVectorType::get(ir_.getDoubleTy(), lanes_) : vector_;

    if (packs_) panel_ = Allocate(vector_, depth_ * vectors_);
    if (problem.lists_terms) offsets_ = Allocate(ir_.getInt64Ty(), depth_ + 1);
    sums_ = Allocate(total_, (passes_ > 1 ? panels_in_strip_ * tiles_per_block_ : 1) * rows_ * vectors_);
    const int64_t zeros = std::max(problem.k > piece_ ? rows_ * vectors_ : 1, CeilDiv(tap_features_, lanes_));
    zeros_ = Allocate(total_, zeros);
    code_.Each(zeros,
               [&](const Index& i) { ir_.CreateStore(llvm::Constant::getNullValue(total_), TotalAt(zeros_, i)); });
  }

  int64_t items() const { return Product(problem_.layout.batch) * blocks() * strips(); }

  void Emit(const Index& number, const Sink& sink) {
    const Item strip = Locate(number);
    code_.Each(passes_, [&](const Index& pass) {
      if (packs_) Pack(strip, pass);
      if (offsets_) ListOffsets(pass);
      llvm::Value* upcoming = UpcomingPanel(number, pass);
      const auto emit_panel = [&](const Index& place) {
        const Item panel{strip.matrix, strip.block, AtMost(strip.first_panel + place, panels() - 1)};
        EmitTiles(panel, pass, place * tiles_per_block_, upcoming, sink);
      };
      if (!streams_) return emit_panel(0);
      EachBelow(Clipped(strip.first_panel, panels_in_strip_, panels()), panels_in_strip_, emit_panel);
    });
  }

 private:
  struct Item {
    Coordinates matrix;
    Index block;
    Index first_panel;
  };
  // One tile of an item's sums, during one pass.
  struct Tile {
    const Item& item;
    Index pass;
    Index number;  // Its place in the block, which decides its share of the prefetching.
    Index first_row;
    llvm::Value* sums;
    llvm::Value* upcoming;  // The panel that is packed next, or null.
  };

  // Takes the tiles of a block under one panel through one pass. Their totals begin at tile number `first_total`.
  void EmitTiles(const Item& item, const Index& pass, const Index& first_total, llvm::Value* upcoming,
                 const Sink& sink) {
    const Index first_tile = item.block * tiles_per_block_;
    EachBelow(Clipped(first_tile, tiles_per_block_, tiles_), tiles_per_block_, [&](const Index& place) {
      const Index own_row = (first_tile + place) * rows_;
      llvm::Value* sums = TotalAt(sums_, passes_ > 1 ? (first_total + place) * (rows_ * vectors_) : 0);
      // The last tile overlaps the one before it, so that it is whole.
      const Tile tile{item, pass, place, AtMost(own_row, problem_.m - rows_), sums, upcoming};
      FreeVectorRegisters();
      Accumulate(tile);
      FreeVectorRegisters();
      code_.If(code_.InRange(Index(passes_ - 1) - pass, 1), [&] { EmitEpilogue(tile, own_row, sink); });
    });
  }

  Index FirstColumn(const Item& item) const { return item.first_panel * (vectors_ * lanes_); }
  int64_t strips() const { return CeilDiv(panels(), panels_in_strip_); }
  bool IsTransposed() const { return problem_.layout.rhs.column_stride != 1; }
  Index FirstTap(const Tile& tile) const { return tile.pass * (depth_ / tap_features_); }
  int64_t blocks() const { return CeilDiv(tiles_, tiles_per_block_); }
  int64_t panels() const { return CeilDiv(problem_.n, vectors_ * lanes_); }

  llvm::Value* Allocate(llvm::Type* vector, int64_t count) {
    llvm::AllocaInst* memory = ir_.CreateAlloca(llvm::ArrayType::get(vector, count));
    memory->setAlignment(std::max(memory->getAlign(), llvm::Align(kCacheLine)));
    return memory;
  }
  llvm::Value* Slot(llvm::Value* vectors, const Index& index) {
    return ir_.CreateGEP(vector_, vectors, code_.Emit(index));
  }
  llvm::Value* TotalAt(llvm::Value* totals, const Index& index) {
    return ir_.CreateGEP(total_, totals, code_.Emit(index));
  }

  void EachBelow(llvm::Value* end, int64_t max_trips, const std::function<void(const Index&)>& body) {
    code_.EachBetween(code_.IndexConstant(0), end, max_trips, body);
  }

  Index AtMost(const Index& index, int64_t limit) {
    const compiler::Range range = algebra_.RangeOf(index);
    if (range.high <= limit) return index;
    return code_.Variable(code_.AtMost(code_.Emit(index), limit), {std::min(range.low, limit), limit});
  }
  // Returns how many of the `size` indices from `first` on lie below `end`.
  llvm::Value* Clipped(const Index& first, int64_t size, int64_t end) {
    return end % size == 0 ? code_.IndexConstant(size) : code_.AtMost(code_.Emit(Index(end) - first), size);
  }

  Item Locate(const Index& number) {
    const auto [rest, strip] = algebra_.Divide(number, strips());
    const auto [matrix, block] = algebra_.Divide(rest, blocks());
    return {algebra_.Unflatten(matrix, problem_.layout.batch), block, strip * panels_in_strip_};
  }

  static Index At(const compiler::MatrixLayout& layout, const Item& item, const Index& row, const Index& column) {
    return Offset(item.matrix, layout.batch_strides) + row * layout.row_stride + column * layout.column_stride +
           layout.offset;
  }

  // Columns past the last may hold anything, since their sums are dropped.
  Lanes LoadRhs(const Item& item, const Index& row, const Index& column) {
    return products_.LoadRight(rhs_, At(problem_.layout.rhs, item, row, FirstColumn(item) + column));
  }

  void Pack(const Item& item, const Index& pass) {
    if (IsTransposed()) return PackTransposed(item, pass);
    EachBelow(Clipped(pass * depth_, depth_, problem_.k), depth_, [&](const Index& row) {
      for (int64_t v = 0; v < vectors_; ++v)
        ir_.CreateStore(LoadRhs(item, pass * depth_ + row, v * lanes_), Slot(panel_, row * vectors_ + v));
    });
  }

  void PackTransposed(const Item& item, const Index& pass) {
    const int64_t squares = depth_ / lanes_;
    code_.Each(vectors_, [&](const Index& v) {
      EachBelow(Clipped(pass * squares, squares, CeilDiv(problem_.k, lanes_)), squares, [&](const Index& square) {
        std::vector<Lanes> lines;
        for (int line = 0; line < lanes_; ++line)
          lines.push_back(LoadRhs(item, pass * depth_ + square * lanes_, v * lanes_ + line));
        for (int round = 1; round < lanes_; round *= 2) lines = Interleave(lines);
        for (int line = 0; line < lanes_; ++line)
          ir_.CreateStore(lines[line], Slot(panel_, (square * lanes_ + line) * vectors_ + v));
      });
    });
  }

  // Applies a perfect shuffle to a square of elements. log2(side) such shuffles transpose it.
  std::vector<Lanes> Interleave(const std::vector<Lanes>& lines) {
    std::vector<Lanes> mixed;
    for (int line = 0; line < lanes_; ++line) {
      llvm::SmallVector<int, 16> order;
      for (int lane = 0; lane < lanes_; ++lane) order.push_back(lane % 2 * lanes_ + line % 2 * (lanes_ / 2) + lane / 2);
      mixed.push_back(ir_.CreateShuffleVector(lines[line / 2], lines[line / 2 + lanes_ / 2], order));
    }
    return mixed;
  }

  llvm::Value* UpcomingPanel(const Index& number, const Index& pass) {
    if (!packs_ || rhs_.shape.Bytes() < kBytesWorthPrefetching) return nullptr;
    const auto [carry, next_pass] = algebra_.Divide(pass + 1, passes_);
    const Item next = Locate(AtMost(number + carry, items() - 1));
    return code_.Address(rhs_, code_.Emit(At(problem_.layout.rhs, next, next_pass * depth_, FirstColumn(next))));
  }

  // Describes `steps` rows of a panel of the right operand.
  ByteRuns PanelRows(llvm::Value* first, int64_t steps) const {
    const compiler::MatrixLayout& layout = problem_.layout.rhs;
    const int64_t width = ByteWidth(rhs_.shape.type);
    const int64_t terms = steps * problem_.terms_in_step;
    if (IsTransposed()) return {first, vectors_ * lanes_, terms * width, layout.column_stride * width};
    return {first, terms, vectors_ * lanes_ * width, layout.row_stride / problem_.terms_in_step * width};
  }

  // Requests one step's share of what the next pass reads.
  void PrefetchNextPass(const Tile& tile, const Index& step) {
    if (tile.upcoming)
      PrefetchShare(code_, PanelRows(tile.upcoming, depth_), tile.number * depth_ + step, tiles_per_block_ * depth_);
    if (!streams_) return;
    const Index ahead = At(problem_.layout.rhs, tile.item, (tile.pass + 1) * depth_ + step, FirstColumn(tile.item));
    Prefetch(code_, PanelRows(code_.Address(rhs_, code_.Emit(ahead)), 1));
  }

  const std::vector<compiler::WindowDim>& Window() const {
    return problem_.convolution->attr<compiler::ConvolutionAttr>().window;
  }

  // Stores how far each term of a pass lies from the start of its window.
  void ListOffsets(const Index& pass) {
    Dims strides = Strides(lhs_.shape.dims);
    strides.erase(strides.begin());
    for (size_t dim = 0; dim < Window().size(); ++dim) strides[dim] *= Window()[dim].window_dilation;
    const Dims sizes = Join(WindowSizes(Window()), {lhs_.shape.dims.back()});
    EachBelow(Clipped(pass * depth_, depth_, problem_.k), depth_, [&](const Index& term) {
      llvm::Value* offset = code_.Emit(Offset(algebra_.Unflatten(pass * depth_ + term, sizes), strides));
      llvm::Value* wide = ir_.CreateZExt(offset, ir_.getInt64Ty());
      ir_.CreateStore(wide, ir_.CreateGEP(wide->getType(), offsets_, code_.Emit(term)));
    });
  }

  // Returns the address of the features under one tap of a convolution's window. Padding reads zeros.
  llvm::Value* TapAddress(const Coordinates& pixel, const Index& tap) {
    const std::vector<compiler::WindowDim>& window = Window();
    const Coordinates offsets = algebra_.Unflatten(tap, WindowSizes(window));
    Coordinates source{pixel[0]};
    Lanes inside = nullptr;
    for (size_t dim = 0; dim < window.size(); ++dim) {
      source.push_back(pixel[1 + dim] * window[dim].stride + offsets[dim] * window[dim].window_dilation -
                       window[dim].pad_low);
      inside = code_.AndMasks(inside, code_.InRange(source.back(), lhs_.shape.dims[1 + dim]));
    }
    source.emplace_back(0);
    return code_.Select(inside, code_.Address(lhs_, code_.Emit(IndexAlgebra::Flatten(source, lhs_.shape.dims))),
                        zeros_);
  }

  // Adds the products of `count` neighbouring rows of the panel, from row `first` on.
  LanesList AddProducts(const Tile& tile, const std::vector<llvm::Value*>& starts, const Index& first,
                        llvm::Value* count, int64_t max_trips, LanesList sums) {
    llvm::Type* stored = StoredType(ir_, lhs_.shape.type);
    const auto listed = [&](const Index& from, llvm::Value* counter) {
      llvm::Type* word = ir_.getInt64Ty();
      return ir_.CreateLoad(word, ir_.CreateGEP(word, ir_.CreateGEP(word, offsets_, code_.Emit(from)), counter));
    };
    const auto add_row = [&](llvm::Value* counter, LanesList next) {
      const Index step = first + code_.Variable(ir_.CreateTrunc(counter, code_.index_type()), {0, max_trips - 1});
      PrefetchNextPass(tile, step);
      llvm::Type* row_type = llvm::ArrayType::get(vector_, vectors_);
      llvm::Value* panel_row = packs_ ? ir_.CreateGEP(row_type, Slot(panel_, first * vectors_), counter) : nullptr;
      LanesList right;
      for (int64_t v = 0; v < vectors_; ++v)
        right.push_back(packs_ ? ir_.CreateLoad(vector_, Slot(panel_row, v))
                               : LoadRhs(tile.item, tile.pass * depth_ + step, v * lanes_));
      llvm::Value* along =
          offsets_ ? next.back() : ir_.CreateMul(counter, ir_.getInt64(problem_.layout.lhs.column_stride));
      for (int64_t row = 0; row < rows_; ++row) {
        Lanes left = products_.LoadLeft(lhs_.shape.type, ir_.CreateGEP(stored, starts[row], along));
        for (int64_t v = 0; v < vectors_; ++v) {
          Lanes& sum = next[row * vectors_ + v];
          sum = products_.MultiplyAdd(left, right[v], sum);
        }
      }
      if (offsets_) next.back() = listed(first + 1, counter);
      return next;
    };
    // Each offset is loaded a step ahead. Otherwise LLVM starts all the loads that wait for it first, and spills sums.
    if (offsets_) sums.push_back(listed(first, ir_.getInt64(0)));
    sums = code_.Loop(ir_.getInt64(0), ir_.CreateZExt(count, ir_.getInt64Ty()), sums, add_row);
    if (offsets_) sums.pop_back();
    return sums;
  }

  // Without this, LLVM keeps the epilogue's constants in registers throughout and spills the sums instead.
  void FreeVectorRegisters() {
    std::string clobbers;
    for (int number = 0; number < cpu_.vector_registers; ++number) {
      Append(clobbers, number == 0 ? "" : ",", "~{", cpu_.vector_register_prefix, number, "}");
    }
    ir_.CreateCall(
        llvm::InlineAsm::get(llvm::FunctionType::get(ir_.getVoidTy(), false), "", clobbers, /*hasSideEffects=*/true));
  }

  LanesList NoSums() const { return LanesList(rows_ * vectors_, llvm::Constant::getNullValue(vector_)); }

  void Accumulate(const Tile& tile) {
    llvm::Value* terms = Clipped(tile.pass * depth_, depth_, problem_.k);
    if (tap_features_ > piece_) return AccumulateLongTaps(tile, terms);
    llvm::Value* length = code_.IndexConstant(piece_);
    llvm::Value* pieces = ir_.CreateUDiv(ir_.CreateAdd(terms, code_.IndexConstant(piece_ - 1)), length);
    EachBelow(pieces, CeilDiv(depth_, piece_), [&](const Index& piece) {
      llvm::Value* left = ir_.CreateSub(terms, code_.Emit(piece * piece_));
      llvm::Value* count = depth_ % piece_ == 0 && problem_.k % piece_ == 0 ? length : code_.AtMost(left, piece_);
      const Index first = piece * (piece_ / tap_features_);
      const LanesList sums = goes_by_taps_ ? AddTaps(tile, first, count) : AddRows(tile, first, count);
      AddToTotals(sums, tile.pass + piece, tile.sums);
    });
  }

  // Accumulates a convolution in which one tap has more features than a running sum may take.
  void AccumulateLongTaps(const Tile& tile, llvm::Value* terms) {
    EachBelow(ir_.CreateUDiv(terms, code_.IndexConstant(tap_features_)), depth_ / tap_features_, [&](const Index& tap) {
      const std::vector<llvm::Value*> tap_starts = TapAddresses(tile, FirstTap(tile) + tap);
      code_.Each(CeilDiv(tap_features_, piece_), [&](const Index& piece) {
        const Index first = piece * piece_;
        std::vector<llvm::Value*> starts;
        for (llvm::Value* start : tap_starts) starts.push_back(code_.Address({start, lhs_.shape}, code_.Emit(first)));
        llvm::Value* count = Clipped(first, piece_, tap_features_);
        const LanesList sums = AddProducts(tile, starts, tap * tap_features_ + first, count, piece_, NoSums());
        AddToTotals(sums, tile.pass + tap + piece, tile.sums);
      });
    });
  }

  // Adds the sums to those in memory, unless `earlier` is zero. Each piece starts from zero, since one long running sum
  // would drift.
  void AddToTotals(const LanesList& sums, const Index& earlier, llvm::Value* memory) {
    llvm::Value* so_far = problem_.k > piece_ ? code_.Select(code_.InRange(earlier, 1), zeros_, memory) : nullptr;
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      llvm::Value* sum = ir_.CreateFPCast(sums[i], total_);
      ir_.CreateStore(so_far ? products_.Add(sum, ir_.CreateLoad(total_, TotalAt(so_far, i))) : sum,
                      TotalAt(memory, i));
    }
  }

  LanesList AddRows(const Tile& tile, const Index& first_term, llvm::Value* count) {
    if (offsets_) return AddProducts(tile, TapAddresses(tile, 0), first_term, count, piece_, NoSums());
    const compiler::MatrixLayout& layout = problem_.layout.lhs;
    const Index corner = At(layout, tile.item, tile.first_row, tile.pass * depth_ + first_term);
    llvm::Value* first = code_.Address(lhs_, code_.Emit(corner));
    std::vector<llvm::Value*> starts;
    for (int64_t row = 0; row < rows_; ++row)
      starts.push_back(ir_.CreateConstGEP1_64(StoredType(ir_, lhs_.shape.type), first, row * layout.row_stride));
    return AddProducts(tile, starts, first_term, count, piece_, NoSums());
  }

  // Returns, for each row of a tile, the address of its features under one tap of the window.
  std::vector<llvm::Value*> TapAddresses(const Tile& tile, const Index& tap) {
    Dims pixels = problem_.convolution->shape.dims;
    pixels.pop_back();
    std::vector<llvm::Value*> starts;
    for (int64_t row = 0; row < rows_; ++row)
      starts.push_back(TapAddress(algebra_.Unflatten(tile.first_row + row, pixels), tap));
    return starts;
  }

  // Adds `count` terms, which are whole taps.
  LanesList AddTaps(const Tile& tile, const Index& first_tap, llvm::Value* count) {
    llvm::Value* features = code_.IndexConstant(tap_features_);
    llvm::Value* begin = code_.Emit(first_tap);
    llvm::Value* end = ir_.CreateAdd(begin, ir_.CreateUDiv(count, features));
    return code_.Loop(begin, end, NoSums(), [&](llvm::Value* counter, const LanesList& so_far) {
      const Index tap = code_.Variable(counter, {0, depth_ / tap_features_ - 1});
      return AddProducts(tile, TapAddresses(tile, FirstTap(tile) + tap), tap * tap_features_, features, tap_features_,
                         so_far);
    });
  }

  void EmitEpilogue(const Tile& tile, const Index& own_row, const Sink& sink) {
    llvm::Value* base = code_.Emit(tile.first_row);
    llvm::Type* row_type = llvm::ArrayType::get(total_, vectors_);
    code_.Loop(code_.Emit(own_row), code_.Emit(tile.first_row + rows_), {}, [&](llvm::Value* counter, const auto&) {
      const Index row = code_.Variable(counter, {0, problem_.m - 1});
      llvm::Value* row_sums = ir_.CreateGEP(row_type, tile.sums, ir_.CreateSub(counter, base));
      code_.Each(vectors_, [&](const Index& v) {
        const Index column = FirstColumn(tile.item) + v * lanes_ + algebra_.Lane(lanes_);
        // A column assumed to be one number would no longer be a vector.
        const Index assumed = problem_.n > 1 ? algebra_.Assume(column, problem_.n) : column;
        sink(ir_.CreateFPCast(ir_.CreateLoad(total_, TotalAt(row_sums, v)), vector_),
             At(problem_.layout.out, tile.item, row, assumed), code_.InRange(column, problem_.n));
      });
      return LanesList{};
    });
  }

  CodeBuilder& code_;
  llvm::IRBuilder<>& ir_ = code_.ir;
  IndexAlgebra& algebra_ = code_.algebra;
  const MatrixProblem& problem_;
  const Tiling tiling_;
  const CpuTraits& cpu_;
  const KernelBuffer lhs_;
  const KernelBuffer rhs_;
  Products products_{code_, problem_, cpu_};
  llvm::Type* vector_;
  llvm::Type* total_;  // The type of the sums in memory. No pass splits a long convolution, so its totals are f64.
  const int lanes_ = code_.lanes();
  const bool packs_ = tiling_.block > 0;
  const int64_t rows_ = std::min<int64_t>(tiling_.rows, problem_.m);                         // The height of a tile.
  const int64_t vectors_ = std::min<int64_t>(tiling_.vectors, CeilDiv(problem_.n, lanes_));  // The width of a tile.
  const int64_t tiles_ = CeilDiv(problem_.m, rows_);
  const int64_t tiles_per_block_ = EvenPart(tiles_, CeilDiv(packs_ ? tiling_.block : kUnpackedBlockRows, rows_));
  const bool goes_by_taps_ = problem_.convolution && !problem_.lists_terms;
  const int64_t tap_features_ = goes_by_taps_ ? lhs_.shape.dims.back() : 1;  // The features under one tap.
  const bool streams_ = !packs_ && !problem_.convolution && problem_.m <= kMaxRowsToStream && panels() > 1 &&
                        rhs_.shape.Bytes() >= kBytesWorthPrefetching;
  // An even number of strips shares out better among threads.
  const int64_t panels_in_strip_ =
      streams_ ? EvenPart(CeilDiv(panels(), 2), kStripBytes / (vectors_ * cpu_.vector_bytes)) : 1;
  int64_t depth_;   // The rows of the right operand in one panel.
  int64_t passes_;  // A block takes one pass for each panel down the right operand.
  int64_t piece_;   // The number of terms in one running sum.
  llvm::Value* panel_ = nullptr;
  llvm::Value* offsets_ = nullptr;
  llvm::Value* sums_;
  llvm::Value* zeros_;
};

// Emits the address at which the consecutive slice that `call` computes lies in an operand of the kernel.
llvm::Value* AddressOfSlice(CpuFunction& function, const Computation& kernel, const Instruction& call) {
  const auto [slice, parameter] = *FindConsecutiveSlice(*call.bodies[0], call.bodies[0]->results[0]);
  const Computation positions = PositionsOfSlice(*call.bodies[0], slice);
  std::vector<llvm::Value*> addresses;
  for (const Value operand : call.operands) addresses.push_back(function.addresses()[kernel[operand].index()]);
  addresses.push_back(nullptr);  // The result is never stored.
  CodeBuilder& code = function.code();
  const IterationSpace space{.wide_indices = code.index_type()->getBitWidth() == 64};
  llvm::Value* start = FusionEmitter(code, positions, space, addresses).At(positions.results[0], 0).value;
  // The cache does not tell one body's values from another's.
  code.computed.Truncate(0);
  return code.Address({addresses[parameter], call.shape}, start);
}

compiler::Body Identity(const Shape& shape) {
  compiler::Builder builder;
  return compiler::MakeBody(builder.Finish(builder.Parameter(shape)));
}

}  // namespace

absl::StatusOr<artifact::CpuKernel> CompileCpuMatmul(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options) {
  const auto is_call = [](const Instruction& op) { return op.opcode == Opcode::kCall; };
  const auto matmul = std::ranges::find_if(
      body.instructions, [&](const Instruction& op) { return is_call(op) && FindContraction(*op.bodies[0]); });
  const auto epilogue = std::find_if(matmul + 1, body.instructions.end(), is_call);
  const bool has_epilogue = epilogue != body.instructions.end();
  const compiler::Body epilogue_body = has_epilogue ? epilogue->bodies[0] : Identity(matmul->shape);
  const Values epilogue_operands = has_epilogue ? epilogue->operands : Values{body.results[0]};
  const MatrixProblem problem = ProblemOf(*matmul->bodies[0]);

  const CpuTraits cpu = CpuTraitsOf(target);
  IterationSpace space = AnalyzeIterationSpace(*epilogue_body, /*has_atomics=*/false);
  for (const Instruction& op : body.instructions) space.wide_indices |= op.shapes()[0].Count() >= kNarrowIndexLimit;
  CpuFunction function(target, body.parameters.size() + body.results.size(),
                       cpu.vector_bytes / ByteWidth(matmul->type()), space.wide_indices);
  const std::vector<llvm::Value*>& addresses = function.addresses();
  std::vector<llvm::Value*> epilogue_addresses;
  Value sums_parameter = compiler::kNoValue;
  for (const Value operand : epilogue_operands) {
    if (is_call(body[operand])) sums_parameter = epilogue_body->parameters[epilogue_addresses.size()];
    epilogue_addresses.push_back(is_call(body[operand]) ? nullptr : addresses[body[operand].index()]);
  }
  epilogue_addresses.insert(epilogue_addresses.end(), addresses.begin() + std::ssize(body.parameters), addresses.end());
  FusionEmitter emitter(function.code(), *epilogue_body, space, epilogue_addresses);

  const auto operand = [&](int slot) {
    const Instruction& source = body[matmul->operands[slot]];
    llvm::Value* address = is_call(source) ? AddressOfSlice(function, body, source) : addresses[source.index()];
    const Computation& contraction = *matmul->bodies[0];
    return KernelBuffer{address, contraction.shape(contraction.parameters[slot]), /*read_only=*/true};
  };
  const KernelBuffer lhs = operand(problem.lhs);
  MatmulLoops loops(function.code(), problem, options.tiling, matmul->type(), lhs, operand(problem.rhs), cpu);
  const double multiplications =
      static_cast<double>(Product(problem.layout.batch) * problem.n) * std::max(problem.m, kMinRowsInCost) * problem.k;
  return function.Finish(loops.items(), multiplications / 2 + space.operations, [&](const Index& item) {
    loops.Emit(item, [&](Lanes sums, const Index& position, Lanes mask) {
      emitter.Bind(sums_parameter, {{sums}});
      emitter.EmitResults(position, mask);
    });
  });
}

}  // namespace hlofarm::backends
