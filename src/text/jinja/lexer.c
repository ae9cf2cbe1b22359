/* The lexer, with Jinja's control of white space under trim_blocks and lstrip_blocks. */
#include "text/jinja/lexer.h"

static char peek(const jinja_lexer *lexer, size_t offset)
{
    if (offset >= lexer->source.count)
        return '\0';
    return lexer->source.text[offset];
}

static bool is_one_of(char byte, const char *choices)
{
    return byte && strchr(choices, byte);
}

static bool accept(const jinja_lexer *lexer, size_t *offset, const char *text)
{
    const size_t length = strlen(text);
    const bool found =
        length <= lexer->source.count - *offset && memcmp(lexer->source.text + *offset, text, length) == 0;
    *offset += found ? length : 0;
    return found;
}

static size_t skip_space(const jinja_lexer *lexer, size_t offset)
{
    for (size_t next = offset; next < lexer->source.count && hr_jinja_is_space(hr_jinja_next(lexer->source, &next));)
        offset = next;
    return offset;
}

/* Reads the end of a tag, and the white space that goes with it. */
static bool accept_closer(const jinja_lexer *lexer, size_t *offset, const char *closer)
{
    const bool statement = closer[0] != '}';
    size_t end = *offset;
    const bool strips = accept(lexer, &end, "-"), keeps = !strips && statement && accept(lexer, &end, "+");
    if (!accept(lexer, &end, closer))
        return false;
    if (statement && !keeps)
        accept(lexer, &end, "\n");
    *offset = strips ? skip_space(lexer, end) : end;
    return true;
}

/* The offset of the next tag whose second character is one of `kinds`, or the end. */
static size_t find_tag(const jinja_lexer *lexer, size_t offset, const char *kinds)
{
    while (offset < lexer->source.count && !(peek(lexer, offset) == '{' && is_one_of(peek(lexer, offset + 1), kinds)))
        offset++;
    return offset;
}

static size_t tag_inside(const jinja_lexer *lexer, size_t tag)
{
    return tag + 2 + is_one_of(peek(lexer, tag + 2), "-+");
}

/* The offset after `{% word %}`, or 0 if the tag is another. */
static size_t match_tag(const jinja_lexer *lexer, size_t tag, const char *word)
{
    size_t end = skip_space(lexer, tag_inside(lexer, tag));
    if (peek(lexer, tag + 1) != '%' || !accept(lexer, &end, word))
        return 0;
    end = skip_space(lexer, end);
    if (strcmp(word, "raw") == 0 && peek(lexer, end) != '-') /* the one tag that keeps its newline */
        return accept(lexer, &end, "%}") ? end : 0;
    return accept_closer(lexer, &end, "%}") ? end : 0;
}

/* The text from `start` to a tag, less the white space that the tag takes. */
static jinja_value text_before(jinja_run *run, const jinja_lexer *lexer, size_t start, size_t tag)
{
    const jinja_value text = hr_jinja_part(run, lexer->source, start, tag);
    const char sign = peek(lexer, tag + 2);
    if (sign == '-')
        return hr_jinja_strip(run, text, hr_jinja_none(), JINJA_RIGHT);
    if (sign == '+' || !is_one_of(peek(lexer, tag + 1), "%#"))
        return text;
    size_t line = tag;
    while (line > start && peek(lexer, line - 1) != '\n')
        line--;
    const bool indented = (line == 0 || peek(lexer, line - 1) == '\n') && skip_space(lexer, line) == tag;
    return indented ? hr_jinja_part(run, lexer->source, start, line) : text;
}

static void skip_comment(jinja_run *run, jinja_lexer *lexer)
{
    for (lexer->at = tag_inside(lexer, lexer->at); !accept_closer(lexer, &lexer->at, "#}"); lexer->at++)
        if (lexer->at == lexer->source.count)
            hr_jinja_fail(run, "this comment is not closed; add '#}'");
}

static jinja_value read_raw(jinja_run *run, jinja_lexer *lexer, size_t start)
{
    for (size_t tag = find_tag(lexer, start, "%"); tag < lexer->source.count; tag = find_tag(lexer, tag + 1, "%")) {
        lexer->at = match_tag(lexer, tag, "endraw");
        if (lexer->at)
            return text_before(run, lexer, start, tag);
    }
    hr_jinja_fail(run, "this 'raw' is not closed; add 'endraw'");
}

static jinja_token read_outside(jinja_run *run, jinja_lexer *lexer)
{
    const size_t start = lexer->at, tag = find_tag(lexer, start, "{%#");
    if (tag > start) {
        lexer->at = tag;
        return (jinja_token){JINJA_TOKEN_TEXT, run->line, text_before(run, lexer, start, tag)};
    }
    if (peek(lexer, tag + 1) == '#') {
        skip_comment(run, lexer);
        return (jinja_token){JINJA_TOKEN_TEXT, run->line, hr_jinja_word("")};
    }
    const size_t raw = match_tag(lexer, tag, "raw");
    if (raw)
        return (jinja_token){JINJA_TOKEN_TEXT, run->line, read_raw(run, lexer, raw)};
    lexer->at = tag_inside(lexer, tag);
    lexer->closer = peek(lexer, tag + 1) == '{' ? "}}" : "%}";
    return (jinja_token){JINJA_TOKEN_SYMBOL, run->line, hr_jinja_part(run, lexer->source, tag, tag + 2)};
}

static int32_t read_code(jinja_run *run, jinja_lexer *lexer, int base, size_t least, size_t most)
{
    size_t count = 0;
    while (count < most && is_one_of(peek(lexer, lexer->at + count), base == 8 ? "01234567" : "0123456789abcdefABCDEF"))
        count++;
    int64_t code = 0;
    if (count < least ||
        !hr_jinja_parse_integer(run, hr_jinja_part(run, lexer->source, lexer->at, lexer->at + count), base, &code))
        hr_jinja_fail(run, "an escape in a string needs %zu hexadecimal digits", least);
    if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        hr_jinja_fail(run,
                      "an escape in a string is not a character; use \\U with eight digits in place of surrogates");
    lexer->at += count;
    return (int32_t)code;
}

/* Writes what follows a backslash. */
static void read_escape(jinja_run *run, jinja_lexer *lexer)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char letter = peek(lexer, lexer->at);
    if (is_one_of(letter, letters)) {
        lexer->at++;
        hr_jinja_write_code(run, meanings[strchr(letters, letter) - letters], false);
    } else if (is_one_of(letter, "xuU")) {
        const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        lexer->at++;
        hr_jinja_write_code(run, read_code(run, lexer, 16, digits, digits), false);
    } else if (is_one_of(letter, "01234567")) {
        hr_jinja_write_code(run, read_code(run, lexer, 8, 1, 3), false);
    } else if (letter == 'N') {
        hr_jinja_refuse(run, "\\N{...} is not supported in a string; write the character itself");
    } else if (!accept(lexer, &lexer->at, "\n")) {
        hr_jinja_write_text(run, "\\", false);
    }
}

static jinja_value read_string(jinja_run *run, jinja_lexer *lexer)
{
    const char quote = peek(lexer, lexer->at++);
    const size_t start = hr_jinja_begin(run);
    while (peek(lexer, lexer->at) != quote) {
        if (lexer->at == lexer->source.count)
            hr_jinja_fail(run, "this string is not closed");
        if (accept(lexer, &lexer->at, "\\"))
            read_escape(run, lexer);
        else
            hr_jinja_write_bytes(run, lexer->source.text + lexer->at++, 1, false);
    }
    lexer->at++;
    return hr_jinja_take(run, start);
}

static size_t skip_digits(const jinja_lexer *lexer, size_t offset, const char *digits)
{
    while (is_one_of(peek(lexer, offset + (peek(lexer, offset) == '_')), digits))
        offset++;
    return offset;
}

static jinja_value read_number(jinja_run *run, jinja_lexer *lexer)
{
    static const char decimal[] = "0123456789";
    const size_t start = lexer->at;
    const bool prefixed = peek(lexer, start) == '0' && is_one_of(peek(lexer, start + 1), "xXoObB");
    const size_t whole =
        prefixed ? skip_digits(lexer, start + 2, "0123456789abcdefABCDEF") : skip_digits(lexer, start, decimal);
    size_t end = whole;
    /* After a dot, as in `rows.0.1`, a number is an index. */
    if (!prefixed && peek(lexer, start - 1) != '.') {
        if (peek(lexer, end) == '.' && is_one_of(peek(lexer, end + 1), decimal))
            end = skip_digits(lexer, end + 1, decimal);
        const size_t exponent = end + 1 + is_one_of(peek(lexer, end + 1), "+-");
        if (is_one_of(peek(lexer, end), "eE") && is_one_of(peek(lexer, exponent), decimal))
            end = skip_digits(lexer, exponent, decimal);
    }
    lexer->at = end;
    const jinja_value text = hr_jinja_part(run, lexer->source, start, end);
    jinja_value number = JINJA_VALUE(end == whole ? JINJA_INTEGER : JINJA_REAL);
    if (end == whole ? !hr_jinja_parse_integer(run, text, 0, &number.integer)
                     : !hr_jinja_parse_real(run, text, &number.real))
        hr_jinja_fail(run, "'%.*s' is not a number", JINJA_SHOW(text));
    return number;
}

static size_t skip_name(const jinja_lexer *lexer, size_t offset)
{
    for (size_t next = offset; next < lexer->source.count; offset = next) {
        const int32_t code = hr_jinja_next(lexer->source, &next);
        if (code != '_' && !hr_jinja_in_class(code, JINJA_ALNUM))
            break;
    }
    return offset;
}

static jinja_value read_symbol(jinja_run *run, jinja_lexer *lexer)
{
    const size_t start = lexer->at;
    const char first = peek(lexer, start), second = peek(lexer, start + 1);
    hr_jinja_next(lexer->source, &lexer->at);
    lexer->at += (is_one_of(first, "*/") && second == first) || (is_one_of(first, "=!<>") && second == '=');
    const jinja_value symbol = hr_jinja_part(run, lexer->source, start, lexer->at);
    if (!is_one_of(first, "+-*/%~[](){}=<>.:|,") && !hr_jinja_spells(symbol, "!="))
        hr_jinja_fail(run, "unexpected character '%.*s'", JINJA_SHOW(symbol));
    lexer->brackets += is_one_of(first, "([{");
    if (is_one_of(first, ")]}") && lexer->brackets-- == 0)
        hr_jinja_fail(run, "unexpected '%c'", first);
    return symbol;
}

static jinja_token read_inside(jinja_run *run, jinja_lexer *lexer)
{
    const size_t start = lexer->at;
    if (lexer->brackets == 0 && accept_closer(lexer, &lexer->at, lexer->closer)) {
        const jinja_value closer = hr_jinja_word(lexer->closer);
        lexer->closer = NULL;
        return (jinja_token){JINJA_TOKEN_SYMBOL, run->line, closer};
    }
    if (is_one_of(peek(lexer, start), "'\""))
        return (jinja_token){JINJA_TOKEN_CONSTANT, run->line, read_string(run, lexer)};
    if (is_one_of(peek(lexer, start), "0123456789"))
        return (jinja_token){JINJA_TOKEN_CONSTANT, run->line, read_number(run, lexer)};
    lexer->at = skip_name(lexer, start);
    if (lexer->at > start)
        return (jinja_token){JINJA_TOKEN_NAME, run->line, hr_jinja_part(run, lexer->source, start, lexer->at)};
    return (jinja_token){JINJA_TOKEN_SYMBOL, run->line, read_symbol(run, lexer)};
}

jinja_token hr_jinja_next_token(jinja_run *run, jinja_lexer *lexer)
{
    if (lexer->closer)
        lexer->at = skip_space(lexer, lexer->at);
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->newlines += peek(lexer, lexer->counted) == '\n';
    run->line = lexer->newlines + 1;
    if (lexer->at == lexer->source.count)
        return (jinja_token){JINJA_TOKEN_END, run->line};
    return lexer->closer ? read_inside(run, lexer) : read_outside(run, lexer);
}
