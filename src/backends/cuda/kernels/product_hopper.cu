/* Products for many tokens on Hopper.
 *
 * A block takes 128 rows by 64 or 128 tokens. Each summing warp owns one row of tiles for the whole of K, and decodes a
 * word while the last one is multiplied. A stage is one step of the tokens, as [group of 8 tokens, word] pieces.
 *
 * Order: that of product_few.cu. */
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/tile_ring.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

constexpr int TILE_RING_BYTES = 12 << 10; /* all that the stages leave */

template <int GROUPS> using token_ring = stage_ring<4 * GROUPS>;

template <int GROUPS> DEVICE void feed(const hr_cuda_product &p, const hr_cuda_job &job, int steps)
{
    constexpr int own = GROUPS / FEEDING_WARPS;
    const int first_group = (warp_id() - SUMMING_WARPS) * own;
    const uint4 *rows[own];
    wait_for_earlier_kernels();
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
    tile_ring<TYPE> tiles({tokens::BYTES, TILE_RING_BYTES, true}, uniform(warp_id()));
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

template <int GROUPS>
static __global__ void __launch_bounds__(HOPPER_THREADS, 1)
    hopper_kernel(ARGUMENTS hr_cuda_product p, block_counts blocks, int token_blocks, const float *scales)
{
    /* Blocks that start together share weights, or for experts tokens. Spare jobs then come last. */
    const bool by_job = p.jobs != NULL;
    const int row_blocks = gridDim.x / token_blocks;
    const hr_cuda_job job = begin_product(p, by_job ? blockIdx.x / row_blocks : blockIdx.x % token_blocks, GROUPS * 8);
    if (job.first == job.end)
        return;
    int block = by_job ? blockIdx.x % row_blocks : blockIdx.x / token_blocks, count;
    const hr_cuda_term &term = blocks.find(p, &block, &count);
    token_ring<GROUPS>::make();
    if (uniform(warp_id()) >= SUMMING_WARPS) {
        become_feeder();
        return feed<GROUPS>(p, job, term.weight.tiles * format_of<COMMON_TYPES>(term.weight.type).words / 4);
    }
    become_summer();
    const int row_tile = block * SUMMING_WARPS + uniform(warp_id());
    float totals[GROUPS][4] = {};
    with_type<COMMON_TYPES>(term.weight.type, [&](auto t) { sum_rows(t, term.weight, job, row_tile, totals); });
    wait_for_earlier_kernels();
    if (row_tile < term.weight.row_tiles)
        finish_rows(p, term, job, row_tile, scales, totals);
}

/* Each block of a product would otherwise find its tokens' scales again. A warp takes 8. */
static __global__ void scales_kernel(ARGUMENTS hr_cuda_product p, float *scales)
{
    begin_kernel();
    ((float2 *)scales)[blockIdx.x * 4 + quad_lane()] = input_scales(p, {0, p.tokens}, blockIdx.x * 8);
}

template <int GROUPS> static void queue_hopper(hr_cuda_queue *queue, const hr_cuda_product &p, block_counts blocks)
{
    float *scales = p.squares != NULL ? (float *)(queue->scratch.data + HR_SCRATCH_COUNTER_BYTES) : NULL;
    if (scales != NULL)
        launch(queue, scales_kernel, ceil_div(p.tokens, 8), 32, 0, p, scales);
    const int token_blocks = token_blocks_of(p, GROUPS * 8);
    launch(queue, hopper_kernel<GROUPS>, blocks.total() * token_blocks, HOPPER_THREADS,
           token_ring<GROUPS>::BYTES + SUMMING_WARPS * TILE_RING_BYTES, p, blocks, token_blocks, scales);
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
