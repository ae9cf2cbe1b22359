/* Which finished sequences stay open. */
#include "server/worker/kept.h"

static void close_oldest(hr_kept *kept)
{
    hr_sequence_close(kept->at[kept->first].sequence);
    kept->length -= kept->at[kept->first].length;
    kept->first = (kept->first + 1) % HR_MAX_KEPT;
    kept->count--;
}

void hr_kept_add(hr_kept *kept, hr_sequence *sequence, size_t length)
{
    if (kept->count == HR_MAX_KEPT)
        close_oldest(kept);
    hr_sequence_stop(sequence); /* it lets go of its job's form */
    const size_t place = (kept->first + kept->count++) % HR_MAX_KEPT;
    kept->at[place].sequence = sequence;
    kept->at[place].length = length;
    kept->length += length;
}

/* A shared page has no one owner, so the cache's bytes are split by tokens. With nothing running that is exact. */
static double kept_bytes(const hr_kept *kept, const hr_model *model, size_t running)
{
    hr_model_info info = HR_INIT(hr_model_info);
    hr_model_get_info(model, &info, NULL);
    return (double)info.kv_bytes * (double)kept->length / (double)(kept->length + running);
}

void hr_kept_trim(hr_kept *kept, const hr_model *model, uint64_t limit, size_t running)
{
    while (kept->count > 0 && (limit == 0 || (kept->count > 1 && kept_bytes(kept, model, running) > (double)limit)))
        close_oldest(kept);
}
