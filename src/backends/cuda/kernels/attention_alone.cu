/* Attention for a token that is alone in its run, as in decoding, and for each token of a short run.
 *
 * A block takes one token and one KV head, with up to 8 of its query heads as the rows. Its four warps share the keys
 * of a span for the scores, and the head's values for the mix. A short context is folded in the block. The spans of
 * a long one are shared among blocks, and a second kernel folds them. */
#include "backends/cuda/kernels/attention.cuh"

enum { WARPS = 4, ROWS = 8, FOLD_WARPS = 24 /* at most */ };
static_assert(WARPS + 1 <= MOST_HEAD_WARPS);

/* A warp's quarter of a span. */
template <int SIZE, bool Q8> struct span_operands {
    decltype(load_keys<SIZE, Q8>(NULL, 0, 0)) keys[2][SIZE / 32];
    decltype(load_values<SIZE, Q8>(NULL, 0, 0)) values[SIZE / 32][2];

    __device__ __forceinline__ void take_keys(const uint8_t *head)
    {
        UNROLL
        for (int i = 0; i < SIZE / 16; i++)
            keys[i % 2][i / 2] = load_keys<SIZE, Q8>(head, warp_id() * 2 + i % 2, i / 2);
    }

    __device__ __forceinline__ void take_values(const uint8_t *head)
    {
        UNROLL
        for (int i = 0; i < SIZE / 16; i++)
            values[i / 2][i % 2] = load_values<SIZE, Q8>(head, warp_id() * (SIZE / 32) + i / 2, i % 2);
    }
};

template <int SIZE> struct alone_shared {
    uint4 queries[ROWS][SIZE / 8 + 4]; /* padded, so that two quads read different banks */
    float2 scores[2][KEY_TILES][32];
};

template <int SIZE, bool Q8>
DEVICE void prepare_query(const hr_cuda_attention &a, const head_pairs<SIZE> &pairs, bool fused, int token, int head,
                          uint4 *row)
{
    const float *query = a.queries + (size_t)(token * a.heads + head) * a.head_size;
    float2 own[SIZE / 64];
    if (fused) {
        pairs.finish(a, token, query, own);
    } else {
        UNROLL
        for (int i = 0; i < SIZE / 64; i++)
            own[i] = pairs.load(a, query, i);
    }
    if constexpr (Q8)
        for_each_eight<SIZE>(pairs.places, own, [&](int first, float(&q)[8]) {
            const uint4 rounded = round_query<Q8>(a, first, q);
            if (first < SIZE)
                row[first / 8] = rounded;
        });
    else
        pairs.store((half *)row, 1, own);
}

/* Leaves this warp's quarter of the scores in shared memory. A spare row repeats the last. */
template <int SIZE, bool Q8>
DEVICE void score_span(const span_operands<SIZE, Q8> &operands, int rows, int page, alone_shared<SIZE> &shared)
{
    float own[2][4] = {};
    UNROLL
    for (int chunk = 0; chunk < SIZE / 32; chunk++) {
        const uint4 query = shared.queries[min(quad_id(), rows - 1)][chunk * 4 + quad_lane()];
        add_scores(own[0], query, query, decoded(operands.keys[0][chunk]));
        add_scores(own[1], query, query, decoded(operands.keys[1][chunk]));
    }
    shared.scores[page % 2][warp_id() * 2][lane_id()] = {own[0][0], own[0][1]};
    shared.scores[page % 2][warp_id() * 2 + 1][lane_id()] = {own[1][0], own[1][1]};
}

template <int SIZE>
DEVICE span_weights weigh_span(const hr_cuda_attention &a, int position, int page, alone_shared<SIZE> &shared)
{
    barrier_wait(1, WARPS);
    float scores[KEY_TILES][4];
    UNROLL
    for (int t = 0; t < KEY_TILES; t++) {
        const float2 pair = shared.scores[page % 2][t][lane_id()];
        scores[t][0] = pair.x, scores[t][1] = pair.y;
    }
    const int start = page * HR_PAGE_TOKENS;
    return weigh<1>(scores, a, {first_seen(a, position) - start, 0}, {position - start, 0});
}

template <int SIZE> DEVICE float *find_partial(const hr_cuda_attention &a, int item, int head, int span)
{
    return a.partials + (((size_t)item * a.heads + head) * a.spans + span) * (SIZE + 2);
}

/* The grid is [shares of the spans, blocks of query heads, tokens]. A fifth warp stores the token's own key and value.
 */
template <int SIZE, bool Q8>
static __global__ void __launch_bounds__(32 * (WARPS + 1)) alone_kernel(ARGUMENTS hr_cuda_attention a, int share)
{
    __shared__ alone_shared<SIZE> shared;
    let_next_kernel_start();
    const int token = a.work[blockIdx.z], position = a.places[token].position;
    const bool fused = a.fused && a.places[token].alone;
    const int group = a.heads / a.kv_heads, parts = ceil_div(group, ROWS);
    const int kv_head = blockIdx.y / parts, first_row = blockIdx.y % parts * ROWS;
    const int first_head = kv_head * group + first_row, rows = min(group - first_row, ROWS);
    const int own_page = position / HR_PAGE_TOKENS, first_span = blockIdx.x * share;
    const int first_page = first_seen(a, position) / HR_PAGE_TOKENS + first_span;
    const int last_page = min(first_page + share - 1, own_page);
    if (first_page > own_page)
        return;
    const head_pairs<SIZE> pairs(a, warp_id() < WARPS ? a.query_norm : a.key_norm);
    uint8_t *last_head = find_head<SIZE, Q8>(a, token, last_page, kv_head);
    if (warp_id() == WARPS) {
        for (int page = min(first_page + 1, last_page); page <= min(last_page, first_page + 4); page++) {
            const uint8_t *head = find_head<SIZE, Q8>(a, token, page, kv_head);
            for (int at = lane_id() * 128; at < HEAD_BYTES<SIZE, Q8>; at += 32 * 128)
                prefetch_l2(head + at);
        }
        wait_for_earlier_kernels();
        if (fused && a.keys != NULL && last_page == own_page)
            store_kv<SIZE, Q8>(a, pairs, token, kv_head, position % HR_PAGE_TOKENS, false, last_head);
        return barrier_arrive(2, WARPS + 1);
    }

    /* Pages before the token's own were written by earlier steps, so they can be read before the wait. */
    span_operands<SIZE, Q8> operands;
    const uint8_t *next = find_head<SIZE, Q8>(a, token, min(first_page + 1, last_page), kv_head);
    if (first_page < own_page) {
        operands.take_keys(find_head<SIZE, Q8>(a, token, first_page, kv_head));
        operands.take_values(find_head<SIZE, Q8>(a, token, first_page, kv_head));
    }
    folded fold = start_fold(a, first_head + min(quad_id(), rows - 1));
    wait_for_earlier_kernels();
    ROLLED
    for (int row = warp_id(); row < rows; row += WARPS)
        prepare_query<SIZE, Q8>(a, pairs, fused, token, first_head + row, shared.queries[row]);
    barrier_wait(2, WARPS + 1);
    if (first_page == own_page) {
        operands.take_keys(last_head);
        operands.take_values(last_head);
    }

    const int head = first_head + quad_id(), first_value = warp_id() * (SIZE / WARPS) + 2 * quad_lane();
    float *partial = find_partial<SIZE>(a, blockIdx.z, head, first_span);
    float2 totals[SIZE / 32] = {};
    ROLLED
    for (int page = first_page; page <= last_page; page++, partial += SIZE + 2) {
        score_span(operands, rows, page, shared);
        if (page < last_page)
            operands.take_keys(next);
        const span_weights span = weigh_span(a, position, page, shared);
        fold.open_span(span.maximum[0], span.sum[0]);
        UNROLL
        for (int t = 0; t < SIZE / 32; t++) {
            float mixed[4];
            mix_values(span, decoded(operands.values[t][0]), decoded(operands.values[t][1]), mixed);
            totals[t] = {fold.add(totals[t].x, mixed[0]), fold.add(totals[t].y, mixed[1])};
            if (a.spans != 0 && quad_id() < rows)
                *(float2 *)(partial + first_value + 8 * t) = {mixed[0], mixed[1]};
        }
        if (a.spans != 0 && quad_id() < rows && first_value == 0)
            *(float2 *)(partial + SIZE) = {span.maximum[0], span.sum[0]};
        if (page < last_page) {
            operands.take_values(next);
            next = find_head<SIZE, Q8>(a, token, min(page + 2, last_page), kv_head);
        }
    }
    if (a.spans == 0 && quad_id() < rows)
        store_result<SIZE / 32>(a, token, head, first_value, fold.factor(), [&](int t) { return totals[t]; });
}

/* The largest of `own` over the threads before this one. `*all` becomes the largest so far, and counts as before. */
DEVICE float maximum_before(float own, float *all, float *shared)
{
    UNROLL
    for (int step = 1; step < 32; step *= 2)
        own = fmaxf(own, __shfl_up_sync(ALL_LANES, own, step));
    if (lane_id() == 31)
        shared[warp_id()] = own;
    own = __shfl_up_sync(ALL_LANES, own, 1);
    float before = lane_id() == 0 ? *all : fmaxf(*all, own);
    __syncthreads();
    const float theirs = lane_id() < blockDim.x / 32 ? shared[lane_id()] : -FLT_MAX;
    before = fmaxf(before, lanes_max(lane_id() < warp_id() ? theirs : -FLT_MAX));
    *all = fmaxf(*all, lanes_max(theirs));
    return before;
}

/* A block folds 32 values of one head. The fold is a chain, so each warp first loads 32 spans and finds their factors,
 * which follow from the running maximum alone; then the chain passes from warp to warp. An empty span changes no bit.
 */
template <int SIZE> static __global__ void __launch_bounds__(32 * FOLD_WARPS) fold_kernel(ARGUMENTS hr_cuda_attention a)
{
    __shared__ float maxima[FOLD_WARPS];
    __shared__ float4 factors[FOLD_WARPS][32]; /* keep, take and the span's sum */
    __shared__ float2 chain[32];               /* each value's total, and the sum */
    let_next_kernel_start();
    const int token = a.work[blockIdx.z], position = a.places[token].position, d = blockIdx.x * 32 + lane_id();
    const int spans = position / HR_PAGE_TOKENS - first_seen(a, position) / HR_PAGE_TOKENS + 1;
    const folded start = start_fold(a, blockIdx.y);
    if (warp_id() == 0)
        chain[lane_id()] = {0, start.sum};
    wait_for_earlier_kernels();
    float maximum = start.maximum;
    for (int first = 0; first < spans; first += blockDim.x) {
        const float *partials = find_partial<SIZE>(a, blockIdx.z, blockIdx.y, first + 32 * warp_id());
        const int count = spans - first - 32 * warp_id();
        const float2 own =
            lane_id() < count ? *(const float2 *)(partials + lane_id() * (SIZE + 2) + SIZE) : float2{-FLT_MAX};
        float parts[32];
        UNROLL
        for (int i = 0; i < 32; i++)
            parts[i] = i < count ? partials[i * (SIZE + 2) + d] : 0;
        folded fold = {maximum_before(own.x, &maximum, maxima)};
        fold.open_span(own.x, 0);
        factors[warp_id()][lane_id()] = {fold.keep, fold.take, own.y};
        __syncwarp();
        ROLLED
        for (int w = 0; w < min(ceil_div(spans - first, 32), (int)blockDim.x / 32); w++) {
            if (warp_id() == w) {
                float2 total = chain[lane_id()];
                UNROLL
                for (int i = 0; i < 32; i++) {
                    fold.keep = factors[w][i].x, fold.take = factors[w][i].y;
                    total = {fold.add(total.x, parts[i]), fold.add(total.y, factors[w][i].z)};
                }
                chain[lane_id()] = total;
            }
            __syncthreads();
        }
    }
    if (warp_id() == 0 && d < a.head_size)
        store_value(a.out, token, blockIdx.y * a.head_size + d,
                    chain[lane_id()].x * folded{0, chain[lane_id()].y}.factor());
}

template <int SIZE, bool Q8>
static void queue_alone(head_form<SIZE, Q8>, hr_cuda_queue *queue, const hr_cuda_attention &a)
{
    const int head_blocks = a.kv_heads * ceil_div(a.heads / a.kv_heads, ROWS);
    const int room = queue->processors * (SIZE <= 64 ? 4 : SIZE <= 128 ? 2 : 1); /* blocks that the registers allow */
    const int share = a.spans != 0 ? ceil_div(a.spans, max(room / (head_blocks * a.alone_count), 1)) : INT_MAX / 2;
    launch(queue, alone_kernel<SIZE, Q8>, dim3(max(ceil_div(a.spans, share), 1), head_blocks, a.alone_count),
           32 * (WARPS + 1), 0, a, share);
    if (a.spans == 0)
        return;
    launch(queue, fold_kernel<SIZE>, dim3(ceil_div(a.head_size, 32), a.heads, a.alone_count),
           32 * min(ceil_div(a.spans, 32), (int)FOLD_WARPS), 0, a);
}

void hr_cuda_queue_attention_alone(hr_cuda_queue *queue, const hr_cuda_attention &a)
{
    with_head_form(a, [&](auto form) { queue_alone(form, queue, a); });
}
