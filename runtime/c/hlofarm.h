// Loads and runs hlofarm's artifacts from C; docs/users/c-runtime.md is the manual.
// Under the soname libhlofarm.so.1, functions, enumerators and trailing fields are added, and nothing else changes.
#ifndef HLOFARM_H
#define HLOFARM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using): this is C.

// Returns the library's version, such as "0.1.0".
const char* HlofarmVersion(void);

// A function that can fail returns NULL, or an error that the caller frees.
typedef struct HlofarmError HlofarmError;

typedef enum HlofarmErrorKind {
  HLOFARM_ERROR_INVALID = 1,        // The file or an argument of the call is at fault.
  HLOFARM_ERROR_UNSUITED_HOST = 2,  // This host lacks the CPU, the GPU or a library that the artifact needs.
  HLOFARM_ERROR_OUT_OF_MEMORY = 3,
  HLOFARM_ERROR_INTERNAL = 4,  // The device, a library or hlofarm failed.
} HlofarmErrorKind;

HlofarmErrorKind HlofarmErrorKindOf(const HlofarmError* error);
// The message lives as long as the error.
const char* HlofarmErrorMessage(const HlofarmError* error);
// Does nothing for NULL.
void HlofarmFreeError(HlofarmError* error);

// An artifact loaded on its device. Any number of threads may use one at once.
typedef struct HlofarmExecutable HlofarmExecutable;

// On failure `*executable` is NULL. The bytes are not needed after the call.
HlofarmError* HlofarmLoad(const void* bytes, size_t size, HlofarmExecutable** executable);
HlofarmError* HlofarmLoadFile(const char* path, HlofarmExecutable** executable);
// Waits for the runs that are still on a stream, and frees the executable. No other call may be using it. Does nothing
// for NULL.
void HlofarmUnload(HlofarmExecutable* executable);

typedef enum HlofarmDevice {
  HLOFARM_DEVICE_CPU = 0,
  HLOFARM_DEVICE_CUDA = 1,  // GPU 0, in its primary context.
} HlofarmDevice;

// A parameter or a result: a dense row-major array.
typedef struct HlofarmArrayInfo {
  const char* type;  // As in HLO, such as "f32", "bf16", "s32" or "pred".
  size_t rank;
  const int64_t* dims;
  size_t bytes;
  int64_t donor;  // For a result that may take over a parameter's buffer, that parameter; else -1.
} HlofarmArrayInfo;

// What these return lives as long as the executable. An index past the end gives NULL.
HlofarmDevice HlofarmDeviceOf(const HlofarmExecutable* executable);
const char* HlofarmTarget(const HlofarmExecutable* executable);
size_t HlofarmParameterCount(const HlofarmExecutable* executable);
const HlofarmArrayInfo* HlofarmParameter(const HlofarmExecutable* executable, size_t index);
size_t HlofarmResultCount(const HlofarmExecutable* executable);
const HlofarmArrayInfo* HlofarmResult(const HlofarmExecutable* executable, size_t index);
size_t HlofarmScratchBytes(const HlofarmExecutable* executable);
// Returns non-zero if the model uses `rng`, so that runs on equal arguments give different results.
int HlofarmUsesRng(const HlofarmExecutable* executable);
// Returns NULL, or a message for the user if the artifact was tuned with other libraries, whose defaults then run.
const char* HlofarmWarning(const HlofarmExecutable* executable);

// An array in memory that the caller owns. This struct never gains a field.
typedef struct HlofarmBuffer {
  void* data;
  size_t bytes;
  HlofarmDevice device;
} HlofarmBuffer;

typedef struct HlofarmRunOptions {
  size_t struct_size;  // sizeof(HlofarmRunOptions)
  // HlofarmScratchBytes bytes on the executable's device, at a multiple of 256. With NULL the executable has its own.
  void* scratch;
  // If not zero, a run on a GPU comes after the work that is in `stream` and before the work that is put there later,
  // and the call may return before it is done.
  int on_stream;
  void* stream;  // A CUstream or cudaStream_t. NULL is the legacy default stream.
} HlofarmRunOptions;

// Runs the model once. With NULL for `options`, it returns when the results are ready.
// A result must overlap no other buffer, except that it may be its donor's, which is then overwritten. No other
// argument is written.
HlofarmError* HlofarmRun(HlofarmExecutable* executable, const HlofarmBuffer* arguments, size_t argument_count,
                         const HlofarmBuffer* results, size_t result_count, const HlofarmRunOptions* options);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif

#endif
