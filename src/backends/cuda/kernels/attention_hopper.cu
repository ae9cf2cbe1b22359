/* Attention for runs of several tokens on Hopper, over an f16 cache with heads of an even size up to 128.
 *
 * A summing warp takes one unit: 16 tokens of one query head. A block takes 8 neighbouring units of one KV head, and a
 * stage is one page of it: [8 keys, 32 values] pieces, and then [8 values, 32 keys] pieces. Units of different runs
 * take turns. All warps walk the pages that any of them sees, since a masked span changes no bit.
 *
 * Order: that of attention.cuh. */
#include "backends/cuda/kernels/attention.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

template <int SIZE> using page_ring = stage_ring<SIZE / 2>;

/* A block's units, of which each lane of a warp describes one. Those past the last repeat it. */
struct block_units {
    int token, tokens, head;
    int run; /* the token after its last */
    int first_page, last_page;
    bool exists;

    __device__ __forceinline__ block_units(const hr_cuda_attention &a)
    {
        const int group = a.heads / a.kv_heads, units = a.block_count * group;
        const int own = (gridDim.y - 1 - blockIdx.y) * SUMMING_WARPS + lane_id() % SUMMING_WARPS,
                  unit = min(own, units - 1);
        exists = own < units;
        token = a.work[a.alone_count + unit / group];
        head = blockIdx.x * group + unit % group;
        tokens = min(a.places[token].ahead, HR_RUN_TOKENS);
        run = token + a.places[token].ahead;
        first_page = first_seen(a, a.places[token].position) / HR_PAGE_TOKENS;
        last_page = last_seen(a, token + tokens - 1) / HR_PAGE_TOKENS;
    }

    /* Calls function(run, first page, last page, the first page's step) for each of their runs. */
    template <typename Function> __device__ __forceinline__ void each_run(Function function) const
    {
        uint32_t step = 0;
        ROLLED
        for (int now = uniform(run); now != INT_MAX; now = __reduce_min_sync(ALL_LANES, run > now ? run : INT_MAX)) {
            const int first = __reduce_min_sync(ALL_LANES, run == now ? first_page : INT_MAX);
            const int last = __reduce_max_sync(ALL_LANES, run == now ? last_page : 0);
            function(now, first, last, step);
            step += last - first + 1;
        }
    }
};

/* Two warps feed the keys, and two the values. */
template <int SIZE> DEVICE void feed(const hr_cuda_attention &a, int token, int first, int last, uint32_t step)
{
    constexpr int OWN = SIZE / 2 / FEEDING_WARPS, KEY_WORDS = SIZE / 32;
    const int warp = uniform(warp_id()) - SUMMING_WARPS;
    const uint8_t *next = find_head<SIZE, false>(a, token, first, blockIdx.x);
    ROLLED
    for (int page = first; page <= last; page++) {
        uint4 pieces[OWN];
        if (warp < 2) {
            UNROLL
            for (int i = 0; i < OWN; i++)
                pieces[i] = load_keys<SIZE, false>(next, warp * (OWN / KEY_WORDS) + i / KEY_WORDS, i % KEY_WORDS);
        } else {
            UNROLL
            for (int i = 0; i < OWN; i++)
                pieces[i] = load_values<SIZE, false>(next, (warp - 2) * (OWN / 2) + i / 2, i % 2);
        }
        next = find_head<SIZE, false>(a, token, min(page + 1, last), blockIdx.x);
        page_ring<SIZE>::fill(step++, pieces);
    }
}

/* sums = the chain of mma over all words, from zero. */
template <int STEPS, int GROUPS>
DEVICE void multiply(float (&sums)[GROUPS][4], const uint4 (&a)[STEPS], uint32_t pieces)
{
    UNROLL
    for (int g = 0; g < GROUPS; g++) /* their old values are dead, and need no instruction */
        asm volatile("" : "=f"(sums[g][0]), "=f"(sums[g][1]), "=f"(sums[g][2]), "=f"(sums[g][3]));
    begin_wgmma();
    start_wgmma<false, STEPS / 2, false>(sums, a[0], pieces);
    UNROLL
    for (int i = 1; i < STEPS; i++)
        start_wgmma<false, STEPS / 2>(sums, a[i], pieces + i * (PIECE_BYTES / 2));
    commit_wgmma();
    await_wgmma<0>();
    pin_sums(sums);
}

template <int SIZE>
DEVICE void attend(const hr_cuda_attention &a, const query_rows &rows, bool stores, int first, int last, uint32_t step)
{
    using pages = page_ring<SIZE>;
    uint4 queries[SIZE / 16];
    UNROLL
    for (int chunk = 0; chunk < SIZE / 32; chunk++) {
        const uint4 upper = rows.load<false>(a, 0, chunk), lower = rows.load<false>(a, 1, chunk);
        queries[2 * chunk] = {upper.x, lower.x, upper.y, lower.y};
        queries[2 * chunk + 1] = {upper.z, lower.z, upper.w, lower.w};
    }
    folded folds[2] = {start_fold(a, rows.head), start_fold(a, rows.head)};
    float totals[SIZE / 8][4] = {};
    ROLLED
    for (int page = first; page <= last; page++, step++) {
        float scores[KEY_TILES][4], mixed[SIZE / 8][4];
        pages::await(step);
        multiply(scores, queries, pages::stage(step));
        const span_weights span = rows.weigh_page(a, scores, page, folds);
        multiply(mixed, span.weights, pages::stage(step) + pages::STAGE_BYTES / 2);
        pages::release(step);
        UNROLL
        for (int i = 0; i < SIZE / 2; i++)
            totals[i / 4][i % 4] = folds[i % 4 / 2].add(totals[i / 4][i % 4], mixed[i / 4][i % 4]);
    }
    if (stores)
        rows.store<true>(a, 0, totals, folds);
}

/* The grid is [KV heads, blocks of units]. The last tokens have the most to do, and start first. */
template <int SIZE>
static __global__ void __launch_bounds__(HOPPER_THREADS, 1) hopper_run_kernel(ARGUMENTS hr_cuda_attention a)
{
    let_next_kernel_start();
    const block_units units(a);
    page_ring<SIZE>::make();
    wait_for_earlier_kernels();
    if (uniform(warp_id()) >= SUMMING_WARPS) {
        become_feeder();
        return units.each_run(
            [&](int run, int first, int last, uint32_t step) { feed<SIZE>(a, run - 1, first, last, step); });
    }
    become_summer();
    const auto own = [](int value) { return __shfl_sync(ALL_LANES, value, warp_id()); };
    units.each_run([&](int run, int first, int last, uint32_t step) {
        const query_rows rows(a, own(units.token), own(units.tokens), own(units.head));
        attend<SIZE>(a, rows, own(units.exists && units.run == run), first, last, step);
    });
}

void hr_cuda_queue_attention_hopper(hr_cuda_queue *queue, const hr_cuda_attention &a)
{
    const dim3 grid(a.kv_heads, ceil_div(a.block_count * (a.heads / a.kv_heads), SUMMING_WARPS));
    if (a.head_size <= 64)
        launch(queue, hopper_run_kernel<64>, grid, HOPPER_THREADS, page_ring<64>::BYTES, a);
    else
        launch(queue, hopper_run_kernel<128>, grid, HOPPER_THREADS, page_ring<128>::BYTES, a);
}
