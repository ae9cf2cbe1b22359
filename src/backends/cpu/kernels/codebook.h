/* The decoder of the codebook types, in the form that repack.h gives them.
 *
 * A lookup gives each row eight digits, a nibble each. The signs become the nibbles' top bits, and a table of 16 then
 * turns a nibble into a code. The lookups set the pace, so the codes are always written out, even for one token. */
#include "backends/cpu/repack.h"
#include "formats/codebooks.h"

enum { MAX_POINT_WORDS = 16 };

/* A panel's block, but for its codes. */
typedef struct opened_block {
    /* Point n's number is half n % 4 / 2 of vector n / 4 * 2 + n % 2. */
    vi numbers[2 * MAX_POINT_WORDS];
    vi signs[HR_K_GROUPS];
    vi scales[4]; /* a byte for each 16 values */
    vf factor;
} opened_block;

/* Word `index` of those after the signs. */
HR_INLINE vi later_word(hr_type type, const uint8_t *block, vi hidden, int index)
{
    const hr_codebook_form form = hr_codebook_form_of(type);
    if (form.hides_word && index == 0)
        return hidden;
    return block_word(type, block, form.point_words + form.sign_words + index - form.hides_word);
}

/* Gives the hidden word. */
HR_INLINE vi open_signs(hr_type type, const uint8_t *block, vi *signs)
{
    const hr_codebook_form form = hr_codebook_form_of(type);
    const vi top = vi_set(0xf0000000U);
    vi hidden = vi_set(0);
    for (int g = 0; g < form.sign_words; g++) {
        signs[g] = block_word(type, block, form.point_words + g);
        if (!form.hides_word)
            continue;
        hidden = vi_or(vi_right(hidden, 4), vi_and(signs[g], top));
        /* The parity of all eight nibbles, added to the top one, leaves there the parity of the other seven. */
        vi parity = vi_xor(signs[g], vi_left(signs[g], 16));
        parity = vi_xor(parity, vi_left(parity, 8));
        signs[g] = vi_xor(signs[g], vi_and(vi_xor(parity, vi_left(parity, 4)), top));
    }
    return hidden;
}

/* IQ1's shift bits serve as signs, each for all eight values of its point. */
HR_INLINE void open_shifts(hr_type type, vi word, vi *signs)
{
    UNROLLED
    for (int g = 0; g < HR_K_GROUPS; g++) {
        const vi at_top = vi_left(word, 28 - 4 * (g / 2 + 4 * (g % 2)));
        if (type == HR_IQ1_S) {
            signs[g] = vi_right_signed(at_top, 31);
            continue;
        }
        vi copies = vi_right(at_top, 28);
        copies = vi_or(copies, vi_left(copies, 4));
        copies = vi_or(copies, vi_left(copies, 8));
        signs[g] = vi_or(copies, vi_left(copies, 16));
    }
}

HR_INLINE void open_typed_block(hr_type type, const uint8_t *block, opened_block *out)
{
    const hr_codebook_form form = hr_codebook_form_of(type);
    const int plane_words = form.point_words / 8, first_step = form.planes * plane_words;
    const vi hidden = open_signs(type, block, out->signs);
    const vi even_bytes = vi_set(0x00ff00ff);
    UNROLLED
    for (int w = 0; w < form.point_words; w++) {
        const vi low = block_word(type, block, w);
        vi high = vi_set(0);
        UNROLLED
        for (int k = 0; k < form.planes; k++)
            high = vi_or(high, byte_field(later_word(type, block, hidden, k * plane_words + w / 8), w % 8, 1, k));
        out->numbers[2 * w] = vi_or(vi_and(low, even_bytes), vi_left(vi_and(high, even_bytes), 8));
        out->numbers[2 * w + 1] = vi_or(vi_and(vi_right(low, 8), even_bytes), vi_and(high, vi_set(0xff00ff00U)));
    }
    const vi first = later_word(type, block, hidden, first_step);
    const vi second = later_word(type, block, hidden, first_step + form.step_words - 1);
    const vi step_bits = vi_set(form.sign_words == 0 ? 0x00070007 : 0x000f000f);
    UNROLLED
    for (int i = 0; i < 4; i++) /* 2 * step + 1 */
        out->scales[i] = vi_or(vi_or(vi_left(vi_and(vi_right(first, 4 * i), step_bits), 1), vi_set(0x01010101)),
                               vi_left(vi_and(vi_right(second, 4 * i), step_bits), 9));
    if (form.sign_words == 0)
        open_shifts(type, type == HR_IQ1_S ? first : later_word(type, block, hidden, first_step + 2), out->signs);
    out->factor = block_factor(type, block, 0);
}

HR_INLINE vi look_up_point(const uint32_t *codebook, const vi *numbers, int n)
{
    return vi_look_up(codebook, (const uint8_t *)&numbers[n / 4 * 2 + n % 2] + n % 4 / 2 * 2);
}

/* `points` is the number of them in 8 values. */
HR_INLINE void look_up_codes(int points, const uint32_t *codebook, const uint8_t *levels, const opened_block *opened,
                             vi *codes)
{
    const vi table = vi_table(levels);
    for (int g = 0; g < HR_K_GROUPS; g++, codes += 8) {
        const vi *numbers = opened->numbers + 2 * points * g;
        UNROLLED
        for (int p = 0; p < 4; p++) {
            vi nibbles = look_up_point(codebook, numbers, points * p);
            if (points == 2)
                nibbles = vi_or(nibbles, vi_left(look_up_point(codebook, numbers, 2 * p + 1), 4));
            nibbles = vi_or(nibbles, vi_and(vi_left(opened->signs[g], 3 - p), vi_set(0x88888888U)));
            codes[2 * p] = vi_pick(table, byte_field(nibbles, 0, 4, 0));
            codes[2 * p + 1] = vi_pick(table, byte_field(nibbles, 4, 4, 0));
        }
    }
}

/* The code of each digit, and then of each with its sign set. The offsets are those of packed.h. */
#define EACH_DIGIT(f, sign) \
    f(0, sign), f(1, sign), f(2, sign), f(3, sign), f(4, sign), f(5, sign), f(6, sign), f(7, sign)
#define IQ1_CODE(digit, sign) (16 + 8 * HR_IQ1_LEVEL(digit, 0) + (sign))
#define IQ2_CODE(digit, sign) (64 + (sign)*HR_IQ2_LEVEL(digit, 0))
#define IQ3_XXS_CODE(digit, sign) (64 + (sign)*HR_IQ3_XXS_LEVEL(digit, 0))
#define IQ3_S_CODE(digit, sign) (16 + (sign)*HR_IQ3_S_LEVEL(digit, 0))

static __attribute__((noinline)) void open_codebook_block(hr_type type, const uint8_t *block, opened_block *opened,
                                                          vi *codes)
{
    static const uint8_t levels[][16] = {{EACH_DIGIT(IQ1_CODE, 1), EACH_DIGIT(IQ1_CODE, -1)},
                                         {EACH_DIGIT(IQ2_CODE, 1), EACH_DIGIT(IQ2_CODE, -1)},
                                         {EACH_DIGIT(IQ3_XXS_CODE, 1), EACH_DIGIT(IQ3_XXS_CODE, -1)},
                                         {EACH_DIGIT(IQ3_S_CODE, 1), EACH_DIGIT(IQ3_S_CODE, -1)}};
#define OPEN(name, ...)                        \
    case name:                                 \
        open_typed_block(name, block, opened); \
        break;
    switch (type) {
        HR_CODEBOOK_TYPES(OPEN)
    default:
        __builtin_unreachable();
    }
#undef OPEN
    __asm__ volatile("" : : "r"(opened) : "memory"); /* loading a number costs less than taking it from a register */
    if (type == HR_IQ3_XXS || type == HR_IQ3_S)
        look_up_codes(2, hr_codebook_nibbles(type), levels[type == HR_IQ3_S ? 3 : 2], opened, codes);
    else
        look_up_codes(1, hr_codebook_nibbles(type), levels[type == HR_IQ1_S || type == HR_IQ1_M ? 0 : 1], opened,
                      codes);
}

static void decode_codebook_block(hr_type type, const uint8_t *block, vf *weights)
{
    opened_block opened;
    vi codes[HR_CHUNK / 4];
    open_codebook_block(type, block, &opened, codes);
    const vf offset = vf_set((float)hr_layout_of(type).offset);
    for (int group = 0; group < HR_CHUNK / 16; group++) {
        const vf scale = vf_mul(opened.factor, byte_as_float(opened.scales[group / 4], group % 4, false));
        UNROLLED
        for (int i = 0; i < 16; i++)
            weights[16 * group + i] =
                vf_mul(scale, vf_sub(byte_as_float(codes[4 * group + i / 4], i % 4, false), offset));
    }
}
