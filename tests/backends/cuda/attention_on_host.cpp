/* The GPU's attention kernels as host code, for test_attention_on_host.py. */
#include <vector>

#include "warps_on_host.h"

#include "backends/cuda/kernels/attention.cu"
#define WARPS ALONE_WARPS
#include "backends/cuda/kernels/attention_alone.cu"

/* The model has neither wgmma nor clusters, and its queue says so. */
void hr_cuda_queue_attention_hopper(hr_cuda_queue *, const hr_cuda_attention &)
{
    abort();
}

bool hr_cuda_queue_attention_short(hr_cuda_queue *, const hr_cuda_attention &)
{
    abort();
}

struct settings {
    int heads, kv_heads, head_size, window, pairs, q8, fused, splits;
};

extern "C" size_t page_bytes(const settings *s)
{
    return s->kv_heads * hr_cuda_kv_head_bytes(s->head_size, false, s->q8);
}

/* One step with one run, whose rows the arrays start with. False if a kernel hung. */
extern "C" bool attend(const settings *s, uint8_t *const *pages, int position, int count, float *queries,
                       const float *keys, const float *values, float *turns, float *out)
{
    std::vector<hr_cuda_place> places;
    std::vector<int32_t> work;
    for (int i = 0; i < count; i++) {
        places.push_back({.position = position + i, .alone = count == 1, .ahead = count - i});
        if (i % HR_RUN_TOKENS == 0)
            work.push_back(i);
    }
    const int spans = s->splits ? position / HR_PAGE_TOKENS + 1 : 0;
    std::vector<float> partials(s->heads * (spans + 1) * (hr_cuda_padded_head(s->head_size) + 2));
    const hr_cuda_attention a = {
        .places = places.data(),
        .pages = pages,
        .window = s->window,
        .heads = s->heads,
        .kv_heads = s->kv_heads,
        .head_size = s->head_size,
        .q8 = s->q8 != 0,
        .queries = queries,
        .keys = keys,
        .values = values,
        .rotation = {.turns = turns, .pairs = s->pairs},
        .fused = s->fused != 0,
        .scale = 1 / sqrtf(s->head_size),
        .out = {.values = out, .width = s->heads * s->head_size},
        .work = work.data(),
        .alone_count = count == 1,
        .block_count = count == 1 ? 0 : (int)work.size(),
        .spans = spans,
        .partials = partials.data(),
    };
    hr_cuda_queue queue = {.processors = 100};
    hr_cuda_queue_store(&queue, &a, count);
    hr_cuda_queue_attention(&queue, &a, count);
    return queue.failure == cudaSuccess;
}
