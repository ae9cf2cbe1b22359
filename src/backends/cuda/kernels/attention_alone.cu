/* Attention for a token that is alone in its run, as in decoding, and for each token of a short run.
 *
 * A block's four warps share the keys of a span for the scores, and the head's values for the mix. A short context is
 * folded in the block. The spans of a long one are shared among blocks, and a second kernel folds them. Hopper has a
 * quicker way with few spans, in attention_short_hopper.cu. */
#include "backends/cuda/kernels/attention_alone.cuh"

enum { WARPS = 4, PREPARED = 1, SCORED = 2, FOLD_WARPS = 24 /* at most */ };
static_assert(WARPS + 1 <= MOST_HEAD_WARPS);

template <int SIZE> constexpr int RESIDENT_BLOCKS = SIZE <= 64 ? 4 : SIZE <= 128 ? 2 : 1; /* as registers allow */

/* A warp's quarter of a span. */
template <int SIZE, bool Q8> struct span_operands {
    decltype(load_keys<SIZE, Q8>(NULL, 0, 0)) keys[2][SIZE / 32];
    decltype(load_values<SIZE, Q8>(NULL, 0, 0)) values[SIZE / 32][2];

    __device__ __forceinline__ void take_keys(const uint8_t *head)
    {
        UNROLL
        for (int i = 0; i < SIZE / 16; i++)
            keys[i % 2][i / 2] = load_keys<SIZE, Q8, true>(head, warp_id() * 2 + i % 2, i / 2);
    }

    __device__ __forceinline__ void take_values(const uint8_t *head)
    {
        UNROLL
        for (int i = 0; i < SIZE / 16; i++)
            values[i / 2][i % 2] = load_values<SIZE, Q8, true>(head, warp_id() * (SIZE / 32) + i / 2, i % 2);
    }
};

template <int SIZE> struct alone_shared {
    uint4 queries[ALONE_ROWS][SIZE / 8 + 4]; /* padded, so that two quads read different banks */
    float2 scores[2][KEY_TILES][32];
};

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

template <int SIZE> DEVICE float *find_partial(const hr_cuda_attention &a, int item, int head, int span)
{
    return a.partials + (((size_t)item * a.heads + head) * a.spans + span) * (SIZE + 2);
}

/* A block's pages of one KV head. Those past the last are the last. */
template <int SIZE, bool Q8> struct page_range {
    uint8_t *const *table;
    size_t offset;
    int first, last;

    __device__ __forceinline__ page_range(const hr_cuda_attention &a, const alone_work &work, int share)
        : table(a.pages + a.places[work.token].tables[a.group]),
          offset(a.offset + (size_t)work.kv_head * HEAD_BYTES<SIZE, Q8>), first(work.first_page + blockIdx.x * share),
          last(min(first + share - 1, work.own_page))
    {
    }

    /* Finding a page is a load, so it is done a turn before its head is wanted. */
    __device__ __forceinline__ uint8_t *find(int page) const
    {
        return table[min(page, last)];
    }

    __device__ __forceinline__ uint8_t *head_of(uint8_t *page) const
    {
        uint8_t *head = page + offset;
        __builtin_assume(__isGlobal(head));
        return head;
    }
};

/* The first part of the grid is the shares of the spans. A fifth warp stores the token's own key and value. */
template <int SIZE, bool Q8>
static __global__ void __launch_bounds__(32 * (WARPS + 1), RESIDENT_BLOCKS<SIZE>)
    alone_kernel(ARGUMENTS hr_cuda_attention a, int share)
{
    __shared__ alone_shared<SIZE> shared;
    let_next_kernel_start();
    const alone_work work(a);
    const page_range<SIZE, Q8> pages(a, work, share);
    if (pages.first > work.own_page)
        return;
    const head_pairs<SIZE> pairs(a, warp_id() < WARPS ? a.query_norm : a.key_norm);
    if (warp_id() == WARPS) {
        uint8_t *last = pages.head_of(pages.find(pages.last));
        wait_for_earlier_kernels();
        if (work.stores && pages.last == work.own_page)
            store_kv<SIZE, Q8>(a, pairs, work.token, work.kv_head, work.position % HR_PAGE_TOKENS, false, last);
        return barrier_arrive(PREPARED, WARPS + 1);
    }

    span_operands<SIZE, Q8> operands;
    const uint8_t *first = pages.head_of(pages.find(pages.first));
    uint8_t *next = pages.find(pages.first + 1);
    if (pages.first < work.settled_pages) {
        operands.take_keys(first);
        operands.take_values(first);
    }
    const int rows = work.rows;
    folded fold = start_fold(a, work.first_head + min(quad_id(), rows - 1));
    wait_for_earlier_kernels();
    ROLLED
    for (int row = warp_id(); row < rows; row += WARPS)
        prepare_query<SIZE, Q8>(a, pairs, work, row, shared.queries[row]);
    barrier_wait(PREPARED, WARPS + 1);
    if (pages.first >= work.settled_pages) {
        operands.take_keys(first);
        operands.take_values(first);
    }

    const int head = work.first_head + quad_id(), first_value = warp_id() * (SIZE / WARPS) + 2 * quad_lane();
    float *partial = find_partial<SIZE>(a, blockIdx.z, head, blockIdx.x * share);
    float2 totals[SIZE / 32] = {};
    ROLLED
    for (int page = pages.first; page <= pages.last; page++, partial += SIZE + 2) {
        score_span(operands, rows, page, shared);
        const uint8_t *coming = pages.head_of(next);
        next = pages.find(page + 2);
        if (page < pages.last)
            operands.take_keys(coming);
        barrier_wait(SCORED, WARPS);
        const span_weights span = weigh_alone(a, work.position, page, shared.scores[page % 2]);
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
        if (page < pages.last)
            operands.take_values(coming);
    }
    if (a.spans == 0 && quad_id() < rows)
        store_result<SIZE / 32>(a, work.token, head, first_value, fold.factor(), [&](int t) { return totals[t]; });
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
    const int head_blocks = alone_head_blocks(a);
    const int room = queue->processors * RESIDENT_BLOCKS<SIZE>;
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
    if (!queue->has_wgmma || !hr_cuda_queue_attention_short(queue, a))
        with_head_form(a, [&](auto form) { queue_alone(form, queue, a); });
}
