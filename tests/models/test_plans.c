/* The operations that each family emits. Logits cannot show these: a slower plan gives the same ones. */
#include "support/testing.h"

#include <stdio.h>

#include "base/numbers.h"
#include "models/family.h"

typedef struct named_shape {
    const char *name; /* of a layer's tensor, it follows the layer's number */
    size_t rows;      /* 0 for a vector */
    size_t columns;
} named_shape;

/* A model of two layers, whose every size is 2. The lists end with an empty entry. */
typedef struct tiny_model {
    const char *config, *layer_prefix;
    const named_shape *outer, *layer[2];
} tiny_model;

static void add_tensor(hr_bytes *header, size_t *offset, const char *prefix, const named_shape *tensor)
{
    const size_t end = *offset + hr_max(tensor->rows, 1) * tensor->columns * sizeof(float);
    hr_bytes_printf(header, "%c\"%s%s\":{\"dtype\":\"F32\",\"shape\":[", *offset ? ',' : '{', prefix, tensor->name);
    if (tensor->rows)
        hr_bytes_printf(header, "%zu,", tensor->rows);
    hr_bytes_printf(header, "%zu],\"data_offsets\":[%zu,%zu]}", tensor->columns, *offset, end);
    *offset = end;
}

static void write_model(const char *folder, const tiny_model *model)
{
    hr_bytes header = {0}, file = {0};
    size_t offset = 0;
    for (const named_shape *tensor = model->outer; tensor->name; tensor++)
        add_tensor(&header, &offset, "", tensor);
    for (int layer = 0; layer < 2; layer++) {
        char prefix[32];
        (void)snprintf(prefix, sizeof prefix, "%s.%d.", model->layer_prefix, layer);
        for (size_t list = 0; list < HR_COUNT(model->layer); list++)
            for (const named_shape *tensor = model->layer[list]; tensor && tensor->name; tensor++)
                add_tensor(&header, &offset, prefix, tensor);
    }
    hr_bytes_append_byte(&header, '}');
    const uint64_t length = header.length;
    hr_bytes_append(&file, &length, sizeof length);
    hr_bytes_append(&file, header.data, header.length);
    for (size_t i = 0; i < offset; i++)
        hr_bytes_append_byte(&file, 0);
    scratch_write(folder, "model.safetensors", file.data, file.length);
    scratch_write_text(folder, "config.json", model->config);
    hr_bytes_free(&header);
    hr_bytes_free(&file);
}

static void check_plan(const char *folder, const tiny_model *model, const char *expected, size_t matrices)
{
    static const char *const names[] = {
        [HR_OP_EMBED] = "embed",    [HR_OP_NORM] = "norm",           [HR_OP_NORM_PAIR] = "pair",
        [HR_OP_MATMUL] = "matmul",  [HR_OP_GATED_MATMUL] = "gated",  [HR_OP_QKV] = "qkv",
        [HR_OP_SELECT] = "select",  [HR_OP_ATTENTION] = "attention", [HR_OP_HEAD] = "head",
        [HR_OP_EXPERTS] = "experts"};
    hr_error error;
    hr_source *source = NULL;
    hr_plan plan = {0};
    hr_model_shape shape = {0};
    write_model(folder, model);
    assert_ok(hr_source_open(folder, HR_SOURCE_WHOLE, &source, &error));
    assert_ok(hr_family_build(source, NULL, &plan, &shape, &error));
    hr_bytes found = {0};
    for (size_t i = 0; i < plan.op_count; i++) {
        const hr_op *op = &plan.ops[i];
        const bool accumulates = op->kind == HR_OP_MATMUL && op->matmul.accumulate;
        hr_bytes_printf(&found, "%s%s%s", i ? " " : "", accumulates ? "+" : "", names[op->kind]);
    }
    assert_string_equal(found.data, expected);
    assert_int_equal(plan.matrix_count, matrices); /* a tied head is no second matrix */
    hr_bytes_free(&found);
    hr_plan_free(&plan);
    hr_source_close(source);
}

#define DECODER_SIZES                                                                                    \
    "\"num_hidden_layers\":2,\"hidden_size\":2,\"intermediate_size\":2,\"vocab_size\":2,\"head_dim\":2," \
    "\"num_attention_heads\":1,\"num_key_value_heads\":1,\"tie_word_embeddings\":true}"

static const named_shape decoder_outer[] = {{"embed_tokens.weight", 2, 2}, {"norm.weight", 0, 2}, {0}};
static const named_shape decoder_layer[] = {
    {"input_layernorm.weight", 0, 2},  {"self_attn.q_proj.weight", 2, 2},
    {"self_attn.k_proj.weight", 2, 2}, {"self_attn.v_proj.weight", 2, 2},
    {"self_attn.o_proj.weight", 2, 2}, {"post_attention_layernorm.weight", 0, 2},
    {"mlp.gate_proj.weight", 2, 2},    {"mlp.up_proj.weight", 2, 2},
    {"mlp.down_proj.weight", 2, 2},    {0}};

static void llama_accumulates_and_selects_early(void **state)
{
    const tiny_model model = {"{\"model_type\":\"llama\"," DECODER_SIZES, "layers", decoder_outer, {decoder_layer}};
    check_plan(*state, &model,
               "embed norm qkv attention +matmul norm gated +matmul "
               "norm qkv attention select +matmul norm gated +matmul norm head",
               15);
}

static void gemma_pairs_its_norms_and_selects_early(void **state)
{
    static const named_shape norms[] = {{"pre_feedforward_layernorm.weight", 0, 2},
                                        {"post_feedforward_layernorm.weight", 0, 2},
                                        {"self_attn.q_norm.weight", 0, 2},
                                        {"self_attn.k_norm.weight", 0, 2},
                                        {0}};
    const tiny_model model = {
        "{\"model_type\":\"gemma3_text\"," DECODER_SIZES, "layers", decoder_outer, {decoder_layer, norms}};
    check_plan(*state, &model,
               "embed norm qkv attention matmul pair gated matmul pair "
               "qkv attention select matmul pair gated matmul pair head",
               15);
}

/* Back ends fuse neighbours that share an input. */
static void a_router_and_a_shared_expert_are_neighbours(void **state)
{
    static const named_shape layer[] = {{"input_layernorm.weight", 0, 2},
                                        {"self_attn.qkv_proj.weight", 6, 2},
                                        {"self_attn.o_proj.weight", 2, 2},
                                        {"post_attention_layernorm.weight", 0, 2},
                                        {"mlp.gate.weight", 1, 2},
                                        {"mlp.shared_expert_gate.weight", 1, 2},
                                        {"mlp.shared_expert.gate_proj.weight", 2, 2},
                                        {"mlp.shared_expert.up_proj.weight", 2, 2},
                                        {"mlp.shared_expert.down_proj.weight", 2, 2},
                                        {"mlp.experts.gate_up_proj", 4, 2},
                                        {"mlp.experts.down_proj", 2, 2},
                                        {0}};
    const tiny_model model = {
        "{\"model_type\":\"qwen2_moe\",\"qkv_bias\":false,\"num_experts\":1,\"num_experts_per_tok\":1,"
        "\"moe_intermediate_size\":2,\"shared_expert_intermediate_size\":2," DECODER_SIZES,
        "layers",
        decoder_outer,
        {layer}};
    check_plan(*state, &model,
               "embed norm qkv attention +matmul norm matmul matmul gated +matmul experts "
               "norm qkv attention select +matmul norm matmul matmul gated +matmul experts norm head",
               25);
}

static void gpt2_accumulates_and_selects_early(void **state)
{
    static const named_shape outer[] = {
        {"wte.weight", 2, 2}, {"wpe.weight", 2, 2}, {"ln_f.weight", 0, 2}, {"ln_f.bias", 0, 2}, {0}};
    static const named_shape layer[] = {{"ln_1.weight", 0, 2},
                                        {"ln_1.bias", 0, 2},
                                        {"attn.c_attn.weight", 2, 6},
                                        {"attn.c_attn.bias", 0, 6},
                                        {"attn.c_proj.weight", 2, 2},
                                        {"attn.c_proj.bias", 0, 2},
                                        {"ln_2.weight", 0, 2},
                                        {"ln_2.bias", 0, 2},
                                        {"mlp.c_fc.weight", 2, 2},
                                        {"mlp.c_fc.bias", 0, 2},
                                        {"mlp.c_proj.weight", 2, 2},
                                        {"mlp.c_proj.bias", 0, 2},
                                        {0}};
    const tiny_model model = {"{\"model_type\":\"gpt2\",\"n_layer\":2,\"n_embd\":2,\"n_inner\":2,\"n_head\":1,"
                              "\"n_positions\":2,\"vocab_size\":2}",
                              "h",
                              outer,
                              {layer}};
    check_plan(*state, &model,
               "embed norm qkv attention +matmul norm matmul +matmul "
               "norm qkv attention select +matmul norm matmul +matmul norm head",
               14);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(llama_accumulates_and_selects_early),
        scratch_test(gemma_pairs_its_norms_and_selects_early),
        scratch_test(a_router_and_a_shared_expert_are_neighbours),
        scratch_test(gpt2_accumulates_and_selects_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
