/* Products for many tokens on Hopper.
 *
 * A block takes 128 rows by 64 or 128 tokens. Each summing warp owns one row of tiles for the whole of K, and decodes a
 * word while the last one is multiplied. A stage is one step of the tokens, as [group of 8 tokens, word] pieces.
 *
 * The second cache cannot give each block its own copy of the tokens quickly enough. So a small kernel first lays them
 * out as stages, and a pair of blocks with neighbouring rows fetches each stage once. Experts' tokens are gathered by a
 * block's own feeding warps.
 *
 * Order: that of product_few.cu. */
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tile_ring.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

constexpr int TILE_RING_BYTES = 12 << 10; /* all that the stages leave */

template <int GROUPS> using token_ring = stage_ring<4 * GROUPS>;

BOTH int steps_of(const hr_cuda_matrix &weight)
{
    return weight.tiles * format_of<COMMON_TYPES>(weight.type).words / 4;
}

template <int GROUPS> DEVICE void feed(const hr_cuda_product &p, const hr_cuda_job &job, int steps)
{
    constexpr int own = GROUPS / FEEDING_WARPS;
    const int first_group = (warp_id() - SUMMING_WARPS) * own;
    const uint4 *rows[own];
    UNROLL
    for (int g = 0; g < own; g++)
        rows[g] = rounded_input(p, job, job.first + (first_group + g) * 8 + quad_id()) + quad_lane();
    ROLLED
    for (int step = 0; step < steps; step++) {
        uint4 pieces[4 * own];
        UNROLL
        for (int i = 0; i < 4 * own; i++)
            pieces[i] = __ldcg(rows[i / 4] + step * 16 + i % 4 * 4);
        if (step + STAGES < steps && quad_lane() < 2) { /* many wide rows do not stay in the second cache */
            UNROLL
            for (int g = 0; g < own; g++)
                prefetch_l2(rows[g] + (step + STAGES) * 16 + quad_lane() * 8);
        }
        token_ring<GROUPS>::fill(step, pieces);
    }
}

template <hr_type TYPE, int GROUPS>
DEVICE void sum_rows(tile<TYPE> now, const hr_cuda_matrix &weight, const hr_cuda_job &job, int row_tile,
                     float (&totals)[GROUPS][4])
{
    using tokens = token_ring<GROUPS>;
    constexpr int words = format_of(TYPE).words;
    const uint8_t *from = job_tile<TYPE>(weight, job, min(row_tile, weight.row_tiles - 1), 0);
    tile_ring tiles({tokens::BYTES, TILE_RING_BYTES, true}, uniform(warp_id()), tile_bytes(TYPE));
    ROLLED
    for (int slot = 0; slot < min(tiles.slots, weight.tiles); slot++)
        tiles.fill(slot, from + slot * tile_bytes(TYPE));
    for (int across = 0; across < weight.tiles;) {
        float sums[GROUPS][4] = {};
        pin_sums(sums);
        ROLLED
        for (const int end = min(across + weight.segment, weight.tiles); across < end; across++) {
            const int slot = tiles.take(now);
            pair_factors<TYPE> factors;
            UNROLL
            for (int word = 0; word < words; word++) {
                const uint32_t index = across * words + word, step = index / 4, word_in_step = index % 4;
                uint4 a[2];
                decode_fast(now, factors, word, a);
                if (word_in_step == 0)
                    tokens::await(step);
                const uint32_t piece = tokens::stage(step) + word_in_step * PIECE_BYTES;
                begin_wgmma();
                start_wgmma<true, 4>(sums, a[0], piece);
                start_wgmma<true, 4>(sums, a[1], piece + PIECE_BYTES / 2);
                commit_wgmma();
                if (word == words / 2 && across + tiles.slots < weight.tiles)
                    tiles.fill(slot, from + (size_t)(across + tiles.slots) * tile_bytes(TYPE));
                if (word + 1 < words)
                    await_wgmma<1>();
                else /* the next tile's first word is decoded into registers that may be these */
                    await_wgmma<0>();
                if (word + 1 == words ? word_in_step == 3 : word == 4) /* a step's last wgmma has ended */
                    tokens::release(step - (word == 4));
            }
        }
        await_wgmma<0>();
        pin_sums(sums);
        UNROLL
        for (int i = 0; i < 4 * GROUPS; i++)
            totals[i / 4][i % 4] += sums[i / 4][i % 4];
    }
}

/* `scales` has each token's input scale, or is NULL. */
template <int GROUPS>
DEVICE void finish_rows(const hr_cuda_product &p, const hr_cuda_term &term, const hr_cuda_job &job, int row_tile,
                        const float *scales, float (&totals)[GROUPS][4])
{
    const auto scale_of = [&](int token) { return scales != NULL ? scales[min(token, job.end - 1)] : 1; };
    /* One copy of the code serves each 8 groups: the later sums move into the place of the first. */
    ROLLED
    for (int first = job.first; first < min(job.first + GROUPS * 8, job.end); first += 64) {
        const int own = first + 2 * quad_lane();
        load_and_finish<8>(p, term, job, row_tile, first, totals, [&](int g) {
            return float2{scale_of(own + 8 * g), scale_of(own + 8 * g + 1)};
        });
        UNROLL
        for (int i = 0; i < (GROUPS - 8) * 4; i++)
            totals[i / 4][i % 4] = totals[8 + i / 4][i % 4];
    }
}

/* What a kernel before the product makes of its input. */
struct hopper_input {
    float *scales;   /* each token's, or NULL */
    uint8_t *stages; /* [block of tokens, step], or NULL */
    int steps;       /* of those */
};

template <int GROUPS>
static __global__ void __launch_bounds__(HOPPER_THREADS, 1)
    hopper_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks, int token_blocks, hopper_input input)
{
    /* Blocks that start together share weights, or for experts tokens. Spare jobs then come last. */
    const bool by_job = p.jobs != NULL, is_paired = input.stages != NULL;
    const int row_blocks = gridDim.x / token_blocks, index = is_paired ? blockIdx.x / PAIR : blockIdx.x;
    const int token_block = by_job ? index / row_blocks : index % token_blocks;
    const hr_cuda_job job = begin_product(p, token_block, GROUPS * 8);
    if (job.first == job.end)
        return;
    int block = by_job ? index % row_blocks : index / token_blocks, count;
    block = is_paired ? block * PAIR + blockIdx.x % PAIR : block;
    const hr_cuda_term &term = blocks.find(p, &block, &count);
    is_paired ? token_ring<GROUPS>::make_paired() : token_ring<GROUPS>::make();
    if (uniform(warp_id()) >= SUMMING_WARPS) {
        become_feeder();
        wait_for_earlier_kernels();
        if (!is_paired)
            feed<GROUPS>(p, job, steps_of(term.weight));
        else if (threadIdx.x == 32 * SUMMING_WARPS)
            token_ring<GROUPS>::fill_paired(
                input.stages + (size_t)token_block * input.steps * token_ring<GROUPS>::STAGE_BYTES, input.steps);
        return;
    }
    become_summer();
    const int row_tile = block * SUMMING_WARPS + uniform(warp_id());
    float totals[GROUPS][4] = {};
    with_type<COMMON_TYPES>(term.weight.type, [&](auto t) { sum_rows(t, term.weight, job, row_tile, totals); });
    wait_for_earlier_kernels();
    if (row_tile < term.weight.row_tiles)
        finish_rows(p, term, job, row_tile, input.scales, totals);
}

enum { INPUT_WARPS = 8 };

/* A warp takes a group of 8 tokens: one step of them, or past the last step their scales, which each block of the
 * product would otherwise find again. The grid is [groups, blocks of steps]. `groups` is a stage's. */
static __global__ void input_kernel(ARGUMENTS hr_cuda_product p, hopper_input input, int groups)
{
    begin_kernel();
    const int step = blockIdx.y * (blockDim.x / 32) + warp_id();
    const hr_cuda_job all = {0, p.tokens};
    if (step == input.steps && input.scales != NULL)
        ((float2 *)input.scales)[blockIdx.x * 4 + quad_lane()] = input_scales(p, all, blockIdx.x * 8);
    if (step >= input.steps)
        return;
    const int token = min(blockIdx.x * 8 + quad_id(), p.tokens - 1);
    uint4 words[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] = p.is_unrounded
                       ? round_eight(p.x.values + (size_t)token * p.x.width, word_column(step * 4 + i), p.x.width)
                       : rounded_input(p, all, token)[step * 16 + i * 4 + quad_lane()];
    const size_t stage = (size_t)(blockIdx.x / groups) * input.steps + step;
    uint32_t *to = (uint32_t *)(input.stages + (stage * groups + blockIdx.x % groups) * 4 * PIECE_BYTES) + lane_id();
    UNROLL
    for (int i = 0; i < 4; i++, to += 4 * 32)
        to[0] = words[i].x, to[32] = words[i].y, to[64] = words[i].z, to[96] = words[i].w;
}

/* Pairs need the same steps, and room for the stages. */
template <int GROUPS> static bool can_pair(const hr_cuda_queue *queue, const hr_cuda_product &p)
{
    const int steps = steps_of(p.terms[0].weight);
    const size_t bytes = (size_t)token_blocks_of(p, GROUPS * 8) * steps * token_ring<GROUPS>::STAGE_BYTES;
    bool can = p.jobs == NULL && bytes <= queue->scratch.stage_bytes;
    for (int i = 1; i < p.count; i++)
        can = can && steps_of(p.terms[i].weight) == steps;
    return can;
}

template <int GROUPS> static void queue_hopper(hr_cuda_queue *queue, const hr_cuda_product &p, block_counts blocks)
{
    const int token_blocks = token_blocks_of(p, GROUPS * 8);
    hopper_input input = {p.squares != NULL ? (float *)(queue->scratch.data + HR_SCRATCH_COUNTER_BYTES) : NULL};
    if (can_pair<GROUPS>(queue, p)) {
        input.stages = queue->scratch.stages, input.steps = steps_of(p.terms[0].weight);
        for (int i = p.count - 1, end = round_up(blocks.total(), PAIR); i < HR_MAX_TERMS; i++)
            blocks.ends[i] = end;
        launch(queue, input_kernel, dim3(token_blocks * GROUPS, ceil_div(input.steps + 1, INPUT_WARPS)),
               32 * INPUT_WARPS, 0, p, input, GROUPS);
    } else if (p.is_unrounded) {
        hr_cuda_queue_round(queue, p.x, p.tokens);
    } else if (input.scales != NULL) {
        launch(queue, input_kernel, ceil_div(p.tokens, 8), 32, 0, p, input, GROUPS);
    }
    launch(queue, hopper_kernel<GROUPS>, {dim3(blocks.total() * token_blocks), input.stages != NULL ? PAIR : 1},
           HOPPER_THREADS, token_ring<GROUPS>::BYTES + SUMMING_WARPS * TILE_RING_BYTES, p, blocks, token_blocks, input);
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
