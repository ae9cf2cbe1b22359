/* Copying a piece, and queues of the copies. */
#include "server/worker/delta.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"

static const char *copy_text(char **place, const char *text, size_t length)
{
    char *copy = memcpy(*place, text, length + 1);
    *place += length + 1;
    return copy;
}

hr_delta *hr_delta_create(size_t choice, const hr_piece *piece)
{
    size_t part_count = 0, text_bytes = piece->length + 1;
    for (const hr_part *part = piece->parts; part != NULL; part = part->next) {
        part_count++;
        text_bytes += part->length + 1;
    }
    const size_t size =
        sizeof(hr_delta) + piece->top_count * sizeof *piece->top + part_count * sizeof(hr_part) + text_bytes;
    hr_delta *delta = malloc(size);
    if (delta == NULL)
        return NULL;
    hr_token_logprob *top = (hr_token_logprob *)(delta + 1);
    hr_part *parts = (hr_part *)(top + piece->top_count);
    char *text = (char *)(parts + part_count);

    *delta = (hr_delta){.size = size, .choice = choice, .seconds = hr_seconds(), .piece = *piece};
    delta->piece.text = copy_text(&text, piece->text, piece->length);
    if (piece->top_count > 0)
        delta->piece.top = memcpy(top, piece->top, piece->top_count * sizeof *top);
    const hr_part **link = &delta->piece.parts;
    for (const hr_part *part = piece->parts; part != NULL; part = part->next, parts++) {
        *parts = *part;
        parts->text = copy_text(&text, part->text, part->length);
        *link = parts;
        link = &parts->next;
    }
    return delta;
}

void hr_deltas_join(hr_deltas *to, hr_deltas *from)
{
    if (from->first == NULL)
        return;
    *(to->first == NULL ? &to->first : &to->last->next) = from->first;
    to->last = from->last;
    *from = (hr_deltas){0};
}

hr_delta *hr_deltas_take(hr_deltas *deltas)
{
    hr_delta *delta = deltas->first;
    if (delta != NULL)
        deltas->first = delta->next;
    return delta;
}

void hr_deltas_free(hr_deltas *deltas)
{
    while (deltas->first != NULL)
        free(hr_deltas_take(deltas));
}
