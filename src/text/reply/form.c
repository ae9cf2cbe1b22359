/* Making the form of a request's replies. */
#include "text/reply/form.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "text/reply/demands.h"
#include "text/tokenizer/vocabulary.h"

static hr_status find_syntax(const hr_template *chat, const hr_json *request, hr_demands *demands,
                             const hr_syntax **syntax, hr_error *error)
{
    if (chat == NULL)
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "tools need a chat template; give one, or leave them out");
    HR_TRY(hr_template_syntax(chat, request, syntax, error));
    if ((*syntax == NULL || (*syntax)->lists_in_system) && !hr_template_adapts(request))
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "tools cannot be used with this chat template, which does not show them or writes calls in an "
                       "unknown way; set \"adapt\": true to have them described in the system message");
    if (*syntax == NULL) {
        *syntax = hr_generic_syntax();
        /* A model that never learnt to call tools repeats its call for as long as it may. */
        demands->is_parallel &= hr_json_get(request, "parallel_tool_calls") != NULL;
    }
    return HR_OK;
}

static hr_status keep_names(hr_reply_form *form, const hr_demands *demands, hr_error *error)
{
    hr_names *names = &form->tools;
    names->items = hr_arena_alloc(&form->arena, demands->tool_count + 1, sizeof *names->items);
    if (names->items == NULL)
        return hr_fail_memory(error);
    for (; names->count < demands->tool_count; names->count++) {
        const char *name = demands->tools[names->count].name;
        names->items[names->count] = hr_arena_string(&form->arena, name, strlen(name));
        if (names->items[names->count] == NULL)
            return hr_fail_memory(error);
    }
    return HR_OK;
}

/* Keeps a reply from starting a call that nobody would read. */
static hr_status forbid_calls(hr_reply_form *form, const hr_syntax *syntax, hr_error *error)
{
    /* Where a call is a kind of header, only a grammar can tell it from the others. */
    form->binds_all |= !(syntax->from & HR_IN_ANSWER);
    const int32_t token = hr_marker_token(form->tokenizer, syntax->markers[0]);
    if (token == HR_NO_TOKEN)
        return HR_OK;
    form->without_calls = hr_arena_alloc(&form->arena, form->mask_words, sizeof *form->without_calls);
    if (form->without_calls == NULL)
        return hr_fail_memory(error);
    const size_t count = hr_tokenizer_count(form->tokenizer);
    memset(form->without_calls, 0xff, form->mask_words * sizeof *form->without_calls);
    form->without_calls[form->mask_words - 1] >>= form->mask_words * 64 - count;
    form->without_calls[token / 64] &= ~(1ULL << token % 64);
    return HR_OK;
}

static hr_status fill(hr_reply_form *form, const hr_template *chat, const hr_json *request, hr_demands *demands,
                      hr_error *error)
{
    const char *source = chat != NULL ? hr_template_source(chat, request) : "";
    const hr_framing *framing = chat != NULL ? hr_find_framing(form->tokenizer, source) : NULL;
    const hr_syntax *syntax = NULL;
    if (demands->has_tools)
        HR_TRY(find_syntax(chat, request, demands, &syntax, error));
    HR_TRY(hr_dialect_init(&form->dialect, form->tokenizer, framing, demands->tool_count > 0 ? syntax : NULL,
                           &form->arena, error));
    HR_TRY(keep_names(form, demands, error));

    form->continues = chat != NULL && hr_json_bool(hr_json_get(request, "continue_final_message"), false);
    form->prompt_may_reason =
        framing != NULL && (framing == hr_tokenizer_framing(form->tokenizer) ||
                            strstr(source, framing->markers[0]) != NULL || strstr(source, framing->markers[1]) != NULL);
    form->owes_call = demands->owes_call;
    form->owes_json = demands->owes_json;
    form->binds_all = form->owes_call || form->owes_json;
    form->mask_words = hr_ceil_div(hr_tokenizer_count(form->tokenizer), 64);
    if (form->continues && form->owes_json)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "response_format cannot bind a message that continue_final_message has begun; leave one out");
    if (syntax != NULL && demands->tool_count == 0)
        HR_TRY(forbid_calls(form, syntax, error));
    if (!form->binds_all && demands->tool_count == 0)
        return HR_OK;
    /* A model that never learnt to reason must not find a way round its constraint by spelling the marker. */
    const bool may_reason = form->prompt_may_reason ||
                            (framing != NULL && hr_marker_token(form->tokenizer, framing->markers[0]) != HR_NO_TOKEN);
    return hr_rules_build(form, demands, may_reason, error);
}

hr_status hr_form_create(const hr_tokenizer *tokenizer, const hr_template *chat, const hr_json *request,
                         hr_reply_form **form, hr_error *error)
{
    hr_reply_form *made = calloc(1, sizeof *made);
    if (made == NULL)
        return hr_fail_memory(error);
    made->tokenizer = tokenizer;
    hr_arena scratch = {0};
    hr_demands demands;
    hr_status status = hr_demands_read(request, &scratch, &demands, error);
    if (status == HR_OK)
        status = fill(made, chat, request, &demands, error);
    hr_arena_free(&scratch);
    if (status == HR_OK)
        *form = made;
    else
        hr_form_free(made);
    return status;
}

void hr_form_free(hr_reply_form *form)
{
    if (form == NULL)
        return;
    hr_grammar_destroy(form->grammar);
    hr_arena_free(&form->arena);
    free(form);
}
