/* Between tokens and the parser, and between the parser and the grammar. */
#include "text/reply/reader.h"

#include "text/tokenizer/vocabulary.h"

enum {
    OPENING_TOKENS = 48,  /* more than any template takes to open or close the reasoning, at a token for each byte */
    DECIDING_MARKERS = 3, /* the last markers of a text, which settle its place whatever came before */
    IN_REASONING_OR_ITS_HEADER = HR_IN_REASONING | HR_IN_TITLE | HR_IN_ANALYSIS,
};

/* The byte of a control token that is a marker, or 0. */
static char marker_byte(const hr_reader *reader, int32_t token)
{
    const hr_markers *markers = &reader->parser.dialect->markers;
    for (size_t i = 0; i < markers->count; i++)
        if (markers->tokens[i] == token)
            return (char)(HR_FIRST_MARKER + i);
    return 0;
}

/* Whether it ends the text before it, whole or not. */
static bool ends_text(const hr_parser *parser, char marker)
{
    const hr_move *moves = parser->dialect->framing.moves;
    for (size_t i = 0; i < HR_MAX_MOVES && moves[i].pattern != NULL; i++)
        if (*moves[i].pattern == marker && !moves[i].needs_form)
            return true;
    return parser->form != NULL;
}

static bool has_marker(const hr_parts *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        if (parts->items[i].length == 0)
            return true;
    return false;
}

static hr_status parse(hr_reader *reader, int32_t token, bool is_last, hr_error *error)
{
    hr_parser *parser = &reader->parser;
    const hr_place before = parser->place;
    const char marker = marker_byte(reader, token);
    hr_parts_clear(&parser->parts);
    hr_decoder_push(&reader->decoder, reader->tokenizer, token, &parser->held);
    if (is_last || (marker != 0 && ends_text(parser, marker)))
        hr_decoder_finish(&reader->decoder, &parser->held);
    if (marker != 0)
        hr_bytes_append_byte(&parser->held, marker);
    HR_TRY(hr_parser_run(parser, is_last, error));

    /* With no form a marker belongs to the text before it, which it lets out. */
    const bool moved = has_marker(&parser->parts), reasons = parser->place == HR_IN_REASONING;
    if (parser->form != NULL)
        reader->is_reasoning = (before | parser->place) & IN_REASONING_OR_ITS_HEADER;
    else
        reader->is_reasoning = moved ? reader->was_in_text : reasons;
    reader->was_in_text = reasons && !moved;
    return HR_OK;
}

/* The prompt */

/* Where the part of the prompt starts that can bear on the reply. */
static size_t find_tail(const hr_reader *reader, const int32_t *prompt, size_t count)
{
    const hr_reply_form *form = reader->parser.form;
    if (form != NULL ? !form->prompt_may_reason : reader->parser.dialect->markers.count == 0)
        return count;
    size_t start = count;
    for (size_t markers = 0; start > 0 && markers < DECIDING_MARKERS; start--) {
        if (form != NULL && (hr_tokenizer_is_end(reader->tokenizer, prompt[start - 1]) ||
                             (!form->continues && count - start == OPENING_TOKENS)))
            break;
        markers += marker_byte(reader, prompt[start - 1]) != 0;
    }
    return start;
}

static hr_status read_prompt(hr_reader *reader, const int32_t *prompt, size_t count, hr_error *error)
{
    hr_parser *parser = &reader->parser;
    const hr_reply_form *form = parser->form;
    parser->reads_prompt = true;
    for (size_t i = find_tail(reader, prompt, count); i < count; i++)
        HR_TRY(parse(reader, prompt[i], false, error));
    parser->reads_prompt = false;
    if (parser->place & HR_IN_TEXT)
        hr_bytes_truncate(&parser->held, 0);
    hr_bytes_truncate(&parser->spaces, 0);
    if (form != NULL && form->continues) {
        parser->place = parser->place == HR_IN_OPENING ? HR_IN_ANSWER : parser->place;
        parser->has_text = !form->owes_call;
    } else if (form != NULL && parser->has_text) {
        /* A marker that the template means for the reply has no text after it. Any other was a message's. */
        parser->place = HR_IN_OPENING;
        parser->has_text = parser->has_moved = false;
    }
    /* After a control token the reply opens a text. After any other it continues one, and its first space counts. */
    reader->decoder = (hr_decoder){.at_start = hr_tokenizer_is_control(reader->tokenizer, prompt[count - 1])};
    return HR_OK;
}

/* The grammar */

static hr_status own_grammar(hr_reader *reader, hr_error *error)
{
    return reader->grammar != NULL ? HR_OK : hr_grammar_copy(reader->parser.form->grammar, &reader->grammar, error);
}

static hr_status unless_loose(hr_reader *reader, hr_status status)
{
    if (status != HR_ERROR_LIMIT || !reader->parser.form->is_loose)
        return status;
    reader->matcher.grammar = NULL;
    return HR_OK;
}

static hr_status bind_all(hr_reader *reader, hr_error *error)
{
    const hr_reply_form *form = reader->parser.form;
    const hr_place place = reader->parser.place;
    const hr_expr root = place & (HR_IN_OPENING | HR_IN_RECIPIENT) ? form->roots.opening
                         : place & (HR_IN_REASONING | HR_IN_TITLE) ? form->roots.reasoning
                         : place == HR_IN_ANSWER                   ? form->roots.answer
                                                                   : HR_NOTHING;
    if (hr_expr_is_empty(form->grammar, root))
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "%s cannot be met from where the prompt ends; end it where the assistant's message starts",
                       form->owes_json ? "response_format" : "tool_choice");
    HR_TRY(own_grammar(reader, error));
    reader->matcher = hr_matcher_start(reader->grammar, root, reader->decoder.at_start);
    return HR_OK;
}

/* The token that ended a trigger was free, and may have gone on in a way that no call can. */
static hr_status bind_call(hr_reader *reader, hr_error *error)
{
    const hr_reply_form *form = reader->parser.form;
    hr_bytes *text = &reader->parser.triggered;
    hr_bytes_append(text, reader->decoder.pending, reader->decoder.pending_length);
    HR_TRY(hr_bytes_status(text, error));
    HR_TRY(own_grammar(reader, error));
    hr_matcher matcher = hr_matcher_start(reader->grammar, form->roots.calls, false);
    const size_t decoded = text->length - reader->decoder.pending_length;
    bool accepted = true;
    for (size_t i = 0; accepted && i < text->length; i++) {
        const char byte = text->data[i];
        HR_TRY(i < decoded && hr_is_marker(byte)
                   ? hr_matcher_accept(&matcher, form->dialect.markers.tokens[(uint8_t)byte - HR_FIRST_MARKER],
                                       &accepted, error)
                   : hr_matcher_accept_bytes(&matcher, &byte, 1, &accepted, error));
    }
    if (accepted)
        reader->matcher = matcher;
    hr_bytes_truncate(text, 0);
    return HR_OK;
}

hr_status hr_reader_begin(hr_reader *reader, const hr_tokenizer *tokenizer, const hr_reply_form *form,
                          const int32_t *prompt, size_t count, hr_arena *arena, hr_error *error)
{
    *reader = (hr_reader){tokenizer, .parser = {.form = form, .place = HR_IN_OPENING}};
    if (form == NULL) {
        hr_dialect *dialect = hr_arena_alloc(arena, 1, sizeof *dialect);
        if (dialect == NULL)
            return hr_fail_memory(error);
        reader->parser.dialect = dialect;
        HR_TRY(hr_dialect_init(dialect, tokenizer, hr_tokenizer_framing(tokenizer), NULL, arena, error));
        return read_prompt(reader, prompt, count, error);
    }
    reader->parser.dialect = &form->dialect;
    if (form->grammar != NULL) {
        reader->mask = hr_arena_alloc(arena, form->mask_words, sizeof *reader->mask);
        if (reader->mask == NULL)
            return hr_fail_memory(error);
    }
    HR_TRY(read_prompt(reader, prompt, count, error));
    return form->binds_all ? bind_all(reader, error) : HR_OK;
}

void hr_reader_free(hr_reader *reader)
{
    hr_parser_free(&reader->parser);
    hr_grammar_destroy(reader->grammar);
}

hr_status hr_reader_add(hr_reader *reader, int32_t token, bool is_last, hr_error *error)
{
    if (reader->matcher.grammar != NULL && token != HR_NO_TOKEN) {
        bool accepted = false;
        HR_TRY(unless_loose(reader, hr_matcher_accept(&reader->matcher, token, &accepted, error)));
        if (!accepted && reader->matcher.grammar != NULL)
            return hr_fail(error, HR_ERROR_ARGUMENT, "token %d was drawn, but the form of the reply forbids it", token);
        /* With ignore_end, what follows the end of the calls is free. */
        if (hr_tokenizer_is_end(reader->tokenizer, token))
            reader->matcher.grammar = NULL;
    }
    HR_TRY(parse(reader, token, is_last, error));
    if (reader->parser.was_no_call && !reader->parser.form->binds_all)
        reader->matcher.grammar = NULL;
    reader->parser.was_no_call = false;
    return reader->parser.triggered.length > 0 ? unless_loose(reader, bind_call(reader, error)) : HR_OK;
}

bool hr_reader_is_bound(const hr_reader *reader)
{
    return reader->matcher.grammar != NULL ||
           (reader->parser.form != NULL && reader->parser.form->without_calls != NULL);
}

hr_status hr_reader_mask(hr_reader *reader, const uint64_t **mask, hr_error *error)
{
    const hr_reply_form *form = reader->parser.form;
    *mask = form != NULL ? form->without_calls : NULL;
    if (form == NULL || reader->matcher.grammar == NULL)
        return HR_OK;
    HR_TRY(unless_loose(reader, hr_matcher_mask(&reader->matcher, reader->mask, form->mask_words, error)));
    *mask = reader->matcher.grammar != NULL ? reader->mask : NULL;
    return HR_OK;
}
