/* The plain read. Processors differ in what reads fastest, and the limit is the best of these ways. */

HR_INLINE uint32_t read_streams(const uint8_t *memory, size_t bytes, size_t streams, bool prefetch)
{
    const size_t length = bytes / streams;
    vi seen = vi_set(0);
    for (size_t at = 0; at < length; at += CACHE_LINE) {
        UNROLLED
        for (size_t stream = 0; stream < streams; stream++) {
            if (prefetch)
                prefetch_ahead(memory + stream * length + at, CACHE_LINE, 0, 1);
            seen = vi_or(seen, vi_load(memory + stream * length + at));
        }
    }
    return vi_max_lane(seen);
}

static uint32_t read_memory(const uint8_t *memory, size_t bytes, int pattern)
{
    if (pattern == 0)
        return read_streams(memory, bytes, 1, false);
    return pattern == 1 ? read_streams(memory, bytes, 1, true) : read_streams(memory, bytes, 4, false);
}
