/* Checking and converting the value of one option. */
#include "cli/arguments.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static hr_status parse_count(const hr_cli_option *option, const char *name, const char *text, hr_cli_count *count,
                             hr_error *error)
{
    if (option->least < 0 && strcmp(text, "-1") == 0) {
        *count = (hr_cli_count){0};
        return HR_OK;
    }
    const uint64_t least = option->least > 0 ? (uint64_t)option->least : 0;
    const uint64_t most = option->most > 0 ? (uint64_t)option->most : UINT64_MAX;
    char *end = NULL;
    errno = 0;
    const uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || errno || value < least || value > most)
        return hr_fail(error, HR_ERROR_ARGUMENT, "%s needs a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                       name, least, most, text);
    *count = (hr_cli_count){value, true};
    return HR_OK;
}

/* Every unit is a power of 1024, however it is spelled: 4G, 4 GB, 4GiB. */
static hr_status parse_size(const hr_cli_option *option, const char *name, const char *text, hr_cli_count *size,
                            hr_error *error)
{
    static const char units[] = "BKMGT";
    char *rest = NULL;
    const double number = strtod(text, &rest);
    rest += *rest == ' ';
    const char *unit = strchr(units, *rest ? toupper((unsigned char)*rest++) : 'M');
    const bool is_spelled = unit && (!*rest || strcasecmp(rest, "B") == 0 || strcasecmp(rest, "iB") == 0);
    const double bytes = is_spelled && isdigit((unsigned char)text[0]) ? ldexp(number, 10 * (int)(unit - units)) : NAN;
    if (!(bytes >= option->least && bytes <= option->most))
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "%s needs a size from %.0fK to %.0fG, such as 512M or 1.5G, not '%s'; a bare number is in MiB",
                       name, ldexp(option->least, -10), ldexp(option->most, -30), text);
    *size = (hr_cli_count){(uint64_t)bytes, true};
    return HR_OK;
}

/* NaN, which fails every range check, unless all of `text` is a number. */
static double read_number(const char *text)
{
    char *end = NULL;
    const double value = strtod(text, &end);
    return end == text || *end ? NAN : value;
}

static hr_status parse_real(const hr_cli_option *option, const char *name, const char *text, hr_cli_real *real,
                            hr_error *error)
{
    const double value = read_number(text);
    const bool bounded = option->most > 0;
    if (value >= option->least && value <= (bounded ? option->most : FLT_MAX)) {
        *real = (hr_cli_real){(float)value, true};
        return HR_OK;
    }
    if (bounded)
        return hr_fail(error, HR_ERROR_ARGUMENT, "%s needs a number from %g to %g, not '%s'", name, option->least,
                       option->most, text);
    return hr_fail(error, HR_ERROR_ARGUMENT, "%s needs a number from %g up, not '%s'", name, option->least, text);
}

static hr_status check_choice(const hr_cli_option *option, const char *name, const char *text, hr_error *error)
{
    for (const char *word = option->value; *word; word += *word == '|') {
        const size_t length = strcspn(word, "|");
        if (strlen(text) == length && strncmp(word, text, length) == 0)
            return HR_OK;
        word += length;
    }
    return hr_fail(error, HR_ERROR_ARGUMENT, "%s needs one of %s, not '%s'", name, option->value, text);
}

/* Reads ID=BIAS, or llama.cpp's ID+BIAS and ID-BIAS. A later bias for a token replaces the earlier one. */
static hr_status add_bias(const char *name, const char *text, hr_cli_biases *biases, hr_error *error)
{
    char *sign = NULL;
    const uint64_t token = strtoull(text, &sign, 10);
    const bool has_token = isdigit((unsigned char)text[0]) && token <= INT32_MAX && *sign && strchr("=+-", *sign);
    const double bias = has_token ? read_number(sign + (*sign == '=')) : NAN;
    if (!(fabs(bias) <= FLT_MAX || bias == -INFINITY))
        return hr_fail(error, HR_ERROR_ARGUMENT,
                       "%s needs a token's id and its bias, such as 15=2.5 or 15=-inf, not '%s'", name, text);
    size_t at = 0;
    while (at < biases->count && biases->items[at].token != (int32_t)token)
        at++;
    biases->items[at] = (hr_logit_bias){(int32_t)token, (float)bias};
    biases->count += at == biases->count;
    return HR_OK;
}

hr_status hr_cli_set_option(const hr_cli_option *option, const char *name, const char *text,
                            hr_cli_arguments *arguments, hr_error *error)
{
    void *field = (char *)arguments + option->offset;
    if (!*text && (option->kind == HR_CLI_NAME || option->kind == HR_CLI_TEXTS))
        return hr_fail(error, HR_ERROR_ARGUMENT, "%s needs a value that is not empty", name);
    switch (option->kind) {
    case HR_CLI_FLAG:
        *(bool *)field = true;
        return HR_OK;
    case HR_CLI_COUNT:
        return parse_count(option, name, text, field, error);
    case HR_CLI_SIZE:
        return parse_size(option, name, text, field, error);
    case HR_CLI_REAL:
        return parse_real(option, name, text, field, error);
    case HR_CLI_BIASES:
        return add_bias(name, text, field, error);
    case HR_CLI_TEXTS: {
        hr_cli_texts *texts = field;
        texts->items[texts->count++] = text;
        return HR_OK;
    }
    case HR_CLI_CHOICE:
        HR_TRY(check_choice(option, name, text, error));
        break;
    case HR_CLI_TEXT:
    case HR_CLI_NAME:
        break;
    }
    *(const char **)field = text;
    return HR_OK;
}
