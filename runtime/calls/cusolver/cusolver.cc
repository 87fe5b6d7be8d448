// Binds linear algebra to cuSOLVER, cuBLAS and cuSPARSE. Their default math modes never use TF32.
#include <complex>

#include "runtime/calls/cusolver/api.h"
#include "runtime/calls/cusolver/cusolver_calls.h"

// Calls a function of a table, and returns its error with its name.
#define HF_CUSOLVER(table, function, ...) HF_RETURN_IF_ERROR(Check(#function, (table).function(__VA_ARGS__)))

namespace hlofarm::runtime {
namespace {

// Without a workspace of its own, cuBLAS would add allocations to a CUDA graph.
constexpr int64_t kBlasWorkspaceBytes = 4 << 20;

// All three libraries return 0 for success.
absl::Status Check(const char* call, int status) {
  return status == 0 ? absl::OkStatus() : Internal("NVIDIA's ", call, " failed with status ", status);
}

cudaDataType DataType(Type type) {
  if (IsComplex(type)) return type == Type::kC64 ? CUDA_C_32F : CUDA_C_64F;
  return type == Type::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

// Owns the libraries' handles for one stream, and the workspace that its calls use in turn.
struct Handles {
  const CusolverApi& api;
  Stream& stream;
  cusolverDnHandle_t solver = nullptr;
  cusolverDnParams_t parameters = nullptr;
  gesvdjInfo_t jacobi = nullptr;
  cublasHandle_t blas = nullptr;
  cusparseHandle_t sparse = nullptr;
  Buffer blas_workspace;
  Buffer workspace;
  std::vector<std::shared_ptr<void>> owned;

  static absl::StatusOr<std::unique_ptr<Handles>> Open(Stream& stream) {
    HF_RETURN_IF_ERROR(CusolverApi::Get().status());
    auto handles = std::make_unique<Handles>(*CusolverApi::Get(), stream);
    HF_RETURN_IF_ERROR(handles->Create());
    return handles;
  }

  absl::Status Create() {
    auto* const native = static_cast<cudaStream_t>(stream.native());
    HF_CUSOLVER(api, cusolverDnCreate, &solver);
    owned.emplace_back(solver, api.cusolverDnDestroy);
    HF_CUSOLVER(api, cusolverDnSetStream, solver, native);
    HF_CUSOLVER(api, cusolverDnCreateParams, &parameters);
    owned.emplace_back(parameters, api.cusolverDnDestroyParams);
    HF_CUSOLVER(api, cusolverDnCreateGesvdjInfo, &jacobi);
    owned.emplace_back(jacobi, api.cusolverDnDestroyGesvdjInfo);
    HF_CUSOLVER(api, cublasCreate, &blas);
    owned.emplace_back(blas, api.cublasDestroy);
    HF_CUSOLVER(api, cublasSetStream, blas, native);
    HF_ASSIGN_OR_RETURN(blas_workspace, stream.AllocateTemporary(kBlasWorkspaceBytes));
    HF_CUSOLVER(api, cublasSetWorkspace, blas, blas_workspace.data(), kBlasWorkspaceBytes);
    HF_CUSOLVER(api, cusparseCreate, &sparse);
    owned.emplace_back(sparse, api.cusparseDestroy);
    HF_CUSOLVER(api, cusparseSetStream, sparse, native);
    return absl::OkStatus();
  }
};

// One call, bound to addresses. It owns the memory that it uses. Not thread-safe.
class BoundCall {
 public:
  BoundCall(const CusolverCall& call, const CallSite& site, Handles& handles)
      : problem_(call.problem),
        method_(call.method),
        arrays_(call.problem, call.arrays, site),
        infos_(reinterpret_cast<int*>(site.At(call.infos))),
        handles_(handles),
        functions_(handles.api.by_type.at(call.problem.type)) {}

  // Gets the memory. Unlike other libraries' calls it is not run once here, since it works in place.
  absl::Status Prepare() {
    HF_RETURN_IF_ERROR(method_ == CusolverMethod::kBatched ? PrepareBatch() : AskWorkspace());
    host_workspace_.resize(host_bytes_);
    const int64_t bytes = std::max<int64_t>(device_bytes_, int64_t{length_} * ByteWidth(problem_.type));
    if (bytes > handles_.workspace.bytes()) {
      HF_ASSIGN_OR_RETURN(handles_.workspace, handles_.stream.AllocateTemporary(bytes));
    }
    workspace_ = handles_.workspace;
    return absl::OkStatus();
  }

  absl::Status Run() {
    if (method_ == CusolverMethod::kBatched) return RunBatch();
    for (matrix_ = 0; matrix_ < problem_.batch; ++matrix_) HF_RETURN_IF_ERROR(RunMatrix());
    return absl::OkStatus();
  }

 private:
  float* At(int array) const { return arrays_.At<float>(array, matrix_); }
  float* Work() const { return reinterpret_cast<float*>(workspace_.data()); }
  int* Info() const { return infos_ + matrix_; }
  float** Table(int array) const { return reinterpret_cast<float**>(tables_.data()) + array * problem_.batch; }
  // These two are U and V. gesvdj writes them even where they are not asked for.
  float* Left() const { return problem_.left_vectors ? At(2) : reinterpret_cast<float*>(unwanted_[0].data()); }
  float* Right() const { return problem_.left_vectors ? At(3) : reinterpret_cast<float*>(unwanted_[1].data()); }

  const float* One() const {
    static constexpr std::complex<float> kSingle = 1;
    alignas(cuDoubleComplex) static constexpr std::complex<double> kDouble = 1;
    return RealType(problem_.type) == Type::kF32 ? reinterpret_cast<const float*>(&kSingle)
                                                 : reinterpret_cast<const float*>(&kDouble);
  }

  absl::Status PrepareBatch() {
    if (problem_.routine == Routine::kEigh) {
      HF_CUSOLVER(handles_.api, cusolverDnXsyevBatched_bufferSize, handles_.solver, handles_.parameters,
                  CUSOLVER_EIG_MODE_VECTOR, triangle_, n_, type_, At(1), n_, real_type_, At(2), type_, &device_bytes_,
                  &host_bytes_, batch_);
      return absl::OkStatus();
    }
    std::vector<std::byte*> starts;
    for (int array = 0; array < arrays_.size(); ++array) {
      for (int64_t matrix = 0; matrix < batch_; ++matrix) starts.push_back(arrays_.At(array, matrix));
    }
    const std::string_view bytes(reinterpret_cast<const char*>(starts.data()), std::span(starts).size_bytes());
    HF_ASSIGN_OR_RETURN(tables_, handles_.stream.AllocateTemporary(std::ssize(bytes)));
    return handles_.stream.Upload(bytes, tables_.data());
  }

  absl::Status RunBatch() {
    if (problem_.routine == Routine::kCholesky) {
      HF_CUSOLVER(functions_, potrfBatched, handles_.solver, triangle_, n_, Table(1), n_, infos_, batch_);
    } else if (problem_.routine == Routine::kLu) {
      HF_CUSOLVER(functions_, getrfBatched, handles_.blas, n_, Table(1), n_, arrays_.At<int>(2, 0), infos_, batch_);
    } else if (problem_.routine == Routine::kTriangularSolve) {
      HF_CUSOLVER(functions_, trsmBatched, handles_.blas, side_, triangle_, operation_, diagonal_, b_rows_, b_columns_,
                  One(), Table(0), n_, Table(2), b_rows_, batch_);
    } else {
      HF_CUSOLVER(handles_.api, cusolverDnXsyevBatched, handles_.solver, handles_.parameters, CUSOLVER_EIG_MODE_VECTOR,
                  triangle_, n_, type_, At(1), n_, real_type_, At(2), type_, Work(), device_bytes_,
                  host_workspace_.data(), host_bytes_, infos_, batch_);
    }
    return absl::OkStatus();
  }

  absl::Status AskWorkspace() {
    auto* const solver = handles_.solver;
    switch (problem_.routine) {
      using enum Routine;
      case kCholesky: HF_CUSOLVER(functions_, potrf_bufferSize, solver, triangle_, n_, At(1), n_, &length_); break;
      case kLu: HF_CUSOLVER(functions_, getrf_bufferSize, solver, m_, n_, At(1), m_, &length_); break;
      case kQr: HF_CUSOLVER(functions_, geqrf_bufferSize, solver, m_, n_, At(1), m_, &length_); break;
      case kHouseholderProduct:
        HF_CUSOLVER(functions_, orgqr_bufferSize, solver, m_, n_, taus_, At(2), m_, At(1), &length_);
        break;
      case kApplyReflectors:
        HF_CUSOLVER(functions_, ormqr_bufferSize, solver, side_, operation_, b_rows_, b_columns_, taus_, At(0), m_,
                    At(1), At(3), b_rows_, &length_);
        break;
      case kTridiagonal:
        HF_CUSOLVER(functions_, sytrd_bufferSize, solver, triangle_, n_, At(1), n_, At(2), At(3), At(4), &length_);
        break;
      case kTridiagonalSolve:
        HF_CUSOLVER(functions_, gtsv2_bufferSizeExt, handles_.sparse, n_, b_columns_, At(0), At(1), At(2), At(4), n_,
                    &device_bytes_);
        break;
      case kEigh:
        HF_CUSOLVER(functions_, syevd_bufferSize, solver, CUSOLVER_EIG_MODE_VECTOR, triangle_, n_, At(1), n_, At(2),
                    &length_);
        break;
      case kSvd: return AskSvdWorkspace();
      default: break;
    }
    return absl::OkStatus();
  }

  absl::Status RunMatrix() {
    auto* const solver = handles_.solver;
    switch (problem_.routine) {
      using enum Routine;
      case kCholesky: HF_CUSOLVER(functions_, potrf, solver, triangle_, n_, At(1), n_, Work(), length_, Info()); break;
      case kLu:
        HF_CUSOLVER(functions_, getrf, solver, m_, n_, At(1), m_, Work(), arrays_.At<int>(2, matrix_), Info());
        break;
      case kQr: HF_CUSOLVER(functions_, geqrf, solver, m_, n_, At(1), m_, At(2), Work(), length_, Info()); break;
      case kHouseholderProduct:
        HF_CUSOLVER(functions_, orgqr, solver, m_, n_, taus_, At(2), m_, At(1), Work(), length_, Info());
        break;
      case kApplyReflectors:
        HF_CUSOLVER(functions_, ormqr, solver, side_, operation_, b_rows_, b_columns_, taus_, At(0), m_, At(1), At(3),
                    b_rows_, Work(), length_, Info());
        break;
      case kTriangularSolve: return RunTriangularSolve();
      case kTridiagonal:
        HF_CUSOLVER(functions_, sytrd, solver, triangle_, n_, At(1), n_, At(2), At(3), At(4), Work(), length_, Info());
        break;
      case kTridiagonalSolve:
        HF_CUSOLVER(functions_, gtsv2, handles_.sparse, n_, b_columns_, At(0), At(1), At(2), At(4), n_, Work());
        break;
      case kEigh:
        HF_CUSOLVER(functions_, syevd, solver, CUSOLVER_EIG_MODE_VECTOR, triangle_, n_, At(1), n_, At(2), Work(),
                    length_, Info());
        break;
      case kSvd: return RunSvd();
      default: break;
    }
    return absl::OkStatus();
  }

  absl::Status RunTriangularSolve() {
    if (problem_.right_hand_sides == 1 && (problem_.left_side || !problem_.conjugates)) {
      const cublasOperation_t operation = problem_.left_side    ? operation_
                                          : problem_.transposes ? CUBLAS_OP_N
                                                                : CUBLAS_OP_T;
      HF_CUSOLVER(functions_, trsv_v2, handles_.blas, triangle_, operation, diagonal_, n_, At(0), n_, At(2), 1);
    } else {
      HF_CUSOLVER(functions_, trsm_v2, handles_.blas, side_, triangle_, operation_, diagonal_, b_rows_, b_columns_,
                  One(), At(0), n_, At(2), b_rows_);
    }
    return absl::OkStatus();
  }

  absl::Status AskSvdWorkspace() {
    if (method_ == CusolverMethod::kEach) {
      HF_CUSOLVER(functions_, gesvd_bufferSize, handles_.solver, m_, n_, &length_);
      return absl::OkStatus();
    }
    for (int side = 0; side < 2 && !problem_.left_vectors; ++side) {
      const Shape vectors{problem_.type, {side == 0 ? m_ : n_, n_}};
      HF_ASSIGN_OR_RETURN(unwanted_[side], handles_.stream.AllocateTemporary(vectors.Bytes()));
    }
    HF_CUSOLVER(functions_, gesvdj_bufferSize, handles_.solver, svd_mode_, is_thin_, m_, n_, At(0), m_, At(1), Left(),
                m_, Right(), n_, &length_, handles_.jacobi);
    return absl::OkStatus();
  }

  absl::Status RunSvd() {
    if (method_ == CusolverMethod::kEach) {
      const signed char job = !problem_.left_vectors ? 'N' : problem_.full_vectors ? 'A' : 'S';
      HF_CUSOLVER(functions_, gesvd, handles_.solver, job, job, m_, n_, At(0), m_, At(1), Left(), m_, Right(), n_,
                  Work(), length_, nullptr, Info());
    } else {
      HF_CUSOLVER(functions_, gesvdj, handles_.solver, svd_mode_, is_thin_, m_, n_, At(0), m_, At(1), Left(), m_,
                  Right(), n_, Work(), length_, Info(), handles_.jacobi);
    }
    return absl::OkStatus();
  }

  const MatrixProblem problem_;
  const CusolverMethod method_;
  const MatrixArrays arrays_;
  int* const infos_;
  Handles& handles_;
  const CusolverFunctions& functions_;

  // These are the problem in the libraries' terms.
  const int batch_ = static_cast<int>(problem_.batch);
  const int m_ = static_cast<int>(problem_.rows);
  const int n_ = static_cast<int>(problem_.columns);
  const int taus_ = static_cast<int>(problem_.reflectors);
  const int b_rows_ = problem_.left_side ? m_ : static_cast<int>(problem_.right_hand_sides);
  const int b_columns_ = problem_.left_side ? static_cast<int>(problem_.right_hand_sides) : m_;
  const int is_thin_ = problem_.full_vectors ? 0 : 1;
  const cudaDataType type_ = DataType(problem_.type);
  const cudaDataType real_type_ = DataType(RealType(problem_.type));
  const cublasFillMode_t triangle_ = problem_.lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
  const cublasSideMode_t side_ = problem_.left_side ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT;
  const cublasDiagType_t diagonal_ = problem_.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  const cublasOperation_t operation_ = problem_.conjugates   ? CUBLAS_OP_C
                                       : problem_.transposes ? CUBLAS_OP_T
                                                             : CUBLAS_OP_N;
  const cusolverEigMode_t svd_mode_ = problem_.left_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;

  int64_t matrix_ = 0;
  int length_ = 0;  // A function states its workspace either in elements, or in bytes on the device and the host.
  size_t device_bytes_ = 0;
  size_t host_bytes_ = 0;
  Buffer workspace_;
  std::vector<std::byte> host_workspace_;
  Buffer tables_;  // For each array, the address of each matrix.
  Buffer unwanted_[2];
};

}  // namespace

absl::Status CheckHostHasCusolver() { return CusolverApi::Get().status(); }

absl::StatusOr<Action> CusolverCall::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  HF_ASSIGN_OR_RETURN(Handles* const handles, site.context.Get<Handles>());
  auto bound = std::make_shared<BoundCall>(*this, site, *handles);
  HF_RETURN_IF_ERROR(bound->Prepare());
  return [bound = std::move(bound)] { return bound->Run(); };
}

}  // namespace hlofarm::runtime
