/* Products for many tokens, where the tensor cores set the pace.
 *
 * A warp owns one or two rows of tiles and 64 tokens for the whole of K, and loads its weights straight into registers.
 * The warps of a block share the tokens, which pass through shared memory a step at a time, in the order of the
 * fragments.
 *
 * Order: that of product_few.cu. At the end of each segment of K the sums are added to a second set and start again. */
#include "backends/cuda/kernels/epilogue.cuh"

enum {
    GROUPS = 8, /* of 8 tokens. With both sets of sums that is 64 registers for each row of tiles */
    STAGES = 3,
    STAGE_SIZE = GROUPS * 4 * 32, /* [group, word, lane] of 16 bytes */
};

/* A warp's rows of tiles. The rare types have half the code, and twice the warps. */
BOTH constexpr int warp_tiles(type_set set)
{
    return set == RARE_TYPES ? 1 : 2;
}

template <int WARP_TILES> using warp_sums = float[WARP_TILES][GROUPS][4];

/* Starts the copy of one step of the block's tokens, if there is such a step. */
DEVICE void fetch_step(const hr_cuda_product &p, const hr_cuda_job &job, int step, int steps, uint4 *stages)
{
    const int word = warp_id() % 4;
    UNROLL_4
    for (int group = warp_id() / 4; step < steps && group < GROUPS; group += blockDim.x / 128) {
        const uint4 *from =
            rounded_input(p, job, job.first + group * 8 + quad_id()) + step * 16 + word * 4 + quad_lane();
        copy_async(stages + step % STAGES * STAGE_SIZE + (group * 4 + word) * 32 + lane_id(), from);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int WARP_TILES> DEVICE void add_segment(warp_sums<WARP_TILES> &totals, warp_sums<WARP_TILES> &sums)
{
    UNROLL
    for (int i = 0; i < WARP_TILES * GROUPS * 4; i++) {
        totals[i / (GROUPS * 4)][i / 4 % GROUPS][i % 4] += sums[i / (GROUPS * 4)][i / 4 % GROUPS][i % 4];
        sums[i / (GROUPS * 4)][i / 4 % GROUPS][i % 4] = 0;
    }
}

template <hr_type TYPE, int WARP_TILES>
DEVICE void sum_many(tile<TYPE>, const hr_cuda_product &p, const hr_cuda_matrix &weight, int row_tile,
                     const hr_cuda_job &job, uint4 *stages, warp_sums<WARP_TILES> &totals)
{
    constexpr int words = format_of(TYPE).words;
    const int steps = weight.tiles * words / 4;
    const uint8_t *from[WARP_TILES];
    tile<TYPE> next[WARP_TILES];
    UNROLL
    for (int r = 0; r < WARP_TILES; r++) {
        from[r] = job_tile<TYPE>(weight, job, min(row_tile + r, weight.row_tiles - 1), 0);
        load_tile(next[r], from[r]);
    }
    share_codebook<TYPE>(threadIdx.x, blockDim.x);
    wait_for_earlier_kernels();
    for (int step = 0; step < STAGES - 1; step++)
        fetch_step(p, job, step, steps, stages);

    warp_sums<WARP_TILES> sums = {};
    for (int across = 0, left = weight.segment; across < weight.tiles; across++) {
        const tile<TYPE> now[2] = {next[0], next[WARP_TILES - 1]};
        pair_factors<TYPE> factors[WARP_TILES];
        UNROLL
        for (int word = 0; word < words; word++) {
            const int step = (across * words + word) / 4, word_in_step = (across * words + word) % 4;
            if (word_in_step == 0) {
                asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
                __syncthreads();
                fetch_step(p, job, step + STAGES - 1, steps, stages);
            }
            if (word == max(words - 4, 0)) { /* by now a tile of two steps has freed half of its registers */
                UNROLL
                for (int r = 0; r < WARP_TILES; r++)
                    load_tile(next[r], from[r] + (size_t)min(across + 1, weight.tiles - 1) * tile_bytes(TYPE));
            }
            uint4 a[WARP_TILES][2];
            UNROLL
            for (int r = 0; r < WARP_TILES; r++)
                decode_fast(now[r], factors[r], word, a[r]);
            const uint4 *x = stages + step % STAGES * STAGE_SIZE + word_in_step * 32 + lane_id();
            UNROLL
            for (int g = 0; g < GROUPS; g++) {
                const uint4 b = x[g * 4 * 32];
                UNROLL
                for (int r = 0; r < WARP_TILES; r++)
                    mma<true>(sums[r][g], a[r][0], b.x, b.y);
                UNROLL
                for (int r = 0; r < WARP_TILES; r++)
                    mma<true>(sums[r][g], a[r][1], b.z, b.w);
            }
        }
        if (--left == 0 || across + 1 == weight.tiles) {
            add_segment(totals, sums);
            left = weight.segment;
        }
    }
}

/* Jobs are sized for the wgmma kernel where there is one, so here a job may need several blocks. */
BOTH int job_parts(const hr_cuda_product &p)
{
    return p.jobs != NULL ? ceil_div(p.job_tokens, GROUPS * 8) : 1;
}

template <type_set SET>
static __global__ void __launch_bounds__(256, 2 / warp_tiles(SET))
    many_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks, int token_blocks)
{
    constexpr int WARP_TILES = warp_tiles(SET);
    __shared__ uint4 stages[STAGES * STAGE_SIZE];
    const int token_block = blockIdx.x % token_blocks, parts = SET == RARE_TYPES ? job_parts(p) : 1;
    hr_cuda_job job = begin_product(p, token_block / parts, GROUPS * 8);
    job.first += token_block % parts * GROUPS * 8;
    if (job.first >= job.end)
        return;
    const int warps = blockDim.x / 32;
    int block = blockIdx.x / token_blocks, count;
    const hr_cuda_term &term = blocks.find(p, &block, &count);
    const int row_tile = (block * warps + warp_id()) * WARP_TILES;
    warp_sums<WARP_TILES> totals = {};
    with_type<SET>(term.weight.type, [&](auto t) { sum_many(t, p, term.weight, row_tile, job, stages, totals); });

    __syncthreads();
    float2(*scales)[4] = (float2(*)[4])stages; /* [group, lane of a quad] */
    for (int g = warp_id(); g < GROUPS; g += warps) {
        const float2 own = input_scales(p, job, job.first + 8 * g);
        if (quad_id() == 0)
            scales[g][quad_lane()] = own;
    }
    __syncthreads();
    /* One copy of the code serves both rows of tiles: the second's sums move into the first's place. */
    ROLLED
    for (int r = 0; r < WARP_TILES && row_tile + r < term.weight.row_tiles; r++) {
        finish_fragments<GROUPS>(p, term, job, row_tile + r, job.first, totals[0], scales);
        UNROLL
        for (int i = 0; i < GROUPS * 4; i++)
            totals[0][i / 4][i % 4] = totals[WARP_TILES - 1][i / 4][i % 4];
    }
}

void hr_cuda_queue_product_many(hr_cuda_queue *queue, const hr_cuda_product *product)
{
    const type_set set = is_rare(product->terms[0].weight.type) ? RARE_TYPES : COMMON_TYPES;
    /* Eight warps read the tokens half as often, and two blocks of four share out more evenly. */
    const int token_blocks = token_blocks_of(*product, GROUPS * 8) * job_parts(*product);
    const auto blocks_of = [&](int warps) {
        return block_counts(*product, [&](int row_tiles) { return ceil_div(row_tiles, warps * warp_tiles(set)); });
    };
    const auto load_of = [&](int warps) {
        return warps * ceil_div(blocks_of(warps).total() * token_blocks, queue->processors);
    };
    const int warps = set == COMMON_TYPES && load_of(4) * 21 < load_of(8) * 20 ? 4 : 8;
    const auto kernel = set == RARE_TYPES ? many_kernel<RARE_TYPES> : many_kernel<COMMON_TYPES>;
    const int bytes = most_codebook_bytes(*product);
    if (bytes != 0 && queue->failure == cudaSuccess) /* the stages fill the default limit; IQ1's is the largest */
        queue->failure =
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, codebook_bytes(HR_IQ1_S));
    launch(queue, kernel, blocks_of(warps).total() * token_blocks, 32 * warps, bytes, *product, blocks_of(warps),
           token_blocks);
}
