/* What the parts of the CUDA back end share: the queue, errors and the device's memory. */
#ifndef HR_BACKENDS_CUDA_STATE_H
#define HR_BACKENDS_CUDA_STATE_H

#include "backends/cuda/kernels.h"
#include "base/numbers.h"
#include "plan/backend.h"

/* Device memory that only grows, and becomes zeros when it does. A zeroed struct is empty. */
typedef struct hr_cuda_memory {
    void *data;
    size_t bytes;
} hr_cuda_memory;

typedef struct hr_cuda {
    int ordinal;
    hr_cuda_queue queue;
    bool owns_stream;
    size_t threads;                                  /* that read weights from their file */
    hr_cuda_memory rounded, best, segments, scratch; /* the operators' scratch */
    uint64_t taken;                                  /* bytes, as they were granted */
    const uint64_t *cap;                             /* the device's `memory_cap` */
} hr_cuda;

/* Makes the device current on this thread, and gives its state. Call it at each entry to the back end. */
hr_cuda *hr_cuda_enter(hr_device *device);
/* Keeps the first failure of the runtime's calls, as the kernels' launches do. */
static inline void hr_cuda_note(hr_cuda *cuda, cudaError_t result)
{
    if (cuda->queue.failure == cudaSuccess)
        cuda->queue.failure = result;
}
/* Reports that failure, if any, and forgets it. `doing` completes "while ...". */
hr_status hr_cuda_status(hr_cuda *cuda, const char *doing, hr_error *error);

/* What the driver sets aside for a request: small ones share its pages. */
static inline uint64_t hr_cuda_granted(size_t bytes)
{
    enum { PAGE = 2 << 20, LINE = 512 };
    return hr_round_up(hr_min(bytes, SIZE_MAX / 2), bytes > PAGE / 2 ? PAGE : LINE);
}

/* What the cap still allows. */
static inline uint64_t hr_cuda_allowance(const hr_cuda *cuda)
{
    return *cuda->cap == 0 ? UINT64_MAX : *cuda->cap - hr_min(cuda->taken, *cuda->cap);
}

/* `what` completes "N MB of ...". */
hr_status hr_cuda_reserve(hr_cuda *cuda, hr_cuda_memory *memory, size_t bytes, const char *what, hr_error *error);
void hr_cuda_release(hr_cuda *cuda, hr_cuda_memory *memory);

static inline size_t hr_cuda_rounded_bytes(size_t width)
{
    return hr_round_up(width, HR_ROUNDED_UNIT) * sizeof(uint16_t);
}

#endif
