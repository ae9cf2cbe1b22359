/* Whatever a model writes, the parser gives the same parts however it is split, and they are whole characters. */
#include <stdio.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "support/testing.h"
#include "text/reply/parser.h"

/* The start of a call of HR_PROBE_TOOL in each syntax, and markup of its family. */
static const char *const families[][6] = {
    {"<tool_call>\n{\"name\": \"probe_tool\", \"arguments\": {", "</tool_call>", "<tool_call>", "<think>", "</think>",
     "}}\n</tool_call>"},
    {"<tool_call>\n<function=probe_tool>\n<parameter=k>\n", "\n</parameter>", "<parameter=é>", "</function>", "<think>",
     "</think>"},
    {"[TOOL_CALLS][{\"name\": \"probe_tool\", \"arguments\": {", "}}, {\"name\": \"probe\", \"arguments\": {",
     "}, \"id\": \"abc\"}]", "[TOOL_CALLS]", "[/THINK]", "[THINK]"},
    {"[TOOL_CALLS]probe_tool[CALL_ID]123456789[ARGS]{", "[ARGS]", "[CALL_ID]", "[TOOL_", "[/THINK]", "[THINK]"},
    {"<|tool_call>call:probe_tool{", "<|\"|>", "}<tool_call|>", "<|tool_call>", "<channel|>", "<|channel>"},
    {" to=functions.probe_tool<|message|>{", "<|channel|>", "analysis", "<|message|>", "<|end|>", " to="},
    {"{\"name\": \"probe_tool\", \"parameters\": {", "<|python_tag|>", "{\"name\"", "<think>", "</think>", "}}"},
};
static const char *const common[] = {"\n", " ", "{", "}", "[", "]", "\"", "\\", ":", ",", "<", "1", "é", "None", "a"};

/* Appends each part to `log`, with a sign where one of another kind starts. */
static void take_parts(hr_parts *parts, hr_part_kind *last, hr_bytes *log)
{
    for (size_t i = 0; i < parts->count; i++) {
        const hr_stretch stretch = parts->items[i];
        if (stretch.length == 0)
            continue;
        const char *text = parts->text.data + stretch.start;
        assert_int_equal(hr_utf8_valid_length(text, stretch.length), stretch.length);
        assert_true(stretch.kind != HR_PART_ARGUMENTS || *last >= HR_PART_CALL);
        if (stretch.kind != *last)
            hr_bytes_printf(log, "\1%d", (int)stretch.kind);
        hr_bytes_append(log, text, stretch.length);
        *last = stretch.kind;
    }
    hr_parts_clear(parts);
}

/* Reads the text in runs of up to `most` bytes, rounded up to whole characters. */
static hr_bytes parse(const hr_reply_form *form, const hr_bytes *text, size_t most, uint64_t *random)
{
    hr_error error;
    hr_parser parser = {&form->dialect, form, HR_IN_OPENING};
    hr_bytes log = {0};
    hr_part_kind last = HR_PART_ANSWER;
    hr_bytes_append_text(&log, "");
    for (size_t at = 0, end = 0; at < text->length; at = end) {
        end = hr_min(at + 1 + random_bits(random) % most, text->length);
        end += (text->data[end] & 0xc0) == 0x80;
        hr_bytes_append(&parser.held, text->data + at, end - at);
        assert_ok(hr_parser_run(&parser, end == text->length, &error));
        take_parts(&parser.parts, &last, &log);
    }
    hr_parser_free(&parser);
    return log;
}

static hr_bytes random_reply(const char *const *family, uint64_t *random)
{
    hr_bytes text = {0};
    for (size_t i = 0; i < 24; i++) {
        const uint64_t bits = random_bits(random);
        hr_bytes_append_text(&text, bits % 2 ? family[bits / 2 % 6] : common[bits / 2 % HR_COUNT(common)]);
    }
    return text;
}

static void random_markup_gives_the_same_parts_in_any_split(void **state)
{
    (void)state;
    uint64_t random = 5;
    hr_schema_properties parameters = {&(hr_schema_property){"k", 1, HR_SCHEMA_ARRAY}, 1, HR_SCHEMA_ANY};
    for (size_t i = 0; i < HR_COUNT(families); i++) {
        const hr_syntax *syntax = hr_find_syntax(families[i][0]);
        assert_non_null(syntax);
        char markup[200];
        (void)snprintf(markup, sizeof markup, "%s%s%s", families[i][1], families[i][4], families[i][5]);
        /* The markup tells the framing, so the tokenizer is not asked. */
        const hr_reply_form form = {.dialect = {.framing = *hr_find_framing(NULL, markup), .syntax = *syntax},
                                    .tools = {(const char *[]){"probe", HR_PROBE_TOOL}, 2},
                                    .parameters = (hr_schema_properties[]){parameters, parameters}};
        size_t calls = 0;
        for (size_t round = 0; round < 300; round++) {
            hr_bytes text = random_reply(families[i], &random);
            hr_bytes bytewise = parse(&form, &text, 1, &random), in_runs = parse(&form, &text, 1 + round, &random);
            assert_string_equal(bytewise.data, in_runs.data);
            calls += strstr(bytewise.data, "\0012" HR_PROBE_TOOL) != NULL;
            hr_bytes_free(&text);
            hr_bytes_free(&bytewise);
            hr_bytes_free(&in_runs);
        }
        assert_true(calls > 10);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_markup_gives_the_same_parts_in_any_split)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
