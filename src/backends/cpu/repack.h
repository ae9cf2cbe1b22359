/* The types whose fields the kernels want in another order: how a block is rearranged before it is packed.
 *
 * IQ4_XS gets a signed byte for each step, in two words, and then has its nibbles.
 *
 * The codebook types all get one form. After the unit come these words, where g is a group of 32 values:
 *
 * - points: the low 8 bits of each point's number, in order.
 * - signs, but for IQ1: a word for each group. The sign of its value 8p + 4h + b is bit 8b + 4h + p.
 * - planes: for each further bit of the numbers, a bit for each byte of points. That of byte p of word w is bit
 *   8p + w % 8 of the plane's word w / 8.
 * - steps: a word for whole groups, or one for their first halves and one for their second. Group g has nibble
 *   g / 2 + 4 * (g % 2). In IQ1_S its top bit is the shift bit.
 * - in IQ1_M, the shift bits, in the same nibbles.
 *
 * Where every eighth sign follows from the others, the top nibbles of the signs hold the word that would follow them.
 */
#ifndef HR_BACKENDS_CPU_REPACK_H
#define HR_BACKENDS_CPU_REPACK_H

#include "backends/cpu/packed.h"

typedef struct hr_codebook_form {
    int point_words, sign_words, planes, step_words;
    bool hides_word;
} hr_codebook_form;

HR_INLINE hr_codebook_form hr_codebook_form_of(hr_type type)
{
    switch (type) {
    case HR_IQ1_S:
        return (hr_codebook_form){8, 0, 3, 1};
    case HR_IQ1_M:
        return (hr_codebook_form){8, 0, 3, 2};
    case HR_IQ2_XXS:
        return (hr_codebook_form){8, 8, 0, 1, true};
    case HR_IQ2_XS:
        return (hr_codebook_form){8, 8, 1, 2, true};
    case HR_IQ2_S:
        return (hr_codebook_form){8, 8, 2, 2};
    case HR_IQ3_XXS:
        return (hr_codebook_form){16, 8, 0, 1, true};
    default:
        return (hr_codebook_form){16, 8, 1, 1};
    }
}

/* Writes the block's f16 unit, and then its words. */
void hr_repack(hr_type type, const uint8_t *stored, uint8_t *to);

/* The type's codebook. Byte b of a point holds digit b in its low half and, of eight, digit b + 4 in its high half. */
const uint32_t *hr_codebook_nibbles(hr_type type);

#endif
