/* The entries of the products, one copy of the bodies for each weight type. */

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
