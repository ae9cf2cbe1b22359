#include "formats/opening.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

int limit_memory(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    return 0; /* its shadow memory would count */
#else
    return setrlimit(RLIMIT_DATA, &(struct rlimit){.rlim_cur = 32 << 20, .rlim_max = 32 << 20});
#endif
}

hr_status try_open(const char *path, hr_error *error)
{
    hr_source *source = NULL;
    const hr_status status = hr_source_open(path, HR_SOURCE_WHOLE, &source, error);
    assert_true((source != NULL) == (status == HR_OK));
    hr_source_close(source);
    return status;
}

hr_source *must_open(const char *path, hr_source_need need)
{
    hr_error error;
    hr_source *source = NULL;
    assert_ok(hr_source_open(path, need, &source, &error));
    return source;
}

scratch_path path_in(const char *folder, const char *name)
{
    scratch_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

void check_every_cut(const char *folder, const char *name, const hr_bytes *file, size_t header_bytes)
{
    hr_error error;
    assert_fails(try_open(scratch_write(folder, name, "", 0).text, &error), HR_ERROR_FORMAT, "is empty");
    for (size_t size = 1; size < file->length; size++) {
        char sizes[100];
        if (size < header_bytes)
            snprintf(sizes, sizeof sizes, "it has %zu bytes, and needs at least", size);
        else
            snprintf(sizes, sizeof sizes, "is cut short: it has %zu bytes, and needs %zu;", size, file->length);
        assert_fails(try_open(scratch_write(folder, name, file->data, size).text, &error), HR_ERROR_FORMAT, sizes);
    }
}

static bool lies_within(const uint8_t *data, size_t size, const hr_bytes *file)
{
    return size <= file->length && (size == 0 || memmem(file->data, file->length, data, size) != NULL);
}

void check_mutations(const char *folder, const char *name, const hr_bytes *file, size_t header_bytes)
{
    uint64_t seed = 3;
    size_t refusals = 0;
    for (size_t round = 0; round < 1000; round++) {
        hr_bytes copy = {0};
        hr_bytes_append(&copy, file->data, file->length);
        for (size_t i = 0; i <= round % 3; i++)
            ((uint8_t *)copy.data)[random_bits(&seed) % header_bytes] ^= (uint8_t)(1 << random_bits(&seed) % 8);
        const scratch_path path = scratch_write(folder, name, copy.data, copy.length);
        hr_source *source = NULL;
        refusals += hr_source_open(path.text, HR_SOURCE_WHOLE, &source, NULL) != HR_OK;
        for (size_t i = 0; source != NULL && i < source->tensor_count; i++)
            assert_true(lies_within(source->tensors[i].data, source->tensors[i].bytes, &copy));
        for (size_t i = 0; source != NULL && i < source->metadata_count; i++)
            assert_true(lies_within(source->metadata[i].data, source->metadata[i].bytes, &copy));
        hr_source_close(source);
        hr_bytes_free(&copy);
    }
    assert_in_range(refusals, 100, 990);
}
