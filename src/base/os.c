/* Time, entropy and pages of memory. */
#include "base/os.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"

double hr_seconds(void)
{
    struct timespec now;
#if defined(__APPLE__) /* its monotonic clock has only microseconds, and runs while the machine sleeps */
    clock_gettime(CLOCK_UPTIME_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

uint64_t hr_entropy(void)
{
    uint64_t bits = 0;
    if (getentropy(&bits, sizeof bits) == 0)
        return bits;
    return hr_mix64((uint64_t)(hr_seconds() * 1e9) ^ (uint64_t)getpid() << 40);
}

/* A huge page must start at a multiple of its size, so `aligned` maps that much more and trims both ends. */
static void *map_pages(size_t bytes, bool aligned, int protection, int flags)
{
    const size_t slack = aligned ? HR_HUGE_PAGE : 0;
    uint8_t *pages = mmap(NULL, bytes + slack, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    if (slack != 0) {
        const size_t head = (slack - (uintptr_t)pages % slack) % slack;
        if (head != 0)
            munmap(pages, head);
        pages += head;
        munmap(pages + bytes, slack - head);
    }
    return pages;
}

void *hr_pages_reserve(size_t bytes)
{
    return map_pages(bytes, true, PROT_NONE, MAP_NORESERVE);
}

void *hr_pages_alloc(size_t bytes, bool huge)
{
    if (bytes > SIZE_MAX / 4)
        return NULL;
    bytes = hr_round_up(hr_max(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
    void *pages = map_pages(bytes, huge && bytes >= HR_HUGE_PAGE, PROT_READ | PROT_WRITE, huge ? 0 : MAP_NORESERVE);
#ifdef MADV_HUGEPAGE
    if (pages != NULL)
        madvise(pages, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
    return pages;
}

void hr_pages_free(void *pages, size_t bytes)
{
    if (pages != NULL)
        munmap(pages, hr_max(bytes, 1));
}
