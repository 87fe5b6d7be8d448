#include "python/native/xla_handlers.h"

#include <map>
#include <mutex>

#include "python/native/scratch_pool.h"
#include "xla/ffi/api/ffi.h"

namespace hlofarm::python {
namespace {

namespace ffi = xla::ffi;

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
