// Calls cuSOLVER between kernels that turn the row-major arrays into its column-major ones, and back.
#include "backends/cuda_source.h"
#include "backends/matrix_backend.h"
#include "runtime/calls/cusolver/cusolver_calls.h"

namespace hlofarm::backends {
namespace {

// With more matrices, a call for each loses to any rival, and measuring it would hold the GPU for many seconds.
constexpr int64_t kMaxPromisingCalls = 64;

using artifact::Place;
using runtime::CusolverMethod;
using runtime::MatrixProblem;
using runtime::Routine;

// These two are those of copies.cuh.
constexpr int64_t kCopyThreads = 256;
constexpr int64_t kTileSide = 32;
// The batched LU gives each matrix few threads, so it needs a matrix for every so many rows.
constexpr int64_t kMaxRowsPerBatchedMatrix = 128;
// sytrd takes one matrix at a time. The host is as quick on a smaller one. The expansion takes a whole batch at once,
// so it is quicker on more matrices, unless each is large enough to bound it by memory.
constexpr int64_t kMinRowsToReduce = 64;
constexpr int64_t kMaxSmallMatricesToReduce = 2;
constexpr int64_t kLargeMatrixBytes = 16 << 20;
// gesvdj rejects a matrix of many millions of rows, however narrow it is.
constexpr int64_t kMaxJacobiRows = 1 << 20;

// What a copy does. copies.cuh explains the fields.
struct Copy {
  bool transposes = true;
  bool conjugates = false;
  bool screens = false;
  bool spoils = false;
  int64_t first_diagonal = INT32_MIN;
  int64_t last_diagonal = INT32_MAX;

  Copy Within(bool lower) const {
    Copy copy = *this;
    (lower ? copy.last_diagonal : copy.first_diagonal) = 0;
    return copy;
  }
};

Shape Transposed(const Shape& matrix) { return {matrix.type, {matrix.dims[1], matrix.dims[0]}}; }

// The steps of one computation, before their kernels are compiled.
struct Plan {
  std::vector<std::variant<CudaLaunch, artifact::ComputationStep>> steps;
  artifact::ExternalCall call;  // It is also among the steps.
  int64_t scratch_bytes = 0;
};

// Makes the plan for one problem.
class Planner {
 public:
  Planner(const MatrixProblem& problem, CusolverMethod method, std::vector<Place> arrays)
      : problem_(problem),
        shapes_(problem.Shapes()),
        arrays_(std::move(arrays)),
        statuses_(Scratch({Type::kS32, {2}})),
        call_{problem, method, arrays_, statuses_} {}

  Plan Run() && {
    switch (problem_.routine) {
      using enum Routine;
      case kCholesky: Cholesky(); break;
      case kLu: Lu(); break;
      case kHouseholderProduct: InPlace(0, 2); break;
      case kApplyReflectors:
        CopyOperand(0, {});
        InPlace(2, 3);
        break;
      case kTriangularSolve: TriangularSolve(); break;
      case kTridiagonal: Tridiagonal(); break;
      case kTridiagonalSolve: TridiagonalSolve(); break;
      case kEigh: Eigh(); break;
      case kSvd: Svd(); break;
      default: InPlace(0, 1); break;
    }
    return std::move(plan_);
  }

 private:
  // Returns room for an array of this shape for each matrix.
  Place Scratch(const Shape& shape) {
    const Place place{static_cast<int>(arrays_.size()), RoundUp(plan_.scratch_bytes, options::kGpuBufferAlignment)};
    plan_.scratch_bytes = place.offset + problem_.batch * shape.Bytes();
    return place;
  }

  void Launch(std::string definitions, std::string function, std::vector<Place> arguments, int64_t blocks,
              std::string header = "backends/cusolver/copies.cuh") {
    plan_.steps.emplace_back(CudaLaunch{std::move(header), std::move(definitions), std::move(function),
                                        std::move(arguments), blocks, kCopyThreads});
  }

  void MapIntegers(Place integers, int64_t for_each_matrix, int scale, int addend) {
    const int64_t count = problem_.batch * for_each_matrix;
    Launch("", Cat("MapIntegers<", count, ", ", scale, ", ", addend, ">"), {integers}, CeilDiv(count, kCopyThreads));
  }
  void ClearStatuses() { MapIntegers(statuses_, 2, /*scale=*/0, /*addend=*/0); }

  // `shape` is that of a row-major matrix at `from`.
  void AddCopy(Place from, const Shape& shape, Place to, const Copy& copy) {
    const std::string definition =
        Cat("struct Copy {\n  using Number = ", CudaNumberType(shape.type),
            ";\n  static constexpr s64 kBatch = ", problem_.batch, ", kRows = ", shape.dims[0],
            ", kColumns = ", shape.dims[1], ", kFirstDiagonal = ", copy.first_diagonal,
            ", kLastDiagonal = ", copy.last_diagonal, ";\n  static constexpr bool kConjugates = ", int{copy.conjugates},
            ", kScreens = ", int{copy.screens}, ", kSpoils = ", int{copy.spoils}, ";\n};");
    if (copy.transposes && !Contains(shape.dims, 1)) {
      Launch(definition, "TransposeMatrices<Copy>", {from, to, statuses_},
             problem_.batch * CeilDiv(shape.dims[0], kTileSide) * CeilDiv(shape.dims[1], kTileSide));
    } else {
      Launch(definition, "CopyMatrices<Copy>", {from, to, statuses_},
             CeilDiv(problem_.batch * shape.Count(), kCopyThreads));
    }
  }

  // Gives the library a copy of an operand.
  void CopyOperand(int operand, const Copy& copy) {
    call_.arrays[operand] = Scratch(shapes_[operand]);
    AddCopy(arrays_[operand], shapes_[operand], call_.arrays[operand], copy);
  }

  // Returns the memory in which the library can compute a result that `copy` then finishes.
  Place WorkingPlace(int result, const Copy& copy) {
    const Dims& dims = shapes_[result].dims;
    return !copy.transposes || dims[0] == dims[1] || Contains(dims, 1) ? arrays_[result] : Scratch(shapes_[result]);
  }
  void FinishResult(int result, Place computed, const Copy& copy) {
    AddCopy(computed, copy.transposes ? Transposed(shapes_[result]) : shapes_[result], arrays_[result], copy);
  }

  void Call() {
    const bool waits = problem_.iterates() || problem_.routine == Routine::kTridiagonal ||
                       problem_.routine == Routine::kTridiagonalSolve;
    plan_.call =
        waits ? runtime::MakeExternalCall(runtime::CusolverWaitingCall{call_}) : runtime::MakeExternalCall(call_);
    plan_.steps.emplace_back(plan_.call);
  }

  // Calls the library on a copy of the operand, which then becomes the result.
  void InPlace(int operand, int result, const Copy& before = {}, const Copy& after = {}) {
    call_.arrays[result] = WorkingPlace(result, after);
    AddCopy(arrays_[operand], shapes_[operand], call_.arrays[result], before);
    Call();
    FinishResult(result, call_.arrays[result], after);
  }

  // The library is quicker on a lower triangle, and that is how it sees a row-major upper one.
  void Cholesky() {
    call_.problem.lower = true;
    ClearStatuses();
    InPlace(0, 1, Copy{.transposes = problem_.lower, .screens = true}.Within(problem_.lower),
            Copy{.transposes = problem_.lower, .spoils = true}.Within(/*lower=*/false));
  }

  void Eigh() {
    call_.problem.lower = true;
    ClearStatuses();
    InPlace(0, 1,
            Copy{.transposes = problem_.lower, .conjugates = !problem_.lower, .screens = true}.Within(problem_.lower),
            {.spoils = true});
    FinishResult(2, arrays_[2], {.spoils = true});
  }

  // The library may drop a NaN. Its info only says that the matrix is singular, which is no failure.
  void Lu() {
    call_.infos = Scratch({Type::kS32, {1}});
    ClearStatuses();
    InPlace(0, 1, {.screens = true}, {.spoils = true});
    MapIntegers(arrays_[2], shapes_[2].Count(), /*scale=*/1, /*addend=*/-1);
  }

  // The library sees the triangle transposed. Seeing the other matrix so too turns the side around and needs no
  // kernels, but a few right-hand sides are solved more quickly as columns.
  void TriangularSolve() {
    call_.problem.lower = !problem_.lower;
    if (problem_.left_side && !problem_.conjugates && problem_.right_hand_sides < problem_.rows) {
      call_.problem.transposes = !problem_.transposes;
      return InPlace(1, 2);
    }
    call_.problem.left_side = !problem_.left_side;
    plan_.steps.emplace_back(artifact::CopyBytesStep{arrays_[1], arrays_[2], problem_.batch * shapes_[2].Bytes()});
    Call();
  }

  // The library works in the scratch, on a scaled lower triangle.
  void Tridiagonal() {
    const Place largest = Scratch({Type::kS32, {1}});
    for (size_t result = 1; result < shapes_.size(); ++result) call_.arrays[result] = Scratch(shapes_[result]);
    call_.problem.lower = true;
    const auto launch = [&](std::string_view function, std::vector<Place> arguments) {
      Launch(Cat("using Matrices = Triangles<", CudaNumberType(problem_.type), ", ", problem_.batch, ", ",
                 problem_.rows, ", ", int{problem_.lower}, ">;"),
             Cat(function, "<Matrices>"), std::move(arguments),
             CeilDiv(problem_.batch * shapes_[0].Count(), kCopyThreads), "backends/cusolver/tridiagonal.cuh");
    };
    const std::vector<Place>& work = call_.arrays;
    MapIntegers(largest, 1, /*scale=*/0, /*addend=*/0);
    launch("FindLargestExponents", {arrays_[0], largest});
    launch("ScaleTriangles", {arrays_[0], largest, work[1]});
    Call();
    launch("FinishTridiagonal",
           {arrays_[0], largest, work[1], work[2], work[3], work[4], arrays_[1], arrays_[2], arrays_[3], arrays_[4]});
  }

  // cuSPARSE wants zeros at the diagonals' unused ends. It does not report a zero pivot, but divides by it.
  void TridiagonalSolve() {
    ClearStatuses();
    CopyOperand(0, {.first_diagonal = 1});
    CopyOperand(2, {.last_diagonal = problem_.rows - 2});
    InPlace(3, 4, {}, {.screens = true});
    FinishResult(4, arrays_[4], {.transposes = false, .spoils = true});
  }

  // The library takes no wide matrix, so it gets that as its transpose, and U and V change places.
  void Svd() {
    const bool is_tall = problem_.rows >= problem_.columns;
    const bool gives_adjoint = call_.method == CusolverMethod::kEach;
    call_.problem.rows = problem_.long_side();
    call_.problem.columns = problem_.short_side();
    ClearStatuses();
    CopyOperand(0, {.transposes = is_tall, .screens = true});
    const std::pair<int, Copy> vectors[] = {
        {is_tall ? 2 : 3, {.transposes = is_tall, .spoils = true}},
        {is_tall ? 3 : 2, {.transposes = is_tall == gives_adjoint, .conjugates = !gives_adjoint, .spoils = true}}};
    const int sides = problem_.left_vectors ? 2 : 0;
    for (int i = 0; i < sides; ++i) call_.arrays[2 + i] = WorkingPlace(vectors[i].first, vectors[i].second);
    Call();
    FinishResult(1, arrays_[1], {.spoils = true});
    for (int i = 0; i < sides; ++i) FinishResult(vectors[i].first, call_.arrays[2 + i], vectors[i].second);
  }

  const MatrixProblem problem_;
  const std::vector<Shape> shapes_;
  const std::vector<Place> arrays_;
  Plan plan_;
  const Place statuses_;
  runtime::CusolverCall call_;
};

CusolverMethod DefaultMethod(const MatrixProblem& problem) {
  if (problem.routine == Routine::kSvd)
    return problem.long_side() <= kMaxJacobiRows ? CusolverMethod::kJacobi : CusolverMethod::kEach;
  const bool has_few_threads = problem.routine == Routine::kLu;
  const bool suits_batch =
      problem.batch > 1 && (!has_few_threads || problem.long_side() <= kMaxRowsPerBatchedMatrix * problem.batch);
  return suits_batch && CusolverOffers(problem, CusolverMethod::kBatched) ? CusolverMethod::kBatched
                                                                          : CusolverMethod::kEach;
}

class Cusolver final : public MatrixBackend {
 public:
  Cusolver() : MatrixBackend({.name = "cusolver", .device = options::DeviceKind::kCuda, .compiles_kernels = true}) {}

  std::vector<Config> ListConfigs(const CompileUnit& unit) const override {
    using enum CusolverMethod;
    const MatrixProblem problem = ProblemOf(unit);
    const bool each_may_win = problem.routine != Routine::kSvd && problem.batch <= kMaxPromisingCalls;
    // The batched factorizations and solves give a large matrix too few threads.
    const bool batched_may_win = problem.batch > 1 || problem.iterates();
    std::vector<Config> configs;
    for (const auto& [method, name] : {std::pair(kEach, "each"), {kBatched, "batched"}, {kJacobi, "jacobi"}}) {
      if (!CusolverOffers(problem, method)) continue;
      configs.insert(
          method == DefaultMethod(problem) ? configs.begin() : configs.end(),
          {.name = name, .promising = method == kEach ? each_may_win : batched_may_win, .settings = Encode(method)});
    }
    return configs;
  }

  absl::StatusOr<BuiltComputation> Compile(const CompileUnit& unit, const Config& config,
                                           BuildContext& context) const override {
    const Plan plan = PlanOf(unit, config);
    BuiltComputation built{.compiled = {.scratch_bytes = plan.scratch_bytes}};
    for (const auto& step : plan.steps) {
      if (const auto* launch = std::get_if<CudaLaunch>(&step)) {
        HF_RETURN_IF_ERROR(AddCudaLaunch(name(), *launch, unit.target(), context, built));
      } else {
        built.compiled.steps.push_back(std::get<artifact::ComputationStep>(step));
      }
    }
    return built;
  }

  std::vector<artifact::ExternalCall> ListExternalCalls(const CompileUnit& unit, const Config& config) const override {
    return {PlanOf(unit, config).call};
  }

 private:
  static Plan PlanOf(const CompileUnit& unit, const Config& config) {
    const MatrixProblem problem = ProblemOf(unit);
    return Planner(problem, config.SettingsAs<CusolverMethod>(), ArraysOf(problem)).Run();
  }

  std::optional<options::Refusal> RefusesProblem(const MatrixProblem& problem,
                                                 const options::Target& /*target*/) const override {
    if (problem.routine == Routine::kTridiagonal &&
        (problem.rows < kMinRowsToReduce ||
         (problem.batch > kMaxSmallMatricesToReduce && problem.Shapes()[0].Bytes() < kLargeMatrixBytes))) {
      return MakeRefusal(options::Refusal::Kind::kRefusedShape, "it would reduce small matrices one by one");
    }
    if (CusolverOffers(problem, CusolverMethod::kEach)) return std::nullopt;
    return MakeRefusal(options::Refusal::Kind::kRefusedOp, "it has no ", Name(problem.routine), " of this size");
  }
};

}  // namespace

const Backend& CusolverBackend() {
  static const Cusolver backend;
  return backend;
}

}  // namespace hlofarm::backends
