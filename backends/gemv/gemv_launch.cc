#include "backends/gemv/gemv_launch.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda_expressions.h"
#include "backends/gemv/element_writer.h"
#include "backends/gemv/products.h"

namespace hlofarm::backends {
namespace {

// These are as in gemv.cuh.
constexpr int64_t kPatchesAcross = 8;
constexpr int64_t kPatchesDown = 4;
constexpr int64_t kRowsInMma = 8;
constexpr int64_t kWarpSize = 32;

constexpr int64_t kWarps = 8;
constexpr int64_t kWarpsInMultiprocessor = 16;
constexpr int64_t kMaxSplits = 8;
// Larger clusters leave some multiprocessors idle, and give others two blocks.
constexpr int64_t kEvenSplits = 2;
constexpr int64_t kMinRounds = 2;
constexpr int64_t kBytesInLoad = 16;
constexpr int64_t kBytesInWord = 4;
constexpr int64_t kBytesInBarrier = 8;
// These keep a thread within its registers.
constexpr int64_t kMaxPatchColumns = 16;
constexpr int64_t kMaxPatchTerms = 32;
constexpr int64_t kMaxPatchElements = 128;
constexpr int64_t kWordsInPatch = 16;
constexpr int64_t kMaxColumnsOfSums = 32;
constexpr int64_t kWordsInFlight = 72;
constexpr int64_t kMaxDepth = 4;
// Where the terms are contiguous, a patch has this many columns, over which the loads of the inputs are spread.
constexpr int64_t kColumnsBesideTerms = 4;
// The layout of the weights is read off this many neighbours.
constexpr int64_t kProbedElements = 4;
// An array with at least this share of the weights' elements holds weights, and not their scales.
constexpr int64_t kMaxWeightsInElement = 8;

class Planner {
 public:
  Planner(const Computation& body, int sm, int64_t max_blocks) : body_(body), sm_(sm), max_blocks_(max_blocks) {
    ChoosePatch();
  }

  CudaLaunch Run() const {
    const ElementWriter::Code weights = WriteWeights();
    const ElementWriter::Code inputs = WriteInputs();
    const auto [splits, warps] = ShareTerms();
    const int64_t rounds = CeilDiv(Steps(), splits * warps);
    const int64_t words = std::max<int64_t>(weights.words + RowTiles() * inputs.words, 1);
    const int64_t depth = CeilDiv(rounds, CeilDiv(rounds, std::clamp<int64_t>(kWordsInFlight / words, 1, kMaxDepth)));

    std::string text =
        Cat("struct Product {\nstatic constexpr u32 kColumns = ", sides_.columns, ", kTerms = ", sides_.terms,
            ";\nstatic constexpr int kRows = ", sides_.rows, ", kDots = ", dots_.size());
    Append(text, ", kPatchColumns = ", patch_columns_, ", kPatchTerms = ", patch_terms_, ", kRegisters = ", Registers(),
           ", kWarps = ", warps, ", kSplits = ", splits, ", kDepth = ", depth,
           ", kWeightWords = ", std::max(weights.words, 1), ", kInputWords = ", std::max(inputs.words, 1), ";\n");
    const auto define = [&](std::string_view signature, std::string_view statements) {
      Append(text, "static __device__ __forceinline__ void ", signature, " {\n", statements, "}\n");
    };
    define("LoadWeights(u8* const* arrays, u32 matrix, u32 patch, u32 column, u32* words)", weights.loads);
    define("Weights(const u32* words, u32 matrix, u32 patch, u32 column, u32* registers)", weights.values);
    define("LoadInputs(u8* const* arrays, u32 matrix, u32 patch, u32 row, u32* words)", inputs.loads);
    define("Inputs(const u32* words, u32 matrix, u32 patch, u32 row, u32* registers)", inputs.values);
    define("Mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1)", Cat(type_ == Type::kF32   ? "MmaTf32"
                                                                        : type_ == Type::kF16 ? "MmaF16"
                                                                                              : "MmaBF16",
                                                                        "(c, a, b0, b1);\n"));
    define("Finish(u8* const* arrays, u32 matrix, u32 row, u32 column, const float* sums)", WriteEpilogue());

    const int64_t sums = ColumnsOfSums() * kRowsInMma * kPatchesAcross;
    CudaLaunch launch{.header = "backends/gemv/gemv.cuh",
                      .definitions = text + "};",
                      .function = "gemv::Multiply<Product>",
                      .blocks = Tiles() * splits,
                      .threads = warps * kWarpSize,
                      .dynamic_shared_bytes = (warps + 1) * sums * kBytesInWord + kBytesInBarrier,
                      .resident_blocks = static_cast<int>(kWarpsInMultiprocessor / warps),
                      .cluster_blocks = static_cast<int>(splits),
                      .starts_early = sm_ >= kMinSmForClusters};
    for (int buffer = 0; buffer <= std::ssize(body_.parameters); ++buffer) launch.arguments.push_back({buffer});
    return launch;
  }

 private:
  static Values DotsOf(const Computation& body) {
    Values dots;
    for (Value value = 0; value < body.size(); ++value) {
      if (body[value].opcode == Opcode::kDot) dots.push_back(value);
    }
    return dots;
  }

  int64_t RowTiles() const { return CeilDiv(sides_.rows, kRowsInMma); }
  int64_t TermsInRegister() const { return kBytesInWord / ByteWidth(type_); }
  int64_t Registers() const { return patch_terms_ / TermsInRegister(); }

  int64_t ColumnsOfSums() const { return std::ssize(dots_) * RowTiles() * patch_columns_; }
  int64_t Tiles() const { return sides_.batch * CeilDiv(sides_.columns, kPatchesAcross * patch_columns_); }
  int64_t Steps() const { return CeilDiv(sides_.terms, kPatchesDown * patch_terms_); }

  // Returns the blocks of a cluster, and the warps of a block. A block that is alone on its multiprocessor fills it.
  std::pair<int64_t, int64_t> ShareTerms() const {
    const auto has_work_for = [&](int64_t warps) { return warps * kMinRounds <= Steps(); };
    int64_t splits = 1;
    while (sm_ >= kMinSmForClusters && splits < kMaxSplits && 2 * splits * Tiles() <= max_blocks_ &&
           has_work_for(2 * splits * kWarps))
      splits *= 2;
    const bool fills = splits <= kEvenSplits && splits * Tiles() <= max_blocks_ && dots_.size() == 1 &&
                       2 * ColumnsOfSums() <= kMaxColumnsOfSums && has_work_for(splits * kWarpsInMultiprocessor);
    return {splits, fills ? kWarpsInMultiprocessor : kWarps};
  }

  // Returns the bytes over which a few weights are spread that lie this far apart.
  int64_t SpanOf(int64_t term_step, int64_t column_step) const {
    ElementWriter writer(body_, sm_);
    for (int64_t i = 0; i < kProbedElements; ++i)
      writer.Element(sides_.weights, sides_.WeightAt(0, i * term_step, i * column_step));
    return std::max<int64_t>(writer.SpanOfLargestArray(), 1);
  }

  // A patch is one load long in the direction in which the weights are contiguous. It is narrower where that gives
  // enough tiles to do with small clusters.
  void ChoosePatch() {
    const int64_t along_terms = SpanOf(1, 0);
    const int64_t along_columns = SpanOf(0, 1);
    const auto in_load = static_cast<int64_t>(
        std::bit_floor<uint64_t>(kBytesInLoad * kProbedElements / std::min(along_terms, along_columns)));
    const int64_t min_terms = 2 * TermsInRegister();
    const auto max_columns =
        static_cast<int64_t>(std::bit_floor<uint64_t>(kMaxColumnsOfSums / (std::ssize(dots_) * RowTiles())));
    if (along_terms < along_columns) {
      patch_terms_ = std::clamp(in_load, min_terms, kMaxPatchTerms);
      patch_columns_ = kColumnsBesideTerms / std::ssize(dots_);
      if (kEvenSplits * Tiles() <= max_blocks_) patch_columns_ = 2;
    } else {
      patch_terms_ = min_terms;
      patch_columns_ = std::clamp<int64_t>(in_load, 2, std::min(kMaxPatchColumns, max_columns));
      if (patch_columns_ == in_load && in_load > 2 && 2 * kEvenSplits * Tiles() <= max_blocks_) patch_columns_ /= 2;
    }
    patch_terms_ = std::gcd(patch_terms_, sides_.terms);
    pairs_neighbours_ = in_load * ByteWidth(type_) == kBytesInLoad;
    while (patch_terms_ < kMaxPatchTerms && sides_.terms % (2 * patch_terms_) == 0 &&
           2 * patch_terms_ * patch_columns_ <= kMaxPatchElements && WriteWeights().streamed_words < kWordsInPatch) {
      patch_terms_ *= 2;
    }
  }

  Index FirstTerm(ElementWriter& writer) const {
    return writer.Variable("patch", sides_.terms / patch_terms_ - 1) * patch_terms_;
  }

  // Returns statements that set the registers from `first` on to the terms of a patch. `position_of` takes a term.
  std::string WriteTerms(ElementWriter& writer, Value operand, const Index& first_term, int64_t first,
                         const std::function<Index(const Index&)>& position_of) const {
    if (body_[Unwidened(body_, operand)].type() == type_) operand = Unwidened(body_, operand);
    std::string text;
    for (int64_t number = 0; number < Registers(); ++number) {
      const Index term = first_term + number * (pairs_neighbours_ ? TermsInRegister() : 1);
      Append(text, "registers[", first + number, "] = ",
             type_ == Type::kF32 ? Cat("gemv::ToTf32(", writer.Element(operand, position_of(term)), ")")
                                 : writer.Pair(operand, position_of(term),
                                               position_of(term + (pairs_neighbours_ ? 1 : Registers())), type_),
             ";\n");
    }
    return text;
  }

  ElementWriter::Code WriteWeights() const {
    ElementWriter writer(body_, sm_);
    const Index matrix = writer.Variable("matrix", sides_.batch - 1);
    const Index first_term = FirstTerm(writer);
    const int64_t unit = std::gcd(patch_columns_, sides_.columns);
    const Index first_column = writer.Variable(Cat("column / ", unit), (sides_.columns - patch_columns_) / unit) * unit;
    std::string registers;
    for (int64_t number = 0; number < std::ssize(dots_) * patch_columns_; ++number) {
      const FewRows product(body_, body_[dots_[number / patch_columns_]]);
      registers += WriteTerms(writer, product.weights, first_term, number * Registers(), [&](const Index& term) {
        return product.WeightAt(matrix, term, first_column + number % patch_columns_);
      });
    }
    ElementWriter::Code code = writer.Finish(sides_.batch * sides_.terms * sides_.columns / kMaxWeightsInElement);
    code.values += registers;
    return code;
  }

  ElementWriter::Code WriteInputs() const {
    ElementWriter writer(body_, sm_);
    const Index matrix = writer.Variable("matrix", sides_.batch - 1);
    const Index first_term = FirstTerm(writer);
    const Index row = writer.Variable("row", sides_.rows - 1);
    std::string registers;
    for (int64_t number = 0; number < std::ssize(dots_); ++number) {
      const FewRows product(body_, body_[dots_[number]]);
      registers += WriteTerms(writer, product.inputs, first_term, number * Registers(),
                              [&](const Index& term) { return product.InputAt(matrix, row, term); });
    }
    ElementWriter::Code code = writer.Finish();
    code.values += registers;
    return code;
  }

  std::string WriteEpilogue() const {
    ElementWriter writer(body_, sm_);
    const Index matrix = writer.Variable("matrix", sides_.batch - 1);
    const Index row = writer.Variable("row", sides_.rows - 1);
    const Index position = sides_.ResultAt(matrix, row, writer.Variable("column", sides_.columns - 1));
    for (size_t number = 0; number < dots_.size(); ++number) writer.Define(dots_[number], Cat("sums[", number, "]"));
    const Type type = body_[body_.results[0]].type();
    const std::string result = writer.Element(body_.results[0], position);
    const ElementWriter::Code code = writer.Finish();
    return Cat("u32 words[", std::max(code.words, 1), "];\n", code.loads, code.values, "reinterpret_cast<",
               CudaStoredType(type), "*>(arrays[", body_.parameters.size(), "])[", writer.Spell(position),
               "] = ", CudaStoredOfValue(type, result), ";\n");
  }

  const Computation& body_;
  const int sm_;
  const int64_t max_blocks_;
  const Values dots_ = DotsOf(body_);
  const FewRows sides_{body_, body_[dots_[0]]};  // Those of the first dot. The second has the same sizes.
  const Type type_ = *TensorCoreTypeOf(body_, body_[dots_[0]]);
  int64_t patch_columns_ = 0;
  int64_t patch_terms_ = 0;
  // Whether a register has neighbouring terms. If not, they are half a patch apart, which puts narrow weights at the
  // same bits of their words.
  bool pairs_neighbours_ = true;
};

}  // namespace

CudaLaunch PlanGemv(const Computation& body, int sm, int64_t max_blocks) { return Planner(body, sm, max_blocks).Run(); }

}  // namespace hlofarm::backends
