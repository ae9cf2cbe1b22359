/* How the GPU holds a matrix, and the decoder of each weight type. One layout serves one token and thousands.
 *
 * A tile is 16 rows by some words of 32 columns, held as the registers of one warp, in the order in which it loads
 * them. In each step of 128 columns, lane t of quad g owns columns 32t to 32t + 31 of rows g and g + 8: one block of a
 * block type, so it needs only that block's scale. Word w of the step is its columns 8w to 8w + 7, as 4 pairs. A row
 * of tiles is one run of memory, with the size of the stored rows.
 *
 * At HR_FAST a weight is decoded to bf16, whose range is that of f32, so no activation needs a scale. A code of up to
 * 8 bits, read as a bf16, is code * 2^-133; so a mask and one fused multiply-add decode a pair. */
#ifndef HR_BACKENDS_CUDA_KERNELS_TILES_CUH
#define HR_BACKENDS_CUDA_KERNELS_TILES_CUH

#include "backends/cuda/kernels/common.cuh"

struct tile_format {
    int words;       /* of 32 columns */
    int bits;        /* in a code, or 0 for a float type */
    int offset;      /* a weight is scale * (code - offset), less a minimum if the offset is 0 */
    int registers;   /* for each lane: the low 4 bits of the codes or all of them, their high bits, the scales */
    int block_bytes; /* as stored */
    int depth;       /* tiles that a warp keeps in flight while decoding */
};

/* type, then its tile_format */
#define EACH_TYPE(X)                 \
    X(HR_F32, 1, 0, 0, 16, 4, 3)     \
    X(HR_F16, 2, 0, 0, 16, 2, 3)     \
    X(HR_BF16, 2, 0, 0, 16, 2, 3)    \
    X(HR_Q4_0, 4, 4, 8, 9, 18, 4)    \
    X(HR_Q5_0, 4, 5, 16, 11, 22, 4)  \
    X(HR_Q8_0, 4, 8, 128, 17, 34, 3) \
    X(HR_Q4_K, 8, 4, 0, 18, 144, 3)  \
    X(HR_Q5_K, 8, 5, 0, 22, 176, 2)  \
    X(HR_Q6_K, 8, 6, 32, 26, 210, 2)

BOTH constexpr tile_format format_of(hr_type type)
{
#define FORMAT(name, ...) \
    if (type == name)     \
        return {__VA_ARGS__};
    EACH_TYPE(FORMAT)
#undef FORMAT
    return {};
}

template <hr_type TYPE> struct tile {
    uint32_t r[format_of(TYPE).registers];
    uint32_t quad_word; /* Q6_K: the d of both rows, which a quad shares */
};

/* Calls `function` with an empty tile of the type, from which a template learns the type. */
template <typename Function> DEVICE void with_type(hr_type type, Function function)
{
#define CALL(name, ...)         \
    case name:                  \
        function(tile<name>()); \
        break;
    switch (type) {
        EACH_TYPE(CALL)
    }
#undef CALL
}

BOTH constexpr int tile_bytes(hr_type type)
{
    return format_of(type).registers * 128 + (type == HR_Q6_K ? 32 : 0);
}

/* The first register of the high bits, and of the scales. */
BOTH constexpr int high_register(tile_format f)
{
    return f.words * (f.bits == 8 ? 4 : 2);
}

BOTH constexpr int scale_register(tile_format f)
{
    return f.words * f.bits / 2;
}

/* Where a lane's register lies in a tile: in planes of 16 bytes for each lane, then one of 8 and one of 4. */
BOTH constexpr int register_offset(int registers, int index, int lane)
{
    const int width = index < registers / 4 * 4 ? 4 : index < registers / 2 * 2 ? 2 : 1;
    return (index / width * width * 32 + lane * width + index % width) * 4;
}

template <hr_type TYPE> DEVICE const uint8_t *tile_at(const hr_cuda_matrix &matrix, int row_tile, int across)
{
    return matrix.data + ((size_t)row_tile * matrix.tiles + across) * tile_bytes(TYPE);
}

/* Weights are read once, so they pass the first cache by and leave it to the activations. */
template <hr_type TYPE> DEVICE void load_tile(tile<TYPE> &t, const uint8_t *from)
{
#define LOAD "ld.global.nc.L1::no_allocate"
    constexpr int count = format_of(TYPE).registers;
    UNROLL
    for (int i = 0; i + 4 <= count; i += 4)
        asm volatile(LOAD ".v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(t.r[i]), "=r"(t.r[i + 1]), "=r"(t.r[i + 2]), "=r"(t.r[i + 3])
                     : "l"(from + register_offset(count, i, lane_id())));
    if constexpr (count % 4 >= 2)
        asm volatile(LOAD ".v2.u32 {%0,%1}, [%2];"
                     : "=r"(t.r[count / 4 * 4]), "=r"(t.r[count / 4 * 4 + 1])
                     : "l"(from + register_offset(count, count / 4 * 4, lane_id())));
    if constexpr (count % 2 == 1)
        asm volatile(LOAD ".u32 %0, [%1];"
                     : "=r"(t.r[count - 1])
                     : "l"(from + register_offset(count, count - 1, lane_id())));
    if constexpr (TYPE == HR_Q6_K)
        asm volatile(LOAD ".u32 %0, [%1];" : "=r"(t.quad_word) : "l"(from + count * 128 + quad_id() * 4));
#undef LOAD
}

/* Below, `side` is 0 for row g and 1 for row g + 8, and a lane's blocks are numbered 2 * step + side. The codes of
 * pairs p and p + 2 of a word share a quartet: four bytes, with pair p in bytes 0 and 2. */

struct bit_place {
    int index, bit; /* a register, and the lowest bit in each of its bytes */
};

BOTH constexpr bit_place low_place(tile_format f, int word, int side, int quartet)
{
    if (f.bits == 8)
        return {side * 8 + word * 2 + quartet, 0};
    return {(word / 4 * 2 + side) * 4 + word % 4, quartet * 4};
}

BOTH constexpr bit_place high_place(tile_format f, int word, int side, int quartet)
{
    const int bit = ((word / 4 * 2 + side) * 8 + word % 4 * 2 + quartet) * (f.bits - 4);
    return {high_register(f) + bit / 8, bit % 8};
}

template <hr_type TYPE> DEVICE uint32_t quartet_codes(const tile<TYPE> &t, int word, int side, int quartet)
{
    constexpr tile_format f = format_of(TYPE);
    const bit_place low = low_place(f, word, side, quartet);
    if constexpr (f.bits == 8)
        return t.r[low.index];
    const uint32_t codes = t.r[low.index] >> low.bit & 0x0f0f0f0f;
    if constexpr (f.bits == 4)
        return codes;
    const bit_place high = high_place(f, word, side, quartet);
    const uint32_t moved = high.bit > 4 ? t.r[high.index] >> (high.bit - 4) : t.r[high.index] << (4 - high.bit);
    return codes | moved & (f.bits == 5 ? 0x10101010 : 0x30303030);
}

/* A weight is code * x + y.
 *
 * A type with blocks of 32 has one register of two d. Q6_K has a signed byte for each 16 columns. Q4_K and Q5_K have
 * one register with a byte for each block (its scale, then the top 2 bits of its minimum), and another with the low 4
 * bits of the minimums, under this lane's one of the quad's d, dmin, d and dmin. */
template <hr_type TYPE> DEVICE float2 code_factors(const tile<TYPE> &t, int word, int side, float x_lift, float y_lift)
{
    constexpr tile_format f = format_of(TYPE);
    const uint32_t *scales = t.r + scale_register(f);
    const int block = word / 4 * 2 + side;
    if constexpr (f.offset == 0) {
        const uint32_t byte = scales[0] >> 8 * block;
        const float d = f16_value(__shfl_sync(ALL_LANES, scales[1], 2 * side, 4) >> 16);
        const float dmin = f16_value(__shfl_sync(ALL_LANES, scales[1], 2 * side + 1, 4) >> 16);
        return {d * x_lift * (float)(byte & 63),
                dmin * -y_lift * (float)(scales[1] >> 4 * block & 15 | byte >> 2 & 48)};
    } else if constexpr (TYPE == HR_Q6_K) {
        const float d = f16_value(t.quad_word >> 16 * side);
        const float scale = (float)(int8_t)(scales[block / 2] >> 8 * (side * 2 + word % 4 / 2));
        return {d * x_lift * scale, d * (-f.offset * y_lift) * scale};
    } else {
        const float d = f16_value(scales[0] >> 16 * side);
        return {d * x_lift, d * (-f.offset * y_lift)};
    }
}

/* The 8 weights of a word, as the plain decoders give them. */
template <hr_type TYPE> DEVICE void decode_exact(const tile<TYPE> &t, int word, int side, float (&weights)[8])
{
    if constexpr (format_of(TYPE).bits != 0) {
        const float2 factors = code_factors(t, word, side, 1, 1);
        UNROLL
        for (int i = 0; i < 8; i++) {
            const uint32_t code = quartet_codes(t, word, side, i / 2 % 2) >> 8 * (i / 4 + i % 2 * 2) & 0xff;
            weights[i] = fmaf((float)code, factors.x, factors.y);
        }
    } else {
        UNROLL
        for (int i = 0; i < 8; i++) {
            const uint32_t bits = TYPE == HR_F32 ? t.r[side * 8 + i] : t.r[(word * 2 + side) * 4 + i / 2] >> i % 2 * 16;
            weights[i] = TYPE == HR_F16 ? f16_value(bits) : __uint_as_float(TYPE == HR_F32 ? bits : bits << 16);
        }
    }
}

/* The largest scale of any type, times 2^104, is finite. So decoded codes are their weights times 2^-29. */
BOTH constexpr float decoded_scale(hr_type type)
{
    return format_of(type).bits != 0 ? 0x1p-29F : 1;
}

DEVICE uint32_t fma_pair(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* The factors of the two blocks that are being decoded, as pairs of bf16. */
template <hr_type TYPE> struct pair_factors {
    uint32_t x[2], y[2];

    /* Call for each word in turn. */
    __device__ __forceinline__ void update(const tile<TYPE> &t, int word)
    {
        if constexpr (format_of(TYPE).bits != 0) {
            if (word % (TYPE == HR_Q6_K ? 2 : 4) != 0)
                return;
            UNROLL
            for (int side = 0; side < 2; side++) {
                const float2 factors = code_factors(t, word, side, 0x1p104F, decoded_scale(TYPE));
                x[side] = two_bf16(factors.x, factors.x);
                y[side] = two_bf16(factors.y, factors.y);
            }
        }
    }
};

template <hr_type TYPE>
DEVICE void decode_pairs(const tile<TYPE> &t, const pair_factors<TYPE> &factors, int word, int side,
                         uint32_t (&pairs)[4])
{
    constexpr tile_format f = format_of(TYPE);
    if constexpr (TYPE == HR_BF16) {
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = t.r[(word * 2 + side) * 4 + p];
    } else if constexpr (f.bits == 0) {
        float weights[8];
        decode_exact(t, word, side, weights);
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = two_bf16(weights[2 * p], weights[2 * p + 1]);
    } else if constexpr (f.bits == 4) { /* an upper nibble stays where it is, and takes a sixteenth of the scale */
        const uint32_t codes = t.r[low_place(f, word, side, 0).index];
        const uint32_t sixteenth = fma_pair(factors.x[side], 0x3d803d80, 0x80008000);
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = fma_pair(codes >> p / 2 * 8 & 0x000f000fU << p % 2 * 4, p % 2 ? sixteenth : factors.x[side],
                                factors.y[side]);
    } else {
        UNROLL
        for (int p = 0; p < 4; p++)
            pairs[p] = fma_pair(__byte_perm(quartet_codes(t, word, side, p % 2), 0, p / 2 ? 0x4341 : 0x4240),
                                factors.x[side], factors.y[side]);
    }
}

/* The weight operands of a word's two mma, which take the two halves of a lane's 8 activations. */
template <hr_type TYPE>
DEVICE void decode_fast(const tile<TYPE> &t, pair_factors<TYPE> &factors, int word, uint4 (&a)[2])
{
    uint32_t upper[4], lower[4];
    factors.update(t, word);
    decode_pairs(t, factors, word, 0, upper);
    decode_pairs(t, factors, word, 1, lower);
    a[0] = {upper[0], lower[0], upper[1], lower[1]};
    a[1] = {upper[2], lower[2], upper[3], lower[3]};
}

/* The first of this lane's 8 columns in word `word` of a row of tiles. */
DEVICE int word_column(int word)
{
    return word / 4 * HR_STEP_COLUMNS + quad_lane() * 32 + word % 4 * 8;
}

#endif
