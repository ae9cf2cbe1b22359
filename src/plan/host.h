/* The parts of a back end that every device with the host's memory shares. */
#ifndef HR_PLAN_HOST_H
#define HR_PLAN_HOST_H

#include "plan/backend.h"

/* Zeroed memory aligned to 64 bytes, or NULL. Free it with the same size. */
void *hr_host_alloc(size_t bytes);
void hr_host_free(void *memory, size_t bytes);

hr_status hr_host_wait(hr_device *device, hr_error *error);
uint64_t hr_host_memory_available(hr_device *device);
hr_status hr_host_buffer_create(hr_buffer *buffer, hr_error *error);
void hr_host_buffer_destroy(hr_buffer *buffer);
hr_status hr_host_buffer_write(hr_buffer *buffer, size_t offset, const void *data, size_t bytes, hr_error *error);
hr_status hr_host_buffer_read(const hr_buffer *buffer, size_t offset, void *data, size_t bytes, hr_error *error);

/* The KV pages of one group. A zeroed struct with `page_bytes` set is empty. */
typedef struct hr_host_pages {
    size_t page_bytes;
    uint8_t **pages; /* each aligned to 64 bytes */
    size_t count, capacity;
} hr_host_pages;

/* Makes `count` pages exist. It refuses to take the last of the host's free memory. */
hr_status hr_host_pages_reserve(hr_host_pages *pages, size_t count, hr_error *error);
void hr_host_pages_free(hr_host_pages *pages);

#endif
