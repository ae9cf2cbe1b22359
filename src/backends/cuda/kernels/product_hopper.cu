/* Products for many tokens on Hopper, whose wgmma multiplies 64 rows in registers by tokens in shared memory.
 *
 * A block has three groups of four warps. Two of them sum: each warp owns one row of tiles for the whole of K, and
 * decodes a word while the last one is multiplied. The third feeds them the tokens, a step at a time, as
 * [group of 8 tokens, word, pair of the word] matrices of 8 x 8, which a rounded row gives when it is transposed.
 *
 * Order: that of product_few.cu, since a wgmma gives the bits of the mma that it stands for. */
#include "backends/cuda/kernels/epilogue.cuh"

enum {
    SUMMING_WARPS = 8,
    FEEDING_WARPS = 4,
    STAGES = 4,
    GROUP_SIZE = 4 * 32, /* of 16 bytes, in a stage */
    FILLED = 1,          /* barriers: one for each stage and summing group */
    EMPTIED = FILLED + 2 * STAGES,
    SCALED = EMPTIED + STAGES,
};

extern __shared__ __align__(128) uint4 stages[];

template <int GROUPS> DEVICE uint32_t stage_address(int step)
{
    return (uint32_t)__cvta_generic_to_shared(stages + step % STAGES * GROUPS * GROUP_SIZE);
}

template <int GROUPS> DEVICE void feed(const hr_cuda_product &p, const hr_cuda_job &job, int steps)
{
    constexpr int own = GROUPS / FEEDING_WARPS;
    const int first_group = (warp_id() - SUMMING_WARPS) * own;
    const uint4 *rows[own];
    uint4 held[own][4];
    wait_for_earlier_kernels();
    UNROLL
    for (int g = 0; g < own; g++) {
        rows[g] = rounded_input(p, job, job.first + (first_group + g) * 8 + quad_id()) + quad_lane();
        UNROLL
        for (int word = 0; word < 4; word++)
            held[g][word] = __ldcg(rows[g] + word * 4);
    }
    for (int step = 0; step < steps; step++) {
        if (step >= STAGES)
            barrier_wait(EMPTIED + step % STAGES, SUMMING_WARPS + FEEDING_WARPS);
        const uint32_t to = stage_address<GROUPS>(step) + (first_group * GROUP_SIZE + lane_id()) * 16;
        UNROLL
        for (int i = 0; i < own * 4; i++) {
            const uint4 x = held[i / 4][i % 4];
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(to + i * 512), "r"(x.x),
                         "r"(x.y), "r"(x.z), "r"(x.w)
                         : "memory");
            held[i / 4][i % 4] = __ldcg(rows[i / 4] + min(step + 1, steps - 1) * 16 + i % 4 * 4);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        barrier_arrive(FILLED + step % STAGES * 2, 4 + FEEDING_WARPS);
        barrier_arrive(FILLED + step % STAGES * 2 + 1, 4 + FEEDING_WARPS);
    }
}

#define FOUR(g) "+f"(sums[g][0]), "+f"(sums[g][1]), "+f"(sums[g][2]), "+f"(sums[g][3])
#define THIRTY_TWO(g) FOUR(g), FOUR(g + 1), FOUR(g + 2), FOUR(g + 3), FOUR(g + 4), FOUR(g + 5), FOUR(g + 6), FOUR(g + 7)
#define FIRST_SUMS                                           \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SECOND_SUMS                                                    \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

/* `tokens` is the address of the first group's two matrices. The descriptor counts in 16 bytes. */
template <int GROUPS> DEVICE void start_wgmma(float (&sums)[GROUPS][4], uint4 a, uint32_t tokens)
{
    const uint64_t descriptor = tokens >> 4 & 0x3fff | 8ULL << 16 | (uint64_t)GROUP_SIZE << 32;
    if constexpr (GROUPS == 8)
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" FIRST_SUMS
                     "}, {%32,%33,%34,%35}, %36, 1, 1, 1, 0;"
                     : THIRTY_TWO(0)
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
    else
        asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" FIRST_SUMS "," SECOND_SUMS
                     "}, {%64,%65,%66,%67}, %68, 1, 1, 1, 0;"
                     : THIRTY_TWO(0), THIRTY_TWO(8)
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
}

template <int GROUPS> DEVICE void add_segment(float (&totals)[GROUPS][4], float (&sums)[GROUPS][4])
{
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL
    for (int g = 0; g < GROUPS; g++) {
        asm volatile("" : FOUR(g)::"memory"); /* no sum is read before the wait */
        UNROLL
        for (int j = 0; j < 4; j++)
            totals[g][j] += sums[g][j];
    }
}

template <hr_type TYPE, int GROUPS>
DEVICE void sum_rows(tile<TYPE> next, const hr_cuda_matrix &weight, const hr_cuda_job &job, int row_tile,
                     float (&totals)[GROUPS][4])
{
    constexpr int words = format_of(TYPE).words;
    const int steps = weight.tiles * words / 4;
    const uint8_t *from = job_tile<TYPE>(weight, job, min(row_tile, weight.row_tiles - 1), 0);
    load_tile(next, from);
    for (int across = 0; across < weight.tiles;) {
        float sums[GROUPS][4] = {};
        UNROLL
        for (int g = 0; g < GROUPS; g++)
            asm volatile("" : FOUR(g)::"memory");
        ROLLED
        for (const int end = min(across + weight.segment, weight.tiles); across < end; across++) {
            const tile<TYPE> now = next;
            load_tile(next, from + (size_t)min(across + 1, weight.tiles - 1) * tile_bytes(TYPE));
            if (lane_id() * 128 < tile_bytes(TYPE))
                prefetch_l2(from + (size_t)min(across + 4, weight.tiles - 1) * tile_bytes(TYPE) + lane_id() * 128);
            pair_factors<TYPE> factors;
            UNROLL
            for (int word = 0; word < words; word++) {
                const int step = (across * words + word) / 4, word_in_step = (across * words + word) % 4;
                uint4 a[2];
                decode_fast(now, factors, word, a);
                if (word_in_step == 0)
                    barrier_wait(FILLED + step % STAGES * 2 + warp_id() / 4, 4 + FEEDING_WARPS);
                const uint32_t tokens = stage_address<GROUPS>(step) + word_in_step * 512;
                asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
                start_wgmma(sums, a[0], tokens);
                start_wgmma(sums, a[1], tokens + 256);
                asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
                if (word + 1 < words)
                    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
                else /* the next tile's first word is decoded into registers that may be these */
                    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
                if (word_in_step == 0 && step > 0 && step - 1 + STAGES < steps)
                    barrier_arrive(EMPTIED + (step - 1) % STAGES, SUMMING_WARPS + FEEDING_WARPS);
            }
        }
        add_segment(totals, sums);
    }
}

template <int GROUPS>
static __global__ void __launch_bounds__(32 * (SUMMING_WARPS + FEEDING_WARPS), 1)
    hopper_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks, int token_blocks)
{
    __shared__ float2 scales[GROUPS][4];
    /* Blocks that start together share weights, or for experts tokens. Spare jobs then come last. */
    const bool by_job = p.jobs != NULL;
    const int row_blocks = gridDim.x / token_blocks;
    const hr_cuda_job job = begin_product(p, by_job ? blockIdx.x / row_blocks : blockIdx.x % token_blocks, GROUPS * 8);
    if (job.first == job.end)
        return;
    int block = by_job ? blockIdx.x % row_blocks : blockIdx.x / token_blocks, count;
    const hr_cuda_term &term = blocks.find(p, &block, &count);
    if (warp_id() >= SUMMING_WARPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 88;");
        feed<GROUPS>(p, job, term.weight.tiles * format_of<COMMON_TYPES>(term.weight.type).words / 4);
        for (int g = warp_id() - SUMMING_WARPS; g < GROUPS; g += FEEDING_WARPS) {
            const float2 own = input_scales(p, job, job.first + 8 * g);
            if (quad_id() == 0)
                scales[g][quad_lane()] = own;
        }
        return barrier_arrive(SCALED, SUMMING_WARPS + FEEDING_WARPS);
    }
    asm volatile("setmaxnreg.inc.sync.aligned.u32 208;");
    const int row_tile = block * SUMMING_WARPS + warp_id();
    float totals[GROUPS][4] = {};
    with_type<COMMON_TYPES>(term.weight.type, [&](auto t) { sum_rows(t, term.weight, job, row_tile, totals); });
    wait_for_earlier_kernels();
    barrier_wait(SCALED, SUMMING_WARPS + FEEDING_WARPS);
    if (row_tile >= term.weight.row_tiles)
        return;
    /* One copy of the code serves each 8 groups: the later sums move into the place of the first. */
    ROLLED
    for (int first = 0; first < GROUPS; first += 8) {
        finish_fragments<8>(p, term, job, row_tile, job.first + 8 * first, totals, scales + first);
        UNROLL
        for (int i = 0; i < (GROUPS - 8) * 4; i++)
            totals[i / 4][i % 4] = totals[8 + i / 4][i % 4];
    }
}

template <int GROUPS> static void queue_hopper(hr_cuda_queue *queue, const hr_cuda_product &p, block_counts blocks)
{
    constexpr int bytes = STAGES * GROUPS * GROUP_SIZE * sizeof(uint4);
    if (queue->failure == cudaSuccess)
        queue->failure =
            cudaFuncSetAttribute(hopper_kernel<GROUPS>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    const int token_blocks = token_blocks_of(p, GROUPS * 8);
    launch(queue, hopper_kernel<GROUPS>, blocks.total() * token_blocks, 32 * (SUMMING_WARPS + FEEDING_WARPS), bytes, p,
           blocks, token_blocks);
}

void hr_cuda_queue_product_hopper(hr_cuda_queue *queue, const hr_cuda_product *product)
{
    /* A block of 64 tokens takes about two thirds of the time of one of 128, and there are more to share out. */
    const block_counts blocks(*product, [](int row_tiles) { return ceil_div(row_tiles, SUMMING_WARPS); });
    const auto waves = [&](int tokens) {
        return ceil_div(blocks.total() * ceil_div(product->tokens, tokens), queue->processors);
    };
    if (product->jobs != NULL ? product->job_tokens == 64 : 2 * waves(64) < 3 * waves(128))
        queue_hopper<8>(queue, *product, blocks);
    else
        queue_hopper<16>(queue, *product, blocks);
}
