/* POST /tokenize and /detokenize. Each takes llama.cpp's body and vLLM's, and answers with the fields of both. */
#include "base/json_out.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "server/api/conversation.h"
#include "server/api/fields.h"
#include "server/api/logprobs.h"
#include "server/routes.h"

/* The most tokens that are spelled out, since that can take a hundred times the bytes that asked for it. */
enum { MAX_SPELLED = 1 << 20 };

static bool check_spelled(hr_job *job, const char *name, size_t count)
{
    return count <= MAX_SPELLED ||
           hr_job_refuse(job, 400, name, "%s needs the text of %zu tokens, but the limit is %d; send them in parts",
                         name, count, MAX_SPELLED);
}

static bool read_text(hr_job *job, hr_api_prompt *prompt)
{
    const hr_json *body = job->body, *text = NULL;
    const bool is_vllm = hr_json_get(body, "prompt") != NULL;
    const char *name = is_vllm ? "prompt" : "content";
    bool adds = is_vllm, parses = true;
    return hr_field_need(job, body, name, HR_JSON_STRING, &text) && hr_field_bool(job, body, "add_special", &adds) &&
           hr_field_bool(job, body, "add_special_tokens", &adds) &&
           hr_field_bool(job, body, "parse_special", &parses) &&
           hr_api_text_prompt(job, text, name, (adds ? HR_ADD_SPECIAL : 0) | (parses ? HR_PARSE_SPECIAL : 0), prompt);
}

/* As strings, or as llama.cpp's objects, which have an array of bytes for a piece that is not whole characters. */
static void put_spellings(hr_job *job, const char *key, const hr_api_prompt *prompt, bool as_objects)
{
    hr_bytes *out = &job->out;
    hr_json_put_raw(out, key, "[");
    for (size_t i = 0; i < prompt->count && !out->failed; i++) {
        char *bytes = NULL;
        size_t length = 0;
        out->failed = hr_tokenizer_bytes(job->service->tokenizer, prompt->tokens[i], &bytes, &length, NULL) != HR_OK;
        hr_json_put_item(out);
        if (as_objects)
            hr_bytes_printf(out, "{\"id\": %d, \"piece\": ", (int)prompt->tokens[i]);
        const bool is_text = !as_objects || hr_utf8_valid_length(bytes, length) == length;
        (is_text ? hr_api_write_token : hr_api_write_bytes)(out, bytes, length);
        hr_bytes_append_text(out, as_objects ? "}" : "");
        hr_free(bytes);
    }
    hr_bytes_append_byte(out, ']');
}

static bool read_tokenize(hr_job *job)
{
    const hr_json *body = job->body;
    bool has_pieces = false, has_strings = false;
    hr_api_prompt prompt = {0};
    if (!hr_field_bool(job, body, "with_pieces", &has_pieces) ||
        !hr_field_bool(job, body, "return_token_strs", &has_strings) ||
        !(hr_json_get(body, "messages") != NULL ? hr_api_chat_prompt(job, body, &prompt) : read_text(job, &prompt)) ||
        (has_pieces && !check_spelled(job, "with_pieces", prompt.count)) ||
        (has_strings && !check_spelled(job, "return_token_strs", prompt.count)))
        return false;
    hr_bytes *out = &job->out;
    hr_bytes_printf(out, "{\"count\": %zu, \"max_model_len\": %zu", prompt.count, job->service->info.context);
    if (has_pieces)
        put_spellings(job, "tokens", &prompt, true);
    else
        hr_json_put_tokens(out, "tokens", prompt.tokens, prompt.count);
    if (has_strings)
        put_spellings(job, "token_strs", &prompt, false);
    hr_bytes_append_byte(out, '}');
    return true;
}

static bool read_detokenize(hr_job *job)
{
    const hr_service *service = job->service;
    const hr_json *array = NULL;
    const int32_t *tokens = NULL;
    if (!hr_field_need(job, job->body, "tokens", HR_JSON_ARRAY, &array) ||
        !check_spelled(job, "tokens", array->count) ||
        !hr_field_tokens(job, array, "tokens", hr_max(service->info.vocabulary, hr_tokenizer_size(service->tokenizer)),
                         &tokens))
        return false;
    char *text = NULL;
    size_t length = 0;
    hr_error error;
    if (hr_tokenizer_decode(service->tokenizer, tokens, array->count, &text, &length, &error) != HR_OK)
        return hr_job_fail(job, "tokens", &error);
    hr_bytes_append_byte(&job->out, '{');
    hr_json_put_string(&job->out, "content", text, length);
    hr_json_put_string(&job->out, "prompt", text, length);
    hr_bytes_append_byte(&job->out, '}');
    hr_free(text);
    return true;
}

const hr_route hr_route_tokenize = {.read = read_tokenize, .fail = hr_openai_fail};
const hr_route hr_route_detokenize = {.read = read_detokenize, .fail = hr_openai_fail};
