/* `headrace tokenize`: the ids of a text. Line ends are kept, since they are tokens too. */
#include "base/json_out.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "hub/hub.h"

#include <inttypes.h>

static hr_status print_tokens(const hr_prompt *prompt, bool json, hr_error *error)
{
    size_t count = 0;
    const int32_t *tokens = hr_prompt_tokens(prompt, &count);
    hr_bytes out = {0};
    if (json) {
        hr_bytes_append_byte(&out, '{');
        hr_json_put_tokens(&out, "tokens", tokens, count);
        hr_bytes_append_byte(&out, '}');
    } else {
        for (size_t i = 0; i < count; i++)
            hr_bytes_printf(&out, "%s%" PRId32, i ? " " : "", tokens[i]);
    }
    hr_bytes_append_byte(&out, '\n');
    return hr_cli_write_result(&out, error);
}

hr_status hr_cli_tokenize(const hr_cli_arguments *arguments, hr_error *error)
{
    const unsigned flags = arguments->plain ? 0 : HR_ADD_SPECIAL | HR_PARSE_SPECIAL;
    const char *path = NULL;
    hr_bytes text = {0};
    hr_tokenizer *tokenizer = NULL;
    hr_prompt *prompt = NULL;
    hr_status status = hr_cli_read_prompt(arguments, &text, error);
    if (status == HR_OK)
        status = hr_hub_resolve(arguments->arena, arguments->model, HR_HUB_TEXT, &path, error);
    if (status == HR_OK)
        status = hr_tokenizer_open(path, &tokenizer, error);
    if (status == HR_OK)
        status = hr_prompt_from_text(tokenizer, text.data, text.length, flags, &prompt, error);
    if (status == HR_OK)
        status = print_tokens(prompt, arguments->json, error);
    hr_prompt_destroy(prompt);
    hr_tokenizer_close(tokenizer);
    hr_bytes_free(&text);
    return status;
}
