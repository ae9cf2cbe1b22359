/* Drawing a token from a row of logits, by the rule of plan/draw.h.
 *
 * One block takes a row. It sees the row through the maxima of its blocks of tokens, and lists those that matter; with
 * top-k that is about k of them. Nothing is sorted: a radix selection finds each cut. */
#include "backends/cuda/kernels/common.cuh"

enum { THREADS = 1024, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

typedef unsigned long long u64;

static __global__ void adjust_kernel(ARGUMENTS hr_cuda_draws d)
{
    begin_kernel();
    const hr_draw draw = d.draws[blockIdx.x];
    float *row = d.logits + (size_t)blockIdx.x * d.vocabulary;
    for (uint32_t i = threadIdx.x; i < draw.adjustment_count; i += blockDim.x)
        row[draw.adjustments[i].token] = hr_adjust(&draw, draw.adjustments[i], row[draw.adjustments[i].token]);
}

/* A warp for each block of tokens. */
static __global__ void maxima_kernel(ARGUMENTS hr_cuda_draws d)
{
    begin_kernel();
    const int block = blockIdx.x * (blockDim.x / 32) + warp_id(), blocks = ceil_div(d.vocabulary, HR_ROW_BLOCK);
    const float *row = d.logits + (size_t)blockIdx.y * d.vocabulary;
    const int token = block * HR_ROW_BLOCK + lane_id();
    const float maximum = lanes_max(
        fmaxf(token < d.vocabulary ? row[token] : -INFINITY, token + 32 < d.vocabulary ? row[token + 32] : -INFINITY));
    if (lane_id() == 0 && block < blocks)
        d.maxima[(size_t)blockIdx.y * blocks + block] = maximum;
}

struct draw_shared {
    uint32_t low[DIGITS], high[DIGITS]; /* the halves of each digit's weight: only 32-bit sums are atomic here */
    u64 warps[32];
    u64 left, weight;
    uint32_t digit;
    int listed;
};

template <bool MAXIMUM> DEVICE u64 combine(u64 value, draw_shared &s)
{
    for (int round = 0; round < 2; round++) {
        UNROLL
        for (int bit = 1; bit < 32; bit *= 2) {
            const u64 other = __shfl_xor_sync(ALL_LANES, value, bit);
            value = MAXIMUM ? max(value, other) : value + other;
        }
        if (round == 0 && lane_id() == 0)
            s.warps[warp_id()] = value;
        __syncthreads();
        if (round == 0)
            value = s.warps[lane_id()];
    }
    return value;
}

/* The sum of `own` over the threads before this one. */
DEVICE u64 sum_before(u64 own, draw_shared &s)
{
    u64 sum = own;
    UNROLL
    for (int step = 1; step < 32; step *= 2) {
        const u64 other = __shfl_up_sync(ALL_LANES, sum, step);
        sum += lane_id() >= step ? other : 0;
    }
    if (lane_id() == 31)
        s.warps[warp_id()] = sum;
    __syncthreads();
    u64 earlier = lane_id() < warp_id() ? s.warps[lane_id()] : 0;
    UNROLL
    for (int bit = 1; bit < 32; bit *= 2)
        earlier += __shfl_xor_sync(ALL_LANES, earlier, bit);
    return earlier + sum - own;
}

struct selection {
    uint32_t key;     /* UINT32_MAX if the weights never reach the target */
    u64 left, weight; /* the part of the target that is left for the items with that key, and their whole weight */
};

/* The smallest key at which the weights so far reach `target`. each(offer) calls offer(key, weight) for every item.
 * With a `last_shift`, the key's low bits are not looked at, and are all ones. */
template <bool WEIGHTED, typename Each>
DEVICE selection select(Each each, u64 target, draw_shared &s, int last_shift = 0)
{
    selection found = {0, target};
    ROLLED
    for (int shift = 2 * DIGIT_BITS; shift >= last_shift; shift -= DIGIT_BITS) {
        const int own = 2 * threadIdx.x;
        s.low[own] = s.low[own + 1] = s.high[own] = s.high[own + 1] = 0;
        found.key <<= DIGIT_BITS;
        __syncthreads();
        if (threadIdx.x == 0)
            s.digit = DIGITS;
        each([&](uint32_t key, u64 weight) {
            const uint32_t digit = key >> shift ^ found.key;
            if (digit < DIGITS && !WEIGHTED) {
                atomicAdd(&s.low[digit], 1);
            } else if (digit < DIGITS) {
                const uint32_t before = atomicAdd(&s.low[digit], (uint32_t)weight);
                atomicAdd(&s.high[digit], (uint32_t)((before + weight) >> 32));
            }
        });
        __syncthreads();
        const u64 weights[2] = {(u64)s.high[own] << 32 | s.low[own], (u64)s.high[own + 1] << 32 | s.low[own + 1]};
        u64 before = sum_before(weights[0] + weights[1], s);
        UNROLL
        for (int i = 0; i < 2; before += weights[i++])
            if (before < found.left && found.left <= before + weights[i])
                s.digit = own + i, s.left = found.left - before, s.weight = weights[i];
        __syncthreads();
        if (s.digit == DIGITS)
            return {UINT32_MAX};
        found = {found.key | s.digit, s.left, s.weight};
    }
    found.key = (found.key + 1 << last_shift) - 1;
    return found;
}

/* A row, and the list of its blocks that are being looked at. */
struct row_view {
    const float *scores, *maxima;
    int32_t *list;
    int vocabulary, blocks;
    float top;
    int listed;

    template <typename Keep> __device__ __forceinline__ void list_blocks(Keep keep, draw_shared &s)
    {
        __syncthreads();
        if (threadIdx.x == 0)
            s.listed = 0;
        __syncthreads();
        for (int block = threadIdx.x; block < blocks; block += THREADS)
            if (keep(block, top - maxima[block]))
                list[atomicAdd(&s.listed, 1)] = block;
        __syncthreads();
        listed = s.listed;
    }

    __device__ __forceinline__ void list_within(float reach, draw_shared &s)
    {
        list_blocks([&](int, float gap) { return gap <= reach; }, s);
    }

    /* Calls visit(token, gap) for each listed token within `reach`. */
    template <typename Visit> __device__ __forceinline__ void each_token(float reach, Visit visit) const
    {
        ROLLED
        for (int i = threadIdx.x; i < listed * HR_ROW_BLOCK; i += THREADS) {
            const int token = list[i / HR_ROW_BLOCK] * HR_ROW_BLOCK + i % HR_ROW_BLOCK;
            const float gap = token < vocabulary ? top - scores[token] : INFINITY;
            if (gap <= reach)
                visit(token, gap);
        }
    }
};

DEVICE int first_best(row_view &row, draw_shared &s)
{
    u64 inverted = 0;
    row.list_within(0, s);
    row.each_token(0, [&](int token, float) { inverted = max(inverted, (u64) ~(uint32_t)token); });
    return ~(uint32_t)combine<true>(inverted, s);
}

/* Gaps are never negative, so they rank as their bits do. All that tie with the k-th best token stay. */
DEVICE float cut_top_k(row_view &row, uint32_t k, float reach, draw_shared &s)
{
    const auto narrow = [&](selection found) { reach = __uint_as_float(min(found.key, __float_as_uint(reach))); };
    /* The k best blocks hold at least k tokens that are as good as the worst of their maxima. */
    narrow(select<false>(
        [&](auto offer) {
            for (int block = threadIdx.x; block < row.blocks; block += THREADS)
                offer(__float_as_uint(row.top - row.maxima[block]), 1);
        },
        k, s, DIGIT_BITS));
    row.list_within(reach, s);
    narrow(select<false>(
        [&](auto offer) { row.each_token(reach, [&](int, float gap) { offer(__float_as_uint(gap), 1); }); }, k, s));
    return reach;
}

/* The blocks within `reach` are listed. */
DEVICE hr_cut cut_top_p(const row_view &row, const hr_draw &draw, float reach, draw_shared &s)
{
    const auto mass_of = [&](float gap) { return (u64)hr_whole_mass(hr_mass(gap, gap, draw.temperature)); };
    u64 total = 0;
    row.each_token(reach, [&](int, float gap) { total += mass_of(gap); });
    total = combine<false>(total, s);
    const u64 target = hr_top_p_mass(&draw, total);
    if (draw.top_k == 0)
        reach = fminf(reach, hr_tail_gap(&draw, total - target, row.vocabulary));
    const selection found = select<true>(
        [&](auto offer) { row.each_token(reach, [&](int, float gap) { offer(__float_as_uint(gap), mass_of(gap)); }); },
        target, s);
    const float edge = __uint_as_float(found.key);
    const u64 mass = mass_of(edge);
    if (found.weight - found.left < mass)
        return {edge, SIZE_MAX};
    const auto each_tie = [&](auto offer) {
        row.each_token(edge, [&](int token, float gap) {
            if (gap == edge)
                offer(token, 1);
        });
    };
    return {edge, select<false>(each_tie, (found.left + mass - 1) / mass, s).key};
}

/* An integer with the order of a double. */
DEVICE u64 rank_of(double value)
{
    const u64 bits = __double_as_longlong(value);
    return bits >> 63 ? ~bits : bits | 1ULL << 63;
}

DEVICE int race(row_view &row, const hr_draw &draw, hr_cut cut, int position, draw_shared &s)
{
    if (row.listed * HR_ROW_BLOCK > 8 * THREADS) { /* the best token's value shows that most blocks cannot win */
        const int best = first_best(row, s);
        const double lead =
            hr_race_value(&draw, hr_block_bits(&draw, position, best / HR_ROW_BLOCK), best % HR_ROW_BLOCK, 0);
        row.list_blocks(
            [&](int block, float gap) {
                return gap <= cut.gap &&
                       hr_most_luck(hr_block_bits(&draw, position, block)) - gap / (double)draw.temperature >= lead;
            },
            s);
    }
    u64 rank = 0;
    uint32_t winner = 0;
    ROLLED
    for (int i = threadIdx.x; i < row.listed * HR_ROW_BLOCK; i += THREADS) {
        const int block = row.list[i / HR_ROW_BLOCK], token = block * HR_ROW_BLOCK + i % HR_ROW_BLOCK;
        const float gap = token < row.vocabulary ? row.top - row.scores[token] : INFINITY;
        if (!hr_cut_keeps(cut, gap, token))
            continue;
        const u64 own = rank_of(hr_race_value(&draw, hr_block_bits(&draw, position, block), i % HR_ROW_BLOCK, gap));
        if (own > rank || (own == rank && token < winner))
            rank = own, winner = token;
    }
    const bool leads = rank == combine<true>(rank, s);
    return ~(uint32_t)combine<true>(leads ? ~winner : 0, s);
}

static __global__ void __launch_bounds__(THREADS) draw_kernel(ARGUMENTS hr_cuda_draws d)
{
    __shared__ draw_shared s;
    __shared__ float tops[32];
    let_next_kernel_start();
    const hr_draw draw = d.draws[blockIdx.x];
    const int position = d.places[d.outputs[blockIdx.x]].position + 1, blocks = ceil_div(d.vocabulary, HR_ROW_BLOCK);
    wait_for_earlier_kernels();
    if (d.chosen[blockIdx.x] == HR_NO_INDEX || (draw.temperature == 0 && draw.adjustment_count == 0))
        return;
    row_view row = {d.logits + (size_t)blockIdx.x * d.vocabulary,
                    d.maxima + (size_t)blockIdx.x * blocks,
                    d.lists + (size_t)blockIdx.x * blocks,
                    d.vocabulary,
                    blocks,
                    -INFINITY,
                    blocks};
    UNROLL_4
    for (int block = threadIdx.x; block < blocks; block += THREADS)
        row.top = fmaxf(row.top, row.maxima[block]);
    row.top = block_reduce<true>(row.top, tops) + 0.0F; /* never -0, so that no gap is */

    int token = HR_ALL_FORBIDDEN;
    if (row.top != -INFINITY && draw.temperature == 0) {
        token = first_best(row, s);
    } else if (row.top != -INFINITY) {
        hr_cut cut = {draw.widest_gap, SIZE_MAX};
        if (draw.top_k != 0)
            cut.gap = cut_top_k(row, draw.top_k, cut.gap, s);
        else
            row.list_within(draw.top_p < 1 ? cut.gap : draw.min_p_gap, s);
        if (draw.top_p < 1)
            cut = cut_top_p(row, draw, cut.gap, s);
        token = race(row, draw, draw.min_p_gap < cut.gap ? hr_cut{draw.min_p_gap, SIZE_MAX} : cut, position, s);
    }
    if (threadIdx.x == 0)
        d.chosen[blockIdx.x] = token;
}

void hr_cuda_queue_draws(hr_cuda_queue *queue, const hr_cuda_draws *draws, int rows, bool adjusts)
{
    if (adjusts)
        launch(queue, adjust_kernel, rows, THREADS, 0, *draws);
    launch(queue, maxima_kernel, dim3(ceil_div(draws->vocabulary, 8 * HR_ROW_BLOCK), rows), 256, 0, *draws);
    launch(queue, draw_kernel, rows, THREADS, 0, *draws);
}
