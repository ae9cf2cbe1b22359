/* The small kernels at the two ends of a step, and the plain read that speeds are held against. */
#include "backends/cuda/kernels/common.cuh"

static __global__ void turns_kernel(hr_cuda_rotation rotation, const hr_cuda_place *places)
{
    begin_kernel();
    float2 turn;
    sincosf((float)places[blockIdx.x].position * rotation.frequencies[threadIdx.x], &turn.y, &turn.x);
    ((float2 *)rotation.turns)[(size_t)blockIdx.x * rotation.pairs + threadIdx.x] = {turn.x * rotation.scale,
                                                                                     turn.y * rotation.scale};
}

void hr_cuda_queue_turns(hr_cuda_queue *queue, hr_cuda_rotation rotation, const hr_cuda_place *places, int tokens)
{
    launch(queue, turns_kernel, tokens, rotation.pairs, 0, rotation, places);
}

static __global__ void advance_kernel(hr_cuda_place *places, uint8_t **pages, const int32_t *chosen, int32_t *results,
                                      int tokens, bool feed)
{
    wait_for_earlier_kernels();
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= tokens)
        return;
    results[(feed ? places[i].position % 2 : 0) * tokens + i] = chosen[i];
    if (feed) {
        places[i].token = max(chosen[i], 0);
        places[i].position++;
    }
    if (feed && pages != NULL) {
        uint8_t **state = pages + places[i].tables[HR_STATE_GROUP], *from = state[0];
        state[0] = state[1];
        state[1] = from;
    }
}

void hr_cuda_queue_advance(hr_cuda_queue *queue, hr_cuda_place *places, uint8_t **pages, const int32_t *chosen,
                           int32_t *results, int tokens, bool feed)
{
    launch(queue, advance_kernel, ceil_div(tokens, 64), 64, 0, places, pages, chosen, results, tokens, feed);
}

bool hr_cuda_can_launch_early(hr_cuda_queue *queue)
{
    cudaFuncAttributes loaded = {};
    if (queue->failure == cudaSuccess)
        queue->failure = cudaFuncGetAttributes(&loaded, advance_kernel);
    return loaded.ptxVersion >= 90;
}

enum { READ_THREADS = 256, READ_ITEMS = 4 };

/* Zeros read faster than real data, so the memory is first filled with noise. */
static __global__ void read_kernel(uint4 *memory, bool fill)
{
    begin_kernel();
    uint32_t seen = 0;
    UNROLL
    for (int i = 0; i < READ_ITEMS; i++) {
        const size_t at = ((size_t)blockIdx.x * READ_ITEMS + i) * READ_THREADS + threadIdx.x;
        const uint32_t noise = (uint32_t)at * 0x9e3779b9U;
        if (fill) {
            memory[at] = {noise, noise * noise, ~noise * 77777, noise * 31337};
        } else {
            const uint4 value = __ldcs(memory + at);
            seen |= value.x | value.y | value.z | value.w;
        }
    }
    if (!fill && seen == 0) /* never, but the compiler cannot know */
        memory->x = 0;
}

void hr_cuda_queue_read(hr_cuda_queue *queue, void *memory, size_t bytes, bool fill)
{
    launch(queue, read_kernel, (unsigned)(bytes / (READ_THREADS * READ_ITEMS * sizeof(uint4))), READ_THREADS, 0,
           (uint4 *)memory, fill);
}
