// The custom call by which a JAX program runs an artifact. Its attribute `artifact` is a name given to Publish. On a
// GPU it has one more result than the artifact: the scratch, so that JAX's allocator provides it.
#pragma once

#include <string>

#include "python/native/library.h"

namespace hlofarm::python {

// Lets XLA find the executable while it compiles. Each program that calls it then shares in owning it.
void Publish(const std::string& name, const Executable& executable);

// What JAX registers for one kind of device.
struct XlaHandlers {
  void* instantiate;  // This and `execute` are XLA_FFI_Handler pointers.
  void* execute;
  void* state_type_id;    // An XLA_FFI_TypeId.
  void* state_type_info;  // An XLA_FFI_TypeInfo.
};
XlaHandlers HandlersFor(HlofarmDevice device);

}  // namespace hlofarm::python
