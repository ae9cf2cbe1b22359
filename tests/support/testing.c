#include "support/testing.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/numbers.h"

void check_status(hr_status found, hr_status wanted, const hr_error *error, const char *part, const char *file,
                  int line)
{
    if (found == wanted && (found == HR_OK || strstr(error->message, part) != NULL))
        return;
    print_error("status %d \"%s\", wanted %d \"%s\"\n", found, found == HR_OK ? "" : error->message, wanted, part);
    _fail(file, line);
}

uint64_t random_bits(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15ULL;
    return hr_mix64(*state);
}

float random_normal(uint64_t *state)
{
    const uint64_t bits = random_bits(state);
    const double radius = sqrt(-2 * log(((double)(bits >> 32) + 1) * 0x1p-32));
    return (float)(radius * cos(2 * M_PI * (double)(uint32_t)bits * 0x1p-32));
}

int scratch_setup(void **state)
{
    char *folder = strdup("/tmp/headrace-test-XXXXXX");
    *state = folder;
    return folder != NULL && mkdtemp(folder) != NULL ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int scratch_teardown(void **state)
{
    const int result = nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

scratch_path scratch_write(const char *folder, const char *name, const void *data, size_t size)
{
    scratch_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    for (char *slash = strchr(path.text + strlen(folder) + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path.text, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path.text, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

scratch_path scratch_write_text(const char *folder, const char *name, const char *text)
{
    return scratch_write(folder, name, text, strlen(text));
}
