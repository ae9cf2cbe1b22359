/* A model's chat templates: loading them, and rendering a request with the one that suits it. */
#include "text/chat.h"

#include <stdlib.h>
#include <string.h>

#include "text/chat_files.h"
#include "text/chat_request.h"
#include "text/jinja/text.h"

struct hr_template {
    hr_jinja variants[HR_CHAT_VARIANTS];
    /* Why a variant cannot be used. A fault in the one for tools must not stop plain chat. */
    hr_error faults[HR_CHAT_VARIANTS];
    const char *sources[HR_CHAT_VARIANTS];
    hr_json tokens;
    hr_arena arena;
};

static bool found_any(const hr_chat_text found[HR_CHAT_VARIANTS])
{
    return found[HR_CHAT_DEFAULT].name || found[HR_CHAT_TOOL_USE].name;
}

hr_status hr_template_exists(const hr_source *source, bool *exists, hr_error *error)
{
    hr_arena arena = {0};
    hr_chat_text found[HR_CHAT_VARIANTS] = {0};
    const hr_status status = hr_chat_find_templates(source, &arena, found, NULL);
    *exists = status != HR_OK || found_any(found);
    hr_arena_free(&arena);
    return status == HR_ERROR_MEMORY ? hr_fail_memory(error) : HR_OK;
}

static hr_status parse(const hr_chat_text *found, hr_jinja *parsed, hr_error *error)
{
    if (strspn(found->text, "\r\n") == found->length)
        return hr_fail(error, HR_ERROR_FORMAT, "%s is empty, and should be a chat template", found->name);
    return hr_jinja_parse(found->text, found->length, found->name, parsed, error);
}

static hr_status load(const hr_source *source, const char *path, hr_template *chat, hr_error *error)
{
    hr_chat_text found[HR_CHAT_VARIANTS] = {0};
    HR_TRY(path ? hr_chat_read_file(path, &chat->arena, &found[HR_CHAT_DEFAULT], error)
                : hr_chat_find_templates(source, &chat->arena, found, error));
    if (!path && !found_any(found))
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "%s has no chat template; give one with --chat-template, or run it on plain text with --raw",
                       source->path);
    chat->tokens = (hr_json){.kind = HR_JSON_OBJECT};
    if (source)
        HR_TRY(hr_chat_find_tokens(source, &chat->arena, &chat->tokens, error));
    for (size_t i = 0; i < HR_CHAT_VARIANTS; i++) {
        chat->sources[i] = found[i].name ? hr_arena_string(&chat->arena, found[i].text, found[i].length) : "";
        if (!chat->sources[i])
            return hr_fail_memory(error);
    }
    const hr_chat_text *plain = &found[HR_CHAT_DEFAULT], *tools = &found[HR_CHAT_TOOL_USE];
    if (tools->name &&
        parse(tools, &chat->variants[HR_CHAT_TOOL_USE], &chat->faults[HR_CHAT_TOOL_USE]) == HR_ERROR_MEMORY)
        return hr_fail_memory(error);
    if (plain->name)
        return parse(plain, &chat->variants[HR_CHAT_DEFAULT], error);
    hr_error_set(&chat->faults[HR_CHAT_DEFAULT], HR_ERROR_UNSUPPORTED,
                 "%s is only for requests with tools, and the model has no default; give one with --chat-template",
                 tools->name);
    return HR_OK;
}

hr_status hr_template_load(const hr_source *source, const char *path, hr_template **chat, hr_error *error)
{
    *chat = NULL;
    if (!source && !path)
        return hr_fail(error, HR_ERROR_ARGUMENT, "a chat template needs a model or a file");
    hr_template *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return hr_fail_memory(error);
    const hr_status status = load(source, path, loaded, error);
    if (status == HR_OK)
        *chat = loaded;
    else
        hr_template_free(loaded);
    return status;
}

void hr_template_free(hr_template *chat)
{
    if (!chat)
        return;
    for (size_t variant = 0; variant < HR_CHAT_VARIANTS; variant++)
        hr_jinja_free(&chat->variants[variant]);
    hr_arena_free(&chat->arena);
    free(chat);
}

/* Cuts the prompt where the last message's text ends. A template that trims the message takes the space of the mark,
 * and would have taken the message's own trailing space too. */
static void cut_at_mark(jinja_run *run, void *data)
{
    hr_rendered *out = data;
    const jinja_value text = hr_jinja_string(out->text.data, out->text.length, false),
                      mark = hr_jinja_word(HR_CHAT_END_MARK);
    size_t end = hr_jinja_find_last(run, text, hr_jinja_strip(run, mark, hr_jinja_none(), JINJA_RIGHT), text.count);
    if (end == JINJA_NOT_FOUND)
        hr_jinja_fail(run,
                      "the request sets continue_final_message, but the template drops or changes the last message");
    if (hr_jinja_find(run, text, mark, end) != end)
        end = hr_jinja_strip(run, hr_jinja_part(run, text, 0, end), hr_jinja_none(), JINJA_RIGHT).count;
    hr_bytes_truncate(&out->text, end);
    hr_bytes_truncate(&out->literal, end);
}

static size_t choose_variant(const hr_template *chat, const hr_json *request)
{
    const hr_json *tools = hr_json_get(request, "tools");
    const bool exists = chat->variants[HR_CHAT_TOOL_USE].name || chat->faults[HR_CHAT_TOOL_USE].status != HR_OK;
    return exists && hr_json_is(tools, HR_JSON_ARRAY) && tools->count ? HR_CHAT_TOOL_USE : HR_CHAT_DEFAULT;
}

static hr_status check_variant(const hr_template *chat, size_t variant, hr_error *error)
{
    const hr_error *fault = &chat->faults[variant];
    return fault->status == HR_OK ? HR_OK : hr_fail(error, fault->status, "%s", fault->message);
}

bool hr_template_adapts(const hr_json *request)
{
    return hr_json_bool(hr_json_get(request, "adapt"), false);
}

const char *hr_template_source(const hr_template *chat, const hr_json *request)
{
    return chat->sources[choose_variant(chat, request)];
}

hr_status hr_template_syntax(const hr_template *chat, const hr_json *request, const hr_syntax **syntax, hr_error *error)
{
    const size_t variant = choose_variant(chat, request);
    HR_TRY(check_variant(chat, variant, error));
    return hr_chat_find_syntax(&chat->variants[variant], syntax, error);
}

static bool involves_tools(const hr_json *request)
{
    const hr_json *messages = hr_json_get(request, "messages");
    for (size_t i = 0; hr_json_is(messages, HR_JSON_ARRAY) && i < messages->count; i++)
        if (hr_json_get(&messages->items[i], "tool_calls") ||
            hr_json_equals(hr_json_get(&messages->items[i], "role"), "tool"))
            return true;
    return hr_json_get(request, "tools") != NULL;
}

static hr_status begin_job(const hr_template *chat, const hr_json *request, hr_chat_request *job, hr_error *error)
{
    size_t variant = choose_variant(chat, request);
    *job = (hr_chat_request){.body = request, .tokens = &chat->tokens, .adapts = hr_template_adapts(request)};
    if (job->adapts && involves_tools(request)) {
        HR_TRY(hr_template_syntax(chat, request, &job->syntax, error));
        /* We describe the tools, so the template gets none. */
        if (!job->syntax && chat->variants[HR_CHAT_DEFAULT].name)
            variant = HR_CHAT_DEFAULT;
    }
    job->jinja = &chat->variants[variant];
    job->source = chat->sources[variant];
    return check_variant(chat, variant, error);
}

hr_status hr_template_render(const hr_template *chat, const hr_json *request, hr_rendered *out, hr_error *error)
{
    hr_chat_request job;
    HR_TRY(begin_job(chat, request, &job, error));
    const hr_jinja *jinja = job.jinja;
    hr_error first;
    hr_status status = hr_jinja_render(jinja, hr_chat_variables, &job, &out->text, &out->literal, &first);
    /* Only a request that fails as it stands is mended, so whatever transformers can render is rendered alike. */
    for (unsigned mend = 1; status == HR_ERROR_FORMAT && mend <= job.mendable; mend++) {
        if (mend & ~job.mendable)
            continue;
        job.mend = mend;
        const hr_status mended = hr_jinja_render(jinja, hr_chat_variables, &job, &out->text, &out->literal, NULL);
        status = mended == HR_ERROR_MEMORY ? hr_fail_memory(&first) : mended == HR_OK ? HR_OK : status;
    }
    hr_arena_free(&job.arena);
    if (status != HR_OK)
        return hr_fail(error, status, "%s", first.message);
    jinja_run run = {0};
    return job.continues ? hr_jinja_protect(&run, cut_at_mark, out, error) : HR_OK;
}

hr_status hr_template_export(const hr_source *source, hr_gguf_metadata *metadata, hr_error *error)
{
    hr_arena arena = {0};
    hr_chat_text found[HR_CHAT_VARIANTS] = {0};
    const hr_status status = hr_chat_find_templates(source, &arena, found, error);
    for (size_t variant = 0; status == HR_OK && variant < HR_CHAT_VARIANTS; variant++)
        if (found[variant].name)
            hr_gguf_put_string(metadata, hr_chat_gguf_key(variant), found[variant].text, found[variant].length);
    if (status == HR_OK && found[HR_CHAT_TOOL_USE].name) {
        hr_gguf_put_strings(metadata, "tokenizer.chat_templates", 1);
        hr_gguf_put_item(metadata, "tool_use", strlen("tool_use"));
    }
    hr_arena_free(&arena);
    return status == HR_OK ? hr_bytes_status(&metadata->bytes, error) : status;
}
