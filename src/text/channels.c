/* Follows the markers of channels through a text. */
#include "text/channels.h"

#include "base/numbers.h"
#include "text/tokenizer/pipeline.h"

/* Harmony's vocabulary is byte-level, and spells a space so. */
#define ROLE_AND_RECIPIENT "assistant\xc4\xa0to="
#define REASONING_NAME "analysis"

/* Whether `spelling` goes on with `wanted`, of which `*matched` bytes came before. Anything may follow its end. */
static bool goes_on(const char *wanted, hr_span spelling, size_t *matched)
{
    const size_t length = hr_min(spelling.length, strlen(wanted) - *matched);
    if (memcmp(spelling.text, wanted + *matched, length) != 0)
        return false;
    *matched += length;
    return true;
}

/* False if the control token marks no channel. */
static bool read_marker(hr_channels *channels, hr_span spelling)
{
    if (hr_span_is(spelling, "<|start|>")) {
        *channels = (hr_channels){HR_IN_ROLE};
    } else if (hr_span_is(spelling, "<|channel|>")) {
        *channels = (hr_channels){HR_IN_NAME};
    } else if (hr_span_is(spelling, "<|message|>")) {
        const bool reasons = channels->place == HR_IN_NAME && channels->matched == strlen(REASONING_NAME);
        *channels = (hr_channels){reasons ? HR_IN_REASONING : HR_IN_ANSWER};
    } else if (hr_span_is(spelling, "<|channel>")) {
        *channels = (hr_channels){HR_IN_FIRST_LINE};
    } else if (hr_span_is(spelling, "<channel|>") || hr_span_is(spelling, "<|turn>")) {
        *channels = (hr_channels){HR_IN_ANSWER};
    } else {
        return false;
    }
    return true;
}

hr_reply_part hr_channels_read(hr_channels *channels, const hr_tokenizer *tokenizer, int32_t token)
{
    const hr_vocabulary *vocabulary = &tokenizer->vocabulary;
    const bool is_known = hr_vocabulary_has(vocabulary, token);
    const hr_span spelling = is_known ? hr_vocabulary_spelling(vocabulary, token) : hr_span_of("");
    if (tokenizer->has_channels && hr_tokenizer_is_control(tokenizer, token) && read_marker(channels, spelling))
        return HR_CHANNEL_FRAME;
    switch (channels->place) {
    case HR_IN_ROLE:
        if (goes_on(ROLE_AND_RECIPIENT, spelling, &channels->matched))
            return HR_CHANNEL_FRAME;
        /* A model that leaves the header out is still heard. */
        channels->place = HR_IN_ANSWER;
        return HR_CHANNEL_ANSWER;
    case HR_IN_NAME:
        channels->differs = channels->differs || !goes_on(REASONING_NAME, spelling, &channels->matched);
        return HR_CHANNEL_FRAME;
    case HR_IN_FIRST_LINE:
        if (memchr(spelling.text, '\n', spelling.length) != NULL)
            channels->place = HR_IN_REASONING;
        return HR_CHANNEL_FRAME;
    case HR_IN_REASONING:
        return HR_CHANNEL_REASONING;
    default:
        return HR_CHANNEL_ANSWER;
    }
}
