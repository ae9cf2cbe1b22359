/* BertNormalizer and BertPreTokenizer, as steps that rewrite one character at a time. */
#include <stdlib.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "text/tokenizer/wordpiece.h"

typedef struct range {
    int32_t first, last;
} range;

static int compare_with_range(const void *key, const void *item)
{
    const int32_t code = *(const int32_t *)key;
    const range *r = item;
    return (code > r->last) - (code < r->first);
}

#define IS_IN(code, ranges) (bsearch(&(code), ranges, HR_COUNT(ranges), sizeof(range), compare_with_range) != NULL)

/* For BERT, `tokenizers` has a table that is much older than utf8proc's. In these ranges it knows no mark, control or
 * punctuation. A test holds every character to it. */
static const range too_new[] = {
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8e2},     {0x9fd, 0x9fe},     {0xa76, 0xa76},
    {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},     {0xc77, 0xc77},     {0xc84, 0xc84},
    {0xd00, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},
    {0x180f, 0x1886},   {0x1abf, 0x1ace},   {0x1b4e, 0x1b4f},   {0x1b7d, 0x1b7f},   {0x1df6, 0x1dfb},
    {0x2e43, 0x2e5d},   {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},   {0xa9bd, 0xa9bd},
    {0x10d24, 0x10f89}, {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111cf, 0x111cf}, {0x1123e, 0x11241},
    {0x1133b, 0x1133b}, {0x113bb, 0x1145e}, {0x11660, 0x1166c}, {0x116b9, 0x116b9}, {0x1182f, 0x11fff},
    {0x12ff1, 0x1612f}, {0x16d6d, 0x16f4f}, {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e5ff},
    {0x1e944, 0x1e95f},
};

static utf8proc_category_t category_of(int32_t code)
{
    /* Unicode has moved these four since. */
    if (code == 0x1734 || code == 0x1171e)
        return UTF8PROC_CATEGORY_MN;
    if (code == 0x166d || code == 0x111c9)
        return UTF8PROC_CATEGORY_PO;
    return code >= too_new[0].first && IS_IN(code, too_new) ? UTF8PROC_CATEGORY_CN : utf8proc_category(code);
}

static void clean(int32_t code, hr_bytes *out)
{
    const utf8proc_category_t category = category_of(code);
    const bool is_control = category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
                            category == UTF8PROC_CATEGORY_CO || code == 0xfffd;
    if (!is_control || code == '\t' || code == '\n' || code == '\r')
        hr_utf8_append(out, hr_unicode_is_space(code) ? ' ' : code);
}

static void append_apart(int32_t code, bool apart, hr_bytes *out)
{
    if (apart)
        hr_bytes_append_byte(out, ' ');
    hr_utf8_append(out, code);
    if (apart)
        hr_bytes_append_byte(out, ' ');
}

static void space_han(int32_t code, hr_bytes *out)
{
    /* Extension E starts at U+2B820, but `tokenizers` starts it at U+2B920. */
    static const range han[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
                                {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
    append_apart(code, code >= han[0].first && IS_IN(code, han), out);
}

static void drop_accent(int32_t code, hr_bytes *out)
{
    if (category_of(code) != UTF8PROC_CATEGORY_MN)
        hr_utf8_append(out, code);
}

/* Leaves a space wherever a word ends. */
static void space_words(int32_t code, hr_bytes *out)
{
    const utf8proc_category_t category = category_of(code);
    const utf8proc_category_t last =
        code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO; /* ASCII's symbols too */
    append_apart(hr_unicode_is_space(code) ? ' ' : code, category >= UTF8PROC_CATEGORY_PC && category <= last, out);
}

static hr_status add_map(hr_steps *steps, hr_character_map *map, hr_error *error)
{
    return hr_steps_add(steps, (hr_step){HR_STEP_MAP, .map = map}, error);
}

hr_status hr_steps_add_bert_normalizer(hr_steps *steps, hr_bert_normalizer options, hr_error *error)
{
    if (options.cleans)
        HR_TRY(add_map(steps, clean, error));
    if (options.spaces_han)
        HR_TRY(add_map(steps, space_han, error));
    if (options.strips_accents) {
        HR_TRY(hr_steps_add(steps, (hr_step){HR_STEP_NORMALIZE, .form = HR_NFD}, error));
        HR_TRY(add_map(steps, drop_accent, error));
    }
    return options.lowercases ? hr_steps_add(steps, (hr_step){HR_STEP_LOWERCASE}, error) : HR_OK;
}

hr_status hr_steps_add_bert_words(hr_steps *steps, hr_error *error)
{
    HR_TRY(add_map(steps, space_words, error));
    return hr_steps_add(steps, (hr_step){HR_STEP_SPLIT, {hr_span_of(" ")}, .split = HR_SPLIT_REMOVED}, error);
}

/* Moves past the step at `*at`, if it is this one. */
static bool passes(const hr_steps *steps, size_t *at, hr_step wanted)
{
    const hr_step *step = steps->items + *at;
    if (*at == steps->count || step->kind != wanted.kind || step->map != wanted.map || step->form != wanted.form)
        return false;
    ++*at;
    return true;
}

bool hr_steps_are_bert_normalizer(const hr_steps *steps, hr_bert_normalizer *options)
{
    size_t at = 0;
    options->cleans = passes(steps, &at, (hr_step){HR_STEP_MAP, .map = clean});
    options->spaces_han = passes(steps, &at, (hr_step){HR_STEP_MAP, .map = space_han});
    options->strips_accents = passes(steps, &at, (hr_step){HR_STEP_NORMALIZE, .form = HR_NFD});
    if (options->strips_accents && !passes(steps, &at, (hr_step){HR_STEP_MAP, .map = drop_accent}))
        return false;
    options->lowercases = passes(steps, &at, (hr_step){HR_STEP_LOWERCASE});
    return at == steps->count;
}

bool hr_steps_are_bert_words(const hr_steps *steps)
{
    return steps->count == 2 && steps->items[0].map == space_words;
}
