/* The encoders on ordinary and extreme values, and views of matrices. test_decoding.py holds the decoders. */
#include <float.h>
#include <math.h>

#include "formats/blocks.h"
#include "formats/types.h"
#include "support/testing.h"

enum { VALUES = 16 * 256 };

static void fill_normal(float *values, float deviation, float mean)
{
    uint64_t seed = 1;
    for (size_t i = 0; i < VALUES; i++)
        values[i] = mean + deviation * random_normal(&seed);
}

/* The blocks lie at an odd address. */
static void round_trip(const hr_type_info *type, const float *values, float *decoded)
{
    _Alignas(4) uint8_t blocks[1 + VALUES * sizeof(float)];
    type->encode(values, blocks + 1, VALUES / type->block_values);
    type->decode(blocks + 1, decoded, VALUES / type->block_values);
}

static double rms_error(hr_type type, const float *values)
{
    float decoded[VALUES];
    round_trip(hr_type_find(type), values, decoded);
    double sum = 0;
    for (size_t i = 0; i < VALUES; i++)
        sum += pow(decoded[i] - values[i], 2);
    return sqrt(sum / VALUES);
}

/* `steps` is the number of steps that plain rounding puts across a group, or from zero to its peak. */
static const struct {
    hr_type type;
    size_t group;
    float steps;
    bool has_depth;
} grids[] = {{HR_Q4_0, 32, 8},        {HR_Q5_0, 32, 16}, {HR_Q8_0, 32, 127},      {HR_Q4_K, 32, 15, true},
             {HR_Q5_K, 32, 31, true}, {HR_Q6_K, 16, 32}, {HR_Q4_1, 32, 15, true}, {HR_Q5_1, 32, 31, true},
             {HR_Q2_K, 16, 3, true},  {HR_Q3_K, 16, 4}};

/* Rounding to a step leaves an error of step / sqrt(12). */
static double plain_rounding_error(size_t grid, const float *values)
{
    const size_t group = grids[grid].group;
    double sum = 0;
    for (size_t first = 0; first < VALUES; first += group) {
        float low = INFINITY;
        float high = -INFINITY;
        for (size_t i = first; i < first + group; i++) {
            low = fminf(low, values[i]);
            high = fmaxf(high, values[i]);
        }
        sum += pow((grids[grid].has_depth ? high - low : fmaxf(high, -low)) / grids[grid].steps, 2) / 12;
    }
    return sqrt(sum * (double)group / VALUES);
}

static void encoders_beat_plain_rounding(void **state)
{
    (void)state;
    const float shapes[][2] = {{1, 0}, {0.02F, 0}, {0.002F, 0}, {1000, 0}, {0.1F, 1}, {0.1F, -1}};
    for (size_t s = 0; s < HR_COUNT(shapes); s++) {
        float values[VALUES];
        fill_normal(values, shapes[s][0], shapes[s][1]);
        for (size_t g = 0; g < HR_COUNT(grids); g++)
            assert_true(rms_error(grids[g].type, values) < plain_rounding_error(g, values));
    }
}

/* What is left is the rounding of the scales to f16. */
static void ternary_and_constant_weights_keep_their_values(void **state)
{
    (void)state;
    float ternary[VALUES];
    float constant[VALUES];
    uint64_t seed = 2;
    for (size_t i = 0; i < VALUES; i++) {
        ternary[i] = 0.37F * ((float)(random_bits(&seed) % 3) - 1);
        constant[i] = i < VALUES / 2 ? 0.37F : -0.37F;
    }
    for (size_t g = 0; g < HR_COUNT(grids); g++) {
        assert_true(rms_error(grids[g].type, ternary) < 0.37 * 0x1p-10);
        assert_true(rms_error(grids[g].type, constant) < 0.37 * 0x1p-10);
    }
}

/* Each group of a ramp lies on a grid, but one that Q5_K cannot store where the group is above zero. */
static void a_ramp_through_zero_is_not_clipped(void **state)
{
    (void)state;
    float ramp[VALUES];
    for (size_t i = 0; i < VALUES; i++)
        ramp[i] = (float)(i % 256) / 128 - 1;
    for (size_t g = 0; g < HR_COUNT(grids); g++)
        assert_true(rms_error(grids[g].type, ramp) < 1 / (grids[g].steps * sqrt(12)));
}

/* Uneven levels suit normal values better than Q4_0's do, MXFP4 has only powers of two for steps, and FP8 has 3 bits
 * after the point. */
static void levels_have_the_errors_that_they_should(void **state)
{
    (void)state;
    float values[VALUES];
    fill_normal(values, 0.02F, 0);
    const double even = rms_error(HR_Q4_0, values);
    assert_true(rms_error(HR_IQ4_NL, values) < 0.95 * even);
    assert_true(rms_error(HR_IQ4_XS, values) < 0.95 * even);
    assert_true(rms_error(HR_MXFP4, values) < 1.45 * even);
    assert_true(rms_error(HR_FP8, values) < 0.02 * 0x1p-3 / sqrt(12));
}

static void what_mxfp4_and_fp8_hold_is_kept(void **state)
{
    (void)state;
    float values[VALUES], once[VALUES];
    fill_normal(values, 0.02F, 0);
    round_trip(hr_type_find(HR_MXFP4), values, once);
    assert_true(rms_error(HR_MXFP4, once) == 0);
    for (size_t i = 0; i < VALUES; i++) /* every finite code, and the largest in each block */
        values[i] = i % 32 == 0 ? 448 : hr_e4m3_to_float((uint32_t)(i % 127 | (i & 128)));
    assert_true(rms_error(HR_FP8, values) == 0);
}

static void zeros_stay_zeros(void **state)
{
    (void)state;
    const float zeros[VALUES] = {0};
    for (size_t t = 0; hr_type_at(t) != NULL; t++)
        assert_true(!hr_type_at(t)->encode || rms_error(hr_type_at(t)->type, zeros) == 0);
}

static void extreme_values_give_finite_blocks(void **state)
{
    (void)state;
    const float extremes[] = {NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 1e20F, 65504, 1e-9F, FLT_MIN, 1e-44F};
    for (size_t e = 0; e < HR_COUNT(extremes); e++) {
        float values[VALUES];
        fill_normal(values, 1, 0);
        for (size_t i = 0; i < VALUES; i++)
            values[i] = i < VALUES / 2 ? values[i] * extremes[e] : i % 97 == 0 ? extremes[e] : values[i];
        for (size_t t = 0; hr_type_at(t) != NULL; t++) {
            const hr_type_info *type = hr_type_at(t);
            if (type->block_values == 1 || !type->encode)
                continue;
            float decoded[VALUES];
            round_trip(type, values, decoded);
            for (size_t i = 0; i < VALUES; i++)
                assert_true(isfinite(decoded[i]));
        }
    }
}

static void both_tables_agree(void **state)
{
    (void)state;
    for (size_t t = 0; hr_type_at(t) != NULL; t++) {
        const hr_type_info *type = hr_type_at(t);
        const hr_gguf_type *assigned = hr_gguf_type_find(type->type);
        assert_ptr_equal(hr_type_find(type->type), type);
        if (type->type == HR_FP8) { /* so no file can hold it */
            assert_null(assigned);
            continue;
        }
        assert_string_equal(assigned->name, type->name);
        assert_int_equal(assigned->block_values, type->block_values);
        assert_int_equal(assigned->block_bytes, type->block_bytes);
    }
    assert_null(hr_type_find((hr_type)35));
    assert_null(hr_gguf_type_find(1000));
    assert_int_equal(hr_row_bytes(hr_type_find(HR_Q4_K), 257), 288);
    assert_int_equal(hr_row_bytes(hr_type_find(HR_F32), SIZE_MAX / 2), SIZE_MAX);
}

static void a_transposed_matrix_gives_its_rows(void **state)
{
    (void)state;
    const float stored[2][4] = {{1, 2, 3, -1}, {4, 5, 6, -1}};
    const hr_matrix matrix = {hr_type_find(HR_F32), (const uint8_t *)stored, 3, 2, sizeof stored[0], true};
    const hr_matrix part = hr_matrix_rows(&matrix, 1, 2);
    float row[2];
    hr_matrix_decode_row(&part, 1, row);
    assert_true(row[0] == 3 && row[1] == 6);
    assert_int_equal(hr_matrix_bytes(&part), 4 * sizeof(float));
}

static void a_padded_row_gives_only_its_columns(void **state)
{
    (void)state;
    const hr_type_info *type = hr_type_find(HR_Q4_K);
    float values[VALUES];
    float whole[1024];
    uint8_t blocks[4 * 144];
    fill_normal(values, 1, 0);
    type->encode(values, blocks, 4);
    type->decode(blocks, whole, 4);

    const hr_matrix matrix = {type, blocks, 2, 300, hr_row_bytes(type, 300)};
    const hr_matrix second = hr_matrix_rows(&matrix, 1, 1);
    float row[301] = {[300] = 7};
    hr_matrix_decode_row(&second, 0, row);
    assert_memory_equal(row, whole + 512, 300 * sizeof(float));
    assert_true(row[300] == 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(encoders_beat_plain_rounding),
        cmocka_unit_test(ternary_and_constant_weights_keep_their_values),
        cmocka_unit_test(a_ramp_through_zero_is_not_clipped),
        cmocka_unit_test(levels_have_the_errors_that_they_should),
        cmocka_unit_test(what_mxfp4_and_fp8_hold_is_kept),
        cmocka_unit_test(zeros_stay_zeros),
        cmocka_unit_test(extreme_values_give_finite_blocks),
        cmocka_unit_test(both_tables_agree),
        cmocka_unit_test(a_transposed_matrix_gives_its_rows),
        cmocka_unit_test(a_padded_row_gives_only_its_columns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
