/* What the kernels for a token that attends alone share. A block takes one token and one KV head, with some of its
 * query heads as the rows. The second and third parts of a grid are those blocks of heads, and the tokens. */
#ifndef HR_BACKENDS_CUDA_KERNELS_ATTENTION_ALONE_CUH
#define HR_BACKENDS_CUDA_KERNELS_ATTENTION_ALONE_CUH

#include "backends/cuda/kernels/attention.cuh"

enum { ALONE_ROWS = 8 };

static inline int alone_head_blocks(const hr_cuda_attention &a)
{
    return a.kv_heads * ceil_div(a.heads / a.kv_heads, ALONE_ROWS);
}

struct alone_work {
    int token, position, kv_head, first_head, rows;
    int first_page, own_page;
    int settled_pages; /* were written by earlier steps, and so can be read before the wait */
    bool fused, stores;

    __device__ __forceinline__ alone_work(const hr_cuda_attention &a)
        : token(a.work[blockIdx.z]), position(a.places[token].position)
    {
        const int group = a.heads / a.kv_heads, parts = ceil_div(group, ALONE_ROWS);
        const int first_row = blockIdx.y % parts * ALONE_ROWS;
        kv_head = blockIdx.y / parts;
        first_head = kv_head * group + first_row;
        rows = min(group - first_row, ALONE_ROWS);
        first_page = first_seen(a, position) / HR_PAGE_TOKENS;
        own_page = position / HR_PAGE_TOKENS;
        settled_pages = a.places[token].alone ? own_page : (position - (HR_SHORT_RUN - 1)) / HR_PAGE_TOKENS;
        fused = a.fused && a.places[token].alone;
        stores = fused && a.keys != NULL;
    }
};

/* A warp makes one row's operand. */
template <int SIZE, bool Q8>
DEVICE void prepare_query(const hr_cuda_attention &a, const head_pairs<SIZE> &pairs, const alone_work &work, int row,
                          uint4 *to)
{
    const float *query = a.queries + (size_t)(work.token * a.heads + work.first_head + row) * a.head_size;
    float2 own[SIZE / 64];
    if (work.fused) {
        pairs.finish(a, work.token, query, own);
    } else {
        UNROLL
        for (int i = 0; i < SIZE / 64; i++)
            own[i] = pairs.load(a, query, i);
    }
    if constexpr (Q8)
        for_each_eight<SIZE>(pairs.places, own, [&](int first, float(&q)[8]) {
            const uint4 rounded = round_query<Q8>(a, first, q);
            if (first < SIZE)
                to[first / 8] = rounded;
        });
    else
        pairs.store((half *)to, 1, own);
}

/* `shared` has the scores of row g. */
DEVICE span_weights weigh_alone(const hr_cuda_attention &a, int position, int page,
                                const float2 (&shared)[KEY_TILES][32])
{
    float scores[KEY_TILES][4];
    UNROLL
    for (int t = 0; t < KEY_TILES; t++)
        scores[t][0] = shared[t][lane_id()].x, scores[t][1] = shared[t][lane_id()].y;
    const int start = page * HR_PAGE_TOKENS;
    return weigh<1>(scores, a, {first_seen(a, position) - start, 0}, {position - start, 0});
}

/* False if the work is not for that kernel. */
bool hr_cuda_queue_attention_short(hr_cuda_queue *queue, const hr_cuda_attention &a);

#endif
