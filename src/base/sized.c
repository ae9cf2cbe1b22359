/* Copying the public structs that start with their size. */
#include "base/sized.h"

#include "base/error.h"
#include "base/numbers.h"

enum { LARGEST = 4096 }; /* no struct of ours will grow to this, so a larger size was never set */

static hr_status read_size(const void *theirs, const char *name, size_t *size, hr_error *error)
{
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof *size || *size > LARGEST)
        return hr_fail(error, HR_ERROR_ARGUMENT, "%s: its size field is %zu; set it with HR_INIT", name, *size);
    return HR_OK;
}

hr_status hr_sized_read(void *ours, size_t our_size, const void *theirs, const char *name, hr_error *error)
{
    memset(ours, 0, our_size);
    if (theirs != NULL) {
        size_t size = 0;
        HR_TRY(read_size(theirs, name, &size, error));
        for (size_t i = our_size; i < size; i++)
            if (((const uint8_t *)theirs)[i] != 0)
                return hr_fail(error, HR_ERROR_UNSUPPORTED,
                               "%s sets a field that headrace " HR_VERSION " lacks; use a later release", name);
        memcpy(ours, theirs, hr_min(size, our_size));
    }
    memcpy(ours, &our_size, sizeof our_size);
    return HR_OK;
}

hr_status hr_sized_write(void *theirs, const void *ours, size_t our_size, const char *name, hr_error *error)
{
    if (theirs == NULL)
        return hr_fail(error, HR_ERROR_ARGUMENT, "%s is NULL", name);
    size_t size = 0;
    HR_TRY(read_size(theirs, name, &size, error));
    memset(theirs, 0, size);
    memcpy(theirs, ours, hr_min(size, our_size));
    memcpy(theirs, &size, sizeof size);
    return HR_OK;
}
