/* Attention for a token that is alone in its run, over a short context, on Hopper.
 *
 * Such work is all delay, so each warp does little after the wait. A cluster takes one token and one KV head, and each
 * of its blocks one span, which it has loaded by then. The blocks deal out their results through shared memory, and
 * each folds a slice of the head.
 *
 * Order: that of attention.cuh. */
#include "backends/cuda/kernels/attention_alone.cuh"
#include "backends/cuda/kernels/cluster.cuh"

#if CUDART_VERSION >= 12010 /* for st.async */

enum { WARPS = KEY_TILES, MOST_SPANS = 16, PREPARED = 1, SCORED = 2 };
static_assert((int)ALONE_ROWS == WARPS, "a warp prepares one query");

template <int SIZE> struct short_shared {
    uint4 queries[ALONE_ROWS][SIZE / 8 + 4]; /* padded, so that two quads read different banks */
    uint4 key[SIZE / 8], value[SIZE / 8];    /* the token's own */
    float2 scores[KEY_TILES][32];
    float2 parts[ALONE_ROWS * SIZE / 2];    /* [span, row, pair of this block's slice] */
    float2 weights[MOST_SPANS][ALONE_ROWS]; /* each span's maximum and sum */
    uint64_t received;                      /* a barrier */
};

/* A warp's eighth of a span. */
template <int SIZE> struct short_operands {
    static constexpr int TILES = SIZE / 8 / WARPS;
    uint4 keys[SIZE / 32], values[TILES][2];

    __device__ __forceinline__ void load(const uint8_t *head)
    {
        UNROLL
        for (int i = 0; i < SIZE / 32; i++) {
            keys[i] = load_keys<SIZE, false>(head, warp_id(), i);
            values[i / 2][i % 2] = load_values<SIZE, false>(head, warp_id() * TILES + i / 2, i % 2);
        }
    }

    /* Puts in the token's own key and value, whatever the page had in their slot. */
    __device__ __forceinline__ void replace(int slot, const short_shared<SIZE> &shared)
    {
        UNROLL
        for (int i = 0; i < SIZE / 32; i++)
            if (warp_id() * 8 + quad_id() == slot)
                keys[i] = shared.key[i * 4 + quad_lane()];
        const int place = value_place(slot) - quad_lane() * 8;
        UNROLL
        for (int t = 0; t < TILES; t++) {
            const uint32_t own = ((const uint16_t *)shared.value)[(warp_id() * TILES + t) * 8 + quad_id()];
            UNROLL
            for (int i = 0; i < 8; i++) {
                uint32_t &pair = (&values[t][i / 4].x)[i % 4];
                if (i / 4 * 16 + i % 4 == place >> 1)
                    pair = __byte_perm(pair, own, place & 1 ? 0x5410 : 0x3254);
            }
        }
    }
};

/* Writes to the same place in another block of the cluster, and counts the bytes at its barrier. */
DEVICE void send(int block, const float2 *to, const uint64_t *barrier, float first, float second)
{
    asm volatile(
        "{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 barrier, %2, %0;"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [to], {%3, %4}, [barrier]; }"
        :
        : "r"(block), "r"(shared_address(to)), "r"(shared_address(barrier)), "f"(first), "f"(second)
        : "memory");
}

/* The whole cluster calls it. */
DEVICE void expect_bytes(uint64_t *barrier, int bytes)
{
    if (threadIdx.x == 0) {
        make_barrier(shared_address(barrier), 1);
        announce_bytes(shared_address(barrier), bytes);
    }
    share_barriers();
}

/* A slice is 2^`slice_bits` pairs. */
template <int SIZE>
DEVICE void send_span(const short_operands<SIZE> &operands, const span_weights &span, int rows, int slice_bits,
                      short_shared<SIZE> &shared)
{
    constexpr int TILES = short_operands<SIZE>::TILES;
    float mixed[TILES][4];
    UNROLL
    for (int t = 0; t < TILES; t++)
        mix_values(span, operands.values[t][0], operands.values[t][1], mixed[t]);
    if (quad_id() >= rows)
        return;
    if (const int block = warp_id() * 4 + quad_lane(); block < gridDim.x)
        send(block, &shared.weights[blockIdx.x][quad_id()], &shared.received, span.maximum[0], span.sum[0]);
    const float2 *row = shared.parts + (blockIdx.x * ALONE_ROWS + quad_id() << slice_bits);
    UNROLL
    for (int t = 0; t < TILES; t++) {
        const int pair = (warp_id() * TILES + t) * 4 + quad_lane();
        send(pair >> slice_bits, row + (pair & (1 << slice_bits) - 1), &shared.received, mixed[t][0], mixed[t][1]);
    }
}

/* One more warp than those that attend stores the token's own key and value. */
template <int SIZE>
DEVICE void attend_span(const hr_cuda_attention &a, const alone_work &work, int slice_bits, short_shared<SIZE> &shared)
{
    const int page = work.first_page + blockIdx.x, slot = work.position % HR_PAGE_TOKENS;
    const bool replaces = work.stores && page == work.own_page;
    const head_pairs<SIZE> pairs(a, warp_id() < WARPS ? a.query_norm : a.key_norm);
    uint8_t *head = find_head<SIZE, false>(a, work.token, page, work.kv_head);
    if (warp_id() == WARPS) {
        if (!replaces)
            return;
        wait_for_earlier_kernels();
        return store_kv<SIZE, false>(a, pairs, work.token, work.kv_head, slot, false, head,
                                     [&](auto &key, auto &value) {
                                         pairs.store((half *)shared.key, 1, key);
                                         pairs.store((half *)shared.value, 1, value);
                                         barrier_arrive(PREPARED, WARPS + 1);
                                     });
    }
    short_operands<SIZE> operands;
    const bool is_early = replaces || page < work.settled_pages;
    if (is_early)
        operands.load(head);
    wait_for_earlier_kernels();
    if (!is_early)
        operands.load(head);
    if (warp_id() < work.rows)
        prepare_query<SIZE, false>(a, pairs, work, warp_id(), shared.queries[warp_id()]);
    barrier_wait(PREPARED, WARPS + replaces);
    if (replaces)
        operands.replace(slot, shared);
    float own[4] = {};
    UNROLL
    for (int chunk = 0; chunk < SIZE / 32; chunk++) {
        const uint4 query = shared.queries[min(quad_id(), work.rows - 1)][chunk * 4 + quad_lane()];
        add_scores(own, query, query, operands.keys[chunk]);
    }
    shared.scores[warp_id()][lane_id()] = {own[0], own[1]};
    barrier_wait(SCORED, WARPS);
    send_span(operands, weigh_alone(a, work.position, page, shared.scores), work.rows, slice_bits, shared);
}

/* The grid is [spans, blocks of query heads, tokens]. */
template <int SIZE>
static __global__ void __launch_bounds__(32 * (WARPS + 1)) short_kernel(ARGUMENTS hr_cuda_attention a)
{
    __shared__ short_shared<SIZE> shared;
    let_next_kernel_start();
    const alone_work work(a);
    const int spans = work.own_page - work.first_page + 1, slice_bits = __ffs(SIZE / 2) - __ffs(gridDim.x);
    const int row = threadIdx.x >> slice_bits, head = work.first_head + min(row, work.rows - 1);
    folded fold = start_fold(a, head);
    expect_bytes(&shared.received, spans * work.rows * ((1 << slice_bits) + 1) * sizeof(float2));
    if (blockIdx.x < spans)
        attend_span(a, work, slice_bits, shared);
    if (row >= work.rows)
        return;
    await_barrier(shared_address(&shared.received), 0);

    float2 total = {};
    UNROLL_4
    for (int span = 0; span < spans; span++) {
        const float2 part = shared.parts[(span * ALONE_ROWS << slice_bits) + threadIdx.x];
        fold.open_span(shared.weights[span][row].x, shared.weights[span][row].y);
        total = {fold.add(total.x, part.x), fold.add(total.y, part.y)};
    }
    const int pair = (blockIdx.x - row << slice_bits) + threadIdx.x;
    store_result<1>(a, work.token, head, 2 * pair, fold.factor(), [&](int) { return total; });
}

template <int SIZE> static void queue_short(hr_cuda_queue *queue, const hr_cuda_attention &a)
{
    const int blocks = max(a.most_spans, SIZE / 64); /* so that a slice has a thread for each pair */
    launch(queue, short_kernel<SIZE>, {dim3(blocks, alone_head_blocks(a), a.alone_count), blocks}, 32 * (WARPS + 1), 0,
           a);
}

bool hr_cuda_queue_attention_short(hr_cuda_queue *queue, const hr_cuda_attention &a)
{
    const int blocks = a.most_spans * alone_head_blocks(a) * a.alone_count;
    if (a.q8 || a.head_size > 256 || max(a.most_spans, 4) > queue->most_cluster || blocks > 2 * queue->processors)
        return false;
    (a.head_size <= 64 ? queue_short<64> : a.head_size <= 128 ? queue_short<128> : queue_short<256>)(queue, a);
    return true;
}

int hr_cuda_find_most_cluster(void)
{
    const auto largest = short_kernel<256>;
    const cudaLaunchConfig_t config = {dim3(MOST_SPANS), dim3(32 * (WARPS + 1))};
    int most = 0;
    if (cudaFuncSetAttribute(largest, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) != cudaSuccess ||
        cudaOccupancyMaxPotentialClusterSize(&most, largest, &config) != cudaSuccess)
        cudaGetLastError();
    return min(most, (int)MOST_SPANS);
}

#else

bool hr_cuda_queue_attention_short(hr_cuda_queue *, const hr_cuda_attention &)
{
    return false;
}

int hr_cuda_find_most_cluster(void)
{
    return 0;
}

#endif
