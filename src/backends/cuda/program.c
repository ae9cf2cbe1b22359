/* A program's memory on a CUDA device: all that a step will need, and the KV pages. */
#include "backends/cuda/program.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/os.h"

enum {
    /* Taking memory stops the device, so pages come in slabs that double between these sizes. */
    SMALLEST_SLAB = 32 << 20,
    LARGEST_SLAB = 256 << 20,
    MOST_SLAB_PAGES = 64,
};

hr_status hr_cuda_program_adopt(hr_program *program, hr_cuda_memory memory, hr_error *error)
{
    if (!HR_GROW(program->allocations, program->allocation_capacity, program->allocation_count + 1)) {
        hr_cuda_release(program->device->state, &memory);
        return hr_fail_memory(error);
    }
    program->allocations[program->allocation_count++] = memory;
    return HR_OK;
}

hr_status hr_cuda_program_alloc(hr_program *program, void *pointer, size_t bytes, const char *what, hr_error *error)
{
    hr_cuda_memory memory = {0};
    const hr_status status = hr_cuda_reserve(program->device->state, &memory, hr_max(bytes, 1), what, error);
    if (memory.data != NULL)
        HR_TRY(hr_cuda_program_adopt(program, memory, status == HR_OK ? error : NULL));
    memcpy(pointer, &memory.data, sizeof memory.data);
    return status;
}

/* Copies are then queued like kernels. If the system refuses, each waits for the card, which is only slower. */
static void lock_crossing(hr_program *program)
{
    program->has_locked_crossing = cudaHostRegister(program->options.crossing, program->options.crossing_bytes,
                                                    cudaHostRegisterDefault) == cudaSuccess;
    cudaGetLastError();
}

static hr_status prepare(hr_program *program, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(program->device);
    const hr_plan *plan = program->plan;
    const size_t batch = program->options.batch;
    program->image_bytes = hr_cuda_largest_image(plan, &program->options);
    program->host_image = hr_pages_alloc(program->image_bytes, false);
    program->expected_image = hr_pages_alloc(program->image_bytes, false);
    if (program->host_image == NULL || program->expected_image == NULL)
        return hr_fail_memory(error);
    HR_TRY(hr_cuda_lower(program, error));
    const size_t logit_bytes = hr_min(batch, HR_HEAD_ROWS) * plan->vocabulary * sizeof(float);
    HR_TRY(hr_cuda_program_alloc(program, &program->logits, logit_bytes, "logits", error));
    const size_t block_bytes =
        hr_min(batch, HR_HEAD_ROWS) * hr_ceil_div(plan->vocabulary, HR_ROW_BLOCK) * sizeof(float);
    HR_TRY(hr_cuda_program_alloc(program, &program->maxima, block_bytes, "logits", error));
    HR_TRY(hr_cuda_program_alloc(program, &program->lists, block_bytes, "logits", error));
    program->scratch.bytes = hr_cuda_scratch_bytes(plan);
    HR_TRY(hr_cuda_program_alloc(program, &program->scratch.data, program->scratch.bytes, "working space", error));
    program->scratch.stage_bytes = cuda->queue.has_wgmma ? hr_cuda_stage_bytes(plan, &program->options) : 0;
    HR_TRY(
        hr_cuda_program_alloc(program, &program->scratch.stages, program->scratch.stage_bytes, "working space", error));
    HR_TRY(hr_cuda_program_alloc(program, &program->chosen, batch * sizeof(int32_t), "tokens", error));
    HR_TRY(hr_cuda_program_alloc(program, &program->image, program->image_bytes, "page tables", error));
    for (size_t group = 0; group < plan->group_count; group++) /* with no room for a page, the model does not fit */
        HR_TRY(hr_cuda_program_reserve(program, group, 1, error));
    HR_TRY(hr_cuda_program_reserve(program, HR_STATE_GROUP, plan->state_count != 0 ? 2 : 0, error));
    hr_cuda_note(cuda, cudaHostAlloc((void **)&program->results, 2 * batch * sizeof(int32_t), cudaHostAllocMapped));
    for (size_t i = 0; i < HR_COUNT(program->ended); i++)
        hr_cuda_note(cuda, cudaEventCreateWithFlags(&program->ended[i], cudaEventDisableTiming));
    if (plan->is_part)
        lock_crossing(program);
    hr_cuda_note(cuda, cudaStreamSynchronize(cuda->queue.stream));
    return hr_cuda_status(cuda, "preparing the model", error);
}

hr_status hr_cuda_program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                                 hr_program **program, hr_error *error)
{
    *program = malloc(sizeof **program);
    if (*program == NULL)
        return hr_fail_memory(error);
    **program = (hr_program){.device = device, .plan = plan, .options = *options};
    const hr_status status = prepare(*program, error);
    if (status != HR_OK) {
        hr_cuda_program_destroy(*program);
        *program = NULL;
    }
    return status;
}

void hr_cuda_program_destroy(hr_program *program)
{
    if (program == NULL)
        return;
    hr_cuda *cuda = hr_cuda_enter(program->device);
    for (size_t i = 0; i < program->allocation_count; i++)
        hr_cuda_release(cuda, &program->allocations[i]);
    hr_cuda_release(cuda, &program->adjustments);
    for (size_t i = 0; i < HR_GRAPHS; i++)
        if (program->graphs[i].graph != NULL)
            cudaGraphExecDestroy(program->graphs[i].graph);
    for (size_t i = 0; i < HR_COUNT(program->ended); i++)
        if (program->ended[i] != NULL)
            cudaEventDestroy(program->ended[i]);
    cudaFreeHost(program->results);
    if (program->has_locked_crossing)
        cudaHostUnregister(program->options.crossing);
    for (size_t i = 0; i < HR_COUNT(program->pages); i++)
        free(program->pages[i].pages);
    hr_pages_free(program->host_image, program->image_bytes);
    hr_pages_free(program->expected_image, program->image_bytes);
    free(program->allocations);
    hr_arena_free(&program->arena);
    free(program);
}

hr_status hr_cuda_program_reserve(hr_program *program, size_t group, size_t count, hr_error *error)
{
    hr_cuda_pages *pages = &program->pages[group];
    if (count <= pages->count)
        return HR_OK;
    hr_cuda_enter(program->device);
    const size_t needed = count - pages->count;
    const size_t slab_bytes = hr_min(hr_max(pages->count * pages->page_bytes, SMALLEST_SLAB), LARGEST_SLAB);
    size_t added = hr_max(needed, hr_min(slab_bytes / pages->page_bytes, MOST_SLAB_PAGES));
    if (!HR_GROW(pages->pages, pages->capacity, pages->count + added))
        return hr_fail_memory(error);
    uint8_t *slab = NULL;
    if (hr_cuda_program_alloc(program, &slab, hr_size_mul(added, pages->page_bytes), "KV cache", NULL) != HR_OK) {
        added = needed;
        HR_TRY(hr_cuda_program_alloc(program, &slab, hr_size_mul(added, pages->page_bytes), "KV cache", error));
    }
    for (size_t i = 0; i < added; i++)
        pages->pages[pages->count++] = slab + i * pages->page_bytes;
    return HR_OK;
}

hr_status hr_cuda_program_copy_page(hr_program *program, size_t group, int32_t to, int32_t from, hr_error *error)
{
    hr_cuda *cuda = hr_cuda_enter(program->device);
    const hr_cuda_pages *pages = &program->pages[group];
    program->expected_bytes = 0; /* a step that ran ahead did not see this */
    hr_cuda_note(cuda, cudaMemcpyAsync(pages->pages[to], pages->pages[from], pages->page_bytes,
                                       cudaMemcpyDeviceToDevice, cuda->queue.stream));
    return hr_cuda_status(cuda, "copying a KV page", error);
}
