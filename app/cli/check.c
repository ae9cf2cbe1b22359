/* `headrace check`: a device's kernels against the reference. */
#include "base/json_out.h"
#include "cli/commands.h"
#include "cli/model.h"
#include "cli/output.h"

typedef struct tally {
    bool json;
    hr_bytes out;
    size_t groups, failed_groups, cases;
} tally;

static void report_group(void *user, const char *name, size_t cases, const char *failure)
{
    tally *seen = user;
    seen->groups++;
    seen->failed_groups += failure != NULL;
    seen->cases += cases;
    if (seen->json) {
        hr_json_put_item(&seen->out);
        hr_bytes_append_byte(&seen->out, '{');
        hr_json_put_text(&seen->out, "name", name);
        hr_json_put_count(&seen->out, "cases", cases);
        hr_json_put_text(&seen->out, "failure", failure);
        hr_bytes_append_byte(&seen->out, '}');
        return;
    }
    printf("%-6s  %-36s %6zu cases\n", failure ? "FAILED" : "ok", name, cases);
    if (failure)
        printf("        %s\n", failure);
    fflush(stdout);
}

static hr_status check_device(hr_device *device, bool json, hr_error *error)
{
    tally seen = {.json = json};
    if (json) {
        hr_bytes_append_byte(&seen.out, '{');
        hr_json_put_text(&seen.out, "device", hr_device_name(device));
        hr_json_put_text(&seen.out, "description", hr_device_description(device));
        hr_bytes_append_text(&seen.out, ", \"groups\": [");
    } else {
        printf("%s: %s\n", hr_device_name(device), hr_device_description(device));
    }
    const hr_status status = hr_device_check(device, report_group, &seen, error);
    if (json)
        hr_bytes_printf(&seen.out, "], \"passed\": %s}\n", status == HR_OK ? "true" : "false");
    else if (status == HR_OK)
        hr_bytes_printf(&seen.out, "All %zu cases passed.\n", seen.cases);
    else if (seen.failed_groups > 0)
        hr_bytes_printf(&seen.out, "%zu of %zu groups failed.\n", seen.failed_groups, seen.groups);
    /* A failed check matters more than a failed write. */
    const hr_status written = hr_cli_write_result(&seen.out, status == HR_OK ? error : NULL);
    return status == HR_OK ? written : status;
}

hr_status hr_cli_check(const hr_cli_arguments *arguments, hr_error *error)
{
    hr_device *device = NULL;
    HR_TRY(hr_cli_open_device(arguments, &device, error));
    const hr_status status = check_device(device, arguments->json, error);
    hr_device_close(device);
    return status;
}
