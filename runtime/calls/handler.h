// The interface between the runtime and whatever serves an external call: a library, or the program that loads an
// artifact. runtime/calls/handler_table.h lists the built-in handlers.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <typeindex>
#include <vector>

#include "artifact/artifact.h"
#include "runtime/device/device.h"

namespace hlofarm::runtime {

// What a handler can say about a call without a device.
struct CallInfo {
  std::vector<int64_t> buffer_bytes;  // How many bytes it uses of each of the call's buffers.
  std::string name;                   // What a profile calls it, such as "matmul 64x80x96".
  bool uses_tf32 = false;             // Whether it is a matmul that was told to compute in TF32.
  // What lies outside the sizes that sweeps have checked, such as "a window of 66". See runtime/calls/envelope.h.
  std::optional<std::string> outside_envelope;
  // Set if the library is known to compute the call wrongly. Such a call is refused when an artifact is loaded.
  std::optional<std::string> known_fault;
};

// Holds the library handles and plans that the calls on one stream share. It must outlive the actions bound with it,
// and the stream must be idle when it is destroyed. It is not thread-safe, and neither are those actions.
class CallContext {
 public:
  explicit CallContext(Stream& stream) : stream_(stream) {}

  Stream& stream() const { return stream_; }

  // Returns this context's one `Library`. The first call makes it with `Library::Open(stream)`.
  template <typename Library>
  absl::StatusOr<Library*> Get() {
    std::shared_ptr<void>& library = libraries_[typeid(Library)];
    if (library == nullptr) {
      HF_ASSIGN_OR_RETURN(library, Library::Open(stream_));
    }
    return static_cast<Library*>(library.get());
  }

 private:
  Stream& stream_;
  std::map<std::type_index, std::shared_ptr<void>> libraries_;
};

// Where one call is to run. The action that is bound to it keeps no reference to this struct.
struct CallSite {
  CallContext& context;
  std::span<std::byte* const> buffers;    // The device address of each of the call's buffers.
  artifact::Algorithm* chosen = nullptr;  // If set, a handler that has algorithms stores the one that it binds.

  std::byte* At(const artifact::Place& place) const { return buffers[place.buffer] + place.offset; }
  std::byte* At(const std::optional<artifact::Place>& place) const { return place ? At(*place) : nullptr; }
};

// Serves the external calls of one name on one kind of device. Its functions must be thread-safe.
// runtime/calls/attributes.h makes one from a struct of attributes.
struct CallHandler {
  std::string name;  // Artifacts store this name, so it must keep its meaning between releases.
  options::DeviceKind device = options::DeviceKind::kCpu;
  // Checks the attributes, which may be any bytes at all.
  std::function<absl::StatusOr<CallInfo>(const artifact::ExternalCall&)> inspect;
  // Prepares a call that `inspect` has accepted, and returns an action that enqueues it on the context's stream.
  // Unless the call has effects, binding may run it once. Unimplemented means that the library cannot run it here.
  std::function<absl::StatusOr<Action>(const artifact::ExternalCall&, const CallSite&)> bind;

  // Whether it may read up to kBytesReadPastEnd bytes past the end of a buffer.
  bool reads_past_ends = false;
  // Whether its action waits for the device or works on the host, so that a CUDA graph cannot hold it.
  bool waits_for_device = false;
  // This is set if hosts may lack the library. It opens it, or says how to get it. Such a call has fallback steps.
  std::function<absl::Status()> check_host;
  // These two are set if the library has algorithms to choose from. The function opens the library and returns its
  // name with its version, such as "cuDNN 9.14.0".
  std::string library;
  std::function<absl::StatusOr<std::string>()> library_version;
};

}  // namespace hlofarm::runtime
