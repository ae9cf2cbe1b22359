/* The characters, escapes and classes of a pattern. Schemas are often written for other engines, so what the u flag
 * forbids but all of them read alike is taken: any escaped punctuation, a hyphen beside a class such as \w, and a ]
 * that opens a class. */
#include "text/grammar/pattern_reader.h"

#include "base/utf8.h"

enum { MANY = -1 }; /* in place of a character: a class, which is in the set already */

bool hr_pattern_take(hr_pattern_reader *reader, const char *text)
{
    const size_t length = strlen(text);
    if (reader->length - reader->at < length || memcmp(reader->text + reader->at, text, length) != 0)
        return false;
    reader->at += length;
    return true;
}

/* -1 at the end. */
static int32_t take_char(hr_pattern_reader *reader)
{
    int32_t code = -1;
    if (reader->at < reader->length)
        reader->at += hr_utf8_decode(reader->text + reader->at, reader->length - reader->at, &code);
    return code;
}

static bool is_letter(int32_t code)
{
    return (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
}

static bool is_digit(int32_t code)
{
    return code >= '0' && code <= '9';
}

/* `count` digits, or with 0 all up to a closing brace. Gives -1 for anything else. */
static int32_t take_hex(hr_pattern_reader *reader, size_t count)
{
    int32_t value = 0;
    size_t read = 0;
    do {
        const int32_t code = take_char(reader);
        if (!is_digit(code) && !(is_letter(code) && (code | 0x20) <= 'f'))
            return -1;
        value = value * 16 + (is_digit(code) ? code - '0' : (code | 0x20) - 'a' + 10);
        if (value > HR_LAST_CODE)
            return -1;
    } while (count == 0 ? !hr_pattern_take(reader, "}") : ++read < count);
    return value;
}

static int32_t take_unicode(hr_pattern_reader *reader)
{
    if (hr_pattern_take(reader, "{"))
        return take_hex(reader, 0);
    const int32_t high = take_hex(reader, 4);
    const size_t after = reader->at;
    const int32_t low = high >= 0xd800 && high < 0xdc00 && hr_pattern_take(reader, "\\u") ? take_hex(reader, 4) : -1;
    if (low >= 0xdc00 && low < 0xe000)
        return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
    reader->at = after;
    return high;
}

static hr_status read_property(hr_pattern_reader *reader)
{
    const bool is_open = hr_pattern_take(reader, "{");
    const char *name = reader->text + reader->at, *end = memchr(name, '}', reader->length - reader->at);
    if (!is_open || end == NULL)
        return hr_pattern_fault(reader, "a \\p with no name in braces");
    const size_t length = (size_t)(end - name);
    reader->at += length + 1;
    if (!hr_char_set_add_property(reader->grammar, &reader->set, name, length))
        return hr_fail(reader->error, HR_ERROR_UNSUPPORTED,
                       "the pattern has \\p{%.*s}; use a general category or a range",
                       (int)hr_utf8_valid_length(name, hr_min(length, 60)), name);
    return HR_OK;
}

/* The character that a backslash and `letter` start, or -1. */
static int32_t take_escaped(hr_pattern_reader *reader, int32_t letter)
{
    static const char letters[] = "bfnrtv0", controls[] = "\b\f\n\r\t\v\0";
    if (!is_letter(letter) && !is_digit(letter))
        return letter;
    if (letter == 'x' || letter == 'u')
        return letter == 'x' ? take_hex(reader, 2) : take_unicode(reader);
    if (letter == 'c') {
        const int32_t code = take_char(reader);
        return is_letter(code) ? code % 32 : -1;
    }
    const char *found = strchr(letters, letter);
    const bool is_octal = letter == '0' && reader->at < reader->length && is_digit(reader->text[reader->at]);
    return found == NULL || is_octal ? -1 : controls[found - letters];
}

static void add_class(hr_pattern_reader *reader, int32_t letter, bool is_complement)
{
    /* Python's \d and \w hold those of ECMA-262. */
    const bool python_has_more = is_complement == reader->is_inverted;
    reader->needs_tables |= letter != 's' && python_has_more == (reader->reading == HR_READ_WIDE);
    reader->differs |= letter == 's' || reader->needs_tables;
    hr_char_set_add_class(reader->grammar, &reader->set, letter,
                          reader->as_python && (letter == 's' || reader->needs_tables));
}

/* Reads one character into `*code`, or a class into the set. */
static hr_status read_char(hr_pattern_reader *reader, bool in_class, int32_t *code)
{
    *code = take_char(reader);
    if (*code != '\\')
        return *code < 0 ? hr_pattern_fault(reader, "a [ that is not closed") : HR_OK;
    const int32_t letter = take_char(reader), lower = is_letter(letter) ? letter | 0x20 : letter;
    if (!in_class && lower == 'b')
        return hr_pattern_refuse(reader, "a word boundary");
    if (!in_class && (letter == 'k' || (is_digit(letter) && letter != '0')))
        return hr_pattern_refuse(reader, "a back-reference");
    const size_t from = reader->set.count;
    if (lower == 'p') {
        HR_TRY(read_property(reader));
    } else if (lower == 'd' || lower == 's' || lower == 'w') {
        add_class(reader, lower, letter != lower);
    } else {
        *code = take_escaped(reader, letter);
        return *code < 0 ? hr_pattern_fault(reader, "an escape that ECMA-262 does not know") : HR_OK;
    }
    if (letter != lower)
        hr_char_set_invert(reader->grammar, &reader->set, from);
    *code = MANY;
    return HR_OK;
}

static void add_char(hr_pattern_reader *reader, int32_t code)
{
    if (code != MANY)
        hr_char_set_add(reader->grammar, &reader->set, code, code);
}

static bool is_at_posix_class(hr_pattern_reader reader)
{
    if (!hr_pattern_take(&reader, "[:"))
        return false;
    const size_t name = reader.at;
    while (reader.at < reader.length && is_letter(reader.text[reader.at]))
        reader.at++;
    return reader.at > name && hr_pattern_take(&reader, ":]");
}

/* To ECMA-262, a ] that comes first ends a class. But if another follows with no [ of its own, as in [^]], the pattern
 * is for an engine to which the first is a member. */
static bool is_at_first_bracket(hr_pattern_reader reader)
{
    if (!hr_pattern_take(&reader, "]"))
        return false;
    const char *text = reader.text;
    while (reader.at < reader.length && text[reader.at] != '[' && text[reader.at] != ']')
        reader.at += text[reader.at] == '\\' ? 2 : 1;
    return reader.at < reader.length && text[reader.at] == ']';
}

static hr_status read_class_item(hr_pattern_reader *reader)
{
    if (is_at_posix_class(*reader))
        return hr_pattern_refuse(reader, "a POSIX class such as [:alpha:]");
    int32_t first = 0, last = 0;
    HR_TRY(read_char(reader, true, &first));
    if (reader->length - reader->at < 2 || reader->text[reader->at + 1] == ']' || !hr_pattern_take(reader, "-")) {
        add_char(reader, first);
        return HR_OK;
    }
    HR_TRY(read_char(reader, true, &last));
    if (first != MANY && last != MANY) {
        hr_char_set_add(reader->grammar, &reader->set, first, last);
        return first > last ? hr_pattern_fault(reader, "a range that runs backwards") : HR_OK;
    }
    add_char(reader, first);
    add_char(reader, '-');
    add_char(reader, last);
    return HR_OK;
}

/* Appends to the set, or with `as_complement` appends all else. */
static hr_status read_once(hr_pattern_reader *reader, bool as_complement)
{
    const size_t from = reader->set.count;
    reader->is_inverted = false;
    if (hr_pattern_take(reader, ".")) {
        reader->is_inverted = true;
        reader->differs = reader->reading == HR_READ_WIDE;
        add_char(reader, '\n');
        if (!reader->as_python) {
            add_char(reader, '\r');
            hr_char_set_add(reader->grammar, &reader->set, 0x2028, 0x2029);
        }
    } else if (hr_pattern_take(reader, "[")) {
        reader->is_inverted = hr_pattern_take(reader, "^");
        if (is_at_first_bracket(*reader))
            HR_TRY(read_class_item(reader));
        while (!hr_pattern_take(reader, "]"))
            HR_TRY(read_class_item(reader));
    } else {
        int32_t code = 0;
        HR_TRY(read_char(reader, false, &code));
        add_char(reader, code);
    }
    if (reader->is_inverted != as_complement)
        hr_char_set_invert(reader->grammar, &reader->set, from);
    return HR_OK;
}

hr_status hr_pattern_read_set(hr_pattern_reader *reader)
{
    const size_t start = reader->at;
    reader->set.count = 0;
    reader->as_python = reader->differs = reader->needs_tables = false;
    HR_TRY(read_once(reader, false));
    if (reader->reading == HR_READ_ECMA || !reader->differs)
        return HR_OK;
    /* What both hold is what neither complement does. */
    const bool is_narrow = reader->reading == HR_READ_NARROW;
    if (is_narrow)
        hr_char_set_invert(reader->grammar, &reader->set, 0);
    reader->at = start;
    reader->as_python = true;
    HR_TRY(read_once(reader, is_narrow));
    if (is_narrow)
        hr_char_set_invert(reader->grammar, &reader->set, 0);
    return HR_OK;
}
