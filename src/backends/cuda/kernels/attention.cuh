/* What the attention kernels share: the steps of one span, and their fold.
 *
 * Order: a span is one page. Its scores and its mix of values are chains of mma from zero, and spans fold from left to
 * right. A query has the same bits in whichever row of whichever kernel it lies. */
#ifndef HR_BACKENDS_CUDA_KERNELS_ATTENTION_CUH
#define HR_BACKENDS_CUDA_KERNELS_ATTENTION_CUH

#include "backends/cuda/kernels/attention_page.cuh"

enum { KEY_TILES = HR_PAGE_TOKENS / 8 };
constexpr float LOG2_E = 1.44269504F;

DEVICE int first_seen(const hr_cuda_attention &a, int position)
{
    return a.window != 0 ? max(position - a.window + 1, 0) : 0;
}

DEVICE int last_seen(const hr_cuda_attention &a, int token)
{
    return a.places[token].position + (a.bidirectional ? a.places[token].ahead - 1 : 0);
}

static __device__ __noinline__ void store_odd_pair(const hr_cuda_attention &a, int token, int head, int d, float x,
                                                   float y)
{
    if (d < a.head_size)
        store_value(a.out, token, head * a.head_size + d, x);
    if (d + 1 < a.head_size)
        store_value(a.out, token, head * a.head_size + d + 1, y);
}

/* Writes a lane's pairs of one query's result: pair(t) is its values from `first` + 8t. */
template <int TILES, bool IS_EVEN = false, typename Pair>
DEVICE void store_result(const hr_cuda_attention &a, int token, int head, int first, float factor, Pair pair)
{
    if (IS_EVEN || a.head_size % 2 == 0) {
        UNROLL
        for (int t = 0; t < TILES; t++)
            if (first + 8 * t < a.head_size)
                store_pair(a.out, token, head * a.head_size + first + 8 * t, pair(t).x * factor, pair(t).y * factor);
    } else {
        UNROLL
        for (int t = 0; t < TILES; t++)
            store_odd_pair(a, token, head, first + 8 * t, pair(t).x * factor, pair(t).y * factor);
    }
}

/* A quad's 32 values of a query, from `first` for this lane, as an operand. */
template <bool Q8> DEVICE uint4 round_query(const hr_cuda_attention &a, int first, float (&q)[8])
{
    if constexpr (Q8)
        spread_block(q, is_whole_block(first, a.head_size), QUERY_SHARE);
    return {two_f16(q[0], q[1]), two_f16(q[2], q[3]), two_f16(q[4], q[5]), two_f16(q[6], q[7])};
}

/* `upper` and `lower` are the same 8 values of query rows g and g + 8. */
DEVICE void add_scores(float (&scores)[4], uint4 upper, uint4 lower, uint4 keys)
{
    mma<false>(scores, {upper.x, lower.x, upper.y, lower.y}, keys.x, keys.y);
    mma<false>(scores, {upper.z, lower.z, upper.w, lower.w}, keys.z, keys.w);
}

/* The softmax of a span before its division, for a lane's two query rows. Scores count in powers of two. */
struct span_weights {
    uint4 weights[4]; /* f16, as the operands of the 4 mma over the keys */
    float maximum[2], sum[2];
};

DEVICE void mix_values(const span_weights &span, uint4 first_half, uint4 second_half, float (&mixed)[4])
{
    mixed[0] = mixed[1] = mixed[2] = mixed[3] = 0;
    mma<false>(mixed, span.weights[0], first_half.x, first_half.y);
    mma<false>(mixed, span.weights[1], first_half.z, first_half.w);
    mma<false>(mixed, span.weights[2], second_half.x, second_half.y);
    mma<false>(mixed, span.weights[3], second_half.z, second_half.w);
}

/* Row `side` sees the slots from first[side] to last[side]. With SIDES 1, row g + 8 is not used. */
template <int SIDES>
DEVICE span_weights weigh(float (&scores)[KEY_TILES][4], const hr_cuda_attention &a, const int (&first)[2],
                          const int (&last)[2])
{
    span_weights span;
    uint32_t pairs[KEY_TILES][2] = {};
    UNROLL
    for (int side = 0; side < SIDES; side++) {
        if (a.soft_cap > 0) {
            const float inner = __fdividef(a.scale, a.soft_cap);
            UNROLL
            for (int i = 0; i < 2 * KEY_TILES; i++)
                scores[i / 2][2 * side + i % 2] = quick_tanh(scores[i / 2][2 * side + i % 2] * inner);
        }
        UNROLL
        for (int i = 0; i < 2 * KEY_TILES; i++)
            scores[i / 2][2 * side + i % 2] *= (a.soft_cap > 0 ? a.soft_cap : a.scale) * LOG2_E;
        if (first[side] > 0 || last[side] < HR_PAGE_TOKENS - 1) {
            const int low = first[side] - 2 * quad_lane(), high = last[side] - 2 * quad_lane();
            UNROLL
            for (int i = 0; i < 2 * KEY_TILES; i++)
                if (i / 2 * 8 + i % 2 < low || i / 2 * 8 + i % 2 > high)
                    scores[i / 2][2 * side + i % 2] = -INFINITY;
        }
        float maximum = -FLT_MAX;
        UNROLL
        for (int t = 0; t < KEY_TILES; t++)
            maximum = fmaxf(maximum, fmaxf(scores[t][2 * side], scores[t][2 * side + 1]));
        maximum = span.maximum[side] = lanes_max(maximum, 1, 2);
        UNROLL
        for (int t = 0; t < KEY_TILES; t++)
            pairs[t][side] =
                two_f16(power_of_two(scores[t][2 * side] - maximum), power_of_two(scores[t][2 * side + 1] - maximum));
    }
    UNROLL
    for (int k = 0; k < 4; k++)
        span.weights[k] = {pairs[2 * k][0], pairs[2 * k][1], pairs[2 * k + 1][0], pairs[2 * k + 1][1]};
    const uint4 ones = {0x3c003c00, 0x3c003c00, 0x3c003c00, 0x3c003c00};
    float sums[4];
    mix_values(span, ones, ones, sums);
    span.sum[0] = sums[0];
    span.sum[1] = sums[2];
    return span;
}

/* One query's fold of the spans so far. */
struct folded {
    float maximum = -FLT_MAX, sum = 0;
    float keep, take;

    __device__ __forceinline__ void open_span(float span_maximum, float span_sum)
    {
        const float larger = fmaxf(maximum, span_maximum);
        keep = power_of_two(maximum - larger);
        take = power_of_two(span_maximum - larger);
        maximum = larger;
        sum = add(sum, span_sum);
    }

    __device__ __forceinline__ float add(float total, float part) const
    {
        return fmaf(part, take, total * keep);
    }

    __device__ __forceinline__ float factor() const
    {
        return __fdividef(1, sum);
    }
};

/* A sink is a span before the first, with one key and no value. */
DEVICE folded start_fold(const hr_cuda_attention &a, int head)
{
    return a.sinks != NULL ? folded{fmaxf(a.sinks[head] * LOG2_E, -FLT_MAX), 1} : folded{};
}

/* Up to HR_RUN_TOKENS neighbouring tokens of one query head, as the rows of a warp's mma. A spare row repeats the last.
 */
struct query_rows {
    int token, tokens, head;
    int first[2], last[2]; /* the positions that this lane's two rows see */

    __device__ __forceinline__ query_rows(const hr_cuda_attention &a, int token, int tokens, int head)
        : token(token), tokens(tokens), head(head)
    {
        UNROLL
        for (int side = 0; side < 2; side++) {
            first[side] = first_seen(a, a.places[token_of(side)].position);
            last[side] = last_seen(a, token_of(side));
        }
    }

    __device__ __forceinline__ int token_of(int side) const
    {
        return token + min(quad_id() + 8 * side, tokens - 1);
    }

    template <bool Q8> __device__ __forceinline__ uint4 load(const hr_cuda_attention &a, int side, int chunk) const
    {
        const int start = chunk * 32 + quad_lane() * 8;
        const float *query = a.queries + ((size_t)token_of(side) * a.heads + head) * a.head_size + start;
        float q[8];
        if (a.head_size % 32 == 0 && start < a.head_size) {
            *(float4 *)q = ((const float4 *)query)[0];
            *(float4 *)(q + 4) = ((const float4 *)query)[1];
        } else {
            UNROLL
            for (int i = 0; i < 8; i++)
                q[i] = start + i < a.head_size ? query[i] : 0;
        }
        return round_query<Q8>(a, start, q);
    }

    /* Also opens the span in both folds. */
    __device__ __forceinline__ span_weights weigh_page(const hr_cuda_attention &a, float (&scores)[KEY_TILES][4],
                                                       int page, folded (&folds)[2]) const
    {
        const int start = page * HR_PAGE_TOKENS;
        const span_weights span =
            weigh<2>(scores, a, {first[0] - start, first[1] - start}, {last[0] - start, last[1] - start});
        folds[0].open_span(span.maximum[0], span.sum[0]);
        folds[1].open_span(span.maximum[1], span.sum[1]);
        return span;
    }

    /* `totals` are those of TILES times 8 values, from `first_tile` times 8. */
    template <bool IS_EVEN = false, int TILES>
    __device__ __forceinline__ void store(const hr_cuda_attention &a, int first_tile, const float (&totals)[TILES][4],
                                          const folded (&folds)[2]) const
    {
        UNROLL
        for (int side = 0; side < 2; side++)
            if (quad_id() + 8 * side < tokens)
                store_result<TILES, IS_EVEN>(a, token_of(side), head, first_tile * 8 + 2 * quad_lane(),
                                             folds[side].factor(), [&](int t) {
                                                 return float2{totals[t][2 * side], totals[t][2 * side + 1]};
                                             });
    }
};

void hr_cuda_queue_attention_alone(hr_cuda_queue *queue, const hr_cuda_attention &a);
void hr_cuda_queue_attention_hopper(hr_cuda_queue *queue, const hr_cuda_attention &a);

#endif
