/* Puts a kernel's WGSL together from its files, and compiles it. */
#include <stdlib.h>

#include "backends/webgpu/gpu.h"
#include "backends/webgpu/weights.h"
#include "base/bytes.h"
#include "base/os.h"

_Static_assert(HR_WG_PLACE_FIELDS == HR_WG_PLACE_TABLES + HR_MAX_KV_GROUPS, "a place has a table for each group");
_Static_assert(HR_MAX_HEAD_SIZE <= 4 * HR_WG_SPAN && HR_MAX_STATE_SIZE <= 128, "a workgroup covers a head");

typedef enum typing { UNTYPED, BY_WEIGHT, BY_CACHE } typing;

typedef struct recipe {
    const char *files[5];
    size_t threads, reads, writes;
    typing typing;
    bool reduces; /* so subgroups help it */
    size_t tokens;
} recipe;

static const recipe recipes[HR_WG_KERNELS] = {
    [HR_WG_PRODUCT_ONE] = {{"halves", "product", "product_stream"}, 8 * HR_WG_SEGMENTS, 6, 2, BY_WEIGHT, .tokens = 1},
    [HR_WG_PRODUCT_FEW] =
        {{"halves", "product", "product_stream"}, 8 * HR_WG_SEGMENTS, 6, 2, BY_WEIGHT, .tokens = HR_WG_FEW_TOKENS},
    [HR_WG_PRODUCT_PANEL] = {{"product", "product_panel"}, 2 * HR_WG_PANEL, 6, 2, BY_WEIGHT},
    [HR_WG_EMBED] = {{"step", "embed"}, 64, 3, 1, BY_WEIGHT},
    [HR_WG_CHOOSE] = {{"choose"}, 256, 1, 2, .reduces = true},
    [HR_WG_NORM] = {{"rms", "norm"}, 256, 2, 4, .reduces = true},
    [HR_WG_WEIGH] = {{"halves", "weigh"}, 64, 2, 2},
    [HR_WG_SOFTMAX] = {{"softmax"}, 256, 0, 3, .reduces = true},
    [HR_WG_PAD] = {{"pad"}, 256, 1, 1},
    [HR_WG_READ] = {{"read"}, 256, 1, 1},
    [HR_WG_SELECT] = {{"step", "select"}, 64, 1, 1},
    [HR_WG_HEADS] = {{"step", "cache", "attention", "rms", "heads"}, HR_MAX_HEAD_SIZE / 4, 5, 2, BY_CACHE, true},
    [HR_WG_ATTEND] = {{"step", "cache", "attention", "folding", "attend"}, HR_WG_SPAN, 4, 2, BY_CACHE, true},
    [HR_WG_FOLD] = {{"step", "cache", "attention", "folding", "fold"}, 64, 3, 1},
    [HR_WG_ROUTE] = {{"routes", "route"}, 128, 2, 1},
    [HR_WG_SORT] = {{"routes", "sort"}, 256, 0, 1},
    [HR_WG_MIX] = {{"routes", "mix"}, 64, 2, 1},
    [HR_WG_CONVOLVE] = {{"step", "delta", "convolve"}, HR_MAX_STATE_SIZE, 5, 2, .reduces = true},
    [HR_WG_RECUR] = {{"step", "rms", "delta", "recur"}, HR_MAX_STATE_SIZE, 4, 2, .reduces = true},
};

static const struct {
    const char *name;
    unsigned value;
} constants[] = {
#define OWN(name, value) {#name, (value)},
#define PLANS(name) {#name, HR_##name},
    // clang-format off
    HR_WG_CONSTANTS(OWN)
    PLANS(PAGE_TOKENS) PLANS(MAX_EXPERTS) PLANS(MAX_USED_EXPERTS)
    PLANS(F32) PLANS(F16) PLANS(Q6_K) PLANS(IQ1_S) PLANS(IQ2_S) PLANS(IQ3_XXS) PLANS(IQ3_S)
    PLANS(IDENTITY) PLANS(GELU_TANH) PLANS(GELU_ERF) PLANS(SIGMOID) PLANS(TANH) PLANS(CLAMPED_SWIGLU)
// clang-format on
#undef OWN
#undef PLANS
};

/* A pipeline has no handle while it is only expected. */
typedef struct variant {
    hr_wg_kernel kernel;
    size_t type;
    bool is_narrow;
    hr_wg_pipeline pipeline;
    hr_bytes source;
} variant;

/* The variants of a kernel share its layout, and so their bind groups. */
struct hr_wg_pipelines {
    wgBindGroupLayout layouts[HR_WG_KERNELS];
    variant *variants;
    size_t count, capacity, compiled;
};

size_t hr_wg_threads(hr_wg_kernel kernel)
{
    return recipes[kernel].threads;
}

static void append_file(hr_bytes *source, const char *name)
{
    for (size_t i = 0; i < hr_wg_shader_count; i++)
        if (strcmp(hr_wg_shaders[i].name, name) == 0)
            hr_bytes_append(source, hr_wg_shaders[i].text, hr_wg_shaders[i].length);
}

static void write_source(const hr_wg_gpu *gpu, variant *v)
{
    const recipe *r = &recipes[v->kernel];
    const size_t threads = r->threads / (!v->is_narrow ? 1 : r->typing == BY_WEIGHT ? 4 : 8);
    hr_bytes *source = &v->source;
    for (size_t i = 0; i < HR_COUNT(constants); i++)
        hr_bytes_printf(source, "const %s = %uu;\n", constants[i].name, constants[i].value);
    hr_bytes_printf(source, "const THREADS = %zuu;\nconst TOKENS = %zuu;\nconst TYPE = %zuu;\n", threads, r->tokens,
                    v->type);
    /* As bits, since the locale may spell a fraction with a comma. */
    hr_bytes_printf(source, "fn swiglu_constants() -> vec2f { return bitcast<vec2f>(vec2u(%uu, %uu)); }\n",
                    hr_float_bits(HR_SWIGLU_ALPHA), hr_float_bits(HR_SWIGLU_LIMIT));
    append_file(source, "common");
    append_file(source, r->reduces && gpu->has_subgroups ? "group_subgroups" : "group_plain");
    if (r->typing == BY_CACHE)
        append_file(source, v->type == HR_KV_F32 ? "cache_f32" : "cache_f16");
    if (r->typing == BY_WEIGHT) {
        const hr_type_info *type = hr_type_find((hr_type)v->type);
        const hr_wg_block block = hr_wg_block_of(type);
        append_file(source, "decoders");
        append_file(source, "codebooks");
        hr_bytes_printf(source,
                        "fn decode(row: u32, g: u32) -> Group {\n"
                        "    return decode_%s(row + g / %zu * %zu * TILE_ROWS, g %% %zu);\n}\n",
                        type->name, block.groups, block.words, block.groups);
    }
    for (size_t i = 0; i < HR_COUNT(r->files) && r->files[i]; i++)
        append_file(source, r->files[i]);
}

static wgBindGroupLayout make_layout(hr_wg_gpu *gpu, const recipe *r)
{
    wgBindGroupLayoutEntry entries[1 + HR_WG_MAX_BINDINGS];
    const size_t count = 1 + r->reads + r->writes;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t type = i == 0          ? wgBufferBindingType_Uniform
                              : i <= r->reads ? wgBufferBindingType_ReadOnlyStorage
                                              : wgBufferBindingType_Storage;
        entries[i] = (wgBindGroupLayoutEntry){NULL, i, wgShaderStage_Compute, .buffer = {NULL, type, i == 0}};
    }
    return gpu->wg.DeviceCreateBindGroupLayout(gpu->device,
                                               &(wgBindGroupLayoutDescriptor){.entryCount = count, .entries = entries});
}

/* The kernels keep within their buffers, and the library's checks of each index and loop would slow them. */
static void compile(void *job, size_t index, size_t thread)
{
    (void)thread;
    const hr_wg_gpu *gpu = job;
    variant *v = &gpu->pipelines->variants[gpu->pipelines->compiled + index];
    wgShaderSourceWGSL text = {{.sType = wgSType_ShaderSourceWGSL}, {v->source.data, v->source.length}};
    wgShaderModule module = gpu->wg.DeviceCreateShaderModuleTrusted(gpu->device, &(wgShaderModuleDescriptor){&text},
                                                                    wgShaderRuntimeChecks_None);
    hr_bytes_free(&v->source);
    wgPipelineLayout layout = gpu->wg.DeviceCreatePipelineLayout(
        gpu->device, &(wgPipelineLayoutDescriptor){.bindGroupLayoutCount = 1, .bindGroupLayouts = &v->pipeline.layout});
    const wgComputePipelineDescriptor descriptor = {.layout = layout, .compute = {NULL, module, {"main", 4}}};
    v->pipeline.handle = gpu->wg.DeviceCreateComputePipeline(gpu->device, &descriptor);
    gpu->wg.PipelineLayoutRelease(layout);
    gpu->wg.ShaderModuleRelease(module);
}

/* A driver takes a tenth of a second or more for each. The library reports errors one at a time, from any thread. */
void hr_wg_compile_expected(hr_wg_gpu *gpu)
{
    struct hr_wg_pipelines *all = gpu->pipelines;
    if (hr_wg_failed(gpu) || !all)
        return;
    const size_t count = all->count - all->compiled;
    const size_t threads = hr_min(gpu->threads > 0 ? gpu->threads : hr_cpu_count(), count);
    hr_pool *pool = NULL;
    if (threads > 1 && hr_pool_create(threads, &pool, NULL) == HR_OK) {
        hr_pool_run(pool, compile, gpu, count);
        hr_pool_destroy(pool);
    } else {
        for (size_t i = 0; i < count; i++)
            compile(gpu, i, 0);
    }
    all->compiled = all->count;
}

const hr_wg_pipeline *hr_wg_expect(hr_wg_gpu *gpu, hr_wg_kernel kernel, size_t type, bool is_narrow)
{
    if (hr_wg_failed(gpu))
        return NULL;
    if (!gpu->pipelines)
        gpu->pipelines = calloc(1, sizeof *gpu->pipelines);
    struct hr_wg_pipelines *all = gpu->pipelines;
    for (size_t i = 0; all && i < all->count; i++) {
        const variant *v = &all->variants[i];
        if (v->kernel == kernel && v->type == type && v->is_narrow == is_narrow)
            return &v->pipeline;
    }
    if (!all || !HR_GROW(all->variants, all->capacity, all->count + 1)) {
        (void)hr_fail_memory(&gpu->failure);
        return NULL;
    }
    const recipe *r = &recipes[kernel];
    if (!all->layouts[kernel])
        all->layouts[kernel] = make_layout(gpu, r);
    variant *v = &all->variants[all->count++];
    *v = (variant){kernel, type, is_narrow, {NULL, all->layouts[kernel], r->reads, r->writes}};
    write_source(gpu, v);
    return hr_bytes_status(&v->source, &gpu->failure) == HR_OK ? &v->pipeline : NULL;
}

void hr_wg_free_pipelines(hr_wg_gpu *gpu)
{
    struct hr_wg_pipelines *all = gpu->pipelines;
    if (!all)
        return;
    for (size_t i = 0; i < all->count; i++) {
        if (i < all->compiled)
            gpu->wg.ComputePipelineRelease(all->variants[i].pipeline.handle);
        hr_bytes_free(&all->variants[i].source);
    }
    for (size_t kernel = 0; kernel < HR_WG_KERNELS; kernel++)
        if (all->layouts[kernel])
            gpu->wg.BindGroupLayoutRelease(all->layouts[kernel]);
    free(all->variants);
    free(all);
}
