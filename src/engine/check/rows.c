/* Checks the operators that work along a row: the norm pair and the softmax. */
#include "engine/check/check.h"

#include <float.h>
#include <math.h>

#include "base/elementary.h"

static const size_t widths[] = {1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 255, 257, 576, 1031, 5376};
static const size_t row_counts[] = {1, 2, 3, 5, 9};

static void compare_row(hr_check *c, size_t row, const float *found, const float *wanted, size_t width, double unit)
{
    found += row * width;
    wanted += row * width;
    unit = fmax(fmax(unit, hr_check_rms(wanted, width)), FLT_MIN / HR_CHECK_EXACT);
    for (size_t i = 0; i < width; i++)
        hr_check_near(c, row, i, found[i], wanted[i], HR_CHECK_EXACT, unit);
}

typedef enum alias { OWN_BUFFER, OVER_X, OVER_RESIDUAL, ALIASES } alias;

typedef struct norm_case {
    hr_norm_pair_args args; /* with no buffers */
    float *x, *residual;
    const void *w1, *w2;
    alias post, pre;
} norm_case;

typedef struct norm_result {
    const float *post, *pre;
} norm_result;

static norm_result run_norm(hr_check *c, hr_side side, const norm_case *n, size_t first, size_t rows)
{
    hr_norm_pair_args args = n->args;
    args.rows = rows;
    const size_t bytes = rows * args.width * sizeof(float);
    const float *sources[ALIASES] = {NULL, n->x + first * args.width,
                                     n->residual ? n->residual + first * args.width : NULL};
    args.x = hr_check_input(c, side, sources[OVER_X], bytes);
    args.residual = hr_check_input(c, side, sources[OVER_RESIDUAL], bytes);
    args.w1 = hr_check_input(c, side, n->w1, hr_type_row_bytes(args.w1_type, args.width));
    args.w2 = hr_check_input(c, side, n->w2, hr_type_row_bytes(args.w2_type, args.width));
    args.post = hr_check_output(c, side, sources[n->post], bytes);
    args.pre = n->w2 ? hr_check_output(c, side, sources[n->pre], bytes) : NULL;
    if (n->post == OVER_X || n->pre == OVER_X)
        args.x = n->post == OVER_X ? args.post : args.pre;
    if (n->post == OVER_RESIDUAL || n->pre == OVER_RESIDUAL)
        args.residual = n->post == OVER_RESIDUAL ? args.post : args.pre;
    hr_check_ok(c, hr_norm_pair(c->devices[side], &args, &c->error));
    return (norm_result){hr_check_read(c, args.post), hr_check_read(c, args.pre)};
}

/* Draws every option at random. */
static norm_case begin_norm(hr_check *c, const char *name, size_t rows, size_t width, float epsilon)
{
    static const char *const alias_names[] = {"apart", "over x", "over the residual"};
    const bool residual = hr_check_below(c, 3) != 0, second = hr_check_below(c, 4) != 0;
    norm_case n = {.args = HR_INIT(hr_norm_pair_args, .rows = rows, .width = width, .epsilon = epsilon)};
    n.args.one_plus = hr_check_below(c, 2);
    n.post = (alias)hr_check_below(c, residual ? ALIASES : OVER_RESIDUAL);
    n.pre = (alias)hr_check_below(c, residual ? ALIASES : OVER_RESIDUAL);
    if (n.pre == n.post || !second)
        n.pre = OWN_BUFFER;
    hr_check_case(c, "%s, %zu x %zu, epsilon %g%s%s, post %s, pre %s", name, rows, width, epsilon,
                  residual ? ", residual" : "", n.args.one_plus ? ", 1 + w" : "", alias_names[n.post],
                  second ? alias_names[n.pre] : "absent");
    n.x = hr_check_normals(c, rows * width, 3);
    n.residual = residual ? hr_check_normals(c, rows * width, 1) : NULL;
    n.w1 = hr_check_vector(c, width, &n.args.w1_type);
    n.w2 = second ? hr_check_vector(c, width, &n.args.w2_type) : NULL;
    return n;
}

/* Nothing is asked of rows from `compared` on, but that they harm no other. */
static void compare_norm(hr_check *c, const norm_case *n, size_t compared)
{
    const size_t rows = n->args.rows, width = n->args.width, lone = hr_check_below(c, compared);
    const norm_result wanted = run_norm(c, HR_REFERENCE, n, 0, rows);
    const norm_result found = run_norm(c, HR_TESTED, n, 0, rows);
    const norm_result alone = run_norm(c, HR_TESTED, n, lone, 1);
    hr_check_stage(c, "post with %s weights", hr_type_find(n->args.w1_type)->name);
    for (size_t row = 0; row < compared; row++) /* the residual may cancel a sum of size 1 */
        compare_row(c, row, found.post, wanted.post, width, n->residual ? 1 : 0);
    hr_check_stage(c, "pre with %s weights", hr_type_find(n->args.w2_type)->name);
    for (size_t row = 0; n->w2 && row < compared; row++)
        compare_row(c, row, found.pre, wanted.pre, width, 0);
    hr_check_stage(c, "one row alone");
    hr_check_same_bits(c, lone, alone.post, found.post + lone * width, width);
    if (n->w2)
        hr_check_same_bits(c, lone, alone.pre, found.pre + lone * width, width);
}

static void check_norm_edges(hr_check *c, size_t width, float epsilon)
{
    /* The squares of the first three overflow, and those of the next two vanish. */
    static const float scales[] = {1e19F, 1e30F, FLT_MAX, 1e-30F, 1e-41F, 0, 1e-3F};
    enum { HUGE_RESIDUAL = HR_COUNT(scales), WITH_NAN, ORDINARY, WITH_INFINITY, ROWS };
    const norm_case n = begin_norm(c, "extreme rows", ROWS, width, epsilon);
    for (size_t row = 0; row < HR_COUNT(scales); row++)
        for (size_t i = row * width; i < (row + 1) * width; i++)
            n.x[i] = (float)hr_tanh(n.x[i]) * scales[row];
    for (size_t i = 0; n.residual && i < width; i++)
        n.residual[HUGE_RESIDUAL * width + i] *= 1e30F;
    n.x[WITH_NAN * width + width - 1] = NAN;
    n.x[WITH_INFINITY * width] = INFINITY;
    compare_norm(c, &n, WITH_INFINITY);
}

void hr_check_norm_pair(hr_check *c)
{
    static const float epsilons[] = {1e-6F, 1e-5F, 0.25F, 0};
    for (size_t i = 0; i < 5 * HR_COUNT(widths); i++) {
        const size_t rows = HR_CHECK_PICK(c, row_counts);
        const norm_case n = begin_norm(c, "normal rows", rows, widths[i / 5], HR_CHECK_PICK(c, epsilons));
        compare_norm(c, &n, rows);
    }
    static const size_t large[][2] = {{301, 129}, {2, 70001}};
    for (size_t i = 0; i < HR_COUNT(large); i++) {
        const norm_case n = begin_norm(c, "normal rows", large[i][0], large[i][1], 1e-6F);
        compare_norm(c, &n, large[i][0]);
    }
    for (size_t i = 0; i < HR_COUNT(widths); i++)
        check_norm_edges(c, widths[i], i % 2 ? 1e-6F : 0);
}

static const float *run_softmax(hr_check *c, hr_side side, hr_softmax_args args, const float *x, bool in_place)
{
    const size_t bytes = args.rows * args.width * sizeof *x;
    args.out = hr_check_output(c, side, in_place ? x : NULL, bytes);
    args.x = in_place ? args.out : hr_check_input(c, side, x, bytes);
    hr_check_ok(c, hr_softmax(c->devices[side], &args, &c->error));
    return hr_check_read(c, args.out);
}

static void compare_softmax(hr_check *c, const float *x, size_t rows, size_t width, float temperature)
{
    hr_softmax_args args = HR_INIT(hr_softmax_args, .rows = rows, .width = width, .temperature = temperature);
    const float *wanted = run_softmax(c, HR_REFERENCE, args, x, false);
    const float *found = run_softmax(c, HR_TESTED, args, x, false);
    for (size_t row = 0; row < rows; row++)
        compare_row(c, row, found, wanted, width, 0);
    for (size_t i = 0; i < rows * width; i++)
        if (isnan(wanted[i]) ? !isnan(found[i]) : x[i] == -INFINITY && found[i] != 0)
            hr_check_fail(c, "value %zu of row %zu is %g, and should be %g", i % width, i / width, found[i], wanted[i]);

    hr_check_stage(c, "in place");
    const float *in_place = run_softmax(c, HR_TESTED, args, x, true);
    for (size_t row = 0; row < rows; row++)
        hr_check_same_bits(c, row, in_place + row * width, found + row * width, width);
    hr_check_stage(c, "one row alone");
    const size_t lone = hr_check_below(c, rows);
    args.rows = 1;
    hr_check_same_bits(c, lone, run_softmax(c, HR_TESTED, args, x + lone * width, false), found + lone * width, width);
}

static void check_softmax_edges(hr_check *c, size_t width, float temperature)
{
    enum { MASKED, WITH_NAN, ONE_LEFT, WITH_INFINITY, HALF_MASKED, MASKED_NAN, LOW, WIDE_RANGE, EQUAL, ROWS };
    hr_check_case(c, "extreme rows, %d x %zu, temperature %g", ROWS, width, temperature);
    float *x = hr_check_normals(c, ROWS * width, 1);
    for (size_t i = 0; i < width; i++) {
        x[MASKED * width + i] = x[ONE_LEFT * width + i] = x[MASKED_NAN * width + i] = -INFINITY;
        if (i < width / 2)
            x[HALF_MASKED * width + i] = -INFINITY;
        x[LOW * width + i] -= 1e4F;
        x[WIDE_RANGE * width + i] = (float)hr_tanh(x[WIDE_RANGE * width + i]) * FLT_MAX;
        x[EQUAL * width + i] = 1e30F;
    }
    x[WITH_NAN * width + hr_check_below(c, width)] = NAN;
    x[MASKED_NAN * width + width - 1] = NAN;
    x[WITH_INFINITY * width + hr_check_below(c, width)] = INFINITY;
    x[ONE_LEFT * width + width - 1] = -3;
    compare_softmax(c, x, ROWS, width, temperature);
}

static void check_softmax_shape(hr_check *c, size_t rows, size_t width)
{
    static const float temperatures[] = {1, 0.7F, 0.05F, 30};
    const float temperature = HR_CHECK_PICK(c, temperatures);
    hr_check_case(c, "normal rows, %zu x %zu, temperature %g", rows, width, temperature);
    compare_softmax(c, hr_check_normals(c, rows * width, 3), rows, width, temperature);
}

void hr_check_softmax(hr_check *c)
{
    static const float temperatures[] = {1, 1e-4F, 1e-30F, FLT_TRUE_MIN, 1e30F, FLT_MAX};
    for (size_t i = 0; i < 2 * HR_COUNT(widths); i++)
        check_softmax_shape(c, HR_CHECK_PICK(c, row_counts), widths[i / 2]);
    check_softmax_shape(c, 301, 129);
    check_softmax_shape(c, 3, 50257);
    check_softmax_shape(c, 1, 262147);
    for (size_t i = 0; i < HR_COUNT(widths); i++)
        check_softmax_edges(c, widths[i], 1);
    for (size_t i = 0; i < 2 * HR_COUNT(temperatures); i++)
        check_softmax_edges(c, i % 2 ? 131 : 5, temperatures[i / 2]);
    check_softmax_edges(c, 33001, 0.7F);
}
