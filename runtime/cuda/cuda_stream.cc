#include "runtime/cuda/cuda_stream.h"

#include <map>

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

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> CreateCudaStream(Device& device, const CudaContext& context) {
  CUstream stream = nullptr;
  HF_CUDA(context.driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return std::make_unique<CudaStream>(device, context, stream);
}

absl::StatusOr<std::unique_ptr<Event>> CreateCudaEvent(const CudaContext& context) {
  HF_ASSIGN_OR_RETURN(OwnedEvent event, NewEvent(context, CU_EVENT_DISABLE_TIMING));
  return std::make_unique<CudaEvent>(context.driver, std::move(event));
}

}  // namespace hlofarm::runtime
