/* What follows a product's sums, for every product kernel.
 *
 * A fragment is the sums of one tile's rows for 8 tokens, as a tensor core leaves them: value 2 * side + i of lane t of
 * quad g is row g + 8 * side and token 2t + i. A whole warp calls these functions. */
#ifndef HR_BACKENDS_CUDA_KERNELS_EPILOGUE_CUH
#define HR_BACKENDS_CUDA_KERNELS_EPILOGUE_CUH

#include "backends/cuda/kernels/decode.cuh"

enum { NAN_SLOT = HR_BEST_SLOTS - 1 };

/* How a launch's blocks are dealt to its terms. */
struct block_counts {
    int ends[HR_MAX_TERMS]; /* the block after each term's last */

    /* count(row tiles) gives the blocks of a term. */
    template <typename Count> block_counts(const hr_cuda_product &p, Count count) : ends()
    {
        for (int i = 0, total = 0; i < HR_MAX_TERMS; i++)
            ends[i] = total += i < p.count ? count(p.terms[i].weight.row_tiles) : 0;
    }

    int total() const
    {
        return ends[HR_MAX_TERMS - 1];
    }

    /* The term of a block, which becomes its number among the term's `*count` blocks. */
    __device__ __forceinline__ const hr_cuda_term &find(const hr_cuda_product &p, int *block, int *count) const
    {
        int which = 0, first = 0, end = ends[0];
        UNROLL
        for (int i = 1; i < HR_MAX_TERMS; i++)
            if (*block >= ends[i - 1])
                which = i, first = ends[i - 1], end = ends[i];
        *count = end - first;
        *block -= first;
        return p.terms[which];
    }
};

/* How many blocks share the tokens, if each takes `size`. */
static inline int token_blocks_of(const hr_cuda_product &p, int size)
{
    return p.jobs != NULL ? p.job_count : ceil_div(p.tokens, size);
}

static inline int most_segments_of(const hr_cuda_product &p)
{
    int segments = 0;
    for (int i = 0; i < p.count; i++)
        segments = max(segments, p.terms[i].weight.segments);
    return segments;
}

/* Of the longest segment. */
static inline int segment_words_of(const hr_cuda_product &p)
{
    int words = 0;
    for (int i = 0; i < p.count; i++)
        words = max(words, p.terms[i].weight.segment * format_of(p.terms[i].weight.type).words);
    return words;
}

/* The most tokens that meet one matrix. */
static inline int matrix_tokens_of(const hr_cuda_product &p)
{
    return p.jobs != NULL ? p.job_tokens : p.tokens;
}

/* The shared memory that the codebooks of a launch need. */
static inline int most_codebook_bytes(const hr_cuda_product &p)
{
    int bytes = 0;
    for (int i = 0; i < p.count; i++)
        bytes = max(bytes, codebook_bytes(p.terms[i].weight.type));
    return bytes;
}

/* Begins a product's kernel, and gives the tokens of a block. The first product after a routing lets no kernel start
 * before it has waited, so the later ones find their jobs, and can load their weights, before they wait. */
DEVICE hr_cuda_job begin_product(const hr_cuda_product &p, int token_block, int size)
{
    if (p.sources != NULL)
        wait_for_earlier_kernels();
    let_next_kernel_start();
    if (p.jobs == NULL)
        return {token_block * size, p.tokens, 0};
    const hr_cuda_job *job = p.jobs + token_block;
    return {uniform(__ldcg(&job->first)), uniform(__ldcg(&job->end)), uniform(__ldcg(&job->expert))};
}

/* The row of x for a token. One past the job's end takes the last. */
DEVICE int input_row(const hr_cuda_product &p, const hr_cuda_job &job, int token)
{
    token = min(token, job.end - 1);
    return p.sources != NULL ? p.sources[token] : token;
}

DEVICE const uint4 *rounded_input(const hr_cuda_product &p, const hr_cuda_job &job, int token)
{
    return (const uint4 *)(p.x.rounded + rounded_index(p.x.width, input_row(p, job, token), 0));
}

template <hr_type TYPE>
DEVICE const uint8_t *job_tile(const hr_cuda_matrix &weight, const hr_cuda_job &job, int row_tile, int across)
{
    return tile_at<TYPE>(weight, job.expert * weight.expert_tiles + row_tile, across);
}

/* One over the root mean square of the input, for this lane's two tokens. */
DEVICE float2 input_scales(const hr_cuda_product &p, const hr_cuda_job &job, int first_token)
{
    if (p.squares == NULL)
        return {1, 1};
    const int stride = squares_stride(p.x.width);
    const float4 *rows[2];
    float sums[2] = {};
    UNROLL
    for (int i = 0; i < 2; i++)
        rows[i] = (const float4 *)(p.squares + (size_t)input_row(p, job, first_token + 2 * quad_lane() + i) * stride);
    UNROLL_4
    for (int at = quad_id(); at < stride / 4; at += 8) {
        UNROLL
        for (int i = 0; i < 2; i++)
            sums[i] += rows[i][at].x + rows[i][at].y + (rows[i][at].z + rows[i][at].w);
    }
    return {inverse_root(lanes_sum(sums[0], 4), p.x.width, p.epsilon),
            inverse_root(lanes_sum(sums[1], 4), p.x.width, p.epsilon)};
}

DEVICE int fragment_row(const hr_cuda_term &term, int row_tile, int side)
{
    return term.weight.gated ? row_tile * 8 + quad_id() : row_tile * HR_TILE_ROWS + side * 8 + quad_id();
}

/* What a fragment needs of each of its rows. */
struct row_weights {
    float bias[2], norm[2];
};

DEVICE row_weights load_row_weights(const hr_cuda_term &term, int expert, int row_tile)
{
    row_weights weights;
    UNROLL
    for (int side = 0; side < 2; side++) {
        const int row = min(fragment_row(term, row_tile, side), term.weight.rows - 1);
        const hr_cuda_vector bias = side == 1 && term.weight.gated ? hr_cuda_vector{term.up_bias} : term.bias;
        weights.bias[side] = bias.data != NULL ? vector_value(bias, expert * term.weight.rows + row) : 0;
        weights.norm[side] = term.norm.weight != NULL ? term.norm.weight[row] : 1;
    }
    return weights;
}

/* Where the values of some fragments of one row of tiles lie, and which of them exist. Fragment g has the next 8
 * tokens, so a lane's value j of it is row + 8 * (j / 2) and token + 8 * g + j % 2. */
struct fragment_place {
    int row, token;
    int tokens[2]; /* from this lane's first to the job's end, for each side; none where the row does not exist */

    __device__ __forceinline__ fragment_place(const hr_cuda_job &job, const hr_cuda_term &term, int row_tile,
                                              int first_token)
        : row(fragment_row(term, row_tile, 0)),
          token(first_token + 2 * quad_lane()), tokens{row < term.weight.rows ? job.end - token : 0,
                                                       row + 8 < term.weight.rows && !term.weight.gated
                                                           ? job.end - token
                                                           : 0}
    {
    }

    __device__ __forceinline__ bool exists(int g, int j) const
    {
        return 8 * g + j % 2 < tokens[j / 2];
    }

    /* Calls function(item, g, j) for each value that exists. The lane's first item is at `first`, and `token_step` and
     * `side_step` lead to the others. */
    template <int COUNT, typename Item, typename Function>
    __device__ __forceinline__ void each(Item *first, int token_step, int side_step, Function function) const
    {
        UNROLL
        for (int i = 0; i < 2 * COUNT; i++, first += i % 2 ? token_step : 7 * token_step) {
            UNROLL
            for (int j = i % 2; j < 4; j += 2)
                if (exists(i / 2, j))
                    function(first[j / 2 * side_step], i / 2, j);
        }
    }

    template <int COUNT, typename Function>
    __device__ __forceinline__ void each_value(hr_cuda_rows rows, Function function) const
    {
        each<COUNT>(rows.values + (size_t)token * rows.width + row, rows.width, 8, function);
    }
};

/* The values that fragments are added to. Loading them apart lets the loads overlap other work. */
template <int COUNT>
DEVICE void load_operands(const hr_cuda_term &term, const fragment_place &at, float (&operands)[COUNT][4])
{
    if (term.accumulate)
        at.each_value<COUNT>(term.out, [&](float value, int g, int j) { operands[g][j] = value; });
}

/* activation(x) * factor, for SiLU and tanh GELU. */
DEVICE float activate(float x, float factor, hr_activation activation)
{
    /* (1 + tanh u) / 2 = 1 / (1 + e^-2u), with u = sqrt(2 / pi) (x + 0.044715 x^3) */
    const float exponent = activation == HR_SILU ? -x : x * fmaf(x * x, -0.0713548163F, -1.59576912F);
    return __fdividef(x, 1 + __expf(exponent)) * factor;
}

/* The same for any activation. It is kept out of line, since each copy of the epilogue would grow by it. */
static __device__ __noinline__ float activate_any(float x, float factor, hr_activation activation)
{
    switch (activation) {
    case HR_CLAMPED_SWIGLU:
        x = x > HR_SWIGLU_LIMIT ? HR_SWIGLU_LIMIT : x;
        factor = fabsf(factor) > HR_SWIGLU_LIMIT ? copysignf(HR_SWIGLU_LIMIT, factor) : factor;
        return __fdividef(x, 1 + __expf(-HR_SWIGLU_ALPHA * x)) * (factor + 1);
    case HR_GELU_ERF:
        return 0.5F * x * (1 + erff(x * 0.707106781F)) * factor;
    case HR_SIGMOID:
        return __fdividef(factor, 1 + __expf(-x));
    case HR_TANH:
        return tanhf(x) * factor;
    case HR_IDENTITY:
        return x * factor;
    default:
        return activate(x, factor, activation);
    }
}

/* One value of a term that has addends, factors or an activation, and is not gated. */
static __device__ __noinline__ float finish_value(const hr_cuda_term &term, int token, int row, float value)
{
    if (term.addends != NULL)
        value += term.addends[(size_t)token * term.weight.rows + row];
    const size_t at = (size_t)token * term.factor_width + (term.factor_width == 1 ? 0 : row);
    return activate_any(value, term.factors != NULL ? term.factors[at] : 1, term.activation);
}

/* A key's order is that of its value, and then of its index reversed. No key is 0. */
DEVICE unsigned long long best_key(float value, int index)
{
    const uint32_t bits = __float_as_uint(value + 0.0F);
    return (unsigned long long)(bits >> 31 ? ~bits : bits | 0x80000000U) << 32 | ~(uint32_t)index;
}

static __device__ __noinline__ void offer_best(unsigned long long *slots, int slot, int row, int skip,
                                               bool first_exists, bool second_exists, float first, float second)
{
    if ((first_exists && isnan(first)) || (second_exists && isnan(second)))
        atomicMax(&slots[NAN_SLOT], 1ULL);
    unsigned long long key = max(first_exists && !isnan(first) && row != skip ? best_key(first, row) : 0,
                                 second_exists && !isnan(second) && row + 8 != skip ? best_key(second, row + 8) : 0);
    UNROLL
    for (int bit = 4; bit < 32; bit *= 2)
        key = max(key, __shfl_xor_sync(ALL_LANES, key, bit));
    if (quad_id() == 0 && key != 0)
        atomicMax(&slots[slot], key);
}

template <int COUNT>
DEVICE void store_squares(const hr_cuda_term &term, int row_tile, const fragment_place &at, const float (*values)[4])
{
    const int stride = squares_stride(term.out.width);
    float *squares = term.norm.squares + (size_t)at.token * stride + row_tile;
    UNROLL
    for (int i = 0; i < 2 * COUNT; i++) {
        const int g = i / 2, j = i % 2;
        const float upper = at.exists(g, j) ? values[g][j] : 0, lower = at.exists(g, 2 + j) ? values[g][2 + j] : 0;
        const float sum = lanes_sum(fmaf(lower, lower, upper * upper), 4);
        if (quad_id() == 0 && at.exists(g, j))
            squares[(8 * g + j) * stride] = sum;
    }
}

template <int COUNT>
DEVICE void activate_fragments(const hr_cuda_term &term, const fragment_place &at, float (*values)[4])
{
    if (term.weight.gated && (term.activation == HR_SILU || term.activation == HR_GELU_TANH)) {
        UNROLL
        for (int i = 0; i < 2 * COUNT; i++)
            values[i / 2][i % 2] = activate(values[i / 2][i % 2], values[i / 2][2 + i % 2], term.activation);
    } else if (term.weight.gated) {
        UNROLL
        for (int i = 0; i < 2 * COUNT; i++)
            values[i / 2][i % 2] = activate_any(values[i / 2][i % 2], values[i / 2][2 + i % 2], term.activation);
    } else if (term.activation != HR_IDENTITY || term.addends != NULL || term.factors != NULL) {
        UNROLL
        for (int i = 0; i < 4 * COUNT; i++)
            if (const int g = i / 4, j = i % 4; at.exists(g, j))
                values[g][j] = finish_value(term, at.token + 8 * g + j % 2, at.row + j / 2 * 8, values[g][j]);
    }
}

/* Turns the sums of COUNT fragments into results, and writes those. scale(g) gives this lane's input scales. Each
 * option is asked for once, and not for each fragment, so that the fragments' loads and arithmetic overlap. */
template <int COUNT, typename Scale>
DEVICE void finish_fragments(const hr_cuda_product &p, const hr_cuda_term &term, int row_tile, const fragment_place &at,
                             float (*values)[4], Scale scale, const row_weights &weights,
                             const float (&operands)[COUNT][4])
{
    const float lift = p.x.rounded != NULL ? term.weight.lift : 1;
    UNROLL
    for (int g = 0; g < COUNT; g++) {
        const float2 scales = scale(g);
        UNROLL
        for (int j = 0; j < 4; j++)
            values[g][j] = values[g][j] * lift * (j % 2 ? scales.y : scales.x) * term.alpha + weights.bias[j / 2];
    }
    if (p.best != NULL) {
        UNROLL
        for (int i = 0; i < 2 * COUNT; i++)
            if (const int g = i / 2, j = i % 2; i < p.tokens)
                offer_best(p.best + (size_t)(at.token + 8 * g + j) * HR_BEST_SLOTS, row_tile % 16, at.row, p.skip,
                           at.exists(g, j), at.exists(g, 2 + j), values[g][j], values[g][2 + j]);
    }
    activate_fragments<COUNT>(term, at, values);
    if (term.accumulate) {
        UNROLL
        for (int i = 0; i < 4 * COUNT; i++)
            values[i / 4][i % 4] += operands[i / 4][i % 4];
    }
    if (term.out.values != NULL)
        at.each_value<COUNT>(term.out, [&](float &to, int g, int j) { to = values[g][j]; });
    if (term.out.rounded != NULL) /* 8 rows on is the lane's next word, 32 places on */
        at.each<COUNT>(term.out.rounded + rounded_index(term.out.width, at.token, at.row),
                       rounded_stride(term.out.width), 32,
                       [&](uint16_t &to, int g, int j) { to = two_bf16(values[g][j] * weights.norm[j / 2], 0); });
    if (term.norm.squares != NULL)
        store_squares<COUNT>(term, row_tile, at, values);
}

/* The same, where nothing was loaded ahead. */
template <int COUNT, typename Scale>
DEVICE void load_and_finish(const hr_cuda_product &p, const hr_cuda_term &term, const hr_cuda_job &job, int row_tile,
                            int first_token, float (*sums)[4], Scale scale)
{
    const row_weights weights = load_row_weights(term, job.expert, row_tile);
    const fragment_place at(job, term, row_tile, first_token);
    float operands[COUNT][4] = {};
    load_operands(term, at, operands);
    finish_fragments<COUNT>(p, term, row_tile, at, sums, scale, weights, operands);
}

#endif
