#include "backends/llvm/cpu/matmul_loops.h"

#include <algorithm>

#include "backends/llvm/conversions.h"
#include "backends/llvm/cpu/products.h"
#include "backends/llvm/cpu/registers.h"
#include "base/summation.h"

namespace hlofarm::backends {
namespace {

// A deeper panel would not stay in the cache.
constexpr int64_t kMaxDepth = 1024;
constexpr int64_t kUnpackedBlockRows = 64;
// A streamed operand is read this many rows at a time. Rows that are packed come twice as many, to save adding to
// totals.
constexpr int64_t kStreams = 8;

// Emits the work items of one dot or convolution.
class MatmulLoops {
 public:
  MatmulLoops(CodeBuilder& code, const Matmul& matmul, const Tiling& tiling, const CpuTraits& cpu)
      : code_(code),
        problem_(matmul.problem),
        tiling_(tiling),
        cpu_(cpu),
        lhs_(matmul.lhs),
        rhs_(code, problem_, matmul.rhs) {
    const MatrixProblem& problem = matmul.problem;
    const Type type = matmul.type;
    vector_ = llvm::FixedVectorType::get(RegisterType(ir_, type), lanes_);
    // A transposed panel is packed in squares.
    const int64_t unit = rhs_.is_transposed() ? lanes_ : tap_features_;
    int64_t max_depth = packs_ ? std::min<int64_t>(tiling.depth, kMaxDepth) : kMaxDepth;
    // Each pass adds a term to the totals, which are running sums too.
    if (streamed_) max_depth = std::clamp(CeilDiv(problem.k, kMaxRunningSum), (packs_ ? 2 : 1) * kStreams, kMaxDepth);
    depth_ = EvenPart(CeilDiv(problem.k, unit), max_depth / unit) * unit;
    passes_ = CeilDiv(problem.k, depth_);
    if (streamed_ && !packs_ && problem.k % depth_ == 0) term_stride_ = passes_;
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

  void Emit(const Index& number, const SumsSink& sink) {
    const Item strip = Locate(number);
    code_.Each(passes_, [&](const Index& pass) {
      if (offsets_) ListOffsets(pass);
      const std::optional<ByteRuns> upcoming = UpcomingRows(number, pass);
      const auto emit_panel = [&](const Index& place) {
        const Item panel{strip.matrix, strip.block, AtMost(strip.first_panel + place, panels() - 1)};
        if (packs_) Pack(panel, pass);
        EmitTiles(panel, pass, place * tiles_per_block_, upcoming, sink);
      };
      if (!streamed_) return emit_panel(0);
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
    Index number;  // Its place in the item, which decides its share of the prefetching.
    Index first_row;
    llvm::Value* sums;
    std::optional<ByteRuns> upcoming;  // What the next pass reads.
  };

  // Takes the tiles of a block under one panel through one pass. Their totals begin at tile number `first_total`.
  void EmitTiles(const Item& item, const Index& pass, const Index& first_total, const std::optional<ByteRuns>& upcoming,
                 const SumsSink& sink) {
    const Index first_tile = item.block * tiles_per_block_;
    EachBelow(Clipped(first_tile, tiles_per_block_, tiles_), tiles_per_block_, [&](const Index& place) {
      const Index own_row = (first_tile + place) * rows_;
      llvm::Value* sums = TotalAt(sums_, passes_ > 1 ? (first_total + place) * (rows_ * vectors_) : 0);
      // The last tile overlaps the one before it, so that it is whole.
      const Tile tile{item, pass, first_total + place, AtMost(own_row, problem_.m - rows_), sums, upcoming};
      FreeVectorRegisters(code_, cpu_);
      Accumulate(tile);
      FreeVectorRegisters(code_, cpu_);
      code_.If(code_.InRange(Index(passes_ - 1) - pass, 1), [&] { EmitEpilogue(tile, own_row, sink); });
    });
  }

  Index FirstColumn(const Item& item) const { return item.first_panel * (vectors_ * lanes_); }
  int64_t strips() const { return CeilDiv(panels(), panels_in_strip_); }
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

  Index TermOf(const Index& pass, const Index& step) const {
    return term_stride_ == 1 ? pass * depth_ + step : pass + step * term_stride_;
  }

  // Returns the corner of an item's first panel in one pass.
  RightOperand::Place PanelOf(const Item& item, const Index& pass) const {
    return {item.matrix, TermOf(pass, 0), FirstColumn(item)};
  }

  void Pack(const Item& item, const Index& pass) {
    rhs_.Pack(PanelOf(item, pass), Clipped(pass * depth_, depth_, problem_.k), depth_, vectors_, panel_);
  }

  std::optional<ByteRuns> UpcomingRows(const Index& number, const Index& pass) {
    if (streamed_ ? term_stride_ > 1 : !packs_ || !rhs_.IsWorthPrefetching()) return std::nullopt;
    const auto [carry, next_pass] = algebra_.Divide(pass + 1, passes_);
    const Item next = Locate(AtMost(number + carry, items() - 1));
    return rhs_.BytesOf(PanelOf(next, next_pass), depth_, std::min(panels_in_strip_ * vectors_ * lanes_, problem_.n));
  }

  // Requests one step's share of what the next pass reads.
  void PrefetchNextPass(const Tile& tile, const Index& step) {
    if (!tile.upcoming) return;
    PrefetchShare(code_, *tile.upcoming, tile.number * depth_ + step, panels_in_strip_ * tiles_per_block_ * depth_);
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
                               : rhs_.Load(PanelOf(tile.item, tile.pass).Moved(step * term_stride_, v * lanes_)));
      llvm::Value* along = offsets_
                               ? next.back()
                               : ir_.CreateMul(counter, ir_.getInt64(problem_.layout.lhs.column_stride * term_stride_));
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
    const Index corner = PositionIn(layout, tile.item.matrix, tile.first_row, TermOf(tile.pass, first_term));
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

  void EmitEpilogue(const Tile& tile, const Index& own_row, const SumsSink& sink) {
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
             PositionIn(problem_.layout.out, tile.item.matrix, row, assumed), code_.InRange(column, problem_.n));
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
  RightOperand rhs_;
  Products products_{code_, problem_, cpu_};
  llvm::Type* vector_;
  llvm::Type* total_;  // The type of the sums in memory. No pass splits a long convolution, so its totals are f64.
  const int lanes_ = code_.lanes();
  const int64_t rows_ = std::min<int64_t>(tiling_.rows, problem_.m);                         // The height of a tile.
  const int64_t vectors_ = std::min<int64_t>(tiling_.vectors, CeilDiv(problem_.n, lanes_));  // The width of a tile.
  const int64_t tiles_ = CeilDiv(problem_.m, rows_);
  const int64_t tiles_per_block_ =
      EvenPart(tiles_, CeilDiv(tiling_.block > 0 ? tiling_.block : kUnpackedBlockRows, rows_));
  const bool goes_by_taps_ = problem_.convolution && !problem_.lists_terms;
  const int64_t tap_features_ = goes_by_taps_ ? lhs_.shape.dims.back() : 1;  // The features under one tap.
  const std::optional<StreamedDot> streamed_ = tiling_.block == 0 ? AsStreamed(problem_, rhs_.bits()) : std::nullopt;
  // Several tiles share the few rows that are streamed at a time, so those are read and widened only once.
  const bool packs_ = tiling_.block > 0 || (streamed_ && tiles_ > 1);
  const int64_t panels_in_strip_ = streamed_ ? CeilDiv(panels(), streamed_->Strips()) : 1;
  int64_t depth_;   // The rows of the right operand in one panel.
  int64_t passes_;  // A block takes one pass for each panel down the right operand.
  // The distance between the rows of one pass. If they lie far apart, the hardware prefetches each as a stream.
  int64_t term_stride_ = 1;
  int64_t piece_;  // The number of terms in one running sum.
  llvm::Value* panel_ = nullptr;
  llvm::Value* offsets_ = nullptr;
  llvm::Value* sums_;
  llvm::Value* zeros_;
};

}  // namespace

absl::StatusOr<artifact::CpuKernel> FinishMatmul(CpuFunction& function, const Matmul& matmul, const Tiling& tiling,
                                                 const CpuTraits& cpu, double operations, const SumsSink& sink) {
  MatmulLoops loops(function.code(), matmul, tiling, cpu);
  return function.Finish(loops.items(), operations, [&](const Index& item) { loops.Emit(item, sink); });
}

}  // namespace hlofarm::backends
