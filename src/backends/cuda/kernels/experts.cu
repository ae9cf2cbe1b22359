/* What comes before and after the experts' products: choosing experts, sorting the choices, and mixing the results.
 *
 * Order: the place of a row among those of its expert may change from run to run, and changes no bit. A token's
 * results are added in the order in which they were chosen. */
#include "backends/cuda/kernels/common.cuh"

enum { SORT_THREADS = HR_MAX_EXPERTS, CHOOSE_WARPS = 4, MIX_THREADS = 128 };

/* Its order is that of the value, and it is never 0. */
DEVICE uint32_t score_key(float score)
{
    const uint32_t bits = __float_as_uint(score + 0.0F);
    return isnan(score) ? 1 : bits >> 31 ? ~bits : bits | 0x80000000U;
}

/* A warp chooses for one token. Lane i gives its ith choice, and writes that share. */
template <int ITEMS> DEVICE int choose(const hr_cuda_routing &r, int token)
{
    const float *row = r.scores + (size_t)token * r.experts;
    float scores[ITEMS], largest = -INFINITY;
    uint32_t keys[ITEMS];
    bool has_nan = false;
    UNROLL
    for (int i = 0; i < ITEMS; i++) {
        const bool exists = 32 * i + lane_id() < r.experts;
        scores[i] = exists ? row[32 * i + lane_id()] : -INFINITY;
        keys[i] = exists ? score_key(scores[i]) : 0;
        largest = fmaxf(largest, scores[i]);
        has_nan |= isnan(scores[i]);
    }
    largest = lanes_max(largest);
    int own = 0;
    uint32_t own_key = 0;
    ROLLED
    for (int choice = 0; choice < r.used; choice++) {
        uint32_t best = 0, index = UINT_MAX;
        UNROLL
        for (int i = 0; i < ITEMS; i++)
            if (keys[i] > best)
                best = keys[i], index = 32 * i + lane_id();
        const uint32_t top = __reduce_max_sync(ALL_LANES, best);
        index = __reduce_min_sync(ALL_LANES, best == top ? index : UINT_MAX);
        UNROLL
        for (int i = 0; i < ITEMS; i++)
            keys[i] = index == 32 * i + lane_id() ? 0 : keys[i];
        if (lane_id() == choice)
            own = index, own_key = top;
    }
    const float score = __uint_as_float(own_key >> 31 ? own_key & 0x7fffffff : ~own_key);
    const float weight = lane_id() < r.used ? expf(score - largest) : 0;
    float sum = r.unnormalised ? 0 : weight;
    UNROLL
    for (int i = 0; i < ITEMS; i++)
        sum += r.unnormalised ? expf(scores[i] - largest) : 0;
    sum = lanes_sum(has_nan ? NAN : sum);
    if (lane_id() < r.used)
        r.shares[token * r.used + lane_id()] = weight / sum * (r.scales != NULL ? r.scales[own] : 1);
    return own;
}

/* Leaves the experts in `rows`, for the sort. One token needs none: each choice is a job. */
template <int ITEMS> static __global__ void choose_kernel(ARGUMENTS hr_cuda_routing r, int tokens)
{
    begin_kernel();
    const int token = blockIdx.x * CHOOSE_WARPS + warp_id();
    if (token >= tokens)
        return;
    const int expert = choose<ITEMS>(r, token), i = lane_id();
    if (i >= r.used)
        return;
    r.rows[token * r.used + i] = tokens == 1 ? i : expert;
    if (tokens == 1) {
        r.sources[i] = 0;
        r.jobs[i] = {i, i + 1, expert};
    }
}

/* The sums over the threads before this one, and in `*total` over all. */
DEVICE int2 sums_before(int2 own, int2 *total)
{
    __shared__ int2 warps[SORT_THREADS / 32];
    int2 sum = own;
    UNROLL
    for (int step = 1; step < 32; step *= 2) {
        const int2 other = {__shfl_up_sync(ALL_LANES, sum.x, step), __shfl_up_sync(ALL_LANES, sum.y, step)};
        if (lane_id() >= step)
            sum = {sum.x + other.x, sum.y + other.y};
    }
    if (lane_id() == 31)
        warps[warp_id()] = sum;
    __syncthreads();
    *total = {};
    for (int w = 0; w < SORT_THREADS / 32; w++) {
        if (w == warp_id())
            sum = {sum.x + total->x - own.x, sum.y + total->y - own.y};
        *total = {total->x + warps[w].x, total->y + warps[w].y};
    }
    return sum;
}

/* One block, with a thread for each expert. */
static __global__ void __launch_bounds__(SORT_THREADS) sort_kernel(ARGUMENTS hr_cuda_routing r, int rows)
{
    __shared__ int next[SORT_THREADS];
    const int expert = threadIdx.x;
    next[expert] = 0;
    begin_kernel();
    __syncthreads();
    for (int i = threadIdx.x; i < rows; i += SORT_THREADS)
        atomicAdd(&next[r.rows[i]], 1);
    __syncthreads();
    const int count = next[expert];
    int2 total;
    const int2 first = sums_before({count, ceil_div(count, r.job_tokens)}, &total);
    next[expert] = first.x;
    for (int done = 0, job = first.y; done < count; done += r.job_tokens, job++)
        r.jobs[job] = {first.x + done, first.x + min(done + r.job_tokens, count), expert};
    for (int job = total.y + threadIdx.x; job < r.job_count; job += SORT_THREADS)
        r.jobs[job] = {};
    __syncthreads();
    for (int i = threadIdx.x; i < rows; i += SORT_THREADS) {
        const int row = atomicAdd(&next[r.rows[i]], 1);
        r.rows[i] = row;
        r.sources[row] = i / r.used;
    }
}

void hr_cuda_size_jobs(const hr_cuda_queue *queue, hr_cuda_routing *routing, int tokens, bool exact)
{
    /* Experts are used unevenly, so a job has room for more than its share. */
    const int rows = tokens * routing->used, wanted = min(tokens, ceil_div(3 * rows, 2 * routing->experts));
    int size = 8;
    while (!exact && size < wanted && size < (queue->has_wgmma ? 128 : 64))
        size *= 2;
    routing->job_tokens = tokens == 1 ? 1 : size;
    routing->job_count = min(rows, routing->experts + (tokens <= size ? 0 : rows / size));
}

void hr_cuda_queue_routing(hr_cuda_queue *queue, const hr_cuda_routing *routing, int tokens)
{
    const auto kernel = routing->experts <= 32    ? choose_kernel<1>
                        : routing->experts <= 128 ? choose_kernel<4>
                        : routing->experts <= 256 ? choose_kernel<8>
                                                  : choose_kernel<HR_MAX_EXPERTS / 32>;
    launch(queue, kernel, ceil_div(tokens, CHOOSE_WARPS), 32 * min(tokens, CHOOSE_WARPS), 0, *routing, tokens);
    if (tokens == 1)
        return;
    launch(queue, sort_kernel, 1, SORT_THREADS, 0, *routing, tokens * routing->used);
}

/* The grid is [tokens, blocks of columns]. The routing is known before the wait, as begin_product explains. */
template <int MOST> static __global__ void mix_kernel(ARGUMENTS hr_cuda_mixing m)
{
    let_next_kernel_start();
    const int token = blockIdx.x, width = m.out.width, used = m.routing.used;
    const int own = blockIdx.y * MIX_THREADS + threadIdx.x, column = min(own, width - 1);
    int rows[MOST];
    float shares[MOST], results[MOST], value = 0;
    UNROLL
    for (int i = 0; i < MOST; i++) { /* spare ones repeat the last, so that no branch keeps the loads apart */
        rows[i] = __ldcg(m.routing.rows + token * used + min(i, used - 1));
        shares[i] = __ldcg(m.routing.shares + token * used + min(i, used - 1));
    }
    const float weight = m.norm.weight != NULL ? m.norm.weight[column] : 1;
    wait_for_earlier_kernels();
    const size_t at = (size_t)token * width + column;
    const float before = m.accumulate && own < width ? m.out.values[at] : 0;
    UNROLL
    for (int i = 0; i < MOST; i++)
        results[i] = __ldcg(m.results + (size_t)rows[i] * width + column);
    UNROLL
    for (int i = 0; i < MOST; i++)
        value = i < used ? fmaf(shares[i], results[i], value) : value;
    value += before;
    const float squares = lanes_sum(own < width ? value * value : 0, 1, HR_TILE_ROWS / 2);
    if (own >= width)
        return;
    if (m.out.values != NULL)
        m.out.values[at] = value;
    if (m.out.rounded != NULL)
        store_rounded(m.out, token, column, value * weight);
    if (m.norm.squares != NULL && column % HR_TILE_ROWS == 0)
        m.norm.squares[token * squares_stride(width) + column / HR_TILE_ROWS] = squares;
}

void hr_cuda_queue_mixing(hr_cuda_queue *queue, const hr_cuda_mixing *mixing, int tokens)
{
    const int used = mixing->routing.used;
    const auto kernel = used <= 4 ? mix_kernel<4> : used <= 8 ? mix_kernel<8> : mix_kernel<HR_MAX_USED_EXPERTS>;
    launch(queue, kernel, dim3(tokens, ceil_div(mixing->out.width, MIX_THREADS)), MIX_THREADS, 0, *mixing);
}
