/* Finds added tokens in text. */
#include "text/tokenizer/added.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

typedef struct hr_added_node {
    uint32_t child, sibling;
    uint32_t token; /* its place in `tokens` plus one, or 0 if none ends here */
    char byte;
} node;

/* The link that leads to the child for `byte`, or the zero that ends the list of children. */
static uint32_t *child_link(node *nodes, uint32_t parent, char byte)
{
    uint32_t *link = &nodes[parent].child;
    while (*link != 0 && nodes[*link].byte != byte)
        link = &nodes[*link].sibling;
    return link;
}

hr_status hr_added_insert(hr_added_set *set, hr_span spelling, hr_added_token token, hr_error *error)
{
    if (spelling.length > HR_MAX_ADDED_BYTES)
        return hr_fail(error, HR_ERROR_LIMIT, "added token %d has %zu bytes, and the limit is %d", (int)token.id,
                       spelling.length, HR_MAX_ADDED_BYTES);
    /* Such a spelling is in no text, or only by cutting a character in two. */
    if (spelling.length == 0 || hr_utf8_valid_length(spelling.text, spelling.length) < spelling.length)
        return HR_OK;
    const size_t nodes = set->node_count + 1 + spelling.length;
    if (nodes > UINT32_MAX || !HR_GROW(set->nodes, set->node_capacity, nodes) ||
        !HR_GROW(set->tokens, set->capacity, set->count + 1))
        return hr_fail_memory(error);

    uint32_t at = 0;
    for (size_t i = 0; i < spelling.length; i++) {
        const char byte = spelling.text[i];
        uint32_t *link = i == 0 ? &set->roots[(uint8_t)byte] : child_link(set->nodes, at, byte);
        if (*link == 0) {
            *link = (uint32_t)++set->node_count;
            set->nodes[*link] = (node){.byte = byte};
        }
        at = *link;
    }
    set->tokens[set->count++] = token;
    set->nodes[at].token = (uint32_t)set->count;
    return HR_OK;
}

void hr_added_close(hr_added_set *set)
{
    free(set->nodes);
    free(set->tokens);
}

/* The longest token that may start at `start`, or NULL. */
static const hr_added_token *longest_at(const hr_added_set *set, const hr_vocabulary *vocabulary, bool parse_control,
                                        hr_span text, size_t start, size_t *end)
{
    const hr_added_token *longest = NULL;
    uint32_t at = set->roots[(uint8_t)text.text[start]];
    for (size_t i = start; at != 0;) {
        parse_control = parse_control && (text.literal == NULL || text.literal[i] == 0);
        i++;
        if (set->nodes[at].token != 0) {
            const hr_added_token *token = &set->tokens[set->nodes[at].token - 1];
            if (parse_control || !hr_kind_is_control(vocabulary->tokens[token->id].kind)) {
                longest = token;
                *end = i;
            }
        }
        at = i < text.length ? *child_link(set->nodes, at, text.text[i]) : 0;
    }
    return longest;
}

bool hr_added_find(const hr_added_set *set, const hr_vocabulary *vocabulary, bool parse_control, hr_span text,
                   size_t from, hr_added_match *match)
{
    for (size_t start = from, end = 0; set->count > 0 && start < text.length; start = end) {
        end = start + 1;
        const hr_added_token *token = longest_at(set, vocabulary, parse_control, text, start, &end);
        if (token == NULL)
            continue;
        const hr_span after = hr_span_part(text, end, text.length);
        if (token->single_word &&
            (hr_unicode_ends_with_word(hr_span_part(text, 0, start)) || hr_unicode_starts_with_word(after)))
            continue;
        *match = (hr_added_match){token->id, start, end};
        if (token->strip_before)
            match->start -= hr_unicode_trailing_space(hr_span_part(text, from, start));
        if (token->strip_after)
            match->end += hr_unicode_leading_space(after);
        return true;
    }
    return false;
}
