/* Pooling in GGUF. The format has pooling_type alone. The keys under "pooling." are ours, and hold the rest of what
 * sentence-transformers declares; where they are absent, the defaults are llama.cpp's. */
#include "base/numbers.h"
#include "base/utf8.h"
#include "models/pooling_files.h"

enum { RANK = 4 }; /* the pooling_type of a reranker */

static const struct {
    const char *key;
    size_t offset;
    bool usual;
} flags[] = {
    {"pooling.normalize", offsetof(hr_pooling, normalizes), true},
    {"pooling.lowercase", offsetof(hr_pooling, lowercases)},
    {"pooling.truncate_left", offsetof(hr_pooling, truncates_left)},
    {"pooling.skip_prompt", offsetof(hr_pooling, skips_prompt)},
    {"pooling.sigmoid", offsetof(hr_pooling, has_sigmoid)},
    {"pooling.headless", offsetof(hr_pooling, is_headless)},
};

static bool *flag_at(hr_pooling *pooling, size_t index)
{
    return (bool *)((char *)pooling + flags[index].offset);
}

/* NULL past the last. */
static const char *next_text(hr_loader *loader, const hr_gguf_value *value, size_t *cursor)
{
    const char *text = NULL;
    size_t length = 0;
    if (!hr_gguf_next_string(value, cursor, &text, &length))
        return NULL;
    if (hr_utf8_valid_length(text, length) < length)
        hr_loader_fail(loader, HR_ERROR_FORMAT, "%s is not UTF-8; convert the model again", value->key);
    return hr_keep_text(loader, text, length);
}

static void read_prompts(hr_loader *loader, hr_pooling *pooling)
{
    const hr_gguf_value *prompts = hr_gguf_setting(loader, "pooling.prompts");
    pooling->default_prompt = next_text(loader, hr_gguf_setting(loader, "pooling.default_prompt"), &(size_t){0});
    if (!prompts)
        return;
    if (prompts->kind != HR_GGUF_STRING || prompts->count % 2 != 0 || prompts->count / 2 > HR_MAX_PROMPTS) {
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "%s must list up to %d names, each before its text; convert the model again", prompts->key,
                       HR_MAX_PROMPTS);
        return;
    }
    pooling->prompts = hr_loader_alloc(loader, prompts->count / 2 + 1, sizeof *pooling->prompts);
    for (size_t cursor = 0; pooling->prompts && pooling->prompt_count < prompts->count / 2; pooling->prompt_count++) {
        pooling->prompts[pooling->prompt_count].name = next_text(loader, prompts, &cursor);
        pooling->prompts[pooling->prompt_count].text = next_text(loader, prompts, &cursor);
    }
}

/* llama.cpp's converter gives Qwen's rerankers their prompt in this form. */
static void read_form(hr_loader *loader, hr_pooling *pooling)
{
    static const char key[] = "tokenizer.chat_template.rerank";
    const char *text = next_text(loader, hr_source_value(loader->source, key), &(size_t){0});
    if (!text)
        return;
    const char *query = strstr(text, "{query}"), *document = query ? strstr(query, "{document}") : NULL;
    if (!document) {
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED, "%s must hold {query} and then {document}; correct it", key);
        return;
    }
    const char *between = query + strlen("{query}");
    pooling->form[0] = hr_keep_text(loader, text, (size_t)(query - text));
    pooling->form[1] = hr_keep_text(loader, between, (size_t)(document - between));
    pooling->form[2] = document + strlen("{document}");
}

void hr_read_pooling_gguf(hr_loader *loader, bool has_classifier)
{
    hr_pooling *pooling = &loader->shape->pooling;
    const size_t type = hr_load_count(loader, (hr_key){.gguf = "pooling_type"}, 0, RANK);
    if (type == RANK && !has_classifier)
        hr_loader_fail(loader, HR_ERROR_FORMAT,
                       "it is marked as a reranker, but has no tensor cls.output.weight; convert it again");
    pooling->mode = type == RANK ? HR_POOL_UNSTATED : (hr_pooling_mode)type;
    for (size_t i = 0; i < HR_COUNT(flags); i++)
        *flag_at(pooling, i) = hr_load_flag(loader, (hr_key){.gguf = flags[i].key}, flags[i].usual);
    pooling->limit = hr_load_count(loader, (hr_key){.gguf = "pooling.max_length"}, 0, HR_MAX_CONTEXT);
    pooling->skips_padding = hr_gguf_setting(loader, "pooling.padding_token_id") != NULL;
    pooling->padding = (int32_t)hr_load_count(loader, (hr_key){.gguf = "pooling.padding_token_id"}, 0, INT32_MAX);
    read_prompts(loader, pooling);
    if (has_classifier)
        read_form(loader, pooling);
}

void hr_export_pooling(hr_loader *loader, bool has_classifier)
{
    hr_pooling *pooling = &loader->shape->pooling;
    hr_gguf_metadata *out = loader->metadata;
    hr_gguf_put_u32(out, hr_gguf_key(loader, "pooling_type").text, has_classifier ? RANK : pooling->mode);
    for (size_t i = 0; i < HR_COUNT(flags); i++)
        if (*flag_at(pooling, i) != flags[i].usual)
            hr_gguf_put_bool(out, hr_gguf_key(loader, flags[i].key).text, *flag_at(pooling, i));
    if (pooling->limit != 0)
        hr_gguf_put_u32(out, hr_gguf_key(loader, "pooling.max_length").text, (uint32_t)pooling->limit);
    if (pooling->skips_padding)
        hr_gguf_put_u32(out, hr_gguf_key(loader, "pooling.padding_token_id").text, (uint32_t)pooling->padding);
    if (pooling->default_prompt)
        hr_gguf_put_string(out, hr_gguf_key(loader, "pooling.default_prompt").text, pooling->default_prompt,
                           strlen(pooling->default_prompt));
    if (pooling->prompt_count > 0)
        hr_gguf_put_strings(out, hr_gguf_key(loader, "pooling.prompts").text, 2 * pooling->prompt_count);
    for (size_t i = 0; i < pooling->prompt_count; i++) {
        hr_gguf_put_item(out, pooling->prompts[i].name, strlen(pooling->prompts[i].name));
        hr_gguf_put_item(out, pooling->prompts[i].text, strlen(pooling->prompts[i].text));
    }
}
