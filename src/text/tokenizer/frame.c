/* The tokens that go round one text or a pair, for a model that embeds or scores them. */
#include "text/tokenizer/pipeline.h"

#define PAIR_KEY "tokenizer.ggml.pair_frame"

/* In PAIR_KEY, what stands between the ids. */
enum { FIRST_TEXT = -1, SECOND_TEXT = -2, SECOND_TYPE = -3, MAX_ITEMS = 3 * HR_MAX_AFFIX + 3 };

static size_t list_items(const hr_pair_frame *pair, int32_t items[MAX_ITEMS])
{
    size_t count = 0;
    for (size_t i = 0; i < pair->before.count; i++)
        items[count++] = pair->before.ids[i];
    items[count++] = FIRST_TEXT;
    for (size_t i = 0; i <= pair->between.count; i++) {
        if (pair->is_typed && i == pair->first_type)
            items[count++] = SECOND_TYPE;
        items[count++] = i < pair->between.count ? pair->between.ids[i] : SECOND_TEXT;
    }
    for (size_t i = 0; i < pair->after.count; i++)
        items[count++] = pair->after.ids[i];
    return count;
}

/* Building a frame from its items in turn */

void hr_pair_add_type(hr_pair_frame *pair, int64_t type)
{
    if (type == 1 && !pair->is_typed && pair->texts == 1) {
        pair->is_typed = true;
        pair->first_type = pair->between.count;
    }
    pair->is_faulty |= type != pair->is_typed;
}

void hr_pair_add_text(hr_pair_frame *pair, bool is_second)
{
    pair->is_faulty |= pair->texts++ != is_second;
}

void hr_pair_add_token(hr_pair_frame *pair, const hr_vocabulary *vocabulary, int64_t id)
{
    hr_affix *affix = pair->texts == 0 ? &pair->before : pair->texts == 1 ? &pair->between : &pair->after;
    if (affix->count < HR_MAX_AFFIX && hr_vocabulary_has(vocabulary, id))
        affix->ids[affix->count++] = (int32_t)id;
    else
        pair->is_faulty = true;
}

/* GGUF */

/* As llama.cpp frames a query and a document. Only WordPiece's models have types. */
static hr_pair_frame usual_pair(const hr_tokenizer *tokenizer)
{
    return (hr_pair_frame){tokenizer->before, tokenizer->after,
                           tokenizer->after,  .first_type = tokenizer->after.count,
                           .texts = 2,        .is_typed = tokenizer->wordpiece.is_used};
}

void hr_pair_read_gguf(hr_tokenizer *tokenizer, const hr_source *source)
{
    const hr_gguf_value *items = hr_source_value(source, PAIR_KEY);
    tokenizer->pair = items == NULL ? usual_pair(tokenizer) : (hr_pair_frame){0};
    int64_t item = 0;
    for (size_t i = 0; hr_gguf_integer(items, i, &item); i++) {
        if (item == SECOND_TYPE)
            hr_pair_add_type(&tokenizer->pair, 1);
        else if (item == FIRST_TEXT || item == SECOND_TEXT)
            hr_pair_add_text(&tokenizer->pair, item == SECOND_TEXT);
        else
            hr_pair_add_token(&tokenizer->pair, &tokenizer->vocabulary, item);
    }
}

static bool is_usable(const hr_pair_frame *pair)
{
    return !pair->is_faulty && pair->texts == 2;
}

void hr_tokenizer_export_pair(const hr_tokenizer *tokenizer, hr_gguf_metadata *metadata)
{
    const hr_pair_frame usual = usual_pair(tokenizer);
    int32_t items[MAX_ITEMS] = {FIRST_TEXT}, usual_items[MAX_ITEMS];
    const size_t count = is_usable(&tokenizer->pair) ? list_items(&tokenizer->pair, items) : 1;
    if (count != list_items(&usual, usual_items) || memcmp(items, usual_items, count * sizeof *items) != 0)
        hr_gguf_put_array(metadata, PAIR_KEY, HR_GGUF_I32, items, count);
}

/* Framing */

size_t hr_tokenizer_frame_size(const hr_tokenizer *tokenizer, bool is_pair)
{
    const hr_pair_frame *pair = &tokenizer->pair;
    return is_pair ? pair->before.count + pair->between.count + pair->after.count
                   : tokenizer->before.count + tokenizer->after.count;
}

size_t hr_tokenizer_opening_size(const hr_tokenizer *tokenizer)
{
    return tokenizer->before.count;
}

void hr_tokenizer_append_end(hr_tokenizer *tokenizer)
{
    if (tokenizer->after.count > 0 || tokenizer->eos == HR_NO_TOKEN)
        return;
    tokenizer->after = (hr_affix){{tokenizer->eos}, 1};
    /* As transformers then frames a pair: like two single texts. */
    tokenizer->pair = (hr_pair_frame){tokenizer->before, tokenizer->after, tokenizer->after, .texts = 1};
    for (size_t i = 0; i < tokenizer->before.count; i++)
        hr_pair_add_token(&tokenizer->pair, &tokenizer->vocabulary, tokenizer->before.ids[i]);
    hr_pair_add_text(&tokenizer->pair, true);
}

static void append(hr_tokens *out, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out->ids[out->count++] = ids[i];
}

hr_status hr_tokenizer_frame(const hr_tokenizer *tokenizer, const hr_tokens *first, const hr_tokens *second,
                             hr_tokens *out, size_t *second_type, hr_error *error)
{
    const hr_pair_frame single = {.before = tokenizer->before, .after = tokenizer->after};
    const hr_pair_frame *frame = second != NULL ? &tokenizer->pair : &single;
    if (second != NULL && !is_usable(frame))
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "the tokenizer's frame for a pair of texts is not supported: it must hold the first text and "
                       "then the second, with token types that rise from 0 to at most 1 between them");
    const size_t texts = first->count + (second != NULL ? second->count : 0);
    if (!HR_GROW(out->ids, out->capacity, out->count + texts + hr_tokenizer_frame_size(tokenizer, second != NULL)))
        return hr_fail_memory(error);
    append(out, frame->before.ids, frame->before.count);
    append(out, first->ids, first->count);
    append(out, frame->between.ids, frame->between.count);
    if (second != NULL)
        append(out, second->ids, second->count);
    append(out, frame->after.ids, frame->after.count);
    *second_type = frame->is_typed ? frame->before.count + first->count + frame->first_type : 0;
    return HR_OK;
}
