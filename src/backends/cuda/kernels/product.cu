/* Choosing a product's kernel. They all give the same bits. */
#include "backends/cuda/kernels/few_input.cuh"

enum { MANY_TOKENS = 64 }; /* past this, Hopper's kernel has blocks enough */

void hr_cuda_expect_tokens(hr_cuda_queue *queue, int tokens)
{
    /* Several tokens pass through the first cache, and attention always does. */
    const int part = tokens == 0 || tokens > MANY_TOKENS ? 0 : tokens == 1 ? 164 << 10 : 132 << 10;
    queue->shared_part = queue->chooses_split ? min(part, queue->shared_bytes) : 0;
}

static bool uses_wgmma(const hr_cuda_queue *queue, const hr_cuda_product &p)
{
    return queue->has_wgmma && !is_rare(p.terms[0].weight.type) &&
           matrix_tokens_of(p) > (p.jobs != NULL ? MANY_TOKENS / 2 : MANY_TOKENS);
}

static void queue_terms(hr_cuda_queue *queue, const hr_cuda_product &p)
{
    if (p.x.rounded == NULL || matrix_tokens_of(p) <= (is_rare(p.terms[0].weight.type) ? 8 : 16))
        hr_cuda_queue_product_few(queue, &p);
    else if (uses_wgmma(queue, p))
        hr_cuda_queue_product_hopper(queue, &p);
    else
        hr_cuda_queue_product_many(queue, &p);
}

void hr_cuda_queue_product(hr_cuda_queue *queue, const hr_cuda_product *product)
{
    hr_cuda_product p = *product;
    /* Hopper's product rounds its own input, and so does a warp that keeps its whole segment. That saves a kernel. */
    const bool can_round = p.count == 1 && (p.tokens == 1 ? segment_words_of(p) <= HELD_WORDS : uses_wgmma(queue, p));
    if (p.is_unrounded && !can_round) {
        hr_cuda_queue_round(queue, p.x, p.tokens);
        p.is_unrounded = false;
    }
    hr_cuda_product common = p, rare = p;
    common.count = rare.count = 0;
    for (int i = 0; i < p.count; i++) {
        hr_cuda_product &part = is_rare(p.terms[i].weight.type) ? rare : common;
        part.terms[part.count++] = p.terms[i];
    }
    if (rare.count != 0)
        queue_terms(queue, rare);
    if (common.count != 0)
        queue_terms(queue, common);
}
