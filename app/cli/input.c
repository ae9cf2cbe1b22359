/* Reading the text that a command works on. */
#include "cli/input.h"

#include "base/file.h"
#include "base/utf8.h"

#include <string.h>
#include <unistd.h>

const char *hr_cli_input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

hr_status hr_cli_read_file(const char *path, hr_bytes *text, hr_error *error)
{
    if (strcmp(path, "-") != 0)
        return hr_read_text(path, HR_CLI_MAX_INPUT, text, error);
    HR_TRY(hr_read_all(STDIN_FILENO, hr_cli_input_name(path), HR_CLI_MAX_INPUT, text, error));
    return hr_text_decode(text, hr_cli_input_name(path), error);
}

void hr_cli_drop_last_newlines(hr_bytes *text)
{
    while (text->length > 0 && text->data[text->length - 1] == '\n')
        hr_bytes_truncate(text, text->length - 1);
}

hr_status hr_cli_check_length(const hr_cli_model *model, const char *name, const char *text, size_t length,
                              hr_error *error)
{
    const size_t context = model->info.context;
    const size_t estimate = hr_tokenizer_overlong(hr_model_tokenizer(model->model), text, length, context);
    if (estimate != 0)
        return hr_fail(error, HR_ERROR_LIMIT, "%s has about %zu tokens, but the context holds %zu; shorten it", name,
                       estimate, context);
    return HR_OK;
}

hr_status hr_cli_check_text(const char *option, const char *text, hr_error *error)
{
    const size_t valid = text ? hr_utf8_valid_length(text, strlen(text)) : 0;
    if (text && text[valid])
        return hr_fail(error, HR_ERROR_ARGUMENT, "the text of %s is not UTF-8 at byte %zu; set the terminal to UTF-8",
                       option, valid);
    return HR_OK;
}

hr_status hr_cli_read_prompt(const hr_cli_arguments *arguments, hr_bytes *text, hr_error *error)
{
    if (arguments->prompt && arguments->file)
        return hr_fail(error, HR_ERROR_ARGUMENT, "give the text with -p or with -f, not both");
    if (!arguments->prompt && !arguments->file && isatty(STDIN_FILENO))
        return hr_fail(error, HR_ERROR_ARGUMENT, "no text was given: use -p TEXT or -f FILE, or pipe it in");
    if (!arguments->prompt)
        HR_TRY(hr_cli_read_file(arguments->file ? arguments->file : "-", text, error));
    HR_TRY(hr_cli_check_text("-p", arguments->prompt, error));
    hr_bytes_append_text(text, arguments->prompt ? arguments->prompt : "");
    return hr_bytes_status(text, error);
}
