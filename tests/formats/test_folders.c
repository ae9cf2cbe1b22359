/* Hugging Face folders: safetensors, indexes, the hub's cache, and files that are taken for a model. */
#include <stdio.h>
#include <unistd.h>

#include "base/numbers.h"
#include "formats/opening.h"

#define INDEX "model.safetensors.index.json"
#define ENTRY(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define HEADER(name) "{\"__metadata__\":{\"format\":\"pt\"}," ENTRY(name, "F32", "2,2", "0,16") "}"
#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"

static const float weights[4] = {1, 2, 3, 4};

static hr_bytes build(const char *header, size_t padding)
{
    hr_bytes file = {0};
    hr_bytes_append(&file, &(uint64_t){strlen(header) + padding}, sizeof(uint64_t));
    hr_bytes_printf(&file, "%s%*s", header, (int)padding, "");
    hr_bytes_append(&file, weights, sizeof weights);
    return file;
}

static scratch_path save_padded(const char *folder, const char *name, const char *header, size_t padding)
{
    hr_bytes file = build(header, padding);
    const scratch_path path = scratch_write(folder, name, file.data, file.length);
    hr_bytes_free(&file);
    return path;
}

static scratch_path save(const char *folder, const char *name, const char *header)
{
    scratch_write_text(folder, "config.json", "{\"n\": 7}");
    return save_padded(folder, name, header, 0);
}

/* The model has exactly one tensor for each letter of `names`. */
static void check_model(const char *path, const char *names)
{
    hr_source *source = must_open(path, HR_SOURCE_WHOLE);
    assert_int_equal(hr_json_integer(hr_json_get(source->config, "n"), 0), 7);
    assert_int_equal(source->tensor_count, strlen(names));
    for (; *names != '\0'; names++) {
        const hr_tensor *tensor = hr_source_tensor(source, (char[]){*names, '\0'});
        assert_non_null(tensor);
        assert_ptr_equal(tensor->type, hr_type_find(HR_F32));
        assert_memory_equal(tensor->data, weights, sizeof weights);
    }
    hr_source_close(source);
}

static void a_header_of_any_length_is_read(void **state)
{
    /* The last three start with the magic numbers of a pickle and of gzip. */
    const size_t lengths[] = {100, 101, 102, 103, 105, 0x280, 0x380, 0x88b1f};
    scratch_write_text(*state, "config.json", "{\"n\": 7}");
    for (size_t i = 0; i < HR_COUNT(lengths); i++)
        check_model(save_padded(*state, "model.safetensors", HEADER("a"), lengths[i] - strlen(HEADER("a"))).text, "a");
}

static void a_folder_opens_by_any_of_its_files(void **state)
{
    const scratch_path folder = path_in(*state, "mes mod\xc3\xa8les [1] %s");
    scratch_write_text(*state, "mes mod\xc3\xa8les [1] %s/README.md", "<div>A model</div>");
    save(folder.text, "model.safetensors", HEADER("a"));
    const char *const names[] = {"", "//", ".", "README.md", "config.json", "model.safetensors"};
    for (size_t i = 0; i < HR_COUNT(names); i++)
        check_model(path_in(folder.text, names[i]).text, "a");
    assert_int_equal(chdir(folder.text), 0);
    check_model("config.json", "a");
    assert_int_equal(chdir("/"), 0);

    hr_error error;
    assert_fails(try_open(path_in(folder.text, "misspelt.json").text, &error), HR_ERROR_IO, "misspelt.json");
    check_model(save(folder.text, "tuned.safetensors", HEADER("b")).text, "b");
    check_model(save(folder.text, "consolidated.safetensors", HEADER("c")).text, "a");
}

static void the_hubs_cache_opens_at_every_level(void **state)
{
    hr_error error;
    scratch_write_text(*state, "models--o--n/snapshots/new/README.md", "");
    const scratch_path top = path_in(*state, "models--o--n");
    const scratch_path snapshot = path_in(top.text, "snapshots/new");
    const scratch_path blob = save_padded(top.text, "blobs/1", HEADER("a"), 0);
    scratch_write_text(top.text, "blobs/2", "{\"n\": 7}");
    assert_int_equal(symlink("../../blobs/1", path_in(snapshot.text, "model.safetensors").text), 0);
    assert_int_equal(symlink("../../blobs/2", path_in(snapshot.text, "config.json").text), 0);
    check_model(snapshot.text, "a");
    check_model(path_in(snapshot.text, "model.safetensors").text, "a");
    check_model(top.text, "a");
    assert_fails(try_open(blob.text, &error), HR_ERROR_FORMAT, "has no config.json beside it");

    scratch_write_text(top.text, "snapshots/old/config.json", "{}");
    assert_fails(try_open(top.text, &error), HR_ERROR_ARGUMENT, "new, old");
    scratch_write_text(top.text, "refs/main", "new\r\n");
    check_model(top.text, "a");
    scratch_write_text(top.text, "refs/main", "../snapshots/new");
    assert_fails(try_open(top.text, &error), HR_ERROR_FORMAT, "refs/main does not hold a revision");
    assert_int_equal(remove(blob.text), 0);
    assert_fails(try_open(snapshot.text, &error), HR_ERROR_IO, "model.safetensors");
}

static void shards_open_by_any_name_and_a_missing_one_is_named(void **state)
{
    hr_error error;
    const scratch_path second = save(*state, "model-00002-of-00002.safetensors", HEADER("b"));
    assert_fails(try_open(*state, &error), HR_ERROR_IO, "model-00001-of-00002.safetensors is missing");
    save(*state, "model-00001-of-00002.safetensors", HEADER("a"));
    check_model(*state, "ab");
    check_model(second.text, "ab");

    const scratch_path index = scratch_write_text(*state, INDEX,
                                                  "{\"weight_map\": {\"b\": \"model-00002-of-00002.safetensors\", "
                                                  "\"c\": \"last part.safetensors\"}}");
    assert_fails(try_open(*state, &error), HR_ERROR_IO, "last part.safetensors is missing");
    check_model(save(*state, "last part.safetensors", HEADER("c")).text, "bc");
    check_model(second.text, "bc");
    check_model(index.text, "bc");
    save(*state, "last part.safetensors", HEADER("b"));
    assert_fails(try_open(*state, &error), HR_ERROR_FORMAT, "the tensor b twice");
}

static void an_index_cannot_lead_out_of_its_folder(void **state)
{
    hr_error error;
    const scratch_path outside = save(*state, "outside.safetensors", HEADER("a"));
    scratch_write_text(*state, "model/config.json", "{}");
    const scratch_path folder = path_in(*state, "model");
    const char *const names[] = {"../outside.safetensors", outside.text, "..", "..\\\\outside", "a\\u0000b", ""};
    for (size_t i = 0; i < HR_COUNT(names); i++) {
        char index[1100];
        snprintf(index, sizeof index, "{\"weight_map\": {\"a\": \"%s\"}}", names[i]);
        scratch_write_text(folder.text, INDEX, index);
        assert_fails(try_open(folder.text, &error), HR_ERROR_FORMAT, "not the name of a file in the model's folder");
    }
    scratch_write_text(folder.text, INDEX, "[]");
    assert_fails(try_open(folder.text, &error), HR_ERROR_FORMAT, "has no weight_map");
}

static void a_cut_download_gives_both_sizes(void **state)
{
    hr_bytes file = build(HEADER("a"), 0);
    scratch_write_text(*state, "config.json", "{}");
    check_every_cut(*state, "model.safetensors", &file, file.length - sizeof weights);
    check_mutations(*state, "model.safetensors", &file, file.length - sizeof weights);
    hr_bytes_free(&file);
}

static void a_wrong_size_or_offset_is_named(void **state)
{
    const char *const faults[][2] = {
        {"{" ENTRY("a", "F32", "2,3", "0,16") "}", "the shape of a needs 24 bytes, but its data_offsets span 16"},
        {"{" ENTRY("a", "F32", "4611686018427387908", "0,16") "}", "the shape of a overflows"},
        {"{" ENTRY("a", "F32", "4294967296,4294967296,0", "0,0") "}", "the shape of a overflows"},
        {"{" ENTRY("a", "F32", "-2,-2", "0,16") "}", "the shape of a is not"},
        {"{" ENTRY("a", "F32", "1,1,1,1,1,1,1,1,4", "0,16") "}", "the shape of a is not"},
        {"{" ENTRY("a", "F32", "4", "16,0") "}", "the data_offsets of a"},
        {"{" ENTRY("a", "F32", "4", "18446744073709551600,0") "}", "the data_offsets of a"},
        {"{" ENTRY("a", "F32", "4", "9223372036854775791,9223372036854775807") "}", "and needs 92233720368547"},
        {"{" ENTRY("a", "F32", "4", "0,16") "," ENTRY("b", "F32", "4", "0,16") "}", "overlap"},
        {"{\"a\": 1}", "a has no dtype"},
    };
    hr_error error;
    for (size_t i = 0; i < HR_COUNT(faults); i++)
        assert_fails(try_open(save(*state, "model.safetensors", faults[i][0]).text, &error), HR_ERROR_FORMAT,
                     faults[i][1]);
    scratch_write_text(*state, "model.safetensors", "\xff\xff\xff\xff\xff\xff\xff\xff{}");
    assert_fails(try_open(*state, &error), HR_ERROR_FORMAT, "its header claims 18446744073709551615 bytes");
}

static void a_dtype_that_we_do_not_run_keeps_its_name(void **state)
{
    save(*state, "model.safetensors", "{" ENTRY("a", "F8_E4M3", "16", "0,16") "}");
    hr_source *source = must_open(*state, HR_SOURCE_WHOLE);
    assert_null(source->tensors[0].type);
    assert_string_equal(source->tensors[0].type_name, "F8_E4M3");
    hr_source_close(source);
}

static void a_quantized_checkpoint_is_refused_by_name(void **state)
{
    const char *const configs[][2] = {
        {"{\"quantization_config\": {\"quant_method\": \"gptq\"}}", "with gptq"},
        {"{\"quantization_config\": {\"quant_method\": \"awq\"}}", "with awq"},
        {"{\"text_config\": {\"quantization_config\": {\"quant_method\": \"hqq\"}}}", "with hqq"},
        {"{\"quantization_config\": {\"quant_method\": \"compressed-tensors\", \"format\": \"pack-quantized\"}}",
         "with compressed-tensors, in the form pack-quantized"},
        {"{\"quantization_config\": {\"quant_method\": \"fp8\", \"transform_config\": {\"config_groups\": {}}}}",
         "transform_config"},
        {"{\"quantization_config\": {\"load_in_4bit\": true}}", "with bitsandbytes"},
        {"{\"quantization\": {\"bits\": 4}}", "with MLX"},
    };
    hr_error error;
    save(*state, "model.safetensors", HEADER("a"));
    for (size_t i = 0; i < HR_COUNT(configs); i++) {
        scratch_write_text(*state, "config.json", configs[i][0]);
        assert_fails(try_open(*state, &error), HR_ERROR_UNSUPPORTED, configs[i][1]);
        hr_source_close(must_open(*state, HR_SOURCE_TEXT));
    }
    scratch_write_text(*state, "config.json", "{\"n\": 7, \"quantization_config\": null}");
    check_model(*state, "a");
}

static void json_from_another_editor_reads_the_same(void **state)
{
    save(*state, "model.safetensors", HEADER("a"));
    check_model(scratch_write_text(*state, "config.json", "\xef\xbb\xbf{\r\n\"n\": 7\r\n}\r\n").text, "a");
    check_model(scratch_write(*state, "config.json", u"\uFEFF{\"n\":7}", 16).text, "a");
    check_model(scratch_write(*state, "config.json",
                              "\xfe\xff\0{\0\"\0n\0\"\0:\0"
                              "7\0}",
                              16)
                    .text,
                "a");

    hr_error error;
    scratch_write_text(*state, "generation_config.json", "[]");
    assert_fails(try_open(*state, &error), HR_ERROR_FORMAT, "generation_config.json is not a JSON object");
}

static void a_file_that_is_no_model_is_told_by_name(void **state)
{
    const char *const contents[][2] = {
        {LFS_POINTER, "a git-lfs pointer"},
        {"\xef\xbb\xbf\r\n<!DOCTYPE html>\n<html><title>Sign in</title></html>", "an HTML page"},
        {"<html><body>403 Forbidden</body></html>", "an HTML page"},
        {"\x80\x02\x8a\x0al\xfc\x9c"
         "F\xf9 j\xa8P\x19.",
         "a Python pickle"},
        {"PK\3\4 archive/data.pkl", "a zip archive, such as a PyTorch pickle"},
        {"tjgg\3 and the rest", "an old GGML file"},
        {"lmgg\1 and the rest", "an old GGML file"},
        {"\x1f\x8b\x08 and the rest", "a gzip archive"},
        {"Entry not found", "text that starts \"Entry not found\""},
        {"", "is empty"},
    };
    const char *const names[] = {"a/model.gguf", "b/pytorch_model.bin", "c/model.safetensors"};
    hr_error error;
    scratch_write_text(*state, "c/config.json", "{}");
    for (size_t i = 0; i < HR_COUNT(contents); i++) {
        for (size_t n = 0; n < HR_COUNT(names); n++) {
            const scratch_path path = scratch_write_text(*state, names[n], contents[i][0]);
            assert_fails(try_open(path.text, &error), HR_ERROR_FORMAT, contents[i][1]);
            assert_non_null(strstr(error.message, path.text));
        }
    }
}

static void a_clone_without_its_large_files_says_so(void **state)
{
    hr_error error;
    assert_fails(try_open(*state, &error), HR_ERROR_FORMAT, "has no config.json and no .gguf file");
    scratch_write_text(*state, "config.json", "{}");
    assert_fails(try_open(*state, &error), HR_ERROR_IO, "has no model.safetensors");
    scratch_write_text(*state, "pytorch_model.bin", "PK\3\4");
    assert_fails(try_open(*state, &error), HR_ERROR_UNSUPPORTED, "only as a PyTorch pickle");
    scratch_write_text(*state, "model.safetensors", LFS_POINTER);
    assert_fails(try_open(*state, &error), HR_ERROR_FORMAT, "model.safetensors is a git-lfs pointer");

    scratch_write_text(*state, "tokenizer.json", LFS_POINTER);
    hr_source *source = must_open(*state, HR_SOURCE_TEXT);
    hr_arena arena = {0};
    const hr_json *root = NULL;
    assert_fails(hr_source_json(source, "tokenizer.json", &arena, &root, &error), HR_ERROR_FORMAT,
                 "tokenizer.json is a git-lfs pointer");
    assert_ok(hr_source_json(source, "absent.json", &arena, &root, &error));
    assert_null(root);
    hr_arena_free(&arena);
    hr_source_close(source);
}

static void a_tokenizer_alone_opens_for_text(void **state)
{
    hr_source *source = must_open(scratch_write_text(*state, "tokenizer.json", "{}").text, HR_SOURCE_TEXT);
    assert_string_equal(source->path, *state);
    assert_null(source->config);
    hr_source_close(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_header_of_any_length_is_read),
        scratch_test(a_folder_opens_by_any_of_its_files),
        scratch_test(the_hubs_cache_opens_at_every_level),
        scratch_test(shards_open_by_any_name_and_a_missing_one_is_named),
        scratch_test(an_index_cannot_lead_out_of_its_folder),
        scratch_test(a_cut_download_gives_both_sizes),
        scratch_test(a_wrong_size_or_offset_is_named),
        scratch_test(a_dtype_that_we_do_not_run_keeps_its_name),
        scratch_test(a_quantized_checkpoint_is_refused_by_name),
        scratch_test(json_from_another_editor_reads_the_same),
        scratch_test(a_file_that_is_no_model_is_told_by_name),
        scratch_test(a_clone_without_its_large_files_says_so),
        scratch_test(a_tokenizer_alone_opens_for_text),
    };
    return cmocka_run_group_tests(tests, limit_memory, NULL);
}
