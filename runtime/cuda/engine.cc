#include "runtime/device/engine.h"

#include <bit>
#include <map>

#include "runtime/calls/cublaslt/cublaslt.h"
#include "runtime/calls/cudnn/cudnn.h"
#include "runtime/cuda/compatibility.h"
#include "runtime/cuda/driver.h"

namespace hlofarm {
namespace {

absl::Status OnlyOnCpu(std::string_view step) {
  return Unsupported("the artifact asks for a library's ", step, ", which the runtime has only on the CPU");
}

struct LoadedKernel {
  CUfunction function = nullptr;
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
};

class CudaEngine final : public Engine {
 public:
  CudaEngine(const CudaDriver& driver, CUcontext context) : driver_(driver), context_(context) {}

  // Errors are ignored here: a device fault has been reported by the call that met it.
  ~CudaEngine() override {
    Enter().IgnoreError();
    Wait().IgnoreError();
    cublaslt_.reset();
    cudnn_.reset();
  }

  absl::Status Start(const std::vector<Kernel>& kernels) {
    HF_RETURN_IF_ERROR(Enter());
    HF_CUDA(driver_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    owned_.emplace_back(stream_, driver_.cuStreamDestroy);
    HF_CUDA(driver_, cuEventCreate, &event_, CU_EVENT_DISABLE_TIMING);
    owned_.emplace_back(event_, driver_.cuEventDestroy);
    std::map<std::string_view, CUmodule> modules;  // Kernels may share a cubin.
    for (const Kernel& any : kernels) {
      const auto& kernel = std::get<GpuKernel>(any);
      CUmodule& module = modules[kernel.cubin];
      if (module == nullptr) {
        HF_CUDA(driver_, cuModuleLoadData, &module, kernel.cubin.c_str());
        owned_.emplace_back(module, driver_.cuModuleUnload);
      }
      LoadedKernel& loaded = kernels_.emplace_back(nullptr, kernel.blocks, kernel.threads, kernel.dynamic_shared_bytes);
      HF_CUDA(driver_, cuModuleGetFunction, &loaded.function, module, kernel.entry.c_str());
      if (loaded.shared_bytes > 0) {
        HF_CUDA(driver_, cuFuncSetAttribute, loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                loaded.shared_bytes);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Enter() override { return driver_.Check("cuCtxSetCurrent", driver_.cuCtxSetCurrent(context_)); }
  absl::Status Wait() override { return driver_.Check("cuStreamSynchronize", driver_.cuStreamSynchronize(stream_)); }
  absl::Status Follow(void* stream) override { return Order(static_cast<CUstream>(stream), stream_); }
  absl::Status Precede(void* stream) override { return Order(stream_, static_cast<CUstream>(stream)); }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    HF_ASSIGN_OR_RETURN(std::byte* const address, SpareOrNewMemory(bytes));
    if (leases_) leases_->emplace_back(address, [this, bytes](std::byte* at) { spare_memory_.emplace(bytes, at); });
    HF_CUDA(driver_, cuMemsetD8Async, DeviceAddress(address), 0, bytes, stream_);
    return address;
  }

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

  absl::Status Store(uint64_t word, std::byte* to) override {
    HF_CUDA(driver_, cuMemsetD32Async, DeviceAddress(to), static_cast<uint32_t>(word), 1, stream_);
    HF_CUDA(driver_, cuMemsetD32Async, DeviceAddress(to + 4), static_cast<uint32_t>(word >> 32), 1, stream_);
    return absl::OkStatus();
  }

  void Evict(const std::byte* /*from*/, int64_t /*bytes*/) override {}

  absl::StatusOr<Action> BindLaunch(int kernel, std::vector<void*> arguments) override {
    if (kernels_[kernel].blocks == 0) return InOrder({});
    return [this, loaded = kernels_[kernel], arguments = std::move(arguments)]() mutable {
      // The driver takes the address of each argument. A graph keeps copies.
      std::vector<void*> addresses;
      for (void*& argument : arguments) addresses.push_back(static_cast<void*>(&argument));
      HF_CUDA(driver_, cuLaunchKernel, loaded.function, loaded.blocks, 1, 1, loaded.threads, 1, 1, loaded.shared_bytes,
              stream_, addresses.data(), nullptr);
      return absl::OkStatus();
    };
  }

  absl::StatusOr<Action> BindMatmul(const MatmulStep& step, const CallAddresses& at) override {
    if (step.call != MatmulCall::kBlas) return OnlyOnCpu("way to multiply matrices");
    if (cublaslt_ == nullptr) {
      HF_ASSIGN_OR_RETURN(cublaslt_, CublasLt::Open(*this, stream_));
    }
    // A step may be bound again and again, so its tables of pointers last only as long as its action.
    leases_.emplace();
    absl::StatusOr<Action> action = cublaslt_->BindMatmul(step, at, NextRecord());
    auto leases = *std::exchange(leases_, std::nullopt);
    HF_RETURN_IF_ERROR(action.status());
    return [action = *std::move(action), leases = std::move(leases)] { return action(); };
  }

  absl::StatusOr<Action> BindGraph(const GraphStep& step, const CallAddresses& at) override {
    if (cudnn_ == nullptr) {
      HF_ASSIGN_OR_RETURN(cudnn_, Cudnn::Open(stream_));
    }
    return cudnn_->BindGraph(step, at, NextRecord());
  }

  void RecordAlgorithms(std::vector<Algorithm>* record) override { record_ = record; }

  absl::StatusOr<Action> BindConvolution(const ConvolutionStep& /*step*/, const CallAddresses& /*at*/) override {
    return OnlyOnCpu("convolution");
  }
  absl::StatusOr<Action> BindMap(const MapStep& /*step*/, const CallAddresses& /*at*/) override {
    return OnlyOnCpu("element-wise op");
  }
  absl::StatusOr<Action> BindSum(const SumStep& /*step*/, const CallAddresses& /*at*/) override {
    return OnlyOnCpu("sum");
  }

  Action BindCopy(const std::byte* from, std::byte* to, int64_t bytes) override {
    if (bytes == 0 || from == to) return InOrder({});
    return [=, this] {
      HF_CUDA(driver_, cuMemcpyDtoDAsync, DeviceAddress(to), DeviceAddress(from), bytes, stream_);
      return absl::OkStatus();
    };
  }

  absl::StatusOr<Action> Combine(std::vector<Action> actions) override {
    // Relaxed, so that what other threads or a library do with CUDA meanwhile cannot spoil the capture.
    HF_CUDA(driver_, cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_RELAXED);
    Action captured = InOrder(std::move(actions));
    absl::Status status = captured();
    CUgraph graph = nullptr;
    status.Update(driver_.Check("cuStreamEndCapture", driver_.cuStreamEndCapture(stream_, &graph)));
    const std::unique_ptr<CUgraph_st, decltype(driver_.cuGraphDestroy)> graph_owner(graph, driver_.cuGraphDestroy);
    HF_RETURN_IF_ERROR(status);
    CUgraphExec replay = nullptr;
    HF_CUDA(driver_, cuGraphInstantiateWithFlags, &replay, graph, 0);
    // The captured actions own memory that the graph uses. The driver puts off destroying a graph that is running.
    return [this, captured = std::move(captured),
            replay = std::shared_ptr<CUgraphExec_st>(replay, driver_.cuGraphExecDestroy)] {
      return driver_.Check("cuGraphLaunch", driver_.cuGraphLaunch(replay.get(), stream_));
    };
  }

  // The events are nodes of the graph, so the host's launches are not in the times.
  absl::StatusOr<Action> CombineTimed(std::vector<Action> actions, std::vector<double*> seconds) override {
    std::vector<CUevent> marks(actions.size() + 1);
    std::vector<Action> marked;
    for (size_t i = 0; i < marks.size(); ++i) {
      HF_CUDA(driver_, cuEventCreate, &marks[i], CU_EVENT_DEFAULT);
      owned_.emplace_back(marks[i], driver_.cuEventDestroy);
      marked.emplace_back([this, mark = marks[i]] {
        HF_CUDA(driver_, cuEventRecordWithFlags, mark, stream_, CU_EVENT_RECORD_EXTERNAL);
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
        HF_CUDA(driver_, cuEventElapsedTime, &milliseconds, marks[i], marks[i + 1]);
        *seconds[i] += milliseconds / 1e3;
      }
      return absl::OkStatus();
    };
  }

 private:
  Algorithm* NextRecord() { return record_ != nullptr ? &record_->emplace_back() : nullptr; }

  absl::Status Order(CUstream first, CUstream then) {
    HF_CUDA(driver_, cuEventRecord, event_, first);
    HF_CUDA(driver_, cuStreamWaitEvent, then, event_, 0);
    return absl::OkStatus();
  }

  absl::StatusOr<std::byte*> SpareOrNewMemory(int64_t bytes) {
    if (const auto spare = spare_memory_.extract(bytes)) return spare.mapped();
    CUdeviceptr address = 0;
    const CUresult result = driver_.cuMemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      return absl::ResourceExhaustedError(Cat("cuMemAlloc cannot get ", bytes, " bytes of GPU memory"));
    }
    HF_RETURN_IF_ERROR(driver_.Check("cuMemAlloc", result));
    owned_.emplace_back(nullptr, [&driver = driver_, address](void*) { driver.cuMemFree(address); });
    return std::bit_cast<std::byte*>(address);  // NOLINT(bugprone-bitwise-pointer-cast): only the device follows it.
  }

  const CudaDriver& driver_;
  CUcontext context_;
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
  std::vector<std::shared_ptr<void>> owned_;                  // The stream, event, modules and memory.
  std::multimap<int64_t, std::byte*> spare_memory_;           // By size.
  std::optional<std::vector<std::shared_ptr<void>>> leases_;  // While a product is bound, what it has allocated.
  std::vector<LoadedKernel> kernels_;
  std::unique_ptr<CublasLt> cublaslt_;
  std::unique_ptr<Cudnn> cudnn_;
  std::vector<Algorithm>* record_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeCudaEngine(const Artifact& artifact) {
  const absl::StatusOr<CudaDriver>& driver = CudaDriver::Get();
  HF_RETURN_IF_ERROR(driver.status());
  HF_RETURN_IF_ERROR(CheckFitsGpu(artifact, driver->capability, driver->max_shared_bytes));
  HF_ASSIGN_OR_RETURN(const CUcontext context, driver->Context());
  auto engine = std::make_unique<CudaEngine>(*driver, context);
  HF_RETURN_IF_ERROR(engine->Start(artifact.kernels));
  return engine;
}

}  // namespace hlofarm
