/* WordPiece as GGUF holds it: with other spellings, and always with BERT's normalizer, pre-tokenizer and frame. */
#include "text/tokenizer/pipeline.h"

#define KEY(name) "tokenizer.ggml." name

static void respell(hr_span spelling, const char *old_mark, const char *new_mark, hr_bytes *out)
{
    hr_bytes_truncate(out, 0);
    hr_bytes_append_text(out, new_mark);
    hr_bytes_append(out, spelling.text + strlen(old_mark), spelling.length - strlen(old_mark));
}

void hr_wordpiece_from_gguf(hr_span spelling, hr_token_kind kind, hr_bytes *out)
{
    /* Older converters left [unused0] and its like unmarked, as normal tokens. */
    const bool in_brackets =
        spelling.length > 2 && spelling.text[0] == '[' && spelling.text[spelling.length - 1] == ']';
    if (hr_span_starts(spelling, hr_span_of(HR_SPACE_MARK)) && spelling.length > strlen(HR_SPACE_MARK))
        respell(spelling, HR_SPACE_MARK, "", out);
    else
        respell(spelling, "", kind == HR_TOKEN_NORMAL && !in_brackets ? HR_USUAL_CONTINUATION : "", out);
}

void hr_wordpiece_to_gguf(hr_span spelling, hr_token_kind kind, hr_bytes *out)
{
    /* "##" alone would be left with no spelling, and "##\u2581x" with that of "x". They are written as whole words,
     * which hr_wordpiece_from_gguf reads back as they were. */
    const bool continues = hr_span_starts(spelling, hr_span_of(HR_USUAL_CONTINUATION)) &&
                           spelling.length > strlen(HR_USUAL_CONTINUATION) &&
                           !hr_span_starts(spelling, hr_span_of(HR_USUAL_CONTINUATION HR_SPACE_MARK));
    if (kind != HR_TOKEN_NORMAL)
        respell(spelling, "", "", out);
    else if (continues)
        respell(spelling, HR_USUAL_CONTINUATION, "", out);
    else
        respell(spelling, "", HR_SPACE_MARK, out);
}

/* Whether the set has control tokens alone, or none. */
static bool all_are(const hr_tokenizer *tokenizer, const hr_added_set *set, bool control)
{
    for (size_t i = 0; i < set->count; i++)
        if (hr_tokenizer_is_control(tokenizer, set->tokens[i].id) != control)
            return false;
    return true;
}

const char *hr_wordpiece_export(const hr_tokenizer *tokenizer, hr_gguf_metadata *metadata)
{
    hr_bert_normalizer options;
    if (!hr_steps_are_bert_normalizer(&tokenizer->normalizer, &options) || !options.cleans || !options.spaces_han)
        return "normalizer";
    if (!hr_steps_are_bert_words(&tokenizer->pre_tokenizer))
        return "pre_tokenizer";
    if (strcmp(tokenizer->wordpiece.continuation, HR_USUAL_CONTINUATION) != 0)
        return "continuing_subword_prefix";
    if (tokenizer->wordpiece.word_limit != HR_USUAL_WORD_LIMIT)
        return "max_input_chars_per_word";
    if (tokenizer->before.count != 1 || tokenizer->after.count != 1)
        return "post_processor";
    if (!all_are(tokenizer, &tokenizer->added, true) || !all_are(tokenizer, &tokenizer->added_normalized, false))
        return "choice of which added tokens are normalized";
    hr_gguf_put_string(metadata, KEY("model"), "bert", strlen("bert"));
    hr_gguf_put_string(metadata, KEY("pre"), "default", strlen("default"));
    hr_gguf_put_u32(metadata, HR_SEPARATOR_KEY, (uint32_t)tokenizer->after.ids[0]);
    hr_gguf_put_bool(metadata, KEY("add_sep_token"), false); /* or llama.cpp puts two between a pair */
    hr_gguf_put_bool(metadata, KEY("normalizer.lowercase"), options.lowercases);
    hr_gguf_put_bool(metadata, KEY("normalizer.strip_accents"), options.strips_accents);
    return NULL;
}
