/* A CUDA device: opening it, its buffers and weights, and the back end's table. */
#include "backends/cuda/cuda.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/cuda/operators.h"
#include "backends/cuda/program.h"
#include "backends/cuda/upload.h"

enum { READ_UNIT = 16 << 10, READ_ROUNDS = 8, READS_IN_ROUND = 4 };

/* A driver that shows no card, as when CUDA_VISIBLE_DEVICES is empty, is no GPU. Nor is the toolkit's stub of one. */
static bool cuda_is_present(void)
{
    int count = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaErrorNoDevice || result == cudaErrorStubLibrary)
        return false;
    int driver = 0;
    return (cudaDriverGetVersion(&driver) == cudaSuccess && driver != 0) || access("/dev/nvidiactl", F_OK) == 0;
}

static hr_status find_card(int ordinal, struct cudaDeviceProp *card, hr_error *error)
{
    int count = 0;
    int driver = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    cudaDriverGetVersion(&driver);
    if (result == cudaSuccess && ordinal >= count)
        return hr_fail(error, HR_ERROR_DEVICE, "there is no cuda:%d: the cards run from 0 to %d", ordinal, count - 1);
    if (result == cudaSuccess)
        result = cudaGetDeviceProperties(card, ordinal);
    if (result != cudaSuccess && driver == 0)
        return hr_fail(error, HR_ERROR_DEVICE, "CUDA needs an NVIDIA driver, and none was found");
    if (result == cudaErrorInsufficientDriver)
        return hr_fail(error, HR_ERROR_DEVICE,
                       "the NVIDIA driver is for CUDA %d.%d, and this build needs %d; update it", driver / 1000,
                       driver % 1000 / 10, CUDART_VERSION / 1000);
    if (result == cudaErrorNoDevice)
        return hr_fail(error, HR_ERROR_DEVICE, "the NVIDIA driver shows no card; check CUDA_VISIBLE_DEVICES");
    if (result != cudaSuccess)
        return hr_fail(error, HR_ERROR_DEVICE, "CUDA cannot start: %s", cudaGetErrorString(result));
    if (card->major < 8)
        return hr_fail(error, HR_ERROR_DEVICE, "%s has compute capability %d.%d, and headrace needs 8.0 or later",
                       card->name, card->major, card->minor);
    return HR_OK;
}

enum {
    LEAST_SHARED_BYTES = 100 << 10, /* on cards of 8.6 and 8.9 */
    SPLIT_VERSION = 12050,          /* the first CUDA whose launches can choose the split of shared memory */
    HOPPER_BATCH = 2048,
};

/* 0 if the card does not say. */
static float find_bytes_for_clock(int ordinal, const struct cudaDeviceProp *card)
{
    int clock = 0, memory_clock = 0;
    cudaDeviceGetAttribute(&clock, cudaDevAttrClockRate, ordinal);
    cudaDeviceGetAttribute(&memory_clock, cudaDevAttrMemoryClockRate, ordinal);
    cudaGetLastError();
    return clock > 0 ? 2.0F * (float)memory_clock / (float)clock * (float)card->memoryBusWidth / 8 : 0;
}

static void find_abilities(hr_cuda_queue *queue, const struct cudaDeviceProp *card, bool is_capped)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    queue->processors = card->multiProcessorCount;
    queue->shared_bytes = is_capped ? LEAST_SHARED_BYTES : (int)card->sharedMemPerMultiprocessor;
    queue->dependent_launch = hr_cuda_can_launch_early(queue) && !is_capped;
    queue->has_wgmma = card->major == 9 && queue->dependent_launch;
    queue->most_cluster = queue->has_wgmma ? hr_cuda_find_most_cluster() : 0;
    queue->chooses_split = queue->dependent_launch && driver >= SPLIT_VERSION && CUDART_VERSION >= SPLIT_VERSION;
}

static hr_status cuda_open(hr_device *device, size_t threads, hr_error *error)
{
    const char *cap = getenv("HEADRACE_GPU");
    const bool is_capped = cap != NULL && *cap != '\0';
    if (is_capped && strcmp(cap, "ampere") != 0)
        return hr_fail(error, HR_ERROR_ARGUMENT, "HEADRACE_GPU is \"%.40s\"; use ampere, or unset it", cap);
    struct cudaDeviceProp card;
    HR_TRY(find_card((int)device->index, &card, error));
    hr_cuda *cuda = malloc(sizeof *cuda);
    if (cuda == NULL)
        return hr_fail_memory(error);
    *cuda = (hr_cuda){
        .ordinal = (int)device->index,
        .queue = {device->stream},
        .owns_stream = device->stream == NULL,
        .threads = threads,
        .cap = &device->memory_cap,
    };
    device->state = cuda;
    hr_cuda_enter(device);
    find_abilities(&cuda->queue, &card, is_capped);
    cuda->queue.bytes_for_clock = find_bytes_for_clock(cuda->ordinal, &card);
    device->best_batch = cuda->queue.has_wgmma ? HOPPER_BATCH : 0;
    if (cuda->owns_stream && cuda->queue.failure == cudaSuccess)
        hr_cuda_note(cuda, cudaStreamCreateWithFlags(&cuda->queue.stream, cudaStreamNonBlocking));
    const hr_status status = hr_cuda_status(cuda, "starting", error);
    if (status != HR_OK)
        free(cuda);
    snprintf(device->description, sizeof device->description, "%.100s, compute capability %d.%d, %.0f GB", card.name,
             card.major, card.minor, (double)card.totalGlobalMem / 1e9);
    return status;
}

static void cuda_close(hr_device *device)
{
    hr_cuda *cuda = hr_cuda_enter(device);
    hr_cuda_release(cuda, &cuda->rounded);
    hr_cuda_release(cuda, &cuda->best);
    hr_cuda_release(cuda, &cuda->segments);
    hr_cuda_release(cuda, &cuda->scratch);
    if (cuda->owns_stream)
        cudaStreamDestroy(cuda->queue.stream);
    free(cuda);
}

static hr_status cuda_wait(hr_device *device, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(device);
    hr_cuda_note(cuda, cudaStreamSynchronize(cuda->queue.stream));
    return hr_cuda_status(cuda, "running its operators", error);
}

static uint64_t cuda_memory_available(hr_device *device)
{
    const uint64_t allowance = hr_cuda_allowance(hr_cuda_enter(device));
    size_t available = 0;
    size_t total = 0;
    return cudaMemGetInfo(&available, &total) == cudaSuccess ? hr_min(available, allowance) : allowance;
}

/* The limit is the fastest of several rounds. */
static hr_status cuda_measure_read(hr_device *device, size_t bytes, double *bytes_per_second, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(device);
    hr_cuda_memory memory = {0};
    HR_TRY(hr_cuda_reserve(cuda, &memory, hr_round_up(bytes, READ_UNIT), "memory to read", error));
    cudaEvent_t marks[2] = {NULL, NULL};
    for (size_t i = 0; i < HR_COUNT(marks); i++)
        hr_cuda_note(cuda, cudaEventCreate(&marks[i]));
    hr_cuda_queue_read(&cuda->queue, memory.data, memory.bytes, true);
    *bytes_per_second = 0;
    for (int round = 0; round < READ_ROUNDS && cuda->queue.failure == cudaSuccess; round++) {
        float milliseconds = 1;
        hr_cuda_note(cuda, cudaEventRecord(marks[0], cuda->queue.stream));
        for (int i = 0; i < READS_IN_ROUND; i++)
            hr_cuda_queue_read(&cuda->queue, memory.data, memory.bytes, false);
        hr_cuda_note(cuda, cudaEventRecord(marks[1], cuda->queue.stream));
        hr_cuda_note(cuda, cudaEventSynchronize(marks[1]));
        hr_cuda_note(cuda, cudaEventElapsedTime(&milliseconds, marks[0], marks[1]));
        const double speed = READS_IN_ROUND * (double)memory.bytes / (milliseconds * 1e-3);
        if (speed > *bytes_per_second)
            *bytes_per_second = speed;
    }
    for (size_t i = 0; i < HR_COUNT(marks); i++)
        if (marks[i] != NULL)
            cudaEventDestroy(marks[i]);
    hr_cuda_release(cuda, &memory);
    return hr_cuda_status(cuda, "timing a read", error);
}

static hr_status cuda_buffer_create(hr_buffer *buffer, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(buffer->device);
    hr_cuda_memory memory = {0};
    const hr_status status = hr_cuda_reserve(cuda, &memory, buffer->bytes, "a buffer", error);
    if (status != HR_OK)
        hr_cuda_release(cuda, &memory);
    buffer->memory = memory.data;
    return status;
}

static hr_status cuda_buffer_wrap(hr_buffer *buffer, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(buffer->device);
    struct cudaPointerAttributes place = {0};
    hr_cuda_note(cuda, cudaPointerGetAttributes(&place, buffer->memory));
    HR_TRY(hr_cuda_status(cuda, "looking at a pointer", error));
    if (place.type == cudaMemoryTypeUnregistered || place.devicePointer != buffer->memory ||
        (place.type == cudaMemoryTypeDevice && place.device != cuda->ordinal))
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "hr_buffer_wrap: the memory is not on cuda:%d; copy it into a buffer from hr_buffer_create",
                       cuda->ordinal);
    return HR_OK;
}

static void cuda_buffer_destroy(hr_buffer *buffer)
{
    hr_cuda_release(hr_cuda_enter(buffer->device), &(hr_cuda_memory){buffer->memory, buffer->bytes});
}

static hr_status copy(hr_device *device, void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                      hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(device);
    hr_cuda_note(cuda, cudaMemcpyAsync(to, from, bytes, kind, cuda->queue.stream));
    return cuda_wait(device, error);
}

static hr_status cuda_buffer_write(hr_buffer *buffer, size_t offset, const void *data, size_t bytes, hr_error *error)
{
    return copy(buffer->device, (uint8_t *)buffer->memory + offset, data, bytes, cudaMemcpyHostToDevice, error);
}

static hr_status cuda_buffer_read(const hr_buffer *buffer, size_t offset, void *data, size_t bytes, hr_error *error)
{
    return copy(buffer->device, data, (const uint8_t *)buffer->memory + offset, bytes, cudaMemcpyDeviceToHost, error);
}

static hr_status cuda_weight_create(hr_weight *weight, const hr_matrix *matrix, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(weight->device);
    hr_cuda_matrix *packed = malloc(sizeof *packed);
    if (packed == NULL)
        return hr_fail_memory(error);
    hr_cuda_upload upload = {.source = matrix, .launch_rows = matrix->rows};
    hr_cuda_memory memory = {0};
    const hr_status status = hr_cuda_upload_all(cuda, &upload, 1, &memory, error);
    if (status != HR_OK) {
        hr_cuda_release(cuda, &memory);
        free(packed);
        return status;
    }
    *packed = upload.packed;
    weight->packed = packed;
    return HR_OK;
}

static void cuda_weight_destroy(hr_weight *weight)
{
    hr_cuda_matrix *packed = weight->packed;
    hr_cuda_release(hr_cuda_enter(weight->device), &(hr_cuda_memory){packed->data, hr_cuda_matrix_bytes(packed)});
    free(packed);
}

const hr_backend hr_cuda_backend = {
    .name = "cuda",
    .has_fast_q8 = true,
    .samples = true,
    .runs_parts = true,
    .driver_bytes = 640000000, /* an allowance for the context, our kernels and a step's graphs */
    .is_present = cuda_is_present,
    .open = cuda_open,
    .close = cuda_close,
    .wait = cuda_wait,
    .memory_available = cuda_memory_available,
    .measure_read = cuda_measure_read,
    .buffer_create = cuda_buffer_create,
    .buffer_wrap = cuda_buffer_wrap,
    .buffer_destroy = cuda_buffer_destroy,
    .buffer_write = cuda_buffer_write,
    .buffer_read = cuda_buffer_read,
    .weight_create = cuda_weight_create,
    .weight_destroy = cuda_weight_destroy,
    .norm_pair = hr_cuda_run_norm_pair,
    .softmax = hr_cuda_run_softmax,
    .product = hr_cuda_run_product,
    .program_footprint = hr_cuda_program_footprint,
    .program_create = hr_cuda_program_create,
    .program_destroy = hr_cuda_program_destroy,
    .program_reserve = hr_cuda_program_reserve,
    .program_copy_page = hr_cuda_program_copy_page,
    .program_step = hr_cuda_program_step,
};
