/* Rearranging blocks as repack.h describes, and the codebooks in the form that the kernels look up. */
#include "backends/cpu/repack.h"

#include "formats/blocks.h"
#include "formats/codebooks.h"

#define PAIRS_TO_BYTES(x) (((x)*0x1001U & 0x000f000fU) * 0x41U & 0x03030303U)
#define EIGHT_DIGITS(point) PAIRS_TO_BYTES((point)&0xff) | PAIRS_TO_BYTES((point) >> 8) << 4,
#define FOUR_DIGITS(point) ((point)&0x7) | ((point)&0x70) << 4 | ((point)&0x700) << 8 | ((point)&0x7000) << 12,

const uint32_t *hr_codebook_nibbles(hr_type type)
{
    static const uint32_t iq1[] = {HR_IQ1_POINTS(EIGHT_DIGITS)};
    static const uint32_t iq2_xxs[] = {HR_IQ2_XXS_POINTS(EIGHT_DIGITS)};
    static const uint32_t iq2_xs[] = {HR_IQ2_XS_POINTS(EIGHT_DIGITS)};
    static const uint32_t iq2_s[] = {HR_IQ2_S_POINTS(EIGHT_DIGITS)};
    static const uint32_t iq3_xxs[] = {HR_IQ3_XXS_POINTS(FOUR_DIGITS)};
    static const uint32_t iq3_s[] = {HR_IQ3_S_POINTS(FOUR_DIGITS)};
    switch (type) {
    case HR_IQ2_XXS:
        return iq2_xxs;
    case HR_IQ2_XS:
        return iq2_xs;
    case HR_IQ2_S:
        return iq2_s;
    case HR_IQ3_XXS:
        return iq3_xxs;
    case HR_IQ3_S:
        return iq3_s;
    default:
        return iq1;
    }
}

/* What a stored block says of 32 values. */
typedef struct group {
    uint32_t points[2], top_bits[2]; /* a byte for each point */
    uint32_t signs;                  /* value i has bit i */
    uint32_t steps[2], shifts;
} group;

HR_INLINE uint32_t word_at(const uint8_t *bytes)
{
    uint32_t word = 0;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Four fields of `count` bits that start `stride` bits apart, each in a byte of its own. */
HR_INLINE uint32_t to_bytes(uint64_t fields, int stride, int count)
{
    uint32_t bytes = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++)
        bytes |= (uint32_t)(fields >> i * stride & ((1U << count) - 1)) << 8 * i;
    return bytes;
}

HR_INLINE group read_iq1_group(hr_type type, const void *block, size_t g)
{
    if (type == HR_IQ1_S) {
        const hr_iq1_s_block *s = block;
        const uint32_t rest = s->rest[2 * g] | (uint32_t)s->rest[2 * g + 1] << 8;
        return (group){{word_at(s->points + 4 * g)}, {to_bytes(rest, 3, 3)}, .steps = {rest >> 12}};
    }
    const hr_iq1_m_block *m = block;
    const uint32_t rest = m->rest[2 * g] | (uint32_t)m->rest[2 * g + 1] << 8;
    const uint32_t steps = hr_bit_field(m->steps, g / 2 * 16 + g % 2 * 6, 6);
    return (group){{word_at(m->points + 4 * g)},
                   {to_bytes(rest, 4, 3)},
                   .steps = {steps & 7, steps >> 3},
                   .shifts = (rest >> 3 & 1) | (rest >> 6 & 2) | (rest >> 9 & 4) | (rest >> 12 & 8)};
}

HR_INLINE group read_iq2_group(hr_type type, const void *block, size_t g)
{
    if (type == HR_IQ2_XXS) {
        const hr_iq2_xxs_block *xxs = block;
        const uint32_t rest = word_at(xxs->groups[g].signs_and_step);
        return (group){{word_at(xxs->groups[g].points)}, .signs = to_bytes(rest, 7, 7), .steps = {rest >> 28}};
    }
    if (type == HR_IQ2_XS) {
        const hr_iq2_xs_block *xs = block;
        uint64_t runs = 0;
        memcpy(&runs, xs->points_and_signs + 8 * g, sizeof runs);
        return (group){{to_bytes(runs, 16, 8)},
                       {to_bytes(runs >> 8, 16, 1)},
                       to_bytes(runs >> 9, 16, 7),
                       {xs->steps[g] & 15, xs->steps[g] >> 4}};
    }
    const hr_iq2_s_block *s = block;
    return (group){{word_at(s->points + 4 * g)},
                   {to_bytes(s->top_bits[g], 2, 2)},
                   word_at(s->signs + 4 * g),
                   {s->steps[g] & 15, s->steps[g] >> 4}};
}

HR_INLINE group read_iq3_group(hr_type type, const void *block, size_t g)
{
    if (type == HR_IQ3_XXS) {
        const hr_iq3_xxs_block *xxs = block;
        const uint32_t rest = word_at(xxs->signs_and_steps + 4 * g);
        return (group){{word_at(xxs->points + 8 * g), word_at(xxs->points + 8 * g + 4)},
                       .signs = to_bytes(rest, 7, 7),
                       .steps = {rest >> 28}};
    }
    const hr_iq3_s_block *s = block;
    return (group){{word_at(s->points + 8 * g), word_at(s->points + 8 * g + 4)},
                   {to_bytes(s->top_bits[g], 1, 1), to_bytes(s->top_bits[g] >> 4, 1, 1)},
                   word_at(s->signs + 4 * g),
                   {hr_bit_field(s->steps, 4 * g, 4)}};
}

/* Exchanges the bits under `mask` with those `distance` above them. */
HR_INLINE uint32_t exchange_bits(uint32_t word, uint32_t mask, int distance)
{
    const uint32_t differing = (word ^ word >> distance) & mask;
    return word ^ differing ^ differing << distance;
}

HR_INLINE void repack_codebook_block(hr_type type, const uint8_t *stored, uint8_t *to)
{
    const hr_codebook_form form = hr_codebook_form_of(type);
    const size_t per_group = (size_t)form.point_words / HR_K_GROUPS;
    uint32_t points[16], signs[HR_K_GROUPS], rest[6] = {0};
    uint32_t *steps = rest + (size_t)form.planes * per_group;
    for (size_t g = 0; g < HR_K_GROUPS; g++) {
        const group read = form.sign_words == 0 ? read_iq1_group(type, stored, g)
                           : per_group == 1     ? read_iq2_group(type, stored, g)
                                                : read_iq3_group(type, stored, g);
        for (size_t i = 0, w = g * per_group; i < per_group; i++, w++) {
            points[w] = read.points[i];
            for (size_t k = 0; k < (size_t)form.planes; k++)
                rest[k * per_group + w / 8] |= (read.top_bits[i] >> k & 0x01010101U) << w % 8;
        }
        signs[g] = exchange_bits(exchange_bits(read.signs, 0x0000ccccU, 14), 0x00aa00aaU, 7);
        const size_t place = 4 * (g / 2 + 4 * (g % 2));
        for (int i = 0; i < form.step_words; i++)
            steps[i] |= read.steps[i] << place;
        steps[form.step_words] |= read.shifts << place;
    }
    for (size_t g = 0; form.hides_word && g < HR_K_GROUPS; g++)
        signs[g] |= rest[0] >> 4 * g << 28;

    const hr_stored_f16 unit =
        type == HR_IQ1_M ? hr_iq1_m_unit((const hr_iq1_m_block *)stored) : *(const hr_stored_f16 *)stored;
    const size_t point_bytes = 4 * (size_t)form.point_words, sign_bytes = 4 * (size_t)form.sign_words;
    memcpy(to, &unit, sizeof unit);
    to += sizeof unit;
    memcpy(to, points, point_bytes);
    memcpy(to + point_bytes, signs, sign_bytes);
    memcpy(to + point_bytes + sign_bytes, rest + form.hides_word,
           4 * (size_t)hr_layout_of(type).words - point_bytes - sign_bytes);
}

static void repack_iq4_xs(const hr_iq4_xs_block *block, uint8_t *to)
{
    memcpy(to, &block->step_unit, sizeof block->step_unit);
    to += sizeof block->step_unit;
    for (size_t g = 0; g < HR_K_GROUPS; g++)
        to[g] = (uint8_t)hr_iq4_xs_step(block, g);
    memcpy(to + HR_K_GROUPS, block->nibbles, sizeof block->nibbles);
}

void hr_repack(hr_type type, const uint8_t *stored, uint8_t *to)
{
#define REPACK(name, ...)                        \
    case name:                                   \
        repack_codebook_block(name, stored, to); \
        break;
    switch (type) {
        HR_CODEBOOK_TYPES(REPACK)
    default:
        repack_iq4_xs((const hr_iq4_xs_block *)stored, to);
    }
}
