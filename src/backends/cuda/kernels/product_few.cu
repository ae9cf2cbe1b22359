/* Products for a few tokens, where memory sets the pace, and for any number at HR_EXACT.
 *
 * A block takes some rows of tiles in turn. Each of its summing warps owns one segment of K, and keeps a few tiles on
 * the way at all times: from before it waits for the input, and across the end of a row. One more warp adds the
 * segments and runs the epilogue meanwhile. The weights are the 16-row operand of the tensor core, and tokens its 8
 * columns.
 *
 * Order: a segment is one chain of mma from zero, word by word. The segments are then added from left to right.
 * product_many.cu does the same, and so gives the same bits. */
#include "backends/cuda/kernels/epilogue.cuh"

enum {
    EXACT = 0, /* these two stand in place of a number of groups of 8 tokens */
    ONE_TOKEN = -1,
    RING_SIZE = 128, /* of 16 bytes: 1,024 columns of one token */
    GIVEN = 1,       /* barriers */
    TAKEN = 3,
    CODEBOOK_SHARED = 5,
    FEW_TOKENS = 96,      /* past this, decoding each tile again for every 32 tokens costs more than the other kernel */
    FEW_RARE_TOKENS = 64, /* and for every 16 */
};

/* Warps on a processor, which leaves each 96 or 128 registers. */
BOTH constexpr int resident_warps(int groups)
{
    return groups <= 1 ? 20 : 16;
}

BOTH constexpr int fragments_of(int groups)
{
    return groups < 1 ? 1 : groups;
}

/* Each tile in flight is one more copy of its decoder. A rare type's takes long enough for the other warps to hide a
 * load behind it. */
BOTH constexpr int depth_of(hr_type type, int groups)
{
    return groups > 1 && is_rare(type) ? 8 / format_of(type).words : groups > 2 ? 2 : format_of(type).depth;
}

extern __shared__ float4 partials[]; /* [segments, 2, fragments, lanes], and then for one token each segment's ring */

/* A block's work, and its hand-over of sums. Rounds take turns between two sets of barriers and of shared memory. */
template <int FRAGMENTS> struct block_work {
    int row_tile, row_step, rounds;
    hr_cuda_job job;
    int segment, segments; /* the finishing warp's segment is -1 */

    __device__ __forceinline__ float4 *partial(int round, int which, int fragment) const
    {
        return &partials[((which * 2 + round % 2) * FRAGMENTS + fragment) * 32 + lane_id()];
    }

    __device__ __forceinline__ void hand_over(int round, float (&sums)[FRAGMENTS][4]) const
    {
        if (round >= 2)
            barrier_wait(TAKEN + round % 2, segments + 1);
        UNROLL
        for (int f = 0; f < FRAGMENTS; f++) {
            *partial(round, segment, f) = {sums[f][0], sums[f][1], sums[f][2], sums[f][3]};
            sums[f][0] = sums[f][1] = sums[f][2] = sums[f][3] = 0;
        }
        barrier_arrive(GIVEN + round % 2, segments + 1);
    }

    __device__ __forceinline__ void take(int round, float (&totals)[FRAGMENTS][4]) const
    {
        barrier_wait(GIVEN + round % 2, segments + 1);
        UNROLL_4
        for (int i = 0; i < segments; i++) {
            UNROLL
            for (int f = 0; f < FRAGMENTS; f++) {
                const float4 part = *partial(round, i, f);
                totals[f][0] += part.x, totals[f][1] += part.y, totals[f][2] += part.z, totals[f][3] += part.w;
            }
        }
        if (round + 2 < rounds)
            barrier_arrive(TAKEN + round % 2, segments + 1);
    }
};

/* Calls `function` on each item until it gives false. A loop with such an exit would not be unrolled, and the items
 * would leave the registers. */
template <int FIRST = 0, typename Item, int COUNT, typename Function>
DEVICE bool while_true(Item (&items)[COUNT], Function function)
{
    if constexpr (FIRST == COUNT)
        return true;
    else
        return function(items[FIRST]) && while_true<FIRST + 1>(items, function);
}

/* A warp's activations, read through the first cache. Both kinds of input are made after the wait. */
template <int GROUPS, int WORDS, int DEPTH> struct warp_input {
    const uint4 *rounded;
    uint32_t x[GROUPS]; /* an index takes half the registers of a pointer */

    /* All of it is asked for at once, since each of its cache lines would otherwise be a wait of its own. */
    __device__ __forceinline__ warp_input(const hr_cuda_product &p, const block_work<GROUPS> &work, int first,
                                          int count)
        : rounded((const uint4 *)p.x.rounded)
    {
        UNROLL
        for (int g = 0; g < GROUPS; g++)
            x[g] = input_row(p, work.job, work.job.first + g * 8 + quad_id()) * (rounded_stride(p.x.width) / 8) +
                   first * WORDS * 4 + quad_lane();
        ROLLED
        for (int line = quad_lane(); line < min(count * WORDS / 2, 64); line += 4) {
            UNROLL
            for (int g = 0; g < GROUPS; g++)
                prefetch_l1(rounded + (x[g] + line * 8));
        }
    }

    __device__ __forceinline__ const uint4 *open_tile(int across, int, int group)
    {
        return rounded + (x[group] + across * WORDS * 4);
    }
};

/* A load from the first cache comes back behind the weights that were asked for before it, which would undo their head
 * start. One token's segment is small, so it is kept in shared memory: whole if it fits, and otherwise in a ring that
 * is filled as far ahead as the weights. Its row follows from the block, which saves a register: see choose_kernel. */
template <int WORDS, int DEPTH> struct warp_input<ONE_TOKEN, WORDS, DEPTH> {
    static constexpr int SLOTS = RING_SIZE / (WORDS * 4);
    static_assert(SLOTS > DEPTH);
    const uint4 *x;
    uint4 *ring;
    int turn = 0;

    __device__ __forceinline__ warp_input(const hr_cuda_product &p, const block_work<1> &work, int first, int count)
        : x((const uint4 *)(p.x.rounded + rounded_index(p.x.width, p.sources != NULL ? 0 : blockIdx.y, 0)) +
            first * WORDS * 4 + lane_id()),
          ring((uint4 *)partials + work.segments * 2 * 32 + work.segment * RING_SIZE)
    {
        if (p.is_unrounded) {
            ROLLED
            for (int i = lane_id(); i < count * WORDS * 4; i += 32)
                ring[i] = round_eight(p.x.values, rounded_column((first * WORDS * 4 + i) * 8), p.x.width);
        } else {
            UNROLL
            for (int i = 0; i < RING_SIZE; i += 32)
                if (i + lane_id() < (count <= SLOTS ? count : DEPTH) * WORDS * 4)
                    copy_async(ring + i + lane_id(), x + i);
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncwarp();
    }

    __device__ __forceinline__ const uint4 *open_tile(int across, int count, int)
    {
        if (count <= SLOTS)
            return ring + across * WORDS * 4 + quad_lane();
        asm volatile("cp.async.wait_group %0;" ::"n"(DEPTH - 1) : "memory");
        __syncwarp();
        const int ahead = across + DEPTH < count ? across + DEPTH : across + DEPTH - count;
        if (lane_id() < WORDS * 4)
            copy_async(ring + (turn + DEPTH & SLOTS - 1) * WORDS * 4 + lane_id(), x + ahead * WORDS * 4);
        asm volatile("cp.async.commit_group;" ::: "memory");
        return ring + (turn++ & SLOTS - 1) * WORDS * 4 + quad_lane();
    }
};

template <hr_type TYPE, int GROUPS>
DEVICE void add_tile(const tile<TYPE> &t, pair_factors<TYPE> factors, const uint4 *(&x)[GROUPS],
                     float (&sums)[GROUPS][4])
{
    UNROLL
    for (int word = 0; word < format_of(TYPE).words; word++) {
        uint4 a[2];
        decode_fast(t, factors, word, a);
        UNROLL
        for (int g = 0; g < GROUPS; g++) {
            const uint4 b = x[g][word * 4];
            mma<true>(sums[g], a[0], b.x, b.y);
            mma<true>(sums[g], a[1], b.z, b.w);
        }
    }
}

template <int KIND, hr_type TYPE, int GROUPS>
DEVICE void sum_fast(tile<TYPE>, const hr_cuda_product &p, const hr_cuda_matrix &weight, const block_work<GROUPS> &work)
{
    constexpr int words = format_of(TYPE).words, depth = depth_of(TYPE, GROUPS);
    const int first = work.segment * weight.segment, count = min(weight.segment, weight.tiles - first);
    const uint8_t *next = job_tile<TYPE>(weight, work.job, work.row_tile, first);
    const int jump = work.row_step * weight.tiles - count + 1;
    int unloaded = count * work.rounds, left_in_row = count;
    const auto load_next = [&](tile<TYPE> &t) {
        if (unloaded-- <= 0)
            return;
        load_tile(t, next);
        next += (size_t)(uint32_t)(left_in_row == 1 ? jump : 1) * tile_bytes(TYPE);
        left_in_row = left_in_row == 1 ? count : left_in_row - 1;
    };
    tile<TYPE> tiles[depth];
    UNROLL
    for (int d = 0; d < depth; d++)
        load_next(tiles[d]);
    if constexpr (format_of(TYPE).coding == POINTS) {
        share_codebook<TYPE>(work.segment * 32 + lane_id(), work.segments * 32);
        barrier_wait(CODEBOOK_SHARED, work.segments);
    }
    wait_for_earlier_kernels();
    warp_input<KIND, words, depth> input(p, work, first, count);

    float sums[GROUPS][4] = {};
    int round = 0, across = 0;
    const auto use_and_refill = [&](tile<TYPE> & t) __attribute__((always_inline))
    {
        const uint4 *x[GROUPS];
        UNROLL
        for (int g = 0; g < GROUPS; g++)
            x[g] = input.open_tile(across, count, g);
        if constexpr (KIND != ONE_TOKEN || TYPE != HR_MXFP4)
            add_tile(t, {}, x, sums);
        else if (has_small_scales(t))
            add_tile(t, {.is_small = true}, x, sums);
        else
            add_tile(t, {}, x, sums);
        load_next(t);
        if (++across == count) {
            across = 0;
            work.hand_over(round++, sums);
        }
        return round < work.rounds;
    };
    while (while_true(tiles, use_and_refill)) {
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Each lane sums its own columns of a tile for two rows, and a quad then adds its lanes. */
template <hr_type TYPE> DEVICE float2 sum_exact_tile(const tile<TYPE> &t, const float *x, int across, int width)
{
    constexpr int words = format_of(TYPE).words;
    float2 own = {};
    UNROLL_IF_COMMON
    for (int word = 0; word < words; word++) {
        float weights[2][8];
        decode_exact(t, word, 0, weights[0]);
        decode_exact(t, word, 1, weights[1]);
        const int column = word_column(across * words + word);
        UNROLL
        for (int i = 0; i < 8; i++) {
            const float value = column + i < width ? x[column + i] : 0;
            own = {fmaf(weights[0][i], value, own.x), fmaf(weights[1][i], value, own.y)};
        }
    }
    return {lanes_sum(own.x, 1, 2), lanes_sum(own.y, 1, 2)};
}

template <hr_type TYPE>
DEVICE void sum_exact(tile<TYPE> t, const hr_cuda_product &p, const hr_cuda_matrix &weight, const block_work<1> &work)
{
    wait_for_earlier_kernels();
    const int first = work.segment * weight.segment, end = min(first + weight.segment, weight.tiles);
    float sums[1][4] = {};
    for (int round = 0; round < work.rounds; round++) {
        ROLLED
        for (int token = 0; token < min(work.job.end - work.job.first, 8); token++) {
            const float *x = p.x.values + (size_t)input_row(p, work.job, work.job.first + token) * p.x.width;
            ROLLED
            for (int across = first; across < end; across++) {
                load_tile(t, job_tile<TYPE>(weight, work.job, work.row_tile + round * work.row_step, across));
                const float2 own = sum_exact_tile(t, x, across, p.x.width);
                UNROLL
                for (int j = 0; j < 4; j++)
                    if (token == 2 * quad_lane() + j % 2)
                        sums[0][j] += j < 2 ? own.x : own.y;
            }
        }
        work.hand_over(round, sums);
    }
}

template <int FRAGMENTS>
DEVICE void finish_rounds(const hr_cuda_product &p, const hr_cuda_term &term, const block_work<FRAGMENTS> &work)
{
    if (term.norm.weight != NULL)
        prefetch_l2(term.norm.weight + work.row_tile * HR_TILE_ROWS);
    wait_for_earlier_kernels();
    float2 scales[FRAGMENTS];
    UNROLL
    for (int f = 0; f < FRAGMENTS; f++)
        scales[f] = input_scales(p, work.job, work.job.first + 8 * f);
    for (int round = 0, row_tile = work.row_tile; round < work.rounds; round++, row_tile += work.row_step) {
        const row_weights weights = load_row_weights(term, work.job.expert, row_tile);
        float operands[FRAGMENTS][4], totals[FRAGMENTS][4] = {};
        UNROLL
        for (int f = 0; f < FRAGMENTS; f++)
            load_operands(term, fragment_place(work.job, term, row_tile, work.job.first + 8 * f), operands[f]);
        work.take(round, totals);
        UNROLL
        for (int f = 0; f < FRAGMENTS; f++)
            finish_fragment(p, term, row_tile, fragment_place(work.job, term, row_tile, work.job.first + 8 * f),
                            totals[f], scales[f], weights, operands[f]);
    }
}

/* The grid is [blocks of rows, blocks of tokens]. */
template <int GROUPS, type_set SET>
static __global__ void __launch_bounds__(32 * resident_warps(GROUPS), 1)
    few_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks)
{
    block_work<fragments_of(GROUPS)> work;
    work.job = begin_product(p, blockIdx.y, 8 * fragments_of(GROUPS));
    if (work.job.first == work.job.end)
        return;
    work.row_tile = blockIdx.x;
    const hr_cuda_term &term = blocks.find(p, &work.row_tile, &work.row_step);
    work.rounds =
        work.row_step == term.weight.row_tiles ? 1 : ceil_div(term.weight.row_tiles - work.row_tile, work.row_step);
    work.segments = term.weight.segments;
    work.segment = uniform(warp_id()) - 1;
    if (work.segment < 0)
        return finish_rounds(p, term, work);
    if (work.segment >= work.segments)
        return;
    with_type<SET>(term.weight.type, [&](auto t) {
        if constexpr (GROUPS == EXACT)
            sum_exact(t, p, term.weight, work);
        else
            sum_fast<GROUPS>(t, p, term.weight, work);
    });
}

/* As many blocks as the card holds at once, with even shares of the rows. */
template <int GROUPS, type_set SET = COMMON_TYPES> static void queue_few(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    constexpr int fragments = fragments_of(GROUPS);
    int segments = 0;
    for (int i = 0; i < p.count; i++)
        segments = max(segments, p.terms[i].weight.segments);
    const int token_blocks = token_blocks_of(p, 8 * fragments);
    const int waves = p.jobs != NULL && GROUPS != ONE_TOKEN ? 4 : 1; /* some jobs are spare, so blocks must be small */
    const int resident = queue->processors * max(resident_warps(GROUPS) / (segments + 1), 1);
    const int room = max(waves * resident / token_blocks, p.count);
    const auto blocks_of = [&](int rounds) {
        return block_counts(p, [&](int row_tiles) { return ceil_div(row_tiles, rounds); });
    };
    int rounds = ceil_div(blocks_of(1).total(), room);
    while (blocks_of(rounds).total() > room)
        rounds++;
    const block_counts blocks = blocks_of(rounds);
    const size_t bytes = segments * (2 * fragments * 32 + (GROUPS == ONE_TOKEN ? RING_SIZE : 0)) * sizeof(float4);
    launch(queue, few_kernel<GROUPS, SET>, dim3(blocks.total(), token_blocks), 32 * (segments + 1),
           bytes + most_codebook_bytes(p), p, blocks);
}

static void queue_common(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int tokens = p.jobs != NULL ? p.job_tokens : p.tokens;
    if (p.x.rounded == NULL)
        queue_few<EXACT>(queue, p);
    else if (tokens == 1)
        queue_few<ONE_TOKEN>(queue, p);
    else if (tokens <= 8)
        queue_few<1>(queue, p);
    else if (tokens <= 16)
        queue_few<2>(queue, p);
    else if (tokens <= (p.jobs != NULL ? 32 : FEW_TOKENS))
        queue_few<4>(queue, p);
    else if (queue->has_wgmma)
        hr_cuda_queue_product_hopper(queue, &p);
    else
        hr_cuda_queue_product_many(queue, &p);
}

static void queue_rare(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int tokens = p.jobs != NULL ? p.job_tokens : p.tokens;
    if (p.x.rounded == NULL)
        queue_few<EXACT, RARE_TYPES>(queue, p);
    else if (tokens == 1)
        queue_few<ONE_TOKEN, RARE_TYPES>(queue, p);
    else if (tokens <= (p.jobs != NULL ? 16 : FEW_RARE_TOKENS))
        queue_few<2, RARE_TYPES>(queue, p);
    else
        hr_cuda_queue_product_many(queue, &p);
}

void hr_cuda_queue_product(hr_cuda_queue *queue, const hr_cuda_product *product)
{
    hr_cuda_product p = *product;
    /* A warp that keeps its whole segment rounds it too, which saves a kernel. */
    const int segment_words = p.terms[0].weight.segment * format_of(p.terms[0].weight.type).words;
    if (p.is_unrounded && (p.tokens != 1 || p.count != 1 || segment_words * 4 > RING_SIZE)) {
        hr_cuda_queue_round(queue, p.x, p.tokens);
        p.is_unrounded = false;
    }
    hr_cuda_product common = p, rare = p;
    common.count = rare.count = 0;
    for (int i = 0; i < p.count; i++) {
        hr_cuda_product &part = is_rare(p.terms[i].weight.type) ? rare : common;
        part.terms[part.count++] = p.terms[i];
    }
    if (rare.count != 0)
        queue_rare(queue, rare);
    if (common.count != 0)
        queue_common(queue, common);
}
