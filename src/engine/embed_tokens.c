/* From the texts of a call to tokens: the prompt, the model's limit, the tokenizer's frame, and the rows to pool. */
#include <stdlib.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "engine/embed.h"
#include "text/tokenizer/unicode.h"

enum { SHOWN_BYTES = 40 }; /* of a text, in an error */

typedef struct writer {
    const hr_model *model;
    const hr_pooling *pooling;
    const hr_embed_call *call;
    hr_error *error;
    hr_span prompt;
    bool prompt_is_users;
    size_t prompt_rows; /* those that are not pooled */

    hr_bytes text, literal;
    hr_tokens first, second; /* the query and a document; or a text, and what closes the model's form */
} writer;

static hr_status choose_prompt(writer *w)
{
    const hr_embed_options *options = &w->call->options;
    const char *name = options->prompt_name != NULL ? options->prompt_name : w->pooling->default_prompt;
    if (options->prefix != NULL && options->prompt_name != NULL)
        return hr_fail(w->error, HR_ERROR_ARGUMENT, "give a prompt's name or a prefix, not both");
    w->prompt_is_users = options->prefix != NULL;
    w->prompt = hr_span_of(w->prompt_is_users ? options->prefix : "");
    if (w->prompt_is_users || name == NULL)
        return HR_OK;
    hr_bytes known = {0};
    for (size_t i = 0; i < w->pooling->prompt_count; i++) {
        if (strcmp(w->pooling->prompts[i].name, name) == 0) {
            w->prompt = hr_span_of(w->pooling->prompts[i].text);
            hr_bytes_free(&known);
            return HR_OK;
        }
        hr_bytes_printf(&known, "%s%s", i > 0 ? ", " : "", w->pooling->prompts[i].name);
    }
    hr_error_set(w->error, HR_ERROR_ARGUMENT, "the model has no prompt named \"%.100s\"; it has %s", name,
                 known.length > 0 ? known.data : "none, so give a prefix if it needs one");
    hr_bytes_free(&known);
    return HR_ERROR_ARGUMENT;
}

static hr_status check_text(hr_span text, const char *name, hr_error *error)
{
    const size_t valid = hr_utf8_valid_length(text.text, text.length);
    if (valid < text.length)
        return hr_fail(error, HR_ERROR_FORMAT, "%s is not UTF-8 at byte %zu; convert it to UTF-8", name, valid);
    return HR_OK;
}

/* A control token that the user spells stays text, unless the call says otherwise. */
static void write_part(writer *w, hr_span part, bool is_users)
{
    if (w->pooling->lowercases)
        hr_unicode_lowercase(part, &w->text);
    else
        hr_bytes_append(&w->text, part.text, part.length);
    while (w->literal.length < w->text.length && !w->literal.failed)
        hr_bytes_append_byte(&w->literal, (char)(is_users && !w->call->options.parse_special));
}

/* Replaces `out` by the tokens of what was written. */
static hr_status take_tokens(writer *w, hr_tokens *out)
{
    HR_TRY(hr_bytes_status(&w->text, w->error));
    HR_TRY(hr_bytes_status(&w->literal, w->error));
    const hr_encode_options options = {.parse_special = true, .literal = (const uint8_t *)w->literal.data};
    out->count = 0;
    HR_TRY(hr_tokenizer_encode(w->model->tokenizer, w->text.data, w->text.length, &options, out, w->error));
    hr_bytes_truncate(&w->text, 0);
    hr_bytes_truncate(&w->literal, 0);
    return HR_OK;
}

static hr_span query_of(const writer *w)
{
    return (hr_span){w->call->query, w->call->query_length};
}

/* Does what is the same for every text. */
static hr_status start(writer *w)
{
    HR_TRY(choose_prompt(w));
    HR_TRY(check_text(w->prompt, "the prefix", w->error));
    if (w->call->query != NULL)
        HR_TRY(check_text(query_of(w), "the query", w->error));
    if (w->pooling->form[0] != NULL) {
        write_part(w, hr_span_of(w->pooling->form[2]), false);
        return take_tokens(w, &w->second);
    }
    write_part(w, w->prompt, w->prompt_is_users);
    if (w->call->query != NULL)
        write_part(w, query_of(w), true);
    HR_TRY(take_tokens(w, &w->first));
    if (w->pooling->skips_prompt && w->prompt.length > 0)
        w->prompt_rows = hr_tokenizer_opening_size(w->model->tokenizer) + w->first.count;
    return HR_OK;
}

static hr_status encode_text(writer *w, hr_span text, bool is_pair)
{
    const char *const *form = w->pooling->form;
    if (form[0] != NULL)
        write_part(w, hr_span_of(form[0]), false);
    if (!is_pair)
        write_part(w, w->prompt, w->prompt_is_users);
    if (form[0] != NULL) {
        write_part(w, query_of(w), true);
        write_part(w, hr_span_of(form[1]), false);
    }
    write_part(w, text, true);
    return take_tokens(w, is_pair ? &w->second : &w->first);
}

static void cut(const writer *w, hr_tokens *tokens, size_t count)
{
    if (count >= tokens->count)
        return;
    tokens->ids += w->pooling->truncates_left ? tokens->count - count : 0;
    tokens->count = count;
}

/* As `tokenizers` does it: the longer gives way first, and keeps the odd token. */
static void cut_pair(const writer *w, hr_tokens *first, hr_tokens *second, size_t room)
{
    hr_tokens *shorter = first->count <= second->count ? first : second;
    cut(w, shorter, room / 2);
    cut(w, shorter == first ? second : first, room - shorter->count);
}

static hr_status append_unframed(const hr_tokens *part, hr_tokens *tokens, hr_error *error)
{
    if (!HR_GROW(tokens->ids, tokens->capacity, tokens->count + part->count))
        return hr_fail_memory(error);
    for (size_t i = 0; i < part->count; i++)
        tokens->ids[tokens->count++] = part->ids[i];
    return HR_OK;
}

static hr_status append_text(writer *w, bool is_pair, hr_tokens *tokens, hr_embed_text *text)
{
    const hr_model *model = w->model;
    const bool has_form = w->pooling->form[0] != NULL;
    hr_tokens first = w->first, second = w->second;
    const size_t frame = has_form ? second.count : hr_tokenizer_frame_size(model->tokenizer, is_pair);
    const size_t count = frame + first.count + (is_pair ? second.count : 0);
    if (count > model->context && (!w->call->options.truncate || frame >= model->context))
        return hr_fail(w->error, HR_ERROR_LIMIT, "it has %zu tokens%s, but the limit is %zu; %s", count,
                       w->call->query != NULL ? " with the query" : "", model->context,
                       frame < model->context ? "shorten it, or ask for truncation" : "ask for a larger context");
    if (count > model->context && is_pair)
        cut_pair(w, &first, &second, model->context - frame);
    else if (count > model->context)
        cut(w, &first, model->context - frame);
    if (!has_form)
        return hr_tokenizer_frame(model->tokenizer, &first, is_pair ? &second : NULL, tokens, &text->second_type,
                                  w->error);
    HR_TRY(append_unframed(&first, tokens, w->error));
    return append_unframed(&second, tokens, w->error);
}

static hr_status choose_rows(const writer *w, const int32_t *ids, hr_embed_text *text)
{
    if (text->count == 0)
        return hr_fail(w->error, HR_ERROR_FORMAT, "it has no tokens%s; leave it out",
                       w->call->ids == NULL ? ", and this model adds none" : "");
    for (size_t i = text->start; i < text->start + text->count; i++)
        if ((size_t)ids[i] >= w->model->plan.vocabulary)
            return hr_fail(w->error, HR_ERROR_FORMAT, "it has token %d, but the model's ids run from 0 to %zu", ids[i],
                           w->model->plan.vocabulary - 1);
    const hr_pooling *pooling = w->pooling;
    text->first_row = pooling->mode == HR_POOL_LAST ? text->count - 1 : hr_min(w->prompt_rows, text->count - 1);
    while (pooling->skips_padding && text->first_row > 0 && ids[text->start + text->first_row] == pooling->padding)
        text->first_row--;
    text->rows = pooling->mode == HR_POOL_MEAN ? text->count - text->first_row : 1;
    return HR_OK;
}

static hr_status add_text(writer *w, hr_span given, hr_tokens *tokens, hr_embed_text *text)
{
    const bool is_pair = w->call->query != NULL && w->pooling->form[0] == NULL;
    *text = (hr_embed_text){.start = tokens->count};
    HR_TRY(check_text(given, "it", w->error));
    HR_TRY(encode_text(w, given, is_pair));
    HR_TRY(append_text(w, is_pair, tokens, text));
    text->count = tokens->count - text->start;
    return choose_rows(w, tokens->ids, text);
}

static void name_text(hr_span text, size_t index, size_t count, hr_error *error)
{
    hr_bytes quoted = {0};
    const size_t shown = hr_utf8_valid_length(text.text, hr_min(text.length, SHOWN_BYTES));
    hr_json_write_string(&quoted, text.text, shown);
    hr_error_prefix(error, "text %zu of %zu (%s%s)", index + 1, count, quoted.failed ? "" : quoted.data,
                    shown < text.length ? "..." : "");
    hr_bytes_free(&quoted);
}

static hr_status add_ids(const writer *w, const int32_t *ids, size_t count, hr_tokens *tokens, hr_embed_text *text)
{
    const size_t context = w->model->context;
    if (count > context && !w->call->options.truncate)
        return hr_fail(w->error, HR_ERROR_LIMIT,
                       "it has %zu tokens, but the limit is %zu; shorten it, or ask for truncation", count, context);
    hr_tokens kept = {.ids = (int32_t *)ids, .count = count}; /* only read */
    cut(w, &kept, context);
    *text = (hr_embed_text){.start = tokens->count, .count = kept.count};
    HR_TRY(append_unframed(&kept, tokens, w->error));
    return choose_rows(w, tokens->ids, text);
}

static hr_status take_ids(const writer *w, hr_tokens *tokens, hr_embed_text *texts)
{
    const hr_embed_call *call = w->call;
    if (call->options.prefix != NULL || call->options.prompt_name != NULL)
        return hr_fail(w->error, HR_ERROR_ARGUMENT,
                       "texts that are tokens take no prompt or prefix; put its tokens first");
    for (size_t i = 0; i < call->count; i++) {
        const hr_status status = add_ids(w, call->ids[i], call->lengths[i], tokens, &texts[i]);
        if (status != HR_OK) {
            hr_error_prefix(w->error, "text %zu of %zu", i + 1, call->count);
            return status;
        }
    }
    return HR_OK;
}

hr_status hr_embed_tokenize(const hr_model *model, const hr_embed_call *call, hr_tokens *tokens, hr_embed_text *texts,
                            hr_error *error)
{
    writer w = {model, &model->pooling, call, error};
    if (call->ids != NULL)
        return take_ids(&w, tokens, texts);
    hr_status status = start(&w);
    for (size_t i = 0; i < call->count && status == HR_OK; i++) {
        const hr_span text = {call->texts[i], call->lengths != NULL ? call->lengths[i] : strlen(call->texts[i])};
        status = add_text(&w, text, tokens, &texts[i]);
        if (status != HR_OK)
            name_text(text, i, call->count, error);
    }
    hr_bytes_free(&w.text);
    hr_bytes_free(&w.literal);
    free(w.first.ids);
    free(w.second.ids);
    return status;
}
