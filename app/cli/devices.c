/* `headrace devices`: what this build can run on, on this machine. */
#include "cli/commands.h"
#include "cli/json_out.h"
#include "cli/output.h"

static void describe(hr_bytes *out, const char *name, bool json)
{
    const hr_device_options options = HR_INIT(hr_device_options, .name = name);
    hr_device *device = NULL;
    hr_error error = {0};
    const bool usable = hr_device_open(&options, &device, &error) == HR_OK;
    const char *description = usable ? hr_device_description(device) : error.message;
    if (json) {
        hr_cli_json_item(out);
        hr_bytes_append_byte(out, '{');
        hr_cli_json_text(out, "name", name);
        hr_cli_json_text(out, "description", description);
        hr_bytes_printf(out, ", \"usable\": %s}", usable ? "true" : "false");
    } else {
        hr_bytes_printf(out, "%-11s%s%s\n", name, usable ? "" : "not usable: ", description);
    }
    hr_device_close(device);
}

hr_status hr_cli_devices(const hr_cli_arguments *arguments, hr_error *error)
{
    hr_bytes out = {0};
    hr_bytes_append_text(&out, arguments->json ? "{\"devices\": [" : "");
    for (size_t i = 0; hr_device_enumerate(i); i++)
        describe(&out, hr_device_enumerate(i), arguments->json);
    hr_bytes_append_text(&out, arguments->json ? "]}\n" : "");
    return hr_cli_write_result(&out, error);
}
