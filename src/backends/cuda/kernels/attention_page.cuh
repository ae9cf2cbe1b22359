/* A page of the KV cache: its layout, finishing a head and storing it, and loading operands from it.
 *
 * At HR_FAST a KV head's part of a page is f16 keys as [64, padded size], then values as [padded size, 64] with the
 * keys in the order of the fragments, so a lane loads its operands 16 bytes at a time. At HR_EXACT it is f32 keys and
 * then values, both as [64, size]. attention_q8.cuh has the third kind of page.
 *
 * A masked key meets a weight of 0 in a tensor core, so a stored value must be finite. One that is not is stored as 0,
 * and its key as NaN, which harms just the queries that see it. */
#ifndef HR_BACKENDS_CUDA_KERNELS_ATTENTION_PAGE_CUH
#define HR_BACKENDS_CUDA_KERNELS_ATTENTION_PAGE_CUH

#include "backends/cuda/kernels/attention_q8.cuh"

/* The padded size of a head, and the type of the cache. Each has kernels of its own. */
template <int SIZE, bool Q8> struct head_form {
};

template <bool Q8, typename Function> static void with_head_size(int size, Function function)
{
    switch (hr_cuda_padded_head(size)) {
    case 64:
        return function(head_form<64, Q8>());
    case 128:
        return function(head_form<128, Q8>());
    case 256:
        return function(head_form<256, Q8>());
    default:
        return function(head_form<512, Q8>());
    }
}

template <typename Function> static void with_head_form(const hr_cuda_attention &a, Function function)
{
    a.q8 ? with_head_size<true>(a.head_size, function) : with_head_size<false>(a.head_size, function);
}

/* Of a KV head's part of a page at HR_FAST. */
template <int SIZE, bool Q8> constexpr int HEAD_BYTES = Q8 ? q8_parts<SIZE>::END : 4 * SIZE *HR_PAGE_TOKENS;

/* One over the root mean square of a head whose pairs a warp holds. */
template <int ITEMS> DEVICE float head_factor(const hr_cuda_attention &a, const float2 (&own)[ITEMS])
{
    float squares = 0;
    UNROLL
    for (int i = 0; i < ITEMS; i++)
        squares = fmaf(own[i].x, own[i].x, fmaf(own[i].y, own[i].y, squares));
    const float mean = __fdividef(lanes_sum(squares), (float)a.head_size) + a.epsilon;
    return mean == 0 ? 0 : mean == INFINITY ? NAN : rsqrtf(mean);
}

template <int SIZE, bool Q8> DEVICE uint8_t *find_head(const hr_cuda_attention &a, int token, int page, int kv_head)
{
    const size_t bytes =
        Q8 ? HEAD_BYTES<SIZE, Q8> : 2 * HR_PAGE_TOKENS * (a.exact ? a.head_size * sizeof(float) : SIZE * sizeof(half));
    uint8_t *head = a.pages[a.places[token].tables[a.group] + page] + a.offset + kv_head * bytes;
    __builtin_assume(__isGlobal(head));
    return head;
}

/* A warp's view of a head: item i of a lane is pair 32i + lane. Pairs that RoPE leaves alone are neighbours, and values
 * past the head's end are 0. Making it reads only weights, so that can come before the wait. */
template <int SIZE> struct head_pairs {
    static constexpr int ITEMS = SIZE / 64;
    int2 places[ITEMS];
    float2 weights[ITEMS];
    bool is_normed;

    __device__ __forceinline__ head_pairs(const hr_cuda_attention &a, const float *norm) : is_normed(norm != NULL)
    {
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            const int pair = 32 * i + lane_id();
            const bool apart = !a.rotation.neighbours && pair < a.rotation.pairs;
            places[i] = {apart ? pair : 2 * pair, apart ? pair + a.rotation.pairs : 2 * pair + 1};
            weights[i] = is_normed ? load(a, norm, i) : float2{1, 1};
        }
    }

    __device__ __forceinline__ float2 load(const hr_cuda_attention &a, const float *head, int i) const
    {
        return {places[i].x < a.head_size ? head[places[i].x] : 0, places[i].y < a.head_size ? head[places[i].y] : 0};
    }

    /* Norms and rotates a head. */
    __device__ __forceinline__ void finish(const hr_cuda_attention &a, int token, const float *head,
                                           float2 (&own)[ITEMS]) const
    {
        const float2 *all_turns = (const float2 *)a.rotation.turns + token * a.rotation.pairs + lane_id();
        float2 turns[ITEMS];
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            own[i] = load(a, head, i);
            turns[i] = 32 * i + lane_id() < a.rotation.pairs ? all_turns[32 * i] : float2{1, 0};
        }
        const float factor = is_normed ? head_factor(a, own) : 1;
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            const float x = own[i].x * factor * weights[i].x, y = own[i].y * factor * weights[i].y;
            own[i] = {fmaf(x, turns[i].x, -y * turns[i].y), fmaf(y, turns[i].x, x * turns[i].y)};
        }
    }

    /* Writes the whole padded head as f16, with `step` between its values. */
    __device__ __forceinline__ void store(half *to, int step, const float2 (&own)[ITEMS]) const
    {
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            to[places[i].x * step] = __float2half_rn(own[i].x);
            to[places[i].y * step] = __float2half_rn(own[i].y);
        }
    }

    __device__ __forceinline__ void store(const hr_cuda_attention &a, float *to, const float2 (&own)[ITEMS]) const
    {
        UNROLL
        for (int i = 0; i < ITEMS; i++) {
            if (places[i].x < a.head_size)
                to[places[i].x] = own[i].x;
            if (places[i].y < a.head_size)
                to[places[i].y] = own[i].y;
        }
    }
};

DEVICE int value_place(int slot)
{
    return slot & 0x21 | slot << 2 & 0x18 | slot >> 2 & 0x06;
}

struct no_onlooker {
    template <typename Pairs> __device__ __forceinline__ void operator()(const Pairs &, const Pairs &) const
    {
    }
};

/* A warp finishes one token's key for one KV head, and stores it and its value. An f16 page's are first shown to
 * `onlooker`. */
template <int SIZE, bool Q8, typename Onlooker = no_onlooker>
DEVICE void store_kv(const hr_cuda_attention &a, const head_pairs<SIZE> &pairs, int token, int kv_head, int slot,
                     bool exact, uint8_t *head, Onlooker onlooker = {})
{
    const size_t at = (size_t)(token * a.kv_heads + kv_head) * a.head_size;
    float2 key[SIZE / 64], value[SIZE / 64];
    UNROLL
    for (int i = 0; i < SIZE / 64; i++)
        value[i] = pairs.load(a, a.values + at, i);
    pairs.finish(a, token, a.keys + at, key);
    if (a.norms_values) {
        const float factor = head_factor(a, value);
        UNROLL
        for (int i = 0; i < SIZE / 64; i++)
            value[i] = {value[i].x * factor, value[i].y * factor};
    }
    if constexpr (Q8)
        return store_q8<SIZE>(pairs.places, key, value, a.head_size, slot, value_place(slot), head);
    if (exact) {
        pairs.store(a, (float *)head + slot * a.head_size, key);
        pairs.store(a, (float *)head + (HR_PAGE_TOKENS + slot) * a.head_size, value);
        return;
    }
    bool overflows = false;
    UNROLL
    for (int i = 0; i < SIZE / 64; i++)
        overflows |= !(fabsf(value[i].x) < 65520 && fabsf(value[i].y) < 65520);
    if (__any_sync(ALL_LANES, overflows)) {
        UNROLL
        for (int i = 0; i < SIZE / 64; i++)
            key[i] = {NAN, NAN}, value[i] = {};
    }
    onlooker(key, value);
    const int value_slot = value_place(slot);
    pairs.store((half *)head + slot * SIZE, 1, key);
    pairs.store((half *)head + SIZE * HR_PAGE_TOKENS + value_slot, HR_PAGE_TOKENS, value);
}

/* Makes an operand of what the two functions below load. */
DEVICE uint4 decoded(uint4 halves)
{
    return halves;
}

/* ONCE is for pages that are too many to stay in the caches, so that they push out nothing else. */
template <bool ONCE> DEVICE uint4 load_halves(const uint8_t *head, int index)
{
    return ONCE ? __ldcs((const uint4 *)head + index) : ((const uint4 *)head)[index];
}

/* This lane's 8 values, from 32 * chunk + 8 * its place in the quad, of its quad's key of a tile of 8. */
template <int SIZE, bool Q8, bool ONCE = false> DEVICE auto load_keys(const uint8_t *head, int key_tile, int chunk)
{
    if constexpr (Q8)
        return load_q8_keys<SIZE>(head, key_tile * 8 + quad_id(), chunk);
    else
        return load_halves<ONCE>(head, (key_tile * 8 + quad_id()) * (SIZE / 8) + chunk * 4 + quad_lane());
}

/* For its quad's value of a tile of 8, this lane's share of half of the keys. */
template <int SIZE, bool Q8, bool ONCE = false>
DEVICE auto load_values(const uint8_t *head, int value_tile, int half_of_keys)
{
    if constexpr (Q8)
        return load_q8_values<SIZE>(head, value_tile, half_of_keys);
    else
        return load_halves<ONCE>(head, (SIZE + value_tile * 8 + quad_id()) * (HR_PAGE_TOKENS / 8) + half_of_keys * 4 +
                                           quad_lane());
}

#endif
