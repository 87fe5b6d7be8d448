// Defines the module hlofarm._native, whose types are in hlofarm/_native.pyi.
//
// A JAX program runs an artifact by a custom call. Its attribute `artifact` is a name given to Publish. On a
// GPU it has one more result than the artifact: the scratch, so that JAX's allocator provides it.
#include <hlofarm.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
namespace nb = nanobind;

namespace hlofarm::python {
namespace {

using Executable = std::shared_ptr<HlofarmExecutable>;

// An error that the C runtime has returned.
class RuntimeFailure : public std::runtime_error {
 public:
  explicit RuntimeFailure(const HlofarmError* error)
      : std::runtime_error(HlofarmErrorMessage(error)), kind(HlofarmErrorKindOf(error)) {}

  HlofarmErrorKind kind;
};

// Each of these throws RuntimeFailure.
void ThrowIfError(HlofarmError* error) {
  const std::unique_ptr<HlofarmError, decltype(&HlofarmFreeError)> owner(error, HlofarmFreeError);
  if (error != nullptr) throw RuntimeFailure(error);
}

Executable Load(std::string_view artifact) {
  HlofarmExecutable* executable = nullptr;
  ThrowIfError(HlofarmLoad(artifact.data(), artifact.size(), &executable));
  return {executable, HlofarmUnload};
}

void Run(HlofarmExecutable& executable, const std::vector<HlofarmBuffer>& arguments,
         const std::vector<HlofarmBuffer>& results, const HlofarmRunOptions& options) {
  ThrowIfError(HlofarmRun(&executable, arguments.data(), arguments.size(), results.data(), results.size(), &options));
}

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

// XLA keeps two 4-bit elements in a byte.
size_t BytesOf(const ffi::AnyBuffer& buffer) {
  const bool is_packed = buffer.element_type() == ffi::S4 || buffer.element_type() == ffi::U4;
  return is_packed ? (buffer.element_count() + 1) / 2 : buffer.size_bytes();
}

void RunOn(HlofarmDevice device, HlofarmExecutable& executable, const ffi::RemainingArgs& arguments,
           const ffi::RemainingRets& results, size_t result_count, const HlofarmRunOptions& options) {
  const auto describe = [&](ffi::AnyBuffer it) { return HlofarmBuffer{it.untyped_data(), BytesOf(it), device}; };
  std::vector<HlofarmBuffer> in(arguments.size());
  std::vector<HlofarmBuffer> out(result_count);
  for (size_t i = 0; i < in.size(); ++i) in[i] = describe(ValueOf(arguments.get<ffi::AnyBuffer>(i)));
  for (size_t i = 0; i < out.size(); ++i) out[i] = describe(*ValueOf(results.get<ffi::AnyBuffer>(i)));
  Run(executable, in, out, options);
}

ffi::Error RunOnCpu(CpuState* state, ffi::RemainingArgs arguments, ffi::RemainingRets results) try {
  HlofarmExecutable& executable = *state->executable;
  const std::shared_ptr<void> scratch = GetRegistry().cpu_scratch.Borrow(HlofarmScratchBytes(&executable));
  RunOn(HLOFARM_DEVICE_CPU, executable, arguments, results, results.size(),
        {sizeof(HlofarmRunOptions), scratch.get(), 0, nullptr});
  return ffi::Error::Success();
} catch (const std::exception& failure) {
  return ffi::Error::Internal(std::string("hlofarm: ") + failure.what());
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
  return ffi::Error::Internal(std::string("hlofarm: ") + failure.what());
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

// Lets XLA find the executable while it compiles. Each program that calls it then shares in owning it.
void Publish(const std::string& name, const Executable& executable) {
  const std::scoped_lock lock(GetRegistry().mutex);
  std::erase_if(GetRegistry().executables, [](const auto& entry) { return entry.second.expired(); });
  GetRegistry().executables[name] = executable;
}

// An array is taken through DLPack or the buffer protocol, and is never copied.
using Array = nb::ndarray<nb::ro, nb::c_contig>;

// Python's handle to a loaded artifact.
struct Loaded {
  Executable executable;
};

std::vector<HlofarmBuffer> BuffersOf(const std::vector<Array>& arrays) {
  std::vector<HlofarmBuffer> buffers;
  for (const Array& array : arrays) {
    const bool on_gpu = array.device_type() == nb::device::cuda::value;
    buffers.push_back(
        {const_cast<void*>(array.data()), array.nbytes(), on_gpu ? HLOFARM_DEVICE_CUDA : HLOFARM_DEVICE_CPU});
  }
  return buffers;
}

void RunOnArrays(const Loaded& loaded, const std::vector<Array>& arguments, const std::vector<Array>& results,
                 uintptr_t scratch, std::optional<uintptr_t> stream) {
  // NOLINTBEGIN(performance-no-int-to-ptr): PyTorch gives addresses and streams as numbers.
  const HlofarmRunOptions options{sizeof(options), reinterpret_cast<void*>(scratch), stream ? 1 : 0,
                                  reinterpret_cast<void*>(stream.value_or(0))};
  // NOLINTEND(performance-no-int-to-ptr)
  const nb::gil_scoped_release released;
  Run(*loaded.executable, BuffersOf(arguments), BuffersOf(results), options);
}

template <auto kArrayAt>
nb::list Describe(const Loaded& loaded) {
  nb::list arrays;
  while (const HlofarmArrayInfo* array = kArrayAt(loaded.executable.get(), arrays.size())) {
    arrays.append(nb::make_tuple(array->type, std::vector(array->dims, array->dims + array->rank), array->donor));
  }
  return arrays;
}

void Raise(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const RuntimeFailure& failure) {
    const nb::object type = nb::module_::import_("hlofarm._errors").attr("ArtifactError");
    PyErr_SetString(failure.kind == HLOFARM_ERROR_OUT_OF_MEMORY ? PyExc_MemoryError : type.ptr(), failure.what());
  }
}

// Returns what JAX registers for one kind of device.
template <typename State>
nb::tuple Capsules(XLA_FFI_Handler* instantiate, XLA_FFI_Handler* execute) {
  void* const type_id = &State::id;
  void* const type_info = &State::info;
  return nb::make_tuple(nb::capsule(reinterpret_cast<void*>(instantiate)),
                        nb::capsule(reinterpret_cast<void*>(execute)), nb::capsule(type_id), nb::capsule(type_info));
}

void Define(nb::module_& module) {
  // JAX's caches hold executables until after this module has gone.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(Raise);
  module.attr("VERSION") = HlofarmVersion();
  module.attr("CPU_HANDLERS") = Capsules<CpuState>(kInstantiateOnCpu, kCpuHandler);
  module.attr("CUDA_HANDLERS") = Capsules<CudaState>(kInstantiateOnGpu, kCudaHandler);
  nb::class_<Loaded>(module, "Loaded")
      .def("__init__",
           [](Loaded* self, const nb::bytes& artifact) {
             const std::string_view bytes(artifact.c_str(), artifact.size());
             const nb::gil_scoped_release released;
             new (self) Loaded{Load(bytes)};
           })
      .def_prop_ro("target", [](const Loaded& self) { return HlofarmTarget(self.executable.get()); })
      .def_prop_ro("warning",
                   [](const Loaded& self) {
                     const char* warning = HlofarmWarning(self.executable.get());
                     return warning != nullptr ? std::optional<std::string>(warning) : std::nullopt;
                   })
      .def_prop_ro("scratch_bytes", [](const Loaded& self) { return HlofarmScratchBytes(self.executable.get()); })
      .def_prop_ro("uses_rng", [](const Loaded& self) { return HlofarmUsesRng(self.executable.get()) != 0; })
      .def_prop_ro("parameters", Describe<HlofarmParameter>)
      .def_prop_ro("results", Describe<HlofarmResult>)
      .def("publish", [](const Loaded& self, const std::string& name) { Publish(name, self.executable); })
      .def("run", RunOnArrays, nb::arg("arguments").noconvert(), nb::arg("results").noconvert(), nb::arg("scratch") = 0,
           nb::arg("stream") = nb::none());
}

}  // namespace
}  // namespace hlofarm::python

NB_MODULE(_native, module) { hlofarm::python::Define(module); }
