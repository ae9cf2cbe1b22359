/* The parser of replies. Each step looks at the front of the held text, and takes some, changes place, or waits. */
#include "text/reply/parser.h"

#include <stdlib.h>

#define WAIT SIZE_MAX /* from a step, in place of the bytes that it took */

/* Parts */

static void start_stretch(hr_parts *parts, hr_part_kind kind)
{
    if (HR_GROW(parts->items, parts->capacity, parts->count + 1))
        parts->items[parts->count++] = (hr_stretch){kind, parts->text.length, 0};
    else
        parts->text.failed = true;
}

/* Accounts for the text that was appended since `start`. */
static void claim(hr_parts *parts, hr_part_kind kind, size_t start)
{
    if (parts->text.length == start)
        return;
    const hr_stretch *last = parts->count > 0 ? &parts->items[parts->count - 1] : NULL;
    if (last == NULL || last->kind != kind || last->length == 0 || kind == HR_PART_CALL)
        start_stretch(parts, kind);
    if (parts->text.failed)
        return;
    hr_stretch *stretch = &parts->items[parts->count - 1];
    if (stretch->length == 0)
        stretch->start = start;
    stretch->length = parts->text.length - stretch->start;
}

void hr_parts_add(hr_parts *parts, hr_part_kind kind, const char *text, size_t length)
{
    const size_t start = parts->text.length;
    if (length > 0)
        hr_bytes_append(&parts->text, text, length);
    claim(parts, kind, start);
}

void hr_parts_clear(hr_parts *parts)
{
    hr_bytes_truncate(&parts->text, 0);
    parts->count = 0;
}

void hr_parts_free(hr_parts *parts)
{
    hr_bytes_free(&parts->text);
    free(parts->items);
}

/* Reasoning and answer */

static hr_part_kind kind_here(const hr_parser *p)
{
    return p->place == HR_IN_REASONING ? HR_PART_REASONING : HR_PART_ANSWER;
}

static void release_spaces(hr_parser *p)
{
    size_t dropped = 0;
    if (p->form != NULL && !p->has_text && p->spaces.length > 0) {
        if (p->form->owes_json && p->place != HR_IN_REASONING)
            dropped = p->spaces.length;
        else if (p->has_moved && p->dialect->framing.drops_newlines)
            dropped = strspn(p->spaces.data, "\n");
    }
    if (dropped < p->spaces.length)
        hr_parts_add(&p->parts, kind_here(p), p->spaces.data + dropped, p->spaces.length - dropped);
    hr_bytes_truncate(&p->spaces, 0);
}

/* Templates strip newlines alone, so other white space is the text's own, unless there is no text. */
static bool may_be_dropped(const hr_parser *p, char byte)
{
    if (p->form == NULL || p->dialect->framing.close == NULL)
        return false;
    if (!p->has_text)
        return hr_is_space(byte);
    return byte == '\n' &&
           (p->place == HR_IN_REASONING ? p->dialect->framing.drops_newlines : p->dialect->syntax.drops_newlines);
}

static void take_text(hr_parser *p, char byte)
{
    if (hr_is_marker(byte))
        return;
    if (may_be_dropped(p, byte)) {
        hr_bytes_append_byte(&p->spaces, byte);
        return;
    }
    release_spaces(p);
    hr_parts_add(&p->parts, kind_here(p), &byte, 1);
    p->has_text = true;
    if (p->place == HR_IN_OPENING)
        p->place = HR_IN_ANSWER;
}

static void move_to(hr_parser *p, hr_place place)
{
    hr_bytes_truncate(&p->spaces, 0);
    start_stretch(&p->parts, HR_PART_ANSWER);
    p->place = place;
    p->has_moved = true;
    p->has_text = false;
}

/* A byte that starts no marker. */
static size_t take_byte(hr_parser *p, char byte)
{
    if (p->place & (HR_IN_ROLE | HR_IN_RECIPIENT | HR_IN_CHANNEL)) {
        /* A model that leaves the header out is still heard. */
        p->place = p->place == HR_IN_CHANNEL ? HR_IN_HEADER : HR_IN_ANSWER;
        return 0;
    }
    if (p->place & HR_IN_TEXT)
        take_text(p, byte);
    return 1;
}

static hr_verdict match_either(const char *first, const char *second, hr_match *input)
{
    const hr_verdict verdict = hr_pattern_match(first, input);
    return verdict == HR_NO ? hr_pattern_match(second, input) : verdict;
}

static hr_verdict find_trigger(const hr_parser *p, hr_match *input)
{
    const hr_syntax *syntax = &p->dialect->syntax;
    if (p->reads_prompt || !(syntax->from & p->place))
        return HR_NO;
    if (p->place == HR_IN_REASONING)
        return hr_pattern_match(syntax->trigger, input);
    /* What the grammar lets through inside a JSON answer is no call. */
    if (p->form->owes_json && !p->form->owes_call && p->has_text)
        return HR_NO;
    const hr_verdict verdict = match_either(syntax->trigger, syntax->bare_head, input);
    return verdict == HR_NO && !p->has_text ? hr_pattern_match(syntax->first_trigger, input) : verdict;
}

static size_t step_in_frame(hr_parser *p, hr_match *input)
{
    const hr_move *moves = p->dialect->framing.moves;
    for (const hr_move *move = moves; move < moves + HR_MAX_MOVES && move->pattern != NULL; move++) {
        const bool counts = (move->from & p->place) || (p->reads_prompt && (move->from & HR_IN_TEXT));
        const hr_verdict verdict =
            counts && (p->form != NULL || !move->needs_form) ? hr_pattern_match(move->pattern, input) : HR_NO;
        if (verdict == HR_NOT_YET)
            return WAIT;
        if (verdict == HR_YES) {
            move_to(p, move->to);
            /* With no form, a token that has a marker gives no text. */
            return p->form == NULL && move->to == HR_IN_REASONING ? input->text.length : input->length;
        }
    }
    return take_byte(p, input->text.text[0]);
}

static size_t step_outside_calls(hr_parser *p, hr_match *input)
{
    const hr_verdict verdict = find_trigger(p, input);
    if (verdict != HR_YES)
        return verdict == HR_NO ? step_in_frame(p, input) : WAIT;
    hr_bytes_truncate(&p->triggered, 0);
    hr_bytes_append(&p->triggered, input->text.text, input->text.length);
    p->before_call = p->place;
    p->place = HR_IN_HEAD;
    return 0;
}

/* Calls */

static size_t begin_call(hr_parser *p, const hr_match *head)
{
    const char *name = p->form->tools.items[head->name];
    move_to(p, HR_IN_ARGUMENTS);
    hr_parts_add(&p->parts, HR_PART_CALL, name, strlen(name));
    const size_t start = p->parts.text.length;
    hr_arguments_begin(&p->arguments, &p->dialect->syntax, &p->form->parameters[head->name], &p->parts.text);
    claim(&p->parts, HR_PART_ARGUMENTS, start);
    return head->length;
}

static size_t step_in_head(hr_parser *p, hr_match *input)
{
    const hr_verdict verdict = match_either(p->dialect->syntax.head, p->dialect->syntax.bare_head, input);
    if (verdict != HR_NO)
        return verdict == HR_YES ? begin_call(p, input) : WAIT;
    hr_bytes_truncate(&p->triggered, 0);
    p->was_no_call = true;
    p->place = p->before_call == HR_IN_RECIPIENT ? HR_IN_HEADER : p->before_call;
    return take_byte(p, input->text.text[0]);
}

static size_t step_in_arguments(hr_parser *p, hr_match *input)
{
    const size_t start = p->parts.text.length;
    const size_t taken = hr_arguments_read(&p->arguments, input, &p->parts.text);
    claim(&p->parts, HR_PART_ARGUMENTS, start);
    if (p->arguments.is_done)
        p->place = HR_IN_TAIL;
    return taken > 0 || p->arguments.is_done ? taken : WAIT;
}

/* Markup that only closes something is no text, even where the end of the reply cuts it. */
static size_t take_closing(hr_parser *p, const char *pattern, hr_match *input, hr_place next)
{
    hr_match open_ended = {input->names, input->text};
    const hr_verdict verdict = hr_pattern_match(pattern, &open_ended);
    if (verdict == HR_NOT_YET)
        return input->is_whole ? input->text.length : WAIT;
    p->place = next;
    return verdict == HR_YES ? open_ended.length : 0;
}

static size_t step_after_call(hr_parser *p, hr_match *input)
{
    const hr_verdict verdict = hr_pattern_match(p->dialect->syntax.next, input);
    if (verdict != HR_NO)
        return verdict == HR_YES ? begin_call(p, input) : WAIT;
    return take_closing(p, p->dialect->syntax.last, input, HR_IN_ANSWER);
}

static size_t step(hr_parser *p, hr_match *input)
{
    if (p->form == NULL)
        return step_in_frame(p, input);
    switch (p->place) {
    case HR_IN_HEAD:
        return step_in_head(p, input);
    case HR_IN_ARGUMENTS:
        return step_in_arguments(p, input);
    case HR_IN_TAIL:
        return take_closing(p, p->dialect->syntax.tail, input, HR_AFTER_CALL);
    case HR_AFTER_CALL:
        return step_after_call(p, input);
    default:
        return step_outside_calls(p, input);
    }
}

static void finish(hr_parser *p)
{
    const size_t start = p->parts.text.length;
    if (p->place == HR_IN_ARGUMENTS)
        hr_arguments_cut(&p->arguments, &p->parts.text);
    claim(&p->parts, HR_PART_ARGUMENTS, start);
    if (p->has_text || !p->has_moved)
        release_spaces(p);
}

hr_status hr_parser_run(hr_parser *parser, bool is_whole, hr_error *error)
{
    static const hr_names no_names = {0};
    hr_bytes *held = &parser->held;
    size_t at = 0;
    while (at < held->length) {
        hr_match input = {
            parser->form != NULL ? &parser->form->tools : &no_names, {held->data + at, held->length - at}, is_whole};
        const size_t taken = step(parser, &input);
        if (taken == WAIT)
            break;
        at += taken;
    }
    if (at > 0)
        memmove(held->data, held->data + at, held->length - at);
    hr_bytes_truncate(held, held->length - at);
    if (is_whole)
        finish(parser);
    const bool failed = held->failed || parser->spaces.failed || parser->parts.text.failed ||
                        parser->triggered.failed || parser->arguments.word.failed;
    return failed ? hr_fail_memory(error) : HR_OK;
}

void hr_parser_free(hr_parser *parser)
{
    hr_bytes_free(&parser->held);
    hr_bytes_free(&parser->spaces);
    hr_bytes_free(&parser->triggered);
    hr_bytes_free(&parser->arguments.word);
    hr_parts_free(&parser->parts);
}
