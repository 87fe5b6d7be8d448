// A GPU as a device, with its streams and events.
#include <map>

#include "base/mutex.h"
#include "runtime/cpu/pool.h"
#include "runtime/cuda/cuda_kernels.h"
#include "runtime/cuda/driver.h"
#include "runtime/device/compatibility.h"
#include "runtime/device/device.h"

namespace hlofarm::runtime {
namespace {

using OwnedEvent = std::shared_ptr<CUevent_st>;

absl::StatusOr<OwnedEvent> NewEvent(const CudaContext& context, unsigned flags) {
  CUevent event = nullptr;
  HF_CUDA(context.driver, cuEventCreate, &event, flags);
  return context.Own(event, context.driver.cuEventDestroy);
}

class CudaEvent final : public Event {
 public:
  CudaEvent(const CudaDriver& driver, OwnedEvent event) : driver_(driver), event_(std::move(event)) {}

  absl::Status Record(NativeStream stream) override {
    return driver_.Check("cuEventRecord", driver_.cuEventRecord(event_.get(), static_cast<CUstream>(stream)));
  }
  absl::Status Block(NativeStream stream) override {
    return driver_.Check("cuStreamWaitEvent",
                         driver_.cuStreamWaitEvent(static_cast<CUstream>(stream), event_.get(), 0));
  }

 private:
  const CudaDriver& driver_;
  const OwnedEvent event_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(Device& device, const CudaContext& context, CUstream stream)
      : Stream(device),
        context_(context),
        driver_(context.driver),
        stream_(stream),
        owner_(context.Own(stream, driver_.cuStreamDestroy)) {}
  ~CudaStream() override {
    context_.Call([this] { return Wait(); }).IgnoreError();
  }

  NativeStream native() const override { return stream_; }
  absl::Status Wait() override { return driver_.Check("cuStreamSynchronize", driver_.cuStreamSynchronize(stream_)); }

  absl::Status Upload(std::string_view from, std::byte* to) override {
    if (from.empty()) return absl::OkStatus();
    HF_CUDA(driver_, cuMemcpyHtoDAsync, DeviceAddress(to), from.data(), from.size(), stream_);
    return Wait();
  }

  absl::Status Download(const std::byte* from, void* to, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    HF_CUDA(driver_, cuMemcpyDtoHAsync, to, DeviceAddress(from), bytes, stream_);
    return Wait();
  }

  absl::Status Copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    if (bytes == 0 || from == to) return absl::OkStatus();
    HF_CUDA(driver_, cuMemcpyDtoDAsync, DeviceAddress(to), DeviceAddress(from), bytes, stream_);
    return absl::OkStatus();
  }

  // Two fills take their values at once, whereas a copy would need host memory that lasts until the stream reaches it.
  absl::Status Store(uint64_t word, std::byte* to) override {
    HF_CUDA(driver_, cuMemsetD32Async, DeviceAddress(to), static_cast<uint32_t>(word), 1, stream_);
    HF_CUDA(driver_, cuMemsetD32Async, DeviceAddress(to + sizeof(uint32_t)), static_cast<uint32_t>(word >> 32), 1,
            stream_);
    return absl::OkStatus();
  }

  // Freeing would wait for the whole device, so dropped memory is kept. Its next use follows its last in this stream.
  absl::StatusOr<Buffer> AllocateTemporary(int64_t bytes) override {
    std::shared_ptr<std::byte> memory;
    if (const auto spare = spare_memory_.extract(bytes)) {
      memory = std::move(spare.mapped());
    } else {
      HF_ASSIGN_OR_RETURN(memory, context_.Allocate(bytes));
    }
    const auto keep = [this, bytes, memory](std::byte* /*address*/) { spare_memory_.emplace(bytes, memory); };
    return Buffer({memory.get(), keep}, bytes);
  }

  absl::StatusOr<Action> Combine(std::vector<Action> actions) override {
    // The mode is relaxed, so that what other threads or a library do with CUDA meanwhile cannot spoil the capture.
    HF_CUDA(driver_, cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
    Action captured = InOrder(std::move(actions));
    absl::Status status = captured();
    CUgraph graph = nullptr;
    status.Update(driver_.Check("cuStreamEndCapture", driver_.cuStreamEndCapture(stream_, &graph)));
    const std::unique_ptr<CUgraph_st, decltype(driver_.cuGraphDestroy)> graph_owner(graph, driver_.cuGraphDestroy);
    HF_RETURN_IF_ERROR(status);
    CUgraphExec instance = nullptr;
    HF_CUDA(driver_, cuGraphInstantiateWithFlags, &instance, graph, 0);
    // The driver puts off destroying a graph that is still running.
    std::shared_ptr<CUgraphExec_st> replay = context_.Own(instance, driver_.cuGraphExecDestroy);
    // Otherwise the first launch, which may be timed, would pay for this.
    HF_CUDA(driver_, cuGraphUpload, instance, stream_);
    // The captured actions own memory and events that the graph uses.
    return [this, captured = std::move(captured), replay = std::move(replay)] {
      return driver_.Check("cuGraphLaunch", driver_.cuGraphLaunch(replay.get(), stream_));
    };
  }

  // The events are nodes of the graph, so the times leave out the host's cost of launching.
  absl::StatusOr<Action> CombineTimed(std::vector<Action> actions, std::vector<double*> seconds) override {
    std::vector<OwnedEvent> marks(actions.size() + 1);
    std::vector<Action> marked;
    for (size_t i = 0; i < marks.size(); ++i) {
      HF_ASSIGN_OR_RETURN(marks[i], NewEvent(context_, CU_EVENT_DEFAULT));
      marked.emplace_back([this, mark = marks[i]] {
        HF_CUDA(driver_, cuEventRecordWithFlags, mark.get(), stream_, CU_EVENT_RECORD_EXTERNAL);
        return absl::OkStatus();
      });
      if (i < actions.size()) marked.push_back(std::move(actions[i]));
    }
    HF_ASSIGN_OR_RETURN(Action graph, Combine(std::move(marked)));
    return [this, graph = std::move(graph), marks = std::move(marks), seconds = std::move(seconds)] {
      HF_RETURN_IF_ERROR(graph());
      HF_RETURN_IF_ERROR(Wait());
      for (size_t i = 0; i < seconds.size(); ++i) {
        float milliseconds = 0;
        HF_CUDA(driver_, cuEventElapsedTime, &milliseconds, marks[i].get(), marks[i + 1].get());
        *seconds[i] += milliseconds / 1e3;
      }
      return absl::OkStatus();
    };
  }

 private:
  const CudaContext context_;
  const CudaDriver& driver_;
  CUstream stream_;
  const std::shared_ptr<void> owner_;
  std::multimap<int64_t, std::shared_ptr<std::byte>> spare_memory_;  // By size.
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
    HF_CUDA(driver_, cuDeviceGetAttribute, &multiprocessors_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device_);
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
    CUstream stream = nullptr;
    HF_CUDA(driver_, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return std::make_unique<CudaStream>(*this, context, stream);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    HF_ASSIGN_OR_RETURN(OwnedEvent event, NewEvent(context, CU_EVENT_DISABLE_TIMING));
    return std::make_unique<CudaEvent>(driver_, std::move(event));
  }

  absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadKernels(const std::vector<artifact::Kernel>& kernels) override {
    HF_ASSIGN_OR_RETURN(const CudaContext context, Context());
    return LoadCudaKernels(kernels, context, multiprocessors_);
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
  int multiprocessors_ = 0;
  int max_shared_bytes_ = 0;  // For one block.
  Mutex mutex_;
  CUcontext context_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace

absl::StatusOr<Device*> Device::GetCuda(int ordinal) {
  HF_RETURN_IF_ERROR(CudaDriver::Get().status());
  // Other threads may still use a device as the process exits.
  [[clang::no_destroy]] static struct {
    Mutex mutex;
    std::map<int, std::unique_ptr<CudaDevice>> by_ordinal ABSL_GUARDED_BY(mutex);
  } devices;
  const MutexLock lock(devices.mutex);
  if (devices.by_ordinal.contains(ordinal)) return devices.by_ordinal[ordinal].get();
  auto device = std::make_unique<CudaDevice>(*CudaDriver::Get());
  HF_RETURN_IF_ERROR(device->Query(ordinal));
  return devices.by_ordinal.emplace(ordinal, std::move(device)).first->second.get();
}

}  // namespace hlofarm::runtime
