/* A page of the q8 cache, whose rounding plan/kv_type.h defines: writing it, and reading it back as f16.
 *
 * A KV head's part is the codes of the keys as [64, padded size] and of the values as [padded size, 64], then the
 * scales of each as [blocks, 64]. Values have their slots in the order of attention_page.cuh. Within each 64 codes, the
 * two eights that a lane needs lie together.
 *
 * A code is stored plus 128, and read as code / 128; a scale is stored times 128, as f16. So one f16 product gives the
 * operand that an f16 page would hold, with its range, and attention goes on from there in the same way. To stay in
 * that range, H's factor of 1 / 32 is shared between the key and the query. */
#ifndef HR_BACKENDS_CUDA_KERNELS_ATTENTION_Q8_CUH
#define HR_BACKENDS_CUDA_KERNELS_ATTENTION_Q8_CUH

#include "backends/cuda/kernels/common.cuh"

enum { MOST_HEAD_WARPS = 5 }; /* in a block that stores keys or prepares queries */
constexpr float CODE_UNIT = 128, KEY_SHARE = 1.0F / 8, QUERY_SHARE = 1.0F / 4;
static_assert(KEY_SHARE * QUERY_SHARE * (int)HR_Q8_BLOCK == 1 && HR_Q8_BLOCK == 4 * 8, "a quad holds a block");

/* Where each part starts, in bytes. */
template <int SIZE> struct q8_parts {
    static constexpr int VALUES = HR_PAGE_TOKENS * SIZE, KEY_SCALES = 2 * VALUES;
    static constexpr int SCALE_BYTES = VALUES / HR_Q8_BLOCK * sizeof(half);
    static constexpr int VALUE_SCALES = KEY_SCALES + SCALE_BYTES, END = VALUE_SCALES + SCALE_BYTES;
};

DEVICE int code_place(int index)
{
    return index & ~0x38 | index << 1 & 0x30 | index >> 2 & 0x08;
}

/* Writing */

DEVICE bool is_whole_block(int channel, int head_size)
{
    return (channel | HR_Q8_BLOCK - 1) < head_size;
}

/* If it is whole, a quad's block x becomes H x * factor. All lanes call this. */
DEVICE void spread_block(float (&x)[8], bool is_whole, float factor)
{
    float y[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        y[i] = x[i];
    UNROLL
    for (int bit = 1; bit < HR_Q8_BLOCK; bit *= 2) {
        float other[8];
        UNROLL
        for (int i = 0; i < 8; i++)
            other[i] = bit < 8 ? y[i ^ bit & 7] : __shfl_xor_sync(ALL_LANES, y[i], bit / 8);
        UNROLL
        for (int i = 0; i < 8; i++)
            y[i] = (bit < 8 ? i & bit : quad_lane() & bit / 8) ? other[i] - y[i] : other[i] + y[i];
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        x[i] = is_whole ? y[i] * factor : x[i];
}

/* Gives the scale of a quad's block, and this lane's codes. */
DEVICE float round_block(const float (&x)[8], uint32_t (&codes)[8])
{
    uint32_t largest = 0; /* as integers, the sizes keep their order and NaN is the largest */
    UNROLL
    for (int i = 0; i < 8; i++)
        largest = max(largest, hr_float_bits(x[i]) & 0x7fffffffU);
    largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
    largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
    const float scale = hr_bits_float((uint32_t)hr_q8_scale(hr_bits_float(largest)) << 16);
    UNROLL
    for (int i = 0; i < 8; i++)
        codes[i] = scale > 0 ? __float2int_rn(x[i] / scale) + 128 & 0xff : 128;
    return scale;
}

template <int SIZE> DEVICE float *warp_scratch()
{
    __shared__ float4 heads[MOST_HEAD_WARPS][SIZE / 4];
    return (float *)heads[warp_id()];
}

/* Takes a head from the pairs that a warp holds to 8 neighbours in a lane, and calls use(first channel, values). All
 * lanes make each call: those that a small head leaves over have a channel from SIZE on, and must write nothing. */
template <int SIZE, typename Use>
DEVICE void for_each_eight(const int2 (&places)[SIZE / 64], const float2 (&own)[SIZE / 64], Use use)
{
    float *head = warp_scratch<SIZE>();
    UNROLL
    for (int i = 0; i < SIZE / 64; i++)
        head[places[i].x] = own[i].x, head[places[i].y] = own[i].y;
    __syncwarp();
    ROLLED
    for (int round = 0; round < ceil_div(SIZE, 32 * 8); round++) {
        const int first = (32 * round + lane_id()) * 8;
        const float4 low = *(const float4 *)(head + first % SIZE), high = *(const float4 *)(head + first % SIZE + 4);
        float x[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        use(first, x);
    }
    __syncwarp();
}

/* As in an f16 page, a value that is not finite is stored as 0, and its key as NaN. */
template <int SIZE>
DEVICE void store_q8(const int2 (&places)[SIZE / 64], const float2 (&key)[SIZE / 64], const float2 (&value)[SIZE / 64],
                     int head_size, int slot, int value_slot, uint8_t *head)
{
    using parts = q8_parts<SIZE>;
    bool overflows = false;
    for_each_eight<SIZE>(places, value, [&](int first, float(&x)[8]) {
        uint32_t codes[8];
        const float scale = round_block(x, codes) * CODE_UNIT;
        overflows |= !(scale < 65520);
        if (first >= SIZE)
            return;
        UNROLL
        for (int i = 0; i < 8; i++)
            head[parts::VALUES + (first + i) * HR_PAGE_TOKENS + code_place(value_slot)] = (uint8_t)codes[i];
        if (quad_lane() == 0)
            ((half *)(head + parts::VALUE_SCALES))[first / HR_Q8_BLOCK * HR_PAGE_TOKENS + value_slot] =
                __float2half_rn(scale < 65520 ? scale : 0);
    });
    overflows = __any_sync(ALL_LANES, overflows);
    for_each_eight<SIZE>(places, key, [&](int first, float(&x)[8]) {
        uint32_t codes[8];
        spread_block(x, is_whole_block(first, head_size), KEY_SHARE);
        const float scale = round_block(x, codes) * CODE_UNIT;
        if (first >= SIZE)
            return;
        *(uint2 *)(head + slot * SIZE +
                   code_place(first)) = {codes[0] | codes[1] << 8 | codes[2] << 16 | codes[3] << 24,
                                         codes[4] | codes[5] << 8 | codes[6] << 16 | codes[7] << 24};
        if (quad_lane() == 0)
            ((half *)(head + parts::KEY_SCALES))[first / HR_Q8_BLOCK * HR_PAGE_TOKENS + slot] =
                __float2half_rn(scale < 65520 && !overflows ? scale : NAN);
    });
}

/* Reading. A load only loads, so that it can be on its way while other work goes on. */

struct q8_keys {
    uint2 codes;
    half scale;
};

struct q8_values {
    uint2 codes;
    uint4 scales;
};

DEVICE uint2 load_codes(const uint8_t *run_of_64, int which)
{
    const uint4 both = ((const uint4 *)run_of_64)[quad_lane()];
    return which == 0 ? uint2{both.x, both.y} : uint2{both.z, both.w};
}

template <int SIZE> DEVICE q8_keys load_q8_keys(const uint8_t *head, int slot, int block)
{
    return {load_codes(head + slot * SIZE + block / 2 * 64, block % 2),
            ((const half *)(head + q8_parts<SIZE>::KEY_SCALES))[block * HR_PAGE_TOKENS + slot]};
}

template <int SIZE> DEVICE q8_values load_q8_values(const uint8_t *head, int value_tile, int half_of_keys)
{
    const uint4 *scales = (const uint4 *)(head + q8_parts<SIZE>::VALUE_SCALES) + value_tile / 4 * (HR_PAGE_TOKENS / 8);
    return {load_codes(head + q8_parts<SIZE>::VALUES + (value_tile * 8 + quad_id()) * HR_PAGE_TOKENS, half_of_keys),
            scales[half_of_keys * 4 + quad_lane()]};
}

DEVICE half2 as_halves(uint32_t bits)
{
    return __halves2half2(__ushort_as_half((unsigned short)bits), __ushort_as_half((unsigned short)(bits >> 16)));
}

/* Under the exponent of 8, a stored byte is 9 + code / 128. */
DEVICE uint32_t decode_pair(uint32_t codes, int pair, half2 scales)
{
    const half2 shifted = as_halves(__byte_perm(codes, 0x48, pair == 0 ? 0x4140 : 0x4342));
    const half2 product = __hmul2(__hsub2(shifted, as_halves(0x48804880)), scales);
    uint32_t bits;
    memcpy(&bits, &product, sizeof bits);
    return bits;
}

DEVICE uint4 decoded(q8_keys keys)
{
    const half2 scale = __half2half2(keys.scale);
    return {decode_pair(keys.codes.x, 0, scale), decode_pair(keys.codes.x, 1, scale),
            decode_pair(keys.codes.y, 0, scale), decode_pair(keys.codes.y, 1, scale)};
}

DEVICE uint4 decoded(q8_values values)
{
    const uint2 codes = values.codes;
    return {decode_pair(codes.x, 0, as_halves(values.scales.x)), decode_pair(codes.x, 1, as_halves(values.scales.y)),
            decode_pair(codes.y, 0, as_halves(values.scales.z)), decode_pair(codes.y, 1, as_halves(values.scales.w))};
}

#endif
