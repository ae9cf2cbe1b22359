/* Chat templates. Until the interpreter is in place, every call says that it is missing. */
#include "text/chat.h"

bool hr_template_exists(const hr_source *source)
{
    (void)source;
    return false;
}

hr_status hr_template_load(const hr_source *source, const char *path, hr_template **chat, hr_error *error)
{
    (void)source, (void)path, (void)chat;
    return hr_fail(error, HR_ERROR_UNSUPPORTED, "this build has no chat templates");
}

void hr_template_free(hr_template *chat)
{
    (void)chat;
}

hr_status hr_template_render(const hr_template *chat, const hr_json *request, hr_rendered *out, hr_error *error)
{
    (void)chat, (void)request, (void)out;
    return hr_fail(error, HR_ERROR_UNSUPPORTED, "this build has no chat templates");
}

hr_status hr_template_export(const hr_source *source, hr_gguf_metadata *metadata, hr_error *error)
{
    (void)source, (void)metadata, (void)error;
    return HR_OK;
}
