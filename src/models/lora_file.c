/* Reads a LoRA adapter: a PEFT folder, or a GGUF file as llama.cpp's converter writes it. */
#include "models/lora_file.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <strings.h>

#include "base/numbers.h"
#include "formats/storage.h"
#include "models/loader.h"

#define PEFT_PREFIX "base_model.model."

enum {
    MAX_PAIRS = 1 << 13,
    MAX_PATTERNS = MAX_PAIRS,
    MAX_PATTERN_STEPS = 1 << 14, /* for one module's name */
    MAX_PATTERN_WORK = 1 << 28,  /* for all of a setting's patterns; enough for one to each of a thousand modules */
    STEP_BYTES = 32,             /* a step may scan a whole name, so it counts once more for so many bytes of it */
    PEFT_DEFAULT = 8,            /* of both r and lora_alpha */
};

/* Tensors */

static const char *suffix_of(const hr_source *source, bool is_b)
{
    if (source->format == HR_FORMAT_GGUF)
        return is_b ? ".weight.lora_b" : ".weight.lora_a";
    return is_b ? ".lora_B.weight" : ".lora_A.weight";
}

static hr_status read_matrix(const hr_tensor *tensor, hr_matrix *matrix, hr_error *error)
{
    if (!tensor->type)
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "tensor %s has type %s; save the adapter as F32, F16 or BF16",
                       tensor->name, tensor->type_name);
    /* GGUF writers drop outer dimensions of 1. */
    const size_t n = tensor->dimensions;
    const size_t columns = n >= 1 ? tensor->shape[n - 1] : 0, rows = n >= 2 ? tensor->shape[n - 2] : 1;
    if (rows == 0 || columns == 0)
        return hr_fail(error, HR_ERROR_FORMAT, "tensor %s is empty; save the adapter again", tensor->name);
    if (hr_tensor_values(tensor) != hr_size_mul(rows, columns))
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "tensor %s adapts experts or a convolution; " HR_MERGE_IT,
                       tensor->name);
    *matrix = (hr_matrix){.type = tensor->type,
                          .data = tensor->data,
                          .rows = rows,
                          .columns = columns,
                          .stride = hr_row_bytes(tensor->type, columns),
                          .mapped = true};
    return HR_OK;
}

/* Checks that a tensor is half of a pair, and adds the pair when it meets its A. */
static hr_status read_tensor(hr_adapter *adapter, const hr_tensor *tensor, hr_error *error)
{
    const hr_source *source = adapter->source;
    const char *name = tensor->name;
    const bool is_b = hr_ends_with(name, suffix_of(source, true));
    if (!is_b && !hr_ends_with(name, suffix_of(source, false)))
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "tensor %s %s, which headrace cannot apply; " HR_MERGE_IT, name,
                       strstr(name, "embed") ? "changes an embedding" : "is not the A or B of a projection");
    const size_t length = strlen(name) - strlen(suffix_of(source, is_b));
    const char *twin_name = hr_arena_printf(&adapter->arena, "%.*s%s", (int)length, name, suffix_of(source, !is_b));
    const char *module = hr_arena_string(&adapter->arena, name, length);
    if (!twin_name || !module)
        return hr_fail_memory(error);
    const hr_tensor *twin = hr_source_tensor(source, twin_name);
    if (!twin)
        return hr_fail(error, HR_ERROR_FORMAT, "tensor %s is missing; save or download the adapter again", twin_name);
    if (is_b)
        return HR_OK;

    hr_lora_pair *pair = &adapter->pairs[adapter->pair_count++];
    pair->module = module + (strncmp(module, PEFT_PREFIX, strlen(PEFT_PREFIX)) == 0 ? strlen(PEFT_PREFIX) : 0);
    HR_TRY(read_matrix(tensor, &pair->a, error));
    HR_TRY(read_matrix(twin, &pair->b, error));
    if (pair->a.rows != pair->b.columns && !strstr(module, "token_embd")) /* which is transposed, and refused later */
        return hr_fail(error, HR_ERROR_FORMAT, "%s has an A of rank %zu and a B of rank %zu; save the adapter again",
                       pair->module, pair->a.rows, pair->b.columns);
    return HR_OK;
}

static hr_status read_pairs(hr_adapter *adapter, hr_error *error)
{
    const size_t count = adapter->source->tensor_count;
    if (count == 0)
        return hr_fail(error, HR_ERROR_FORMAT, "it holds no tensors; save or download the adapter again");
    if (count / 2 > MAX_PAIRS)
        return hr_fail(error, HR_ERROR_LIMIT, "it adapts %zu modules, and the limit is %d; " HR_MERGE_IT, count / 2,
                       MAX_PAIRS);
    adapter->pairs = hr_arena_alloc(&adapter->arena, count, sizeof *adapter->pairs);
    if (!adapter->pairs)
        return hr_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        HR_TRY(read_tensor(adapter, &adapter->source->tensors[i], error));
    return HR_OK;
}

/* GGUF */

static hr_status read_gguf(hr_adapter *adapter, hr_error *error)
{
    const hr_source *source = adapter->source;
    if (strcmp(hr_gguf_text(source, "general.type").text, "adapter") != 0)
        return hr_fail(error, HR_ERROR_FORMAT, "it is not an adapter (general.type is \"%s\"); give it as the model",
                       hr_gguf_text(source, "general.type").text);
    if (strcmp(hr_gguf_text(source, "adapter.type").text, "lora") != 0)
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "adapter.type is \"%s\", and headrace applies only \"lora\"",
                       hr_gguf_text(source, "adapter.type").text);
    if (hr_source_value(source, "adapter.alora.invocation_tokens"))
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "it has adapter.alora.invocation_tokens, but headrace applies an adapter to every token");
    const hr_gguf_value *stated = hr_source_value(source, "adapter.lora.alpha");
    double alpha = 0;
    if (stated && !(hr_gguf_number(stated, 0, &alpha) && isfinite(alpha)))
        return hr_fail(error, HR_ERROR_FORMAT, "adapter.lora.alpha is not a number; convert the adapter again");
    adapter->family = hr_arena_printf(&adapter->arena, "%s", hr_gguf_text(source, "general.architecture").text);
    if (!adapter->family)
        return hr_fail_memory(error);
    HR_TRY(read_pairs(adapter, error));
    for (hr_lora_pair *pair = adapter->pairs; pair < adapter->pairs + adapter->pair_count; pair++)
        pair->scale = alpha != 0 ? alpha / (double)pair->a.rows : 1;
    return HR_OK;
}

/* PEFT */

/* As Python tests a value. */
static bool is_set(const hr_json *value)
{
    if (value && (value->kind == HR_JSON_STRING || value->kind == HR_JSON_ARRAY || value->kind == HR_JSON_OBJECT))
        return value->count > 0;
    return hr_json_bool(value, false) || hr_json_number(value, 0) != 0;
}

static hr_status refuse_variants(const hr_json *config, hr_error *error)
{
    static const char *const settings[][2] = {
        {"use_dora", "DoRA"},
        {"modules_to_save", "whole modules"},
        {"trainable_token_indices", "trained tokens"},
        {"target_parameters", "a LoRA on experts or other bare parameters"},
        {"lora_bias", "a bias on B"},
        {"layer_replication", "repeated layers"},
        {"alora_invocation_tokens", "an activated LoRA"},
        {"invocation_string", "an activated LoRA"},
        {"use_qalora", "QA-LoRA"},
        {"use_bdlora", "a block-diagonal LoRA"},
        {"arrow_config", "routing among adapters"},
        {"kasa_config", "KaSA"},
    };
    /* PEFT changes the base model's weights each time that it loads one of these. */
    static const char *const beginnings[] = {"pissa", "olora", "corda", "astra", "loftq", "lora_ga"};

    const char *type = hr_json_string(hr_json_get(config, "peft_type"), "");
    if (strcmp(type, "LORA") != 0)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "peft_type in adapter_config.json is \"%s\", and headrace applies only \"LORA\"; " HR_MERGE_IT,
                       hr_printable(type, strlen(type)).text);
    for (size_t i = 0; i < HR_COUNT(settings); i++)
        if (is_set(hr_json_get(config, settings[i][0])))
            return hr_fail(error, HR_ERROR_UNSUPPORTED,
                           "adapter_config.json sets %s, and headrace cannot apply %s; " HR_MERGE_IT, settings[i][0],
                           settings[i][1]);
    const char *beginning = hr_json_string(hr_json_get(config, "init_lora_weights"), "");
    for (size_t i = 0; i < HR_COUNT(beginnings); i++)
        if (strncasecmp(beginning, beginnings[i], strlen(beginnings[i])) == 0)
            return hr_fail(
                error, HR_ERROR_UNSUPPORTED,
                "init_lora_weights in adapter_config.json is %s, which changes the base model too; " HR_MERGE_IT
                ", or have PEFT save it as a plain LoRA",
                beginnings[i]);
    return HR_OK;
}

static hr_status fail_pattern(const hr_json *key, int code, hr_error *error)
{
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
        return hr_fail_memory(error);
    if (code == PCRE2_ERROR_CALLOUT)
        return hr_fail(error, HR_ERROR_LIMIT, "matching its keys passes the limit of %d steps; " HR_MERGE_IT,
                       MAX_PATTERN_WORK);
    PCRE2_UCHAR cause[200];
    pcre2_get_error_message(code, cause, sizeof cause);
    return hr_fail(error, HR_ERROR_FORMAT, "\"%s\" cannot be used as a regular expression: %s",
                   hr_printable(key->string, key->count).text, (const char *)cause);
}

/* Counts a step in a name of that length. Gives 0, or PCRE2's code for a caller that has had enough. */
static int spend(size_t *work, size_t length)
{
    *work += 1 + length / STEP_BYTES;
    return *work > MAX_PATTERN_WORK ? PCRE2_ERROR_CALLOUT : 0;
}

static int count_step(pcre2_callout_block *step, void *work)
{
    return spend(work, step->subject_length);
}

/* Gives a member's value to each module whose name ends in its key, a regular expression, after a dot or nothing. */
static hr_status apply_pattern(const hr_adapter *adapter, const hr_json_member *member, double *values, size_t *work,
                               hr_error *error)
{
    hr_bytes text = {0};
    hr_bytes_printf(&text, "(*LIMIT_MATCH=%d)^(.*\\.)?(%s)$", MAX_PATTERN_STEPS, member->key.string);
    int code = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE offset = 0;
    pcre2_code *regex =
        text.failed ? NULL
                    : pcre2_compile((PCRE2_SPTR)text.data, text.length, PCRE2_AUTO_CALLOUT, &code, &offset, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    hr_status status = HR_OK;
    if (regex && match && context)
        pcre2_set_callout(context, count_step, work);
    else
        status = regex ? hr_fail_memory(error) : fail_pattern(&member->key, code, error);
    for (size_t i = 0; i < adapter->pair_count && status == HR_OK; i++) {
        const size_t length = strlen(adapter->pairs[i].module);
        code = spend(work, length);
        if (code == 0)
            code = pcre2_match(regex, (PCRE2_SPTR)adapter->pairs[i].module, length, 0, 0, match, context);
        if (code >= 0)
            values[i] = hr_json_number(&member->value, NAN);
        else if (code != PCRE2_ERROR_NOMATCH)
            status = fail_pattern(&member->key, code, error);
    }
    pcre2_match_context_free(context);
    pcre2_match_data_free(match);
    pcre2_code_free(regex);
    hr_bytes_free(&text);
    return status;
}

/* A setting's value for each pair: that of the first pattern that matches its module, or else the plain one. */
static hr_status read_setting(hr_adapter *adapter, const char *name, const char *pattern_name, double **values,
                              hr_error *error)
{
    const hr_json *plain = hr_json_get(adapter->source->config, name);
    const hr_json *patterns = hr_json_get(adapter->source->config, pattern_name);
    if (patterns && (patterns->kind != HR_JSON_OBJECT || patterns->count > MAX_PATTERNS))
        return hr_fail(error, HR_ERROR_FORMAT, "%s in adapter_config.json must be an object of at most %d members",
                       pattern_name, MAX_PATTERNS);
    *values = hr_arena_alloc(&adapter->arena, adapter->pair_count, sizeof **values);
    if (!*values)
        return hr_fail_memory(error);
    for (size_t i = 0; i < adapter->pair_count; i++)
        (*values)[i] = plain ? hr_json_number(plain, NAN) : PEFT_DEFAULT;
    size_t work = 0;
    for (size_t i = patterns ? patterns->count : 0; i-- > 0;) {
        const hr_status status = apply_pattern(adapter, &patterns->members[i], *values, &work, error);
        if (status != HR_OK) {
            hr_error_prefix(error, "%s in adapter_config.json", pattern_name);
            return status;
        }
    }
    for (size_t i = 0; i < adapter->pair_count; i++)
        if (!isfinite((*values)[i]))
            return hr_fail(error, HR_ERROR_FORMAT, "%s or %s in adapter_config.json is not a number for %s", name,
                           pattern_name, adapter->pairs[i].module);
    return HR_OK;
}

static hr_status read_peft(hr_adapter *adapter, hr_error *error)
{
    const hr_json *stabilised = hr_json_get(adapter->source->config, "use_rslora");
    double *ranks = NULL, *alphas = NULL;
    HR_TRY(refuse_variants(adapter->source->config, error));
    if (stabilised && stabilised->kind != HR_JSON_BOOL)
        return hr_fail(error, HR_ERROR_FORMAT, "use_rslora in adapter_config.json must be true or false");
    HR_TRY(read_pairs(adapter, error));
    HR_TRY(read_setting(adapter, "r", "rank_pattern", &ranks, error));
    HR_TRY(read_setting(adapter, "lora_alpha", "alpha_pattern", &alphas, error));
    for (size_t i = 0; i < adapter->pair_count; i++) {
        hr_lora_pair *pair = &adapter->pairs[i];
        if (ranks[i] != (double)pair->a.rows)
            return hr_fail(error, HR_ERROR_FORMAT,
                           "%s has rank %zu, but adapter_config.json calls for %g; check that both files belong to the "
                           "same adapter",
                           pair->module, pair->a.rows, ranks[i]);
        pair->scale = alphas[i] / (is_set(stabilised) ? sqrt(ranks[i]) : ranks[i]);
    }
    return HR_OK;
}

hr_status hr_adapter_open(const char *path, double scale, hr_adapter *adapter, hr_error *error)
{
    HR_TRY(hr_source_open(path, HR_SOURCE_ADAPTER, &adapter->source, error));
    const hr_status status = (adapter->source->format == HR_FORMAT_GGUF ? read_gguf : read_peft)(adapter, error);
    if (status != HR_OK)
        hr_error_prefix(error, "%s", adapter->source->path);
    for (size_t i = 0; i < adapter->pair_count; i++)
        adapter->pairs[i].scale *= scale;
    return status;
}

void hr_adapter_release(const hr_adapter *adapter)
{
    for (size_t i = 0; i < adapter->pair_count; i++) {
        hr_matrix_release(&adapter->pairs[i].a);
        hr_matrix_release(&adapter->pairs[i].b);
    }
}

void hr_adapter_close(hr_adapter *adapter)
{
    hr_source_close(adapter->source);
    hr_arena_free(&adapter->arena);
}
