#include "runtime/cuda/cuda_kernels.h"

#include <algorithm>
#include <map>

namespace hlofarm::runtime {
namespace {

// Only the floats that a store may add to need their own type. The rest are copied as bits.
CUtensorMapDataType DataTypeOf(Type type) {
  if (type == Type::kF32) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  if (type == Type::kF16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (type == Type::kBF16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  switch (ByteWidth(type)) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUtensorMapSwizzle SwizzleOf(int bytes) {
  switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

absl::Status EncodeMap(const CudaDriver& driver, const artifact::TensorMap& map, void* address, CUtensorMap& encoded) {
  const std::vector<cuuint64_t> sizes(map.sizes.begin(), map.sizes.end());
  // The driver wants strides even for one dimension.
  std::vector<cuuint64_t> strides(map.byte_strides.begin(), map.byte_strides.end());
  strides.push_back(0);
  const std::vector<cuuint32_t> box(map.box.begin(), map.box.end());
  const std::vector<cuuint32_t> steps(box.size(), 1);
  HF_CUDA(driver, cuTensorMapEncodeTiled, &encoded, DataTypeOf(map.type), sizes.size(), address, sizes.data(),
          strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, SwizzleOf(map.swizzle_bytes),
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return absl::OkStatus();
}

// A kernel's function and its grid.
struct Launch {
  CUfunction function = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  std::vector<CUlaunchAttribute> attributes;

  // The config points into this struct.
  CUlaunchConfig ConfigOn(CUstream stream) {
    return {
        blocks, 1, 1, threads, 1, 1, shared_bytes, stream, attributes.data(), static_cast<unsigned>(attributes.size())};
  }
};

class CudaKernels final : public LoadedKernels {
 public:
  CudaKernels(const CudaDriver& driver, int multiprocessors) : driver_(driver), multiprocessors_(multiprocessors) {}

  absl::Status Load(const std::vector<artifact::Kernel>& kernels, const CudaContext& context) {
    std::map<std::string_view, CUmodule> modules;  // Kernels may share a cubin.
    for (const artifact::Kernel& any : kernels) {
      const auto& kernel = std::get<artifact::GpuKernel>(any);
      CUmodule& module = modules[kernel.cubin];
      if (module == nullptr) {
        HF_CUDA(driver_, cuModuleLoadData, &module, kernel.cubin.c_str());
        modules_.push_back(context.Own(module, driver_.cuModuleUnload));
      }
      HF_ASSIGN_OR_RETURN(Launch launch, Prepare(kernel, module));
      launches_.push_back(std::move(launch));
      tensor_maps_.push_back(kernel.tensor_maps);
    }
    return absl::OkStatus();
  }

  Action BindLaunch(int kernel, std::vector<void*> arguments, Stream& stream) const override {
    if (launches_[kernel].blocks == 0) return InOrder({});
    std::vector<CUtensorMap> maps;
    for (const artifact::TensorMap& map : tensor_maps_[kernel]) {
      absl::Status status = EncodeMap(driver_, map, arguments[map.argument], maps.emplace_back());
      if (!status.ok()) return [status = std::move(status)] { return status; };
    }
    return [&driver = driver_, launch = launches_[kernel], native = static_cast<CUstream>(stream.native()),
            arguments = std::move(arguments), maps = std::move(maps)]() mutable {
      // The driver takes the address of each argument. A graph keeps copies.
      std::vector<void*> addresses;
      for (void*& argument : arguments) addresses.push_back(static_cast<void*>(&argument));
      for (CUtensorMap& map : maps) addresses.push_back(&map);
      const CUlaunchConfig config = launch.ConfigOn(native);
      HF_CUDA(driver, cuLaunchKernelEx, &config, launch.function, addresses.data(), nullptr);
      return absl::OkStatus();
    };
  }

 private:
  absl::StatusOr<Launch> Prepare(const artifact::GpuKernel& kernel, CUmodule module) const {
    Launch launch(nullptr, kernel.blocks, kernel.threads, kernel.dynamic_shared_bytes);
    HF_CUDA(driver_, cuModuleGetFunction, &launch.function, module, kernel.entry.c_str());
    if (launch.shared_bytes > 0) {
      HF_CUDA(driver_, cuFuncSetAttribute, launch.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              launch.shared_bytes);
    }
    if (kernel.cluster_blocks > 1) {
      launch.attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                   .value = {.clusterDim = {static_cast<unsigned>(kernel.cluster_blocks), 1, 1}}});
    }
    if (kernel.is_persistent && launch.blocks > 0) {
      HF_ASSIGN_OR_RETURN(const int resident, CountResidentBlocks(launch, kernel.cluster_blocks));
      launch.blocks = std::min<unsigned>(launch.blocks, std::max(resident, kernel.cluster_blocks));
    }
    if (kernel.starts_early) {
      launch.attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   .value = {.programmaticStreamSerializationAllowed = 1}});
    }
    return launch;
  }

  absl::StatusOr<int> CountResidentBlocks(Launch& launch, int cluster_blocks) const {
    int count = 0;
    if (cluster_blocks > 1) {
      const CUlaunchConfig config = launch.ConfigOn(nullptr);
      HF_CUDA(driver_, cuOccupancyMaxActiveClusters, &count, launch.function, &config);
      return count * cluster_blocks;
    }
    HF_CUDA(driver_, cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, launch.function, launch.threads,
            launch.shared_bytes);
    return count * multiprocessors_;
  }

  const CudaDriver& driver_;
  const int multiprocessors_;
  std::vector<std::shared_ptr<void>> modules_;
  // These have one entry for each kernel.
  std::vector<Launch> launches_;
  std::vector<std::vector<artifact::TensorMap>> tensor_maps_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadCudaKernels(const std::vector<artifact::Kernel>& kernels,
                                                               const CudaContext& context, int multiprocessors) {
  auto loaded = std::make_unique<CudaKernels>(context.driver, multiprocessors);
  HF_RETURN_IF_ERROR(loaded->Load(kernels, context));
  return loaded;
}

}  // namespace hlofarm::runtime
