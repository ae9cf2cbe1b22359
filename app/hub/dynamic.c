/* Fills a table of function pointers from a shared library. */
#include "dynamic.h"

#include <dlfcn.h>
#include <string.h>

hr_status hr_dynamic_load(const char *const *files, const char *package, const hr_dynamic_symbol *symbols, size_t count,
                          hr_error *error)
{
    void *library = NULL;
    for (size_t i = 0; files[i] && !library; i++)
        library = dlopen(files[i], RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return hr_fail(error, HR_ERROR_UNSUPPORTED, "downloads need %s, which cannot be loaded: install %s", files[0],
                       package);
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return hr_fail(error, HR_ERROR_UNSUPPORTED, "%s has no %s: install a newer %s", files[0], symbols[i].name,
                           package);
        memcpy(symbols[i].slot, &function, sizeof function);
    }
    return HR_OK;
}
