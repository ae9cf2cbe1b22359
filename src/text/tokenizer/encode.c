/* Text to tokens. Each piece goes through the whole pipeline before the next is cut, so no list of pieces is kept. */
#include "base/utf8.h"
#include "text/tokenizer/pipeline.h"

typedef struct encoder {
    const hr_tokenizer *tokenizer;
    bool parse_control;
    hr_tokens *out;
    hr_error *error;
    hr_searcher searcher;
    hr_bpe_work work;
    hr_rewritten normalized[HR_MAX_STEPS], pre_tokenized[HR_MAX_STEPS];
} encoder;

/* A place in the pre-tokenizer. */
typedef struct stage {
    encoder *encoder;
    size_t step;
} stage;

static hr_status encode_from_stage(void *user, hr_span text)
{
    const stage *from = user;
    encoder *e = from->encoder;
    const hr_steps *steps = &e->tokenizer->pre_tokenizer;
    for (size_t i = from->step; i < steps->count && text.length > 0; i++) {
        if (steps->items[i].kind == HR_STEP_SPLIT)
            return hr_step_split(&steps->items[i], &e->searcher, text, encode_from_stage, &(stage){e, i + 1}, e->error);
        HR_TRY(hr_step_rewrite(&steps->items[i], &e->searcher, &e->pre_tokenized[i], &text, e->error));
    }
    if (text.length == 0)
        return HR_OK;
    if (e->tokenizer->wordpiece.is_used)
        return hr_wordpiece_encode(&e->tokenizer->wordpiece, &e->tokenizer->vocabulary, text, e->out, e->error);
    return hr_bpe_encode(&e->tokenizer->bpe, &e->tokenizer->vocabulary, &e->work, text, e->out, e->error);
}

static hr_status encode_words(encoder *e, hr_span text)
{
    text.literal = NULL;
    return encode_from_stage(&(stage){e, 0}, text);
}

/* Writes the tokens of `set` that are in `text`, and hands what lies between them to `encode_rest`. */
static hr_status encode_around(encoder *e, const hr_added_set *set, hr_span text,
                               hr_status (*encode_rest)(encoder *, hr_span))
{
    size_t done = 0;
    hr_added_match match;
    while (hr_added_find(set, &e->tokenizer->vocabulary, e->parse_control, text, done, &match)) {
        HR_TRY(encode_rest(e, hr_span_part(text, done, match.start)));
        HR_TRY(hr_tokens_append(e->out, match.id, e->error));
        done = match.end;
    }
    return encode_rest(e, hr_span_part(text, done, text.length));
}

static hr_status encode_normalized(encoder *e, hr_span text)
{
    const hr_added_set *added = &e->tokenizer->added_normalized;
    if (added->count == 0)
        text.literal = NULL;
    HR_TRY(hr_steps_rewrite(&e->tokenizer->normalizer, &e->searcher, e->normalized, &text, e->error));
    return encode_around(e, added, text, encode_words);
}

/* Puts `affix` at the start or the end of the tokens from `first` on, unless it is there already. */
static hr_status add_affix(hr_tokens *tokens, size_t first, const hr_affix *affix, bool at_start, hr_error *error)
{
    const size_t bytes = affix->count * sizeof *affix->ids;
    if (bytes == 0 || (tokens->count - first >= affix->count &&
                       memcmp(tokens->ids + (at_start ? first : tokens->count - affix->count), affix->ids, bytes) == 0))
        return HR_OK;
    if (!HR_GROW(tokens->ids, tokens->capacity, tokens->count + affix->count))
        return hr_fail_memory(error);
    const size_t at = at_start ? first : tokens->count;
    memmove(tokens->ids + at + affix->count, tokens->ids + at, (tokens->count - at) * sizeof *tokens->ids);
    memcpy(tokens->ids + at, affix->ids, bytes);
    tokens->count += affix->count;
    return HR_OK;
}

static hr_status encode_text(encoder *e, hr_span text, bool add_special)
{
    const size_t first = e->out->count;
    HR_TRY(hr_searcher_open(&e->searcher, text.length, e->error));
    HR_TRY(encode_around(e, &e->tokenizer->added, text, encode_normalized));
    if (!add_special)
        return HR_OK;
    /* One token may serve as both BOS and EOS, and then counts for only one of them. */
    HR_TRY(add_affix(e->out, first, &e->tokenizer->before, true, e->error));
    return add_affix(e->out, first + e->tokenizer->before.count, &e->tokenizer->after, false, e->error);
}

hr_status hr_tokenizer_encode(const hr_tokenizer *tokenizer, const char *text, size_t length,
                              const hr_encode_options *options, hr_tokens *tokens, hr_error *error)
{
    const hr_span whole = {length == 0 ? "" : text, length, options->literal, .opens_text = true};
    const size_t valid = hr_utf8_valid_length(whole.text, length), first = tokens->count;
    if (valid < length)
        return hr_fail(error, HR_ERROR_FORMAT, "the text is not UTF-8 (byte 0x%02X at offset %zu); convert it to UTF-8",
                       (unsigned)(uint8_t)text[valid], valid);

    encoder e = {.tokenizer = tokenizer, .parse_control = options->parse_special, .out = tokens, .error = error};
    const hr_status status = encode_text(&e, whole, options->add_special);
    if (status != HR_OK)
        tokens->count = first;
    hr_searcher_close(&e.searcher);
    hr_bpe_work_free(&e.work);
    for (size_t i = 0; i < HR_MAX_STEPS; i++) {
        hr_rewritten_free(&e.normalized[i]);
        hr_rewritten_free(&e.pre_tokenized[i]);
    }
    return status;
}
