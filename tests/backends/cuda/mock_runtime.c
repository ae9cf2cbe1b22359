/* A stand-in for CUDA's runtime, so that the back end's host code runs with no card. No kernel runs, and every result
 * is zero. It holds the calls to their rules, and aborts on a breach.
 *
 * MOCK_CUDA_BYTES is the card's free memory, and its allocation number MOCK_CUDA_FAILING fails. At exit one line of
 * JSON goes to the file MOCK_CUDA_REPORT. */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BLOCKS = 4096, PAGE = 2 << 20, LINE = 512 };

typedef struct block {
    uintptr_t start;
    size_t bytes;
} block;

static struct {
    block blocks[MOST_BLOCKS];
    uintptr_t last_end;
    size_t allocations, taken, peak, launches, graphs, waits, bytes_up, bytes_down, locked;
    bool captures;
} card = {.last_end = (uintptr_t)1 << 62}; /* where the host has no memory, so that touching a block is a crash */

enum { MOST_CLUSTER = 8 }; /* as on a part of a card */

static void require(bool condition, const char *rule)
{
    if (condition)
        return;
    fprintf(stderr, "mock CUDA: %s\n", rule);
    abort();
}

static size_t total_bytes(void)
{
    const char *text = getenv("MOCK_CUDA_BYTES");
    return text != NULL ? strtoull(text, NULL, 10) : (size_t)80 << 30;
}

__attribute__((destructor)) static void report(void)
{
    const char *path = getenv("MOCK_CUDA_REPORT");
    FILE *file = path != NULL ? fopen(path, "w") : NULL;
    if (file == NULL)
        return;
    fprintf(file,
            "{\"peak\": %zu, \"leaked\": %zu, \"locked\": %zu, \"launches\": %zu, \"graphs\": %zu, \"waits\": %zu, "
            "\"bytes_up\": %zu, \"bytes_down\": %zu, \"allocations\": %zu}\n",
            card.peak, card.taken, card.locked, card.launches, card.graphs, card.waits, card.bytes_up, card.bytes_down,
            card.allocations);
    fclose(file);
}

static size_t granted(size_t bytes)
{
    const size_t unit = bytes > PAGE / 2 ? PAGE : LINE;
    return (bytes + unit - 1) / unit * unit;
}

static block *find_block(uintptr_t start, size_t bytes)
{
    for (block *b = card.blocks; b < card.blocks + MOST_BLOCKS; b++)
        if (start >= b->start && start + bytes <= b->start + b->bytes)
            return b;
    require(false, "memory outside every block");
    return NULL;
}

static cudaError_t wait_for_card(void)
{
    require(!card.captures, "a wait while a graph is recorded");
    card.waits++;
    return cudaSuccess;
}

static cudaError_t make_handle(void *handle)
{
    const void *any = &card;
    memcpy(handle, &any, sizeof any);
    return cudaSuccess;
}

/* The names and the parameters are the runtime's. NOLINTBEGIN */

cudaError_t cudaMalloc(void **pointer, size_t bytes)
{
    const char *failing = getenv("MOCK_CUDA_FAILING");
    card.allocations++;
    if (granted(bytes) > total_bytes() - card.taken ||
        (failing != NULL && strtoull(failing, NULL, 10) == card.allocations))
        return cudaErrorMemoryAllocation;
    *find_block(0, 0) = (block){card.last_end, bytes};
    *pointer = (void *)card.last_end;
    card.last_end += granted(bytes) + PAGE;
    card.taken += granted(bytes);
    card.peak = card.taken > card.peak ? card.taken : card.peak;
    return cudaSuccess;
}

cudaError_t cudaFree(void *pointer)
{
    block *b = find_block((uintptr_t)pointer, 0);
    require(b->start == (uintptr_t)pointer, "freeing the middle of a block");
    card.taken -= granted(b->bytes);
    *b = (block){0};
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *unused, size_t *total)
{
    *total = total_bytes();
    *unused = *total - card.taken;
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream)
{
    find_block((uintptr_t)to, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    if (kind != cudaMemcpyDeviceToHost)
        find_block((uintptr_t)to, bytes);
    if (kind != cudaMemcpyHostToDevice)
        find_block((uintptr_t)from, bytes);
    if (kind == cudaMemcpyDeviceToHost)
        memset(to, 0, bytes);
    card.bytes_up += kind == cudaMemcpyHostToDevice ? bytes : 0;
    card.bytes_down += kind == cudaMemcpyDeviceToHost ? bytes : 0;
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
    *pointer = calloc(bytes, 1);
    card.locked += *pointer != NULL;
    return *pointer != NULL ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFreeHost(void *pointer)
{
    card.locked -= pointer != NULL;
    free(pointer);
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *pointer, size_t bytes, unsigned flags)
{
    card.locked++;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *pointer)
{
    card.locked--;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments)
{
    const dim3 grid = config->gridDim;
    require(grid.x >= 1 && grid.y >= 1 && grid.z >= 1 && grid.y <= 65535 && grid.z <= 65535, "a grid out of range");
    require(config->blockDim.x >= 1 && config->blockDim.x <= 1024, "a block out of range");
    for (const struct cudaLaunchAttribute_st *a = config->attrs; a < config->attrs + config->numAttrs; a++)
        require(a->id != cudaLaunchAttributeClusterDimension ||
                    (a->val.clusterDim.x <= MOST_CLUSTER && grid.x % a->val.clusterDim.x == 0),
                "a cluster that is too large, or not whole");
    card.launches++;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    card.captures = true;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    card.captures = false;
    card.graphs++;
    return make_handle(graph);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal)
{
    *properties = (struct cudaDeviceProp){.name = "A mock card",
                                          .major = 9,
                                          .multiProcessorCount = 132,
                                          .memoryBusWidth = 5120,
                                          .sharedMemPerMultiprocessor = 228 << 10,
                                          .totalGlobalMem = total_bytes()};
    return cudaSuccess;
}

/* clang-format off */
cudaError_t cudaGetDeviceCount(int *count) { *count = 1; return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr a, int ordinal) { *value = 2000000; return cudaSuccess; }
cudaError_t cudaOccupancyMaxPotentialClusterSize(int *size, const void *k, const cudaLaunchConfig_t *c) { *size = MOST_CLUSTER; return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *version) { *version = CUDART_VERSION; return cudaSuccess; }
cudaError_t cudaSetDevice(int ordinal) { return cudaSuccess; }
cudaError_t cudaGetLastError(void) { return cudaSuccess; }
const char *cudaGetErrorName(cudaError_t error) { return "mock"; }
const char *cudaGetErrorString(cudaError_t error) { return "the mock does not have it"; }
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *a, const void *k) { a->ptxVersion = 90; return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute a, int value) { return cudaSuccess; }
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *a, const void *p) { return cudaErrorNotSupported; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return make_handle(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_for_card(); }
cudaError_t cudaEventCreate(cudaEvent_t *event) { return make_handle(event); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return make_handle(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_for_card(); }
cudaError_t cudaEventElapsedTime(float *time, cudaEvent_t a, cudaEvent_t b) { return cudaErrorNotSupported; }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *made, cudaGraph_t g, unsigned long long f) { return make_handle(made); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaSuccess; }
/* What nvcc's own code calls. */
void **__cudaRegisterFatBinary(void *binary) { return NULL; }
void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaRegisterFunction(void) {}
void __cudaRegisterVar(void) {}
void __cudaPopCallConfiguration(void) { require(false, "a launch with <<< >>>"); }
void __cudaGetKernel(void) { __cudaPopCallConfiguration(); }
void __cudaLaunchKernel(void) { __cudaPopCallConfiguration(); }
cudaError_t cudaLaunchKernel(const void *k, dim3 g, dim3 b, void **a, size_t s, cudaStream_t t) { return cudaErrorNotSupported; }
/* clang-format on */

/* NOLINTEND */
