/* The case and the classes of characters, as Python's str sees them. */
#include <utf8proc.h>

#include "text/jinja/text.h"

enum {
    DOTTED_I = 0x130,
    COMBINING_DOT = 0x307,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    IOTA = 0x3B9,
    IOTA_SUBSCRIPT = 0x345,
    MAX_FOLDED = 4
};

static bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

static bool is_title(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

/* Roman numerals and circled letters have a case too, which shows in their mappings. */
static bool is_upper(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LU || (!is_title(code) && utf8proc_tolower(code) != code);
}

static bool is_lower(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LL || (!is_title(code) && utf8proc_toupper(code) != code);
}

static bool is_cased(int32_t code)
{
    return is_upper(code) || is_lower(code) || is_title(code);
}

static bool case_ignores(int32_t code)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return code == '\'' || code == '.' || code == ':' || code == 0xB7 || code == 0x2018 || code == 0x2019 ||
           category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_LM || category == UTF8PROC_CATEGORY_SK;
}

bool hr_jinja_in_class(int32_t code, jinja_class wanted)
{
    switch (wanted) {
    case JINJA_SPACE:
        return hr_jinja_is_space(code);
    case JINJA_ALPHA:
        return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
    case JINJA_DECIMAL:
        return utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
    case JINJA_NUMERIC:
        return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
    case JINJA_ALNUM:
        return hr_jinja_in_class(code, JINJA_ALPHA) || hr_jinja_in_class(code, JINJA_NUMERIC);
    case JINJA_ASCII:
        return code < 0x80;
    default:
        return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
    }
}

/* Whether the nearest character that matters, on one side of `offset`, has a case. */
static bool cased_beside(jinja_run *run, jinja_value string, size_t offset, int side)
{
    while (offset != (side == JINJA_LEFT ? 0 : string.count)) {
        size_t end = side == JINJA_LEFT ? hr_jinja_previous(string, offset) : offset;
        const size_t start = end;
        const int32_t code = hr_jinja_next(string, &end);
        hr_jinja_spend(run, 1);
        if (!case_ignores(code))
            return is_cased(code);
        offset = side == JINJA_LEFT ? start : end;
    }
    return false;
}

static void write_lower(jinja_run *run, jinja_value string, size_t start, size_t end, int32_t code)
{
    const bool literal = hr_jinja_is_literal_at(string, start);
    const bool ends_word = code == CAPITAL_SIGMA && cased_beside(run, string, start, JINJA_LEFT) &&
                           !cased_beside(run, string, end, JINJA_RIGHT);
    hr_jinja_write_code(run, ends_word ? FINAL_SIGMA : utf8proc_tolower(code), literal);
    if (code == DOTTED_I)
        hr_jinja_write_code(run, COMBINING_DOT, literal);
}

/* The letters whose capital is several characters, such as sharp s and the ligatures, are those that fold to several.
 */
static void write_folded(jinja_run *run, int32_t code, jinja_case change, bool literal)
{
    int32_t folded[MAX_FOLDED] = {code};
    int boundary = 0;
    const utf8proc_ssize_t count = utf8proc_decompose_char(code, folded, MAX_FOLDED, UTF8PROC_CASEFOLD, &boundary);
    const bool has_title = change == JINJA_TITLE && (is_title(code) || is_title(utf8proc_totitle(code)));
    if (change != JINJA_FOLD && (count == 1 || is_upper(code) || has_title)) {
        hr_jinja_write_code(run, change == JINJA_TITLE ? utf8proc_totitle(code) : utf8proc_toupper(code), literal);
        return;
    }
    for (utf8proc_ssize_t i = 0; i < count && i < MAX_FOLDED; i++) {
        const bool capital = change == JINJA_UPPER || (change == JINJA_TITLE && (i == 0 || !is_cased(folded[0])));
        /* In title case an iota that was written under its letter stays there. */
        if (change == JINJA_TITLE && i > 0 && folded[i] == IOTA)
            folded[i] = IOTA_SUBSCRIPT;
        hr_jinja_write_code(run, capital ? utf8proc_toupper(folded[i]) : folded[i], literal);
    }
}

/* What `change` does to one character. `previous` is a space at the start. */
static jinja_case case_of(jinja_case change, int32_t previous, int32_t code, bool first)
{
    switch (change) {
    case JINJA_TITLE:
        return is_cased(previous) ? JINJA_LOWER : JINJA_TITLE;
    case JINJA_CAPITALIZE:
        return first ? JINJA_TITLE : JINJA_LOWER;
    case JINJA_SWAP:
        return is_upper(code) ? JINJA_LOWER : is_lower(code) ? JINJA_UPPER : JINJA_SWAP;
    case JINJA_TITLE_WORDS:
        return hr_jinja_is_space(previous) || (previous > 0 && previous < 0x80 && strchr("-({[<", previous))
                   ? JINJA_UPPER
                   : JINJA_LOWER;
    default:
        return change;
    }
}

jinja_value hr_jinja_change_case(jinja_run *run, jinja_value string, jinja_case change)
{
    const size_t begin = hr_jinja_begin(run);
    int32_t previous = ' ';
    for (size_t end = 0; end < string.count;) {
        const size_t start = end;
        const int32_t code = hr_jinja_next(string, &end);
        const jinja_case wanted = case_of(change, previous, code, start == 0);
        if (wanted == JINJA_SWAP)
            hr_jinja_write_part(run, string, start, end);
        else if (wanted == JINJA_LOWER)
            write_lower(run, string, start, end, code);
        else
            write_folded(run, code, wanted, hr_jinja_is_literal_at(string, start));
        previous = code;
    }
    jinja_value changed = hr_jinja_take(run, begin);
    changed.markup = string.markup && change != JINJA_TITLE_WORDS;
    return changed;
}

bool hr_jinja_has_case(jinja_run *run, jinja_value string, jinja_case wanted)
{
    bool found = false, in_word = false;
    hr_jinja_spend(run, string.characters);
    for (size_t offset = 0; offset < string.count;) {
        const int32_t code = hr_jinja_next(string, &offset);
        const bool fits = wanted == JINJA_UPPER ? is_upper(code) : is_lower(code) == (wanted == JINJA_LOWER || in_word);
        in_word = is_cased(code);
        if (in_word && !fits)
            return false;
        found |= in_word;
    }
    return found;
}
