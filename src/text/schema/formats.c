/* The patterns of the formats. */
#include "text/schema/formats.h"

#define HEX "[0-9a-fA-F]"
#define ALNUM "[0-9a-zA-Z]"

/* RFC 3339, without the year 0 and leap seconds, which most libraries cannot hold. */
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "(\\d\\d" BY_FOUR "|" BY_FOUR "00)"
#define MONTH_AND_DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define SOME(unit) "\\d{1,9}" unit
#define UNITS(a, b, c) "(" SOME(a) "(" SOME(b) "(" SOME(c) ")?)?|" SOME(b) "(" SOME(c) ")?|" SOME(c) ")"
#define DURATION "P(" UNITS("Y", "M", "D") "(T" UNITS("H", "M", "S") ")?|T" UNITS("H", "M", "S") "|" SOME("W") ")"

/* RFC 1123. Two hyphens in a row could start Punycode, which would have to decode. */
#define LABEL_REST "(-?" ALNUM "){0,31}"
#define LABEL ALNUM LABEL_REST "\\."
#define LAST_LABEL "[a-zA-Z]" LABEL_REST
#define MAILBOX "[\\w%+'-](\\.?[\\w%+'-]){0,31}"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
/* At most 1 + `before` groups, then "::", then at most 1 + `after`. */
#define SHORTENED(before, after) "((" GROUP ":){0," #before "}" GROUP ")?::((" GROUP ":){0," #after "}" GROUP ")?"
#define IPV6                                                                                            \
    "((" GROUP ":){7}" GROUP "|" SHORTENED(0, 5) "|" SHORTENED(1, 4) "|" SHORTENED(2, 3) "|" SHORTENED( \
        3, 2) "|" SHORTENED(4, 1) "|" SHORTENED(5, 0) "|(" GROUP ":){7}:|:(:" GROUP "){7}|::([fF]{4}:)?" IPV4 ")"

/* RFC 3986 */
#define PIECE(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX "{2})"
#define AUTHORITY "(" PIECE(":") "*@)?(\\[" IPV6 "\\]|" PIECE("") "+)(:\\d{1,5})?"
#define PATH "(/" PIECE(":@/") "*)?"
#define URI                                           \
    "[a-zA-Z][0-9a-zA-Z+.-]{0,31}:(//" AUTHORITY PATH \
    "|///" PIECE(":@/") "*|/?" PIECE(":@") "+" PATH ")(\\?" PIECE(":@/?") "*)?(#" PIECE(":@/?") "*)?"

static const hr_string_format formats[] = {
    {"date-time", "^" DATE "T" TIME "$", "^\\d+-\\d+-\\d+\\D+\\d"},
    {"date", "^" DATE "$", "^\\d+-\\d+-\\d+$"},
    {"time", "^" TIME "$", "^\\d+:\\d+:\\d"},
    {"duration", "^" DURATION "$", "^[+-]?[Pp]"},
    {"email", "^" MAILBOX "@(" LABEL ")+" LAST_LABEL "$", "@", 254},
    {"hostname", "^(" LABEL ")*" LAST_LABEL "$", "^[^ :/@]+$", 253},
    {"ipv4", "^" IPV4 "$", "^[\\d.]+$"},
    {"ipv6", "^" IPV6 "$", ":.*:"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", "-.*-.*-.*-"},
    {"uri", "^" URI "$", "^[a-zA-Z][^:]*:"},
};

const hr_string_format *hr_string_format_named(const hr_json *name)
{
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (hr_json_equals(name, formats[i].name))
            return &formats[i];
    return NULL;
}
