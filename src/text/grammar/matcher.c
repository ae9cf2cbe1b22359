/* Moving a matcher on, by bytes or by a token. */
#include "text/grammar/nodes.h"
#include "text/grammar/token_index.h"

hr_matcher hr_matcher_start(hr_grammar *grammar, hr_expr start, bool at_start)
{
    return (hr_matcher){grammar, start, at_start};
}

static hr_status move_to(hr_matcher *matcher, hr_expr rest, bool has_text, bool *accepted, hr_error *error)
{
    HR_TRY(hr_grammar_status(matcher->grammar, error));
    *accepted = hr_node_is(matcher->grammar, rest, HR_LIVE);
    if (*accepted) {
        matcher->grammar->nodes[rest].flags |= HR_HELD;
        matcher->rest = rest;
        matcher->at_start &= !has_text;
    }
    return HR_OK;
}

hr_status hr_matcher_accept_bytes(hr_matcher *matcher, const char *bytes, size_t length, bool *accepted,
                                  hr_error *error)
{
    *accepted = false;
    HR_TRY(hr_grammar_begin_call(matcher->grammar, error));
    return move_to(matcher, hr_node_follow(matcher->grammar, matcher->rest, bytes, length), length > 0, accepted,
                   error);
}

hr_status hr_matcher_accept(hr_matcher *matcher, int32_t token, bool *accepted, hr_error *error)
{
    hr_grammar *grammar = matcher->grammar;
    const hr_tokenizer *tokenizer = grammar->tokenizer;
    *accepted = false;
    HR_TRY(hr_grammar_begin_call(grammar, error));
    if (tokenizer == NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "a grammar with no tokenizer takes no token");
    if (token < 0 || (size_t)token >= hr_tokenizer_count(tokenizer))
        return HR_OK;
    hr_bytes bytes = {0};
    hr_token_append_bytes(tokenizer, token, matcher->at_start, &bytes);
    if (bytes.failed)
        hr_grammar_fail(grammar, HR_ERROR_MEMORY, "out of memory");
    const bool ends = hr_tokenizer_is_end(tokenizer, token) && hr_matcher_may_end(matcher);
    hr_expr rest = ends ? HR_EPSILON : HR_NOTHING;
    if (bytes.length > 0)
        rest = hr_node_follow(grammar, matcher->rest, bytes.data, bytes.length);
    hr_bytes_free(&bytes);
    rest = hr_node_either(grammar, rest, hr_node_step(grammar, matcher->rest, HR_FIRST_TOKEN_SYMBOL + (uint32_t)token));
    return move_to(matcher, rest, !hr_tokenizer_is_control(tokenizer, token), accepted, error);
}

bool hr_matcher_may_end(const hr_matcher *matcher)
{
    return hr_node_is(matcher->grammar, matcher->rest, HR_NULLABLE);
}

/* After a failure it says no, and the next mask reports that failure. */
bool hr_matcher_must_end(const hr_matcher *matcher)
{
    hr_grammar *grammar = matcher->grammar;
    return hr_matcher_may_end(matcher) && hr_grammar_begin_call(grammar, NULL) == HR_OK &&
           hr_node_ready(grammar, matcher->rest) && grammar->nodes[matcher->rest].edge_count == 0;
}
