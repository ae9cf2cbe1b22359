/* GGUF files: their values, shards, and every way in which one is damaged or is something else. */
#include <stdio.h>
#include <unistd.h>

#include "base/numbers.h"
#include "formats/gguf_writer.h"
#include "formats/opening.h"

static const float weights[2][8] = {{1, 2, 3, 4, 5, 6, 7, 8}, {9, 10, 11, 12, 13, 14, 15, 16}};

/* A file with the given keys, which are freed, and one tensor. */
static hr_bytes build(hr_gguf_metadata *metadata, const char *tensor)
{
    hr_gguf_metadata entries = {0};
    size_t offset = 0;
    hr_gguf_put_tensor(&entries, tensor, hr_type_find(HR_F32), (size_t[]){2, 8}, 2, &offset);
    hr_bytes file = {0};
    hr_gguf_put_header(&file, metadata, &entries);
    hr_bytes_append(&file, weights, sizeof weights);
    hr_bytes_free(&entries.bytes);
    hr_bytes_free(&metadata->bytes);
    return file;
}

static hr_bytes sample(void)
{
    hr_gguf_metadata metadata = {0};
    hr_gguf_put_u32(&metadata, "unsigned", 4000000000);
    hr_gguf_put_f32(&metadata, "real", 0.25F);
    hr_gguf_put_bool(&metadata, "flag", true);
    hr_gguf_put_string(&metadata, "string", "a\0b", 3);
    hr_gguf_put_array(&metadata, "shorts", HR_GGUF_I16, (int16_t[]){-2, 3}, 2);
    hr_gguf_put_array(&metadata, "huge", HR_GGUF_U64, (uint64_t[]){UINT64_MAX}, 1);
    hr_gguf_put_strings(&metadata, "words", 2);
    hr_gguf_put_item(&metadata, "", 0);
    hr_gguf_put_item(&metadata, "two", 3);
    return build(&metadata, "matrix");
}

static scratch_path save(const char *folder, const char *name, hr_bytes file)
{
    const scratch_path path = scratch_write(folder, name, file.data, file.length);
    hr_bytes_free(&file);
    return path;
}

/* The sample, with `size` bytes replaced at `distance` past the end of the text `after`. */
static scratch_path save_changed(const char *folder, const char *after, int distance, uint64_t value, size_t size)
{
    hr_bytes file = sample();
    char *place = memmem(file.data, file.length, after, strlen(after));
    memcpy(place + strlen(after) + distance, &value, size);
    return save(folder, "model.gguf", file);
}

static void check_values(const hr_source *source)
{
    int64_t integer = 0;
    double number = 0;
    assert_true(hr_gguf_integer(hr_source_value(source, "unsigned"), 0, &integer) && integer == 4000000000);
    assert_true(hr_gguf_integer(hr_source_value(source, "flag"), 0, &integer) && integer == 1);
    assert_true(hr_gguf_number(hr_source_value(source, "shorts"), 0, &number) && number == -2);
    assert_true(hr_gguf_number(hr_source_value(source, "real"), 0, &number) && number == 0.25);
    assert_true(hr_gguf_number(hr_source_value(source, "huge"), 0, &number) && number == 0x1p64);
    assert_false(hr_gguf_integer(hr_source_value(source, "huge"), 0, &integer));
    assert_false(hr_gguf_integer(hr_source_value(source, "real"), 0, &integer));
    assert_false(hr_gguf_integer(hr_source_value(source, "shorts"), 2, &integer));
    assert_false(hr_gguf_number(hr_source_value(source, "string"), 0, &number));
    assert_false(hr_gguf_number(hr_source_value(source, "absent"), 0, &number));

    const hr_gguf_value *words = hr_source_value(source, "words");
    const char *text = NULL;
    size_t length = 0;
    size_t cursor = 0;
    assert_false(hr_gguf_next_string(hr_source_value(source, "real"), &cursor, &text, &length));
    assert_true(hr_gguf_next_string(words, &cursor, &text, &length) && length == 0);
    assert_true(hr_gguf_next_string(words, &cursor, &text, &length) && length == 3);
    assert_memory_equal(text, "two", 3);
    assert_false(hr_gguf_next_string(words, &cursor, &text, &length));
}

static void check_matrix(const hr_source *source, const char *name)
{
    const hr_tensor *tensor = hr_source_tensor(source, name);
    assert_non_null(tensor);
    assert_true(tensor->dimensions == 2 && tensor->shape[0] == 2 && tensor->shape[1] == 8);
    assert_int_equal(tensor->bytes, sizeof weights);
    assert_memory_equal(tensor->data, weights, sizeof weights);
}

static void versions_2_and_3_are_read_under_any_name(void **state)
{
    const scratch_path paths[] = {save(*state, "mes mod\xc3\xa8les/sha256-1f", sample()),
                                  save_changed(*state, "GGUF", 0, 2, 4)};
    for (size_t i = 0; i < HR_COUNT(paths); i++) {
        hr_source *source = must_open(paths[i].text, HR_SOURCE_WHOLE);
        check_values(source);
        check_matrix(source, "matrix");
        assert_null(hr_source_tensor(source, "matri"));
        hr_source_close(source);
    }
}

static void any_alignment_gives_the_same_tensor(void **state)
{
    const uint32_t alignments[] = {1, 2, 8, 24, 64, 4096, 65536};
    for (size_t i = 0; i < HR_COUNT(alignments); i++) {
        hr_gguf_metadata metadata = {0};
        hr_gguf_put_u32(&metadata, "general.alignment", alignments[i]);
        hr_bytes file = build(&metadata, "odd");
        hr_bytes_truncate(&file, 24 + 33 + 43); /* the counts, the key and the tensor's entry */
        while (file.length % alignments[i] != 0)
            hr_bytes_append_byte(&file, 0);
        hr_bytes_append(&file, weights, sizeof weights);
        hr_source *source = must_open(save(*state, "model.gguf", file).text, HR_SOURCE_WHOLE);
        check_matrix(source, "odd");
        hr_source_close(source);
    }
    hr_error error;
    hr_gguf_metadata metadata = {0};
    hr_gguf_put_u32(&metadata, "general.alignment", 0);
    assert_fails(try_open(save(*state, "model.gguf", build(&metadata, "m")).text, &error), HR_ERROR_FORMAT,
                 "general.alignment");
}

static void a_cut_download_gives_both_sizes(void **state)
{
    hr_bytes file = sample();
    const char *entry = memmem(file.data, file.length, "matrix", 6);
    const size_t header_bytes = (size_t)(entry - file.data) + 6 + 32;
    check_every_cut(*state, "model.gguf", &file, header_bytes);
    hr_source *source = must_open(path_in(*state, "model.gguf").text, HR_SOURCE_TEXT);
    check_values(source);
    hr_source_close(source);
    check_mutations(*state, "model.gguf", &file, header_bytes);
    hr_bytes_free(&file);
}

static void a_wrong_count_size_or_offset_is_named(void **state)
{
    const struct {
        const char *after;
        int distance;
        uint64_t value;
        size_t size;
        const char *message;
    } faults[] = {
        {"GGUF", 4, 1ULL << 61, 8, "2305843009213693952 tensors"},
        {"GGUF", 12, UINT64_MAX, 8, "18446744073709551615 keys"},
        {"GGUF", 20, UINT64_MAX - 7, 8, "overflows"},
        {"string", 4, 1ULL << 63, 8, "at string overflows"},
        {"shorts", 8, 1ULL << 63, 8, "at shorts overflows"},
        {"words", 8, 1ULL << 61, 8, "at words overflows"},
        {"words", 8, 1 << 28, 8, "needs at least 2147"},
        {"flag", 0, 13, 4, "flag has the unknown value type 13"},
        {"flag", -2, 0, 1, "not text"},
        {"flag", -4, 0x6c616572, 4, "the key real twice"},
        {"matrix", 0, UINT32_MAX, 4, "matrix has 4294967295 dimensions"},
        {"matrix", 4, 1ULL << 63, 8, "the shape of matrix overflows"},
        {"matrix", 4, 1ULL << 61, 8, "the offset or size of matrix overflows"},
        {"matrix", 20, HR_Q4_K, 4, "matrix has rows of 8, but Q4_K has blocks of 256"},
        {"matrix", 24, UINT64_MAX - 31, 8, "the offset or size of matrix overflows"},
        {"matrix", 24, 4, 8, "no multiple of the alignment"},
    };
    hr_error error;
    for (size_t i = 0; i < HR_COUNT(faults); i++) {
        const scratch_path path =
            save_changed(*state, faults[i].after, faults[i].distance, faults[i].value, faults[i].size);
        assert_fails(try_open(path.text, &error), HR_ERROR_FORMAT, faults[i].message);
    }
}

static void other_versions_are_named(void **state)
{
    hr_error error;
    assert_fails(try_open(save_changed(*state, "GGUF", 0, 1, 4).text, &error), HR_ERROR_UNSUPPORTED, "version 1");
    assert_fails(try_open(save_changed(*state, "GGUF", 0, 4, 4).text, &error), HR_ERROR_UNSUPPORTED, "version 4");
    assert_fails(try_open(save_changed(*state, "GGUF", 0, 3 << 24, 4).text, &error), HR_ERROR_UNSUPPORTED,
                 "big-endian");
}

static void a_type_that_we_do_not_run_keeps_its_name(void **state)
{
    const char *const names[] = {[26] = "I32", [200] = "GGML type 200"};
    const uint32_t numbers[] = {26, 200};
    for (size_t i = 0; i < HR_COUNT(numbers); i++) {
        hr_source *source = must_open(save_changed(*state, "matrix", 20, numbers[i], 4).text, HR_SOURCE_WHOLE);
        assert_null(source->tensors[0].type);
        assert_string_equal(source->tensors[0].type_name, names[numbers[i]]);
        hr_source_close(source);
    }
}

static void arrays_nest_to_a_limit(void **state)
{
    hr_error error;
    for (size_t depth = 2; depth < 200; depth *= 9) {
        hr_gguf_metadata metadata = {0};
        hr_gguf_put_value(&metadata, &(hr_gguf_value){"nested", HR_GGUF_ARRAY, true, 1, (const uint8_t *)"", 0});
        for (size_t i = 1; i <= depth; i++)
            hr_bytes_append(&metadata.bytes, (uint32_t[]){i < depth ? HR_GGUF_ARRAY : HR_GGUF_U8, i < depth, 0}, 12);
        const scratch_path path = save(*state, "model.gguf", build(&metadata, "m"));
        assert_fails(try_open(path.text, &error), depth == 2 ? HR_OK : HR_ERROR_FORMAT, "nests arrays");
    }
}

static scratch_path save_shard(const char *folder, uint16_t index, const char *tensor, int32_t tensors_in_all)
{
    hr_gguf_metadata metadata = {0};
    if (index == 0)
        hr_gguf_put_bool(&metadata, "in.first", true);
    hr_gguf_put_u32(&metadata, "split.no", index);
    hr_gguf_put_u32(&metadata, "split.count", 3);
    hr_gguf_put_i32(&metadata, "split.tensors.count", tensors_in_all);
    char name[64];
    snprintf(name, sizeof name, "my model-1.5-%05d-of-00003.gguf", index + 1);
    return save(folder, name, build(&metadata, tensor));
}

static void any_shard_or_their_folder_opens_them_all(void **state)
{
    const scratch_path paths[] = {save_shard(*state, 0, "a", 3), save_shard(*state, 1, "b", 3),
                                  save_shard(*state, 2, "c", 3), path_in(*state, "")};
    for (size_t i = 0; i < HR_COUNT(paths); i++) {
        hr_source *source = must_open(paths[i].text, HR_SOURCE_WHOLE);
        assert_string_equal(source->path, paths[0].text);
        assert_non_null(hr_source_value(source, "in.first"));
        check_matrix(source, "a");
        check_matrix(source, "b");
        check_matrix(source, "c");
        hr_source_close(source);
    }
}

static void a_missing_or_wrong_shard_is_named(void **state)
{
    hr_error error;
    const scratch_path last = save_shard(*state, 2, "c", 3);
    assert_fails(try_open(last.text, &error), HR_ERROR_IO, "-00001-of-00003.gguf is missing");
    save_shard(*state, 0, "a", 3);
    assert_fails(try_open(last.text, &error), HR_ERROR_IO, "-00002-of-00003.gguf is missing");
    const scratch_path middle = save_shard(*state, 1, "a", 3);
    assert_fails(try_open(last.text, &error), HR_ERROR_FORMAT, "the tensor a twice");
    save_shard(*state, 1, "b", 3);
    save_shard(*state, 0, "a", 4);
    assert_fails(try_open(last.text, &error), HR_ERROR_FORMAT, "counts 4 tensors, but its shards hold 3");

    const scratch_path renamed = path_in(*state, "renamed.gguf");
    assert_int_equal(rename(middle.text, renamed.text), 0);
    assert_fails(try_open(renamed.text, &error), HR_ERROR_FORMAT, "make its name end in -00002-of-00003.gguf");
    assert_int_equal(link(last.text, middle.text), 0);
    assert_fails(try_open(last.text, &error), HR_ERROR_FORMAT, "-00002-of-00003.gguf is shard 3 of 3");
}

static void a_folder_opens_its_only_model(void **state)
{
    hr_error error;
    const scratch_path only = save(*state, "tiny-Q4_0.GGUF", sample());
    save(*state, "mmproj-f16.gguf", sample());
    scratch_write_text(*state, "._tiny-Q4_0.gguf", "left by macOS");
    scratch_write_text(*state, "config.json", "{}");
    hr_source *source = must_open(*state, HR_SOURCE_WHOLE);
    assert_string_equal(source->path, only.text);
    hr_source_close(source);
    save(*state, "tiny-Q8_0.gguf", sample());
    assert_fails(try_open(*state, &error), HR_ERROR_ARGUMENT, "tiny-Q4_0.GGUF, tiny-Q8_0.gguf");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(versions_2_and_3_are_read_under_any_name),
        scratch_test(any_alignment_gives_the_same_tensor),
        scratch_test(a_cut_download_gives_both_sizes),
        scratch_test(a_wrong_count_size_or_offset_is_named),
        scratch_test(other_versions_are_named),
        scratch_test(a_type_that_we_do_not_run_keeps_its_name),
        scratch_test(arrays_nest_to_a_limit),
        scratch_test(any_shard_or_their_folder_opens_them_all),
        scratch_test(a_missing_or_wrong_shard_is_named),
        scratch_test(a_folder_opens_its_only_model),
    };
    return cmocka_run_group_tests(tests, limit_memory, NULL);
}
