/* Time, entropy and pages of memory. */
#include "base/os.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"

enum { HUGE_PAGE = 2 << 20 };

double hr_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

uint64_t hr_entropy(void)
{
    uint64_t bits = 0;
    if (getentropy(&bits, sizeof bits) == 0)
        return bits;
    return hr_mix64((uint64_t)(hr_seconds() * 1e9) ^ (uint64_t)getpid() << 40);
}

void *hr_pages_alloc(size_t bytes, bool huge)
{
    if (bytes > SIZE_MAX / 4)
        return NULL;
    bytes = hr_round_up(hr_max(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
    /* A huge page must start at a multiple of its size, so map that much more and trim both ends. */
    const size_t slack = huge && bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (huge ? 0 : MAP_NORESERVE);
    uint8_t *pages = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    if (slack != 0) {
        const size_t head = (slack - (uintptr_t)pages % slack) % slack;
        if (head != 0)
            munmap(pages, head);
        pages += head;
        munmap(pages + bytes, slack - head);
    }
#ifdef MADV_HUGEPAGE
    madvise(pages, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
    return pages;
}

void hr_pages_free(void *pages, size_t bytes)
{
    if (pages != NULL)
        munmap(pages, hr_max(bytes, 1));
}
