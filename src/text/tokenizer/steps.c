/* Runs the primitive steps. A step that rewrites also carries over which bytes came from a message. */
#include "text/tokenizer/steps.h"

#include "base/numbers.h"
#include "base/utf8.h"

static bool keep_string(hr_arena *arena, hr_span *span)
{
    span->text = hr_arena_string(arena, span->length == 0 ? "" : span->text, span->length);
    return span->text != NULL;
}

hr_status hr_steps_add(hr_steps *steps, hr_step step, hr_error *error)
{
    if (steps->count == HR_MAX_STEPS)
        return hr_fail(error, HR_ERROR_LIMIT, "there are more than %d steps", HR_MAX_STEPS);
    if (!keep_string(&steps->strings, &step.pattern.source) || !keep_string(&steps->strings, &step.text))
        return hr_fail_memory(error);
    if (step.is_regex)
        HR_TRY(hr_pattern_compile(&step.pattern, error));
    steps->items[steps->count++] = step;
    return HR_OK;
}

hr_status hr_steps_add_isolate(hr_steps *steps, const char *regex, hr_error *error)
{
    return hr_steps_add(steps, (hr_step){HR_STEP_SPLIT, {hr_span_of(regex)}, .is_regex = true}, error);
}

hr_status hr_steps_add_space_mark(hr_steps *steps, hr_span mark, hr_error *error)
{
    return hr_steps_add(steps, (hr_step){HR_STEP_REPLACE, {hr_span_of(" ")}, .text = mark}, error);
}

void hr_steps_close(hr_steps *steps)
{
    for (size_t i = 0; i < steps->count; i++)
        hr_pattern_close(&steps->items[i].pattern);
    hr_arena_free(&steps->strings);
}

void hr_rewritten_free(hr_rewritten *rewritten)
{
    hr_bytes_free(&rewritten->text);
    hr_bytes_free(&rewritten->literal);
}

/* Rewriting */

static void append_unchanged(hr_rewritten *out, hr_span text)
{
    hr_bytes_append(&out->text, text.text, text.length);
    if (text.literal != NULL)
        hr_bytes_append(&out->literal, text.literal, text.length);
}

/* Marks the bytes that were just written for `source`. At either end, those that did not change keep their marks;
 * the others are a message's if any of `source` is. */
static void mark_written(hr_rewritten *out, hr_span source)
{
    if (source.literal == NULL || out->text.failed || out->literal.failed)
        return;
    const char *written = out->text.data + out->literal.length;
    const size_t length = out->text.length - out->literal.length, shorter = hr_min(length, source.length);
    size_t head = 0, tail = 0;
    while (head < shorter && written[head] == source.text[head])
        head++;
    while (head + tail < shorter && written[length - 1 - tail] == source.text[source.length - 1 - tail])
        tail++;
    const char mark = hr_span_has_literal(source) ? 1 : 0;
    hr_bytes_append(&out->literal, source.literal, head);
    for (size_t i = head + tail; i < length; i++)
        hr_bytes_append_byte(&out->literal, mark);
    hr_bytes_append(&out->literal, source.literal + source.length - tail, tail);
}

static hr_status check_growth(const hr_rewritten *out, const hr_searcher *searcher, hr_error *error)
{
    if (out->text.length > searcher->growth_limit)
        return hr_fail(error, HR_ERROR_LIMIT, "the tokenizer's rules blow the text up to more than %zu bytes",
                       searcher->growth_limit);
    return out->text.failed || out->literal.failed ? hr_fail_memory(error) : HR_OK;
}

typedef struct replacing {
    const hr_step *step;
    const hr_searcher *searcher;
    hr_span text;
    hr_rewritten *out;
    hr_error *error;
} replacing;

static hr_status replace_segment(void *user, size_t start, size_t end, bool is_match)
{
    const replacing *job = user;
    const hr_span segment = hr_span_part(job->text, start, end);
    if (is_match) {
        hr_bytes_append(&job->out->text, job->step->text.text, job->step->text.length);
        mark_written(job->out, segment);
    } else {
        append_unchanged(job->out, segment);
    }
    return check_growth(job->out, job->searcher, job->error);
}

static void rewrite_characters(const hr_step *step, hr_span text, hr_rewritten *out)
{
    while (text.length > 0) {
        const hr_span chunk = hr_span_part(text, 0, hr_unicode_chunk(text));
        if (step->kind == HR_STEP_LOWERCASE)
            hr_unicode_lowercase(chunk, &out->text);
        else if (chunk.length > 1)
            hr_unicode_normalize(chunk, step->form, &out->text);
        else
            hr_bytes_append_byte(&out->text, chunk.text[0]);
        mark_written(out, chunk);
        text = hr_span_part(text, chunk.length, text.length);
    }
}

static void spell_bytes(hr_span text, hr_rewritten *out)
{
    for (size_t i = 0; i < text.length; i++) {
        hr_utf8_append(&out->text, hr_byte_to_printable((uint8_t)text.text[i]));
        mark_written(out, hr_span_part(text, i, i + 1));
    }
}

static void map_characters(hr_character_map *map, hr_span text, hr_rewritten *out)
{
    for (size_t at = 0, length = 0; at < text.length; at += length) {
        int32_t code = 0;
        length = hr_utf8_decode(text.text + at, text.length - at, &code);
        map(code, &out->text);
        mark_written(out, hr_span_part(text, at, at + length));
    }
}

static bool wants_prefix(const hr_step *step, hr_span text)
{
    if (text.length == 0 || (step->prefix == HR_PREFIX_FIRST_IF_MISSING && !text.opens_text))
        return false;
    return step->prefix == HR_PREFIX_ALWAYS || !hr_span_starts(text, step->text);
}

static void start_writing(hr_bytes *bytes)
{
    hr_bytes_append_text(bytes, "");
    if (!bytes->failed)
        hr_bytes_truncate(bytes, 0);
}

hr_status hr_step_rewrite(const hr_step *step, hr_searcher *searcher, hr_rewritten *storage, hr_span *text,
                          hr_error *error)
{
    start_writing(&storage->text);
    if (text->literal != NULL)
        start_writing(&storage->literal);
    switch (step->kind) {
    case HR_STEP_STRIP_START:
        *text = hr_span_part(*text, hr_unicode_leading_space(*text), text->length);
        return HR_OK;
    case HR_STEP_STRIP_END:
        text->length -= hr_unicode_trailing_space(*text);
        return HR_OK;
    case HR_STEP_PREFIX:
        if (!wants_prefix(step, *text))
            return HR_OK;
        hr_bytes_append(&storage->text, step->text.text, step->text.length);
        mark_written(storage, hr_span_part(*text, 0, 0));
        append_unchanged(storage, *text);
        break;
    case HR_STEP_REPLACE:
        HR_TRY(hr_pattern_segments(&step->pattern, searcher, *text, replace_segment,
                                   &(replacing){step, searcher, *text, storage, error}, error));
        break;
    case HR_STEP_BYTE_LEVEL:
        spell_bytes(*text, storage);
        break;
    case HR_STEP_MAP:
        map_characters(step->map, *text, storage);
        break;
    default:
        rewrite_characters(step, *text, storage);
    }
    HR_TRY(check_growth(storage, searcher, error));
    text->text = storage->text.data;
    text->length = storage->text.length;
    if (text->literal != NULL)
        text->literal = (const uint8_t *)storage->literal.data;
    return HR_OK;
}

hr_status hr_steps_rewrite(const hr_steps *steps, hr_searcher *searcher, hr_rewritten *storage, hr_span *text,
                           hr_error *error)
{
    for (size_t i = 0; i < steps->count && text->length > 0; i++)
        HR_TRY(hr_step_rewrite(&steps->items[i], searcher, &storage[i], text, error));
    return HR_OK;
}

/* Splitting */

typedef struct splitting {
    const hr_step *step;
    hr_span text;
    size_t start; /* of the piece that is being gathered */
    bool after_match;
    hr_piece_visitor *visit;
    void *user;
} splitting;

static bool joins_piece(hr_split_rule rule, bool after_match, bool is_match)
{
    switch (rule) {
    case HR_SPLIT_WITH_PREVIOUS:
        return is_match && !after_match;
    case HR_SPLIT_WITH_NEXT:
        return after_match && !is_match;
    case HR_SPLIT_CONTIGUOUS:
        return is_match == after_match;
    default:
        return false;
    }
}

static hr_status end_piece(splitting *job, size_t end)
{
    const hr_span piece = hr_span_part(job->text, job->start, end);
    job->start = end;
    return piece.length == 0 ? HR_OK : job->visit(job->user, piece);
}

static hr_status split_segment(void *user, size_t start, size_t end, bool is_match)
{
    splitting *job = user;
    is_match = is_match != job->step->invert;
    if (!joins_piece(job->step->split, job->after_match, is_match))
        HR_TRY(end_piece(job, start));
    if (is_match && job->step->split == HR_SPLIT_REMOVED)
        job->start = end;
    job->after_match = is_match;
    return HR_OK;
}

hr_status hr_step_split(const hr_step *step, hr_searcher *searcher, hr_span text, hr_piece_visitor *visit, void *user,
                        hr_error *error)
{
    splitting job = {.step = step, .text = text, .visit = visit, .user = user};
    HR_TRY(hr_pattern_segments(&step->pattern, searcher, text, split_segment, &job, error));
    return end_piece(&job, text.length);
}
