/* What the x86 tiers share. A reduction over lanes has the order that tier_scalar.c defines. */
#ifndef HR_BACKENDS_CPU_X86_H
#define HR_BACKENDS_CPU_X86_H

#include <immintrin.h>

#include "backends/cpu/kernels.h"

HR_INLINE float sum_eight(__m256 eight)
{
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

HR_INLINE float max_of_eight(__m256 eight)
{
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

HR_INLINE uint32_t max_of_eight_ints(__m256i eight)
{
    const __m128i four = _mm_max_epu32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    const __m128i two = _mm_max_epu32(four, _mm_shuffle_epi32(four, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(two, _mm_shuffle_epi32(two, 0xb1)));
}

/* Four bytes at any alignment. */
HR_INLINE int load_four(const int8_t *from)
{
    int four = 0;
    memcpy(&four, from, sizeof four);
    return four;
}

HR_INLINE __m256i e4m3_as_f16(const uint8_t *from)
{
    const __m256i wide = _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
    return _mm256_and_si256(_mm256_slli_epi16(wide, 7), _mm256_set1_epi16((short)0xbf80));
}

HR_INLINE __m256i look_up_one(const uint32_t *entries, const uint8_t *number)
{
    uint16_t index = 0;
    memcpy(&index, number, sizeof index);
    return _mm256_set1_epi32((int)entries[index]);
}

/* Half of vi_look_up. A gather would be slow on AMD's processors, and on those of Intel's whose microcode guards it. */
HR_INLINE __m256i look_up_eight(const uint32_t *entries, const uint8_t *numbers)
{
    const __m256i lanes01 = _mm256_blend_epi32(look_up_one(entries, numbers), look_up_one(entries, numbers + 4), 0x02);
    const __m256i lanes23 =
        _mm256_blend_epi32(look_up_one(entries, numbers + 8), look_up_one(entries, numbers + 12), 0x08);
    const __m256i lanes45 =
        _mm256_blend_epi32(look_up_one(entries, numbers + 16), look_up_one(entries, numbers + 20), 0x20);
    const __m256i lanes67 =
        _mm256_blend_epi32(look_up_one(entries, numbers + 24), look_up_one(entries, numbers + 28), 0x80);
    return _mm256_blend_epi32(_mm256_blend_epi32(lanes01, lanes23, 0x0c), _mm256_blend_epi32(lanes45, lanes67, 0xc0),
                              0xf0);
}

#endif
