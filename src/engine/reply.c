/* Turning the tokens of a reply into pieces of text. */
#include "engine/reply.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "text/tokenizer/vocabulary.h"

/* Each piece is an allocation of its own, so that later steps never move the one that the caller holds. */
typedef struct hr_queued_piece {
    struct hr_queued_piece *next;
    hr_piece piece;
    hr_token_logprob top[]; /* and then the parts and their texts */
} hr_queued_piece;

static hr_status check_form(const hr_sampling *sampling, const hr_tokenizer *tokenizer, hr_error *error)
{
    const hr_reply_form *form = sampling->form;
    if (form != NULL && hr_tokenizer_count(form->tokenizer) != hr_tokenizer_count(tokenizer))
        return hr_fail(error, HR_ERROR_ARGUMENT, "the form was made for another tokenizer; make it with the model's");
    if (form != NULL && sampling->ignore_end && (form->owes_json || form->owes_call))
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "ignore_end (ignore_eos) would go on past what %s asks for; leave one out",
                       form->owes_json ? "response_format" : "tool_choice");
    return HR_OK;
}

hr_status hr_reply_begin(hr_reply *reply, const hr_sampling *sampling, const hr_tokenizer *tokenizer,
                         const int32_t *prompt, size_t count, hr_error *error)
{
    *reply = (hr_reply){.sampling = *sampling};
    HR_TRY(check_form(sampling, tokenizer, error));
    HR_TRY(hr_reader_begin(&reply->reader, tokenizer, sampling->form, prompt, count, &reply->arena, error));
    reply->sampling.use_top_p |= sampling->top_p != 0;
    if (!sampling->use_seed && sampling->seed == 0)
        reply->sampling.seed = hr_entropy() >> 11; /* 53 bits, which every reader of JSON keeps */
    reply->sampling.stops = NULL;
    reply->sampling.stop_count = 0;
    if (sampling->bias_count > 0) {
        hr_logit_bias *biases = hr_arena_alloc(&reply->arena, sampling->bias_count, sizeof *biases);
        if (biases == NULL)
            return hr_fail_memory(error);
        memcpy(biases, sampling->biases, sampling->bias_count * sizeof *biases);
        reply->sampling.biases = biases;
    }
    hr_bytes_append_text(&reply->held, "");
    HR_TRY(hr_bytes_status(&reply->held, error));
    return hr_stops_init(&reply->stops, &reply->arena, sampling->stops, sampling->stop_count, error);
}

void hr_reply_free(hr_reply *reply)
{
    while (hr_reply_take(reply) != NULL)
        continue;
    hr_reader_free(&reply->reader);
    hr_bytes_free(&reply->held);
    hr_parts_free(&reply->parts);
    hr_arena_free(&reply->arena);
    *reply = (hr_reply){0};
}

bool hr_reply_is_bound(const hr_reply *reply)
{
    return hr_reader_is_bound(&reply->reader);
}

hr_status hr_reply_mask(hr_reply *reply, const uint64_t **mask, hr_error *error)
{
    return hr_reader_mask(&reply->reader, mask, error);
}

/* A control token gives no text, but a caller who names its spelling as a stop string means that token. */
static bool is_stop_token(hr_reply *reply, const hr_tokenizer *tokenizer, int32_t token)
{
    if (!hr_tokenizer_is_control(tokenizer, token))
        return false;
    hr_bytes *held = &reply->held;
    const size_t start = held->length;
    hr_decoder_push(&(hr_decoder){.show_control = true}, tokenizer, token, held);
    const bool found = hr_stops_contain(&reply->stops, held->data + start, held->length - start);
    hr_bytes_truncate(held, start);
    return found;
}

/* Stop strings */

static void release(hr_reply *reply, size_t length)
{
    hr_bytes *held = &reply->held;
    hr_parts_add(&reply->parts, HR_PART_ANSWER, held->data, length);
    memmove(held->data, held->data + length, held->length - length);
    hr_bytes_truncate(held, held->length - length);
}

/* No stop string spans a marker. */
static void end_answer(hr_reply *reply)
{
    release(reply, reply->held.length);
    hr_stops_restart(&reply->stops);
}

/* Takes the reader's parts, up to a stop string in the answer. True if there is one. */
static bool take_parts(hr_reply *reply)
{
    const hr_parts *read = &reply->reader.parser.parts;
    hr_parts_clear(&reply->parts);
    for (size_t i = 0; i < read->count; i++) {
        const hr_stretch stretch = read->items[i];
        const char *text = stretch.length > 0 ? read->text.data + stretch.start : "";
        if (stretch.kind != HR_PART_ANSWER || stretch.length == 0) {
            end_answer(reply);
            hr_parts_add(&reply->parts, stretch.kind, text, stretch.length);
            continue;
        }
        const size_t seen = reply->held.length;
        size_t safe = 0;
        hr_bytes_append(&reply->held, text, stretch.length);
        const bool stops = hr_stops_scan(&reply->stops, reply->held.data, seen, reply->held.length, &safe);
        release(reply, safe);
        if (stops)
            return true;
    }
    return false;
}

/* The queue */

static bool has_part(const hr_parts *parts, hr_part_kind kind)
{
    for (size_t i = 0; i < parts->count; i++)
        if (parts->items[i].kind == kind)
            return true;
    return false;
}

/* Writes the parts into `out`, their texts after that, and then the piece's own text. The memory is zeroed. */
static void copy_parts(const hr_parts *parts, hr_part *out, hr_piece *piece)
{
    char *text = (char *)(out + parts->count);
    char *own = text + parts->text.length + parts->count;
    piece->parts = parts->count > 0 ? out : NULL;
    piece->text = own;
    piece->length = 0;
    for (size_t i = 0; i < parts->count; i++) {
        const hr_stretch stretch = parts->items[i];
        memcpy(text, parts->text.data + stretch.start, stretch.length);
        out[i] = (hr_part){i + 1 < parts->count ? &out[i + 1] : NULL, stretch.kind, text, stretch.length};
        if (stretch.kind == (piece->is_reasoning ? HR_PART_REASONING : HR_PART_ANSWER)) {
            memcpy(own + piece->length, text, stretch.length);
            piece->length += stretch.length;
        }
        text += stretch.length + 1;
    }
}

static hr_status enqueue(hr_reply *reply, const hr_piece *piece, hr_error *error)
{
    const hr_parts *parts = &reply->parts;
    const size_t top_bytes = piece->top_count * sizeof *piece->top;
    const size_t part_bytes = parts->count * (sizeof(hr_part) + 1) + 2 * parts->text.length + 1;
    hr_queued_piece *queued = calloc(1, sizeof *queued + top_bytes + part_bytes);
    if (queued == NULL)
        return hr_fail_memory(error);
    queued->piece = *piece;
    queued->piece.top = top_bytes > 0 ? memcpy(queued->top, piece->top, top_bytes) : NULL;
    queued->piece.seed = reply->sampling.seed;
    queued->piece.stop = reply->stops.found;
    copy_parts(parts, (hr_part *)(queued->top + piece->top_count), &queued->piece);
    *(reply->first == NULL ? &reply->first : &reply->last->next) = queued;
    reply->last = queued;
    return HR_OK;
}

hr_status hr_reply_add(hr_reply *reply, const hr_tokenizer *tokenizer, hr_piece *piece, hr_error *error)
{
    const bool is_end = !reply->sampling.ignore_end && hr_tokenizer_is_end(tokenizer, piece->token);
    const bool is_stop = !is_end && is_stop_token(reply, tokenizer, piece->token);
    if (is_end || is_stop)
        piece->finish = is_end ? HR_FINISH_END : HR_FINISH_STOP;
    HR_TRY(hr_reader_add(&reply->reader, is_end || is_stop ? HR_NO_TOKEN : piece->token, piece->finish != HR_RUNNING,
                         error));
    if (take_parts(reply))
        piece->finish = HR_FINISH_STOP;
    else if (piece->finish != HR_RUNNING)
        end_answer(reply);
    HR_TRY(hr_bytes_status(&reply->held, error));
    HR_TRY(hr_bytes_status(&reply->parts.text, error));
    /* A token may end the reasoning and start the answer, which then is its text. */
    piece->is_reasoning = !has_part(&reply->parts, HR_PART_ANSWER) &&
                          (reply->reader.is_reasoning || has_part(&reply->parts, HR_PART_REASONING));
    return enqueue(reply, piece, error);
}

hr_status hr_reply_add_prompt(hr_reply *reply, const hr_piece *piece, hr_error *error)
{
    return enqueue(reply, piece, error);
}

const hr_piece *hr_reply_take(hr_reply *reply)
{
    free(reply->taken);
    reply->taken = reply->first;
    if (reply->taken == NULL)
        return NULL;
    reply->first = reply->taken->next;
    return &reply->taken->piece;
}
