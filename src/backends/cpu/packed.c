/* Packing matrices into strips. */
#include "backends/cpu/packed.h"

#include "backends/cpu/repack.h"
#include "base/file.h"
#include "base/os.h"
#include "formats/blocks.h"

enum { TASK_BYTES = HR_HUGE_PAGE }; /* so that two threads seldom fault on the same one */

typedef struct pack_job {
    const hr_matrix *matrices;
    const hr_packed *packed;
    size_t count;
    const uint8_t *memory;
} pack_job;

typedef uint32_t four_words __attribute__((vector_size(16)));
#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (four_words){__VA_ARGS__})
#endif

hr_packed hr_packed_describe(const hr_matrix *matrix)
{
    const hr_type type = matrix->type->type;
    const size_t blocks = hr_ceil_div(matrix->columns, (size_t)hr_layout_of(type).values);
    const size_t bytes = hr_size_mul(blocks, HR_STRIP_PANELS * hr_panel_block_bytes(type));
    return (hr_packed){
        .type = type,
        .rows = matrix->rows,
        .columns = matrix->columns,
        .strips = hr_ceil_div(matrix->rows, HR_STRIP_ROWS),
        .strip_bytes = hr_size_mul(hr_ceil_div(bytes, 64), 64),
    };
}

/* Four words of four rows become four vectors, each of one word. */
HR_INLINE void transpose_four(const uint8_t *from, size_t stride, four_words out[4])
{
    four_words rows[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        memcpy(&rows[i], from + i * stride, sizeof rows[i]);
    const four_words low01 = SHUFFLE(rows[0], rows[1], 0, 4, 1, 5);
    const four_words low23 = SHUFFLE(rows[2], rows[3], 0, 4, 1, 5);
    const four_words high01 = SHUFFLE(rows[0], rows[1], 2, 6, 3, 7);
    const four_words high23 = SHUFFLE(rows[2], rows[3], 2, 6, 3, 7);
    out[0] = SHUFFLE(low01, low23, 0, 1, 4, 5);
    out[1] = SHUFFLE(low01, low23, 2, 3, 6, 7);
    out[2] = SHUFFLE(high01, high23, 0, 1, 4, 5);
    out[3] = SHUFFLE(high01, high23, 2, 3, 6, 7);
}

/* Q5_0 and Q5_1 keep the fifth bit of column 4q + b at bit 4q + b. At bit 8b + q, one shift lines up a word's four. */
HR_INLINE four_words regroup_fifth_bits(four_words bits)
{
    four_words moved = {0};
#pragma GCC unroll 4
    for (int b = 0; b < 4; b++) {
        four_words spread = bits >> b & 0x11111111;
        spread = (spread | spread >> 3) & 0x03030303;
        spread = (spread | spread >> 6) & 0x000f000f;
        moved |= ((spread | spread >> 12) & 0xff) << 8 * b;
    }
    return moved;
}

/* One block of four rows. `to` is the panel's block, and `lane` that of the first row. */
HR_INLINE void pack_block(hr_type type, const uint8_t *from, size_t stride, uint8_t *to, size_t lane)
{
    const hr_layout layout = hr_layout_of(type);
    for (size_t h = 0; h < (size_t)layout.halves; h++)
        for (size_t row = 0; row < 4; row++)
            memcpy(to + (h * HR_LANES + lane + row) * 2, from + row * stride + layout.half_at + 2 * h, 2);
    for (size_t row = 0; type == HR_MXFP4 && row < 4; row++)
        to[lane + row] = from[row * stride];
    to += hr_panel_head_bytes(type) + lane * 4;
    for (int next = 0; next < layout.words; next += 4) {
        const int first = next + 4 <= layout.words ? next : layout.words - 4; /* the last four may overlap */
        four_words words[4];
        transpose_four(from + layout.word_at + 4 * first, stride, words);
        if ((type == HR_Q5_0 || type == HR_Q5_1) && first == 0)
            words[0] = regroup_fifth_bits(words[0]);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            words[i] ^= type == HR_Q8_0 ? 0x80808080U : 0; /* codes are unsigned, with an offset */
            memcpy(to + (first + i) * HR_LANES * 4, &words[i], sizeof words[i]);
        }
    }
}

/* Likewise. The scale makes up for reading the codes as f16. */
HR_INLINE void pack_fp8_block(const uint8_t *from, size_t stride, uint8_t *to, size_t lane)
{
    for (size_t row = 0; row < 4; row++) {
        float scale = 0;
        memcpy(&scale, from + row * stride + offsetof(hr_fp8_block, scale), sizeof scale);
        scale *= 256;
        memcpy(to + (lane + row) * sizeof scale, &scale, sizeof scale);
    }
    to += HR_LANES * sizeof(float) + lane;
    for (size_t first = 0; first < HR_SMALL_BLOCK; first += 16) {
        four_words rows[4];
        for (size_t row = 0; row < 4; row++)
            memcpy(&rows[row], from + row * stride + first, sizeof rows[row]);
#pragma GCC unroll 4
        for (size_t b = 0; b < 4; b++) {
            const four_words columns = (rows[0] >> 8 * b & 0xff) | (rows[1] >> 8 * b & 0xff) << 8 |
                                       (rows[2] >> 8 * b & 0xff) << 16 | rows[3] >> 8 * b << 24;
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++)
                memcpy(to + (first + 4 * i + b) * HR_LANES, &(uint32_t){columns[i]}, 4);
        }
    }
}

HR_INLINE void pack_block_panel(hr_type type, const hr_matrix *panel, uint8_t *to)
{
    enum { LARGEST_BLOCK = 256 };
    const size_t block_bytes = panel->type->block_bytes;
    const size_t blocks = hr_ceil_div(panel->columns, (size_t)hr_layout_of(type).values);
    for (size_t b = 0; b < blocks; b++, to += HR_STRIP_PANELS * hr_panel_block_bytes(type)) {
        for (size_t lane = 0; lane < panel->rows; lane += 4) {
            const uint8_t *from = panel->data + lane * panel->stride + b * block_bytes;
            size_t stride = panel->stride;
            uint8_t padded[4][LARGEST_BLOCK];
            if (lane + 4 > panel->rows || hr_layout_of(type).is_repacked) {
                for (size_t row = 0; row < 4; row++) {
                    if (lane + row >= panel->rows)
                        memset(padded[row], 0, sizeof padded[row]);
                    else if (hr_layout_of(type).is_repacked)
                        hr_repack(type, from + row * stride, padded[row]);
                    else
                        memcpy(padded[row], from + row * stride, block_bytes);
                }
                from = (const uint8_t *)padded;
                stride = LARGEST_BLOCK;
            }
            if (type == HR_FP8)
                pack_fp8_block(from, stride, to, lane);
            else
                pack_block(type, from, stride, to, lane);
        }
    }
}

/* Where a float lies in its panel. Two bf16 values share a word, as the bf16 dot products want them. */
HR_INLINE size_t float_place(hr_type type, size_t lane, size_t column)
{
    const size_t block = column / 2 * HR_STRIP_PANELS * hr_panel_block_bytes(type);
    if (type == HR_BF16)
        return block + lane * 4 + column % 2 * 2;
    return block + (column % 2 * HR_LANES + lane) * (type == HR_F32 ? 4 : 2);
}

HR_INLINE void pack_float_panel(hr_type type, const hr_matrix *panel, uint8_t *to)
{
    const size_t size = type == HR_F32 ? 4 : 2;
    const size_t per_word = 4 / size;
    size_t column = 0;
    if (type != HR_F16 && !panel->transposed && panel->rows == HR_LANES) {
        for (; column + 4 * per_word <= panel->columns; column += 4 * per_word) {
            for (size_t lane = 0; lane < HR_LANES; lane += 4) {
                four_words words[4];
                transpose_four(panel->data + lane * panel->stride + column * size, panel->stride, words);
#pragma GCC unroll 4
                for (size_t i = 0; i < 4; i++)
                    memcpy(to + float_place(type, lane, column + i * per_word), &words[i], sizeof words[i]);
            }
        }
    }
    const size_t row_step = panel->transposed ? size : panel->stride;
    const size_t column_step = panel->transposed ? panel->stride : size;
    const size_t rows = panel->rows;
    for (; column < panel->columns; column++) {
        const uint8_t *from = panel->data + column * column_step;
#pragma GCC unroll 4
        for (size_t lane = 0; lane < rows; lane++)
            memcpy(to + float_place(type, lane, column), from + lane * row_step, size);
    }
}

static void pack_panel(const hr_matrix *panel, uint8_t *to)
{
#define PACK(type, ...)                        \
    case type:                                 \
        if (hr_layout_of(type).values == 2)    \
            pack_float_panel(type, panel, to); \
        else                                   \
            pack_block_panel(type, panel, to); \
        break;
    switch (panel->type->type) {
        HR_FLOAT_TYPES(PACK)
        HR_BLOCK_TYPES(PACK)
    default:
        pack_block_panel(panel->type->type, panel, to);
    }
}

/* A made panel passes through the stack, some columns at a time. */
static void pack_made_panel(const hr_matrix *panel, const hr_packed *packed, uint8_t *to)
{
    enum { COLUMNS = 1024 };
    uint8_t made[HR_LANES][COLUMNS * sizeof(float)];
    for (size_t first = 0; first < panel->columns; first += COLUMNS) {
        const hr_matrix part = {panel->type, made[0], panel->rows, hr_min(COLUMNS, panel->columns - first),
                                sizeof made[0]};
        for (size_t row = 0; row < part.rows; row++)
            hr_matrix_read_row(panel, row, first, part.columns, made[row]);
        pack_panel(&part, to + first / (size_t)hr_layout_of(packed->type).values * HR_STRIP_PANELS *
                                   hr_panel_block_bytes(packed->type));
    }
}

static void pack_strips(const hr_matrix *matrix, const hr_packed *packed, size_t first, size_t end)
{
    const size_t end_row = hr_min(end * HR_STRIP_ROWS, matrix->rows);
    for (size_t row = first * HR_STRIP_ROWS; row < end_row; row += HR_LANES) {
        const hr_matrix panel = hr_matrix_rows(matrix, row, hr_min(HR_LANES, end_row - row));
        uint8_t *to = packed->data + row / HR_STRIP_ROWS * packed->strip_bytes +
                      row / HR_LANES % HR_STRIP_PANELS * hr_panel_block_bytes(packed->type);
        if (panel.make)
            pack_made_panel(&panel, packed, to);
        else
            pack_panel(&panel, to);
    }
    const hr_matrix done = hr_matrix_rows(matrix, first * HR_STRIP_ROWS, end_row - first * HR_STRIP_ROWS);
    hr_matrix_release(&done);
}

/* Packs the strips that start in one stretch of the memory. */
static void pack_task(void *argument, size_t index, size_t thread)
{
    (void)thread;
    const pack_job *job = argument;
    const size_t from = index * TASK_BYTES;
    size_t i = 0; /* the last matrix that starts no later, among what may be tens of thousands */
    for (size_t count = job->count; count > 1; count -= count / 2)
        i += job->packed[i + count / 2].data <= job->memory + from ? count / 2 : 0;
    for (; i < job->count; i++) {
        const hr_packed *packed = &job->packed[i];
        if (packed->strips == 0)
            continue;
        const size_t start = (size_t)(packed->data - job->memory);
        if (start >= from + TASK_BYTES)
            break;
        const size_t first = from > start ? hr_ceil_div(from - start, packed->strip_bytes) : 0;
        const size_t end = hr_min(hr_ceil_div(from + TASK_BYTES - start, packed->strip_bytes), packed->strips);
        if (first < end)
            pack_strips(&job->matrices[i], packed, first, end);
    }
}

void hr_pack(hr_pool *pool, const hr_matrix *matrices, hr_packed *packed, size_t count, uint8_t *memory)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        packed[i].data = memory + bytes;
        bytes += hr_packed_bytes(&packed[i]);
    }
    pack_job job = {matrices, packed, count, memory};
    hr_pool_run(pool, pack_task, &job, hr_ceil_div(bytes, TASK_BYTES));
}
