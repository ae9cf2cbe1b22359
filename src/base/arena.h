/* Many allocations that are freed together. A zeroed struct is an empty arena. */
#ifndef HR_BASE_ARENA_H
#define HR_BASE_ARENA_H

#include "base/error.h"

typedef struct hr_arena {
    struct hr_arena_block *last;
    size_t total; /* bytes taken from the system, for callers that set a limit */
} hr_arena;

/* `count` zeroed items, aligned to 8 bytes. These give NULL when memory runs out or the size overflows. */
void *hr_arena_alloc(hr_arena *arena, size_t count, size_t item_size);
/* A copy that ends in an added NUL. */
char *hr_arena_string(hr_arena *arena, const char *text, size_t length);
char *hr_arena_printf(hr_arena *arena, const char *format, ...) HR_PRINTF(2);
void hr_arena_free(hr_arena *arena);

#endif
