/* Turning the tokens of a reply into pieces of text. */
#include "engine/reply.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"

/* Each piece is an allocation of its own, so that later steps never move the one that the caller holds. */
typedef struct hr_queued_piece {
    struct hr_queued_piece *next;
    hr_piece piece;
    hr_part part;
    hr_token_logprob top[]; /* and then the text */
} hr_queued_piece;

hr_status hr_reply_begin(hr_reply *reply, const hr_sampling *sampling, const hr_tokenizer *tokenizer,
                         const int32_t *prompt, size_t count, hr_error *error)
{
    /* After a control token the reply opens a text. After any other it continues one, and its first space counts. */
    *reply =
        (hr_reply){.sampling = *sampling, .decoder.at_start = hr_tokenizer_is_control(tokenizer, prompt[count - 1])};
    for (size_t i = 0; i < count; i++)
        reply->part = hr_channels_read(&reply->channels, tokenizer, prompt[i]);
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
    hr_bytes_free(&reply->held);
    hr_arena_free(&reply->arena);
    *reply = (hr_reply){0};
}

bool hr_reply_is_bound(const hr_reply *reply)
{
    (void)reply;
    return false;
}

hr_status hr_reply_mask(hr_reply *reply, const uint32_t **mask, hr_error *error)
{
    (void)reply;
    (void)error;
    *mask = NULL;
    return HR_OK;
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

/* Queues `piece` with the first `length` bytes of the held text. */
static hr_status enqueue(hr_reply *reply, const hr_piece *piece, size_t length, hr_error *error)
{
    const size_t top_bytes = piece->top_count * sizeof *piece->top;
    hr_queued_piece *queued = calloc(1, sizeof *queued + top_bytes + length + 1);
    if (queued == NULL)
        return hr_fail_memory(error);
    hr_bytes *held = &reply->held;
    char *text = (char *)queued->top + top_bytes;
    memcpy(text, held->data, length);
    memmove(held->data, held->data + length, held->length - length);
    hr_bytes_truncate(held, held->length - length);

    queued->piece = *piece;
    queued->piece.text = text;
    queued->piece.length = length;
    queued->piece.top = top_bytes > 0 ? memcpy(queued->top, piece->top, top_bytes) : NULL;
    queued->piece.seed = reply->sampling.seed;
    queued->piece.stop = reply->stops.found;
    queued->part = (hr_part){NULL, piece->is_reasoning ? HR_PART_REASONING : HR_PART_ANSWER, text, length};
    queued->piece.parts = length > 0 ? &queued->part : NULL;
    *(reply->first == NULL ? &reply->first : &reply->last->next) = queued;
    reply->last = queued;
    return HR_OK;
}

hr_status hr_reply_add(hr_reply *reply, const hr_tokenizer *tokenizer, hr_piece *piece, hr_error *error)
{
    hr_bytes *held = &reply->held;
    const size_t seen = held->length;
    const hr_reply_part part = hr_channels_read(&reply->channels, tokenizer, piece->token);
    /* A marker gives no text of its own, and lets out what was held of the part before it. */
    piece->is_reasoning = (part == HR_CHANNEL_FRAME ? reply->part : part) == HR_CHANNEL_REASONING;
    reply->part = part;
    if (!reply->sampling.ignore_end && hr_tokenizer_is_end(tokenizer, piece->token))
        piece->finish = HR_FINISH_END;
    else if (is_stop_token(reply, tokenizer, piece->token))
        piece->finish = HR_FINISH_STOP;
    else if (part != HR_CHANNEL_FRAME)
        hr_decoder_push(&reply->decoder, tokenizer, piece->token, held);
    const bool ends_part = piece->finish != HR_RUNNING || part == HR_CHANNEL_FRAME;
    if (ends_part)
        hr_decoder_finish(&reply->decoder, held);
    HR_TRY(hr_bytes_status(held, error));

    size_t length = held->length;
    if (!piece->is_reasoning && hr_stops_scan(&reply->stops, held->data, seen, held->length, &length))
        piece->finish = HR_FINISH_STOP;
    else if (ends_part)
        length = held->length;
    if (ends_part)
        hr_stops_restart(&reply->stops);
    return enqueue(reply, piece, length, error);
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
