/* `headrace devices`: what this build can run on, on this machine. */
#include "base/json_out.h"
#include "cli/commands.h"
#include "cli/output.h"

#include <stdio.h>

/* Gives whether it is usable. One that is not is left out if it is `optional`. */
static bool describe(hr_bytes *out, const char *name, bool optional, bool json)
{
    const hr_device_options options = HR_INIT(hr_device_options, .name = name);
    hr_device *device = NULL;
    hr_error error = {0};
    const bool usable = hr_device_open(&options, &device, &error) == HR_OK;
    if (optional && !usable)
        return false;
    const char *description = usable ? hr_device_description(device) : error.message;
    if (json) {
        hr_json_put_item(out);
        hr_bytes_append_byte(out, '{');
        hr_json_put_text(out, "name", name);
        hr_json_put_text(out, "description", description);
        hr_bytes_printf(out, ", \"usable\": %s}", usable ? "true" : "false");
    } else {
        hr_bytes_printf(out, "%-11s%s%s\n", name, usable ? "" : "not usable: ", description);
    }
    hr_device_close(device);
    return usable;
}

hr_status hr_cli_devices(const hr_cli_arguments *arguments, hr_error *error)
{
    hr_bytes out = {0};
    hr_bytes_append_text(&out, arguments->json ? "{\"devices\": [" : "");
    for (size_t i = 0; hr_device_enumerate(i); i++) {
        bool more = describe(&out, hr_device_enumerate(i), false, arguments->json);
        for (int card = 1; more; card++) {
            char name[64];
            snprintf(name, sizeof name, "%s:%d", hr_device_enumerate(i), card);
            more = describe(&out, name, true, arguments->json);
        }
    }
    hr_bytes_append_text(&out, arguments->json ? "]}\n" : "");
    return hr_cli_write_result(&out, error);
}
