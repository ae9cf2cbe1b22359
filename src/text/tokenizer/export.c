/* Writes a tokenizer as GGUF keys. GGUF has four forms: byte-level merges behind a named pre-tokenizer,
 * SentencePiece scores, Gemma 4's merges, and BERT's WordPiece. A tokenizer that no form reproduces is refused. */
#include <stdio.h>
#include <stdlib.h>

#include "text/tokenizer/conventions.h"
#include "text/tokenizer/presets.h"

#define KEY(name) "tokenizer.ggml." name
#define refuse(error, format, ...)         \
    hr_fail((error), HR_ERROR_UNSUPPORTED, \
            "GGUF cannot express this tokenizer: " format "; run the model from its folder", __VA_ARGS__)

/* The score of a token that no merge makes: below that of every rank. */
#define UNMERGED_SCORE (-1e9F)

typedef struct exporter {
    const hr_tokenizer *tokenizer;
    const hr_vocabulary *vocabulary;
    size_t rows;
    int32_t *types;
    float *scores;
    uint8_t *strips;
    hr_gguf_metadata *out;
    hr_error *error;
    hr_bpe_work work;
    hr_tokens tokens;
    hr_bytes text;
} exporter;

static void put_text(const exporter *e, const char *key, const char *text)
{
    hr_gguf_put_string(e->out, key, text, strlen(text));
}

/* Encodes a token's own spelling into `e->tokens`. */
static hr_status encode_spelling(exporter *e, const hr_bpe *bpe, int32_t id)
{
    const hr_span spelling = hr_vocabulary_spelling(e->vocabulary, id);
    e->tokens.count = 0;
    return spelling.length == 0 ? HR_OK : hr_bpe_encode(bpe, e->vocabulary, &e->work, spelling, &e->tokens, e->error);
}

static bool gave_itself(const exporter *e, int32_t id)
{
    return e->tokens.count == 1 && e->tokens.ids[0] == id;
}

/* Taking whole words changes nothing if the merges make every token anyway. */
static hr_status check_merges_make_all(exporter *e)
{
    hr_bpe merges_alone = e->tokenizer->bpe;
    merges_alone.whole_words = false;
    for (int32_t id = 0; (size_t)id < e->rows; id++) {
        if (e->types[id] != HR_TOKEN_NORMAL)
            continue;
        HR_TRY(encode_spelling(e, &merges_alone, id));
        if (!gave_itself(e, id))
            return refuse(e->error, "its setting of ignore_merges decides whether \"%.*s\" is one token",
                          HR_SHOWN(hr_vocabulary_spelling(e->vocabulary, id)));
    }
    return HR_OK;
}

/* Byte-level merges */

static bool has_splits(const hr_steps *steps, const hr_preset *preset)
{
    size_t i = 0;
    for (; i < HR_MAX_PRESET_SPLITS && preset->splits[i] != NULL; i++) {
        const hr_step *step = &steps->items[i];
        if (i == steps->count || step->kind != HR_STEP_SPLIT || !step->is_regex ||
            !hr_span_is(step->pattern.source, preset->splits[i]))
            return false;
        /* A preset's only pattern matches every character, so there are no gaps to remove. */
        if (step->split != HR_SPLIT_ISOLATED &&
            !(step->split == HR_SPLIT_REMOVED && step->invert && preset->splits[1] == NULL))
            return false;
    }
    return steps->count == i + 1 && steps->items[i].kind == HR_STEP_BYTE_LEVEL;
}

static hr_status choose_preset(exporter *e, const hr_preset **chosen)
{
    const hr_steps *normalizer = &e->tokenizer->normalizer;
    const bool nfc = normalizer->count > 0;
    if (nfc && (normalizer->count > 1 || normalizer->items[0].kind != HR_STEP_NORMALIZE ||
                normalizer->items[0].form != HR_NFC))
        return refuse(e->error, "its %s does more than NFC", "normalizer");
    const hr_preset *preset = NULL;
    for (size_t i = 0; (preset = hr_preset_at(i)) != NULL; i++) {
        if (preset->nfc != nfc || !has_splits(&e->tokenizer->pre_tokenizer, preset))
            continue;
        *chosen = preset;
        if (preset->whole_words == e->tokenizer->bpe.whole_words)
            return HR_OK;
    }
    if (*chosen == NULL)
        return refuse(e->error, "no name in %s stands for its pre_tokenizer%s", KEY("pre"), nfc ? " after NFC" : "");
    return check_merges_make_all(e);
}

/* False for a merge that is never used: one that is repeated later, since llama.cpp would follow the first, or one
 * with a space, which no word holds by then. */
static bool live_merge_parts(const exporter *e, const hr_merge *merge, hr_span *left, hr_span *right)
{
    const hr_span result = hr_vocabulary_spelling(e->vocabulary, (int32_t)merge->result);
    *left = hr_span_part(result, 0, merge->cut);
    *right = hr_span_part(result, merge->cut, result.length);
    return hr_vocabulary_find_merge(e->vocabulary, *left, *right) == merge &&
           memchr(result.text, ' ', result.length) == NULL;
}

static hr_status put_merges(exporter *e)
{
    const hr_merge *merges = e->vocabulary->merges;
    hr_span left, right;
    size_t live = 0;
    for (size_t i = 0; i < e->vocabulary->merge_count; i++)
        live += live_merge_parts(e, &merges[i], &left, &right);
    hr_gguf_put_strings(e->out, KEY("merges"), live);
    for (size_t i = 0; i < e->vocabulary->merge_count; i++) {
        if (!live_merge_parts(e, &merges[i], &left, &right))
            continue;
        hr_bytes_append(&e->text, left.text, left.length);
        hr_bytes_append_byte(&e->text, ' ');
        hr_bytes_append(&e->text, right.text, right.length);
        HR_TRY(hr_bytes_status(&e->text, e->error));
        hr_gguf_put_item(e->out, e->text.data, e->text.length);
        hr_bytes_truncate(&e->text, 0);
    }
    return HR_OK;
}

static hr_status put_byte_level(exporter *e)
{
    const hr_preset *preset = NULL;
    HR_TRY(choose_preset(e, &preset));
    put_text(e, KEY("model"), "gpt2");
    put_text(e, KEY("pre"), preset->names[0]);
    return put_merges(e);
}

/* SentencePiece scores */

typedef struct spacing {
    bool marked;           /* spaces become U+2581 */
    const hr_step *prefix; /* or NULL */
    bool split;            /* a word ends before each mark */
} spacing;

static bool read_spacing(const hr_steps *steps, spacing *found)
{
    for (size_t i = 0; i < steps->count; i++) {
        const hr_step *step = &steps->items[i];
        const bool at_space = !step->is_regex && hr_span_is(step->pattern.source, " ");
        const bool at_mark = !step->is_regex && hr_span_is(step->pattern.source, HR_SPACE_MARK);
        const bool writes_mark = hr_span_is(step->text, HR_SPACE_MARK);
        const bool splits = step->kind == HR_STEP_SPLIT && !step->invert && found->marked;
        if (step->kind == HR_STEP_REPLACE && at_space && writes_mark)
            found->marked = true;
        else if (step->kind == HR_STEP_PREFIX && writes_mark && found->prefix == NULL && !found->split)
            found->prefix = step;
        else if (splits && at_mark && step->split == HR_SPLIT_WITH_NEXT)
            found->split = true;
        else if (!(splits && at_space)) /* Gemma splits at spaces when none is left */
            return false;
    }
    return true;
}

static bool has_mark_from(hr_span spelling, size_t start)
{
    return spelling.length > start &&
           memmem(spelling.text + start, spelling.length - start, HR_SPACE_MARK, strlen(HR_SPACE_MARK)) != NULL;
}

/* Text that ends up as one token is merged just as it would be alone. So of all the merges that spell a token, only
 * the last one on its own spelling is ever used, and that one's rank orders the token among the others. */
static hr_status derive_scores(exporter *e, bool split)
{
    for (int32_t id = 0; (size_t)id < e->rows; id++) {
        e->scores[id] = UNMERGED_SCORE;
        if (e->types[id] != HR_TOKEN_NORMAL && e->types[id] != HR_TOKEN_ADDED)
            continue;
        const hr_span spelling = hr_vocabulary_spelling(e->vocabulary, id);
        hr_bpe merges_alone = e->tokenizer->bpe;
        merges_alone.whole_words = false;
        e->work.last_rank = 0;
        HR_TRY(encode_spelling(e, &merges_alone, id));
        if (!gave_itself(e, id))
            continue;
        if (split && has_mark_from(spelling, 1))
            return refuse(e->error, "its pre_tokenizer cuts \"%.*s\", which the merges would join", HR_SHOWN(spelling));
        e->scores[id] = -(float)e->work.last_rank;
        /* llama.cpp would print the marks of an added token. As a normal one, the merges still make it. */
        if (has_mark_from(spelling, 0))
            e->types[id] = HR_TOKEN_NORMAL;
    }
    return HR_OK;
}

/* Scores join any two neighbours that spell a token, even one that the merges leave out. */
static hr_status check_scores_make_no_more(exporter *e)
{
    hr_bpe by_scores = e->tokenizer->bpe;
    by_scores.scores = e->scores;
    by_scores.whole_words = false;
    for (int32_t id = 0; (size_t)id < e->rows; id++) {
        if (e->types[id] != HR_TOKEN_NORMAL || e->scores[id] != UNMERGED_SCORE)
            continue;
        HR_TRY(encode_spelling(e, &by_scores, id));
        if (gave_itself(e, id))
            return refuse(e->error, "no merge makes \"%.*s\", but scores would",
                          HR_SHOWN(hr_vocabulary_spelling(e->vocabulary, id)));
    }
    return HR_OK;
}

static hr_status put_gemma4(exporter *e)
{
    for (int32_t id = 0; (size_t)id < e->rows; id++)
        if (e->types[id] == HR_TOKEN_CONTROL && hr_is_gemma4_marker(hr_vocabulary_spelling(e->vocabulary, id)))
            e->types[id] = HR_TOKEN_ADDED;
    put_text(e, KEY("model"), "gemma4");
    hr_gguf_put_bool(e->out, KEY("add_space_prefix"), false);
    return put_merges(e);
}

static hr_status put_sentencepiece(exporter *e)
{
    const hr_bpe *bpe = &e->tokenizer->bpe;
    spacing found = {0};
    if (!read_spacing(&e->tokenizer->normalizer, &found) || !read_spacing(&e->tokenizer->pre_tokenizer, &found) ||
        !found.marked)
        return refuse(e->error, "its %s are neither byte-level nor SentencePiece's", "normalizer and pre_tokenizer");
    if (bpe->scores != NULL) {
        memcpy(e->scores, bpe->scores, e->vocabulary->count * sizeof *e->scores);
    } else {
        for (unsigned byte = 0; byte < 256; byte++)
            if (!bpe->byte_fallback || bpe->bytes[byte] == HR_NO_TOKEN)
                return refuse(e->error, "it has no byte_fallback to <0x%02X>", byte);
        if (bpe->whole_words)
            HR_TRY(check_merges_make_all(e));
        if (hr_is_gemma4(e->vocabulary) && found.prefix == NULL && !found.split)
            return put_gemma4(e);
        HR_TRY(derive_scores(e, found.split));
        HR_TRY(check_scores_make_no_more(e));
    }
    put_text(e, KEY("model"), "llama");
    put_text(e, KEY("pre"), "default");
    hr_gguf_put_array(e->out, KEY("scores"), HR_GGUF_F32, e->scores, e->rows);
    hr_gguf_put_bool(e->out, KEY("add_space_prefix"), found.prefix != NULL);
    if (found.prefix != NULL && found.prefix->prefix != HR_PREFIX_ALWAYS)
        put_text(e, KEY("metaspace.prepend_scheme"), found.prefix->prefix == HR_PREFIX_IF_MISSING ? "always" : "first");
    return HR_OK;
}

/* What all forms share */

static hr_status gather_added(const exporter *e, const hr_added_set *set, bool normalized)
{
    for (size_t i = 0; i < set->count; i++) {
        const hr_added_token *token = &set->tokens[i];
        const hr_span spelling = hr_vocabulary_spelling(e->vocabulary, token->id);
        const char *option = token->single_word ? "single_word" : NULL;
        hr_added_match match;
        if (option == NULL && normalized &&
            !(hr_added_find(set, e->vocabulary, true, spelling, 0, &match) && match.id == token->id))
            option = "normalized";
        if (option != NULL && (size_t)token->id < e->rows)
            return refuse(e->error, "the added token \"%.*s\" sets %s", HR_SHOWN(spelling), option);
        e->strips[token->id] =
            (token->strip_before ? HR_STRIPS_BEFORE : 0) | (token->strip_after ? HR_STRIPS_AFTER : 0);
    }
    return HR_OK;
}

/* Added tokens may lie past the model's rows, as Gemma 3's image token does in its text-only model. */
static hr_status choose_types(const exporter *e)
{
    for (int32_t id = 0; (size_t)id < e->rows || (size_t)id < e->vocabulary->count; id++) {
        hr_token_kind kind = HR_TOKEN_UNUSED;
        if (hr_vocabulary_has(e->vocabulary, id) &&
            hr_vocabulary_find(e->vocabulary, hr_vocabulary_spelling(e->vocabulary, id)) == id)
            kind = e->vocabulary->tokens[id].kind;
        if ((size_t)id < e->rows)
            e->types[id] = (int32_t)kind;
        else if (kind == HR_TOKEN_NORMAL || kind == HR_TOKEN_BYTE)
            return hr_fail(e->error, HR_ERROR_FORMAT,
                           "the tokenizer has %zu tokens but the model only %zu, so they do not belong together",
                           e->vocabulary->count, e->rows);
    }
    return HR_OK;
}

/* llama.cpp stops at a repeated spelling, so each unused row gets one of its own. */
static void put_tokens(exporter *e)
{
    hr_gguf_put_strings(e->out, KEY("tokens"), e->rows);
    for (int32_t id = 0; (size_t)id < e->rows; id++) {
        char filler[40];
        hr_span spelling = {0};
        if (e->types[id] != HR_TOKEN_UNUSED)
            spelling = hr_vocabulary_spelling(e->vocabulary, id);
        for (size_t n = (size_t)id; spelling.text == NULL; n += e->rows) {
            snprintf(filler, sizeof filler, "[PAD%zu]", n);
            if (hr_vocabulary_find(e->vocabulary, hr_span_of(filler)) == HR_NO_TOKEN)
                spelling = hr_span_of(filler);
        }
        if (e->tokenizer->wordpiece.is_used) {
            hr_wordpiece_to_gguf(spelling, (hr_token_kind)e->types[id], &e->text);
            spelling = (hr_span){e->text.data, e->text.length};
        }
        hr_gguf_put_item(e->out, spelling.text, spelling.length);
    }
    hr_gguf_put_array(e->out, KEY("token_type"), HR_GGUF_I32, e->types, e->rows);
}

/* Left out where a reader would assume the same. */
static void put_strips(const exporter *e)
{
    bool needed = hr_usual_stripping(e->vocabulary) != NULL;
    for (size_t id = 0; id < e->rows; id++)
        needed = needed || e->strips[id] != 0;
    if (needed)
        hr_gguf_put_array(e->out, KEY("token_strip"), HR_GGUF_U8, e->strips, e->rows);
}

static void put_id(const exporter *e, const char *key, int32_t id)
{
    if (id != HR_NO_TOKEN && (size_t)id < e->rows)
        hr_gguf_put_u32(e->out, key, (uint32_t)id);
}

/* llama.cpp reads three end tokens, and knows others by their spelling. The list holds them all. */
static hr_status put_ends(exporter *e, int32_t eos)
{
    static const char *const keys[] = {KEY("eos_token_id"), KEY("eot_token_id"), KEY("eom_token_id")};
    e->tokens.count = 0;
    if (eos != HR_NO_TOKEN)
        HR_TRY(hr_tokens_append(&e->tokens, eos, e->error));
    for (int32_t id = 0; (size_t)id < e->rows; id++)
        if (id != eos && hr_tokenizer_is_end(e->tokenizer, id))
            HR_TRY(hr_tokens_append(&e->tokens, id, e->error));
    for (size_t i = 0; i < e->tokens.count && i < sizeof keys / sizeof *keys; i++)
        put_id(e, keys[i], e->tokens.ids[i]);
    if (e->tokens.count > 1)
        hr_gguf_put_array(e->out, KEY("eos_token_ids"), HR_GGUF_I32, e->tokens.ids, e->tokens.count);
    return HR_OK;
}

static hr_status put_special_tokens(exporter *e)
{
    const hr_tokenizer *tokenizer = e->tokenizer;
    const hr_affix *before = &tokenizer->before, *after = &tokenizer->after;
    if (before->count > 1 || after->count > 1)
        return refuse(e->error, "its %s adds more than BOS and EOS", "post_processor");
    put_id(e, KEY("bos_token_id"), before->count > 0 ? before->ids[0] : tokenizer->bos);
    put_id(e, KEY("unknown_token_id"), tokenizer->unknown);
    put_id(e, KEY("padding_token_id"), tokenizer->padding);
    hr_gguf_put_bool(e->out, KEY("add_bos_token"), before->count > 0);
    hr_gguf_put_bool(e->out, KEY("add_eos_token"), after->count > 0);
    return put_ends(e, after->count > 0 ? after->ids[0] : tokenizer->eos);
}

static hr_status put_tokenizer(exporter *e)
{
    if (e->types == NULL || e->scores == NULL || e->strips == NULL)
        return hr_fail_memory(e->error);
    HR_TRY(choose_types(e));
    HR_TRY(gather_added(e, &e->tokenizer->added, false));
    HR_TRY(gather_added(e, &e->tokenizer->added_normalized, true));
    const hr_steps *steps = &e->tokenizer->pre_tokenizer;
    const bool byte_level = steps->count > 0 && steps->items[steps->count - 1].kind == HR_STEP_BYTE_LEVEL;
    const char *unusual = NULL;
    if (!e->tokenizer->wordpiece.is_used)
        HR_TRY(byte_level ? put_byte_level(e) : put_sentencepiece(e));
    else if ((unusual = hr_wordpiece_export(e->tokenizer, e->out)) != NULL)
        return refuse(e->error, "its %s is not BERT's", unusual);
    put_tokens(e);
    put_strips(e);
    HR_TRY(hr_bytes_status(&e->text, e->error));
    HR_TRY(put_special_tokens(e));
    return hr_bytes_status(&e->out->bytes, e->error);
}

hr_status hr_tokenizer_export(const hr_tokenizer *tokenizer, size_t rows, hr_gguf_metadata *metadata, hr_error *error)
{
    if (rows > HR_MAX_TOKENS)
        return hr_fail(error, HR_ERROR_LIMIT, "the model has %zu tokens, and the limit is %d", rows, HR_MAX_TOKENS);
    const size_t room = rows + tokenizer->vocabulary.count;
    exporter e = {tokenizer,
                  &tokenizer->vocabulary,
                  rows,
                  calloc(room, sizeof *e.types),
                  calloc(room, sizeof *e.scores),
                  calloc(room, sizeof *e.strips),
                  metadata,
                  error};
    const hr_status status = put_tokenizer(&e);
    free(e.types);
    free(e.scores);
    free(e.strips);
    free(e.tokens.ids);
    hr_bpe_work_free(&e.work);
    hr_bytes_free(&e.text);
    return status;
}
