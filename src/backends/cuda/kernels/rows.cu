/* The small kernels that convert or move rows. */
#include "backends/cuda/kernels/common.cuh"

/* A thread for each 8 columns, which stay together in the rounded row. */
static __global__ void round_kernel(hr_cuda_rows rows, int blocks_in_row)
{
    begin_kernel();
    const int token = blockIdx.x / blocks_in_row, first = (blockIdx.x % blocks_in_row * blockDim.x + threadIdx.x) * 8;
    if (first >= round_up(rows.width, HR_ROUNDED_UNIT))
        return;
    *(uint4 *)(rows.rounded + rounded_index(rows.width, token, first)) =
        round_eight(rows.values + (size_t)token * rows.width, first, rows.width);
}

void hr_cuda_queue_round(hr_cuda_queue *queue, hr_cuda_rows rows, int tokens)
{
    const int blocks_in_row = ceil_div(rows.width, 128 * 8);
    launch(queue, round_kernel, tokens * blocks_in_row, 128, 0, rows, blocks_in_row);
}

static __global__ void soft_cap_kernel(float *values, size_t count, float cap)
{
    begin_kernel();
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = cap * tanhf(values[i] / cap);
}

void hr_cuda_queue_soft_cap(hr_cuda_queue *queue, float *values, size_t count, float cap)
{
    launch(queue, soft_cap_kernel, (unsigned)((count + 255) / 256), 256, 0, values, count, cap);
}

/* Rows only move up, so a thread that takes one column in order never reads what it has written. */
static __global__ void select_kernel(hr_cuda_rows rows, const int32_t *outputs, int count)
{
    begin_kernel();
    const int c = blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = 0; i < count && c < rows.width; i++) {
        if (rows.values != NULL)
            rows.values[(size_t)i * rows.width + c] = rows.values[(size_t)outputs[i] * rows.width + c];
        if (rows.rounded != NULL)
            rows.rounded[rounded_index(rows.width, i, c)] = rows.rounded[rounded_index(rows.width, outputs[i], c)];
    }
}

void hr_cuda_queue_select(hr_cuda_queue *queue, hr_cuda_rows rows, const int32_t *outputs, int count)
{
    launch(queue, select_kernel, ceil_div(rows.width, 128), 128, 0, rows, outputs, count);
}
