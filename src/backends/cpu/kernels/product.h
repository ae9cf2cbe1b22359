/* The entries of the products, one copy of the bodies for each weight type, and what follows a product's sums. */

/* Each is a function of its own, so that the registers are allotted for one type at a time. */
#define DEFINE_ROUNDED(type, ...)                                                                                \
    static __attribute__((noinline)) void one_##type(const hr_packed *weight, size_t strip, const hr_rounded *x, \
                                                     float *sums)                                                \
    {                                                                                                            \
        multiply_one_rounded(type, weight, strip, x, sums);                                                      \
    }                                                                                                            \
    static __attribute__((noinline)) void many_##type(const hr_packed *weight, size_t strip, size_t chunk,       \
                                                      const hr_rounded *x, size_t tokens, float *sums)           \
    {                                                                                                            \
        multiply_many_rounded(type, weight, strip, chunk, x, tokens, sums);                                      \
    }
HR_BLOCK_TYPES(DEFINE_ROUNDED)

static void multiply_many(const hr_packed *weight, size_t strip, size_t chunk, const void *inputs, size_t tokens,
                          bool rounded, float *sums)
{
#define MANY(type, ...)                                          \
    case type:                                                   \
        many_##type(weight, strip, chunk, inputs, tokens, sums); \
        break;
    switch (rounded ? weight->type : HR_F32) {
        HR_BLOCK_TYPES(MANY)
    default:
        multiply_many_floats(weight, strip, chunk, inputs, tokens, sums);
    }
}

static void multiply_one(const hr_packed *weight, size_t strip, const void *input, bool rounded, float *sums)
{
    if (!rounded && hr_is_block_type(weight->type)) {
        for (size_t first = 0; first < weight->columns; first += HR_CHUNK)
            multiply_many_floats(weight, strip, first / HR_CHUNK, (const float *)input + first, 1, sums);
        return;
    }
#define ONE_FLOAT(type, ...)                                  \
    case type:                                                \
        multiply_one_float(type, weight, strip, input, sums); \
        break;
#define ONE_ROUNDED(type, ...)                  \
    case type:                                  \
        one_##type(weight, strip, input, sums); \
        break;
    switch (weight->type) {
        HR_FLOAT_TYPES(ONE_FLOAT)
        HR_BLOCK_TYPES(ONE_ROUNDED)
    default:
        break;
    }
}

HR_INLINE size_t sum_index(const hr_epilogue *e, size_t token, size_t row)
{
    return (row / HR_STRIP_ROWS * e->tokens + token) * HR_STRIP_ROWS + row % HR_STRIP_ROWS;
}

static void finish(const hr_epilogue *epilogue)
{
    const hr_epilogue e = *epilogue;
    for (size_t t = 0; t < e.tokens; t++) {
        float *out = e.out + t * e.stride;
        for (size_t row = 0; row < e.rows; row += HR_LANES) {
            const size_t at = sum_index(&e, t, row);
            vf value = vf_mul(vf_load(e.sums + at), vf_set(e.alpha));
            if (e.bias != NULL)
                value = vf_add(value, vf_load_some(e.bias + row, e.rows - row, 0));
            value = vf_activate(value, e.activation);
            if (e.factors != NULL)
                value = vf_mul(value, vf_load(e.factors + at));
            if (e.accumulate)
                value = vf_add(value, vf_load_some(out + row, e.rows - row, 0));
            vf_store_some(out + row, e.rows - row, value);
        }
    }
}

static void find_best(const hr_epilogue *e, size_t first_row, int32_t skip, hr_best *best)
{
    for (size_t t = 0; t < e->tokens; t++, best++) {
        for (size_t row = 0; row < e->rows; row += HR_LANES) {
            const float *logits = e->sums + sum_index(e, t, row);
            if (best->index != HR_NO_INDEX && !vf_any_not_less(vf_load(logits), vf_set(best->value)))
                continue;
            for (size_t i = 0; i < hr_min(HR_LANES, e->rows - row); i++) {
                const int32_t index = (int32_t)(first_row + row + i);
                if (isnan(logits[i]))
                    best->saw_nan = true;
                else if (index != skip)
                    hr_best_offer(best, logits[i], index);
            }
        }
    }
}
