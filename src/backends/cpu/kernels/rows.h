/* The kernels that work along one row: norms, softmax, mixes, caps and RoPE.
 *
 * Order: a sum runs down 16 lanes in f32 for a stretch of SUM_STRETCH values, and the stretches add up in f64. */

enum { SUM_STRETCH = 1024 };

/* The sum of x * lift, or of its squares. */
HR_INLINE double sum_row(const float *x, float lift, bool squares, size_t width)
{
    double total = 0;
    for (size_t first = 0; first < width; first += SUM_STRETCH) {
        vf sum = vf_set(0);
        for (size_t i = first; i < hr_min(width, first + SUM_STRETCH); i += HR_LANES) {
            const vf value = vf_mul(vf_load_some(x + i, width - i, 0), vf_set(lift));
            sum = squares ? vf_fma(value, value, sum) : vf_add(value, sum);
        }
        total += vf_sum_lanes(sum);
    }
    return total;
}

static void norm(const float *x, const float *weight, const float *addend, float epsilon, size_t width, float *out)
{
    /* Where the squares overflow or vanish, the row is first moved by a power of two, which changes no digit. */
    float lift = 1;
    double squares = sum_row(x, lift, true, width);
    if (squares > 0x1p120 || squares < 0x1p-80) {
        lift = squares > 1 ? 0x1p-80F : 0x1p90F;
        squares = sum_row(x, lift, true, width);
    }
    const double mean = squares / (double)width + (double)epsilon * lift * lift;
    const vf factor = vf_set(mean == 0 ? 0 : (float)(1 / sqrt(mean)));
    for (size_t i = 0; i < width; i += HR_LANES) {
        const vf unit = vf_mul(vf_mul(vf_load_some(x + i, width - i, 0), vf_set(lift)), factor);
        vf value = weight != NULL ? vf_mul(unit, vf_load_some(weight + i, width - i, 0)) : unit;
        if (addend != NULL)
            value = vf_add(value, vf_load_some(addend + i, width - i, 0));
        vf_store_some(out + i, width - i, value);
    }
}

static void centre(const float *x, size_t width, float *out)
{
    const vf mean = vf_set((float)(sum_row(x, 0x1p-10F, false, width) * 0x1p10 / (double)width)); /* no overflow */
    for (size_t i = 0; i < width; i += HR_LANES)
        vf_store_some(out + i, width - i, vf_sub(vf_load_some(x + i, width - i, 0), mean));
}

static double exponentiate(const float *x, size_t width, float temperature, float *maximum, float *out)
{
    vf largest = vf_set(-INFINITY);
    for (size_t i = 0; i < width; i += HR_LANES)
        largest = vf_max(vf_load_some(x + i, width - i, -INFINITY), largest);
    *maximum = vf_max_lane(largest);
    float origin = *maximum == -INFINITY ? 0 : *maximum;
    if (temperature < 0x1p-60F || temperature > 0x1p60F) { /* the difference, or the inverse, may need f64's range */
        for (size_t i = 0; i < width; i++) {
            const double exponent = ((double)x[i] - origin) / temperature;
            out[i] = x[i] == -INFINITY || exponent < -1000 ? -INFINITY : (float)exponent;
        }
        x = out;
        origin = 0;
        temperature = 1;
    }
    const vf inverse = vf_set(1 / temperature);
    for (size_t i = 0; i < width; i += HR_LANES)
        vf_store_some(out + i, width - i,
                      vf_exp(vf_mul(vf_sub(vf_load_some(x + i, width - i, 0), vf_set(origin)), inverse)));
    return sum_row(out, 1, false, width);
}

static void scale_row(const float *x, float factor, size_t width, float *out)
{
    for (size_t i = 0; i < width; i += HR_LANES)
        vf_store_some(out + i, width - i, vf_mul(vf_load_some(x + i, width - i, 0), vf_set(factor)));
}

static void mix_rows(const float *const *rows, const float *shares, size_t count, bool accumulate, size_t width,
                     float *out)
{
    for (size_t i = 0; i < width; i += HR_LANES) {
        vf sum = vf_set(0);
        for (size_t row = 0; row < count; row++)
            sum = vf_fma(vf_load_some(rows[row] + i, width - i, 0), vf_set(shares[row]), sum);
        vf_store_some(out + i, width - i, accumulate ? vf_add(sum, vf_load_some(out + i, width - i, 0)) : sum);
    }
}

static void soft_cap(float *x, float cap, size_t width)
{
    for (size_t i = 0; i < width; i += HR_LANES) {
        const vf ratio = vf_div(vf_load_some(x + i, width - i, 0), vf_set(cap));
        vf_store_some(x + i, width - i, vf_mul(vf_tanh(ratio), vf_set(cap)));
    }
}

HR_INLINE void turn(float *head, const float *turns, size_t width, size_t at, size_t count, vf own, vf partner)
{
    const vf across = vf_mul(partner, vf_load_some(turns + width + at, count, 0));
    vf_store_some(head + at, count, vf_fma(own, vf_load_some(turns + at, count, 0), across));
}

static void rotate(float *head, const float *turns, size_t pairs, bool neighbours)
{
    const size_t end = neighbours ? 2 * pairs : pairs;
    for (size_t i = 0; i < end; i += HR_LANES) {
        const vf first = vf_load_some(head + i, end - i, 0);
        const vf second = neighbours ? vf_swap_pairs(first) : vf_load_some(head + pairs + i, end - i, 0);
        turn(head, turns, 2 * pairs, i, end - i, first, second);
        if (!neighbours)
            turn(head, turns, 2 * pairs, pairs + i, end - i, second, first);
    }
}
