/* A libcuda with no GPU behind it: it reports one sm_90 card, counts launches, waits and downloads, and executes
   nothing. It is also a libnvoptix that loads and then cannot create a context. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int launches, waits, downloads; /* the test reads these */

/* The device's memory is one range of addresses, none of which is used twice. So a copy's direction can be told. */
#define DEVICE_BYTES ((size_t) 8 << 30)
static char *device;
static size_t used;

static void *on_device(size_t size) {
    if (!device)
        device = mmap(0, DEVICE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size += -size % 512;
    used += size;
    return device == MAP_FAILED || used > DEVICE_BYTES ? 0 : device + used - size;
}

static int is_on_device(const void *address) { return (size_t) ((char *) address - device) < DEVICE_BYTES; }

#define SUCCEEDS(name) int name() { return 0; }
#define WAITS(name) int name() { waits++; return 0; }
#define GIVES_HANDLE(name) int name(void **out) { *out = malloc(1); return 0; }
#define ALLOCATES_ON_DEVICE(name) int name(void **out, size_t size) { return !(*out = on_device(size)); }

WAITS(cuCtxSynchronize) WAITS(cuStreamSynchronize) WAITS(cuEventSynchronize) WAITS(cuMemcpy)
GIVES_HANDLE(cuDevicePrimaryCtxRetain) GIVES_HANDLE(cuStreamCreate) GIVES_HANDLE(cuEventCreate)
GIVES_HANDLE(cuModuleLoadData) GIVES_HANDLE(cuModuleLoadDataEx) GIVES_HANDLE(cuModuleGetFunction)
ALLOCATES_ON_DEVICE(cuMemAlloc_v2) ALLOCATES_ON_DEVICE(cuMemAllocAsync) SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemFreeAsync)
int cuMemAllocHost_v2(void **out, size_t size) { *out = calloc(size, 1); return 0; }
int cuMemFreeHost(void *memory) { free(memory); return 0; }

int cuLaunchKernel() { launches++; return 0; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *payload) { function(payload); return 0; }
int cuMemcpyAsync(void *to, const void *from, size_t size) {
    downloads += is_on_device(from) && !is_on_device(to);
    memcpy(to, from, size);
    return 0;
}
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGetName(char *name, int size) { snprintf(name, size, "Stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = DEVICE_BYTES; return 0; }
int cuEventElapsedTime(float *milliseconds) { *milliseconds = 0; return 0; }
int cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads) { *blocks = 132; *threads = 256; return 0; }

int cuDeviceGetAttribute(int *value, int attribute) {
    enum { MULTIPROCESSORS = 16, UNIFIED_ADDRESSING = 41, MAJOR = 75, SHARED_MEMORY = 97, MEMORY_POOLS = 115 };
    static const int values[] = {
        [MULTIPROCESSORS] = 132, [UNIFIED_ADDRESSING] = 1, [MAJOR] = 9, [SHARED_MEMORY] = 227 << 10, [MEMORY_POOLS] = 1,
    };
    *value = attribute <= MEMORY_POOLS ? values[attribute] : 0;
    return 0;
}

/* Dr.Jit turns its CUDA backend off unless it finds all of these. */
SUCCEEDS(cuInit) SUCCEEDS(cuGetErrorName) SUCCEEDS(cuGetErrorString) SUCCEEDS(cuProfilerStart) SUCCEEDS(cuProfilerStop)
SUCCEEDS(cuDeviceGet) SUCCEEDS(cuDeviceCanAccessPeer) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxEnablePeerAccess) SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuStreamWaitEvent_ptsz)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuMemAdvise) SUCCEEDS(cuPointerGetAttribute)
SUCCEEDS(cuMemsetD8Async) SUCCEEDS(cuMemsetD16Async) SUCCEEDS(cuMemsetD32Async)
SUCCEEDS(cuMemcpy2DAsync_v2) SUCCEEDS(cuMemcpy3DAsync_v2)
SUCCEEDS(cuArrayCreate_v2) SUCCEEDS(cuArray3DCreate_v2) SUCCEEDS(cuArray3DGetDescriptor_v2) SUCCEEDS(cuArrayDestroy)
SUCCEEDS(cuTexObjectCreate) SUCCEEDS(cuTexObjectGetResourceDesc) SUCCEEDS(cuTexObjectDestroy)
SUCCEEDS(cuSurfObjectCreate) SUCCEEDS(cuSurfObjectDestroy)
SUCCEEDS(cuGraphicsGLRegisterBuffer) SUCCEEDS(cuGraphicsGLRegisterImage) SUCCEEDS(cuGraphicsUnregisterResource)
SUCCEEDS(cuGraphicsMapResources) SUCCEEDS(cuGraphicsUnmapResources)
SUCCEEDS(cuGraphicsSubResourceGetMappedArray) SUCCEEDS(cuGraphicsResourceGetMappedPointer)

static const char *optix_error_text() { return "the stand-in has no OptiX"; }
static int optix_failure() { return 7990; }

/* The table starts with the two functions that describe an error. */
int optixQueryFunctionTable(int abi, unsigned count, void *keys, void *values, void **table, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof *table; i++)
        table[i] = i < 2 ? (void *) optix_error_text : (void *) optix_failure;
    return 0;
}
