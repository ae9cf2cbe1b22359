/* Chooses by file names alone: one GGUF model with its shards, or the safetensors with the text files beside them. */
#include "choice.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/numbers.h"

/* With no tag: the default, then the other common mixes that lose little. */
static const char *const preferred_tags[] = {"Q4_K_M", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0",
                                             "Q4_0",   "Q5_0",   "BF16",   "F16",    "FP16", "F32"};

static const char *const text_files[] = {
    "config.json",           "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", "added_tokens.json",      "special_tokens_map.json",
    "chat_template.jinja",   "chat_template.json",     "additional_chat_templates/*.jinja",
};

/* What sentence-transformers adds to an embedder or a reranker. */
static const char *const pooling_files[] = {
    "modules.json",          "sentence_bert_config.json", "config_sentence_transformers.json",
    "*_Pooling/config.json", "*_Dense/config.json",       "*_Dense/model.safetensors",
};

#define ADAPTER_CONFIG "adapter_config.json"
#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

/* A path split round its shard numbers, as in "model-00001-of-00003.gguf". */
typedef struct shard_name {
    size_t stem_length;
    long number, total; /* total is 0 for a model in one file */
    const char *extension;
} shard_name;

/* `path` has an extension. */
static shard_name split_shard_name(const char *path)
{
    const size_t count_length = strlen("-00001-of-00003");
    shard_name name = {.extension = strrchr(path, '.'), .number = 1};
    name.stem_length = (size_t)(name.extension - path);
    if (name.stem_length > count_length && !fnmatch("-" DIGITS "-of-" DIGITS ".*", name.extension - count_length, 0)) {
        name.stem_length -= count_length;
        name.number = strtol(path + name.stem_length + 1, NULL, 10);
        name.total = strtol(name.extension - 5, NULL, 10);
    }
    return name;
}

/* Models that were quantised with one are often named for it too, as in "model-Q4_K_M-imatrix.gguf". */
static bool is_importance_matrix(const char *path)
{
    return strcasestr(path, "imatrix") && fnmatch("*Q[1-8]_*", path, FNM_CASEFOLD) != 0;
}

/* Vision projectors and importance matrices are GGUF files too. */
static bool starts_gguf_model(const char *path)
{
    return hr_ends_with(path, ".gguf") && !strcasestr(path, "mmproj") && !is_importance_matrix(path) &&
           split_shard_name(path).number == 1;
}

/* A tag is a whole word of the path: F16 is not in BF16, nor Q4_K in Q4_K_M. */
static bool has_tag(const char *path, const char *tag)
{
    for (const char *at = strcasestr(path, tag); at; at = strcasestr(at + 1, tag)) {
        if ((at == path || strchr("-._/", at[-1])) && strchr("-./", at[strlen(tag)]))
            return true;
    }
    return false;
}

/* Of several, the shortest name is the plainest: in one file, with no variant's mark. */
static const hr_hub_file *find_gguf(const hr_hub_listing *listing, const char *tag)
{
    const hr_hub_file *best = NULL;
    for (size_t i = 0; i < listing->count; i++) {
        const hr_hub_file *file = &listing->files[i];
        if (!starts_gguf_model(file->path) || !has_tag(file->path, tag))
            continue;
        if (!best || strlen(file->path) < strlen(best->path) ||
            (strlen(file->path) == strlen(best->path) && strcmp(file->path, best->path) < 0))
            best = file;
    }
    return best;
}

const char *hr_hub_tag_of(hr_arena *arena, const hr_hub_listing *listing, const hr_hub_file *file)
{
    if (!starts_gguf_model(file->path))
        return NULL;
    const size_t end = split_shard_name(file->path).stem_length;
    size_t start = end;
    while (start && !strchr("-./", file->path[start - 1]))
        start--;
    const char *word = hr_arena_string(arena, file->path + start, end - start);
    return word && *word && find_gguf(listing, word) == file ? word : file->path;
}

static hr_status add_weights(const hr_hub_file *file, hr_hub_choice *choice, hr_error *error)
{
    choice->weight_bytes = hr_size_add(choice->weight_bytes, file->size);
    return hr_hub_listing_add(&choice->needed, file, error);
}

static hr_status add_shards(const hr_hub_listing *listing, const hr_hub_file *first, hr_hub_choice *choice,
                            hr_error *error)
{
    const shard_name name = split_shard_name(first->path);
    HR_TRY(add_weights(first, choice, error));
    for (long number = 1; number <= name.total; number++) {
        if (number == name.number)
            continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s-%05ld-of-%05ld%s", (int)name.stem_length, first->path, number, name.total,
                 name.extension);
        const hr_hub_file *shard = hr_hub_listing_find(listing, path);
        if (!shard)
            return hr_fail(error, HR_ERROR_FORMAT, "the repository lacks the shard %s", path);
        HR_TRY(add_weights(shard, choice, error));
    }
    return HR_OK;
}

static hr_status add_matches(const hr_hub_listing *listing, const char *pattern, bool weights, hr_hub_choice *choice,
                             hr_error *error)
{
    for (size_t i = 0; i < listing->count; i++) {
        const hr_hub_file *file = &listing->files[i];
        if (!fnmatch(pattern, file->path, FNM_PATHNAME))
            HR_TRY(weights ? add_weights(file, choice, error) : hr_hub_listing_add(&choice->needed, file, error));
    }
    return HR_OK;
}

static const hr_hub_file *find_match(const hr_hub_listing *listing, const char *pattern)
{
    for (size_t i = 0; i < listing->count; i++) {
        if (!fnmatch(pattern, listing->files[i].path, FNM_PATHNAME))
            return &listing->files[i];
    }
    return NULL;
}

/* Some repositories hold the weights twice, as Mistral's do in consolidated.safetensors, so the usual names go first.
 */
static hr_status choose_folder(const hr_hub_listing *listing, hr_hub_need need, hr_hub_choice *choice, hr_error *error)
{
    for (size_t i = 0; i < HR_COUNT(text_files); i++)
        HR_TRY(add_matches(listing, text_files[i], false, choice, error));
    if (!hr_hub_listing_find(listing, "tokenizer.json"))
        HR_TRY(add_matches(listing, "vocab.txt", false, choice, error));
    if (need == HR_HUB_TEXT)
        return HR_OK;
    for (size_t i = 0; i < HR_COUNT(pooling_files); i++)
        HR_TRY(add_matches(listing, pooling_files[i], false, choice, error));
    const hr_hub_file *first = hr_hub_listing_find(listing, "model.safetensors");
    if (first)
        return add_weights(first, choice, error);
    HR_TRY(add_matches(listing, "model.safetensors.index.json", false, choice, error));
    first = find_match(listing, "model*-00001-of-" DIGITS ".safetensors");
    if (first && !find_match(listing, "model*-00000-of-" DIGITS ".safetensors"))
        return add_shards(listing, first, choice, error);
    choice->guessed = true;
    const char *pattern = find_match(listing, "model*.safetensors") ? "model*.safetensors" : "*.safetensors";
    return add_matches(listing, pattern, true, choice, error);
}

static hr_status choose_adapter(const hr_hub_listing *listing, hr_hub_choice *choice, hr_error *error)
{
    const hr_hub_file *weights = hr_hub_listing_find(listing, "adapter_model.safetensors");
    if (!weights)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "the repository has an adapter_config.json but no adapter_model.safetensors: load the adapter "
                       "with PEFT, and save it again");
    choice->entry = weights->path;
    HR_TRY(add_weights(weights, choice, error));
    return hr_hub_listing_add(&choice->needed, hr_hub_listing_find(listing, ADAPTER_CONFIG), error);
}

static hr_status fail_with_tags(const hr_hub_listing *listing, const char *problem, hr_error *error)
{
    hr_arena arena = {0};
    hr_bytes tags = {0};
    for (size_t i = 0; i < listing->count && tags.length < sizeof error->message; i++) {
        const char *tag = hr_hub_tag_of(&arena, listing, &listing->files[i]);
        if (tag)
            hr_bytes_printf(&tags, "%s:%s", tags.length ? ", " : "", tag);
    }
    hr_error_set(error, HR_ERROR_IO, "%s: end the name with one of %s", problem, tags.data ? tags.data : "their tags");
    hr_bytes_free(&tags);
    hr_arena_free(&arena);
    return HR_ERROR_IO;
}

hr_status hr_hub_choose(const hr_hub_listing *listing, const char *tag, hr_hub_need need, hr_hub_choice *choice,
                        hr_error *error)
{
    size_t gguf_count = 0;
    for (size_t i = 0; i < listing->count; i++)
        gguf_count += starts_gguf_model(listing->files[i].path);
    const hr_hub_file *gguf = tag ? find_gguf(listing, tag) : NULL;
    if (tag && !gguf_count)
        return hr_fail(error, HR_ERROR_IO, "the repository has no GGUF file: leave out the tag :%s", tag);
    if (tag && !gguf)
        return fail_with_tags(listing, "the repository has no GGUF file with that tag", error);
    for (size_t i = 0; i < HR_COUNT(preferred_tags) && !gguf; i++)
        gguf = find_gguf(listing, preferred_tags[i]);

    const bool has_folder = find_match(listing, "*.safetensors") && hr_hub_listing_find(listing, "config.json");
    const bool has_text = hr_hub_listing_find(listing, "tokenizer.json") && need == HR_HUB_TEXT && !gguf_count;
    const bool has_only_adapter = !gguf_count && !has_folder && !has_text;
    if (!tag && hr_hub_listing_find(listing, ADAPTER_CONFIG) && (need == HR_HUB_ADAPTER || has_only_adapter))
        return choose_adapter(listing, choice, error);
    if (need == HR_HUB_ADAPTER && !gguf_count)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "the repository has no " ADAPTER_CONFIG " and no GGUF file, so it is not an adapter");
    if (!gguf && (has_folder || has_text) && need != HR_HUB_ADAPTER)
        return choose_folder(listing, need, choice, error);
    if (!gguf && gguf_count > 1)
        return fail_with_tags(listing, "the repository has several GGUF files, and no Q4_K_M", error);
    if (!gguf)
        gguf = find_gguf(listing, "gguf");
    if (!gguf)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "the repository has neither a GGUF model nor safetensors with a config.json: look for a copy of "
                       "the model in one of those formats");
    choice->entry = gguf->path;
    return add_shards(listing, gguf, choice, error);
}
