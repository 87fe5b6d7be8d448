// Defines the module hlofarm._native, whose types are in hlofarm/_native.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/native/library.h"
#include "python/native/xla_handlers.h"

namespace nb = nanobind;

namespace hlofarm::python {
namespace {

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

std::optional<std::string> WarningOf(const Loaded& loaded) {
  const char* warning = HlofarmWarning(loaded.executable.get());
  return warning != nullptr ? std::optional<std::string>(warning) : std::nullopt;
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

nb::tuple Capsules(const XlaHandlers& handlers) {
  return nb::make_tuple(nb::capsule(handlers.instantiate), nb::capsule(handlers.execute),
                        nb::capsule(handlers.state_type_id), nb::capsule(handlers.state_type_info));
}

void Define(nb::module_& module) {
  // JAX's caches hold executables until after this module has gone.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(Raise);
  module.attr("VERSION") = HlofarmVersion();
  module.attr("CPU_HANDLERS") = Capsules(HandlersFor(HLOFARM_DEVICE_CPU));
  module.attr("CUDA_HANDLERS") = Capsules(HandlersFor(HLOFARM_DEVICE_CUDA));
  nb::class_<Loaded>(module, "Loaded")
      .def("__init__",
           [](Loaded* self, const nb::bytes& artifact) {
             const std::string_view bytes(artifact.c_str(), artifact.size());
             const nb::gil_scoped_release released;
             new (self) Loaded{Load(bytes)};
           })
      .def_prop_ro("target", [](const Loaded& self) { return HlofarmTarget(self.executable.get()); })
      .def_prop_ro("warning", WarningOf)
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
