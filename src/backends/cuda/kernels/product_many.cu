/* Products for more tokens than product_few.cu takes, where the activations must be shared or they would cost more than
 * the weights.
 *
 * A warp owns one or two rows of tiles and 16, 32 or 64 tokens, and has a ring of weights. The warps of a block share
 * the tokens, which pass through shared memory a step at a time, in the order of the fragments. A block takes the whole
 * of K, unless that would leave processors idle. Then K is split: a block takes one segment and leaves its sums in the
 * scratch, and the last warp to leave those of some rows adds them up.
 *
 * Order: that of product_few.cu. At the end of each segment of K the sums are added to a second set and start again. */
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tile_ring.cuh"

enum {
    BLOCK_TILES = 16,       /* the most rows of tiles in a block */
    RINGS_BYTES = 40 << 10, /* of a block. More weights on the way only hold up the tokens */
};

/* GROUPS of 8 tokens, and a warp's rows of tiles. With both sets of sums, each pair of the two takes 8 registers. */
template <int TOKEN_GROUPS, int ROW_TILES> struct many_form {
    static constexpr int GROUPS = TOKEN_GROUPS, TILES = ROW_TILES;
    static constexpr int STAGES = GROUPS <= 2 ? 8 : GROUPS <= 4 ? 4 : 3;
    static constexpr int STAGE_SIZE = GROUPS * 4 * 32; /* [group, word, lane] of 16 bytes */
    static constexpr int STAGES_BYTES = STAGES * STAGE_SIZE * sizeof(uint4);
    using sums = float[TILES][GROUPS][4];
};

/* A block's part of K, in tiles. */
struct tile_range {
    int first, end;
};

/* Starts the copy of one step of the block's tokens, if there is such a step. */
template <typename Form> DEVICE void fetch_step(const hr_cuda_product &p, const hr_cuda_job &job, int step, int end)
{
    uint4 *stage = (uint4 *)shared_start() + step % Form::STAGES * Form::STAGE_SIZE + lane_id();
    ROLLED
    for (int piece = warp_id(); step < end && piece < 4 * Form::GROUPS; piece += blockDim.x / 32)
        copy_async(stage + piece * 32, rounded_input(p, job, job.first + piece / 4 * 8 + quad_id()) + step * 16 +
                                           piece % 4 * 4 + quad_lane());
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <typename Form> DEVICE void add_segment(typename Form::sums &totals, typename Form::sums &sums)
{
    constexpr int GROUPS = Form::GROUPS;
    UNROLL
    for (int i = 0; i < Form::TILES * GROUPS * 4; i++) {
        totals[i / (GROUPS * 4)][i / 4 % GROUPS][i % 4] += sums[i / (GROUPS * 4)][i / 4 % GROUPS][i % 4];
        sums[i / (GROUPS * 4)][i / 4 % GROUPS][i % 4] = 0;
    }
}

template <typename Form>
DEVICE void add_word(const uint4 (&a)[Form::TILES][2], const uint4 *x, typename Form::sums &sums)
{
    UNROLL
    for (int g = 0; g < Form::GROUPS; g++) {
        const uint4 b = x[g * 4 * 32];
        UNROLL
        for (int r = 0; r < Form::TILES; r++)
            mma<true>(sums[r][g], a[r][0], b.x, b.y);
        UNROLL
        for (int r = 0; r < Form::TILES; r++)
            mma<true>(sums[r][g], a[r][1], b.z, b.w);
    }
}

/* `started` is called once the first tokens are on their way. */
template <typename Form, hr_type TYPE, typename Started>
DEVICE void sum_many(tile<TYPE>, const hr_cuda_product &p, const ring_layout &rings, const hr_cuda_matrix &weight,
                     int row_tile, const hr_cuda_job &job, tile_range range, Started started,
                     typename Form::sums &totals)
{
    constexpr int words = format_of(TYPE).words, TILES = Form::TILES;
    const int first_step = range.first * words / 4, end_step = range.end * words / 4;
    tile_ring ring(rings, uniform(warp_id()), tile_bytes(TYPE));
    int loaded = range.first * TILES; /* the warp's rows take turns */
    const auto load_next = [&](int slot) {
        if (loaded < range.end * TILES)
            ring.fill(slot, job_tile<TYPE>(weight, job, min(row_tile + (loaded & TILES - 1), weight.row_tiles - 1),
                                           (unsigned)loaded / TILES));
        loaded++;
    };
    ROLLED
    for (int slot = 0; slot < ring.slots; slot++)
        load_next(slot);
    share_codebook<TYPE>(threadIdx.x, blockDim.x);
    wait_for_earlier_kernels();
    ROLLED
    for (int step = first_step; step < first_step + Form::STAGES - 1; step++)
        fetch_step<Form>(p, job, step, end_step);
    started();

    typename Form::sums sums = {};
    ROLLED
    for (int across = range.first, left = weight.segment; across < range.end; across++) {
        tile<TYPE> now[TILES];
        UNROLL
        for (int r = 0; r < TILES; r++)
            load_next(ring.take(now[r]));
        pair_factors<TYPE> factors[TILES];
        UNROLL
        for (int word = 0; word < words; word++) {
            const unsigned step = (unsigned)(across * words + word) / 4,
                           word_in_step = (unsigned)(across * words + word) % 4;
            if (word_in_step == 0) {
                asm volatile("cp.async.wait_group %0;" ::"n"(Form::STAGES - 2) : "memory");
                __syncthreads();
                fetch_step<Form>(p, job, step + Form::STAGES - 1, end_step);
            }
            uint4 a[TILES][2];
            UNROLL
            for (int r = 0; r < TILES; r++)
                decode_fast(now[r], factors[r], word, a[r]);
            const uint4 *stage = (const uint4 *)shared_start() + step % Form::STAGES * Form::STAGE_SIZE;
            add_word<Form>(a, stage + word_in_step * 32 + lane_id(), sums);
        }
        if (--left == 0 || across + 1 == range.end) {
            add_segment<Form>(totals, sums);
            left = weight.segment;
        }
    }
}

/* Leaves one segment's sums in the scratch. If they are the last of their rows, makes them the totals and gives true.
 */
template <typename Form> DEVICE bool join_segments(uint8_t *scratch, int segments, typename Form::sums &sums)
{
    constexpr int COUNT = Form::TILES * Form::GROUPS;
    const int warp = blockIdx.x * (blockDim.x / 32) + warp_id();
    float4 *parts = (float4 *)(scratch + HR_SCRATCH_COUNTER_BYTES) + warp * gridDim.y * COUNT * 32 + lane_id();
    float(*own)[4] = sums[0];
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        __stcg(parts + (blockIdx.y * COUNT + i) * 32, {own[i][0], own[i][1], own[i][2], own[i][3]});
        own[i][0] = own[i][1] = own[i][2] = own[i][3] = 0;
    }
    __syncwarp();
    int before = 0;
    if (lane_id() == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"((uint32_t *)scratch + warp), "r"(segments - 1)
                     : "memory");
    __syncwarp();
    if (uniform(before) != segments - 1)
        return false;
    constexpr int AT_ONCE = COUNT <= 2 ? 8 : COUNT <= 8 ? 4 : 2;
    ROLLED
    for (int first = 0; first < segments; first += AT_ONCE) {
        float4 held[AT_ONCE * COUNT];
        UNROLL
        for (int i = 0; i < AT_ONCE * COUNT; i++)
            held[i] = first + i / COUNT < segments ? __ldcg(parts + (first * COUNT + i) * 32) : float4{};
        UNROLL
        for (int i = 0; i < AT_ONCE * COUNT; i++) {
            float(&total)[4] = own[i % COUNT];
            total[0] += held[i].x, total[1] += held[i].y, total[2] += held[i].z, total[3] += held[i].w;
        }
    }
    return true;
}

/* Jobs are sized for the wgmma kernel where there is one, so here a job may need several blocks. */
BOTH int job_parts(const hr_cuda_product &p, int groups)
{
    return p.jobs != NULL ? ceil_div(p.job_tokens, groups * 8) : 1;
}

/* Out of line, or each weight type would have a copy. */
static __device__ __noinline__ float2 shared_input_scales(const hr_cuda_product &p, hr_cuda_job job, int first_token)
{
    return input_scales(p, job, first_token);
}

/* The grid is [blocks of rows by blocks of tokens, segments if K is split]. */
template <typename Form, type_set SET>
static __global__ void __launch_bounds__(32 * BLOCK_TILES / Form::TILES, 1)
    many_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks, int token_blocks, ARGUMENTS ring_layout rings,
                uint8_t *scratch)
{
    constexpr int GROUPS = Form::GROUPS;
    __shared__ float2 scales[GROUPS][4]; /* for each lane of a quad */
    const int token_block = blockIdx.x % token_blocks, parts = job_parts(p, GROUPS);
    hr_cuda_job job = begin_product(p, token_block / parts, GROUPS * 8);
    job.first += token_block % parts * GROUPS * 8;
    int block = blockIdx.x / token_blocks, count;
    const hr_cuda_term &term = blocks.find(p, &block, &count);
    const hr_cuda_matrix &weight = term.weight;
    if (job.first >= job.end || blockIdx.y >= weight.segments)
        return;
    const int warps = blockDim.x / 32, row_tile = (block * warps + uniform(warp_id())) * Form::TILES;
    const int first = blockIdx.y * weight.segment;
    const tile_range range = {first, gridDim.y == 1 ? weight.tiles : min(first + weight.segment, weight.tiles)};
    const auto find_scales = [&] {
        ROLLED
        for (int g = warp_id(); g < GROUPS; g += warps)
            scales[g][quad_lane()] = shared_input_scales(p, job, job.first + 8 * g);
    };
    typename Form::sums totals = {};
    with_type<SET>(weight.type,
                   [&](auto t) { sum_many<Form>(t, p, rings, weight, row_tile, job, range, find_scales, totals); });
    if (gridDim.y > 1 && !join_segments<Form>(scratch, weight.segments, totals))
        return;
    /* One copy of the code serves both rows of tiles: the second's sums move into the first's place. */
    ROLLED
    for (int r = 0; r < Form::TILES && row_tile + r < weight.row_tiles; r++) {
        load_and_finish<GROUPS>(p, term, job, row_tile + r, job.first, totals[0],
                                [&](int g) { return scales[g][quad_lane()]; });
        UNROLL
        for (int i = 0; i < GROUPS * 4; i++)
            totals[0][i / 4][i % 4] = totals[Form::TILES - 1][i / 4][i % 4];
    }
}

/* How a launch is cut into blocks. */
struct many_cut {
    int warps, segments;
};

template <typename Form> static block_counts blocks_of(const hr_cuda_product &p, int warps)
{
    return block_counts(p, [&](int row_tiles) { return ceil_div(row_tiles, warps * Form::TILES); });
}

/* The cut whose busiest processor ends first. Time counts in rows of tiles by columns. */
template <typename Form>
static many_cut choose_cut(const hr_cuda_queue *queue, const hr_cuda_product &p, int token_blocks, int most_warps)
{
    constexpr int ENOUGH_TILES = 8;          /* fewer in a block leave the processor waiting, and take as long */
    constexpr int START = 4000, JOIN = 5000; /* a block's, and the segments' */
    const int segments = most_segments_of(p), segment_columns = segment_words_of(p) * 32;
    many_cut best = {most_warps, 1};
    double least = INFINITY;
    for (int warps = most_warps; warps >= 4; warps--) {
        const int64_t blocks = (int64_t)blocks_of<Form>(p, warps).total() * token_blocks;
        const int64_t parts_bytes = blocks * warps * segments * Form::TILES * Form::GROUPS * 32 * sizeof(float4);
        const bool can_split = HR_SCRATCH_COUNTER_BYTES + parts_bytes <= (int64_t)queue->scratch.bytes &&
                               blocks * warps * 4 <= HR_SCRATCH_COUNTER_BYTES;
        for (const int cuts : {1, can_split ? segments : 1}) {
            const double tiles = max(warps * Form::TILES, ENOUGH_TILES) + Form::GROUPS / 2;
            const double block = tiles * (cuts > 1 ? segment_columns : p.x.width) + START;
            const double time = ceil((double)blocks * cuts / queue->processors) * block + (cuts > 1 ? JOIN : 0);
            if (time <= least)
                least = time, best = {warps, cuts};
        }
    }
    return best;
}

template <typename Form, type_set SET = COMMON_TYPES>
static void queue_many(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int token_blocks = token_blocks_of(p, Form::GROUPS * 8) * job_parts(p, Form::GROUPS);
    hr_type largest = p.terms[0].weight.type;
    for (int i = 1; i < p.count; i++)
        largest = tile_bytes(p.terms[i].weight.type) > tile_bytes(largest) ? p.terms[i].weight.type : largest;
    const int room = most_shared_bytes(queue) - Form::STAGES_BYTES - most_codebook_bytes(p);
    const many_cut cut = choose_cut<Form>(queue, p, token_blocks,
                                          min(room / ring_bytes(largest, Form::TILES), BLOCK_TILES / Form::TILES));
    const int slots = (min((int)RINGS_BYTES, room) / cut.warps - 2 * RING_HEAD) / tile_bytes(largest);
    const ring_layout rings = {Form::STAGES_BYTES, ring_bytes(largest, max(slots, Form::TILES)),
                               queue->dependent_launch, token_blocks == 1};
    const block_counts blocks = blocks_of<Form>(p, cut.warps);
    launch(queue, many_kernel<Form, SET>, dim3(blocks.total() * token_blocks, cut.segments), 32 * cut.warps,
           rings.start + cut.warps * rings.bytes + most_codebook_bytes(p), p, blocks, token_blocks, rings,
           queue->scratch.data);
}

void hr_cuda_queue_product_many(hr_cuda_queue *queue, const hr_cuda_product *product)
{
    const hr_cuda_product &p = *product;
    const int tokens = matrix_tokens_of(p);
    const bool rare = is_rare(p.terms[0].weight.type); /* those have fewer forms, with half the code */
    if (rare && tokens <= 16)
        queue_many<many_form<2, 1>, RARE_TYPES>(queue, p);
    else if (rare)
        queue_many<many_form<8, 1>, RARE_TYPES>(queue, p);
    else if (tokens <= 32)
        queue_many<many_form<4, 1>>(queue, p);
    else
        queue_many<many_form<8, 2>>(queue, p);
}
