// Binds Fourier transforms to cuFFT, which is opened on first need.
#include <cufftXt.h>

#include <map>

#include "runtime/calls/fft/fft_calls.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/shared_library.h"

#define HF_CUFFT_FUNCTIONS(X) \
  X(cufftCreate)              \
  X(cufftDestroy)             \
  X(cufftMakePlanMany64)      \
  X(cufftSetAutoAllocation)   \
  X(cufftSetStream)           \
  X(cufftSetWorkArea)         \
  X(cufftXtExec)

// Calls a function of the table `api_`, and returns its error with its name.
#define HF_CUFFT(function, ...) HF_RETURN_IF_ERROR(Check(#function, api_.function(__VA_ARGS__)))

namespace hlofarm::runtime {
namespace {

struct Api {
  HF_CUFFT_FUNCTIONS(HF_DECLARE_FUNCTION)
};

absl::StatusOr<Api> OpenApi() {
  const std::string name = Cat("libcufft.so.", CUFFT_VER_MAJOR);
  HF_ASSIGN_OR_RETURN(
      const SharedLibrary library,
      SharedLibrary::Open(CudaLibraryNames(name), Cat("install cuFFT ", CUFFT_VER_MAJOR, ", or set CUDA_HOME")));
  Api table;
  HF_CUFFT_FUNCTIONS(HF_FIND_FUNCTION)
  return table;
}

absl::Status Check(std::string_view function, cufftResult result) {
  if (result == CUFFT_SUCCESS) return absl::OkStatus();
  if (result == CUFFT_ALLOC_FAILED) return absl::ResourceExhaustedError(Cat(function, " ran out of memory"));
  return Internal(function, " failed with the status ", static_cast<int>(result));
}

cufftType TypeOf(const FftProblem& problem) {
  const bool is_double = problem.type == Type::kF64;
  if (!problem.is_real) return is_double ? CUFFT_Z2Z : CUFFT_C2C;
  if (problem.is_inverse) return is_double ? CUFFT_Z2D : CUFFT_C2R;
  return is_double ? CUFFT_D2Z : CUFFT_R2C;
}

// The plans of one stream. Only a device can say how large a plan's work area is, so that is no part of the artifact's
// scratch. The plans run one at a time, and share the largest area so far.
class Cufft {
 public:
  static absl::StatusOr<std::shared_ptr<Cufft>> Open(Stream& stream) {
    HF_RETURN_IF_ERROR(OpenCufft());
    return std::make_shared<Cufft>(stream);
  }

  explicit Cufft(Stream& stream) : stream_(stream) {}
  Cufft(const Cufft&) = delete;
  Cufft& operator=(const Cufft&) = delete;
  ~Cufft() {
    for (const cufftHandle handle : handles_) api_.cufftDestroy(handle);
  }

  absl::StatusOr<Action> Bind(const FftProblem& problem, std::byte* in, std::byte* out) {
    const std::string key = Encode(TypeOf(problem), problem.batch, problem.lengths);
    if (!plans_.contains(key)) {
      HF_ASSIGN_OR_RETURN(Plan plan, MakePlan(problem));
      plans_.emplace(key, std::move(plan));
    }
    const int direction = problem.is_inverse ? CUFFT_INVERSE : CUFFT_FORWARD;
    return [this, handle = plans_.at(key).handle, in, out, direction] {
      HF_CUFFT(cufftXtExec, handle, in, out, direction);
      return absl::OkStatus();
    };
  }

 private:
  struct Plan {
    cufftHandle handle = 0;
    Buffer work_area;
  };

  absl::StatusOr<Plan> MakePlan(const FftProblem& problem) {
    cufftHandle handle = 0;
    HF_CUFFT(cufftCreate, &handle);
    handles_.push_back(handle);
    HF_CUFFT(cufftSetAutoAllocation, handle, 0);
    std::vector<long long> lengths(problem.lengths.begin(), problem.lengths.end());
    size_t bytes = 0;
    // Without embeddings the arrays are dense, and the strides and distances do not count.
    HF_CUFFT(cufftMakePlanMany64, handle, std::ssize(lengths), lengths.data(), nullptr, 1, 0, nullptr, 1, 0,
             TypeOf(problem), problem.batch, &bytes);
    if (bytes > work_area_.bytes()) {
      HF_ASSIGN_OR_RETURN(work_area_, stream_.AllocateTemporary(static_cast<int64_t>(bytes)));
    }
    if (bytes > 0) HF_CUFFT(cufftSetWorkArea, handle, work_area_.data());
    HF_CUFFT(cufftSetStream, handle, static_cast<cudaStream_t>(stream_.native()));
    return Plan{handle, work_area_};
  }

  const Api& api_ = *OpenOnce<OpenApi>();
  Stream& stream_;
  std::vector<cufftHandle> handles_;
  std::map<std::string, Plan> plans_;
  Buffer work_area_;
};

}  // namespace

absl::Status OpenCufft() { return OpenOnce<OpenApi>().status(); }

absl::StatusOr<Action> CufftTransform::Bind(const artifact::ExternalCall& /*call*/, const CallSite& site) const {
  HF_ASSIGN_OR_RETURN(Cufft* const library, site.context.Get<Cufft>());
  return library->Bind(problem, site.At(in), site.At(out));
}

}  // namespace hlofarm::runtime
