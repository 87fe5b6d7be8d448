// The functions of cuSOLVER, cuBLAS and cuSPARSE that are used.
#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <cusparse.h>

#include <map>

#include "base/element_type.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/shared_library.h"

#define HF_CUSOLVER_FUNCTIONS(X)       \
  X(cublasCreate)                      \
  X(cublasDestroy)                     \
  X(cublasSetStream)                   \
  X(cublasSetWorkspace)                \
  X(cusolverDnCreate)                  \
  X(cusolverDnCreateGesvdjInfo)        \
  X(cusolverDnCreateParams)            \
  X(cusolverDnDestroy)                 \
  X(cusolverDnDestroyGesvdjInfo)       \
  X(cusolverDnDestroyParams)           \
  X(cusolverDnSetStream)               \
  X(cusolverDnXsyevBatched)            \
  X(cusolverDnXsyevBatched_bufferSize) \
  X(cusparseCreate)                    \
  X(cusparseDestroy)                   \
  X(cusparseSetStream)

// These have a letter for their type after the prefix, and then one name for real numbers and one for complex ones.
#define HF_CUSOLVER_TYPED_FUNCTIONS(X)                \
  X(cublas, getrfBatched, getrfBatched)               \
  X(cublas, trsmBatched, trsmBatched)                 \
  X(cublas, trsm_v2, trsm_v2)                         \
  X(cublas, trsv_v2, trsv_v2)                         \
  X(cusolverDn, geqrf, geqrf)                         \
  X(cusolverDn, geqrf_bufferSize, geqrf_bufferSize)   \
  X(cusolverDn, gesvd, gesvd)                         \
  X(cusolverDn, gesvd_bufferSize, gesvd_bufferSize)   \
  X(cusolverDn, gesvdj, gesvdj)                       \
  X(cusolverDn, gesvdj_bufferSize, gesvdj_bufferSize) \
  X(cusolverDn, getrf, getrf)                         \
  X(cusolverDn, getrf_bufferSize, getrf_bufferSize)   \
  X(cusolverDn, orgqr, ungqr)                         \
  X(cusolverDn, orgqr_bufferSize, ungqr_bufferSize)   \
  X(cusolverDn, ormqr, unmqr)                         \
  X(cusolverDn, ormqr_bufferSize, unmqr_bufferSize)   \
  X(cusolverDn, potrf, potrf)                         \
  X(cusolverDn, potrfBatched, potrfBatched)           \
  X(cusolverDn, potrf_bufferSize, potrf_bufferSize)   \
  X(cusolverDn, syevd, heevd)                         \
  X(cusolverDn, syevd_bufferSize, heevd_bufferSize)   \
  X(cusolverDn, sytrd, hetrd)                         \
  X(cusolverDn, sytrd_bufferSize, hetrd_bufferSize)   \
  X(cusparse, gtsv2, gtsv2)                           \
  X(cusparse, gtsv2_bufferSizeExt, gtsv2_bufferSizeExt)

namespace hlofarm::runtime {

// The functions for one type of element. They take numbers only by address, so f32's prototypes serve every type.
struct CusolverFunctions {
#define HF_DECLARE_TYPED_FUNCTION(prefix, real, complex) decltype(&::prefix##S##real) real = nullptr;
  HF_CUSOLVER_TYPED_FUNCTIONS(HF_DECLARE_TYPED_FUNCTION)
};

// The entry points of the three libraries. Thread-safe.
struct CusolverApi {
  HF_CUSOLVER_FUNCTIONS(HF_DECLARE_FUNCTION)
  std::map<Type, CusolverFunctions> by_type;

  static const absl::StatusOr<CusolverApi>& Get() { return OpenOnce<Open>(); }

 private:
  static absl::StatusOr<CusolverApi> Open() {
    const std::string name = Cat("libcusolver.so.", CUSOLVER_VER_MAJOR);
    // It depends on the other two, so their functions are found through it.
    HF_ASSIGN_OR_RETURN(
        const SharedLibrary library,
        SharedLibrary::Open(CudaLibraryNames(name), "install cuSOLVER, cuBLAS and cuSPARSE, or set CUDA_HOME"));
    CusolverApi table;
    HF_CUSOLVER_FUNCTIONS(HF_FIND_FUNCTION)
    for (const auto& [type, letter] :
         {std::pair(Type::kF32, "S"), {Type::kF64, "D"}, {Type::kC64, "C"}, {Type::kC128, "Z"}}) {
#define HF_FIND_TYPED_FUNCTION(prefix, real, complex) \
  HF_RETURN_IF_ERROR(                                 \
      library.Find(Cat(#prefix, letter, IsComplex(type) ? #complex : #real).c_str(), table.by_type[type].real));
      HF_CUSOLVER_TYPED_FUNCTIONS(HF_FIND_TYPED_FUNCTION)
    }
    return table;
  }
};

}  // namespace hlofarm::runtime
