/* The sets of characters that patterns name: \d, \s, \w, and Unicode's general categories. */
#include <utf8proc.h>

#include "text/grammar/chars.h"
#include "text/tokenizer/span.h"

/* It ends where the next one starts. */
typedef struct hr_category_run {
    int32_t first;
    const char *name;
} category_run;

static const hr_code_range digits[] = {{'0', '9'}};
static const hr_code_range words[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const hr_code_range hex_digits[] = {{'0', '9'}, {'A', 'F'}, {'a', 'f'}};
static const hr_code_range ascii[] = {{0, 0x7f}};
static const hr_code_range any[] = {{0, HR_LAST_CODE}};
/* \s has the first and not the last, and White_Space the last and not the first. */
static const hr_code_range spaces[] = {{0xfeff, 0xfeff}, {'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},
                                       {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f},
                                       {0x205f, 0x205f}, {0x3000, 0x3000}, {0x85, 0x85}};

/* Names are between bars. */
static const struct {
    const char *names;
    const hr_code_range *ranges;
    size_t count;
} listed[] = {
    {"|Any|", any, 1},
    {"|ASCII|", ascii, 1},
    {"|ASCII_Hex_Digit|AHex|", hex_digits, HR_COUNT(hex_digits)},
    {"|White_Space|space|", spaces + 1, HR_COUNT(spaces) - 1},
};

/* The short name is first. One of a single letter takes in all that start with it. */
static const char *const categories[] = {"|L|Letter|",
                                         "|LC|Cased_Letter|",
                                         "|Lu|Uppercase_Letter|",
                                         "|Ll|Lowercase_Letter|",
                                         "|Lt|Titlecase_Letter|",
                                         "|Lm|Modifier_Letter|",
                                         "|Lo|Other_Letter|",
                                         "|M|Mark|Combining_Mark|",
                                         "|Mn|Nonspacing_Mark|",
                                         "|Mc|Spacing_Mark|",
                                         "|Me|Enclosing_Mark|",
                                         "|N|Number|",
                                         "|Nd|Decimal_Number|digit|",
                                         "|Nl|Letter_Number|",
                                         "|No|Other_Number|",
                                         "|P|Punctuation|punct|",
                                         "|Pc|Connector_Punctuation|",
                                         "|Pd|Dash_Punctuation|",
                                         "|Ps|Open_Punctuation|",
                                         "|Pe|Close_Punctuation|",
                                         "|Pi|Initial_Punctuation|",
                                         "|Pf|Final_Punctuation|",
                                         "|Po|Other_Punctuation|",
                                         "|S|Symbol|",
                                         "|Sm|Math_Symbol|",
                                         "|Sc|Currency_Symbol|",
                                         "|Sk|Modifier_Symbol|",
                                         "|So|Other_Symbol|",
                                         "|Z|Separator|",
                                         "|Zs|Space_Separator|",
                                         "|Zl|Line_Separator|",
                                         "|Zp|Paragraph_Separator|",
                                         "|C|Other|",
                                         "|Cc|Control|cntrl|",
                                         "|Cf|Format|",
                                         "|Cs|Surrogate|",
                                         "|Co|Private_Use|",
                                         "|Cn|Unassigned|"};

static bool add_ranges(hr_grammar *grammar, hr_char_set *set, const hr_code_range *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hr_char_set_add(grammar, set, ranges[i].first, ranges[i].last);
    return true;
}

static bool has_name(const char *names, hr_span name)
{
    for (const char *at = names + 1; *at != '\0'; at = strchr(at, '|') + 1)
        if (hr_span_equals(name, (hr_span){at, strcspn(at, "|")}))
            return true;
    return false;
}

/* utf8proc answers for one character at a time, so a grammar asks about them all once. */
static void list_categories(hr_grammar *grammar)
{
    size_t capacity = 0;
    int last = -1;
    for (int32_t code = 0; code <= HR_LAST_CODE; code++) {
        const int category = (int)utf8proc_category(code);
        if (category == last)
            continue;
        if (!HR_GRAMMAR_GROW(grammar, grammar->categories, capacity, grammar->category_count + 1))
            return;
        grammar->categories[grammar->category_count++] = (category_run){code, utf8proc_category_string(code)};
        last = category;
    }
}

static void add_category(hr_grammar *grammar, hr_char_set *set, const char *name)
{
    if (grammar->category_count == 0 && !hr_grammar_failed(grammar))
        list_categories(grammar);
    if (!hr_grammar_spend(grammar, grammar->category_count))
        return;
    const size_t from = set->count;
    for (size_t i = 0; i < grammar->category_count; i++) {
        const category_run run = grammar->categories[i];
        const bool is_cased = name[1] == 'C' && strchr("ult", run.name[1]) != NULL;
        if (run.name[0] != name[0] || (name[1] != '|' && name[1] != run.name[1] && !is_cased))
            continue;
        const int32_t last = i + 1 < grammar->category_count ? grammar->categories[i + 1].first - 1 : HR_LAST_CODE;
        if (set->count > from && set->ranges[set->count - 1].last + 1 == run.first)
            set->ranges[set->count - 1].last = last;
        else
            hr_char_set_add(grammar, set, run.first, last);
    }
}

void hr_char_set_add_class(hr_grammar *grammar, hr_char_set *set, int32_t letter, bool is_unicode)
{
    if (letter == 's') {
        add_ranges(grammar, set, spaces + is_unicode, HR_COUNT(spaces) - 1);
        if (is_unicode)
            hr_char_set_add(grammar, set, 0x1c, 0x1f);
    } else if (letter == 'd' && is_unicode) {
        add_category(grammar, set, "Nd|");
    } else if (letter == 'd') {
        add_ranges(grammar, set, digits, HR_COUNT(digits));
    } else {
        add_ranges(grammar, set, words, HR_COUNT(words));
        for (const char *const *name = (const char *const[]){"L|", "N|", NULL}; is_unicode && *name != NULL; name++)
            add_category(grammar, set, *name);
    }
}

bool hr_char_set_add_property(hr_grammar *grammar, hr_char_set *set, const char *name, size_t length)
{
    hr_span value = {name, length};
    for (size_t i = 0; i < HR_COUNT(listed); i++)
        if (has_name(listed[i].names, value))
            return add_ranges(grammar, set, listed[i].ranges, listed[i].count);
    const char *sign = memchr(name, '=', length);
    if (sign != NULL && has_name("|General_Category|gc|", (hr_span){name, (size_t)(sign - name)}))
        value = hr_span_part(value, (size_t)(sign - name) + 1, length);
    for (size_t i = 0; i < HR_COUNT(categories); i++)
        if (has_name(categories[i], value)) {
            add_category(grammar, set, categories[i] + 1);
            return true;
        }
    return false;
}
