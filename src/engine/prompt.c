/* The public face of the text layer: tokenizers, chat templates, prompts and the forms of replies. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/utf8.h"
#include "headrace.h"
#include "text/chat.h"
#include "text/reply/form.h"
#include "text/tokenizer.h"

struct hr_prompt {
    hr_bytes text;
    hr_tokens tokens;
};

#define fail_null(error) hr_fail((error), HR_ERROR_ARGUMENT, "%s: a required argument is NULL", __func__)

void hr_free(void *memory)
{
    free(memory);
}

hr_status hr_tokenizer_open(const char *path, hr_tokenizer **tokenizer, hr_error *error)
{
    if (path == NULL || tokenizer == NULL)
        return fail_null(error);
    *tokenizer = NULL;
    hr_source *source = NULL;
    HR_TRY(hr_source_open(path, HR_SOURCE_TEXT, &source, error));
    const hr_status status = hr_tokenizer_load(source, tokenizer, error);
    hr_source_close(source);
    return status;
}

void hr_tokenizer_close(hr_tokenizer *tokenizer)
{
    hr_tokenizer_free(tokenizer);
}

size_t hr_tokenizer_size(const hr_tokenizer *tokenizer)
{
    return tokenizer == NULL ? 0 : hr_tokenizer_count(tokenizer);
}

hr_status hr_tokenizer_decode(const hr_tokenizer *tokenizer, const int32_t *tokens, size_t count, char **text,
                              size_t *length, hr_error *error)
{
    if (tokenizer == NULL || (tokens == NULL && count > 0) || text == NULL)
        return fail_null(error);
    *text = NULL;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0)
            return hr_fail(error, HR_ERROR_ARGUMENT, "token %zu is %d, but no token is negative", i, (int)tokens[i]);

    hr_decoder decoder = {.at_start = true, .show_control = true};
    hr_bytes out = {0};
    hr_bytes_append_text(&out, "");
    for (size_t i = 0; i < count; i++)
        hr_decoder_push(&decoder, tokenizer, tokens[i], &out);
    hr_decoder_finish(&decoder, &out);
    if (out.failed) {
        hr_bytes_free(&out);
        return hr_fail_memory(error);
    }
    *text = out.data;
    if (length != NULL)
        *length = out.length;
    return HR_OK;
}

hr_status hr_tokenizer_bytes(const hr_tokenizer *tokenizer, int32_t token, char **bytes, size_t *length,
                             hr_error *error)
{
    if (tokenizer == NULL || bytes == NULL)
        return fail_null(error);
    *bytes = NULL;
    if (token < 0)
        return hr_fail(error, HR_ERROR_ARGUMENT, "the token is %d, but no token is negative", (int)token);
    hr_bytes out = {0};
    hr_bytes_append_text(&out, "");
    hr_decoder_push(&(hr_decoder){.show_control = true, .gives_bytes = true}, tokenizer, token, &out);
    if (out.failed) {
        hr_bytes_free(&out);
        return hr_fail_memory(error);
    }
    *bytes = out.data;
    if (length != NULL)
        *length = out.length;
    return HR_OK;
}

static bool has_model_extension(const char *path)
{
    static const char *const extensions[] = {".gguf",  ".ggml", ".safetensors", ".json",
                                             ".model", ".bin",  ".pt",          ".pth"};
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot != NULL && i < sizeof extensions / sizeof *extensions; i++)
        if (strcasecmp(dot, extensions[i]) == 0)
            return true;
    return false;
}

static bool has_gguf_magic(const char *path)
{
    FILE *file = fopen(path, "rbe");
    if (file == NULL)
        return false;
    char magic[4];
    const bool found = fread(magic, 1, sizeof magic, file) == sizeof magic && memcmp(magic, "GGUF", sizeof magic) == 0;
    fclose(file);
    return found;
}

/* Templates go by any name, so the question is whether this is a model. A pipe is not sniffed: it reads only once. */
static bool is_model(const char *path)
{
    return hr_is_folder(path) || has_model_extension(path) || (hr_is_file(path) && has_gguf_magic(path));
}

hr_status hr_template_open(const char *path, const char *model_path, hr_template **chat, hr_error *error)
{
    if (path == NULL || chat == NULL)
        return fail_null(error);
    *chat = NULL;
    const char *jinja_path = is_model(path) ? NULL : path;
    const char *source_path = jinja_path == NULL ? path : model_path;
    hr_source *source = NULL;
    if (source_path != NULL)
        HR_TRY(hr_source_open(source_path, HR_SOURCE_TEXT, &source, error));
    const hr_status status = hr_template_load(source, jinja_path, chat, error);
    hr_source_close(source);
    return status;
}

void hr_template_close(hr_template *chat)
{
    if (chat != NULL)
        hr_template_free(chat);
}

/* Takes over `text`, whatever the outcome. */
static hr_status make_prompt(const hr_tokenizer *tokenizer, hr_bytes *text, const hr_encode_options *options,
                             hr_prompt **out, hr_error *error)
{
    hr_prompt *prompt = calloc(1, sizeof *prompt);
    if (prompt == NULL) {
        hr_bytes_free(text);
        return hr_fail_memory(error);
    }
    prompt->text = *text;
    *text = (hr_bytes){0};
    hr_bytes_append_text(&prompt->text, "");
    hr_status status = hr_bytes_status(&prompt->text, error);
    if (status == HR_OK && tokenizer != NULL)
        status =
            hr_tokenizer_encode(tokenizer, prompt->text.data, prompt->text.length, options, &prompt->tokens, error);
    if (status == HR_OK)
        *out = prompt;
    else
        hr_prompt_destroy(prompt);
    return status;
}

hr_status hr_prompt_from_text(const hr_tokenizer *tokenizer, const char *text, size_t length, unsigned flags,
                              hr_prompt **prompt, hr_error *error)
{
    if (tokenizer == NULL || (text == NULL && length > 0) || prompt == NULL)
        return fail_null(error);
    *prompt = NULL;
    if ((flags & ~(unsigned)(HR_ADD_SPECIAL | HR_PARSE_SPECIAL)) != 0)
        return hr_fail(error, HR_ERROR_ARGUMENT, "hr_prompt_from_text: unknown flags in %#x", flags);
    const hr_encode_options options = {.add_special = (flags & HR_ADD_SPECIAL) != 0,
                                       .parse_special = (flags & HR_PARSE_SPECIAL) != 0};
    hr_bytes copy = {0};
    if (length > 0)
        hr_bytes_append(&copy, text, length);
    return make_prompt(tokenizer, &copy, &options, prompt, error);
}

static hr_status parse_request(hr_arena *arena, const char *json, size_t length, const hr_json **request,
                               hr_error *error)
{
    hr_bytes text = {0};
    hr_bytes_append(&text, json, length);
    hr_status status = hr_bytes_status(&text, error);
    if (status == HR_OK)
        status = hr_text_decode(&text, "the request", error);
    if (status == HR_OK)
        status = hr_json_parse(arena, text.data, text.length, "the request", request, error);
    hr_bytes_free(&text);
    return status;
}

static hr_status render_request(const hr_template *chat, const char *json, size_t length, hr_rendered *rendered,
                                hr_error *error)
{
    hr_arena arena = {0};
    const hr_json *request = NULL;
    hr_status status = parse_request(&arena, json, length, &request, error);
    if (status == HR_OK)
        status = hr_template_render(chat, request, rendered, error);
    hr_arena_free(&arena);
    return status;
}

hr_status hr_prompt_from_request(const hr_tokenizer *tokenizer, const hr_template *chat, const char *json,
                                 size_t length, hr_prompt **prompt, hr_error *error)
{
    if (chat == NULL || json == NULL || prompt == NULL)
        return fail_null(error);
    *prompt = NULL;
    hr_rendered rendered = {0};
    hr_status status = render_request(chat, json, length, &rendered, error);
    if (status == HR_OK) {
        /* The template alone decides on BOS, as in transformers. */
        const hr_encode_options options = {.parse_special = true, .literal = (const uint8_t *)rendered.literal.data};
        status = make_prompt(tokenizer, &rendered.text, &options, prompt, error);
    }
    hr_bytes_free(&rendered.text);
    hr_bytes_free(&rendered.literal);
    return status;
}

void hr_prompt_destroy(hr_prompt *prompt)
{
    if (prompt == NULL)
        return;
    hr_bytes_free(&prompt->text);
    free(prompt->tokens.ids);
    free(prompt);
}

const char *hr_prompt_text(const hr_prompt *prompt, size_t *length)
{
    if (length != NULL)
        *length = prompt == NULL ? 0 : prompt->text.length;
    return prompt == NULL ? "" : prompt->text.data;
}

const int32_t *hr_prompt_tokens(const hr_prompt *prompt, size_t *count)
{
    if (count != NULL)
        *count = prompt == NULL ? 0 : prompt->tokens.count;
    return prompt == NULL ? NULL : prompt->tokens.ids;
}

hr_status hr_reply_form_from_request(const hr_tokenizer *tokenizer, const hr_template *chat, const char *json,
                                     size_t length, hr_reply_form **form, hr_error *error)
{
    if (tokenizer == NULL || json == NULL || form == NULL)
        return fail_null(error);
    *form = NULL;
    hr_arena arena = {0};
    const hr_json *request = NULL;
    hr_status status = parse_request(&arena, json, length, &request, error);
    if (status == HR_OK)
        status = hr_form_create(tokenizer, chat, request, form, error);
    hr_arena_free(&arena);
    return status;
}

void hr_reply_form_destroy(hr_reply_form *form)
{
    hr_form_free(form);
}
