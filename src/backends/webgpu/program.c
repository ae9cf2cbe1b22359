/* Making and freeing a program: the buffers and pipelines that its steps need. */
#include "backends/webgpu/program.h"

#include <stdlib.h>

#include "base/bytes.h"

/* Attention, experts and the head take a step's tokens in parts, so that the scratch need not be larger than this. */
enum { SCRATCH_BYTES = 64 << 20 };

hr_status hr_wg_program_allocate(hr_wg_program *p, size_t bytes, hr_wg_buffer *buffer, hr_error *error)
{
    if (bytes > p->gpu->limits.binding_bytes)
        return hr_fail(error, HR_ERROR_DEVICE,
                       "a step needs a buffer of %.1f MB, and the WebGPU adapter binds %.1f MB: use a smaller batch or "
                       "context",
                       (double)bytes / 1e6, (double)p->gpu->limits.binding_bytes / 1e6);
    if (!HR_GROW(p->owned, p->owned_capacity, p->owned_count + 1))
        return hr_fail_memory(error);
    HR_TRY(hr_wg_allocate(p->gpu, bytes, buffer, error));
    p->owned[p->owned_count++] = *buffer;
    return HR_OK;
}

static size_t row_bytes(size_t width)
{
    return hr_wg_stride(width) * sizeof(float);
}

static size_t tokens_that_fit(const hr_wg_program *p, size_t token_bytes)
{
    return hr_max(hr_min(hr_min(SCRATCH_BYTES, p->gpu->limits.binding_bytes) / token_bytes, p->options.batch), 1);
}

/* Of one token's picks: what their up gives, or their down. */
static size_t picks_bytes(const hr_plan *plan, const hr_experts_op *op)
{
    return op->used * row_bytes(hr_max(plan->matrices[op->up.first].rows, plan->slot_widths[op->out]));
}

static size_t scratch_bytes(const hr_wg_program *p, const hr_op *op)
{
    const hr_plan *plan = p->plan;
    const size_t batch = p->options.batch;
    switch (op->kind) {
    case HR_OP_GATED_MATMUL:
        return p->ops[op - plan->ops].projections[1].weight ? batch * row_bytes(plan->slot_widths[op->gated_matmul.out])
                                                            : 0;
    case HR_OP_QKV: {
        const hr_cache *cache = &plan->caches[op->qkv.cache];
        return batch * row_bytes(plan->slot_widths[op->qkv.out] + 2 * cache->kv_heads * cache->head_size);
    }
    case HR_OP_ATTENTION: {
        const size_t bytes = hr_wg_partial_bytes(plan, &op->attention, hr_ceil_div(p->options.context, HR_WG_SPAN));
        return tokens_that_fit(p, bytes) * bytes;
    }
    case HR_OP_EXPERTS:
        return p->expert_tokens * picks_bytes(plan, &op->experts);
    case HR_OP_DELTA: {
        const hr_state *state = &plan->states[op->delta.state];
        return batch * row_bytes(hr_state_columns(state) + 2 * state->value_heads);
    }
    case HR_OP_HEAD:
        return p->head_tokens * plan->vocabulary * sizeof(float);
    case HR_OP_OUTPUT:
        return batch * plan->output_width * sizeof(float);
    default:
        return 0;
    }
}

/* A product reads a row's padding, so only rows of one width can share a buffer. */
static hr_status make_inner(hr_wg_program *p, size_t index, hr_error *error)
{
    const hr_plan *plan = p->plan;
    const hr_experts_op *op = &plan->ops[index].experts;
    const size_t width = plan->matrices[op->up.first].rows, bytes = p->expert_tokens * op->used * row_bytes(width);
    for (size_t i = 0; i < index; i++) {
        if (plan->ops[i].kind == HR_OP_EXPERTS && p->ops[i].inner.bytes == bytes &&
            plan->matrices[plan->ops[i].experts.up.first].rows == width) {
            p->ops[index].inner = p->ops[i].inner;
            return HR_OK;
        }
    }
    return hr_wg_program_allocate(p, bytes, &p->ops[index].inner, error);
}

static hr_status make_scratch(hr_wg_program *p, hr_error *error)
{
    const hr_plan *plan = p->plan;
    size_t bytes = 0, picks = 0;
    p->expert_tokens = p->options.batch;
    for (const hr_op *op = plan->ops; op < plan->ops + plan->op_count; op++)
        if (op->kind == HR_OP_EXPERTS)
            p->expert_tokens = hr_min(p->expert_tokens, tokens_that_fit(p, picks_bytes(plan, &op->experts)));
    p->head_tokens = tokens_that_fit(p, plan->vocabulary * sizeof(float));
    for (size_t i = 0; i < plan->op_count; i++) {
        bytes = hr_max(bytes, scratch_bytes(p, &plan->ops[i]));
        if (plan->ops[i].kind == HR_OP_EXPERTS) {
            picks = hr_max(picks, p->expert_tokens * plan->ops[i].experts.used);
            HR_TRY(make_inner(p, i, error));
        } else if (plan->ops[i].kind == HR_OP_HEAD) {
            const size_t candidate_bytes = hr_wg_candidate_bytes(p->ops[i].projections[0].weight);
            HR_TRY(hr_wg_enlarge(p->gpu, p->head_tokens * candidate_bytes, &p->gpu->notes, error));
        }
    }
    for (size_t i = 0; i < plan->cache_count + plan->state_count; i++) /* a page is copied by way of the scratch */
        bytes = hr_max(bytes, p->pages[i].page_bytes);
    HR_TRY(hr_wg_program_allocate(p, bytes, &p->scratch, error));
    /* A pick has three words, and at most one job of three more. */
    return hr_wg_program_allocate(p, 6 * picks * sizeof(uint32_t), &p->routes, error);
}

static hr_status make_step_buffers(hr_wg_program *p, hr_error *error)
{
    const hr_plan *plan = p->plan;
    const size_t batch = p->options.batch, words = hr_wg_description_words(plan, &p->options);
    HR_TRY(hr_wg_program_allocate(p, hr_size_mul(words, sizeof(uint32_t)), &p->described, error));
    HR_TRY(hr_wg_program_allocate(p, batch * sizeof(int32_t), &p->chosen, error));
    for (size_t i = 0; i < HR_COUNT(p->descriptions); i++) {
        p->descriptions[i].words = calloc(words, sizeof(uint32_t));
        if (!p->descriptions[i].words)
            return hr_fail_memory(error);
        HR_TRY(hr_wg_mailbox_create(p->gpu, batch * sizeof(int32_t), &p->mailboxes[i], error));
    }
    return hr_wg_make_slots(p, error);
}

/* Compiles all that any step needs. So no token waits for that, and a kernel which the adapter refuses shows while
 * another device can be chosen. */
static hr_status rehearse(hr_wg_program *p, hr_error *error)
{
    p->gpu->rehearses = true;
    for (size_t twos = 1; twos / 2 < p->options.batch; twos *= 2) {
        const size_t tokens = hr_min(twos, p->options.batch);
        const hr_wg_description step = {.tokens = tokens, .runs = 1, .outputs = tokens, .longest_run = 1};
        hr_wg_record_body(p, &step, false);
        if (p->plan->ops[p->plan->op_count - 1].kind == HR_OP_HEAD)
            hr_wg_record_head(p, 0, hr_min(tokens, p->head_tokens), false);
    }
    p->gpu->rehearses = false;
    hr_wg_compile_expected(p->gpu);
    return hr_wg_wait(p->gpu, error);
}

static hr_status prepare(hr_wg_program *p, hr_error *error)
{
    const hr_plan *plan = p->plan;
    p->ops = hr_arena_alloc(&p->arena, plan->op_count, sizeof *p->ops);
    p->weights = hr_arena_alloc(&p->arena, plan->op_count, HR_COUNT(p->ops->projections) * sizeof *p->weights);
    p->slots = hr_arena_alloc(&p->arena, plan->slot_count, sizeof *p->slots);
    p->pages = hr_arena_alloc(&p->arena, plan->cache_count + plan->state_count + 1, sizeof *p->pages);
    if (!p->ops || !p->weights || !p->slots || !p->pages)
        return hr_fail_memory(error);
    for (size_t i = 0; i < plan->cache_count; i++)
        p->pages[i] = (hr_wg_pages){plan->caches[i].group, hr_wg_cache_page_bytes(&plan->caches[i], p->options.kv)};
    for (size_t i = 0; i < plan->state_count; i++)
        p->pages[plan->cache_count + i] =
            (hr_wg_pages){HR_STATE_GROUP, hr_state_floats(&plan->states[i]) * sizeof(float)};
    HR_TRY(make_step_buffers(p, error));
    HR_TRY(hr_wg_load(p, error));
    HR_TRY(make_scratch(p, error));
    return rehearse(p, error);
}

hr_status hr_wg_program_create(hr_device *device, const hr_plan *plan, const hr_program_options *options,
                               hr_program **handle, hr_error *error)
{
    hr_wg_program *p = calloc(1, sizeof *p);
    if (!p)
        return hr_fail_memory(error);
    *p = (hr_wg_program){.gpu = device->state, .plan = plan, .options = *options};
    const hr_status status = prepare(p, error);
    if (status == HR_OK)
        *handle = (hr_program *)(void *)p;
    else
        hr_wg_program_destroy((hr_program *)(void *)p);
    return status;
}

void hr_wg_program_destroy(hr_program *handle)
{
    hr_wg_program *p = hr_wg_own(handle);
    if (!p)
        return;
    (void)hr_wg_wait(p->gpu, NULL);
    for (size_t i = 0; i < p->owned_count; i++)
        hr_wg_release(p->gpu, &p->owned[i]);
    for (size_t i = 0; i < p->weight_count; i++)
        hr_wg_weight_free(p->gpu, &p->weights[i]);
    for (size_t i = 0; p->pages && i < p->plan->cache_count + p->plan->state_count; i++)
        hr_wg_release(p->gpu, &p->pages[i].buffer);
    for (size_t i = 0; i < HR_COUNT(p->descriptions); i++) {
        hr_wg_release(p->gpu, &p->mailboxes[i].buffer);
        free(p->descriptions[i].words);
    }
    free(p->owned);
    hr_arena_free(&p->arena);
    free(p);
}
