#include "runtime/c/hlofarm.h"

#include <new>

#include "base/file.h"
#include "runtime/executor/executable.h"

struct HlofarmError {
  HlofarmErrorKind kind;
  std::string message;
};

struct HlofarmExecutable {
  std::unique_ptr<hlofarm::runtime::Executable> runtime;
  std::string target;
  std::vector<HlofarmArrayInfo> parameters;
  std::vector<HlofarmArrayInfo> results;
};

namespace hlofarm::runtime {
namespace {

HlofarmErrorKind KindOf(const absl::Status& error) {
  if (absl::IsResourceExhausted(error)) return HLOFARM_ERROR_OUT_OF_MEMORY;
  if (absl::IsInternal(error)) return HLOFARM_ERROR_INTERNAL;
  return absl::IsInvalidArgument(error) ? HLOFARM_ERROR_INVALID : HLOFARM_ERROR_UNSUITED_HOST;
}

// Turns the work's status or exception into an error, since no exception may reach a caller in C.
template <typename Work>
HlofarmError* Report(const Work& work) {
  try {
    const absl::Status status = work();
    return status.ok() ? nullptr : new HlofarmError{KindOf(status), std::string(status.message())};
  } catch (const std::bad_alloc&) {
    return new HlofarmError{HLOFARM_ERROR_OUT_OF_MEMORY, "out of memory"};
  } catch (const std::exception& exception) {
    return new HlofarmError{HLOFARM_ERROR_INTERNAL, exception.what()};
  }
}

HlofarmArrayInfo Describe(const Shape& shape, int donor) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
  return {.type = Name(shape.type).data(),
          .rank = shape.dims.size(),
          .dims = shape.dims.data(),
          .bytes = static_cast<size_t>(shape.Bytes()),
          .donor = donor};
}

absl::Status Load(std::string_view file, HlofarmExecutable** executable) {
  absl::StatusOr<artifact::Artifact> read = artifact::ReadArtifact(file);
  if (!read.ok()) return Invalid(read.status().message());
  auto loaded = std::make_unique<HlofarmExecutable>();
  HF_ASSIGN_OR_RETURN(loaded->runtime, Executable::Load(*std::move(read)));
  const artifact::Artifact& artifact = loaded->runtime->artifact();
  loaded->target = artifact.target.ShortName();
  for (const Shape& shape : artifact.parameters) loaded->parameters.push_back(Describe(shape, -1));
  for (size_t i = 0; i < artifact.results.size(); ++i) {
    loaded->results.push_back(Describe(artifact.results[i], artifact.donors[i]));
  }
  *executable = loaded.release();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<BufferView>> Convert(const HlofarmBuffer* buffers, size_t count, std::string_view noun) {
  if (buffers == nullptr && count > 0) return Invalid("the list of ", noun, "s is NULL");
  std::vector<BufferView> converted;
  converted.reserve(count);
  for (const auto& [data, bytes, device] : std::span(buffers, count)) {
    if (device != HLOFARM_DEVICE_CPU && device != HLOFARM_DEVICE_CUDA) {
      return Invalid(noun, " ", converted.size(), " names an unknown device");
    }
    converted.push_back(
        {.data = static_cast<std::byte*>(data),
         .bytes = static_cast<int64_t>(bytes),
         .device = device == HLOFARM_DEVICE_CPU ? options::DeviceKind::kCpu : options::DeviceKind::kCuda});
  }
  return converted;
}

absl::StatusOr<RunOptions> Convert(const HlofarmRunOptions* options) {
  if (options == nullptr) return RunOptions{};
  if (options->struct_size != sizeof(HlofarmRunOptions)) {
    return Invalid("the options' struct_size is ", options->struct_size, ", and hlofarm " HLOFARM_VERSION " takes ",
                   sizeof(HlofarmRunOptions));
  }
  return RunOptions{.scratch = static_cast<std::byte*>(options->scratch),
                    .stream = options->on_stream != 0 ? std::optional(options->stream) : std::nullopt};
}

}  // namespace
}  // namespace hlofarm::runtime

const char* HlofarmVersion() { return HLOFARM_VERSION; }

HlofarmErrorKind HlofarmErrorKindOf(const HlofarmError* error) { return error->kind; }
const char* HlofarmErrorMessage(const HlofarmError* error) { return error->message.c_str(); }
void HlofarmFreeError(HlofarmError* error) { delete error; }

HlofarmError* HlofarmLoad(const void* bytes, size_t size, HlofarmExecutable** executable) {
  return hlofarm::runtime::Report([&] {
    if (executable == nullptr) return hlofarm::Invalid("the place for the executable is NULL");
    *executable = nullptr;
    if (bytes == nullptr) return hlofarm::Invalid("the artifact's bytes are NULL");
    return hlofarm::runtime::Load({static_cast<const char*>(bytes), size}, executable);
  });
}

HlofarmError* HlofarmLoadFile(const char* path, HlofarmExecutable** executable) {
  return hlofarm::runtime::Report([&] {
    if (executable == nullptr) return hlofarm::Invalid("the place for the executable is NULL");
    *executable = nullptr;
    if (path == nullptr) return hlofarm::Invalid("the path is NULL");
    const absl::StatusOr<std::string> file = hlofarm::ReadFile(path);
    const absl::Status status =
        file.ok() ? hlofarm::runtime::Load(*file, executable) : hlofarm::Invalid(file.status().message());
    return status.ok() ? status : absl::Status(status.code(), hlofarm::Cat(path, ": ", status.message()));
  });
}

void HlofarmUnload(HlofarmExecutable* executable) { delete executable; }

HlofarmDevice HlofarmDeviceOf(const HlofarmExecutable* executable) {
  return executable->runtime->device().kind() == hlofarm::options::DeviceKind::kCpu ? HLOFARM_DEVICE_CPU
                                                                                    : HLOFARM_DEVICE_CUDA;
}
const char* HlofarmTarget(const HlofarmExecutable* executable) { return executable->target.c_str(); }
size_t HlofarmParameterCount(const HlofarmExecutable* executable) { return executable->parameters.size(); }
const HlofarmArrayInfo* HlofarmParameter(const HlofarmExecutable* executable, size_t index) {
  return index < executable->parameters.size() ? &executable->parameters[index] : nullptr;
}
size_t HlofarmResultCount(const HlofarmExecutable* executable) { return executable->results.size(); }
const HlofarmArrayInfo* HlofarmResult(const HlofarmExecutable* executable, size_t index) {
  return index < executable->results.size() ? &executable->results[index] : nullptr;
}
const char* HlofarmWarning(const HlofarmExecutable* executable) {
  const std::optional<std::string>& warning = executable->runtime->warning();
  return warning ? warning->c_str() : nullptr;
}

size_t HlofarmScratchBytes(const HlofarmExecutable* executable) { return executable->runtime->scratch_bytes(); }
int HlofarmUsesRng(const HlofarmExecutable* executable) { return executable->runtime->artifact().takes_seed ? 1 : 0; }

HlofarmError* HlofarmRun(HlofarmExecutable* executable, const HlofarmBuffer* arguments, size_t argument_count,
                         const HlofarmBuffer* results, size_t result_count, const HlofarmRunOptions* options) {
  return hlofarm::runtime::Report([&] {
    if (executable == nullptr) return hlofarm::Invalid("the executable is NULL");
    HF_ASSIGN_OR_RETURN(const auto inputs, hlofarm::runtime::Convert(arguments, argument_count, "argument"));
    HF_ASSIGN_OR_RETURN(const auto outputs, hlofarm::runtime::Convert(results, result_count, "result"));
    HF_ASSIGN_OR_RETURN(const auto run_options, hlofarm::runtime::Convert(options));
    return executable->runtime->Run(inputs, outputs, run_options);
  });
}
