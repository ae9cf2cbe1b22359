/* MXFP4 as a folder stores it: a tensor of codes and one of exponents, which become GGUF's blocks as they are read. */
#include "models/tensors.h"

#include <string.h>

#include "base/file.h"

enum { VALUES = 32, CODE_BYTES = VALUES / 2, HALF = CODE_BYTES / 2 };

typedef struct split_blocks {
    const uint8_t *codes, *exponents;
    size_t row_blocks;
} split_blocks;

/* Gives each of the 8 codes in 4 bytes a byte of its own. */
static uint64_t spread(const uint8_t *codes)
{
    uint32_t packed = 0;
    memcpy(&packed, codes, sizeof packed);
    uint64_t bits = (packed | (uint64_t)packed << 16) & 0x0000FFFF0000FFFFU;
    bits = (bits | bits << 8) & 0x00FF00FF00FF00FFU;
    return (bits | bits << 4) & 0x0F0F0F0F0F0F0F0FU;
}

/* In a folder, byte i holds values 2i and 2i + 1. In GGUF, it follows the exponent and holds i and i + 16. */
static void make_blocks(const void *recipe, size_t row, size_t first, size_t columns, uint8_t *to)
{
    const split_blocks *split = recipe;
    const size_t start = row * split->row_blocks + first / VALUES;
    const uint8_t *codes = split->codes + start * CODE_BYTES, *exponents = split->exponents + start;
    for (size_t b = 0; b < columns / VALUES; b++, codes += CODE_BYTES, to += 1 + CODE_BYTES) {
        const uint64_t out[] = {spread(codes) | spread(codes + HALF) << 4,
                                spread(codes + HALF / 2) | spread(codes + HALF + HALF / 2) << 4};
        to[0] = exponents[b];
        memcpy(to + 1, out, sizeof out);
    }
}

static void release_blocks(const void *recipe, size_t first_row, size_t rows)
{
    const split_blocks *split = recipe;
    const size_t start = first_row * split->row_blocks, count = rows * split->row_blocks;
    hr_mapping_release(split->codes + start * CODE_BYTES, count * CODE_BYTES);
    hr_mapping_release(split->exponents + start, count);
}

static const uint8_t *claim_bytes(hr_loader *loader, const char *name, const char *suffix, const size_t *shape,
                                  size_t dimensions, uint64_t bytes)
{
    const hr_tensor *tensor = hr_claim_tensor(loader, hr_expand_name(name, suffix, 0, "").text, shape, dimensions);
    if (tensor && (strcmp(tensor->type_name, "U8") != 0 || tensor->bytes != bytes))
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "tensor %s must be U8, with one byte for each of its values; download the model again",
                       tensor->name);
    return tensor && loader->status == HR_OK ? tensor->data : NULL;
}

bool hr_take_mxfp4(hr_loader *loader, const char *name, size_t stack, size_t rows, size_t columns, hr_matrix *matrix)
{
    if (columns % VALUES != 0)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "tensor %s_blocks holds blocks of %d values, but config.json calls for rows of %zu; check that "
                       "both belong to the same model",
                       name, VALUES, columns);
    const size_t shape[] = {stack, rows, columns / VALUES, CODE_BYTES};
    const uint64_t blocks = (uint64_t)stack * rows * shape[2];
    const uint8_t *codes = claim_bytes(loader, name, "_blocks", shape, 4, blocks * CODE_BYTES);
    const uint8_t *exponents = claim_bytes(loader, name, "_scales", shape, 3, blocks);
    split_blocks *recipe = hr_loader_alloc(loader, 1, sizeof *recipe);
    if (!recipe)
        return false;
    *recipe = (split_blocks){codes, exponents, shape[2]};
    *matrix = (hr_matrix){.type = hr_type_find(HR_MXFP4),
                          .rows = stack * rows,
                          .columns = columns,
                          .make = make_blocks,
                          .recipe = recipe,
                          .release = release_blocks};
    hr_count_tensor(loader, matrix->type, blocks * (1 + CODE_BYTES), blocks * VALUES);
    return true;
}
