#include "python/native/xla_handlers.h"

#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace hlofarm::python {
namespace {

namespace ffi = xla::ffi;

// Scratch memory that all artifacts share: one block for each run at the same time, as large as the largest need so
// far. Fresh memory for each run would cost more in page faults than many runs do. Thread-safe.
class ScratchPool {
 public:
  // Returns a block that goes back to the pool when it is dropped. The pool must outlive it.
  std::shared_ptr<void> Borrow(size_t bytes) {
    Block block = TakeIdle();
    if (block.bytes < bytes) {
      block = {};
      block = NewBlock(bytes);
    }
    return {block.memory.get(), [this, block](void*) {
              const std::scoped_lock lock(mutex_);
              idle_.push_back(block);
            }};
  }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };

  static Block NewBlock(size_t bytes) {
    constexpr size_t kHugePage = 2 << 20;
    const size_t rounded = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    void* const memory = std::aligned_alloc(kHugePage, rounded);
    if (memory == nullptr) throw std::bad_alloc();
    madvise(memory, rounded, MADV_HUGEPAGE);
    return {{memory, std::free}, rounded};
  }

  Block TakeIdle() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return {};
    Block block = std::move(idle_.back());
    idle_.pop_back();
    return block;
  }

  std::mutex mutex_;  // base/mutex.h needs Abseil, and this module builds against the C library alone.
  std::vector<Block> idle_;
};

// The state that all custom calls of this process share. The mutex guards `executables`.
struct Registry {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<HlofarmExecutable>, std::less<>> executables;
  ScratchPool cpu_scratch;
};

// It is never destroyed, since XLA's threads may run while the process exits.
Registry& GetRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

// XLA keeps one for each call in a program, until the program is gone and its last run has ended. Each device has its
// own type, since a GPU plugin numbers types on its own.
template <HlofarmDevice kDevice>
struct CallState {
  static inline ffi::TypeId id{};
  static inline XLA_FFI_TypeInfo info = ffi::MakeTypeInfo<CallState>();

  Executable executable;
};
using CpuState = CallState<HLOFARM_DEVICE_CPU>;
using CudaState = CallState<HLOFARM_DEVICE_CUDA>;

template <typename State>
ffi::ErrorOr<std::unique_ptr<State>> Instantiate(std::string_view name) {
  const std::scoped_lock lock(GetRegistry().mutex);
  const auto found = GetRegistry().executables.find(name);
  Executable executable = found == GetRegistry().executables.end() ? nullptr : found->second.lock();
  if (executable == nullptr) {
    return ffi::Unexpected(
        ffi::Error::Internal("hlofarm: this process has not loaded the artifact " + std::string(name)));
  }
  return std::make_unique<State>(State{std::move(executable)});
}

template <typename Buffer>
Buffer ValueOf(ffi::ErrorOr<Buffer> buffer) {
  if (buffer.has_error()) throw std::runtime_error(buffer.error().message());
  return *buffer;
}

void RunOn(HlofarmDevice device, HlofarmExecutable& executable, const ffi::RemainingArgs& arguments,
           const ffi::RemainingRets& results, size_t result_count, const HlofarmRunOptions& options) {
  const auto describe = [&](const ffi::AnyBuffer& buffer) {
    return HlofarmBuffer{buffer.untyped_data(), buffer.size_bytes(), device};
  };
  std::vector<HlofarmBuffer> in(arguments.size());
  std::vector<HlofarmBuffer> out(result_count);
  for (size_t i = 0; i < in.size(); ++i) in[i] = describe(ValueOf(arguments.get<ffi::AnyBuffer>(i)));
  for (size_t i = 0; i < out.size(); ++i) out[i] = describe(*ValueOf(results.get<ffi::AnyBuffer>(i)));
  Run(executable, in, out, options);
}

ffi::Error ToXla(const std::exception& failure) {
  return ffi::Error::Internal(std::string("hlofarm: ") + failure.what());
}

ffi::Error RunOnCpu(CpuState* state, ffi::RemainingArgs arguments, ffi::RemainingRets results) try {
  HlofarmExecutable& executable = *state->executable;
  const std::shared_ptr<void> scratch = GetRegistry().cpu_scratch.Borrow(HlofarmScratchBytes(&executable));
  RunOn(HLOFARM_DEVICE_CPU, executable, arguments, results, results.size(),
        {sizeof(HlofarmRunOptions), scratch.get(), 0, nullptr});
  return ffi::Error::Success();
} catch (const std::exception& failure) {
  return ToXla(failure);
}

ffi::Error RunOnGpu(void* stream, int32_t gpu, CudaState* state, ffi::RemainingArgs arguments,
                    ffi::RemainingRets results) try {
  if (gpu != 0)
    throw std::runtime_error("the arrays are on GPU " + std::to_string(gpu) + ", and artifacts run on GPU 0");
  void* const scratch = ValueOf(results.get<ffi::AnyBuffer>(results.size() - 1))->untyped_data();
  RunOn(HLOFARM_DEVICE_CUDA, *state->executable, arguments, results, results.size() - 1,
        {sizeof(HlofarmRunOptions), scratch, 1, stream});
  return ffi::Error::Success();
} catch (const std::exception& failure) {
  return ToXla(failure);
}

XLA_FFI_DEFINE_HANDLER(kInstantiateOnCpu, Instantiate<CpuState>,
                       ffi::Ffi::BindInstantiate().Attr<std::string_view>("artifact"));
XLA_FFI_DEFINE_HANDLER(kInstantiateOnGpu, Instantiate<CudaState>,
                       ffi::Ffi::BindInstantiate().Attr<std::string_view>("artifact"));
XLA_FFI_DEFINE_HANDLER(kCpuHandler, RunOnCpu,
                       ffi::Ffi::Bind().Ctx<ffi::State<CpuState>>().RemainingArgs().RemainingRets());
XLA_FFI_DEFINE_HANDLER(kCudaHandler, RunOnGpu,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void*>>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .Ctx<ffi::State<CudaState>>()
                           .RemainingArgs()
                           .RemainingRets());

}  // namespace

void Publish(const std::string& name, const Executable& executable) {
  const std::scoped_lock lock(GetRegistry().mutex);
  std::erase_if(GetRegistry().executables, [](const auto& entry) { return entry.second.expired(); });
  GetRegistry().executables[name] = executable;
}

XlaHandlers HandlersFor(HlofarmDevice device) {
  if (device == HLOFARM_DEVICE_CPU) {
    return {reinterpret_cast<void*>(kInstantiateOnCpu), reinterpret_cast<void*>(kCpuHandler), &CpuState::id,
            &CpuState::info};
  }
  return {reinterpret_cast<void*>(kInstantiateOnGpu), reinterpret_cast<void*>(kCudaHandler), &CudaState::id,
          &CudaState::info};
}

}  // namespace hlofarm::python
