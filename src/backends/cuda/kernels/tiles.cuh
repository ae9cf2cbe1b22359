/* How the GPU holds a matrix. One layout serves one token and thousands.
 *
 * A tile is 16 rows by some words of 32 columns, held as the registers of one warp, in the order in which it loads
 * them. In each step of 128 columns, lane t of quad g owns columns 32t to 32t + 31 of rows g and g + 8: one block of a
 * block type, so it needs only that block's scale. Word w of the step is its columns 8w to 8w + 7, as 4 pairs. A row
 * of tiles is one run of memory, with the size of the stored rows or at most 4% more.
 *
 * A type is a row of the table here, a packer in pack.cuh and a decoder in decode.cuh. */
#ifndef HR_BACKENDS_CUDA_KERNELS_TILES_CUH
#define HR_BACKENDS_CUDA_KERNELS_TILES_CUH

#include "backends/cuda/kernels/instructions.cuh"

enum tile_coding {
    FLOATS,
    INTEGERS,
    LEVELS,     /* a code names one of 16 integers */
    MINIFLOATS, /* a code is a float of 4 or 8 bits */
    POINTS,     /* of a codebook, which points.cuh describes */
};

/* The bytes after a tile's registers: 32 bits that each quad shares, or 16 for each lane. */
enum { QUAD_TAIL = 32, LANE_TAIL = 64 };

struct tile_format {
    tile_coding coding;
    int words;     /* of 32 columns */
    int bits;      /* in a code */
    int offset;    /* a weight is scale * (code - offset), plus a base if the offset is 0 */
    int span;      /* words with one scale and base */
    int registers; /* for each lane: the codes, and then the scales */
    int tail;
    int block_bytes; /* as stored */
};

/* A type, then its tile_format. A kernel holds the code of all its types, and the registers of the worst. So the rare
 * types have kernels of their own, in fewer variants. */
#define EACH_COMMON_TYPE(X)                               \
    X(HR_F32, FLOATS, 1, 0, 0, 0, 16, 0, 4)               \
    X(HR_F16, FLOATS, 2, 0, 0, 0, 16, 0, 2)               \
    X(HR_BF16, FLOATS, 2, 0, 0, 0, 16, 0, 2)              \
    X(HR_Q4_0, INTEGERS, 4, 4, 8, 4, 9, 0, 18)            \
    X(HR_Q5_0, INTEGERS, 4, 5, 16, 4, 11, 0, 22)          \
    X(HR_Q8_0, INTEGERS, 4, 8, 128, 4, 17, 0, 34)         \
    X(HR_Q4_K, INTEGERS, 8, 4, 0, 4, 18, 0, 144)          \
    X(HR_Q5_K, INTEGERS, 8, 5, 0, 4, 22, 0, 176)          \
    X(HR_Q6_K, INTEGERS, 8, 6, 32, 2, 26, QUAD_TAIL, 210) \
    X(HR_MXFP4, MINIFLOATS, 4, 4, 0, 4, 8, LANE_TAIL, 17)

#define EACH_RARE_TYPE(X)                                  \
    X(HR_Q4_1, INTEGERS, 4, 4, 0, 4, 10, 0, 20)            \
    X(HR_Q5_1, INTEGERS, 4, 5, 0, 4, 12, 0, 24)            \
    X(HR_Q2_K, INTEGERS, 8, 2, 0, 2, 10, LANE_TAIL, 84)    \
    X(HR_Q3_K, INTEGERS, 8, 3, 4, 2, 14, QUAD_TAIL, 110)   \
    X(HR_IQ4_NL, LEVELS, 4, 4, 128, 4, 9, 0, 18)           \
    X(HR_IQ4_XS, LEVELS, 8, 4, 128, 4, 17, QUAD_TAIL, 136) \
    X(HR_FP8, MINIFLOATS, 4, 8, 0, 4, 18, 0, 36)           \
    X(HR_IQ1_S, POINTS, 8, 0, 0, 4, 6, QUAD_TAIL, 50)      \
    X(HR_IQ1_M, POINTS, 8, 0, 0, 1, 7, QUAD_TAIL, 56)      \
    X(HR_IQ2_XXS, POINTS, 8, 0, 0, 4, 8, QUAD_TAIL, 66)    \
    X(HR_IQ2_XS, POINTS, 8, 0, 0, 2, 9, QUAD_TAIL, 74)     \
    X(HR_IQ2_S, POINTS, 8, 0, 0, 2, 10, QUAD_TAIL, 82)     \
    X(HR_IQ3_XXS, POINTS, 8, 0, 0, 4, 12, QUAD_TAIL, 98)   \
    X(HR_IQ3_S, POINTS, 8, 0, 0, 4, 14, QUAD_TAIL, 110)

enum type_set { COMMON_TYPES = 1, RARE_TYPES = 2, ALL_TYPES = COMMON_TYPES | RARE_TYPES };

/* Zeros for a type that is in neither table. */
template <type_set SET = ALL_TYPES> BOTH constexpr tile_format format_of(hr_type type)
{
#define FORMAT(name, ...) \
    if (type == name)     \
        return {__VA_ARGS__};
    if constexpr (SET != RARE_TYPES) {
        EACH_COMMON_TYPE(FORMAT)
    }
    if constexpr (SET != COMMON_TYPES) {
        EACH_RARE_TYPE(FORMAT)
    }
#undef FORMAT
    return {};
}

BOTH constexpr bool is_rare(hr_type type)
{
    return format_of<RARE_TYPES>(type).words != 0;
}

/* Unrolls a loop that is not in a hurry for the common types alone, since the rare ones would double the build. */
#define UNROLL_IF_COMMON _Pragma("unroll (is_rare(TYPE) ? 1 : 8)")

template <hr_type TYPE> struct tile {
    uint32_t r[format_of(TYPE).registers];
    uint32_t tail;
};

/* Calls `function` with an empty tile of the type, from which a template learns the type. */
template <type_set SET, typename Function> DEVICE void with_type(hr_type type, Function function)
{
#define CALL(name, ...)         \
    case name:                  \
        function(tile<name>()); \
        break;
    if constexpr (SET != RARE_TYPES) {
        switch (type) {
            EACH_COMMON_TYPE(CALL)
        }
    }
    if constexpr (SET != COMMON_TYPES) {
        switch (type) {
            EACH_RARE_TYPE(CALL)
        }
    }
#undef CALL
}

BOTH constexpr int tile_bytes(hr_type type)
{
    return format_of(type).registers * 128 + format_of(type).tail;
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

template <bool SHARED, int BYTES> DEVICE void load_part(uint32_t *to, const uint8_t *from)
{
    if constexpr (!SHARED)
        load_once<BYTES>(to, from);
    else if constexpr (BYTES == 2)
        *to = *(const uint16_t *)from;
    else
        memcpy(to, __builtin_assume_aligned(from, BYTES), BYTES);
}

template <bool SHARED = false, hr_type TYPE> DEVICE void load_tile(tile<TYPE> &t, const uint8_t *from)
{
    constexpr int count = format_of(TYPE).registers;
    UNROLL
    for (int i = 0; i + 4 <= count; i += 4)
        load_part<SHARED, 16>(t.r + i, from + register_offset(count, i, lane_id()));
    if constexpr (count % 4 >= 2)
        load_part<SHARED, 8>(t.r + count / 4 * 4, from + register_offset(count, count / 4 * 4, lane_id()));
    if constexpr (count % 2 == 1)
        load_part<SHARED, 4>(t.r + count - 1, from + register_offset(count, count - 1, lane_id()));
    if constexpr (format_of(TYPE).tail == QUAD_TAIL)
        load_part<SHARED, 4>(&t.tail, from + count * 128 + quad_id() * 4);
    if constexpr (format_of(TYPE).tail == LANE_TAIL)
        load_part<SHARED, 2>(&t.tail, from + count * 128 + lane_id() * 2);
}

template <hr_type TYPE> DEVICE void store_tile(const tile<TYPE> &t, uint8_t *to)
{
    constexpr int count = format_of(TYPE).registers;
    UNROLL
    for (int i = 0; i < count; i++)
        *(uint32_t *)(to + register_offset(count, i, lane_id())) = t.r[i];
    if (format_of(TYPE).tail == QUAD_TAIL && quad_lane() == 0)
        *(uint32_t *)(to + count * 128 + quad_id() * 4) = t.tail;
    if (format_of(TYPE).tail == LANE_TAIL)
        *(uint16_t *)(to + count * 128 + lane_id() * 2) = (uint16_t)t.tail;
}

/* The first of this lane's 8 columns in word `word` of a row of tiles. */
DEVICE int word_column(int word)
{
    return word / 4 * HR_STEP_COLUMNS + quad_lane() * 32 + word % 4 * 8;
}

/* Below, `side` is 0 for row g and 1 for row g + 8, and a lane's blocks are numbered 2 * step + side. The codes of
 * pairs p and p + 2 of a word share a quartet: four bytes, with pair p in bytes 0 and 2. */

/* Neighbouring bits of a quartet's codes. */
struct bit_run {
    int index, bit; /* a register, and the lowest bit in each of its bytes */
    int count;
};

enum { MOST_RUNS = 3 }; /* in a code */

/* The run that starts at bit `first` of the codes. Those of 5 or 6 bits lie whole in a byte as far as the block has
 * bytes, which saves shifts, and the rest lie in the bits above them. */
BOTH constexpr bit_run code_run(tile_format f, int word, int side, int quartet, int first = 0)
{
    const int block = word / 4 * 2 + side, number = word % 4 * 2 + quartet;
    if (f.bits == 8)
        return {block * 8 + number, 0, 8};
    if (f.bits == 4)
        return {block * 4 + word % 4, quartet * 4, 4};
    if (f.bits < 4)
        return first == 0 ? bit_run{word, side * 4 + quartet * 2, 2} : bit_run{f.words + block, number, 1};
    if (number < f.bits)
        return {block * f.bits + number, 0, f.bits};
    const int spare = 8 - f.bits, at = (number - f.bits) * f.bits + first, left = spare - at % spare;
    return {block * f.bits + at / spare, 8 - left, left < f.bits - first ? left : f.bits - first};
}

BOTH constexpr int scale_register(tile_format f)
{
    return f.words * f.bits / 2;
}

/* For Q2_K, Q3_K, Q6_K and IQ4_XS: which byte of the scales serves a word. */
BOTH constexpr int scale_byte(tile_format f, int word, int side)
{
    return ((word / 4 * 2 + side) * 4 + word % 4) / f.span;
}

/* The largest scale of these types, times 2^104, is finite. So at HR_FAST they decode to their weights times 2^-29. */
BOTH constexpr float decoded_scale(hr_type type)
{
    return format_of(type).coding == FLOATS || format_of(type).coding == MINIFLOATS ? 1 : 0x1p-29F;
}

#endif
