#include "runtime/cuda/cuda_device.h"

#include <map>

#include "base/mutex.h"
#include "runtime/cpu/pool.h"
#include "runtime/cuda/compatibility.h"
#include "runtime/cuda/cuda_stream.h"

namespace hlofarm::runtime {
namespace {

class CudaKernels final : public LoadedKernels {
 public:
  explicit CudaKernels(const CudaDriver& driver) : driver_(driver) {}

  absl::Status Load(const std::vector<artifact::Kernel>& kernels, const CudaContext& context) {
    std::map<std::string_view, CUmodule> modules;  // Kernels may share a cubin.
    for (const artifact::Kernel& any : kernels) {
      const auto& kernel = std::get<artifact::GpuKernel>(any);
      CUmodule& module = modules[kernel.cubin];
      if (module == nullptr) {
        HF_CUDA(driver_, cuModuleLoadData, &module, kernel.cubin.c_str());
        modules_.push_back(context.Own(module, driver_.cuModuleUnload));
      }
      Launch& launch = launches_.emplace_back(nullptr, kernel.blocks, kernel.threads, kernel.dynamic_shared_bytes);
      HF_CUDA(driver_, cuModuleGetFunction, &launch.function, module, kernel.entry.c_str());
      if (launch.shared_bytes > 0) {
        HF_CUDA(driver_, cuFuncSetAttribute, launch.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                launch.shared_bytes);
      }
    }
    return absl::OkStatus();
  }

  Action BindLaunch(int kernel, std::vector<void*> arguments, Stream& stream) const override {
    if (launches_[kernel].blocks == 0) return InOrder({});
    return [&driver = driver_, launch = launches_[kernel], native = static_cast<CUstream>(stream.native()),
            arguments = std::move(arguments)]() mutable {
      // The driver takes the address of each argument. A graph keeps copies.
      std::vector<void*> addresses;
      for (void*& argument : arguments) addresses.push_back(static_cast<void*>(&argument));
      HF_CUDA(driver, cuLaunchKernel, launch.function, launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes,
              native, addresses.data(), nullptr);
      return absl::OkStatus();
    };
  }

 private:
  struct Launch {
    CUfunction function = nullptr;
    unsigned blocks = 0;
    unsigned threads = 0;
    unsigned shared_bytes = 0;
  };

  const CudaDriver& driver_;
  std::vector<std::shared_ptr<void>> modules_;
  std::vector<Launch> launches_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const CudaDriver& driver) : driver_(driver) {}

  // Reads the device's properties, for which no context is needed.
  absl::Status Query(int ordinal) {
    const CUresult found = driver_.cuDeviceGet(&device_, ordinal);
    if (found == CUDA_ERROR_INVALID_DEVICE) return absl::FailedPreconditionError(Cat("this host has no GPU ", ordinal));
    HF_RETURN_IF_ERROR(driver_.Check("cuDeviceGet", found));
    int major = 0;
    int minor = 0;
    HF_CUDA(driver_, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device_);
    HF_CUDA(driver_, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device_);
    sm_ = 10 * major + minor;
    HF_CUDA(driver_, cuDeviceGetAttribute, &max_shared_bytes_, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            device_);
    HF_CUDA(driver_, cuDeviceGetName, model_, sizeof(model_) - 1, device_);
    return absl::OkStatus();
  }

  options::DeviceKind kind() const override { return options::DeviceKind::kCuda; }
  std::string model() const override { return model_; }
  int sm() const override { return sm_; }

  absl::Status CheckCanRun(const artifact::Artifact& artifact) const override {
    return CheckFitsGpu(artifact, sm_, max_shared_bytes_);
  }

  absl::Status Enter() override {
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    return driver_.Check("cuCtxSetCurrent", driver_.cuCtxSetCurrent(context.handle));
  }

  // Nothing guards against forks here, because CUDA itself fails in the child of a process that has used it.
  absl::Status Borrow(absl::FunctionRef<absl::Status()> work) override {
    const StandardFloatMode mode;
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    return context.Call(work);
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    HF_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> memory, context.Allocate(bytes));
    // The default stream would wait for other programs' work. The stream's destructor waits for the fill alone.
    HF_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, CreateStream());
    HF_CUDA(driver_, cuMemsetD8Async, DeviceAddress(memory.get()), 0, bytes + kBytesReadPastEnd,
            static_cast<CUstream>(stream->native()));
    return Buffer(std::move(memory), bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    return CreateCudaStream(*this, context);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    return CreateCudaEvent(context);
  }

  absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadKernels(const std::vector<artifact::Kernel>& kernels) override {
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    auto loaded = std::make_unique<CudaKernels>(driver_);
    HF_RETURN_IF_ERROR(loaded->Load(kernels, context));
    return loaded;
  }

 private:
  static constexpr size_t kMaxModelBytes = 256;

  // Starts the context on first need.
  absl::StatusOr<CudaContext> Context() {
    const MutexLock lock(mutex_);
    if (context_ == nullptr) HF_CUDA(driver_, cuDevicePrimaryCtxRetain, &context_, device_);
    return CudaContext{.driver = driver_, .handle = context_};
  }

  const CudaDriver& driver_;
  CUdevice device_ = 0;
  char model_[kMaxModelBytes] = "";
  int sm_ = 0;
  int max_shared_bytes_ = 0;  // For one block.
  Mutex mutex_;
  CUcontext context_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

struct OpenDevices {
  Mutex mutex;
  std::map<int, std::unique_ptr<CudaDevice>> by_ordinal ABSL_GUARDED_BY(mutex);
};

}  // namespace

absl::StatusOr<Device*> GetCudaDevice(int ordinal) {
  HF_RETURN_IF_ERROR(CudaDriver::Get().status());
  // Other threads may still use a device as the process exits.
  [[clang::no_destroy]] static OpenDevices devices;
  const MutexLock lock(devices.mutex);
  if (!devices.by_ordinal.contains(ordinal)) {
    auto device = std::make_unique<CudaDevice>(*CudaDriver::Get());
    HF_RETURN_IF_ERROR(device->Query(ordinal));
    devices.by_ordinal[ordinal] = std::move(device);
  }
  return devices.by_ordinal[ordinal].get();
}

}  // namespace hlofarm::runtime
