/* The decoder of each weight type. All read one panel's block (packed.h), and give one value for each of its rows. */

HR_INLINE vf block_half(const uint8_t *block, int index)
{
    return vf_load_f16(block + index * HR_LANES * 2);
}

HR_INLINE vi block_word(hr_type type, const uint8_t *block, int index)
{
    return vi_load(block + hr_layout_of(type).halves * HR_LANES * 2 + index * HR_LANES * 4);
}

/* In each byte, moves `count` bits from bit `from` to bit `to`, and clears the rest. */
HR_INLINE vi byte_field(vi word, int from, int count, int to)
{
    const vi moved = from == to ? word : from > to ? vi_right(word, from - to) : vi_left(word, to - from);
    return vi_and(moved, vi_set(0x01010101U * (((1U << count) - 1) << to)));
}

/* The codes of columns 4 * quad to 4 * quad + 3, a byte each. */
HR_INLINE vi block_codes(hr_type type, const uint8_t *block, int quad)
{
    const int group = quad / 8;
    const int i = quad % 8;
    switch (type) {
    case HR_Q4_0:
        return byte_field(block_word(type, block, i % 4), i / 4 * 4, 4, 0);
    case HR_Q5_0:
        return vi_or(byte_field(block_word(type, block, 1 + i % 4), i / 4 * 4, 4, 0),
                     byte_field(block_word(type, block, 0), i, 1, 4));
    case HR_Q4_K:
        return byte_field(block_word(type, block, 3 + group / 2 * 8 + i), group % 2 * 4, 4, 0);
    case HR_Q5_K:
        return vi_or(byte_field(block_word(type, block, 11 + group / 2 * 8 + i), group % 2 * 4, 4, 0),
                     byte_field(block_word(type, block, 3 + i), group, 1, 4));
    case HR_Q6_K:
        return vi_or(byte_field(block_word(type, block, group / 4 * 16 + group % 2 * 8 + i), group / 2 % 2 * 4, 4, 0),
                     byte_field(block_word(type, block, 32 + group / 4 * 8 + i), group % 4 * 2, 2, 4));
    default:
        return block_word(type, block, i);
    }
}

/* The integer scales, or minimums, of groups 4 * index to 4 * index + 3 of a K type, a byte each. */
HR_INLINE vi block_scales(hr_type type, const uint8_t *block, int index, bool minimums)
{
    if (type == HR_Q6_K)
        return block_word(type, block, 48 + index);
    const vi first = block_word(type, block, minimums);
    if (index == 0)
        return byte_field(first, 0, 6, 0);
    return vi_or(byte_field(block_word(type, block, 2), minimums * 4, 4, 0), byte_field(first, 6, 2, 4));
}

HR_INLINE bool has_signed_scales(hr_type type)
{
    return !hr_layout_of(type).has_minimums;
}

HR_INLINE vf byte_as_float(vi word, int index, bool is_signed)
{
    word = vi_left(word, 24 - 8 * index);
    return vf_from_int(is_signed ? vi_right_signed(word, 24) : vi_right(word, 24));
}

/* Column 0 or 1 of a float type's block. */
HR_INLINE vf block_float(hr_type type, const uint8_t *block, int column)
{
    if (type == HR_F16)
        return block_half(block, column);
    if (type == HR_F32)
        return vf_from_bits(block_word(type, block, column));
    const vi pair = block_word(type, block, 0);
    return vf_from_bits(column == 0 ? vi_left(pair, 16) : vi_and(pair, vi_set(0xffff0000U)));
}

/* All the weights of a block. No step but the last can round, so they equal those of the plain decoders. */
HR_INLINE void decode_block(hr_type type, const uint8_t *block, vf *weights)
{
    const hr_layout layout = hr_layout_of(type);
    if (!hr_is_block_type(type)) {
        weights[0] = block_float(type, block, 0);
        weights[1] = block_float(type, block, 1);
        return;
    }
    for (int group = 0; group < layout.values / layout.group; group++) {
        vf scale = block_half(block, 0);
        vf minimum = vf_set(0);
        if (layout.values == HR_CHUNK) {
            const vi scales = block_scales(type, block, group / 4, false);
            scale = vf_mul(scale, byte_as_float(scales, group % 4, has_signed_scales(type)));
        }
        if (layout.has_minimums)
            minimum = vf_mul(block_half(block, 1),
                             byte_as_float(block_scales(type, block, group / 4, true), group % 4, false));
        for (int column = group * layout.group; column < (group + 1) * layout.group; column += 4) {
            const vi codes = block_codes(type, block, column / 4);
            UNROLLED
            for (int i = 0; i < 4; i++) {
                const vf code = vf_sub(byte_as_float(codes, i, false), vf_set((float)layout.offset));
                weights[column + i] = vf_sub(vf_mul(scale, code), minimum);
            }
        }
    }
}

/* Where a panel's part of a chunk lies. */
typedef struct panel_chunk {
    const uint8_t *first; /* its first block; the next is HR_STRIP_PANELS blocks on */
    size_t columns, blocks;
} panel_chunk;

HR_INLINE panel_chunk find_chunk(hr_type type, const hr_packed *weight, size_t strip, size_t chunk, size_t panel)
{
    const size_t values = (size_t)hr_layout_of(type).values;
    const size_t columns = hr_min(HR_CHUNK, weight->columns - chunk * HR_CHUNK);
    const size_t block = chunk * (HR_CHUNK / values) * HR_STRIP_PANELS + panel;
    return (panel_chunk){weight->data + strip * weight->strip_bytes + block * hr_panel_block_bytes(type), columns,
                         hr_ceil_div(columns, values)};
}

HR_INLINE const uint8_t *chunk_block(hr_type type, panel_chunk chunk, size_t index)
{
    return chunk.first + index * HR_STRIP_PANELS * hr_panel_block_bytes(type);
}

/* Asks for the same block of the strip's next chunk, into the second cache: other strips come before it. */
HR_INLINE void prefetch_next_chunk(hr_type type, const uint8_t *block)
{
    const size_t chunk_bytes = HR_STRIP_PANELS * hr_panel_block_bytes(type) * HR_CHUNK / hr_layout_of(type).values;
    for (size_t at = 0; at < hr_panel_block_bytes(type); at += CACHE_LINE)
        __builtin_prefetch(block + chunk_bytes + at, 0, 2);
}

HR_INLINE void decode_typed_chunk(hr_type type, panel_chunk chunk, vf *weights)
{
    for (size_t b = 0; b < chunk.blocks; b++) {
        prefetch_next_chunk(type, chunk_block(type, chunk, b));
        decode_block(type, chunk_block(type, chunk, b), weights + b * (size_t)hr_layout_of(type).values);
    }
}

static void decode_chunk(const hr_packed *weight, size_t strip, size_t chunk, size_t panel, vf weights[HR_CHUNK])
{
#define DECODE(type, ...)                                                                 \
    case type:                                                                            \
        decode_typed_chunk(type, find_chunk(type, weight, strip, chunk, panel), weights); \
        break;
    switch (weight->type) {
        HR_FLOAT_TYPES(DECODE)
        HR_BLOCK_TYPES(DECODE)
    default:
        break;
    }
#undef DECODE
}

static void unpack_row(const hr_packed *weight, size_t row, float *out)
{
    for (size_t first = 0; first < weight->columns; first += HR_CHUNK) {
        vf weights[HR_CHUNK];
        decode_chunk(weight, row / HR_STRIP_ROWS, first / HR_CHUNK, row / HR_LANES % HR_STRIP_PANELS, weights);
        for (size_t i = 0; i < hr_min(HR_CHUNK, weight->columns - first); i++)
            memcpy(&out[first + i], (const uint8_t *)&weights[i] + row % HR_LANES * sizeof(float), sizeof(float));
    }
}
