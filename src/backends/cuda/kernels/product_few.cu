/* Products for up to 8 tokens, where memory sets the pace, and for any number at HR_EXACT.
 *
 * A block takes some rows of tiles in turn. Each of its summing warps owns one segment of K, and keeps a ring of tiles
 * on the way at all times: from before it waits for the input, and across the end of a row. One more warp adds the
 * segments and runs the epilogue meanwhile. The weights are the 16-row operand of the tensor core, and tokens its 8
 * columns.
 *
 * Order: a segment is one chain of mma from zero, word by word. The segments are then added from left to right.
 * product_many.cu does the same, and so gives the same bits. */
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tile_ring.cuh"

enum few_kind { ONE_TOKEN, EIGHT_TOKENS, EXACT };

enum {
    HELD_WORDS = 32, /* of one token, which a warp keeps in shared memory */
    GIVEN = 1,       /* barriers */
    TAKEN = 3,
    CODEBOOK_SHARED = 5,
    RESIDENT_WARPS = 20, /* on a processor */
    /* A processor's weights on the way. With more, memory is no busier, and activations wait in its queues. */
    FLIGHT_BYTES = 74 << 10,
    SPARE_BYTES = 16 << 10, /* of shared memory, so that an attention or a norm can start beside a product */
    MANY_TOKENS = 64,       /* past this, Hopper's kernel has blocks enough */
};

/* Shared memory is the sums that are handed over, one token's activations, and the rings of weights. */
struct few_layout {
    int input_start, input_bytes; /* of the first warp's, and of each */
    ring_layout rings;
};

/* A warp's sums. With one token, all the lanes of a quad have the same two. */
BOTH constexpr int handed_bytes(few_kind kind)
{
    return kind == ONE_TOKEN ? 8 * sizeof(float2) : 32 * sizeof(float4);
}

/* A block's work, and its hand-over of sums. Rounds take turns between two sets of barriers and of shared memory. */
template <few_kind KIND> struct block_work {
    int row_tile, row_step, rounds;
    hr_cuda_job job;
    int segment, segments; /* the finishing warp's segment is -1 */

    __device__ __forceinline__ uint8_t *handed(int round, int which) const
    {
        return shared_start() + (which * 2 + round % 2) * handed_bytes(KIND);
    }

    __device__ __forceinline__ void hand_over(int round, const float (&sums)[4]) const
    {
        if (round >= 2)
            barrier_wait(TAKEN + round % 2, segments + 1);
        if constexpr (KIND == ONE_TOKEN)
            ((float2 *)handed(round, segment))[quad_id()] = {sums[0], sums[2]};
        else
            ((float4 *)handed(round, segment))[lane_id()] = {sums[0], sums[1], sums[2], sums[3]};
        barrier_arrive(GIVEN + round % 2, segments + 1);
    }

    __device__ __forceinline__ void take(int round, float (&totals)[4]) const
    {
        barrier_wait(GIVEN + round % 2, segments + 1);
        UNROLL_4
        for (int i = 0; i < segments; i++) {
            if constexpr (KIND == ONE_TOKEN) {
                const float2 part = ((const float2 *)handed(round, i))[quad_id()];
                totals[0] += part.x, totals[2] += part.y;
            } else {
                const float4 part = ((const float4 *)handed(round, i))[lane_id()];
                totals[0] += part.x, totals[1] += part.y, totals[2] += part.z, totals[3] += part.w;
            }
        }
        if (round + 2 < rounds)
            barrier_arrive(TAKEN + round % 2, segments + 1);
    }
};

/* A warp's activations. Both kinds are made after the wait. Those of 8 tokens come through the first cache, which the
 * blocks of a processor share, and are loaded a run of words ahead. */
template <few_kind KIND, int WORDS> struct warp_input {
    static constexpr int RUN = WORDS < 4 ? WORDS : 4;
    const uint4 *x;
    int at = 0, end; /* of the next run, and of the segment */
    uint4 now[RUN], next[RUN];

    __device__ __forceinline__ warp_input(const hr_cuda_product &p, const few_layout &, const block_work<KIND> &work,
                                          int first, int count)
        : x(rounded_input(p, work.job, work.job.first + quad_id()) + first * WORDS * 4 + quad_lane()),
          end(count * WORDS * 4)
    {
        load_run();
    }

    __device__ __forceinline__ void load_run()
    {
        UNROLL
        for (int i = 0; i < RUN; i++)
            asm volatile("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(next[i].x), "=r"(next[i].y), "=r"(next[i].z), "=r"(next[i].w)
                         : "l"(x + at + i * 4)
                         : "memory");
        at = at + RUN * 4 == end ? 0 : at + RUN * 4;
    }

    __device__ __forceinline__ void open_tile(int, int)
    {
    }

    __device__ __forceinline__ uint4 take_word(int word)
    {
        if (word % RUN == 0) {
            UNROLL
            for (int i = 0; i < RUN; i++)
                now[i] = next[i];
            load_run();
        }
        return now[word % RUN];
    }
};

/* One token's segment is small, so it is kept in shared memory: whole if it fits, and otherwise in a ring. Its row
 * follows from the block, since each job of one token has a row of its own. */
template <int WORDS> struct warp_input<ONE_TOKEN, WORDS> {
    static constexpr int SLOTS = HELD_WORDS / WORDS, DEPTH = SLOTS * 3 / 4;
    const uint4 *x;
    uint4 *ring;
    const uint4 *now;
    int turn = 0;

    __device__ __forceinline__ warp_input(const hr_cuda_product &p, const few_layout &layout,
                                          const block_work<ONE_TOKEN> &work, int first, int count)
        : x((const uint4 *)(p.x.rounded + rounded_index(p.x.width, p.sources != NULL ? 0 : blockIdx.y, 0)) +
            first * WORDS * 4 + lane_id()),
          ring((uint4 *)(shared_start() + layout.input_start + work.segment * layout.input_bytes))
    {
        if (p.is_unrounded) {
            ROLLED
            for (int i = lane_id(); i < count * WORDS * 4; i += 32)
                ring[i] = round_eight(p.x.values, rounded_column((first * WORDS * 4 + i) * 8), p.x.width);
        } else {
            UNROLL
            for (int i = 0; i < HELD_WORDS * 4; i += 32)
                if (i + lane_id() < (count <= SLOTS ? count : DEPTH) * WORDS * 4)
                    copy_async(ring + i + lane_id(), x + i);
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncwarp();
    }

    __device__ __forceinline__ void open_tile(int across, int count)
    {
        now = ring + (count <= SLOTS ? across : turn & SLOTS - 1) * WORDS * 4 + quad_lane();
        if (count <= SLOTS)
            return;
        asm volatile("cp.async.wait_group %0;" ::"n"(DEPTH - 1) : "memory");
        __syncwarp();
        const int ahead = across + DEPTH < count ? across + DEPTH : across + DEPTH - count;
        if (lane_id() < WORDS * 4)
            copy_async(ring + (turn + DEPTH & SLOTS - 1) * WORDS * 4 + lane_id(), x + ahead * WORDS * 4);
        asm volatile("cp.async.commit_group;" ::: "memory");
        turn++;
    }

    __device__ __forceinline__ uint4 take_word(int word) const
    {
        return now[word * 4];
    }
};

template <hr_type TYPE, typename Input>
DEVICE void add_tile(const tile<TYPE> &t, pair_factors<TYPE> factors, Input &x, float (&sums)[4])
{
    UNROLL
    for (int word = 0; word < format_of(TYPE).words; word++) {
        const uint4 b = x.take_word(word);
        uint4 a[2];
        decode_fast(t, factors, word, a);
        mma<true>(sums, a[0], b.x, b.y);
        mma<true>(sums, a[1], b.z, b.w);
    }
}

template <few_kind KIND, hr_type TYPE>
DEVICE void sum_fast(tile<TYPE> t, const hr_cuda_product &p, const few_layout &layout, const hr_cuda_matrix &weight,
                     const block_work<KIND> &work)
{
    const int first = work.segment * weight.segment, count = min(weight.segment, weight.tiles - first);
    const uint8_t *next = job_tile<TYPE>(weight, work.job, work.row_tile, first);
    const int jump = work.row_step * weight.tiles - count + 1;
    int unloaded = count * work.rounds, left_in_row = count;
    tile_ring<TYPE> ring(layout.rings, work.segment);
    const auto load_next = [&](int slot) {
        if (unloaded-- <= 0)
            return;
        ring.fill(slot, next);
        next += (size_t)(uint32_t)(left_in_row == 1 ? jump : 1) * tile_bytes(TYPE);
        left_in_row = left_in_row == 1 ? count : left_in_row - 1;
    };
    ROLLED
    for (int slot = 0; slot < ring.slots && unloaded > 0; slot++)
        load_next(slot);
    if constexpr (format_of(TYPE).coding == POINTS) {
        share_codebook<TYPE>(work.segment * 32 + lane_id(), work.segments * 32);
        barrier_wait(CODEBOOK_SHARED, work.segments);
    }
    wait_for_earlier_kernels();
    warp_input<KIND, format_of(TYPE).words> input(p, layout, work, first, count);

    ROLLED
    for (int round = 0; round < work.rounds; round++) {
        float sums[4] = {};
        ROLLED
        for (int across = 0; across < count; across++) {
            input.open_tile(across, count);
            const int slot = ring.take(t);
            if constexpr (TYPE != HR_MXFP4)
                add_tile(t, {}, input, sums);
            else if (has_small_scales(t))
                add_tile(t, {.is_small = true}, input, sums);
            else
                add_tile(t, {}, input, sums);
            load_next(slot);
        }
        work.hand_over(round, sums);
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
DEVICE void sum_exact(tile<TYPE> t, const hr_cuda_product &p, const hr_cuda_matrix &weight,
                      const block_work<EXACT> &work)
{
    wait_for_earlier_kernels();
    const int first = work.segment * weight.segment, end = min(first + weight.segment, weight.tiles);
    for (int round = 0; round < work.rounds; round++) {
        float sums[4] = {};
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
                        sums[j] += j < 2 ? own.x : own.y;
            }
        }
        work.hand_over(round, sums);
    }
}

template <few_kind KIND>
DEVICE void finish_rounds(const hr_cuda_product &p, const hr_cuda_term &term, const block_work<KIND> &work)
{
    if (term.norm.weight != NULL)
        prefetch_l2(term.norm.weight + work.row_tile * HR_TILE_ROWS);
    wait_for_earlier_kernels();
    const float2 scales = input_scales(p, work.job, work.job.first);
    for (int round = 0, row_tile = work.row_tile; round < work.rounds; round++, row_tile += work.row_step) {
        const row_weights weights = load_row_weights(term, work.job.expert, row_tile);
        const fragment_place at(work.job, term, row_tile, work.job.first);
        float operands[1][4] = {}, totals[1][4] = {};
        load_operands(term, at, operands);
        work.take(round, totals[0]);
        finish_fragments<1>(
            p, term, row_tile, at, totals, [&](int) { return scales; }, weights, operands);
    }
}

/* The grid is [blocks of rows, blocks of tokens]. */
template <few_kind KIND, type_set SET>
static __global__ void __launch_bounds__(32 * RESIDENT_WARPS, 1)
    few_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks, ARGUMENTS few_layout layout)
{
    block_work<KIND> work;
    work.row_tile = blockIdx.x;
    const hr_cuda_term &term = blocks.find(p, &work.row_tile, &work.row_step);
    work.rounds =
        work.row_step == term.weight.row_tiles ? 1 : ceil_div(term.weight.row_tiles - work.row_tile, work.row_step);
    work.segments = term.weight.segments;
    work.segment = uniform(warp_id()) - 1;
    work.job = begin_product(p, blockIdx.y, 8);
    if (work.job.first == work.job.end || work.segment >= work.segments)
        return;
    if (work.segment < 0)
        return finish_rounds(p, term, work);
    with_type<SET>(term.weight.type, [&](auto t) {
        if constexpr (KIND == EXACT)
            sum_exact(t, p, term.weight, work);
        else
            sum_fast(t, p, layout, term.weight, work);
    });
}

void hr_cuda_expect_tokens(hr_cuda_queue *queue, int tokens)
{
    /* Several tokens pass through the first cache, and attention always does. */
    const int part = tokens == 0 || tokens > MANY_TOKENS ? 0 : tokens == 1 ? 164 << 10 : 132 << 10;
    queue->shared_part = queue->chooses_split ? min(part, queue->shared_bytes) : 0;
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
        const int wanted = min(max(flight / segments / tile_bytes(m.type), 2), m.segment * rounds);
        layout.rings.bytes =
            max(layout.rings.bytes, ring_bytes(m.type, max(min(wanted, ring_room / tile_bytes(m.type)), 1)));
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

/* As many blocks as the card holds at once. */
template <few_kind KIND, type_set SET> static void queue_few(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int segments = most_segments_of(p), token_blocks = token_blocks_of(p, 8);
    const int waves = p.jobs != NULL && KIND != ONE_TOKEN ? 4 : 1; /* some jobs are spare, so blocks must be small */
    const int resident = queue->processors * max(RESIDENT_WARPS / (segments + 1), 1);
    int rounds;
    const block_counts blocks = share_rows(p, max(waves * resident / token_blocks, p.count), &rounds);
    const int together = min(blocks.total() * token_blocks, resident), each = ceil_div(together, queue->processors);
    const int whole = queue->shared_part != 0 ? queue->shared_part : queue->shared_bytes;
    const int room = ((whole - SPARE_BYTES) / each & -BLOCK_OVERHEAD) - BLOCK_OVERHEAD;
    few_layout layout = lay_out(p, KIND, segments, rounds, room, FLIGHT_BYTES * queue->processors / together);
    layout.rings.bulk = queue->dependent_launch;
    layout.rings.once = true;
    const int needed = layout.rings.start + segments * layout.rings.bytes + most_codebook_bytes(p);
    /* A dependent launch fills the processors that are free first, so it must not be able to give one more than `each`.
     */
    const int least = queue->dependent_launch && KIND != EXACT ? whole / (each + 1) & -RING_HEAD : 0;
    launch(queue, few_kernel<KIND, SET>, dim3(blocks.total(), token_blocks), 32 * (segments + 1), max(needed, least), p,
           blocks, layout);
}

template <type_set SET> static void queue_terms(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int tokens = matrix_tokens_of(p);
    if (p.x.rounded == NULL)
        queue_few<EXACT, SET>(queue, p);
    else if (tokens == 1)
        queue_few<ONE_TOKEN, SET>(queue, p);
    else if (tokens <= 8)
        queue_few<EIGHT_TOKENS, SET>(queue, p);
    else if (SET == COMMON_TYPES && queue->has_wgmma && tokens > (p.jobs != NULL ? 32 : MANY_TOKENS))
        hr_cuda_queue_product_hopper(queue, &p);
    else
        hr_cuda_queue_product_many(queue, &p);
}

void hr_cuda_queue_product(hr_cuda_queue *queue, const hr_cuda_product *product)
{
    hr_cuda_product p = *product;
    /* A warp that keeps its whole segment rounds it too, which saves a kernel. */
    if (p.is_unrounded && (p.tokens != 1 || p.count != 1 || segment_words_of(p) > HELD_WORDS)) {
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
        queue_terms<RARE_TYPES>(queue, rare);
    if (common.count != 0)
        queue_terms<COMMON_TYPES>(queue, common);
}
