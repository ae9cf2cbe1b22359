/* Products of 16-bit integers, which are twice as fast as those of floats. shorts.h says when a matrix takes them.
 *
 * A chunk of a row, be it of weights or of activations, is scaled to the Euclidean length SHORT_LENGTH and rounded. No
 * value is longer than its chunk, so each fits in 16 bits; and no sum of products passes the two lengths' product, so
 * each fits in 32. The error is about 1.4e-4 of the chunk's root mean square, which is less than that of f16.
 *
 * Layout: of each 32 columns, word i holds columns i and i + 16. A chunk of weights is [words, panels, lanes].
 * Order: a chunk's sum is an exact integer. The chunks are scaled and added from left to right. */

enum { SHORT_LENGTH = 32000 };

/* What one unit stands for. The floor covers squares that vanish, and a NaN or an overflow shows in the result. */
HR_INLINE float short_step(float squares)
{
    return sqrtf(squares + 1e-30F) / SHORT_LENGTH;
}

HR_INLINE vf short_pairs(vf low, vf high, vf inverse)
{
    const vi first = vi_bits(vf_fma(low, inverse, vf_set(rounder))),
             second = vi_bits(vf_fma(high, inverse, vf_set(rounder)));
    return vf_from_bits(vi_or(vi_and(first, vi_set(0xffff)), vi_left(second, 16)));
}

static void round_shorts(const float *x, size_t count, hr_shorts *out)
{
    vf low = vf_set(0), high = vf_set(0);
    for (size_t i = 0; i < count; i += HR_SHORT_GROUP) {
        low = vf_fma(vf_load(x + i), vf_load(x + i), low);
        high = vf_fma(vf_load(x + i + HR_LANES), vf_load(x + i + HR_LANES), high);
    }
    out->step = short_step(vf_sum_lanes(vf_add(low, high)));
    const vf inverse = vf_set(1 / out->step);
    for (size_t i = 0; i < count; i += HR_SHORT_GROUP)
        vf_store(out->pairs + i / 2, short_pairs(vf_load(x + i), vf_load(x + i + HR_LANES), inverse));
}

HR_INLINE uint8_t *short_chunk(const hr_packed *weight, size_t strip, size_t chunk)
{
    return weight->data + strip * weight->strip_bytes + chunk * HR_CHUNK * HR_STRIP_ROWS * sizeof(int16_t);
}

HR_INLINE float *short_steps(const hr_packed *weight, size_t strip, size_t chunk)
{
    return weight->short_steps + (strip * hr_ceil_div(weight->columns, HR_CHUNK) + chunk) * HR_STRIP_ROWS;
}

/* A chunk is read whole before it is written, and never lands past its old place. */
static void shorten_strip(const hr_packed *weight, size_t strip)
{
    for (size_t chunk = 0; chunk * HR_CHUNK < weight->columns; chunk++) {
        const size_t columns = hr_min(HR_CHUNK, weight->columns - chunk * HR_CHUNK);
        vf panels[HR_STRIP_PANELS][HR_CHUNK];
        for (size_t p = 0; p < HR_STRIP_PANELS; p++)
            decode_chunk(weight, strip, chunk, p, panels[p]);
        for (size_t p = 0; p < HR_STRIP_PANELS; p++) {
            float *steps = short_steps(weight, strip, chunk) + p * HR_LANES;
            vf squares = vf_set(0);
            for (size_t k = 0; k < columns; k++)
                squares = vf_fma(panels[p][k], panels[p][k], squares);
            vf_store(steps, squares);
            for (size_t lane = 0; lane < HR_LANES; lane++)
                steps[lane] = short_step(steps[lane]);
            const vf inverse = vf_div(vf_set(1), vf_load(steps));
            for (size_t word = 0; word < columns / 2; word++) {
                const vf *low = &panels[p][word + word / HR_LANES * HR_LANES];
                vf_store(short_chunk(weight, strip, chunk) + (word * HR_STRIP_PANELS + p) * CACHE_LINE,
                         short_pairs(low[0], low[HR_LANES], inverse));
            }
        }
    }
}

/* The weights of a tile, in one chunk. */
typedef struct short_panels {
    const uint8_t *words;
    size_t count; /* of words in a row */
    const float *steps;
} short_panels;

HR_INLINE void short_tile(size_t tokens, short_panels weights, const hr_shorts *x, float *sums)
{
    vi tile[FLOAT_TILE_TOKENS][TILE_PANELS];
    UNROLLED
    for (size_t t = 0; t < tokens; t++) {
        UNROLLED
        for (size_t p = 0; p < TILE_PANELS; p++)
            tile[t][p] = vi_set(0);
    }
    for (size_t k = 0; k < weights.count; k++) {
        vi words[TILE_PANELS];
        UNROLLED
        for (size_t p = 0; p < TILE_PANELS; p++)
            words[p] = vi_load(weights.words + (k * HR_STRIP_PANELS + p) * CACHE_LINE);
        UNROLLED
        for (size_t t = 0; t < tokens; t++) {
            UNROLLED
            for (size_t p = 0; p < TILE_PANELS; p++)
                tile[t][p] = vi_dot_pair(tile[t][p], words[p], &x[t].pairs[k]);
        }
    }
    UNROLLED
    for (size_t t = 0; t < tokens; t++) {
        UNROLLED
        for (size_t p = 0; p < TILE_PANELS; p++) {
            float *to = sums + t * HR_STRIP_ROWS + p * HR_LANES;
            const vf scaled = vf_mul(vf_from_int(tile[t][p]), vf_load(weights.steps + p * HR_LANES));
            vf_store(to, vf_fma(scaled, vf_set(x[t].step), vf_load(to)));
        }
    }
}

/* Runs tiles of `size` tokens for as long as they fit, and gives the first token that is left. */
HR_INLINE size_t short_tiles(size_t size, size_t first, size_t tokens, short_panels weights, const hr_shorts *x,
                             float *sums)
{
    for (; size <= FLOAT_TILE_TOKENS && first + size <= tokens; first += size) {
        for (size_t p = 0; p < HR_STRIP_PANELS; p += TILE_PANELS) {
            const short_panels some = {weights.words + p * CACHE_LINE, weights.count, weights.steps + p * HR_LANES};
            short_tile(size, some, x + first, sums + first * HR_STRIP_ROWS + p * HR_LANES);
        }
    }
    return first;
}

static void multiply_many_shorts(const hr_packed *weight, size_t strip, size_t chunk, const hr_shorts *x, size_t tokens,
                                 float *sums)
{
    const short_panels weights = {short_chunk(weight, strip, chunk),
                                  hr_min(HR_CHUNK, weight->columns - chunk * HR_CHUNK) / 2,
                                  short_steps(weight, strip, chunk)};
    size_t done = short_tiles(FLOAT_TILE_TOKENS, 0, tokens, weights, x, sums);
    done = short_tiles(4, done, tokens, weights, x, sums);
    short_tiles(1, done, tokens, weights, x, sums);
}
