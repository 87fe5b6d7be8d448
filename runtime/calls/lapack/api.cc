#include "runtime/calls/lapack/api.h"

#include <cstdlib>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "runtime/cpu/pool.h"
#include "runtime/device/compatibility.h"
#include "runtime/shared_library.h"

namespace hlofarm::runtime {
namespace {

constexpr char kCoreVariable[] = "OPENBLAS_CORETYPE";
constexpr int kBuiltWithOpenMp = 2;

// OpenBLAS chooses its kernels by the CPU's model, and takes those of 2004 for a model that is newer than itself.
const char* CoreByFeatures() {
  if (HostHasCpuFeature("avx512vl") && HostHasCpuFeature("avx512bw") && HostHasCpuFeature("avx512dq"))
    return "SkylakeX";
  if (HostHasCpuFeature("avx2") && HostHasCpuFeature("fma")) return __builtin_cpu_is("amd") ? "Zen" : "Haswell";
  return nullptr;
}

absl::StatusOr<SharedLibrary> OpenOpenBlas() {
  HF_RETURN_IF_ERROR(OpenPool());
  const char* const core = std::getenv(kCoreVariable) == nullptr ? CoreByFeatures() : nullptr;
  if (core != nullptr) setenv(kCoreVariable, core, /*replace=*/0);
  const absl::Cleanup restore = [core] {
    if (core != nullptr) unsetenv(kCoreVariable);
  };
  // Where Debian has several builds, the bare name finds one with threads of its own.
  return SharedLibrary::Open({"/usr/lib/x86_64-linux-gnu/openblas-openmp/libopenblas.so.0", "libopenblas.so.0"},
                             "install OpenBLAS (Debian's package libopenblas0-openmp)");
}

absl::StatusOr<std::map<Type, Lapack>> OpenTables() {
  HF_ASSIGN_OR_RETURN(const SharedLibrary library, OpenOpenBlas());
  int (*kind_of_threads)() = nullptr;
  HF_RETURN_IF_ERROR(library.Find("openblas_get_parallel", kind_of_threads));
  std::map<Type, Lapack> tables;
  for (const auto& [type, letter] :
       {std::pair(Type::kF32, "s"), {Type::kF64, "d"}, {Type::kC64, "c"}, {Type::kC128, "z"}}) {
    Lapack& table = tables[type];
    if (kind_of_threads() == kBuiltWithOpenMp)
      HF_RETURN_IF_ERROR(library.Find("omp_set_num_threads", table.set_threads));
#define HF_FIND_SUBROUTINE(real, complex) \
  HF_RETURN_IF_ERROR(library.Find(Cat(letter, IsComplex(type) ? #complex : #real, "_").c_str(), table.real.address));
    HF_LAPACK_FUNCTIONS(HF_FIND_SUBROUTINE)
    const bool is_single = RealType(type) == Type::kF32;
    HF_RETURN_IF_ERROR(library.Find(is_single ? "sbdsdc_" : "dbdsdc_", table.bdsdc.address));
    HF_RETURN_IF_ERROR(library.Find(is_single ? "sstedc_" : "dstedc_", table.stedc.address));
  }
  return tables;
}

}  // namespace

absl::StatusOr<const Lapack*> Lapack::For(Type type) {
  const auto& tables = OpenOnce<OpenTables>();
  HF_RETURN_IF_ERROR(tables.status());
  return &tables->at(type);
}

}  // namespace hlofarm::runtime
