/* An open WebGPU device: its buffers, and the one queue on which all work is recorded.
 *
 * Calls that record work give no status. The first failure is kept, later calls do nothing, and whatever waits for the
 * device reports it. */
#ifndef HR_BACKENDS_WEBGPU_GPU_H
#define HR_BACKENDS_WEBGPU_GPU_H

#include <sys/queue.h>

#include "backends/webgpu/kernels.h"
#include "backends/webgpu/library.h"
#include "plan/backend.h"

enum {
    HR_WG_ALIGNMENT = 256, /* of a binding's offset, on any adapter */
    HR_WG_MAX_BINDINGS = 8,
    HR_WG_MAX_DISPATCHES = 2048, /* in a submission */
};

/* A buffer, or the part of one that a kernel sees. All zeros is none. */
typedef struct hr_wg_buffer {
    wgBuffer handle;
    uint64_t offset, bytes;
} hr_wg_buffer;

/* A buffer through which results come to the host. */
typedef struct hr_wg_mailbox {
    hr_wg_buffer buffer;
    size_t posted;
    uint64_t submission; /* or 0 until it is sent */
    uint32_t mapping;    /* the status of its mapping, or 0 until that is known */
} hr_wg_mailbox;

typedef struct hr_wg_limits {
    size_t binding_bytes;
    size_t groups; /* of a dispatch */
    uint64_t work; /* multiply-adds of a submission, so that the system's watchdog never fires */
} hr_wg_limits;

typedef struct hr_wg_gpu {
    hr_wg_library wg;
    hr_device *owner;
    size_t threads; /* of the host, for packing and compiling; 0 for all */
    wgInstance instance;
    wgAdapter adapter;
    wgDevice device;
    wgQueue queue;
    hr_wg_limits limits;
    bool has_subgroups, is_discrete, is_software;
    bool has_one_product; /* one pipeline serves every count of tokens */
    hr_error failure;
    bool is_lost;
    uint64_t allocated;

    /* What is being recorded. Each dispatch has HR_WG_ALIGNMENT bytes of `parameters`. */
    wgCommandEncoder encoder;
    wgComputePassEncoder pass;
    uint8_t *parameters;
    size_t dispatches;
    uint64_t work, uploaded;
    uint64_t submission; /* the last */
    bool rehearses;      /* launches only say which pipelines to expect */

    hr_wg_buffer uniforms, unread, unwritten; /* the last two stand in for buffers that a launch leaves out */
    hr_wg_buffer padded, notes;               /* scratch */
    hr_wg_mailbox mailbox;
    struct hr_wg_pipelines *pipelines;
    struct hr_wg_bind_groups *bind_groups;
    LIST_HEAD(, hr_wg_allocation) allocations; /* the callers' buffers */
} hr_wg_gpu;

/* The device (adapter.c) */

bool hr_wg_has_real_adapter(void);
/* From a zeroed struct, which the caller closes on failure too. */
hr_status hr_wg_open(hr_wg_gpu *gpu, hr_device *owner, hr_error *error);
void hr_wg_close(hr_wg_gpu *gpu);

static inline bool hr_wg_failed(const hr_wg_gpu *gpu)
{
    return gpu->failure.status != HR_OK;
}

static inline hr_status hr_wg_status(const hr_wg_gpu *gpu, hr_error *error)
{
    if (hr_wg_failed(gpu) && error)
        *error = gpu->failure;
    return gpu->failure.status;
}

/* Buffers (buffers.c) */

/* Zeros, in whole words of 16 bytes. A lack of memory leaves the device working. */
hr_status hr_wg_allocate(hr_wg_gpu *gpu, size_t bytes, hr_wg_buffer *buffer, hr_error *error);
hr_status hr_wg_allocate_for(hr_wg_gpu *gpu, uint64_t usage, size_t bytes, hr_wg_buffer *buffer, hr_error *error);
/* Replaces a buffer that is too small. Its contents are not kept. */
hr_status hr_wg_enlarge(hr_wg_gpu *gpu, size_t bytes, hr_wg_buffer *buffer, hr_error *error);
/* Work that was recorded may still use the buffer. */
void hr_wg_release(hr_wg_gpu *gpu, hr_wg_buffer *buffer);
/* These two take any offset and size. */
hr_status hr_wg_write(hr_wg_gpu *gpu, hr_wg_buffer to, size_t offset, const void *data, size_t bytes, hr_error *error);
hr_status hr_wg_read(hr_wg_gpu *gpu, hr_wg_buffer from, size_t offset, void *data, size_t bytes, hr_error *error);
hr_status hr_wg_mailbox_create(hr_wg_gpu *gpu, size_t bytes, hr_wg_mailbox *mailbox, hr_error *error);
/* Records a copy of whole words to the mailbox. Mail that was not collected is lost. */
void hr_wg_post(hr_wg_gpu *gpu, hr_wg_mailbox *mailbox, hr_wg_buffer from, size_t offset, size_t bytes);
/* Submits now, so that collecting need not wait for what is recorded later. */
void hr_wg_send(hr_wg_gpu *gpu, hr_wg_mailbox *mailbox);
/* Waits, and gives `bytes` of the mail from `offset` on. */
hr_status hr_wg_collect(hr_wg_gpu *gpu, hr_wg_mailbox *mailbox, size_t offset, void *data, size_t bytes,
                        hr_error *error);

/* The queue (queue.c) */

typedef struct hr_wg_launch {
    hr_wg_kernel kernel;
    size_t type; /* the weights' hr_type, or the cache's hr_kv_type */
    /* Its `Params`. The first field is `first_group`, which the queue sets. */
    const void *parameters;
    size_t parameter_bytes;
    hr_wg_buffer buffers[HR_WG_MAX_BINDINGS]; /* from binding 1 on */
    size_t groups;
    uint64_t group_work; /* the time of one workgroup, in multiply-adds */
    bool is_narrow; /* its rows are short, so a workgroup has an eighth of the threads, or a quarter in a product */
} hr_wg_launch;
#define HR_WG_PARAMETERS(value) .parameters = &(value), .parameter_bytes = sizeof(value)

/* Records a kernel, in as many dispatches and submissions as the limits need. */
void hr_wg_run(hr_wg_gpu *gpu, const hr_wg_launch *launch);
/* Records a copy of whole words between two buffers. */
void hr_wg_copy(hr_wg_gpu *gpu, hr_wg_buffer to, size_t to_offset, hr_wg_buffer from, size_t from_offset, size_t bytes);
void hr_wg_submit(hr_wg_gpu *gpu);
void hr_wg_await(hr_wg_gpu *gpu, uint64_t submission);
hr_status hr_wg_wait(hr_wg_gpu *gpu, hr_error *error);

/* Pipelines (kernels.c) and bind groups (bind_groups.c). Each is made once. */

typedef struct hr_wg_pipeline {
    wgComputePipeline handle; /* or NULL until it is compiled */
    wgBindGroupLayout layout;
    size_t reads, writes; /* its buffers, in that order */
} hr_wg_pipeline;

/* Notes that a pipeline will be needed, so that several can be compiled at once. The result holds until the next call,
 * and is NULL once the device has failed, as a bind group is. */
const hr_wg_pipeline *hr_wg_expect(hr_wg_gpu *gpu, hr_wg_kernel kernel, size_t type, bool is_narrow);
void hr_wg_compile_expected(hr_wg_gpu *gpu);
wgBindGroup hr_wg_find_bind_group(hr_wg_gpu *gpu, const hr_wg_pipeline *pipeline, const hr_wg_buffer *buffers);
void hr_wg_free_pipelines(hr_wg_gpu *gpu);
void hr_wg_forget_bind_groups(hr_wg_gpu *gpu);

#endif
