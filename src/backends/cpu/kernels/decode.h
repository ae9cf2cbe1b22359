/* The decoder of each weight type. All read one panel's block (packed.h), and give one value for each of its rows. */
#include "formats/blocks.h"

HR_INLINE vf block_half(const uint8_t *block, int index)
{
    return vf_load_f16(block + index * HR_LANES * 2);
}

HR_INLINE vi block_word(hr_type type, const uint8_t *block, int index)
{
    return vi_load(block + hr_panel_head_bytes(type) + index * HR_LANES * 4);
}

/* Factor 0 multiplies a block's integers, and factor 1 its minimums, or is its base. */
HR_INLINE vf block_factor(hr_type type, const uint8_t *block, int which)
{
    if (type == HR_MXFP4) { /* hr_mxfp4_step: the second form is the larger just where the step is subnormal */
        const vi exponent = vi_load_bytes(block);
        return vf_max(vf_from_bits(vi_left(vi_add(exponent, vi_set(UINT32_MAX)), 23)),
                      vf_from_bits(vi_left(vi_add(exponent, vi_set(1)), 21)));
    }
    const vf half = block_half(block, which);
    return which == 0 && hr_layout_of(type).unit != 0 ? vf_mul(half, vf_set(hr_layout_of(type).unit)) : half;
}

/* In each byte, moves `count` bits from bit `from` to bit `to`, and clears the rest. */
HR_INLINE vi byte_field(vi word, int from, int count, int to)
{
#if defined(HAS_BYTE_SHIFTS)
    if (from + count == 8 && to == 0)
        return vi_right_bytes(word, (uint8_t)from);
#endif
    const vi moved = from == to ? word : from > to ? vi_right(word, from - to) : vi_left(word, to - from);
    return vi_and(moved, vi_set(0x01010101U * (((1U << count) - 1) << to)));
}

/* In each byte, nibble 0 or 1 of `low`, and above it `count` bits of `high` from bit `from`. */
#if defined(HAS_BYTE_SHIFTS)
HR_INLINE vi joined_fields(vi low, int nibble, vi high, int from, int count)
{
    return nibble == 0 ? vi_raise_nibbles(low, byte_field(high, from, count, 0))
                       : vi_lower_nibbles(byte_field(high, from, count, 4), low);
}
#else
#define joined_fields(low, nibble, high, from, count) \
    vi_or(byte_field(low, (nibble)*4, 4, 0), byte_field(high, from, count, 4))
#endif

HR_INLINE bool has_levels(hr_type type)
{
    return type == HR_MXFP4 || type == HR_IQ4_NL || type == HR_IQ4_XS;
}

/* For a type with levels: the code that each nibble stands for. */
HR_INLINE vi level_table(hr_type type)
{
    static const int8_t mxfp4[] = {HR_MXFP4_LEVELS}, iq4[] = {HR_IQ4_LEVELS};
    const vi raised = vi_xor(vi_table((const uint8_t *)(type == HR_MXFP4 ? mxfp4 : iq4)), vi_set(0x80808080U));
    return vi_add(raised, vi_set((uint32_t)(hr_layout_of(type).offset - 128) * 0x01010101U)); /* no byte borrows */
}

/* Quad `i` of the eight whose nibbles lie in four words, as Q4_0's do. */
HR_INLINE vi block_nibbles(hr_type type, const uint8_t *block, int first_word, int i)
{
    return byte_field(block_word(type, block, first_word + i % 4), i / 4 * 4, 4, 0);
}

/* The codes of columns 4 * quad to 4 * quad + 3, a byte each. In a type with levels they are yet to be looked up. */
HR_INLINE vi block_codes(hr_type type, const uint8_t *block, int quad)
{
    const int group = quad / 8;
    const int i = quad % 8;
    switch (type) {
    case HR_Q4_0:
    case HR_Q4_1:
    case HR_MXFP4:
    case HR_IQ4_NL:
        return block_nibbles(type, block, 0, i);
    case HR_IQ4_XS:
        return block_nibbles(type, block, 2 + 4 * group, i);
    case HR_Q5_0:
    case HR_Q5_1:
        return joined_fields(block_word(type, block, 1 + i % 4), i / 4, block_word(type, block, 0), i, 1);
    case HR_Q2_K:
        return byte_field(block_word(type, block, 4 + group / 4 * 8 + i), group % 4 * 2, 2, 0);
    case HR_Q3_K:
        return vi_or(byte_field(block_word(type, block, 8 + group / 4 * 8 + i), group % 4 * 2, 2, 0),
                     byte_field(block_word(type, block, i), group, 1, 2));
    case HR_Q4_K:
        return byte_field(block_word(type, block, 3 + group / 2 * 8 + i), group % 2 * 4, 4, 0);
    case HR_Q5_K:
        return joined_fields(block_word(type, block, 11 + group / 2 * 8 + i), group % 2, block_word(type, block, 3 + i),
                             group, 1);
    case HR_Q6_K:
        return joined_fields(block_word(type, block, group / 4 * 16 + group % 2 * 8 + i), group / 2 % 2,
                             block_word(type, block, 32 + group / 4 * 8 + i), group % 4 * 2, 2);
    default:
        return block_word(type, block, i);
    }
}

/* The integer scales, or minimums, of groups 4 * index to 4 * index + 3 of a K type, a byte each. */
HR_INLINE vi block_scales(hr_type type, const uint8_t *block, int index, bool minimums)
{
    if (type == HR_Q6_K || type == HR_IQ4_XS)
        return block_word(type, block, (type == HR_Q6_K ? 48 : 0) + index);
    if (type == HR_Q2_K)
        return byte_field(block_word(type, block, index), minimums * 4, 4, 0);
    if (type == HR_Q3_K) /* 4 * (step - 32), which has its sign where a byte has */
        return vi_xor(vi_or(byte_field(block_word(type, block, 24 + index % 2), index / 2 * 4, 4, 2),
                            byte_field(block_word(type, block, 26), index * 2, 2, 6)),
                      vi_set(0x80808080U));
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

/* A column of a float type's block. */
HR_INLINE vf block_float(hr_type type, const uint8_t *block, int column)
{
    if (type == HR_FP8)
        return vf_mul(vf_load_e4m3(block + (4 + column) * HR_LANES), vf_load(block));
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
#pragma GCC unroll 2
        for (int column = 0; column < layout.values; column++)
            weights[column] = block_float(type, block, column);
        return;
    }
    for (int group = 0; group < layout.values / layout.group; group++) {
        vf scale = block_factor(type, block, 0);
        vf minimum = layout.has_base ? vf_mul(block_half(block, 1), vf_set(-1)) : vf_set(0);
        if (layout.values == HR_CHUNK) {
            const vi scales = block_scales(type, block, group / 4, false);
            scale = vf_mul(scale, byte_as_float(scales, group % 4, has_signed_scales(type)));
        }
        if (layout.has_minimums)
            minimum = vf_mul(block_half(block, 1),
                             byte_as_float(block_scales(type, block, group / 4, true), group % 4, false));
        for (int column = group * layout.group; column < (group + 1) * layout.group; column += 4) {
            vi codes = block_codes(type, block, column / 4);
            if (has_levels(type))
                codes = vi_pick(level_table(type), codes);
            UNROLLED
            for (int i = 0; i < 4; i++) {
                const vf code =
                    vf_sub(byte_as_float(codes, i, false), vf_set(layout.has_base ? 0 : (float)layout.offset));
                weights[column + i] = vf_sub(vf_mul(scale, code), minimum);
            }
        }
    }
}
