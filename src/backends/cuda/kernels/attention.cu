/* Storing K and V, attention for runs of several tokens, and attention at HR_EXACT. */
#include "backends/cuda/kernels/attention.cuh"

enum { WARPS = 4 };
static_assert(WARPS <= (int)MOST_HEAD_WARPS);

/* The grid is [tokens, heads]: a warp for each query head, and then for each KV head. */
template <int SIZE, bool Q8> static __global__ void store_kernel(ARGUMENTS hr_cuda_attention a)
{
    begin_kernel();
    const int token = blockIdx.x, head = blockIdx.y * WARPS + warp_id();
    if (head >= a.heads + (a.keys != NULL ? a.kv_heads : 0) || (a.fused && a.places[token].alone))
        return;
    const head_pairs<SIZE> pairs(a, head < a.heads ? a.query_norm : a.key_norm);
    if (head >= a.heads) {
        const int position = a.places[token].position, kv_head = head - a.heads;
        return store_kv<SIZE, Q8>(a, pairs, token, kv_head, position % HR_PAGE_TOKENS, a.exact,
                                  find_head<SIZE, Q8>(a, token, position / HR_PAGE_TOKENS, kv_head));
    }
    float *query = a.queries + ((size_t)token * a.heads + head) * a.head_size;
    float2 finished[SIZE / 64];
    pairs.finish(a, token, query, finished);
    pairs.store(a, query, finished);
}

/* A warp takes 16 tokens of one query head, and up to 128 of its values, so that the sums fit in registers.
 * Neighbouring warps share a KV head, which they find in the first cache. The last tokens have the most to do, and
 * start first. */
template <int SIZE, bool Q8>
static __global__ void __launch_bounds__(32 * WARPS) run_kernel(ARGUMENTS hr_cuda_attention a)
{
    constexpr int VALUE_TILES = (SIZE < 128 ? SIZE : 128) / 8;
    begin_kernel();
    const int head = blockIdx.x * WARPS + warp_id(), first_tile = blockIdx.y * VALUE_TILES;
    if (head >= a.heads)
        return;
    const int token = a.work[a.alone_count + a.block_count - 1 - blockIdx.z];
    const query_rows rows(a, token, min(a.places[token].ahead, HR_RUN_TOKENS), head);
    uint4 queries[SIZE / 32][2];
    UNROLL
    for (int i = 0; i < SIZE / 16; i++)
        queries[i / 2][i % 2] = rows.load<Q8>(a, i % 2, i / 2);

    const int last_page = last_seen(a, token + rows.tokens - 1) / HR_PAGE_TOKENS;
    folded folds[2] = {start_fold(a, head), start_fold(a, head)};
    float totals[VALUE_TILES][4] = {};
    for (int page = first_seen(a, a.places[token].position) / HR_PAGE_TOKENS; page <= last_page; page++) {
        const uint8_t *kv = find_head<SIZE, Q8>(a, token, page, head / (a.heads / a.kv_heads));
        for (int at = threadIdx.x * 128; at < HEAD_BYTES<SIZE, Q8>; at += blockDim.x * 128)
            prefetch_l1(kv + at);
        float scores[KEY_TILES][4] = {};
        UNROLL
        for (int chunk = 0; chunk < SIZE / 32; chunk++) {
            UNROLL
            for (int t = 0; t < KEY_TILES; t++)
                add_scores(scores[t], queries[chunk][0], queries[chunk][1], decoded(load_keys<SIZE, Q8>(kv, t, chunk)));
        }
        const span_weights span = rows.weigh_page(a, scores, page, folds);
        UNROLL
        for (int t = 0; t < VALUE_TILES; t++) {
            float mixed[4];
            mix_values(span, decoded(load_values<SIZE, Q8>(kv, first_tile + t, 0)),
                       decoded(load_values<SIZE, Q8>(kv, first_tile + t, 1)), mixed);
            UNROLL
            for (int j = 0; j < 4; j++)
                totals[t][j] = folds[j / 2].add(totals[t][j], mixed[j]);
        }
    }
    rows.store(a, first_tile, totals, folds);
}

/* A warp takes one query, in every kind of step. A lane scores two keys of a span, and mixes its share of the values.
 */
template <int SIZE> static __global__ void exact_kernel(ARGUMENTS hr_cuda_attention a)
{
    begin_kernel();
    const int token = blockIdx.x, head = blockIdx.y, position = a.places[token].position, size = a.head_size;
    const float *query = a.queries + ((size_t)token * a.heads + head) * size;
    const int end = last_seen(a, token);
    float maximum = a.sinks != NULL ? fmaxf(a.sinks[head], -FLT_MAX) : -FLT_MAX, sum = a.sinks != NULL,
          totals[SIZE / 32] = {};
    for (int page = first_seen(a, position) / HR_PAGE_TOKENS; page <= end / HR_PAGE_TOKENS; page++) {
        const float *kv = (const float *)find_head<SIZE, false>(a, token, page, head / (a.heads / a.kv_heads));
        const int first = max(first_seen(a, position) - page * HR_PAGE_TOKENS, 0);
        const int last = min(end - page * HR_PAGE_TOKENS, HR_PAGE_TOKENS - 1);
        float weights[2];
        UNROLL
        for (int i = 0; i < 2; i++) {
            const int slot = 32 * i + lane_id();
            float score = 0;
            for (int d = 0; d < size && slot >= first && slot <= last; d++)
                score = fmaf(query[d], kv[slot * size + d], score);
            score = a.soft_cap > 0 ? a.soft_cap * tanhf(score * a.scale / a.soft_cap) : score * a.scale;
            weights[i] = slot >= first && slot <= last ? score : -INFINITY;
        }
        const float larger = fmaxf(maximum, lanes_max(fmaxf(weights[0], weights[1]))), keep = expf(maximum - larger);
        maximum = larger;
        weights[0] = expf(weights[0] - larger);
        weights[1] = expf(weights[1] - larger);
        sum = fmaf(sum, keep, lanes_sum(weights[0] + weights[1]));
        float mixed[SIZE / 32] = {};
        for (int slot = first; slot <= last; slot++) {
            const float weight = __shfl_sync(ALL_LANES, slot < 32 ? weights[0] : weights[1], slot % 32);
            UNROLL
            for (int i = 0; i < SIZE / 32; i++)
                if (32 * i + lane_id() < size)
                    mixed[i] = fmaf(weight, kv[(HR_PAGE_TOKENS + slot) * size + 32 * i + lane_id()], mixed[i]);
        }
        UNROLL
        for (int i = 0; i < SIZE / 32; i++)
            totals[i] = fmaf(totals[i], keep, mixed[i]);
    }
    UNROLL
    for (int i = 0; i < SIZE / 32; i++)
        if (32 * i + lane_id() < size)
            store_value(a.out, token, head * size + 32 * i + lane_id(), totals[i] / sum);
}

template <int SIZE, bool Q8>
static void queue_store(head_form<SIZE, Q8>, hr_cuda_queue *queue, const hr_cuda_attention &a, int tokens)
{
    launch(queue, store_kernel<SIZE, Q8>, dim3(tokens, ceil_div(a.heads + a.kv_heads, WARPS)), 32 * WARPS, 0, a);
}

void hr_cuda_queue_store(hr_cuda_queue *queue, const hr_cuda_attention *attention, int tokens)
{
    with_head_form(*attention, [&](auto form) { queue_store(form, queue, *attention, tokens); });
}

template <int SIZE, bool Q8>
static void queue_runs(head_form<SIZE, Q8>, hr_cuda_queue *queue, const hr_cuda_attention &a, int tokens)
{
    if (a.exact)
        launch(queue, exact_kernel<SIZE>, dim3(tokens, a.heads), 32, 0, a);
    else if (a.block_count != 0 && queue->has_wgmma && SIZE <= 128 && !Q8 && a.head_size % 2 == 0)
        hr_cuda_queue_attention_hopper(queue, a);
    else if (a.block_count != 0)
        launch(queue, run_kernel<SIZE, Q8>, dim3(ceil_div(a.heads, WARPS), ceil_div(a.head_size, 128), a.block_count),
               32 * WARPS, 0, a);
}

void hr_cuda_queue_attention(hr_cuda_queue *queue, const hr_cuda_attention *attention, int tokens)
{
    with_head_form(*attention, [&](auto form) { queue_runs(form, queue, *attention, tokens); });
    if (!attention->exact && attention->alone_count != 0)
        hr_cuda_queue_attention_alone(queue, *attention);
}
