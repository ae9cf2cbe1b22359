/* Products for up to 16 tokens, where memory sets the pace, and for any number at HR_EXACT.
 *
 * A block takes some rows of tiles in turn. Each of its summing warps owns one segment of K, and keeps a ring of tiles
 * on the way at all times: from before it waits for the input, and across the end of a row. One more warp adds the
 * segments and runs the epilogue meanwhile. The weights are the 16-row operand of the tensor core, and a group of
 * tokens its 8 columns.
 *
 * Order: a segment is one chain of mma from zero, word by word. The segments are then added from left to right.
 * product_many.cu does the same, and so gives the same bits. */
#include <type_traits>

#include "backends/cuda/kernels/few_input.cuh"
#include "backends/cuda/kernels/tile_stream.cuh"

enum few_kind { ONE_TOKEN, EIGHT_TOKENS, SIXTEEN_TOKENS, EXACT };

enum {
    GIVEN = 1, /* barriers */
    TAKEN = 3,
    CODEBOOK_SHARED = 5,
    RESIDENT_WARPS = 20,  /* on a processor */
    ONE_TOKEN_WARPS = 27, /* the most, where that shares the rows out better */
    /* A processor's weights on the way. With more, memory is no busier, and activations wait in its queues. But where
     * some processors have a block more than others, they end alone. */
    FLIGHT_BYTES = 74 << 10,
    UNEVEN_FLIGHT_BYTES = 120 << 10,
    SPARE_BYTES = 16 << 10, /* of shared memory, so that an attention or a norm can start beside a product */
};

/* Shared memory is the sums that are handed over, one token's activations, and the rings of weights. */
struct few_layout {
    int input_start, input_bytes; /* of the first warp's, and of each */
    ring_layout rings;
    lead_in lead;
    int next_share; /* bytes of the next product that a block asks for, twice */
};

/* Of 8 tokens. */
BOTH constexpr int groups_of(few_kind kind)
{
    return kind == SIXTEEN_TOKENS ? 2 : 1;
}

/* A warp's sums. With one token, all the lanes of a quad have the same two. */
BOTH constexpr int handed_bytes(few_kind kind)
{
    return kind == ONE_TOKEN ? 8 * sizeof(float2) : groups_of(kind) * 32 * sizeof(float4);
}

/* A block's work, and its hand-over of sums. Rounds take turns between two sets of barriers and of shared memory. */
template <few_kind KIND> struct block_work {
    static constexpr int GROUPS = groups_of(KIND);
    int row_tile, row_step, rounds;
    hr_cuda_job job;
    int segment, segments; /* the finishing warp's segment is -1 */

    __device__ __forceinline__ uint8_t *handed(int round, int which) const
    {
        return shared_start() + (which * 2 + round % 2) * handed_bytes(KIND);
    }

    __device__ __forceinline__ void hand_over(int round, const float (&sums)[GROUPS][4]) const
    {
        if (round >= 2)
            barrier_wait(TAKEN + round % 2, segments + 1);
        UNROLL
        for (int g = 0; g < GROUPS; g++) {
            const float(&sum)[4] = sums[g];
            if constexpr (KIND == ONE_TOKEN)
                ((float2 *)handed(round, segment))[quad_id()] = {sum[0], sum[2]};
            else
                ((float4 *)handed(round, segment))[32 * g + lane_id()] = {sum[0], sum[1], sum[2], sum[3]};
        }
        barrier_arrive(GIVEN + round % 2, segments + 1);
    }

    __device__ __forceinline__ void take(int round, float (&totals)[GROUPS][4]) const
    {
        barrier_wait(GIVEN + round % 2, segments + 1);
        UNROLL_4
        for (int i = 0; i < segments; i++) {
            UNROLL
            for (int g = 0; g < GROUPS; g++) {
                float(&total)[4] = totals[g];
                if constexpr (KIND == ONE_TOKEN) {
                    const float2 part = ((const float2 *)handed(round, i))[quad_id()];
                    total[0] += part.x, total[2] += part.y;
                } else {
                    const float4 part = ((const float4 *)handed(round, i))[32 * g + lane_id()];
                    total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
                }
            }
        }
        if (round + 2 < rounds)
            barrier_arrive(TAKEN + round % 2, segments + 1);
    }
};

template <hr_type TYPE, typename Input, int GROUPS>
DEVICE void add_tile(const tile<TYPE> &t, pair_factors<TYPE> factors, Input &x, float (&sums)[GROUPS][4])
{
    UNROLL
    for (int word = 0; word < format_of(TYPE).words; word++) {
        uint4 a[2], b[GROUPS];
        x.take_word(word, b);
        decode_fast(t, factors, word, a);
        UNROLL
        for (int g = 0; g < GROUPS; g++)
            mma<true>(sums[g], a[0], b[g].x, b[g].y);
        UNROLL
        for (int g = 0; g < GROUPS; g++)
            mma<true>(sums[g], a[1], b[g].z, b[g].w);
    }
}

/* The segment starts at tile `first` of each row. */
template <few_kind KIND, hr_type TYPE>
DEVICE void sum_stream(tile<TYPE> t, const hr_cuda_product &p, const few_layout &layout, const block_work<KIND> &work,
                       tile_stream stream, int first)
{
    constexpr int words = format_of(TYPE).words;
    const int count = stream.next.count;
    stream.ring.bytes = tile_bytes(TYPE); /* the same, but now a constant */
    uint4 *shared = (uint4 *)(shared_start() + layout.input_start + work.segment * layout.input_bytes);
    wait_for_earlier_kernels();
    std::conditional_t<KIND == ONE_TOKEN, single_input<words>, grouped_input<groups_of(KIND), words>> input(
        p, work.job, first, count, shared);
    stream.fill_rest();
    input.await();
    ROLLED
    for (int round = 0; round < work.rounds; round++) {
        float sums[groups_of(KIND)][4] = {};
        ROLLED
        for (int across = 0; across < count; across++) {
            input.open_tile(across, count);
            const int slot = stream.ring.take(t);
            if constexpr (TYPE != HR_MXFP4)
                add_tile(t, {}, input, sums);
            else if (has_small_scales(t))
                add_tile(t, {.is_small = true}, input, sums);
            else
                add_tile(t, {}, input, sums);
            stream.refill(slot);
        }
        work.hand_over(round, sums);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

template <type_set SET, few_kind KIND>
DEVICE void sum_fast(const hr_cuda_product &p, const few_layout &layout, const hr_cuda_matrix &weight,
                     const block_work<KIND> &work, uint32_t ended)
{
    const int first = work.segment * weight.segment, count = min(weight.segment, weight.tiles - first);
    const size_t tile = (size_t)(work.job.expert * weight.expert_tiles + work.row_tile) * weight.tiles + first;
    tile_stream stream = {
        tile_ring(layout.rings, work.segment, weight.tile_bytes),
        {weight.data + tile * weight.tile_bytes, count * work.rounds, count, count,
         work.row_step * weight.tiles - count + 1},
    };
    if constexpr (SET == RARE_TYPES) {
        with_type<SET>(weight.type, [&]<hr_type TYPE>(::tile<TYPE>) {
            share_codebook<TYPE>(work.segment * 32 + lane_id(), work.segments * 32);
        });
        barrier_wait(CODEBOOK_SHARED, work.segments);
    }
    stream.lead(layout.lead, blockIdx.x * work.segments + work.segment, ended);
    with_type<SET>(weight.type, [&](auto t) { sum_stream(t, p, layout, work, stream, first); });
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
DEVICE void sum_exact(tile<TYPE> t, const hr_cuda_product &p, const hr_cuda_matrix &weight,
                      const block_work<EXACT> &work)
{
    wait_for_earlier_kernels();
    const int first = work.segment * weight.segment, end = min(first + weight.segment, weight.tiles);
    for (int round = 0; round < work.rounds; round++) {
        float sums[1][4] = {};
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

/* Round -1 is a rehearsal with no tokens, which brings the code into the processor's cache while there is time. */
template <few_kind KIND>
DEVICE void finish_rounds(const hr_cuda_product &p, const few_layout &layout, const hr_cuda_term &term,
                          const block_work<KIND> &work, uint32_t ended)
{
    constexpr int GROUPS = groups_of(KIND);
    float2 scales[GROUPS] = {};
    ROLLED
    for (int round = p.has_fixed_weights && p.best == NULL ? -1 : 0; round < work.rounds; round++) {
        if (round == 0) {
            wait_for_earlier_kernels();
            arrive_at(ended);
            UNROLL
            for (int g = 0; g < GROUPS; g++)
                scales[g] = input_scales(p, work.job, work.job.first + 8 * g);
            ROLLED
            for (int half = 0; half < 2 && layout.next_share != 0; half++)
                prefetch_once(p.next + (half * gridDim.x + blockIdx.x) * layout.next_share, layout.next_share);
        }
        const int row_tile = work.row_tile + max(round, 0) * work.row_step;
        const row_weights weights = load_row_weights(term, work.job.expert, row_tile);
        const fragment_place at({0, round < 0 ? 0 : work.job.end}, term, row_tile, work.job.first);
        float operands[GROUPS][4] = {}, totals[GROUPS][4] = {};
        load_operands(term, at, operands);
        if (round >= 0)
            work.take(round, totals);
        finish_fragments<GROUPS>(
            p, term, row_tile, at, totals, [&](int g) { return scales[g]; }, weights, operands);
    }
}

/* The grid is [blocks of rows, blocks of tokens]. */
template <few_kind KIND, type_set SET>
static __global__ void __launch_bounds__(32 * (KIND == ONE_TOKEN ? ONE_TOKEN_WARPS : RESIDENT_WARPS), 1)
    few_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks, ARGUMENTS few_layout layout)
{
    __shared__ uint64_t barrier; /* which the finishing warp opens when the earlier kernels have ended */
    const uint32_t ended = shared_address(&barrier);
    if (threadIdx.x == 0)
        make_barrier(ended, 32);
    __syncthreads();
    block_work<KIND> work;
    work.row_tile = blockIdx.x;
    const hr_cuda_term &term = blocks.find(p, &work.row_tile, &work.row_step);
    work.rounds =
        work.row_step == term.weight.row_tiles ? 1 : ceil_div(term.weight.row_tiles - work.row_tile, work.row_step);
    work.segments = term.weight.segments;
    work.segment = uniform(warp_id()) - 1;
    work.job = begin_product(p, blockIdx.y, 8 * groups_of(KIND));
    if (work.job.first == work.job.end || work.segment >= work.segments)
        return;
    if (work.segment < 0)
        finish_rounds(p, layout, term, work, ended);
    else if constexpr (KIND == EXACT)
        with_type<SET>(term.weight.type, [&](auto t) { sum_exact(t, p, term.weight, work); });
    else
        sum_fast<SET>(p, layout, term.weight, work, ended);
}

/* `room` and `flight` are a block's bytes: of shared memory, and of weights on the way. */
static few_layout lay_out(const hr_cuda_product &p, few_kind kind, int segments, int rounds, int room, int flight)
{
    few_layout layout = {segments * 2 * handed_bytes(kind)};
    if (kind == ONE_TOKEN)
        layout.input_bytes = min(segment_words_of(p), (int)HELD_WORDS) * 32 * (int)sizeof(uint16_t);
    layout.rings.start = layout.input_start + segments * layout.input_bytes;
    const int ring_room = ((room - layout.rings.start - most_codebook_bytes(p)) / segments & -RING_HEAD) - RING_HEAD;
    for (int i = 0; i < p.count && kind != EXACT; i++) {
        const hr_cuda_matrix &m = p.terms[i].weight;
        const int wanted = min(max(flight / segments / m.tile_bytes, 2), m.segment * rounds);
        layout.rings.bytes = max(layout.rings.bytes, ring_bytes(m.type, max(min(wanted, ring_room / m.tile_bytes), 1)));
    }
    return layout;
}

/* Shares the rows evenly among no more than `room` blocks, and gives the most that a block takes. */
static block_counts share_rows(const hr_cuda_product &p, int room, int *rounds)
{
    const auto blocks_of = [&](int rows) {
        return block_counts(p, [&](int row_tiles) { return ceil_div(row_tiles, rows); });
    };
    *rounds = ceil_div(blocks_of(1).total(), room);
    while (blocks_of(*rounds).total() > room)
        ++*rounds;
    return p.count == 1 && *rounds > 1 ? block_counts(p, [&](int) { return room; }) : blocks_of(*rounds);
}

/* How many blocks run at once. More warps are worth having if they leave fewer idle in the last round. */
static int resident_blocks(const hr_cuda_queue *queue, const hr_cuda_product &p, few_kind kind, int token_blocks)
{
    const auto blocks_of = [&](int warps) { return queue->processors * max(warps / (most_segments_of(p) + 1), 1); };
    const int usual = blocks_of(RESIDENT_WARPS), more = blocks_of(ONE_TOKEN_WARPS);
    const int rows = block_counts(p, [](int row_tiles) { return row_tiles; }).total() * token_blocks;
    const bool fits = kind == ONE_TOKEN && queue->has_wgmma; /* other cards may lack the shared memory */
    return fits && rows > usual && round_up(rows, more) < round_up(rows, usual) ? more : usual;
}

/* A product whose weights are all in its rings leaves memory idle. If it also fills the card, the next cannot start. */
static int next_share_of(const hr_cuda_queue *queue, const hr_cuda_product &p, int blocks)
{
    const size_t own = hr_cuda_matrix_bytes(&p.terms[0].weight), rings = (size_t)FLIGHT_BYTES * queue->processors;
    if (!queue->dependent_launch || blocks <= queue->processors || own > 3 * rings / 2)
        return 0;
    return (int)(min(p.next_bytes, 8 * rings / 5) / 2 / blocks) & -RING_HEAD;
}

/* `warps` is the number that sum at once. */
static lead_in choose_lead(const hr_cuda_queue *queue, const hr_cuda_product &p, int warps)
{
    constexpr float EAGERNESS = 1.12F; /* a warp wakes a little late for each turn */
    if (!queue->dependent_launch || queue->bytes_for_clock == 0 || p.jobs != NULL || p.start == HR_START_LATE)
        return {MOST_SLOTS};
    const float pace = (float)warps / (EAGERNESS * queue->bytes_for_clock);
    if (p.is_unrounded) /* the rounding would hold up the tiles that were left for after the wait */
        return {MOST_SLOTS, 2, pace};
    return p.start == HR_START_IN_LULL ? lead_in{0, 3, pace} : lead_in{1, 0, pace};
}

/* As many blocks as the card holds at once. */
template <few_kind KIND, type_set SET> static void queue_few(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int segments = most_segments_of(p), token_blocks = token_blocks_of(p, 8 * groups_of(KIND));
    const int waves = p.jobs != NULL && KIND != ONE_TOKEN ? 4 : 1; /* some jobs are spare, so blocks must be small */
    const int resident = resident_blocks(queue, p, KIND, token_blocks);
    int rounds;
    const block_counts blocks = share_rows(p, max(waves * resident / token_blocks, p.count), &rounds);
    const int together = min(blocks.total() * token_blocks, resident), each = ceil_div(together, queue->processors);
    const int whole = queue->shared_part != 0 ? queue->shared_part : queue->shared_bytes;
    const int room = ((whole - SPARE_BYTES) / each & -BLOCK_OVERHEAD) - BLOCK_OVERHEAD;
    const int flight = rounds == 1 && each > 2 ? UNEVEN_FLIGHT_BYTES : FLIGHT_BYTES;
    few_layout layout = lay_out(p, KIND, segments, rounds, room, flight * queue->processors / together);
    layout.rings.bulk = queue->dependent_launch;
    layout.rings.once = true;
    layout.next_share = KIND == ONE_TOKEN ? next_share_of(queue, p, blocks.total()) : 0;
    layout.lead = choose_lead(queue, p, together * segments);
    const int needed = layout.rings.start + segments * layout.rings.bytes + most_codebook_bytes(p);
    /* A dependent launch fills the processors that are free first, so it must not be able to give one more than `each`.
     */
    const int least = queue->dependent_launch && KIND != EXACT ? whole / (each + 1) & -RING_HEAD : 0;
    launch(queue, few_kernel<KIND, SET>, dim3(blocks.total(), token_blocks), 32 * (segments + 1), max(needed, least), p,
           blocks, layout);
}

template <type_set SET> static void queue_kind(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int tokens = matrix_tokens_of(p);
    if (p.x.rounded == NULL)
        queue_few<EXACT, SET>(queue, p);
    else if (tokens == 1)
        queue_few<ONE_TOKEN, SET>(queue, p);
    else if (tokens <= 8)
        queue_few<EIGHT_TOKENS, SET>(queue, p);
    else
        queue_few<SIXTEEN_TOKENS, COMMON_TYPES>(queue, p);
}

void hr_cuda_queue_product_few(hr_cuda_queue *queue, const hr_cuda_product *product)
{
    (is_rare(product->terms[0].weight.type) ? queue_kind<RARE_TYPES> : queue_kind<COMMON_TYPES>)(queue, *product);
}
