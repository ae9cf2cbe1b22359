/* Rendering a template in a test. */
#include "text/rendering.h"

#include <stdio.h>
#include <string.h>

hr_status render_request(const hr_template *chat, const char *request, hr_rendered *out, hr_error *error)
{
    hr_arena arena = {0};
    const hr_json *body;
    char *text = hr_arena_string(&arena, request, strlen(request));
    if (!text)
        return hr_fail_memory(error);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    hr_status status = hr_json_parse(&arena, text, strlen(text), "request", &body, error);
    if (status == HR_OK)
        status = hr_template_render(chat, body, out, error);
    hr_arena_free(&arena);
    return status;
}

hr_status render_source(const char *folder, const char *source, const char *request, hr_rendered *out, hr_error *error)
{
    const scratch_path path = scratch_write_text(folder, "t.jinja", source);
    hr_template *chat;
    hr_status status = hr_template_load(NULL, path.text, &chat, error);
    (void)remove(path.text);
    if (status == HR_OK)
        status = render_request(chat, request, out, error);
    hr_template_free(chat);
    return status;
}

void free_rendered(hr_rendered *out)
{
    hr_bytes_free(&out->text);
    hr_bytes_free(&out->literal);
}
