// Stands in for NVIDIA's driver, on a host whose GPU has the capability in FAKE_GPU. It keeps each thread's context,
// and runs nothing. The test adds a function that succeeds for each one that is not here.
#include <stdint.h>
#include <stdlib.h>

static _Thread_local void* current;
static int primary;

int cuCtxGetCurrent(void** context) { return *context = current, 0; }
int cuCtxSetCurrent(void* context) { return current = context, 0; }
int cuDevicePrimaryCtxRetain(void** context) { return *context = &primary, 0; }
int cuMemAlloc_v2(uint64_t* address) { return *address = 1 << 20, current != &primary; }
int cuLaunchKernelEx(void) { return current != &primary; }

int cuDeviceGetAttribute(int* value, int attribute) {
  const int major = 75, minor = 76, capability = atoi(getenv("FAKE_GPU"));
  *value = attribute == major ? capability / 10 : attribute == minor ? capability % 10 : 232448;
  return 0;
}
