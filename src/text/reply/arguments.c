/* The three notations of arguments. A grammar has kept the text well-formed, so these translate and do not check. */
#include "text/reply/arguments.h"

#include "base/numbers.h"

static void put_escaped(hr_bytes *json, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if ((uint8_t)text[i] >= ' ' && text[i] != '"' && text[i] != '\\') {
            hr_bytes_append_byte(json, text[i]);
            continue;
        }
        hr_bytes quoted = {0};
        hr_json_write_string(&quoted, text + i, 1);
        json->failed |= quoted.failed;
        if (!quoted.failed)
            hr_bytes_append(json, quoted.data + 1, quoted.length - 2);
        hr_bytes_free(&quoted);
    }
}

static void clear(hr_bytes *word)
{
    hr_bytes_append_text(word, "");
    hr_bytes_truncate(word, 0);
}

/* Follows the strings and brackets of JSON. */
static void follow(hr_arguments *a, char byte)
{
    if (a->in_string) {
        a->in_string = a->is_escaped || byte != '"';
        a->is_escaped = !a->is_escaped && byte == '\\';
    } else if (byte == '"') {
        a->in_string = true;
    } else if (byte == '{' || byte == '[') {
        a->depth++;
    } else if ((byte == '}' || byte == ']') && a->depth > 0) {
        a->depth--;
    }
}

static unsigned type_of_json(const char *text, size_t length, bool *failed)
{
    static const unsigned types[] = {
        [HR_JSON_NULL] = HR_SCHEMA_NULL,   [HR_JSON_BOOL] = HR_SCHEMA_BOOLEAN, [HR_JSON_INTEGER] = HR_SCHEMA_NUMBER,
        [HR_JSON_LONG] = HR_SCHEMA_NUMBER, [HR_JSON_REAL] = HR_SCHEMA_NUMBER,  [HR_JSON_STRING] = 0,
        [HR_JSON_ARRAY] = HR_SCHEMA_ARRAY, [HR_JSON_OBJECT] = HR_SCHEMA_OBJECT};
    /* Our parser takes these for numbers, and JSON does not. */
    if (strcmp(text, "NaN") == 0 || strcmp(text + (*text == '-'), "Infinity") == 0)
        return 0;
    hr_arena arena = {0};
    const hr_json *value = NULL;
    const hr_status status = hr_json_parse(&arena, text, length, "value", &value, NULL);
    const unsigned type = status == HR_OK ? types[value->kind] : 0;
    *failed |= status == HR_ERROR_MEMORY;
    hr_arena_free(&arena);
    return type;
}

/* Writes the word as JSON if it is that, of one of the `types`, and otherwise as a string. Templates print the three
 * constants as Python does. */
static void put_word(hr_arguments *a, unsigned types, hr_bytes *json)
{
    static const char *const constants[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    const hr_span word = {a->word.failed ? "" : a->word.data, a->word.failed ? 0 : a->word.length};
    hr_span value = word;
    for (size_t i = 0; i < HR_COUNT(constants); i++)
        if (hr_span_is(word, constants[i][0]))
            value = hr_span_of(constants[i][1]);
    if (types != 0 && (type_of_json(value.text, value.length, &json->failed) & types))
        hr_bytes_append(json, value.text, value.length);
    else
        hr_json_write_string(json, word.text, word.length);
    clear(&a->word);
}

static size_t read_json(hr_arguments *a, char byte, hr_bytes *json)
{
    follow(a, byte);
    hr_bytes_append_byte(json, byte);
    a->is_done = a->depth == 0;
    return 1;
}

static size_t read_gemma(hr_arguments *a, char byte, hr_bytes *json)
{
    if (a->in_string) {
        put_escaped(json, &byte, 1);
    } else if (byte != '\0' && strchr(",:{}[]", byte) != NULL) {
        while (a->word.length > 0 && hr_is_space(a->word.data[a->word.length - 1]))
            hr_bytes_truncate(&a->word, a->word.length - 1);
        if (a->word.length > 0)
            put_word(a, byte == ':' ? 0 : HR_SCHEMA_ANY, json);
        read_json(a, byte, json);
        hr_bytes_append_text(json, byte == ',' || byte == ':' ? " " : "");
    } else if (a->word.length > 0 || !hr_is_space(byte)) {
        hr_bytes_append_byte(&a->word, byte);
    }
    return 1;
}

/* Tags */

static void end_key(hr_arguments *a, hr_bytes *json)
{
    const hr_span key = {a->word.data, a->word.length};
    a->types = a->parameters->other_types != 0 ? a->parameters->other_types : HR_SCHEMA_ANY;
    for (size_t i = 0; !a->word.failed && i < a->parameters->count; i++)
        if (hr_span_equals(key, (hr_span){a->parameters->items[i].name, a->parameters->items[i].length}))
            a->types = a->parameters->items[i].types;
    hr_bytes_append_text(json, a->has_members ? ", " : "");
    put_word(a, 0, json);
    hr_bytes_append_text(json, ": ");
    a->has_members = true;
    a->depth = 0;
    a->in_string = a->is_escaped = false;
    a->tag = HR_TAG_UNSURE;
}

static void become_string(hr_arguments *a, hr_bytes *json)
{
    hr_bytes_append_byte(json, '"');
    put_escaped(json, a->word.data, a->word.length);
    clear(&a->word);
    a->tag = HR_TAG_STRING;
}

static bool may_be_json(const hr_arguments *a, char byte)
{
    const char *possible = a->depth > 0 ? "0123456789+-.eEtruefalsn[]{},:\" \n\t\r" : "0123456789+-.eEtruefalsnTFNo[{";
    return a->types != HR_SCHEMA_STRING && (a->in_string || (byte != '\0' && strchr(possible, byte) != NULL));
}

/* A value is held only while it could be either a string or something else. */
static void read_unsure(hr_arguments *a, char byte, hr_bytes *json)
{
    const bool allows_string = a->types & HR_SCHEMA_STRING;
    if (!allows_string && a->word.length == 0 && (byte == '[' || byte == '{')) {
        a->tag = HR_TAG_JSON;
        hr_bytes_append_byte(json, byte);
    } else {
        hr_bytes_append_byte(&a->word, byte);
        if (allows_string && !may_be_json(a, byte))
            become_string(a, json);
    }
    follow(a, byte);
}

static size_t read_value(hr_arguments *a, hr_match *input, hr_bytes *json)
{
    const char byte = input->text.text[0];
    const hr_verdict closes = hr_pattern_match(HR_VALUE_END, input);
    if (closes == HR_NOT_YET)
        return 0;
    if (closes == HR_YES) {
        if (a->tag == HR_TAG_UNSURE)
            put_word(a, a->types, json);
        hr_bytes_append_text(json, a->tag == HR_TAG_STRING ? "\"" : "");
        a->tag = HR_TAG_BETWEEN;
        return (byte == '\n') + strlen(HR_TAG_CLOSE);
    }
    if (a->tag == HR_TAG_UNSURE)
        read_unsure(a, byte, json);
    else if (a->tag == HR_TAG_STRING)
        put_escaped(json, &byte, 1);
    else
        hr_bytes_append_byte(json, byte);
    return 1;
}

static size_t read_between(hr_arguments *a, hr_match *input, hr_bytes *json)
{
    const hr_verdict opens = hr_pattern_match(HR_TAG_OPEN, input);
    if (opens == HR_YES) {
        a->tag = HR_TAG_KEY;
        return input->length;
    }
    /* A call that is cut short must not look whole. */
    const hr_verdict ends = opens == HR_NO ? hr_pattern_match(HR_SPACE "</", input) : HR_NOT_YET;
    a->is_done = ends == HR_YES;
    hr_bytes_append_text(json, a->is_done ? "}" : "");
    return ends == HR_NO;
}

static size_t read_tags(hr_arguments *a, hr_match *input, hr_bytes *json)
{
    const char byte = input->text.text[0];
    if (a->tag == HR_TAG_BETWEEN)
        return read_between(a, input, json);
    if (a->tag == HR_TAG_KEY) {
        const hr_verdict ends = hr_pattern_match(">" HR_OPTIONAL("\n"), input);
        if (ends == HR_YES)
            end_key(a, json);
        else if (ends == HR_NO)
            hr_bytes_append_byte(&a->word, byte);
        return ends == HR_YES ? input->length : ends == HR_NO;
    }
    return read_value(a, input, json);
}

void hr_arguments_begin(hr_arguments *arguments, const hr_syntax *syntax, const hr_schema_properties *parameters,
                        hr_bytes *json)
{
    *arguments = (hr_arguments){syntax, parameters, .depth = 1, .word = arguments->word};
    clear(&arguments->word);
    hr_bytes_append_byte(json, '{');
}

size_t hr_arguments_read(hr_arguments *arguments, hr_match *input, hr_bytes *json)
{
    const hr_verdict quotes = hr_pattern_match(arguments->syntax->quote, input);
    const char byte = input->text.text[0];
    if (quotes == HR_NOT_YET)
        return 0;
    if (quotes == HR_YES) {
        arguments->in_string = !arguments->in_string;
        hr_bytes_append_byte(json, '"');
        return input->length;
    }
    if (hr_is_marker(byte))
        return 1;
    if (arguments->syntax->notation == HR_NOTATION_TAGS)
        return read_tags(arguments, input, json);
    return (arguments->syntax->notation == HR_NOTATION_GEMMA ? read_gemma : read_json)(arguments, byte, json);
}

void hr_arguments_cut(hr_arguments *arguments, hr_bytes *json)
{
    if (arguments->word.length == 0)
        return;
    hr_bytes_append_text(json, arguments->tag == HR_TAG_KEY && arguments->has_members ? ", " : "");
    become_string(arguments, json);
}
