/* The parts of a back end that every device with the host's memory shares. */
#include "plan/host.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/numbers.h"
#include "base/os.h"

/* From this size up, memory is a mapping of its own: on huge pages, and the system's again once it is freed. */
enum { ALIGNMENT = 64, OWN_MAPPING_BYTES = 1 << 20 };
/* What the KV cache leaves free: for the rest of the process, and for pages of this step that are not written yet. */
enum { SPARE_BYTES = 32000000 };

void *hr_host_alloc(size_t bytes)
{
    if (bytes >= OWN_MAPPING_BYTES)
        return hr_pages_alloc(bytes, true);
    void *memory = NULL;
    return posix_memalign(&memory, ALIGNMENT, hr_max(bytes, 1)) == 0 ? memset(memory, 0, bytes) : NULL;
}

void hr_host_free(void *memory, size_t bytes)
{
    if (bytes >= OWN_MAPPING_BYTES)
        hr_pages_free(memory, bytes);
    else
        free(memory);
}

hr_status hr_host_wait(hr_device *device, hr_error *error)
{
    (void)device, (void)error;
    return HR_OK;
}

uint64_t hr_host_memory_available(hr_device *device)
{
    (void)device;
    return hr_memory_available();
}

hr_status hr_host_buffer_create(hr_buffer *buffer, hr_error *error)
{
    buffer->memory = hr_host_alloc(buffer->bytes);
    if (buffer->memory == NULL)
        return hr_fail(error, HR_ERROR_MEMORY, "out of memory for a buffer of %zu bytes", buffer->bytes);
    return HR_OK;
}

void hr_host_buffer_destroy(hr_buffer *buffer)
{
    hr_host_free(buffer->memory, buffer->bytes);
}

hr_status hr_host_buffer_write(hr_buffer *buffer, size_t offset, const void *data, size_t bytes, hr_error *error)
{
    (void)error;
    if (bytes != 0)
        memmove((uint8_t *)buffer->memory + offset, data, bytes);
    return HR_OK;
}

hr_status hr_host_buffer_read(const hr_buffer *buffer, size_t offset, void *data, size_t bytes, hr_error *error)
{
    (void)error;
    if (bytes != 0)
        memmove(data, (const uint8_t *)buffer->memory + offset, bytes);
    return HR_OK;
}

/* The system grants memory that it does not have, and ends the process that then writes to it. So we ask first. */
static hr_status check_room(const hr_host_pages *pages, size_t count, hr_error *error)
{
    const size_t bytes = hr_size_mul(count - pages->count, pages->page_bytes);
    const uint64_t available = hr_memory_available();
    if (hr_size_add(bytes, SPARE_BYTES) <= available)
        return HR_OK;
    return hr_fail(error, HR_ERROR_MEMORY,
                   "out of memory: it needs %.1f MB more and %d MB to spare, and %.1f MB are free; use a shorter text, "
                   "or free some memory",
                   (double)bytes / 1e6, SPARE_BYTES / 1000000, (double)available / 1e6);
}

hr_status hr_host_pages_reserve(hr_host_pages *pages, size_t count, hr_error *error)
{
    if (count <= pages->count)
        return HR_OK;
    HR_TRY(check_room(pages, count, error));
    if (!HR_GROW(pages->pages, pages->capacity, count))
        return hr_fail_memory(error);
    for (; pages->count < count; pages->count++) {
        pages->pages[pages->count] = hr_host_alloc(pages->page_bytes);
        if (pages->pages[pages->count] == NULL)
            return hr_fail(error, HR_ERROR_MEMORY, "out of memory for the KV cache, at %zu MB; use a shorter text",
                           pages->count * pages->page_bytes / 1000000);
    }
    return HR_OK;
}

void hr_host_pages_free(hr_host_pages *pages)
{
    for (size_t i = 0; i < pages->count; i++)
        hr_host_free(pages->pages[i], pages->page_bytes);
    free(pages->pages);
    *pages = (hr_host_pages){.page_bytes = pages->page_bytes};
}
