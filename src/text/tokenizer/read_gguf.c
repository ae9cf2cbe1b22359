/* Reads the tokenizer.ggml.* keys of a GGUF file. Where a key is absent, the default is llama.cpp's. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "text/tokenizer/conventions.h"
#include "text/tokenizer/presets.h"

#define KEY(name) "tokenizer.ggml." name

enum { BATCH = 32 }; /* strings whose slots are fetched together */

/* Empty if the key is absent. */
static hr_span read_string(const hr_source *source, const char *key)
{
    hr_span value;
    size_t cursor = 0;
    return hr_gguf_next_string(hr_source_value(source, key), &cursor, &value.text, &value.length)
               ? (hr_span){value.text, value.length}
               : hr_span_of("");
}

static int64_t read_integer(const hr_source *source, const char *key, int64_t fallback)
{
    int64_t value = 0;
    return hr_gguf_integer(hr_source_value(source, key), 0, &value) ? value : fallback;
}

static hr_status need_strings(const hr_source *source, const char *key, const hr_gguf_value **value, hr_error *error)
{
    *value = hr_source_value(source, key);
    if (*value == NULL || !(*value)->is_array || (*value)->kind != HR_GGUF_STRING)
        return hr_fail(error, HR_ERROR_FORMAT, "%s is missing, or is no list of strings; convert the model again", key);
    return HR_OK;
}

static hr_status fail_per_token(const char *key, size_t id, size_t count, hr_error *error)
{
    return hr_fail(error, HR_ERROR_FORMAT, "%s has no valid number for token %zu of %zu; convert the model again", key,
                   id, count);
}

/* The file's pages are not needed again, and would count as our memory. */
static void release(const hr_gguf_value *value)
{
    if (value != NULL)
        hr_mapping_release(value->data, value->bytes);
}

/* Reads the strings that follow the first `done`, and gives their number, which is 0 at the end. */
static size_t next_batch(const hr_gguf_value *strings, size_t done, size_t *cursor, hr_span batch[BATCH])
{
    const size_t wanted = hr_min(BATCH, strings->count - done);
    size_t count = 0;
    for (hr_span next = {0}; count < wanted && hr_gguf_next_string(strings, cursor, &next.text, &next.length);)
        batch[count++] = next;
    return count;
}

/* `respelled` is working memory for WordPiece, and otherwise NULL. */
static hr_status read_tokens(hr_vocabulary *vocabulary, const hr_source *source, size_t merges, hr_bytes *respelled,
                             hr_error *error)
{
    const hr_gguf_value *tokens = NULL, *types = hr_source_value(source, KEY("token_type"));
    HR_TRY(need_strings(source, KEY("tokens"), &tokens, error));
    HR_TRY(hr_vocabulary_open(vocabulary, tokens->count, merges, error));
    if (!hr_bytes_reserve(&vocabulary->spellings, tokens->bytes - tokens->count * sizeof(uint64_t)))
        return hr_fail_memory(error);
    hr_span batch[BATCH];
    for (size_t id = 0, cursor = 0, count = 0; (count = next_batch(tokens, id, &cursor, batch)) > 0;) {
        for (size_t i = 0; i < count; i++)
            hr_vocabulary_prefetch(vocabulary, batch[i], hr_span_of(""));
        for (size_t i = 0; i < count; i++, id++) {
            int64_t type = HR_TOKEN_NORMAL;
            if (types != NULL && (!hr_gguf_integer(types, id, &type) || type < 0 || type > HR_TOKEN_BYTE))
                return fail_per_token(KEY("token_type"), id, tokens->count, error);
            const hr_token_kind kind = type == 0 ? HR_TOKEN_UNUSED : (hr_token_kind)type;
            if (respelled != NULL) {
                hr_wordpiece_from_gguf(batch[i], kind, respelled);
                HR_TRY(hr_bytes_status(respelled, error));
                batch[i] = (hr_span){respelled->data, respelled->length};
            }
            HR_TRY(hr_vocabulary_set(vocabulary, (int32_t)id, batch[i], kind, error));
        }
    }
    release(tokens);
    release(types);
    return HR_OK;
}

static hr_status read_tokens_and_scores(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error)
{
    HR_TRY(read_tokens(&tokenizer->vocabulary, source, 0, NULL, error));
    const size_t count = tokenizer->vocabulary.count;
    const hr_gguf_value *scores = hr_source_value(source, KEY("scores"));
    tokenizer->bpe.scores = calloc(count, sizeof *tokenizer->bpe.scores);
    if (tokenizer->bpe.scores == NULL)
        return hr_fail_memory(error);
    for (size_t id = 0; scores != NULL && id < count; id++) {
        double score = 0;
        if (!hr_gguf_number(scores, id, &score) || isnan(score))
            return fail_per_token(KEY("scores"), id, count, error);
        tokenizer->bpe.scores[id] = (float)score;
    }
    release(scores);
    return HR_OK;
}

static hr_status read_tokens_and_merges(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error)
{
    const hr_gguf_value *merges = NULL;
    HR_TRY(need_strings(source, KEY("merges"), &merges, error));
    HR_TRY(read_tokens(&tokenizer->vocabulary, source, merges->count, NULL, error));
    hr_span batch[BATCH], left[BATCH], right[BATCH];
    for (size_t done = 0, cursor = 0, count = 0; (count = next_batch(merges, done, &cursor, batch)) > 0;
         done += count) {
        for (size_t i = 0; i < count; i++) {
            if (!hr_merge_parts(batch[i], &left[i], &right[i]))
                return hr_fail(error, HR_ERROR_FORMAT, KEY("merges") ": \"%.*s\" is not two tokens and a space between",
                               HR_SHOWN(batch[i]));
            hr_vocabulary_prefetch(&tokenizer->vocabulary, left[i], right[i]);
        }
        /* A merge that makes no token is passed over: converters respell some tokens and leave their merges. */
        for (size_t i = 0; i < count; i++)
            (void)hr_vocabulary_add_merge(&tokenizer->vocabulary, left[i], right[i]);
    }
    release(merges);
    return HR_OK;
}

static hr_status use_space_marks(hr_tokenizer *tokenizer, const hr_source *source, bool add_prefix, hr_error *error)
{
    hr_bpe_use_bytes(&tokenizer->bpe, &tokenizer->vocabulary);
    tokenizer->bpe.fuse_unknown = true;
    tokenizer->decoding = (hr_decoding){.byte_tokens = true, .space_mark = HR_SPACE_MARK};
    HR_TRY(hr_steps_add_space_mark(&tokenizer->pre_tokenizer, hr_span_of(HR_SPACE_MARK), error));

    hr_step prefix = {HR_STEP_PREFIX, .text = hr_span_of(HR_SPACE_MARK)};
    const hr_span scheme = read_string(source, KEY("metaspace.prepend_scheme"));
    if (read_integer(source, KEY("add_space_prefix"), add_prefix) == 0 || hr_span_is(scheme, "never"))
        return HR_OK;
    if (hr_span_is(scheme, "first"))
        prefix.prefix = HR_PREFIX_FIRST_IF_MISSING;
    else if (hr_span_is(scheme, "always"))
        prefix.prefix = HR_PREFIX_IF_MISSING;
    else if (scheme.length > 0)
        return hr_fail(error, HR_ERROR_UNSUPPORTED, KEY("metaspace.prepend_scheme") " \"%.*s\" is not supported",
                       HR_SHOWN(scheme));
    tokenizer->decoding.opening = HR_OPENING_DROP_SPACE;
    return hr_steps_add(&tokenizer->pre_tokenizer, prefix, error);
}

static hr_status find_preset(const hr_source *source, const hr_preset **preset, hr_error *error)
{
    const hr_span name = read_string(source, KEY("pre"));
    *preset = hr_preset_named(name);
    if (name.length == 0)
        return hr_fail(error, HR_ERROR_FORMAT,
                       KEY("pre") " is missing, so the pre-tokenizer is unknown; convert the model again");
    if (*preset == NULL)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "the pre-tokenizer \"%.*s\" (" KEY("pre") ") is not supported; use the model's Hugging Face "
                                                                 "folder, which spells it out",
                       HR_SHOWN(name));
    return HR_OK;
}

static hr_status use_preset(hr_tokenizer *tokenizer, const hr_preset *preset, hr_error *error)
{
    tokenizer->bpe.whole_words = preset->whole_words;
    tokenizer->decoding.byte_level = true;
    if (preset->nfc)
        HR_TRY(hr_steps_add(&tokenizer->normalizer, (hr_step){HR_STEP_NORMALIZE, .form = HR_NFC}, error));
    for (size_t i = 0; i < HR_MAX_PRESET_SPLITS && preset->splits[i] != NULL; i++)
        HR_TRY(hr_steps_add_isolate(&tokenizer->pre_tokenizer, preset->splits[i], error));
    return hr_steps_add(&tokenizer->pre_tokenizer, (hr_step){HR_STEP_BYTE_LEVEL}, error);
}

static int32_t read_id(hr_tokenizer *tokenizer, const hr_source *source, const char *key, int32_t fallback)
{
    const int64_t id = read_integer(source, key, fallback);
    if (!hr_vocabulary_has(&tokenizer->vocabulary, id))
        return HR_NO_TOKEN;
    hr_token *token = &tokenizer->vocabulary.tokens[id];
    if (token->kind == HR_TOKEN_ADDED || hr_source_value(source, KEY("token_type")) == NULL)
        token->kind = HR_TOKEN_CONTROL;
    return (int32_t)id;
}

static hr_status read_affix(const hr_source *source, const char *key, bool fallback, int32_t id, hr_affix *affix,
                            hr_error *error)
{
    if (read_integer(source, key, fallback) == 0)
        return HR_OK;
    if (id == HR_NO_TOKEN)
        return hr_fail(error, HR_ERROR_FORMAT, "%s asks for a token whose id is missing or outside the vocabulary",
                       key);
    *affix = (hr_affix){{id}, 1};
    return HR_OK;
}

static hr_status read_special_tokens(hr_tokenizer *tokenizer, const hr_source *source, bool add_bos, hr_error *error)
{
    const bool is_sentencepiece = tokenizer->bpe.scores != NULL;
    tokenizer->unknown = read_id(tokenizer, source, KEY("unknown_token_id"), is_sentencepiece ? 0 : HR_NO_TOKEN);
    tokenizer->bos = read_id(tokenizer, source, KEY("bos_token_id"), is_sentencepiece ? 1 : HR_NO_TOKEN);
    tokenizer->eos = read_id(tokenizer, source, KEY("eos_token_id"), is_sentencepiece ? 2 : HR_NO_TOKEN);
    tokenizer->padding = read_id(tokenizer, source, KEY("padding_token_id"), HR_NO_TOKEN);
    if (tokenizer->bpe.byte_fallback)
        tokenizer->bpe.unknown = tokenizer->unknown;

    hr_tokenizer_mark_end(tokenizer, read_id(tokenizer, source, KEY("eot_token_id"), HR_NO_TOKEN));
    hr_tokenizer_mark_end(tokenizer, read_id(tokenizer, source, KEY("eom_token_id"), HR_NO_TOKEN));
    const hr_gguf_value *ends = hr_source_value(source, KEY("eos_token_ids"));
    int64_t id = 0;
    for (size_t i = 0; hr_gguf_integer(ends, i, &id); i++)
        hr_tokenizer_mark_end(tokenizer, id);

    HR_TRY(read_affix(source, KEY("add_bos_token"), add_bos, tokenizer->bos, &tokenizer->before, error));
    return read_affix(source, KEY("add_eos_token"), false, tokenizer->eos, &tokenizer->after, error);
}

/* The file's own account of the white space that tokens swallow, or else the one that is usual for the family. */
static hr_status index_added_tokens(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error)
{
    const hr_vocabulary *vocabulary = &tokenizer->vocabulary;
    const hr_gguf_value *strips = hr_source_value(source, KEY("token_strip"));
    const hr_stripping *usual = strips == NULL ? hr_usual_stripping(vocabulary) : NULL;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) {
        if (vocabulary->tokens[id].kind != HR_TOKEN_ADDED && !hr_kind_is_control(vocabulary->tokens[id].kind))
            continue;
        const hr_span spelling = hr_vocabulary_spelling(vocabulary, id);
        hr_added_token token = hr_stripped_as_usual(usual, spelling, id);
        int64_t sides = 0;
        if (strips != NULL &&
            (!hr_gguf_integer(strips, (size_t)id, &sides) || sides < 0 || sides > (HR_STRIPS_BEFORE | HR_STRIPS_AFTER)))
            return fail_per_token(KEY("token_strip"), (size_t)id, vocabulary->count, error);
        token.strip_before |= (sides & HR_STRIPS_BEFORE) != 0;
        token.strip_after |= (sides & HR_STRIPS_AFTER) != 0;
        if (vocabulary->tokens[id].kind == HR_TOKEN_ADDED &&
            tokenizer->wordpiece.is_used) /* as transformers adds them */
            HR_TRY(hr_tokenizer_add_normalized(tokenizer, spelling, token, error));
        else
            HR_TRY(hr_added_insert(&tokenizer->added, spelling, token, error));
    }
    return HR_OK;
}

static hr_status read_wordpiece(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error)
{
    hr_bytes respelled = {0};
    const hr_status status = read_tokens(&tokenizer->vocabulary, source, 0, &respelled, error);
    hr_bytes_free(&respelled);
    HR_TRY(status);
    tokenizer->bos =
        read_id(tokenizer, source, KEY("bos_token_id"), (int32_t)read_integer(source, KEY("cls_token_id"), 101));
    tokenizer->eos = read_id(tokenizer, source, HR_SEPARATOR_KEY, 102);
    tokenizer->unknown = read_id(tokenizer, source, KEY("unknown_token_id"), 100);
    tokenizer->padding = read_id(tokenizer, source, KEY("padding_token_id"), HR_NO_TOKEN);
    if (tokenizer->bos == HR_NO_TOKEN || tokenizer->eos == HR_NO_TOKEN || tokenizer->unknown == HR_NO_TOKEN)
        return hr_fail(error, HR_ERROR_FORMAT,
                       "the id of [CLS], [SEP] or [UNK] is missing or outside the vocabulary; convert the model again");
    tokenizer->before = (hr_affix){{tokenizer->bos}, 1};
    tokenizer->after = (hr_affix){{tokenizer->eos}, 1};
    tokenizer->wordpiece = (hr_wordpiece){true, HR_USUAL_CONTINUATION, HR_USUAL_WORD_LIMIT, tokenizer->unknown};
    tokenizer->decoding = (hr_decoding){.word_pieces = true, .cleans_up = true, .continuation = HR_USUAL_CONTINUATION};

    hr_bert_normalizer options = {.cleans = true, .spaces_han = true};
    options.lowercases = read_integer(source, KEY("normalizer.lowercase"), true) != 0;
    options.strips_accents = read_integer(source, KEY("normalizer.strip_accents"), options.lowercases) != 0;
    HR_TRY(hr_steps_add_bert_normalizer(&tokenizer->normalizer, options, error));
    HR_TRY(hr_steps_add_bert_words(&tokenizer->pre_tokenizer, error));
    return index_added_tokens(tokenizer, source, error);
}

static hr_status read_tokenizer(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error)
{
    const hr_span model = read_string(source, KEY("model"));
    if (hr_span_is(model, "bert"))
        return read_wordpiece(tokenizer, source, error);
    bool add_bos = true;
    if (hr_span_is(model, "llama")) {
        HR_TRY(read_tokens_and_scores(tokenizer, source, error));
        /* Ollama's files of Gemma, and the first of llama.cpp's, do not say that it puts no space before a text. */
        const bool is_gemma = hr_vocabulary_find(&tokenizer->vocabulary, hr_span_of("<start_of_turn>")) != HR_NO_TOKEN;
        HR_TRY(use_space_marks(tokenizer, source, !is_gemma, error));
    } else if (hr_span_is(model, "gemma4")) {
        HR_TRY(read_tokens_and_merges(tokenizer, source, error));
        HR_TRY(use_space_marks(tokenizer, source, false, error));
    } else if (hr_span_is(model, "gpt2")) {
        const hr_preset *preset = NULL;
        HR_TRY(find_preset(source, &preset, error));
        HR_TRY(read_tokens_and_merges(tokenizer, source, error));
        HR_TRY(use_preset(tokenizer, preset, error));
        add_bos = preset->add_bos;
    } else if (model.length == 0) {
        return hr_fail(error, HR_ERROR_FORMAT, "the file has no tokenizer: " KEY("model") " is missing");
    } else {
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "the tokenizer \"%.*s\" (" KEY("model") ") is not supported, only llama, gpt2, gemma4 and bert",
                       HR_SHOWN(model));
    }
    HR_TRY(read_special_tokens(tokenizer, source, add_bos, error));
    /* Gemma 4 needs BOS, though its first files say otherwise. llama.cpp overrules them too. */
    if (hr_span_is(model, "gemma4") && tokenizer->bos != HR_NO_TOKEN)
        tokenizer->before = (hr_affix){{tokenizer->bos}, 1};
    return index_added_tokens(tokenizer, source, error);
}

hr_status hr_tokenizer_read_gguf(hr_tokenizer *tokenizer, const hr_source *source, hr_error *error)
{
    const hr_status status = read_tokenizer(tokenizer, source, error);
    if (status == HR_OK)
        hr_pair_read_gguf(tokenizer, source);
    else
        hr_error_prefix(error, "%s", source->path);
    return status;
}
