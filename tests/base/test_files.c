/* Text as other editors save it, and files that appear whole or not at all. */
#include "support/testing.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/utf8.h"

#define BYTES(text) (text), sizeof(text) - 1

typedef struct saved {
    const char *bytes;
    size_t size;
    const char *result;
} saved;

static void every_unicode_form_reads_as_utf8(void **state)
{
    static const saved cases[] = {
        {BYTES(""), ""},
        {BYTES("\xef\xbb\xbfhi\r\n"), "hi\r\n"},
        {BYTES("\xff\xfeh\0\xe9\0\x3d\xd8\x00\xde"), "h\xc3\xa9\xf0\x9f\x98\x80"},
        {BYTES("\xfe\xff\0h\0\xe9\xd8\x3d\xde\x00"), "h\xc3\xa9\xf0\x9f\x98\x80"},
        {BYTES("{\0}\0\n\0"), "{}\n"},
        {BYTES("a\0\n\0b\0\n\0"), "a\nb\n"},
        {BYTES("\0{\0}\0\n"), "{}\n"},
    };
    hr_error error;
    for (size_t i = 0; i < HR_COUNT(cases); i++) {
        hr_bytes text = {0};
        assert_ok(hr_read_text(scratch_write(*state, "t", cases[i].bytes, cases[i].size).text, 100, &text, &error));
        assert_string_equal(text.data, cases[i].result);
        hr_bytes_free(&text);
    }
}

static void other_text_is_refused_with_its_cause(void **state)
{
    static const saved cases[] = {
        {BYTES("a\ncaf\xe9"), "line 2 has the byte 0xE9"},
        {BYTES("\xed\xa0\x80"), "not UTF-8"},
        {BYTES("\xc0\xaf"), "not UTF-8"},
        {BYTES("\xff\xfe\0\0h\0\0\0"), "UTF-32"},
        {BYTES("h\0\0\0i\0\0\0"), "UTF-32"},
        {BYTES("\0\0\0h\0\0\x6c\x34\0\0\0\n"), "UTF-32"},
        {BYTES("\xff\xfeh\0i"), "UTF-16, but damaged"},
        {BYTES("\xff\xfe\x3d\xd8h\0"), "UTF-16, but damaged"},
    };
    hr_error error;
    hr_bytes text = {0};
    for (size_t i = 0; i < HR_COUNT(cases); i++) {
        const scratch_path path = scratch_write(*state, "t", cases[i].bytes, cases[i].size);
        assert_fails(hr_read_text(path.text, 100, &text, &error), HR_ERROR_FORMAT, cases[i].result);
        hr_bytes_free(&text);
    }
    assert_fails(hr_read_text(scratch_write_text(*state, "t", "four").text, 3, &text, &error), HR_ERROR_LIMIT,
                 "3 bytes");
    assert_fails(hr_read_text("/dev/zero", 100000, &text, &error), HR_ERROR_LIMIT, "100000 bytes");
    assert_fails(hr_read_text(*state, 100000, &text, &error), HR_ERROR_IO, "directory");
    hr_bytes_free(&text);
}

static void every_character_survives_encoding(void **state)
{
    (void)state;
    for (int32_t code = 0; code <= 0x10ffff; code++) {
        char bytes[4];
        const size_t size = hr_utf8_encode(code, bytes);
        int32_t found = 0;
        assert_true(hr_utf8_decode(bytes, size, &found) == size && found == (code >> 11 == 0x1b ? 0xfffd : code));
        if (size > 1)
            assert_true(hr_utf8_decode(bytes, size - 1, &found) == size - 1 && found == HR_UTF8_INCOMPLETE);
    }
}

static void a_new_file_replaces_the_old_only_when_committed(void **state)
{
    const scratch_path path = scratch_write_text(*state, "model", "old");
    hr_error error;
    for (int commit = 0; commit < 2; commit++) {
        hr_new_file file;
        assert_ok(hr_new_file_open(path.text, &file, &error));
        assert_ok(hr_new_file_write(&file, "new", 3, &error));
        if (commit)
            assert_ok(hr_new_file_commit(&file, &error));
        hr_new_file_close(&file);
        hr_bytes text = {0};
        assert_ok(hr_read_text(path.text, 100, &text, &error));
        assert_string_equal(text.data, commit ? "new" : "old");
        hr_bytes_free(&text);
        char pattern[sizeof path.text + 2];
        snprintf(pattern, sizeof pattern, "%s?*", path.text);
        glob_t leftovers;
        assert_int_equal(glob(pattern, 0, NULL, &leftovers), GLOB_NOMATCH);
        globfree(&leftovers);
    }
}

static void a_message_cannot_drive_a_terminal(void **state)
{
    (void)state;
    hr_error error;
    hr_error_set(&error, HR_ERROR_FORMAT, "tensor %s", "\x1b[2J\xc2\x9b\xff\xc3\xa9");
    hr_error_prefix(&error, "file %d", 1);
    assert_string_equal(error.message, "file 1: tensor ?[2J???\xc3\xa9");
}

static size_t resident_bytes(const hr_mapping *mapping)
{
    FILE *maps = fopen("/proc/self/smaps", "r");
    assert_non_null(maps);
    size_t bytes = SIZE_MAX;
    bool found = false;
    for (char line[512]; bytes == SIZE_MAX && fgets(line, sizeof line, maps) != NULL;) {
        found |= strtoull(line, NULL, 16) == (uintptr_t)mapping->data;
        if (found && strncmp(line, "Rss:", 4) == 0)
            bytes = strtoull(line + 4, NULL, 10) * 1024;
    }
    fclose(maps);
    return bytes;
}

static void what_is_read_and_then_released_leaves_nothing_resident(void **state)
{
    enum { SIZE = 5000001, PIECE = 70001 };
    uint8_t *bytes = malloc(SIZE);
    assert_non_null(bytes);
    for (size_t i = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)(i % 251);
    hr_error error;
    hr_mapping mapping;
    assert_ok(hr_mapping_open(scratch_write(*state, "weights", bytes, SIZE).text, &mapping, &error));
    for (size_t at = 0; at < SIZE; at += PIECE) {
        const size_t size = hr_min(PIECE, SIZE - at);
        assert_true(memcmp(mapping.data + at, bytes + at, size) == 0);
        assert_true(resident_bytes(&mapping) >= size);
        hr_mapping_release(mapping.data + at, size);
        assert_int_equal(resident_bytes(&mapping), 0);
    }
    hr_mapping_close(&mapping);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_is_read_and_then_released_leaves_nothing_resident),
        scratch_test(every_unicode_form_reads_as_utf8),
        scratch_test(other_text_is_refused_with_its_cause),
        cmocka_unit_test(every_character_survives_encoding),
        scratch_test(a_new_file_replaces_the_old_only_when_committed),
        cmocka_unit_test(a_message_cannot_drive_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
