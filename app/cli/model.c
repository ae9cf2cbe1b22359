/* From arguments to the library's options for devices and models. */
#include "cli/model.h"

#include "hub/hub.h"

#include <string.h>

hr_status hr_cli_open_device(const hr_cli_arguments *arguments, hr_device **device, hr_error *error)
{
    const hr_device_options options =
        HR_INIT(hr_device_options, .name = arguments->device, .threads = arguments->threads.value);
    return hr_device_open(&options, device, error);
}

hr_precision hr_cli_precision(const hr_cli_arguments *arguments)
{
    return arguments->precision && strcmp(arguments->precision, "exact") == 0 ? HR_EXACT : HR_FAST;
}

hr_status hr_cli_open_model(const hr_cli_arguments *arguments, hr_cli_model *model, hr_error *error)
{
    const hr_model_options options = {
        .size = sizeof options,
        .device = arguments->device,
        .threads = arguments->threads.value,
        .context = arguments->context.value,
        .batch = arguments->batch.value,
        .precision = hr_cli_precision(arguments),
    };
    HR_TRY(hr_hub_resolve(arguments->arena, arguments->model, HR_HUB_WHOLE, &model->path, error));
    HR_TRY(hr_model_open(model->path, &options, &model->model, error));
    model->info.size = sizeof model->info;
    return hr_model_get_info(model->model, &model->info, error);
}
