/* The loader's sticky error, and its memory. */
#include "models/loader.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"

void hr_loader_fail(hr_loader *loader, hr_status status, const char *format, ...)
{
    if (loader->status != HR_OK)
        return;
    char cause[768];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    loader->status = hr_fail(loader->error, status, "%s: %s", loader->source->path, cause);
}

void hr_loader_not_in_gguf(hr_loader *loader, const char *setting)
{
    if (loader->metadata)
        hr_loader_fail(loader, HR_ERROR_UNSUPPORTED,
                       "a %s GGUF file cannot state this model's %s; run the folder as it is", loader->family->name,
                       setting);
}

hr_arena *hr_loader_arena(hr_loader *loader)
{
    return loader->export ? &loader->export->arena : &loader->plan->arena;
}

void *hr_loader_alloc(hr_loader *loader, size_t count, size_t item_size)
{
    void *items = loader->status == HR_OK ? hr_arena_alloc(hr_loader_arena(loader), count, item_size) : NULL;
    if (!items)
        hr_loader_fail(loader, HR_ERROR_MEMORY, "out of memory");
    return items;
}

hr_label hr_printable(const char *text, size_t length)
{
    hr_label label = {0};
    for (size_t i = 0; i < hr_min(length, sizeof label.text - 1); i++)
        label.text[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    return label;
}
