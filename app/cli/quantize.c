/* `headrace quantize`: a model in, one GGUF file out. */
#include "base/os.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/model.h"
#include "cli/output.h"
#include "hub/hub.h"
#include "hub/progress.h"

#include <sys/stat.h>
#include <unistd.h>

static bool show_progress(void *user, const char *tensor, uint64_t bytes_done, uint64_t bytes_total)
{
    (void)tensor;
    const bool *on_screen = user;
    if (*on_screen && bytes_total > 0)
        fprintf(stderr, "\rQuantising: %3.0f%%", 100.0 * (double)bytes_done / (double)bytes_total);
    return !hr_cli_interrupted();
}

static void report(const char *path, double seconds)
{
    struct stat file;
    if (stat(path, &file) == 0)
        hr_cli_note("Wrote %s: %s in %.1f s", path, hr_hub_size((uint64_t)file.st_size).text, seconds);
}

hr_status hr_cli_quantize(const hr_cli_arguments *arguments, hr_error *error)
{
    const char *path = NULL;
    HR_TRY(hr_hub_resolve(arguments->arena, arguments->model, HR_HUB_WHOLE, &path, error));

    /* Caught, so that the library removes its unfinished file. */
    hr_cli_catch_signal(SIGINT);
    hr_cli_catch_signal(SIGTERM);
    bool on_screen = hr_cli_is_screen(STDERR_FILENO);
    const hr_quantize_options options = {
        .size = sizeof options,
        .type = arguments->type,
        .threads = arguments->threads.value,
        .progress = show_progress,
        .user = &on_screen,
    };
    const double start = hr_seconds();
    const hr_status status = hr_quantize(path, arguments->output, &options, error);
    if (on_screen)
        fputs("\r\033[K", stderr);
    HR_TRY(status);
    hr_cli_note_multimodal(arguments, path);
    report(arguments->output, hr_seconds() - start);
    return HR_OK;
}
