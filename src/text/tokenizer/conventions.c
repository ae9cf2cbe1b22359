/* Tokens that have a meaning by their spelling. */
#include "text/tokenizer/conventions.h"

#include "base/numbers.h"

/* Many files name one end token where the model was trained with two, so the usual spellings count too. */
static const char *const ends[] = {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>",
                                   "<end_of_turn>", "<eos>",      "<turn|>",         "<|return|>", "<|call|>"};
static const char *const harmony_markers[] = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"};
static const char *const gemma4_markers[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                             "<|tool_response>", "<tool_response|>", "<|\"|>"};

static const hr_stripping strippings[] = {
    {"<|placeholder1|>", false, {"<unk>", "<s>", "<|endoftext|>"}}, /* Phi 3 and 3.5 */
    {"<|tag|>", false, {"<|endoftext|>", "<|endofprompt|>"}},       /* Phi 4 mini */
    {"<|dummy_3|>", true},                                          /* Phi 4 */
};

static int32_t find(const hr_vocabulary *vocabulary, const char *spelling)
{
    return hr_vocabulary_find(vocabulary, hr_span_of(spelling));
}

/* Some files list a control token as a plain added one, which a message could then spell. Gives its id if it is one. */
static int32_t make_control(hr_tokenizer *tokenizer, const char *spelling)
{
    const int32_t id = find(&tokenizer->vocabulary, spelling);
    if (id != HR_NO_TOKEN && tokenizer->vocabulary.tokens[id].kind == HR_TOKEN_ADDED)
        tokenizer->vocabulary.tokens[id].kind = HR_TOKEN_CONTROL;
    return hr_tokenizer_is_control(tokenizer, id) ? id : HR_NO_TOKEN;
}

void hr_apply_conventions(hr_tokenizer *tokenizer)
{
    hr_vocabulary *vocabulary = &tokenizer->vocabulary;
    for (size_t i = 0; i < HR_COUNT(ends); i++)
        hr_tokenizer_mark_end(tokenizer, make_control(tokenizer, ends[i]));
    /* Gemma has this one as an HTML tag. */
    if (hr_tokenizer_is_control(tokenizer, find(vocabulary, "</s>")))
        hr_tokenizer_mark_end(tokenizer, find(vocabulary, "</s>"));

    /* In the harmony format <|end|> only closes a message within the reply, whatever a file says. */
    const bool is_harmony = find(vocabulary, "<|return|>") != HR_NO_TOKEN;
    const int32_t end = make_control(tokenizer, "<|end|>");
    if (end != HR_NO_TOKEN)
        vocabulary->tokens[end].ends_reply = !is_harmony;
    for (size_t i = 0; is_harmony && i < HR_COUNT(harmony_markers); i++)
        make_control(tokenizer, harmony_markers[i]);

    /* Gemma 4 ends its calls by opening the tool's response. */
    const bool is_gemma4 = hr_is_gemma4(vocabulary);
    for (size_t i = 0; is_gemma4 && i < HR_COUNT(gemma4_markers); i++)
        make_control(tokenizer, gemma4_markers[i]);
    if (is_gemma4)
        hr_tokenizer_mark_end(tokenizer, find(vocabulary, "<|tool_response>"));
    tokenizer->has_channels = is_harmony || is_gemma4;
}

bool hr_is_gemma4(const hr_vocabulary *vocabulary)
{
    return find(vocabulary, "<turn|>") != HR_NO_TOKEN;
}

static bool is_among(hr_span spelling, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count && list[i] != NULL; i++)
        if (hr_span_is(spelling, list[i]))
            return true;
    return false;
}

bool hr_is_gemma4_marker(hr_span spelling)
{
    return is_among(spelling, gemma4_markers, HR_COUNT(gemma4_markers));
}

const hr_stripping *hr_usual_stripping(const hr_vocabulary *vocabulary)
{
    const bool is_phi = find(vocabulary, "<|end|>") != HR_NO_TOKEN || find(vocabulary, "<|im_sep|>") != HR_NO_TOKEN;
    for (size_t i = 0; is_phi && i < HR_COUNT(strippings); i++)
        if (find(vocabulary, strippings[i].telltale) != HR_NO_TOKEN)
            return &strippings[i];
    return NULL;
}

hr_added_token hr_stripped_as_usual(const hr_stripping *usual, hr_span spelling, int32_t id)
{
    const bool strips = usual != NULL && hr_span_starts(spelling, hr_span_of("<")) &&
                        !is_among(spelling, usual->exempt, HR_COUNT(usual->exempt));
    return (hr_added_token){id, .strip_before = strips && usual->before, .strip_after = strips};
}
